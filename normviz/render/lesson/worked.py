"""The first element of a step, worked out by hand."""

from dataclasses import dataclass, field

import numpy as np

from normviz.files.weights import Array
from normviz.render.lesson.arithmetic import is_elementwise
from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import REDUCTIONS, Call, Expression, Step, written
from normviz.render.lesson.table import number

_MAX_TERMS = 8
_DIGITS = 4  # one more than the grids show, so that the working adds up


@dataclass
class Worked:
    """Writes out the arithmetic that gives the first element of a step's result.

    That element comes from the first element of each operand, or from the first group or window.
    """

    example: Example
    step: Step
    used: dict[Expression, Array] = field(default_factory=dict)
    """For each step or operand, a mask of the elements that the arithmetic reads. `text` fills it in."""

    def text(self) -> str:
        """The arithmetic with its numbers and its result, or "" if nothing is computed or a sum would be too long."""
        formula = self._formula
        if not isinstance(formula, Call) or not all(map(self._is_simple, self.step.calls)):
            return ""
        if not any(is_elementwise(made) or _gathers(made) for made in self.step.calls):
            return ""
        value = float(self.example.value(self.step).flat[0])
        text = self._at(formula, {})
        return f"{text} {'=' if self._is_exact(value) else '≈'} {number(value, _DIGITS)}"

    @property
    def _formula(self) -> Expression | None:
        formula = self.step.formula
        return formula.operands[0] if isinstance(formula, Call) and formula.function == "reshape" else formula

    def _is_simple(self, made: Call) -> bool:
        if _gathers(made):
            return len(self._gathered(made)) <= _MAX_TERMS
        return made.function not in ("transpose", "expand", "ones")

    def _is_exact(self, value: float) -> bool:
        shown = [value, *(each for part, used in self.used.items() for each in self.example.value(part)[used])]
        return all(number(each, _DIGITS) == number(each, 12) for each in shown)

    def _gathered(self, made: Call) -> list[dict[int, int]]:
        shape = self.example.value(made.operands[0]).shape
        sizes = made.numbers if made.function == "window" else [shape[axis] for axis in made.axes]
        return [dict(zip(made.axes, index, strict=True)) for index in np.ndindex(*sizes)]

    def _at(self, expression: Expression, index: dict[int, int]) -> str:
        """Write an expression with its values at one position. `index` maps axes to indices, which default to 0."""
        return written(expression, lambda part: self._instead(part, index))

    def _instead(self, part: Expression, index: dict[int, int]) -> str | None:
        if isinstance(part, float):
            return None
        if not isinstance(part, Call) or part.function in ("along", "pad"):
            return self._element(part, index)
        if not _gathers(part):
            return None
        terms = [self._at(part.operands[0], each) for each in self._gathered(part)]
        if part.function == "largest":
            return f"max({', '.join(terms)})"
        total = " + ".join(terms).replace("+ −", "− ")
        if part.function == "sum":
            return total if part is self._formula else f"({total})"
        return f"({total}) / {len(terms)}"

    def _element(self, part: Expression, index: dict[int, int]) -> str:
        values = self.example.value(part)
        place = tuple(index.get(axis, 0) for axis in range(values.ndim))
        if isinstance(part, Call) and part.function == "along":
            return self._element(part.operands[0], {})
        self.used.setdefault(part, np.zeros(values.shape, bool))[place] = True
        return number(float(values[place]), _DIGITS)


def _gathers(made: Call) -> bool:
    return made.function in {*REDUCTIONS, "window"}
