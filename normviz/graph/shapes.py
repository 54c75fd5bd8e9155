"""The type and shape of one node's outputs.

onnx's own inference does most ops. The rules here are for those where it forgets what a proof needs:
shapes that are computed from other shapes, and products of unknown sizes.
"""

import math
from collections.abc import Callable
from itertools import zip_longest

import numpy as np
from onnx import TensorProto

from normviz.graph import facts
from normviz.graph.constant_folding import slices
from normviz.graph.facts import Entry, Fact
from normviz.graph.index import Node
from normviz.graph.onnx_inference import ask_onnx
from normviz.graph.sizes import Shape, Size, Symbolic, fresh, product, quotient, static

_LIKE_INPUT = {
    *("Abs", "Clip", "Cos", "Erf", "Exp", "Gelu", "Identity", "Log", "Neg", "Reciprocal", "Relu", "Sigmoid", "Sin"),
    *("Softmax", "Sqrt", "Tanh", "GroupNormalization", "InstanceNormalization", "MeanVarianceNormalization"),
    *("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"),
}


def output_facts(node: Node) -> list[Fact]:
    """Facts for a prefix of the node's outputs, without values."""
    try:
        if len(node.outputs) == 1 and (rule := _RULES.get(node.op)) and (fact := rule(node)):
            return [fact]
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return []  # a malformed node, which the runtime will name
    return [node.fact(0).without_value()] if is_aten_norm(node) else _undisputed(node)


def is_aten_norm(node: Node) -> bool:
    return node.op in ("ATen", "org.pytorch.aten::ATen") and node.attribute("operator") in ("group_norm", "layer_norm")


def broadcast(*shapes: Shape | None) -> Shape | None:
    known = [shape[::-1] for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result: list[Size] = []
    for column in zip_longest(*known, fillvalue=1):
        sizes = set(column) - {1} or {1}
        # An unknown size must equal a known one or be 1; of two unknown ones either may be the 1.
        result.append(sizes.pop() if len(sizes) == 1 else next((s for s in sizes if isinstance(s, int)), fresh()))
    return tuple(result[::-1])


def _undisputed(node: Node) -> list[Fact]:
    """Where onnx's inference and the runtimes compute different sizes, we claim none."""
    inferred, is_same = ask_onnx(node), "SAME" in node.attribute("auto_pad", "")
    is_dilated = set(node.attribute("dilations", ())) - {1}
    if not (node.attribute("ceil_mode") or (is_same and (is_dilated or node.op == "ConvTranspose"))):
        return inferred
    return [Fact(f.dtype, f.shape and (*f.shape[:2], *(fresh() for _ in f.shape[2:]))) for f in inferred]


def _as_shape(entries: list[Entry] | None) -> Shape | None:
    return (
        None
        if entries is None
        else tuple(e if isinstance(e, Symbolic) or (e is not None and e >= 0) else fresh() for e in entries)
    )


def _arithmetic(node: Node) -> Fact:
    operands = [node.scope.fact(name) for name in node.inputs]
    dtype = operands[0].dtype or (0 if node.op == "Pow" else operands[-1].dtype)
    # Before opset 7 an `axis` attribute could align the operands in another way.
    return Fact(dtype, None if "axis" in node.attributes else broadcast(*(fact.shape for fact in operands)))


def _shape(node: Node) -> Fact:
    if (shape := node.fact(0).shape) is None:
        return Fact(TensorProto.INT64, (fresh(),))
    return facts.of_entries(shape[node.attribute("start", 0) : node.attribute("end")])


def _size(node: Node) -> Fact | None:
    shape = node.fact(0).shape
    return None if shape is None else facts.of_entries([product(shape)], shape=())


def _reshape(node: Node) -> Fact:
    x, target = node.fact(0), node.fact(1).entries
    if target is None:
        return Fact(x.dtype)
    if not node.attribute("allowzero"):
        target = [(x.shape[axis] if x.shape else None) if size == 0 else size for axis, size in enumerate(target)]
    known = [size for size in target if size is not None and size != -1]
    # The number of elements stays, so it decides one open size: a -1, or a size that we could not follow.
    rest = quotient(product(x.shape), product(known)) if x.shape is not None and len(known) == len(target) - 1 else None
    return Fact(x.dtype, _as_shape([rest if size in (None, -1) else size for size in target]))


def _flatten(node: Node) -> Fact | None:
    x, axis = node.fact(0), node.attribute("axis", 1)
    return None if x.shape is None else Fact(x.dtype, (product(x.shape[:axis]), product(x.shape[axis:])))


def _slice(node: Node) -> Fact | None:
    x, axes, starts = node.fact(0), node.ints("axes", 3), node.fact(1).entries
    if x.shape is None or axes is None:
        return Fact(x.dtype, x.shape and tuple(fresh() for _ in x.shape))
    if (taken := slices(node, x.shape)) is None:
        cut = {axis % len(x.shape) for axis in axes or range(len(starts or x.shape))}
        return Fact(x.dtype, tuple(fresh() if axis in cut else size for axis, size in enumerate(x.shape)))

    def length(size: Size, part: slice) -> Size:
        if isinstance(size, int):
            return len(range(size)[part])
        whole = part == slice(None) or (part.start == 0 and part.stop >= 2**31 - 1 and part.step == 1)
        return size if whole else fresh()

    return Fact(x.dtype, tuple(map(length, x.shape, taken)))


def _resize(node: Node) -> Fact:
    x, sizes = node.fact(0), node.fact(3).entries if node.input(3) else None
    is_plain = node.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
    if x.shape is None:
        return Fact(x.dtype, _as_shape(sizes) if is_plain and "axes" not in node.attributes else None)
    scales = node.attribute("scales") or node.fact(1 if len(node.inputs) == 2 else 2).numbers
    if node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize" or node.input(3):
        scales = None
    shape = list(x.shape)
    for k, axis in enumerate(node.attribute("axes") or range(len(shape))):
        given = sizes[k] if sizes and is_plain else None if scales is None else _scaled(shape[axis], float(scales[k]))
        shape[axis] = given or fresh()
    return Fact(x.dtype, tuple(shape))


def _scaled(size: Size, scale: float) -> Size | None:
    if not isinstance(size, int):
        return size if scale == 1 else None
    # 10 × 0.7 is 7 in float32, as runtimes compute it, and just under 7 in float64, as onnx does.
    return exact if (exact := math.floor(size * scale)) == math.floor(np.float32(size) * np.float32(scale)) else None


def _pad(node: Node) -> Fact | None:
    x, pads = node.fact(0), node.attribute("pads") or node.fact(1).entries
    if x.shape is None or pads is None or node.input(3):
        return None

    def padded(size: Size, before: Entry, after: Entry) -> Size:
        if isinstance(size, int) and isinstance(before, int) and isinstance(after, int):
            return before + size + after
        return size if before == after == 0 else fresh()

    return Fact(x.dtype, tuple(map(padded, x.shape, pads, pads[len(x.shape) :])))


def _windowed(node: Node) -> Fact | None:
    """A convolution or pooling keeps the size of each axis that it pads in full and does not stride."""
    x, weight, inferred = node.fact(0), node.fact(1).shape, _undisputed(node)
    if (x.shape is None or not x.dtype) and weight:
        return Fact(x.dtype or node.fact(1).dtype, (fresh(), weight[0], *(fresh() for _ in weight[2:])))
    kernel = node.attribute("kernel_shape") or static((weight or ())[2:])
    if not inferred or not x.shape or not (shape := inferred[0].shape) or not kernel:
        return None
    rank, result = len(kernel), list(shape)
    pads = node.attribute("pads", [0] * 2 * rank)
    strides, dilations = node.attribute("strides", [1] * rank), node.attribute("dilations", [1] * rank)
    for k in range(rank):
        is_automatic = "SAME" in node.attribute("auto_pad", "") and dilations[k] == 1
        if strides[k] == 1 and (is_automatic or pads[k] + pads[rank + k] == dilations[k] * (kernel[k] - 1)):
            result[2 + k] = x.shape[2 + k]
    return Fact(x.dtype, tuple(result))


def _constant_of_shape(node: Node) -> Fact:
    value = node.attribute("value")
    return Fact(TensorProto.FLOAT if value is None else value.data_type, _as_shape(node.fact(0).entries))


_RULES: dict[str, Callable[[Node], Fact | None]] = {
    **dict.fromkeys(_LIKE_INPUT, lambda node: node.fact(0).without_value()),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum"), _arithmetic),
    **dict.fromkeys(("Conv", "AveragePool", "MaxPool"), _windowed),
    "Cast": lambda node: Fact(int(node.attribute("to")), node.fact(0).shape),
    "CastLike": lambda node: Fact(node.fact(1).dtype, node.fact(0).shape),
    "ConstantOfShape": _constant_of_shape,
    "Expand": lambda node: Fact(node.fact(0).dtype, broadcast(node.fact(0).shape, _as_shape(node.fact(1).entries))),
    "Flatten": _flatten,
    "Pad": _pad,
    "Reshape": _reshape,
    "Resize": _resize,
    "Upsample": _resize,
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
}
