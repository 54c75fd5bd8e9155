"""The values at which some nodes change their behaviour. Ordinary values cannot tell Relu6 from Relu, nor ≥ from >."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from normviz.files.weights import Array
from normviz.graph.facts import MAX_FLOAT16
from normviz.graph.index import Node

LARGE = 300
"""The standard deviation of generated large values. Their squares overflow float16."""

ROUNDING_OPS = ("Round", "Floor", "Ceil")

_LARGEST = 1e18
"""The largest boundary value. The square of a larger one overflows float32, after which nothing can be compared."""


def boundaries(nodes: Iterable[Node]) -> list[float]:
    """The input values at which these nodes may change their behaviour.

    They are zero, each scalar that the nodes hold and twice that, with both signs. Halves are added for ops that round,
    and NaN or the infinities for ops that test for those.
    """
    numbers, tested = {0.0}, list[float]()
    for node in nodes:
        numbers |= {float(node.scope.fact(name).uniform or 0) for name in node.inputs}
        numbers |= {attribute.f for attribute in node.attributes.values()}
        numbers |= {0.5, 1.5} if node.op in ROUNDING_OPS else set()
        tested = tested or {"IsNaN": [math.nan], "IsInf": [math.inf, -math.inf]}.get(node.op, [])
    values = {factor * number for number in numbers for factor in (1, -1, 2, -2)}
    return [*sorted((each for each in values if abs(each) <= _LARGEST), key=lambda each: (abs(each), each)), *tested]


def drawn_from(numbers: Sequence[float], shape: tuple[int, ...], dtype: np.dtype, rng: np.random.Generator) -> Array:
    """A random tensor in which each of the numbers that the type can hold occurs about equally often."""
    fitting = [number for number in numbers if dtype != np.float16 or not MAX_FLOAT16 < abs(number) < math.inf]
    return rng.permutation(np.resize(fitting, int(np.prod(shape)))).reshape(shape).astype(dtype)
