"""Sizes of axes: whole numbers, or products with unknowns.

A sum such as H + 2 is an unknown too, which knows its terms. Equal sums are the same unknown, so H + 2 − 2 is H again.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import NamedTuple
from weakref import WeakValueDictionary

_MAX_UNKNOWNS = 32
_SUM = -1
_serials = itertools.count()


class SizeTerm(NamedTuple):
    """One term of a sum of sizes: a coefficient times a product of unknowns."""

    unknowns: tuple[Unknown, ...]
    coefficient: int


@dataclass(frozen=True, order=True)
class Unknown:
    """A size that is known only at run time. Two are equal only if they have the same source, whatever their labels."""

    serial: int
    label: str = field(compare=False)
    terms: tuple[SizeTerm, ...] = ()
    """The terms, if this unknown stands for a sum such as H + 2. Otherwise it is empty."""
    least: int = field(default=0, compare=False)
    """A lower bound on the size: 1 for an axis of an input, and otherwise 0, since an inner tensor may be empty."""
    covers: frozenset[Size] = field(default=frozenset(), compare=False)
    """The sizes that were broadcast together to make this one. None of them is the result of broadcasting itself.

    Each of them is 1 or equal to this size, so broadcasting with one of them again changes nothing.
    """
    limit: Size | None = field(default=None, compare=False)
    """A size n, if this size is min(n, k) for some positive k, as is the length of the first n rows of a table."""

    @property
    def is_positive(self) -> bool:
        """Whether this is at least 1 when no tensor is empty. An axis is, but a difference of sizes may not be."""
        grows = all(c > 0 and all(u.is_positive for u in unknowns) for unknowns, c in self.terms if unknowns)
        return not self.terms or (grows and sum(term.coefficient for term in self.terms) > 0)


@dataclass(frozen=True)
class Symbolic:
    """A positive whole number times one or more unknowns."""

    coefficient: int
    unknowns: tuple[Unknown, ...]

    def __str__(self) -> str:
        return _spelt(SizeTerm(self.unknowns, self.coefficient))


Size = int | Symbolic
Shape = tuple[Size, ...]

_broadcasts: WeakValueDictionary[frozenset[Size], Symbolic] = WeakValueDictionary()
"""The result of broadcasting each set of sizes, so that the same sizes give the same unknown wherever they meet."""


def fresh(label: str = "?", least: int = 0) -> Symbolic:
    """A size that equals no other."""
    return Symbolic(1, (Unknown(next(_serials), label, least=least),))


def at_most(limit: Size) -> Symbolic:
    """A size that equals no other, and is the smaller of `limit` and some positive number."""
    return Symbolic(1, (Unknown(next(_serials), "?", limit=limit),))


def split(size: Size) -> tuple[int, tuple[Unknown, ...]]:
    """A size's whole number and its unknown factors, of which a plain integer has none."""
    return (size, ()) if isinstance(size, int) else (size.coefficient, size.unknowns)


def is_positive(size: Size, axes: Shape = ()) -> bool:
    """Whether `size` is at least 1, provided that no tensor is empty.

    `axes` is the shape of some tensor, so each factor that occurs in it is known to be positive.
    """
    number, unknowns = split(size)
    return number > 0 and all(u.is_positive or any(u in split(axis)[1] for axis in axes) for u in unknowns)


def as_axis(size: Size | None) -> Size:
    """`size` if it can serve as the size of an axis, and otherwise a new unknown.

    No factor of an axis may be negative, and in a product of two differences both could be.
    """
    if size is None or split(size)[0] < 0 or sum(not unknown.is_positive for unknown in split(size)[1]) > 1:
        return fresh()
    return size


def is_at_most(low: Size, high: Size) -> bool:
    """Whether `low` is provably at most `high`, even where an inner tensor is empty."""

    def least(unknowns: tuple[Unknown, ...], coefficient: int) -> float:
        factors = [sum(least(*term) for term in u.terms) if u.terms else u.least for u in unknowns]
        return -math.inf if factors and min(coefficient, *factors) < 0 else coefficient * math.prod(factors)

    gap = total(high, less=low)
    return gap is not None and least(split(gap)[1], split(gap)[0]) >= 0


def sources(sizes: Iterable[Size]) -> list[Unknown]:
    """The unknowns that the sizes are made of, with each sum broken down into the unknowns of its terms."""
    return [source for size in sizes for source in _sources(split(size)[1])]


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
    """The quotient of two sizes, or None unless the division is exact for every value of the unknowns."""
    (a, above), (b, below) = split(dividend), split(divisor)
    left = list(above)
    for unknown in below:
        if unknown not in left:
            return None
        left.remove(unknown)
    return None if b <= 0 or a % b else _join(a // b, left)


def declared_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The quotient of two sizes, on the assumption that input axes of one name have one size.

    The result is a plain number if all names cancel, a new unknown if just one name remains, and otherwise None.
    """
    (a, above), (b, below) = split(dividend), split(divisor)
    names, others = (Counter(map(_declared_name, unknowns)) for unknowns in (above, below))
    if b <= 0 or a % b or not others <= names:
        return None
    match list((names - others).elements()):
        case []:
            return a // b
        case [str(name)] if a == b:
            return fresh(name)
    return None


def _declared_name(unknown: Unknown) -> str | Unknown:
    """The name that the model's inputs declare for a size, or the unknown itself if it has no such name.

    A size that results from broadcasting has a name if all the sizes that were broadcast have the same one.
    """
    if not unknown.covers:
        return unknown.label if unknown.label.isidentifier() else unknown
    parts = ((only.limit or size if (only := _only_unknown(size)) else size) for size in unknown.covers)
    names = {_declared_name(only) if (only := _only_unknown(size)) else unknown for size in parts}
    return names.pop() if len(names) == 1 else unknown


def total(*sizes: Size, less: Size = 0) -> Size | None:
    """The sum of `sizes` minus `less`, with the common factor taken out: N·H + N + N·H + N is 2·N·(H + 1).

    The result is None if it has too many unknowns to track, or is a negative multiple of unknowns.
    """
    collected: Counter[tuple[Unknown, ...]] = Counter()
    for sign, size in (*((1, size) for size in sizes), (-1, less)):
        for unknowns, coefficient in _multiplied_out(size):
            collected[unknowns] += sign * coefficient
    terms = [SizeTerm(*pair) for pair in collected.items() if pair[1]]
    if not any(term.unknowns for term in terms):
        return collected[()]
    if sum(len(_sources(term.unknowns)) for term in terms) > _MAX_UNKNOWNS:
        return None
    if len(terms) == 1:
        return _join(terms[0].coefficient, terms[0].unknowns) if terms[0].coefficient > 0 else None
    number = math.gcd(*(term.coefficient for term in terms))
    common = reduce(and_, (Counter(term.unknowns) for term in terms))
    rest = [SizeTerm(tuple(sorted((Counter(unknowns) - common).elements())), c // number) for unknowns, c in terms]
    return _join(number, [*common.elements(), _sum_of(rest)])


def broadcast(*shapes: Shape | None) -> Shape | None:
    known = [shape[::-1] for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result: list[Size] = []
    for column in itertools.zip_longest(*known, fillvalue=1):
        result.append(_common(set(column) - {1} or {1}))
    return tuple(result[::-1])


def matrix_product(a: Shape | None, b: Shape | None) -> Shape | None:
    """The shape of the result of a MatMul."""
    if not a or not b or (batch := broadcast(a[:-2], b[:-2])) is None:
        return None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _common(sizes: set[Size]) -> Size:
    """The size that results from broadcasting these sizes together.

    An unknown size must equal a known one or be 1. Of two unknown sizes, either may be the 1.
    """
    if len(sizes) == 1:
        return sizes.pop()
    if known := [size for size in sizes if isinstance(size, int)]:
        return known[0]
    if multiples := [size for size in sizes if split(size)[0] > 1]:  # Such a size is never 1.
        return min(multiples, key=split)
    every = frozenset().union(*map(covered_by, sizes))
    every -= {size for size in every if (only := _only_unknown(size)) and only.limit in every}
    if len(every) == 1 or len(every) > _MAX_UNKNOWNS:
        return next(iter(every)) if len(every) == 1 else fresh()
    least = int(all(is_at_most(1, size) for size in every))
    return _broadcasts.setdefault(every, Symbolic(1, (Unknown(next(_serials), "?", least=least, covers=every),)))


def covered_by(size: Size) -> frozenset[Size]:
    """The sizes that were broadcast together to make this one, or else the size itself."""
    only = _only_unknown(size)
    return (only and only.covers) or frozenset([size])


def absorbs(size: Size, other: Size) -> bool:
    """Whether broadcasting an axis of `size` with one of `other` provably leaves it as it is."""
    return split(size)[0] > 1 or broadcast((size,), (other,)) == (size,)


def _only_unknown(size: Size) -> Unknown | None:
    number, unknowns = split(size)
    return unknowns[0] if number == 1 and len(unknowns) == 1 else None


def static(shape: Iterable[Size] | None) -> tuple[int, ...] | None:
    """The shape as plain integers, or None if any of its sizes is not known."""
    if shape is None:
        return None
    sizes = tuple(shape)
    known = tuple(size for size in sizes if isinstance(size, int))
    return known if len(known) == len(sizes) else None


def cannot_be_equal(a: Sequence[Size | None] | None, b: Sequence[Size | None] | None) -> bool:
    """Whether two shapes differ in rank, or in a size that both give as a number. None stands for anything."""
    if a is None or b is None:
        return False
    sizes = zip(a, b, strict=False)
    return len(a) != len(b) or any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in sizes)


def are_permuted(a: Shape | None, b: Shape | None) -> bool:
    """Whether two shapes have the same sizes in a different order. All dynamic sizes count as one size here."""
    first, second = ([size if isinstance(size, int) else 0 for size in shape or ()] for shape in (a, b))
    return first != second and sorted(first) == sorted(second)


def bind(size: Size, values: Mapping[Unknown, int]) -> int:
    """The value of a size in one run, given the values of the unknowns that `sources` lists for it."""

    def of_term(unknowns: tuple[Unknown, ...], coefficient: int) -> int:
        factors = (sum(of_term(*term) for term in u.terms) if u.terms else values[u] for u in unknowns)
        return coefficient * math.prod(factors)

    number, unknowns = split(size)
    return of_term(unknowns, number)


def describe(shape: Iterable[Size]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _join(coefficient: int, unknowns: Iterable[Unknown]) -> Size:
    ordered = tuple(sorted(unknowns))
    if len(ordered) > _MAX_UNKNOWNS or coefficient >= 2**63:
        return fresh()  # No real tensor has such a size, and squaring it again and again would never end.
    return Symbolic(coefficient, ordered) if ordered and coefficient else coefficient


def _sources(unknowns: Iterable[Unknown]) -> list[Unknown]:
    nested = ([s for term in u.terms for s in _sources(term.unknowns)] if u.terms else [u] for u in unknowns)
    return list(itertools.chain.from_iterable(nested))


def _multiplied_out(size: Size) -> Iterator[SizeTerm]:
    """The terms of a size, with the sum among its factors multiplied out.

    A product of several sums stays one term, since its factors could not be found again.
    """
    number, unknowns = split(size)
    sums, others = [u for u in unknowns if u.terms], [u for u in unknowns if not u.terms]
    if len(sums) != 1:
        yield SizeTerm(unknowns, number)
        return
    for inner, coefficient in sums[0].terms:
        yield SizeTerm(tuple(sorted([*others, *inner])), number * coefficient)


def _sum_of(terms: list[SizeTerm]) -> Unknown:
    ordered = sorted(terms, key=lambda term: (term.coefficient < 0, not term.unknowns, term))
    label = " + ".join(map(_spelt, ordered)).replace("+ -", "− ")
    return Unknown(_SUM, f"({label})", tuple(ordered))


def _spelt(term: SizeTerm) -> str:
    factors = [unknown.label for unknown in term.unknowns]
    if abs(term.coefficient) != 1 or not factors:
        factors.insert(0, str(abs(term.coefficient)))
    return ("-" if term.coefficient < 0 else "") + "·".join(factors)
