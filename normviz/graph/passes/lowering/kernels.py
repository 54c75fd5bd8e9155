"""The ops that ONNX Runtime runs in some type at a later opset only, although an earlier one allows that type.

Lowering such a node would give a valid model that no longer loads. So its definition takes its place, or it is refused.
"""

from collections.abc import Container

from onnx import TensorProto

from normviz.graph.facts import type_name
from normviz.graph.index import Node

_NO_END = 1000
_FLOAT64 = {TensorProto.DOUBLE}
_BFLOAT16 = {TensorProto.BFLOAT16}
_FLOAT8 = range(TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2FNUZ + 1)
_WIDE_INTEGERS = {TensorProto.INT32, TensorProto.INT64, TensorProto.UINT32, TensorProto.UINT64}
_INTEGERS = {TensorProto.INT16, TensorProto.UINT16, *_WIDE_INTEGERS}
_ACTIVATIONS = ("Elu", "HardSigmoid", "HardSwish", "Mish", "Selu", "Softplus", "Softsign", "ThresholdedRelu")

_RUNS_AT: dict[str, tuple[Container[int], range]] = {
    **dict.fromkeys(_ACTIVATIONS, (_FLOAT64, range(18, 19))),
    "LeakyRelu": (_FLOAT64, range(16, 19)),
    "PRelu": (_FLOAT64 | _WIDE_INTEGERS, range(16, 19)),
    "Relu": ({TensorProto.INT64}, range(18, 19)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), (_INTEGERS, range(28, _NO_END))),
    "GridSample": (_FLOAT64, range(20, _NO_END)),
    "IsNaN": (_BFLOAT16, range(20, _NO_END)),
    "MeanVarianceNormalization": ({TensorProto.FLOAT16}, range(13, _NO_END)),
    "Pad": (_BFLOAT16, range(21, _NO_END)),
    **dict.fromkeys(("Reshape", "Shape"), (_FLOAT8, range(21, _NO_END))),
}
"""For each op, some types of its first input, and the only opsets at which the CPU provider runs those types."""


def runs_at(node: Node, opset: int) -> bool:
    """Whether the runtime runs the node at this opset, as far as that depends on the opset."""
    types, opsets = _RUNS_AT.get(node.op, ((), range(0)))
    return node.fact(0).dtype not in types or opset in opsets


def lost_kernel(node: Node, target: int) -> str | None:
    """Why the runtime runs the node at its own opset and not at the target, or None."""
    if runs_at(node, target) or not runs_at(node, node.scope.opset):
        return None
    first = _RUNS_AT[node.op][1].start
    return f"ONNX Runtime runs {node.op} in {type_name(node.fact(0).dtype)} only from opset {first}"
