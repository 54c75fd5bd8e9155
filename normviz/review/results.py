"""Run measurements on a snapshot, and keep the latest of each."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from normviz.forms.form import Form
from normviz.measure.evidence import Evidence
from normviz.measure.form import FormMeter
from normviz.measure.options import Options
from normviz.measure.providers import CPU
from normviz.measure.runtime import Job, runtime
from normviz.measure.whole import compare_folded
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
        self._models: dict[tuple[str, tuple[Form, ...]], Comparison] = {}

    def of_form(self, snapshot: Snapshot, form: Form | None) -> Comparison | None:
        return self._forms.get((snapshot.target.name, form)) if form else None

    def of_model(self, snapshot: Snapshot) -> Comparison | None:
        return self._models.get(_model_key(snapshot))

    def measure_model(self, snapshot: Snapshot, job: Job, options: Options) -> Comparison:
        subject = f"{snapshot.source.name} with {counted(len(snapshot.accepted), 'fold')}"
        with runtime(job) as worker:
            comparison = Comparison.of(compare_folded(worker, subject, snapshot.rewriter, snapshot.accepted, options))
        self._models[_model_key(snapshot)] = comparison
        self._on_change()
        return comparison

    def measure_forms(
        self, snapshot: Snapshot, forms: Sequence[Form], job: Job, options: Options, *, real: bool
    ) -> dict[Form, Comparison]:
        """`real` adds the activations that reach each chain."""
        comparisons = {}
        with runtime(job) as worker:
            meter = FormMeter(worker, snapshot.rewriter, options, real=real)
            for number, form in enumerate(forms, 1):
                if len(forms) > 1:
                    job.progress(f"Measuring form {number} of {len(forms)}")
                    worker.job = replace(job, progress=lambda step: None)
                found = meter.compare(f"{snapshot.plan.by_finding[form.finding].id} as {form.name}", form)
                comparisons[form] = Comparison.of(_with_warning(found, snapshot.target.warnings.get(form.op)))
                self._forms[snapshot.target.name, form] = comparisons[form]
                self._on_change()
        return comparisons


def _model_key(snapshot: Snapshot) -> tuple[str, tuple[Form, ...]]:
    return snapshot.target.name, tuple(snapshot.accepted.values())


def _with_warning(found: Evidence, warning: str | None) -> Evidence:
    """What the target knows of an op explains a bad result on the CPU."""
    if warning and any(run.provider == CPU and run.drawbacks(found.tolerance) for run in found.completed):
        return replace(found, notes=(*found.notes, warning))
    return found
