"""The lesson of the family `activations`: the usual walk, compared with the op's definition."""

import math
from collections.abc import Iterator
from types import MappingProxyType

from markupsafe import Markup

from normviz.families.activations.finding import NEAR, Activation, ScaledL2Norm, SpeltOut, SpeltSoftmax
from normviz.families.activations.search import OTHER_CONSTANT
from normviz.families.activations.softmax import DENOMINATOR, SOFTMAX_AXIS
from normviz.files.weights import Array
from normviz.graph.facts import Fact
from normviz.graph.index import Node
from normviz.render.lesson.comparison import DIFFERENT, OUTLINED, agrees, below_the_floor, side_by_side
from normviz.render.lesson.example import Example
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import numbers, paragraph
from normviz.render.lesson.roles import Role
from normviz.render.lesson.script import Script
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Refusal

_IDEAS: dict[type, str] = {
    Activation: "It multiplies each element by a gate, which rises from 0 to 1 as that element grows.",
    SpeltSoftmax: "It turns the numbers along one axis into positive weights that add up to 1.",
    ScaledL2Norm: (
        "The L2 norm of C numbers is √C times their root mean square, so a factor of √C undoes that. The example keeps "
        "the model's C, as if the channels that it leaves out were all 0."
    ),
}
_ADVICE = {
    OTHER_CONSTANT: "Keep the nodes, since the model was trained with them. If it is a mistake, fix the source.",
    SOFTMAX_AXIS: "Keep the nodes. If they are meant to be a Softmax, sum over one axis and keep that axis.",
    DENOMINATOR: "Keep the nodes. A Softmax needs no guard, so you may remove that from the source.",
}
_ROOTS = {math.sqrt(2): "√2", math.sqrt(0.5): "1/√2", math.sqrt(2 / math.pi): "√(2/π)"}
_SLIGHT = 1e-6
"""The relative difference from which the results of an approximate fold are shown as different."""


class ActivationLesson(Lesson):
    finding: SpeltOut
    advice = MappingProxyType(_ADVICE)

    @property
    def formula(self) -> str:
        return f"y = {self.finding.formula}"

    @property
    def purpose(self) -> str:
        return _IDEAS[type(self.finding)]

    def checks(self) -> Iterator[str]:
        if not self.finding.deviation:
            yield f"The nodes compute {self.finding.formula}, with each constant as exact as its type allows."
        yield "No operand changes the shape, and nothing else needs the costliest step."

    def role_of(self, script: Script, node: Node, operand: Fact) -> Role:
        names = [name for root, name in _ROOTS.items() if math.isclose(operand.uniform or 0, root, rel_tol=NEAR)]
        return Role("c", f"the model's value for {names[0]}") if names else super().role_of(script, node, operand)

    def input_values(self, trial: Example) -> Array:
        """The numbers of the tiny input. For a gate they are scaled down to the range in which it bends."""
        return super().input_values(trial) * (0.75 if isinstance(self.finding, Activation) else 1)

    def expected(self, example: Example) -> Array | None:
        if self.finding.refusal or not example.reaches(self.chain.result):
            return None
        result = self.finding.by_definition(example.x)
        return None if self.finding.deviation and not agrees(example, result) else result

    def where_they_differ(self, form: Form) -> Iterator[Markup]:
        finding, example = self.finding, self._whole_example
        if example and isinstance(finding, ScaledL2Norm):
            title = self.title_of(form)
            yield from below_the_floor(example, finding.floor, title, lambda small: finding.by_definition(small.x))
        elif example:
            yield from self._beside_the_op(example, _SLIGHT)

    def evidence(self, refusal: Refusal) -> Iterator[Markup]:
        if refusal.code == OTHER_CONSTANT and (example := self._whole_example):
            yield from self._beside_the_op(example, DIFFERENT)
        else:
            yield from super().evidence(refusal)

    @property
    def _whole_example(self) -> Example | None:
        """The example, if it has numbers for every step."""
        return self.example if self.example and self.example.reaches(self.chain.result) else None

    def _beside_the_op(self, example: Example, tolerance: float) -> Iterator[Markup]:
        kind = self.finding.kind
        grids = side_by_side(example, kind, self.finding.by_definition(example.x), tolerance)
        how = "The difference is too small to show." if grids[-1].outlined is None else OUTLINED
        yield paragraph(f"Here a tiny made-up input goes through the chain and through {kind}, {self.formula}. {how}")
        yield numbers("The chain and the op", grids)
