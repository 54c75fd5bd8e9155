"""Run two whole models on the same inputs, and judge each output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from normviz.forms.rewriter import Rewriter
from normviz.graph.facts import type_name
from normviz.measure.comparing import each_provider as runs
from normviz.measure.comparing import interface
from normviz.measure.comparing.branches import Detours, run_other_branches
from normviz.measure.comparing.drift import Drift
from normviz.measure.comparing.evidence import Evidence, Outcome, Run
from normviz.measure.comparing.outputs import Outputs
from normviz.measure.comparing.rounding import Variants
from normviz.measure.inputs.samples import Sample, Trial
from normviz.measure.metrics import Difference, difference
from normviz.measure.options import TOLERANCES, Options
from normviz.measure.precision import coarsest, precisions
from normviz.measure.running import ranges as origins
from normviz.measure.running import starting as providers
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import Session, arithmetic_on, sampler_for
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import AS_DECLARED
from normviz.recognize.meaning import Kind

_TIMING_SECONDS = 1.5
_FUSED_NORMS = {f"{a}{b}LayerNormalization" for a in ("", "Skip", "Embed") for b in ("", "Simplified")}
_NORM_OPS = _FUSED_NORMS | {"GroupNorm", "SkipGroupNorm"} | set(Kind) - {Kind.CLIP, Kind.CONV}


@dataclass
class Pair:
    runtime: Runtime
    rewriter: Rewriter
    """Of the original."""
    before: Subject
    after: Subject
    options: Options
    taps: Mapping[str, str] = field(default_factory=dict)
    """Inner tensors to compare, and the fold that each is the output of."""
    has_folds: bool = False
    tapped: Subject | None = None
    """Stands for `after` where those are compared, if it has lost some of them."""

    def __post_init__(self) -> None:
        self._sampler = sampler_for(self.runtime, self.before, self.options, self.after)
        self._outputs = Outputs(self.before, self.after, self.options, has_folds=self.has_folds)
        self._precision = coarsest(["float32", *self._outputs.precisions.values()])
        self._notes: list[str] = []
        self.samples: list[Sample] = []
        """They are found on the first provider, and serve all."""
        self.lightest: Sample
        """The first of those with the smallest outputs. A model of speech may make minutes of it from noise."""
        self._forced: list[Sample] = []

    def compare(self, subject: str) -> Evidence:
        results = runs.on_each_provider(self.runtime, self.options, self._measure)
        notes = [
            *providers.environment_notes(self.runtime),
            *runs.notes_on(results, self.before, self.after, self.options),
            *self._notes_on_models(),
            *self._sampler.notes,
            *self._notes,
        ]
        return Evidence(
            subject,
            self._precision,
            self.options.tolerance_for(self._precision),
            dict(self.samples[0].inputs),
            results,
            self.runtime.about["version"],
            tuple(dict.fromkeys(notes)),
            tuple(sample.name for sample in (*self.samples, *self._forced)),
            fingerprint=self._sampler.fingerprint,
            makes_runnable=bool(self.before.stand_ins) and not self.after.stand_ins,
            is_for_cuda=bool(self.after.cuda_only),
        )

    def inner_differences(self, run: Run, counterparts: Mapping[str, str]) -> tuple[Difference, ...]:
        """Once the outputs are compared: of these tensors of the original, against those of the changed model."""
        return self._drift(run, {name: name for name in counterparts}, counterparts).measure()

    def _measure(self, provider: str) -> tuple[Run, Feeds]:
        self.runtime.job.progress(f"Running the original on {providers.label(provider)}")
        trials = self._run_original(provider)
        self.runtime.job.progress(f"Running the changed model on {providers.label(provider)}")
        try:
            with Session.on(self.runtime, self.after, provider) as session:
                results = [session.run(sample.feeds) for sample in self.samples]
            unrounded = self._as_the_cpu_runs_them(provider)
            detours = self._run_branches(provider)
        except RunError as error:
            return Run(provider, failure=str(error)), {}
        variants = Variants(self.runtime, self.rewriter, self.before)
        outputs = self._outputs.judge([*trials, *detours.trials], [*results, *detours.results], variants)
        self._notes += [*self._notes_on_nans(trials, results), *detours.notes]
        self._forced = [sample for sample, _ in detours.trials]
        self.lightest = min(trials, key=lambda trial: sum(array.size for array in trial[1].values()))[0]
        run = self._with_drift(replace(runs.run_of(provider, self.after), outputs=outputs, unrounded=unrounded))
        if self.options.speed:
            norms = {node.name for finding in self.rewriter.chains for node in finding.nodes} | _NORM_OPS
            sides = self.before, self.after
            run = runs.with_speed(self.runtime, run, sides, self.samples[0].feeds, _TIMING_SECONDS, norms)
        return run, results[0]

    def _run_original(self, provider: str) -> list[Trial]:
        session, is_open = Session.on(self.runtime, self.before, provider), False
        try:
            with session:
                is_open = True
                if self.samples:
                    return [(sample, session.run(sample.feeds)) for sample in self.samples]
                trials = self._sampler.trials(session.run, varied=True)
        except RunError as error:
            if is_open:
                raise
            raise RunError(f"ONNX Runtime cannot load {self.before.model.name}: {error}.") from None
        self.samples = [sample for sample, _ in trials]
        return trials

    def _as_the_cpu_runs_them(self, provider: str) -> float | None:
        """Δ without true rounding. With it a variant runs; the changed file must too, if the original does."""
        if not arithmetic_on(provider, self.after).width or self.after.cuda_only:
            return None
        before, after = (Session.of(self.runtime, side, AS_DECLARED) for side in (self.before, self.after))
        expected = None
        try:
            with before:
                expected = before.run(self.samples[0].feeds)
            with after:
                actual = after.run(self.samples[0].feeds)
        except RunError as error:
            if expected is not None and not interface.is_conversion(self.before.main, self.after.main):
                raise
            self._notes.append(f"The CPU provider runs one of the files only in that way: {error}.")
            return None
        gaps = (difference(name, array, actual.get(name), "float16").error for name, array in expected.items())
        return max(gaps, default=0)

    def _run_branches(self, provider: str) -> Detours:
        """With the user's inputs, the question is about the branches that these take."""
        if self._sampler.is_given:
            return Detours([], [], ["Only the branches that your inputs take ran."] if self.before.forks else [])
        return run_other_branches(self.runtime, self.before, self.after, self.samples[0], provider)

    def _with_drift(self, run: Run) -> Run:
        if not self.taps:
            return run
        try:
            drift = self._drift(run, self.taps, {})
            run = replace(run, drift=drift.measure())
            if run.rests_on_folds:
                tolerance = self.options.tolerance_for(self._precision)
                return replace(run, parting=drift.first_unexplained(run.drift, tolerance))
        except RunError as error:
            self._notes.append(f"The drift could not be measured: {error}.")
        return run

    def _drift(self, run: Run, taps: Mapping[str, str], counterparts: Mapping[str, str]) -> Drift:
        """On a sample where the outputs differ, if there is one."""
        self.runtime.job.progress(f"Following the drift on {providers.label(run.provider)}")
        differing = {output.sample for output in run.outputs if output.outcome == Outcome.DIFFERENT}
        sample = next((each for each in self.samples if each.name in differing), self.lightest)
        after = self.tapped or self.after
        return Drift(self.runtime, self.before, after, taps, sample.feeds, run.provider, self._precision, counterparts)

    def _notes_on_models(self) -> Iterator[str]:
        if self.before.seeds or self.after.seeds:
            yield "The random ops were given the same seeds on both sides."
        first, second = self.before.main, self.after.main
        own, other = (coarsest(each.values()) for each in (self._outputs.precisions, precisions(second)))
        if self.options.tolerance is None and TOLERANCES[other] > max(TOLERANCES[own], TOLERANCES["float32"]):
            yield (
                f"The second model computes more coarsely ({other}), which does not loosen the tolerance. "
                f"To hold it to what is usual for that, give a tolerance of {TOLERANCES[other]:g}."
            )
        if further := [name for name in second.outputs if name not in first.outputs]:
            yield f"Not compared, since only the second model gives them: {', '.join(further)}."
        for name, old, new in interface.narrowed_inputs(first, second):
            yield f"The second model takes '{name}' only as {new}, not as {old}, so no other size was tried."
        if interface.is_conversion(first, second):
            types = sorted({type_name(second.fact(name).dtype) for name in (*second.inputs, *second.outputs)})
            floats = " and ".join(name for name in types if "float" in name)
            yield f"The second model takes or gives {floats}, so the tolerance is that of the coarser of the two."

    def _notes_on_nans(self, trials: Sequence[Trial], results: Sequence[Feeds]) -> Iterator[str]:
        sides = ("The original", self.before, [each for _, each in trials]), ("The change", self.after, results)
        for who, subject, outputs in sides:
            feeds = (
                sample.feeds for sample, each in zip(self.samples, outputs, strict=True) if origins.is_spoilt(each)
            )
            if (first := next(feeds, None)) is not None and (origin := origins.describe(self.runtime, subject, first)):
                yield f"{who} first gives {origin}."
