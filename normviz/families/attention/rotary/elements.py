"""Write each element along the last axes of a tensor as a sum of products of elements of earlier tensors.

Those last axes have fixed sizes, and are called the *tail*. The axes before them may be dynamic, and no node that is
followed here moves anything along those.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from normviz.files.weights import Array
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, RESHAPES, slices
from normviz.graph.sizes import static

_MAX_TAIL, _MAX_VISITS = 2048, 96
_PICKING = ("Slice", "Split", "Gather")


class TailIndex(NamedTuple):
    """One element in the tail of a tensor: the tensor's name, the tail's rank, and the flat index within the tail."""

    name: str
    rank: int
    column: int


class Product(NamedTuple):
    """One term of an `Element`: a sign, times the product of some elements of earlier tensors."""

    sign: int
    places: tuple[TailIndex, ...]


@dataclass(frozen=True)
class Element:
    """A sum of signed products. It is not a tuple, so that NumPy can hold it as one entry of an array."""

    terms: tuple[Product, ...]

    def __neg__(self) -> "Element":
        return Element(tuple(Product(-sign, places) for sign, places in self.terms))

    def __add__(self, other: "Element") -> "Element":
        return Element(self.terms + other.terms)

    def __sub__(self, other: "Element") -> "Element":
        return self + -other

    def __mul__(self, other: "Element") -> "Element":
        return Element(tuple(Product(a.sign * b.sign, a.places + b.places) for a in self.terms for b in other.terms))


class UnfollowableError(Exception):
    """Raised for a tail that is not of a fixed and modest size."""


def is_sum_of_products(node: Node) -> bool:
    if node.op not in ("Add", "Sub") or "axis" in node.attributes or len(set(node.inputs)) != 2:
        return False
    terms = [each.sources[0] if each.op == "Neg" and each.sources else each for each in node.sources]
    return len(terms) == 2 and all(each.op == "Mul" and each.result.is_data for each in terms)


def tail_of(scope: Scope, name: str, rank: int) -> tuple[int, ...]:
    """The sizes of a tensor's last `rank` axes. Raises `UnfollowableError` unless they are static and small enough."""
    shape = scope.fact(name).shape
    tail = None if shape is None else static(shape[max(len(shape) - rank, 0) :])
    if tail is None or not 0 < math.prod(tail) <= _MAX_TAIL:
        raise UnfollowableError
    return tail


class Elements:
    """Follows the elements of one tensor back through one sum of products, and through moves before and after that."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._visits = scope, 0
        self.vectors: dict[str, Array] = {}
        """The tensors on the way that hold nothing but moved elements, in a tail of rank 1."""

    def of(self, name: str, rank: int, *, computes: bool) -> Array:
        """An array of `Element`s in the shape of the tail. Without `computes`, no sum or product is followed."""
        tail, node = tail_of(self._scope, name, rank), self._scope.producers.get(name)
        self._visits += 1
        if self._visits > _MAX_VISITS:
            raise UnfollowableError
        if (found := self._of_node(node, name, tail, computes=computes) if node else None) is None:
            places = (TailIndex(name, len(tail), index) for index in range(math.prod(tail)))
            found = np.array([Element((Product(1, (place,)),)) for place in places]).reshape(tail)
        if not computes and len(tail) == 1:
            self.vectors[name] = found
        return found

    def _of_node(self, node: Node, name: str, tail: tuple[int, ...], *, computes: bool) -> Array | None:
        try:
            found = self._computed(node, len(tail)) if computes else None
            if found is None:
                found = self._moved(node, name, len(tail), computes=computes and node.op not in _PICKING)
            return None if found is None else np.broadcast_to(found, tail)
        except (IndexError, ValueError):  # The node's sizes do not fit, so it would fail at run time.
            raise UnfollowableError from None

    def _computed(self, node: Node, rank: int) -> Array | None:
        if node.op != "Mul" and not is_sum_of_products(node):
            return None
        a, b = (self.of(name, rank, computes=node.op != "Mul") for name in node.inputs)
        return np.asarray(a * b if node.op == "Mul" else a + b if node.op == "Add" else a - b)

    def _moved(self, node: Node, name: str, rank: int, *, computes: bool) -> Array | None:
        """The elements of the result of a node that only moves or negates those within the tail."""
        shape, before = self._scope.fact(name).shape or (), node.fact(0).shape
        lead = len(shape) - rank
        if node.op in ("Neg", "Expand") or (node.op in CASTS and node.fact(0).dtype == node.result.dtype):
            x = np.broadcast_to(self.of(node.input(0), rank, computes=computes), tail_of(self._scope, name, rank))
            return np.asarray(-x) if node.op == "Neg" else x
        axis = node.attribute("axis", 0) % max(len(before or ()), 1) - lead
        if node.op == "Concat" and axis >= 0:
            return np.concatenate([self.of(each, rank, computes=computes) for each in node.inputs], axis)
        is_in_tail = before is not None and len(before) >= lead and before[:lead] == shape[:lead]
        if not is_in_tail or node.op not in (*RESHAPES, *_PICKING, "Tile") or static((before or ())[lead:]) is None:
            return None
        inner = len(before or ()) - lead
        tail = tail_of(self._scope, node.input(0), inner)
        if (indices := _indices(node, name, np.arange(math.prod(tail)).reshape(tail), lead)) is None:
            return None
        x = self.of(node.input(0), inner, computes=computes)
        return np.asarray(x.ravel()[indices.ravel()]).reshape(tail_of(self._scope, name, rank))


def _indices(node: Node, name: str, indices: Array, lead: int) -> Array | None:
    """Apply a node to the indices of its input's tail. The result is None if it may touch the first `lead` axes."""
    axis = node.attribute("axis", 0) % max(lead + indices.ndim, 1) - lead
    if node.op == "Slice":
        taken = slices(node, node.fact(0).shape or ())
        is_forward = taken is not None and all(each.step in (None, 1) for each in taken[:lead])
        return indices[tuple(taken[lead:])] if taken and is_forward else None
    if node.op == "Gather":
        picked = node.fact(1).numbers
        return None if axis < 0 or picked is None else np.take(indices, picked, axis, mode="wrap")
    if node.op == "Split":
        shapes = [node.scope.fact(each).shape or () for each in node.outputs]
        sizes = static(shape[lead + axis] for shape in shapes) if axis >= 0 and all(shapes) else None
        return None if sizes is None else np.split(indices, np.cumsum(sizes), axis)[node.outputs.index(name)]
    if node.op == "Tile":
        return None if (repeats := node.fact(1).ints) is None else np.tile(indices, repeats[lead:])
    return indices
