"""Numbers, shapes and names, short enough for a card."""

import math
import unicodedata
from collections.abc import Iterable

from normviz.graph.sizes import Shape, Size, Unknown, split

_SPATIAL = {1: "L", 2: "HW", 3: "DHW"}


def short(number: float, digits: int = 2) -> str:
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "∞" if number > 0 else "−∞"
    if number == 0 or 0.01 <= abs(number) < 1e5:
        return f"{float(f'{number:.{digits}g}'):g}"
    mantissa, exponent = f"{number:.{digits - 1}e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{short(seconds * scale, 3)} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def text_width(text: str, size: float = 12) -> float:
    """An upper estimate in pixels that holds for the usual sans-serif fonts, so that layout needs no font."""

    def ems(character: str) -> float:
        if unicodedata.east_asian_width(character) in "WF" or character in "mwMW@…":
            return 1.0
        return 0.36 if character in " .,:;'|!ijltf[]()" else 0.72 if character.isupper() or character == "×" else 0.63

    return size * sum(map(ems, text))


def shape_text(shape: Iterable[Size] | None) -> str:
    """Such as batch×4×(4·height·width). A dynamic size goes by the model's name for it, as it does in a refusal."""

    def size_text(size: Size) -> str:
        number, unknowns = split(size)
        is_product = len(unknowns) + (number != 1) > 1
        return f"({size})" if is_product else str(size)

    return "unknown shape" if shape is None else "×".join(map(size_text, shape)) or "scalar"


class ShapeWriter:
    """Writes shapes as N×512×H×W, with letters for the dynamic sizes of one tensor."""

    def __init__(self, reference: Shape | None) -> None:
        first, *rest = [split(size)[1] for size in reference or (1,)]
        others = [unknown for unknown in dict.fromkeys(u for axis in rest for u in axis) if unknown not in first]
        self._letters: dict[Unknown, str] = dict(zip(first, "NM", strict=False))
        self._letters |= zip(others, _SPATIAL.get(len(others), "abcdefgh"), strict=False)

    def __call__(self, shape: Iterable[Size] | None) -> str:
        return "?" if shape is None else "×".join(map(self._size, shape)) or "scalar"

    def _size(self, size: Size) -> str:
        number, unknowns = split(size)
        if any(unknown not in self._letters for unknown in unknowns):
            return "?"
        parts = [self._letters[unknown] for unknown in unknowns]
        if number != 1 or not parts:
            parts.insert(0, str(number))
        return parts[0] if len(parts) == 1 else f"({'·'.join(parts)})"
