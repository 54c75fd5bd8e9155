"""Read the values of a constant, even if it is too large for its `Fact` to hold them."""

import math

from normviz.files.weights import Array, Weights
from normviz.graph.index import Scope


def constant_values(scope: Scope, name: str, weights: Weights, limit: float = math.inf) -> Array | None:
    """The values of a tensor that is the same in every run, or None if they are not known.

    A stored tensor is read from `weights`, unless it has more than `limit` elements.
    """
    fact, stored = scope.fact(name), scope.stored(name)
    return weights.array(stored) if stored and fact.constant and math.prod(stored.dims) <= limit else fact.numbers
