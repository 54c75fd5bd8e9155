"""The form `plain`: basic ops, which compute 16-bit types in float32."""

from collections.abc import Sequence

import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.families.norms.forms.builder import NormBuilder
from normviz.families.norms.forms.form import NormForm
from normviz.families.norms.forms.hazards import op_fails_on_empty
from normviz.families.norms.meaning import Kind
from normviz.graph.facts import FLOATS, widened
from normviz.graph.inference.constant_folding import CASTS, RESHAPES

_MOVING = {*RESHAPES, *CASTS, "Transpose"}


class Plain(NormForm):
    """y = γ · (x − μ) / √(σ² + ε) + β in basic ops, with the mean taken first and then the variance.

    It fits every GroupNorm, LayerNorm, InstanceNorm and RMSNorm, and every opset has it. A 16-bit type is computed in
    float32, between two Casts.
    """

    name = "plain"
    op = "ReduceMean"
    writes_statistics = True

    @property
    def summary(self) -> str:
        return "ReduceMean and arithmetic" + (", in float32" if FLOATS[self.finding.dtype] == 16 else "")

    @property
    def pads(self) -> bool:
        """Whether the form pads an input that may be empty, since the -1 of its Reshape is ambiguous for that."""
        return self.finding.kind == Kind.GROUP and op_fails_on_empty(self.finding, Kind.GROUP)

    def fits(self) -> bool:
        return self.finding.kind in (Kind.GROUP, Kind.LAYER, Kind.INSTANCE, Kind.RMS)

    def write(self, builder: NormBuilder) -> None:
        narrow = self.finding.formula_type
        x = builder.cast(builder.enter(padded=self.pads), narrow, self._wide)
        weights = [builder.cast(parameter, narrow, self._wide) for parameter in builder.parameters()]
        if self.meaning.kind in (Kind.LAYER, Kind.RMS):
            y = _affine(builder, self._standardized(builder, x, self._last_axes), weights)
        elif (rank := self.finding.formula_rank) is not None:
            y = self._by_channel(builder, x, rank, weights)
        else:
            rows = self._by_channel(builder, builder.reshape(x, (0, 0, -1)), 3, weights)
            y = builder.node("Reshape", rows, builder.node("Shape", x))
        builder.output(builder.leave(builder.cast(y, self._wide, narrow)))

    @property
    def _wide(self) -> int:
        return widened(self.finding.formula_type)

    @property
    def _last_axes(self) -> range:
        """The normalized axes, counted from the front if the rank is known, as opsets before 11 want them."""
        rank = self.finding.formula_rank or 0
        return range(rank + int(self.meaning.attributes["axis"]), rank)

    def _by_channel(self, builder: NormBuilder, x: gs.Tensor, rank: int, weights: Sequence[gs.Tensor]) -> gs.Variable:
        if self.meaning.kind == Kind.GROUP:
            rows = builder.reshape(x, (0, int(self.meaning.attributes["num_groups"]), -1))
            core = builder.node("Reshape", self._standardized(builder, rows, [2]), builder.node("Shape", x))
        else:
            core = self._standardized(builder, x, range(2, rank))
        return _affine(builder, core, [builder.reshape(weight, (-1, *[1] * (rank - 2))) for weight in weights])

    def _standardized(self, builder: NormBuilder, x: gs.Tensor, axes: Sequence[int]) -> gs.Variable:
        mean = None
        if self.meaning.kind != Kind.RMS:
            x = builder.node("Sub", x, mean := builder.mean(x, axes))
        epsilon = builder.constant("epsilon", self.meaning.attributes["epsilon"], self._wide)
        root = builder.node("Sqrt", builder.node("Add", builder.mean(builder.node("Mul", x, x), axes), epsilon))
        for statistic in self.meaning.statistics:
            value = mean if mean and statistic.is_mean else builder.node("Reciprocal", root)
            is_cast_anyway = any(step.op == "Cast" for step in statistic.steps)
            value = value if is_cast_anyway else builder.cast(value, self._wide, TensorProto.FLOAT)
            builder.output(builder.steps(value, statistic.steps), statistic.name)
        return builder.node("Div", x, root)


class PlainFor16Bits(Plain):
    """The form `plain`, restricted to chains that work out a statistic in a 16-bit type.

    In float16 a square overflows from 256 on.
    """

    def fits(self) -> bool:
        finding = self.finding
        if not super().fits() or finding.is_op or FLOATS.get(finding.dtype) != 16:
            return False
        statistics = (node for node in finding.nodes if node.order <= finding.anchor.order and node.result.is_data)
        return any(FLOATS.get(node.result.dtype) == 16 and node.op not in _MOVING for node in statistics)


def _affine(builder: NormBuilder, x: gs.Variable, weights: Sequence[gs.Tensor]) -> gs.Variable:
    for op, weight in zip(("Mul", "Add"), weights, strict=False):
        x = builder.node(op, x, weight)
    return x
