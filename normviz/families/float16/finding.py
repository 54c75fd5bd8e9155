"""The finding of the family `float16`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from normviz.graph.addresses import address_of
from normviz.graph.facts import MAX_FLOAT16
from normviz.graph.index import Node
from normviz.graph.passes.float16.streams import SeesTheScaleError
from normviz.measure.converting.place import Place, Problem
from normviz.measure.converting.remedies import Located
from normviz.measure.float16.margin import MARGIN
from normviz.render.numbers import short
from normviz.rewrite.finding import Finding

_PARTICULARS = {
    Problem.MASK: "rows that are masked whole",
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
    Problem.CONSTANT: "{node} reads a constant of {value}, which float16 cannot hold, and which is no mask.",
    Problem.POSITIONS: (
        "{node} holds positions, sizes or angles, here up to {value}. Float16 counts only up to 2,048, and an angle "
        "of 500 is off by up to an eighth of a radian."
    ),
    Problem.MASK: (
        "These inputs mask whole rows of {node}, as padding on the left does. In float32 the mask's number then "
        "absorbs every score. In float16 it does not, so the outputs at such positions differ."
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
        """Whether the place is listed as an overflow although its own measured range leaves the margin."""
        return self.place.problem is Problem.OVERFLOW and self.place.value * MARGIN < MAX_FLOAT16

    @property
    def particulars(self) -> str:
        if self.is_a_precaution:
            return "at risk"
        return _PARTICULARS.get(self.place.problem, "{}").format(short(self.place.value))

    @property
    def figures(self) -> Mapping[str, str]:
        return self.figures_in_float16(self.place.value)

    def figures_in_float16(self, peak: float) -> dict[str, str]:
        """The figures of these nodes in float16, if their largest magnitude is `peak`."""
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
        return f"{sentences} {_risk(place.value)}".strip() if place.problem is Problem.OVERFLOW else sentences

    @cached_property
    def why_not_rescaled(self) -> str | None:
        """A clause on why the tensors cannot be rescaled, or None if they can."""
        try:
            has_stream = bool(self.located.stream)
        except SeesTheScaleError as error:
            return str(error)
        return None if has_stream and self.place.power else "no power of two leaves them room on both sides"

    @cached_property
    def _peaks(self) -> dict[str, float]:
        return dict(self.place.peaks)


def _risk(peak: float) -> str:
    if peak >= MAX_FLOAT16:
        return ""
    if peak * MARGIN >= MAX_FLOAT16:
        return f"Inputs that make it {short(MAX_FLOAT16 / peak)} times as large would overflow it."
    return (
        "It is at risk since it grows with the size of the inputs, or since the same tensor of another layer is large."
    )
