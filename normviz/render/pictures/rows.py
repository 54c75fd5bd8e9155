"""Lay out a chain as text is set: left to right, in rows that wrap at a given width.

An edge between cards that stand side by side is straight. Any other runs along a *track* in the *gutter* above the row
of its target, and if it passes a row on the way, down a *lane* at the left. Edges from one card share their tracks.

          ┌────────────────┐                 gutter 0
    [x]→[Pow]→[ReduceMean]→[Sub]→[Add]─┐
      ┌────────────────────────────────┘     gutter 1
    [Sqrt]→[Div]→[y]
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from normviz.render.numbers import text_width
from normviz.render.pictures.cards import FONT, LINE
from normviz.render.pictures.diagram import Edge
from normviz.render.pictures.layout import Box, Caption, Placement, Point

_MARGIN, _LEAST_GAP, _WIDEST_GAP = 12, 14, 30
_PITCH = 5
"""The distance between two tracks or lanes."""
_CLEARANCE = 8
"""The least distance between two vertical lines, which may end in arrowheads."""
_ARROW = 11
"""The distance from the lowest track to the row below it."""
_ROOM_FOR_LANES = 5 * _PITCH
_SHIFTS = (0, -0.25, 0.25, -0.45, 0.45), (-0.25, 0, 0.25, 0.45), (-0.45, -0.25, 0, 0.25, 0.45)
"""Orders in which to try moving a caption aside, by shares of its width. The one that needs the least height wins."""


class Sized(Protocol):
    """A card, or anything else that can be placed in a row like one."""

    @property
    def width(self) -> float: ...
    @property
    def height(self) -> float: ...
    @property
    def caption(self) -> str: ...


@dataclass
class _Gutter:
    """The space above a row, through which edges run on horizontal tracks."""

    spans: dict[int, list[float]] = field(default_factory=dict)
    """For each source card, the x positions at which its edges enter and leave the gutter."""
    verticals: list[float] = field(default_factory=list)
    heights: dict[int, float] = field(default_factory=dict)
    """The y position of each source card's track, once the rows above are placed."""

    def reserve(self, wanted: float) -> float:
        """Reserve and return the x position nearest to `wanted` at which a vertical line keeps clear of the others."""
        nearby = (wanted + sign * step * _CLEARANCE for step in count() for sign in (1, -1))
        self.verticals.append(next(x for x in nearby if all(abs(x - other) >= _CLEARANCE for other in self.verticals)))
        return self.verticals[-1]

    def place(self, top: float) -> float:
        """Give each span a track, the shortest nearest to the row below. Returns the top of that row."""
        tracks: dict[int, int] = {}
        for source, xs in sorted(self.spans.items(), key=lambda entry: max(entry[1]) - min(entry[1])):
            taken = {track for other, track in tracks.items() if _overlap(xs, self.spans[other])}
            tracks[source] = next(track for track in count() if track not in taken)
        lowest = top + _PITCH * (max(tracks.values(), default=0) + 1)
        self.heights = {source: lowest - _PITCH * track for source, track in tracks.items()}
        return lowest + _ARROW if tracks else top + _PITCH


def lay_out(cards: Sequence[Sized], edges: Sequence[Edge], width: float) -> Placement:
    return _Rows(cards, edges, width).layout()


class _Rows:
    """Lays out cards in rows, and routes the edges between them.

    The x positions are chosen first, since they decide the tracks and captions, and those decide the heights.
    """

    def __init__(self, cards: Sequence[Sized], edges: Sequence[Edge], width: float) -> None:
        self._cards, self._edges = cards, edges
        self._rows = _wrapped(self._cards, width - 2 * _MARGIN)
        if len(self._rows) > 2:
            self._rows = _wrapped(self._cards, width - 2 * _MARGIN - _ROOM_FOR_LANES)
        self._row_of = {card: number for number, row in enumerate(self._rows) for card in row}
        passing = dict.fromkeys(edge.source for edge in self._edges if self._rows_down(edge) > 1)
        self._lanes = {source: _MARGIN + _PITCH * k - 4 for k, source in enumerate(passing)}
        self._boxes = self._across(_MARGIN + _PITCH * len(passing), width - _MARGIN)
        self._gutters: dict[int, _Gutter] = defaultdict(_Gutter)
        self._exits: dict[tuple[int, int], float] = {}
        """The x position at which a card's edges enter a gutter, keyed by card and gutter."""
        self._entries = {edge: self._reserve(edge) for edge in self._edges if not self._is_straight(edge)}

    def layout(self) -> Placement:
        captions, y = [], 0.0
        for number, row in enumerate(self._rows):
            top, height = self._gutters[number].place(y), max(self._cards[card].height for card in row)
            for card in row:
                self._boxes[card] = self._boxes[card]._replace(y=top + (height - self._cards[card].height) / 2)
            attempts = (list(self._captions(number, top + height, shifts)) for shifts in _SHIFTS)
            below = min(attempts, key=lambda each: (-len(each), max((caption.baseline for caption in each), default=0)))
            captions += below
            y = max([top + height, *(caption.baseline + 2 for caption in below)])
        routes = list(map(self._route, self._edges))
        ends = [caption.centre + text_width(caption.text, FONT) / 2 for caption in captions]
        return Placement(round(max([self._right + _MARGIN, *ends])), y + _PITCH, self._boxes, routes, captions)

    @property
    def _right(self) -> float:
        return max(box.right for box in self._boxes)

    def _across(self, left: float, right: float) -> list[Box]:
        def roomiest_gap(row: range) -> float:
            return (right - left - sum(self._cards[card].width for card in row)) / max(len(row) - 1, 1)

        gap, boxes = max(min(_WIDEST_GAP, *map(roomiest_gap, self._rows)), _LEAST_GAP), []
        for row in self._rows:
            x = left
            for card in row:
                boxes.append(Box(x, 0, self._cards[card].width, self._cards[card].height))
                x = boxes[-1].right + gap
        return boxes

    def _rows_down(self, edge: Edge) -> int:
        return self._row_of[edge.target] - self._row_of[edge.source]

    def _is_straight(self, edge: Edge) -> bool:
        return abs(edge.target - edge.source) == 1 and not self._rows_down(edge)

    def _ends_row(self, card: int) -> bool:
        return card == self._rows[self._row_of[card]][-1]

    def _first_gutter(self, edge: Edge) -> int:
        return self._row_of[edge.source] + (1 if self._rows_down(edge) > 0 else 0)

    def _reserve(self, edge: Edge) -> float:
        """Reserve the edge's way through the gutters. Returns the x position at which it enters its target."""
        source, target = self._boxes[edge.source], self._boxes[edge.target]
        first, last = self._first_gutter(edge), self._row_of[edge.target]
        if (edge.source, first) not in self._exits:
            is_sideways = self._rows_down(edge) > 0 and self._ends_row(edge.source)
            wanted = source.right + 8 if is_sideways else source.right - 12
            self._exits[edge.source, first] = self._gutters[first].reserve(wanted)
        entry = self._gutters[last].reserve(target.x + 14)
        lane = [self._lanes.get(edge.source, _PITCH)] if first != last else []
        self._gutters[first].spans.setdefault(edge.source, []).extend([self._exits[edge.source, first], *lane])
        self._gutters[last].spans.setdefault(edge.source, []).extend([entry, *lane])
        return entry

    def _route(self, edge: Edge) -> list[Point]:
        source, target = self._boxes[edge.source], self._boxes[edge.target]
        if self._is_straight(edge):
            xs = (source.right, target.x) if edge.source < edge.target else (source.x, target.right)
            return [(x, source.middle) for x in xs]
        first, last = self._first_gutter(edge), self._row_of[edge.target]
        start, end = self._exits[edge.source, first], self._entries[edge]
        upper, lower = (self._gutters[gutter].heights[edge.source] for gutter in (first, last))
        if start > source.right:
            points = [(source.right, source.middle), (start, source.middle)]
        else:
            points = [(start, source.bottom if self._rows_down(edge) > 0 else source.y)]
        lane = self._lanes.get(edge.source, _PITCH)
        down_the_lane = [(lane, upper), (lane, lower)] if first != last else []
        return [*points, (start, upper), *down_the_lane, (end, lower), (end, target.y)]

    def _captions(self, number: int, bottom: float, shifts: Sequence[float]) -> Iterator[Caption]:
        """Yield the captions of one row, placed below it on two lines at most.

        A caption without room is left out, and the edge's tooltip has to do.
        """
        leaving = [
            [x - 2, x + 2] for (card, gutter), x in self._exits.items() if gutter - 1 == number == self._row_of[card]
        ]
        taken = [list(leaving), list(leaving)]
        onward = {edge.source for edge in self._edges if self._is_straight(edge) and edge.target > edge.source}
        for card in (card for card in self._rows[number] if self._cards[card].caption):
            box, text = self._boxes[card], self._cards[card].caption
            anchor = (box.right + self._boxes[card + 1].x) / 2 - 2 if card in onward else box.x + box.width / 2
            if room := self._room_for(text_width(text, FONT) + 8, anchor, shifts, taken):
                line, centre = room
                baseline = bottom + LINE * (line + 1)
                start = box.middle if card in onward else box.bottom
                yield Caption(text, centre, baseline, ((anchor, start), (anchor, baseline - FONT)))

    def _room_for(
        self, width: float, anchor: float, shifts: Sequence[float], taken: list[list[list[float]]]
    ) -> tuple[int, float] | None:
        """Reserve room for a caption below `anchor`. Return the first line with room and the centre there, or None."""
        for line, spans in enumerate(taken):
            for shift in shifts:
                centre = max(min(anchor + shift * width, self._right + _MARGIN - width / 2), width / 2 + _PITCH)
                span = [centre - width / 2, centre + width / 2]
                if not any(_overlap(span, other) for other in spans):
                    spans.append(span)
                    return line, centre
        return None


def _wrapped(cards: Sequence[Sized], width: float) -> list[range]:
    """Split the cards into as few rows as fit the width, and make those rows about equally long."""

    def filled(limit: float) -> list[range]:
        starts, used = [0], 0.0
        for position, card in enumerate(cards):
            if used and used + card.width > limit:
                starts.append(position)
                used = 0
            used += card.width + _LEAST_GAP
        return list(map(range, starts, [*starts[1:], len(cards)]))

    rows = filled(width)
    while len(rows) > 1 and width > 0 and len(narrower := filled(width := width - 20)) == len(rows):
        rows = narrower
    return rows


def _overlap(a: Sequence[float], b: Sequence[float]) -> bool:
    return min(a) <= max(b) and min(b) <= max(a)
