"""Rank the regions of a diff by what each does to the outputs when the first model takes it alone."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from normviz.align import Changes
from normviz.align.regions import Change
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node
from normviz.graph.quantization import is_quantized
from normviz.measure.mixing.switchboard import Switchboard
from normviz.measure.precision import coarsest, precision_of
from normviz.measure.running.runtime import Feeds, RunError, Runtime

_SHARE_OF_THE_TIMEOUT = 1 / 3
"""The share of the measurement's time limit after which groups of regions are no longer halved."""
_ABOUT_THE_IF = re.compile(r"^.*?(inferencing failed: (Fatal error: )?|, If, .*? Error )", re.DOTALL)
"""The start of ONNX Runtime's message on a node in a branch. It names the switchboard's If, which no user knows."""
_FIRST_GROUPS = 16
"""Into how many groups the regions are divided at first, if they are not all measured alone."""
_MOST_TRIED = 8
"""How many of the most harmful regions are tested for whether other regions cancel their error."""
_FAR_ABOVE = 30
"""Other regions cancel a region's error if that is this many times larger than the error with all regions."""
_WORSE_WITHOUT = 2
"""Other regions cancel a region's error if leaving just that region out makes the error this many times larger."""


@dataclass(frozen=True)
class Ranking:
    """What the regions of a diff do to the outputs. Regions are identified by their index in the diff."""

    own_errors: Mapping[int, float] = field(default_factory=dict)
    """The error of the outputs with each region taken alone. It is infinite if the model then does not run."""
    group_errors: Mapping[int, float] = field(default_factory=dict)
    """For each region that was not measured alone, the error of the outputs with the group that it was taken in."""
    failures: Mapping[int, str] = field(default_factory=dict)
    """Why the runtime cannot load the model with a region, for each region with which it cannot."""
    made_up_for: frozenset[int] = frozenset()
    """The regions that do harm when taken alone, but whose error the other regions cancel."""

    @property
    def worst_first(self) -> list[int]:
        return sorted(self.own_errors, key=lambda place: (place in self.made_up_for, -self.own_errors[place]))


def precision_after(regions: Sequence[Change]) -> str:
    """The coarsest arithmetic that these regions bring into a model, or "exact" if they bring none."""

    def of(nodes: Sequence[Node]) -> set[str]:
        types = (node.scope.fact(name).dtype for node in nodes for name in (*node.reads, *node.outputs))
        return {
            *(precision_of(each) for each in types if FLOATS.get(each) == 16),
            *("quantized" for each in nodes if is_quantized(each)),
        }

    return coarsest(each for region in regions for each in of(region.after) - of(region.before))


class Ranker:
    """Measures the *own error* of each region of a diff: the error of the outputs with that region taken alone."""

    def __init__(
        self, runtime: Runtime, changes: Changes, samples: Sequence[Feeds], provider: str, precision: str
    ) -> None:
        self._runtime, self._changes, self._samples = runtime, changes, samples
        self._settings = provider, precision
        self._deadline = time.monotonic() + _SHARE_OF_THE_TIMEOUT * runtime.job.timeout

    def rank(self, *, is_complete: bool) -> Ranking:
        """Measure each region, or unless `is_complete` only as many as it takes to find the worst."""
        places = [place for place, region in enumerate(self._changes.regions) if region.swaps]
        try:
            return self._measure(places, {}, is_complete=is_complete)
        except RunError as error:
            failures = self._failures(places, str(error))
        return self._measure([place for place in places if place not in failures], failures, is_complete=is_complete)

    def _failures(self, places: Sequence[int], error: str) -> dict[int, str]:
        """Find by bisection the regions with which the model does not load, given that it fails with all of these."""
        if len(places) <= 1:
            return dict.fromkeys(places, _ABOUT_THE_IF.sub("", error))
        found: dict[int, str] = {}
        for half in (places[: len(places) // 2], places[len(places) // 2 :]):
            self._runtime.job.progress(f"Finding the regions that do not load, among {len(half):,}")
            try:
                with Switchboard(self._runtime, self._changes, half, *self._settings):
                    pass
            except RunError as own:
                found |= self._failures(half, str(own))
        return found

    def _measure(self, places: Sequence[int], failures: Mapping[int, str], *, is_complete: bool) -> Ranking:
        self._runtime.job.progress("Loading both versions of each region")
        with Switchboard(self._runtime, self._changes, places, *self._settings) as board:
            board.add(*self._samples)
            began = time.monotonic()
            whole = board.error(places)
            has_time = (now := time.monotonic()) + len(places) * (now - began) < self._deadline
            size = 1 if is_complete and has_time else math.ceil(len(places) / _FIRST_GROUPS) or 1
            first_groups = [tuple(places[k : k + size]) for k in range(0, len(places), size)]
            groups = self._narrowed(board, first_groups, is_complete)
            own = {group[0]: error for group, error in groups.items() if not group[1:]}
            return Ranking(
                own | dict.fromkeys(failures, math.inf),
                {place: error for group, error in groups.items() if group[1:] for place in group},
                failures,
                _made_up_for(board, places, own, whole),
            )

    def _narrowed(
        self, board: Switchboard, first: Sequence[tuple[int, ...]], is_complete: bool
    ) -> dict[tuple[int, ...], float]:
        """The error of each group of regions, after the worst group has been halved again and again."""
        errors: dict[tuple[int, ...], float] = {}
        pending, total = list(first), sum(map(len, first))
        while pending:
            self._runtime.job.progress(f"Ranking the regions: {len(errors) + 1:,} of {total:,}")
            group = pending.pop(0)
            errors[group] = board.error(group)
            if not pending and time.monotonic() < self._deadline:
                worst = max(errors, key=lambda group: (is_complete and len(group) > 1, errors[group]))
                if half := len(worst) // 2:
                    del errors[worst]
                    pending += [worst[:half], worst[half:]]
        return errors


def _made_up_for(board: Switchboard, places: Sequence[int], own: Mapping[int, float], whole: float) -> frozenset[int]:
    """The regions whose error the other regions cancel. `whole` is the error with all regions taken.

    That holds for a region whose error is far above `whole`. The most harmful of the others are tested in order, and
    the search ends at the first whose error is not cancelled.
    """
    found = [place for place, error in own.items() if error > _FAR_ABOVE * whole]
    for place in sorted(own.keys() - set(found), key=lambda each: (-own[each], each))[:_MOST_TRIED]:
        if board.error([each for each in places if each != place]) <= _WORSE_WITHOUT * whole:
            break
        found.append(place)
    return frozenset(found)
