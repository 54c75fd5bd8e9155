"""Run a model in float32 on inputs that expose float16's limits, and measure the errors of other runs against that."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from normviz.graph.index import Node
from normviz.measure.float16.record import TOLERANCE
from normviz.measure.inputs.samples import Sample, Sampler, has_nan
from normviz.measure.inputs.tables import telling_ids
from normviz.measure.inputs.time_steps import late_time_steps
from normviz.measure.inputs.variations import ALL_PADDING, LONG_SEQUENCES, SIZES_OF_1, USUAL, ZEROS, Variation
from normviz.measure.locating.links import own_links
from normviz.measure.locating.locator import Disagreement, Locator, Origin
from normviz.measure.metrics import Difference, difference, mismatched
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.runtime import Feeds, RunError

_DRAWS = 8
"""How many samples with sizes of 1 are drawn for a model that has branches."""
_NONE = Difference("", 0, 0, 0, (), 0)
_FAR_ON_LONG_SEQUENCES = 0.25
"""The error above which an origin is searched for although only long sequences are past the tolerance."""

Gaps = Mapping[Sample, Difference]
"""For each sample, the difference of the output that is furthest off."""


class Trials:
    """The outputs of the run `wide`, a model in float32, on inputs that are chosen to show what float16 gets wrong.

    With `repads`, inputs that are all the user's own are also tried with other padding.
    """

    def __init__(
        self, wide: ModelRun, sampler: Sampler, long: Variation = LONG_SEQUENCES, *, repads: bool = False
    ) -> None:
        wide.runtime.job.progress("Running the model in float32")
        ids = {} if sampler.is_given else telling_ids(wide.main, wide.subject.model.weights)
        variations = [*USUAL, *sampler.holding("special tokens and extreme rows", ids), SIZES_OF_1, ZEROS]
        variations += [ALL_PADDING, *late_time_steps(wide.main), long]
        if wide.subject.forks:  # One token may be all that reaches a decoder's branch, and is little to go by.
            variations += [replace(SIZES_OF_1, name=f"{SIZES_OF_1.name} again", draw=k) for k in range(1, _DRAWS)]
        with wide.session() as session:
            trials = sampler.trials(session.run, variations)
            trials += sampler.repadded(session.run, trials[0][0]) if repads and sampler.is_given else []
        # Generated inputs on which float32 gives NaN too are at fault themselves, if there are others.
        usable = [trial for trial in trials if sampler.is_given or not has_nan(trial[1])]
        self.expected = dict(usable or trials)
        self.samples = list(self.expected)
        self.has_nan = any(map(has_nan, self.expected.values()))

    def gaps_of(self, run: Callable[[Sample], Feeds], samples: Iterable[Sample] | None = None) -> Gaps:
        """Call `run` on each sample, or on those given, and return the difference of its worst output from float32.

        A run may fail, as when a size is worked out in float16. That counts as an infinite error.
        """
        found = {}
        for sample in self.samples if samples is None else samples:
            expected = self.expected[sample]
            try:
                actual = run(sample)
            except RunError as error:
                return {sample: mismatched(next(iter(expected), ""), f"is never reached ({error})")}
            gaps = (difference(name, array, actual.get(name), "float16") for name, array in expected.items())
            counting = (gap for gap in gaps if not sample.is_unusual or math.isinf(gap.error))
            found[sample] = max(counting, key=error_of, default=_NONE)
        return found


class TrialRunner(Trials):
    """Measures the errors of an audit's runs. `wide` is the model in float32, and `narrow` in float16."""

    def __init__(self, wide: ModelRun, narrow: ModelRun, sampler: Sampler) -> None:
        super().__init__(wide, sampler)
        self._wide, self._narrow = wide, narrow
        self._known: dict[frozenset[Node], Gaps] = {}

    @cached_property
    def for_ranges(self) -> list[Feeds]:
        """The inputs on which to measure the range of each tensor.

        Zeros make every variance look too small, so that sample is included only if float16 gives an error on it.
        """
        gaps = self.gaps_keeping(())
        return [each.feeds for each in self.samples if each.name != ZEROS.name or gaps.get(each, _NONE).error]

    def keeping(self, nodes: Collection[Node]) -> ModelRun:
        return replace(self._narrow, run=self._narrow.run.keeping(frozenset(nodes)))

    def gaps_keeping(self, nodes: Collection[Node]) -> Gaps:
        if (kept := frozenset(nodes)) not in self._known:
            self._known[kept] = self.gaps(self.keeping(kept))
        return self._known[kept]

    def error_keeping(self, nodes: Collection[Node]) -> float:
        return error_of(worst_of(self.gaps_keeping(nodes)))

    def gaps(self, model: ModelRun) -> Gaps:
        model.runtime.job.progress("Running the model in float16")
        with model.session() as session:
            return self.gaps_of(lambda sample: session.run(sample.feeds))

    def origin(self, model: ModelRun, gaps: Gaps) -> Origin | None:
        """Find the nodes at which the run `model` diverges from float32, or return None.

        Rounding is no excuse here, since it is what an audit is about. A slight excess on long sequences alone is not
        searched for: the search is slow, and the excess is rounding that has added up.
        """
        short = {sample: gap for sample, gap in gaps.items() if sample.name != LONG_SEQUENCES.name}
        if error_of(worst_of(short)) <= TOLERANCE and error_of(worst_of(gaps)) <= _FAR_ON_LONG_SEQUENCES:
            return None
        gaps = short if error_of(worst_of(short)) > TOLERANCE else gaps
        sample = max(gaps, key=lambda each: error_of(gaps[each]))
        expected = {gaps[sample].name: self.expected[sample][gaps[sample].name]}
        try:
            (actual,) = model.outputs([sample.feeds])
            disagreement = Disagreement(self._wide, model, sample.feeds, expected, actual, "float16", TOLERANCE)
            return Locator(disagreement, own_links(model.main), nudge=0).origin(is_certain=False)
        except RunError:
            return None


def worst_of(gaps: Gaps) -> Difference:
    return max(gaps.values(), key=error_of, default=_NONE)


def error_of(found: Difference) -> float:
    """The error that the audit compares with the tolerance.

    Integers that are off by more than one do not pass a comparison, however few they are, so their error is raised
    above the tolerance.
    """
    return (
        found.error if found.is_within(found.error) else max(found.error, min(found.relative_error, 1), 2 * TOLERANCE)
    )
