"""Numbers, shapes and names, short enough for a card."""

import math
import unicodedata
from collections.abc import Iterable
from functools import cache

from normviz.graph.sizes import Size, split

_EMS = {"ijlI'|": 0.29, " .,:;": 0.33, "ftr-![]()⟨⟩·": 0.41, "csz?_L": 0.56, "×÷+−^≥≤→wM✓✕○⊘": 0.85, "mW@…": 1.0}
"""Widths of characters in DejaVu Sans, the widest of the usual fonts."""


def short(number: float, digits: int = 2) -> str:
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "∞" if number > 0 else "−∞"
    if number == 0:  # of either sign
        return "0"
    if 0.01 <= abs(number) < 1e5:
        return f"{float(f'{number:.{digits}g}'):g}"
    mantissa, exponent = f"{number:.{digits - 1}e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{short(seconds * scale, 3)} {unit}"


def in_bytes(size: float) -> str:
    scale, unit = (
        (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "kB") if size >= 1e3 else (1, "B")
    )
    return f"{short(size / scale, 3)} {unit}"


def in_millions(count: int) -> str:
    return f"{short(count / 1e6, 3)} M" if count >= 1e6 else f"{count:,}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def text_width(text: str, size: float = 12) -> float:
    """Estimate the width of a text in pixels, generously enough for the usual sans-serif fonts. No font is needed."""
    return size * sum(map(_ems, text))


@cache
def _ems(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 1.0
    listed = (width for characters, width in _EMS.items() if character in characters)
    return next(listed, 0.74 if character.isupper() else 0.63)


def shape_text(shape: Iterable[Size] | None) -> str:
    """Write a shape, such as batch×4×(4·height·width).

    A dynamic size goes by the model's name for it, as it does in a refusal.
    """

    def size_text(size: Size) -> str:
        number, unknowns = split(size)
        is_product = len(unknowns) + (number != 1) > 1
        return f"({size})" if is_product else str(size)

    return "unknown shape" if shape is None else "×".join(map(size_text, shape)) or "scalar"


def subscript(number: int) -> str:
    return str(number).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


def power_of_two(exponent: int) -> str:
    return "2" + str(exponent).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
