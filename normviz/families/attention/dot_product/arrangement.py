"""Choose which factors a kernel gets as its batch and as its heads, and at which tensors the fold begins and ends.

To a kernel the batch and the heads are both just axes along which attention is repeated, so any choice is right. The
best one leaves the fewest nodes around the kernel, which is the model's own choice wherever it splits its heads.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from normviz.families.attention.dot_product.operands import Reach
from normviz.families.attention.dot_product.scores import Core
from normviz.families.attention.moves import Move, NoMovesError, View, cost_of, moves
from normviz.graph.layout import Axis, Factor, Layout, flat, size_of
from normviz.graph.sizes import Size, absorbs, is_at_most, static

_HEADS_AS_SAMPLES = 16
"""The cost of giving a kernel the heads as further samples. That may save a node, but hides what the model does."""


@dataclass(frozen=True)
class Axes:
    """The factors in each axis of a kernel's operands, with the sizes that they have in its result."""

    batch: Axis
    heads: Axis
    key_heads: Axis
    """The leading factors of `heads` along which the keys or the values vary. Along the others, heads share both."""
    queries: Axis
    keys: Axis
    width: Axis
    value_width: Axis

    def of_query(self, view: View, *, packed: bool) -> list[Move]:
        """The moves that bring the queries into the layout that the kernel takes."""
        return moves(view.layout, _operand(self._batch_of(view), self.heads, self.queries, self.width, packed=packed))

    def of_key(self, view: View, *, packed: bool) -> list[Move]:
        """The moves that bring the keys, or the values, into the layout that the kernel takes."""
        width = view.own((*self.width, *self.value_width))
        return moves(view.layout, _operand(self._batch_of(view), self.key_heads, self.keys, width, packed=packed))

    def of_bias(self, view: View) -> list[Move]:
        """The moves that bring a mask or a bias into the layout [batch, heads, queries, keys]."""
        roles = self.batch, self.heads, self.queries, self.keys
        return moves(view.layout, tuple(role if view.own(role) else () for role in roles))

    def of_result(self, view: View, *, packed: bool) -> list[Move]:
        """The moves that bring the kernel's result into the layout of the tensor `view`."""
        return moves(_operand(self.batch, self.heads, self.queries, self.value_width, packed=packed), view.layout)

    def size_in(self, view: View, role: Axis) -> Size:
        """The size that a tensor has along one of the kernel's axes, such as `batch`. It is 1 or that of the result."""
        own = {factor: factor for factor in view.own(role)}
        return size_of(own.get(factor, factor) for factor in role) if own else 1

    def is_full(self, view: View, role: Axis) -> bool:
        """Whether the tensor provably has the result's size along one of the kernel's axes, and needs no broadcast."""
        return absorbs(self.size_in(view, role), size_of(role))

    def has_every_key(self, view: View) -> bool:
        """Whether the keys, or a bias, provably have one entry for each value.

        That holds for any size of at least 2, such as a cache plus new keys, since only a size of 1 is broadcast.
        """
        return self.is_full(view, self.keys) or is_at_most(2, self.size_in(view, self.keys))

    def _batch_of(self, view: View) -> Axis:
        return self.batch if view.own(self.batch) else ()


class Arrangement(NamedTuple):
    """The axes of a kernel's operands, and the tensors of the model at which the fold begins and ends."""

    axes: Axes
    is_packed: bool
    """Whether fewer nodes remain if the kernel gets the heads side by side, and not on an axis of their own."""
    query: Reach
    key: Reach
    value: Reach
    end: Reach
    cost: int
    """The cost of the nodes that the fold adds around the kernel, less that of the nodes which it removes there."""


_Costs = dict[bool, int]
"""The cost of the nodes between a tensor and the kernel, by whether the kernel gets the heads side by side."""


class _Option(NamedTuple):
    """A tensor at which the fold can begin or end, with the cost of its moves."""

    reach: Reach
    costs: _Costs


def arranged(core: Core, operands: Sequence[Sequence[Reach]], ends: Sequence[Reach]) -> Arrangement | None:
    """The cheapest arrangement, or None if the operands fit none. `operands` has the reaches of Q, K and V."""
    found = (each for axes in _ways_to_split(core, ends[-1].view) for each in _arrangements(core, axes, operands, ends))
    return min(found, key=lambda each: each.cost, default=None)


def _operand(batch: Axis, heads: Axis, tokens: Axis, width: Axis, *, packed: bool) -> Layout:
    return (batch, tokens, (*heads, *width)) if packed else (batch, heads, tokens, width)


def _ways_to_split(core: Core, result: View) -> Iterator[Axes]:
    leading, keys = result.own(core.leading), core.value.own(core.keys)
    cuts = [(leading[:cut], leading[cut:]) for cut in (*range(1, len(leading) + 1), 0)]
    for batch, heads in dict.fromkeys([*cuts, *(cut[::-1] for cut in cuts)]):
        if static(factor.size for factor in heads) is not None:
            yield Axes(batch, heads, heads, result.own(core.queries), keys, core.width, core.value_width)


def _arrangements(
    core: Core, axes: Axes, operands: Sequence[Sequence[Reach]], ends: Sequence[Reach]
) -> Iterator[Arrangement]:
    """Yield the cheapest arrangement on these axes with the heads side by side, and then the cheapest without."""

    @cache
    def key_costs(view: View, key_heads: Axis) -> _Costs | None:
        return _costs(replace(axes, key_heads=key_heads).of_key, view)

    def own_costs(view: View) -> _Costs | None:
        return key_costs(view, _key_heads(axes, view))

    if (fixed := _fixed_cost(core, axes)) is None:
        return
    options = (
        _options(axes, operands[0], partial(_costs, axes.of_query)),
        _options(axes, operands[1], own_costs),
        _options(axes, operands[2], own_costs),
        _options(axes, ends, partial(_costs, axes.of_result)),
    )
    for packed in (True, False) if all(options) else ():
        chosen = [min(each, key=lambda option: option.costs[packed] - option.reach.saving) for each in options]
        query, key, value, end = (option.reach for option in chosen)
        key_heads = _key_heads(axes, key.view, value.view)
        of_key, of_value = key_costs(key.view, key_heads), key_costs(value.view, key_heads)
        # Some forms repeat the keys and the values for every head, so that must be possible too.
        if of_key and of_value and key_costs(key.view, axes.heads) and key_costs(value.view, axes.heads):
            added = fixed + sum(costs[packed] for costs in (chosen[0].costs, of_key, of_value, chosen[3].costs))
            cost = added - sum(option.reach.saving for option in chosen)
            yield Arrangement(replace(axes, key_heads=key_heads), packed, query, key, value, end, cost)


def _key_heads(axes: Axes, *views: View) -> Axis:
    """The factors of the heads up to the last one along which any of these keys or values vary."""
    last = max((axes.heads.index(factor) + 1 for view in views for factor in view.own(axes.heads)), default=0)
    return axes.heads[:last]


def _fixed_cost(core: Core, axes: Axes) -> int | None:
    """The cost that is the same wherever the fold begins and ends, or None if a mask does not fit these axes."""
    masks = [step.view for step in core.bias if step.view]
    if not all(_fits(axes, mask, may_repeat_heads=True) for mask in masks):
        return None
    try:
        cost = cost_of(move.op for mask in masks for move in axes.of_bias(mask))
    except NoMovesError:
        return None
    return cost + (_HEADS_AS_SAMPLES if len(axes.batch) > 1 and not axes.heads else 0)


def _options(axes: Axes, reaches: Sequence[Reach], costs_of: Callable[[View], _Costs | None]) -> list[_Option]:
    return [_Option(reach, costs) for reach in reaches if _fits(axes, reach.view) and (costs := costs_of(reach.view))]


def _costs(plan: Callable[..., list[Move]], view: View) -> _Costs | None:
    """The costs of a tensor's moves, or None unless it can be moved both ways, since forms differ in what they take."""
    try:
        return {packed: cost_of(move.op for move in plan(view, packed=packed)) for packed in (True, False)}
    except NoMovesError:
        return None


def _fits(axes: Axes, view: View, *, may_repeat_heads: bool = False) -> bool:
    """Whether the tensor's batch and heads can each be made one axis.

    A size that may be 1 at run time can be broadcast only if it is an axis of its own.
    """
    loose = {own for own in flat(view.layout) for factor in (*axes.batch, *axes.heads) if _may_be_less(own, factor)}
    is_batch_fine = len(axes.batch) == 1 or loose.isdisjoint(axes.batch)
    return is_batch_fine and (loose.isdisjoint(axes.heads) or (may_repeat_heads and len(axes.heads) == 1))


def _may_be_less(own: Factor, factor: Factor) -> bool:
    return own == factor and not absorbs(own.size, factor.size)
