"""One small tensor as a grid of numbers, with labelled axes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, product
from typing import Self

import numpy as np
from markupsafe import Markup

from normviz.files.weights import Array
from normviz.render.lesson.digits import number
from normviz.render.markup import tag
from normviz.render.numbers import shape_text, text_width

MAX_ROWS, MAX_COLUMNS = 9, 12
_LINE, _ROW, _FONT = 13, 18, 11
_COLOURS = 6


@dataclass(frozen=True)
class Grid:
    """A small tensor to draw, with its title, its groups and the cells to outline."""

    title: str
    values: Array
    axis_names: Sequence[str] = ()
    """What each axis stands for, such as "channel", as far as that is known."""
    groups: Array | None = None
    labels: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """For some axes, the label of each row or column, such as its index in the model. The others count from 0."""
    outlined: Array | None = None
    outline: str = "nv-used"
    """The CSS class of an outlined cell."""
    sign: str = ""
    """The sign that is drawn before the grid, such as → or =."""
    digits: int = 3
    down: tuple[int, ...] | None = None
    """The axes that must run down the table, as the rows of a matrix do. By default the figure chooses them."""
    shows_axes: bool = True
    """Whether the head gives the shape and the axes. Loose numbers, and rows with labels in words, need neither."""

    def after(self, sign: str) -> Self:
        return replace(self, sign=sign)

    def using(self, *index: int | slice) -> Self:
        """The same grid with the cells at this index outlined, or without an index its first cell."""
        outlined = np.zeros(self.values.shape, bool)
        outlined[index or (0,) * outlined.ndim] = True
        return replace(self, outlined=outlined)


def as_matrix(array: Array, down: Sequence[int]) -> Array:
    """Reshape an array to a matrix in which the axes `down` run down, and the others across."""
    return np.moveaxis(array, down, range(len(down))).reshape(math.prod(array.shape[axis] for axis in down), -1)


@dataclass(frozen=True)
class Table:
    """The SVG drawing of one grid, with the axes `down` running down. Each group has a colour and a letter."""

    grid: Grid
    down: tuple[int, ...]
    lines: int
    """The number of lines kept free for the names of axes, so that the tables of a figure line up."""

    @cached_property
    def width(self) -> float:
        cells = self._left + len(self._columns) * self._cell + (_LINE if self._letters == "rows" else 0)
        title, *axes = self._head
        return max(cells, text_width(title, _FONT + 2.5), *(text_width(line, _FONT) for line in axes))

    @property
    def top(self) -> float:
        return (self.lines + 2) * _LINE + 2

    @property
    def height(self) -> float:
        return self.top + len(self._rows) * _ROW + (_LINE if self._letters == "columns" else 0)

    def parts(self) -> Iterator[Markup]:
        for line, text in enumerate(self._head):
            yield tag("text", text, y=11 + line * _LINE, class_="nv-index" if line else "nv-title")
        for r, index in enumerate(self._rows):
            yield tag("text", index, x=self._left - 3, y=self.top + r * _ROW + 13, class_="nv-index nv-end")
        for c, index in enumerate(self._columns):
            yield tag("text", index, x=self._left + (c + 0.5) * self._cell, y=self.top - 3, class_="nv-index nv-middle")
        for r, c in np.ndindex(self._texts.shape):
            yield from self._cell_at(r, c)
        if self._groups is not None:
            yield from self._margin(self._groups)

    def _cell_at(self, r: int, c: int) -> Iterator[Markup]:
        x, y, classes = self._left + c * self._cell, self.top + r * _ROW, ["nv-cell"]
        if self._groups is not None:
            classes.append(f"nv-tint-{self._groups[r, c] % _COLOURS}")
        if self.grid.outlined is not None and self._shown(self.grid.outlined)[r, c]:
            classes.append(self.grid.outline)
        yield tag("rect", x=x + 1, y=y + 1, width=self._cell - 2, height=_ROW - 2, rx=3, class_=" ".join(classes))
        yield tag("text", self._texts[r, c], x=x + self._cell - 4, y=y + 13, class_="nv-value nv-end")
        if self._groups is not None and self._letters == "cells":
            yield tag("text", _letter(self._groups[r, c]), x=x + 3, y=y + 13, class_="nv-tag")

    def _margin(self, groups: Array) -> Iterator[Markup]:
        right = self._left + len(self._columns) * self._cell + 3
        for r, group in enumerate(groups[:, 0] if self._letters == "rows" else ()):
            yield tag("text", _letter(group), x=right, y=self.top + r * _ROW + 13, class_="nv-tag")
        for c, group in enumerate(groups[0] if self._letters == "columns" else ()):
            x = self._left + (c + 0.5) * self._cell
            yield tag("text", _letter(group), x=x, y=self.height - 2, class_="nv-tag nv-middle")

    def _shown(self, array: Array) -> Array:
        return as_matrix(array, self.down)[:MAX_ROWS, :MAX_COLUMNS]

    @cached_property
    def _texts(self) -> Array:
        return np.array([[number(value, self.grid.digits) for value in row] for row in self._shown(self.grid.values)])

    @cached_property
    def _groups(self) -> Array | None:
        return None if self.grid.groups is None else self._shown(self.grid.groups)

    @cached_property
    def _letters(self) -> str:
        """Where the groups' letters go: by the "rows", by the "columns" or in the "cells". Empty without groups."""
        if (groups := self._groups) is None:
            return ""
        return "rows" if (groups == groups[:, :1]).all() else "columns" if (groups == groups[:1]).all() else "cells"

    @cached_property
    def _cell(self) -> float:
        longest = max(text_width(text, _FONT) for text in (*self._texts.flat, *self._columns))
        return max(24, longest + 11) + (9 if self._letters == "cells" else 0)

    @cached_property
    def _left(self) -> float:
        return max(text_width(index, _FONT) for index in self._rows) + 4

    @cached_property
    def _across(self) -> list[int]:
        return [axis for axis, size in enumerate(self.grid.values.shape) if size > 1 and axis not in self.down]

    @cached_property
    def _rows(self) -> list[str]:
        return self._indices(self.down, MAX_ROWS)

    @cached_property
    def _columns(self) -> list[str]:
        return self._indices(self._across, MAX_COLUMNS)

    def _indices(self, axes: Sequence[int], most: int) -> list[str]:
        labels = (self.grid.labels.get(axis) or map(str, range(self.grid.values.shape[axis])) for axis in axes)
        return [",".join(index) for index in islice(product(*labels), most)]

    @cached_property
    def _head(self) -> list[str]:
        grid, names = self.grid, dict(enumerate(self.grid.axis_names))
        if not grid.shows_axes:
            return [grid.title]
        title = f"{grid.title}  {shape_text(grid.values.shape)}"
        axes = (
            f"{'↓' if axis in self.down else '→'} axis {axis}: {names.get(axis, '')}".removesuffix(": ")
            for axis in (*self.down, *self._across)
        )
        return [f"{title} (cut off)" if self._texts.size < grid.values.size else title, *axes]


def _letter(group: int) -> str:
    return chr(ord("A") + group % 26)
