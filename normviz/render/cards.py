"""What is written on the card of one node."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import onnx

from normviz.files.schemas import schema_at
from normviz.graph.facts import Fact, type_name
from normviz.graph.index import Node
from normviz.render.numbers import ShapeWriter, clipped, counted, short

Role = Literal["chain", "native", "fault", "neighbour", "plain"]

_CATEGORIES = {
    "layer": ("Conv", "NhwcConv", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger", "Attention", "LSTM", "GRU"),
    "shape": ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Concat", "Slice", "Expand", "Pad", "Gather"),
    "activation": ("Relu", "Sigmoid", "Tanh", "Gelu", "Erf", "Softmax", "Clip", "LeakyRelu", "HardSwish"),
}
# Where each constant of a chain ends up in the native op.
_DESTINATIONS = {
    "γ": "scale",
    "β": "bias",
    "ε": "epsilon",
    "eps": "epsilon",
    "α": "alpha",
    "k": "bias",
    "p": "beta",
    "kernel_shape": "size",
    "axes": "axis",
    "groups": "num_groups",
    "shape": "num_groups",
}
_VENDOR_INPUTS = {
    **dict.fromkeys(("GroupNorm", "SkipGroupNorm"), ("X", "scale", "bias", "skip", "skip bias")),
    "SkipLayerNormalization": ("X", "skip", "scale", "bias", "skip bias"),
    "SkipSimplifiedLayerNormalization": ("X", "skip", "scale", "skip bias"),
    "SimplifiedLayerNormalization": ("X", "scale"),
    "NhwcConv": ("X", "W", "B"),
}
_UNREMARKABLE = {"allowzero": 0, "keepdims": 1, "noop_with_empty_axes": 0, "start": 0, "ceil_mode": 0, "group": 1}
_MAX_ROWS = 6
_LISTED = 10
_WORDS = {0.0: "zeros", 1.0: "ones"}


@dataclass(frozen=True)
class Row:
    label: str
    text: str
    link: str
    """Rows with the same link, before and after, hold the same constant."""


@dataclass(frozen=True)
class Card:
    title: str
    tip: str
    role: Role
    category: str = "tensor"
    rows: tuple[Row, ...] = ()
    key: str | None = None
    """By which a click finds the node again."""


def card(node: Node, role: Role, key: str | None, symbols: Mapping[str, str], write: ShapeWriter) -> Card:
    """A neighbour shows only its op; the others show their constants and attributes too."""
    op = node.proto.op_type
    category = "norm" if "Norm" in op or op in ("LRN", "ATen") else "other"
    category = next((name for name, ops in _CATEGORIES.items() if op in ops), category)
    rows = () if role == "neighbour" else tuple(_rows(node, symbols, write))[:_MAX_ROWS]
    return Card(clipped(op, 30), node.name, role, category, rows, key)


def input_label(node: Node, position: int) -> str:
    schema = schema_at(node.op, node.scope.opset)
    formal = [each.name for each in schema.inputs] if schema else _VENDOR_INPUTS.get(node.proto.op_type, ())
    return formal[position] if position < len(formal) else f"input {position}"


def value_text(fact: Fact, write: ShapeWriter) -> str:
    numbers, shape = fact.numbers, f"⟨{write(fact.shape)}⟩"
    if numbers is None or not numbers.size:
        return shape
    is_whole = numbers.dtype.kind in "iub"
    if numbers.size == 1 or (is_whole and numbers.size <= _LISTED and numbers.ndim == 1):
        text = ", ".join(_whole(n) if is_whole else short(float(n), 4) for n in numbers.flat)
        return f"{'[' * numbers.ndim}{text}{']' * numbers.ndim}"
    if fact.uniform is None:
        return shape
    return f"all {_WORDS.get(fact.uniform, short(fact.uniform, 4))} {shape}"


def attribute_text(node: Node, name: str) -> str:
    value = node.attribute(name)
    if isinstance(value, onnx.TensorProto):
        return f"{type_name(value.data_type)} tensor {list(value.dims)}"
    if isinstance(value, onnx.GraphProto):
        return f"graph of {counted(len(value.node), 'node')}"
    if name == "activation" and node.op.endswith("GroupNorm"):
        return "SiLU" if value else "none"
    if name == "to" and isinstance(value, int):
        return type_name(value)
    return short(value, 4) if isinstance(value, float) else " ".join(str(value).split())


def _whole(number: int) -> str:
    return "end" if abs(int(number)) >= 2**31 - 1 else str(number)


def _rows(node: Node, symbols: Mapping[str, str], write: ShapeWriter) -> Iterator[Row]:
    # Of a chain's Reshapes, the one that leaves a size open makes the groups.
    makes_groups = node.op == "Reshape" and -1 in (node.fact(1).ints or ())

    def row(label: str, text: str) -> Row:
        link = "" if label == "shape" and not makes_groups else _DESTINATIONS.get(label, label)
        return Row(clipped(label, 18), clipped(text, 26), link)

    for position, name in enumerate(node.inputs):
        if name and (fact := node.fact(position)).constant:
            is_operand = node.op in ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum")
            label = symbols.get(name, "constant") if is_operand else input_label(node, position)
            yield row({"B": "bias", "Scale": "scale"}.get(label, label), value_text(fact, write))
    for name in node.attributes:
        if name not in _UNREMARKABLE or node.attribute(name) != _UNREMARKABLE[name]:
            yield row(name, attribute_text(node, name))
