"""Find the Convs whose layout is best chosen together with a GroupNorm's, and those that are channels last."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from normviz.families.norms.meaning import Kind
from normviz.families.norms.norm import Norm
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.sizes import static
from normviz.providers.own_ops import NHWC_CONV
from normviz.rewrite.finding import Finding

_KEEP_IMAGES = {
    *("Add", "Sub", "Mul", "Div", "Sum", "Clip", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Erf", "Gelu", "Mish"),
    *("HardSigmoid", "HardSwish", "Swish", "com.microsoft::QuickGelu", "Identity", "Dropout", *CASTS),
    *("Concat", "Pad", "Resize", "Upsample", "Transpose", "Conv", NHWC_CONV),
}
"""The ops that take and give image tensors, and so can pass a channels-last layout on.

A Transpose before one of them can be moved behind it, or belongs to a change of layout.
"""


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Finding):
    """One Conv or NhwcConv. It is no norm, but its layout is chosen together with that of the GroupNorms beside it."""

    beside: tuple[Norm, ...] = ()
    """The GroupNorms whose layout affects which layout is best for this Conv."""

    kind: ClassVar[str] = "Conv"
    is_op: ClassVar[bool] = True

    @classmethod
    def of(cls, node: Node, beside: tuple[Norm, ...] = ()) -> Self:
        return cls(anchor=node, inputs=tuple(filter(None, node.inputs)), end=node, nodes=(node,), beside=beside)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return static(self.anchor.fact(1).shape) or ()

    @property
    def particulars(self) -> str:
        return f"weight {'×'.join(map(str, self.weight_shape))}"


def recognize_convs(main: Scope, findings: Sequence[Norm]) -> Iterator[Conv]:
    """Find the Convs beside the GroupNorms among these proved norms, and every NhwcConv.

    A Conv is *beside* the GroupNorms that it is connected to through other GroupNorms and the ops in `_KEEP_IMAGES`.
    """
    norms = [each for each in findings if each.kind == Kind.GROUP]
    norm_of = {node: finding for finding in norms for node in finding.nodes if node.result.is_data}
    seen: set[Node] = set()
    for start in (finding.end for finding in norms if finding.end not in seen):
        region = _region_around(start, norm_of)
        seen.update(region)
        beside = tuple(dict.fromkeys(norm_of[node] for node in region if node in norm_of))
        yield from (Conv.of(node, beside) for node in region if _can_change_layout(node, "Conv"))
    yield from (Conv.of(node) for node in main.walk() if _can_change_layout(node, NHWC_CONV))


def _region_around(start: Node, norm_of: dict[Node, Norm]) -> list[Node]:
    scope, region, found = start.scope, [start], {start}
    for node in region:
        for name in (*node.inputs, *node.outputs):
            fact = scope.fact(name)
            if not name or not fact.is_data or fact.from_weights or (fact.rank != 4 and node not in norm_of):
                continue
            touching = (scope.producers.get(name), *scope.readers.get(name, ()))
            new = [each for each in touching if each and each not in found]
            region += (each for each in new if each in norm_of or each.op in _KEEP_IMAGES)
            found.update(new)
    return region


def _can_change_layout(node: Node, op: str) -> bool:
    """Whether the node is an `op` on floats whose weight has a static shape, which for a Conv must have rank 4."""
    if node.op != op or not static(node.fact(1).shape) or node.result.dtype not in FLOATS:
        return False
    return node.fact(1).rank == 4 or op == NHWC_CONV
