"""Compare two whole models: an original and its folded self, or any two files."""

from collections.abc import Mapping
from dataclasses import replace

from normviz.files.source import Model
from normviz.forms.form import Form
from normviz.forms.rewriter import Rewriter
from normviz.measure import interface
from normviz.measure.evidence import Evidence
from normviz.measure.form import FormMeter
from normviz.measure.options import Options
from normviz.measure.pair import Pair
from normviz.measure.runtime import RunError, Runtime
from normviz.measure.subject import Subject


def compare_models(runtime: Runtime, first: Rewriter, second: Rewriter, options: Options) -> Evidence:
    interface.require_same_names(first.main, second.main)
    before = Subject(first.model, first.main)
    pair = Pair(runtime, first, before, Subject(second.model, second.main, before), options)
    return pair.compare(f"{first.model.name} against {second.model.name}")


def compare_folded(
    runtime: Runtime, subject: str, rewriter: Rewriter, forms: Mapping[str, Form], options: Options
) -> Evidence:
    """`forms` are the accepted ones, by the id of their match.

    Each is checked alone too, since a wrong epsilon may not show on the inputs at hand, nor a branch be taken.
    """
    before = Subject(rewriter.model, rewriter.main)
    taps = {_result_of(form): key for key, form in forms.items() if form.finding.scope is rewriter.main}
    pair = Pair(runtime, rewriter, before, folded(rewriter, forms, before), options, taps, has_folds=bool(forms))
    found = pair.compare(subject)
    if not forms:
        return replace(found, notes=(*found.notes, "No fold is accepted yet, so this is the model against itself."))
    if any(run.failure for run in found.runs):
        return found
    return replace(found, folds=_each_alone(runtime, rewriter, forms, pair, found))


def folded(rewriter: Rewriter, forms: Mapping[str, Form], original: Subject) -> Subject:
    if not forms:
        return original
    model = Model(rewriter.skeleton(forms.values()), rewriter.model.weights, rewriter.model.path)
    return Subject(model, original=original)


def _each_alone(
    runtime: Runtime, rewriter: Rewriter, forms: Mapping[str, Form], pair: Pair, whole: Evidence
) -> tuple[Evidence, ...]:
    """Where the outputs can tell, a fold of the main graph that cannot be cut out has run all the same."""
    must_tell = whole.rests_on_folds
    options = replace(pair.options, speed=False, providers=[run.provider for run in whole.completed])
    samples = pair.samples if pair.options.inputs is not None else [pair.lightest]
    meter = FormMeter(
        runtime, rewriter, options, list(forms.values()) if must_tell or whole.verdict == "better" else [], samples
    )
    job, found = runtime.job, []
    runtime.job = replace(job, progress=lambda step: None)
    for number, (key, form) in enumerate(forms.items(), 1):
        job.progress(f"Checking fold {number} of {len(forms)}")
        has_run = form.finding.scope is rewriter.main and not must_tell
        if has_run and not form.is_proved:  # It is known to differ on tiny inputs.
            continue
        try:
            fold = meter.compare(f"{key} as {form.name}", form, extreme=False)
        except RunError as error:
            fold = replace(whole, subject=f"{key} as {form.name}", runs=(), notes=(str(error),))
        if not has_run or fold.verdict != "inconclusive":
            found.append(replace(fold, match=key))
    runtime.job = job
    return tuple(found)


def _result_of(form: Form) -> str:
    statistics = {statistic.name for statistic in form.meaning.statistics}
    return [name for name in form.outputs if name not in statistics][-1]
