"""Raise the standard opset of a model by converting just the nodes that need it."""

from collections.abc import Container, Hashable, Iterator
from dataclasses import dataclass, field

from onnx import AttributeProto

from normviz.files.schemas import schema_at
from normviz.files.source import Model
from normviz.graph.adapters import ADAPTERS
from normviz.graph.draft import Draft, UnconvertibleError
from normviz.graph.index import Node, Scope, function_scope
from normviz.graph.inference import infer_patch
from normviz.graph.patch import Namer, Patch
from normviz.graph.validity import fault_of_node, fault_of_patch

OLDEST = 7
"""Before it, broadcasting and many attributes worked differently."""

_LOWEST_IR = {23: 11, 21: 10, 19: 9, 15: 8, 12: 7}
# Once in the standard domain on trial. ONNX Runtime still runs them, but only below opset 10.
_EXPERIMENTS = {
    *("Affine", "ConstantFill", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill", "ImageScaler"),
    *("ParametricSoftplus", "Scale", "ScaledTanh"),
}
# ONNX Runtime's own versions of these came before the standard ones, with the same formula.
_ADOPTED = {"LayerNormalization", "ThresholdedRelu"}
_BULKY = (AttributeProto.TENSOR, AttributeProto.GRAPH)


@dataclass
class Conversion:
    patches: dict[Node, Patch] = field(default_factory=dict)
    obstacles: dict[Node, str] = field(default_factory=dict)
    """The nodes that cannot be converted, and why."""
    uncalled: list[Scope] = field(default_factory=list)
    """The local functions that no node calls. They are converted too."""


def convert(model: Model, main: Scope, target: int, taken: Container[str]) -> Conversion:
    called = {node.function for node in main.walk()}
    conversion = Conversion(
        uncalled=[function_scope(f, main, None) for k, f in main.functions.items() if k not in called]
    )
    faults: dict[Hashable, str | None] = {}
    for node in _standard_nodes(main, conversion.uncalled):
        if node.scope.opset >= target:
            continue
        try:
            patch = _convert(node, target, taken)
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


def ir_version_for(opset: int) -> int:
    """At least 4, from which a weight need not be an input."""
    return next((ir for floor, ir in _LOWEST_IR.items() if opset >= floor), 4)


def _standard_nodes(main: Scope, uncalled: list[Scope]) -> Iterator[Node]:
    for scope in (main, *uncalled):
        yield from (
            node
            for node in scope.walk()
            if not node.callee and ("::" not in node.op or node.function in main.functions)
        )


def _convert(node: Node, target: int, taken: Container[str]) -> Patch | None:
    source = node.scope.opset
    if node.function in node.scope.functions:
        raise UnconvertibleError("it passes a graph to a function")
    if source < OLDEST:
        raise UnconvertibleError(f"it is of opset {source}, and conversion starts at {OLDEST}")
    if schema_at(node.op, source) is None and not (node.op in _ADOPTED and schema_at(node.op, target)):
        if node.op in _EXPERIMENTS or schema_at(node.op, target):
            raise UnconvertibleError(f"opset {source} does not define it, so its meaning at {target} may be another")
        return None  # ATen, or a runtime's plug-in: no opset has a say in what it means.
    return _adapt(Draft(node, target, Namer(taken, node.output or node.name)))


def _new_fault(model: Model, node: Node, patch: Patch | None, target: int) -> str | None:
    """A fault that the node has at the target, and did not have before."""
    before, after = schema_at(node.op, node.scope.opset), schema_at(node.op, target)
    if after is None or (patch is None and before and before.since_version == after.since_version):
        return None
    fault = fault_of_patch(infer_patch(model, node, patch, target)) if patch else fault_of_node(node, target)
    was_faulty = fault and before and not before.deprecated and fault_of_node(node, node.scope.opset)
    return None if was_faulty else fault


def _likeness(node: Node) -> Hashable:
    """Nodes that have the same are valid together, so a layer that repeats is checked once."""
    tensors = tuple((name != "", node.scope.fact(name).dtype, node.scope.fact(name).rank) for name in node.inputs)
    attributes = tuple(each.SerializeToString() for each in node.attributes.values() if each.type not in _BULKY)
    return node.op, node.scope.opset, tensors, attributes, len(node.outputs)


def _adapt(draft: Draft) -> Patch | None:
    node, target = draft.node, draft.target
    for version in range(node.scope.opset + 1, target + 1):
        if adapter := ADAPTERS.get((draft.op, version)):
            if node.scope.owner is None and len(node.attributes) < len(node.proto.attribute):
                raise UnconvertibleError("it takes an attribute from a function that is never called")
            adapter(draft)
    schema = schema_at(draft.op, target)
    if schema is None or schema.deprecated or not draft.attributes.keys() <= schema.attributes.keys():
        raise UnconvertibleError(f"opset {target} has no {draft.op} with these attributes")
    return draft.finish()
