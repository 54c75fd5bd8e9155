"""Recognize which activation a polynomial is, and how near its constants are to the true ones."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from normviz.families.activations.algebra import Curve, Terms, X, sole_curve
from normviz.files.weights import Array
from normviz.graph.polynomial import ONE, monomial

_X, _CUBE = monomial((X, 1)), monomial((X, 3))
_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_SIGMOID_GELU = 1.702


class Number(NamedTuple):
    """One constant of an activation, as the chain has it and as the op has it."""

    name: str
    found: float
    true: float

    @property
    def error(self) -> float:
        return abs(self.found - self.true) / (abs(self.true) or 1)


@dataclass(frozen=True)
class Gated:
    """The function gain · op(x), with the constants in which a chain may differ from that."""

    op: str
    title: str
    formula: str
    gate: Callable[[Array], Array]
    """The op's result divided by x."""
    gain: float
    numbers: tuple[Number, ...]
    attributes: Mapping[str, float | str] = field(default_factory=dict)


def gated(terms: Terms) -> Gated | None:
    """Read a polynomial as x · (offset + weight · curve). The result is None unless it resembles an activation."""
    rest = dict(terms)
    offset = rest.pop(_X, 0.0)
    if len(rest) != 1:
        return None
    ((atoms, weight),) = rest.items()
    if (X, 1) not in atoms or (curve := sole_curve({atoms - _X: 1})) is None:
        return None
    read = {"erf": _with_erf, "sigmoid": _with_sigmoid, "clip": _with_clip}.get(curve.function)
    return read(curve, offset, weight) if read else None


def _with_erf(curve: Curve, offset: float, weight: float) -> Gated | None:
    if curve.terms.keys() != {_X} or not offset:
        return None
    sign = math.copysign(1, offset / weight)  # The algebra has moved any minus sign out of the error function.
    numbers = (
        Number("factor on x under the error function", sign * curve.terms[_X], math.sqrt(0.5)),
        Number("number that is added to the error function", sign * offset / weight, 1),
    )

    def gate(x: Array) -> Array:
        return np.asarray((1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2)

    return Gated("Gelu", "exact", "x · (1 + erf(x / √2)) / 2", gate, 2 * sign * weight, numbers)


def _with_sigmoid(curve: Curve, offset: float, weight: float) -> Gated | None:
    terms = curve.terms
    if terms.keys() == {_X} and not offset:
        return _swish(terms[_X], weight)
    if terms.keys() == {_X, _CUBE}:
        return _tanh_gelu(terms, offset, weight)
    inner = sole_curve({atoms: coefficient / 2 for atoms, coefficient in terms.items()})
    if inner and (inner.function, inner.terms, offset) == ("softplus", {_X: 1}, -weight / 2):
        return Gated("Mish", "", "x · tanh(log(1 + exp(x)))", lambda x: np.tanh(np.logaddexp(0, x)), weight / 2, ())
    return None


def _swish(factor: float, gain: float) -> Gated:
    alpha = float(np.float32(factor))  # An attribute is a float32, whatever the type of the chain.
    title = "sigmoid GELU" if math.isclose(alpha, _SIGMOID_GELU, rel_tol=1e-3) else f"α = {alpha:.4g}"
    return Gated(
        "Swish",
        "SiLU" if alpha == 1 else title,
        "x · sigmoid(x)" if alpha == 1 else f"x · sigmoid({alpha:.4g} · x)",
        lambda x: (1 + np.tanh(alpha * x / 2)) / 2,
        gain,
        (Number("factor on x under the sigmoid", factor, alpha),),
        {} if alpha == 1 else {"alpha": alpha},
    )


def _tanh_gelu(terms: Terms, offset: float, weight: float) -> Gated:
    numbers = (
        Number("factor under the tanh", terms[_X] / 2, _SLOPE),
        Number("factor on x³", terms[_CUBE] / terms[_X], _CUBIC),
        Number("number that is added to the tanh", 1 + 2 * offset / weight, 1),
    )
    return Gated(
        "Gelu",
        "tanh",
        f"x · (1 + tanh(√(2/π) · (x + {_CUBIC} · x³))) / 2",
        lambda x: (1 + np.tanh(_SLOPE * (x + _CUBIC * x**3))) / 2,
        weight,
        numbers,
        {"approximate": "tanh"},
    )


def _with_clip(curve: Curve, offset: float, weight: float) -> Gated | None:
    slope, height = curve.terms.get(_X, 0), curve.high - curve.low
    if not curve.terms.keys() <= {_X, ONE} or slope <= 0 or math.isinf(height):
        return None
    lowest = (offset + weight * curve.low) / (weight * height)
    if abs(lowest) > 0.1:  # The gate does not go down to 0, so it was not meant as a HardSwish.
        return None
    numbers = (
        Number("slope of the gate", slope / height, 1 / 6),
        Number("value of the gate at 0", (curve.terms.get(ONE, 0) - curve.low) / height, 0.5),
        Number("lowest value of the gate", lowest, 0),
    )
    formula = "x · min(max(x / 6 + 1/2, 0), 1)"
    return Gated("HardSwish", "", formula, lambda x: np.clip(x / 6 + 0.5, 0, 1), weight * height, numbers)
