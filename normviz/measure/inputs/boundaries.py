"""The values at which some nodes change their behaviour. Ordinary ones cannot tell Relu6 from Relu, nor ≥ from >."""

from collections.abc import Iterable, Sequence

import numpy as np

from normviz.files.weights import Array
from normviz.graph.facts import MAX_FLOAT16
from normviz.graph.index import Node

LARGE = 300
"""The deviation of large values. Their squares overflow float16."""

_LARGEST = 1e18
"""The square of a larger value overflows float32, after which nothing can be compared."""


def boundaries(nodes: Iterable[Node]) -> list[float]:
    """Zero, each single number that the nodes hold, and twice that, with both signs."""
    numbers = {0.0}
    for node in nodes:
        numbers |= {float(node.scope.fact(name).uniform or 0) for name in node.inputs}
        numbers |= {attribute.f for attribute in node.attributes.values()}
    values = {factor * number for number in numbers for factor in (1, -1, 2, -2)}
    return sorted((value for value in values if abs(value) <= _LARGEST), key=lambda value: (abs(value), value))


def drawn_from(numbers: Sequence[float], shape: tuple[int, ...], dtype: np.dtype, rng: np.random.Generator) -> Array:
    """A tensor in which each of the numbers that the type can hold occurs about as often."""
    fitting = [number for number in numbers if dtype != np.float16 or abs(number) <= MAX_FLOAT16]
    return rng.permutation(np.resize(fitting, int(np.prod(shape)))).reshape(shape).astype(dtype)
