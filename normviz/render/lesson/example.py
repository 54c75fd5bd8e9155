"""A tiny tensor on its way through the steps of a chain."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from normviz.files.weights import Array
from normviz.render.lesson.arithmetic import computed, moved
from normviz.render.lesson.chain import Chain
from normviz.render.lesson.formula import MOVES, REDUCTIONS, Call, Count, Expression, Operand, Step
from normviz.render.lesson.miniature import Miniature, miniatures
from normviz.render.lesson.operand_values import operand_at

_SPAN = 9  # how many different whole numbers a group's made-up values are drawn from


@dataclass(frozen=True)
class Example:
    """A tiny input `x` for a chain, from which the value of each step and operand is computed on demand."""

    chain: Chain
    miniature: Miniature
    x: Array
    instead: Mapping[Expression, Array] = field(default_factory=dict)
    """Values that take the place of some steps or operands."""

    def value(self, expression: Expression) -> Array:
        if expression not in self._values:
            with np.errstate(all="ignore"):
                self._values[expression] = np.asarray(self._compute(expression))
        return self._values[expression]

    def reaches(self, step: Step) -> bool:
        """Whether a step's value can be computed, which it cannot at or after an op that has no formula."""
        try:
            self.value(step)
        except NotImplementedError:
            return False
        return True

    def groups(self, expression: Expression) -> Array | None:
        """For each element of the expression's value, the number of the group that it belongs to.

        Returns None if the chain has no groups, or if the elements cannot be traced back to the input.
        """
        if not self.chain.grouping or self._group_numbers is None or (origins := self._origins(expression)) is None:
            return None
        return np.asarray(self._group_numbers[origins])

    def on(self, x: Array) -> "Example":
        return replace(self, x=x)

    @cached_property
    def _values(self) -> dict[Expression, Array]:
        return dict(self.instead)

    @cached_property
    def _known_origins(self) -> dict[Expression, Array | None]:
        return {self.chain.input: np.arange(self.x.size).reshape(self.x.shape)}

    def _compute(self, expression: Expression) -> Array | float:
        if isinstance(expression, Step):
            return self.x if expression.formula is None else self.value(expression.formula)
        if isinstance(expression, Count) and expression.terms and expression.total:
            return self.value(expression.terms).size / self.value(expression.total).size
        if isinstance(expression, Operand):
            return operand_at(self.chain.finding.scope, expression, self.miniature.places(expression))
        if isinstance(expression, Call):
            return computed(expression, [self.value(operand) for operand in expression.operands], self.miniature)
        return expression

    def _origins(self, expression: Expression | None) -> Array | None:
        """For each element of the expression's value, the flat index of the input element that it comes from.

        An element of a statistic counts as coming from the first element that it reduces. Returns None if the elements
        cannot be traced back to the input.
        """
        if not isinstance(expression, Step | Call):
            return None
        if expression not in self._known_origins:
            found = self._origins(expression.formula) if isinstance(expression, Step) else self._of_call(expression)
            self._known_origins[expression] = found
        return self._known_origins[expression]

    def _of_call(self, made: Call) -> Array | None:
        known = [origins for origins in map(self._origins, made.operands) if origins is not None]
        if not known or made.function in ("pad", "window"):
            return None
        if made.function in REDUCTIONS:
            return np.asarray(known[0].min(made.axes, keepdims=True))
        if made.function in MOVES:
            return moved(made, known[0], self.miniature)
        return np.broadcast_to(max(known, key=np.size), self.value(made).shape)

    @cached_property
    def _group_numbers(self) -> Array | None:
        """The group number of each element of the flattened input. Each reduction merges the groups that it reduces."""
        leaders = np.arange(self.x.size)
        for made in self.chain.grouping:
            try:
                gathered = self._origins(made.operands[0])
            except NotImplementedError:
                return None
            if gathered is None:
                return None
            merged = np.arange(self.x.size)
            merged[gathered] = gathered.min(made.axes, keepdims=True)
            leaders = merged[leaders]
        return np.unique(leaders, return_inverse=True)[1].ravel()


def examples(chain: Chain) -> Iterator[Example]:
    """Yield an example for each miniature in which the shapes of the steps fit together, the smallest first."""
    for miniature in miniatures(chain):
        trial = Example(chain, miniature, np.ones(miniature.shape))
        with suppress(ValueError, IndexError):
            for step in chain.steps:
                trial.reaches(step)
            yield trial.on(chain.lesson.input_values(trial.on(_friendly(trial))))


def _friendly(trial: Example) -> Array:
    """Make up an input of small whole numbers. Each group has a mean of its own, which is whole too."""
    chain, shape, rng = trial.chain, trial.x.shape, np.random.default_rng(1)
    groups = trial.groups(chain.input)
    x = np.resize(rng.permutation(_SPAN) + 1.0, shape)
    if groups is None:
        return x
    for group, places in enumerate(np.argsort(groups, axis=None, kind="stable").reshape(groups.max() + 1, -1)):
        numbers = np.resize(rng.permutation(_SPAN), len(places)) + (1, -3, 3)[group % 3]
        numbers[numbers.argmax()] += -numbers.sum() % min(len(places), _SPAN)
        x.flat[places] = numbers
    return x
