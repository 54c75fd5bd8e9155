"""Whether a node or a constant of the model is what a rule asks for."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from normviz.families.rules.numbers import are_meant, are_near, spelt
from normviz.files.schemas import schema_at
from normviz.files.weights import Array
from normviz.graph.defaults import default_of
from normviz.graph.index import Node
from normviz.graph.sizes import describe

COMMUTATIVE = {"Add", "Mul", "Sum", "Mean", "Max", "Min", "Equal", "And", "Or", "Xor"} | {
    f"Bitwise{op}" for op in ("And", "Or", "Xor")
}

_COMPUTED = "a computed value"


class Mismatch(NamedTuple):
    """One way in which a node of the model differs from what a rule's pattern asks for."""

    node: Node
    reason: str
    """A sentence for the user on what differs."""
    is_slight: bool = False
    """Whether a reader would take the nodes for the pattern all the same, as with 0.999999 in the place of 1."""


class BoundAttribute(NamedTuple):
    """The attribute of the model that an @name stands for."""

    node: Node
    attribute: str

    @property
    def value(self) -> Any:
        return _value(self.node, self.attribute)


def mismatch_of_constant(wanted: Array, node: Node, position: int) -> Mismatch | None:
    """How the node's input at `position` differs from the rule's constant `wanted`, or None if it agrees.

    One number also stands for a tensor that is full of it, unless that would change the shape of the result.
    """
    name = node.input(position)
    if (value := node.fact(position).numbers) is None:
        return Mismatch(node, f"{node} reads '{name}', which is no small constant, where the rule has {spelt(wanted)}.")
    if value.shape != wanted.shape and (wanted.ndim or not value.size):
        return Mismatch(node, f"{node} has {spelt(value)}, where the rule has {spelt(wanted)}.")
    if not (near := are_near(wanted, value)).all():
        return Mismatch(node, _first_difference(node, wanted, value, near))
    if value.shape != wanted.shape:
        shapes = [node.fact(other).shape for other in range(len(node.inputs)) if other != position]
        is_broadcast = node.result.shape is not None and node.result.shape in shapes
        if not is_broadcast or node.op == "Gather":  # Its indices give the result axes of their own.
            reason = f"The constant '{name}' of {node} has the shape {describe(value.shape)}"
            return Mismatch(node, f"{reason}, which may change the result's.", is_slight=is_broadcast)
    if not (meant := are_meant(wanted, value)).all():
        return Mismatch(node, _first_difference(node, wanted, value, meant), is_slight=True)
    return None


def operands(node: Node, written: onnx.NodeProto) -> list[int]:
    """The positions of the node's inputs, except any that the rule's node has as an attribute, such as `axes`."""
    moved = {_position_of(node, attribute.name) for attribute in written.attribute}
    positions = [position for position in range(len(node.inputs)) if position not in moved]
    while positions and not node.input(positions[-1]):
        positions.pop()
    return positions


def mismatch_of_outputs(written: onnx.NodeProto, node: Node) -> Mismatch | None:
    """How the node's outputs differ from those of the rule's node `written`, or None if they agree.

    The number of outputs decides what a Split gives, and whether a BatchNormalization trains. It changes no other op.
    """
    schema = schema_at(node.op, node.scope.opset)
    is_variadic = schema and schema.outputs[-1].option == onnx.defs.OpSchema.FormalParameterOption.Variadic
    trains_alone = node.op == "BatchNormalization" and any(node.outputs[1:]) != any(written.output[1:])
    if trains_alone or (is_variadic and len(node.outputs) != len(written.output)):
        return Mismatch(node, f"{node} has {len(node.outputs)} outputs, where the rule has {len(written.output)}.")
    return None


def mismatch_of_attributes(written: onnx.NodeProto, node: Node, bound: dict[str, BoundAttribute]) -> Mismatch | None:
    """How the node's attributes differ from those of the rule's node `written`, or None if they agree.

    An attribute that the rule leaves out must be at its default. `bound` has the @names that were met so far, and the
    new ones are added to it.
    """
    given = {attribute.name: attribute for attribute in written.attribute}
    far, slight = list[str](), list[str]()
    for name in sorted(given.keys() | node.attributes.keys()):
        value, reference = _value(node, name), given[name].ref_attr_name if name in given else ""
        if reference:
            wanted = bound.setdefault(f"@{reference}", BoundAttribute(node, name)).value
        else:
            wanted = _plain(given[name]) if name in given else _default(node, name)
        pair = _counted_from_the_end(node, name, wanted), _counted_from_the_end(node, name, value)
        if value is _COMPUTED and reference:
            slight.append(f"{node} computes its {name}, so @{reference} has no value.")
        elif not _agree(*pair, np.equal if reference else are_meant):
            reason = f"{node} has {_setting(name, value)}, where the rule has {_setting(name, wanted)}."
            (slight if _agree(*pair, are_near) else far).append(reason)
    return Mismatch(node, " ".join(far + slight), is_slight=not far) if far or slight else None


def _first_difference(node: Node, wanted: Array, value: Array, agrees: Array) -> str:
    index = tuple(np.argwhere(~agrees)[0].tolist())
    own, typed = (spelt(np.asarray(each[index])) for each in (value, np.broadcast_to(wanted, value.shape)))
    return f"{node} has {own}{f' at {list(index)}' if value.size > 1 else ''}, where the rule has {typed}."


def _value(node: Node, name: str) -> Any:
    if name in node.attributes:
        return _plain(node.attributes[name])
    if (position := _position_of(node, name)) is not None and node.input(position):
        numbers = node.fact(position).numbers
        return _COMPUTED if numbers is None else numbers.tolist()
    return _default(node, name)


def _default(node: Node, name: str) -> Any:
    return _plain(default) if (default := default_of(node, name)) else None


def _position_of(node: Node, attribute: str) -> int | None:
    """The position of the input that has taken the place of an attribute in the model's opset, if there is one."""
    schema = schema_at(node.op, node.scope.opset)
    inputs: Mapping[str, int] = {each.name: k for k, each in enumerate(schema.inputs)} if schema else {}
    return inputs.get(attribute)


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto) and not value.external_data:
        return onnx.numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _counted_from_the_end(node: Node, name: str, value: Any) -> Any:
    rank = node.result.rank if node.op in ("Unsqueeze", "OneHot") else node.fact(0).rank
    if name not in ("axis", "axes") or not rank or np.asarray(value).dtype.kind != "i":
        return value
    return np.where(np.asarray(value) < 0, value, np.asarray(value) - rank).tolist()


def _agree(wanted: Any, value: Any, test: Callable[[Array, Array], Array]) -> bool:
    a, b = _as_array(wanted), _as_array(value)
    if a.shape != b.shape:
        return False
    return bool((test(a, b) if {a.dtype.kind, b.dtype.kind} <= set("if") else a == b).all())


def _as_array(value: Any) -> Array:
    """An attribute's value as an array. Its floats go back to float32, from which Python has widened them."""
    array = np.asarray(value)
    if array.dtype != np.float64 or isinstance(value, np.ndarray):
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float32)
    return narrow if (narrow == array).all() else array


def _setting(name: str, value: Any) -> str:
    return f"no {name}" if value is None else f"{name} = {spelt(_as_array(value))}"
