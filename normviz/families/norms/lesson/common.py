"""What the lessons of norms, LRN and Clip share: named constants, and the op that a look-alike resembles."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import ClassVar

from markupsafe import Markup

from normviz.families.norms.codes import NormCode
from normviz.families.norms.lesson.groups import axis_names, group_size, what_a_group_is
from normviz.families.norms.lesson.roles import Stage, Stages
from normviz.files.weights import Array
from normviz.graph.facts import Fact
from normviz.graph.index import Node
from normviz.render.lesson.chain import Reading, reading_of
from normviz.render.lesson.comparison import DIFFERENT, OUTLINED, VISIBLE, differs, side_by_side
from normviz.render.lesson.digits import number
from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import Count, Expression, Operand, Step
from normviz.render.lesson.layouts import layouts_of
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import numbers, paragraph
from normviz.render.lesson.roles import Role
from normviz.render.lesson.script import Script
from normviz.render.pictures.cards import OPERATORS
from normviz.render.words import short_name
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal

_OTHER_FUNCTIONS = {*NormCode, Code.BROADCAST, Code.PRECISION, Code.QUANTIZED}
"""The refusals that may mean that the chain computes something else. The others are about what can be proved."""

_MAX_INPUT = 27  # A larger input does not fit beside the two results, and the page "Input" shows it.
_KEEP = "Keep the chain, since the model was trained with it."
_ADVICE: dict[str, str] = {
    NormCode.BATCH_POOLED: "If the batch is always 1, say so with shapes=. If not, keep the chain.",
    NormCode.LAYOUT: f"{_KEEP} If it was meant as a norm, check its Reshapes and Transposes in the source.",
    NormCode.AXES_DIFFER: f"{_KEEP} If that is a mistake, give both statistics the same axes and train again.",
    NormCode.STATISTIC: f"{_KEEP} No native op takes this statistic.",
    NormCode.NUMERATOR: f"{_KEEP} If that is a mistake, fix it in the source and train again.",
    NormCode.EPSILON: f"{_KEEP} Or put one constant epsilon under the root in the source, and check the accuracy.",
    NormCode.FLOOR: f"{_KEEP} Or use the framework's own layer in the source, and check the accuracy.",
    NormCode.FOREIGN_OP: f"{_KEEP} No native op has a place for that node.",
    NormCode.WINDOW: f"{_KEEP} With a window of an odd size, PyTorch's layer and ONNX's LRN agree.",
    NormCode.BOUNDS: "Keep the chain, or give it one lower bound and one higher upper bound, each a number.",
}


@dataclass(frozen=True)
class Counterexample:
    """An input on which a look-alike may give other results than the op that it resembles."""

    example: Example
    other: Array
    """What the op gives on the example's input."""
    op: str
    """The op with its settings, in words."""
    remark: str = ""
    """A sentence on the input, if it differs from the one of the walk."""
    groups: Array | None = None
    """For each element, the number of the group that the op puts it in."""


class NativeOpLesson(Lesson):
    """The lesson of a chain for which ONNX has one op."""

    advice = MappingProxyType(_ADVICE)
    roles: ClassVar[Mapping[tuple[str, Stage], Role]] = MappingProxyType({})
    """The role of a constant, by the op that reads it and the stage that the chain has reached there."""

    def counterexamples(self, example: Example, refusal: Refusal) -> Iterator[Counterexample]:
        """Inputs that may show a look-alike's fault, each with what the op gives on it."""
        raise NotImplementedError

    def symbol_of(self, node: Node, position: int) -> str | None:
        """The symbol for an operand of an arithmetic node. For other ops it is None, so ONNX's own names are used."""
        return self._symbols.get(node.input(position)) if node.op in OPERATORS else None

    def what_a_group_is(self) -> str:
        return what_a_group_is(self.chain, layouts_of(self.chain))

    def group_size(self, example: Example) -> str:
        return group_size(example)

    def role_of(self, script: Script, node: Node, operand: Fact) -> Role:
        stage = max(self._stages.of(script.by_tensor.get(name)) for name in node.inputs)
        return self.roles.get((node.op, stage)) or super().role_of(script, node, operand)

    def reading(self, node: Node, formula: Expression) -> Reading:
        return reading_of(formula, "q" if self._stages.of(formula) == Stage.POWERED else "t")

    def input_values(self, trial: Example) -> Array:
        return trial.x

    def axis_names(self, example: Example, part: Step | Operand) -> list[str]:
        return axis_names(example, part)

    def evidence(self, refusal: Refusal) -> Iterator[Markup]:
        kind = self.finding.kind
        if not self.finding.refusal:
            yield from super().evidence(refusal)
        elif found := self._plainest_counterexample(refusal):
            x, of_chain, of_op = side_by_side(found.example, short_name(kind), found.other)
            grids = [*([x] if found.remark or x.values.size <= _MAX_INPUT else []), of_chain]
            how = OUTLINED if of_op.values.shape == of_chain.values.shape else "Even the shapes of the results differ."
            words = f"Here a tiny made-up input goes through the chain and through {found.op}.", found.remark, how
            yield paragraph(" ".join(filter(None, words)))
            yield numbers("The chain and the op", [*grids, replace(of_op, groups=found.groups)])
        else:
            yield paragraph(_without_numbers(kind, refusal))

    @cached_property
    def _symbols(self) -> dict[str, str]:
        """The symbol that each constant has in the formulas of the walk, by the name of its tensor."""
        found: dict[str, str] = {}
        for operand in self.chain.operands:
            if operand.tensor:
                is_reciprocal = isinstance(operand, Count) and operand.is_reciprocal
                found.setdefault(operand.tensor, f"1/{operand.symbol}" if is_reciprocal else operand.symbol)
        return found

    @cached_property
    def _stages(self) -> Stages:
        return Stages()

    def _plainest_counterexample(self, refusal: Refusal) -> Counterexample | None:
        """The input that shows the fault most plainly, if any was found to show it."""
        example = self.example
        if example is None or refusal.code not in _OTHER_FUNCTIONS or not example.reaches(self.chain.result):
            return None
        tried = list(self.counterexamples(example, refusal))
        return next(
            (each for least in (VISIBLE, DIFFERENT) for each in tried if differs(each.example, each.other, least)), None
        )


def what_is_written(form: Form, op: str, attributes: Mapping[str, int | float]) -> str:
    """A sentence on how a form computes the op with these attributes."""
    given = ", ".join(f"{name} = {number(value, 4)}" for name, value in attributes.items())
    definition = f"{op} with {given}" if given else op
    if form.summary == op:
        return f"The form '{form.name}' writes one node, {definition}, which ONNX defines by this formula."
    return f"The form '{form.name}' writes {form.summary}. That computes the formula of {definition}."


def of_one_node(node: Node) -> str:
    """A sentence on what was checked of a finding that is one op already."""
    return f"It is one {node.proto.op_type} node, so its attributes say what it computes."


def _without_numbers(kind: str, refusal: Refusal) -> str:
    if refusal.code in (Code.SHARED_TENSOR, Code.OVERLAP):
        return "The results need not differ. The obstacle is that the fold could not remove these nodes."
    if refusal.code not in _OTHER_FUNCTIONS:
        return f"The results need not differ. This may well be {kind}, but the file does not prove it."
    return f"The lesson has no small example on which the chain and {kind} differ, though there may be one."
