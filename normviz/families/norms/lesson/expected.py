"""Evaluate a proved meaning on a lesson's tiny tensor, by the op's definition and without the chain's steps."""

import math
from dataclasses import dataclass, replace

import numpy as np

from normviz.families.norms.lesson.groups import frame
from normviz.families.norms.meaning import Kind, Meaning, OuterOp, Parameter
from normviz.families.norms.reference import reference, silu
from normviz.files.weights import Array
from normviz.graph.layout import Layout
from normviz.render.lesson.chain import Chain
from normviz.render.lesson.example import Example
from normviz.render.lesson.miniature import ByFactors
from normviz.render.lesson.operand_values import tensor_at


def expected(example: Example, meaning: Meaning) -> Array | None:
    """What the op gives on the example's tiny input, or None if its parameters cannot be cut down to that size."""
    chain = example.chain
    if (small := shrunk(example, meaning)) is None:
        return None
    y = reference(small.meaning(), _with_addends(example, meaning), small.feeds())
    return y if chain.result.tensor == chain.finding.end.output else silu(y)


def shrunk(example: Example, meaning: Meaning) -> "Shrunk | None":
    """The meaning at the example's sizes, or None unless the example was shrunk factor by factor."""
    return Shrunk(example.chain, example.miniature, meaning) if isinstance(example.miniature, ByFactors) else None


def _with_addends(example: Example, meaning: Meaning) -> Array:
    """The input of the norm's formula: the example's input, plus whatever a fused kernel first adds to it."""
    chain = example.chain
    if chain.input.tensor == chain.finding.x and not meaning.addends:
        return example.x
    return np.asarray(sum(map(example.value, chain.steps[1].calls[-1].operands)))


@dataclass(frozen=True)
class Shrunk:
    """A meaning with its attributes and parameters cut down to the sizes of a lesson's tiny tensor."""

    chain: Chain
    miniature: ByFactors
    whole: Meaning

    def meaning(self) -> Meaning:
        whole, places = self.whole, self.miniature.places_in
        return replace(
            whole,
            attributes={**whole.attributes, **({"num_groups": self._groups} if whole.kind == Kind.GROUP else {})},
            parameters={role: Parameter((), name=role) for role in whole.parameters},
            before=self._steps(whole.before),
            after=self._steps(whole.after),
            gain=None if whole.gain is None else whole.gain.take(places(_aligned(whole.gain.shape, self._end))),
        )

    def feeds(self) -> dict[str, Array]:
        return {role: self._value(parameter) for role, parameter in self.whole.parameters.items()}

    @property
    def _frame(self) -> Layout:
        return frame(self.chain, self.miniature.layouts, self.whole)

    @property
    def _end(self) -> Layout:
        end = next(step for step in self.chain.steps if step.tensor == self.chain.finding.end.output)
        return self.miniature.layouts.of[end]

    @property
    def _groups(self) -> int:
        """The number of groups in the tiny tensor. The groups are the leading factors of the channel axis."""
        whole, small = 1, 1
        for factor in self._frame[1]:
            if whole < self.whole.attributes["num_groups"] and isinstance(factor.size, int):
                whole, small = whole * factor.size, small * self.miniature.sizes[factor]
        return small

    def _steps(self, steps: tuple[OuterOp, ...]) -> tuple[OuterOp, ...]:
        """The steps at the tiny tensor's sizes. A Reshape beside the op always leads to the shape of the result."""
        reshape = OuterOp("Reshape", self.miniature.shape_of(self._end))
        return tuple(reshape if step.op == "Reshape" else step for step in steps)

    def _value(self, parameter: Parameter) -> Array:
        is_by_channel = self.whole.kind in (Kind.GROUP, Kind.INSTANCE)
        layout = self._frame[1:2] if is_by_channel else _aligned(parameter.shape, self._frame)
        scope, places = self.chain.finding.scope, self.miniature.places_in(layout)
        if parameter.name:
            return tensor_at(scope, parameter.name, places)
        total = np.zeros(places.shape)
        for term in parameter.terms:
            product = np.broadcast_to(term.coefficient, parameter.grid).take(places).astype(np.float64)
            for name, dims in term.tensors:
                own = np.broadcast_to(np.arange(math.prod(dims)).reshape(dims), parameter.grid)
                product = product * tensor_at(scope, name, own.take(places))
            total = total + product
        return total


def _aligned(shape: tuple[int, ...], layout: Layout) -> Layout:
    """The layout of a tensor of this shape that broadcasts against another."""
    return tuple(layout[back] if shape[back] != 1 else () for back in range(-len(shape), 0))
