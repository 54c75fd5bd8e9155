"""Run two whole models on the same inputs, and judge each output."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from normviz.forms.rewriter import Rewriter
from normviz.graph.facts import FLOATS, OVERFLOWS_FLOAT16, type_name
from normviz.measure import branches, interface, origins, providers, runs
from normviz.measure.evidence import Evidence, Outcome, Output, Run
from normviz.measure.inputs.samples import Sample, Sampler, Trial
from normviz.measure.judging import Judge, output_of, worst
from normviz.measure.metrics import Difference, difference, mismatched
from normviz.measure.options import Options
from normviz.measure.precision import coarsest, precision_of, precisions
from normviz.measure.providers import CPU
from normviz.measure.runtime import Feeds, RunError, Runtime
from normviz.measure.session import Session, arithmetic_on
from normviz.measure.subject import Subject
from normviz.measure.variants.arithmetic import AS_DECLARED
from normviz.measure.variants.variant import Variant
from normviz.measure.witness import Variants, Witness
from normviz.recognize.meaning import Kind

_TIMING_SECONDS = 1.5
_FUSED_NORMS = {f"{a}{b}LayerNormalization" for a in ("", "Skip", "Embed") for b in ("", "Simplified")}
_NORM_OPS = _FUSED_NORMS | set(Kind) - {Kind.CLIP}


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

    def __post_init__(self) -> None:
        first, second = self.before.main, self.after.main
        self._sampler = Sampler(first, self.options, [second])
        self._precisions = precisions(first)
        if interface.is_conversion(first, second):
            for name in first.outputs:
                self._precisions[name] = self._precision_after_conversion(name)
        self._notes: list[str] = []
        self.samples: list[Sample] = []
        """They are found on the first provider, and serve all."""
        self.lightest: Sample
        """The first of those with the smallest outputs. A model of speech may make minutes of it from noise."""
        self._forced: list[Sample] = []

    def compare(self, subject: str) -> Evidence:
        results = runs.on_each_provider(self.runtime, self.options, self._measure)
        precision = coarsest(["float32", *self._precisions.values()])
        notes = [
            *providers.environment_notes(self.runtime),
            *runs.notes_on(results, self.after if self.after.has_16_bits else self.before, self.options),
            *runs.notes_on(results, self.before, self.options),
            *self._notes_on_models(),
            *self._sampler.notes,
            *self._notes,
        ]
        return Evidence(
            subject,
            precision,
            self.options.tolerance_for(precision),
            dict(self.samples[0].inputs),
            results,
            self.runtime.about["version"],
            tuple(dict.fromkeys(notes)),
            tuple(sample.name for sample in (*self.samples, *self._forced)),
            fingerprint=self._sampler.fingerprint,
            makes_runnable=bool(self.before.stand_ins) and not self.after.stand_ins,
        )

    def _precision_after_conversion(self, name: str) -> str:
        """The second model's inner types count only if its interface says that it is of another type."""
        own, second = self._precisions[name], self.after.main
        types = [second.fact(each).dtype for each in (*second.inputs, name) if second.fact(each).dtype in FLOATS]
        return own if own == "exact" else coarsest([own, *map(precision_of, types)])

    def _measure(self, provider: str) -> tuple[Run, Feeds]:
        self.runtime.job.progress(f"Running the original on {providers.label(provider)}")
        trials = self._run_original(provider)
        self.runtime.job.progress(f"Running the changed model on {providers.label(provider)}")
        try:
            with self._session(self.after, provider) as session:
                results = [session.run(sample.feeds) for sample in self.samples]
            self._require_file_runs(provider)
            forced_trials, forced_results = self._run_branches(provider)
        except RunError as error:
            return Run(provider, failure=str(error)), {}
        outputs = self._judge([*trials, *forced_trials], [*results, *forced_results])
        self._notes += self._notes_on_nans(trials, results)
        self.lightest = min(trials, key=lambda trial: sum(array.size for array in trial[1].values()))[0]
        differing = {output.sample for output in outputs if output.outcome == Outcome.DIFFERENT}
        telling = next((sample for sample in self.samples if sample.name in differing), self.lightest)
        run = Run(provider, outputs=outputs, drift=self._drift(provider, telling))
        if self.options.speed:
            norms = {node.name for finding in self.rewriter.findings for node in finding.nodes} | _NORM_OPS
            sides = self.before, self.after
            run = runs.with_speed(self.runtime, run, sides, self.samples[0].feeds, _TIMING_SECONDS, norms)
        return run, results[0]

    def _session(self, subject: Subject, provider: str) -> Session:
        return Session.of(self.runtime, subject, arithmetic_on(provider, subject), provider)

    def _run_original(self, provider: str) -> list[Trial]:
        session, is_open = self._session(self.before, provider), False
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

    def _require_file_runs(self, provider: str) -> None:
        """Under true rounding it is a variant that runs. The file must too, if the original's does."""
        if arithmetic_on(provider, self.after) is AS_DECLARED:
            return
        results = []
        for side in (self.before, self.after):
            try:
                with Session.of(self.runtime, side, AS_DECLARED) as session:
                    results.append(session.run(self.samples[0].feeds))
            except RunError:
                if results:
                    raise
                return
        gap = max(
            (difference(name, array, results[1].get(name)).error for name, array in results[0].items()), default=0
        )
        self._notes.append(f"As the CPU provider runs the two files, without that rounding, Δ is {gap:.1e}.")

    def _run_branches(self, provider: str) -> tuple[list[Trial], list[Feeds]]:
        """With the user's inputs, the question is about the branches that these take."""
        samples, notes = branches.forced_samples(self.before, self.after, self.samples[0])
        if self._sampler.is_given or not samples:
            self._notes += ["Only the branches that your inputs take have run."] if samples else notes
            return [], []
        with branches.steerable(self.runtime, self.before, provider) as session:
            trials = list(branches.trials(session, samples))
        self._forced = [sample for sample, _ in trials]
        self._notes += notes
        self._notes += [
            f"The original fails when forced into {each.name}." for each in samples if each not in self._forced
        ]
        with branches.steerable(self.runtime, self.after, provider) as session:
            return trials, [session.run(sample.feeds) for sample in self._forced]

    def _judge(self, trials: Sequence[Trial], results: Sequence[Feeds]) -> tuple[Output, ...]:
        variants = Variants(self.runtime, self.rewriter, self.before)
        changed, main = interface.mismatches(self.before.main, self.after.main), self.before.main
        judged: dict[str, list[Output]] = defaultdict(list)
        for (sample, before), after in zip(trials, results, strict=True):
            witness = Witness(variants, sample.feeds)
            for part in {**before, **after}:
                name = part if part in main.returned else _output_of_part(part, main.outputs)
                precision = self._precisions[name]
                if how := changed.get(name) or self._other_type(name, before, after, part):
                    judged[part].append(output_of(mismatched(part, how), sample.name, precision, self.options))
                    continue
                judge = Judge(part, precision, self.options, main.fact(name).is_data, self.has_folds)
                judged[part].append(judge(sample.name, before.get(part), after.get(part), witness))
        return tuple(map(worst, judged.values()))

    def _other_type(self, name: str, before: Feeds, after: Feeds, part: str) -> str | None:
        """For an output whose type shows only when it is run."""
        is_known = all(side.main.fact(name).dtype for side in (self.before, self.after))
        if is_known or part not in before or part not in after:
            return None
        old, new = before[part].dtype, after[part].dtype
        may_differ = old.kind == new.kind == "U" or (old.kind == new.kind == "f" and self.after.has_16_bits)
        return None if old == new or may_differ else f"is of {new}, not {old}"

    def _drift(self, provider: str, sample: Sample) -> tuple[Difference, ...]:
        """In runs of its own, since a further output can change how the others are computed."""
        if not self.taps:
            return ()
        self.runtime.job.progress(f"Following the drift on {providers.label(provider)}")
        names, results = {f"normviz tap {k}": tap for k, tap in enumerate(self.taps)}, []
        for side in (self.before, self.after):
            places = {name: (side.main, tap) for name, tap in names.items()}
            variant = Variant(side, arithmetic_on(provider, side)).up_to(places)
            with Session.of_variant(self.runtime, side, variant, provider) as session:
                results.append(session.run(sample.feeds, sampled=names))
        return tuple(difference(self.taps[tap], results[0][name], results[1][name]) for name, tap in names.items())

    def _notes_on_models(self) -> Iterator[str]:
        if self.before.seeds or self.after.seeds:
            yield "The random ops were given the same seeds on both sides."
        first, second = self.before.main, self.after.main
        if interface.is_conversion(first, second):
            types = sorted({type_name(second.fact(name).dtype) for name in (*second.inputs, *second.outputs)})
            floats = " and ".join(name for name in types if "float" in name)
            yield f"The second model takes or gives {floats}, so the tolerance is that of the coarser of the two."

    def _notes_on_nans(self, trials: Sequence[Trial], results: Sequence[Feeds]) -> Iterator[str]:
        sides = {
            "The original": (self.before, [outputs for _, outputs in trials]),
            "The changed model": (self.after, results),
        }
        for who, (subject, outputs) in sides.items():
            feeds = [sample.feeds for sample, each in zip(self.samples, outputs, strict=True) if _needs_tracing(each)]
            with suppress(RunError):
                ranges = (
                    origins.watch(self.runtime, subject, arithmetic_on(CPU, subject), feeds[:1])[0] if feeds else {}
                )
                limit = OVERFLOWS_FLOAT16 if subject.has_16_bits else np.inf
                nan, infinity = origins.origin_of_nan(ranges), origins.origin_of_infinity(ranges, limit)
                if origin := nan or infinity:
                    where = origin.node or f"'{origin.place[1]}'"
                    yield f"{who} first gives {'NaN' if nan else 'infinity'} at {where}."


def _needs_tracing(outputs: Feeds) -> bool:
    """Some infinities may be a mask."""
    floats = [array for array in outputs.values() if array.dtype.kind == "f" and array.size]
    return any(np.isnan(array).any() or np.isinf(array).all() for array in floats)


def _output_of_part(part: str, outputs: Sequence[str]) -> str:
    """The parts of a sequence or map are called "name[key]"."""
    return max((name for name in outputs if part.startswith(f"{name}[")), key=len)
