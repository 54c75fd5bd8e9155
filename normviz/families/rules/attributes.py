"""Whether a node has the attributes that a rule asks for, and what to change in the rule if it has not.

Some attributes, such as `axes`, have become inputs in later opsets. They count as attributes in either spelling.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from normviz.families.rules.agreement import Mismatch
from normviz.families.rules.numbers import are_meant, are_near, spelt
from normviz.families.rules.syntax import attribute_names, input_names, literal_of
from normviz.files.schemas import schema_at
from normviz.files.weights import Array
from normviz.graph.defaults import default_of
from normviz.graph.facts import type_name
from normviz.graph.index import Node, op_name

_COMPUTED = "a computed value"


class BoundAttribute(NamedTuple):
    """The attribute of the model that an @name stands for."""

    node: Node
    attribute: str

    @property
    def value(self) -> Any:
        return _value(self.node, self.attribute)


class Operands(NamedTuple):
    """The inputs of a pattern's node and of a model's node, except those that the other has as attributes."""

    names: list[str]
    """The names that the pattern's node reads."""
    positions: list[int]
    """The positions of the inputs of the model's node."""
    only_in_rule: list[str]
    """The attributes of the model's op that the pattern's node has as inputs."""
    only_in_model: list[str]
    """The attributes that the pattern's node leaves out, and that the model's node has as inputs."""


def operands(node: Node, written: onnx.NodeProto) -> Operands:
    """Pair the inputs of the model's `node` with those of the rule's node `written`."""
    moved = {_position_of(node, attribute.name) for attribute in written.attribute}
    names, positions = list(written.input), [position for position in range(len(node.inputs)) if position not in moved]
    while names and not names[-1]:
        names.pop()
    while positions and not node.input(positions[-1]):
        positions.pop()
    if (
        len(names) != len(positions)
        and node.op == op_name(written)
        and (schema := schema_at(node.op, node.scope.opset))
    ):
        shared, own = min(len(names), len(positions)), [each.name for each in schema.inputs]
        in_rule = input_names(node.op)[shared : len(names)]
        if len(in_rule) == len(names) - shared > 0 and schema.attributes.keys() >= set(in_rule):
            return Operands(names[:shared], positions, in_rule, [])
        in_model = [own[position] for position in positions[shared:] if position < len(own)]
        if len(in_model) == len(positions) - shared > 0 and attribute_names(node.op) >= set(in_model):
            return Operands(names, positions[:shared], [], in_model)
    return Operands(names, positions, [], [])


def mismatch_of_attributes(written: onnx.NodeProto, node: Node, bound: dict[str, BoundAttribute]) -> Mismatch | None:
    """How the node's attributes differ from those of the rule's node `written`, or None if they agree.

    An attribute that the rule leaves out must be at its default. `bound` has the @names that were met so far, and the
    new ones are added to it.
    """
    given, paired = {attribute.name: attribute for attribute in written.attribute}, operands(node, written)
    differing, reasons, is_slight = list[str](), list[str](), True
    for name in sorted({*given, *node.attributes, *paired.only_in_rule, *paired.only_in_model}):
        value, reference = _value(node, name), given[name].ref_attr_name if name in given else ""
        if reference:
            first = bound.setdefault(f"@{reference}", BoundAttribute(node, name))
            wanted, source = first.value, f" from @{reference} at {first.node}"
        else:
            wanted = _plain(given[name]) if name in given else _default(node, name)
            source = "" if name in given or wanted is None else " by default"
        pair = _counted_from_the_end(node, name, wanted), _counted_from_the_end(node, name, value)
        if name in paired.only_in_rule:
            reasons.append(f"{node} has {_own_setting(node, name)}, where the rule has an input in its place.")
            is_slight = False
        elif value is _COMPUTED and reference:
            reasons.append(f"{node} computes its {name}, so @{reference} has no value.")
        elif not _agree(*pair, np.equal if reference else are_meant):
            reasons.append(
                f"{node} has {_own_setting(node, name)}, where the rule has {_setting(name, wanted)}{source}."
            )
            is_slight = is_slight and _agree(*pair, are_near)
        else:
            continue
        differing.append(name)
    if not differing:
        return None
    changes = [f"drop the input for {name}" for name in paired.only_in_rule]
    changes += _changes(node, [name for name in differing if _is_set(node, name) or name in given])
    advice = f"In the rule's {', '.join(written.output)} = {written.op_type}(…), {' and '.join(changes)}."
    hint = next(filter(None, (_hint(node, name) for name in differing if not _is_reference(given, name))), "")
    return Mismatch(node, " ".join([*reasons, advice]), is_slight, is_in_attributes=True, hint=hint)


def _is_reference(given: Mapping[str, onnx.AttributeProto], name: str) -> bool:
    return name in given and bool(given[name].ref_attr_name)


def _changes(node: Node, names: list[str]) -> list[str]:
    """What to do to the rule's node so that it agrees with the model's on these attributes, as clauses."""
    clauses, settings = list[str](), list[str]()
    for name in names:
        if not _is_set(node, name):
            clauses.append(f"leave out {name}")
        elif (value := _value(node, name)) is _COMPUTED:
            clauses.append(f"make {name} an input with a name of its own")
        else:
            settings.append(f"{name} = {text}" if (text := literal_of(value)) else _of_any_value(node, name))
    return [*clauses, f"write <{', '.join(settings)}>"] if settings else clauses


def _hint(node: Node, name: str) -> str:
    value = _value(node, name)
    is_plain = value is not _COMPUTED and literal_of(value)
    return f"An attribute that is written as <{_of_any_value(node, name)}> matches any value." if is_plain else ""


def _of_any_value(node: Node, name: str) -> str:
    """The spelling of an attribute that takes any value, such as "axis: int = @axis"."""
    value = _value(node, name)
    made = node.attributes.get(name) or (None if value == [] else onnx.helper.make_attribute(name, value))
    return f"{name}: {onnx.AttributeProto.AttributeType.Name(made.type).lower() if made else 'ints'} = @{name}"


def _is_set(node: Node, name: str) -> bool:
    position = _position_of(node, name)
    return name in node.attributes or (position is not None and bool(node.input(position)))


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


def _own_setting(node: Node, name: str) -> str:
    value = _value(node, name)
    return _setting(name, value) + ("" if value is None or _is_set(node, name) else " by default")


def _setting(name: str, value: Any) -> str:
    if value is None:
        return f"no {name}"
    if value is _COMPUTED:
        return f"{_COMPUTED} as {name}"
    if isinstance(value, onnx.GraphProto | onnx.TensorProto):
        return f"a {'graph' if isinstance(value, onnx.GraphProto) else 'tensor'} as {name}"
    if name == "to" and value in onnx.TensorProto.DataType.values():
        return f"to = {value} ({type_name(value)})"
    return f"{name} = {literal_of(value) or spelt(_as_array(value))}"
