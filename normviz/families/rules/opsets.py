"""Convert the nodes of a rule from the opset that they are written for to the one that the model is to have."""

import onnx

from normviz.families.rules.attributes import mismatch_of_attributes, operands
from normviz.families.rules.binding import Binding
from normviz.families.rules.rule import Rule
from normviz.files.schemas import schema_at
from normviz.files.source import Model
from normviz.graph.defaults import default_of
from normviz.graph.index import Node, Scope
from normviz.graph.inference import infer_patch
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes.lowering import Lowering
from normviz.graph.passes.raising import Raising
from normviz.graph.patch import Patch
from normviz.graph.validity import fault_of_node, fault_of_patch
from normviz.rewrite.refusal import Code, Refusal


def at_opset(loaded: LoadedModel, rule: Rule, binding: Binding, patch: Patch, opsets: tuple[int, int]) -> Patch:
    """Convert the patch from the first of `opsets` to the second. Raises a `Refusal` if that cannot be exact."""
    model, taken, end, (source, opset) = loaded.model, loaded.names, binding.nodes[-1], opsets
    for written, node in zip(rule.pattern.nodes, binding.nodes, strict=True):
        if _has_two_meanings(model, written, node, source, taken):
            reason = (
                f"The rule '{rule.name}' is written for opset {source}, where its {node.op} does not compute what "
                f"{node} does at opset {node.scope.opset}. Write a rule for this model, with opset={node.scope.opset}."
            )
            raise Refusal(Code.OPSET_CONVERSION, node, reason)
    if source == opset:
        return patch
    scope = infer_patch(model, end, patch, source, [end.output])
    if fault := fault_of_patch(scope):  # The conversion assumes that the nodes are valid.
        raise Refusal(Code.INVALID, end, f"What the rule '{rule.name}' writes would not be valid here: {fault}.")
    conversion = (Raising if source < opset else Lowering)(opset).convert(model, [scope], taken | patch.writes)
    for node, why in conversion.obstacles.items():
        reason = f"The rule '{rule.name}' is written for opset {source}, and its {node.op} cannot be"
        if source < opset:
            reason = f"{reason} converted to opset {opset}: {why}. Write after= for that opset, with opset={opset}."
            raise Refusal(Code.OPSET_CONVERSION, end, reason)
        way_out = f"Set max_opset to {source}, or write after= for opset {opset}, with opset={opset}."
        raise Refusal(Code.MAX_OPSET, end, f"{reason} lowered to opset {opset}: {why}. {way_out}", "max_opset")
    parts = [conversion.patches.get(node) or Patch([node.proto]) for node in scope.nodes]
    constants = [*patch.constants, *(tensor for part in parts for tensor in part.constants)]
    return Patch([node for part in parts for node in part.nodes], constants, patch.domains).trimmed_to(end.outputs)


def _has_two_meanings(model: Model, written: onnx.NodeProto, node: Node, opset: int, taken: set[str]) -> bool:
    """Whether a node of the pattern is valid at the rule's opset and at the model's, and is not the same at both.

    An example is Softmax(x), which until opset 13 ran over all axes but the first.
    """
    low, high = sorted((opset, node.scope.opset))
    older, newer = schema_at(node.op, low), schema_at(node.op, high)
    if older is None or newer is None or older.since_version == newer.since_version:
        return False
    spelling = _as_written(written, node)

    def read_at(patch: Patch, version: int) -> Scope:
        return infer_patch(model, node, patch, version, filter(node.scope.is_read, node.outputs))

    scope = read_at(Patch([spelling]), low)
    if fault_of_node(scope.nodes[0], low) or fault_of_node(read_at(Patch([spelling]), high).nodes[0], high):
        return False
    conversion = Raising(high).convert(model, [scope], taken)
    if (patch := conversion.patches.get(scope.nodes[0])) is None:
        return bool(conversion.obstacles)
    raised, *others = read_at(patch, high).nodes
    is_in_place = not others and raised.op == node.op and not patch.constants
    return not is_in_place or mismatch_of_attributes(spelling, raised, {}) is not None


def _as_written(written: onnx.NodeProto, node: Node) -> onnx.NodeProto:
    """A node with the attributes of the pattern's node `written`, and the inputs and outputs of the model's `node`."""
    inputs = [node.input(position) for position in operands(node, written).positions]
    spelling = onnx.helper.make_node(node.op, inputs, node.outputs)
    for each in written.attribute:
        if value := node.attributes.get(each.name) or default_of(node, each.name) if each.ref_attr_name else each:
            spelling.attribute.append(value)
    return spelling
