"""Where the cards, edges and captions of a diagram go, in pixels from its top left corner."""

from dataclasses import dataclass
from typing import NamedTuple

Point = tuple[float, float]


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height

    @property
    def middle(self) -> float:
        return self.y + self.height / 2


class Caption(NamedTuple):
    text: str
    centre: float
    baseline: float
    leader: tuple[Point, Point]
    """The two ends of the line that joins the caption to the edge or card that it describes."""


@dataclass(frozen=True)
class Placement:
    width: float
    height: float
    boxes: list[Box]
    """The box of each card, in the diagram's order."""
    routes: list[list[Point]]
    """The route of each edge: its corners, or if `is_curved` the points of its cubic Bézier curves."""
    captions: list[Caption]
    is_curved: bool = False
