"""The forms of a Conv: `channels-last`, ONNX Runtime's NhwcConv, and `native`, the way back."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
import onnx_graphsurgeon as gs

from normviz.families.norms.convs import NHWC_CONV
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.providers.catalogue import CUDA
from normviz.rewrite.builder import Builder
from normviz.rewrite.form import Form


class ChannelsLast(Form):
    """Transpose, NhwcConv, Transpose. Every opset has it, and only the CUDA provider runs it.

    It fits a two-dimensional Conv beside a GroupNorm. The weight gets a Transpose too, which the runtime works out
    when it loads the model, so the stored bytes stay as they are.

    The kernel learns that its weight has the channels last only when it is handed a stored constant, and with
    optimizations off the transposed weight is none. So the node always gets a stored bias, of zeros if need be.
    """

    name = "channels-last"
    op = NHWC_CONV
    summary = "NhwcConv between Transposes"
    domains = MappingProxyType({"com.microsoft": 1})
    provider = CUDA

    def fits(self) -> bool:
        return self.finding.anchor.op == "Conv"

    def write(self, builder: Builder) -> None:
        node, order = self.finding.anchor, [0, 2, 3, 1]
        bias, values = node.input(2), node.fact(2).numbers
        if node.fact(2).constant and node.scope.stored(bias):
            y = _on_transposed(builder, node, self.op, order, builder.outer(bias))
        elif values is not None:
            y = _on_transposed(builder, node, self.op, order, builder.constant("bias", values))
        else:
            zeros = builder.constant("bias", np.zeros(self.meaning.parameters["weight"].shape[0]))
            y = _on_transposed(builder, node, self.op, order, zeros)
            y = builder.node("Add", y, builder.outer(bias)) if bias else y
        builder.output(_transposed_back(builder, y, order))

    def reference(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        node = self.finding.anchor
        return {node.output: _convolve(node, *(feeds[name] for name in node.inputs if name))}

    @property
    def caveats(self) -> list[str]:
        return [
            "Alone, its Transposes may cost more than it gains. It pays where they cancel those of the fused norms "
            "and Convs around it, so judge it by the whole model.",
            *super().caveats,
        ]


class StandardConv(Form):
    """Transpose, Conv, Transpose, with a Transpose on the weight. It fits every NhwcConv, and every opset has it."""

    name = "native"
    op = "Conv"
    summary = "Conv between Transposes"

    def fits(self) -> bool:
        return self.finding.anchor.op == NHWC_CONV

    def write(self, builder: Builder) -> None:
        node = self.finding.anchor
        bias = (builder.outer(name) for name in node.inputs[2:] if name)
        y = _on_transposed(builder, node, self.op, self._order, *bias)
        builder.output(_transposed_back(builder, y, self._order))

    def reference(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        node = self.finding.anchor
        x, weight, *bias = (feeds[name] for name in node.inputs if name)
        y = _convolve(node, x.transpose(self._order), weight.transpose(self._order), *bias)
        return {node.output: np.moveaxis(y, 1, -1)}

    @property
    def _order(self) -> list[int]:
        last = len(self.meaning.parameters["weight"].shape) - 1
        return [0, last, *range(1, last)]


def _on_transposed(builder: Builder, node: Node, op: str, order: list[int], *bias: gs.Tensor) -> gs.Variable:
    images = [builder.node("Transpose", builder.outer(name), perm=order) for name in node.inputs[:2]]
    return builder.node(op, *images, *bias, **{name: node.attribute(name) for name in node.attributes})


def _transposed_back(builder: Builder, y: gs.Tensor, order: list[int]) -> gs.Variable:
    return builder.node("Transpose", y, perm=np.argsort(order).tolist())


def _convolve(node: Node, x: Array, weight: Array, bias: Array | None = None) -> Array:
    """In float64 and channels first: one matrix product for each place in the kernel."""
    batch, groups, kernel = len(x), node.attribute("group", 1), weight.shape[2:]
    strides, dilations = (np.array(node.attribute(name, [1] * len(kernel))) for name in ("strides", "dilations"))
    spans = dilations * (np.array(kernel) - 1) + 1
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *_pads(node, np.array(x.shape[2:]), spans, strides)])
    sizes = (padded.shape[2:] - spans) // strides + 1
    y = np.zeros((batch, groups, len(weight) // groups, sizes.prod()))
    by_place = np.moveaxis(weight.astype(np.float64).reshape(*weight.shape[:2], -1), -1, 0)
    for place, matrix in zip(np.ndindex(kernel), by_place, strict=True):
        starts = dilations * place
        window = padded[:, :, *map(slice, starts, starts + (sizes - 1) * strides + 1, strides)]
        y += matrix.reshape(groups, -1, weight.shape[1]) @ window.reshape(batch, groups, weight.shape[1], -1)
    y = y.reshape(batch, len(weight), *sizes)
    return y if bias is None else np.asarray(y + bias.reshape(-1, *[1] * len(kernel)))


def _pads(node: Node, sizes: Array, spans: Array, strides: Array) -> list[tuple[int, int]]:
    if (mode := node.attribute("auto_pad", "")).startswith("SAME"):
        totals = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0)
        firsts = totals // 2 if mode == "SAME_UPPER" else totals - totals // 2
        return list(zip(firsts, totals - firsts, strict=True))
    pads = node.attribute("pads", [0] * 2 * len(sizes))
    return list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True))
