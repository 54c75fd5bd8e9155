"""What raising and lowering share: each node is converted by itself, and checked against the new opset's schemas."""

from abc import abstractmethod
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from onnx import AttributeProto

from normviz.files.damage import blaming
from normviz.files.schemas import schema_at
from normviz.files.source import Model
from normviz.graph.edit import Edit
from normviz.graph.index import Node, Scope
from normviz.graph.inference import infer_patch
from normviz.graph.loaded import LoadedModel
from normviz.graph.opset import OpsetRange
from normviz.graph.passes import Pass
from normviz.graph.passes.draft import UnconvertibleError
from normviz.graph.patch import Patch
from normviz.graph.validity import fault_of_node, fault_of_patch

_BULKY = (AttributeProto.TENSOR, AttributeProto.GRAPH)


@dataclass
class OpsetConversion:
    """The result of converting nodes to another opset: a patch for each node that must change, and the obstacles."""

    patches: dict[Node, Patch] = field(default_factory=dict)
    obstacles: dict[Node, str] = field(default_factory=dict)
    """The nodes that cannot be converted, and why."""

    @cached_property
    def names(self) -> frozenset[str]:
        """The names of the nodes and tensors that the patches write."""
        return frozenset().union(
            *({*patch.writes, *(node.name for node in patch.nodes)} for patch in self.patches.values())
        )


_conversions: WeakKeyDictionary[LoadedModel, dict[Pass, OpsetConversion]] = WeakKeyDictionary()


@dataclass(frozen=True)
class OpsetPass(Pass):
    """A pass that takes graphs and functions to another standard opset."""

    opset: int

    @abstractmethod
    def convert(self, model: Model, scopes: Sequence[Scope], taken: Container[str]) -> OpsetConversion:
        """Convert the nodes of these scopes, and of those nested in them. New names must not be among `taken`."""

    @abstractmethod
    def bound(self, opsets: OpsetRange) -> OpsetRange:
        """The range of opsets with this pass's own as its floor or its ceiling."""

    def opset_after(self, opset: int) -> int:
        return self.bound(OpsetRange()).nearest(opset)

    def obstacles(self, loaded: LoadedModel) -> Mapping[Node, str]:
        return self.conversion_of(loaded).obstacles

    def apply(self, loaded: LoadedModel, edit: Edit) -> Edit:
        converted = self.conversion_of(loaded).patches
        patches = {node: patch for node, patch in converted.items() if not node.lies_within(edit.unused.nodes)}
        return Edit({**edit.patches, **patches}, self.bound(edit.opsets))

    def conversion_of(self, loaded: LoadedModel) -> OpsetConversion:
        """The conversion of every node of the original. It is drafted once, and serves any choice of forms."""
        known = _conversions.setdefault(loaded, {})
        if self not in known:
            with blaming(loaded.model.proto):
                known[self] = self.convert(loaded.model, [loaded.main, *loaded.uncalled_functions], loaded.names)
        return known[self]


def convert_each(
    model: Model, nodes: Iterable[Node], target: int, rewrite: Callable[[Node], Patch | None]
) -> OpsetConversion:
    """Convert each node with `rewrite`, and check the result against the schemas of the opset `target`.

    `rewrite` returns a patch, or None to leave the node as it is. Such a node is checked too.
    """
    conversion = OpsetConversion()
    faults: dict[Hashable, str | None] = {}
    for node in nodes:
        try:
            patch = rewrite(node)
        except UnconvertibleError as error:
            conversion.obstacles[node] = str(error)
            continue
        if (likeness := _likeness(node)) not in faults:
            faults[likeness] = _new_fault(model, node, patch, target)
        if fault := faults[likeness]:
            conversion.obstacles[node] = fault
        elif patch:
            conversion.patches[node] = patch
    return conversion


def standard_nodes(scopes: Sequence[Scope]) -> Iterator[Node]:
    """The nodes whose meaning depends on the standard opset, in these scopes and those nested in them.

    A call of an expanded function is left out, since the function's own nodes are converted.
    """
    nodes = (node for scope in scopes for node in scope.walk())
    return (
        node for node in nodes if not node.callee and ("::" not in node.op or node.function in node.scope.functions)
    )


def require_expandable(node: Node) -> None:
    if node.function in node.scope.functions:
        raise UnconvertibleError("it passes a graph to a function")


def require_known_attributes(node: Node) -> None:
    if node.scope.owner is None and len(node.attributes) < len(node.proto.attribute):
        raise UnconvertibleError("it takes an attribute from a function that is never called")


def _new_fault(model: Model, node: Node, patch: Patch | None, target: int) -> str | None:
    """Why the converted node is invalid at the opset `target`, or None if it is valid or was invalid already."""
    before, after = schema_at(node.op, node.scope.opset), schema_at(node.op, target)
    if patch is None and (after is None or (before and before.since_version == after.since_version)):
        return None
    fault = fault_of_patch(infer_patch(model, node, patch, target)) if patch else fault_of_node(node, target)
    was_faulty = fault and before and not before.deprecated and fault_of_node(node, node.scope.opset)
    return None if was_faulty else fault


def _likeness(node: Node) -> Hashable:
    """A key of the op, its types, ranks and attributes. Nodes with equal keys share one check of their validity."""
    facts = {name: node.scope.fact(name) for name in (*node.inputs, *node.outputs)}
    tensors = tuple(
        (name != "", facts[name].dtype, facts[name].rank, str(facts[name].container))
        for name in (*node.inputs, *node.outputs)
    )
    attributes = tuple(each.SerializeToString() for each in node.attributes.values() if each.type not in _BULKY)
    return node.op, node.scope.opset, tensors, attributes, len(node.outputs)
