"""Raise the standard opset of a model by converting just the nodes that need it. `lowering/` goes the other way."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from onnx import AttributeProto

from normviz.files.schemas import schema_at
from normviz.files.source import Model
from normviz.graph.index import Node, Scope, function_scope
from normviz.graph.inference import infer_patch
from normviz.graph.passes.draft import Draft, UnconvertibleError
from normviz.graph.passes.raising.adapters import ADAPTERS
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


def uncalled_functions(main: Scope) -> list[Scope]:
    """They must be converted too."""
    called = {node.function for node in main.walk()}
    return [function_scope(function, main, None) for key, function in main.functions.items() if key not in called]


def convert(model: Model, main: Scope, uncalled: Sequence[Scope], target: int, taken: Container[str]) -> Conversion:
    nodes = (node for node in standard_nodes(main, uncalled) if node.scope.opset < target)
    return convert_each(model, nodes, target, lambda node: _convert(node, target, taken))


def convert_each(
    model: Model, nodes: Iterable[Node], target: int, rewrite: Callable[[Node], Patch | None]
) -> Conversion:
    """Whatever `rewrite` makes of a node, or leaves as it is, is held to the schemas of the target."""
    conversion = Conversion()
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


def ir_version_for(opset: int) -> int:
    """At least 4, from which a weight need not be an input."""
    return next((ir for floor, ir in _LOWEST_IR.items() if opset >= floor), 4)


def standard_nodes(main: Scope, uncalled: Sequence[Scope]) -> Iterator[Node]:
    for scope in (main, *uncalled):
        yield from (
            node
            for node in scope.walk()
            if not node.callee and ("::" not in node.op or node.function in main.functions)
        )


def require_open(node: Node) -> None:
    if node.function in node.scope.functions:
        raise UnconvertibleError("it passes a graph to a function")


def require_known_attributes(node: Node) -> None:
    if node.scope.owner is None and len(node.attributes) < len(node.proto.attribute):
        raise UnconvertibleError("it takes an attribute from a function that is never called")


def _convert(node: Node, target: int, taken: Container[str]) -> Patch | None:
    source = node.scope.opset
    require_open(node)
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
    if patch is None and (after is None or (before and before.since_version == after.since_version)):
        return None
    fault = fault_of_patch(infer_patch(model, node, patch, target)) if patch else fault_of_node(node, target)
    was_faulty = fault and before and not before.deprecated and fault_of_node(node, node.scope.opset)
    return None if was_faulty else fault


def _likeness(node: Node) -> Hashable:
    """Nodes that have the same are valid together, so a layer that repeats is checked once."""
    facts = {name: node.scope.fact(name) for name in (*node.inputs, *node.outputs)}
    tensors = tuple(
        (name != "", facts[name].dtype, facts[name].rank, str(facts[name].container))
        for name in (*node.inputs, *node.outputs)
    )
    attributes = tuple(each.SerializeToString() for each in node.attributes.values() if each.type not in _BULKY)
    return node.op, node.scope.opset, tensors, attributes, len(node.outputs)


def _adapt(draft: Draft) -> Patch | None:
    node, target = draft.node, draft.target
    for version in range(node.scope.opset + 1, target + 1):
        if adapter := ADAPTERS.get((draft.op, version)):
            require_known_attributes(node)
            adapter(draft)
    schema = schema_at(draft.op, target)
    if schema is None or schema.deprecated or not draft.attributes.keys() <= schema.attributes.keys():
        raise UnconvertibleError(f"opset {target} has no {draft.op} with these attributes")
    return draft.finish()
