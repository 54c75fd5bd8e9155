"""Run two whole models on the same inputs, in each way that users may run them, and judge each output."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from normviz.graph.facts import type_name
from normviz.measure.comparing import each_provider, interface
from normviz.measure.comparing.branches import BranchResults, run_other_branches
from normviz.measure.comparing.default_session import in_default_sessions
from normviz.measure.comparing.evidence import DefaultSession, Evidence, OnProvider, Outcome, Output
from normviz.measure.comparing.judging import ComparisonKind
from normviz.measure.comparing.outputs import Outputs
from normviz.measure.comparing.rounding import Rounding
from normviz.measure.inputs.samples import Sample, Trial, sampler_for
from normviz.measure.inputs.variations import USUAL, Variation
from normviz.measure.locating.locator import Disagreement
from normviz.measure.options import TOLERANCES, Options
from normviz.measure.precision import coarsest, precisions
from normviz.measure.running import ranges, starting
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.run import IN_FLOAT32, Run
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.subject import Subject
from normviz.providers import catalogue
from normviz.providers.catalogue import CPU, label
from normviz.rewrite.finding import Finding

_TIMING_SECONDS = 1.5
_FUSED_NORMS = {f"{a}{b}LayerNormalization" for a in ("", "Skip", "Embed") for b in ("", "Simplified")}
_NATIVE_NORMS = {f"{kind}Normalization" for kind in ("Group", "Instance", "RMS", "Lp")}
_NORM_OPS = {*_FUSED_NORMS, *_NATIVE_NORMS, "GroupNorm", "SkipGroupNorm", "LRN"}


@dataclass
class Pair:
    """Compares two whole models, `before` and `after` a change, on each provider."""

    runtime: Runtime
    before: Subject
    after: Subject
    chains: Collection[Finding]
    """The chains of the original model."""
    options: Options
    kind: ComparisonKind = ComparisonKind.FILES

    def __post_init__(self) -> None:
        self.sampler = sampler_for(self.runtime, self.before, self.options, self.after)
        ends = {(finding.scope, finding.end.output) for finding in self.chains}
        self._rounding = Rounding(self.sides_on(CPU)[0], ends)
        self._outputs = Outputs(self.before.main, self.after.main, self._rounding, self.options, self.kind)
        self.precision = self._outputs.precision
        self.variations: Sequence[Variation] = USUAL
        self.is_repadded = False
        """Whether the first sample is also tried with its masks padded in each way, even if the user gave it."""
        self._notes: list[str] = []
        self.samples: list[Sample] = []
        """The sets of inputs. They are found on the first provider, and reused on the others."""
        self.lightest: Sample
        """The first of the samples with the smallest outputs. A speech model may make minutes of audio from noise."""
        self.forced: list[Sample] = []
        """The further samples that send an If down its other branch."""
        self._outputs_on_cpu: dict[Subject, list[Feeds]] = {}

    def sides_on(self, provider: str) -> tuple[ModelRun, ModelRun]:
        return each_provider.exact_runs(self.runtime, provider, self.before, self.after)

    def compare(self, subject: str) -> Evidence:
        results = each_provider.on_each_provider(self.runtime, self.options, self._measure)
        notes = [
            *starting.environment_notes(self.runtime),
            *each_provider.notes_on(results, self.before, self.after, self.options),
            *self._notes_on_models(),
            *self.sampler.notes,
            *self._notes,
        ]
        return Evidence(
            subject,
            self.precision,
            self.options.tolerance_for(self.precision),
            dict(self.samples[0].inputs),
            results,
            self.runtime.about["version"],
            tuple(dict.fromkeys(notes)),
            tuple(sample.name for sample in (*self.samples, *self.forced)),
            fingerprint=self.sampler.fingerprint,
            makes_runnable=bool(self.before.stand_ins) and not self.after.stand_ins,
            written_for=next(iter(self.after.owners.values()), ""),
            usual_tolerance=self._usual_tolerance(),
        )

    def _usual_tolerance(self) -> float | None:
        """The tolerance of a second model that computes more coarsely. It is only suggested, and never applied."""
        usual = TOLERANCES[coarsest(precisions(self.after.main).values())]
        return usual if self.options.tolerance is None and usual > TOLERANCES[self.precision] else None

    def telling_sample(self, result: OnProvider) -> Sample:
        """A sample on which the outputs differ, or else the one with the smallest outputs."""
        differing = {output.sample for output in result.deciding if output.outcome == Outcome.DIFFERENT}
        return next((each for each in self.samples if each.name in differing), self.lightest)

    def disagreement(self, result: OnProvider, outcome: Outcome) -> Disagreement | None:
        """The two runs and the sample in which some outputs have this outcome, for the `Locator`, or None.

        Samples that force a branch are not considered.
        """
        before, after = self.sides_on(result.provider)
        if not (outputs := self._with_outcome(result.outputs, outcome)) and result.default:
            outputs, default = self._with_outcome(result.default.outputs, outcome), Run.default(result.provider)
            after, before = (
                replace(after, run=default),
                replace(before, run=default) if result.default.spoilt else before,
            )
        if not outputs:
            return None
        sample = min(
            (each for each in self.samples if each.name in {x.sample for x in outputs}),
            key=lambda each: each is not self.lightest,
        )
        (expected,), (actual,) = self._outputs_of(before, [sample]), self._outputs_of(after, [sample])
        differing = {each.name: expected[each.name] for each in outputs if each.name in expected}
        return Disagreement(
            before, after, sample.feeds, differing, actual, self.precision, min(each.tolerance for each in outputs)
        )

    def _with_outcome(self, outputs: Sequence[Output], outcome: Outcome) -> list[Output]:
        names = {sample.name for sample in self.samples}
        return [each for each in outputs if each.outcome == outcome and each.sample in names]

    def _measure(self, provider: str) -> OnProvider:
        before, after = self.sides_on(provider)
        self.runtime.job.progress(f"Running the original on {label(provider)}")
        trials = self._run_original(before)
        usual = (trial for trial in trials if not trial[0].is_unusual)
        self.lightest = min(usual, key=lambda trial: sum(array.size for array in trial[1].values()))[0]
        self.runtime.job.progress(f"Running the changed model on {label(provider)}")
        try:
            is_itself = after == before and provider == CPU  # There two runs give identical outputs.
            results = [outputs for _, outputs in trials] if is_itself else self._run_change(after)
            detours = self._run_branches(before, after)
        except RunError as error:
            return OnProvider(provider, failure=str(error))
        if provider == CPU:
            self._outputs_on_cpu = {self.before: [outputs for _, outputs in trials], self.after: results}
            self._rounding.remember([*trials, *detours.trials])
        self._notes += [*self._notes_on_nans(trials, results), *detours.notes]
        self.forced = [sample for sample, _ in detours.trials]
        result = OnProvider(
            provider,
            is_stand_in=self.after.lacks_kernels_on(provider),
            outputs=self._outputs.judge([*trials, *detours.trials], [*results, *detours.results]),
            default=self._in_default_sessions(provider, trials, results),
            against_cpu=() if provider == CPU else self._against_cpu(results),
        )
        if not self.options.speed:
            return result
        norms = {node.name for finding in self.chains for node in finding.norm_nodes} | _NORM_OPS
        sides = self.before, self.after
        return each_provider.with_speed(self.runtime, result, sides, self.samples[0].feeds, _TIMING_SECONDS, norms)

    def _run_original(self, model: ModelRun) -> list[Trial]:
        session, is_open = model.session(), False
        try:
            with session:
                is_open = True
                if self.samples:
                    return [(sample, session.run(sample.feeds)) for sample in self.samples]
                trials = self.sampler.trials(session.run, self.variations)
                if self.is_repadded:
                    trials += self.sampler.repadded(session.run, trials[0][0])
        except RunError as error:
            if is_open:
                raise
            raise RunError(
                f"ONNX Runtime cannot load {self.before.model.name} on {label(model.run.provider)}: {error}."
            ) from None
        self.samples = [sample for sample, _ in trials]
        return trials

    def _run_change(self, model: ModelRun) -> list[Feeds]:
        results: list[Feeds] = []
        if self.after.lacks_kernels_on(model.run.provider) and not self.before.lacks_kernels_on(model.run.provider):
            model.require_inferable()
        with model.session() as session:
            for sample in self.samples:
                try:
                    results.append(session.run(sample.feeds))
                except RunError as error:
                    raise RunError(f"the changed model fails on {sample.name}: {error}") from None
        return results

    def _run_branches(self, before: ModelRun, after: ModelRun) -> BranchResults:
        """Run the branches that the first sample does not take, unless the user has given all inputs.

        With the user's inputs, only the branches that these take matter.
        """
        if self.sampler.is_given:
            return BranchResults([], [], ["Only the branches that your inputs take ran."] if self.before.forks else [])
        return run_other_branches(before, after, self.samples[0])

    def _in_default_sessions(
        self, provider: str, trials: Sequence[Trial], results: Sequence[Feeds]
    ) -> DefaultSession | None:
        """Run and judge the changed model in a default session on the provider.

        Unusual inputs on which the original gives NaN or infinity are left out, although such a session may hide that.
        """
        kept = [
            k for k, (sample, outputs) in enumerate(trials) if not (sample.is_unusual and ranges.is_spoilt(outputs))
        ]
        samples, exact = [trials[k][0] for k in kept], ([trials[k][1] for k in kept], [results[k] for k in kept])
        least = catalogue.provider(provider).default_precision
        outputs = self._outputs
        if self.before.has_16_bits:  # The rounded original may overflow, and then a nudge would show nothing.
            unrounded = self._rounding.in_run(IN_FLOAT32)
            outputs = Outputs(self.before.main, self.after.main, unrounded, self.options, self.kind)

        def judge(expected: Sequence[Feeds], actual: Sequence[Feeds]) -> tuple[Output, ...]:
            return outputs.judge(list(zip(samples, expected, strict=True)), actual, least)

        return in_default_sessions(self.sides_on(provider), [sample.feeds for sample in samples], exact, judge)

    def _against_cpu(self, results: Sequence[Feeds]) -> tuple[Output, ...]:
        usual = [k for k, sample in enumerate(self.samples[: len(self._on_cpu)]) if not sample.is_unusual]
        return self._outputs.judge([(self.samples[k], self._on_cpu[k]) for k in usual], [results[k] for k in usual])

    def _outputs_of(self, model: ModelRun, samples: Sequence[Sample]) -> list[Feeds]:
        if model in self.sides_on(CPU) and (known := self._outputs_on_cpu.get(model.subject)):
            return [known[self.samples.index(sample)] for sample in samples]
        return model.outputs(sample.feeds for sample in samples)

    @cached_property
    def _on_cpu(self) -> list[Feeds]:
        """The outputs of the changed model on the CPU, which is run for this if it is not among the providers."""
        try:
            return self._outputs_of(self.sides_on(CPU)[1], self.samples)
        except RunError as error:
            self._notes.append(f"No provider could be compared with the CPU, which does not run the model: {error}.")
            return []

    def _notes_on_models(self) -> Iterator[str]:
        if self.before.seeds or self.after.seeds:
            yield "The random ops gave the same numbers on both sides."
        first, second = self.before.main, self.after.main
        if further := [name for name in second.outputs if name not in first.outputs]:
            yield f"Not compared, since only the second model gives them: {', '.join(further)}."
        if interface.is_conversion(first, second):
            types = sorted({type_name(second.fact(name).dtype) for name in (*second.inputs, *second.outputs)})
            floats = " and ".join(name for name in types if "float" in name)
            yield f"The second model takes or gives {floats}, so the tolerance is that of the coarser of the two."

    def _notes_on_nans(self, trials: Sequence[Trial], results: Sequence[Feeds]) -> Iterator[str]:
        outputs = [each for _, each in trials], results
        for who, model, own in zip(("The original", "The change"), self.sides_on(CPU), outputs, strict=True):
            samples = (sample for sample, each in zip(self.samples, own, strict=True) if ranges.is_spoilt(each))
            first = next((sample for sample in samples if not sample.is_unusual), None)
            if first and (origin := ranges.first_not_finite(model, first.feeds)):
                yield f"{who} first gives {origin}."
