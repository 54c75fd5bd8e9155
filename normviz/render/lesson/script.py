"""Build the steps of a lesson, and give each step and operand a symbol of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
from onnx import TensorProto

from normviz.graph.facts import of_array
from normviz.graph.index import Node, Scope
from normviz.graph.sizes import Shape
from normviz.render.lesson.formula import Expression, Operand, Step
from normviz.render.lesson.roles import Role
from normviz.render.numbers import subscript

if TYPE_CHECKING:
    from normviz.render.lesson.lesson import Lesson


class Script:
    """The steps of a lesson while they are being written, and the symbols that they have taken."""

    def __init__(self, lesson: Lesson, start: str) -> None:
        """Begin with the step for the tensor `start`: the finding's input, or a tensor that it is computed from.

        The finding's input is always called x, and its result y.
        """
        self.lesson, finding = lesson, lesson.finding
        self.scope: Scope = finding.scope
        self.steps: list[Step] = []
        self.by_tensor: dict[str, Step] = {}
        self._fixed = {start: "h", finding.x: "x", finding.end.output: "y"}
        self._uses = Counter(self._fixed.values())
        self._symbols: dict[Hashable, str] = {}
        self._keep(Step(self._fixed[start], None, self.scope.fact(start).shape, title="Input", tensor=start))

    def result(self, node: Node, letter: str, formula: Expression, sentence: str, title: str = "") -> Step:
        """Add and return the step that gives the node's output."""
        symbol = self._fixed.get(node.output) or self._fresh(letter)
        title = title or node.proto.op_type
        return self._keep(Step(symbol, formula, node.result.shape, sentence, title, node, node.output))

    def inner(self, node: Node, letter: str, formula: Expression, shape: Shape, sentence: str, title: str) -> Step:
        """Add and return a step for an intermediate result inside the node, which is no tensor of the model."""
        return self._keep(Step(self._fresh(letter), formula, shape, sentence, title, node))

    def read(self, name: str, role: Role) -> Step | Operand:
        """The step that gives a tensor, or an operand with this `role` if the tensor comes from outside the chain."""
        return self.by_tensor.get(name) or Operand(self.symbol(role, name), role, self.scope.fact(name), name)

    def attribute(self, value: float, role: Role) -> Operand:
        return Operand(self.symbol(role, value), role, of_array(np.asarray(value, np.float64), TensorProto.DOUBLE))

    def symbol(self, role: Role, identity: Hashable) -> str:
        """The symbol for an operand. The same role and identity always get the same symbol, and others a new one."""
        if (role, identity) not in self._symbols:
            self._symbols[role, identity] = self._fresh(role.letter)
        return self._symbols[role, identity]

    def _fresh(self, letter: str) -> str:
        earlier = self._uses[letter]
        self._uses[letter] += 1
        return letter + subscript(earlier) if earlier else letter

    def _keep(self, step: Step) -> Step:
        self.steps.append(step)
        if step.tensor:
            self.by_tensor[step.tensor] = step
        return step
