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
    """A line from the edge that it speaks of."""


@dataclass(frozen=True)
class Placement:
    width: float
    height: float
    boxes: list[Box]
    """One for each card."""
    routes: list[list[Point]]
    """One for each edge: its corners, or if `is_curved` the points of its cubic Bézier curves."""
    captions: list[Caption]
    is_curved: bool = False
