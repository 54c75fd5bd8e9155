"""The further sets of inputs that are generated after the first, each to reach something that the first does not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

LONG = 512
"""The length of a long sequence."""


class Style(Enum):
    """The kind of values that generated inputs get."""

    ORDINARY = auto()
    PADDED = auto()
    """Masks end in zeros, lengths fall short, and flags are false."""
    SMALL = auto()
    """Floats are small enough for an epsilon to matter, and flags alternate."""
    CAUTIOUS = auto()
    """Floats are positive and integers 1, for a model that fails on others."""
    LEFT_PADDED = auto()
    """Masks begin with zeros, as in a batch of prompts."""
    LARGE = auto()
    BOUNDARY = auto()
    """Floats are drawn from a few given numbers."""
    ALL_PADDING = auto()
    """The masks of the last sample hold nothing but zeros."""


@dataclass(frozen=True)
class Variation:
    """A recipe for one further set of generated inputs: its sizes and its kind of values."""

    name: str
    style: Style = Style.ORDINARY
    sizes: Sequence[Mapping[str, Any]] = ({},)
    """Changes to the first set's `Choice` of sizes. They are tried in turn until the model takes one."""
    ids: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For each input that holds ids, the ids that it must include."""
    numbers: Sequence[float] = ()
    """The numbers from which floats are drawn in `Style.BOUNDARY`."""
    fills: Mapping[str, float] = field(default_factory=dict)
    """For some inputs, one value with which to fill the whole input."""
    draw: int = 0
    """A part of the random seed, so that two variations of the same style can get different values."""
    is_unusual: bool = False
    """Whether a sound model may be inaccurate on such inputs, so that they count only if they show a clear fault."""
    most_outputs: int = 1 << 25
    """A long sequence is tried only if the outputs, grown with it, have at most this many elements."""


ORDINARY = Variation("ordinary values")
CAUTIOUS = Variation("positive values", Style.CAUTIOUS)

LEFT_PADDING = Variation("left padding", Style.LEFT_PADDED, is_unusual=True)

_LARGER = {"batch": 2, "last_steps": 1}

USUAL = (
    Variation("a batch of 2", Style.PADDED, (_LARGER | {"apart": True}, _LARGER, {"batch": 2}, {})),
    Variation("small values", Style.SMALL),
    LEFT_PADDING,
)

SIZES_OF_1 = Variation("sizes of 1", sizes=({"length": 1},), is_unusual=True)
ALL_PADDING = Variation("nothing but padding", Style.ALL_PADDING, is_unusual=True)
PADDINGS = (Variation("right padding", Style.PADDED, is_unusual=True), LEFT_PADDING, ALL_PADDING)
ZEROS = Variation("zeros", Style.BOUNDARY, numbers=[0], is_unusual=True)
LONG_SEQUENCES = Variation("long sequences", sizes=[{"sequence": LONG // part} for part in (1, 2, 4, 8)])

OTHER_SIZES = (
    Variation("other sizes", sizes=({"batch": 3, "steps": 2}, {"steps": 2}, {"batch": 3})),
    Variation("odd sizes", sizes=({"more": 1},), is_unusual=True),
    SIZES_OF_1,
    LONG_SEQUENCES,
)


def extremes(boundaries: Sequence[float]) -> list[Variation]:
    return [
        Variation("large values", Style.LARGE, is_unusual=True),
        Variation("boundary values", Style.BOUNDARY, numbers=boundaries, is_unusual=True),
        ZEROS,
    ]
