"""The lesson of a statistical norm."""

from collections.abc import Iterator
from functools import cached_property
from types import MappingProxyType

from markupsafe import Markup

from normviz.families.norms.codes import NormCode
from normviz.families.norms.forms.caveats import left_outside
from normviz.families.norms.forms.form import NormForm
from normviz.families.norms.lesson.checks import checks
from normviz.families.norms.lesson.common import Counterexample, NativeOpLesson, what_is_written
from normviz.families.norms.lesson.counterexamples import counterexamples
from normviz.families.norms.lesson.definitions import define
from normviz.families.norms.lesson.expected import expected, shrunk
from normviz.families.norms.lesson.meanings import readings
from normviz.families.norms.lesson.roles import BIAS, EPSILON, SCALE, Stage
from normviz.families.norms.meaning import Kind, Meaning
from normviz.families.norms.norm import Norm
from normviz.files.weights import Array
from normviz.graph.facts import Fact
from normviz.graph.index import Node
from normviz.graph.sizes import quotient
from normviz.render.lesson.chain import Reading
from normviz.render.lesson.comparison import agrees, below_the_floor
from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import Count, Expression
from normviz.render.lesson.grids import grid
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import aside, labelled, numbers, paragraph
from normviz.render.lesson.roles import FLOOR, Role
from normviz.render.lesson.script import Script
from normviz.render.words import short_name
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Refusal

_PURPOSES = {
    **dict.fromkeys(
        (Kind.GROUP, Kind.INSTANCE),
        "It gives each group mean 0 and variance 1, and may then scale and shift each channel.",
    ),
    Kind.LAYER: "It gives each group mean 0 and variance 1, and may then scale and shift each element.",
    Kind.RMS: "It divides each group by its root mean square, and may then scale each element.",
    Kind.LP: "It scales each group, seen as a vector, to an L1 or L2 length of 1.",
}
_FORMULAS = {Kind.RMS: "scale · x / √(mean square + epsilon)", Kind.LP: "x / length"}
_BY_CHANNEL = "The op takes one number for each channel, but broadcasting lines an operand up with the last axes."
_FOLD_THE_REST = "Fold the other nodes. If that operand is meant to be the norm's own, fix its shape in the source."
_PLACES = {"Add": "The Add comes before it.", "SiLU": "SiLU, y · sigmoid(y), comes after it."}


class NormLesson(NativeOpLesson):
    finding: Norm
    roles = MappingProxyType(
        {
            **dict.fromkeys([("Add", Stage.SPREAD), ("Sum", Stage.SPREAD)], EPSILON),
            **dict.fromkeys([("Max", Stage.SPREAD), ("Clip", Stage.SPREAD)], FLOOR),
            **dict.fromkeys([(op, Stage.DIVIDED) for op in ("Add", "Sum", "Sub")], BIAS),
            ("Mul", Stage.DIVIDED): SCALE,
        }
    )

    @property
    def purpose(self) -> str:
        return _PURPOSES[self.finding.kind]

    @property
    def formula(self) -> str:
        """The formula in ONNX's own words, since the op's scale may be several of the chain's constants in one."""
        meaning = self._meaning
        bias = " + bias" if "bias" in meaning.parameters else ""
        formula = _FORMULAS.get(meaning.kind, f"scale · (x − mean) / √(variance + epsilon){bias}")
        return f"y = {formula}{'' if meaning.gain is None else ' · gain'}"

    @property
    def keeps_groups_whole(self) -> bool:
        """Whether the tiny tensor must keep the model's sizes along the axes that the nodes reduce.

        It must for a look-alike with a sum whose count may hide in a constant, as there is no proof to check it
        against.
        """
        chain = self.chain
        totals = [each.total for each in chain.operands if isinstance(each, Count) and each.total]
        counted = {step for total in totals for step in total.lineage()}
        sums = {step for step in chain.steps if any(made.function == "sum" for made in step.calls)}
        return self.finding.refusal is not None and self.finding.kind != Kind.LP and not sums <= counted

    @property
    def samples(self) -> int:
        return 2 if (refusal := self.finding.refusal) and refusal.code == NormCode.BATCH_POOLED else 1

    def checks(self) -> Iterator[str]:
        return checks(self.finding)

    def introduction(self) -> Iterator[Markup]:
        if self.form and not self.finding.is_op:
            for sentence in left_outside(self.finding, self._meaning, self.form.neighbours):
                why = _BY_CHANNEL if self._meaning.kind in (Kind.GROUP, Kind.INSTANCE) else ""
                yield aside(f"⚠ {sentence} {why}", tone="warn")
                yield labelled("What to do", _FOLD_THE_REST)
        yield from super().introduction()

    def define(self, script: Script, node: Node) -> bool:
        return define(script, node)

    def role_of(self, script: Script, node: Node, operand: Fact) -> Role:
        role = super().role_of(script, node, operand)
        has_no_weights = self.finding.kind == Kind.LP and role in (SCALE, BIAS)
        return Lesson.role_of(self, script, node, operand) if has_no_weights else role

    def reading(self, node: Node, formula: Expression) -> Reading:
        return self._readings.get(node) or super().reading(node, formula)

    def expected(self, example: Example) -> Array | None:
        return expected(example, self._meaning) if example.reaches(self.chain.result) else None

    def is_faithful(self, example: Example) -> bool:
        """Whether the chain's steps give on this tiny tensor what the op's definition gives.

        Where a chain sums without dividing by the count, the count is part of the scale, so only whole groups pass.
        """
        return (other := self.expected(example)) is not None and agrees(example, other)

    def title_of(self, form: Form) -> str:
        return short_name(form.op) if form.op == self._meaning.kind else form.name

    def what_is_written(self, form: Form) -> str:
        meaning = self._meaning
        sentences = [what_is_written(form, meaning.kind.value, meaning.attributes)]
        small = self.example and shrunk(self.example, meaning)
        if small and (groups := small.meaning().attributes.get("num_groups")) != meaning.attributes.get("num_groups"):
            sentences.append(f"The model has {meaning.attributes['num_groups']} groups, and this example has {groups}.")
        if "scale" in meaning.parameters and not self.finding.is_op:
            sentences.append("Every weight and factor of the chain is merged into the op's parameters.")
        if any(step.op == "Transpose" for step in meaning.before) and not form.provider:
            sentences.append("Transposes around it put the axes where the op needs them.")
        if meaning.gain is not None:
            sentences.append("The gain is a constant that the op has no place for, so a Mul applies it.")
        return " ".join([*sentences, *(_PLACES[name] for name in form.taken_in if name in _PLACES)])

    def where_they_differ(self, form: Form) -> Iterator[Markup]:
        if self.example:
            yield from below_the_floor(self.example, self._meaning.floor, self.title_of(form), self.expected)

    def counterexamples(self, example: Example, refusal: Refusal) -> Iterator[Counterexample]:
        return counterexamples(example, refusal)

    def evidence(self, refusal: Refusal) -> Iterator[Markup]:
        if refusal.code != NormCode.LAYOUT or not self._cuts_channels:
            yield from super().evidence(refusal)
            return
        yield paragraph(f"There is no result to compare with: {Kind.GROUP} takes only groups of whole channels.")
        if self.example:
            yield paragraph("In this made-up input each group has a colour and a letter.")
            yield numbers("Groups that cut through channels", [grid(self.example, self.chain.input)])

    @property
    def _meaning(self) -> Meaning:
        return self.form.meaning if isinstance(self.form, NormForm) else self.finding.meaning

    @cached_property
    def _readings(self) -> dict[Node, Reading]:
        return readings(self.finding)

    @property
    def _cuts_channels(self) -> bool:
        finding = self.finding
        shape, rows = finding.scope.fact(finding.x).shape or (), finding.anchor.fact(0).shape or ()
        is_grouped = finding.anchor.op == Kind.INSTANCE and len(shape) > 1 and len(rows) > 1
        return is_grouped and quotient(shape[1], rows[1]) is None
