"""The default values of attributes, from ONNX's schemas, its prose and ONNX Runtime's schemas."""

from functools import cache

import onnx

from normviz.files.schemas import runtime_schemas, schema_at
from normviz.graph.index import Node

_SLIDING = ("Conv", "ConvInteger", "ConvTranspose", "AveragePool", "LpPool", "MaxPool")


def default_of(node: Node, name: str) -> onnx.AttributeProto | None:
    """The default value of a node's attribute. It is None if there is none, or if it depends on unknown shapes."""
    schema = schema_at(node.proto.op_type, node.scope.opsets.get(node.domain, 0), node.domain)
    if schema is None or name not in schema.attributes:
        return None if schema else _runtime_defaults().get((node.domain, node.proto.op_type, name))
    if (stated := schema.attributes[name].default_value).name:
        return stated
    implied = _implied(node).get(name)
    return onnx.helper.make_attribute(name, implied) if implied else None


@cache
def _runtime_defaults() -> dict[tuple[str, str, str], onnx.AttributeProto]:
    """The defaults of the ops that only ONNX Runtime defines, by domain, op and attribute."""
    return {
        (schema.domain, schema.name, name): onnx.AttributeProto.FromString(stated)
        for schema in runtime_schemas()
        for name, attribute in schema.attributes.items()
        if (stated := attribute._default_value)  # noqa: SLF001 (the runtime has no other way to tell)
    }


def _implied(node: Node) -> dict[str, int | list[int] | onnx.TensorProto]:
    """The defaults of the node's attributes that ONNX's specification gives only in prose, and not in the schema."""
    if node.op == "Transpose":
        return {"perm": list(reversed(range(node.fact(0).rank or 0)))}
    if node.op == "ConstantOfShape":
        return {"value": onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [1], [0])}
    if node.op == "Split" and not node.input(1):
        return {"num_outputs": len(node.outputs)}
    if node.op not in _SLIDING:
        return {}
    kernel = (node.fact(1).shape or ())[2:]
    rank = len(node.attribute("kernel_shape", kernel))
    return {
        "kernel_shape": [size for size in kernel if isinstance(size, int)],
        "strides": [1] * rank,
        "dilations": [1] * rank,
        "pads": [0] * 2 * rank,
        "output_padding": [0] * rank,
    }
