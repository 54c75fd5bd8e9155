"""The target `ort-cpu`: standard ONNX, in the form that ONNX Runtime's CPU provider runs best.

That provider has no GroupNormalization kernel, and expands the op into a slow one-pass variance. Its
LayerNormalization is fast and accurate, and BatchNormalization with mean 0, variance 1 and epsilon 0
scales and shifts each channel in one pass. benchmarks/forms.py measures these forms and their rivals.
"""

import math
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.folds import clip, group_norm, lp_norm, lrn
from normviz.folds.builder import Builder, Fold
from normviz.graph.facts import FLOATS, numpy_type
from normviz.recognize.finding import Code, Kind, Norm, Refusal


def _group_norm(builder: Builder, x: gs.Tensor) -> gs.Variable:
    norm = builder.norm
    # Rounding to 16 bits between the two ops would double the error.
    dtype = norm.dtype if FLOATS[norm.dtype] > 16 else TensorProto.FLOAT

    def widened(tensor: gs.Tensor) -> gs.Tensor:
        return tensor if dtype == norm.dtype else builder.node("Cast", tensor, to=int(dtype))

    grouped = builder.reshape(widened(x), (0, int(norm.attributes["num_groups"]), -1))
    # A one-element scale would do, but takes the runtime's slow broadcasting path.
    one = gs.Constant("one", np.ones(1, numpy_type(dtype)))
    ones = builder.node("ConstantOfShape", builder.node("Shape", grouped, start=2), value=one)
    core = builder.node("LayerNormalization", grouped, ones, epsilon=norm.attributes["epsilon"])
    y = builder.node("Reshape", core, builder.node("Shape", x))
    scale, bias = (parameter.array for parameter in norm.parameters.values())
    if scale is None or bias is None or (scale != 1).any() or bias.any():
        channels = norm.parameters["scale"].shape
        mean, variance = (builder.constant(part, np.full(channels, n), dtype) for part, n in (("mean", 0), ("var", 1)))
        y = builder.node("BatchNormalization", y, *map(widened, builder.parameters()), mean, variance, epsilon=0.0)
    return y if dtype == norm.dtype else builder.node("Cast", y, to=int(norm.dtype))


def _is_native(norm: Norm) -> bool:
    return norm.anchor.op == norm.kind


def _lrn_opset(norm: Norm) -> int:
    if _is_native(norm):
        return 13
    opset = lrn.FOLD.lowest_opset(norm)
    if norm.before:
        reason = f"ONNX Runtime's LRN takes four dimensions only, so for this target {norm.anchor} stays as it is."
        raise Refusal(Code.RUNTIME, norm.anchor, reason)
    return opset


def _lrn(builder: Builder, x: gs.Tensor) -> gs.Variable:
    """A native LRN that the runtime cannot execute becomes pooling, with the window of the ONNX definition."""
    if not _is_native(builder.norm):
        return builder.native(x)
    attributes = builder.norm.attributes
    size, rank = int(attributes["size"]), builder.norm.end.result.rank or 0
    squares = builder.node("Mul", x, x)
    # Pooling takes three spatial axes at most, and the channels become one of them.
    flat = squares if rank <= 4 else builder.reshape(squares, (0, 0, -1))
    rest = rank - 2 if rank <= 4 else 1
    pads = [(size - 1) // 2, *[0] * rest, math.ceil((size - 1) / 2), *[0] * rest]
    planes = builder.node("Unsqueeze", flat, builder.sizes((1,)))
    pooled = builder.node("AveragePool", planes, kernel_shape=[size, *[1] * rest], pads=pads, count_include_pad=1)
    mean = builder.node("Reshape", pooled, builder.node("Shape", x))
    alpha, bias, beta = (builder.constant(name, attributes[name]) for name in ("alpha", "bias", "beta"))
    return builder.node(
        "Div", x, builder.node("Pow", builder.node("Add", builder.node("Mul", mean, alpha), bias), beta)
    )


def _clip_opset(norm: Norm) -> int:
    if norm.dtype == TensorProto.FLOAT16:
        raise _slower(norm, "in float16")
    return clip.FOLD.lowest_opset(norm)


def _lp_opset(norm: Norm) -> int:
    raise _slower(norm, "on any axis")


def _slower(norm: Norm, where: str) -> Refusal:
    reason = f"On ONNX Runtime's CPU provider {norm.kind} is slower than this chain {where}, so it is left alone."
    return Refusal(Code.SLOWER, norm.anchor, f"{reason} The target 'standard' folds it.")


FOLDS: dict[Kind, Fold] = {
    Kind.GROUP: replace(group_norm.FOLD, lowest_opset=lambda norm: 17, build=_group_norm),
    Kind.LRN: replace(lrn.FOLD, lowest_opset=_lrn_opset, build=_lrn),
    Kind.CLIP: replace(clip.FOLD, lowest_opset=_clip_opset),
    Kind.LP: replace(lp_norm.FOLD, lowest_opset=_lp_opset),
}
