"""Compare two whole models: an original and its folded self, or any two files."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from normviz.files.source import Model
from normviz.forms.form import Form
from normviz.forms.rewriter import Rewriter
from normviz.measure.comparing.evidence import Evidence
from normviz.measure.comparing.form import FormMeter
from normviz.measure.comparing.pair import Pair
from normviz.measure.options import Options
from normviz.measure.running.runtime import RunError, Runtime
from normviz.measure.running.subject import Subject


def pair_of_files(runtime: Runtime, first: Rewriter, second: Rewriter, options: Options) -> Pair:
    before = Subject(first.model, first.main)
    return Pair(runtime, first, before, Subject(second.model, second.main, before), options)


def compare_folded(
    runtime: Runtime, subject: str, rewriter: Rewriter, forms: Mapping[str, Form], options: Options
) -> Evidence:
    """`forms` are the accepted ones, by the id of their match.

    Each is checked alone too, since a wrong epsilon may not show on the inputs at hand, nor a branch be taken.
    """
    before = Subject(rewriter.model, rewriter.main)
    taps = {_result_of(form): key for key, form in forms.items() if form.finding.scope is rewriter.main}
    changes_layout = any(form.changes_layout for form in forms.values())
    tapped = folded(rewriter, forms.values(), before, keeps_outputs=True) if changes_layout else None
    after = folded(rewriter, forms.values(), before)
    pair = Pair(runtime, rewriter, before, after, options, taps, has_folds=bool(forms), tapped=tapped)
    found = replace(pair.compare(subject), is_for_cuda=_are_for_cuda(forms.values(), after))
    if not forms:
        itself = f"itself at opset {after.main.opset}" if after.main.opset != before.main.opset else "itself"
        return replace(found, notes=(*found.notes, f"No fold is accepted, so this is the model against {itself}."))
    if any(run.failure for run in found.runs):
        return found
    return replace(found, folds=_each_alone(runtime, rewriter, forms, pair, found))


def compare_choices(
    runtime: Runtime, rewriter: Rewriter, first: Collection[Form], second: Collection[Form], options: Options
) -> Evidence:
    """The model with some forms against that with others, by its outputs and its time alone."""
    original = Subject(rewriter.model, rewriter.main)
    before = folded(rewriter, first, original)
    after = folded(rewriter, second, before)
    pair = Pair(runtime, Rewriter(before.model) if first else rewriter, before, after, options, has_folds=True)
    return replace(pair.compare(rewriter.model.name), is_for_cuda=_are_for_cuda(second, after))


def folded(rewriter: Rewriter, forms: Collection[Form], original: Subject, *, keeps_outputs: bool = False) -> Subject:
    if not forms and not rewriter.ceiling:
        return original
    model = Model(rewriter.skeleton(forms, keeps_outputs=keeps_outputs), rewriter.model.weights, rewriter.model.path)
    return Subject(model, original=original)


def _are_for_cuda(forms: Collection[Form], model: Subject) -> bool:
    return bool(model.cuda_only) or any(form.is_for_cuda for form in forms)


def _each_alone(
    runtime: Runtime, rewriter: Rewriter, forms: Mapping[str, Form], pair: Pair, whole: Evidence
) -> tuple[Evidence, ...]:
    """Where the outputs can tell, a fold of the main graph that cannot be cut out has run all the same."""
    must_tell = whole.rests_on_folds
    options = replace(pair.options, speed=False, providers=[run.provider for run in whole.completed])
    needs_all = pair.options.inputs is not None or any(form.finding.rule for form in forms.values())
    samples = pair.samples if needs_all else [pair.lightest]
    real = [form for form in forms.values() if must_tell or whole.verdict == "better" or form.needs_real_activations]
    meter = FormMeter(runtime, rewriter, options, real, samples)
    job, found = runtime.job, []
    runtime.job = replace(job, progress=lambda step: None)
    for number, (key, form) in enumerate(forms.items(), 1):
        job.progress(f"Checking fold {number} of {len(forms)}")
        has_run = form.finding.scope is rewriter.main and not must_tell
        if has_run and form.trust == "approximate":  # It is known to differ on tiny inputs.
            continue
        try:
            fold = meter.compare(f"{key} as {form.name}", form, extreme=False)
        except RunError as error:
            fold = replace(whole, subject=f"{key} as {form.name}", runs=(), notes=(str(error),))
        if not has_run or fold.verdict != "inconclusive" or fold.may_cancel:
            found.append(replace(fold, match=key))
    runtime.job = job
    return tuple(found)


def _result_of(form: Form) -> str:
    lesser = {form.meaning.total, *(statistic.name for statistic in form.meaning.statistics)}
    return max(reversed(form.outputs), key=lambda name: name not in lesser)
