"""A change of the types of a model's tensors, as data that `edit.py` applies. The nodes themselves stay."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import onnx

from normviz.graph.index import Node, Scope


@dataclass
class Retyping:
    """The new types of tensors, and the Casts and copies of constants that the nodes then need."""

    rewired: dict[Node, tuple[Sequence[str], Sequence[str]]] = field(default_factory=dict)
    """The new inputs and outputs of the nodes that stay."""
    replaced: dict[Node, list[onnx.NodeProto]] = field(default_factory=dict)
    """For a Cast or a constant, one node for each type in which its result is read."""
    casts: dict[Node | Scope, list[onnx.NodeProto]] = field(default_factory=lambda: defaultdict(list))
    """The nodes that follow a node, or that begin a scope."""
    weights: dict[Scope, dict[str, list[onnx.TensorProto]]] = field(default_factory=lambda: defaultdict(dict))
    """For an initializer, one tensor for each type in which it is read."""
    types: dict[Scope, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    """The new type of each tensor that keeps its name."""

    def nodes_for(self, node: Node, copy: onnx.NodeProto) -> list[onnx.NodeProto]:
        """The nodes that stand for one of the model. `copy` is that node with its bodies edited, and may be altered."""
        if node in self.rewired:
            copy.input[:], copy.output[:] = self.rewired[node]
        return [*self.replaced.get(node, [copy]), *self.casts.get(node, ())]

    def declare(self, scope: Scope, proto: onnx.GraphProto | onnx.FunctionProto) -> None:
        """Give the declarations and the initializers in `proto`, a copy of the scope's own, their new types."""
        _set_types(proto.value_info, self.types.get(scope, {}))
        if isinstance(proto, onnx.GraphProto):
            _set_types((*proto.input, *proto.output), self.types.get(scope, {}))
            if weights := self.weights.get(scope):
                tensors = [new for old in proto.initializer for new in weights.get(old.name, [old])]
                proto.ClearField("initializer")
                proto.initializer.extend(tensors)


def _set_types(values: Iterable[onnx.ValueInfoProto], types: dict[str, int]) -> None:
    for value in values:
        if value.name in types and value.type.tensor_type.elem_type:
            value.type.tensor_type.elem_type = types[value.name]
