"""Choose as many regions of a diff as stay within a tolerance, starting with those that gain most for their error."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from normviz.align import Changes
from normviz.align.mixing import growth, swaps_of
from normviz.files.weights import size_of
from normviz.measure.mixing.ranking import Ranking
from normviz.measure.mixing.switchboard import Switchboard
from normviz.measure.options import Options
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import stage
from normviz.measure.running.subject import Subject
from normviz.measure.timing.profile import profile
from normviz.measure.timing.speed import time_both

_LEAST_GAIN = 1e-6
"""The gain that is assumed for a region that saves nothing, since its error is divided by its gain."""
_PATIENCE = 32
"""How many single regions must push the error past the goal before more harmful ones are passed over untried."""
_NEGLIGIBLE = 1e-3
"""A region whose own error is at most this share of the goal is always tried."""
_MOST_TOGETHER = 12
"""If no more than this many regions are left out, the search tests whether some of them pass together."""
_POINTS = 8
"""Into how many even parts the points of the plot divide the regions."""
_TIMING_SECONDS = 1.0


@dataclass(frozen=True)
class MixPoint:
    """One point of the plot of gain against error: the model with the first `changes` regions of the order taken."""

    changes: int
    size: int
    """The model's size in bytes."""
    time_saved: float
    """The share of the first model's time that the changes save. It is an estimate from a profile."""
    error: float


class Gains:
    """What each region of a diff saves, as shares of the first model's size and time.

    The time that the second model saves as a whole is shared among the regions, by the time that their nodes take in
    the first. Their new nodes cannot be timed alone, since a runtime fuses those with their neighbours.
    """

    def __init__(self, runtime: Runtime, changes: Changes, provider: str, sample: Feeds, options: Options) -> None:
        self._changes, self.size = changes, size_of(changes.first.model.proto, changes.first.model.weights)
        self._times = _time_saved(runtime, changes, provider, sample) if options.speed else {}

    def of(self, place: int) -> float:
        return max(1 - self.size_with([place]) / self.size + self.time_saved([place]), _LEAST_GAIN)

    def size_with(self, places: Collection[int]) -> int:
        return self.size + growth(self._changes, swaps_of(self._changes.regions[place] for place in places))

    def time_saved(self, places: Collection[int]) -> float:
        return sum(self._times.get(place, 0) for place in places)


class Search:
    """Adds undecided regions, `open_places`, to the `fixed` ones for as long as the error stays within a goal."""

    def __init__(
        self, board: Switchboard, fixed: Sequence[int], open_places: Sequence[int], ranking: Ranking, gains: Gains
    ) -> None:
        self._board, self._fixed, self._gains = board, list(fixed), gains
        self._errors = {**ranking.group_errors, **ranking.own_errors}
        # Independent errors add up as their squares do.
        self._order = sorted(open_places, key=lambda place: self._errors.get(place, math.inf) ** 2 / gains.of(place))

    def add(self, samples: Iterable[Feeds]) -> None:
        """Measure on these sets of inputs too, from now on."""
        self._board.add(*samples)

    def error(self, places: Iterable[int]) -> float:
        return self._board.error([*self._fixed, *places])

    def within(self, goal: float, seconds: float) -> list[int]:
        """The regions to take, for an error of at most `goal`. What is not tried within about `seconds` is left out.

        Once many single regions have pushed the error past the goal, none is tried whose own error exceeds theirs.
        """
        deadline, too_much = time.monotonic() + seconds, list[float]()

        def passes(taken: Sequence[int], run: Sequence[int]) -> bool:
            least = min(self._errors.get(place, 0) for place in run)
            limit = max(sorted(too_much)[_PATIENCE], _NEGLIGIBLE * goal) if too_much[_PATIENCE:] else 2 * goal
            if len(run) < len(self._order) and (least > limit or time.monotonic() > deadline):
                return False
            has_passed = self.error([*taken, *run]) <= goal
            if len(run) == 1 and not has_passed:
                too_much.append(least)
            return has_passed

        taken = as_many_as_pass(self._order, passes)
        return [*taken, *self._only_together(taken, goal)]

    def order_after(self, taken: Sequence[int]) -> list[int]:
        """All open regions: those in `taken` first, and then the others in the order in which they are worth taking."""
        return list(dict.fromkeys([*taken, *self._order]))

    def curve(self, taken: Sequence[int]) -> tuple[MixPoint, ...]:
        """The error and the gain with more and more regions of `order_after`, and with just those in `taken`."""
        order = self.order_after(taken)
        counts = sorted({len(taken), *(round(k * len(order) / _POINTS) for k in range(_POINTS + 1))})
        chosen = ((count, [*self._fixed, *order[:count]]) for count in counts)
        return tuple(
            MixPoint(count, self._gains.size_with(places), self._gains.time_saved(places), self._board.error(places))
            for count, places in chosen
        )

    def _only_together(self, taken: Sequence[int], goal: float) -> list[int]:
        """The regions outside `taken` that pass together although each fails alone, since their errors cancel.

        The region without which the error is least is dropped, again and again, until the rest passes.
        """
        rest = self.order_after(taken)[len(taken) :]
        while 2 < len(rest) <= _MOST_TOGETHER:
            errors = {place: self.error([*taken, *(each for each in rest if each != place)]) for place in rest}
            rest.remove(worst := min(errors, key=errors.__getitem__))
            if errors[worst] <= goal:
                return rest
        return rest if len(rest) == 2 and self.error([*taken, *rest]) <= goal else []


def as_many_as_pass(order: Sequence[int], passes: Callable[[Sequence[int], Sequence[int]], bool]) -> list[int]:
    """Take regions in this order, and skip those that fail. A group of regions is halved only if it fails as a whole.

    `passes` is given the regions that are taken so far, and a group of further ones.
    """
    taken: list[int] = []
    runs = [order] if order else []
    while runs:
        if passes(taken, run := runs.pop()):
            taken += run
        elif run[1:]:
            runs += [run[len(run) // 2 :], run[: len(run) // 2]]
    return taken


def _time_saved(runtime: Runtime, changes: Changes, provider: str, sample: Feeds) -> Mapping[int, float]:
    """For each region, the share of the first model's time that it saves. Empty unless the second model is faster."""
    subjects = [Subject(each.model, each.main) for each in (changes.first, changes.second)]
    run, renamed = Run.default(provider), {new: sample[old] for old, new in changes.ends.inputs}
    try:
        staged = [stage(runtime, each, run) for each in subjects]
        timing = time_both(runtime, run, staged, {**renamed, **sample}, _TIMING_SECONDS)
        if not timing.is_faster:
            return {}
        found = profile(runtime, subjects[0], Options(sample, provider))
    except RunError:  # The sizes still tell which regions gain more.
        return {}
    nodes = ({node for swap in region.swaps for node in swap.before} for region in changes.regions)
    seconds = [sum(found.seconds.get(node, 0) for node in each) for each in nodes]
    total = sum(seconds) or 1
    return {place: (1 - timing.ratio) * own / total for place, own in enumerate(seconds)}
