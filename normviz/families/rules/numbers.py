"""Whether the numbers of a model are those that a rule's writer typed."""

from decimal import Decimal

import numpy as np
import onnx

from normviz.files.weights import Array
from normviz.graph.facts import ROUNDING
from normviz.graph.sizes import describe

_NEAR = 1e-5
"""The relative error up to which a number of the model is plainly the one that the rule's writer meant."""
_LONG = 4
"""A typed number with at least this many decimals is taken to be truncated, as 1.4142 is for the root of 2."""
_MAX_SPELT = 8


def are_near(typed: Array, value: Array) -> Array:
    """For each element, whether it is the typed number or so near to it that a difference is worth pointing out."""
    if not holds_floats(value):
        return np.asarray(typed == value)
    share = max(_NEAR, _rounding(value))
    return np.asarray((_gap(typed, value) <= share * abs(typed)) | _rounds_to(typed, value))


def are_meant(typed: Array, value: Array) -> Array:
    """For each element, whether the typed number rounds to it, or is that element with its last decimals left off.

    An element that was computed, as 1/√2 may be, can be one step of its type away from the true value.
    """
    if not holds_floats(value):
        return np.asarray(typed == value)
    unit = np.reshape([_unit_of_last_digit(number) for number in typed.flat], typed.shape)
    slack = np.maximum(unit, 2 * _rounding(value) * abs(typed))
    is_cut_short = (unit > 0) & (_gap(typed, value) < slack) & are_near(typed, value)
    return np.asarray(is_cut_short | _rounds_to(typed, value))


def as_typed(value: Array) -> Array:
    """Recover in float64 the decimals that ONNX's parser has rounded to float32, so that 0.1 is 0.1 again."""
    return value.astype(str).astype(np.float64)


def spelt(value: Array) -> str:
    """A constant as text for a message, with every digit that tells a number from its neighbours in its type.

    A large tensor is described by its shape alone.
    """
    if value.size > _MAX_SPELT:
        return f"a tensor {describe(value.shape)}"
    if value.ndim:
        return f"[{', '.join(spelt(np.asarray(part)) for part in value)}]"
    return str(value[()]).removesuffix(".0") if holds_floats(value) else str(value.item())


def _unit_of_last_digit(number: np.generic) -> float:
    """The place value of the last decimal of a truncated number, such as 0.0001 for 1.4142.

    It is 0 for a number that is exact: a short one, a binary fraction such as 0.03125, or a guard such as 0.99999.
    """
    digits = Decimal(str(number))
    with np.errstate(over="ignore"):
        if not digits.is_finite() or Decimal(float(np.float32(digits))) == digits:
            return 0
    decimals = f"{digits:f}".partition(".")[2]
    telling = decimals.lstrip("9" if decimals.startswith("9") else "0")
    return 10.0 ** -len(decimals) if len(telling) >= _LONG else 0


def _gap(typed: Array, value: Array) -> Array:
    """The absolute difference of each element from the typed number. It is NaN if that is infinite, so never near."""
    return np.asarray(abs(value.astype(np.float64) - np.where(np.isfinite(typed), typed, np.nan)))


def _rounds_to(typed: Array, value: Array) -> Array:
    """For each element, whether the typed number rounds to it in the element's type.

    A converter rounds to 16 bits by way of float32, which can give the other neighbour, so that counts too.
    """
    with np.errstate(over="ignore", under="ignore"):
        ways = [typed, as_typed(typed)] if typed.dtype == np.float32 else [typed]
        ways += [typed.astype(np.float32)] if value.itemsize < 4 else []
        return np.asarray(np.any([way.astype(value.dtype) == value for way in ways], axis=0))


def _rounding(value: Array) -> float:
    return ROUNDING.get(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), 0)


def holds_floats(value: Array) -> bool:
    """Whether the array holds floats. The name of its type decides, as `dtype.kind` misses bfloat16 and float8."""
    return "float" in value.dtype.name
