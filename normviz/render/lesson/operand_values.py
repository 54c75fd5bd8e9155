"""The values of a chain's operands: the model's own where they are at hand, and otherwise stand-ins."""

import zlib

import numpy as np

from normviz.files.weights import Array
from normviz.graph.index import Scope
from normviz.graph.layout import origin
from normviz.render.lesson.formula import Operand
from normviz.render.lesson.miniature import bound
from normviz.render.lesson.operands import size_in


def is_stand_in(operand: Operand) -> bool:
    return operand.fact.uniform is None and operand.fact.numbers is None and size_in(operand.fact) is None


def operand_at(scope: Scope, operand: Operand, places: Array) -> Array:
    if not operand.tensor:
        return np.full(places.shape, operand.fact.uniform)
    if is_stand_in(operand) and operand.role.usual is not None and operand.fact.shape in ((), (1,)):
        return np.full(places.shape, operand.role.usual)
    return tensor_at(scope, operand.tensor, places)


def tensor_at(scope: Scope, name: str, places: Array) -> Array:
    """The values of a tensor at the flat indices `places`. They are made up if the model's own are not at hand."""
    fact = scope.fact(name)
    if fact.uniform is not None:
        return np.full(places.shape, fact.uniform)
    if fact.numbers is not None:
        return np.asarray(fact.numbers.take(places), np.float64)
    if size := size_in(fact):
        return np.full(places.shape, float(bound(size)))
    # Make up multiples of 0.5 from 0.5 to 2.5. They depend only on the source tensor and the index, so that every
    # view of one tensor gets the same values.
    seed = zlib.crc32(origin(scope, name).encode())
    return np.asarray(((places * (places + 3) + seed) % 11 % 5 + 1) / 2)
