"""Build the float16 model for any choice of remedies, and compare it with the original in float32."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from normviz.errors import NormvizError
from normviz.files.weights import Array, size_of
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes import Built, Pass
from normviz.graph.passes.float16.constraints import HALF, SINGLE, convertible_among
from normviz.measure.comparing.rounding import Rounding
from normviz.measure.converting import contents
from normviz.measure.converting.outliers import Outliers
from normviz.measure.converting.ranged import RangedModel
from normviz.measure.converting.record import ConversionRecord, RunResult
from normviz.measure.converting.remedies import Located, passes_with
from normviz.measure.float16.trials import Gaps, Trials, error_of, worst_of
from normviz.measure.inputs.samples import Sample, sampler_for
from normviz.measure.inputs.tables import lookups
from normviz.measure.inputs.variations import LONG_SEQUENCES
from normviz.measure.metrics import Difference, mismatched
from normviz.measure.options import Options
from normviz.measure.precision import coarsest, precisions
from normviz.measure.running import ranges, starting
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.run import IN_FLOAT32, Run
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import TRUE_ROUNDING
from normviz.measure.running.variants.watched import TABLE, Range, Watched
from normviz.providers.catalogue import ANY_GPU, CPU, label
from normviz.rewrite.finding import Finding

Remedies = Mapping[Located, str]
"""The name of the remedy of each place that has one."""

ROUNDED = Run(TRUE_ROUNDING)

_FAR_WORSE = 4
"""A default session has a fault of its own if its error is this many times that of the run with true rounding."""
_LONG_SEQUENCES = replace(LONG_SEQUENCES, most_outputs=1 << 23)
"""The long sequences for a conversion, which are shorter than an audit's if the outputs are large.

That is safe because positions stay in float32 whatever length is tried.
"""


class Verifier:
    """Measures conversions of one model. `folded` is that model with its accepted folds, still in its own types.

    `norms` are the chains of the original that normalize.
    """

    def __init__(
        self, runtime: Runtime, folded: Built, norms: Sequence[Finding], options: Options, *, converts_interface: bool
    ) -> None:
        self.runtime, self.folded, self.norms = runtime, folded, norms
        self._options, self._converts_interface = options, converts_interface
        self.tolerance = options.tolerance_for(coarsest(["float16", *precisions(folded.source.main).values()]))
        if self.tolerance >= 1:
            raise NormvizError(f"A tolerance of {self.tolerance:g} would pass outputs of zeros. For 5%, give 0.05.")
        if not any(convertible_among(node.scope, (*node.inputs, *node.outputs)) for node in folded.source.main.walk()):
            raise NormvizError(f"{folded.source.model.name} has no float32 tensor, so there is nothing to convert.")
        self._providers = starting.chosen_providers(options, runtime)
        self._original = Subject(folded.source.model, folded.source.main)
        self._sampler = sampler_for(runtime, self._original, options)
        wide = ModelRun(runtime, self._original, IN_FLOAT32)
        self.trials = Trials(wide, self._sampler, _LONG_SEQUENCES, repads=True)
        rounding = Rounding(wide, {(each.scope, each.end.output) for each in norms})
        rounding.remember(self.trials.expected.items())
        self._outliers = Outliers(rounding, self.tolerance)
        self._rescaled: dict[Pass, Built] = {}
        self._telling_runs = [ROUNDED]
        self.worst_sample = self.trials.samples[0]
        """The sample that had the largest error in the last record."""

    def subject_of(self, loaded: LoadedModel) -> Subject:
        return self._original if loaded is self.folded.source else Subject(loaded.model, loaded.main, self._original)

    def converted(self, remedies: Remedies) -> Built:
        rescaling, narrowing = passes_with(remedies, converts_interface=self._converts_interface)
        if rescaling not in self._rescaled:
            self._rescaled = {rescaling: self.folded.then(rescaling)}
        return self._rescaled[rescaling].then(narrowing)

    def error(self, converted: Built, samples: Sequence[Sample]) -> float:
        """The largest error on these samples, with true float16 rounding and in any run that has fared far worse."""
        subject = self.subject_of(converted.loaded)
        return max(error_of(worst_of(self._gaps(subject, run, samples))) for run in self._telling_runs)

    def record(self, remedies: Remedies) -> ConversionRecord:
        """Run the converted model with true float16 rounding, and in a default session on each provider."""
        self.runtime.job.progress("Converting the model")
        self._outliers.errors.clear()
        converted = self.converted(remedies).loaded
        subject, source = self.subject_of(converted), self._original.model
        self.runtime.job.progress("Running the model in float16")
        rounded, watched = self._watched(subject)
        gaps, missed, notes = [(ROUNDED, rounded)], list[str](), [*starting.environment_notes(self.runtime)]
        for run in self._default_runs(subject, notes):
            self.runtime.job.progress(f"Running a default session on {label(run.provider)}")
            try:
                gaps.append((run, self._gaps(subject, run, self.trials.samples)))
            except starting.UnavailableError as error:
                missed += [str(error).rstrip(".")] if self._options.providers else []
        self._note_the_worst(gaps)
        peaks = RangedModel(converted, converted, watched).peaks_at_risk()
        peak_node = max(peaks, key=peaks.__getitem__, default="")
        return ConversionRecord(
            source.name,
            self.tolerance,
            tuple(_result(*each) for each in gaps),
            size_before=size_of(source.proto, source.weights),
            size=size_of(converted.model.proto, source.weights),
            share_in_float32=contents.share_in_float32(converted.model.proto),
            casts=contents.casts_in(converted.main),
            masks=contents.masks_in(self.folded.loaded),
            peak=peaks.get(peak_node, 0),
            peak_node=peak_node,
            remedies=dict(Counter(remedies.values())),
            tradeoffs=(),
            unstable=tuple(self._outliers.errors.values()),
            doubts=(*missed, *self._doubts(subject, watched)),
            is_given=self._sampler.is_given,
            inputs=dict(self.trials.samples[0].inputs),
            samples=tuple(dict.fromkeys(sample.name for sample in self.trials.samples)),
            notes=(*notes, *self._notes(converted), *self._sampler.notes),
            converts_interface=self._converts_interface,
            fragile_integers=str(next(_integers_in_float16(subject), "")),
        )

    def _note_the_worst(self, gaps: Sequence[tuple[Run, Gaps]]) -> None:
        """Remember the sample with the largest error, and the runs that `error` is to repeat.

        The first run, with true rounding, is always repeated. The default sessions round less, so one of them is
        repeated only if it fares far worse, or is the only run that fails.
        """
        (_, rounded), (run, worst) = gaps[0], max(gaps, key=lambda each: error_of(worst_of(each[1])))
        is_another_fault = error_of(worst_of(worst)) > _FAR_WORSE * error_of(worst_of(rounded))
        is_only_failure = error_of(worst_of(rounded)) <= self.tolerance < error_of(worst_of(worst))
        self._telling_runs = [ROUNDED, run] if is_another_fault or is_only_failure else [ROUNDED]
        self.worst_sample = _worst_sample(worst)

    def _gaps(self, subject: Subject, run: Run, samples: Sequence[Sample]) -> Gaps:
        try:
            with ModelRun(self.runtime, subject, run).session() as session:
                return self.trials.gaps_of(lambda each: self._steady(each, session.run(each.feeds)), samples)
        except RunError as error:
            return {samples[0]: _not_loaded(error)}

    def _watched(self, subject: Subject) -> tuple[Gaps, list[Range]]:
        """The errors with true float16 rounding, and the ranges that the float16 tensors have in those runs."""
        variant, tables = Watched(subject, ROUNDED, only=HALF), list[Array]()

        def run(sample: Sample) -> Feeds:
            outputs = session.run(sample.feeds)
            tables.append(outputs.pop(TABLE))
            return self._steady(sample, outputs)

        try:
            with Session(self.runtime, subject, ROUNDED, variant.whole()) as session:
                gaps = self.trials.gaps_of(run)
        except RunError as error:
            gaps = {self.trials.samples[0]: _not_loaded(error)}
        return gaps, list(variant.ranges(tables).values()) if len(tables) == len(self.trials.samples) else []

    def _steady(self, sample: Sample, outputs: Feeds) -> Feeds:
        """The outputs without the rare positions of generated tokens at which the original itself is unstable."""
        if self._sampler.is_given or sample.is_unusual or not any(lookups(self._original.main)):
            return outputs
        expected = self.trials.expected[sample]
        steady = {name: self._outliers.without(sample, name, expected[name], outputs.get(name)) for name in expected}
        return {name: array for name, array in steady.items() if array is not None}

    def _default_runs(self, subject: Subject, notes: list[str]) -> Iterator[Run]:
        """Yield the default session of each provider that has the model's kernels, and add a note on each other."""
        for provider in dict.fromkeys([CPU, *self._providers]):
            if provider == ANY_GPU and not self._options.providers:
                continue
            if subject.has_default_session_on(provider):
                yield Run.default(provider)
            elif provider == CPU:
                node = next(iter([*subject.stand_ins, *subject.owners]))
                notes.append(f"The CPU has no kernel for {node.proto.op_type}, so plain ops stood in for that there.")
                if not subject.stand_ins:
                    ModelRun(self.runtime, subject, Run()).require_inferable()

    def _notes(self, converted: LoadedModel) -> Iterator[str]:
        if unusual := dict.fromkeys(each.name for each in self.trials.samples if each.is_unusual):
            yield f"On these unusual inputs, only a NaN or an infinity counts as an error: {'; '.join(unusual)}."
        for name in converted.main.required if self._converts_interface else ():
            if converted.main.fact(name).dtype == SINGLE:
                yield f"The input '{name}' stays float32, since the model turns it into integers."

    def _doubts(self, subject: Subject, watched: Collection[Range]) -> Iterator[str]:
        outputs = [array for each in self.trials.expected.values() for array in each.values()]
        if not any(array.size and (array.dtype.kind != "f" or np.isfinite(array).any()) for array in outputs):
            yield "the original's outputs are empty or not finite on these inputs, and show nothing. Give real ones"
        idle = (node for node in ranges.unreached(subject, list(watched)) if node.result.dtype == HALF)
        if watched and (node := next(idle, None)):
            yield f"{node} computes in float16, and no input reached it. Keep it in float32, or add inputs that do"


def _integers_in_float16(subject: Subject) -> Iterator[Node]:
    """The nodes that work out an integer in float16, and may rely on a rounding that a default session leaves out."""
    own = (node for node in subject.main.walk() if node in subject.index_arithmetic and node.result.dtype == HALF)
    return (node for node in own if node.op in ("Log", "Div", "Mul", "Sqrt", "Pow"))


def _not_loaded(error: RunError) -> Difference:
    return replace(mismatched("", ""), mismatch=f"the model does not load ({error})")


def _worst_sample(gaps: Gaps) -> Sample:
    return max(gaps, key=lambda each: error_of(gaps[each]))


def _result(run: Run, gaps: Gaps) -> RunResult:
    sample = _worst_sample(gaps)
    worst = gaps[sample]
    return RunResult(str(run), error_of(worst), worst.name, sample.name, worst.mismatch)
