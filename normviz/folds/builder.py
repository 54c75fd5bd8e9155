"""Write replacement nodes with onnx-graphsurgeon."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import ArrayLike

from normviz.graph.facts import numpy_type
from normviz.graph.patch import Namer, Patch
from normviz.recognize.finding import Norm, Parameter, Step, Term


class Builder:
    """The graph of one replacement. Tensors of the model around it are its inputs."""

    def __init__(self, norm: Norm, opset: int, name: Namer) -> None:
        self.norm, self.opset, self._name = norm, opset, name
        self._graph = gs.Graph(opset=opset)
        self._outer: dict[str, gs.Variable] = {}
        self.input = self.outer(norm.x)

    def outer(self, name: str) -> gs.Variable:
        return self._outer.setdefault(name, gs.Variable(name))

    def constant(self, part: str, value: ArrayLike, dtype: int | None = None) -> gs.Constant:
        """In the type that the op works in, unless another is given."""
        return gs.Constant(self._name(part), np.array(value).astype(numpy_type(dtype or self.norm.dtype)))

    def node(self, op: str, *inputs: gs.Tensor, **attributes: object) -> gs.Variable:
        output = gs.Variable(self._name(f"{op}_output"))
        self._graph.layer(op=op, name=self._name(op), inputs=list(inputs), outputs=[output], attrs=attributes)
        return output

    def native(self, x: gs.Tensor, **attributes: object) -> gs.Variable:
        """The op of the norm's kind on `x`, with the norm's parameters and attributes."""
        parameters = self.parameters()
        if self.norm.stretch:
            normalized_axes = self.node("Shape", x, start=self.norm.attributes["axis"])
            parameters = [self.node("Expand", parameter, normalized_axes) for parameter in parameters]
        return self.node(self.norm.kind.value, x, *parameters, **{**self.norm.attributes, **attributes})

    def parameters(self) -> list[gs.Tensor]:
        return [self._parameter(role, parameter) for role, parameter in self.norm.parameters.items()]

    def steps(self, x: gs.Tensor, steps: Iterable[Step]) -> gs.Tensor:
        for step in steps:
            if step.argument is None:
                x = self.node("Reshape", x, self.node("Shape", self.input))
            elif step.op == "Reshape":
                x = self.reshape(x, step.argument)
            elif step.op == "Transpose":
                x = self.node("Transpose", x, perm=list(step.argument))
            else:
                x = self.node("Cast", x, to=step.argument[0])
        return x

    def finish(self, result: gs.Variable) -> Patch:
        result.name = self.norm.end.output
        self._graph.inputs, self._graph.outputs = list(self._outer.values()), [result]
        graph = gs.export_onnx(self._graph, do_type_check=False).graph
        return Patch(list(graph.node), list(graph.initializer))

    def _parameter(self, role: str, parameter: Parameter) -> gs.Tensor:
        if parameter.stored:
            return self.outer(parameter.stored)
        if (array := parameter.array) is not None:
            return self.constant(role, array)
        first, *others = parameter.terms
        if not others and (first.coefficient == 1).all() and [dims for _, dims in first.tensors] == [parameter.grid]:
            return self._viewed(first.tensors[0][0], parameter.shape)
        total = reduce(partial(self.node, "Add"), (self._term(role, term) for term in parameter.terms))
        covered = [dims for term in parameter.terms for dims in (term.coefficient.shape, *dict(term.tensors).values())]
        if np.broadcast_shapes(*covered) != parameter.grid:
            total = self.node("Expand", total, self.sizes(parameter.grid))
        return total if parameter.grid == parameter.shape else self.reshape(total, parameter.shape)

    def _term(self, role: str, term: Term) -> gs.Tensor:
        factors = [self._viewed(name, dims) for name, dims in term.tensors]
        if not factors or term.coefficient.ndim or term.coefficient != 1:
            factors.append(self.constant(role, term.coefficient))
        return reduce(partial(self.node, "Mul"), factors)

    def _viewed(self, name: str, shape: tuple[int, ...]) -> gs.Tensor:
        fits = self.norm.end.scope.fact(name).shape == shape
        return self.outer(name) if fits else self.reshape(self.outer(name), shape)

    def reshape(self, x: gs.Tensor, shape: tuple[int, ...]) -> gs.Variable:
        return self.node("Reshape", x, self.sizes(shape))

    def sizes(self, sizes: tuple[int, ...]) -> gs.Constant:
        return gs.Constant(self._name("shape"), np.array(sizes, np.int64))


@dataclass(frozen=True)
class Fold:
    """How one kind of norm becomes its native op."""

    lowest_opset: Callable[[Norm], int]
    """Raises a Refusal if the result would not serve the target."""
    summary: Callable[[Norm], str]
    """A few words that tell this norm from others of its kind."""
    build: Callable[[Builder, gs.Tensor], gs.Variable] = Builder.native

    def replacement(self, norm: Norm, opset: int, name: Namer) -> Patch:
        """The nodes for a model of this opset."""
        builder = Builder(norm, opset, name)
        result = builder.steps(self.build(builder, builder.steps(builder.input, norm.before)), norm.after)
        if norm.gain is not None:
            result = builder.node("Mul", result, builder.constant("gain", norm.gain))
        return builder.finish(result)
