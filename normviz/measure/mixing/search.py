"""Choose as many regions of a diff as stay within a tolerance, those first that gain the most for their harm."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from normviz.align import Changes
from normviz.align.mixing import swaps_of, weight_bytes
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
"""What a region that saves nothing counts as saving, so that such regions come last, in the order of their harm."""
_POINTS = 8
_TIMING_SECONDS = 1.0


@dataclass(frozen=True)
class MixPoint:
    """The first so many changes of a recommended order, with what they gain and what they cost."""

    changes: int
    size: int
    """The model's size in bytes."""
    time_saved: float
    """The share of the first model's time that they save. It is an estimate from a profile."""
    error: float


class Gains:
    """What each region of a diff saves, as shares of the first model's size and time.

    The time that the second model saves as a whole is shared among the regions, by the time that their nodes take in
    the first. Their new nodes cannot be timed alone, since a runtime fuses those with their neighbours.
    """

    def __init__(self, runtime: Runtime, changes: Changes, provider: str, sample: Feeds, options: Options) -> None:
        self._changes, self.size = changes, size_of(changes.first.model.proto, changes.first.model.weights)
        self._times = _time_saved(runtime, changes, provider, sample, options) if options.speed else {}

    def of(self, place: int) -> float:
        return max(1 - self.size_with([place]) / self.size + self.time_saved([place]), _LEAST_GAIN)

    def size_with(self, places: Collection[int]) -> int:
        gone, added = weight_bytes(self._changes, swaps_of(self._changes.regions[place] for place in places))
        return self.size - gone + added

    def time_saved(self, places: Collection[int]) -> float:
        return sum(self._times.get(place, 0) for place in places)


class Search:
    """Adds open regions to the `fixed` ones for as long as the error allows."""

    def __init__(
        self, board: Switchboard, fixed: Sequence[int], open_places: Sequence[int], ranking: Ranking, gains: Gains
    ) -> None:
        self._board, self._fixed, self._gains = board, list(fixed), gains
        self._errors = {**ranking.group_errors, **ranking.own_errors}
        # Independent errors add up as their squares do.
        self._order = sorted(open_places, key=lambda place: self._errors.get(place, math.inf) ** 2 / gains.of(place))

    def error(self, places: Sequence[int]) -> float:
        return self._board.error([*self._fixed, *places])

    def within(self, goal: float) -> list[int]:
        """The regions to take. A run of them is tried at once, and halved only if it is too much."""
        taken: list[int] = []
        runs = [self._order]
        while runs:
            run = runs.pop()
            if run and self.error([*taken, *run]) <= goal:
                taken += run
            elif run[1:] and min(self._errors.get(place, 0) for place in run) <= 2 * goal:
                runs += [run[len(run) // 2 :], run[: len(run) // 2]]
        return taken

    def order_after(self, taken: Sequence[int]) -> list[int]:
        """All open regions: these first, and then the others in the order in which they are worth taking."""
        return [*taken, *(place for place in self._order if place not in set(taken))]

    def curve(self, taken: Sequence[int]) -> tuple[MixPoint, ...]:
        """The error and the gain at evenly spaced lengths of `order_after`, and at that of the regions taken."""
        order = self.order_after(taken)
        counts = sorted({len(taken), *(round(k * len(order) / _POINTS) for k in range(_POINTS + 1))})
        chosen = ((count, [*self._fixed, *order[:count]]) for count in counts)
        return tuple(
            MixPoint(count, self._gains.size_with(places), self._gains.time_saved(places), self._board.error(places))
            for count, places in chosen
        )


def _time_saved(
    runtime: Runtime, changes: Changes, provider: str, sample: Feeds, options: Options
) -> Mapping[int, float]:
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
    return {place: (1 - timing.ratio) * own / (sum(seconds) or 1) for place, own in enumerate(seconds)}
