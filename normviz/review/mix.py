"""The public result of recommending among another model's changes, which can display itself."""

from dataclasses import dataclass
from typing import Any

from normviz.measure.mixing.search import MixPoint
from normviz.printable import printable
from normviz.render import evidence, mix
from normviz.render.evidence_text import lines
from normviz.render.markup import join, styled, tag
from normviz.render.numbers import counted, in_bytes
from normviz.review.comparison import Comparison
from normviz.review.plain_data import plain_data


@dataclass(frozen=True, repr=False)
class Mix:
    """The changes of another model that `Review.recommend` has taken, and how they fare. Get it from `Review.mix`."""

    comparison: Comparison
    """The comparison of the mix, as it would be saved, with the first model."""
    taken: int
    """How many of the open changes were taken."""
    order: tuple[str, ...]
    """The ids of the changes that were open, the taken ones first, in the order in which they are worth taking."""
    tradeoffs: tuple[MixPoint, ...]
    size_before: int

    @property
    def size(self) -> int:
        return next(each.size for each in self.tradeoffs if each.changes == self.taken)

    @property
    def headline(self) -> str:
        sizes = f"{in_bytes(self.size_before)} → {in_bytes(self.size)}"
        return f"Accepted {self.taken:,} of {counted(len(self.order), 'open change')} · {sizes}"

    def lines(self) -> list[str]:
        """The result as lines for a terminal, with the verdict last."""
        return [self.headline, *(f"  {line}" for line in mix.lines(self.tradeoffs)), *lines(self.comparison)[1:]]

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data that is valid JSON. A number that is not finite becomes None."""
        return {**plain_data(self), "size": self.size, "comparison": self.comparison.to_dict()}

    def __repr__(self) -> str:
        return printable(*self.lines())

    def _repr_html_(self) -> str:
        plot = mix.tradeoffs(self.tradeoffs, self.comparison.tolerance, self.taken)
        inputs = tag("p", f"Measured on {', '.join(self.comparison.samples)}.", class_="nv-small")
        return styled(join([tag("h3", self.headline), evidence.cards(self.comparison), inputs, plot]))
