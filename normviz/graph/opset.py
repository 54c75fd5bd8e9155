"""Raise the standard opset of a model by converting just the nodes that need it."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from normviz.files.schemas import schema_at
from normviz.graph.adapters import ADAPTERS, Draft, UnconvertibleError
from normviz.graph.index import Node, Scope, function_scope
from normviz.graph.patch import Namer, Patch

OLDEST = 7
"""Before it, broadcasting and many attributes worked differently."""

_LOWEST_IR = {23: 11, 21: 10, 19: 9, 15: 8, 12: 7}
# Once in the standard domain on trial. ONNX Runtime still runs them, but only below opset 10.
_EXPERIMENTS = {
    *("Affine", "ConstantFill", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill", "ImageScaler"),
    *("ParametricSoftplus", "Scale", "ScaledTanh"),
}
# ONNX Runtime's own versions of these came before the standard ones, with the same meaning.
_ADOPTED = {"LayerNormalization", "ThresholdedRelu"}


@dataclass
class Conversion:
    patches: dict[Node, Patch] = field(default_factory=dict)
    obstacles: dict[Node, str] = field(default_factory=dict)
    """The nodes that cannot be converted, and why."""
    uncalled: list[Scope] = field(default_factory=list)
    """The local functions that no node calls. They are converted too."""


def convert(main: Scope, target: int, taken: Container[str]) -> Conversion:
    called = {node.function for node in main.walk()}
    conversion = Conversion(
        uncalled=[function_scope(f, main, None) for k, f in main.functions.items() if k not in called]
    )
    for node in _standard_nodes(main, conversion.uncalled):
        try:
            if node.scope.opset < target and (patch := _convert(node, target, taken)):
                conversion.patches[node] = patch
        except UnconvertibleError as error:
            conversion.obstacles[node] = str(error)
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
    if schema_at(node.op, source) is None:
        if node.op in _EXPERIMENTS or (schema_at(node.op, target) and node.op not in _ADOPTED):
            raise UnconvertibleError(f"opset {source} does not define it, so its meaning at {target} may be another")
        return None  # ATen, or a runtime's plug-in: no opset has a say in what it means.
    return _adapt(Draft(node, target, Namer(taken, node.output or node.name)))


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
