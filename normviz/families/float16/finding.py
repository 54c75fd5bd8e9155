"""The finding of the family `float16`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from normviz.graph.addresses import address_of
from normviz.graph.facts import MAX_FLOAT16
from normviz.graph.index import Node
from normviz.graph.passes.float16.streams import SeesTheScaleError
from normviz.measure.converting.out_of_range import GROWING_FAST
from normviz.measure.converting.place import Place, Problem
from normviz.measure.converting.remedies import Located
from normviz.measure.float16.cautions import ADDING_UP, sums_a_dynamic_axis
from normviz.measure.float16.margin import MARGIN
from normviz.render.numbers import short
from normviz.rewrite.finding import Finding

_PARTICULARS = {
    Problem.MASK: "whole rows",
    Problem.SUM: "in a loop",
    Problem.UNREACHED: "never ran",
    Problem.ROUNDING: "adds Δ {}",
}
_TROUBLE = {
    Problem.STATISTICS: (
        "{node} squares the input of a norm, and reaches {value}. In float16 a square overflows once its operand "
        "passes 256, and loses digits below 0.008."
    ),
    Problem.OVERFLOW: "{node} reaches {value}, and float16 ends at 65,504.",
    Problem.UNDERFLOW: "{node} reaches only {value}, and below 6.1e-5 float16 loses digits.",
    Problem.CONSTANT: "{node} reads a constant of {value}, which float16 cannot hold, and which is not a mask.",
    Problem.POSITIONS: (
        "{node} holds positions, sizes or angles, here up to {value}. Float16 holds whole numbers only up to 2,048, "
        "and an angle of 500 is off by up to an eighth of a radian."
    ),
    Problem.MASK: (
        "If a mask hides a whole row of {node}, float32 absorbs every score into the mask's number and float16 does "
        "not, so the outputs differ at that padded position. Recommend takes the remedy if a padded batch has such "
        "rows, and leaves it open if only a sample without any token has."
    ),
    Problem.SUM: (
        "{node} adds to a running sum in a loop. In float16 the rounding errors of all steps pile up, and after "
        "about 2,000 similar terms the sum stops growing."
    ),
    Problem.UNREACHED: "No input reached {node}, so nothing shows that float16 can hold its values.",
    Problem.ROUNDING: "With these nodes alone in float16, the outputs are off by {value}.",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Fragile(Finding):
    """Nodes that would break in float16, or might on inputs that were not seen."""

    located: Located

    is_proved: ClassVar[bool] = False
    is_local: ClassVar[bool] = False
    is_measured_alone: ClassVar[bool] = False

    @classmethod
    def at(cls, located: Located) -> Self:
        anchor = located.at
        return cls(anchor=anchor, inputs=(anchor.input(0),), end=anchor, nodes=located.nodes, located=located)

    @property
    def place(self) -> Place:
        return self.located.place

    @property
    def kind(self) -> str:
        return self.place.problem.value

    @property
    def is_a_precaution(self) -> bool:
        """Whether the place is listed as an overflow although its measured range fits float16 with the usual margin."""
        return self.place.problem is Problem.OVERFLOW and self.place.value * MARGIN < MAX_FLOAT16

    @property
    def particulars(self) -> str:
        if self.place.problem is Problem.OVERFLOW and self.place.value < MAX_FLOAT16:
            return "at risk"
        return _PARTICULARS.get(self.place.problem, "{}").format(short(self.place.value))

    @property
    def figures(self) -> Mapping[str, str]:
        return self.figures_in_float16(self.place.value)

    def figures_in_float16(self, peak: float) -> dict[str, str]:
        """The cells of the table of forms for these nodes in float16, if their largest magnitude is `peak`."""
        if self.place.problem is Problem.ROUNDING:
            figure = {"Error that it adds": short(self.place.value)}
        else:
            figure = {"Headroom": f"{short(MAX_FLOAT16 / peak)}×" if peak else "unknown"}
        return {"Type": "float16", **figure, "Weights in float32": "none"}

    def peak_at(self, node: Node) -> float | None:
        """The largest magnitude that was measured at the result of one of the nodes, if any was."""
        return self._peaks.get(address_of(node))

    @property
    def trouble(self) -> str:
        """A few sentences on what would go wrong in float16."""
        place = self.place
        sentences = _TROUBLE[place.problem].format(node=self.anchor, value=short(place.value))
        return f"{sentences} {self._risk}".strip() if place.problem is Problem.OVERFLOW else sentences

    @cached_property
    def why_not_rescaled(self) -> str | None:
        """A clause on why the tensors cannot be rescaled, or None if they can."""
        try:
            has_stream = bool(self.located.stream)
        except SeesTheScaleError as error:
            return str(error)
        return None if has_stream and self.place.power else "no power of two avoids both overflow and underflow"

    @property
    def _risk(self) -> str:
        """A sentence on why a tensor that fits float16 is listed as an overflow, or nothing if it does not fit."""
        if (peak := self.place.value) >= MAX_FLOAT16:
            return ""
        if not self.is_a_precaution:
            return f"Inputs that make it {short(MAX_FLOAT16 / peak)} times as large would overflow it."
        if any(node.op in GROWING_FAST for node in self.nodes):
            return "But it grows exponentially, so slightly larger inputs would overflow it."
        if any(sums_a_dynamic_axis(node) or node.op in ADDING_UP for node in self.nodes):
            return "But it adds up many numbers, and larger inputs would overflow that sum."
        return "But the same tensor of another layer comes near that limit, and other inputs may move the peak here."

    @cached_property
    def _peaks(self) -> dict[str, float]:
        return dict(self.place.peaks)
