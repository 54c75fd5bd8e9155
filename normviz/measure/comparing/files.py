"""Compare any two models, on inputs that are made to reach the regions in which they differ."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from normviz.align import Changes
from normviz.graph.liveness import ScopedName
from normviz.measure.comparing.coverage import Coverage
from normviz.measure.comparing.evidence import Divergence, Evidence, OnProvider, Outcome
from normviz.measure.comparing.judging import NUDGES
from normviz.measure.comparing.pair import Pair
from normviz.measure.locating.links import Links, links_between
from normviz.measure.locating.locator import SHARE, Disagreement, Locator, Origin, inherited_errors
from normviz.measure.mixing.ranking import Ranker, Ranking, precision_after
from normviz.measure.options import Options
from normviz.measure.precision import coarsest
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.subject import Subject
from normviz.rewrite.finding import Finding

_NOT_ALL_RANKED = "There was no time to take each region alone, so some have no own error. Give a longer timeout."


class FileComparison:
    """Compares two models whose changed regions are known, and finds the region that does the harm.

    `chains` are the chains of the first model. Their results are nudged, to find how sensitive it is to rounding.
    """

    def __init__(self, runtime: Runtime, changes: Changes, chains: Sequence[Finding], options: Options) -> None:
        first, second, regions = changes.first, changes.second, changes.regions
        before = Subject(first.model, first.main)
        self.changes, self._options = changes, options
        self.pair = pair = Pair(runtime, before, Subject(second.model, second.main, before), chains, options)
        self._results = [self._links_of(change.shared) for change in regions]
        entering = [self._links_of(change.entering) for change in regions]
        self._links = {name: own for each in (*entering, *self._results) for name, own in each.items()}
        self._precision = coarsest([pair.precision, precision_after(regions)])

    def of_outputs(self, subject: str = "") -> Evidence:
        """Compare the outputs, without locating a difference. The title is `subject`, or else the models' names."""
        pair = self.pair
        coverage = Coverage(pair, self.changes.regions, self._links)
        pair.variations = [*pair.variations, *coverage.variations()]
        found = pair.compare(subject or f"{pair.before.model.name} against {pair.after.model.name}")
        found = replace(found, notes=(*found.notes, *coverage.notes()))
        return replace(found, unreached=tuple(coverage.misses())) if found.passed else found

    def with_divergence(self, found: Evidence) -> Evidence:
        """Add the regions' own errors to the evidence: all if the options ask for drift, and otherwise the worst."""
        if not (self._options.drift or found.verdict == "different") or not found.completed:
            return found
        try:
            return self._with_divergence(found, _telling(found))
        except RunError as error:
            return replace(found, notes=(*found.notes, f"The regions could not be measured: {error}."))

    def _telling_inputs(self, result: OnProvider) -> list[Feeds]:
        """The user's inputs if all were given, and a set on which the outputs differ, or else the smallest set."""
        pair = self.pair
        given = [each for each in pair.samples if pair.sampler.is_given and not each.is_unusual]
        return [each.feeds for each in dict.fromkeys([*given, pair.telling_sample(result)])]

    def _with_divergence(self, found: Evidence, result: OnProvider) -> Evidence:
        pair = self.pair
        ranker = Ranker(pair.runtime, self.changes, self._telling_inputs(result), result.provider, self._precision)
        ranking = ranker.rank(is_complete=self._options.drift)
        divergence = Divergence(self._inherited(result) if result.outputs and self._options.drift else {}, ranking)
        is_different = result.verdict() == "different"
        place = _most_harmful(ranking, found) if is_different else None
        disagreement = pair.disagreement(result, Outcome.DIFFERENT) or pair.disagreement(result, Outcome.MAGNIFIED)
        origin = self._origin(disagreement, place, is_certain=is_different) if disagreement else None
        if origin and place is None:
            place = self._place_of(origin)
        notes = [_NOT_ALL_RANKED] if ranking.group_errors and self._options.drift else []
        return replace(found, divergence=replace(divergence, origin=place), origin=origin, notes=(*found.notes, *notes))

    def _inherited(self, result: OnProvider) -> dict[int, float]:
        pair = self.pair
        pair.runtime.job.progress("Comparing the results of each region")
        taps = {name: own for each in self._results for name, own in each.items()}
        feeds = pair.telling_sample(result).feeds
        errors = inherited_errors(*pair.sides_on(result.provider), taps, feeds, self._precision)
        return {place: max(errors[name].error for name in each) for place, each in enumerate(self._results) if each}

    def _origin(self, disagreement: Disagreement, place: int | None, *, is_certain: bool) -> Origin | None:
        """Describe the nodes of the region whose index is `place` as an origin.

        If `place` is None, no region does harm alone, as when only a default session goes wrong. The locator then
        searches for the nodes.
        """
        first, second = self.changes.first.main, self.changes.second.main
        outputs = links_between(first, second, ((name, name) for name in first.outputs))
        locator = Locator(disagreement, {**outputs, **self._links}, NUDGES[self.pair.precision])
        return locator.origin(is_certain=is_certain) if place is None else locator.origin_at(self._results[place])

    def _place_of(self, origin: Origin) -> int | None:
        nodes, regions = set(origin.part.nodes), enumerate(self.changes.regions)
        ending = [place for place, each in enumerate(self._results) if origin.tensor in each]
        within = [k for k, each in regions if any(node.outermost in nodes for node in set(each.after) - each.aside)]
        return next(iter(ending or within[-1:]), None)

    def _links_of(self, tensors: Iterable[tuple[ScopedName, ScopedName]]) -> Links:
        return links_between(self.changes.first.main, self.changes.second.main, _in_main(tensors))


def _telling(found: Evidence) -> OnProvider:
    """The results of the provider that shows the most: one that has outputs, and if possible differing ones."""
    return max(found.completed, key=lambda each: (bool(each.outputs), each.verdict() == "different"))


def _most_harmful(ranking: Ranking, found: Evidence) -> int | None:
    """The region with the largest own error that no others cancel, or None if that is too small to be the cause."""
    least = min(found.tolerance, SHARE * found.difference) if found.difference else found.tolerance
    harmful = (place for place in ranking.worst_first if ranking.own_errors[place] > least)
    return next((place for place in harmful if place not in ranking.made_up_for), None)


def _in_main(tensors: Iterable[tuple[ScopedName, ScopedName]]) -> Iterator[tuple[str, str]]:
    """Yield pairs of names in the two main graphs that stand for these pairs of tensors.

    The runtime returns no tensor of a nested graph, so the results of the outermost node around it stand for it.
    """
    for (scope, name), (other_scope, other) in tensors:
        if scope.owner and other_scope.owner:
            yield from zip(scope.owner.outermost.outputs, other_scope.owner.outermost.outputs, strict=False)
        elif not scope.owner and not other_scope.owner:
            yield name, other
