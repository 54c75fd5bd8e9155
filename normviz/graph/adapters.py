"""For each op version that changed a signature or a meaning: how to say the old thing in the new way.

Versions that only add types, or optional attributes and inputs whose defaults keep the old behaviour,
need no entry. `onnx.version_converter` is not used: it drops functions and annotations, and gets
GroupNormalization-18, float16 Clip and Resize-10 wrong without a word.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from normviz.graph.facts import numpy_type
from normviz.graph.index import Node
from normviz.graph.patch import Namer, Patch


class UnconvertibleError(Exception):
    """Its message completes the sentence "<node> cannot be converted: …"."""


class Draft:
    """One node on its way up. Helper nodes are written for opset 13 or later."""

    def __init__(self, node: Node, target: int, name: Namer) -> None:
        self.node, self.target, self.name = node, target, name
        self.op, self.inputs, self.outputs = node.op, list(node.inputs), list(node.outputs)
        self.attributes = dict(node.attributes)
        self._before, self._after = Patch(), Patch()

    def get(self, name: str, default: Any = None) -> Any:
        return onnx.helper.get_attribute_value(self.attributes[name]) if name in self.attributes else default

    def take(self, name: str, default: Any = None) -> Any:
        value = self.get(name, default)
        self.attributes.pop(name, None)
        return value

    def set(self, **attributes: Any) -> None:
        self.attributes |= {name: onnx.helper.make_attribute(name, value) for name, value in attributes.items()}

    def constant(self, part: str, value: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        with np.errstate(over="ignore"):  # float32's extremes, as bounds, are float16's infinities
            tensor = onnx.numpy_helper.from_array(np.asarray(value).astype(dtype), self.name(part))
        self._before.constants.append(tensor)
        return tensor.name

    def like_input(self, part: str, value: float) -> str:
        """A number in the type of the first input."""
        if dtype := self.node.fact(0).dtype:
            return self.constant(part, value, numpy_type(dtype))
        if self.target < 15:
            raise UnconvertibleError("the type of its input is not known")
        return self.before("CastLike", self.constant(part, value, np.float32), self.inputs[0])

    def feed(self, position: int, name: str) -> None:
        self.inputs += [""] * (position + 1 - len(self.inputs))
        self.inputs[position] = name

    def before(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = self.name(f"{op}_output")
        self._before.nodes.append(onnx.helper.make_node(op, inputs, [output], self.name(op), **attributes))
        return output

    def after(self, op: str, *inputs: str, **attributes: Any) -> None:
        """Pass the first output through one more node."""
        final, self.outputs[0] = self.outputs[0], self.name(f"{self.op}_output")
        node = onnx.helper.make_node(op, [self.outputs[0], *inputs], [final], self.name(op), **attributes)
        self._after.nodes.append(node)

    def finish(self) -> Patch | None:
        """None if the node is right as it stands."""
        node = self.node
        if (self.op, *self.inputs, *self.outputs) == (node.op, *node.inputs, *node.outputs) and (
            self.attributes == node.attributes and len(node.attributes) == len(node.proto.attribute)
        ):
            return None
        proto = node.resolved()
        proto.op_type, proto.input[:], proto.output[:] = self.op, self.inputs, self.outputs
        del proto.attribute[:]
        proto.attribute.extend(self.attributes.values())
        return Patch([*self._before.nodes, proto, *self._after.nodes], self._before.constants)


Adapter = Callable[[Draft], None]


def _to_inputs(*names: str, first: int = 1, dtype: DTypeLike = np.int64, default: Any = None) -> Adapter:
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
    """Before 13 these ops flattened every axis from `axis` on into one."""
    axis, rank = draft.get("axis", 1), draft.node.fact(0).rank
    if axis == -1 or axis + 1 == rank:
        draft.set(axis=axis)
        return
    shape = draft.before("Shape", draft.inputs[0])
    draft.inputs[0] = draft.before("Flatten", draft.inputs[0], axis=axis)
    draft.set(axis=1)
    draft.after("Reshape", shape, **({"allowzero": 1} if draft.target >= 14 else {}))


def _rename(op: str) -> Adapter:
    return lambda draft: setattr(draft, "op", op)


def _resize_11(draft: Draft) -> None:
    """Before 11 coordinates were asymmetric, and "nearest" rounded down when enlarging and up when shrinking."""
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
        draft.inputs[2] = ""  # An empty tensor used to stand for "no scales".


def _split_18(draft: Draft) -> None:
    if not any(draft.inputs[1:]):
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


def _dropout_10(draft: Draft) -> None:
    scope = draft.node.scope
    if any(scope.readers.get(mask) or mask in scope.returned for mask in draft.outputs[1:] if mask):
        raise UnconvertibleError("its mask is used, and became boolean in opset 10")
    del draft.outputs[1:]


def _group_norm_21(draft: Draft) -> None:
    """The scale and bias went from one per group to one per channel."""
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
    draft.set(axes=draft.get("axes", [0, 2, 3]))  # From 13 on, onnx's checker stumbles over the default.


def _pool_22(draft: Draft) -> None:
    """With ceil_mode, a last window that starts in the padding used to count."""
    sizes, kernel = (draft.node.fact(0).shape or ())[2:], draft.get("kernel_shape", [])
    ones, pads = [1] * len(kernel), draft.get("pads", [0] * 2 * len(kernel))
    rows = zip(
        sizes, kernel, draft.get("strides", ones), draft.get("dilations", ones), pads, pads[len(kernel) :], strict=False
    )
    for size, width, stride, dilation, before, after in rows if draft.get("ceil_mode") else ():
        if isinstance(size, int):
            last = math.ceil((before + size + after - dilation * (width - 1) - 1) / stride) * stride
            if last >= before + size:
                raise UnconvertibleError("opset 22 drops its last window, which changes its declared size")


def _scan_9(_: Draft) -> None:
    raise UnconvertibleError("Scan lost its batch axis in opset 9")


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")

ADAPTERS: dict[tuple[str, int], Adapter] = {
    ("BatchNormalization", 9): _batch_norm_9,
    ("Scan", 9): _scan_9,
    ("Upsample", 9): _to_inputs("scales", dtype=np.float32),
    ("Dropout", 10): _dropout_10,
    ("Slice", 10): _to_inputs("starts", "ends", "axes"),
    ("TopK", 10): _top_k,
    ("Upsample", 10): _rename("Resize"),
    ("Clip", 11): _clip,
    ("Pad", 11): _pad,
    ("Resize", 11): _resize_11,
    ("Scatter", 11): _rename("ScatterElements"),
    ("Dropout", 12): _to_inputs("ratio", dtype=np.float32),
    **{(op, 13): _softmax for op in ("Softmax", "LogSoftmax", "Hardmax")},
    **{(op, 13): _to_inputs("axes") for op in ("ReduceSum", "Squeeze", "Unsqueeze")},
    ("MeanVarianceNormalization", 13): _mean_variance_norm,
    ("Resize", 13): _resize_13,
    ("Split", 13): _to_inputs("split"),
    ("BatchNormalization", 14): _batch_norm_14,
    ("RoiAlign", 16): _roi_align,
    **{(f"Reduce{op}", 18): _to_inputs("axes") for op in _REDUCTIONS},
    ("Split", 18): _split_18,
    ("DFT", 20): _to_inputs("axis", first=2, default=1),
    ("GridSample", 20): _grid_sample,
    ("GroupNormalization", 21): _group_norm_21,
    **{(f"{op}Pool", 22): _pool_22 for op in ("Average", "Lp", "Max")},
}
