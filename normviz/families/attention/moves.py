"""Plan and write the nodes that bring a tensor from one layout into another."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import onnx_graphsurgeon as gs

from normviz.graph.layout import Axis, Factor, Layout, flat, reshape_target, shape_of, size_of
from normviz.graph.sizes import static
from normviz.rewrite.builder import Builder

_COSTS = {"Expand": 8, "Transpose": 4, "Mul": 4, "Div": 4}
"""The rough cost of each op that copies its tensor. Any other op costs 1, so that fewer nodes are preferred."""


class View(NamedTuple):
    """A tensor of the model, with the factors that lie in each of its axes.

    The factors have the tensor's own sizes. A dynamic one may be 1 where other tensors are broadcast against it.
    """

    name: str
    layout: Layout

    def own(self, factors: Iterable[Factor]) -> Axis:
        """Those of these factors that the tensor has, with its own sizes."""
        present = {factor: factor for factor in flat(self.layout)}
        return tuple(present[factor] for factor in factors if factor in present)


class Move(NamedTuple):
    """A Reshape, Transpose, Expand, Squeeze or Unsqueeze with its constant shape, permutation or axes."""

    op: str
    argument: tuple[int, ...]
    split_axes: tuple[int, ...] = ()
    """For a Reshape that has a -1 beside a size that it copies, the axes of the input that it does not copy."""


class NoMovesError(Exception):
    """Raised if no nodes with constant arguments lead from one layout to the other for all dynamic sizes."""


def cost_of(ops: Iterable[str]) -> int:
    return sum(_COSTS.get(op, 1) for op in ops)


def moves(source: Layout, target: Layout) -> list[Move]:
    """The moves from one layout to another. The tensor is repeated along each factor that only the target has."""
    own = {factor: factor for factor in flat(source)}
    target = tuple(tuple(own.get(factor, factor) for factor in axis) for axis in target)
    order = [factor for factor in flat(target) if factor in own]
    steps: list[Move] = []
    if list(own) != order:
        pieces = _pieces(source, order)
        slots = [slot for slot, axis in enumerate(pieces) if axis]
        ranked = iter(sorted(slots, key=lambda slot: order.index(pieces[slot][0])))
        perm = tuple(next(ranked) if axis else slot for slot, axis in enumerate(pieces))
        steps += [*_reshaping(source, pieces), Move("Transpose", perm)]
        source = tuple(pieces[slot] for slot in perm)
    if len(order) < len(flat(target)):
        spread = tuple(run for axis in target for run in [tuple(g) for _, g in groupby(axis, own.__contains__)] or [()])
        thin = tuple(axis if axis and axis[0] in own else () for axis in spread)
        if (repeats := static(1 if had else size_of(axis) for axis, had in zip(spread, thin, strict=True))) is None:
            raise NoMovesError
        steps += [*_reshaping(source, thin), Move("Expand", repeats)]
        source = spread
    return [*steps, *_reshaping(source, target)]


def moved(builder: Builder, x: gs.Tensor, steps: Iterable[Move], *, may_be_empty: bool = False) -> gs.Tensor:
    """Add the nodes for these moves of `x`. With `may_be_empty`, the Reshapes also work on an empty tensor."""
    for op, argument, split_axes in steps:
        if split_axes and may_be_empty:
            x = builder.node(op, x, _with_missing_size(builder, x, argument, split_axes))
        elif op == "Transpose":
            x = builder.node(op, x, perm=list(argument))
        elif op in ("Squeeze", "Unsqueeze"):
            x = builder.along(op, x, argument)
        else:
            x = builder.node(op, x, builder.sizes(argument))
    return x


def _with_missing_size(builder: Builder, x: gs.Tensor, target: Sequence[int], split_axes: Sequence[int]) -> gs.Tensor:
    """A Reshape's target shape with its -1 computed at run time, since a -1 is ambiguous for an empty tensor."""
    node, slot = builder.node, target.index(-1)
    count = node("ReduceProd", node("Gather", node("Shape", x), builder.sizes(split_axes)))
    missing = node("Div", count, builder.sizes([math.prod(size for size in target if size > 0)]))
    ones_at_slot = builder.sizes(axis == slot for axis in range(len(target)))
    return node("Add", builder.sizes(max(size, 0) for size in target), node("Mul", missing, ones_at_slot))


def _pieces(layout: Layout, order: list[Factor]) -> Layout:
    """The layout with each axis split between any two factors that are not neighbours in `order`."""
    pieces: list[Axis] = []
    for axis in layout:
        runs = groupby(enumerate(axis), lambda entry: order.index(entry[1]) - entry[0])
        pieces += [tuple(factor for _, factor in run) for _, run in runs] or [()]
    return tuple(pieces)


def _reshaping(source: Layout, target: Layout) -> list[Move]:
    """The moves between two layouts that have the same factors in the same order.

    A Reshape can copy a dynamic size only if its axis stays in place, so axes of size 1 may have to come and go.
    """
    if source == target:
        return []
    direct = reshape_target(shape_of(source), shape_of(target))
    if direct is not None and not (-1 in direct and 0 in direct):  # A -1 is ambiguous if a copied size is 0.
        return [Move("Reshape", direct)]
    padded, wanted = _aligned(source, target)
    before, after = (tuple(axis or () for axis in layout) for layout in (padded, wanted))
    if (entries := reshape_target(shape_of(before), shape_of(after))) is None:
        raise NoMovesError
    split_axes = tuple(slot for slot in range(len(before)) if entries[slot : slot + 1] != (0,))
    steps = [
        Move("Unsqueeze", tuple(slot for slot, axis in enumerate(padded) if axis is None)),
        Move("Reshape", entries if before != after else (), split_axes if {0, -1} <= set(entries) else ()),
        Move("Squeeze", tuple(slot for slot, axis in enumerate(wanted) if axis is None)),
    ]
    return [step for step in steps if step.argument]


def _aligned(source: Layout, target: Layout) -> tuple[list[Axis | None], list[Axis | None]]:
    """Both layouts, with None inserted for new axes of size 1, so that each shared dynamic axis has the same index."""
    first: list[Axis | None] = []
    second: list[Axis | None] = []
    done = taken = 0
    for slot, axis in enumerate(source):
        if axis in target and not isinstance(size_of(axis), int):
            first, second = [*first, *source[done:slot]], [*second, *target[taken : target.index(axis)]]
            done, taken, length = slot, target.index(axis), max(len(first), len(second))
            first, second = ([*each, *[None] * (length - len(each))] for each in (first, second))
    return [*first, *source[done:]], [*second, *target[taken:]]
