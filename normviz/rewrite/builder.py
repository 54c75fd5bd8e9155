"""Write the nodes of one form with onnx-graphsurgeon."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import ArrayLike
from onnx import TensorProto

from normviz.families.norms.meaning import Meaning, Parameter, Step, Term
from normviz.files.weights import Array
from normviz.graph.facts import numpy_type
from normviz.graph.layout import origin
from normviz.graph.patch import Namer, Patch
from normviz.rewrite.finding import Finding


class Builder:
    """The graph of one patch. Tensors of the model around it are its inputs.

    Most forms call `enter`, add their nodes, and hand the result of `leave` to `output`.
    """

    def __init__(self, finding: Finding, meaning: Meaning, opset: int, name: Namer) -> None:
        self.opset = opset
        self._finding, self._meaning, self._name = finding, meaning, name
        self._graph = gs.Graph(opset=opset)
        self._outer: dict[str, gs.Variable] = {}
        self._unpadded_shape: gs.Variable | None = None

    def outer(self, name: str) -> gs.Variable:
        """A tensor of the model."""
        return self._outer.setdefault(name, gs.Variable(name))

    def enter(self, x: gs.Tensor | None = None, *, padded: bool = False) -> gs.Tensor:
        """The chain's input, or `x` in its place, with the type and the axes that the formula takes.

        If it is `padded`, it is never empty, and `leave` takes the padding off again.
        """
        x = self.outer(self._finding.x) if x is None else x
        for addend in self._meaning.addends:
            x = self.node("Add", x, self.steps(self.outer(addend.name), addend.steps))
        if self._meaning.total:
            self.output(x, self._meaning.total)
        x = self.steps(x, self._meaning.before)
        return self.padded(x) if padded else x

    def leave(self, y: gs.Tensor) -> gs.Tensor:
        """What the chain gives, from the result of the formula."""
        y = self.unpadded(y)
        if self._meaning.silu:
            y = self.node("Mul", y, self.node("Sigmoid", y))
        return self.with_gain(self.steps(y, self._meaning.after))

    def padded(self, x: gs.Tensor) -> gs.Tensor:
        """`x` with a size of 1 on each axis that is empty. A tensor that has elements stays as it is."""
        self._unpadded_shape = self.node("Shape", x)
        zeros = self.sizes([0] * (self._finding.formula_rank or 0))
        ends = self.node("Cast", self.node("Equal", self._unpadded_shape, zeros), to=int(TensorProto.INT64))
        return self.node("Pad", x, self.node("Concat", zeros, ends, axis=0))

    def unpadded(self, y: gs.Tensor) -> gs.Tensor:
        """`y` in the shape that was given to `padded`, if any was. Expand broadcasts a size of 1 to 0."""
        return y if self._unpadded_shape is None else self.node("Expand", y, self._unpadded_shape)

    def with_gain(self, y: gs.Tensor) -> gs.Tensor:
        return y if self._meaning.gain is None else self.node("Mul", y, self.constant("gain", self._meaning.gain))

    def output(self, result: gs.Tensor, name: str | None = None) -> None:
        """Make a new node's result the chain's output, or the model's tensor of this name."""
        if any(result is earlier for earlier in self._graph.outputs):
            result = self.node("Identity", result)
        result.name = name or self._finding.end.output
        self._graph.outputs.append(result)

    def node(self, op: str, *inputs: gs.Tensor, **attributes: object) -> gs.Variable:
        """An op outside the standard domain is written domain::op."""
        return self.node_with_outputs(1, op, *inputs, **attributes)[0]

    def node_with_outputs(
        self, wanted: int | Sequence[bool], op: str, *inputs: gs.Tensor, **attributes: object
    ) -> list[gs.Variable]:
        """`wanted` is the number of outputs, or says of each whether the node is to give it."""
        domain, _, op_type = op.rpartition("::")
        flags = [True] * wanted if isinstance(wanted, int) else wanted
        outputs = [gs.Variable(self._name(f"{op_type}_output") if flag else "") for flag in flags]
        name = self._name(op_type)
        self._graph.nodes.append(gs.Node(op_type, name, attributes, list(inputs), outputs, domain or None))
        return [output for output in outputs if output.name]

    def constant(self, part: str, value: ArrayLike, dtype: int | None = None) -> gs.Constant:
        """In the type of the chain's result, unless another is given."""
        return gs.Constant(self._name(part), np.array(value).astype(numpy_type(dtype or self._finding.dtype)))

    def sizes(self, sizes: Iterable[int]) -> gs.Constant:
        return gs.Constant(self._name("shape"), np.array(list(sizes), np.int64))

    def reshape(self, x: gs.Tensor, shape: Iterable[int]) -> gs.Variable:
        return self.node("Reshape", x, self.sizes(shape))

    def mean(self, x: gs.Tensor, axes: Iterable[int]) -> gs.Variable:
        if self.opset < 18:  # since which the axes are an input
            return self.node("ReduceMean", x, axes=list(axes))
        return self.node("ReduceMean", x, self.sizes(axes))

    def cast(self, x: gs.Tensor, source: int, to: int) -> gs.Tensor:
        return x if source == to else self.node("Cast", x, to=int(to))

    def parameters(self, dtype: int = 0) -> list[gs.Tensor]:
        """The scale and the bias, or the bounds, in the order in which the op of the kind takes them.

        They have the formula's type, unless another is given.
        """
        dtype = dtype or self._finding.formula_type
        return [self._as(dtype, role, parameter) for role, parameter in self._meaning.parameters.items()]

    def finish(self, domains: Mapping[str, int]) -> Patch:
        self._graph.inputs = list(self._outer.values())
        graph = gs.export_onnx(self._graph, do_type_check=False).graph
        return Patch(list(graph.node), list(graph.initializer), domains)

    def steps(self, x: gs.Tensor, steps: Iterable[Step]) -> gs.Tensor:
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
            return self.cast(self.outer(parameter.name), self._finding.scope.fact(parameter.name).dtype, dtype)
        if parameter.array is not None and dtype != self._finding.dtype:
            return self.constant(role, parameter.array, dtype)
        return self.cast(self._parameter(role, parameter), self._finding.dtype, dtype)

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
        if self.opset < 8:  # which brought Expand
            return self.node("Mul", x, self.constant("ones", np.ones(shape)))
        return self.node("Expand", x, self.sizes(shape))

    def _stored_twin(self, array: Array) -> str | None:
        """Reusing the model's own weight keeps its name, and its place in the data file."""
        scope = self._finding.scope
        for name in (origin(scope, operand) for node in self._finding.nodes for operand in node.inputs):
            fact = scope.fact(name)
            is_alike = (fact.dtype, fact.shape) == (self._finding.dtype, array.shape)
            if is_alike and name in scope.home(name).initializers and _are_equal(fact.numbers, array):
                return name
        return None

    def _term(self, role: str, term: Term) -> gs.Tensor:
        factors = [self._viewed(name, dims) for name, dims in term.tensors]
        if not factors or term.coefficient.ndim or term.coefficient != 1:
            factors.append(self.constant(role, term.coefficient))
        return reduce(partial(self.node, "Mul"), factors)

    def _viewed(self, name: str, shape: tuple[int, ...]) -> gs.Tensor:
        fits = self._finding.scope.fact(name).shape == shape
        return self.outer(name) if fits else self.reshape(self.outer(name), shape)


def _are_equal(stored: Array | None, exact: Array) -> bool:
    return stored is not None and bool((stored.astype(np.float64) == exact).all())
