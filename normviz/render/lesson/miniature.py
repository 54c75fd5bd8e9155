"""Small sizes for a chain's tensors that keep its build."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from normviz.files.weights import Array
from normviz.graph.layout import Factor, Layout, flat
from normviz.graph.sizes import Shape, Size, bind, sources
from normviz.render.lesson.chain import Chain
from normviz.render.lesson.formula import REDUCTIONS, Call, Operand, Step
from normviz.render.lesson.layouts import Layouts, layouts_of

_DYNAMIC = 2  # what a dynamic size is taken to be where nothing is shrunk
_GROUPS = 3
_MAX_ELEMENTS = 1 << 18


class Miniature(ABC):
    """Its methods raise ValueError where the sizes do not fit the chain."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of the input."""

    @abstractmethod
    def shape_after(self, move: Call, before: tuple[int, ...]) -> tuple[int, ...]:
        """Of a Reshape or an Expand."""

    @abstractmethod
    def places(self, operand: Operand) -> Array:
        """The small operand, holding for each element its place in the model's flattened tensor."""


def miniatures(chain: Chain) -> Iterator[Miniature]:
    """The smallest first."""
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
    """Each factor keeps its first few indices, in every tensor alike."""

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


@dataclass(frozen=True)
class ByAxes(Miniature):
    """For a chain that mixes its input's axes up. A Reshape keeps the model's sizes, all but the last."""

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
    """Three groups of four or six elements. A window gets enough channels to slide past both ends."""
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
    """Two factors show. One that shares its axis with the groups must, or a group would look like one channel."""
    first, *rest = sorted(gathered, key=lambda factor: not any(other.axis == factor.axis for other in others))
    return {first: 2, rest[-1]: 3} if rest else {first: 4}


def _small_shapes(chain: Chain) -> Iterator[tuple[int, ...]]:
    """Equal sizes stay equal, since the chain may rely on that."""
    shape = tuple(map(bound, chain.input.shape or ()))
    if not any(made.function == "reshape" and isinstance(made.operands[0], Step) for made in chain.calls):
        yield tuple(min(size, _GROUPS) for size in shape)
    for last in (2, 3, 4) if len(shape) > 2 else ():
        yield min(shape[0], chain.lesson.samples), shape[1], *[1] * (len(shape) - 3), min(shape[-1], last)
    yield shape
