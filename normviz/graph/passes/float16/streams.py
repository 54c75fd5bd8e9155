"""Prove that some tensors, a *stream*, can be multiplied by a factor s > 0 without changing the model's outputs.

Each tensor gets a *degree* d, which says that it is multiplied by sᵈ. A product adds the degrees of its operands, a
root halves one, and a sum needs all its operands to have the same. A norm divides its input by something of the same
degree, so its result has degree 0, provided that its ε gets the degree of the variance. That follows from these rules
for a spelt-out norm, whatever its spelling, and is stated here for the norms that are one op.

The proof starts from one tensor that is to have degree 1. It goes back from that tensor until it comes to weights that
can be multiplied by s. It also follows the factor forward, until norms or other weights have cancelled it. It fails at
any other node that reads a tensor whose degree is not 0, and at an output whose degree is not 0.
"""

import heapq
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, RESHAPES, SIZE_READERS

Operand = tuple[Node, int]

_ALL = range(1 << 16)
_KEEP_THE_DEGREE: dict[str, Container[int]] = {
    **dict.fromkeys(("Add", "Sub", "Sum", "Mean", "Max", "Min", "Concat", "Clip"), _ALL),
    **dict.fromkeys(("Transpose", "Slice", "Gather", "Expand", "Tile", "Split", "Dropout", *CASTS, *RESHAPES), (0,)),
    **dict.fromkeys(("Neg", "Abs", "Relu", "LeakyRelu", "PRelu", "CumSum", "DepthToSpace", "SpaceToDepth"), (0,)),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "Resize", "Upsample"), (0,)),
    **dict.fromkeys((f"Reduce{what}" for what in ("Mean", "Sum", "Max", "Min", "L1", "L2")), (0,)),
    "Where": (1, 2),
    "Pad": (0, 2),
}
"""The ops for which f(s·x) = s·f(x), each with the positions of the operands that must all get the factor."""
_ABSOLUTE_ATTRIBUTES = ("min", "max", "value", "extrapolation_value")
"""The attributes that hold a value of the data, such as a bound. They would not be scaled with it."""
_LAYERS = {"MatMul", "Gemm", "Conv", "ConvTranspose", "com.microsoft::NhwcConv", "com.microsoft::FusedMatMul"}
_POWERS = {"Sqrt": 0.5, "Reciprocal": -1, "ReduceSumSquare": 2}


class _Norm(NamedTuple):
    """The roles of the operands of a norm that is one op."""

    data: Sequence[int] = (0,)
    affine: Sequence[int] = (1, 2)
    epsilon: float = 1e-5
    """The default of its attribute epsilon."""
    total: int | None = None
    """The position of the output that gives the sum of its data."""


NORMS = {
    **dict.fromkeys((f"{kind}Normalization" for kind in ("Layer", "SimplifiedLayer", "RMS", "Group")), _Norm()),
    **dict.fromkeys(("InstanceNormalization", "com.microsoft::GroupNorm"), _Norm()),
    "BatchNormalization": _Norm((0, 3)),
    "com.microsoft::SkipGroupNorm": _Norm((0, 3, 4), total=1),
    "com.microsoft::SkipLayerNormalization": _Norm((0, 1, 4), (2, 3), 1e-12, 3),
    "com.microsoft::SkipSimplifiedLayerNormalization": _Norm((0, 1, 3), (2,), 1e-12, 3),
}


class SeesTheScaleError(Exception):
    """Raised when a tensor cannot be rescaled. The message is a clause that says why."""


@dataclass(frozen=True, eq=False)
class Stream:
    """The tensors that are multiplied by one factor together, and the weights and epsilons that change with them."""

    scope: Scope
    start: str
    """The tensor from which the proof started."""
    degrees: Mapping[str, int]
    """The degree of each tensor whose degree is not 0."""
    operands: Mapping[Operand, int]
    """The operands that must be multiplied, each with the degree of its factor. Most are weights, or an ε."""
    epsilons: Mapping[Node, int]
    """The norms whose attribute epsilon must be multiplied, each with the degree of its factor."""

    @property
    def tensors(self) -> list[str]:
        """The activations that are multiplied by the factor itself."""
        return [name for name, degree in self.degrees.items() if degree == 1 and not self.scope.fact(name).is_fixed]


def stream_through(node: Node, name: str) -> Stream:
    """The stream in which this output of a node has degree 1. Raises `SeesTheScaleError` if there is none."""
    return _Proof(node.scope).starting_at(node, name)


class _Proof:
    """Works out the degrees. A node is visited again when an input's degree, or that wanted of an output, changes."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._wanted: dict[str, int] = {}
        """The degree that a reader has asked of a tensor. Each tensor is asked once, so the proof ends."""
        self._degrees: dict[str, int] = {}
        self._factors: dict[Node, dict[int, int]] = {}
        self._epsilons: dict[Node, int] = {}
        self._pending: list[int] = []

    def starting_at(self, first: Node, name: str) -> Stream:
        self._wanted[name], self._pending = 1, [first.order]
        while self._pending:
            order = heapq.heappop(self._pending)
            if not self._pending or self._pending[0] != order:
                self._visit(self._scope.nodes[order])
        degrees = {each: degree for each, degree in self._degrees.items() if degree}
        if degrees.get(name) != 1:
            raise SeesTheScaleError(f"no weight before {first} can absorb a factor")
        if leaving := sorted(degrees.keys() & self._scope.returned):
            raise SeesTheScaleError(f"the factor would reach the output '{leaving[0]}'")
        operands = {(node, k): degree for node, own in self._factors.items() for k, degree in own.items() if degree}
        return Stream(
            self._scope, name, degrees, operands, {node: each for node, each in self._epsilons.items() if each}
        )

    def _visit(self, node: Node) -> None:
        self._factors[node] = {}
        for name, degree in zip(node.outputs, self._results(node), strict=False):
            if self._scope.fact(name).dtype in FLOATS and degree != self._degrees.get(name, 0):
                self._degrees[name] = degree
                for reader in self._scope.readers.get(name, ()):
                    heapq.heappush(self._pending, reader.order)

    def _results(self, node: Node) -> Sequence[int]:
        if _keeps_the_degree(node):
            positions = [k for k in range(len(node.inputs)) if k in _KEEP_THE_DEGREE[node.op]]
            return [self._in_common(node, positions, node.outputs)] * len(node.outputs)
        if node.op in (*_LAYERS, "Mul", "Div"):
            return [self._product(node)]
        if _is_norm(node):
            return self._norm(node, NORMS[node.op])
        exponent = node.fact(1).uniform if node.op == "Pow" else _POWERS.get(node.op)
        if exponent is not None and float(degree := exponent * self._degree(node, 0)).is_integer():
            return [int(degree)]
        if node.op not in SIZE_READERS and any(self._degrees.get(name) for name in node.reads):
            raise SeesTheScaleError(f"the factor would change the result of {node}")
        return [0] * len(node.outputs)

    def _in_common(self, node: Node, positions: Sequence[int], results: Sequence[str]) -> int:
        """Give the operands at these positions one degree, preferably that wanted of `results`, and return it."""
        if any(self._degree(node, k) for k in range(len(node.inputs)) if k not in positions) and node.op not in NORMS:
            raise SeesTheScaleError(f"the factor would change the result of {node}")
        degrees = [*(self._wanted.get(name, 0) for name in results), *(self._degree(node, k) for k in positions)]
        degree = next(filter(None, degrees), 0)
        for k in positions:
            self._supply(node, k, degree)
        return degree

    def _product(self, node: Node) -> int:
        """The degree of a product. A layer's weight cancels its input's factor, unless the result is to have it."""
        natural = self._degree(node, 0) + (-1 if node.op == "Div" else 1) * self._degree(node, 1)
        positions = (0,) if node.op == "Div" else (1, 0)
        has_weight = node.op in _LAYERS and any(node.fact(k).is_fixed for k in positions)
        degree = self._wanted.get(node.output, 0 if has_weight else natural)
        position = max(positions, key=lambda k: (node.fact(k).is_fixed, self._comes_from_a_layer(node.input(k))))
        if node.input(0) == node.input(1):
            self._factors[node][position] = degree - natural
        else:
            self._supply(node, position, self._degree(node, position) + degree - natural)
        self._supply(node, 2, degree)
        return degree

    def _norm(self, node: Node, norm: _Norm) -> list[int]:
        totals = node.outputs[norm.total :][:1] if norm.total else ()
        before = self._in_common(node, norm.data, totals)
        after = 0 if node.attribute("activation") else self._wanted.get(node.output, 0)
        self._epsilons[node] = 2 * before
        if node.op == "BatchNormalization":
            self._supply(node, 4, 2 * before)
        for k in norm.affine:
            self._supply(node, k, after)
        return [before if k == norm.total else 0 if k else after for k in range(len(node.outputs))]

    def _supply(self, node: Node, position: int, degree: int) -> None:
        """Give an operand this degree, by asking its producer for that, or else by multiplying the operand itself."""
        name, missing = node.input(position), degree - self._degree(node, position)
        if not name or not missing:
            return
        source = self._scope.producers.get(name)
        if source and name not in self._wanted and missing == degree and _can_be_asked(source):
            self._wanted[name] = degree
            heapq.heappush(self._pending, source.order)
            heapq.heappush(self._pending, node.order)
        else:
            self._factors[node][position] = missing

    def _degree(self, node: Node, position: int) -> int:
        return self._degrees.get(node.input(position), 0)

    def _comes_from_a_layer(self, name: str) -> bool:
        source = self._scope.producers.get(name)
        if source and source.op == "Add" and any(source.fact(k).is_fixed for k in (0, 1)):  # a bias
            return any(each.op in _LAYERS for each in source.sources)
        return source is not None and source.op in _LAYERS


def _keeps_the_degree(node: Node) -> bool:
    has_absolute = any(node.attribute(name) for name in _ABSOLUTE_ATTRIBUTES if node.op in _KEEP_THE_DEGREE)
    return node.op in _KEEP_THE_DEGREE and node.result.dtype in FLOATS and not has_absolute and not node.callee


def _is_norm(node: Node) -> bool:
    """Whether the node is a norm that gives nothing but its result, and perhaps the sum of its data."""
    if (norm := NORMS.get(node.op)) is None or node.attribute("training_mode"):
        return False
    return not any(node.scope.is_read(name) for k, name in enumerate(node.outputs) if k not in (0, norm.total))


def _can_be_asked(node: Node) -> bool:
    """Whether a node can produce its result multiplied by the factor, by scaling its own operands.

    A Gather cannot if another node reads its table too, as with a tied embedding, since the table would be stored
    twice.
    """
    if node.op == "Gather" and node.fact(0).constant:
        return len(node.scope.home(node.input(0)).readers[node.input(0)]) == 1
    return _keeps_the_degree(node) or _is_norm(node) or node.op in (*_LAYERS, "Mul", "Div")
