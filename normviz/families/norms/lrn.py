"""Recognize local response normalization that was lowered to pooling.

y = x / (bias + alpha · mean of x² over a window of channels)^beta

The walks here only suggest where a chain begins and ends. The interpreter says what it computes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np

from normviz.families.norms import refusals
from normviz.families.norms.codes import NormCode
from normviz.families.norms.interpreter.algebra import Spread, X
from normviz.families.norms.interpreter.interpreter import Interpreter
from normviz.families.norms.interpreter.ops import ARITHMETIC
from normviz.families.norms.interpreter.windows import Window, rule_for
from normviz.families.norms.statistics.anchors import data_inputs, only_moves
from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, type_name
from normviz.graph.index import Node
from normviz.graph.layout import Layout, with_factors
from normviz.graph.polynomial import Polynomial, monomial, uniform
from normviz.rewrite.finding import Finding
from normviz.rewrite.lost_shapes import unknown_shape
from normviz.rewrite.reasons import require_removable
from normviz.rewrite.refusal import Code, Refusal

_MAX_STEPS = 16
_DEFAULTS = {"size": 0, "alpha": 1e-4, "beta": 0.75, "bias": 1.0}


@dataclass(frozen=True, eq=False, kw_only=True)
class Lrn(Finding):
    """Nodes that compute LRN, or that op itself. The anchor is the pooling, or the op."""

    attributes: Mapping[str, int | float] = field(default_factory=dict)
    """The size, alpha, beta and bias, as the op takes them. A look-alike has none."""

    kind: ClassVar[str] = "LRN"

    @property
    def particulars(self) -> str:
        return f"window of {self.attributes['size']}"

    @property
    def norm_nodes(self) -> tuple[Node, ...]:
        return self.nodes

    def reference(self, feeds: Mapping[str, Array]) -> Array:
        x, given, size = feeds[self.x].astype(np.float64), self.attributes, int(self.attributes["size"])
        with np.errstate(all="ignore"):
            padded = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
            mean = sum(padded[:, k : k + x.shape[1]] for k in range(size)) / size
            return np.asarray(x / (given["bias"] + given["alpha"] * mean) ** given["beta"])


def recognize_lrn(pool: Node) -> Lrn | None:
    if pool.op == Lrn.kind and (pool.result.rank or 0) >= 2 and "size" in pool.attributes:
        attributes = {name: pool.attribute(name, default) for name, default in _DEFAULTS.items()}
        return Lrn.found(pool, [pool.input(0)], attributes=attributes)
    x, head, tail = nodes_around(pool)
    if not tail:
        return None
    try:
        if (shape := pool.scope.fact(x).shape) is None or not pool.scope.fact(x).dtype:
            raise unknown_shape(pool, x)
        return with_factors(shape, partial(_prove, x, pool, tail[-1]))
    except Refusal as refusal:
        return Lrn.refused(pool, x, [*head, pool, *tail], refusal)


def nodes_around(pool: Node) -> tuple[str, list[Node], list[Node]]:
    """The LRN-like chain around an AveragePool: its input, the nodes before the pooling, and those after it.

    The nodes after it end with the division. All three are empty if there is no such division.
    """
    behind = _back_from(pool) if pool.op == "AveragePool" else []
    square = next((k for k, node in enumerate(behind) if is_square(node)), len(behind))
    inputs = [data_inputs(node)[0] for node in behind[square:]]
    tail = _on_to_division(pool, inputs) if inputs else []
    if not tail:
        return "", [], []
    x = next(name for name in inputs if name in _divided(tail[-1], (pool, *tail)[-2]))
    return x, behind[: square + inputs.index(x) + 1][::-1], tail


def is_square(node: Node) -> bool:
    return (node.op == "Mul" and node.input(0) == node.input(1)) or (node.op == "Pow" and node.fact(1).uniform == 2)


def _source(node: Node) -> str | None:
    """The node's only data operand, or None unless the node pads it, moves it or does arithmetic on it."""
    names = set(data_inputs(node))
    return names.pop() if len(names) == 1 and (node.op in ARITHMETIC or node.op == "Pad" or only_moves(node)) else None


def _back_from(pool: Node) -> list[Node]:
    """The nodes before the pooling that pad, move or do arithmetic on one tensor of data, nearest first."""
    nodes: list[Node] = []
    node = pool.scope.producers.get(pool.input(0))
    while node and len(nodes) < _MAX_STEPS and (name := _source(node)):
        nodes.append(node)
        node = pool.scope.producers.get(name)
    return nodes


def _divided(division: Node, divisor: Node) -> list[str]:
    """The operand of the Mul or Div `division` that `divisor` does not give, and the tensors that it was made from."""
    names = [name for name in data_inputs(division) if name != divisor.output] if division.op in ("Mul", "Div") else []
    while names and len(names) < _MAX_STEPS and (node := division.scope.producers.get(names[-1])):
        if (name := _source(node)) is None:
            break
        names.append(name)
    return names


def _on_to_division(node: Node, inputs: list[str], depth: int = 0) -> list[Node]:
    readers = node.scope.readers.get(node.output, ()) if depth < _MAX_STEPS else ()
    for reader in (reader for reader in readers if reader not in node.scope.dead or node in node.scope.dead):
        if not set(inputs).isdisjoint(_divided(reader, node)):
            return [reader]
        is_passable = reader.op in ARITHMETIC or only_moves(reader)
        if is_passable and node.output in data_inputs(reader) and (rest := _on_to_division(reader, inputs, depth + 1)):
            return [reader, *rest]
    return []


def _prove(x: str, pool: Node, end: Node, layout: Layout) -> Lrn:
    dtype = pool.scope.fact(x).dtype
    if dtype not in FLOATS:
        raise Refusal(Code.PRECISION, pool, f"'{x}' is of {type_name(dtype)}, and LRN takes floating point only.")
    interpreter = Interpreter(pool.scope, x, layout, rule_for, ())
    value = interpreter.data(end, end.output)
    if wider := next((node for node in interpreter.results if node.result.dtype != dtype), None):
        reason = f"From {wider} on the chain works in {type_name(wider.result.dtype)}, and LRN would not."
        raise Refusal(Code.PRECISION, wider, reason)
    if value.layout != layout:
        raise Refusal(NormCode.LAYOUT, end, f"{end} combines '{x}' with pooled squares that lie on other axes.")
    if (attributes := _attributes(value.polynomial)) is None:
        reason = f"{end} does not divide '{x}' by a positive power of a growing sum of squares, as LRN does."
        raise Refusal(NormCode.STATISTIC, end, reason)
    finding = Lrn.found(end, [x], anchor=pool, attributes=attributes)
    refusals.require_storable(finding, attributes)
    require_removable(finding)
    return finding


def _attributes(polynomial: Polynomial) -> dict[str, int | float] | None:
    """The attributes of the LRN that computes the polynomial, or None if no LRN does.

    The polynomial c · x · (mean + ε)^−β is x / (α·ε + α·mean)^β, with α = c^(−1/β).
    """
    pairs = [pair for atoms in polynomial.terms for pair in atoms]
    spread, power = next(((name, power) for name, power in pairs if isinstance(name, Spread)), (None, 0))
    if spread is None or power >= 0 or spread.floor or list(polynomial.terms) != [monomial((X, 1), (spread, power))]:
        return None
    window, *others = spread.group or [None]
    factor = uniform(*polynomial.terms.values())
    if others or not isinstance(window, Window) or factor is None or factor <= 0:
        return None
    with np.errstate(all="ignore"):
        alpha = float(np.power(factor, 1 / power))
    attributes = {"size": window.width, "alpha": alpha, "beta": -float(power), "bias": alpha * spread.epsilon}
    return attributes if 0 < alpha < np.inf else None
