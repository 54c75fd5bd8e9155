"""Which inputs and outputs of a node may be float16 in place of float32, by the type constraints of its op."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from onnx import TensorProto

from normviz.files.schemas import runtime_schemas, schema_at, type_string
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS
from normviz.graph.quantization import works_on_codes

HALF, SINGLE = TensorProto.FLOAT16, TensorProto.FLOAT
CONVERTIBLE = (HALF, SINGLE)

_STAYING = {
    "Resize": (1, 2),
    "Upsample": (1,),
    "OneHot": (0, 1),
    "Dropout": (1,),  # These four ops read settings there, and not data.
    **dict.fromkeys(("com.microsoft::GroupNorm", "com.microsoft::SkipGroupNorm"), (1, 2)),  # The kernel reads float32.
}
"""The positions of the inputs that keep their type, although their schema may allow float16."""


class _Parameter(NamedTuple):
    """A formal input or output of an op. Those that share a `variable`, such as T, must have one type."""

    variable: str
    is_convertible: bool


class Convertible(NamedTuple):
    """The positions of the inputs and outputs of a node that may all be float16, or all float32."""

    inputs: Sequence[int] = ()
    outputs: Sequence[int] = ()


def convertible(node: Node) -> Convertible:
    """The tensors of a node whose type can be chosen. There are none if its op, or any of its types, is not known."""
    if node.op in CASTS or not _is_typed(node) or _is_quantized(node) or _fails_in_float16(node):
        return Convertible()
    if (formals := _formals(node.op, node.scope.opset)) is None:
        return Convertible()
    inputs, outputs = (
        {k: each.variable for k, each in _parameters(node, names, own) if each.is_convertible}
        for names, own in zip((node.inputs, node.outputs), formals, strict=True)
    )
    inputs = {k: variable for k, variable in inputs.items() if k not in _STAYING.get(node.op, ())}
    # The type of such an output comes from an attribute or from the op's definition, and does not follow the inputs.
    if not set(outputs.values()) <= set(inputs.values()) or "dtype" in node.attributes:
        return Convertible()
    return Convertible(list(inputs), list(outputs))


def carried(node: Node) -> Convertible:
    """The inputs and outputs of an If, Loop or Scan whose type can be chosen."""
    is_known = node.op in ("If", "Loop") or (node.op == "Scan" and node.scope.opset >= 9)
    inputs, outputs = (
        [k for k, name in enumerate(names) if node.scope.fact(name).dtype in CONVERTIBLE]
        for names in (node.inputs, node.outputs)
    )
    return Convertible(inputs, outputs) if is_known else Convertible()


def convertible_among(scope: Scope, names: Iterable[str]) -> list[str]:
    return [name for name in names if name and scope.fact(name).dtype in CONVERTIBLE]


def _parameters(node: Node, names: Sequence[str], formals: Sequence[_Parameter]) -> Iterable[tuple[int, _Parameter]]:
    floats = (k for k, name in enumerate(names) if name and node.scope.fact(name).dtype in CONVERTIBLE)
    return ((k, formals[min(k, len(formals) - 1)]) for k in floats if formals)


def _is_typed(node: Node) -> bool:
    """Whether each input of the node, and each output that is read, is a tensor of a known type."""
    names = (*node.inputs, node.output, *filter(node.scope.is_read, node.outputs))
    return all(node.scope.fact(name).dtype for name in names if name)


def _fails_in_float16(node: Node) -> bool:
    """Whether the node's schema allows float16, although onnx's inference or ONNX Runtime's kernel then fails."""
    is_reducing = node.op in ("ScatterElements", "ScatterND") and node.attribute("reduction", "none") != "none"
    return is_reducing or node.op == "MeanVarianceNormalization"


def _is_quantized(node: Node) -> bool:
    """Whether the node works on integer codes, or lies between a DequantizeLinear and a node that does.

    A Cast there would stop a runtime from fusing those nodes into an integer kernel.
    """
    readers = node.scope.readers.get(node.output, ())
    reads_dequantized = any(each.op.endswith("DequantizeLinear") for each in node.sources)
    return works_on_codes(node) or (reads_dequantized and any(map(works_on_codes, readers)))


@cache
def _formals(op: str, opset: int) -> tuple[list[_Parameter], list[_Parameter]] | None:
    if (schema := schema_at(op, opset)) is None:
        return _runtime_formals().get(op)
    inputs, outputs = (
        [_parameter(each.type_str, each.types) for each in own] for own in (schema.inputs, schema.outputs)
    )
    return inputs, outputs


@cache
def _runtime_formals() -> Mapping[str, tuple[list[_Parameter], list[_Parameter]]]:
    """The formal inputs and outputs of ONNX Runtime's own ops, from its own schemas."""
    return {
        f"{schema.domain}::{schema.name}".removeprefix("::"): (
            [_parameter(each.typeStr, each.types) for each in schema.inputs],
            [_parameter(each.typeStr, each.types) for each in schema.outputs],
        )
        for schema in runtime_schemas()
        if schema.domain == "com.microsoft" or (not schema.domain and schema.name.endswith("LayerNormalization"))
    }


def _parameter(variable: str, types: Iterable[str]) -> _Parameter:
    return _Parameter(variable, set(map(type_string, CONVERTIBLE)) <= set(types))
