"""The form `layer-norm`: a GroupNorm as LayerNormalization on one row for each group."""

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.families.norms.forms.builder import NormBuilder
from normviz.families.norms.forms.form import NormForm
from normviz.families.norms.forms.hazards import CENTRED_FIRST, op_fails_on_empty
from normviz.families.norms.meaning import Kind
from normviz.graph.facts import numpy_type, widened


class LayerNorm(NormForm):
    """A GroupNorm as Reshape to [N, groups, -1], LayerNormalization with scale 1, Reshape back, BatchNormalization.

    With mean 0, variance 1 and epsilon 0, BatchNormalization is γ·x + β for each channel, in one pass. It is left
    out if γ is 1 and β is 0. The form fits every GroupNorm, and needs opset 17.

    Before version 1.27, ONNX Runtime's LayerNormalization takes its variance in one pass on the CPU, whatever its
    `stash_type`. Where a large mean can reach the norm, each row's mean is therefore subtracted first.
    """

    name = "layer-norm"
    op = "LayerNormalization"
    lowest_opset = 17

    @property
    def summary(self) -> str:
        return "LayerNormalization and BatchNormalization" if self._is_affine else "LayerNormalization of each group"

    @property
    def caveats(self) -> list[str]:
        why = f"{self.finding.large_mean} {CENTRED_FIRST}, which takes time."
        return [*([why] if self._centres else []), *super().caveats]

    @property
    def pads(self) -> bool:
        return op_fails_on_empty(self.finding, Kind.GROUP)

    def fits(self) -> bool:
        return self.finding.kind == Kind.GROUP and bool(self.meaning.parameters["scale"].shape)

    def is_written(self) -> bool:
        return self.finding.anchor.op == self.op

    def write(self, builder: NormBuilder) -> None:
        narrow = self.finding.formula_type
        wide = widened(narrow)  # Rounding to 16 bits between the ops would double the error.
        x, attributes = builder.enter(padded=self.pads), self.meaning.attributes
        rows = builder.reshape(builder.cast(x, narrow, wide), (0, int(attributes["num_groups"]), -1))
        if self._centres:
            rows = builder.node("Sub", rows, builder.mean(rows, [2]))
        # A one-element scale would do, but broadcasting it is several times slower.
        one = gs.Constant("one", np.ones(1, numpy_type(wide)))
        ones = builder.node("ConstantOfShape", builder.node("Shape", rows, start=2), value=one)
        stash = {"stash_type": int(wide)} if wide == TensorProto.DOUBLE else {}  # The default is float32.
        normalized = builder.node(self.op, rows, ones, epsilon=attributes["epsilon"], **stash)
        y = builder.node("Reshape", normalized, builder.node("Shape", x))
        if self._is_affine:
            channels = self.meaning.parameters["scale"].shape
            mean = builder.constant("mean", np.zeros(channels), wide)
            variance = builder.constant("var", np.ones(channels), wide)
            scale, bias = (builder.cast(parameter, narrow, wide) for parameter in builder.parameters())
            y = builder.node("BatchNormalization", y, scale, bias, mean, variance, epsilon=0.0)
        builder.output(builder.leave(builder.cast(y, wide, narrow)))

    @property
    def _centres(self) -> bool:
        return bool(self.finding.large_mean) and self.finding.formula_type != TensorProto.DOUBLE

    @property
    def _is_affine(self) -> bool:
        scale, bias = (parameter.array for parameter in self.meaning.parameters.values())
        return scale is None or bias is None or bool((scale != 1).any() or bias.any())


class UncentredLayerNorm(LayerNorm):
    """The form `layer-norm` without its subtraction of the mean, for ONNX Runtime 1.27 or later.

    It fits only where `layer-norm` would subtract the mean.
    """

    name = "layer-norm-uncentred"

    @property
    def caveats(self) -> list[str]:
        need = f"{self.finding.large_mean} ONNX Runtime gets that right in this form only from version 1.27 on."
        return [need, *super().caveats]

    def fits(self) -> bool:
        return super().fits() and super()._centres

    @property
    def _centres(self) -> bool:
        return False
