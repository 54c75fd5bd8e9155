"""Recognize the nodes that make a causal mask: a comparison of positions, a Trilu, or a Slice of such a mask."""

from typing import NamedTuple

import numpy as np

from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.layout import origin
from normviz.graph.sizes import Size, is_at_most, total


class _Positions(NamedTuple):
    """A tensor that counts up from `first` along one axis, which is counted from the end."""

    axis: int
    first: Size


class Diagonal(NamedTuple):
    """A line through a matrix. In row i, the columns up to i + `offset` lie on its near side."""

    offset: Size
    is_causal: bool
    """Whether the offset is 0, or the length of a cache. With any other, a query sees some later keys."""


def diagonal_of_comparison(comparison: Node) -> tuple[Diagonal, bool] | None:
    """The diagonal at which a comparison of positions changes its result, and that result on the near side."""
    left, right = (_positions(comparison.scope, name) for name in comparison.inputs)
    if left is None or right is None or {left.axis, right.axis} != {-1, -2}:
        return None
    keys, queries = (left, right) if left.axis == -1 else (right, left)
    holds_for_early_keys = comparison.op.startswith("Less") == (keys is left)
    includes_own_position = comparison.op.endswith("OrEqual") == holds_for_early_keys
    found = _diagonal(comparison, total(queries.first, 0 if includes_own_position else -1, less=keys.first))
    return found and (found, holds_for_early_keys)


def diagonal_of_trilu(trilu: Node) -> Diagonal | None:
    (k,) = (trilu.fact(1).entries or [None]) if trilu.input(1) else [0]
    return None if k is None else _diagonal(trilu, total(k, -trilu.attribute("upper", 1)))


def diagonal_of_slice(node: Node, whole: Diagonal) -> Diagonal | None:
    """The diagonal of the block that a Slice takes from a mask with the diagonal `whole`, as GPT-2 does."""
    rank, axes, steps = node.fact(0).rank, node.ints("axes", 3), node.ints("steps", 4)
    starts = node.ints("starts", 1) or node.fact(1).entries
    if not rank or not starts or axes is None or steps is None or set(steps) - {1}:
        return None
    by_axis = {axis % rank - rank: start for axis, start in zip(axes or range(rank), starts, strict=False)}
    row, column = by_axis.get(-2, 0), by_axis.get(-1, 0)
    if row is None or column is None or not (is_at_most(0, row) and is_at_most(0, column)):
        return None
    return _diagonal(node, total(whole.offset, row, less=column))


def _diagonal(node: Node, offset: Size | None) -> Diagonal | None:
    """The diagonal through the node's result, unless a row may have nothing on its near side."""
    shape = node.result.shape or ()
    if offset is None or len(shape) < 2 or not is_at_most(0, offset):
        return None
    return Diagonal(offset, not isinstance(offset, int) or offset in (0, total(shape[-1], less=shape[-2])))


def _positions(scope: Scope, name: str) -> _Positions | None:
    shape = scope.fact(name).shape or ()
    axes = [axis - len(shape) for axis, size in enumerate(shape) if size != 1]
    first = _first_of_count(scope, name) if len(axes) == 1 else None
    return None if first is None else _Positions(axes[0], first)


def _first_of_count(scope: Scope, name: str) -> Size | None:
    """The first element of an integer tensor whose elements count up by 1, or None for any other tensor."""
    fact, node = scope.fact(name), scope.producers.get(origin(scope, name))
    if fact.dtype in FLOATS:
        return None
    if fact.numbers is not None:
        numbers = fact.numbers.ravel()
        return int(numbers[0]) if numbers.size and (np.diff(numbers) == 1).all() else None
    if node and node.op == "Range" and node.fact(2).ints == [1]:
        return (node.fact(0).entries or [None])[0]
    for counted, added in ((0, 1), (1, 0)) if node and node.op == "Add" else ():
        if node and len(shift := node.fact(added).entries or []) == 1 and shift[0] is not None:
            first = _first_of_count(scope, node.input(counted))
            return None if first is None else total(first, shift[0])
    return None
