"""Means, roots and floors of polynomials in one tensor X.

With M the mean of X over a group and Q the mean of its square, every spelling of a norm expands to

    y = A·X·R + B·M·R + C        R = (Q − c·M² + ε)^(−1/2)

It is centred if c = 1 and B = −A, and a root mean square if c = 0 and B = 0.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from normviz.families.norms.codes import NormCode
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.graph.layout import Axis, Group, size_of
from normviz.graph.polynomial import (
    ONE,
    Monomial,
    Polynomial,
    atom,
    constant,
    monomial,
    of_size,
    total,
    uniform,
)
from normviz.graph.sizes import Unknown
from normviz.rewrite.reasons import not_constant
from normviz.rewrite.refusal import Refusal

X, SQUARE, MAGNITUDE = "x", "x²", "|x|"
_MOMENT_OF = {
    monomial((X, 1)): X,
    monomial((X, 2)): SQUARE,
    monomial((MAGNITUDE, 1)): MAGNITUDE,
    monomial((MAGNITUDE, 2)): SQUARE,
}
_MAX_POWER = 4


@dataclass(frozen=True)
class Moment:
    """The mean of x, x² or |x| over a group."""

    of: str
    group: Group


@dataclass(frozen=True)
class Spread:
    """A statistic that a norm divides by, kept as one atom: Q − M² + ε, or Q + ε, or the mean of |x|."""

    group: Group
    centred: bool = False
    epsilon: float = 0.0
    absolute: bool = False
    floor: float = 0.0
    """The lower bound on an L1 or L2 norm or, if `floor_is_added`, the number that is added to that norm."""
    floor_is_added: bool = False

    @property
    def is_lp(self) -> bool:
        """Whether the spread can belong only to an L1 or L2 norm, since it has a floor or is a mean of |x|."""
        return bool(self.floor) or self.absolute

    @property
    def degree(self) -> float:
        """The power of the spread that grows in proportion to x: 1 for a mean of |x|, and ½ for a mean of squares."""
        return 1 if self.absolute else 0.5


@dataclass(frozen=True)
class Weight:
    """A tensor whose values are not known, and the factors that its elements run along, in order."""

    name: str
    factors: Axis


@dataclass(frozen=True)
class Normalized:
    """A polynomial read as a norm: scale · (X − M) · R + bias, without M if the spread is not centred."""

    spread: Spread
    scale: Polynomial
    bias: Polynomial

    @property
    def length(self) -> float | None:
        """The constant c, if the norm is best read as c · x / ‖x‖, and otherwise None.

        An L2 norm without a floor is also an RMS norm, and is read as that unless c is 1.
        """
        spread = self.spread
        if spread.centred or spread.epsilon or self.bias.terms:
            return None
        length = (self.scale * of_size(size_of(spread.group), spread.degree)).scalar
        if length is not None and math.isclose(length, 1, rel_tol=1e-9):
            return 1.0
        return length if spread.is_lp else None


def mean(value: Polynomial, group: Group, factors: Axis, node: Node) -> Polynomial:
    """The mean of a polynomial over a group. Raises a `Refusal` if no norm takes such a mean.

    `factors` names the dimensions of the coefficients.
    """
    terms: list[tuple[Monomial, Array]] = []
    for atoms, coefficient in value.terms.items():
        fixed = frozenset(pair for pair in atoms if not _varies(pair[0], group))
        moving = dict(atoms - fixed)
        if group & varying(coefficient, factors) or any(isinstance(a, Weight) for a in moving):
            raise Refusal(
                NormCode.STATISTIC, node, f"{node} gives the elements unequal weights; a norm counts all alike."
            )
        if not moving:
            terms.append((atoms, coefficient))
        elif of := _MOMENT_OF.get(atoms - fixed):
            terms.append((monomial(*fixed, (Moment(of, group), 1)), coefficient))
        elif list(moving.values()) == [1] and isinstance(earlier := next(iter(moving)), Moment):
            terms.append((monomial(*fixed, (Moment(earlier.of, earlier.group | group), 1)), coefficient))
        elif any(isinstance(a, Moment) for a in moving):
            raise _axes_differ(node)
        else:
            power = f"power {moving.get(X, 0) + moving.get(MAGNITUDE, 0):g}"
            raise Refusal(
                NormCode.STATISTIC, node, f"{node} averages the input to the {power}; a variance takes power 2."
            )
    return total(terms)


def varying(coefficient: Array, factors: Axis) -> set[object]:
    """The factors along which a coefficient changes."""
    return {
        factor
        for dim, factor in enumerate(factors[: coefficient.ndim])
        if coefficient.shape[dim] > 1 and (coefficient != coefficient.take([0], dim)).any()
    }


def magnitude(value: Polynomial, node: Node) -> Polynomial:
    if value.terms.keys() != {monomial((X, 1))}:
        raise Refusal(NormCode.STATISTIC, node, f"{node} takes the magnitude of something other than the input.")
    return Polynomial({monomial((MAGNITUDE, 1)): abs(value.terms[monomial((X, 1))])})


def power(value: Polynomial, exponent: float, node: Node) -> Polynomial:
    if exponent in range(1, _MAX_POWER + 1):
        return value if exponent == 1 else value * power(value, exponent - 1, node)
    if not _is_invertible(value):
        value = _as_spread(value, node)
    ((atoms, coefficient),) = value.terms.items()
    with np.errstate(divide="ignore", invalid="ignore"):
        raised = np.asarray(coefficient**exponent)
    if not np.isfinite(raised).all():
        raise Refusal(NormCode.STATISTIC, node, f"{node} divides by zero or takes the root of a negative number.")
    return Polynomial({monomial(*((a, p * exponent) for a, p in atoms)): raised})


def at_least(value: Polynomial, floor: float, node: Node) -> Polynomial:
    """The polynomial max(value, floor), for a value that is a variance, a standard deviation or a norm."""
    spread = value if _is_invertible(value) else _as_spread(value, node)
    if floor <= 0 and all((coefficient >= 0).all() for coefficient in spread.terms.values()):
        return value  # The floor only guards against rounding, since the exact value is never negative.
    if (floored := _with_floor(spread, floor, added=False)) is None:
        reason = f"{node} keeps the spread above {floor:.3g}, whereas the native op adds its epsilon to the variance."
        raise Refusal(NormCode.FLOOR, node, reason)
    return floored


def normalized(value: Polynomial, node: Node) -> Normalized | None:
    """Read the polynomial as a norm. The result is None if it does not yet divide X by a spread.

    For example, w·X·R − w·M·R + b has the scale w, the shift −w and the bias b.
    """
    parts = _by_inner_atoms(value)
    atoms = [pair for inner in parts for pair in inner]
    spread = next((name for name, power in atoms if isinstance(name, Spread) and power < 0), None)
    if spread is None or not any(name == X for name, _ in atoms):
        return None
    root = (spread, -spread.degree)
    scaled, shifted = monomial((X, 1), root), monomial((Moment(X, spread.group), 1), root)
    strays = [name for inner in parts.keys() - {scaled, shifted, ONE} for name, _ in inner]
    if any(isinstance(name, Moment) and name.group != spread.group for name in strays):
        raise _axes_differ(node)
    if strays or scaled not in parts:
        raise Refusal(
            NormCode.NUMERATOR, node, f"{node} does not give the input divided by its spread, scaled and shifted."
        )
    scale, shift, bias = (total(parts.get(inner, [])) for inner in (scaled, shifted, ONE))
    if not shift.equals(-scale if spread.centred else constant(0)):
        raise _wrong_numerator(spread, shift, node)
    return Normalized(spread, scale, bias)


def _by_inner_atoms(value: Polynomial) -> dict[Monomial, list[tuple[Monomial, Array]]]:
    """Group the terms by their atoms that come from X. What is left of each is weights and sizes."""
    parts: dict[Monomial, list[tuple[Monomial, Array]]] = {}
    for atoms, coefficient in value.terms.items():
        outer = frozenset(pair for pair in atoms if isinstance(pair[0], Weight | Unknown))
        parts.setdefault(atoms - outer, []).append((outer, coefficient))
    return parts


def _wrong_numerator(spread: Spread, shift: Polynomial, node: Node) -> Refusal:
    if not shift.terms:
        numerator = "the input itself, without taking off its mean,"
    elif spread.centred:
        numerator = "the input less something other than its mean"
    else:
        numerator = "the input less its mean"
    divisor = "standard deviation" if spread.centred else "root mean square"
    return Refusal(NormCode.NUMERATOR, node, f"{node} divides {numerator} by the {divisor}; no native op does that.")


def _varies(name: Hashable, group: Group) -> bool:
    if isinstance(name, Moment | Spread):
        return not group <= name.group
    return not group.isdisjoint(name.factors) if isinstance(name, Weight) else not isinstance(name, Unknown)


def _is_invertible(value: Polynomial) -> bool:
    """Whether the polynomial is one product of constants and positive atoms, so that powers distribute over it."""
    return len(value.terms) == 1 and all(isinstance(a, Spread | Unknown) for atoms in value.terms for a, _ in atoms)


def _as_spread(value: Polynomial, node: Node) -> Polynomial:
    """Rewrite k·(Q − c·M²) + e as k times one atom."""
    terms = dict(value.terms)
    if weight := next((a for atoms in terms for a, _ in atoms if isinstance(a, Weight)), None):
        raise not_constant(node, weight.name, "operand")
    adder = _adder_before(node)
    if (added := uniform(terms.pop(ONE, np.zeros(())))) is None:
        raise Refusal(
            NormCode.EPSILON, adder, f"The epsilon of {adder} has several values, and the native op takes one."
        )
    rest = Polynomial(terms)
    spread = rest if _is_invertible(rest) else _variance(rest, node)
    return _with_epsilon(spread, added, adder, node) if added else spread


def _with_epsilon(spread: Polynomial, added: float, adder: Node, node: Node) -> Polynomial:
    """The spread plus the number `added`, which is an epsilon on a variance and a floor on an L1 or L2 norm."""
    ((atoms, coefficient),) = spread.terms.items()
    inner, exponent = next(((a, p) for a, p in atoms if isinstance(a, Spread)), (None, 0))
    if inner and exponent == inner.degree:
        if floored := _with_floor(spread, added, added=True):
            return floored
        reason = (
            f"{adder} adds {added:.3g} to the deviation; the native op adds epsilon to the variance, under the root."
        )
        raise Refusal(NormCode.EPSILON, adder, reason)
    if not inner or exponent != 1 or inner.floor or not (k := uniform(coefficient)) or added / k < 0:
        raise Refusal(
            NormCode.EPSILON, node, f"{node} reads a spread plus {added:.3g}, which is not a variance plus epsilon."
        )
    if len(atoms) > 1:
        reason = f"The epsilon at {node} is added to a sum over a dynamic axis, so its weight changes with the size."
        raise Refusal(NormCode.EPSILON, node, f"{reason} Fix the size with shapes=.", "shapes")
    return constant(k) * atom(replace(inner, epsilon=inner.epsilon + float(np.divide(added, k))))


def _adder_before(node: Node) -> Node:
    """The Add or Sum that gives the operand of `node`, which is its divisor for a Div, or else `node` itself."""
    source = node.scope.producers.get(node.input(1 if node.op == "Div" else 0))
    return source if source and source.op in ("Add", "Sum") else node


def _variance(value: Polynomial, node: Node) -> Polynomial:
    moments = {a for atoms in value.terms for a, _ in atoms if isinstance(a, Moment)}
    if len({moment.group for moment in moments}) > 1:
        raise _axes_differ(node)
    for atoms, coefficient in value.terms.items():
        sizes = frozenset(pair for pair in atoms if isinstance(pair[0], Unknown))
        for moment in moments:
            if atoms - sizes == monomial((moment, 1)) and moment.of != X and (k := uniform(coefficient)):
                weight, group = Polynomial({sizes: np.asarray(k)}), moment.group
                if value.equals(weight * atom(moment)):
                    return weight * atom(Spread(group, absolute=moment.of == MAGNITUDE))
                if moment.of == SQUARE and value.equals(weight * (atom(moment) - atom(Moment(X, group), 2))):
                    return weight * atom(Spread(group, centred=True))
    raise Refusal(NormCode.STATISTIC, node, f"What {node} reads is neither a variance nor a mean of squares.")


def _with_floor(value: Polynomial, floor: float, *, added: bool) -> Polynomial | None:
    """Record a floor on a multiple of the L1 norm, the L2 norm or its square. Returns None for any other value."""
    for spread, exponent in next(iter(value.terms)):
        if isinstance(spread, Spread) and spread == Spread(spread.group, absolute=spread.absolute) and floor > 0:
            multiple = (value * atom(spread, -exponent) * of_size(size_of(spread.group), -exponent)).scalar
            if exponent in (spread.degree, 1) and multiple and multiple > 0:
                on_norm = (floor / multiple) ** (spread.degree / exponent)
                floored = replace(spread, floor=on_norm, floor_is_added=added)
                return value * atom(spread, -exponent) * atom(floored, exponent)
    return None


def _axes_differ(node: Node) -> Refusal:
    return Refusal(
        NormCode.AXES_DIFFER, node, f"{node} combines a mean and a variance that are taken over different axes."
    )
