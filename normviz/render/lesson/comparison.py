"""Show a chain's result beside another result on the same tiny input, and say whether they are the same."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from markupsafe import Markup

from normviz.files.weights import Array
from normviz.render.lesson.digits import number
from normviz.render.lesson.example import Example
from normviz.render.lesson.grids import grid
from normviz.render.lesson.page import aside, numbers, paragraph
from normviz.render.lesson.table import Grid
from normviz.render.numbers import short

VISIBLE = 0.02
"""The relative difference that three digits surely show."""
DIFFERENT = 1e-4
"""The relative difference from which a look-alike's result is shown as different from the op's."""
OUTLINED = "The results differ in the outlined cells."

_SAME = 1e-3
"""The relative difference up to which two results count as the same.

Three digits are shown, and a Cast to float16 keeps about as many.
"""
_SAME_IN_BFLOAT16 = 1e-2


def differing(a: Array, b: Array, tolerance: float) -> Array:
    """A mask of the elements that differ by more than `tolerance` times the largest finite magnitude.

    NaN equals only NaN.
    """
    extent = max(abs(each[np.isfinite(each)]).max(initial=0) for each in (a, b))
    return np.asarray(~np.isclose(a, b, rtol=0, atol=tolerance * extent, equal_nan=True))


def differs(example: Example, other: Array, tolerance: float) -> bool:
    """Whether the chain's result on an example differs from `other`, in its shape or in any element."""
    own = example.value(example.chain.result)
    return own.shape != other.shape or bool(differing(own, other, tolerance).any())


def agrees(example: Example, other: Array) -> bool:
    return not differs(example, other, tolerance_of(example))


def tolerance_of(example: Example) -> float:
    return _SAME_IN_BFLOAT16 if any(made.function == "bfloat16" for made in example.chain.calls) else _SAME


def beside(own: Grid, title: str, other: Array, tolerance: float = DIFFERENT) -> list[Grid]:
    """A grid, and one like it with the values `other`. Each cell in which the two differ is outlined in both.

    They get more digits if that is what it takes to show the difference.
    """
    if own.values.shape != other.shape:
        return [replace(own, title=f"{own.title}, of shape"), Grid(f"{title}, of shape", other, sign="≠")]
    apart = differing(own.values, other, tolerance)
    if apart.any():
        digits = next((n for n in (3, 5) if differing(own.values, other, VISIBLE * 10 ** (3 - n) / 2).any()), 7)
        shows = [number(a, digits) != number(b, digits) for a, b in zip(own.values.flat, other.flat, strict=True)]
        own = replace(own, outlined=apart & np.reshape(shows, other.shape), outline="nv-apart", digits=digits)
    return [own, replace(own, title=title, values=other, sign="≠" if apart.any() else "=")]


def side_by_side(example: Example, title: str, other: Array, tolerance: float = DIFFERENT) -> list[Grid]:
    """The grids of an example's input, of the chain's result on that, and of `other`."""
    own = replace(grid(example, example.chain.result), title="chain", sign="→")
    return [grid(example, example.chain.input), *beside(own, title, other, tolerance)]


def below_the_floor(
    example: Example, floor: float, title: str, expected: Callable[[Example], Array | None]
) -> Iterator[Markup]:
    """Show the results of a chain and of an op on an input of which one group is shorter than the chain's floor.

    Every group of an example is shorter than 50, so a factor of floor / 50 takes it below the floor.
    """
    small = example.on(np.where(example.groups(example.chain.input) == 0, example.x * floor / 50, example.x))
    if (other := expected(small)) is not None:
        yield paragraph(f"In this example group A is {'made that small' if floor else 'all zeros'}. {OUTLINED}")
        yield numbers("Where they differ", side_by_side(small, title, other, tolerance_of(example)))


def same_values(first: Array, second: Array) -> Markup:
    """A tick for two results, with their largest difference. The caller must know that they agree."""
    with np.errstate(invalid="ignore"):
        gap = short(float(np.nan_to_num(abs(first - second)).max()))
    return aside(
        f"✓ The same {second.size} values, computed in both ways. The largest difference is {gap}.", tone="good"
    )
