"""Compare any two models, on inputs that are made to reach the regions in which they differ."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from normviz.align.regions import Change
from normviz.graph.liveness import ScopedName
from normviz.graph.loaded import LoadedModel
from normviz.measure.comparing.coverage import Coverage
from normviz.measure.comparing.evidence import Divergence, Evidence, Outcome
from normviz.measure.comparing.judging import NUDGES
from normviz.measure.comparing.pair import Pair
from normviz.measure.locating.links import Links, links_between
from normviz.measure.locating.locator import Locator, inherited_errors
from normviz.measure.options import Options
from normviz.measure.running.runtime import RunError, Runtime
from normviz.measure.running.subject import Subject
from normviz.rewrite.finding import Finding


def compare_files(
    runtime: Runtime,
    models: tuple[LoadedModel, LoadedModel],
    regions: Sequence[Change],
    chains: Sequence[Finding],
    options: Options,
) -> Evidence:
    """Compare two models whose changed regions are known, and find where they diverge.

    `chains` are those of the first model. Their results are nudged to find how sensitive it is to rounding.
    """
    first, second = models
    before = Subject(first.model, first.main)
    pair = Pair(runtime, before, Subject(second.model, second.main, before), chains, options)
    results = [_links(pair, change.shared) for change in regions]
    links = {
        name: own
        for each in (*(_links(pair, change.entering) for change in regions), *results)
        for name, own in each.items()
    }
    coverage = Coverage(pair, regions, links)
    pair.variations = [*pair.variations, *coverage.variations()]
    found = pair.compare(f"{first.model.name} against {second.model.name}")
    found = replace(found, notes=(*found.notes, *coverage.notes()))
    if found.passed:
        found = replace(found, unreached=tuple(coverage.misses()))
    if not (options.drift or found.verdict == "different") or not any(each.outputs for each in found.runs):
        return found
    try:
        return _with_divergence(pair, found, regions, results, links)
    except RunError as error:
        return replace(found, notes=(*found.notes, f"The inner tensors could not be compared: {error}."))


def _with_divergence(
    pair: Pair, found: Evidence, regions: Sequence[Change], results: Sequence[Links], links: Links
) -> Evidence:
    """Add to the evidence the error at each region, and the region at which the models diverge.

    `results` links the results of each region. `links` has those and the tensors that enter the regions.
    """
    result = max(found.completed, key=lambda each: (bool(each.outputs), each.verdict() == "different"))
    pair.runtime.job.progress("Comparing the results of each region")
    taps, feeds = {name: own for each in results for name, own in each.items()}, pair.telling_sample(result).feeds
    inherited = inherited_errors(*pair.sides_on(result.provider), taps, feeds, pair.precision)
    divergence = Divergence(
        {place: max(inherited[name].error for name in each) for place, each in enumerate(results) if each}
    )
    disagreement = pair.disagreement(result, Outcome.DIFFERENT) or pair.disagreement(result, Outcome.MAGNIFIED)
    outputs = links_between(pair.before.main, pair.after.main, ((name, name) for name in pair.before.main.outputs))
    is_certain = result.verdict() == "different"
    origin = disagreement and Locator(disagreement, {**outputs, **links}, NUDGES[pair.precision]).origin(
        is_certain=is_certain
    )
    if not origin:
        return replace(found, divergence=divergence)
    nodes = set(origin.part.nodes)
    within = [
        k
        for k, change in enumerate(regions)
        if any(node.outermost in nodes for node in change.after if node not in change.aside)
    ]
    ending = [place for place, each in enumerate(results) if origin.tensor in each]
    if places := ending or within[-1:]:
        tensor = links.get(origin.tensor, origin.tensor)
        divergence = replace(divergence, origin=places[0], tensor=tensor, is_sure=set(within) <= set(places))
    return replace(found, divergence=divergence, origin=origin)


def _links(pair: Pair, tensors: Iterable[tuple[ScopedName, ScopedName]]) -> Links:
    return links_between(pair.before.main, pair.after.main, _in_main(tensors))


def _in_main(tensors: Iterable[tuple[ScopedName, ScopedName]]) -> Iterator[tuple[str, str]]:
    """Yield pairs of names in the two main graphs that stand for these pairs of tensors.

    The runtime returns no tensor of a nested graph, so the results of the outermost node around it stand for it.
    """
    for (scope, name), (other_scope, other) in tensors:
        if scope.owner and other_scope.owner:
            yield from zip(scope.owner.outermost.outputs, other_scope.owner.outermost.outputs, strict=False)
        elif not scope.owner and not other_scope.owner:
            yield name, other
