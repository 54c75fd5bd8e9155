"""The lesson of a Clip."""

from collections.abc import Iterator

import numpy as np

from normviz.families.norms.clip import Clip
from normviz.families.norms.lesson.common import Counterexample, NativeOpLesson, what_is_written
from normviz.files.weights import Array
from normviz.graph.facts import Fact
from normviz.graph.index import Node
from normviz.render.lesson.digits import number
from normviz.render.lesson.example import Example
from normviz.render.lesson.roles import HIGH, LOW, Role
from normviz.render.lesson.script import Script
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Refusal


class ClipLesson(NativeOpLesson):
    finding: Clip
    purpose = "It holds each number between two bounds. It takes no statistics, so it has no groups."
    formula = "y = min(max(x, low), high)"

    def checks(self) -> Iterator[str]:
        low, high = self.finding.bounds.values()
        yield f"Each bound is one constant number, and neither is NaN: {low:g} and {high:g}."
        yield "Neither bound has more dimensions than the input, so the shape stays."
        if self.finding.anchor.op == "Min":
            yield "The bounds do not cross, so their order does not matter."
        else:
            yield f"{self.finding.anchor.op} comes first, as the lower bound does in Clip."

    def what_is_written(self, form: Form) -> str:
        return what_is_written(form, Clip.kind, {})

    def role_of(self, script: Script, node: Node, operand: Fact) -> Role:
        return HIGH if node.op == "Min" else LOW

    def input_values(self, trial: Example) -> Array:
        """The numbers of the tiny input: a third lie below the bounds, a third between them and a third above."""
        values = [trial.value(bound) for bound in self.chain.with_role(LOW, HIGH)]
        bounds = [float(each) for value in values for each in value.flat if abs(each) < 1e30]
        low, high = min(bounds, default=0), max(bounds, default=0)
        if len(values) == 1:  # A Relu's bound is 0.
            low, high = min(low, 0), max(high, 0)
        return np.asarray(low + (trial.x - 3) * ((high - low) / 4 or 1))

    def counterexamples(self, example: Example, refusal: Refusal) -> Iterator[Counterexample]:
        """Yield the example with what the op Clip gives on it.

        Clip takes one number for each bound, and ignores a bound that is NaN.
        """
        bounds = {each.role: float(example.value(each).flat[0]) for each in self.chain.with_role(LOW, HIGH)}
        low, high = bounds.get(LOW, 0.0), bounds.get(HIGH, np.inf)
        op = f"Clip from {number(low)} to {number(high)}"
        yield Counterexample(example, np.asarray(np.fmin(np.fmax(example.x, low), high)), op)
