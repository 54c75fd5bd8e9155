"""Find the best *mix*, a choice of the second model's regions to take into the first, that passes a comparison."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from normviz.align import Changes
from normviz.graph.loaded import LoadedModel
from normviz.measure.comparing.evidence import Evidence
from normviz.measure.comparing.mixes import MixComparison, check_mix, precision_of_mixes
from normviz.measure.inputs.samples import sampler_for
from normviz.measure.inputs.variations import USUAL
from normviz.measure.mixing.ranking import Ranking
from normviz.measure.mixing.search import Gains, MixPoint, Search, as_many_as_pass
from normviz.measure.mixing.switchboard import Switchboard
from normviz.measure.options import Options
from normviz.measure.running import starting
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter

_MOST_ROUNDS, _MOST_COMPARISONS = 5, 48
_SHARE_OF_THE_TIMEOUT = 1 / 2
_MARGIN = 0.9
"""After a mix has failed its comparison, the next aims at this share of the error that would just have passed."""
_EXPLAINED = 3
"""If a comparison's error is at most this many times the search's, a lower goal for the search can make it pass."""


class SearchSpace(NamedTuple):
    """The regions of a diff that a search may decide on, by their indices."""

    fixed: Sequence[int]
    """The regions that are taken in any case."""
    open: Sequence[int]
    forms_with: Callable[[Collection[int]], Collection[Form]]
    """A function that gives all the forms of the model in which some of the open regions are taken too."""


@dataclass(frozen=True)
class FoundMix:
    """The result of a search. Unless its evidence has passed, no mix was found that may be taken."""

    taken: Sequence[int]
    order: Sequence[int]
    """All open regions, starting with the taken ones, in the order in which they are worth taking."""
    points: tuple[MixPoint, ...]
    evidence: Evidence
    size_before: int
    objections: Mapping[int, Evidence]
    """For each region that was left out because a comparison failed with it, that comparison."""


def find_mix(
    runtime: Runtime, rewriter: Rewriter, changes: Changes, space: SearchSpace, ranking: Ranking, options: Options
) -> FoundMix:
    """Find regions that stay within the tolerance together, and confirm them on the model as it would be saved."""
    precision, provider = precision_of_mixes(changes), starting.chosen_providers(options, runtime)[0]
    samples = _samples(runtime, changes.first, options)
    runtime.job.progress("Finding what each change saves")
    gains = Gains(runtime, changes, provider, samples[0], options)
    usable = [each for each in space.open if each not in ranking.failures]

    def check(places: Collection[int], *, is_timed: bool) -> MixComparison:
        subject = f"{rewriter.model.name} with the changes that were taken"
        settings = replace(options, speed=options.speed and is_timed)
        return check_mix(runtime, subject, rewriter, changes, space.forms_with(places), settings)

    with Switchboard(runtime, changes, [*space.fixed, *usable], provider, precision) as board:
        board.add(*samples)
        search = Search(board, space.fixed, usable, ranking, gains)
        confirmation = _Confirmation(runtime, search, check, options.tolerance_for(precision))
        taken, evidence = confirmation.best()
        runtime.job.progress("Measuring smaller and larger mixes")
        objections = {place: each for place, each in confirmation.objections.items() if place not in taken}
        return FoundMix(taken, search.order_after(taken), search.curve(taken), evidence, gains.size, objections)


class _Check(Protocol):
    def __call__(self, places: Collection[int], *, is_timed: bool) -> MixComparison: ...


class _Confirmation:
    """Checks the result of a search with a full comparison, and corrects the search if that fails."""

    def __init__(self, runtime: Runtime, search: Search, check: _Check, tolerance: float) -> None:
        self._runtime, self._search, self._check, self._tolerance = runtime, search, check, tolerance
        self._deadline = time.monotonic() + _SHARE_OF_THE_TIMEOUT * runtime.job.timeout
        self._comparisons = 0
        self.objections: dict[int, Evidence] = {}

    def best(self) -> tuple[list[int], Evidence]:
        """The regions to take, and the evidence on them.

        The search runs with optimizations off, on a few inputs. If a comparison fails on others, the search starts
        again with those too. If it finds a somewhat larger error, as with integer kernels, the search aims lower. Any
        other failure is one that the search cannot see, so comparisons alone must then sort the regions out.
        """
        search, goal = self._search, self._tolerance
        for _ in range(_MOST_ROUNDS):
            self._runtime.job.progress("Choosing the changes to take")
            taken = search.within(goal, max(self._deadline - time.monotonic(), 0) / 2)
            evidence = self._compare(taken)
            if evidence.passed and goal < self._tolerance and (longer := self._extended(taken)) != taken:
                return longer, self._compare(longer)
            if evidence.passed or not taken:
                return taken, evidence
            if (error := search.error(taken)) > goal:
                self.objections |= {place: evidence for place in taken if search.error([place]) > goal}
            elif evidence.verdict == "different" and self._tolerance < evidence.difference <= _EXPLAINED * error:
                goal = _MARGIN * error * self._tolerance / evidence.difference
            else:
                break
        self.objections |= dict.fromkeys(taken, evidence)
        taken = as_many_as_pass(taken, self._passes) if self._check([], is_timed=False).evidence.passed else []
        return taken, self._compare(taken)

    def _extended(self, taken: list[int]) -> list[int]:
        """The regions `taken`, followed by as many of the next in the order as still pass, found by bisection.

        A search that has lowered its goal may have left out regions that fit within the tolerance.
        """
        rest, low = self._search.order_after(taken)[len(taken) :], 0
        high = len(rest)
        while (middle := (low + high) // 2) > low:
            evidence = self._try([*taken, *rest[:middle]])
            low, high = (middle, high) if evidence and evidence.passed else (low, middle)
        return [*taken, *rest[:low]]

    def _compare(self, places: Collection[int]) -> Evidence:
        comparison, evidence = self._check(places, is_timed=True)
        worst = {output.sample for output in evidence.outputs}
        self._search.add(each.feeds for each in comparison.pair.samples if each.name in worst)
        return evidence

    def _passes(self, taken: Sequence[int], run: Sequence[int]) -> bool:
        evidence = self._try([*taken, *run])
        if evidence and not evidence.passed:
            self.objections |= dict.fromkeys(run, evidence)
        return bool(evidence and evidence.passed)

    def _try(self, places: Sequence[int]) -> Evidence | None:
        """The evidence on these regions, or None if there have been too many comparisons."""
        self._comparisons += 1
        if self._comparisons > _MOST_COMPARISONS or time.monotonic() > self._deadline:
            return None
        self._runtime.job.progress(f"Comparing a mix of {len(places):,} changes: try {self._comparisons}")
        return self._check(places, is_timed=False).evidence


def _samples(runtime: Runtime, first: LoadedModel, options: Options) -> list[Feeds]:
    subject = Subject(first.model, first.main)
    with Session(runtime, subject, Run()) as session:
        trials = sampler_for(runtime, subject, options).trials(session.run, USUAL)
    return [sample.feeds for sample, _ in trials if not sample.is_unusual]
