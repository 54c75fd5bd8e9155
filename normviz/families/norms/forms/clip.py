"""The form `native` of a Clip."""

from onnx import TensorProto

from normviz.families.norms.clip import Clip
from normviz.graph.opset import OLDEST
from normviz.rewrite.builder import Builder
from normviz.rewrite.form import Form


class NativeClip(Form):
    """The op Clip. It needs opset 12 for types other than float32 and float16, and opset 11 for crossed bounds."""

    finding: Clip
    finding_type = Clip
    name = "native"
    op = "Clip"

    @property
    def lowest_opset(self) -> int:
        if self.finding.dtype not in (TensorProto.FLOAT, TensorProto.FLOAT16):
            return 12
        return 11 if self.finding.bounds["min"] > self.finding.bounds["max"] else OLDEST

    def write(self, builder: Builder) -> None:
        x, bounds = builder.outer(self.finding.x), self.finding.bounds.items()
        if builder.opset < 11:  # The bounds were attributes then.
            builder.output(builder.node(self.op, x, **{name: float(bound) for name, bound in bounds}))
        else:
            builder.output(builder.node(self.op, x, *(builder.constant(name, bound) for name, bound in bounds)))
