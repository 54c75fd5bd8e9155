"""Replace an op that the target opset lacks with the nodes that define it."""

import math

import onnx
import onnx.inliner
from onnx import TensorProto

from normviz.files.schemas import schema_at
from normviz.graph.facts import Fact
from normviz.graph.index import Node
from normviz.graph.opset import ir_version_for
from normviz.graph.passes.draft import Draft, UnconvertibleError
from normviz.graph.passes.lowering.adapters import OPSET_OF_DEFINITIONS
from normviz.graph.passes.lowering.attention import attention
from normviz.graph.passes.lowering.rotary import rotary_embedding
from normviz.graph.patch import Namer, Patch

_KINDS_OF_BODY = ("has_function", "has_context_dependent_function")
_INEXACT = {
    *("GroupNormalization", "LayerNormalization", "RMSNormalization"),  # The form `plain` stands in for these.
    "ReduceLogSumExp",
}
"""The ops whose definitions in ONNX lose accuracy or overflow where the op itself does not."""
_IN_FLOAT32 = {"BlackmanWindow", "HammingWindow", "HannWindow", "ReduceL2"}
"""The ops whose definitions in ONNX compute in float32, whatever the type of the result."""


def has_definition(node: Node) -> bool:
    schema = schema_at(node.op, node.scope.opset)
    is_function = schema is not None and any(getattr(schema, kind) for kind in _KINDS_OF_BODY)
    is_inexact = node.op in _INEXACT or (node.op in _IN_FLOAT32 and node.result.dtype != TensorProto.FLOAT)
    return node.op in _OUR_OWN or (is_function and not is_inexact and not node.bodies)


def defined(node: Node, name: Namer) -> tuple[Patch, int]:
    """A patch that spells the node out by its definition, and the opset that the patch is written for."""
    if write := _OUR_OWN.get(node.op):
        return write(Draft(node, OPSET_OF_DEFINITIONS, name)), OPSET_OF_DEFINITIONS
    return _renamed(node, _inlined(node), name), node.scope.opset


def _bernoulli(_: Draft) -> Patch:
    raise UnconvertibleError("ONNX draws a 1 with probability p, but its definition and ONNX Runtime with 1 − p")


def _gelu(draft: Draft) -> Patch:
    """Write Gelu as PyTorch exports it, which runtimes fuse into one kernel again, unlike ONNX's definition."""
    x, op = draft.inputs[0], draft.before
    half, one = draft.like_input("half", 0.5), draft.like_input("one", 1)
    if draft.get("approximate") == b"tanh":
        cubic = op("Mul", op("Pow", x, draft.like_input("three", 3)), draft.like_input("factor", 0.044715))
        curve = op("Tanh", op("Mul", op("Add", x, cubic), draft.like_input("slope", math.sqrt(2 / math.pi))))
    else:
        curve = op("Erf", op("Div", x, draft.like_input("root", math.sqrt(2))))
    return draft.replaced_by(op("Mul", op("Mul", x, half), op("Add", curve, one)))


def _cast_like(draft: Draft) -> Patch:
    if not (dtype := draft.node.fact(1).dtype):
        raise UnconvertibleError(f"the type of '{draft.node.input(1)}' is not known")
    return draft.replaced_by(draft.before("Cast", draft.inputs[0], to=dtype))


def _trilu(draft: Draft) -> Patch:
    """Write Trilu as a mask. The upper triangle holds the elements whose column minus their row is at least k."""
    x, k = draft.inputs[0], draft.node.input(1) or draft.constant("k", 0)
    shape, zero, one = draft.before("Shape", x), draft.constant("zero", 0), draft.constant("one", 1)
    rows, columns = (
        draft.before("Range", zero, draft.before("Gather", shape, draft.constant("axis", axis)), one)
        for axis in (-2, -1)
    )
    offsets = draft.before("Sub", columns, draft.before("Unsqueeze", rows, draft.constant("axes", [1])))
    is_outside = draft.before("Less" if draft.get("upper", 1) else "Greater", offsets, k)
    if draft.node.fact(0).dtype == TensorProto.BOOL:
        return draft.replaced_by(draft.before("And", x, draft.before("Not", is_outside)))
    return draft.replaced_by(draft.before("Where", is_outside, draft.like_input("zero", 0), x))


_OUR_OWN = {
    "Attention": attention,
    "Bernoulli": _bernoulli,
    "CastLike": _cast_like,
    "Gelu": _gelu,
    "RotaryEmbedding": rotary_embedding,
    "Trilu": _trilu,
}


def _inlined(node: Node) -> list[onnx.NodeProto]:
    """The nodes of ONNX's definition of the op, which onnx builds from the node's attributes and input types."""
    opset, proto = node.scope.opset, node.resolved()
    schema = schema_at(node.op, opset)
    assert schema
    defaults = (each.default_value for key, each in schema.attributes.items() if key not in node.attributes)
    proto.attribute.extend(default for default in defaults if default.name)
    proto.domain = ""
    inputs = [_declaration(name, node.scope.fact(name)) for name in node.reads]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.outputs if name]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([proto], "definition", inputs, outputs),
        opset_imports=[onnx.helper.make_opsetid("", opset)],
        ir_version=ir_version_for(opset),
    )
    try:
        nodes = onnx.inliner.inline_selected_functions(model, [("", node.op)], inline_schema_functions=True).graph.node
    except (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UnconvertibleError(f"onnx cannot spell it out ({str(error).splitlines()[0]})") from None
    if any(each.op_type == node.op for each in nodes):
        raise UnconvertibleError("onnx cannot spell it out with these types and attributes")
    if any(attribute.HasField("g") for each in nodes for attribute in each.attribute):
        raise UnconvertibleError(f"the opset has no {node.op}, and its definition has nested graphs")
    return list(nodes)


def _declaration(name: str, fact: Fact) -> onnx.ValueInfoProto:
    if not fact.dtype:
        raise UnconvertibleError(f"the type of '{name}' is not known")
    return fact.declaration(name)


def _renamed(node: Node, nodes: list[onnx.NodeProto], name: Namer) -> Patch:
    names = {each: each for each in ("", *node.inputs, *node.outputs)}
    for each in nodes:
        names |= {output: name(f"{each.op_type}_output") for output in each.output if output not in names}
        each.name = name(each.op_type)
        each.input[:], each.output[:] = [names[old] for old in each.input], [names[old] for old in each.output]
    return Patch(nodes)
