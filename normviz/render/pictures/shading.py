"""What the colour of a card in the model's map stands for."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from normviz.graph.facts import MAX_FLOAT16
from normviz.graph.index import Node
from normviz.graph.outline.part import Part
from normviz.render.markup import join, tag
from normviz.render.numbers import in_bytes, short

_SHARES = {"<1%": 0, "1%": 0.01, "3%": 0.03, "10%": 0.1, "30%": 0.3}


class Shade(NamedTuple):
    """The colour of a card in the map, with the text that goes with it."""

    name: str
    """The name of the colour: a step from "0" to "4", "bad", or a match's status. The style sheet has the colours."""
    text: str = ""


class Shading(ABC):
    """A way to colour the parts of the model's map, with its legend."""

    @abstractmethod
    def of(self, part: Part) -> Shade | None:
        """The shade of a part, or None if the part holds nothing to colour it by."""

    @abstractmethod
    def steps(self) -> list[Shade]:
        """All the shades, in the order of the legend."""

    def legend(self) -> Markup:
        return join(tag("span", tag("i", data_shade=each.name), each.text, class_="nv-step") for each in self.steps())


@dataclass(frozen=True)
class ByStatus(Shading):
    """A shading by the status of the matches in each part."""

    statuses: Mapping[str, str]

    def of(self, part: Part) -> Shade | None:
        """The shade of the first status in `steps` that any match in the part has."""
        present = {self.statuses[each.match] for each in part.walk() if each.match}
        return next((Shade(each.name) for each in self.steps() if each.name in present), None)

    def steps(self) -> list[Shade]:
        return [Shade(status, status) for status in ("open", "accepted", "rejected", "refused")]


@dataclass(frozen=True)
class ByFigure(Shading):
    """A shading by a number for each node, such as its time.

    `combine` makes a part's number from those of its nodes.
    """

    figures: Mapping[Node, float]
    combine: Callable[[Iterable[float]], float]
    scale: Sequence[tuple[float, Shade]]
    """The shades in ascending order, each with the least figure that gets it."""
    write: Callable[[float], str]

    def of(self, part: Part) -> Shade | None:
        if not (own := [self.figures[node] for node in part.nodes if node in self.figures]):
            return None
        figure = self.combine(own)
        step = bisect_right(self.scale, figure, key=lambda each: each[0]) - 1
        return Shade(self.scale[max(step, 0)][1].name, self.write(figure))

    def steps(self) -> list[Shade]:
        return [shade for _, shade in self.scale]


def by_time(seconds: Mapping[Node, float], total: float) -> Shading:
    return ByFigure(seconds, sum, _of_shares(total), lambda own: percent(own / (total or 1)))


def by_size(sizes: Mapping[Node, int]) -> Shading:
    return ByFigure(sizes, sum, _of_shares(sum(sizes.values())), in_bytes)


def by_error(errors: Mapping[Node, float], tolerance: float) -> Shading:
    limits = [tolerance / 100, tolerance / 10]
    scale = [
        (0, Shade("0", f"<{short(limits[0])}")),
        *((limit, Shade(name, short(limit))) for limit, name in zip(limits, "13", strict=True)),
        (tolerance, Shade("bad", f"{short(tolerance)}, the tolerance")),
    ]
    return ByFigure(errors, max, scale, lambda error: f"Δ {short(error)}")


def by_headroom(peaks: Mapping[Node, float]) -> Shading:
    steps = (
        (MAX_FLOAT16 / factor, Shade(name, f"{factor:,}×")) for factor, name in ((1000, "1"), (100, "2"), (10, "4"))
    )
    scale = [(0, Shade("0", "more")), *steps, (MAX_FLOAT16, Shade("bad", "overflows"))]
    return ByFigure(peaks, max, scale, headroom_text)


def headroom_text(peak: float) -> str:
    if peak >= MAX_FLOAT16:
        return "overflows"
    return f"{short(MAX_FLOAT16 / peak)}×" if 1e5 * peak > 1.1 * MAX_FLOAT16 else "ample"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0095 else f"{share:.1%}" if share >= 0.001 else "<0.1%"


def _of_shares(total: float) -> list[tuple[float, Shade]]:
    return [(share * total, Shade(str(step), text)) for step, (text, share) in enumerate(_SHARES.items())]
