"""The forms of a Conv: `channels-last` writes ONNX Runtime's NhwcConv, and `native` turns that back into a Conv."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx_graphsurgeon as gs

from normviz.families.cuda_form import CudaForm
from normviz.families.norms.convs import Conv
from normviz.files.weights import Array
from normviz.graph.convolution import convolve
from normviz.graph.index import Node
from normviz.graph.sizes import static
from normviz.providers.own_ops import NHWC_CONV
from normviz.render.numbers import counted
from normviz.rewrite.builder import Builder
from normviz.rewrite.form import Form


class _ConvForm(Form):
    """A form that changes the layout of a Conv. It computes the same sums, so it cannot fix an overflow."""

    finding: Conv
    finding_type = Conv
    may_mend_overflow = False


class ChannelsLast(_ConvForm, CudaForm):
    """A Conv written as Transpose, NhwcConv, Transpose. Every opset has it, and only the CUDA provider runs it.

    It fits a two-dimensional Conv beside a GroupNorm. The weight gets a Transpose too, which the runtime works out
    when it loads the model, so the stored bytes stay as they are.

    The kernel learns that its weight has the channels last only when it is handed a stored constant, and with
    optimizations off the transposed weight is not one. So the node always gets a stored bias, of zeros if need be.
    """

    name = "channels-last"
    op = NHWC_CONV
    summary = "NhwcConv between Transposes"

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
            zeros = builder.constant("bias", np.zeros(self.finding.weight_shape[0]))
            y = _on_transposed(builder, node, self.op, order, zeros)
            y = builder.node("Add", y, builder.outer(bias)) if bias else y
        builder.output(_transposed_back(builder, y, order))

    def reference(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        node = self.finding.anchor
        return {node.output: convolve(node, *(feeds[name] for name in node.inputs if name))}

    @property
    def caveats(self) -> list[str]:
        return [
            "Alone, its Transposes may cost more than it gains. It pays where they cancel those of the fused norms "
            "and Convs around it, so judge it by the whole model.",
            *super().caveats,
        ]


class StandardConv(_ConvForm):
    """An NhwcConv written as Transpose, Conv, Transpose, with a Transpose on the weight too.

    It fits every NhwcConv, and every opset has it.
    """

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
        y = convolve(node, x.transpose(self._order), weight.transpose(self._order), *bias)
        return {node.output: np.moveaxis(y, 1, -1)}

    @property
    def _order(self) -> list[int]:
        last = len(self.finding.weight_shape) - 1
        return [0, last, *range(1, last)]


def of_lone_convs(accepted: Collection[Form]) -> Iterator[str]:
    """A sentence on the Convs that went channels last although none of the GroupNorms beside them was fused."""
    fused = {form.finding for form in accepted if form.provider}
    if lone := sum(isinstance(each, Conv) and fused.isdisjoint(each.beside) for each in fused):
        yield f"{counted(lone, 'Conv')} went channels last beside no fused GroupNorm, which only costs time."


def _on_transposed(builder: Builder, node: Node, op: str, order: list[int], *bias: gs.Tensor) -> gs.Variable:
    images = [builder.node("Transpose", builder.outer(name), perm=order) for name in node.inputs[:2]]
    attributes = {name: node.attribute(name) for name in node.attributes}
    if op == NHWC_CONV:  # Without this attribute, the runtime infers the kernel's size from the wrong axes.
        attributes.setdefault("kernel_shape", list(static(node.fact(1).shape) or ())[2:])
    return builder.node(op, *images, *bias, **attributes)


def _transposed_back(builder: Builder, y: gs.Tensor, order: list[int]) -> gs.Variable:
    return builder.node("Transpose", y, perm=np.argsort(order).tolist())
