"""Lower the standard opset of a model, by rewriting just the nodes that need it.

An op version that has no raising adapter kept the meaning of every older node. So a node that the older schema allows
may go back as it is, unless the version added *values* that no schema rules out, such as a mode. Those versions, and
all that changed a meaning, have an entry in `adapters.py`. An op that the opset lacks altogether is replaced by its
definition, from `definitions.py`.
"""

from collections.abc import Container, Sequence

import onnx

from normviz.files.schemas import schema_at
from normviz.files.source import Model
from normviz.graph.defaults import default_of
from normviz.graph.index import Node, Scope
from normviz.graph.inference import infer_patch
from normviz.graph.opset import OpsetRange
from normviz.graph.passes.conversion import (
    OpsetConversion,
    OpsetPass,
    convert_each,
    require_expandable,
    require_known_attributes,
    standard_nodes,
)
from normviz.graph.passes.draft import Draft, UnconvertibleError
from normviz.graph.passes.lowering.adapters import ADAPTERS, NEWEST, OPSET_OF_DEFINITIONS, constant_as_tensor
from normviz.graph.passes.lowering.definitions import defined, has_definition
from normviz.graph.passes.lowering.kernels import lost_kernel
from normviz.graph.passes.raising import adapters as raising
from normviz.graph.patch import Namer, Patch
from normviz.graph.validity import fault_of_node

LOWEST = 11
"""The lowest opset that a model can be lowered to.

Before it, no axis could be negative, and many of the later inputs were attributes.
"""

_LAST_WITHOUT_LISTS = 13
"""The last opset for which a Constant that uses one of the attributes in `_LISTS` is rewritten as a tensor.

ONNX Runtime 1.6, the first release for this opset, misreads those attributes.
"""
_LISTS = {"value_floats", "value_ints", "value_strings"}


class Lowering(OpsetPass):
    """Takes every graph and function that is above `opset` down to it."""

    @property
    def action(self) -> str:
        return f"lowered to opset {self.opset}"

    def bound(self, opsets: OpsetRange) -> OpsetRange:
        return opsets._replace(ceiling=self.opset)

    def convert(self, model: Model, scopes: Sequence[Scope], taken: Container[str]) -> OpsetConversion:
        def rewrite(node: Node) -> Patch | None:
            return _lowered(model, node, self.opset, Namer(taken, node.output or node.name))

        nodes = (node for node in standard_nodes(scopes) if node.scope.opset > self.opset)
        return convert_each(model, nodes, self.opset, rewrite)


def _lowered(model: Model, node: Node, target: int, name: Namer) -> Patch | None:
    """The patch that lowers the node to the opset `target`, or None if the node needs no change."""
    require_expandable(node)
    schema = schema_at(node.op, node.scope.opset)
    if node.scope.opset > onnx.defs.onnx_opset_version():
        raise UnconvertibleError(f"the installed onnx does not know opset {node.scope.opset}; upgrade it")
    if node.op == "Constant" and target <= _LAST_WITHOUT_LISTS and node.attributes.keys() & _LISTS:
        constant_as_tensor(draft := Draft(node, target, name))
        return draft.finish()
    if schema is None or (schema.since_version <= target and not lost_kernel(node, target)):
        return None
    if schema.since_version > NEWEST:
        raise UnconvertibleError(f"it changed in opset {schema.since_version}, and normviz knows those up to {NEWEST}")
    require_known_attributes(node)
    patch, opset = _one_stage_down(node, target, name)
    if opset == target:
        return patch
    return lowered_patch(model, node, patch or Patch([node.resolved()]), opset, target, name)


def _one_stage_down(node: Node, target: int, name: Namer) -> tuple[Patch | None, int]:
    """The patch for the first stage of lowering a node (None for no change), and the opset that it is written for.

    The adapters write their helper nodes for `OPSET_OF_DEFINITIONS`, so a lower target takes a second stage.
    """
    stage = max(target, OPSET_OF_DEFINITIONS) if node.scope.opset > OPSET_OF_DEFINITIONS and not node.bodies else target
    try:
        return _adapted(Draft(node, stage, name)), stage
    except UnconvertibleError:
        if not has_definition(node):
            raise
        return defined(node, name)


def _adapted(draft: Draft) -> Patch | None:
    node = draft.node
    if schema_at(node.op, draft.target) is None:
        raise UnconvertibleError(f"opset {draft.target} has no {node.op}")
    if why := lost_kernel(node, draft.target):
        raise UnconvertibleError(why)
    for version in range(node.scope.opset, draft.target, -1):
        if adapter := ADAPTERS.get((draft.op, version)):
            adapter(draft)
        elif (draft.op, version) in raising.ADAPTERS:
            raise UnconvertibleError(f"its meaning changed in opset {version}")
    _drop_later_attributes(draft)
    return draft.finish()


def _drop_later_attributes(draft: Draft) -> None:
    """Remove the attributes that the target opset lacks, or raise an error if one is not at its default.

    At its default, an attribute that was added later leaves the op as it was.
    """
    older = schema_at(draft.op, draft.target)
    assert older
    for attribute in [each for each in draft.attributes if each not in older.attributes]:
        default = default_of(draft.node, attribute)
        if not default or draft.take(attribute) != onnx.helper.get_attribute_value(default):
            raise UnconvertibleError(f"{draft.op} of opset {draft.target} has no attribute '{attribute}'")


def lowered_patch(model: Model, node: Node, patch: Patch, opset: int, target: int, name: Namer) -> Patch:
    """Lower every node of a patch that is written for `opset`, and return the resulting patch for `target`."""
    nodes, constants = [], list(patch.constants)
    for inner in infer_patch(model, node, patch, opset, filter(node.scope.is_read, node.outputs)).nodes:
        try:
            lowered = _lowered(model, inner, target, name)
            if lowered is None and (fault := fault_of_node(inner, target)):
                raise UnconvertibleError(fault)
        except UnconvertibleError as error:
            if inner.op == node.op:
                raise
            raise UnconvertibleError(f"it would be written with {inner.op}, but {error}") from None
        nodes += lowered.nodes if lowered else [inner.proto]
        constants += lowered.constants if lowered else []
    return Patch(nodes, constants).trimmed_to(node.outputs)
