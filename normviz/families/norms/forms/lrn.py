"""The forms of an LRN: `native` and `native-safe` write the op, and `plain` turns the op into pooling."""

from functools import cached_property
from typing import ClassVar

import onnx_graphsurgeon as gs

from normviz.families.norms.forms.hazards import of_padding
from normviz.families.norms.hazards import empty_sizes
from normviz.families.norms.lrn import Lrn
from normviz.graph.facts import widened
from normviz.graph.sizes import Shape
from normviz.rewrite.builder import PADDING_OPSET, Builder
from normviz.rewrite.form import Form
from normviz.rewrite.reasons import of_empty_input
from normviz.rewrite.refusal import Refusal


class NativeLrn(Form):
    """The op LRN, which every opset has. Runtimes implement it for four axes, so other ranks go between Reshapes."""

    finding: Lrn
    finding_type = Lrn
    name = "native"
    op = "LRN"
    pads: ClassVar[bool] = False
    """Whether the form pads an empty input."""

    @property
    def hazard(self) -> Refusal | None:
        return of_empty_input(self.finding) if self._fails_on_empty and not self.pads else None

    def is_written(self) -> bool:
        return self.finding.is_native

    def write(self, builder: Builder) -> None:
        x = builder.outer(self.finding.x)
        x = builder.padded(x, len(self._shape)) if self.pads else x
        if len(self._shape) == 4:
            y = builder.node(self.op, x, **self.finding.attributes)
        else:
            y = self._on_four_axes(builder, x)
        builder.output(builder.unpadded(y))

    @property
    def _shape(self) -> Shape:
        return self.finding.scope.fact(self.finding.x).shape or ()

    @cached_property
    def _fails_on_empty(self) -> bool:
        """Whether an empty tensor can reach the Reshape to -1 that merges the axes after the fourth."""
        return len(self._shape) > 4 and bool(empty_sizes(self.finding.scope, self._shape))

    def _on_four_axes(self, builder: Builder, x: gs.Tensor) -> gs.Variable:
        """Write LRN between Reshapes to four axes and back. Its window runs along axis 1, so later axes may merge."""
        shape = self._shape
        image = builder.reshape(x, {2: (0, 0, 1, 1), 3: (0, 0, 0, 1)}.get(len(shape), (0, 0, 0, -1)))
        y = builder.node(self.op, image, **self.finding.attributes)
        rest = [size if isinstance(size, int) else -1 for size in shape[3:]]
        if rest.count(-1) > 1:
            return builder.node("Reshape", y, builder.node("Shape", x))
        return builder.reshape(y, [0] * min(len(shape), 3) + rest)


class SafeLrn(NativeLrn):
    """The op LRN between a Pad and an Expand. It fits where `native` would fail on an empty tensor."""

    name = "native-safe"
    summary = "LRN, padded if empty"
    lowest_opset = PADDING_OPSET
    pads = True

    @property
    def caveats(self) -> list[str]:
        return [of_padding(self.finding), *super().caveats]

    def fits(self) -> bool:
        return self._fails_on_empty


class PlainLrn(Form):
    """LRN as pooling: y = x / (bias + α · mean of x² over `size` neighbouring channels)^β.

    It fits a native LRN of any rank and size, and pads as the ONNX definition does. 16-bit types are computed in
    float32. It needs opset 13.
    """

    finding: Lrn
    finding_type = Lrn
    name = "plain"
    op = "AveragePool"
    summary = "AveragePool and arithmetic"
    lowest_opset = 13

    def fits(self) -> bool:
        return self.finding.is_native

    def write(self, builder: Builder) -> None:
        narrow = self.finding.dtype
        wide = widened(narrow)  # α and x² may be out of float16's range.
        x, attributes = builder.cast(builder.outer(self.finding.x), narrow, wide), self.finding.attributes
        size, later_axes = int(attributes["size"]), (self.finding.end.result.rank or 0) - 2
        squares = builder.node("Mul", x, x)
        if later_axes > 2:  # Pooling takes three spatial axes at most, and the channels become one of them.
            squares, later_axes = builder.reshape(squares, (0, 0, -1)), 1
        planes = builder.node("Unsqueeze", squares, builder.sizes([1]))
        window, pads = [size, *[1] * later_axes], [(size - 1) // 2, *[0] * later_axes, size // 2, *[0] * later_axes]
        pooled = builder.node(self.op, planes, kernel_shape=window, pads=pads, count_include_pad=1)
        mean = builder.node("Reshape", pooled, builder.node("Shape", x))
        alpha, bias, beta = (builder.constant(name, attributes[name], wide) for name in ("alpha", "bias", "beta"))
        divisor = builder.node("Pow", builder.node("Add", builder.node("Mul", mean, alpha), bias), beta)
        builder.output(builder.cast(builder.node("Div", x, divisor), wide, narrow))
