"""Choose which factors a kernel gets as its batch and as its heads, and at which tensors the fold begins and ends.

To a kernel the batch and the heads are both just axes along which attention is repeated, so any choice is right. The
best one leaves the fewest nodes around the kernel, which is the model's own choice wherever it splits its heads.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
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
    """The first factors of the heads. Along the others, heads share their keys and values."""
    queries: Axis
    keys: Axis
    width: Axis
    value_width: Axis

    def of_query(self, view: View, *, packed: bool) -> list[Move]:
        return moves(view.layout, _operand(self._batch_of(view), self.heads, self.queries, self.width, packed=packed))

    def of_key(self, view: View, *, packed: bool) -> list[Move]:
        """The moves of the keys or of the values."""
        width = view.own((*self.width, *self.value_width))
        return moves(view.layout, _operand(self._batch_of(view), self.key_heads, self.keys, width, packed=packed))

    def of_bias(self, view: View) -> list[Move]:
        roles = self.batch, self.heads, self.queries, self.keys
        return moves(view.layout, tuple(role if view.own(role) else () for role in roles))

    def of_result(self, view: View, *, packed: bool) -> list[Move]:
        return moves(_operand(self.batch, self.heads, self.queries, self.value_width, packed=packed), view.layout)

    def size_in(self, view: View, role: Axis) -> Size:
        """The size of one axis of a tensor once it is arranged. It is 1 or the axis's size in the result."""
        return (
            size_of(view.own([factor])[0] if view.own([factor]) else factor for factor in role) if view.own(role) else 1
        )

    def is_full(self, view: View, role: Axis) -> bool:
        """Whether the tensor provably has the result's size on one axis, once it is arranged."""
        return absorbs(self.size_in(view, role), size_of(role))

    def has_every_key(self, view: View) -> bool:
        """Whether the keys, or a bias, are provably as many as the values. A cache and the new keys are at least 2."""
        return self.is_full(view, self.keys) or is_at_most(2, self.size_in(view, self.keys))

    def _batch_of(self, view: View) -> Axis:
        return self.batch if view.own(self.batch) else ()


class Arrangement(NamedTuple):
    axes: Axes
    is_packed: bool
    """Whether fewer nodes remain if the kernel gets the heads side by side, and not on an axis of their own."""
    query: Reach
    key: Reach
    value: Reach
    end: Reach
    cost: int


def arranged(core: Core, operands: Sequence[Sequence[Reach]], ends: Sequence[Reach]) -> Arrangement | None:
    """The cheapest arrangement, or None if the operands fit none. `operands` has the reaches of Q, K and V."""
    options = []
    for axes in _ways_to_split(core, ends[-1].view):
        for packed in (True, False):
            with suppress(NoMovesError):
                options.append(_cheapest(core, axes, operands, ends, packed=packed))
    return min(options, key=lambda each: each.cost, default=None)


def _operand(batch: Axis, heads: Axis, tokens: Axis, width: Axis, *, packed: bool) -> Layout:
    return (batch, tokens, (*heads, *width)) if packed else (batch, heads, tokens, width)


def _ways_to_split(core: Core, result: View) -> Iterator[Axes]:
    leading, keys = result.own(core.leading), core.value.own(core.keys)
    cuts = [(leading[:cut], leading[cut:]) for cut in (*range(1, len(leading) + 1), 0)]
    for batch, heads in dict.fromkeys([*cuts, *(cut[::-1] for cut in cuts)]):
        if static(factor.size for factor in heads) is not None:
            yield Axes(batch, heads, heads, result.own(core.queries), keys, core.width, core.value_width)


def _cheapest(
    core: Core, axes: Axes, operands: Sequence[Sequence[Reach]], ends: Sequence[Reach], *, packed: bool
) -> Arrangement:
    def sharing(*views: View) -> Axes:
        last = max((axes.heads.index(factor) + 1 for view in views for factor in view.own(axes.heads)), default=0)
        return replace(axes, key_heads=axes.heads[:last])

    def of_shared(view: View, *, packed: bool) -> list[Move]:
        return sharing(view).of_key(view, packed=packed)

    best = partial(_best, axes, packed=packed)
    query, key, value = best(operands[0], axes.of_query), best(operands[1], of_shared), best(operands[2], of_shared)
    end, shared = best(ends, axes.of_result), sharing(key.view, value.view)
    terms = [step.view for step in core.bias if step.view]
    if not all(_fits(axes, term, may_repeat_heads=True) for term in terms):
        raise NoMovesError
    for view, each in ((view, each) for view in (key.view, value.view) for each in (shared, axes)):
        each.of_key(view, packed=not packed)  # Every form must be able to write what it needs.
        each.of_key(view, packed=packed)
    steps = [
        *axes.of_query(query.view, packed=packed),
        *(step for each in (key, value) for step in shared.of_key(each.view, packed=packed)),
        *(step for term in terms for step in axes.of_bias(term)),
        *axes.of_result(end.view, packed=packed),
    ]
    cost = cost_of(step.op for step in steps) - sum(each.saving for each in (query, key, value, end))
    cost += _HEADS_AS_SAMPLES if len(axes.batch) > 1 and not axes.heads else 0
    return Arrangement(shared, packed, query, key, value, end, cost)


def _best(axes: Axes, reaches: Sequence[Reach], plan: Callable[..., list[Move]], *, packed: bool) -> Reach:
    costs = {}
    for number, reach in enumerate(reaches):
        with suppress(NoMovesError):
            if _fits(axes, reach.view):
                plan(reach.view, packed=not packed)
                costs[number] = cost_of(step.op for step in plan(reach.view, packed=packed)) - reach.saving
    if not costs:
        raise NoMovesError
    return reaches[min(costs, key=costs.__getitem__)]


def _fits(axes: Axes, view: View, *, may_repeat_heads: bool = False) -> bool:
    """Whether the tensor's batch and heads can each be made one axis.

    A size that may be 1 at run time can be broadcast only if it is an axis of its own.
    """
    loose = {own for own in flat(view.layout) for factor in (*axes.batch, *axes.heads) if _may_be_less(own, factor)}
    is_batch_fine = len(axes.batch) == 1 or loose.isdisjoint(axes.batch)
    return is_batch_fine and (loose.isdisjoint(axes.heads) or (may_repeat_heads and len(axes.heads) == 1))


def _may_be_less(own: Factor, factor: Factor) -> bool:
    return own == factor and not absorbs(own.size, factor.size)
