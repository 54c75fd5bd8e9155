"""Compare a model with a mix of itself and another model, and find the best mix that passes that comparison."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from normviz.align import Changes, changes_between
from normviz.graph.loaded import LoadedModel
from normviz.measure.comparing.evidence import Evidence
from normviz.measure.comparing.files import FileComparison
from normviz.measure.inputs.samples import sampler_for
from normviz.measure.inputs.variations import USUAL
from normviz.measure.mixing.ranking import Ranking, precision_after
from normviz.measure.mixing.search import Gains, MixPoint, Search
from normviz.measure.mixing.switchboard import Switchboard
from normviz.measure.options import Options
from normviz.measure.precision import coarsest, precisions
from normviz.measure.running import starting
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter

_MOST_ROUNDS = 5
_MARGIN = 0.9
"""After a mix has failed its comparison, the next aims at this share of the error that would just have passed."""


class Choice(NamedTuple):
    """The regions of a diff that a search may decide on, by their indices."""

    fixed: Sequence[int]
    """The regions that are taken in any case."""
    open: Sequence[int]
    forms_with: Callable[[Collection[int]], Collection[Form]]
    """Gives all the forms of the model that has these open regions too."""


@dataclass(frozen=True)
class FoundMix:
    """The result of a search. Unless its evidence has passed, no mix was found that may be taken."""

    taken: Sequence[int]
    order: Sequence[int]
    """All open regions, starting with the taken ones, in the order in which they are worth taking."""
    points: tuple[MixPoint, ...]
    evidence: Evidence
    size_before: int


@lru_cache(maxsize=1)
def precision_of_mixes(changes: Changes) -> str:
    """The precision whose tolerance holds for any mix of two models: the coarser of the first's and the changes'."""
    return coarsest(["float32", *precisions(changes.first.main).values(), precision_after(changes.regions)])


def compare_mix(
    runtime: Runtime, subject: str, rewriter: Rewriter, changes: Changes, forms: Mapping[str, Form], options: Options
) -> Evidence:
    """Compare a model with a mix, whose `forms` are given by match id. If they differ, find the most harmful match."""
    comparison = _comparison_of(runtime, rewriter, changes, forms.values(), options)
    found = comparison.with_divergence(comparison.of_outputs(subject))
    if (divergence := found.divergence) is None or divergence.origin is None:
        return found
    nodes = {node for swap in comparison.changes.regions[divergence.origin].swaps for node in swap.before}
    worst = max(forms, key=lambda key: len(nodes.intersection(forms[key].finding.nodes)))
    return replace(found, divergence=replace(divergence, match=worst))


def find_mix(
    runtime: Runtime, rewriter: Rewriter, changes: Changes, choice: Choice, ranking: Ranking, options: Options
) -> FoundMix:
    """Find regions that stay within the tolerance together, and confirm them on the model as it would be saved.

    The search runs with optimizations off. If the comparison then fails, as it may in a default session with integer
    kernels, the search starts again with the inputs on which it failed, and aims lower.
    """
    precision, provider = precision_of_mixes(changes), starting.chosen_providers(options, runtime)[0]
    tolerance = goal = options.tolerance_for(precision)
    samples = _samples(runtime, changes.first, options)
    runtime.job.progress("Finding what each change saves")
    gains = Gains(runtime, changes, provider, samples[0], options)
    usable = [each for each in choice.open if each not in ranking.failures]
    with Switchboard(runtime, changes, [*choice.fixed, *usable], provider, precision) as board:
        board.add(*samples)
        search = Search(board, choice.fixed, usable, ranking, gains)
        for rounds_left in reversed(range(_MOST_ROUNDS)):
            runtime.job.progress("Choosing the changes to take")
            taken = search.within(goal if rounds_left else 0)
            comparison = _comparison_of(runtime, rewriter, changes, choice.forms_with(taken), options)
            evidence = comparison.of_outputs(f"{rewriter.model.name} with the changes that were taken")
            if evidence.passed or not taken:
                break
            board.add(*comparison.telling_inputs(evidence) if evidence.outputs else ())
            if not (error := search.error(taken)):
                break
            if error <= goal:
                share = min(tolerance / (evidence.difference or tolerance), 1) if evidence.verdict == "different" else 0
                goal = _MARGIN * share * error
        runtime.job.progress("Measuring smaller and larger mixes")
        return FoundMix(taken, search.order_after(taken), search.curve(taken), evidence, gains.size)


def _comparison_of(
    runtime: Runtime, rewriter: Rewriter, changes: Changes, forms: Collection[Form], options: Options
) -> FileComparison:
    """The comparison of a model with what these forms make of it.

    Nothing proves another model's changes, so the two are compared as two files are: on inputs that reach each change.
    """
    mixed = LoadedModel(replace(rewriter.model, proto=rewriter.skeleton(forms)))
    options = replace(options, converted_to=precision_after(changes.regions), drift=False)
    return FileComparison(runtime, changes_between(rewriter.loaded, mixed), rewriter.chains, options)


def _samples(runtime: Runtime, first: LoadedModel, options: Options) -> list[Feeds]:
    subject = Subject(first.model, first.main)
    with Session(runtime, subject, Run()) as session:
        trials = sampler_for(runtime, subject, options).trials(session.run, USUAL)
    return [sample.feeds for sample, _ in trials if not sample.is_unusual]
