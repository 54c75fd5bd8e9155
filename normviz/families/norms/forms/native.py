"""The forms `native` and `native-safe`: the standard op of the finding's kind, bare or guarded."""

from typing import ClassVar

import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.families.norms.forms import hazards
from normviz.families.norms.forms.builder import NormBuilder
from normviz.families.norms.forms.form import NormForm
from normviz.families.norms.meaning import Kind
from normviz.graph.facts import widened
from normviz.graph.passes.lowering import Lowering
from normviz.rewrite.reasons import of_empty_input
from normviz.rewrite.refusal import Refusal

SINCE: dict[str, int] = {Kind.GROUP: 21, Kind.LAYER: 17, Kind.RMS: 23}
"""The first opset in which each kind's op can be used.

GroupNormalization-18 is deprecated, and a LayerNormalization before 17 is ONNX Runtime's own.
"""


class Native(NormForm):
    """The op whose definition is the finding's formula, so it fits every norm.

    GroupNormalization needs opset 21, since version 18 takes γ per group and is deprecated. LayerNormalization
    needs 17, and RMSNormalization 23. Every opset has InstanceNormalization and LpNormalization. The last has no floor
    under its norm, so it is approximate.
    """

    name = "native"
    writes_statistics = True
    _guards_large_mean: ClassVar[bool] = False

    @property
    def op(self) -> str:
        return self.meaning.kind.value

    @property
    def lowest_opset(self) -> int:
        return SINCE.get(self.meaning.kind, super().lowest_opset)

    @property
    def caveats(self) -> list[str]:
        names = " and ".join(f"'{statistic.name}'" for statistic in self.meaning.statistics)
        outputs = f"The op's optional outputs give {names}. ONNX Runtime has those; check that another runtime does."
        return [*super().caveats, *([outputs] if names else [])]

    @property
    def hazard(self) -> Refusal | None:
        if self._cancels and not self._guards_large_mean:
            return hazards.of_large_mean(self.finding)
        return of_empty_input(self.finding) if self._fails_on_empty and not self.pads else super().hazard

    def fits(self) -> bool:
        """Whether the op gives all that the model reads. RMSNormalization has no output for its inverse deviation."""
        return not (self.meaning.kind == Kind.RMS and self.meaning.statistics)

    def is_written(self) -> bool:
        return self.finding.is_native

    def write(self, builder: NormBuilder) -> None:
        builder.output(builder.leave(self._op_on(builder, builder.enter(padded=self.pads))))

    @property
    def _cancels(self) -> bool:
        """Whether a large mean can reach an op whose variance is one-pass in float32.

        GroupNormalization always takes one pass. LayerNormalization does on an older ONNX Runtime, which counts if it
        is the installed one, or if the model is lowered for one.
        """
        if not self.finding.large_mean or self.finding.formula_type == TensorProto.DOUBLE:
            return False
        if self.meaning.kind == Kind.LAYER:
            is_lowered = any(isinstance(each, Lowering) for each in self.passes)
            return not self.meaning.statistics and (is_lowered or hazards.has_one_pass_layer_norm())
        return self.meaning.kind == Kind.GROUP

    @property
    def _fails_on_empty(self) -> bool:
        return hazards.op_fails_on_empty(self.finding, self.meaning.kind)

    @property
    def _stashes_double(self) -> bool:
        """Whether the op gets `stash_type` double. In a float64 norm, the default would round x to float32."""
        return self.meaning.kind in SINCE and self.finding.formula_type == TensorProto.DOUBLE

    def _op_on(self, builder: NormBuilder, x: gs.Tensor) -> gs.Variable:
        parameters, attributes = builder.parameters(), dict(self.meaning.attributes)
        if self.meaning.stretch:
            normalized_axes = builder.node("Shape", x, start=attributes["axis"])
            parameters = [builder.node("Expand", parameter, normalized_axes) for parameter in parameters]
        if self._stashes_double:
            attributes["stash_type"] = int(TensorProto.DOUBLE)
        if not self.meaning.statistics:
            return builder.node(self.op, x, *parameters, **attributes)
        y, mean, inverse = builder.node_with_outputs(3, self.op, x, *parameters, **attributes)
        for statistic in self.meaning.statistics:
            builder.output(builder.steps(mean if statistic.is_mean else inverse, statistic.steps), statistic.name)
        return y


class SafeNative(Native):
    """The native op, with the guards that make it right on every input that the chain is right on.

    It fits where the bare op would not be. A GroupNormalization that a large mean can reach gets `stash_type` double.
    A LayerNormalization for an older runtime, which ignores `stash_type`, has the mean subtracted first.
    An op that would fail on an empty tensor stands between a Pad and an Expand, which needs opset 11.
    """

    name = "native-safe"
    _guards_large_mean = True

    @property
    def summary(self) -> str:
        guard = " with float64 statistics" if self._widens else ", centred first" if self._cancels else ""
        return f"{self.op}{guard}{', padded if empty' if self.pads else ''}"

    @property
    def caveats(self) -> list[str]:
        remedy = (
            "The op's one-pass variance on ONNX Runtime would then be wrong in float32, so it gets stash_type double. "
            "The form 'native' is the bare op, which is faster, and which TVM needs."
            if self._widens
            else f"{hazards.CENTRED_FIRST}. The form 'native' is the bare op."
        )
        return [*([f"{self.finding.large_mean} {remedy}"] if self._cancels else []), *super().caveats]

    @property
    def pads(self) -> bool:
        """Whether the form pads an input that may be empty.

        It does not if the model reads the optional outputs of a LayerNormalization. Those have other shapes, from which
        the padding cannot be taken off.
        """
        return self._fails_on_empty and not self.meaning.statistics

    def fits(self) -> bool:
        return super().fits() and (self._cancels or self.pads)

    @property
    def _widens(self) -> bool:
        return self._cancels and self.meaning.kind == Kind.GROUP

    def _op_on(self, builder: NormBuilder, x: gs.Tensor) -> gs.Variable:
        if self._cancels and not self._widens:
            narrow, axis = self.finding.formula_type, int(self.meaning.attributes["axis"])
            axes = list(range(axis, 0 if axis < 0 else self.finding.formula_rank or 0))
            mean = builder.mean(builder.cast(x, narrow, widened(narrow)), axes)
            x = builder.node("Sub", x, builder.cast(mean, widened(narrow), narrow))
        return super()._op_on(builder, x)

    @property
    def _stashes_double(self) -> bool:
        return self._widens or super()._stashes_double
