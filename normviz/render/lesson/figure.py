"""Draw small tensors side by side, with their axes arranged so that the figure is low."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from normviz.render.lesson.table import MAX_COLUMNS, MAX_ROWS, Grid, Table, as_matrix
from normviz.render.markup import stylesheet, svg, tag

_WIDTH, _GAP, _SIGN = 750, 10, 20
_LOW = 200
"""The height up to which a figure wraps rather than have its grids turned, which would confuse from page to page."""
_COLUMNS = (MAX_COLUMNS, 6, 4, 3)


def figure(label: str, grids: Sequence[Grid]) -> Markup:
    options = [_GridPlaces.of(grids, columns) for columns in _COLUMNS]
    chosen = next((each for each in options if each.fits), min(options, key=lambda each: each.height))
    parts = []
    for table, x, y in chosen.places:
        if table.grid.sign:
            parts.append(tag("text", table.grid.sign, x=x - _SIGN, y=y + table.top + 14, class_="nv-sign"))
        parts.append(tag("g", *table.parts(), transform=f"translate({x:.0f} {y:.0f})"))
    return svg(
        label, chosen.width + 2, chosen.height + 2, tag("style", stylesheet("lesson-grids")), *parts, kind="numbers"
    )


@dataclass(frozen=True)
class _GridPlaces:
    """The position of each table in a figure, and the figure's size."""

    places: list[tuple[Table, float, float]]
    width: float
    height: float

    @classmethod
    def of(cls, grids: Sequence[Grid], columns: int) -> "_GridPlaces":
        """Place the grids from left to right and wrap where a line is full. Each prefers at most `columns` columns."""
        lines = max(sum(size > 1 for size in grid.values.shape) * grid.shows_axes for grid in grids)
        places, x, y, width, height = [], 0.0, 0.0, 0.0, 0.0
        for grid in grids:
            table, lead = Table(grid, _down(grid, grids, columns), lines), _SIGN if grid.sign else 0
            if x and x + lead + table.width > _WIDTH:
                x, y = 0, height + _GAP
            places.append((table, x + lead, y))
            width, height = max(width, x + lead + table.width), max(height, y + table.height)
            x += lead + table.width + _GAP
        return cls(places, width, height)

    @property
    def fits(self) -> bool:
        return self.height <= _LOW or not any(y for _, _, y in self.places)


def _down(grid: Grid, grids: Sequence[Grid], columns: int) -> tuple[int, ...]:
    """The axes of a grid that run down its table, while the others run across.

    Unless the grid names them, an operand is arranged like the largest tensor that it broadcasts against.
    """
    shape = grid.values.shape

    def covers(other: Grid) -> bool:
        sizes = zip(shape[::-1], other.values.shape[::-1], strict=False)
        return other.values.ndim >= len(shape) and all(own in (1, size) for own, size in sizes)

    largest = grid if grid.down is not None else max(filter(covers, grids), key=lambda each: each.values.size)
    axes = (axis + len(shape) - largest.values.ndim for axis in _best_turn(largest, columns))
    return tuple(axis for axis in axes if axis >= 0 and shape[axis] > 1)


def _best_turn(grid: Grid, most_columns: int) -> list[int]:
    if grid.down is not None:
        return list(grid.down)
    axes = [axis for axis, size in enumerate(grid.values.shape) if size > 1]
    cuts = range(len(axes) + 1)
    options = [*(axes[:k] for k in cuts), *(axes[k:] for k in cuts), *([axis] for axis in axes)]

    def drawbacks(down: list[int]) -> tuple[bool, bool, bool, float]:
        rows, columns = as_matrix(grid.values, down).shape
        groups = None if grid.groups is None else as_matrix(grid.groups, down)
        is_cut_off = rows > MAX_ROWS or columns > MAX_COLUMNS
        mixes_groups_in_a_row = groups is not None and bool((groups != groups[:, :1]).any())
        return is_cut_off, columns > most_columns, mixes_groups_in_a_row, max(2 * rows, columns)

    return min(options, key=drawbacks)
