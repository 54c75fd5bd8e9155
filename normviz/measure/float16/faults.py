"""Find where float16 would overflow or underflow, from the ranges of the tensors in float32.

A run in float16 shows only the first such place, since all that follows is garbage. The ranges show them all.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from normviz.graph.facts import LEAST_NORMAL_FLOAT16, OVERFLOWS_FLOAT16
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import CASTS, INEQUALITIES, RESHAPES
from normviz.graph.masks import LEAST_MASK
from normviz.measure.running.variants.watched import Range

FaultKind = Literal["overflow", "underflow", "nan", "rounding", "positions"]

_LEAST_CONSTANT = 2**-20
"""The least magnitude of a constant that float16 still holds to within 3%."""
_LEAST_CLAMP = 6e4
"""A Clip, Max or Min whose result peaks between this and float16's limit is taken to clamp an overflow."""
_POLES = {"Log", "Div", "Reciprocal"}
"""The ops that give infinity for an operand of 0."""
_SATURATING = {"Clip", "Div", "Erf", "Max", "Min", "Reciprocal", "Sigmoid", "Tanh", "Where"}
"""The ops that may give the same result for an infinity as for a large number."""
_SATURATING_BELOW = {"ArgMax", "Exp", "ReduceMax", "Relu", "Softmax"}
"""The ops that give the same result for −∞ as for a large negative number."""
_PASSING = {"Add", "Sub", "Mul", "Concat", "Expand", "Slice", "Transpose", *CASTS, *RESHAPES}
"""The ops that pass an infinity on as an infinity."""


@dataclass(eq=False)
class Fault:
    """A place where float16 goes wrong or may do so, with the nodes that must stay in float32 to avoid that."""

    problem: FaultKind
    node: Node
    """The node at which the fault begins."""
    value: float
    """The magnitude at that node in the float32 run."""
    is_certain: bool = False
    """Whether the fault is sure to do harm. If not, as when a Tanh takes infinity to 1, only a run can tell."""
    nodes: set[Node] = field(default_factory=set)
    """The nodes that must compute in float32 to avoid the fault."""


def nodes_of(faults: Iterable[Fault]) -> frozenset[Node]:
    return frozenset(node for fault in faults for node in fault.nodes)


class Survey:
    """Finds overflows and underflows from the ranges of a model's tensors in float32.

    `narrow` are the ranges of the tensors that are held in float16.
    """

    def __init__(self, ranges: Sequence[Range], narrow: Collection[Range]) -> None:
        self.ranges, self.narrow = ranges, narrow
        self._readers: dict[Range, list[Range]] = defaultdict(list)
        self._infinite: set[Range] = set()
        """The tensors that are infinite by design, like a mask of −∞ or the logarithm of 0."""
        self._masked: set[Range] = set()
        for each in ranges:
            for operand in each.operands:
                self._readers[operand].append(each)
            is_given = each.node is None or each.is_fixed
            is_pole = each.node is not None and each.node.op in _POLES
            if math.isinf(each.peak) and (is_given or is_pole or not self._infinite.isdisjoint(each.operands)):
                self._infinite.add(each)
            if each.low <= -LEAST_MASK and (each.is_fixed or not self._masked.isdisjoint(each.operands)):
                self._masked.add(each)

    def peak(self, each: Range) -> float:
        """A tensor's largest magnitude, ignoring an end of its range that is a mask or is infinite by design."""
        sides = [each.high] if each in self._masked else [each.high, -each.low]
        return max([0, *(side for side in sides if math.isfinite(side) or each not in self._infinite)])

    def overflows(self, margin: float = 1) -> Iterator[Fault]:
        """Yield a fault for each place where values overflow float16, or would if they were `margin` times larger."""
        limit = OVERFLOWS_FLOAT16 / margin

        def is_too_large(each: Range) -> bool:
            return each not in self._infinite and (each.peak >= OVERFLOWS_FLOAT16 or self._may_grow(each) >= limit)

        for first, region, constant in self._regions(is_too_large, is_too_large):
            fault = self._fault("overflow", first, region, (constant or first).peak)
            fault.is_certain = constant is None and not self._is_absorbed(region, limit)
            yield fault

    def _may_grow(self, each: Range) -> float:
        """The part of a tensor's peak that other inputs could raise. A constant and a mask stay as they are."""
        return 0 if each.is_fixed else self.peak(each)

    def underflows(self) -> Iterator[Fault]:
        def is_too_small(each: Range) -> bool:
            is_divisor = any(_magnifies(reader, each) for reader in self._readers[each])
            return 0 < each.peak < LEAST_NORMAL_FLOAT16 or (is_divisor and 0 < each.low < LEAST_NORMAL_FLOAT16)

        for first, region, constant in self._regions(is_too_small, lambda each: 0 < each.peak < _LEAST_CONSTANT):
            sizes = (each for each in (first.peak, first.low, constant.peak if constant else 0) if each > 0)
            yield self._fault("underflow", first, region, next(each for each in sizes if each < LEAST_NORMAL_FLOAT16))

    def first_clamp(self) -> Node | None:
        """The first node that clamps overflowing values to about the largest float16, as in a float16 T5."""
        for each in self.ranges:
            is_at_limit = each in self.narrow and _LEAST_CLAMP <= self.peak(each) < OVERFLOWS_FLOAT16
            is_clamp = is_at_limit and each.node and each.node.op in ("Clip", "Max", "Min")
            if is_clamp and any(self.peak(x) >= OVERFLOWS_FLOAT16 for x in each.operands if not x.is_fixed):
                return each.node
        return None

    def _regions(
        self, is_outside: Callable[[Range], bool], is_lost: Callable[[Range], bool]
    ) -> Iterator[tuple[Range, set[Range], Range | None]]:
        """Yield each result at which values leave float16's range, with its region and the operand to blame, if any.

        The region holds the result and those that follow from it and are outside the range too. A result whose node
        reads a constant or an input that float16 cannot hold begins a region too, and comes with that operand.
        """
        regions: dict[Range, set[Range]] = {}
        found = []
        for each in (each for each in self.ranges if each.is_computed):
            stored = (operand for operand in each.operands if operand.node is None or operand.is_stored)
            constant = next((operand for operand in stored if operand in self.narrow and is_lost(operand)), None)
            parent = next((regions[operand] for operand in each.operands if operand in regions), None)
            if parent and is_outside(each):
                parent.add(each)
                regions[each] = parent
            elif constant or (each in self.narrow and is_outside(each)):
                region = {each} if is_outside(each) else set()
                found.append((each, region, constant))
                regions |= dict.fromkeys(region, region)
        yield from found

    def _fault(self, problem: FaultKind, first: Range, region: Collection[Range], value: float) -> Fault:
        assert first.node
        involved = [first, *region, *(reader for each in region for reader in self._readers[each])]
        involved += [operand for each in involved for operand in each.operands if operand.is_fixed]
        nodes = {each.node for each in involved if each.node}
        return Fault(problem, first.node, value, nodes=nodes.union(*(each.discrete_readers for each in region)))

    def _is_absorbed(self, region: Collection[Range], limit: float) -> bool:
        """Whether a region's infinities all end in ops that may give the right result for them, as GELU's Tanh does."""
        is_below = all(each.high < limit for each in region)
        harmless = _SATURATING | INEQUALITIES | (_SATURATING_BELOW if is_below else set())
        infinite, pending = set(region), list(region)
        for each in pending:
            if each.is_output or any(node.op not in harmless for node in each.discrete_readers):
                return False
            for reader in self._readers[each]:
                if reader in infinite or (reader.node and reader.node.op in harmless):
                    continue
                if not reader.node or reader.node.op not in _PASSING:
                    return False
                infinite.add(reader)
                pending.append(reader)
        return True


def _magnifies(reader: Range, operand: Range) -> bool:
    """Whether the node of `reader` magnifies the error of a tiny `operand`, as a division by that operand does."""
    if reader.node is None:
        return False
    if reader.node.op == "Div":
        return reader.operands[-1] is operand
    return reader.node.op in ("Log", "Pow", "Reciprocal", "Sqrt") and reader.operands[0] is operand
