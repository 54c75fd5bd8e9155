"""A model together with its index and its inferred facts."""

from collections.abc import Mapping
from functools import cached_property

from normviz.files.damage import blaming
from normviz.files.source import Model
from normviz.files.weights import byte_size, tensors
from normviz.graph.addresses import address_of
from normviz.graph.assumed_shapes import doubtful_sizes
from normviz.graph.auxiliary import auxiliary_nodes
from normviz.graph.index import Node, Scope, function_scope
from normviz.graph.inference import ShapeOverrides, infer
from normviz.graph.masks import Masks
from normviz.graph.sizes import Unknown
from normviz.graph.validity import fault_of_model


class LoadedModel:
    """A model that has been indexed, and whose shapes have been inferred. Nothing changes it afterwards.

    If the model was built from another, `origins` maps the address of each of its nodes to the node of that original
    from which it comes.
    """

    def __init__(
        self, model: Model, shapes: ShapeOverrides | None = None, origins: Mapping[str, Node] | None = None
    ) -> None:
        self.model, self._origins = model, origins
        with blaming(model.proto):
            self.main = infer(model, shapes)
        self.shapes = {name: list(shape) for name, shape in shapes.items()} if shapes else None
        """The user's shape overrides, on which the facts rest."""

    def origin_of(self, node: Node) -> Node:
        """The node of the original model that this one is a copy of, or whose patch it is a part of."""
        if self._origins is None:
            return node
        return self._origins.get(address_of(node)) or (self.origin_of(node.scope.owner) if node.scope.owner else node)

    @cached_property
    def by_address(self) -> dict[str, Node]:
        return {address_of(node): node for node in self.main.walk()}

    @cached_property
    def auxiliary(self) -> set[Node]:
        """The nodes that read no activations."""
        return auxiliary_nodes(self.main)

    @cached_property
    def masks(self) -> Masks:
        return Masks(self.main, self.model.weights, self.auxiliary)

    @cached_property
    def names(self) -> set[str]:
        """The names of all nodes and tensors, which new ones must avoid."""
        return self.node_names | self.tensor_names

    @cached_property
    def node_names(self) -> set[str]:
        return {node.proto.name for node in self.main.walk()}

    @cached_property
    def tensor_names(self) -> set[str]:
        return set().union(*(scope.defined for scope in self.main.scopes()))

    @cached_property
    def weight_bytes(self) -> int:
        return sum(map(byte_size, tensors(self.model.proto)))

    @cached_property
    def ops(self) -> set[str]:
        return {node.op for node in self.main.walk()}

    @cached_property
    def uncalled_functions(self) -> list[Scope]:
        """The functions that no node calls. A change of opset must convert those too."""
        main, called = self.main, {node.function for node in self.main.walk()}
        return [function_scope(function, main, None) for key, function in main.functions.items() if key not in called]

    @cached_property
    def doubtful_sizes(self) -> dict[Unknown, str]:
        return doubtful_sizes(self.model.proto, self.main)

    @cached_property
    def is_valid(self) -> bool:
        """Whether the model passes onnx's strict shape inference."""
        return fault_of_model(self.model.proto) is None
