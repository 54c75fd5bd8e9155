"""Clip: y = min(max(x, low), high), with one number for each bound.

The bounds are attributes before opset 11 and inputs since. Types other than float32 and float16 need opset 12.
"""

import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.folds.builder import Builder, Fold
from normviz.graph.constant_folding import CASTS
from normviz.graph.facts import type_name
from normviz.graph.index import Node
from normviz.graph.opset import OLDEST
from normviz.recognize.finding import Code, Norm, Refusal

_FUSABLE = {TensorProto.FLOAT, TensorProto.FLOAT16}
_WITHOUT_KERNEL = {TensorProto.INT16, TensorProto.UINT16, TensorProto.BFLOAT16}
_OPTIMIZED_AWAY = {"Identity", "Dropout", "Add", "Sub", "Mul", "Div", "Expand", "Slice", *CASTS}


def _lowest_opset(norm: Norm) -> int:
    if norm.dtype in _FUSABLE:
        return OLDEST
    if norm.dtype in _WITHOUT_KERNEL:
        raise Refusal(Code.RUNTIME, norm.anchor, f"ONNX Runtime has no Clip for {type_name(norm.dtype)}.")
    source = norm.anchor.scope.producers.get(norm.x)
    while source and source.op in _OPTIMIZED_AWAY and len(data := _data_inputs(source)) == 1:
        source = source.scope.producers.get(data[0])
    if source and source.op == "Relu":
        reason = f"ONNX Runtime cannot load a {type_name(norm.dtype)} Clip that follows a Relu, here {source}."
        raise Refusal(Code.RUNTIME, source, reason)
    return 12


def _data_inputs(node: Node) -> list[str]:
    return [name for name in node.inputs if name and not node.scope.fact(name).constant]


def _bounds(norm: Norm) -> dict[str, float]:
    return {role: float(bound.terms[0].coefficient) for role, bound in norm.parameters.items()}


def _build(builder: Builder, x: gs.Tensor) -> gs.Variable:
    return builder.native(x) if builder.opset >= 11 else builder.node("Clip", x, **_bounds(builder.norm))


FOLD = Fold(_lowest_opset, lambda norm: "{min:.4g} to {max:.4g}".format(**_bounds(norm)), _build)
