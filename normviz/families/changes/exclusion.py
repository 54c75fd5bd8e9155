"""The `nodes_to_exclude` with which ONNX Runtime's quantizer leaves the same nodes in float as a mix does."""

from collections.abc import Iterable

from normviz.families.changes.finding import ChangedRegion
from normviz.render.changes import ChangeKind


def nodes_to_exclude(left: Iterable[ChangedRegion]) -> list[str]:
    """The names of the first model's nodes that these regions would have quantized, in graph order.

    The dynamic quantizer first turns a Gemm into a MatMul, and then knows it only by the name that it gave to that.
    """
    names = []
    for finding in (each for each in left if each.kind == ChangeKind.QUANTIZATION):
        is_dynamic = any(node.op == "MatMulInteger" for node in finding.region.after)
        aside = finding.changes.pairing.a.aside
        for node in dict.fromkeys(node for swap in finding.region.swaps for node in swap.before):
            if node.proto.name and node not in aside:
                names += [node.name, *([f"{node.name}_MatMul"] if node.op == "Gemm" and is_dynamic else [])]
    return list(dict.fromkeys(names))
