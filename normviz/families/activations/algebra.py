"""Write what elementwise nodes compute from one tensor X as a polynomial in X and in curves of such polynomials.

A *curve* is a nonlinear function, such as the sigmoid. Equal functions get the same polynomial: a tanh and 1 / (1 +
exp(−u)) both become a sigmoid, and the argument of a sigmoid or of an error function is negated if all its coefficients
are negative.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add, mul

import numpy as np

from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.polynomial import ONE, Monomial, Polynomial, atom, constant, monomial
from normviz.graph.sizes import broadcast

X = "x"
Terms = Mapping[Monomial, float]

_MAX_TERMS, _MAX_POWER = 8, 3


@dataclass(frozen=True)
class Curve:
    """The function "sigmoid", "erf", "exp", "softplus" or "clip" of a polynomial. Only a clip has bounds."""

    function: str
    argument: frozenset[tuple[Monomial, float]]
    low: float = -math.inf
    high: float = math.inf

    @property
    def terms(self) -> Terms:
        return dict(self.argument)


def terms_of(value: Polynomial) -> Terms:
    return {atoms: float(coefficient) for atoms, coefficient in value.terms.items() if coefficient}


def is_elementwise(node: Node) -> bool:
    return node.op in _RULES


def result_of(node: Node, known: Mapping[str, Polynomial]) -> Polynomial | None:
    """The polynomial that an elementwise node computes from the known tensors and numbers, or None if it has none."""
    names = node.inputs[:1] if node.op in {"Clip", *CASTS} else node.inputs
    shape = next((node.scope.fact(name).shape for name in names if name in known), None)
    operands = []
    for name, fact in zip(names, map(node.scope.fact, names), strict=True):
        keeps_shape = fact.shape == () or (shape is not None and broadcast(shape, fact.shape) == shape)
        if name not in known and (fact.uniform is None or not math.isfinite(fact.uniform) or not keeps_shape):
            return None
        operands.append(known[name] if name in known else constant(fact.uniform or 0))
    with np.errstate(all="ignore"):
        value = _RULES[node.op](node, *operands) if "axis" not in node.attributes else None
    is_small = value and len(value.terms) <= _MAX_TERMS and all(map(math.isfinite, terms_of(value).values()))
    return value if is_small else None


def _curve(function: str, u: Polynomial) -> Polynomial:
    return atom(Curve(function, frozenset(terms_of(u).items())))


def _falls(u: Polynomial) -> bool:
    return all(coefficient < 0 for coefficient in terms_of(u).values())


def _sigmoid(u: Polynomial) -> Polynomial:
    return constant(1) - _curve("sigmoid", -u) if _falls(u) else _curve("sigmoid", u)


def _erf(u: Polynomial) -> Polynomial:
    return -_curve("erf", -u) if _falls(u) else _curve("erf", u)


def _one_plus_exponential(value: Polynomial) -> Polynomial | None:
    """The polynomial u if the value is 1 + exp(u)."""
    terms = dict(terms_of(value))
    if terms.pop(ONE, None) != 1 or (curve := sole_curve(terms)) is None or curve.function != "exp":
        return None
    return Polynomial({atoms: np.asarray(coefficient) for atoms, coefficient in curve.argument})


def sole_curve(terms: Terms) -> Curve | None:
    """The curve that the polynomial consists of, or None if it has any other term or factor."""
    curves = [name for atoms in terms for name, _ in atoms if isinstance(name, Curve)]
    return curves[0] if curves and terms == {monomial((curves[0], 1)): 1} else None


def _reciprocal(value: Polynomial) -> Polynomial | None:
    if value.scalar:
        return constant(1 / value.scalar)
    return (u := _one_plus_exponential(value)) and _sigmoid(-u)


def _power(_: Node, base: Polynomial, exponent: Polynomial) -> Polynomial | None:
    return reduce(mul, [base] * int(exponent.scalar or 1)) if exponent.scalar in range(1, _MAX_POWER + 1) else None


def _clipped(u: Polynomial, low: float = -math.inf, high: float = math.inf) -> Polynomial | None:
    inner = sole_curve(terms_of(u))
    curve = inner if inner and inner.function == "clip" else Curve("clip", frozenset(terms_of(u).items()))
    curve = replace(curve, low=max(low, curve.low), high=min(high, curve.high))
    return atom(curve) if curve.low < curve.high else None


def _clip(node: Node, u: Polynomial) -> Polynomial | None:
    low, high = (
        node.fact(position).uniform if node.input(position) else node.attribute(name, default)
        for position, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    return None if low is None or high is None else _clipped(u, low, high)


def _bound(node: Node, *operands: Polynomial) -> Polynomial | None:
    match sorted(operands, key=lambda each: each.scalar is not None):
        case [u, limit] if limit.scalar is not None:
            return _clipped(u, low=limit.scalar) if node.op == "Max" else _clipped(u, high=limit.scalar)
    return None


def _hard_sigmoid(node: Node, u: Polynomial) -> Polynomial | None:
    return _clipped(constant(node.attribute("alpha", 0.2)) * u + constant(node.attribute("beta", 0.5)), 0, 1)


_RULES: dict[str, Callable[..., Polynomial | None]] = {
    **dict.fromkeys(("Add", "Sum"), lambda _, *operands: reduce(add, operands)),
    **dict.fromkeys(("Max", "Min"), _bound),
    **dict.fromkeys(("Identity", *CASTS), lambda node, u: u if node.result.dtype == node.fact(0).dtype else None),
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
    "Div": lambda _, a, b: (inverse := _reciprocal(b)) and a * inverse,
    "Neg": lambda _, u: -u,
    "Pow": _power,
    "Reciprocal": lambda _, u: _reciprocal(u),
    "Exp": lambda _, u: _curve("exp", u),
    "Log": lambda _, value: (u := _one_plus_exponential(value)) and _curve("softplus", u),
    "Softplus": lambda _, u: _curve("softplus", u),
    "Sigmoid": lambda _, u: _sigmoid(u),
    "Tanh": lambda _, u: constant(2) * _sigmoid(constant(2) * u) - constant(1),
    "Erf": lambda _, u: _erf(u),
    "Relu": lambda _, u: _clipped(u, low=0),
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
}
