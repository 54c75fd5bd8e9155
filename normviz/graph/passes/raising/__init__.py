"""Raise the standard opset of a model, by converting just the nodes that need it."""

from collections.abc import Container, Sequence

from normviz.files.schemas import schema_at
from normviz.files.source import Model
from normviz.graph.index import Node, Scope
from normviz.graph.opset import OLDEST, OpsetRange
from normviz.graph.passes.conversion import (
    OpsetConversion,
    OpsetPass,
    convert_each,
    require_expandable,
    require_known_attributes,
    standard_nodes,
)
from normviz.graph.passes.draft import Draft, UnconvertibleError
from normviz.graph.passes.raising.adapters import ADAPTERS
from normviz.graph.patch import Namer, Patch

# Experimental ops that the standard domain once had. ONNX Runtime still runs them, but only below opset 10.
_EXPERIMENTS = {
    *("Affine", "ConstantFill", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill", "ImageScaler"),
    *("ParametricSoftplus", "Scale", "ScaledTanh"),
}
# ONNX Runtime's own versions of these came before the standard ones, with the same formula.
_ADOPTED = {"LayerNormalization", "ThresholdedRelu"}


class Raising(OpsetPass):
    """Takes every graph and function that is below `opset` up to it."""

    @property
    def action(self) -> str:
        return f"raised to opset {self.opset}"

    def bound(self, opsets: OpsetRange) -> OpsetRange:
        return opsets._replace(floor=self.opset)

    def convert(self, model: Model, scopes: Sequence[Scope], taken: Container[str]) -> OpsetConversion:
        nodes = (node for node in standard_nodes(scopes) if node.scope.opset < self.opset)
        return convert_each(model, nodes, self.opset, lambda node: _convert(node, self.opset, taken))


def _convert(node: Node, target: int, taken: Container[str]) -> Patch | None:
    source = node.scope.opset
    require_expandable(node)
    if source < OLDEST:
        raise UnconvertibleError(f"it is of opset {source}, and conversion starts at {OLDEST}")
    if schema_at(node.op, source) is None and not (node.op in _ADOPTED and schema_at(node.op, target)):
        if node.op in _EXPERIMENTS or schema_at(node.op, target):
            raise UnconvertibleError(f"opset {source} does not define it, so its meaning at {target} may differ")
        return None  # The op is ATen or a runtime's plug-in, whose meaning does not depend on the opset.
    return _adapt(Draft(node, target, Namer(taken, node.output or node.name)))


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
