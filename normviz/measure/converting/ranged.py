"""A folded float32 model with the measured range of each tensor, as the search for places reads it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from normviz.graph.addresses import address_of
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes.float16.constraints import CONVERTIBLE
from normviz.measure.converting.place import Place, Problem
from normviz.measure.running.variants.watched import Range


class RangedModel:
    """The model `folded` with the ranges of its tensors. Its places are stated in the nodes of `original`."""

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
        return peak_of(each, self.folded)

    def readers(self, each: Range) -> list[Node]:
        """The nodes that compute with a tensor's values, also in nested graphs and functions."""
        return [*self._readers[each], *each.discrete_readers]

    def around(self, each: Range) -> set[Node]:
        """The nodes that must compute in float32 for a tensor never to be rounded: its producer and its readers."""
        return {*filter(None, [each.node]), *self.readers(each)}

    def origins(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes of the original that these stand for, in graph order."""
        return sorted(set(map(self.folded.origin_of, nodes)), key=self._order.__getitem__)

    def place(self, problem: Problem, at: Node, originals: Iterable[Node], value: float = 0) -> Place:
        """The place of these nodes of the original."""
        nodes = sorted({at, *originals}, key=self._order.__getitem__)
        peaks = tuple((address_of(node), float(f"{self._peaks[node]:.3g}")) for node in nodes if node in self._peaks)
        return Place(problem, address_of(at), tuple(map(address_of, nodes)), float(f"{value:.3g}"), peaks)


def peak_of(each: Range, loaded: LoadedModel) -> float:
    """A tensor's largest finite magnitude. It is 0 for one that carries a mask, whose scores are watched before that."""
    if each.place in loaded.masks.carriers:
        return 0
    return max((side for side in (each.high, -each.low, 0) if math.isfinite(side)), default=0)
