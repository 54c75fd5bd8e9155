"""The Convs whose layout bears on a GroupNorm's, and those that are channels last already."""

from collections.abc import Iterator, Sequence

from normviz.families.norms.meaning import Kind, Meaning
from normviz.families.norms.norm_ops import operand
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.sizes import static
from normviz.rewrite.finding import Finding

NHWC_CONV = "com.microsoft::NhwcConv"

_KEEP_IMAGES = {
    *("Add", "Sub", "Mul", "Div", "Sum", "Clip", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Erf", "Gelu", "Mish"),
    *("HardSigmoid", "HardSwish", "Swish", "com.microsoft::QuickGelu", "Identity", "Dropout", *CASTS),
    *("Concat", "Pad", "Resize", "Upsample", "Transpose", "Conv", NHWC_CONV),
}
"""Ops that make images of images. A Transpose before one can be moved behind it, or belongs to a change of layout."""


def recognize_convs(main: Scope, findings: Sequence[Finding]) -> Iterator[Finding]:
    """A Conv is *beside* the GroupNorms that it reaches by way of such ops and of other GroupNorms."""
    norms = [each for each in findings if each.kind == Kind.GROUP and not each.refusal]
    norm_of = {node: finding for finding in norms for node in finding.nodes if node.result.is_data}
    seen: set[Node] = set()
    for start in (finding.end for finding in norms if finding.end not in seen):
        region = _region_around(start, norm_of)
        seen.update(region)
        beside = tuple(dict.fromkeys(norm_of[node] for node in region if node in norm_of))
        yield from (Finding.of_op(node, _meaning(node), beside) for node in region if _is_whole(node, "Conv"))
    yield from (Finding.of_op(node, _meaning(node)) for node in main.walk() if _is_whole(node, NHWC_CONV))


def _region_around(start: Node, norm_of: dict[Node, Finding]) -> list[Node]:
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


def _is_whole(node: Node, op: str) -> bool:
    """Whether it is that op, with all known of it that its forms need."""
    if node.op != op or not static(node.fact(1).shape) or node.result.dtype not in FLOATS:
        return False
    return node.fact(1).rank == 4 or op == NHWC_CONV


def _meaning(node: Node) -> Meaning:
    """How it slides stays in the node's attributes."""
    parameters = {role: operand(node, k) for role, k in (("weight", 1), ("bias", 2)) if node.input(k)}
    return Meaning(Kind.CONV, parameters=parameters)
