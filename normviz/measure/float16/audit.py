"""Run a model in float32 and with true float16 rounding, and find where the two part."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from onnx import TensorProto

from normviz.forms.form import Form
from normviz.forms.rewriter import Rewriter
from normviz.graph.facts import OVERFLOWS_FLOAT16
from normviz.graph.index import Node
from normviz.measure.comparing.folds import folded
from normviz.measure.float16 import cautions, suspects
from normviz.measure.float16.faults import Fault, Survey
from normviz.measure.float16.fixes import fixes_for
from normviz.measure.float16.margin import MARGIN, block_list, with_margin
from normviz.measure.float16.record import THIN, TOLERANCE, AsRun, AuditRecord, Break, TensorRange
from normviz.measure.float16.trials import Trials, error_of, worst_of
from normviz.measure.inputs.samples import sampler_for
from normviz.measure.locating.cure import least_cure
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

_MAX_LOCATED = 3
_LOWER_MEAN = 1.5


def audit(
    runtime: Runtime, subject: str, rewriter: Rewriter, accepted: Mapping[str, Form], offers: Offers, options: Options
) -> AuditRecord:
    """Of the model with the accepted forms."""
    return _Audit(runtime, rewriter, accepted, offers, options).record(subject)


class _Audit:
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
        self._trials = Trials(replace(self._model, run=IN_FLOAT32), self._model, self._sampler)
        self._survey = self._surveyed(model)

    def record(self, subject: str) -> AuditRecord:
        faults, trials, main = self._faults(), self._trials, self._model.main
        broken = self._matches.offered_among(fault.node for fault in faults if fault.nodes)
        fixes = fixes_for(broken, self._matches, self._rewriter, self._model, trials.samples)
        fixed = (
            folded(self._rewriter, [*self._matches.accepted.values(), *fixes.values()], self._original)
            if fixes
            else None
        )
        as_run = self._as_run(self._model.subject)
        thin = [] if faults else [each for each in self._survey.overflows(THIN) if each.is_certain]
        kept, sums = (
            self._kept([*faults, *([] if self._sampler.is_given else thin)], as_run),
            cautions.long_sums(self._survey.ranges, self._survey.narrow),
        )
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

    def _faults(self) -> list[Fault]:
        """In graph order, and one for each chain at most."""
        survey, matches = self._survey, self._matches
        found = suspects.merged([*survey.overflows(), *survey.underflows()], matches)
        faults = [fault for fault in found if fault.is_certain]
        losing = self._whole_numbers
        faults += self._harmful(faults, [*losing, *(fault for fault in found if not fault.is_certain)])
        if fault := self._not_finite_despite(faults):
            faults = suspects.merged([*faults, fault], matches)
        faults += self._harmful(
            faults, [*suspects.other_chains(faults, matches), *(each for each in losing if each not in faults)]
        )
        faults += [each for each in losing if each not in faults and self._raises_the_mean_error(each, faults)]
        for _ in range(_MAX_LOCATED):
            if (fault := self._located_despite(faults)) is None:
                break
            faults = suspects.merged([*faults, fault], matches)
        order = {node: position for position, node in enumerate(self._model.main.walk())}
        return sorted(faults, key=lambda fault: order[fault.node])

    def _harmful(self, faults: Sequence[Fault], suspected: Sequence[Fault]) -> list[Fault]:
        return least_cure(suspected, lambda some: self._trials.error_keeping(_nodes_of([*faults, *some])), TOLERANCE)

    def _raises_the_mean_error(self, suspect: Fault, faults: Sequence[Fault]) -> bool:
        """In a long sequence one token may magnify rounding so much that the largest error hides a cure."""
        gaps = self._trials.gaps_keeping(_nodes_of(faults))
        if not (failing := [sample for sample, gap in gaps.items() if error_of(gap) > TOLERANCE]):
            return False
        cured = self._trials.gaps_keeping(_nodes_of([*faults, suspect]))
        return any(sample in cured and _LOWER_MEAN * cured[sample].mean < gaps[sample].mean for sample in failing)

    def _not_finite_despite(self, faults: Collection[Fault]) -> Fault | None:
        """Such as the root of a variance that rounding has made negative, or log(1 − p) once p has become 1."""
        if math.isfinite(self._trials.error_keeping(_nodes_of(faults))) and not self._trials.has_nan:
            return None
        try:
            found = ranges.watch(self._trials.keeping(_nodes_of(faults)), self._trials.for_ranges)
        except RunError:
            return None
        origin = ranges.origin_of_nan(found) or ranges.origin_of_infinity(found, OVERFLOWS_FLOAT16)
        if origin is None or origin.node is None:
            return None
        twin = next((each for each in self._survey.ranges if each.place == origin.place), origin)
        if twin.has_nan or math.isinf(twin.peak):
            return Fault("nan", origin.node, math.nan, is_certain=True) if twin.has_nan else None
        nodes = {origin.node, *self._causes(faults, suspects.before([origin]))}
        return Fault("nan" if origin.has_nan else "rounding", origin.node, twin.peak, is_certain=True, nodes=nodes)

    def _located_despite(self, faults: Collection[Fault]) -> Fault | None:
        """A place that nothing has suggested, if keeping some nodes there in float32 helps."""
        kept = _nodes_of(faults)
        if self._trials.error_keeping(kept) <= TOLERANCE or self._trials.has_nan:
            return None
        if (origin := self._trials.origin(self._trials.keeping(kept), self._trials.gaps_keeping(kept))) is None:
            return None
        own = [each for each in self._survey.ranges if each.node in origin.part.nodes]
        nodes = self._causes(faults, suspects.before(own))
        return (
            Fault("rounding", self._model.main.producers[origin.tensor], math.nan, nodes=set(nodes)) if nodes else None
        )

    def _causes(self, faults: Collection[Fault], nodes: Sequence[Node]) -> list[Node]:
        """Those of the nodes that must compute in float32, since the digits may have been lost before they show."""
        return least_cure(nodes, lambda some: self._trials.error_keeping({*_nodes_of(faults), *some}), TOLERANCE)

    def _kept(self, faults: Collection[Fault], as_run: AsRun | None) -> frozenset[Node]:
        """Positions and sizes are cheap to keep, and go wrong on longer inputs or where nothing is rounded.

        In a float16 model the constants of sizes are rounded already, and are right only with the rounding after them.
        """
        if not _nodes_of(faults) and (self._is_converted or not (as_run and as_run.origin)):
            return frozenset()
        near = (each for each in self._survey.overflows(MARGIN) if each.is_certain)
        cheap = (each for each in self._whole_numbers if each.problem == "positions" or not self._is_converted)
        return with_margin(self._model.main, [*faults, *near], self._matches) | _nodes_of(cheap)

    @cached_property
    def _whole_numbers(self) -> list[Fault]:
        return [*suspects.angles(self._survey.ranges, self._survey.narrow), *suspects.sizes(self._model.subject)]

    def _as_run(self, subject: Subject) -> AsRun | None:
        """The file in a default session on the CPU, which rounds nothing between nodes.

        A float32 file must run there. How it would fare once converted matters where floats decide on integers.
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
                yield f"The angles of positions at {each.node} are of float16, so longer inputs than these fare worse."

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


def _nodes_of(faults: Iterable[Fault]) -> frozenset[Node]:
    return frozenset(node for fault in faults for node in fault.nodes)
