"""Find the anchors of norms, and the earlier tensors that may be each norm's input.

An *anchor* is the node at which recognition begins: the root of a variance, an L1 or L2 length, or an op that
normalizes. This module looks only at the structure of the graph, and proves nothing.
"""

from collections.abc import Container
from dataclasses import dataclass, field
from itertools import dropwhile

from normviz.families.norms.interpreter.ops import ARITHMETIC, REDUCTIONS
from normviz.families.norms.meaning import Kind
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.inference.shapes import is_aten_norm
from normviz.graph.layout import reshaped_input
from normviz.graph.quantization import QUANTIZERS
from normviz.graph.sizes import Shape, product

NATIVE = {"InstanceNormalization", "LayerNormalization"}
"""The norm ops that need no fold, unless the Reshapes around them make a norm of another kind."""

_MOVES = {"Transpose", "Expand", *CASTS, *QUANTIZERS}
_MAX_BACK = 48
_MAX_FORWARD = 12


@dataclass(frozen=True)
class Dominator:
    """A tensor through which all data reaches the anchor, and so a possible input of the norm."""

    name: str
    since: tuple[Node, ...] = ()
    """The nodes between this tensor and the next dominator towards the anchor, or the anchor itself."""

    @property
    def centred(self) -> bool:
        return any(node.op in REDUCTIONS for node in self.since)

    @property
    def rescaled(self) -> bool:
        return not self.centred and any(node.op in ARITHMETIC for node in self.since)

    @property
    def reshaped(self) -> bool:
        return any(node.op == "Reshape" for node in self.since)


@dataclass
class Walk:
    """The nodes that lie around one anchor."""

    anchor: Node
    dominators: list[Dominator] = field(default_factory=list)
    """The possible inputs of the norm, nearest to the anchor first."""
    behind: list[Node] = field(default_factory=list)
    """The nodes from the anchor back to the furthest dominator."""
    onward: list[Node] = field(default_factory=list)
    """The nodes from the anchor to the division, or to the Reshape after a native op."""

    @property
    def divides_its_input(self) -> bool:
        """Whether the anchor's result may divide the tensor that the statistic was taken of.

        It is false where the shapes prove that something else is divided, as in a cosine similarity or a relative
        error.
        """
        if not _is_root(self.anchor):
            return True
        fact, division = self.anchor.scope.fact, self.onward[-1]
        root = (self.anchor, *self.onward)[-2].output
        numerator = fact(next(name for name in data_inputs(division) if name != root)).shape
        inputs = [fact(dominator.name).shape for dominator in self.dominators]
        return numerator is None or any(shape is None or _bulk_of(shape) <= _bulk_of(numerator) for shape in inputs)

    @property
    def likely_kind(self) -> Kind:
        """The kind of norm that the ops suggest, under which the chain is listed if no proof is found."""
        reductions = [node.op for node in self.behind if node.op in REDUCTIONS]
        if self.anchor.op in (Kind.INSTANCE, Kind.GROUP) or self.anchor.attribute("operator") == "group_norm":
            return Kind.GROUP
        if is_whole(self.anchor) or (len(reductions) > 1 and any(node.op == "Sub" for node in self.behind)):
            return Kind.LAYER
        return Kind.RMS if {"ReduceMean", "GlobalAveragePool"} & {*reductions} else Kind.LP


def walk_from(anchor: Node, claimed: Container[Node]) -> Walk | None:
    """Collect the nodes around a possible anchor. Returns None unless a norm may have its root or its op there."""
    walk = Walk(anchor)
    if _is_root(anchor):
        source = anchor.scope.producers.get(anchor.input(0))
        inverted = _inverts(anchor) != (source is not None and _inverts(source))
        if not (onward := _way_to_division(anchor, inverted=inverted)):
            return None
        walk.onward = onward
    elif anchor.op in NATIVE:
        walk.onward = _way_to_reshape(anchor)
        if not walk.onward:
            return None
    elif not is_whole(anchor) and not _is_fed_statistics(anchor):
        return None
    _walk_back(walk, claimed)
    if anchor.op in NATIVE:  # From an input with no Reshape in between, the op needs no fold.
        walk.dominators = list(dropwhile(lambda dominator: not dominator.reshaped, walk.dominators))
    return walk if walk.dominators else None


def is_whole(node: Node) -> bool:
    """Whether the node is a norm op, which both takes the statistics and divides by them."""
    return node.op in NATIVE or node.op == "MeanVarianceNormalization" or stands_alone(node)


def stands_alone(node: Node) -> bool:
    """Whether the node is a complete norm layer with its own γ and β, so that no neighbour belongs to its norm."""
    return node.op == "GroupNormalization" or is_aten_norm(node)


def only_moves(node: Node) -> bool:
    return node.op in _MOVES or reshaped_input(node) is not None


def continuations(node: Node, anchor: Node) -> list[Node]:
    """The readers of a node that may still belong to the anchor's norm."""

    def may_continue(reader: Node) -> bool:
        # After a LayerNormalization of regrouped rows, a BatchNormalization is the cheapest way to write γ and β.
        # After any other chain it is a layer of its own.
        is_affine = (reader.op, anchor.op) == ("BatchNormalization", Kind.LAYER)
        return reader.op in ARITHMETIC or only_moves(reader) or is_affine

    return [] if stands_alone(node) else list(filter(may_continue, node.scope.readers.get(node.output, ())))


def _is_fed_statistics(node: Node) -> bool:
    return node.op == "BatchNormalization" and node.fact(4).is_data and not any(node.outputs[1:])


def _exponent(node: Node) -> float | None:
    return node.fact(1).uniform if node.op == "Pow" else None


def _inverts(node: Node) -> bool:
    return node.op == "Reciprocal" or (_exponent(node) or 0) < 0 or (node.op == "Div" and not node.fact(0).is_data)


def _is_root(node: Node) -> bool:
    if node.op == "ReduceSum":
        source = node.scope.producers.get(node.input(0))
        return source is not None and source.op == "Abs"
    return node.op in ("Sqrt", "ReduceL1", "ReduceL2") or _exponent(node) in (0.5, -0.5)


def data_inputs(node: Node) -> list[str]:
    """The names of the operands through which data flows into a node, without its weights, shapes and axes."""
    if only_moves(node) or node.op in REDUCTIONS or is_whole(node):
        names: tuple[str, ...] = (reshaped_input(node) or node.input(0),)
    else:
        names = node.inputs[:1] + node.inputs[3:] if node.op == "BatchNormalization" else node.inputs

    def is_plain_number(name: str) -> bool:
        """Whether the operand is one number that no node of this graph computes, such as an epsilon or a count.

        Such a number must not end the walk. It is left for the proof to refuse.
        """
        shape = node.scope.fact(name).shape
        return len(names) > 1 and name not in node.scope.producers and shape is not None and product(shape) == 1

    return [name for name in names if name and node.scope.fact(name).is_data and not is_plain_number(name)]


def _is_guard(walk: Walk, nodes: list[Node]) -> bool:
    """Whether the nodes subtract the mean right before a LayerNormalization, as the form `layer-norm` may do."""
    is_next = walk.anchor.op == Kind.LAYER and walk.behind == [walk.anchor]
    return is_next and [node.op for node in nodes] == ["Sub", "ReduceMean"]


def _walk_back(walk: Walk, claimed: Container[Node]) -> None:
    producers = walk.anchor.scope.producers
    frontier: set[str] = set()
    since: list[Node] = []
    node: Node | None = walk.anchor
    while node and len(walk.behind) + len(since) < _MAX_BACK:
        frontier = frontier.difference(node.outputs).union(data_inputs(node))
        since.append(node)
        if len(frontier) == 1 and (walk.dominators or _takes_a_spread(since)):
            dominator = Dominator(next(iter(frontier)), tuple(since))
            if is_whole(walk.anchor) and (dominator.rescaled or (dominator.centred and not _is_guard(walk, since))):
                return
            walk.dominators.append(dominator)
            walk.behind += since
            since = []
        node = max((producers[name] for name in frontier if name in producers), key=lambda n: n.order, default=None)
        if node and (node in claimed or not is_passable(node) or stands_alone(walk.anchor)):
            break
    # The statistics draw on several tensors, as with a mask. Try one, so that the refusal can say what is wrong.
    if not walk.dominators and frontier and _takes_a_spread(since):
        walk.dominators.append(Dominator(max(frontier, key=lambda name: _bulk(walk.anchor, name))))
        walk.behind = since


def _bulk(anchor: Node, name: str) -> tuple[int, str]:
    return _bulk_of(anchor.scope.fact(name).shape or ()), name


def _bulk_of(shape: Shape) -> int:
    return sum(size != 1 for size in shape)


def is_passable(node: Node) -> bool:
    return only_moves(node) or (node.op in ARITHMETIC | REDUCTIONS and not _is_root(node))


def _takes_a_spread(nodes: list[Node]) -> bool:
    """Whether these nodes, which are listed latest first, reduce a power or a magnitude, as a variance does."""
    reduced = False
    for node in nodes:
        if is_whole(node) or node.op in ("ReduceSumSquare", "ReduceL1", "ReduceL2"):
            return True
        if reduced and (node.op in ("Pow", "Abs") or (node.op == "Mul" and len(data_inputs(node)) == 2)):
            return True
        reduced |= node.op in REDUCTIONS
    return False


def _way_to_division(node: Node, *, inverted: bool, depth: int = 0) -> list[Node]:
    """The nodes from a root to the Mul or Div that divides other data by it. The list is empty if there is none."""
    for reader in node.scope.readers.get(node.output, ()) if depth < _MAX_FORWARD else ():
        is_divisor = reader.op == "Div" and reader.input(1) == node.output
        others = [name for name in data_inputs(reader) if name != node.output]
        if reader.op in ("Mul", "Div") and others and inverted != is_divisor:
            return [reader]
        passes = only_moves(reader) or (reader.op in ARITHMETIC and not (others and reader.op in ("Mul", "Div")))
        if passes and (rest := _way_to_division(reader, inverted=inverted != _inverts(reader), depth=depth + 1)):
            return [reader, *rest]
    return []


def _way_to_reshape(node: Node, depth: int = 0) -> list[Node]:
    for reader in node.scope.readers.get(node.output, ()) if depth < _MAX_FORWARD else ():
        if reader.op == "Reshape" and reader.input(0) == node.output:
            return [reader]
        is_affine = reader.op in ("Mul", "Add", "Sub", "Div") and depth < 4
        if (only_moves(reader) or is_affine) and (rest := _way_to_reshape(reader, depth + 1)):
            return [reader, *rest]
    return []
