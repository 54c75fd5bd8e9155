"""Compare the result of a chain's steps with the result that the fold's definition gives on the same tiny input."""

import numpy as np
from markupsafe import Markup

from normviz.files.weights import Array
from normviz.render.lesson.example import Example
from normviz.render.lesson.grids import differing, side_by_side
from normviz.render.lesson.page import numbers, paragraph
from normviz.render.lesson.table import number

_SAME = 1e-3
"""The relative difference up to which two results count as the same.

Three digits are shown, and a Cast to float16 keeps about as many.
"""
_SAME_IN_BFLOAT16 = 1e-2


def agrees(example: Example, other: Array) -> bool:
    own = example.value(example.chain.result)
    return own.shape == other.shape and not differing(own, other, tolerance_of(example)).any()


def agreement(example: Example, other: Array, title: str) -> list[Markup]:
    """Show the chain's result beside `other`, with a tick and their largest difference.

    The caller must have checked that the two agree.
    """
    with np.errstate(invalid="ignore"):
        gap = number(float(np.nan_to_num(abs(example.value(example.chain.result) - other)).max()), 2)
    verdict = f"✓ The same {other.size} values, from the definition alone. The largest difference is {gap}."
    grids = side_by_side(example, other, title, tolerance_of(example))
    return [numbers("The chain and the form", grids), paragraph(verdict, style="nv-aside nv-good")]


def tolerance_of(example: Example) -> float:
    return _SAME_IN_BFLOAT16 if any(made.function == "bfloat16" for made in example.chain.calls) else _SAME
