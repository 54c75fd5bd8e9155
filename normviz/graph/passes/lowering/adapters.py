"""The adapters that lower a node: one for each op version that changed a signature or a meaning, or added values.

An adapter rewrites a draft of that version of the op as one of the version before.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto

from normviz.graph.facts import FLOATS, INDEX_TYPES, numpy_type, type_name
from normviz.graph.index import Node
from normviz.graph.passes.draft import Draft, UnconvertibleError
from normviz.graph.passes.lowering.reshape import without_allowzero
from normviz.graph.passes.raising.adapters import (
    FNUZ_LIMITS,
    REDUCTIONS,
    Adapter,
    require_same_divisors,
    require_same_windows,
    saturates_to_fnuz,
)
from normviz.graph.sizes import quotient, static

NEWEST = 29
"""The newest opset whose changes the adapters cover."""

OPSET_OF_DEFINITIONS = 13
"""The opset for which adapters, and our own definitions of ops, write their nodes."""

TO_THE_END = 2**63 - 1


def _unchanged(_: Draft) -> None:
    """The adapter for a version that only took something away, so that its nodes are valid in the version before."""


def _changed(what: str) -> Adapter:
    """An adapter that refuses every node, with `what` as the reason."""

    def adapt(_: Draft) -> None:
        raise UnconvertibleError(what)

    return adapt


def _unless(is_new: Callable[[Node], object], why: str) -> Adapter:
    """An adapter that leaves a node as it is, but refuses it with the reason `why` if `is_new` holds for it."""

    def adapt(draft: Draft) -> None:
        if is_new(draft.node):
            raise UnconvertibleError(why)

    return adapt


def _without(attribute: str, *values: str) -> Adapter:
    """An adapter that refuses a node whose attribute has one of these values, which the older opset lacks."""

    def adapt(draft: Draft) -> None:
        if (value := draft.node.attribute(attribute)) in values:
            raise UnconvertibleError(f"opset {draft.target} does not have its {attribute} '{value}'")

    return adapt


def _ignoring(*attributes: str) -> Adapter:
    """An adapter that drops these attributes.

    They affect only types that were added with them, and a node of such a type fails the older schema anyway.
    """

    def adapt(draft: Draft) -> None:
        for name in attributes:
            draft.take(name)

    return adapt


def _taken_ints(draft: Draft, position: int, what: str) -> list[int]:
    """Remove the node's last input, which must be constant or absent, and return its integers."""
    values = draft.node.ints(what, position)
    if values is None:
        raise UnconvertibleError(f"its {what} input is computed, and opset {draft.target} needs a constant there")
    del draft.inputs[position:]
    return values


def _to_attribute(name: str) -> Adapter:
    """An adapter that turns the node's second input into the attribute `name`."""

    def adapt(draft: Draft) -> None:
        if values := _taken_ints(draft, 1, name):
            draft.set(**{name: values})
        elif draft.node.input(1) and draft.op != "Split":
            raise UnconvertibleError(f"its {name} input is empty, which an attribute cannot say")

    return adapt


def _reduction(draft: Draft) -> None:
    axes, is_idle = _taken_ints(draft, 1, "axes"), draft.take("noop_with_empty_axes")
    if axes:
        draft.set(axes=axes)
    elif is_idle and draft.op in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"):
        draft.become("Identity")
    elif is_idle:
        raise UnconvertibleError(f"it reduces no axis, which opset {draft.target} cannot say")


def _extreme_20(draft: Draft) -> None:
    if draft.node.fact(0).dtype == TensorProto.BOOL:
        draft.inputs[0] = draft.before("Cast", draft.inputs[0], to=TensorProto.INT32)
        draft.after("Greater", draft.constant("zero", 0, np.int32))


def _is_inf_20(draft: Draft) -> None:
    if FLOATS.get(draft.node.fact(0).dtype) == 16:
        draft.inputs[0] = draft.before("Cast", draft.inputs[0], to=TensorProto.FLOAT)


def _shape_15(draft: Draft) -> None:
    start, end = draft.take("start", 0), draft.take("end", TO_THE_END)
    if (start, end) == (0, TO_THE_END):
        return
    if (sizes := draft.node.result.numbers) is not None:  # An older runtime might not follow them through the Slice.
        draft.become("Identity", [draft.constant("sizes", sizes)])
    else:
        draft.after("Slice", draft.constant("starts", [start]), draft.constant("ends", [end]))


def _split_18(draft: Draft) -> None:
    """Replace Split's `num_outputs` with explicit sizes, unless the axis provably divides evenly.

    With `num_outputs` the last part may be shorter. Before opset 18, parts without given sizes were equal.
    """
    if (count := draft.take("num_outputs")) is None:
        return
    shape, axis = draft.node.fact(0).shape, draft.get("axis", 0)
    if shape and quotient(shape[axis], count):
        return
    others, last = np.array([1] * (count - 1) + [1 - count]), np.array([0] * (count - 1) + [1])
    if shape and isinstance(size := shape[axis], int):
        draft.feed(1, draft.constant("split", -(-size // count) * others + size * last))
        return
    total = draft.before("Gather", draft.before("Shape", draft.inputs[0]), draft.constant("axis", axis))
    padded = draft.before("Add", total, draft.constant("rounding", count - 1))
    part = draft.before("Div", padded, draft.constant("count", count))
    factors = zip((part, total), (draft.constant("parts", others), draft.constant("last", last)), strict=True)
    draft.feed(1, draft.before("Add", *(draft.before("Mul", *pair) for pair in factors)))


def _for_all_axes(draft: Draft, position: int, axes: list[int], others: str, halves: int = 1) -> None:
    """Extend the input at `position`, which has values for `axes` only, to all axes. `others` supplies the rest.

    `halves` is 2 for pads and for a region of interest, which list all beginnings and then all ends.
    """
    rank = known_rank(draft)
    given = {axis % rank + half * rank: k + half * len(axes) for k, axis in enumerate(axes) for half in range(halves)}
    places = [given.get(place, len(given) + place) for place in range(halves * rank)]
    both = draft.before("Concat", draft.inputs[position], others, axis=0)
    draft.inputs[position] = draft.before("Gather", both, draft.constant("places", places))


def _pad_18(draft: Draft) -> None:
    if axes := _taken_ints(draft, 3, "axes"):
        _for_all_axes(draft, 1, axes, draft.constant("no_pads", [0] * 2 * known_rank(draft)), halves=2)


def _resize_18(draft: Draft) -> None:
    node = draft.node
    if not node.input(3):
        draft.take("keep_aspect_ratio_policy")  # That attribute matters only with the input `sizes`.
    if not (axes := draft.take("axes")):
        return
    if draft.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
        raise UnconvertibleError("it crops only some axes, which needs opset 18")
    if node.input(3):
        _for_all_axes(draft, 3, axes, draft.before("Shape", draft.inputs[0]))
    else:
        _for_all_axes(draft, 2, axes, draft.constant("ones", [1] * known_rank(draft), np.float32))


def _resize_13(draft: Draft) -> None:
    """Pass empty tensors for a missing `roi` or `scales`, which is how Resize leaves them out before opset 13."""
    for position, part in ((1, "roi"), (2, "scales")):
        if not draft.node.input(position):
            draft.feed(position, draft.constant(part, [], np.float32))


def _softmax_13(draft: Draft) -> None:
    """Move the op's axis to the end, since before opset 13 every axis from `axis` on was taken together."""
    axis = draft.get("axis", -1)
    if axis != -1 and axis != (last := known_rank(draft) - 1):
        order = list(range(last + 1))
        order[axis], order[last] = order[last], order[axis]
        draft.inputs[0] = draft.before("Transpose", draft.inputs[0], perm=order)
        draft.after("Transpose", perm=order)
    draft.set(axis=-1)


def constant_as_tensor(draft: Draft) -> None:
    for name in [each for each in draft.attributes if each.startswith("value_")]:
        dtype = {"int": np.int64, "float": np.float32, "string": object}[name[len("value_") :].removesuffix("s")]
        draft.set(value=onnx.numpy_helper.from_array(np.array(draft.take(name), dtype)))


def _extreme_12(draft: Draft) -> None:
    """Write a Max or a Min of int32 or int64 as comparisons, since before opset 12 these ops took only floats."""
    if draft.node.result.dtype in INDEX_TYPES:
        first, *others = draft.inputs
        draft.become("Identity", [_bounded(draft, first, [(draft.op, name) for name in others])])


def _clip_12(draft: Draft) -> None:
    """Write a Clip of int32, int64 or float64 as comparisons.

    Before opset 12 Clip took only floats, and ONNX Runtime has no float64 kernel for it.
    """
    if draft.node.result.dtype in (*INDEX_TYPES, TensorProto.DOUBLE):
        bounds = [(op, name) for op, name in zip(("Max", "Min"), draft.inputs[1:], strict=False) if name]
        draft.become("Identity", [_bounded(draft, draft.inputs[0], bounds)])


def _bounded(draft: Draft, x: str, bounds: list[tuple[str, str]]) -> str:
    """The tensor after a Max or a Min with each bound in turn. They are written as comparisons, so a NaN stays."""
    for op, bound in bounds:
        x = draft.before("Where", draft.before("Less" if op == "Max" else "Greater", x, bound), bound, x)
    return x


def _pow_12(draft: Draft) -> None:
    """Cast Pow's base and exponent to one type, as they must have before opset 12.

    That type must hold both exactly: in float16 the odd exponent 2,049 would be even.
    """
    base, exponent = draft.node.fact(0), draft.node.fact(1)
    if base.dtype not in FLOATS or not exponent.dtype or exponent.dtype == base.dtype:
        return
    common = next(dtype for dtype in (base.dtype, TensorProto.FLOAT, TensorProto.DOUBLE) if _holds_both(draft, dtype))
    for position, operand in enumerate((base, exponent)):
        if operand.dtype != common:
            draft.inputs[position] = draft.before("Cast", draft.inputs[position], to=common)
    if common != base.dtype:
        draft.after("Cast", to=base.dtype)


def _holds_both(draft: Draft, dtype: int) -> bool:
    """Whether `dtype` holds both the base and the exponent of a Pow exactly.

    Float64 counts as holding every integer, since runtimes compute such a power in it.
    """
    base, exponent = draft.node.fact(0), draft.node.fact(1)
    if FLOATS[dtype] < FLOATS[base.dtype]:
        return False
    if (values := exponent.numbers) is None:
        return dtype == TensorProto.DOUBLE or np.can_cast(numpy_type(exponent.dtype), numpy_type(dtype))
    with np.errstate(over="ignore"):
        rounded = values.astype(numpy_type(dtype)).astype(np.float64)
    return np.array_equal(rounded, values.astype(np.float64), equal_nan=True)


def _average_pool_19(draft: Draft) -> None:
    is_same = b"SAME" in draft.get("auto_pad", b"")
    if is_same and any(np.greater(draft.get("strides", 1), draft.get("kernel_shape"))):
        raise UnconvertibleError("its stride is larger than its window, and ONNX Runtime pads that only from opset 19")
    if not is_same and not any(draft.get("pads", [])) and draft.get("ceil_mode"):
        draft.take("count_include_pad")  # There are no pads to count, and without it every kernel counts alike.
    require_same_divisors(draft)


def _cast_24(draft: Draft) -> None:
    draft.take("round_mode")  # That attribute matters only for a type that opset 24 added.
    if not saturates_to_fnuz(draft):
        return
    if draft.node.fact(0).dtype not in FLOATS:
        raise UnconvertibleError("it turns infinity into the largest number, and before opset 24 into NaN")
    x, limit = draft.inputs[0], FNUZ_LIMITS[draft.node.result.dtype]
    if FLOATS[draft.node.fact(0).dtype] == 16:
        x = draft.before("Cast", x, to=TensorProto.FLOAT)
    dtype = np.float64 if draft.node.fact(0).dtype == TensorProto.DOUBLE else np.float32
    bounds = [(op, draft.constant("limit", sign * limit, dtype)) for op, sign in (("Max", -1), ("Min", 1))]
    draft.inputs[0] = _bounded(draft, x, bounds)


def _dropout_12(draft: Draft) -> None:
    if (draft.node.input(2) and draft.node.fact(2).uniform != 0) or draft.is_read(1):
        raise UnconvertibleError("it may be training, or its mask is used, and both changed in opset 12")
    draft.become("Identity")


def _per_tensor_13(draft: Draft) -> None:
    if static(draft.node.fact(1).shape) not in ((), (1,)):
        raise UnconvertibleError("it may have a scale for each channel, which needs opset 13")
    draft.take("axis")


def _quantize_21(draft: Draft) -> None:
    """Replace QuantizeLinear's `output_dtype` with a zero point, which alone gave the type before opset 21."""
    dtype = draft.take("output_dtype")
    if dtype and dtype != TensorProto.UINT8 and not draft.node.input(2):
        if (shape := static(draft.node.fact(1).shape)) is None or dtype != TensorProto.INT8:
            raise UnconvertibleError(f"it gives {type_name(dtype)} without a zero point, which needs opset 21")
        draft.feed(2, draft.constant("zero_point", np.zeros(shape), np.int8))


def _in_type_of_scale(attribute: str) -> Adapter:
    """An adapter that drops this attribute if it names the scale's type, which the older opset uses anyway."""

    def adapt(draft: Draft) -> None:
        if draft.get(attribute) == draft.node.fact(1).dtype:
            draft.take(attribute)

    return adapt


def _grid_sample_20(draft: Draft) -> None:
    if 4 not in (draft.node.fact(0).rank, draft.node.fact(1).rank):
        raise UnconvertibleError("its input may not be an image, which needs opset 20")
    if mode := {b"linear": "bilinear", b"cubic": "bicubic"}.get(draft.get("mode")):
        draft.set(mode=mode)


def _roi_align_16(draft: Draft) -> None:
    if draft.take("coordinate_transformation_mode") != b"output_half_pixel":
        raise UnconvertibleError("it shifts its boxes by half a pixel, which needs opset 16")


def _dft_20(draft: Draft) -> None:
    if draft.get("inverse") and draft.get("onesided"):
        raise UnconvertibleError("a one-sided inverse needs opset 20")
    (axis,) = _taken_ints(draft, 2, "axis") or [-2]
    draft.set(axis=axis % known_rank(draft))


def known_rank(draft: Draft, position: int = 0) -> int:
    if (rank := draft.node.fact(position).rank) is None:
        raise UnconvertibleError(f"the rank of '{draft.node.input(position)}' is not known; give it with shapes=")
    return rank


def _may_shift_out(node: Node) -> bool:
    amounts, dtype = node.fact(1).ints, node.fact(0).dtype
    return not amounts or not dtype or max(amounts) >= 8 * numpy_type(dtype).itemsize


def _is_floor_of_floats(node: Node) -> bool:
    return not node.attribute("fmod") and node.result.dtype in (TensorProto.UNDEFINED, *FLOATS)


def _may_lack_optional(node: Node) -> bool:
    return not (container := node.fact(0).container) or not container.HasField("optional_type")


_SCATTERS = ("ScatterElements", "ScatterND")

ADAPTERS: dict[tuple[str, int], Adapter] = {
    ("Clip", 12): _clip_12,
    **{(op, 12): _extreme_12 for op in ("Max", "Min")},
    ("Pow", 12): _pow_12,
    ("Constant", 12): constant_as_tensor,
    ("Dropout", 12): _dropout_12,
    **{(op, 13): _softmax_13 for op in ("Softmax", "LogSoftmax", "Hardmax")},
    **{(op, 13): _to_attribute("axes") for op in ("Squeeze", "Unsqueeze")},
    **{(op, 13): _per_tensor_13 for op in ("QuantizeLinear", "DequantizeLinear")},
    ("MeanVarianceNormalization", 13): _unchanged,
    ("ReduceSum", 13): _reduction,
    ("Resize", 13): _resize_13,
    ("Split", 13): _to_attribute("split"),
    ("BatchNormalization", 14): _unchanged,
    ("Reshape", 14): without_allowzero,
    ("Shape", 15): _shape_15,
    ("RoiAlign", 16): _roi_align_16,
    **{
        (f"Optional{op}Element", 18): _unless(_may_lack_optional, "its input is not an optional")
        for op in ("Get", "Has")
    },
    ("Pad", 18): _pad_18,
    **{(f"Reduce{op}", 18): _reduction for op in REDUCTIONS},
    ("Resize", 18): _resize_18,
    **{(op, 18): _without("reduction", "max", "min") for op in _SCATTERS},
    ("Split", 18): _split_18,
    ("AveragePool", 19): _average_pool_19,
    **{(op, 19): _ignoring("saturate") for op in ("Cast", "CastLike", "QuantizeLinear")},
    ("Pad", 19): _without("mode", "wrap"),
    ("Resize", 19): _without("coordinate_transformation_mode", "half_pixel_symmetric"),
    ("DFT", 20): _dft_20,
    ("GridSample", 20): _grid_sample_20,
    ("IsInf", 20): _is_inf_20,
    **{(op, 20): _extreme_20 for op in ("ReduceMax", "ReduceMin")},
    ("QuantizeLinear", 21): _quantize_21,
    **{(f"{op}Pool", 22): require_same_windows for op in ("Average", "Lp", "Max")},
    ("DequantizeLinear", 23): _in_type_of_scale("output_dtype"),
    ("QuantizeLinear", 23): _in_type_of_scale("precision"),
    **{("Attention", version): _changed(f"its masks changed in opset {version}") for version in (24, 25)},
    **{(op, 24): _cast_24 for op in ("Cast", "CastLike")},
    ("Range", 27): _ignoring("stash_type"),
    ("BitShift", 28): _unless(_may_shift_out, "it may shift all bits out, which is defined from opset 28"),
    ("Mod", 28): _unless(_is_floor_of_floats, "a remainder of floats with the divisor's sign needs opset 28"),
    ("Gemm", 29): _unless(lambda node: node.fact(0).rank != 2, "its input may not be a matrix, which needs opset 29"),
    ("HammingWindow", 29): _changed("its coefficients changed in opset 29"),
    ("LinearAttention", 29): _changed("its heads changed in opset 29"),
    ("MeanVarianceNormalization", 29): _changed("its variance changed in opset 29"),
    **{(op, 29): _without("reduction", "mean") for op in _SCATTERS},
}
