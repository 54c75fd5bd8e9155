"""Constants and attributes as text. Whatever is short is written whole and exact."""

import numpy as np
import onnx

from normviz.files.weights import Array
from normviz.graph.facts import Fact, type_name
from normviz.graph.index import Node
from normviz.render.numbers import clipped, counted, shape_text

_MAX_INTEGERS, _MAX_FLOATS = 12, 4
_WORDS = {0.0: "zeros", 1.0: "ones"}
_EXTREMES = {2**63 - 1: "2⁶³−1", -(2**63): "−2⁶³", -(2**63) + 1: "1−2⁶³"}  # as exporters write "to the end"


def is_short(numbers: Array) -> bool:
    return numbers.size <= (_MAX_INTEGERS if numbers.dtype.kind in "iub" else 1)


def value_text(fact: Fact) -> str:
    """Write a constant: its elements if they are few, and otherwise its shape, with the value if all are equal."""
    numbers, shape = fact.numbers, f"⟨{shape_text(fact.shape)}⟩"
    if numbers is None or not numbers.size:
        return shape
    if is_short(numbers):
        return _elements(numbers)
    if fact.uniform is None:
        return shape
    return f"all {_WORDS.get(fact.uniform) or _number(numbers.flat[0])} {shape}"


def attribute_text(node: Node, name: str, length: int) -> str:
    """Write the value of a node's attribute. Only text and long lists are cut to `length`."""
    value = node.attribute(name)
    if isinstance(value, onnx.GraphProto):
        return counted(len(value.node), "node")
    if isinstance(value, onnx.TensorProto):
        return _tensor_text(value)
    if name == "activation" and node.op.endswith("GroupNorm"):
        return "SiLU" if value else "none"
    if name in ("to", "stash_type") and isinstance(value, int):
        return type_name(value)
    numbers = _numbers_of(node.attributes[name], value)
    return clipped(" ".join(str(value).split()), length) if numbers is None else _elements(numbers)


def _numbers_of(attribute: onnx.AttributeProto, value: object) -> Array | None:
    if attribute.type in (attribute.FLOAT, attribute.FLOATS) and len(attribute.floats) <= _MAX_FLOATS:
        return np.array(value, np.float32)
    if attribute.type in (attribute.INT, attribute.INTS) and len(attribute.ints) <= _MAX_INTEGERS:
        return np.array(value, np.int64)
    return None


def _tensor_text(tensor: onnx.TensorProto) -> str:
    is_one_number = np.prod(tensor.dims) == 1 and tensor.data_type != tensor.STRING and not tensor.external_data
    if is_one_number:
        return _elements(onnx.numpy_helper.to_array(tensor))
    return f"{type_name(tensor.data_type)} ⟨{shape_text(tensor.dims)}⟩"


def _elements(numbers: Array) -> str:
    if not numbers.ndim:
        return _number(numbers.flat[0])
    return f"[{', '.join(_elements(np.asarray(part)) for part in numbers)}]"


def _number(number: np.generic) -> str:
    """Write a number with the fewest digits that single it out in its type: 1e-5, and not 9.99999974e-06."""
    if number.dtype.kind in "iu":
        return _EXTREMES.get(number.item(), str(number))
    if number.dtype.kind != "b" and number.itemsize < 4:  # so that it reads as it does in a float32 attribute
        number = np.float32(number.item())
    return str(number).removesuffix(".0").replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
