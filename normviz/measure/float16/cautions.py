"""What an audit could not check, and what else a user should know before relying on it."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from onnx import TensorProto

from normviz.graph.facts import FLOATS, OVERFLOWS_FLOAT16
from normviz.graph.index import Node, Scope
from normviz.measure.inputs.tables import lookups, stored_table
from normviz.measure.inputs.uses import MOVING
from normviz.measure.inputs.variations import LONG
from normviz.measure.running.ranges import unreached
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.watched import Range

ADDING_UP = ("ReduceMean", "GlobalAveragePool", "ReduceL2")
"""The ops whose result is smaller than the sum that they compute on the way to it."""

_SUMS = ("ReduceSum", "ReduceSumSquare", "ReduceL1")
_GROWTH = 64
"""Real inputs may be this many times larger than generated ones: 512 by 512 pixels, or 32,768 tokens."""
_LEAST_CONVERTED = 0.25
"""The share of a model's nodes that must compute in float16 for it to count as converted."""


def is_converted(main: Scope) -> bool:
    """Whether the model is a float16 model already. A Cast, or one output of that type, does not make it one."""
    ends = [
        [main.fact(name).dtype for name in names if main.fact(name).dtype in FLOATS]
        for names in (main.required, main.outputs)
    ]
    if all(set(types) == {TensorProto.FLOAT16} for types in ends):
        return True
    half, wider = _counts(main)
    return half > _LEAST_CONVERTED * (half + wider)


def doubts(subject: Subject, ranges: Sequence[Range]) -> Iterator[str]:
    """Yield a message, with advice, for the nodes that were not audited since they have no types or never ran."""
    if untyped := [node for node in subject.main.walk() if _is_untyped(node)]:
        yield f"the types of {untyped[0]}{_and_others(untyped)} are not known. Store them in the model's value_info"
    if idle := list(unreached(subject, ranges)):
        owner = idle[0].scope.owner
        why = f"they do not take that branch of {owner}" if owner and owner.bodies else "it has nothing to work on"
        yield f"{idle[0]}{_and_others(idle)} never ran on these inputs, since {why}. Add inputs that reach it"


def on_larger_inputs(subject: Subject, ranges: Sequence[Range], narrow: Collection[Range]) -> Iterator[str]:
    """Yield a warning for each sum or position that grows with a dynamic axis until float16 cannot hold it.

    There are none if a table of positions limits that axis.
    """
    main = subject.main
    ids = {node for name, node, _ in lookups(main) if "position" not in name.lower()}
    if any(stored_table(node) and node not in ids and not node.result.is_fixed for node in main.nodes):
        return
    for node, peak in ((each.node, each.peak) for each in ranges if each in narrow and each.node):
        if sums_a_dynamic_axis(node) and 1 < OVERFLOWS_FLOAT16 / (peak or 1) < _GROWTH:
            how = f"overflows on inputs that are {OVERFLOWS_FLOAT16 / peak:.0f} times as large as the generated ones"
            yield f"{node} sums over a dynamic axis, and {how}. Give your largest sizes"
        elif peak >= LONG - 1 and node not in subject.index_arithmetic and _counts_positions(node):
            yield f"{node} holds positions in float16, which is exact only up to 2,048. Give your largest sizes"


def _counts_positions(node: Node) -> bool:
    source = node.scope.producers.get(node.input(0)) if node.op in MOVING else None
    return _counts_positions(source) if source else node.op in ("Range", "CumSum")


def sums_a_dynamic_axis(node: Node) -> bool:
    """Whether the node adds up a dynamic axis, so that its result grows with the size of the inputs."""
    before, after = (
        sum(not isinstance(size, int) for size in fact.shape or ()) for fact in (node.fact(0), node.result)
    )
    return node.op in _SUMS and after < before


def long_sums(ranges: Sequence[Range], narrow: Collection[Range]) -> list[tuple[Node, float]]:
    """The nodes whose result fits float16 although the sum on the way to it does not, each with that sum."""
    sums = []
    for each in (each for each in ranges if each in narrow and each.node and each.node.op in ADDING_UP):
        assert each.node
        for operand in each.operands[:1]:
            total = each.peak**2 if each.node.op == "ReduceL2" else each.peak * (operand.size / each.size)
            sums += [(each.node, total)] if operand.peak < OVERFLOWS_FLOAT16 <= total else []
    return sums


def of_long_sums(sums: Sequence[tuple[Node, float]]) -> Iterator[str]:
    if sums:
        (node, total), others = max(sums, key=lambda each: each[1]), _and_others([node for node, _ in sums])
        yield f"The sums in {node}{others} reach {total:,.0f}, which overflows on a device that adds in float16."


def of_mixed_types(main: Scope) -> Iterator[str]:
    half, wider = _counts(main)
    if wider > half:
        yield f"Only {half:,} of {half + wider:,} nodes compute in float16. The others were left in float32."


def _counts(main: Scope) -> tuple[int, int]:
    """How many nodes compute in float16, and how many in float32 or bfloat16."""
    live = (node for node in main.walk() if node not in node.scope.dead and node.result.is_data)
    counts = Counter(node.result.dtype for node in live if node.op != "Cast")
    return counts[TensorProto.FLOAT16], counts[TensorProto.FLOAT] + counts[TensorProto.BFLOAT16]


def _and_others(nodes: Sequence[Node]) -> str:
    return f" and {len(nodes) - 1:,} more" if nodes[1:] else ""


def _is_untyped(node: Node) -> bool:
    is_live = node not in node.scope.dead and node.result.is_data
    is_classical = node.op.startswith("ai.onnx.ml")  # These ops take float32 whatever the model's type.
    return is_live and not (node.result.dtype or node.result.container or node.inner or is_classical)
