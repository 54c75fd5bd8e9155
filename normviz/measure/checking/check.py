"""Compare each way of running a model with the unoptimized CPU, and that with the tensors that the user expects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from normviz.errors import NormvizError
from normviz.measure.checking.against_expected import AgainstExpected
from normviz.measure.checking.cures import Cures
from normviz.measure.checking.record import CheckedRun, CheckOrigin, CheckRecord
from normviz.measure.comparing.evidence import Outcome, Output
from normviz.measure.comparing.folds import folded
from normviz.measure.comparing.judging import NUDGES, ComparisonKind
from normviz.measure.comparing.outputs import Outputs
from normviz.measure.comparing.rounding import Rounding
from normviz.measure.inputs.given import named_arrays
from normviz.measure.inputs.samples import Trial, sampler_for
from normviz.measure.inputs.variations import USUAL
from normviz.measure.locating.links import Links, own_links
from normviz.measure.locating.locator import Disagreement, Locator, inherited_errors
from normviz.measure.locating.matches import Matches, Offers
from normviz.measure.locating.substitution import Recorded
from normviz.measure.options import Inputs, Options
from normviz.measure.precision import coarsest
from normviz.measure.running import starting
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.run import IN_FLOAT32, Run
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.subject import Subject
from normviz.providers import catalogue
from normviz.providers.catalogue import CPU, label
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter

_SUMS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "ReduceMean", "ReduceSum", "Softmax"}
"""The ops whose results are nudged, like those of norms, since another provider adds their terms in another order."""


class Checker:
    """Runs one check of the model with the accepted forms."""

    def __init__(
        self, runtime: Runtime, rewriter: Rewriter, accepted: Mapping[str, Form], offers: Offers, options: Options
    ) -> None:
        self._runtime, self._options = runtime, options
        model = folded(rewriter, accepted.values(), Subject(rewriter.model, rewriter.main))
        self._matches = Matches(rewriter, model.main, accepted, offers)
        self._cures = Cures(rewriter, self._matches)
        ends = (nodes[-1] for nodes in self._matches.nodes.values() if nodes[-1].scope is model.main)
        self._nudged = {node.output for node in (*ends, *(node for node in model.main.nodes if node.op in _SUMS))}
        self._reference = ModelRun(runtime, model, IN_FLOAT32 if model.has_16_bits else Run())
        self._sampler = sampler_for(runtime, model, options)
        self._notes: list[str] = []
        self._doubts: list[str] = []

    def check(self, subject: str, expected: Inputs | None) -> CheckRecord:
        providers, main = starting.chosen_providers(self._options, self._runtime), self._reference.main
        recorded = named_arrays(expected, "output", main.outputs)
        if expected is not None and not self._sampler.is_given:
            names = ", ".join(map(repr, main.required))
            raise NormvizError(
                f"Expected tensors need the inputs that gave them. Give all of them ({names}) with inputs= or --inputs."
            )
        self._runtime.job.progress("Running the model on the CPU")
        with self._reference.session() as session:
            trials = self._sampler.trials(session.run, [each for each in USUAL if not each.is_unusual])
        outputs = self._outputs_of(self._reference, trials)
        runs = [self._against_expected(trials, recorded)] if expected is not None else []
        runs += [run for provider in providers for run in self._on(provider, trials, outputs)]
        if self._reference.subject.forks:
            self._notes.append("Only the branches that these inputs take ran.")
        record = CheckRecord(
            subject,
            tuple(runs),
            self._options.tolerance_for(outputs.precision),
            dict(trials[0][0].inputs),
            tuple(sample.name for sample, _ in trials),
            self._runtime.about["version"],
            (*starting.environment_notes(self._runtime), *self._sampler.notes, *self._notes),
            tuple(self._doubts),
        )
        return self._with_gaps(record, trials[0][0].feeds, outputs.precision) if self._options.drift else record

    def _outputs_of(self, model: ModelRun, trials: Sequence[Trial]) -> Outputs:
        rounding = Rounding(model, {(model.main, name) for name in self._nudged})
        rounding.remember(trials)
        return Outputs(model.main, model.main, rounding, self._options, ComparisonKind.RUNS)

    def _on(self, provider: str, trials: Sequence[Trial], outputs: Outputs) -> Iterator[CheckedRun]:
        """Check the model on one provider, with optimizations off and in a default session.

        If the provider is wrong with optimizations off, its default session needs no search for an origin of its own.
        """
        subject, is_explained = self._reference.subject, False
        if subject.lacks_kernels_on(provider):
            owner = label(next(iter(subject.owners.values())))
            self._notes.append(
                f"Only {owner} runs some of the model's ops. On {label(provider)} plain ops stood in for them."
            )
        runs = [Run.exact(provider, subject), *([] if subject.lacks_kernels_on(provider) else [Run.default(provider)])]
        for run in (run for run in runs if run != self._reference.run):
            self._runtime.job.progress(f"Running the model on {run}")
            found = CheckedRun(str(run), provider, run.is_optimized)
            try:
                found = self._judged(
                    found, replace(self._reference, run=run), trials, outputs, is_explained=is_explained
                )
            except starting.UnavailableError as error:
                why = starting.why_unavailable(error, provider, self._options)
                yield CheckedRun(label(provider), provider, unavailable=why, is_named=bool(self._options.providers))
                return
            is_explained = found.verdict == "different" and not run.arithmetic.width
            yield found

    def _judged(
        self, found: CheckedRun, model: ModelRun, trials: Sequence[Trial], outputs: Outputs, *, is_explained: bool
    ) -> CheckedRun:
        least = catalogue.provider(found.provider).default_precision if found.is_optimized else "float32"
        try:
            results = model.outputs(sample.feeds for sample, _ in trials)
            found = replace(found, outputs=outputs.judge(trials, results, least))
        except RunError as error:
            found, results = replace(found, failure=str(error)), [{} for _ in trials]
        apart = _apart(found.outputs)
        if is_explained or not (apart or found.failure):
            return found
        number = _number_of(apart, trials)
        (sample, right), precision = trials[number], coarsest([outputs.precision, least])
        differing = {each.name: right[each.name] for each in apart if each.name in right} or right
        tolerance = self._options.tolerance_for(precision)
        disagreement = Disagreement(
            self._reference, model, sample.feeds, differing, results[number], precision, tolerance
        )
        found = self._located(found, disagreement, own_links(model.main))

        def is_wrong(other: ModelRun) -> bool:
            judged = outputs.judge([trials[number]], other.outputs([sample.feeds]), least)
            return any(each.outcome == Outcome.DIFFERENT for each in judged)

        return self._cures.added_to(found, model, is_wrong, tolerance) if found.verdict == "different" else found

    def _located(self, found: CheckedRun, disagreement: Disagreement, links: Links) -> CheckedRun:
        is_coarse = disagreement.precision in ("float16", "bfloat16")
        # A 16-bit model's reference runs in float32, so 16-bit rounding that a node magnifies is not excused.
        nudge = NUDGES["float32" if self._reference.subject.has_16_bits else disagreement.precision]
        locator = Locator(disagreement, links, nudge)
        if origin := locator.origin(is_certain=found.verdict == "different"):
            origin = replace(origin, match=self._matches.id_of(*origin.part.nodes))
            return replace(found, origin=CheckOrigin(**vars(origin)))
        return replace(found, is_right_by_nodes=locator.is_complete and not is_coarse and not found.is_against_expected)

    def _against_expected(self, trials: Sequence[Trial], recorded: Sequence[Mapping[str, ArrayLike]]) -> CheckedRun:
        held = AgainstExpected(self._reference, trials, recorded, self._outputs_of)
        found = CheckedRun("CPU against the expected tensors", CPU, is_against_expected=True, outputs=held.deciding)
        self._notes += held.notes()
        self._doubts += held.doubts() if found.verdict == "same" else []
        if not (apart := _apart(held.deciding)):
            return found
        number, precision = _number_of(apart, trials), coarsest(each.precision for each in apart)
        arrays, keys = held.trusted(number, precision), held.wanted[number].keys
        differing = {each.name: arrays[each.name] for each in apart if each.name in arrays}
        if arrays.keys() == differing.keys() and all(each.mismatch or each.nans_before for each in apart):
            return found  # The saved tensor itself may be wrong, and no other saved tensor can show that.
        feeds, tolerance = trials[number][0].feeds, self._options.tolerance_for(precision)
        disagreement = Disagreement(
            Recorded(arrays), self._reference, feeds, differing, held.results[number], precision, tolerance
        )
        found = self._located(found, disagreement, {name: name for name in arrays})
        return replace(found, origin=found.origin and replace(found.origin, saved_as=keys[found.origin.tensor]))

    def _with_gaps(self, record: CheckRecord, feeds: Feeds, precision: str) -> CheckRecord:
        """Add each tensor's error against the CPU, for the run without optimizations whose outputs are furthest off."""
        runs = [run for run in record.runs if run.outputs and not run.is_optimized and not run.is_against_expected]
        if not (worst := max(runs, key=lambda run: max(each.error for each in run.outputs), default=None)):
            return record
        self._runtime.job.progress(f"Measuring the gap at each tensor on {label(worst.provider)}")
        model = replace(self._reference, run=Run.exact(worst.provider, self._reference.subject))
        links = {name: name for name in own_links(model.main) if model.main.fact(name).is_data}
        try:
            gaps = inherited_errors(self._reference, model, links, feeds, precision)
        except RunError as error:
            return replace(record, notes=(*record.notes, f"The gap at each tensor could not be measured: {error}."))
        return replace(record, gaps={name: each.error for name, each in gaps.items()}, gaps_on=worst.name)


def _apart(outputs: Sequence[Output]) -> list[Output]:
    """The outputs that differ, or else those that magnify rounding."""
    differing = [each for each in outputs if each.outcome == Outcome.DIFFERENT]
    return differing or [each for each in outputs if each.outcome == Outcome.MAGNIFIED]


def _number_of(outputs: Sequence[Output], trials: Sequence[Trial]) -> int:
    """The index of the first sample on which any of the outputs was worst."""
    return next((k for k, (sample, _) in enumerate(trials) if any(each.sample == sample.name for each in outputs)), 0)
