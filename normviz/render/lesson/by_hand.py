"""The line "By hand", which works out one number of a page so that a calculator gives the same result."""

import operator
from collections.abc import Callable, Iterable
from decimal import Context, Decimal, localcontext
from functools import reduce

import numpy as np
from markupsafe import Markup

from normviz.render.lesson.arithmetic import elementwise
from normviz.render.lesson.digits import number, rounded
from normviz.render.lesson.formula import Call, Expression, call, written
from normviz.render.lesson.page import paragraph

_DIGITS = 4
"""The digits of a result, and the fewest of an operand. That is one more than the grids show."""
_MOST_DIGITS = 9
_ALL_DIGITS = 17
_CALCULATOR = Context(prec=60, traps=[])
_IN_DECIMAL: dict[str, Callable[[Decimal, Decimal], Decimal]] = {
    "+": operator.add,
    "−": operator.sub,
    "·": operator.mul,
    "/": operator.truediv,
}


def by_hand(working: Expression) -> Markup:
    """Write out a formula whose leaves are all numbers, and its result.

    The result is computed from the operands as they are printed. Those get as many digits as it takes for that result
    to be the one that the unrounded operands give.
    """
    true = _shown(_calculated(working, _ALL_DIGITS))
    results = {digits: _calculated(working, digits) for digits in range(_DIGITS, _MOST_DIGITS + 1)}
    digits = min(results, key=lambda digits: np.nan_to_num(abs(_shown(results[digits]) - true)))
    text = written(working, lambda part: number(part, digits) if isinstance(part, float) else None)
    result = results[digits]
    sign = "=" if result == rounded(float(result), _DIGITS) else "≈"
    return paragraph(
        f"By hand, with the outlined cells: {text} {sign} {number(float(result), _DIGITS)}", style="nv-worked"
    )


def dot(first: Iterable[float], second: Iterable[float]) -> Call:
    """The formula of the dot product of two rows of numbers."""
    return call("+", *(call("·", a, b) for a, b in zip(first, second, strict=True)))


def _shown(result: Decimal) -> float:
    return float(rounded(float(result), _DIGITS))


def _calculated(working: Expression, digits: int) -> Decimal:
    """What a calculator gives for a formula if each of its numbers is typed with `digits` digits."""
    if not isinstance(working, Call):
        assert isinstance(working, float)
        return rounded(working, digits)
    operands = [_calculated(operand, digits) for operand in working.operands]
    with localcontext(_CALCULATOR), np.errstate(all="ignore"):
        if working.function in _IN_DECIMAL:
            return reduce(_IN_DECIMAL[working.function], operands)
        return Decimal(f"{elementwise(working, [np.asarray(float(each)) for each in operands]):.15g}")
