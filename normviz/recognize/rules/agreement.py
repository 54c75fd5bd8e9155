"""Whether a node or a constant of the model is what a rule asks for. A fault is a sentence."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from normviz.files.schemas import schema_at
from normviz.files.weights import Array
from normviz.graph.defaults import default_of
from normviz.graph.facts import ROUNDING, Fact
from normviz.graph.index import Node
from normviz.graph.sizes import describe

COMMUTATIVE = {"Add", "Mul", "Sum", "Mean", "Max", "Min", "Equal", "And", "Or", "Xor"} | {
    f"Bitwise{op}" for op in ("And", "Or", "Xor")
}

_TYPED_DIGITS = 1e-5
"""People type 1.4142 for the root of 2."""


def fault_of_constant(wanted: Array, node: Node, position: int) -> str | None:
    """One number also stands for a tensor that is full of it, unless that would broadcast the result."""
    fact, name = node.fact(position), node.input(position)
    if (value := fact.numbers) is None:
        return f"{node} reads '{name}', which is no small constant, where the rule has {_text(wanted)}."
    is_alike = value.shape == wanted.shape or (not wanted.ndim and value.size)
    if not is_alike or not _are_close(wanted, value, fact):
        return f"{node} has {_text(value)}, where the rule has {_text(wanted)}."
    shapes = [node.fact(other).shape for other in range(len(node.inputs)) if other != position]
    if value.shape != wanted.shape and (node.result.shape is None or node.result.shape not in shapes):
        return f"The constant '{name}' of {node} has the shape {describe(value.shape)}, which may change the result's."
    return None


def operands(node: Node, written: onnx.NodeProto) -> list[int]:
    """The positions of the node's inputs, less those that stand for an attribute of the rule's, as `axes` can."""
    moved = {_position_of(node, attribute.name) for attribute in written.attribute}
    positions = [position for position in range(len(node.inputs)) if position not in moved]
    while positions and not node.input(positions[-1]):
        positions.pop()
    return positions


def fault_of_outputs(written: onnx.NodeProto, node: Node) -> str | None:
    """How many it has decides what a Split gives. The optional outputs of other ops change nothing."""
    schema = schema_at(node.op, node.scope.opset)
    is_variadic = schema and schema.outputs[-1].option == onnx.defs.OpSchema.FormalParameterOption.Variadic
    if is_variadic and len(node.outputs) != len(written.output):
        return f"{node} has {len(node.outputs)} outputs, where the rule has {len(written.output)}."
    return None


def faults_of_attributes(written: onnx.NodeProto, node: Node, bound: dict[str, Any]) -> Iterator[str]:
    """What the rule leaves out must be at its default. `bound` has the values of @names, and gets the new ones."""
    given = {attribute.name: attribute for attribute in written.attribute}
    for name in sorted(given.keys() | node.attributes.keys()):
        value = _value(node, name)
        if name not in given:
            wanted = _default(node, name)
        elif given[name].ref_attr_name:
            wanted = bound.setdefault(given[name].ref_attr_name, value)
        else:
            wanted = _plain(given[name])
        if not _are_equal(_counted_from_the_end(node, name, wanted), _counted_from_the_end(node, name, value)):
            yield f"{node} has {_setting(name, value)}, where the rule has {_setting(name, wanted)}."


def _value(node: Node, name: str) -> Any:
    if name in node.attributes:
        return _plain(node.attributes[name])
    if (position := _position_of(node, name)) is not None and node.input(position):
        numbers = node.fact(position).numbers
        return "a computed value" if numbers is None else numbers.tolist()
    return _default(node, name)


def _default(node: Node, name: str) -> Any:
    return _plain(default) if (default := default_of(node, name)) else None


def _position_of(node: Node, attribute: str) -> int | None:
    """Of the input that has taken the place of an attribute in the model's opset."""
    schema = schema_at(node.op, node.scope.opset)
    inputs: Mapping[str, int] = {each.name: k for k, each in enumerate(schema.inputs)} if schema else {}
    return inputs.get(attribute)


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto) and not value.external_data:
        return onnx.numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _counted_from_the_end(node: Node, name: str, value: Any) -> Any:
    rank = node.result.rank if node.op == "Unsqueeze" else node.fact(0).rank
    if name not in ("axis", "axes") or not rank or np.asarray(value).dtype.kind != "i":
        return value
    return np.where(np.asarray(value) < 0, value, np.asarray(value) - rank).tolist()


def _are_equal(wanted: Any, value: Any) -> bool:
    a, b = np.asarray(wanted), np.asarray(value)
    if a.shape != b.shape:
        return False
    return _are_close(a, b, Fact()) if {a.dtype.kind, b.dtype.kind} <= set("if") else bool((a == b).all())


def _are_close(wanted: Array, value: Array, fact: Fact) -> bool:
    """Integers must be equal. A float may also be what the wanted one rounds to, as a tiny epsilon does in float16."""
    if value.dtype.kind in "iub":
        return bool((wanted == value).all())
    with np.errstate(over="ignore", under="ignore"):
        rounded = wanted.astype(value.dtype).astype(np.float64)
    share, wide = max(_TYPED_DIGITS, ROUNDING.get(fact.dtype, 0)), value.astype(np.float64)
    return bool((np.isclose(wide, wanted, rtol=share, atol=0) | (wide == rounded)).all())


def _setting(name: str, value: Any) -> str:
    return f"no {name}" if value is None else f"{name} = {_text(np.asarray(value))}"


def _text(value: Array) -> str:
    if value.size > 8:
        return f"a tensor {describe(value.shape)}"
    if value.ndim:
        return f"[{', '.join(_text(np.asarray(part)) for part in value)}]"
    return str(value.item()) if value.dtype.kind in "iubUSO" else f"{float(value):.7g}"
