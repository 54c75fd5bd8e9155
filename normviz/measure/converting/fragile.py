"""The places that the graph itself shows to be fragile in float16, whichever inputs were tried."""

from collections.abc import Callable, Collection, Iterable, Iterator

from normviz.graph.addresses import address_of
from normviz.graph.auxiliary import is_layer
from normviz.graph.facts import FLOATS, LEAST_NORMAL_FLOAT16, OVERFLOWS_FLOAT16, numpy_type
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, SIZE_READERS
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes.float16.constraints import CONVERTIBLE
from normviz.measure.converting.place import Place, Problem
from normviz.measure.converting.ranged import RangedModel
from normviz.measure.inputs.uses import MOVING
from normviz.measure.running.variants.watched import Range
from normviz.rewrite.finding import Finding

_EXACT_IN_FLOAT16 = ("bool", "int8", "uint8")
"""The integer types all of whose values float16 holds exactly."""
_COUNTING = {"Add", "Sub", "Mul", "Neg", "Abs", "Max", "Min", "Clip", "CumSum", "ReduceSum", "ReduceProd", *MOVING}
"""The ops whose result may be as large as a position or a size that they read."""
_ON_THE_WAY_TO_A_DIVISOR = {"Sqrt", "Pow", "Reciprocal", "Add", "Max", "Clip", *MOVING}
"""The ops through which a tiny constant, such as an ε, may pass before something is divided by it."""
_MOST_STEPS_TO_A_DIVISOR = 4
_FEW_STEPS = 16
"""A loop that is known to take at most this many steps may keep its running sum in float16."""


def is_square(op: str, inputs: Iterable[str]) -> bool:
    first, second, *_ = (*inputs, "", "")
    return op in ("Pow", "ReduceSumSquare", "ReduceL2") or (op == "Mul" and first == second)


def statistics(model: RangedModel, norms: Iterable[Finding]) -> Iterator[Place]:
    """Yield a place for each of the original's `norms` that, once folded, still has a node that squares its input."""
    squares = {
        model.folded.origin_of(each.node): each
        for each in sorted(model.ranges, key=model.peak)
        if each.node and each.is_computed and not each.is_fixed and is_square(each.node.op, each.node.inputs)
    }
    for norm in norms:
        nodes = _nodes_of(norm)
        if at := next((node for node in nodes if node in squares), None):
            yield model.place(Problem.STATISTICS, at, [*nodes, *_scale_and_shift(norm.end)], model.peak(squares[at]))


def has_further_statistics(folded: LoadedModel, norms: Iterable[Finding], places: Iterable[Place]) -> bool:
    """Whether any of these norms of the original squares its input in the folded model, outside all the places."""
    listed = {address for place in places for address in place.nodes}
    of_norms = {node for norm in norms for node in _nodes_of(norm) if address_of(node) not in listed}
    squares = (node for node in folded.main.walk() if is_square(node.op, node.inputs) and _computes_floats(node))
    return any(folded.origin_of(node) in of_norms for node in squares)


def _nodes_of(norm: Finding) -> list[Node]:
    return [node for node in (*norm.nodes, *norm.nodes_between) if _computes_floats(node)]


def _scale_and_shift(node: Node) -> Iterator[Node]:
    """Yield the Mul and the Add by constants that follow `node`, the last node of a norm, if it has those.

    ONNX Runtime may fuse them with the norm, and then does not load the model unless their type is that of its input.
    """
    for op in ("Mul", "Add"):
        readers = node.scope.readers.get(node.output, ())
        if len(readers) == 1 and readers[0].op == op and any(readers[0].fact(k).is_fixed for k in (0, 1)):
            yield (node := readers[0])


def unreached(model: RangedModel, idle: Iterable[Node]) -> Iterator[Place]:
    """Yield a place for each graph that has some of the nodes `idle`, which no input reached."""
    reached = {each.node for each in model.ranges}
    for scope in dict.fromkeys(node.scope for node in idle):
        nodes = model.origins(node for node in scope.nodes if node not in reached and _computes_floats(node))
        yield model.place(Problem.UNREACHED, nodes[0], nodes)


def positions(model: RangedModel) -> Iterator[Place]:
    """Yield a place for each group of nodes that hold positions or sizes in floats, or make angles without weights."""
    auxiliary, groups = model.folded.auxiliary, list[set[Range]]()
    followers: dict[Range, list[Range]] = {each: [] for each in model.ranges}
    for each in model.ranges:
        for operand in (operand for operand in each.operands if operand in followers):
            followers[operand].append(each)
    starts = [each for each in model.ranges if _is_a_count(each)]
    counts = _closure(starts, lambda each: (x for x in followers[each] if x.node in auxiliary and _op(x) in _COUNTING))
    cones = [_closure([each], lambda x: (y for y in followers[x] if y.node in auxiliary)) for each in starts]
    for cone in (*cones, *(_angles(each) for each in model.ranges if _op(each) in ("Sin", "Cos"))):
        joined = cone.union(*(group for group in groups if group & cone))
        groups = [*(group for group in groups if not group & cone), joined] if cone else groups
    for group in groups:
        nodes = {node for each in group for node in (model.around(each) if each in counts else [each.node]) if node}
        largest = max((each for each in model.ranges if each in group and each.node), key=model.peak)
        assert largest.node
        if not _only_gives_integers(group, followers):
            at = model.folded.origin_of(largest.node)
            yield model.place(Problem.POSITIONS, at, model.origins(nodes), model.peak(largest))


def running_sums(model: RangedModel) -> Iterator[Place]:
    """Yield a place for each Loop or Scan that adds to a tensor which it carries, unless it takes only a few steps."""
    for loop in (node for node in model.folded.main.walk() if node.op in ("Loop", "Scan") and "body" in node.bodies):
        body, is_loop = loop.bodies["body"], loop.op == "Loop"
        states = zip(body.inputs[2 * is_loop :], body.outputs[is_loop:], strict=False)
        sums = [node for before, after in states for node in _sum_between(body, before, after)]
        steps = loop.fact(0).uniform if is_loop and loop.input(0) else None
        if sums and (steps is None or steps > _FEW_STEPS):
            yield model.place(Problem.SUM, model.folded.origin_of(sums[0]), model.origins([loop, *sums]))


def _sum_between(body: Scope, before: str, after: str) -> list[Node]:
    """The nodes that make the tensor `after` by adding to `before`, or none if it is made in another way."""
    node = body.producers.get(after)
    if node is None or node.op not in ("Add", "Sum", "Sub", "Identity") or node.result.dtype not in CONVERTIBLE:
        return []
    if before in node.inputs:
        return [] if node.op == "Identity" else [node]
    earlier = _sum_between(body, before, node.input(0))
    return [*earlier, node] if earlier else []


def constants(model: RangedModel, kept: Collection[Node]) -> Iterator[Place]:
    """Yield a place for each node outside `kept` that reads a constant which float16 cannot hold.

    A layer whose weights are all tiny is left to the measurement, since most such layers add nothing to the outputs.
    """
    for each in (each for each in model.ranges if each.is_fixed):
        is_tiny = 0 < (peak := model.peak(each)) < LEAST_NORMAL_FLOAT16
        for reader in dict.fromkeys(model.readers(each) if is_tiny or peak >= OVERFLOWS_FLOAT16 else ()):
            at = model.folded.origin_of(reader)
            if at not in kept and not reader.result.is_fixed and not (is_tiny and is_layer(reader)):
                nodes = _up_to_a_divisor(reader) if is_tiny else [reader]
                yield model.place(Problem.CONSTANT, at, model.origins(nodes), peak)


def masks(model: RangedModel) -> Iterator[Place]:
    """Yield one place for all the nodes between the masks and their Softmaxes, if the model has any."""
    carriers = [each for each in model.ranges if each.place in model.folded.masks.carriers and not each.is_fixed]
    if nodes := model.origins(node for each in carriers for node in model.around(each)):
        yield model.place(Problem.MASK, next((node for node in nodes if node.op == "Softmax"), nodes[-1]), nodes)


def _up_to_a_divisor(first: Node) -> list[Node]:
    """A node that reads an ε, and the nodes that take its result to a division or a logarithm, if any do."""
    way = [first]
    while len(way) <= _MOST_STEPS_TO_A_DIVISOR and way[-1].op in _ON_THE_WAY_TO_A_DIVISOR:
        readers = [each for each in first.scope.readers.get(way[-1].output, ()) if each.op not in SIZE_READERS]
        if ends := [each for each in readers if each.op in ("Div", "Log") or way[-1].op in ("Reciprocal", "Pow")]:
            return [*way, *ends]
        if len(readers) != 1:
            break
        way += readers
    return [first]


def _is_a_count(each: Range) -> bool:
    """Whether a tensor holds whole numbers that other inputs can make larger. Those of a mask stay 0 and 1."""
    if (node := each.node) is None or each.is_fixed or not each.is_computed:
        return False
    if node.op in CASTS and (dtype := node.fact(0).dtype) and dtype not in FLOATS:
        return numpy_type(dtype).name not in _EXACT_IN_FLOAT16 and (each.peak > 1 or not node.fact(0).is_data)
    return node.op == "Range"


def _angles(wave: Range) -> set[Range]:
    """The result of a Sin or Cos and all the tensors that its angles come from, or none if a layer computes any."""
    cone = _closure([wave], lambda each: (x for x in each.operands if not x.is_fixed and not _is_learnt(each)))
    return set() if wave.is_fixed or any(map(_is_learnt, cone)) else cone


def _is_learnt(each: Range) -> bool:
    return each.node is not None and is_layer(each.node)


def _only_gives_integers(group: Collection[Range], followers: dict[Range, list[Range]]) -> bool:
    """Whether floats are only a step between integers. The conversion leaves such nodes as they are anyway."""
    return not any(each.is_output or not set(followers[each]) <= set(group) for each in group)


def _closure(starts: Iterable[Range], onward: Callable[[Range], Iterable[Range]]) -> set[Range]:
    found = set(pending := list(starts))
    for each in pending:
        new = set(onward(each)) - found
        found |= new
        pending += new
    return found


def _op(each: Range) -> str:
    return each.node.op if each.node else ""


def _computes_floats(node: Node) -> bool:
    has_floats = any(node.scope.fact(name).dtype in CONVERTIBLE for name in (*node.inputs[:1], *node.outputs))
    return has_floats and node.result.is_data and not node.result.is_fixed and node not in node.scope.dead
