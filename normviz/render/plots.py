"""Small plots: errors on a logarithmic axis, a histogram, a trade-off, and headroom along a model's depth."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from normviz.render.markup import svg, tag
from normviz.render.numbers import short

_WIDTH, _HEIGHT = 330, 196
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 318, 34, 156
_MAX_TICKS = 7
_APART = 18
"""How many pixels lie between the decades of a logarithmic axis and its lines for zero and infinity."""
_WIDE, _COLUMNS = 760, 140
_LEAST_HEADROOM, _MOST_HEADROOM = -6, 5  # as powers of ten


def lines(
    title: str,
    x_title: str,
    ticks: Sequence[str],
    series: Mapping[str, Sequence[float]],
    limit: float,
    *,
    is_joined: bool = True,
) -> Markup:
    """Plot series of errors on a logarithmic axis, with the tolerance `limit` marked: as lines, or else as points."""
    height, grid = _logarithmic([value for values in series.values() for value in values], limit)
    # Long names are left to the tooltips, and the points are numbered.
    labels = ticks if max(map(len, ticks)) <= 6 else [str(k + 1) for k in range(len(ticks))]
    parts = [*_frame(title, x_title, labels, grid), *_tolerance_at(height(limit))]
    for position, (name, values) in enumerate(series.items()):
        xs = [_across(k, len(values)) for k in range(len(values))]
        parts.append(_series(name, ticks, values, height, xs, is_joined=is_joined))
        if len(series) > 1:
            key = f"{'○' if name == 'before' else '●'} {name}"
            parts.append(tag("text", key, x=_RIGHT - 108 + 62 * position, y=16, class_=f"nv-key nv-{name}"))
    return svg(title, _WIDTH, _HEIGHT, *parts, kind="plot")


def tradeoff(title: str, x_title: str, points: Sequence[tuple[float, float, str]], limit: float) -> Markup:
    """Plot an error against a share. A point has that share, its error and a tooltip."""
    shares, errors, tips = zip(*points, strict=True)
    ticks = ["0%", "25%", "50%", "75%", "100%"]
    height, grid = _logarithmic(errors, limit)
    series = _series("after", tips, errors, height, [_across(4 * share, len(ticks)) for share in shares])
    parts = *_frame(title, x_title, ticks, grid), *_tolerance_at(height(limit)), series
    return svg(title, _WIDTH, _HEIGHT, *parts, kind="plot")


def _logarithmic(errors: Sequence[float], limit: float) -> tuple[Callable[[float], float], dict[str, float]]:
    """An axis that spans these errors and the limit: the height of a value, and that of each label.

    Zero has a line of its own below the decades if it occurs, and so have infinity and NaN above them.
    """
    finite = [value for value in errors if 0 < value < math.inf] + [limit or 1e-7]
    low, high = math.floor(math.log10(min(finite)) - 0.2), math.ceil(math.log10(max(finite)) + 0.2)
    ends: dict[str, float] = {"0": _BOTTOM} if 0 in (*errors, limit) else {}
    ends |= {} if all(map(math.isfinite, errors)) else {"∞": _TOP}
    bottom, top = _BOTTOM - _APART * ("0" in ends), _TOP + _APART * ("∞" in ends)

    def height(value: float) -> float:
        if not 0 < value < math.inf:
            return _BOTTOM if value == 0 else _TOP
        return bottom - (bottom - top) * (math.log10(value) - low) / (high - low)

    decades = range(low, high + 1, (high - low) // (5 - len(ends)) + 1)
    return height, ends | {short(10.0**decade): height(10.0**decade) for decade in decades}


def _tolerance_at(y: float) -> Iterator[Markup]:
    yield tag("path", d=f"M{_LEFT} {y:.1f}H{_RIGHT}", class_="nv-limit")
    yield tag("text", "tolerance", x=_LEFT + 4, y=y - 4, class_="nv-faint")


def bars(title: str, x_title: str, ticks: Sequence[str], counts: Sequence[int]) -> Markup:
    total = sum(counts)
    top = math.ceil(5 * max(counts) / total) / 5
    grid = {f"{top * k / 2:.0%}": _BOTTOM - (_BOTTOM - _TOP) * k / 2 for k in range(3)}
    parts, width = [*_frame(title, x_title, ticks, grid)], 0.8 * (_RIGHT - _LEFT) / len(counts)
    for k, count in enumerate(counts):
        height = max((_BOTTOM - _TOP) * count / total / top, 1.5) if count else 0
        place = {"x": _across(k, len(counts)) - width / 2, "y": _BOTTOM - height, "width": width, "height": height}
        parts.append(tag("rect", tag("title", f"{ticks[k]}: {count:,} elements"), class_="nv-bar", **place))
    return svg(title, _WIDTH, _HEIGHT, *parts, kind="plot")


class HeadroomPoint(NamedTuple):
    depth: float
    """The tensor's position in graph order, from 0 at the inputs to 1 at the outputs."""
    node: str
    headroom: float


def headroom(series: Mapping[str, Sequence[HeadroomPoint]]) -> Markup:
    """Plot each tensor's headroom, the factor by which it can grow before float16 overflows, against its depth.

    Where several points share a column, only the one with the least headroom is drawn.
    """
    least = min(point.headroom for points in series.values() for point in points)
    low, right = math.floor(math.log10(min(max(least, 10.0**_LEAST_HEADROOM), 0.5))), _WIDE - 12

    def height(value: float) -> float:
        decade = min(math.log10(max(value, 10.0**low)), _MOST_HEADROOM)
        return _BOTTOM - (_BOTTOM - _TOP) * (decade - low) / (_MOST_HEADROOM - low)

    title, line = "Headroom along the depth", height(1)
    parts = [tag("text", title, x=6, y=16, class_="nv-bold")]
    parts.append(tag("rect", x=_LEFT, y=line, width=right - _LEFT, height=_BOTTOM - line, class_="nv-danger"))
    for decade in (each for each in range(low, _MOST_HEADROOM + 1) if each % 2 == 0):
        y = height(10.0**decade)
        parts.append(tag("path", d=f"M{_LEFT} {y:.1f}H{right}", class_="nv-grid" if decade else "nv-limit"))
        parts.append(tag("text", f"{short(10.0**decade)}×", x=_LEFT - 5, y=y + 4, class_="nv-faint", text_anchor="end"))
    for position, (name, points) in enumerate(series.items()):
        columns = {int(point.depth * _COLUMNS): point for point in sorted(points, key=lambda each: -each.headroom)}
        marks = [
            tag(
                "circle",
                tag("title", f"{node}: {short(value)}×"),
                cx=_LEFT + (right - _LEFT) * depth,
                cy=height(value),
                r=3 if value < 1 else 2.4 if name == "before" else 1.1,
            )
            for depth, node, value in columns.values()
        ]
        parts.append(tag("g", *marks, class_=f"nv-series nv-{name}"))
        if len(series) > 1:
            key = "○ as it is" if name == "before" else "● with the folds"
            parts.append(tag("text", key, x=right - 170 + 72 * position, y=16, class_=f"nv-key nv-{name}"))
    caption = "tensors, from the inputs to the outputs; those in the red band overflow"
    parts.append(tag("text", caption, x=(_LEFT + right) / 2, y=_BOTTOM + 18, class_="nv-faint", text_anchor="middle"))
    return svg(title, _WIDE, _HEIGHT - 14, *parts, kind="plot")


def _across(position: float, count: int) -> float:
    return _LEFT + (_RIGHT - _LEFT) * (position + 0.5) / count


def _frame(title: str, x_title: str, ticks: Sequence[str], grid: Mapping[str, float]) -> Iterator[Markup]:
    yield tag("text", title, x=6, y=16, class_="nv-bold")
    for text, y in grid.items():
        yield tag("path", d=f"M{_LEFT} {y:.1f}H{_RIGHT}", class_="nv-grid")
        yield tag("text", text, x=_LEFT - 5, y=y + 4, class_="nv-faint", text_anchor="end")
    for k in range(0, len(ticks), math.ceil(len(ticks) / _MAX_TICKS)):
        yield tag("text", ticks[k], x=_across(k, len(ticks)), y=_BOTTOM + 15, class_="nv-faint", text_anchor="middle")
    yield tag("text", x_title, x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 32, class_="nv-faint", text_anchor="middle")


def _series(
    name: str,
    ticks: Sequence[str],
    values: Sequence[float],
    height: Callable[[float], float],
    xs: Sequence[float],
    *,
    is_joined: bool = True,
) -> Markup:
    points = list(zip(xs, map(height, values), strict=True))
    marks = (
        [tag("path", d="M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points), class_="nv-line")] if is_joined else []
    )
    for (x, y), tick, value in zip(points, ticks, values, strict=True):
        tip = tag("title", f"{tick}: {short(value)}")
        if math.isfinite(value):
            marks.append(tag("circle", tip, cx=x, cy=y, r=3.5 if len(values) < 30 else 2))
        else:
            marks.append(tag("text", tip, "✕ NaN" if len(values) < 9 else "✕", x=x - 5, y=y + 4, class_="nv-key"))
    return tag("g", *marks, class_=f"nv-series nv-{name}")
