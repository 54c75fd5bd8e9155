"""The grids of one example, with the groups and the roles of the axes filled in."""

from dataclasses import replace

import numpy as np

from normviz.files.weights import Array
from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import Operand, Step
from normviz.render.lesson.table import Grid, number

VISIBLE = 0.02
"""The relative difference that three digits surely show."""


def grid(example: Example, part: Step | Operand, sign: str = "") -> Grid:
    names = example.chain.lesson.axis_names(example, part)
    return Grid(part.symbol, example.value(part), names, example.groups(part), sign=sign)


def side_by_side(example: Example, other: Array, title: str, tolerance: float) -> list[Grid]:
    """The grids of the input, the chain's result and `other`, with a frame on each cell where the last two differ."""
    own = replace(grid(example, example.chain.result, "→"), title="chain", frame="nv-apart")
    if own.values.shape != other.shape:
        return [grid(example, example.chain.input), own, Grid(title, other, sign="≠")]
    differs = differing(own.values, other, tolerance)
    digits = 5 if differs.any() and not differing(own.values, other, VISIBLE).any() else 3
    shows = [number(a, digits) != number(b, digits) for a, b in zip(own.values.flat, other.flat, strict=True)]
    own = replace(own, framed=differs & np.reshape(shows, other.shape), digits=digits)
    theirs = replace(own, title=title, values=other, sign="≠" if differs.any() else "=")
    return [grid(example, example.chain.input), own, theirs]


def differing(a: Array, b: Array, tolerance: float) -> Array:
    """A mask of the elements that differ by more than `tolerance` times the largest finite magnitude.

    NaN equals only NaN.
    """
    extent = max(abs(each[np.isfinite(each)]).max(initial=0) for each in (a, b))
    return np.asarray(~np.isclose(a, b, rtol=0, atol=tolerance * extent, equal_nan=True))
