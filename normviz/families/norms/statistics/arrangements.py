"""Which kinds of norm take their statistics over a given group of elements, and how weights fit them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from normviz.families.norms.interpreter.algebra import Normalized, Weight, varying
from normviz.families.norms.meaning import Kind, Parameter, Term
from normviz.files.weights import Array
from normviz.graph.facts import MAX_CONSTANT
from normviz.graph.inference import MAX_COMPUTED
from normviz.graph.layout import Axis, Group, Layout, flat, size_of
from normviz.graph.polynomial import Polynomial, constant, of_size
from normviz.graph.sizes import static


class Preference(IntEnum):
    """The order of choice among the ops that compute the same norm. The lowest value wins."""

    SPLIT_CHANNELS = 0
    TRAILING_AXES = 1
    PER_CHANNEL = 2
    UNSPLIT_CHANNELS = 3
    STRETCHED = 4


@dataclass(frozen=True)
class Arrangement:
    """One way to order the axes so that the op `kind` takes its statistics over the same elements as the chain."""

    kind: Kind
    preference: Preference
    perm: tuple[int, ...]
    """The order in which the op wants the axes."""
    parameter_axes: Layout = ()
    attributes: dict[str, int | float] = field(default_factory=dict)


def arrangements(norm: Normalized, layout: Layout, statistics: Layout | None, factors: Axis) -> Iterator[Arrangement]:
    """Yield each arrangement in which a norm op takes its statistics over the same elements as `norm`.

    `statistics` is the layout in which the chain took them, if it reshaped the input to take them.
    """
    spread, identity = norm.spread, tuple(range(len(layout)))
    inside = [axis for axis in identity if spread.group.intersection(layout[axis])]
    whole = all(spread.group.issuperset(layout[axis]) for axis in inside)
    if norm.length and whole and len(inside) == 1:
        attributes: dict[str, int | float] = {"axis": inside[0], "p": 1 if spread.absolute else 2}
        yield Arrangement(Kind.LP, Preference.TRAILING_AXES, identity, attributes=attributes)
        return
    if spread.is_lp:
        return
    used = _used_factors(norm, factors)
    if whole and inside:
        yield from _over_trailing_axes(norm, layout, inside, used)
    if spread.centred and inside and 0 not in inside:
        for channel in identity[1:]:
            yield from _by_channel(norm, layout, channel, statistics, used)


def _over_trailing_axes(
    norm: Normalized, layout: Layout, inside: list[int], used: set[object]
) -> Iterator[Arrangement]:
    perm = tuple(range(len(layout)))
    outside = [axis for axis in perm if axis not in inside and (layout[axis] or axis < inside[0])]
    if outside and outside[-1] > inside[0]:
        if 0 in inside:
            return  # That is a BatchNorm in training, not a LayerNorm in another axis order.
        perm = (*outside, *(axis for axis in perm if axis not in outside))
    axes = tuple(layout[axis] for axis in perm[len(outside) :])
    preference = Preference.TRAILING_AXES
    if not isinstance(count := size_of(flat(axes)), int) or count > MAX_CONSTANT:
        shrunk = tuple(axis if used.intersection(axis) else () for axis in axes)
        axes, preference = shrunk, preference if shrunk == axes else Preference.STRETCHED
    attributes = {"axis": -len(axes), "epsilon": norm.spread.epsilon}
    yield Arrangement(Kind.LAYER if norm.spread.centred else Kind.RMS, preference, perm, axes, attributes)


def _by_channel(
    norm: Normalized, layout: Layout, channel: int, statistics: Layout | None, used: set[object]
) -> Iterator[Arrangement]:
    group, channels = norm.spread.group, layout[channel]
    rest = [axis for axis in range(1, len(layout)) if axis != channel]
    apart = _leading_outside(channels, group)
    groups = size_of(apart)
    if not group.issuperset(flat(layout[axis] for axis in rest) + channels[len(apart) :]):
        return
    if not isinstance(groups, int) or not isinstance(size_of(channels), int):
        return
    perm, epsilon = (0, channel, *rest), norm.spread.epsilon
    # One group, or one per channel, is a GroupNorm if the chain gave the groups an axis.
    regrouped = statistics is not None and statistics[:1] == layout[:1]
    is_split = (apart and apart != channels) or (regrouped and channels and apart in (statistics or ())[1:])
    if is_split or used:
        preference = Preference.SPLIT_CHANNELS if is_split else Preference.UNSPLIT_CHANNELS
        yield Arrangement(Kind.GROUP, preference, perm, (channels,), {"num_groups": groups, "epsilon": epsilon})
    if apart == channels and rest:
        yield Arrangement(Kind.INSTANCE, Preference.PER_CHANNEL, perm, (channels,), {"epsilon": epsilon})


def _leading_outside(axis: Axis, group: Group) -> Axis:
    return axis[: next((k for k, factor in enumerate(axis) if factor in group), len(axis))]


def _used_factors(norm: Normalized, factors: Axis) -> set[object]:
    """The factors along which the scale or the bias changes."""
    used: set[object] = set()
    for atoms, coefficient in (*norm.scale.terms.items(), *norm.bias.terms.items()):
        used |= varying(coefficient, factors)
        used.update(factor for atom, _ in atoms if isinstance(atom, Weight) for factor in atom.factors)
    return used


def without_scale(norm: Normalized, layout: Layout, factors: Axis) -> tuple[Normalized, Array] | None:
    """Split a norm into one without a scale, and its constant scale as the operand of a Mul after it.

    The result is None if the norm has a bias, or if its scale is not constant.
    """
    spread = norm.spread
    degree = spread.degree if spread.is_lp else 0  # The result of a bare L1 or L2 norm has length 1.
    count, used = size_of(spread.group), _used_factors(norm, factors)
    axes = tuple(axis if used.intersection(axis) else () for axis in layout)
    gain = fit(norm.scale * of_size(count, degree), axes, factors)
    if norm.bias.terms or gain is None or gain.array is None:
        return None
    return replace(norm, scale=of_size(count, -degree) if degree else constant(1)), gain.array


def fit(polynomial: Polynomial, axes: Layout, factors: Axis) -> Parameter | None:
    """Turn a scale or bias into an input of the op that runs along `axes`.

    The result is None if the polynomial changes along other axes, or with a dynamic size.
    """
    own = flat(axes)
    grid, shape = static(factor.size for factor in own), static(map(size_of, axes))
    if grid is None or shape is None:
        return None
    terms = []
    for atoms, coefficient in polynomial.terms.items():
        tensors = []
        for atom, power in atoms:
            if not isinstance(atom, Weight) or power != 1 or atom.factors != tuple(f for f in own if f in atom.factors):
                return None
            tensors.append((atom.name, tuple(n if f in atom.factors else 1 for f, n in zip(own, grid, strict=True))))
        if not varying(coefficient, factors).issubset(own):
            return None
        terms.append(Term(_on_grid(coefficient, own, factors), tuple(sorted(tensors))))
    return None if math.prod(shape) > MAX_COMPUTED else Parameter(tuple(terms), grid, shape)


def _on_grid(coefficient: Array, own: Axis, factors: Axis) -> Array:
    if not coefficient.ndim:
        return coefficient
    kept = np.asarray(coefficient[tuple(slice(None) if factor in own else 0 for factor in factors)])
    return kept.transpose([sorted(own).index(factor) for factor in own])
