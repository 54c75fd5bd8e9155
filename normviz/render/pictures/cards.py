"""What is written on the card of one node, and how large that makes it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from normviz.files.schemas import schema_at
from normviz.graph.index import Node
from normviz.graph.sizes import Shape
from normviz.render.numbers import clipped, text_width
from normviz.render.pictures.region import SymbolOf
from normviz.render.pictures.values import attribute_text, value_text

CardRole = Literal["chain", "native", "fault", "neighbour", "plain"]

FONT, HEAD, LINE, PADDING = 11, 20, 14, 6
SPACING = 9
"""The gap in pixels between two entries on one line."""

_CATEGORIES = {
    "layer": (
        *("Conv", "NhwcConv", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger", "LSTM", "GRU"),
        *("Attention", "MultiHeadAttention", "RotaryEmbedding"),
    ),
    "shape": ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Concat", "Slice", "Expand", "Pad", "Gather"),
    "activation": (
        "Relu",
        "Sigmoid",
        "Tanh",
        "Gelu",
        "Erf",
        "Softmax",
        "Clip",
        "LeakyRelu",
        "HardSwish",
        "Swish",
        "Mish",
    ),
}
# Where each constant of a chain ends up in the native op.
_DESTINATIONS = {
    "γ": "scale",
    "β": "bias",
    "ε": "epsilon",
    "eps": "epsilon",
    "low": "min",
    "high": "max",
    "α": "alpha",
    "k": "bias",
    "p": "beta",
    "kernel_shape": "size",
    "axes": "axis",
    "groups": "num_groups",
}
_VENDOR_INPUTS = {
    **dict.fromkeys(("GroupNorm", "SkipGroupNorm"), ("X", "scale", "bias", "skip", "skip bias")),
    "SkipLayerNormalization": ("X", "skip", "scale", "bias", "skip bias"),
    "SkipSimplifiedLayerNormalization": ("X", "skip", "scale", "skip bias"),
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization"), ("X", "scale", "bias")),
    "NhwcConv": ("X", "W", "B"),
    "MultiHeadAttention": ("Q", "K", "V", "bias", "padding", "mask"),
    "RotaryEmbedding": ("X", "positions", "cos", "sin"),
}
OPERATORS = {"Add": "+", "Sum": "+", "Sub": "−", "Mul": "×", "Div": "÷", "Pow": "^", "Max": "≥", "Min": "≤"}
_SHORTER = {"Scale": "scale", "input_mean": "mean", "input_var": "var"}
_USUAL = {
    **dict.fromkeys(("allowzero", "noop_with_empty_axes", "start", "ceil_mode", "pads"), 0),
    **dict.fromkeys(("keepdims", "group", "strides", "dilations"), 1),
}
"""The default values of the attributes that a card leaves out while they have that value.

Not every default is listed: an axis or an epsilon is worth showing all the same.
"""
_WIDEST_LINE, _MAX_ENTRIES, _MAX_TEXT = 260, 12, 26


@dataclass(frozen=True)
class CardLine:
    """One entry on a card: a constant or an attribute."""

    label: str
    text: str
    link: str = ""
    """Names separated by "|". Entries before and after a fold that share one of these names hold the same constant."""

    @property
    def width(self) -> float:
        return text_width(self.label, FONT + 1) + text_width(f" {self.text}", FONT)


@dataclass(frozen=True)
class Card:
    """The box that a picture shows for a node, a set of nodes or a tensor."""

    title: str
    tip: str
    role: CardRole
    category: str = "tensor"
    entries: tuple[CardLine, ...] = ()
    caption: str = ""
    """The shape and type of the card's result, where they differ from those of its inputs."""
    key: str | None = None
    """The key by which a click on the card finds its nodes."""
    preferred_lines: int = 3
    shade: str | None = None
    """The name of the card's colour in the map of the model."""

    @cached_property
    def lines(self) -> list[list[CardLine]]:
        """The entries, wrapped into lines.

        Height is scarce, so a card grows wider before it exceeds `preferred_lines`.
        """
        width = max([text_width(self.title, FONT), *(entry.width for entry in self.entries)])
        while len(lines := _wrapped(self.entries, width)) > self.preferred_lines and width < _WIDEST_LINE:
            width += 10
        return lines

    @cached_property
    def width(self) -> float:
        return max([text_width(self.title, FONT), 24, *map(_line_width, self.lines)]) + 2 * PADDING

    @property
    def height(self) -> float:
        return HEAD + (len(self.lines) * LINE + 5 if self.lines else 0)


def category_of(node: Node) -> str:
    op = node.proto.op_type
    if "Norm" in op or op in ("LRN", "ATen"):
        return "norm"
    return next((name for name, ops in _CATEGORIES.items() if op in ops), "other")


def input_label(node: Node, position: int) -> str:
    schema = schema_at(node.op, node.scope.opset)
    formal = [each.name for each in schema.inputs] if schema else _VENDOR_INPUTS.get(node.proto.op_type, ())
    return formal[position] if position < len(formal) else f"input {position}"


def entries_of(node: Node, symbol_of: SymbolOf, input_shape: Shape | None) -> tuple[CardLine, ...]:
    if node.op == "Mul" and node.input(0) == node.input(1):
        return (CardLine("", "squared"),)
    return (*_of_inputs(node, symbol_of, input_shape), *_of_attributes(node))[:_MAX_ENTRIES]


def _of_inputs(node: Node, symbol_of: SymbolOf, input_shape: Shape | None) -> Iterator[CardLine]:
    for position, name in enumerate(node.inputs):
        fact = node.fact(position)
        if not name or (fact.is_data and not (fact.from_weights and symbol_of(node, position))):
            continue
        if symbol := symbol_of(node, position):
            yield _named(symbol, value_text(fact) if fact.is_fixed else "a size")
        elif node.op in OPERATORS:
            yield _operand(node, position)
        elif fact.constant:
            yield _constant(node, position)
        elif input_shape and fact.entries == list(input_shape):
            yield CardLine("", "like input")


def _constant(node: Node, position: int) -> CardLine:
    fact, label = node.fact(position), input_label(node, position)
    if node.op == "Reshape" and position:  # Of a chain's Reshapes, the one that leaves a size open makes the groups.
        return CardLine("", value_text(fact), "num_groups" if -1 in (fact.ints or ()) else "")
    if label == "B" and ("Conv" in node.op or "Norm" in node.op):  # To a MatMul or a Gemm, B is the weight.
        label = "bias"
    return _entry(_SHORTER.get(label, label), value_text(fact))


def _operand(node: Node, position: int) -> CardLine:
    """The entry of an arithmetic node's constant that has no symbol, such as "^ 2" or "1 ÷"."""
    fact, operator = node.fact(position), OPERATORS[node.op]
    text = value_text(fact) if fact.constant else "a size"
    comes_first = position == 0 and node.op in ("Sub", "Div", "Pow")
    return CardLine("", f"{text} {operator}" if comes_first else f"{operator} {text}")


def _of_attributes(node: Node) -> Iterator[CardLine]:
    for name in node.attributes:
        if name not in node.bodies and not _goes_without_saying(node, name):
            yield _entry("" if name == "perm" else name, attribute_text(node, name, _MAX_TEXT))


def _goes_without_saying(node: Node, name: str) -> bool:
    value = node.attribute(name)
    if name == "noop_with_empty_axes" and node.ints("axes", 1):
        return True
    return name in _USUAL and all(each == _USUAL[name] for each in (value if isinstance(value, list) else [value]))


def _named(symbol: str, text: str) -> CardLine:
    """The entry of a constant with a symbol, such as "γ ⟨16⟩". One such as "W·γ" is linked to each of its letters."""
    letters = dict.fromkeys(re.findall(r"[^\W\d][^\W²]*", symbol))
    return CardLine(clipped(symbol, 2 * _MAX_TEXT), text, "|".join(_DESTINATIONS.get(each, each) for each in letters))


def _entry(label: str, text: str) -> CardLine:
    return CardLine(clipped(label, _MAX_TEXT), text, _DESTINATIONS.get(label, label))


def _wrapped(entries: Sequence[CardLine], width: float) -> list[list[CardLine]]:
    lines: list[list[CardLine]] = []
    for entry in entries:
        if lines and _line_width([*lines[-1], entry]) <= width:
            lines[-1].append(entry)
        else:
            lines.append([entry])
    return lines


def _line_width(line: Sequence[CardLine]) -> float:
    return sum(entry.width for entry in line) + SPACING * (len(line) - 1)
