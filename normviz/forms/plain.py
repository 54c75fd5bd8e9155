"""The form `plain`: basic ops, which compute 16-bit types in float32."""

from collections.abc import Sequence

import onnx_graphsurgeon as gs

from normviz.forms.builder import Builder
from normviz.forms.form import Form
from normviz.graph.constant_folding import CASTS, RESHAPES
from normviz.graph.facts import FLOATS, widened
from normviz.recognize.meaning import Kind

_MOVING = {*RESHAPES, *CASTS, "Transpose"}


class PlainStatistics(Form):
    """y = γ · (x − μ) / √(σ² + ε) + β between two Casts, with the mean taken first and then the variance.

    It fits a GroupNorm, LayerNorm, InstanceNorm or RMSNorm whose chain works out any of its statistics in a 16-bit
    type, in which a square overflows from 256 on. Every opset has it.
    """

    name = "plain"
    op = "ReduceMean"
    summary = "ReduceMean and arithmetic, in float32"

    def fits(self) -> bool:
        finding = self.finding
        if finding.kind not in (Kind.GROUP, Kind.LAYER, Kind.INSTANCE, Kind.RMS) or FLOATS.get(finding.dtype) != 16:
            return False
        statistics = (node for node in finding.nodes if node.order <= finding.anchor.order and node.result.is_data)
        return any(FLOATS.get(node.result.dtype) == 16 and node.op not in _MOVING for node in statistics)

    def write(self, builder: Builder) -> None:
        narrow, kind, attributes = self.finding.dtype, self.meaning.kind, self.meaning.attributes
        x = builder.cast(builder.enter(), narrow, widened(narrow))
        weights = [builder.cast(parameter, narrow, widened(narrow)) for parameter in builder.parameters()]
        rank = self._rank
        if kind == Kind.GROUP:
            rows = self._standardized(builder, builder.reshape(x, (0, int(attributes["num_groups"]), -1)), [2])
            core = builder.node("Reshape", rows, builder.node("Shape", x))
        else:
            # Axes are counted from the front, as opsets before 11 want them.
            core = self._standardized(builder, x, range(int(attributes.get("axis", 2)) % rank, rank))
        if kind in (Kind.GROUP, Kind.INSTANCE):
            weights = [builder.reshape(weight, (-1, *[1] * (rank - 2))) for weight in weights]
        builder.output(builder.leave(builder.cast(_affine(builder, core, weights), widened(narrow), narrow)))

    @property
    def _rank(self) -> int:
        """Of what the formula takes."""
        reshaped = [len(step.argument) for step in self.meaning.before if step.op == "Reshape"]
        return reshaped[-1] if reshaped else self.finding.scope.fact(self.finding.x).rank or 0

    def _standardized(self, builder: Builder, x: gs.Tensor, axes: Sequence[int]) -> gs.Variable:
        if self.meaning.kind != Kind.RMS:
            x = builder.node("Sub", x, builder.mean(x, axes))
        epsilon = builder.constant("epsilon", self.meaning.attributes["epsilon"], widened(self.finding.dtype))
        variance = builder.mean(builder.node("Mul", x, x), axes)
        return builder.node("Div", x, builder.node("Sqrt", builder.node("Add", variance, epsilon)))


class PlainLrn(Form):
    """LRN as pooling: y = x / (bias + α · mean of x² over `size` neighbouring channels)^β.

    It fits a native LRN of any rank and size, and pads as the ONNX definition does. 16-bit types are computed in
    float32. It needs opset 13.
    """

    name = "plain"
    op = "AveragePool"
    summary = "AveragePool and arithmetic"
    lowest_opset = 13

    def fits(self) -> bool:
        return self.finding.kind == Kind.LRN and self.finding.is_native

    def write(self, builder: Builder) -> None:
        narrow = self.finding.dtype
        wide = widened(narrow)  # α and x² may be out of float16's range
        x, attributes = builder.cast(builder.enter(), narrow, wide), self.meaning.attributes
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


def _affine(builder: Builder, x: gs.Variable, weights: Sequence[gs.Tensor]) -> gs.Variable:
    for op, weight in zip(("Mul", "Add"), weights, strict=False):
        x = builder.node(op, x, weight)
    return x
