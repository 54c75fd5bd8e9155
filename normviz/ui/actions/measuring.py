"""Start measurements, and give their results as they stand under the header's settings."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import Any, Literal, TypeVar

from markupsafe import Markup

from normviz.errors import NormvizError
from normviz.families.changes.finding import ChangedRegion
from normviz.graph.facts import FLOATS
from normviz.measure.running.runtime import CancelledError, Job, RunError
from normviz.render import audit, check, conversion, evidence
from normviz.render.form_table import FormCells, StatedCells
from normviz.render.markup import tag
from normviz.render.numbers import counted
from normviz.render.remarks import warnings
from normviz.review.comparison import Comparison
from normviz.review.conditions import Conditions
from normviz.review.results import check_key, form_key, model_key, run_setup
from normviz.review.store import ResultStore, StoredResult
from normviz.rewrite.form import Form
from normviz.ui.actions import mixing
from normviz.ui.actions.request import Request
from normviz.ui.nodes import nodes_of
from normviz.ui.tasks import Purpose

T = TypeVar("T")


def do_watch(request: Request) -> None:
    """Measure those forms of the match in view that lack figures for the present settings."""
    document, snapshot = request.document, request.snapshot
    if not document.is_ready or snapshot.plan is not document.review.snapshot().plan:
        return
    options, key, wants_real = document.options, _failure_key(request), _wants_real(request)

    def work(job: Job) -> None:
        forms = _unmeasured(request, wants_real=wants_real)  # Some may have been measured in the meantime.
        try:
            if forms and document.options is options:
                document.review.results.measure_forms(snapshot, forms, job, options, real=wants_real)
        except CancelledError:
            raise
        except NormvizError as error:
            document.failures[key] = str(error)
            request.controller.refresh()

    _notice_changed_inputs(request)
    if snapshot.plan.changes:
        mixing.rank_unasked(request)
    if key not in document.failures and _unmeasured(request, wants_real=wants_real):
        request.controller.tasks.start("watch", work, document.python)


def do_measure(request: Request) -> None:
    """Start measuring every form of the match in view, on real activations too. Changes are ranked first."""
    results, options, forms = request.review.results, request.document.options, request.match.forms
    if not forms:
        raise NormvizError(f"'{request.id}' does not fold, so there is nothing to compare.")
    if _is_a_change(request) and request.document.ranking_of(request.snapshot) is None:
        mixing.do_rank(request)
        return
    request.document.failures.pop(_failure_key(request), None)
    _start(request, "measure", lambda job: results.measure_forms(request.snapshot, forms, job, options, real=True))


def do_compare(request: Request) -> None:
    results, options = request.review.results, request.document.options
    _start(request, "compare", lambda job: results.measure_model(request.snapshot, job, options))


def do_audit(request: Request) -> None:
    results, options = request.review.results, request.document.options
    _start(request, "audit", lambda job: results.measure_audit(request.snapshot, job, options))


def do_check(request: Request) -> None:
    results, options, expected = request.review.results, request.document.options, request.document.expected
    _start(request, "check", lambda job: results.measure_check(request.snapshot, expected, job, options))


def do_profile(request: Request) -> None:
    results, options = request.review.results, request.document.options
    _start(request, "profile", lambda job: results.measure_profile(request.snapshot, job, options))


def do_statistics(request: Request, key: str, tensor: str) -> None:
    """Start measuring the statistics of a tensor that the node with this key reads or writes.

    Several such tasks may be queued at once.
    """
    document, results, snapshot = request.document, request.review.results, request.snapshot
    (node,) = nodes_of(snapshot.rewriter.main).named(key)
    _notice_changed_inputs(request)
    place, options = (node.scope.home(tensor), tensor), document.options

    def work(job: Job) -> None:
        try:
            results.measure_tensor(snapshot, place, job, options)
        except RunError as error:
            raise NormvizError(f"There are no statistics of '{tensor}': {str(error).rstrip('.')}.") from None

    request.controller.tasks.start("statistics", work, document.python)


def do_accept_fixes(request: Request) -> None:
    """Accept the forms that the audit in view has found to help."""
    review, snapshot = request.review, request.snapshot
    fixes = _fixes(request)
    review.accept_forms(fixes)
    overturned = sum(snapshot.statuses[key] == "rejected" for key in fixes)
    among = f", {overturned:,} of which you had rejected" if overturned else ""
    request.controller.tell(f"Accepted the fixes: {len(fixes):,}{among}. Audit again to check them.", "plain")


def do_accept_cure(request: Request) -> None:
    """Accept the form with which the check in view has found the model to be right."""
    found = request.document.check_of(request.snapshot)
    if not (found and (origin := found.origin) and origin.form):
        raise NormvizError("The check is out of date, so nothing was accepted. Check again.")
    request.review.accept(*origin.cured_matches, form=origin.form)
    accepted = counted(len(origin.cured_matches), "fold")
    request.controller.tell(f"Accepted {accepted} as '{origin.form}'. Check again to see the result.", "plain")


def do_cancel(request: Request) -> None:
    request.controller.tasks.cancel()
    request.controller.tell("The measurement was cancelled.", "plain")


def do_forms(request: Request) -> dict[str, Any]:
    """The table of the forms of the match in view, with the notes and warnings on the form in view."""
    match, breakage = request.match, _breakage(request)
    stored = {form: each for form in match.forms if (each := _stored(request, form))}
    is_local, results = match.finding.is_local, {form: each.result for form, each in stored.items()}
    cells: FormCells | StatedCells = FormCells(match.forms, results, breakage)
    if not match.finding.is_measured_alone:
        cells = StatedCells(match.finding, {"Own error": mixing.own_error_text(request)} if is_local else {})
    rows = [
        {
            "form": form.name if form else None,
            "summary": form.summary if form else "the nodes as exported" if is_local else "no remedy",
            "badges": str(cells.badges(form)),
            "cells": str(cells.of_form(form) if form else cells.of_chain()),
        }
        for form in ([None, *match.forms] if match.forms else [])
    ]
    found = stored[request.form].result if request.form in stored else None
    return {
        "head": str(cells.head()),
        "rows": rows,
        "findings": list(_findings(request, breakage)),
        "basis": _basis(request, list(stored.values())),
        "canMeasure": is_local and not all(form in stored and stored[form].is_real for form in match.forms),
        "notes": match.caveats_of(request.form),
        "warnings": [each.heading for each in warnings(found)] if found else [],
    }


def do_figures(request: Request, part: Literal["accuracy", "speed"]) -> str:
    """The HTML of the accuracy or the speed of the form in view.

    If the form has no figures, it says why measuring failed, and is empty if that has not been tried.
    """
    if (stored := _stored(request, request.form)) is None:
        failure = request.form and _failure(request)
        return str(tag("p", failure, class_="nv-aside nv-bad")) if failure else ""
    found = stored.result
    return str(evidence.cards(found) + evidence.accuracy(found) if part == "accuracy" else evidence.speed(found))


def do_results(request: Request) -> dict[str, Any]:
    document, snapshot = request.document, request.snapshot
    results, conditions, model = document.review.results, document.conditions, model_key(snapshot)
    checked, key = (
        document.check_of(snapshot),
        check_key(snapshot, document.expected, document.python, document.options),
    )
    check_view = _whole(results.checks, key, conditions, check.everything, what="the folds or the settings")
    if check_view and checked and document.expected is not None and document.options.inputs is None:
        check_view["conditions"] = "the inputs that came with the expected tensors"
    return {
        "compare": _whole(
            results.models, model, conditions, evidence.everything, partial(document.ran_here, snapshot=snapshot)
        ),
        "check": check_view,
        "audit": _whole(results.audits, model, conditions.of_one_model, audit.everything),
        "convert": _whole(
            results.conversions, model, conditions, conversion.everything, what="the decisions or the target"
        ),
        "rank": mixing.changes_view(request),
        "hasOrigin": bool(checked and checked.origin),
        "cure": checked.origin.form if checked and checked.origin else None,
        "fixes": len(_fixes(request)),
    }


def _start(request: Request, purpose: Purpose, work: Callable[[Job], object]) -> None:
    _notice_changed_inputs(request)
    if not request.controller.tasks.is_pending(purpose):
        request.controller.tasks.start(purpose, work, request.document.python)


def _notice_changed_inputs(request: Request) -> None:
    """Work out the conditions again and show any change, since arrays given as inputs may be changed in place."""
    document = request.document
    earlier = document.conditions
    document.set_options(document.options)
    if document.conditions != earlier:
        request.controller.refresh()


def _is_a_change(request: Request) -> bool:
    return isinstance(request.match.finding, ChangedRegion)


def _stored(request: Request, form: Form | None) -> StoredResult[Comparison] | None:
    return request.document.measured(request.snapshot, form)


def _run_setup(request: Request) -> Hashable:
    return run_setup(request.snapshot, request.document.python, request.document.options)


def _unmeasured(request: Request, *, wants_real: bool) -> list[Form]:
    """The match's forms that lack figures for the present settings, starting with the form in view."""
    wanted = _run_setup(request)

    def is_measured(form: Form) -> bool:
        stored = _stored(request, form)
        return stored is not None and stored.setup == wanted and (stored.is_real or not wants_real)

    forms = request.match.forms if request.match.finding.is_measured_alone else []
    return sorted(filterfalse(is_measured, forms), key=lambda form: form != request.form)


def _wants_real(request: Request) -> bool:
    """Whether to measure on real activations: if the model is small, or an audit has found the chain to break.

    Random tensors would hide what the audit has found.
    """
    return request.document.is_small or bool(_breakage(request))


def _breakage(request: Request) -> str:
    found = request.document.broken_chains(request.snapshot).get(request.id)
    return f"The chain breaks in float16: {audit.sentence(found)}" if found else ""


def _failure_key(request: Request) -> Hashable:
    return request.snapshot.plan, request.id, request.document.conditions, _run_setup(request)


def _failure(request: Request) -> str:
    """Why the automatic measurement of the match in view has failed, or the empty string."""
    cause = request.document.failures.get(_failure_key(request))
    return f"Not measured. {cause}" if cause else ""


def _basis(request: Request, stored: list[StoredResult[Comparison]]) -> str:
    """A sentence on what the errors in the table of forms were measured on, or on why they were not measured."""
    if failure := _failure(request):
        return failure
    if not stored or _is_a_change(request):
        return ""
    runs = (run for each in stored for run in each.result.completed)
    is_real = all(any(probe.is_real for probe in run.probes) for run in runs)
    conditions = request.document.conditions
    if is_real:
        return f"Errors on the activations of {conditions}."
    is_narrow = FLOATS.get(request.match.finding.dtype) == 16
    return f"Errors on random tensors ({conditions}){', which do not show an overflow' if is_narrow else ''}."


def _findings(request: Request, breakage: str) -> Iterator[str]:
    """Sentences on what measurements have shown about the match in view, beyond its table of forms."""
    match, form, conditions = request.match, request.form, request.document.conditions
    if breakage:
        yield f"✕ {breakage}"
    for each in request.document.review.results.forms.history(form_key(request.snapshot, form)):
        if each.conditions != conditions and each.result.verdict == "different":
            yield f"✕ Its outputs differed with other settings: {each.conditions}."
    if (stored := _stored(request, form)) and any(run.is_stand_in for run in stored.result.runs):
        yield "Where it has no kernel, plain ops stood in to check its outputs."
    if made := request.snapshot.recommendations.get(match.id):
        earlier = "" if made.conditions == conditions else f"With other settings ({made.conditions}): "
        yield f"{earlier}{match.recommendation}"


def _whole(
    store: ResultStore[T],
    subject: Hashable,
    conditions: Conditions,
    write: Callable[[T], Markup],
    is_from_here: Callable[[StoredResult[T]], bool] = lambda stored: True,
    what: str = "the folds",
) -> dict[str, str] | None:
    """The view of a result on the whole model: the current one, or else the newest with what has changed since.

    `what` is the phrase to use if its subject has changed. Returns None if the store is empty.
    """
    if (stored := store.find(subject, conditions) or store.newest) is None:
        return None
    other_settings = replace(stored.conditions, samples=conditions.samples) != conditions
    changes = [
        *([what] if stored.subject != subject else []),
        *(["the inputs"] if stored.conditions.samples != conditions.samples else []),
        *(["the settings"] if other_settings or not is_from_here(stored) else []),
    ]
    return {"html": str(write(stored.result)), "conditions": str(stored.conditions), "changed": " and ".join(changes)}


def _fixes(request: Request) -> dict[str, Form]:
    found = request.document.audit_of(request.snapshot)
    return found.fixes if found else {}
