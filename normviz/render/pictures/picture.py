"""Paint a diagram that has been laid out as SVG."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from markupsafe import Markup

from normviz.render.markup import join, svg, tag
from normviz.render.numbers import text_width
from normviz.render.pictures.cards import FONT, HEAD, LINE, PADDING, SPACING, Card, CardLine
from normviz.render.pictures.diagram import Diagram, Edge
from normviz.render.pictures.layout import Box, Caption, Placement, Point

_HEADING, _INDENT, _CORNER = 19, 12, 4


@dataclass(frozen=True)
class Picture:
    paint: Callable[[], Markup]
    """Returns the SVG elements. Painting is deferred, since most of the layouts that are tried are only measured."""
    width: float
    height: float

    def svg(self, label: str) -> Markup:
        return svg(label, self.width, self.height, self.paint(), kind="graph")


def drawing(diagram: Diagram, layout: Placement) -> Picture:
    def paint() -> Markup:
        cards = map(paint_card, diagram.cards, layout.boxes)
        return join([*map(_caption, layout.captions), *paint_edges(diagram.edges, layout), *cards])

    return Picture(paint, layout.width, layout.height)


def stacked(pictures: Mapping[str, Picture], width: float = 0, height: float = 0) -> Picture:
    """Stack pictures one above the other, each under its heading, and spread them out to fill `width` and `height`."""
    headings = (text_width(heading, FONT) + 2 * _INDENT for heading in pictures)
    width = max(width, *headings, *(part.width for part in pictures.values()))
    needed = sum(_HEADING + part.height for part in pictures.values())
    spare = max(height - needed, 0) / len(pictures)

    def panes() -> Iterator[Markup]:
        top = 0.0
        for heading, part in pictures.items():
            rule = tag("path", d=f"M0 1H{width:.1f}", class_="nv-divider") if top else ""
            title = tag("text", heading, x=_INDENT, y=_HEADING - 3, class_="nv-faint nv-pane-title")
            corner = (width - part.width) / 2, _HEADING + spare / 2
            content = tag("g", part.paint(), transform=f"translate({_pair(corner)})")
            yield tag("g", rule, title, content, transform=f"translate(0 {top:.1f})", class_="nv-pane")
            top += _HEADING + part.height + spare

    return Picture(lambda: join(panes()), width, max(height, needed))


def paint_edges(edges: Sequence[Edge], layout: Placement) -> list[Markup]:
    faint_first = sorted(zip(edges, layout.routes, strict=True), key=lambda each: not each[0].is_faint)
    return [_arrow(edge, route, is_curved=layout.is_curved) for edge, route in faint_first]


def _caption(caption: Caption) -> Markup:
    leader = tag("path", d=_straight(caption.leader), class_="nv-leader")
    text = tag("text", caption.text, x=caption.centre, y=caption.baseline, text_anchor="middle", class_="nv-faint")
    return join([leader, text])


def _arrow(edge: Edge, route: list[Point], *, is_curved: bool) -> Markup:
    start, *rest = map(_pair, route)
    line = f"M{start}C{' '.join(rest)}" if is_curved else _rounded(route)
    (x, y), (back_x, back_y) = route[-1], _toward(route[-1], route[-2], 6)
    side_x, side_y = (back_y - y) / 2, (x - back_x) / 2
    head = _straight(((x, y), (back_x + side_x, back_y + side_y), (back_x - side_x, back_y - side_y)))
    return tag(
        "g",
        tag("title", edge.tip),
        tag("path", d=line, class_="nv-edge" if edge.carries_data else "nv-edge nv-dashed"),
        tag("path", d=f"{head}z", class_="nv-head"),
        class_="nv-arrow nv-common" if edge.is_faint else "nv-arrow",
    )


def _straight(points: tuple[Point, ...]) -> str:
    return "M" + "L".join(map(_pair, points))


def _rounded(corners: list[Point]) -> str:
    parts = [f"M{_pair(corners[0])}"]
    for (before, corner), (_, after) in pairwise(pairwise(corners)):
        entry, leave = (_toward(corner, other, min(_CORNER, math.dist(corner, other) / 2)) for other in (before, after))
        parts.append(f"L{_pair(entry)}Q{_pair(corner)} {_pair(leave)}")
    return f"{''.join(parts)}L{_pair(corners[-1])}"


def _toward(start: Point, goal: Point, distance: float) -> Point:
    share = distance / max(math.dist(start, goal), 1e-6)
    return start[0] + share * (goal[0] - start[0]), start[1] + share * (goal[1] - start[1])


def _pair(point: Point) -> str:
    return f"{point[0]:.1f} {point[1]:.1f}"


def paint_card(card: Card, box: Box) -> Markup:
    outline = {"width": box.width, "height": box.height, "rx": 10 if card.category == "tensor" else 5}
    band = tag("rect", class_="nv-band", **{**outline, "height": HEAD})
    title = tag("text", card.title, x=box.width / 2, y=14, text_anchor="middle", class_="nv-op")
    badge = tag("circle", cx=box.width, r=7, class_="nv-badge"), tag("text", "!", x=box.width, y=4, class_="nv-mark")
    return tag(
        "g",
        tag("title", card.tip),
        tag("rect", class_="nv-body", **outline),
        band,
        title,
        *(text for number, line in enumerate(card.lines) for text in _line(line, HEAD + LINE * (number + 1) - 1)),
        tag("rect", class_="nv-outline", **outline),
        join(badge) if card.role == "fault" else "",
        transform=f"translate({_pair((box.x, box.y))})",
        class_=f"nv-node nv-{card.role} nv-{card.category}",
        data_key=card.key,
        data_shade=card.shade,
    )


def _line(entries: list[CardLine], y: float) -> Iterator[Markup]:
    x: float = PADDING
    for entry in entries:
        label = join([tag("tspan", entry.label, class_="nv-bold"), " "]) if entry.label else ""
        yield tag("text", label, entry.text, x=x, y=y, data_link=entry.link or None)
        x += entry.width + SPACING
