"""The forms of the family `activations`. Each writes ONNX's own op."""

from onnx import TensorProto

from normviz.families.activations.finding import Activation, ScaledL2Norm, SpeltSoftmax
from normviz.families.activations.softmax import ONE_AXIS_OPSET
from normviz.graph.facts import widened
from normviz.graph.opset import OLDEST
from normviz.rewrite.builder import Builder
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal

_SINCE = {"HardSwish": 14, "Mish": 18, "Gelu": 20, "Swish": 24}


class NativeActivation(Form):
    finding: Activation
    finding_type = Activation
    name = "native"

    @property
    def op(self) -> str:
        return self.finding.kind

    @property
    def lowest_opset(self) -> int:
        return _SINCE[self.op]

    @property
    def summary(self) -> str:
        return self.op if self.finding.gain == 1 else f"{self.op}, Mul"

    def write(self, builder: Builder) -> None:
        if self.finding.dtype == TensorProto.DOUBLE and self.op in ("Gelu", "HardSwish"):
            reason = f"ONNX defines {self.op} with constants of float32, so it would lose digits of this float64 chain."
            raise Refusal(Code.PRECISION, self.finding.anchor, reason)
        y = builder.node(self.op, builder.outer(self.finding.x), **self.finding.gated.attributes)
        gain = self.finding.gain
        builder.output(y if gain == 1 else builder.node("Mul", y, builder.constant("gain", gain)))


class NativeSoftmax(Form):
    finding: SpeltSoftmax
    finding_type = SpeltSoftmax
    name = "native"
    op = "Softmax"

    @property
    def lowest_opset(self) -> int:
        return OLDEST if self.finding.axis == -1 else ONE_AXIS_OPSET

    def write(self, builder: Builder) -> None:
        axis = (self.finding.end.result.rank or 0) + self.finding.axis  # Old opsets count no axis from the end.
        builder.output(builder.node(self.op, builder.outer(self.finding.x), axis=axis))


class NativeRmsNorm(Form):
    finding: ScaledL2Norm
    finding_type = ScaledL2Norm
    name = "native"
    op = "RMSNormalization"
    lowest_opset = 23

    @property
    def summary(self) -> str:
        return self.op if self.finding.axis == -1 else f"{self.op} between Transposes"

    def write(self, builder: Builder) -> None:
        finding, rank = self.finding, self.finding.end.result.rank or 0
        there = [*(axis for axis in range(rank) if axis != rank + finding.axis), rank + finding.axis]
        x = builder.outer(finding.x)
        x = x if finding.axis == -1 else builder.node("Transpose", x, perm=there)
        scale = builder.constant("scale", finding.scale)
        y = builder.node(self.op, x, scale, epsilon=finding.epsilon, stash_type=widened(finding.dtype))
        builder.output(
            y if finding.axis == -1 else builder.node("Transpose", y, perm=list(map(there.index, range(rank))))
        )
