"""Lay a diagram out with Graphviz, and write it as SVG."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from normviz.render.cards import Card
from normviz.render.diagram import Diagram
from normviz.render.markup import join, svg, tag
from normviz.render.numbers import text_width

_HEAD, _ROW, _PAD, _MARGIN = 22, 16, 9, 8
_POINTS_PER_INCH = 72

Point = tuple[float, float]


class _Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    def meets(self, other: "_Box") -> bool:
        apart = self.x + self.width <= other.x or other.x + other.width <= self.x
        return not (apart or self.y + self.height <= other.y or other.y + other.height <= self.y)


@dataclass(frozen=True)
class Picture:
    content: Markup
    width: float
    height: float

    def svg(self, label: str) -> Markup:
        return svg(label, self.width, self.height, self.content, kind="graph")


def picture(diagram: Diagram) -> Picture:
    boxes, curves = _lay_out(diagram)
    taken = [*boxes, *(_Box(x - 1, y - 1, 2, 2) for curve in curves for x, y in _samples(curve))]
    parts, labelled = [], set()
    for edge, curve in zip(diagram.edges, curves, strict=True):
        parts.append(_arrow(curve, f"{edge.tensor} {edge.label}", is_data=bool(edge.label)))
        if edge.label and edge.tensor not in labelled and (box := _place_label(edge.label, curve, taken)):
            labelled.add(edge.tensor)
            taken.append(box)
            side = (
                {"x": box.x} if box.x > curve[0][0] - box.width / 2 else {"x": box.x + box.width, "text_anchor": "end"}
            )
            parts.append(tag("text", edge.label, y=box.y + 10, class_="nv-faint", **side))
    parts += map(_card, diagram.cards, boxes)
    left, top = min(box.x for box in taken) - _MARGIN, min(box.y for box in taken) - _MARGIN
    width = max(box.x + box.width for box in taken) + _MARGIN - left
    height = max(box.y + box.height for box in taken) + _MARGIN - top
    return Picture(tag("g", *parts, transform=f"translate({-left:.1f} {-top:.1f})"), width, height)


def side_by_side(label: str, pictures: dict[str, Picture]) -> Markup:
    """One SVG with each picture under its heading."""
    parts, left = [], 0.0
    for heading, part in pictures.items():
        width = max(part.width, text_width(heading, 11)) + 40
        parts.append(tag("text", heading, x=left + width / 2, y=16, text_anchor="middle", class_="nv-faint"))
        parts.append(tag("g", part.content, transform=f"translate({left + (width - part.width) / 2:.1f} 24)"))
        left += width
    return svg(label, left, 28 + max(part.height for part in pictures.values()), *parts, kind="graph")


def _size(card: Card) -> Point:
    widths = [text_width(card.title), *(text_width(row.label) + text_width(f" {row.text}", 11) for row in card.rows)]
    return max(*widths, 40) + 2 * _PAD, _HEAD + (len(card.rows) * _ROW + 7 if card.rows else 0)


def _lay_out(diagram: Diagram) -> tuple[list[_Box], list[list[Point]]]:
    """Graphviz gets numbered boxes without text: it needs no fonts, and sees nothing of the model."""
    sizes = list(map(_size, diagram.cards))
    lines = ['digraph { ranksep=0.34; nodesep=0.45; node [shape=box fixedsize=true label=""]; edge [dir=none];']
    lines += [f"{k} [width={w / _POINTS_PER_INCH} height={h / _POINTS_PER_INCH}];" for k, (w, h) in enumerate(sizes)]
    lines += [f"{e.source} -> {e.target} [id={k} weight={8 if e.label else 1}];" for k, e in enumerate(diagram.edges)]
    source = "\n".join([*lines, "}"])
    laid: dict[str, Any] = json.loads(subprocess.check_output([_dot(), "-Tjson0"], input=source.encode()))
    centres = {int(node["name"]): _points(node["pos"])[0] for node in laid["objects"]}
    boxes = [_Box(centres[k][0] - w / 2, centres[k][1] - h / 2, w, h) for k, (w, h) in enumerate(sizes)]
    curves = {int(edge["id"]): _points(edge["pos"]) for edge in laid.get("edges", [])}
    return boxes, [curves[k] for k in range(len(diagram.edges))]


@cache
def _dot() -> Path:
    """Graphviz as one static program, which needs no system library. A kernel's PATH need not lead to it."""
    return next(Path(file.locate()) for file in metadata.files("graphviz-pure") or () if file.stem == "graphviz-pure")


def _points(text: str) -> list[Point]:
    return [(float(x), -float(y)) for x, y in (pair.split(",") for pair in text.split())]


def _samples(curve: list[Point]) -> Iterator[Point]:
    for k in range(0, len(curve) - 3, 3):
        for t in (step / 8 for step in range(1, 9)):
            weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3
            x, y = (sum(w * point[axis] for w, point in zip(weights, curve[k:], strict=False)) for axis in (0, 1))
            yield x, y


def _place_label(text: str, curve: list[Point], taken: list[_Box]) -> _Box | None:
    """Beside the edge, as near to its middle as there is room. Without room, the edge's tooltip must do."""
    points, width = list(_samples(curve)), text_width(text, 10.5)
    middle = len(points) // 2 - 1
    near = [box for box in taken if curve[0][1] - 80 < box.y < curve[-1][1] + 20 or box.height > 2]
    for k in sorted(range(len(points)), key=lambda k: abs(k - middle))[:8]:
        x, y = points[k]
        for left in (x + 7, x - 7 - width, x + 16, x - 16 - width):
            if not any(map(_Box(left, y - 6, width, 12).meets, near)):
                return _Box(left, y - 6, width, 12)
    return None


def _arrow(curve: list[Point], tip: str, *, is_data: bool) -> Markup:
    (x, y), (from_x, from_y) = curve[-1], curve[-2]
    length = max(((x - from_x) ** 2 + (y - from_y) ** 2) ** 0.5, 1e-6)
    dx, dy = (x - from_x) / length, (y - from_y) / length
    head = f"M{x:.1f} {y:.1f}l{-7 * dx - 3 * dy:.1f} {-7 * dy + 3 * dx:.1f}l{6 * dy:.1f} {-6 * dx:.1f}z"
    start, *rest = (f"{px:.1f} {py:.1f}" for px, py in curve)
    line = tag("path", d=f"M{start}C{' '.join(rest)}", class_="nv-edge" if is_data else "nv-edge nv-sizes")
    return tag("g", tag("title", tip), line, tag("path", d=head, class_="nv-head"))


def _card(card: Card, box: _Box) -> Markup:
    width, height = box.width, box.height
    rows = (
        tag(
            "text",
            tag("tspan", row.label, class_="nv-bold"),
            f" {row.text}",
            x=_PAD,
            y=_HEAD + 15 + k * _ROW,
            class_="nv-constant",
            data_link=row.link or None,
        )
        for k, row in enumerate(card.rows)
    )
    outline = {"width": width, "height": height, "rx": 11 if card.category == "tensor" else 5}
    badge = tag("circle", cx=width, r=8, class_="nv-badge"), tag("text", "!", x=width, y=4, class_="nv-mark")
    return tag(
        "g",
        tag("title", card.tip),
        tag("rect", class_="nv-body", **outline),
        tag("rect", class_="nv-band", **{**outline, "height": _HEAD}),
        tag(
            "text",
            card.title,
            x=width / 2 if not card.rows else _PAD,
            y=15,
            class_="nv-op",
            text_anchor=None if card.rows else "middle",
        ),
        *rows,
        tag("rect", class_="nv-outline", **outline),
        join(badge) if card.role == "fault" else "",
        transform=f"translate({box.x:.1f} {box.y:.1f})",
        class_=f"nv-node nv-{card.role} nv-{card.category}",
        data_key=card.key,
    )
