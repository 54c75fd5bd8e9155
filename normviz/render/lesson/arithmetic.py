"""What each function of a formula computes, in float64 NumPy."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from normviz.files.weights import Array
from normviz.render.lesson.formula import Call
from normviz.render.lesson.miniature import Miniature

_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "+": np.add,
    "−": np.subtract,
    "·": np.multiply,
    "/": np.divide,
    "power": np.power,
    "max": np.maximum,
    "min": np.minimum,
}
_UNARY: dict[str, Callable[[Array], Array]] = {
    "negative": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "exp": np.exp,
    "log": np.log,
    "round": np.rint,
    "trunc": np.trunc,
    "ones": np.ones_like,
    "float32": lambda x: x.astype(np.float32).astype(np.float64),
    "float16": lambda x: x.astype(np.float16).astype(np.float64),
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16).astype(np.float64),
}
_REDUCING: dict[str, Callable[..., Array]] = {"mean": np.mean, "sum": np.sum, "largest": np.max}


def is_elementwise(made: Call) -> bool:
    return made.function in _BINARY or made.function in _UNARY


def elementwise(made: Call, operands: Sequence[Array]) -> Array:
    return reduce(_BINARY[made.function], operands) if made.function in _BINARY else _UNARY[made.function](*operands)


def computed(made: Call, operands: Sequence[Array], miniature: Miniature) -> Array:
    """Compute one call on the values of its operands. Raises NotImplementedError for an op that has no formula."""
    x, axes = operands[0], made.axes
    if is_elementwise(made):
        return elementwise(made, operands)
    if made.function in _REDUCING:
        return np.asarray(_REDUCING[made.function](x, axes, keepdims=True))
    if made.function == "pad":
        return np.pad(x, [made.numbers if axis in axes else (0, 0) for axis in range(x.ndim)])
    if made.function == "window":
        return np.asarray(sliding_window_view(x, made.numbers[0], axes[0]).mean(-1))
    return moved(made, x, miniature)


def moved(made: Call, x: Array, miniature: Miniature) -> Array:
    match made.function:
        case "transpose":
            return x.transpose(made.axes)
        case "reshape":
            return x.reshape(miniature.shape_after(made, x.shape))
        case "expand":
            return np.broadcast_to(x, miniature.shape_after(made, x.shape))
        case "along":
            sizes = dict(zip(made.axes, x.shape if len(made.axes) > 1 else [x.size], strict=True))
            return x.reshape([sizes.get(axis, 1) for axis in range(len(made.shape or ()))])
    raise NotImplementedError(made.function)
