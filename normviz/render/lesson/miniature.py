"""Shrink a chain's tensors to small sizes that keep the chain's structure."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from normviz.files.weights import Array
from normviz.graph.layout import Axis, Factor, Layout, flat
from normviz.graph.sizes import Shape, Size, bind, sources
from normviz.render.lesson.chain import Chain
from normviz.render.lesson.formula import REDUCTIONS, Call, Operand, Step
from normviz.render.lesson.layouts import Layouts, layouts_of

_DYNAMIC = 2  # the value that stands in for a dynamic size wherever the model's own size is needed
_GROUPS = 3
_MAX_ELEMENTS = 1 << 18


class Miniature(ABC):
    """One way to shrink all of a chain's tensors. Its methods raise ValueError where the sizes do not fit the chain."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of the shrunken input."""

    @abstractmethod
    def shape_after(self, move: Call, before: tuple[int, ...]) -> tuple[int, ...]:
        """The shrunken shape of the result of a Reshape or an Expand whose input has the shape `before`."""

    @abstractmethod
    def places(self, operand: Operand) -> Array:
        """An array of the shrunken operand's shape, with each element's flat index in the model's tensor."""

    def labels(self, part: Step | Operand, shape: tuple[int, ...]) -> dict[int, list[str]]:
        """The indices of the model's tensor that a shrunken one of this shape keeps, along the axes that skip some."""
        return {}


def miniatures(chain: Chain) -> Iterator[Miniature]:
    """Yield the ways to shrink a chain's tensors, the smallest first."""
    if chain.input.shape is None:
        return
    options: list[Miniature]
    if layouts := layouts_of(chain):
        small = _small_sizes(chain, layouts)
        whole = {factor: bound(factor.size) for factor in layouts.gathered_by(chain.calls)}
        options = [ByFactors(layouts, chain, small), ByFactors(layouts, chain, small | whole)]
    else:
        options = [ByAxes(chain.input.shape, shape) for shape in _small_shapes(chain)]
    if chain.lesson.keeps_groups_whole:
        options = options[-1:]
    yield from (option for option in options if math.prod(option.shape) <= _MAX_ELEMENTS)


def bound(size: Size) -> int:
    return bind(size, dict.fromkeys(sources([size]), _DYNAMIC))


@dataclass(frozen=True)
class ByFactors(Miniature):
    """A miniature in which each factor of the input keeps its first few indices, in every tensor alike."""

    layouts: Layouts
    chain: Chain
    sizes: dict[Factor, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shape_of(self.layouts.of[self.chain.input])

    def shape_of(self, layout: Layout) -> tuple[int, ...]:
        return tuple(math.prod(self.sizes[factor] for factor in axis) for axis in layout)

    def shape_after(self, move: Call, before: tuple[int, ...]) -> tuple[int, ...]:
        shape = self.shape_of(self.layouts.of[move])
        if move.function == "expand" or math.prod(shape) == math.prod(before):
            return shape
        padded = [size for size in before if size != 1]  # Only axes of size 1 come and go.
        return tuple(1 if size == 1 or not padded else padded.pop(0) for size in shape)

    def places(self, operand: Operand) -> Array:
        if operand not in self.layouts.of:
            raise ValueError
        return self.places_in(self.layouts.of[operand])

    def places_in(self, layout: Layout) -> Array:
        places = np.zeros((), np.int64)
        for factor in flat(layout):
            places = np.add.outer(places * max(bound(factor.size), self.sizes[factor]), np.arange(self.sizes[factor]))
        return places.reshape(self.shape_of(layout))

    def labels(self, part: Step | Operand, shape: tuple[int, ...]) -> dict[int, list[str]]:
        found = {number: self._labels(axis) for number, axis in enumerate(self.layouts.of.get(part, ()))}
        return {
            number: labels
            for number, labels in found.items()
            if shape[number : number + 1] == (len(labels),) and labels[-1] != str(len(labels) - 1)
        }

    def _labels(self, axis: Axis) -> list[str]:
        """The model's indices along an axis. Where those depend on a dynamic size, each factor gets its own index."""
        varying = [factor for factor in axis if self.sizes[factor] > 1]
        if varying and any(not isinstance(factor.size, int) for factor in axis[axis.index(varying[0]) + 1 :]):
            return [",".join(map(str, index)) for index in np.ndindex(*map(self.sizes.__getitem__, varying))]
        return list(map(str, self.places_in((axis,))))


@dataclass(frozen=True)
class ByAxes(Miniature):
    """A miniature that shrinks whole axes, for a chain through which the input's factors cannot be followed.

    A Reshape keeps the model's sizes, except that it keeps the shrunken batch and infers its last size.
    """

    whole: Shape
    small: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.small

    def shape_after(self, move: Call, before: tuple[int, ...]) -> tuple[int, ...]:
        if move.shape is None:
            raise ValueError
        if move.shape == self.whole:
            return self.small
        if isinstance(source := move.operands[0], Call) and source.function in REDUCTIONS:
            return tuple(size for axis, size in enumerate(before) if axis not in source.axes)
        leading = tuple(map(bound, move.shape[:-1]))
        return (self.small[0], *leading[1:], -1) if leading and move.shape[0] == self.whole[0] else (*leading, -1)

    def places(self, operand: Operand) -> Array:
        if (shape := operand.fact.shape) is None or math.prod(map(bound, shape)) > _MAX_ELEMENTS:
            raise ValueError
        places = np.arange(math.prod(map(bound, shape))).reshape(tuple(map(bound, shape)))
        for back in range(-min(len(shape), len(self.whole)), 0):
            if shape[back] == self.whole[back]:
                places = places.take(range(self.small[back]), back)
        return places


def _small_sizes(chain: Chain, layouts: Layouts) -> dict[Factor, int]:
    """Choose a small size for each factor of the input, aiming at three groups of four or six elements.

    If the chain slides a window, the window gets enough channels to slide past both ends.
    """
    gathered = sorted(layouts.gathered_by(chain.calls).intersection(layouts.factors))
    others = [factor for factor in layouts.factors if factor not in gathered]
    widths = [made.numbers[0] for made in chain.calls if made.function == "window"]
    if widths:
        wanted = dict.fromkeys(gathered, max(widths) + 1)
    elif gathered:
        wanted = _within_group(gathered, others) | dict.fromkeys(others[-1:], _GROUPS)
    else:
        wanted = dict(zip(others[::-1], (4, 2), strict=False))
    limits = {factor: factor.size if isinstance(factor.size, int) else math.inf for factor in layouts.factors}
    return {factor: int(min(wanted.get(factor, 1), limit)) for factor, limit in limits.items()}


def _within_group(gathered: list[Factor], others: list[Factor]) -> dict[Factor, int]:
    """Choose sizes above 1 for at most two of the factors inside a group.

    A factor that shares its axis with the groups is chosen first, or a group would look like one channel.
    """
    first, *rest = sorted(gathered, key=lambda factor: not any(other.axis == factor.axis for other in others))
    return {first: 2, rest[-1]: 3} if rest else {first: 4}


def _small_shapes(chain: Chain) -> Iterator[tuple[int, ...]]:
    """Yield small input shapes to try, and the model's own shape last.

    The first keeps equal sizes equal, since the chain may rely on that. It is left out if the chain reshapes a step.
    """
    shape = tuple(map(bound, chain.input.shape or ()))
    if not any(made.function == "reshape" and isinstance(made.operands[0], Step) for made in chain.calls):
        yield tuple(min(size, _GROUPS) for size in shape)
    for last in (2, 3, 4) if len(shape) > 2 else ():
        yield min(shape[0], chain.lesson.samples), shape[1], *[1] * (len(shape) - 3), min(shape[-1], last)
    yield shape
