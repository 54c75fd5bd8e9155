"""Whether a constant of the model, or the number of a node's inputs or outputs, is what a rule asks for."""

from typing import NamedTuple

import numpy as np
import onnx

from normviz.families.rules.numbers import are_meant, are_near, spelt
from normviz.files.schemas import schema_at
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.graph.sizes import describe
from normviz.render.numbers import counted

COMMUTATIVE = {"Add", "Mul", "Sum", "Mean", "Max", "Min", "Equal", "And", "Or", "Xor"} | {
    f"Bitwise{op}" for op in ("And", "Or", "Xor")
}


class Mismatch(NamedTuple):
    """One way in which a node of the model differs from what a rule's pattern asks for."""

    node: Node
    reason: str
    """A sentence for the user on what differs."""
    is_slight: bool = False
    """Whether the difference is so small that the nodes are plainly the pattern, as with 0.999999 in the place of 1."""
    is_in_attributes: bool = False
    """Whether the node has the pattern's op, and the difference lies in its attributes."""
    hint: str = ""
    """A sentence of general advice. A near miss gives only the first of these, however many nodes differ."""


def mismatch_of_constant(wanted: Array, node: Node, position: int) -> Mismatch | None:
    """How the node's input at `position` differs from the rule's constant `wanted`, or None if it agrees.

    One number also stands for a tensor that is full of it, unless that would change the shape of the result.
    """
    name, where = node.input(position), _which_input(node, position)
    if (value := node.fact(position).numbers) is None:
        reason = f"{node} reads '{name}'{where}, which is not a small constant, where the rule has {spelt(wanted)}."
        return Mismatch(node, reason)
    if value.shape != wanted.shape and (wanted.ndim or not value.size):
        return Mismatch(node, f"{node} has {spelt(value)}{where}, where the rule has {spelt(wanted)}.")
    if not (near := are_near(wanted, value)).all():
        return Mismatch(node, _first_difference(node, where, wanted, value, near))
    if value.shape != wanted.shape:
        shapes = [node.fact(other).shape for other in range(len(node.inputs)) if other != position]
        is_broadcast = node.result.shape is not None and node.result.shape in shapes
        if not is_broadcast or node.op == "Gather":  # The shape of Gather's indices is part of its result's.
            reason = f"The constant '{name}' of {node} has the shape {describe(value.shape)}"
            return Mismatch(node, f"{reason}, which may change the shape of the result.", is_slight=is_broadcast)
    if not (meant := are_meant(wanted, value)).all():
        return Mismatch(node, _first_difference(node, where, wanted, value, meant), is_slight=True)
    return None


def mismatch_of_outputs(written: onnx.NodeProto, node: Node) -> Mismatch | None:
    """How the node's outputs differ from those of the rule's node `written`, or None if they agree.

    The number of outputs decides what a Split gives, and whether a BatchNormalization trains. It changes no other op.
    """
    schema = schema_at(node.op, node.scope.opset)
    is_variadic = schema and schema.outputs[-1].option == onnx.defs.OpSchema.FormalParameterOption.Variadic
    trains_alone = node.op == "BatchNormalization" and any(node.outputs[1:]) != any(written.output[1:])
    if trains_alone or (is_variadic and len(node.outputs) != len(written.output)):
        reason = f"{node} has {counted(len(node.outputs), 'output')}, where the rule has {len(written.output)}."
        return Mismatch(node, reason)
    return None


def mismatch_of_inputs(node: Node, own: int, wanted: int) -> Mismatch:
    """The mismatch of a node that has `own` inputs, where the rule's node of the same op has `wanted`."""
    reason = f"{node} has {counted(own, 'input')}, where the rule's {node.proto.op_type} has {wanted}."
    if role := _role_of(node, min(own, wanted)):
        reason += f" The {'model' if own < wanted else 'rule'} leaves out the input '{role}'."
    return Mismatch(node, reason)


def _role_of(node: Node, position: int) -> str:
    """The name that ONNX gives to an input, such as "axes". It is empty for data and for operands such as A and B."""
    schema = schema_at(node.op, node.scope.opset)
    name = schema.inputs[position].name if schema and 0 < position < len(schema.inputs) else ""
    return name if len(name) > 1 else ""


def _which_input(node: Node, position: int) -> str:
    return f" in its input '{role}'" if (role := _role_of(node, position)) else ""


def _first_difference(node: Node, where: str, wanted: Array, value: Array, agrees: Array) -> str:
    index = tuple(np.argwhere(~agrees)[0].tolist())
    own, typed = (spelt(np.asarray(each[index])) for each in (value, np.broadcast_to(wanted, value.shape)))
    return f"{node} has {own}{f' at {list(index)}' if value.size > 1 else ''}{where}, where the rule has {typed}."
