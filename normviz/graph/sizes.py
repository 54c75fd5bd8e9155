"""Sizes of axes: whole numbers, or products with unknowns that are each at least 1."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

_MAX_UNKNOWNS = 32
_serials = itertools.count()


@dataclass(frozen=True, order=True)
class Unknown:
    """One run-time size. Two are equal only if they have one source; the label is for people."""

    serial: int
    label: str = field(compare=False)


@dataclass(frozen=True)
class Symbolic:
    """A positive whole number times one or more unknowns."""

    coefficient: int
    unknowns: tuple[Unknown, ...]

    def __str__(self) -> str:
        unknowns = "·".join(unknown.label for unknown in self.unknowns)
        return unknowns if self.coefficient == 1 else f"{self.coefficient}·{unknowns}"


Size = int | Symbolic
Shape = tuple[Size, ...]


def fresh(label: str = "?") -> Symbolic:
    """A size that equals no other."""
    return Symbolic(1, (Unknown(next(_serials), label),))


def split(size: Size) -> tuple[int, tuple[Unknown, ...]]:
    return (size, ()) if isinstance(size, int) else (size.coefficient, size.unknowns)


def product(sizes: Iterable[Size]) -> Size:
    number, unknowns = 1, list[Unknown]()
    for size in sizes:
        if isinstance(size, int):
            number *= size
        else:
            number *= size.coefficient
            unknowns += size.unknowns
    return _join(number, unknowns)


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """None unless the division is exact for every value of the unknowns."""
    (a, above), (b, below) = split(dividend), split(divisor)
    left = list(above)
    for unknown in below:
        if unknown not in left:
            return None
        left.remove(unknown)
    return None if b <= 0 or a % b else _join(a // b, left)


def static(shape: Iterable[Size] | None) -> tuple[int, ...] | None:
    """The shape if all of it is known."""
    if shape is None:
        return None
    sizes = tuple(shape)
    known = tuple(size for size in sizes if isinstance(size, int))
    return known if len(known) == len(sizes) else None


def bind(size: Size, values: Mapping[Unknown, int]) -> int:
    """The size in one run."""
    number, unknowns = split(size)
    return number * math.prod(values[unknown] for unknown in unknowns)


def describe(shape: Iterable[Size]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _join(coefficient: int, unknowns: Iterable[Unknown]) -> Size:
    ordered = tuple(sorted(unknowns))
    if len(ordered) > _MAX_UNKNOWNS or coefficient >= 2**63:
        return fresh()  # No real tensor has such a size, and squaring it again and again would never end.
    return Symbolic(coefficient, ordered) if ordered and coefficient else coefficient
