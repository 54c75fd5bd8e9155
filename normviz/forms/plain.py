"""The form `plain`: a native op in basic ops."""

from normviz.forms.builder import Builder
from normviz.forms.form import Form
from normviz.recognize.meaning import Kind


class Plain(Form):
    """LRN as pooling: y = x / (bias + α · mean of x² over `size` neighbouring channels)^β.

    It fits a native LRN of any rank and size, and pads as the ONNX definition does. It needs opset 13.
    """

    name = "plain"
    op = "AveragePool"
    summary = "AveragePool and arithmetic"
    lowest_opset = 13

    def fits(self) -> bool:
        return self.finding.kind == Kind.LRN and self.finding.is_native

    def write(self, builder: Builder) -> None:
        x, attributes = builder.enter(), self.meaning.attributes
        size, later_axes = int(attributes["size"]), (self.finding.end.result.rank or 0) - 2
        squares = builder.node("Mul", x, x)
        if later_axes > 2:  # Pooling takes three spatial axes at most, and the channels become one of them.
            squares, later_axes = builder.reshape(squares, (0, 0, -1)), 1
        planes = builder.node("Unsqueeze", squares, builder.sizes([1]))
        window, pads = [size, *[1] * later_axes], [(size - 1) // 2, *[0] * later_axes, size // 2, *[0] * later_axes]
        pooled = builder.node(self.op, planes, kernel_shape=window, pads=pads, count_include_pad=1)
        mean = builder.node("Reshape", pooled, builder.node("Shape", x))
        alpha, bias, beta = (builder.constant(name, attributes[name]) for name in ("alpha", "bias", "beta"))
        divisor = builder.node("Pow", builder.node("Add", builder.node("Mul", mean, alpha), bias), beta)
        builder.output(builder.node("Div", x, divisor))
