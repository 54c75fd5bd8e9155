"""Recognize the channels of one tensor as those of another, rotated in pairs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from normviz.families.attention.rotary.elements import Element, TailIndex


class Entry(NamedTuple):
    """An element of a table, with the sign that it has as a factor."""

    sign: int
    place: TailIndex

    def __neg__(self) -> "Entry":
        return Entry(-self.sign, self.place)


class PairFactors(NamedTuple):
    """The factors by which a pair (a, b) becomes (a·cos − b·sin, b·other_cos + a·other_sin)."""

    cos: Entry
    sin: Entry
    other_cos: Entry
    other_sin: Entry


class Rotation(NamedTuple):
    pairs: tuple[PairFactors, ...]
    is_interleaved: bool
    """Whether the channels of a pair are neighbours. If not, the first half is paired with the second."""


def rotation_of(x: Sequence[Element], y: Sequence[Element]) -> Rotation | None:
    """The rotation that gives `y` from `x`, or None unless the first channels mix in pairs and the rest stay."""
    channels = {element.terms[0].places[0]: (channel, element.terms[0].sign) for channel, element in enumerate(x)}
    if not len(x) == len(y) == len(channels):
        return None
    turned = next((count for count in range(len(x), 0, -1) if x[count - 1] != y[count - 1]), 0)
    mixes = [_mix_of(element, channels.get) for element in y[:turned]]
    half = turned // 2
    for is_interleaved in (False, True) if turned and not turned % 2 else ():
        pairs = [(2 * k, 2 * k + 1) if is_interleaved else (k, k + half) for k in range(half)]
        if all(mixes[a].keys() == mixes[b].keys() == {a, b} for a, b in pairs):
            found = (PairFactors(mixes[a][a], -mixes[a][b], mixes[b][b], mixes[b][a]) for a, b in pairs)
            return Rotation(tuple(found), is_interleaved)
    return None


def _mix_of(element: Element, channel_at: Callable[[TailIndex], tuple[int, int] | None]) -> dict[int, Entry]:
    """The factor on each channel, if the element is the sum of two channels that are each multiplied by a table."""
    mix = {}
    for sign, places in element.terms if len(element.terms) == 2 else ():
        for own, other in (places, places[::-1]) if len(places) == 2 else ():
            if (channel := channel_at(own)) and not channel_at(other):
                mix[channel[0]] = Entry(sign * channel[1], other)
    return mix
