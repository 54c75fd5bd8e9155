"""Compare a model with its folded version: as a whole, and each fold alone."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from normviz.files.source import Model
from normviz.graph.loaded import LoadedModel
from normviz.measure.comparing.evidence import Evidence, OnProvider, Outcome
from normviz.measure.comparing.form import FormMeter
from normviz.measure.comparing.judging import NUDGES, ComparisonKind
from normviz.measure.comparing.pair import Pair
from normviz.measure.locating.links import links_between
from normviz.measure.locating.locator import Locator, Origin, inherited_errors
from normviz.measure.locating.matches import Matches
from normviz.measure.options import Options
from normviz.measure.running.runtime import RunError, Runtime
from normviz.measure.running.subject import Subject
from normviz.providers.catalogue import label
from normviz.rewrite.family import chains_of
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter


def compare_folded(
    runtime: Runtime, subject: str, rewriter: Rewriter, forms: Mapping[str, Form], options: Options
) -> Evidence:
    """Compare a model before and after folding. `forms` are the accepted forms, by the id of their match.

    Each fold is checked alone too, since the inputs at hand may not show a wrong epsilon or take a branch.
    """
    before = Subject(rewriter.model, rewriter.main)
    after = folded(rewriter, forms.values(), before)
    kind = ComparisonKind.FOLDS if forms else ComparisonKind.FILES
    pair = Pair(runtime, before, after, rewriter.chains, _allowing_for(rewriter, options), kind)
    found = _written_for(pair.compare(subject), forms.values())
    if not forms and not rewriter.final:
        itself = f"itself at opset {after.main.opset}" if after.main.opset != before.main.opset else "itself"
        found = replace(found, notes=(*found.notes, f"No fold is accepted, so this is the model against {itself}."))
    if any(result.failure for result in found.runs):
        return found
    found = replace(found, folds=tuple(_each_alone(rewriter, forms, pair, found)))
    if rewriter.final:  # Inner tensors may be rescaled, and so cannot be compared.
        return found
    try:
        found = _with_origin(found, _origin(rewriter, forms, pair, found))
        return _with_drift(rewriter, forms, pair, found) if options.drift else found
    except RunError as error:
        doubt = f"the inner tensors could not be compared ({error})"
        return (
            replace(found, unreached=(doubt,))
            if found.rests_on_folds
            else replace(found, notes=(*found.notes, f"Note that {doubt}."))
        )


def compare_choices(
    runtime: Runtime, rewriter: Rewriter, first: Collection[Form], second: Collection[Form], options: Options
) -> Evidence:
    """Compare the model folded with the forms `first` and folded with `second`, by outputs and speed alone."""
    original = Subject(rewriter.model, rewriter.main)
    before = folded(rewriter, first, original)
    proving = {rewriter.family_of[finding] for finding in rewriter.chains}
    chains = chains_of(LoadedModel(before.model) if first else rewriter.loaded, proving)
    pair = Pair(runtime, before, folded(rewriter, second, before), chains, options, ComparisonKind.FOLDS)
    return _written_for(pair.compare(rewriter.model.name), second)


def folded(rewriter: Rewriter, forms: Collection[Form], original: Subject, *, keeps_outputs: bool = False) -> Subject:
    if not forms and not rewriter.passes and not rewriter.final:
        return original
    model = Model(rewriter.skeleton(forms, keeps_outputs=keeps_outputs), rewriter.model.weights, rewriter.model.path)
    return Subject(model, original=original)


def _allowing_for(rewriter: Rewriter, options: Options) -> Options:
    return replace(options, converted_to="float16") if rewriter.final else options


def _written_for(found: Evidence, forms: Collection[Form]) -> Evidence:
    return replace(found, written_for=next((form.provider for form in forms if form.provider), found.written_for))


def _each_alone(rewriter: Rewriter, forms: Mapping[str, Form], pair: Pair, whole: Evidence) -> Iterator[Evidence]:
    """Compare each accepted form with its chain, and yield the evidence.

    If the whole model's outputs can decide, they have already checked each fold of the main graph. Such a fold is left
    out if its own check is inconclusive, as when it cannot be cut out.
    """
    runtime, must_tell = pair.runtime, whole.rests_on_folds
    providers = [result.provider for result in whole.completed]
    options = replace(pair.options, speed=False, providers=providers, converted_to="exact")
    needs_all = options.is_chosen or any(form.trust == "measured" for form in forms.values())
    telling = dict.fromkeys(map(pair.telling_sample, whole.completed))
    samples = [each for each in pair.samples if each in telling or (needs_all and not each.is_unusual)]
    are_all_real = must_tell or options.is_chosen or whole.verdict != "same"
    real = [form for form in forms.values() if are_all_real or form.needs_real_activations]
    meter, job = FormMeter(runtime, rewriter, options, real, samples), runtime.job
    runtime.job = replace(job, progress=lambda step: None)
    for number, (key, form) in enumerate(forms.items(), 1):
        job.progress(f"Checking fold {number} of {len(forms)}")
        has_run = form.finding.scope is rewriter.main and not must_tell
        if has_run and form.trust == "approximate":  # It is known to differ on tiny inputs.
            continue
        try:
            fold = meter.compare(f"{key} as {form.name}", form, extreme=False, default=not has_run)
        except RunError as error:
            fold = replace(whole, subject=f"{key} as {form.name}", runs=(), notes=(str(error),))
        if not has_run or fold.verdict != "inconclusive" or fold.may_cancel or form.needs_given_inputs:
            yield replace(fold, match=key)
    runtime.job = job


def _origin(rewriter: Rewriter, forms: Mapping[str, Form], pair: Pair, found: Evidence) -> Origin | None:
    """Find the nodes that make the outputs differ, if there are any.

    Outputs that magnify rounding are searched too, since the nodes before the magnification can still show a fault.
    """
    differing = [result for result in found.completed if result.verdict() == "different"]
    if not differing and any(fold.verdict == "better" for fold in found.folds):  # A better fold explains a difference.
        return None
    outcome = Outcome.DIFFERENT if differing else Outcome.MAGNIFIED
    before, after = pair.before.main, pair.after.main
    ends = [*before.outputs, *(name for form in forms.values() for name in (*form.data_inputs, *form.outputs))]
    links = links_between(before, after, ((name, name) for name in ends))
    for result in differing or found.completed:
        if disagreement := pair.disagreement(result, outcome):
            locator = Locator(disagreement, links, NUDGES[pair.precision])
            if origin := locator.origin(is_certain=bool(differing)):
                return replace(origin, match=Matches(rewriter, after, forms, {}).id_of(*origin.part.nodes))
            if not differing and not locator.is_complete:
                raise RunError("too many of them magnify rounding")
    return None


def _with_origin(found: Evidence, origin: Origin | None) -> Evidence:
    """Add the origin to the evidence, and to that of the fold that it lies in.

    That fold then does not pass, even if it agreed with its chain when it was checked alone.
    """
    folds = (replace(fold, origin=origin) if origin and fold.match == origin.match else fold for fold in found.folds)
    return replace(found, origin=origin, folds=tuple(folds))


def _with_drift(rewriter: Rewriter, forms: Mapping[str, Form], pair: Pair, found: Evidence) -> Evidence:
    taps = {form.result: key for key, form in forms.items() if form.finding.scope is rewriter.main}
    changes_layout = any(form.changes_layout for form in forms.values())
    tapped = folded(rewriter, forms.values(), pair.before, keeps_outputs=True) if changes_layout else pair.after

    def with_drift(result: OnProvider) -> OnProvider:
        pair.runtime.job.progress(f"Following the drift on {label(result.provider)}")
        (before, after), feeds = pair.sides_on(result.provider), pair.telling_sample(result).feeds
        errors = inherited_errors(
            before, replace(after, subject=tapped), {name: name for name in taps}, feeds, pair.precision
        )
        return replace(result, drift=tuple(replace(each, name=taps[name]) for name, each in errors.items()))

    return replace(found, runs=tuple(result if result.unavailable else with_drift(result) for result in found.runs))
