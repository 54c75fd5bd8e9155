"""Work out which numbers a mask can hold, on each side of its diagonal.

A kernel treats a row in which every key is hidden in its own way, so a fold must know whether a mask can hide a whole
row, and with which number. A mask is causal if it hides all keys on one side of the diagonal.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from normviz.families.attention.dot_product.positions import (
    Diagonal,
    diagonal_of_comparison,
    diagonal_of_slice,
    diagonal_of_trilu,
)
from normviz.families.constants import constant_values
from normviz.files.weights import Array, Weights
from normviz.graph.auxiliary import is_named_mask
from normviz.graph.facts import FLOATS, Fact, numpy_type
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, INEQUALITIES, RESHAPES
from normviz.graph.layout import origin
from normviz.graph.masks import LEAST_MASK

Span = tuple[float, float]
Spans = frozenset[Span]
"""Closed intervals that together hold every value of some elements. False and True are 0 and 1."""

ANYTHING: Spans = frozenset({(-math.inf, math.inf)})
_FALSE, _TRUE = (0.0, 0.0), (1.0, 1.0)
_MAX_SPANS, _MAX_DEPTH, _MAX_READ = 8, 48, 1 << 22
_PICKING = {"Gather", "GatherND", "GatherElements", "Slice", "Split", "Tile", "Transpose"}
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    **dict.fromkeys(("Add", "Sum"), operator.add),
    **dict.fromkeys(("Mul", "And"), operator.mul),
    **dict.fromkeys(("Max", "Or"), max),
    "Sub": operator.sub,
    "Min": min,
}


class MaskValues(NamedTuple):
    """The values that a tensor can hold. Every row has at least one element on the side `seen`."""

    seen: Spans
    """The values up to the diagonal, where a key comes no later than the query."""
    ahead: Spans
    """The values beyond the diagonal, where a key comes later than the query."""
    is_assumed: bool = False
    """Whether the values assume that an integer mask holds only 0 and 1, or that a single column is not broadcast."""
    diagonal: Diagonal | None = None
    """The diagonal between the two sides. If it is None, both sides have the same values."""

    @property
    def all(self) -> Spans:
        return self.seen | self.ahead

    @property
    def merged(self) -> "MaskValues":
        """The same values without the split at the diagonal, for a tensor whose elements have moved."""
        return MaskValues(self.all, self.all, self.is_assumed)


def everywhere(*numbers: float) -> MaskValues:
    """The values of a tensor that may hold any of these numbers at any position. NaN stands for any number."""
    spans = ANYTHING if any(map(math.isnan, numbers)) else frozenset((number, number) for number in numbers)
    return MaskValues(spans, spans)


def combined(op: str, a: MaskValues, b: MaskValues, dtype: int) -> MaskValues:
    """The values of the result of an arithmetic or logical op, which overflow as they do in `dtype`."""

    def side(first: Spans, second: Spans) -> Spans:
        corners = ([_ARITHMETIC[op](m, n) for m, n in product(*pair)] for pair in product(first, second))
        return _rounded(((float(np.min(each)), float(np.max(each))) for each in corners), dtype)

    return _by_side(side, a, b)


def chosen(condition: MaskValues, if_true: MaskValues, if_false: MaskValues) -> MaskValues:
    """The values of the result of a Where."""

    def side(truths: Spans, a: Spans, b: Spans) -> Spans:
        return (frozenset() if truths == {_FALSE} else a) | (frozenset() if truths == {_TRUE} else b)

    return _by_side(side, condition, if_true, if_false)


def _by_side(compute: Callable[..., Spans], *operands: MaskValues) -> MaskValues:
    """Compute each side of a result from that side of the operands. The first diagonal among them is the result's."""
    diagonal = next((each.diagonal for each in operands if each.diagonal), None)
    alike = [each if each.diagonal == diagonal else each.merged for each in operands]
    seen, ahead = compute(*(each.seen for each in alike)), compute(*(each.ahead for each in alike))
    return MaskValues(seen, ahead, any(each.is_assumed for each in operands), diagonal)


class MaskReader:
    """Works out the possible values of the tensors of one model, and caches them."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._known: dict[tuple[Scope, str], MaskValues] = {}

    def values(self, scope: Scope, name: str, depth: int = 0) -> MaskValues:
        scope = scope.home(name)
        if (scope, name) not in self._known:
            fact, node = scope.fact(name), scope.producers.get(name)
            found = self._of_constant(scope, name) or (
                self._of_node(node, depth) if node and depth < _MAX_DEPTH else None
            )
            unknown = everywhere(0, 1) if fact.dtype == TensorProto.BOOL else everywhere(math.nan)
            self._known[scope, name] = found or unknown
        return self._known[scope, name]

    def _of_constant(self, scope: Scope, name: str) -> MaskValues | None:
        if (number := scope.fact(name).uniform) is not None:
            return everywhere(number)
        array = constant_values(scope, name, self._weights, _MAX_READ)
        if array is None or not array.size:
            return None
        array, (rows, columns) = array.astype(np.float64), (1, 1, *array.shape)[-2:]
        if not 1 < rows <= columns:
            return MaskValues(_spans_of(array), _spans_of(array))
        seen = np.tri(rows, columns, columns - rows, dtype=bool)
        return MaskValues(
            _spans_of(array[..., seen]), _spans_of(array[..., ~seen]), diagonal=Diagonal(columns - rows, True)
        )

    def _operand(self, node: Node, depth: int, position: int) -> MaskValues:
        """The values of one input of a node, with the diagonal that they have in the node's result."""
        values = self.values(node.scope, node.input(position), depth + 1)
        if node.op == "Slice" and values.diagonal and (diagonal := diagonal_of_slice(node, values.diagonal)):
            return values._replace(diagonal=diagonal)
        if not values.diagonal or not _keeps_diagonal(node, node.fact(position)):
            return values.merged
        keeps_columns = (node.fact(position).shape or ())[-1:] == (node.result.shape or ())[-1:]
        return values if keeps_columns else values._replace(is_assumed=True)

    def _of_node(self, node: Node, depth: int) -> MaskValues | None:
        operand = partial(self._operand, node, depth)
        op, dtype, positions = node.op, node.result.dtype, range(len(node.inputs))
        if op in _ARITHMETIC and dtype:
            return reduce(lambda a, b: combined(op, a, b, dtype), map(operand, positions))
        if op in ("Concat", "ScatterND") and node.attribute("reduction", "none") == "none":
            parts = [operand(position) for position in positions if (op, position) != ("ScatterND", 1)]
            return reduce(lambda a, b: chosen(everywhere(0, 1), a, b), parts).merged
        if op in {"Expand", *RESHAPES, *_PICKING}:
            return operand(0)
        if op == "Where":
            return chosen(*map(operand, positions))
        if op in ("Not", "Neg") and dtype:
            return combined("Sub", everywhere(float(op == "Not")), operand(0), dtype)
        return _converted(node, operand(0)) if op in CASTS else _of_test_or_triangle(node, operand)


def _keeps_diagonal(node: Node, operand: Fact) -> bool:
    """Whether each element of the operand stays on its side of the diagonal in the node's result."""
    before, after = operand.shape or (), node.result.shape or ()
    if len(before) < 2 or node.op in _PICKING:
        return False
    return before[-2:] == after[-2:] if node.op in RESHAPES else before[-2:-1] == after[-2:-1]


def _converted(node: Node, values: MaskValues) -> MaskValues | None:
    dtype = node.result.dtype
    if dtype == TensorProto.BOOL:
        return _truths(values, _FALSE, if_equal=False)
    if dtype not in FLOATS:
        return values if values.all <= {_FALSE, _TRUE} else None
    source = origin(node.scope, node.input(0))
    while (earlier := node.scope.producers.get(source)) and earlier.op == "Expand":
        source = origin(node.scope, earlier.input(0))
    if node.fact(0).dtype not in FLOATS and source in node.scope.main.inputs and is_named_mask(source):
        return everywhere(0, 1)._replace(is_assumed=node.fact(0).dtype != TensorProto.BOOL)
    return _by_side(lambda spans: _rounded(spans, dtype), values)


def _of_test_or_triangle(node: Node, operand: Callable[[int], MaskValues]) -> MaskValues | None:
    if node.op == "Equal" and (number := node.fact(1).uniform) is not None:
        return _truths(operand(0), (number, number), if_equal=True)
    if node.op in INEQUALITIES and (found := diagonal_of_comparison(node)):
        return MaskValues(everywhere(found[1]).all, everywhere(not found[1]).all, diagonal=found[0])
    if node.op != "Trilu":
        return None
    is_kept, is_upper = everywhere(0, 1), node.attribute("upper", 1)
    if diagonal := diagonal_of_trilu(node):
        is_kept = MaskValues(everywhere(not is_upper).all, everywhere(is_upper).all, diagonal=diagonal)
    return chosen(is_kept, operand(0), everywhere(0))


def _truths(values: MaskValues, point: Span, *, if_equal: bool) -> MaskValues:
    """The values of a test of whether the elements equal a number, or with `if_equal` false, whether they do not."""

    def side(spans: Spans) -> Spans:
        may_equal, may_differ = any(low <= point[0] <= high for low, high in spans), spans != {point}
        return everywhere(*([if_equal] if may_equal else []), *([not if_equal] if may_differ else [])).all

    return _by_side(side, values)


def _spans_of(array: Array) -> Spans:
    if np.isnan(array).any():
        return ANYTHING
    spans: set[Span] = set()
    for part in (
        array[array == -math.inf],
        array[(-math.inf < array) & (array <= -LEAST_MASK)],
        array[array > -LEAST_MASK],
    ):
        if part.size:
            low, high = float(part.min()), float(part.max())
            spans |= {(low, low), (high, high)} if np.isin(part, (low, high)).all() else {(low, high)}
    return frozenset(spans)


def _rounded(spans: Iterable[Span], dtype: int) -> Spans:
    ends = np.array(list(spans), np.float64)
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            ends = ends.astype(numpy_type(dtype)).astype(np.float64)
    if np.isnan(ends).any():
        return ANYTHING
    distinct = frozenset((low, high) for low, high in ends.tolist())
    return distinct if len(distinct) <= _MAX_SPANS else frozenset({(float(ends.min()), float(ends.max()))})
