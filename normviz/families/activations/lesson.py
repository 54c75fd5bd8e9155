"""The lesson of the family `activations`: the usual walk, held against the op's definition."""

from collections.abc import Iterator
from types import MappingProxyType

from markupsafe import Markup

from normviz.families.activations.finding import Activation, ScaledL2Norm, SpeltOut, SpeltSoftmax
from normviz.families.activations.search import OTHER_CONSTANT
from normviz.families.activations.softmax import DENOMINATOR, SOFTMAX_AXIS
from normviz.files.weights import Array
from normviz.render.lesson.agreement import agrees
from normviz.render.lesson.example import Example
from normviz.render.lesson.grids import side_by_side
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import numbers, paragraph
from normviz.rewrite.refusal import Refusal

_IDEAS: dict[type, str] = {
    Activation: "It multiplies each element by a gate, which rises from 0 to 1 as that element grows.",
    SpeltSoftmax: "It turns the numbers along one axis into positive weights that add up to 1.",
    ScaledL2Norm: "The L2 norm of C numbers is √C times their root mean square, so a factor of √C undoes that.",
}
_ADVICE = {
    OTHER_CONSTANT: "Keep the nodes, since the model was trained with them. If it is a slip, mend the source.",
    SOFTMAX_AXIS: "Keep the nodes. If they are meant to be a Softmax, sum over one axis and keep that axis.",
    DENOMINATOR: "Keep the nodes. A Softmax needs no guard, so you may remove that from the source.",
}
_VISIBLE = 1e-4
"""The relative difference from which the cells of a look-alike are outlined."""


class ActivationLesson(Lesson):
    finding: SpeltOut
    advice = MappingProxyType(_ADVICE)

    @property
    def formula(self) -> str:
        return f"y = {self.finding.formula}"

    def introduction(self) -> Iterator[str]:
        yield f"{next(super().introduction())} {_IDEAS[type(self.finding)]}"

    def checks(self) -> Iterator[str]:
        if not self.finding.deviation:
            yield f"The nodes compute {self.finding.formula}, with each constant as exact as its type allows."
        yield "No operand changes the shape, and nothing else needs the costliest step."

    def input_values(self, trial: Example) -> Array:
        """A gate bends between −4 and 4, so the usual whole numbers are made smaller."""
        return super().input_values(trial) * (0.75 if isinstance(self.finding, Activation) else 1)

    def expected(self, example: Example) -> Array | None:
        if self.finding.refusal or not example.reaches(self.chain.result):
            return None
        result = self.finding.by_definition(example.x)
        return None if self.finding.deviation and not agrees(example, result) else result

    def evidence(self, refusal: Refusal) -> Iterator[Markup]:
        if refusal.code == OTHER_CONSTANT and (example := self.example) and example.reaches(self.chain.result):
            yield paragraph(f"{self.finding.kind} is {self.finding.formula}. The results differ in the outlined cells.")
            grids = side_by_side(example, self.finding.by_definition(example.x), self.finding.kind, _VISIBLE)
            yield numbers("The chain and the op", grids)
        else:
            yield from super().evidence(refusal)
