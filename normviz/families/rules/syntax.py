"""Parse a rule's `before` or `after` from ONNX's text syntax. An operand may also be a number or a list of them."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import onnx

from normviz.families.rules.hints import nearest_op, slip_in
from normviz.families.rules.numbers import as_typed
from normviz.files.weights import Array
from normviz.graph.index import op_name

_OPERANDS = re.compile(r'"[^"]*"|#.*|\([^()]*\)')
"""A pattern for a list of operands in parentheses. It also matches strings and comments, so that they are skipped."""
_LITERAL = re.compile(r'"[^"]*"|\[[^\]]*\]|(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])')
_DOMAIN_MARK = re.compile(r'"[^"]*"|::')
"""A pattern for the :: in com.microsoft::Gelu, which users copy from the overview, and for strings, to skip them."""
_MAX_LISTED = 16
_WITHOUT_SCHEMA = ("ATen", "SimplifiedLayerNormalization")
"""The ops that exporters and ONNX Runtime put into the standard domain, although ONNX has no schema for them."""


class MistakeError(Exception):
    """A mistake in a rule. The message is a clause that follows the name of the faulty part, such as "before="."""


class Constant(NamedTuple):
    """A constant in a rule's pattern or replacement."""

    value: Array
    is_typed: bool
    """Whether the constant has a type of its own. A bare number or a `value_float` takes the type of the data."""


@dataclass(frozen=True, eq=False)
class RuleGraph:
    """One side of a rule, its pattern or its replacement, as nodes and constants."""

    nodes: tuple[onnx.NodeProto, ...]
    """The nodes in the order in which they are computed, without the Constant nodes."""
    constants: Mapping[str, Constant]

    @cached_property
    def producers(self) -> dict[str, int]:
        """For the name of each result, the index in `nodes` of the node that gives it."""
        return {name: place for place, node in enumerate(self.nodes) for name in node.output if name}

    @cached_property
    def inputs(self) -> list[str]:
        """The names that nothing produces."""
        names = dict.fromkeys(name for node in self.nodes for name in node.input if name)
        return [name for name in names if name not in self.producers and name not in self.constants]

    @property
    def output(self) -> str:
        return self.nodes[-1].output[0]

    @property
    def references(self) -> set[str]:
        """The @names that the attributes refer to, without the @, such as "slope" for `alpha: float = @slope`."""
        return {attribute.ref_attr_name for node in self.nodes for attribute in node.attribute} - {""}


def first_opset(node: onnx.NodeProto) -> int:
    """The first opset that has the node's op, or 0 if the op is not a standard one."""
    return min((schema.since_version for schema in _schemas().get(op_name(node), ())), default=0)


def attribute_names(op: str) -> set[str]:
    """The attributes that a standard op has in any opset."""
    return {name for schema in _schemas().get(op, ()) for name in schema.attributes}


def input_names(op: str) -> list[str]:
    """The inputs that a standard op has in the newest opset."""
    return [each.name for each in max(_schemas()[op], key=lambda schema: schema.since_version).inputs]


def literal_of(value: object) -> str | None:
    """An attribute's value as it is typed in a rule, or None unless it is a number, text or a short list of those."""
    if isinstance(value, list):
        parts = [literal_of(part) for part in value] if len(value) <= _MAX_LISTED else []
        return f"[{', '.join(filter(None, parts))}]" if parts and all(parts) else None
    if isinstance(value, str | bytes):
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        return json.dumps(text, ensure_ascii=False) if text.isprintable() else None
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return str(np.float32(value)) if np.float32(value).item() == value and np.isfinite(value) else None
    return str(value) if isinstance(value, int) else None


def parse(text: str) -> RuleGraph:
    """Parse the text of a rule's `before` or `after`. Raises `MistakeError` if it is not a valid side of a rule."""
    constants: dict[str, Constant] = {}

    def named(literal: re.Match[str]) -> str:
        if literal[0].startswith('"'):
            return literal[0]
        constants[name := f"_number_{len(constants)}"] = Constant(_numbers(literal[0]), is_typed=False)
        return name

    plain = _OPERANDS.sub(lambda found: _LITERAL.sub(named, found[0]) if found[0][0] == "(" else found[0], text)
    plain = _DOMAIN_MARK.sub(lambda found: "." if found[0] == "::" else found[0], plain)
    try:
        nodes = list(onnx.parser.parse_graph(f"rule () => () {{{plain}\n}}").node)
    except (onnx.parser.ParseError, RuntimeError, ValueError) as error:
        raise MistakeError(_of_parser(str(error), text)) from None
    _require_in_order(nodes, text)
    constants |= {node.output[0]: _constant(node) for node in nodes if op_name(node) == "Constant"}
    side = RuleGraph(tuple(node for node in nodes if op_name(node) != "Constant"), constants)
    if mistake := next(_mistakes(side), None):
        raise MistakeError(mistake)
    return side


def _numbers(text: str) -> Array:
    try:
        value = np.array(ast.literal_eval(text))
    except (SyntaxError, ValueError):
        value = np.array(None)
    if value.dtype.kind not in "if":
        raise MistakeError(f"has the operand {text}, which is neither a number nor a list of numbers")
    return value


def _of_parser(complaint: str, text: str) -> str:
    """Turn a complaint of ONNX's parser into the message of a `MistakeError`, which quotes the line at fault.

    The parser counts the lines of the graph that `parse` wraps around the text, so its last line is past the user's.
    """
    lines = [line.strip() for line in text.splitlines()]
    place = re.search(r"line: (\d+)", complaint)
    near = next(filter(None, reversed(lines[: int(place[1])] if place else lines)), "")
    expected = re.split(r"\\n|\n", complaint.strip())[-1].strip(" .'\"")
    return (
        f"is not in ONNX's text syntax, as in 's = Sigmoid(x)  y = Mul(x, s)'. At '{near}': {slip_in(text) or expected}"
    )


def _constant(node: onnx.NodeProto) -> Constant:
    given = node.attribute[0] if len(node.attribute) == 1 and not node.attribute[0].ref_attr_name else None
    if given and given.HasField("t"):
        return Constant(onnx.numpy_helper.to_array(given.t), is_typed=True)
    if given and given.name in ("value_float", "value_floats", "value_int", "value_ints"):
        is_float = "float" in given.name
        value = np.array(onnx.helper.get_attribute_value(given), np.float32 if is_float else np.int64)
        return Constant(as_typed(value) if is_float else value, is_typed=not is_float)
    ways = "Write it as Constant<value_float = 0.5>(). Only a function can make a constant of an @ attribute"
    raise MistakeError(f"gives '{node.output[0]}' no fixed value. {ways}")


def _require_in_order(nodes: list[onnx.NodeProto], text: str) -> None:
    read: set[str] = set()
    written: set[str] = set()
    for node in nodes:
        read.update(node.input)
        if not node.output or not node.output[0]:
            raise MistakeError(f"gives the result of {node.op_type} no name. {slip_in(text)}".rstrip(". "))
        for name in filter(None, node.output):
            if name in read or name in written:
                raise MistakeError(f"computes '{name}' {'twice' if name in written else 'after it is read'}")
            written.add(name)


def _mistakes(side: RuleGraph) -> Iterator[str]:
    if not side.nodes:
        yield "has no op"
    if len(side.nodes[-1].output) > 1:
        yield f"ends in {len(side.nodes[-1].output)} results, and a rule has one output"
    read = {name for node in side.nodes for name in node.input}
    for node in side.nodes:
        if node is not side.nodes[-1] and read.isdisjoint(node.output):
            yield f"computes '{node.output[0]}', on which its last result, '{side.output}', does not depend"
        if any(attribute.HasField("g") for attribute in node.attribute):
            yield f"has a graph in {node.op_type}. A rule matches inside nested graphs, but cannot hold one"
        if "::" not in op_name(node) and node.op_type not in _WITHOUT_SCHEMA:
            yield from _against_schemas(node)


def _against_schemas(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the mistakes in a node's op, number of inputs and attributes. What any one opset allows is accepted."""
    if not (schemas := _schemas().get(node.op_type)):
        hint = f"Did you mean {near}? " if (near := nearest_op(node.op_type, _schemas())) else ""
        yield f"has the op {node.op_type}, which ONNX lacks. {hint}A vendor's op is written domain.{node.op_type}"
        return
    if not any(schema.min_input <= len(node.input) <= schema.max_input for schema in schemas):
        yield f"gives {node.op_type} the wrong number of inputs: {len(node.input)}"
    known = attribute_names(node.op_type)
    for name in sorted({attribute.name for attribute in node.attribute} - known):
        yield f"gives {node.op_type} the attribute '{name}'. It has: {', '.join(sorted(known)) or 'none'}"


@cache
def _schemas() -> dict[str, list[onnx.defs.OpSchema]]:
    """Every version of each standard op."""
    by_op: dict[str, list[onnx.defs.OpSchema]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            by_op.setdefault(schema.name, []).append(schema)
    return by_op
