"""Run measurements on a snapshot, and keep the latest of each."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from normviz.forms.form import Form
from normviz.graph.facts import FLOATS
from normviz.measure.evidence import Evidence
from normviz.measure.float16.audit import audit
from normviz.measure.float16.chains import Offer
from normviz.measure.float16.record import AuditRecord
from normviz.measure.form import FormMeter
from normviz.measure.options import Options
from normviz.measure.providers import CPU
from normviz.measure.ranking import drawbacks
from normviz.measure.runtime import Job, runtime
from normviz.measure.whole import compare_folded
from normviz.recognize.meaning import Kind
from normviz.render.numbers import counted
from normviz.review.comparison import Comparison
from normviz.review.snapshot import Snapshot


class Results:
    """Each is stored under the target and the forms that it is about, so it is never found for others.

    The inputs, tolerance and providers that it was made with are part of the result itself.
    """

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._forms: dict[tuple[str, Form], Comparison] = {}
        self._models: dict[tuple[str, int, tuple[Form, ...]], Comparison] = {}

    def of_form(self, snapshot: Snapshot, form: Form | None) -> Comparison | None:
        return self._forms.get((snapshot.target.name, form)) if form else None

    def of_model(self, snapshot: Snapshot) -> Comparison | None:
        return self._models.get(_model_key(snapshot))

    def measure_model(self, snapshot: Snapshot, job: Job, options: Options) -> Comparison:
        snapshot.require_lowerable()
        options = _with_providers(snapshot, options)
        with runtime(job) as worker:
            found = compare_folded(worker, _subject(snapshot), snapshot.rewriter, snapshot.accepted, options)
        self._models[_model_key(snapshot)] = comparison = Comparison.of(found)
        for fold in found.folds:
            if fold.match and fold.verdict == "different":
                self._forms[snapshot.target.name, snapshot.accepted[fold.match]] = Comparison.of(fold)
        self._on_change()
        return comparison

    def measure_forms(
        self,
        snapshot: Snapshot,
        forms: Sequence[Form],
        job: Job,
        options: Options,
        *,
        real: bool,
        to_recommend: bool = False,
    ) -> dict[Form, Comparison]:
        """`real` adds the activations that reach each chain; the user's inputs always do.

        `to_recommend` lets a stored failure on other inputs stand in place of a new result.
        """
        comparisons, is_chosen = {}, options.inputs is not None or bool(options.dims)
        with runtime(job) as worker:
            real_forms = [form for form in forms if real or is_chosen or (to_recommend and _depends_on_inputs(form))]
            meter = FormMeter(worker, snapshot.rewriter, _with_providers(snapshot, options), real_forms)
            for number, form in enumerate(forms, 1):
                if len(forms) > 1:
                    job.progress(f"Measuring form {number} of {len(forms)}")
                    worker.job = replace(job, progress=lambda step: None)
                found = meter.compare(f"{snapshot.plan.by_finding[form.finding].id} as {form.name}", form)
                found = Comparison.of(_with_warning(found, snapshot.target.warnings.get(form.op)))
                stored = self.of_form(snapshot, form)
                if to_recommend and stored and _stands_against(stored, found):
                    comparisons[form] = _failure_on(stored, found.completed[0].provider) or found
                else:
                    comparisons[form] = self._forms[snapshot.target.name, form] = found
                    self._on_change()
        return comparisons


def measure_audit(snapshot: Snapshot, job: Job, options: Options) -> AuditRecord:
    offers = {
        key: Offer(choices.finding, [form for form in choices.forms if form.is_proved and not snapshot.overlap(form)])
        for key, choices in snapshot.plan.by_id.items()
    }
    snapshot.require_lowerable()
    subject = _subject(snapshot) if snapshot.accepted else snapshot.source.name
    with runtime(job) as worker:
        return audit(worker, subject, snapshot.rewriter, snapshot.accepted, offers, options)


def _with_providers(snapshot: Snapshot, options: Options) -> Options:
    """Under a target for one GPU provider, that takes the place of whichever the runtime offers."""
    is_for_gpu = snapshot.target.provider != "cpu"
    return replace(options, providers=snapshot.target.verified_on) if is_for_gpu and not options.providers else options


def _subject(snapshot: Snapshot) -> str:
    return f"{snapshot.source.name} with {counted(len(snapshot.accepted), 'fold')}"


def _depends_on_inputs(form: Form) -> bool:
    """A 16-bit chain may overflow on what reaches it, the best reason to fold it. A one-pass variance may cancel."""
    return form.is_one_pass or (FLOATS.get(form.finding.dtype) == 16 and form.finding.kind != Kind.CONV)


def _stands_against(stored: Evidence, new: Evidence) -> bool:
    """Only a measurement on the same inputs takes a failure back."""

    def inputs_of(found: Evidence) -> object:
        run = found.completed[0]
        return found.fingerprint, found.inputs, any(probe.is_real for probe in run.probes)

    return stored.verdict == "different" and inputs_of(stored) != inputs_of(new)


def _failure_on(found: Comparison, provider: str) -> Comparison | None:
    runs = tuple(run for run in found.completed if run.provider == provider and run.verdict() == "different")
    return replace(found, runs=runs) if runs else None


def _model_key(snapshot: Snapshot) -> tuple[str, int, tuple[Form, ...]]:
    return snapshot.target.name, snapshot.rewriter.ceiling, tuple(snapshot.accepted.values())


def _with_warning(found: Evidence, warning: str | None) -> Evidence:
    """What the target knows of an op explains a bad result on the CPU."""
    if warning and any(run.provider == CPU and drawbacks(run, found.tolerance) for run in found.completed):
        return replace(found, notes=(*found.notes, warning))
    return found
