"""A folded float32 model with the measured range of each tensor, from which the places that need a remedy are found."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from normviz.graph.addresses import address_of
from normviz.graph.facts import MAX_FLOAT16
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes.float16.constraints import CONVERTIBLE
from normviz.measure.converting.place import Place, Problem
from normviz.measure.float16.margin import MARGIN
from normviz.measure.running.variants.watched import Range

_MOST_STEPS_TO_SATURATION, _LEAST_FACTOR = 4, 0.01


class RangedModel:
    """The model `folded` with the ranges of its tensors. The places that it makes name the nodes of `original`."""

    def __init__(self, original: LoadedModel, folded: LoadedModel, ranges: Sequence[Range]) -> None:
        self.original, self.folded = original, folded
        self.ranges = [each for each in ranges if each.dtype in CONVERTIBLE]
        """The ranges of the tensors that may become float16, in graph order."""
        self.by_place = {each.place: each for each in self.ranges}
        self._order = {node: position for position, node in enumerate(original.main.walk())}
        self._readers: dict[Range, list[Node]] = defaultdict(list)
        self._peaks: dict[Node, float] = {}
        for each in ranges:
            for operand in each.operands if each.node else ():
                self._readers[operand] += filter(None, [each.node])
            if each.node and each.is_computed:
                origin = folded.origin_of(each.node)
                is_own = each.place[1] == origin.output or origin not in self._peaks
                self._peaks |= {origin: self.peak(each)} if is_own else {}

    def peak(self, each: Range) -> float:
        """A tensor's largest finite magnitude, or 0 if it carries a mask. The scores have their own range before it."""
        if each.place in self.folded.masks.carriers:
            return 0
        return max(side for side in (each.high, -each.low, 0) if math.isfinite(side))

    def peaks_at_risk(self) -> dict[str, float]:
        """The peak of each activation whose overflow would do harm, by the name of its node."""
        at_risk = (each for each in self.ranges if not each.is_fixed and not self.saturates(each))
        return {each.node.name: self.peak(each) for each in sorted(at_risk, key=self.peak) if each.node}

    def saturates(self, each: Range, steps: int = _MOST_STEPS_TO_SATURATION) -> bool:
        """Whether a tensor only leads to an op that gives the same for infinity as for a large number, as in a GELU.

        On the way it may be added to something far smaller, and be multiplied by a constant that is not tiny.
        """
        readers = self.readers(each)
        if len(readers) != 1 or each.is_output or not steps:
            return False
        (reader,) = readers
        if reader.op in ("Mul", "Add") and (following := self.by_place.get((reader.scope, reader.output))):
            others = [self.peak(operand) for operand in following.operands if operand is not each]
            is_scaled = any(abs(reader.fact(k).uniform or 0) > _LEAST_FACTOR for k in (0, 1))
            is_harmless = is_scaled if reader.op == "Mul" else max(others, default=0) * MARGIN < MAX_FLOAT16
            return is_harmless and self.saturates(following, steps - 1)
        return reader.op in ("Tanh", "Sigmoid", "Erf")

    def readers(self, each: Range) -> list[Node]:
        """The nodes that compute with a tensor's values, also in nested graphs and functions."""
        return [*self._readers[each], *each.discrete_readers]

    def around(self, each: Range) -> set[Node]:
        """The nodes that must compute in float32 for a tensor never to be rounded: its producer and its readers."""
        return {*filter(None, [each.node]), *self.readers(each)}

    def origins(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes of the original from which these nodes of the folded model come, in graph order."""
        return sorted(set(map(self.folded.origin_of, nodes)), key=self._order.__getitem__)

    def place(self, problem: Problem, at: Node, originals: Iterable[Node], value: float = 0) -> Place:
        """Make a `Place` of some nodes of the original, with their measured peaks. The problem is greatest at `at`."""
        nodes = sorted({at, *originals}, key=self._order.__getitem__)
        peaks = tuple((address_of(node), float(f"{self._peaks[node]:.3g}")) for node in nodes if node in self._peaks)
        return Place(problem, address_of(at), tuple(map(address_of, nodes)), float(f"{value:.3g}"), peaks)
