"""Round and write the numbers of a lesson, as one would on paper."""

import math
from decimal import ROUND_HALF_UP, Context, Decimal

_SMALL, _LARGE = 1e-3, 1e5
"""The range of magnitudes that are written without an exponent."""
_STORED = 1e-7
"""The relative error with which float32 stores a short decimal such as 0.3."""


def rounded(value: float, digits: int) -> Decimal:
    """A value with `digits` digits, where a 5 is rounded away from zero. A number below 100,000 keeps its units.

    The 0 before the point counts as a digit, so that the numbers in a grid are about equally wide.
    """
    exact, size = Decimal(repr(float(value))), abs(float(value))
    if size < _LARGE:
        digits = max(digits - (_SMALL <= size < 1), exact.adjusted() + 1)
    return Context(digits, ROUND_HALF_UP).plus(exact)


def number(value: float, digits: int = 3) -> str:
    """Write a value as `rounded` gives it. Trailing zeros stay if it was rounded, so 0.999 is "1.0" and 1 is "1"."""
    sign = "−" if value < 0 else ""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else f"{sign}∞"
    size = rounded(abs(value), digits)
    size = size.normalize() if _is_exact(value, digits) else size
    return sign + (f"{size:f}" if not size or _SMALL <= float(size) < _LARGE else f"{size:e}".replace("e+", "e"))


def equal_to(value: float, digits: int) -> str:
    """A value after its sign of equality, such as "= 0.5" or "≈ 1.414"."""
    return f"{'=' if _is_exact(value, digits) else '≈'} {number(value, digits)}"


def _is_exact(value: float, digits: int) -> bool:
    return math.isclose(rounded(value, digits), value, rel_tol=_STORED)
