"""The steps of a lesson while they are being written, and the symbols that they have taken."""

from collections import Counter
from collections.abc import Hashable
from enum import IntEnum

import numpy as np
from onnx import TensorProto

from normviz.graph.facts import of_array
from normviz.graph.index import Node, Scope
from normviz.graph.sizes import Shape
from normviz.render.lesson.formula import REDUCTIONS, Call, Expression, Operand, Role, Step
from normviz.rewrite.finding import Finding

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


class Stage(IntEnum):
    """How far a norm has got. That tells an epsilon from a bias, even where the interpreter has stopped."""

    INPUT = 0
    POWERED = 1
    SPREAD = 2
    DIVIDED = 3


class Script:
    def __init__(self, finding: Finding, start: str) -> None:
        """The norm's input is always x, and its result y. `start` is x, or what x is computed from."""
        self.finding = finding
        self.scope: Scope = finding.scope
        self.steps: list[Step] = []
        self.by_tensor: dict[str, Step] = {}
        self._fixed = {start: "h", finding.x: "x", finding.end.output: "y"}
        self._uses = Counter("xy")
        self._symbols: dict[Hashable, str] = {}
        self._stages: dict[Step, Stage] = {}
        self._keep(Step(self._fixed[start], None, self.scope.fact(start).shape, title="Input", tensor=start))

    def result(self, node: Node, letter: str, formula: Expression, sentence: str, title: str = "") -> Step:
        """The step that gives the node's output."""
        symbol = self._fixed.get(node.output) or self._fresh(letter)
        title = title or node.proto.op_type
        return self._keep(Step(symbol, formula, node.result.shape, sentence, title, node, node.output))

    def inner(self, node: Node, letter: str, formula: Expression, shape: Shape, sentence: str, title: str) -> Step:
        """A step that the node takes on its way."""
        return self._keep(Step(self._fresh(letter), formula, shape, sentence, title, node))

    def read(self, name: str, role: Role) -> Step | Operand:
        """`role` is what the tensor is for if it comes from outside."""
        return self.by_tensor.get(name) or Operand(self.symbol(role, name), role, self.scope.fact(name), name)

    def attribute(self, value: float, role: Role) -> Operand:
        return Operand(self.symbol(role, value), role, of_array(np.asarray(value, np.float64), TensorProto.DOUBLE))

    def symbol(self, role: Role, identity: Hashable) -> str:
        """The same for the same thing, and otherwise a new one."""
        if (role, identity) not in self._symbols:
            self._symbols[role, identity] = self._fresh(role.letter)
        return self._symbols[role, identity]

    def stage(self, expression: Expression | None) -> Stage:
        if not isinstance(expression, Call):
            return self._stages[expression] if isinstance(expression, Step) else Stage.INPUT
        stages = [self.stage(operand) for operand in expression.operands]
        if max(stages) == Stage.INPUT and _is_power(expression):
            return Stage.POWERED
        if max(stages) == Stage.POWERED and expression.function in {*REDUCTIONS, "window"}:
            return Stage.SPREAD
        is_divisor = expression.function == "/" and stages[1] == Stage.SPREAD
        is_inverted = expression.function == "power" and stages[0] == Stage.SPREAD and _is_negative(expression)
        return Stage.DIVIDED if is_divisor or is_inverted else max(stages)

    def _fresh(self, letter: str) -> str:
        earlier = self._uses[letter]
        self._uses[letter] += 1
        return letter + str(earlier or "").translate(_SUBSCRIPTS)

    def _keep(self, step: Step) -> Step:
        self.steps.append(step)
        self._stages[step] = self.stage(step.formula)
        if step.tensor:
            self.by_tensor[step.tensor] = step
        return step


def _is_power(made: Call) -> bool:
    is_product = made.function == "·" and all(isinstance(operand, Step) for operand in made.operands)
    return is_product or made.function in ("power", "abs")


def _is_negative(power: Call) -> bool:
    exponent = power.operands[1]
    number = exponent.fact.uniform if isinstance(exponent, Operand) else exponent
    return isinstance(number, float) and number < 0
