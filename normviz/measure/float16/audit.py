"""Run a model in float32 and with true float16 rounding, and gather what breaks and what fixes it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from onnx import TensorProto

from normviz.graph.index import Node
from normviz.measure.comparing.folds import folded
from normviz.measure.float16 import cautions, suspects
from normviz.measure.float16.diagnosis import Diagnosis
from normviz.measure.float16.faults import Fault, Survey, nodes_of
from normviz.measure.float16.fixes import fixes_for
from normviz.measure.float16.margin import MARGIN, block_list, with_margin
from normviz.measure.float16.record import THIN, AsRun, AuditRecord, Break, TensorRange
from normviz.measure.float16.trials import TrialRunner, error_of, worst_of
from normviz.measure.inputs.samples import sampler_for
from normviz.measure.locating.matches import Matches, Offers
from normviz.measure.options import Options
from normviz.measure.running import ranges
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.run import IN_FLOAT32, Run
from normviz.measure.running.runtime import RunError, Runtime
from normviz.measure.running.starting import environment_notes
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import CONVERTED, CONVERTED_ON_CPU, TRUE_ROUNDING
from normviz.providers.catalogue import CPU
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter


def audit(
    runtime: Runtime, subject: str, rewriter: Rewriter, accepted: Mapping[str, Form], offers: Offers, options: Options
) -> AuditRecord:
    """Audit the model with the accepted forms."""
    return _Auditor(runtime, rewriter, accepted, offers, options).record(subject)


class _Auditor:
    """Makes the runs of one audit, and gathers their results into an `AuditRecord`."""

    def __init__(
        self, runtime: Runtime, rewriter: Rewriter, accepted: Mapping[str, Form], offers: Offers, options: Options
    ) -> None:
        self._runtime, self._rewriter = runtime, rewriter
        self._original = Subject(rewriter.model, rewriter.main)
        model = folded(rewriter, accepted.values(), self._original)
        self._is_converted = cautions.is_converted(model.main)
        self._model = ModelRun(runtime, model, Run(TRUE_ROUNDING if self._is_converted else CONVERTED))
        self._matches = Matches(rewriter, model.main, accepted, offers)
        self._sampler = sampler_for(runtime, self._original, options)
        self._trials = TrialRunner(replace(self._model, run=IN_FLOAT32), self._model, self._sampler)
        self._survey = self._surveyed(model)
        self._diagnosis = Diagnosis(model, self._survey, self._trials, self._matches)

    def record(self, subject: str) -> AuditRecord:
        faults, trials, main = self._diagnosis.faults(), self._trials, self._model.main
        broken = self._matches.offered_among(fault.node for fault in faults if fault.nodes)
        fixes = fixes_for(broken, self._matches, self._rewriter, self._model, trials.samples)
        fixed = (
            folded(self._rewriter, [*self._matches.accepted.values(), *fixes.values()], self._original)
            if fixes
            else None
        )
        as_run = self._as_run(self._model.subject)
        thin = [] if faults else [each for each in self._survey.overflows(THIN) if each.is_certain]
        kept = self._kept(faults if self._sampler.is_given else [*faults, *thin], as_run)
        sums = cautions.long_sums(self._survey.ranges, self._survey.narrow)
        breaks, worst = tuple(self._break(fault, fixes) for fault in faults), worst_of(trials.gaps_keeping(()))
        return AuditRecord(
            subject,
            not self._is_converted,
            breaks,
            fixes,
            error=error_of(worst),
            mismatch=worst.mismatch,
            error_after=error_of(worst_of(trials.gaps(replace(self._model, subject=fixed)))) if fixed else None,
            error_kept=trials.error_keeping(kept) if kept else None,
            as_run=as_run,
            as_run_after=self._as_run(fixed) if fixed else None,
            keep_in_float32=block_list(main, kept),
            tensors=_tensors(self._survey),
            tensors_after=_tensors(self._surveyed(fixed)) if fixed else (),
            long_sums=tuple(node.name for node, _ in sums),
            is_barely_safe=bool(thin),
            doubts=tuple(self._doubts(thin)),
            inputs=dict(trials.samples[0].inputs),
            samples=tuple(dict.fromkeys(sample.name for sample in trials.samples)),
            notes=(*cautions.of_long_sums(sums), *self._notes_on_runs(faults), *self._notes_on_fixes(kept, breaks)),
        )

    def _surveyed(self, subject: Subject) -> Survey:
        self._runtime.job.progress("Measuring the range of each tensor")
        found = ranges.watch(ModelRun(self._runtime, subject, IN_FLOAT32), self._trials.for_ranges)
        rounded = self._model.run.arithmetic.rounded
        return Survey(found, {each for each in found if rounded.get(each.dtype) == TensorProto.FLOAT16})

    def _kept(self, faults: Collection[Fault], as_run: AsRun | None) -> frozenset[Node]:
        """The nodes to keep in float32: those of the faults, with a margin, and those that compute positions or sizes.

        Positions and sizes are cheap to keep, and go wrong on longer inputs or where nothing is rounded. In a float16
        model sizes are not kept: their constants are rounded already, and are right only with the rounding after them.
        """
        if not nodes_of(faults) and (self._is_converted or not (as_run and as_run.origin)):
            return frozenset()
        near = (each for each in self._survey.overflows(MARGIN) if each.is_certain)
        cheap = (
            each for each in self._diagnosis.whole_numbers if each.problem == "positions" or not self._is_converted
        )
        return with_margin(self._model.main, [*faults, *near], self._matches) | nodes_of(cheap)

    def _as_run(self, subject: Subject) -> AsRun | None:
        """Measure the model in a default session on the CPU, which rounds nothing between nodes.

        A float32 model only has to run there. If it computes integers by way of floats, it is also measured as that
        session would run it once converted. The result is None if the CPU lacks the model's kernels.
        """
        model = ModelRun(self._runtime, subject, Run.default(CPU))
        if subject.lacks_kernels_on(CPU):
            return None
        if node := next(iter(subject.stand_ins), None):
            return AsRun(failure=f"it has no kernel for {node}")
        try:
            if not self._is_converted:
                model.outputs([self._trials.samples[0].feeds])
                if not suspects.sizes(subject):
                    return AsRun()
                model = replace(model, run=Run(CONVERTED_ON_CPU))
            gaps = self._trials.gaps(model)
        except RunError as error:
            return AsRun(failure=str(error))
        if (worst := worst_of(gaps)).mismatch and self._is_converted:
            return AsRun(failure=worst.mismatch)
        return AsRun(
            error_of(worst), origin=self._trials.origin(model, gaps) if subject is self._model.subject else None
        )

    def _doubts(self, thin: Sequence[Fault]) -> Iterator[str]:
        yield from cautions.doubts(self._model.subject, self._survey.ranges)
        if not self._sampler.is_given:
            yield from map(_of_thin_headroom, thin[:1])
        if not self._sampler.is_chosen:
            yield from cautions.on_larger_inputs(self._model.subject, self._survey.ranges, self._survey.narrow)

    def _break(self, fault: Fault, fixes: Mapping[str, Form]) -> Break:
        key = self._matches.id_of(fault.node)
        return Break(fault.node.name, fault.node.proto.op_type, fault.problem, fault.value, key, fixes.get(key or ""))

    def _notes_on_runs(self, faults: Collection[Fault]) -> Iterator[str]:
        yield from (*environment_notes(self._runtime), *self._sampler.notes)
        if self._is_converted:
            yield from cautions.of_mixed_types(self._model.main)
        if clamp := self._survey.first_clamp():
            yield (
                f"The model hides an overflow by clamping it, first at {clamp}. The run in float32 is clamped too, so "
                "the errors leave that out: compare with the float32 model."
            )
        for each in suspects.angles(self._survey.ranges, self._survey.narrow):
            if all(fault.problem != "positions" for fault in faults):
                yield f"The position angles at {each.node} are float16, so longer inputs will have larger errors."

    def _notes_on_fixes(self, kept: Collection[Node], breaks: Sequence[Break]) -> Iterator[str]:
        if self._is_converted and kept and not all(each.form for each in breaks):
            yield "To convert anew, take the nodes to keep from an audit of the float32 model, whose names may differ."
        if not self._is_converted and any(each.match_id and not each.form for each in breaks):
            yield "Once the model is converted, a norm can also take the form 'plain', at any opset."
        if any(not node.proto.name for node in kept):
            yield "Some of the nodes to keep have no name, and go by their outputs. Name them before you convert."


def _tensors(survey: Survey) -> tuple[TensorRange, ...]:
    return tuple(
        TensorRange(each.place[1], each.node.name, each.low, each.high, survey.peak(each))
        for each in survey.ranges
        if each.node and not each.is_fixed and each in survey.narrow
    )


def _of_thin_headroom(fault: Fault) -> str:
    return (
        f"{fault.node} reaches {fault.value:,.0f} on generated inputs, so real ones may overflow it. Give real inputs"
    )
