"""Decide which of the suspected places do harm in float16, by keeping them in float32 and running the model again."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property

from normviz.graph.facts import OVERFLOWS_FLOAT16
from normviz.graph.index import Node
from normviz.measure.float16 import suspects
from normviz.measure.float16.faults import Fault, Survey, nodes_of
from normviz.measure.float16.record import TOLERANCE
from normviz.measure.float16.trials import TrialRunner, error_of
from normviz.measure.locating.cure import least_cure
from normviz.measure.locating.matches import Matches
from normviz.measure.running import ranges
from normviz.measure.running.runtime import RunError
from normviz.measure.running.subject import Subject

_MAX_LOCATED = 3
"""How many further faults the `Locator` is asked for, once the suspected ones are kept in float32."""
_LOWER_MEAN = 1.5
"""A suspect does harm if keeping it in float32 makes the mean error this many times smaller."""


class Diagnosis:
    """Finds the faults that do harm in float16, by running the model with suspected nodes kept in float32."""

    def __init__(self, subject: Subject, survey: Survey, trials: TrialRunner, matches: Matches) -> None:
        self._subject, self._survey, self._trials, self._matches = subject, survey, trials, matches

    def faults(self) -> list[Fault]:
        """All the faults that do harm, in graph order, and at most one for each chain."""
        survey, matches = self._survey, self._matches
        found = suspects.merged([*survey.overflows(), *survey.underflows()], matches)
        faults = [fault for fault in found if fault.is_certain]
        losing = self.whole_numbers
        faults += self._harmful(faults, [*losing, *(fault for fault in found if not fault.is_certain)])
        if fault := self._not_finite_despite(faults):
            faults = suspects.merged([*faults, fault], matches)
        faults += self._harmful(
            faults, [*suspects.other_chains(faults, matches), *(each for each in losing if each not in faults)]
        )
        faults += [each for each in losing if each not in faults and self._raises_the_mean_error(each, faults)]
        for _ in range(_MAX_LOCATED):
            if (fault := self._located_despite(faults)) is None:
                break
            faults = suspects.merged([*faults, fault], matches)
        order = {node: position for position, node in enumerate(self._subject.main.walk())}
        return sorted(faults, key=lambda fault: order[fault.node])

    def _harmful(self, faults: Sequence[Fault], suspected: Sequence[Fault]) -> list[Fault]:
        """The fewest of the `suspected` faults that must be kept in float32, beside the known `faults`."""
        return least_cure(suspected, lambda some: self._trials.error_keeping(nodes_of([*faults, *some])), TOLERANCE)

    def _raises_the_mean_error(self, suspect: Fault, faults: Sequence[Fault]) -> bool:
        """Whether also keeping the suspect in float32 clearly lowers the mean error of a sample that still fails.

        In a long sequence one token may magnify rounding so much that the largest error hides a cure.
        """
        gaps = self._trials.gaps_keeping(nodes_of(faults))
        if not (failing := [sample for sample, gap in gaps.items() if error_of(gap) > TOLERANCE]):
            return False
        cured = self._trials.gaps_keeping(nodes_of([*faults, suspect]))
        return any(sample in cured and _LOWER_MEAN * cured[sample].mean < gaps[sample].mean for sample in failing)

    def _not_finite_despite(self, faults: Collection[Fault]) -> Fault | None:
        """Find where a NaN or infinity still begins when the nodes of these faults are kept in float32.

        Examples are the root of a variance that rounding has made negative, and log(1 − p) once p has become 1.
        """
        if math.isfinite(self._trials.error_keeping(nodes_of(faults))) and not self._trials.has_nan:
            return None
        try:
            found = ranges.watch(self._trials.keeping(nodes_of(faults)), self._trials.for_ranges)
        except RunError:
            return None
        origin = ranges.origin_of_nan(found) or ranges.origin_of_infinity(found, OVERFLOWS_FLOAT16)
        if origin is None or origin.node is None:
            return None
        twin = next((each for each in self._survey.ranges if each.place == origin.place), origin)
        if twin.has_nan or math.isinf(twin.peak):
            return Fault("nan", origin.node, math.nan, is_certain=True) if twin.has_nan else None
        nodes = {origin.node, *self._causes(faults, suspects.before([origin]))}
        return Fault("nan" if origin.has_nan else "rounding", origin.node, twin.peak, is_certain=True, nodes=nodes)

    def _located_despite(self, faults: Collection[Fault]) -> Fault | None:
        """Search for a further fault with the `Locator`, and return it if keeping some nodes there in float32 helps."""
        kept = nodes_of(faults)
        if self._trials.error_keeping(kept) <= TOLERANCE or self._trials.has_nan:
            return None
        if (origin := self._trials.origin(self._trials.keeping(kept), self._trials.gaps_keeping(kept))) is None:
            return None
        own = [each for each in self._survey.ranges if each.node in origin.part.nodes]
        nodes = self._causes(faults, suspects.before(own))
        return (
            Fault("rounding", self._subject.main.producers[origin.tensor], math.nan, nodes=set(nodes))
            if nodes
            else None
        )

    def _causes(self, faults: Collection[Fault], nodes: Sequence[Node]) -> list[Node]:
        """Which of the nodes must compute in float32 too. Digits may be lost some nodes before the error shows."""
        return least_cure(nodes, lambda some: self._trials.error_keeping({*nodes_of(faults), *some}), TOLERANCE)

    @cached_property
    def whole_numbers(self) -> list[Fault]:
        """The suspects that compute positions or sizes in floats."""
        return [*suspects.angles(self._survey.ranges, self._survey.narrow), *suspects.sizes(self._subject)]
