"""Check the postconditions of an edit: a node must fit its schema, and new nodes must keep the old types and shapes.

Each `fault_of_…` function returns a clause that describes the fault, or None if there is none.
"""

import re

import onnx

from normviz.files.schemas import schema_at, type_string
from normviz.graph.facts import Fact, type_name
from normviz.graph.index import Node, Scope
from normviz.graph.inference.onnx_inference import complaint_about
from normviz.graph.sizes import cannot_be_equal, describe

_CONTAINERS = {"sequence_type": "sequence", "map_type": "map", "optional_type": "optional"}


def fault_of_node(node: Node, opset: int) -> str | None:
    """Why the node does not fit its op's schema at `opset`, or None. Only ops of the standard domain are checked."""
    if "::" in node.op:
        return None
    if (schema := schema_at(node.op, opset)) is None or schema.deprecated:
        return f"opset {opset} has no {node.op}"
    if (fault := _fault_of_types(node, schema, opset)) or node.bodies:
        return fault
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(_without_tensors(node), context)
        complaint = complaint_about(node, opset)
    except onnx.checker.ValidationError as error:
        complaint = str(error)
    if complaint is None:
        return None
    return f"{node.op} of opset {opset} does not allow it ({_plain(complaint)})"


def fault_of_model(model: onnx.ModelProto) -> str | None:
    """The first error of onnx's strict shape inference on the model, which names the node, or None."""
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return _plain(str(error))
    return None


def fault_of_patch(new: Scope) -> str | None:
    """Why a patch is invalid or changes the type or shape of a tensor, or None. `new` comes from `infer_patch`."""
    assert new.outer
    for node in new.nodes:
        if fault := fault_of_node(node, new.opset):
            return fault
    for name in sorted(new.producers.keys() & new.outer.producers.keys()):
        if contradict(old := new.outer.fact(name), fact := new.fact(name)):
            return f"'{name}' would change from {_spelt(old)} to {_spelt(fact)}"
    return None


def _fault_of_types(node: Node, schema: onnx.defs.OpSchema, opset: int) -> str | None:
    """Why the schema does not allow the type of one of the node's inputs or outputs, or None.

    onnx itself checks types only once it knows those of all inputs, and never checks those of the outputs.
    """
    for names, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        for position, name in enumerate(names if formals else ()):
            fact, allowed = node.scope.fact(name), formals[min(position, len(formals) - 1)].types
            kind = _CONTAINERS.get(fact.container.WhichOneof("value") or "") if fact.container else None
            if kind and not any(each.startswith(kind[:3]) for each in allowed):
                return f"{node.op} of opset {opset} does not allow the {kind} '{name}'"
            if fact.dtype in onnx.TensorProto.DataType.values()[1:] and type_string(fact.dtype) not in allowed:
                return f"{node.op} of opset {opset} does not allow {type_name(fact.dtype)}"
    return None


def _without_tensors(node: Node) -> onnx.NodeProto:
    """A copy of the node for onnx's checker, with a dummy value in each tensor attribute.

    The checker would look for the bytes of the real tensors, which may have been left on disk.
    """
    proto = node.resolved()
    proto.domain = ""
    for attribute in proto.attribute:
        if attribute.HasField("t"):
            attribute.t.CopyFrom(onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, float_data=[0]))
    return proto


def contradict(a: Fact, b: Fact) -> bool:
    """Whether two facts cannot describe one tensor, since they give it different types or shapes."""
    return bool(a.dtype and b.dtype and a.dtype != b.dtype) or cannot_be_equal(a.shape, b.shape)


def _plain(complaint: str) -> str:
    return re.sub(r"\[\w+Error\] |Inference error\(s\): ", "", complaint.splitlines()[0]).rstrip(". ")


def _spelt(fact: Fact) -> str:
    return type_name(fact.dtype) + ("" if fact.shape is None else f" {describe(fact.shape)}")
