"""Sums of products of atoms, with float64 arrays as coefficients.

A coefficient is a scalar, or has one dimension for each factor of the normalized tensor.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from normviz.files.weights import Array
from normviz.graph.sizes import Size, split

Monomial = frozenset[tuple[Hashable, float]]
"""A product of atoms, as a set of pairs of an atom and its power. An atom is any hashable symbol."""

ONE: Monomial = frozenset()
_ROUNDING = 1e-10
"""The relative error that the interpreter's own float64 arithmetic may leave."""


def monomial(*pairs: tuple[Hashable, float]) -> Monomial:
    powers: dict[Hashable, float] = {}
    for atom, power in pairs:
        powers[atom] = powers.get(atom, 0) + power
    return frozenset(pair for pair in powers.items() if pair[1])


@dataclass(frozen=True)
class Polynomial:
    """A sum of terms, as a mapping from each monomial to its coefficient."""

    terms: Mapping[Monomial, Array]

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return total([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> "Polynomial":
        return Polynomial({atoms: -coefficient for atoms, coefficient in self.terms.items()})

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return total((monomial(*a, *b), m * n) for a, m in self.terms.items() for b, n in other.terms.items())

    def equals(self, other: "Polynomial") -> bool:
        return not any(coefficient.any() for coefficient in (self - other).terms.values())

    @property
    def scalar(self) -> float | None:
        """The value of the polynomial if it is one plain number, and otherwise None."""
        return uniform(self.terms.get(ONE, np.zeros(()))) if self.terms.keys() <= {ONE} else None


def total(terms: Iterable[tuple[Monomial, Array]]) -> Polynomial:
    """The sum of these terms, with like terms collected.

    A sum counts as zero only if it is tiny beside its own summands, so a tiny epsilon that stands alone is kept.
    """
    sums: dict[Monomial, Array] = {}
    for atoms, coefficient in terms:
        if (earlier := sums.get(atoms)) is None:
            sums[atoms] = coefficient
            continue
        both = earlier + coefficient
        sums[atoms] = np.where(abs(both) <= _ROUNDING * abs(earlier), 0.0, both)
        if earlier.any() and not sums[atoms].any():
            del sums[atoms]
    # Other terms that are zero stay: a gamma of zeros is still a gamma.
    return Polynomial({atoms: c for atoms, c in sums.items() if atoms or c.any()})


def constant(value: ArrayLike) -> Polynomial:
    return Polynomial({ONE: np.asarray(value, np.float64)})


def atom(name: Hashable, power: float = 1) -> Polynomial:
    return Polynomial({monomial((name, power)): np.ones(())})


def of_size(size: Size, power: float = 1) -> Polynomial:
    number, unknowns = split(size)
    return Polynomial({monomial(*((unknown, power) for unknown in unknowns)): np.asarray(float(number) ** power)})


def uniform(coefficient: Array) -> float | None:
    """The one value that all elements of a coefficient have, or None if they differ."""
    first = float(coefficient.flat[0])
    return first if coefficient.size == 1 or (coefficient == first).all() else None
