"""The type and shape of one node's outputs.

onnx's own inference does most ops. The rules here are for those where it errs, or forgets what a proof needs:
shapes that are computed from other shapes, and sums and products of unknown sizes.
"""

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from normviz.graph import facts
from normviz.graph.facts import Fact, ShapeElement
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import INEQUALITIES, NO_END, slices
from normviz.graph.inference.delegated import delegated_facts
from normviz.graph.inference.einsum import einsum_fact
from normviz.graph.inference.sliding import places_of_window
from normviz.graph.inference.vendor_shapes import VENDOR_RULES
from normviz.graph.sizes import (
    Shape,
    Size,
    Symbolic,
    as_axis,
    at_most,
    broadcast,
    declared_quotient,
    fresh,
    is_at_most,
    is_positive,
    matrix_product,
    product,
    quotient,
    static,
    total,
)

_LIKE_INPUT = {
    *("Abs", "Clip", "Cos", "Erf", "Exp", "Gelu", "Identity", "Log", "Neg", "Reciprocal", "Relu", "Sigmoid", "Sin"),
    *("Softmax", "Sqrt", "Tanh", "GroupNormalization", "InstanceNormalization", "MeanVarianceNormalization"),
}
LAST_AXES_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
"""The norm ops that normalize over all axes from their attribute `axis` on."""


def output_facts(node: Node) -> list[Fact]:
    """The types and shapes of the node's outputs. The list may end before the outputs do."""
    try:
        if several := _RULES_FOR_SEVERAL.get(node.op):
            return several(node)
        if len(node.outputs) == 1 and (rule := _RULES.get(node.op)) and (fact := rule(node)):
            return [fact]
    except (ArithmeticError, IndexError, KeyError, TypeError, ValueError):
        return []  # a malformed node, which the runtime will name
    return [node.fact(0).without_value()] if is_aten_norm(node) else delegated_facts(node)


def is_aten_norm(node: Node) -> bool:
    return node.op in ("ATen", "org.pytorch.aten::ATen") and node.attribute("operator") in ("group_norm", "layer_norm")


def has_rank_that_varies(node: Node) -> bool:
    """Whether the node is a Squeeze without axes on a dynamic shape, which drops a dynamic axis whenever that is 1."""
    shape = node.fact(0).shape
    return node.op == "Squeeze" and node.ints("axes", 1) == [] and shape is not None and static(shape) is None


def _as_shape(entries: list[ShapeElement] | None) -> Shape | None:
    return None if entries is None else tuple(map(as_axis, entries))


def _sum(*entries: ShapeElement) -> Size:
    known = [entry for entry in entries if entry is not None]
    return as_axis(total(*known) if len(known) == len(entries) else None)


def _arithmetic(node: Node) -> Fact:
    operands = [node.scope.fact(name) for name in node.inputs]
    dtype = operands[0].dtype or (0 if node.op == "Pow" else operands[-1].dtype)
    # Before opset 7 an `axis` attribute could align the operands in another way.
    return Fact(dtype, None if "axis" in node.attributes else broadcast(*(fact.shape for fact in operands)))


def _comparison(node: Node) -> Fact:
    return Fact(TensorProto.BOOL, _arithmetic(node).shape)


def _where(node: Node) -> Fact:
    return Fact(node.fact(1).dtype or node.fact(2).dtype, broadcast(*(node.fact(k).shape for k in range(3))))


def _matmul(node: Node) -> Fact:
    a, b = node.fact(0), node.fact(1)
    return Fact(a.dtype or b.dtype, matrix_product(a.shape, b.shape))


def _range(node: Node) -> Fact | None:
    """The fact of a Range that counts in steps of 1 between sizes, as the positions of tokens do."""
    (start,), (limit,) = (node.fact(k).entries or [None] for k in (0, 1))
    if start is None or limit is None or node.fact(2).ints != [1] or not is_at_most(start, limit):
        return None
    return Fact(node.fact(0).dtype, (as_axis(total(limit, less=start)),))


def _concat(node: Node) -> Fact | None:
    # The model's inputs, such as a cache, come last: nothing relates their sizes to those of other tensors.
    operands = [node.scope.fact(name) for name in sorted(node.inputs, key=lambda name: name in node.scope.main.inputs)]
    if any(fact.shape is None for fact in operands):
        return None
    # ONNX Runtime passes over an empty operand, whatever its other sizes.
    shapes = [fact.shape for fact in operands if fact.shape and 0 not in fact.shape] or [operands[0].shape or ()]
    columns = list(zip(*shapes, strict=True))
    shape = [next((size for size in column if isinstance(size, int)), column[0]) for column in columns]
    shape[node.attribute("axis")] = _sum(*columns[node.attribute("axis")])
    return Fact(max(fact.dtype for fact in operands), tuple(shape))


def _last_axes_norm(node: Node) -> list[Fact]:
    """The facts of the outputs of a LayerNormalization, RMSNormalization or SimplifiedLayerNormalization.

    In ONNX Runtime's own versions of these ops, as in RMSNormalization, the result has the type of the scale.
    """
    x, axis = node.fact(0), node.attribute("axis", -1)
    is_standard = node.op == "LayerNormalization" and node.scope.opset >= 17
    result = Fact(x.dtype if is_standard and x.dtype else node.fact(1).dtype, x.shape)
    if not is_standard or x.shape is None:
        return [result]
    statistic = Fact(node.attribute("stash_type", TensorProto.FLOAT), (*x.shape[:axis], *[1] * len(x.shape[axis:])))
    return [result, statistic, statistic]


def _attention(node: Node) -> list[Fact]:
    """The facts of the outputs of an Attention.

    ONNX Runtime lets a mask broadcast the result, so with a mask only the type and the rank are certain.
    """
    query, values = node.fact(0), node.fact(2).shape
    if node.input(3) or not query.shape or not values:
        return delegated_facts(node)
    width: Size | None = values[-1]
    if query.rank == 3:  # The heads lie side by side.
        head = quotient(values[-1], node.attribute("kv_num_heads", 1))
        width = head and product([head, node.attribute("q_num_heads", 1)])
    return [Fact(query.dtype, (*query.shape[:-1], width or fresh())), *delegated_facts(node)[1:]]


def _shape(node: Node) -> Fact:
    if (shape := node.fact(0).shape) is None:
        return Fact(TensorProto.INT64, (fresh(),))
    return facts.of_entries(shape[node.attribute("start", 0) : node.attribute("end")])


def _size(node: Node) -> Fact | None:
    shape = node.fact(0).shape
    return None if shape is None else facts.of_entries([product(shape)], shape=())


def _reshape(node: Node) -> Fact:
    x, target = node.fact(0), node.scope.fact(_unguarded(node.scope, node.input(1))).entries
    if target is None:
        return Fact(x.dtype)
    # A difference of sizes may come to 0 or -1, which Reshape does not read as sizes.
    target = [None if isinstance(e, Symbolic) and not is_positive(e, x.shape or ()) else e for e in target]
    if not node.attribute("allowzero"):
        target = [(x.shape[axis] if x.shape else None) if size == 0 else size for axis, size in enumerate(target)]
    known = [size for size in target if size is not None and size != -1]
    # The number of elements stays, so it decides one open size: a -1, or a size that we could not follow.
    rest = _open_size(x.shape, known) if x.shape is not None and len(known) == len(target) - 1 else None
    sizes = [rest if size in (None, -1) else size for size in target]
    return Fact(x.dtype, tuple(size if isinstance(size, Symbolic) else as_axis(size) for size in sizes))


def _open_size(shape: Shape, known: list[Size]) -> Size | None:
    """The one size of a Reshape's result that is not among the `known` ones, given the `shape` of its input.

    PyTorch's default exporter reads a size from any input that declares its name. It may thus reshape a tensor that
    comes from the token ids with the sequence length of the mask. So here, and nowhere else, two input axes of one name
    cancel in a quotient. That never makes two dynamic sizes equal.
    """
    return quotient(product(shape), product(known)) or declared_quotient(product(shape), product(known))


def _unguarded(scope: Scope, name: str) -> str:
    """The Reshape target s if `name` is Where(Equal(s, 0), -1, s) and s has no known 0, and otherwise `name` itself.

    Lowering an opset writes that guard, which equals s unless the tensor is empty.
    """
    where = scope.producers.get(name)
    if where is None or where.op != "Where" or where.fact(1).ints != [-1]:
        return name
    test, sizes = scope.producers.get(where.input(0)), where.fact(2).entries or [0]
    is_guard = test and (test.op, test.input(0), test.fact(1).ints) == ("Equal", where.input(2), [0])
    is_filled = all(size is None or size == -1 or is_positive(size) for size in sizes)
    return where.input(2) if is_guard and is_filled else name


def _flatten(node: Node) -> Fact | None:
    x, axis = node.fact(0), node.attribute("axis", 1)
    return None if x.shape is None else Fact(x.dtype, (product(x.shape[:axis]), product(x.shape[axis:])))


def _slice(node: Node) -> Fact | None:
    x, axes = node.fact(0), node.ints("axes", 3)
    starts, ends = (node.ints(name, k) or node.fact(k).entries for k, name in ((1, "starts"), (2, "ends")))
    if x.shape is None or axes is None or starts is None or ends is None:
        cut = {axis % len(x.shape) for axis in axes or range(len(x.shape))} if x.shape else set()
        return Fact(x.dtype, x.shape and tuple(fresh() if axis in cut else size for axis, size in enumerate(x.shape)))
    shape, taken, steps = list(x.shape), slices(node, x.shape), node.ints("steps", 4)
    for k, axis in enumerate(axes or range(len(starts))):
        if taken and isinstance(size := shape[axis], int):
            shape[axis] = len(range(size)[taken[axis]])
        elif steps is not None and steps[k : k + 1] in ([], [1]):
            shape[axis] = _length_between(starts[k], ends[k], shape[axis])
        else:
            shape[axis] = fresh()
    return Fact(x.dtype, tuple(shape))


def _length_between(start: ShapeElement, end: ShapeElement, size: Size) -> Size:
    """The length of a slice from `start` to `end` of an axis, or a new unknown if its bounds may need clamping."""

    def position(bound: ShapeElement) -> ShapeElement:
        if isinstance(bound, int) and not 0 <= bound < NO_END:
            return size if bound > 0 else total(size, bound)
        return bound

    first, last = position(start), position(end)
    if first == 0 and last == size:
        return size
    if first == 0 and isinstance(size, int) and size > 0 and isinstance(last, Symbolic) and is_at_most(0, last):
        return at_most(last)
    if first is None or last is None or not all(map(is_at_most, (0, first, last), (first, last, size))):
        return fresh()
    return as_axis(total(last, less=first))


def _tile(node: Node) -> Fact | None:
    x, repeats = node.fact(0), node.fact(1).ints
    if x.shape is None or repeats is None or len(node.inputs) != 2:
        return None
    return Fact(x.dtype, tuple(as_axis(product(pair)) for pair in zip(x.shape, repeats, strict=True)))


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
    return Fact(x.dtype, tuple(map(_sum, x.shape, pads, pads[len(x.shape) :])))


def _windowed(node: Node) -> Fact | None:
    """The fact of the output of a convolution or a pooling.

    On an axis with a stride of 1, the output's size is that of the input plus a constant.
    """
    x, weight, inferred = node.fact(0), node.fact(1).shape, delegated_facts(node)
    if (x.shape is None or not x.dtype) and weight:
        return Fact(x.dtype or node.fact(1).dtype, (fresh(), weight[0], *(fresh() for _ in weight[2:])))
    kernel = node.attribute("kernel_shape") or static((weight or ())[2:])
    if not inferred or not x.shape or not (shape := inferred[0].shape) or not kernel:
        return None
    result, strides = list(shape), node.attribute("strides", [1] * len(kernel))
    for k in range(len(kernel)):
        if strides[k] == 1 and (places := places_of_window(node, k, x.shape[2 + k], kernel)) is not None:
            result[2 + k] = places
    return Fact(x.dtype, tuple(result))


def _constant_of_shape(node: Node) -> Fact:
    value = node.attribute("value")
    return Fact(TensorProto.FLOAT if value is None else value.data_type, _as_shape(node.fact(0).entries))


_RULES: dict[str, Callable[[Node], Fact | None]] = {
    **dict.fromkeys(_LIKE_INPUT, lambda node: node.fact(0).without_value()),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "PRelu"), _arithmetic),
    **dict.fromkeys(("Conv", "AveragePool", "MaxPool"), _windowed),
    **dict.fromkeys(("And", "Or", "Equal", *INEQUALITIES), _comparison),
    # onnx 1.19 does not even infer the type of this one.
    "Compress": lambda node: Fact(node.fact(0).dtype) if node.scope.opset < 11 else None,
    "Cast": lambda node: Fact(int(node.attribute("to")), node.fact(0).shape),
    "CastLike": lambda node: Fact(node.fact(1).dtype, node.fact(0).shape),
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Einsum": einsum_fact,
    "Expand": lambda node: Fact(node.fact(0).dtype, broadcast(node.fact(0).shape, _as_shape(node.fact(1).entries))),
    "Flatten": _flatten,
    "MatMul": _matmul,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Upsample": _resize,
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
    "Tile": _tile,
    "Where": _where,
}
_RULES_FOR_SEVERAL: dict[str, Callable[[Node], list[Fact]]] = {
    **dict.fromkeys(LAST_AXES_NORMS, _last_axes_norm),
    "Attention": _attention,
    **VENDOR_RULES,
}
