"""What an audit could not check, and what else a user should know before relying on it."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from onnx import TensorProto

from normviz.graph.facts import FLOATS, OVERFLOWS_FLOAT16
from normviz.graph.index import Node, Scope
from normviz.measure.running.ranges import unreached
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.watched import Range

_MEANS = ("ReduceMean", "GlobalAveragePool")
_LEAST_CONVERTED = 0.25
"""The share of a model's nodes that must compute in float16 for it to count as converted."""


def is_converted(main: Scope) -> bool:
    """Whether the model is of float16 already. A Cast, or one output of that type, does not make it so."""
    ends = [
        [main.fact(name).dtype for name in names if main.fact(name).dtype in FLOATS]
        for names in (main.required, main.outputs)
    ]
    if all(set(types) == {TensorProto.FLOAT16} for types in ends):
        return True
    half, wider = _counts(main)
    return half > _LEAST_CONVERTED * (half + wider)


def doubts(subject: Subject, ranges: Sequence[Range]) -> Iterator[str]:
    """What was not audited, each with what to do about it."""
    if untyped := [node for node in subject.main.walk() if _is_untyped(node)]:
        yield f"the types of {untyped[0]}{_and_others(untyped)} are not known. Store them in the model's value_info"
    if idle := list(unreached(subject, ranges)):
        owner = idle[0].scope.owner
        why = f"they do not take that branch of {owner}" if owner and owner.bodies else "it has nothing to work on"
        yield f"{idle[0]}{_and_others(idle)} never ran on these inputs, since {why}. Add inputs that reach it"


def long_sums(ranges: Sequence[Range], narrow: Collection[Range]) -> list[tuple[Node, float]]:
    """The nodes whose result fits float16 although the sum on the way to it does not, each with that sum."""
    sums = []
    for each in (each for each in ranges if each in narrow and each.node and each.operands):
        assert each.node
        count = each.operands[0].size / each.size
        total = each.peak * count if each.node.op in _MEANS else each.peak**2 if each.node.op == "ReduceL2" else 0
        sums += [(each.node, total)] if each.operands[0].peak < OVERFLOWS_FLOAT16 <= total else []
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
    is_classical = node.op.startswith("ai.onnx.ml")  # Those take float32 whatever the model's type.
    return is_live and not (node.result.dtype or node.result.container or node.inner or is_classical)
