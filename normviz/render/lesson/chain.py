"""A finding as a list of steps, each with a formula in the symbols of those before it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from normviz.families.norms.lesson.definitions import define
from normviz.families.norms.lesson.meanings import Reading
from normviz.families.norms.meaning import Kind
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.liveness import needed_for
from normviz.render.lesson.formula import MOVES, REDUCTIONS, Call, Expression, Operand, Role, Step, parts
from normviz.render.lesson.ops import spelling
from normviz.render.lesson.script import Script, Stage
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form

_HAND_ON = {*MOVES, "float16", "bfloat16", "float32"}
_BY_ROLE = {
    Role.EPSILON: Reading("v", "Without ε, a group with no spread would be divided by zero."),
    Role.FLOOR: Reading("v", ""),
    Role.SCALE: Reading("y", ""),
    Role.BIAS: Reading("y", ""),
    Role.OFFSET: Reading("v", ""),
    Role.LOW: Reading("t", "What lies below the lower bound is raised to it."),
    Role.HIGH: Reading("t", "What lies above the upper bound is lowered to it."),
}


@dataclass(frozen=True)
class Chain:
    finding: Finding
    steps: list[Step]
    """The first is the input."""
    result: Step
    """That of the norm, or of the SiLU after it."""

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
        """The reductions that make the last statistic, in order. The elements that they gather are a *group*."""
        last = next((step for step in reversed(self.steps) if _reductions(step)), None)
        return [made for step in list(last.lineage())[::-1] for made in _reductions(step)] if last else []

    def with_role(self, *roles: Role) -> list[Operand]:
        return [operand for operand in self.operands if operand.role in roles]


def chain_of(finding: Finding, form: Form | None, readings: Mapping[Node, Reading]) -> Chain:
    """With the neighbours that the form takes in. The symbols of constants depend on the finding alone."""
    neighbours = form.neighbours if form else ()
    script = Script(finding, form.inputs[0] if form and neighbours else finding.x)
    for node in sorted({*_nodes_of(finding), *neighbours}, key=lambda node: node.order):
        reads = node.inputs[:1] if node.op in CASTS else node.reads
        if node.result.is_data and not script.by_tensor.keys().isdisjoint(reads) and not define(script, node):
            _write(script, node, readings.get(node), is_neighbour=node in neighbours)
    last = max([finding.end, *neighbours], key=lambda node: node.order)
    return Chain(finding, script.steps, script.by_tensor.get(last.output, script.steps[-1]))


def _nodes_of(finding: Finding) -> list[Node]:
    """A look-alike does not list what lies between its centring and its division, and a fold keeps shared nodes."""
    producers = finding.scope.producers
    start = producers[finding.x].order if finding.x in producers else -1
    between = needed_for(finding.scope, [finding.end.output], lambda name: producers[name].order <= start)
    return [*finding.nodes, *between]


def _write(script: Script, node: Node, reading: Reading | None, *, is_neighbour: bool) -> None:
    formula, does = spelling(script, node)
    letter, means = reading or _by_structure(script, formula)
    if is_neighbour:
        means = "This node lies beside the norm, and the form takes it in."
    elif node in script.scope.dead and script.finding.end not in script.scope.dead:
        means = "No output of the model depends on this result, so it goes with the chain."
    elif script.finding.kind == Kind.LRN and node is script.finding.end and not script.finding.refusal:
        means = "The larger its neighbours along the channels, the more an element is damped."
    source = next((part for part in parts(formula) if isinstance(part, Step)), script.steps[0])
    script.result(node, letter or source.symbol.rstrip("₀₁₂₃₄₅₆₇₈₉"), formula, f"{does} {means}".strip())


def _by_structure(script: Script, formula: Expression) -> Reading:
    """For a result that the interpreter gives no meaning."""
    functions = {part.function for part in parts(formula) if isinstance(part, Call)}
    if functions <= _HAND_ON:
        return Reading("", "")
    if "window" in functions:
        return Reading("m", "")
    roles = [part.role for part in parts(formula) if isinstance(part, Operand) and part.role in _BY_ROLE]
    if roles:
        return _BY_ROLE[roles[0]]
    return Reading("q" if script.stage(formula) == Stage.POWERED else "t", "")


def _reductions(step: Step) -> list[Call]:
    return [made for made in step.calls if made.function in REDUCTIONS]
