"""The form `fusable`: the one spelling of an RMSNorm that ONNX Runtime makes a single kernel of, at any opset."""

from normviz.families.norms.forms.builder import NormBuilder
from normviz.families.norms.forms.form import NormForm
from normviz.families.norms.meaning import Kind
from normviz.graph.facts import FLOATS, widened
from normviz.graph.inference.constant_folding import CASTS

_OPS = ["Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul"]


class Fusable(NormForm):
    """An RMSNorm as x / √(mean(x²) + ε) · γ, with Pow for the square. A 16-bit type is in float32 up to the Mul.

    ONNX Runtime turns these nodes into its SimplifiedLayerNormalization when it loads the model. That op could be
    written directly, but it sits in the standard domain, where onnx's checker rejects it. The form fits an RMSNorm
    over the last axis, unless it is of float64: there the runtime would put its default in the place of ε.
    """

    name = "fusable"
    op = "ReduceMean"
    summary = "the chain that ONNX Runtime fuses into one kernel"

    def fits(self) -> bool:
        finding, meaning = self.finding, self.meaning
        if meaning.kind != Kind.RMS or finding.is_op or FLOATS[finding.dtype] > 32:
            return False
        return meaning.attributes["axis"] == -1 and not meaning.stretch

    def is_written(self) -> bool:
        nodes = [node for node in self.finding.nodes if node.result.is_data]
        is_widened = FLOATS.get(self.finding.anchor.result.dtype) == 32
        return is_widened and [node.op for node in nodes if node.op not in CASTS] == _OPS

    def write(self, builder: NormBuilder) -> None:
        narrow = self.finding.dtype
        wide = widened(narrow)
        x = builder.cast(builder.enter(), narrow, wide)
        mean = builder.mean(builder.node("Pow", x, builder.constant("two", 2, wide)), [-1])
        epsilon = builder.constant("epsilon", self.meaning.attributes["epsilon"], wide)
        core = builder.node("Div", x, builder.node("Sqrt", builder.node("Add", mean, epsilon)))
        builder.output(builder.leave(builder.node("Mul", builder.cast(core, wide, narrow), *builder.parameters())))
