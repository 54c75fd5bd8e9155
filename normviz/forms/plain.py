"""The form `plain`: a native op in basic ops."""

from normviz.forms.builder import Builder
from normviz.forms.form import Form
from normviz.graph.facts import widened
from normviz.recognize.meaning import Kind


class Plain(Form):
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
