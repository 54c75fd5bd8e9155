"""Run a model in float32 and with true float16 rounding, and find where the two part."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from onnx import TensorProto

from normviz.forms.form import Form
from normviz.forms.rewriter import Rewriter
from normviz.graph.facts import FLOATS, OVERFLOWS_FLOAT16
from normviz.graph.index import Node, Scope
from normviz.measure.comparing.whole import folded
from normviz.measure.float16.chains import Chains, Offers
from normviz.measure.float16.faults import Fault, Survey
from normviz.measure.float16.record import AuditRecord, Break, TensorRange
from normviz.measure.float16.search import harmful, with_its_causes
from normviz.measure.inputs.samples import Trial, has_nan
from normviz.measure.metrics import Difference, difference, mismatched
from normviz.measure.options import Options
from normviz.measure.running import ranges as origins
from normviz.measure.running.runtime import RunError, Runtime
from normviz.measure.running.session import Session, sampler_for
from normviz.measure.running.starting import environment_notes
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import CONVERTED, FLOAT32, TRUE_ROUNDING
from normviz.measure.running.variants.watched import Range


def audit(
    runtime: Runtime, subject: str, rewriter: Rewriter, accepted: Mapping[str, Form], offers: Offers, options: Options
) -> AuditRecord:
    """Of the model with the accepted forms."""
    return _Audit(runtime, rewriter, accepted, offers, options).record(subject)


class _Audit:
    def __init__(
        self, runtime: Runtime, rewriter: Rewriter, accepted: Mapping[str, Form], offers: Offers, options: Options
    ) -> None:
        self._runtime, self._rewriter, self._accepted = runtime, rewriter, accepted
        self._original = Subject(rewriter.model, rewriter.main)
        self._model = folded(rewriter, accepted.values(), self._original)
        self._arithmetic = TRUE_ROUNDING if _is_float16(self._model.main) else CONVERTED
        self._chains = Chains(rewriter, self._model.main, accepted, offers)
        self._sampler = sampler_for(runtime, self._original, options)
        self._runs: dict[frozenset[Node], Difference] = {}
        runtime.job.progress("Running the model in float32")
        self._trials = self._find_trials()
        self._feeds = [sample.feeds for sample, _ in self._trials]

    def record(self, subject: str) -> AuditRecord:
        ranges, survey = self._survey(self._model)
        faults = self._faults(ranges, survey)
        samples = [sample for sample, _ in self._trials]
        fixes = self._chains.fixes(self._runtime, faults, self._arithmetic, samples)
        fixed = folded(self._rewriter, [*self._accepted.values(), *fixes.values()], self._original) if fixes else None
        kept, breaks = _nodes_of(faults), tuple(self._break(fault, fixes) for fault in faults)
        unchecked = [node.name for node in self._model.main.walk() if _is_untyped(node)]
        return AuditRecord(
            subject,
            self._arithmetic is CONVERTED,
            breaks,
            error=self._error_avoiding([]),
            mismatch=self._worst_keeping(frozenset()).mismatch,
            error_after=self._worst(fixed).error if fixed else None,
            error_kept=self._error_avoiding(faults) if kept else None,
            keep_in_float32=_block_list(self._model.main, kept),
            tensors=self._tensors(ranges, survey),
            tensors_after=self._tensors(*self._survey(fixed)) if fixed else (),
            unchecked=tuple(unchecked),
            inputs=dict(samples[0].inputs),
            samples=tuple(sample.name for sample in samples),
            notes=(*self._notes_on_runs(ranges, survey), *self._notes_on_fixes(kept, breaks)),
        )

    def _find_trials(self) -> list[Trial]:
        """Generated inputs on which float32 gives NaN too are at fault themselves, if there are others."""
        with Session.of(self._runtime, self._model, FLOAT32) as session:
            trials = self._sampler.trials(session.run, varied=True)
        usable = [trial for trial in trials if not has_nan(trial[1])]
        return trials if self._sampler.is_given else usable or trials

    def _survey(self, model: Subject) -> tuple[list[Range], Survey]:
        self._runtime.job.progress("Measuring the range of each tensor")
        ranges = origins.watch(self._runtime, model, FLOAT32, self._feeds)
        return ranges, Survey(ranges, set(filter(self._is_narrow, ranges)))

    def _is_narrow(self, each: Range) -> bool:
        scope, name = each.place
        return self._arithmetic.rounded.get(scope.fact(name).dtype) == TensorProto.FLOAT16

    def _faults(self, ranges: Sequence[Range], survey: Survey) -> list[Fault]:
        """In graph order, and one for each chain at most."""
        found = self._chains.merged([*survey.overflows(), *survey.underflows()])
        certain = [fault for fault in found if fault.is_certain]
        suspects = [fault for fault in found if not fault.is_certain]
        faults = [*certain, *harmful(certain, suspects, self._error_avoiding)]
        if fault := self._not_finite_despite(faults, ranges):
            faults = self._chains.merged([*faults, fault])
        faults += harmful(faults, [*self._chains.without(faults), *self._index_suspects()], self._error_avoiding)
        order = {node: position for position, node in enumerate(self._model.main.walk())}
        return sorted(faults, key=lambda fault: order[fault.node])

    def _not_finite_despite(self, faults: Collection[Fault], wide: Sequence[Range]) -> Fault | None:
        """Such as the root of a variance that rounding has made negative, or log(1 − p) once p has become 1."""
        if math.isfinite(self._error_avoiding(faults)) and not any(has_nan(each) for _, each in self._trials):
            return None
        try:
            arithmetic = replace(self._arithmetic, kept=_nodes_of(faults))
            ranges = origins.watch(self._runtime, self._model, arithmetic, self._feeds)
        except RunError:
            return None
        origin = origins.origin_of_nan(ranges) or origins.origin_of_infinity(ranges, OVERFLOWS_FLOAT16)
        if origin is None or origin.node is None:
            return None
        twin = next((each for each in wide if each.place == origin.place), origin)
        if twin.has_nan or math.isinf(twin.peak):
            return Fault("nan", origin.node, math.nan, is_certain=True) if twin.has_nan else None
        fault = Fault("nan" if origin.has_nan else "rounding", origin.node, twin.peak, is_certain=True)
        return with_its_causes(fault, origin, lambda wider: self._error_avoiding([*faults, wider]))

    def _index_suspects(self) -> list[Fault]:
        """Float16 holds whole numbers only up to 2,048, which spoils a size that is worked out in it."""
        nodes = [node for node in self._model.main.walk() if node in self._model.index_arithmetic]
        floats = [node for node in nodes if node.result.dtype in FLOATS and node.op != "Constant"]
        involved = {node for node in nodes if FLOATS.keys() & {node.result.dtype, node.fact(0).dtype}}
        return [Fault("rounding", floats[0], math.nan, nodes=involved)] if floats else []

    def _error_avoiding(self, faults: Collection[Fault]) -> float:
        return self._worst_keeping(_nodes_of(faults)).error

    def _worst_keeping(self, kept: frozenset[Node]) -> Difference:
        if kept not in self._runs:
            self._runs[kept] = self._worst(self._model, kept)
        return self._runs[kept]

    def _worst(self, model: Subject, kept: Collection[Node] = ()) -> Difference:
        """Of any output on any sample. A run may fail, as when a size is worked out in float16."""
        self._runtime.job.progress("Running the model in float16")
        found = [Difference("", 0, 0, 0, (), 0)]
        with Session.of(self._runtime, model, replace(self._arithmetic, kept=kept)) as session:
            for sample, expected in self._trials:
                try:
                    actual = session.run(sample.feeds)
                except RunError as error:
                    return mismatched(model.main.outputs[0], f"is never reached ({error})")
                found += [difference(name, array, actual.get(name), "float16") for name, array in expected.items()]
        return max(found, key=lambda each: each.error)

    def _break(self, fault: Fault, fixes: Mapping[str, Form]) -> Break:
        key = self._chains.id_of(fault.node)
        return Break(fault.node.name, fault.node.proto.op_type, fault.problem, fault.value, key, fixes.get(key or ""))

    def _tensors(self, ranges: Sequence[Range], survey: Survey) -> tuple[TensorRange, ...]:
        return tuple(
            TensorRange(each.place[1], each.node.name, each.low, each.high, survey.peak(each))
            for each in ranges
            if each.node and not each.is_fixed and self._is_narrow(each)
        )

    def _notes_on_runs(self, ranges: Sequence[Range], survey: Survey) -> Iterator[str]:
        yield from (*environment_notes(self._runtime), *self._sampler.notes)
        reached = {each.node.scope for each in ranges if each.node}
        for node in self._model.main.walk():
            for name, body in node.bodies.items():
                if body not in reached and any(each.result.dtype in FLOATS for each in body.nodes):
                    yield f"These inputs never reach the {name} of {node}, so that was not audited."
        if clamp := survey.first_clamp():
            yield (
                f"The model hides an overflow by clamping it, first at {clamp}. The run in float32 is clamped too, so "
                "the errors leave that out: compare with the float32 model."
            )

    def _notes_on_fixes(self, kept: Collection[Node], breaks: Sequence[Break]) -> Iterator[str]:
        if self._arithmetic is TRUE_ROUNDING and kept and not all(each.form for each in breaks):
            yield "To convert anew, take the nodes to keep from an audit of the float32 model, whose names may differ."
        if self._arithmetic is CONVERTED and any(each.match_id and not each.form for each in breaks):
            yield "Once the model is converted, a norm can also take the form 'plain', at any opset."
        if any(not node.proto.name for node in kept):
            yield "Some of the nodes to keep have no name, and go by their outputs. Name them before you convert."


def _is_float16(main: Scope) -> bool:
    """Whether it has been converted already. A stray Cast does not make it so."""
    if any(main.fact(name).dtype == TensorProto.FLOAT16 for name in (*main.inputs, *main.outputs)):
        return True
    live = (node for node in main.walk() if node not in node.scope.dead and node.result.is_data)
    counts = Counter(node.result.dtype for node in live if node.op != "Cast")
    return 3 * counts[TensorProto.FLOAT16] > counts[TensorProto.FLOAT] + counts[TensorProto.BFLOAT16]


def _block_list(main: Scope, kept: Collection[Node]) -> list[str]:
    """Without the Casts that only hand on a kept float.

    ONNX Runtime's converter puts Casts around each listed node and then merges neighbouring ones. It merges such a Cast
    away with them, but if that is listed too, a Cast to float16 stays behind.
    """

    def hands_on(node: Node) -> bool:
        is_between_floats = node.op == "Cast" and {node.fact(0).dtype, node.result.dtype} <= FLOATS.keys()
        return is_between_floats and node.scope.home(node.inputs[0]).producers.get(node.inputs[0]) in kept

    return list(dict.fromkeys(node.name for node in main.walk() if node in kept and not hands_on(node)))


def _is_untyped(node: Node) -> bool:
    is_live = node not in node.scope.dead and node.result.is_data
    is_classical = node.op.startswith("ai.onnx.ml")  # Those take float32 whatever the model's type.
    return is_live and not (node.result.dtype or node.result.container or node.inner or is_classical)


def _nodes_of(faults: Collection[Fault]) -> frozenset[Node]:
    return frozenset(node for fault in faults for node in fault.nodes)
