"""A finding as a list of steps, each with a formula in the symbols of those before it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS
from normviz.render.lesson.formula import MOVES, REDUCTIONS, Call, Expression, Operand, Step, parts
from normviz.render.lesson.ops import spelling
from normviz.render.lesson.roles import Role
from normviz.render.lesson.script import Script
from normviz.rewrite.finding import Finding

if TYPE_CHECKING:
    from normviz.render.lesson.lesson import Lesson

_PASS_ON = {*MOVES, "float16", "bfloat16", "float32"}


class Reading(NamedTuple):
    """What the result of a node means."""

    letter: str
    """The letter for the result. It is empty if the node only moves or casts the numbers that it reads."""
    sentence: str


@dataclass(frozen=True)
class Chain:
    """The nodes of a lesson's finding as a list of steps with formulas."""

    lesson: Lesson
    steps: list[Step]
    """The steps in graph order. The first is the input."""
    result: Step
    """The step that gives the result of the finding, or of the last neighbour that the form takes in."""

    @property
    def finding(self) -> Finding:
        return self.lesson.finding

    @property
    def input(self) -> Step:
        return self.steps[0]

    @cached_property
    def operands(self) -> list[Operand]:
        return [operand for step in self.steps for operand in step.operands]

    @cached_property
    def calls(self) -> list[Call]:
        return [made for step in self.steps for made in step.calls]

    @cached_property
    def grouping(self) -> list[Call]:
        """The reductions that compute the last statistic, in order. Elements that they reduce to one are a *group*."""
        last = next((step for step in reversed(self.steps) if _reductions(step)), None)
        return [made for step in list(last.lineage())[::-1] for made in _reductions(step)] if last else []

    def with_role(self, *roles: Role) -> list[Operand]:
        return [operand for operand in self.operands if operand.role in roles]


def chain_of(lesson: Lesson) -> Chain:
    """The steps of the lesson's finding, and of the neighbours that its form takes in."""
    finding, form = lesson.finding, lesson.form
    neighbours = form.neighbours if form else ()
    script = Script(lesson, form.inputs[0] if form and neighbours else finding.x)
    for node in sorted({*finding.nodes, *finding.nodes_between, *neighbours}, key=lambda node: node.order):
        reads = node.inputs[:1] if node.op in CASTS else node.reads
        if node.result.is_data and not script.by_tensor.keys().isdisjoint(reads) and not lesson.define(script, node):
            _write(script, node, is_neighbour=node in neighbours)
    last = max([finding.end, *neighbours], key=lambda node: node.order)
    return Chain(lesson, script.steps, script.by_tensor.get(last.output, script.steps[-1]))


def _write(script: Script, node: Node, *, is_neighbour: bool) -> None:
    formula, does = spelling(script, node)
    letter, means = script.lesson.reading(node, formula)
    if is_neighbour:
        means = "This node lies beside the chain, and the form takes it in."
    elif node in script.scope.dead and script.lesson.finding.end not in script.scope.dead:
        means = "No output of the model depends on this result, so it goes with the chain."
    source = next((part for part in parts(formula) if isinstance(part, Step)), script.steps[0])
    script.result(node, letter or source.symbol.rstrip("₀₁₂₃₄₅₆₇₈₉"), formula, f"{does} {means}".strip())


def reading_of(formula: Expression, otherwise: str = "t") -> Reading:
    """What a result means, as far as its own formula tells. `otherwise` is the letter if that tells nothing."""
    functions = {part.function for part in parts(formula) if isinstance(part, Call)}
    if functions <= _PASS_ON:
        return Reading("", "")
    if "window" in functions:
        return Reading("m", "")
    role = next((part.role for part in parts(formula) if isinstance(part, Operand) and part.role.result), None)
    return Reading(role.result, role.remark) if role else Reading(otherwise, "")


def _reductions(step: Step) -> list[Call]:
    return [made for made in step.calls if made.function in REDUCTIONS]
