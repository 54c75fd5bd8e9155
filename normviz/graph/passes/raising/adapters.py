"""The adapters that raise a node: one for each op version that changed a signature or a meaning.

Versions that only add types, or optional attributes and inputs whose defaults keep the old behaviour, need no entry.
`onnx.version_converter` is not used: it drops functions and annotations, and gets GroupNormalization-18, float16 Clip
and Resize-10 wrong without a word.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from normviz.graph.facts import numpy_type, type_name
from normviz.graph.index import Scope
from normviz.graph.inference.constant_folding import RESHAPES
from normviz.graph.passes.draft import Draft, UnconvertibleError
from normviz.graph.sizes import Size, fresh, static

_KEEP_SIGNS = {*RESHAPES, "Expand", "Gather", "Slice", "Transpose"}

FNUZ_LIMITS: dict[int, int] = {onnx.TensorProto.FLOAT8E4M3FNUZ: 240, onnx.TensorProto.FLOAT8E5M2FNUZ: 57344}
"""The largest number of each float8 type that has neither infinities nor a negative zero."""

Adapter = Callable[[Draft], None]


def _to_inputs(*names: str, first: int = 1, dtype: DTypeLike = np.int64, default: Any = None) -> Adapter:
    """An adapter that turns the attributes `names` into constant inputs, from the position `first` on."""

    def adapt(draft: Draft) -> None:
        for position, name in enumerate(names, first):
            if (value := draft.take(name, default)) not in (None, []):
                draft.feed(position, draft.constant(name, value, dtype))

    return adapt


def _clip(draft: Draft) -> None:
    extreme = float(np.finfo(np.float32).max)
    for position, name, default in ((1, "min", -extreme), (2, "max", extreme)):
        # The default bounds are float32's, which only a wider type can tell from no bounds.
        if name in draft.attributes or draft.node.fact(0).dtype == onnx.TensorProto.DOUBLE:
            draft.feed(position, draft.like_input(name, draft.take(name, default)))


def _pad(draft: Draft) -> None:
    _to_inputs("pads")(draft)
    if value := draft.take("value"):
        draft.feed(2, draft.like_input("value", value))


def _top_k(draft: Draft) -> None:
    draft.feed(1, draft.constant("k", [draft.take("k")]))


def _softmax(draft: Draft) -> None:
    """Keep the meaning that Softmax, LogSoftmax and Hardmax had before opset 13: all axes from `axis` on are one."""
    axis, rank = draft.get("axis", 1), draft.node.fact(0).rank
    if axis == -1 or axis + 1 == rank:
        draft.set(axis=axis)
        return
    shape = draft.before("Shape", draft.inputs[0])
    draft.inputs[0] = draft.before("Flatten", draft.inputs[0], axis=axis)
    draft.set(axis=1)
    if draft.target < 14:
        draft.after("Reshape", draft.constant("flat", [-1]))
        draft.after("Expand", ones_and_zeros(draft, shape))
    draft.after("Reshape", shape, **({"allowzero": 1} if draft.target >= 14 else {}))


def ones_and_zeros(draft: Draft, shape: str) -> str:
    """Add nodes that turn a shape into one with a 1 for each size that is not 0, and return their output.

    Without allowzero, a 0 in a Reshape's target copies the input's size. A flat tensor that is expanded by this shape
    keeps its elements, and has a 0 to copy on each axis where the target has one.
    """
    return draft.before("Cast", draft.before("Cast", shape, to=onnx.TensorProto.BOOL), to=onnx.TensorProto.INT64)


def _rename(op: str) -> Adapter:
    return lambda draft: setattr(draft, "op", op)


def _resize_11(draft: Draft) -> None:
    """Set the attributes that keep the behaviour that Resize had before opset 11.

    Its coordinates were asymmetric, and "nearest" rounded down when enlarging and up when shrinking.
    """
    if draft.get("mode") in (b"bilinear", b"trilinear"):
        draft.set(mode="linear")
    draft.set(coordinate_transformation_mode="asymmetric")
    if draft.get("mode", b"nearest") == b"nearest":
        scales = np.ones(1) if draft.node.op == "Upsample" else draft.node.fact(1).numbers
        if scales is None or scales.min() < 1 < scales.max():
            raise UnconvertibleError(
                "its rounding depends on its scales, which are computed or both shrink and enlarge"
            )
        draft.set(nearest_mode="ceil" if scales.min() < 1 else "floor")
    draft.inputs.insert(1, "" if draft.target >= 13 else draft.constant("roi", [], np.float32))


def _resize_13(draft: Draft) -> None:
    if draft.get("coordinate_transformation_mode") == b"tf_half_pixel_for_nn":
        raise UnconvertibleError("opset 13 dropped the mode 'tf_half_pixel_for_nn'")
    if len(draft.inputs) > 3 and draft.inputs[3]:
        draft.inputs[2] = ""  # Before opset 13, an empty tensor stood for "no scales".


def _split_18(draft: Draft) -> None:
    if not any(draft.inputs[1:]):
        del draft.inputs[1:]
        draft.set(num_outputs=len(draft.outputs))


def _grid_sample(draft: Draft) -> None:
    if mode := {b"bilinear": "linear", b"bicubic": "cubic"}.get(draft.get("mode")):
        draft.set(mode=mode)


def _roi_align(draft: Draft) -> None:
    draft.set(coordinate_transformation_mode="output_half_pixel")


def _batch_norm_9(draft: Draft) -> None:
    if not draft.take("spatial", 1):
        raise UnconvertibleError("opset 9 dropped statistics per activation (spatial=0)")


def _batch_norm_14(draft: Draft) -> None:
    if any(draft.outputs[1:]):
        raise UnconvertibleError("its training outputs changed in opset 14")
    del draft.outputs[1:]


def _dropout_mask(draft: Draft) -> None:
    """Drop the mask output of a Dropout, or refuse the node if the mask is read.

    The mask became boolean at opset 10. Outside training it is all true from opset 12 on, and ONNX Runtime's was all
    false before.
    """
    if draft.is_read(1):
        raise UnconvertibleError("its mask is used, whose type changed in opset 10 and whose values in opset 12")
    del draft.outputs[1:]


def _dropout_12(draft: Draft) -> None:
    _dropout_mask(draft)
    _to_inputs("ratio", dtype=np.float32)(draft)


def _one_hot_11(draft: Draft) -> None:
    """Refuse a OneHot whose indices may be negative.

    Before opset 11 a negative index selects nothing, though ONNX Runtime has always counted it from the end.
    """
    if not _is_never_negative(draft.node.scope, draft.inputs[0]):
        raise UnconvertibleError("its indices may be negative, and from opset 11 those count from the end")


def _is_never_negative(scope: Scope, name: str) -> bool:
    while (source := scope.home(name).producers.get(name)) and source.op in _KEEP_SIGNS:
        scope, name = source.scope, source.input(0)
    fact = scope.fact(name)
    if fact.numbers is not None:
        return bool((fact.numbers >= 0).all())
    is_unsigned = fact.dtype and numpy_type(fact.dtype).kind in "ub"
    return bool(is_unsigned or (source and source.op in ("Abs", "ArgMax", "ArgMin", "NonZero", "Relu", "Shape")))


def _conv_transpose_11(draft: Draft) -> None:
    """Refuse a ConvTranspose that works out its own padding, unless opset 11 provably works out the same.

    Before opset 11, the extra element of an odd padding went to the other side, and "SAME" ignored the strides.
    """
    x, weight = draft.node.fact(0).shape, draft.node.fact(1).shape
    wanted, is_same = draft.get("output_shape"), b"SAME" in draft.get("auto_pad", b"")
    if not wanted and not is_same:
        return
    kernel = draft.get("kernel_shape") or static((weight or ())[2:]) or ()
    ones = [1] * len(kernel)
    strides, extra = draft.get("strides", ones), draft.get("output_padding", [0] * len(kernel))
    sizes, wanted = (static((x or ())[2:]) or (), wanted[-len(kernel) :]) if wanted else (ones, strides)
    rows = zip(sizes, wanted, kernel, strides, draft.get("dilations", ones), extra, strict=False)
    paddings = [s * (n - 1) + e + (k - 1) * d + 1 - out for n, out, k, s, d, e in rows]
    is_resized = "output_shape" not in draft.attributes and strides != ones
    if not paddings or is_resized or any(padding % 2 for padding in paddings):
        raise UnconvertibleError("opset 11 works out its padding in another way; give it explicit pads")


def _layer_norm_17(draft: Draft) -> None:
    """Turn ONNX Runtime's own LayerNormalization, which predates opset 17, into the standard op.

    The runtime's op lets the weights have a type of their own, and computes float64 in float64.
    """
    data, weights = draft.node.fact(0).dtype, draft.node.fact(1).dtype
    if not data or data != weights:
        types = f"its data is of {type_name(data)} and its weights of {type_name(weights)}"
        raise UnconvertibleError(f"{types}, and from opset 17 they must have one type")
    if data == onnx.TensorProto.DOUBLE:
        draft.set(stash_type=onnx.TensorProto.DOUBLE)


def _quantize_23(draft: Draft) -> None:
    """Keep QuantizeLinear's division in float32, as runtimes did it. From opset 23 it is done in the scale's type."""
    if draft.node.fact(1).dtype != onnx.TensorProto.FLOAT:
        draft.set(precision=onnx.TensorProto.FLOAT)


def _group_norm_21(draft: Draft) -> None:
    """Repeat GroupNormalization's scale and bias, which opset 21 takes per channel instead of per group."""
    groups, shape = draft.get("num_groups"), draft.node.fact(0).shape or ()
    channels = shape[1] if len(shape) > 1 else None
    for position, part in ((1, "scale"), (2, "bias")):
        given = draft.node.fact(position)
        if given.shape == (channels,):
            continue  # one group per channel, or an exporter that already wrote the later form
        if given.shape != (groups,) or not isinstance(channels, int):
            raise UnconvertibleError(f"its {part} must be widened to the number of channels, which is not known")
        if given.numbers is not None:
            draft.inputs[position] = draft.constant(part, given.numbers.repeat(channels // groups), given.numbers.dtype)
        else:
            group_of_channel = draft.constant("groups", np.arange(groups).repeat(channels // groups))
            draft.inputs[position] = draft.before("Gather", draft.inputs[position], group_of_channel)
    if draft.node.fact(0).dtype == onnx.TensorProto.DOUBLE:
        draft.set(stash_type=onnx.TensorProto.DOUBLE)


def _mean_variance_norm(draft: Draft) -> None:
    draft.set(axes=draft.get("axes", [0, 2, 3]))  # From opset 13 on, onnx's checker fails on the default.


def _windows(draft: Draft) -> Iterator[tuple[Size, int, int, int, int]]:
    """For each axis of a pool: the input's size, the window's span, the stride, and the pads before and after."""
    kernel = draft.get("kernel_shape", [])
    sizes = (draft.node.fact(0).shape or ())[2:] or [fresh() for _ in kernel]
    ones, pads = [1] * len(kernel), draft.get("pads", [0] * 2 * len(kernel))
    spans = [dilation * (width - 1) + 1 for width, dilation in zip(kernel, draft.get("dilations", ones), strict=False)]
    return zip(sizes, spans, draft.get("strides", ones), pads, pads[len(kernel) :], strict=False)


def require_same_windows(draft: Draft) -> None:
    """Refuse a pool with ceil_mode whose last window starts in the padding, which counts only before opset 22."""
    for size, span, stride, before, after in _windows(draft) if draft.get("ceil_mode") else ():
        if isinstance(size, int) and math.ceil((before + size + after - span) / stride) * stride >= before + size:
            raise UnconvertibleError("its last window counts only before opset 22, which changes its declared size")


def require_same_divisors(draft: Draft) -> None:
    """Refuse an AveragePool whose values in ONNX Runtime 1.23 differ between the opsets before 19 and the later ones.

    That runtime has another kernel from opset 19 on. With count_include_pad the two kernels divide by different counts
    where a window juts out past the padding, or where the pads are not all alike.
    """
    if not draft.get("count_include_pad"):
        return
    windows = list(_windows(draft))
    if b"SAME" in draft.get("auto_pad", b""):
        totals = {_total_of_same_pads(size, span, stride) for size, span, stride, *_ in windows}
        is_uneven = len(totals) > 1 or any(total is None or total % 2 for total in totals)
    else:
        is_uneven = len(set(draft.get("pads", []))) > 1
    juts_out = draft.get("ceil_mode") and any(
        stride > 1 and (not isinstance(size, int) or (before + size + after - span) % stride)
        for size, span, stride, before, after in windows
    )
    if juts_out or (is_uneven and len(windows) > 1):
        cause = "ceil_mode" if juts_out else "pads that are not all alike"
        raise UnconvertibleError(
            f"with count_include_pad and {cause}, ONNX Runtime 1.23 gives it other values from opset 19 on"
        )


def _total_of_same_pads(size: Size, span: int, stride: int) -> int | None:
    if stride == 1:
        return span - 1
    return max(0, (math.ceil(size / stride) - 1) * stride + span - size) if isinstance(size, int) else None


def saturates_to_fnuz(draft: Draft) -> bool:
    """Whether the node is a saturating cast to a float8 FNUZ type, of an input that may be infinite.

    Such a cast turns an infinity into NaN before opset 24, and into the largest number from then on.
    """
    node = draft.node
    is_finite = node.fact(0).dtype and numpy_type(node.fact(0).dtype).kind in "iub"
    return node.result.dtype in FNUZ_LIMITS and bool(draft.get("saturate", 1)) and not is_finite


def _cast_24(draft: Draft) -> None:
    if saturates_to_fnuz(draft):
        raise UnconvertibleError("it turns infinity into NaN, and from opset 24 on into the largest number")


def _scan_9(_: Draft) -> None:
    raise UnconvertibleError("Scan lost its batch axis in opset 9")


REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")

ADAPTERS: dict[tuple[str, int], Adapter] = {
    ("BatchNormalization", 9): _batch_norm_9,
    ("Scan", 9): _scan_9,
    ("Upsample", 9): _to_inputs("scales", dtype=np.float32),
    ("Dropout", 10): _dropout_mask,
    ("Slice", 10): _to_inputs("starts", "ends", "axes"),
    ("TopK", 10): _top_k,
    ("Upsample", 10): _rename("Resize"),
    ("Clip", 11): _clip,
    ("ConvTranspose", 11): _conv_transpose_11,
    ("OneHot", 11): _one_hot_11,
    ("Pad", 11): _pad,
    ("Resize", 11): _resize_11,
    ("Scatter", 11): _rename("ScatterElements"),
    ("Dropout", 12): _dropout_12,
    **{(op, 13): _softmax for op in ("Softmax", "LogSoftmax", "Hardmax")},
    **{(op, 13): _to_inputs("axes") for op in ("ReduceSum", "Squeeze", "Unsqueeze")},
    ("MeanVarianceNormalization", 13): _mean_variance_norm,
    ("Resize", 13): _resize_13,
    ("Split", 13): _to_inputs("split"),
    ("BatchNormalization", 14): _batch_norm_14,
    ("RoiAlign", 16): _roi_align,
    ("LayerNormalization", 17): _layer_norm_17,
    **{(f"Reduce{op}", 18): _to_inputs("axes") for op in REDUCTIONS},
    ("Split", 18): _split_18,
    ("AveragePool", 19): require_same_divisors,
    ("DFT", 20): _to_inputs("axis", first=2, default=1),
    ("GridSample", 20): _grid_sample,
    ("GroupNormalization", 21): _group_norm_21,
    **{(f"{op}Pool", 22): require_same_windows for op in ("Average", "Lp", "Max")},
    ("QuantizeLinear", 23): _quantize_23,
    **{(op, 24): _cast_24 for op in ("Cast", "CastLike")},
}
