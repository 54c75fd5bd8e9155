"""Write the nodes of one form with onnx-graphsurgeon."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from numpy.typing import ArrayLike
from onnx import TensorProto

from normviz.files.derived import DerivedWeight, bits_of
from normviz.files.schemas import schema_at
from normviz.graph.facts import numpy_type
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.patch import Namer, Patch
from normviz.rewrite.finding import Finding

PADDING_OPSET = 11
"""The opset that `Builder.padded` needs: the first in which Pad takes amounts that are computed."""

Branch = Callable[[], gs.Tensor]


class Builder:
    """The graph of one patch. It reads the model's tensors through `outer`, and writes them through `output`."""

    def __init__(self, loaded: LoadedModel, finding: Finding, opset: int, name: Namer) -> None:
        self.loaded, self.finding = loaded, finding
        self.opset = opset
        """The opset for which the nodes are to be written."""
        self._name = name
        self._graph = gs.Graph(opset=opset)
        self._outer: dict[str, gs.Variable] = {}
        self._initializers: list[onnx.TensorProto] = []
        self._kept: dict[str, onnx.NodeProto] = {}
        self._unpadded_shape: gs.Variable | None = None

    def outer(self, name: str) -> gs.Variable:
        """The tensor of the model that has this name."""
        return self._outer.setdefault(name, gs.Variable(name))

    def output(self, result: gs.Tensor, name: str | None = None) -> None:
        """Make a new node's result the chain's output, or the model's tensor of this name."""
        if any(result is earlier for earlier in self._graph.outputs):
            result = self.node("Identity", result)
        result.name = name or self.finding.end.output
        self._graph.outputs.append(result)

    def node(self, op: str, *inputs: gs.Tensor, **attributes: object) -> gs.Variable:
        """Add a node, and return its result. An op outside the standard domain is written domain::op."""
        return self.node_with_outputs(1, op, *inputs, **attributes)[0]

    def node_with_outputs(
        self, wanted: int | Sequence[bool], op: str, *inputs: gs.Tensor, **attributes: object
    ) -> list[gs.Variable]:
        """Add a node with several results. `wanted` is their number, or says of each whether it is given."""
        domain, _, op_type = op.rpartition("::")
        flags = [True] * wanted if isinstance(wanted, int) else wanted
        outputs = [gs.Variable(self._name(f"{op_type}_output") if flag else "") for flag in flags]
        name = self._name(op_type)
        self._graph.nodes.append(gs.Node(op_type, name, attributes, list(inputs), outputs, domain or None))
        return [output for output in outputs if output.name]

    def either(self, condition: gs.Tensor, dtype: int, then: Branch, otherwise: Branch) -> gs.Variable:
        """Add an If. Each of the two functions adds the nodes of one branch, and returns its result of this type."""
        main, branches = self._graph, {}
        for attribute, write in (("then_branch", then), ("else_branch", otherwise)):
            self._graph = branches[attribute] = gs.Graph(name=self._name(attribute), opset=self.opset)
            self._graph.outputs = [result := write()]
            result.dtype = dtype
        self._graph = main
        return self.node("If", condition, **branches)

    def keep(self, node: Node, *inputs: gs.Tensor, **changes: object) -> gs.Variable:
        """Copy a node of the model onto other inputs, with its name, metadata and the attributes not in `changes`."""
        result, copy = self.node(node.op, *inputs), node.resolved()
        unchanged = [each for name, each in node.attributes.items() if name not in changes]
        del copy.attribute[:]
        copy.attribute.extend([*unchanged, *(onnx.helper.make_attribute(*each) for each in changes.items())])
        self._kept[self._graph.nodes[-1].name] = copy
        return result

    def constant(self, part: str, value: ArrayLike, dtype: int | None = None) -> gs.Tensor:
        """A new constant whose name ends in `part`. It has the type of the chain's result, unless another is given."""
        dtype = dtype or self.finding.dtype
        values = np.array(value).astype(numpy_type(dtype))
        if 0 < bits_of(dtype) < 8:  # onnx-graphsurgeon cannot pack such elements.
            return self._initializer(onnx.numpy_helper.from_array(values, self._name(part)))
        return gs.Constant(self._name(part), values)

    def derived(self, part: str, weight: DerivedWeight) -> gs.Variable:
        """A new weight that is worked out only when the model is saved or run. Its name ends in `part`."""
        return self._initializer(self.loaded.model.weights.derive(self._name(part), weight))

    def sizes(self, sizes: Iterable[int]) -> gs.Constant:
        return gs.Constant(self._name("shape"), np.array(list(sizes), np.int64))

    def reshape(self, x: gs.Tensor, shape: Iterable[int]) -> gs.Variable:
        return self.node("Reshape", x, self.sizes(shape))

    def along(self, op: str, x: gs.Tensor, axes: Iterable[int]) -> gs.Variable:
        """Add a reduction, a Squeeze or an Unsqueeze, whose axes are an attribute in old opsets and an input in new."""
        schema = schema_at(op, self.opset)
        if schema and "axes" in schema.attributes:
            return self.node(op, x, axes=list(axes))
        return self.node(op, x, self.sizes(axes))

    def mean(self, x: gs.Tensor, axes: Iterable[int]) -> gs.Variable:
        return self.along("ReduceMean", x, axes)

    def cast(self, x: gs.Tensor, source: int, to: int) -> gs.Tensor:
        return x if source == to else self.node("Cast", x, to=int(to))

    def padded(self, x: gs.Tensor, rank: int) -> gs.Tensor:
        """Pad each empty axis of `x` to a size of 1, for `unpadded` to undo. Any other tensor stays as it is."""
        self._unpadded_shape = self.node("Shape", x)
        return self.node("Pad", x, self.padding_for(self._unpadded_shape, rank)[1])

    def padding_for(self, shape: gs.Tensor, rank: int) -> tuple[gs.Tensor, gs.Tensor]:
        """For a shape, a vector with a 1 for each empty axis, and the input `pads` that gives those a size of 1."""
        zeros = self.sizes([0] * rank)
        ends = self.node("Cast", self.node("Equal", shape, zeros), to=int(TensorProto.INT64))
        return ends, self.node("Concat", zeros, ends, axis=0)

    def unpadded(self, y: gs.Tensor) -> gs.Tensor:
        """Undo `padded` on the result `y`, if that was called. It uses Expand, which broadcasts a size of 1 to 0."""
        return y if self._unpadded_shape is None else self.node("Expand", y, self._unpadded_shape)

    def finish(self, domains: Mapping[str, int]) -> Patch:
        self._graph.inputs = list(self._outer.values())
        graph = gs.export_onnx(self._graph, do_type_check=False).graph
        for node in graph.node:
            if kept := self._kept.get(node.name):
                kept.input[:], kept.output[:] = node.input, node.output
                node.CopyFrom(kept)
        return Patch(list(graph.node), [*graph.initializer, *self._initializers], domains)

    def _initializer(self, tensor: onnx.TensorProto) -> gs.Variable:
        """Add a tensor to the patch as it is, without passing it through onnx-graphsurgeon."""
        self._initializers.append(tensor)
        return gs.Variable(tensor.name)
