"""For a model that magnifies rounding, rank its regions by the error that each adds, and keep the fewest in float32."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from normviz.graph.auxiliary import is_layer
from normviz.graph.index import Node
from normviz.measure.converting import contents
from normviz.measure.converting.place import FLOAT32
from normviz.measure.converting.ranged import RangedModel
from normviz.measure.converting.record import Tradeoff
from normviz.measure.converting.remedies import Located
from normviz.measure.converting.verifier import Remedies, Verifier

_FIRST_REGIONS, _MOST_REGIONS = 8, 24
"""Into how many regions the model is divided at first, and at most once the worst have been halved."""
_POINTS = 5
"""Into how many even parts the plot's points divide the regions, apart from those of the search."""

Piece = list[Node]
"""Nodes of the original that are never separated: a matrix product, and the cheap nodes that follow it."""


@dataclass(frozen=True, eq=False)
class RankedRegion:
    """Consecutive pieces of the model, with the error that computing them in float16 adds."""

    pieces: Sequence[Piece]
    own_error: float
    """The error of the outputs if these nodes alone compute in float16."""

    @property
    def nodes(self) -> list[Node]:
        return list(chain.from_iterable(self.pieces))


def pieces_of(model: RangedModel, settled: Collection[Node]) -> list[Piece]:
    """Cut the nodes that compute floats and are not `settled` into pieces. Each matrix product or graph begins one."""
    pieces: list[Piece] = []
    seen, scope = set(settled), None
    for node in dict.fromkeys(each.node for each in model.ranges if each.node and not each.is_fixed):
        if (origin := model.folded.origin_of(node)) not in seen and node not in model.folded.auxiliary:
            if is_layer(node) or node.op in ("MatMul", "Einsum") or node.scope is not scope:
                pieces.append([])
            pieces[-1].append(origin)
            seen.add(origin)
            scope = node.scope
    return pieces


def ranked_regions(pieces: Sequence[Piece], error_alone: Callable[[Sequence[Node]], float]) -> list[RankedRegion]:
    """Divide the pieces into regions, and return the regions in order of their error, the largest first.

    The worst region is halved again and again, so that most runs are spent on the nodes that cause the error.
    """

    def divided(whole: Sequence[Piece], count: int) -> list[RankedRegion]:
        cuts = sorted({round(k * len(whole) / count) for k in range(count + 1)})
        parts = [whole[start:end] for start, end in pairwise(cuts)]
        return [RankedRegion(part, error_alone(list(chain.from_iterable(part)))) for part in parts]

    regions = divided(pieces, _FIRST_REGIONS)
    while len(regions) < _MOST_REGIONS and (divisible := [each for each in regions if len(each.pieces) > 1]):
        worst = max(divisible, key=lambda each: each.own_error)
        regions = [*(each for each in regions if each is not worst), *divided(worst.pieces, 2)]
    return sorted(regions, key=lambda each: -each.own_error)


def runs_to_rank(pieces: Sequence[Piece]) -> int:
    """How many runs `ranked_regions` makes."""
    first = min(len(pieces), _FIRST_REGIONS)
    return first + 2 * (min(len(pieces), _MOST_REGIONS) - first)


class TradeoffCurve:
    """Measures the error with more and more of the `regions` in float32, beside the remedies that are `settled`."""

    def __init__(self, verifier: Verifier, settled: Remedies, regions: Sequence[Located]) -> None:
        self._verifier, self._settled, self._regions = verifier, settled, regions
        worst = verifier.worst_sample
        self._samples = [each for each in verifier.trials.samples if each is worst or not each.is_unusual]
        self._tried: dict[int, Tradeoff] = {}

    @property
    def points(self) -> tuple[Tradeoff, ...]:
        return tuple(self._tried[count] for count in sorted(self._tried))

    def candidates(self, goal: float, most_in_float32: float) -> Iterator[dict[Located, str]]:
        """Yield sets of regions to keep in float32 that bring the error down to `goal`, the smallest set first.

        The larger sets are for a caller whose full measurement fails on the first. None keeps a larger share of the
        weights in float32 than `most_in_float32`.
        """
        total = len(self._regions)
        least = _fewest(total, lambda count: self._at(count).error, goal) if total else None
        for count in range(least, total) if least else ():
            if self._at(count).share_in_float32 > most_in_float32:
                return
            if self._at(count).error <= goal:
                yield self._keeping(count)

    def _keeping(self, count: int) -> dict[Located, str]:
        return dict.fromkeys(self._regions[:count], FLOAT32)

    def _at(self, count: int) -> Tradeoff:
        if count not in self._tried:
            self._verifier.runtime.job.progress(f"Keeping the worst {count} of {len(self._regions)} regions in float32")
            converted = self._verifier.converted({**self._settled, **self._keeping(count)})
            error = self._verifier.error(converted, self._samples)
            self._tried[count] = Tradeoff(count, contents.share_in_float32(converted.skeleton), error)
        return self._tried[count]


def _fewest(total: int, error_keeping: Callable[[int], float], goal: float) -> int | None:
    """The least number of regions, short of all, that must stay in float32 for the error to reach the goal, or None.

    The error does not fall with every region, so evenly spaced numbers are tried before the search narrows down.
    """
    counts = sorted({min(math.ceil(k * total / _POINTS), total - 1) for k in range(_POINTS + 1)})
    if (enough := min((count for count in counts if error_keeping(count) <= goal), default=None)) is None:
        return None
    too_few = max((count for count in counts if count < enough), default=enough - 1)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if error_keeping(middle) <= goal else (middle, enough)
    return enough
