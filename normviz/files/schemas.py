"""The schemas of ops, as ONNX and ONNX Runtime define them."""

from functools import cache
from typing import Any

import onnx


@cache
def schema_at(op_type: str, version: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None


def runtime_schemas() -> list[Any]:
    """ONNX Runtime's schemas of all the ops that it knows, which include those of its own domains."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema  # Most models never need it.

    return list(get_all_operator_schema())


def type_string(dtype: int) -> str:
    """An element type as schemas spell it in their lists of allowed types, such as "tensor(float)"."""
    return f"tensor({onnx.TensorProto.DataType.Name(dtype).lower()})"
