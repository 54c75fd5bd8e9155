"""ONNX's definitions of its ops."""

from functools import cache

import onnx


@cache
def schema_at(op_type: str, version: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None


def type_string(dtype: int) -> str:
    """An element type as schemas spell it in their lists of allowed types, such as "tensor(float)"."""
    return f"tensor({onnx.TensorProto.DataType.Name(dtype).lower()})"
