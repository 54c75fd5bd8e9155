"""The arithmetic that gives the first element of a step's result, with numbers in the place of its symbols."""

from dataclasses import dataclass, field

import numpy as np

from normviz.files.weights import Array
from normviz.render.lesson.arithmetic import is_elementwise
from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import GATHERING, Call, Expression, Step, call

_MAX_TERMS = 8

Index = dict[int, int]
"""A position in a tensor, as an index for each axis. An axis that is left out has the index 0."""


@dataclass
class FirstElement:
    """Follows a step's first element back to the first element of each operand, or to the first group or window."""

    example: Example
    used: dict[Expression, Array] = field(default_factory=dict)
    """For each step or operand, a mask of the elements that the arithmetic reads. `working` fills it in."""

    def working(self, step: Step) -> Expression | None:
        """The step's formula with numbers as its leaves, or None if nothing is computed or a sum would be too long."""
        computes = any(is_elementwise(made) or made.function in GATHERING for made in step.calls)
        return self._at(step.formula, {}) if step.formula and computes and all(map(self._fits, step.calls)) else None

    def _fits(self, made: Call) -> bool:
        if made.function in GATHERING:
            return len(self._gathered(made)) <= _MAX_TERMS
        return made.function not in ("transpose", "expand", "ones")

    def _gathered(self, made: Call) -> list[Index]:
        shape = self.example.value(made.operands[0]).shape
        sizes = made.numbers if made.function == "window" else [shape[axis] for axis in made.axes]
        return [dict(zip(made.axes, index, strict=True)) for index in np.ndindex(*sizes)]

    def _at(self, part: Expression, index: Index) -> Expression:
        if not isinstance(part, Call):
            return part if isinstance(part, float) else self._element(part, index)
        if part.function in ("reshape", "along"):
            return self._at(part.operands[0], {})
        if part.function == "pad":
            return self._padded(part, index)
        if part.function not in GATHERING:
            return call(part.function, *(self._at(operand, index) for operand in part.operands))
        terms = [self._at(part.operands[0], index | each) for each in self._gathered(part)]
        total = call("max" if part.function == "largest" else "+", *terms)
        return total if part.function in ("largest", "sum") else call("/", total, float(len(terms)))

    def _padded(self, pad: Call, index: Index) -> Expression:
        (source,), (axis,) = pad.operands, pad.axes
        inner = index.get(axis, 0) - pad.numbers[0]
        return self._at(source, index | {axis: inner}) if 0 <= inner < self.example.value(source).shape[axis] else 0.0

    def _element(self, part: Expression, index: Index) -> float:
        values = self.example.value(part)
        place = tuple(index.get(axis, 0) for axis in range(values.ndim))
        self.used.setdefault(part, np.zeros(values.shape, bool))[place] = True
        return float(values[place])
