"""Write what surrounds the formula of a norm: the steps before and after it, and its scale and bias."""

from collections.abc import Iterable
from functools import partial, reduce

import numpy as np
import onnx_graphsurgeon as gs

from normviz.families.norms.meaning import Meaning, OuterOp, Parameter, Term
from normviz.families.norms.norm import Norm
from normviz.files.weights import Array
from normviz.graph.layout import origin
from normviz.graph.loaded import LoadedModel
from normviz.graph.patch import Namer
from normviz.rewrite.builder import Builder


class NormBuilder(Builder):
    """The builder for a norm's form. The form calls `enter`, adds its nodes, and passes `leave(y)` to `output`."""

    finding: Norm

    def __init__(self, loaded: LoadedModel, finding: Norm, opset: int, name: Namer, meaning: Meaning) -> None:
        super().__init__(loaded, finding, opset, name)
        self._meaning = meaning

    def enter(self, x: gs.Tensor | None = None, *, padded: bool = False) -> gs.Tensor:
        """The chain's input, or `x` in its place, with the type and the axes that the formula takes.

        With `padded`, an empty tensor is padded so that it is not empty, and `leave` takes the padding off again.
        """
        x = self.outer(self.finding.x) if x is None else x
        for addend in self._meaning.addends:
            x = self.node("Add", x, self.steps(self.outer(addend.name), addend.steps))
        if self._meaning.total:
            self.output(x, self._meaning.total)
        x = self.steps(x, self._meaning.before)
        return self.padded(x, self.finding.formula_rank or 0) if padded else x

    def leave(self, y: gs.Tensor) -> gs.Tensor:
        """Add the nodes that turn `y`, the result of the formula, into the result of the chain, and return that."""
        y = self.unpadded(y)
        if self._meaning.silu:
            y = self.node("Mul", y, self.node("Sigmoid", y))
        return self.with_gain(self.steps(y, self._meaning.after))

    def with_gain(self, y: gs.Tensor) -> gs.Tensor:
        return y if self._meaning.gain is None else self.node("Mul", y, self.constant("gain", self._meaning.gain))

    def parameters(self, dtype: int = 0) -> list[gs.Tensor]:
        """The scale and the bias, in the order in which the op of the kind takes them.

        They have the formula's type, unless another is given.
        """
        dtype = dtype or self.finding.formula_type
        return [self._as(dtype, role, parameter) for role, parameter in self._meaning.parameters.items()]

    def steps(self, x: gs.Tensor, steps: Iterable[OuterOp]) -> gs.Tensor:
        for step in steps:
            if step.op == "Reshape":
                x = self.reshape(x, step.argument)
            elif step.op == "Transpose":
                x = self.node("Transpose", x, perm=list(step.argument))
            else:
                x = self.node("Cast", x, to=step.argument[0])
        return x

    def _as(self, dtype: int, role: str, parameter: Parameter) -> gs.Tensor:
        if parameter.name:
            return self.cast(self.outer(parameter.name), self.finding.scope.fact(parameter.name).dtype, dtype)
        if parameter.array is not None and dtype != self.finding.dtype:
            return self.constant(role, parameter.array, dtype)
        return self.cast(self._parameter(role, parameter), self.finding.dtype, dtype)

    def _parameter(self, role: str, parameter: Parameter) -> gs.Tensor:
        if (array := parameter.array) is not None:
            stored = self._stored_twin(array) if array.ndim else None
            return self.outer(stored) if stored else self.constant(role, array)
        first, *others = parameter.terms
        if not others and (first.coefficient == 1).all() and [dims for _, dims in first.tensors] == [parameter.grid]:
            return self._viewed(first.tensors[0][0], parameter.shape)
        total = reduce(partial(self.node, "Add"), (self._term(role, term) for term in parameter.terms))
        covered = [dims for term in parameter.terms for dims in (term.coefficient.shape, *dict(term.tensors).values())]
        if np.broadcast_shapes(*covered) != parameter.grid:
            total = self._expanded(total, parameter.grid)
        return total if parameter.grid == parameter.shape else self.reshape(total, parameter.shape)

    def _expanded(self, x: gs.Tensor, shape: tuple[int, ...]) -> gs.Variable:
        if self.opset < 8:  # Expand needs opset 8.
            return self.node("Mul", x, self.constant("ones", np.ones(shape)))
        return self.node("Expand", x, self.sizes(shape))

    def _stored_twin(self, array: Array) -> str | None:
        """The name of an initializer that the chain reads and that equals `array`, if there is one.

        Reusing the model's own weight keeps its name, and its place in the data file.
        """
        scope = self.finding.scope
        for name in (origin(scope, operand) for node in self.finding.nodes for operand in node.inputs):
            fact = scope.fact(name)
            is_alike = (fact.dtype, fact.shape) == (self.finding.dtype, array.shape)
            if is_alike and name in scope.home(name).initializers and _are_equal(fact.numbers, array):
                return name
        return None

    def _term(self, role: str, term: Term) -> gs.Tensor:
        factors = [self._viewed(name, dims) for name, dims in term.tensors]
        if not factors or term.coefficient.ndim or term.coefficient != 1:
            factors.append(self.constant(role, term.coefficient))
        return reduce(partial(self.node, "Mul"), factors)

    def _viewed(self, name: str, shape: tuple[int, ...]) -> gs.Tensor:
        fits = self.finding.scope.fact(name).shape == shape
        return self.outer(name) if fits else self.reshape(self.outer(name), shape)


def _are_equal(stored: Array | None, exact: Array) -> bool:
    return stored is not None and bool((stored.astype(np.float64) == exact).all())
