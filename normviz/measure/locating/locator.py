"""Find the nodes that are to blame where two runs diverge.

A large error at a tensor proves nothing, since it may be inherited, or be made up for by the next node. So the
candidate is halved again and again, and each half is fed the reference's own tensors. A half that is right on those is
not searched further. A stretch that is wrong, and cannot be narrowed, is a suspect. It is the origin unless rounding
explains it, its neighbours make up for it, or it does not reach the outputs.

Cutting a model can hide a fault or make one, since a runtime fuses nodes. So stretches across each cut are tried too,
and an origin is confirmed only if repairing it changes the outputs of the untouched candidate.

`substitution.py` defines the terms reference, candidate, step and stretch.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from normviz.graph.index import Node
from normviz.measure.locating.links import Links
from normviz.measure.locating.substitution import Isolated, Recorded, Substitution
from normviz.measure.metrics import Difference, difference, with_masks_of
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.runtime import Feeds
from normviz.providers.catalogue import CPU

SHARE = 0.1
"""A stretch explains the outputs' error only if it causes at least this share of it."""
_MARGIN = 10
"""Rounding explains an error of up to this many times what a nudge of the inputs does to a stretch."""
_FINER = 100
"""If no stretch has an error above the limit, a second search uses a limit that is this many times smaller."""
_MAX_SUSPECTS, _MAX_RUNS = 24, 600
_NEIGHBOURS = ((0, 1), (1, 0), (0, 2), (2, 0), (1, 1))
"""The numbers of steps before and after a suspect that are tried with it, to see whether they cancel its error.

A Conv's weights do that for a BatchNorm that was merged into them.
"""
_ACCURATE = {
    *("Abs", "Add", "Cast", "Clip", "Cos", "Div", "Erf", "Exp", "Log", "Max", "Min", "Mul", "Neg", "Pow"),
    *("Reciprocal", "Relu", "Sigmoid", "Sin", "Sqrt", "Sub", "Tan", "Tanh", "Softmax", "LogSoftmax"),
}
"""The ops that lose no digits, so that rounding cannot explain a difference between two runs on equal inputs."""


@dataclass(frozen=True)
class Origin:
    """The nodes at which a run diverges from its reference, and how much harm they do."""

    nodes: tuple[str, ...]
    """The names of the candidate's nodes, in order."""
    ops: tuple[str, ...]
    tensor: str
    """The name of the nodes' result that is furthest off."""
    own_error: float
    """The error of `tensor` when the nodes are fed the reference's own tensors."""
    harm: float | None
    """The error that these nodes alone cause in the outputs, or None if the reference cannot show that."""
    remaining: float | None
    """The error of the candidate's outputs once these nodes are repaired, or None unless the repair confirmed them."""
    part: Isolated = field(repr=False, compare=False)
    match: str | None = None
    """The id of the match that the nodes lie in."""
    also_wrong: tuple[str, ...] = ()
    """The names of earlier nodes that harm the outputs too, but whose repair alone changes nothing."""

    @property
    def is_confirmed(self) -> bool:
        return self.remaining is not None


@dataclass(frozen=True)
class Disagreement:
    """Two runs whose outputs differ on one set of inputs."""

    reference: ModelRun | Recorded
    candidate: ModelRun
    feeds: Feeds
    expected: Feeds
    """The reference's outputs, of which only those that differ are needed."""
    actual: Feeds
    """The outputs of the untouched candidate. They are empty if it does not run."""
    precision: str
    tolerance: float


class Locator:
    """Searches by bisection for the nodes that cause a `Disagreement`.

    `nudge` is the relative change that rounding may make to a tensor. With 0, no error is put down to rounding.
    """

    def __init__(self, disagreement: Disagreement, links: Links, nudge: float) -> None:
        candidate, self._nudge, self._actual = disagreement.candidate, nudge, disagreement.actual
        # The parts of a sequence cannot be asked for by name, so they only tell which nodes matter.
        outputs = [name if name in candidate.main.defined else name.partition("[")[0] for name in disagreement.expected]
        self._expected = {name: array for name, array in disagreement.expected.items() if name in outputs}
        self._runs = Substitution(
            disagreement.reference, candidate, links, disagreement.feeds, outputs, disagreement.precision
        )
        self._whole = min(self._runs.error(disagreement.expected, disagreement.actual), 1)
        self._tolerance = disagreement.tolerance
        self._tries_across = candidate.run.is_optimized or candidate.run.provider != CPU or not nudge
        self._errors: dict[range, float] = {}
        self.is_complete = True
        """Whether every search ran to its end. If one gave up, finding no origin proves nothing."""

    def origin(self, *, is_certain: bool = True) -> Origin | None:
        """Return the first origin that a repair confirms, or else the most harmful suspect, or None.

        `is_certain` says that the runs are known to differ by more than rounding, and allows a second, finer search.
        """
        limit = min(self._tolerance, SHARE * self._whole)
        return self._search(limit) or (self._search(limit / _FINER) if is_certain and limit else None)

    def origin_at(self, results: Collection[str]) -> Origin | None:
        """Describe the nodes that give these results as an origin, without a search. None if no result is linked."""
        if not (stretch := self._runs.steps_giving(results)):
            return None
        part = self._runs.isolated(stretch, only=results)
        return self._described(part, self._harm(part)) if part.errors else None

    def _search(self, limit: float) -> Origin | None:
        found, suspects = list[Origin](), self._suspects(range(len(self._runs.steps)), limit)
        for stretch in islice(suspects, _MAX_SUSPECTS):
            if origin := self._blamed(stretch, limit):
                if origin.is_confirmed or not self._actual:
                    harmful = (each for each in found if (each.harm or 0) >= SHARE * self._whole)
                    return replace(origin, also_wrong=tuple(name for each in harmful for name in each.nodes))
                found.append(origin)
        self.is_complete &= next(suspects, None) is None
        return max(found, key=lambda each: min(each.harm or 0, SHARE * self._whole), default=None)

    def _suspects(self, stretch: range, limit: float) -> Iterator[range]:
        """Yield the shortest parts of a stretch that are wrong when they are fed the reference's tensors, in order."""
        if not stretch or not self._is_wrong(stretch, limit):
            return
        if len(stretch) == 1:
            yield stretch
            return
        middle = len(stretch) // 2
        yield from self._suspects(stretch[:middle], limit)
        yield from self._suspects(stretch[middle:], limit)
        if self._tries_across and (joint := self._across(stretch, stretch[middle], limit)):
            yield joint

    def _across(self, stretch: range, cut: int, limit: float) -> range | None:
        """The shortest stretch around the cut that is wrong although its parts on both sides of the cut are right."""
        for reach in (2**power for power in range(len(stretch).bit_length())):
            start, stop = max(cut - reach, stretch.start), min(cut + reach, stretch.stop)
            if self._is_wrong(range(start, stop), limit):
                break
        else:
            return None
        starts, stops = range(cut - 1, start, -1), range(cut + 1, stop)
        start = cut - 1 - bisect_left(starts, True, key=lambda each: self._is_wrong(range(each, stop), limit))
        stop = cut + 1 + bisect_left(stops, True, key=lambda each: self._is_wrong(range(start, each), limit))
        is_joint = not any(self._is_wrong(side, limit) for side in (range(start, cut), range(cut, stop)))
        return range(start, stop) if is_joint else None

    def _is_wrong(self, stretch: range, limit: float) -> bool:
        if stretch not in self._errors:
            if len(self._errors) >= _MAX_RUNS:
                self.is_complete = False
                return False
            self._runs.candidate.runtime.job.progress(f"Finding where the runs diverge, in {len(stretch):,} nodes")
            part = self._runs.isolated(stretch)
            # If the candidate does not run, only a stretch that does not run either can be the cause.
            self._errors[stretch] = part.error if self._actual or not part.actual else 0
        return self._errors[stretch] > limit

    def _blamed(self, stretch: range, limit: float) -> Origin | None:
        """The origin at a suspect stretch, or None if its error is due to rounding or does not reach the outputs."""
        part = self._runs.isolated(stretch)
        if len(wrong := [name for name, error in part.errors.items() if error > limit]) < len(part.errors):
            narrower = self._runs.isolated(stretch, only=wrong)
            part = narrower if narrower.error > limit else part
        if self._is_rounding(part, part.computing) or self._is_made_up_for(stretch, limit):
            return None
        harm = self._harm(part)
        return None if harm is not None and harm <= limit else self._described(part, harm)

    def _harm(self, part: Isolated) -> float | None:
        alone = self._runs.with_only(part, self._expected) if self._expected else None
        return None if alone is None else self._runs.error(self._expected, alone)

    def _described(self, part: Isolated, harm: float | None) -> Origin:
        remaining = self._remaining(part) if harm is None or harm >= SHARE * self._whole else None
        names, ops = tuple(node.name for node in part.computing), tuple(node.proto.op_type for node in part.computing)
        return Origin(names, ops, max(part.errors, key=part.errors.__getitem__), part.error, harm, remaining, part)

    def _is_rounding(self, part: Isolated, nodes: list[Node]) -> bool:
        if not self._nudge or math.isinf(part.error) or (len(nodes) == 1 and nodes[0].op in _ACCURATE):
            return False
        return part.error <= _MARGIN * self._runs.movement(part, self._nudge)

    def _is_made_up_for(self, stretch: range, limit: float) -> bool:
        steps = len(self._runs.steps)
        wider = (
            range(max(stretch.start - before, 0), min(stretch.stop + after, steps)) for before, after in _NEIGHBOURS
        )
        return any(not self._is_wrong(each, limit) for each in wider) and self.is_complete

    def _remaining(self, part: Isolated) -> float | None:
        """The outputs' error with the stretch repaired, or None if the repair hardly moves them or makes them worse."""
        if not self._actual or not (repaired := self._runs.without(part, self._expected)):
            return None
        untouched = {name: self._actual[name] for name in repaired}
        before, after = (self._runs.error(self._expected, each) for each in (untouched, repaired))
        has_moved = self._runs.error(repaired, untouched) >= SHARE * self._whole
        return after if has_moved and after <= 2 * before else None


def inherited_errors(
    reference: ModelRun, candidate: ModelRun, links: Links, feeds: Feeds, precision: str
) -> dict[str, Difference]:
    """How far two runs are apart at each linked tensor, including the error that it inherits from earlier nodes.

    That shows a trend, and not which node is to blame.
    """
    if not links:
        return {}
    expected, actual = reference.thinned(list(links.values()), feeds), candidate.thinned(list(links), feeds)
    return {
        name: difference(name, expected[own], with_masks_of(expected[own], actual[name]), precision)
        for name, own in links.items()
    }
