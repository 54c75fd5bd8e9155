"""Prove that two columns of a table of cosines or sines hold the same numbers.

Most models compute a table as wide as a head by repeating the angles, whereas the op takes one column for each pair.
"""

import hashlib
import math
from collections.abc import Hashable

import numpy as np

from normviz.families.attention.rotary.elements import Elements, TailIndex, UnfollowableError, tail_of
from normviz.families.constants import constant_values
from normviz.files.weights import Weights
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, RESHAPES
from normviz.graph.sizes import static

_ELEMENTWISE = {"Cos", "Sin", "Mul", "Div", "Add", "Sub", *CASTS}
_MAX_DEPTH, _MAX_READ = 24, 1 << 26


class Columns:
    """Numbers the columns of the tables in one model. Columns with the same number are equal."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[tuple[Scope, str, int], list[int]] = {}

    def number_of(self, scope: Scope, place: TailIndex, depth: int = 0) -> int:
        key = scope.home(place.name), place.name, place.rank
        if key not in self._known:
            try:
                sources = self._sources(*key, depth) if depth < _MAX_DEPTH else None
            except UnfollowableError:
                sources = None
            sources = sources or [(*key, index) for index in range(math.prod(tail_of(*key)))]
            self._known[key] = [self._numbers.setdefault(each, len(self._numbers)) for each in sources]
        return self._known[key][place.column]

    def _sources(self, scope: Scope, name: str, rank: int, depth: int) -> list[Hashable] | None:
        """For each column of a tensor, a key that says how it is computed. The result is None if that is not known."""
        tail = tail_of(scope, name, rank)
        if (array := constant_values(scope, name, self._weights, _MAX_READ)) is not None:
            columns = array.reshape(-1, math.prod(tail)).T
            return [(array.shape[: -rank or None], hashlib.sha256(each.tobytes()).digest()) for each in columns]
        if (node := scope.producers.get(name)) is None:
            return None
        if operands := _operands_by_column(node, rank):
            numbers = [np.broadcast_to(self._all(scope, each, rank, depth), tail).ravel().tolist() for each in operands]
            others = [tuple(scope.fact(each).entries or [None]) for each in node.inputs[len(operands) :]]
            is_described = all(None not in each for each in others)
            how = node.op, tuple(each.SerializeToString() for each in node.attributes.values()), *others
            return [(how if is_described else node, *each) for each in zip(*numbers, strict=True)]
        terms = [element.terms[0] for element in Elements(scope).of(name, rank, computes=False).flat]
        if terms[0].places[0].name == name:
            return None
        return [(sign, self.number_of(scope, place, depth + 1)) for sign, (place,) in terms]

    def _all(self, scope: Scope, name: str, rank: int, depth: int) -> np.ndarray:
        tail = tail_of(scope, name, rank)
        numbers = [
            self.number_of(scope, TailIndex(name, len(tail), index), depth + 1) for index in range(math.prod(tail))
        ]
        return np.reshape(numbers, tail)


def _operands_by_column(node: Node, rank: int) -> tuple[str, ...]:
    """The inputs from whose same column the node computes each column of its result, or () if it mixes columns."""
    if node.op in _ELEMENTWISE:
        return node.inputs[:1] if node.op in CASTS else node.inputs
    before, after = node.fact(0).shape or (), node.result.shape or ()
    lead = len(before) - rank
    if lead < 0 or before[lead:] != after[len(after) - rank :]:
        return ()
    if node.op == "Gather":
        touched = [node.attribute("axis", 0)]
    elif node.op == "GatherND":
        touched = [node.attribute("batch_dims", 0) + (static((node.fact(1).shape or ())[-1:]) or [0])[0] - 1]
    elif node.op == "Slice":
        axes = node.ints("axes", 3)
        touched = [-1] if axes is None else axes or list(range(len(node.ints("starts", 1) or before)))
    elif node.op == "Transpose":
        touched = [axis for axis, source in enumerate(node.attribute("perm") or [-1] * len(before)) if axis != source]
    elif node.op in RESHAPES:
        touched = []
    else:
        return ()
    return node.inputs[:1] if all(axis % len(before) < lead for axis in touched) else ()
