"""Write a snapshot out as an HTML table, as an offline report, or as a Python script."""

import os
import platform
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from markupsafe import Markup

from normviz.examples import FOLDER
from normviz.families.registry import default_families, names_of
from normviz.families.rules.family import rules_among
from normviz.files.paths import PathLike
from normviz.files.save import save_text
from normviz.files.source import Model
from normviz.measure.comparing.evidence import Evidence
from normviz.measure.options import Options, listed
from normviz.render import report
from normviz.render.markup import join
from normviz.render.numbers import counted
from normviz.review import notices
from normviz.review.conditions import Conditions
from normviz.review.match import Match, matches_of
from normviz.review.mixing import Mixing
from normviz.review.overview import overview_of
from normviz.review.plan import Choices
from normviz.review.results import Results, form_key, model_key
from normviz.review.snapshot import Snapshot
from normviz.review.store import ResultStore
from normviz.targets import DEFAULT_TARGET

T = TypeVar("T")

_VERBS = {"accepted": "accept", "rejected": "reject"}


def table_of(snapshot: Snapshot, mixing: Mixing) -> Markup:
    figures = mixing.figures(snapshot)
    entries = [_entry(match, figures.get(match.id)) for match in matches_of(snapshot)]
    return report.matches(overview_of(snapshot.plan), snapshot.headline(), entries)


def save_report(
    snapshot: Snapshot, results: Results, mixing: Mixing, path: PathLike, conditions: Conditions | None = None
) -> Path:
    """Write a snapshot and its stored results as one offline HTML page.

    A result that was not made under `conditions` is marked as out of date. The default conditions are those of the last
    comparison.
    """
    conditions = conditions or results.latest_conditions
    conditions = conditions and conditions.refreshed()

    def measured(
        store: ResultStore[T], subject: Hashable, conditions: Conditions | None = conditions
    ) -> report.ReportedResult[T] | None:
        if (stored := store.nearest(subject, conditions)) is None:
            return None
        return report.ReportedResult(stored.result, str(stored.conditions), conditions in (None, stored.conditions))

    summary = report.Summary(
        overview_of(snapshot.plan),
        snapshot.headline(),
        _provenance(conditions),
        measured(results.models, model_key(snapshot)),
        measured(results.audits, model_key(snapshot), conditions and conditions.of_one_model),
        measured(results.conversions, model_key(snapshot)),
        [(need.runtime, need.op, need.needs) for need in notices.runtime_needs(snapshot)],
        mixing.html(snapshot, conditions),
    )

    def of_match(match: Match) -> report.ReportedResult[Evidence] | None:
        """The measurement to report for a match.

        If its fold has failed in the current comparison of the whole model, that failure is shown, whatever the form
        did on other tensors.
        """
        whole = summary.comparison
        folds = whole.result.folds if whole and whole.is_current else ()
        if whole and (failed := next((each for each in folds if each.match == match.id and not each.passed), None)):
            return replace(whole, result=failed)
        return measured(results.forms, form_key(snapshot, match.form))

    figures = mixing.figures(snapshot, conditions)
    entries = [_entry(match, figures.get(match.id), of_match(match)) for match in matches_of(snapshot)]
    return save_text(report.report(summary, entries), snapshot.source, path, snapshot.kept)


def script(snapshot: Snapshot, options: Options) -> str:
    """Python source that loads the model, repeats the snapshot's decisions and saves the result.

    Every name from the model goes through repr, so it cannot break out of its string. The places that would break in
    float16 are matches only once `recommend` has found them, so the decisions on those follow that call. It gets
    the `options` with which they were found.
    """
    matches = snapshot.plan.by_id.values()
    lines = ["import normviz", "", f"review = normviz.load({', '.join(_load_arguments(snapshot))})"]
    lines += _deciding(snapshot, (each for each in matches if each.finding.is_local))
    if snapshot.plan.precision.converts:
        lines.append(f"review.recommend({_measuring_arguments(options)})")
        places = [each for each in matches if not each.finding.is_local]
        lines += _deciding(snapshot, places)
        if left := [each.id for each in places if snapshot.statuses[each.id] == "open"]:
            lines += ["review.reopen(", *(f"    {key!r}," for key in left), ")"]
    return "\n".join([*lines, f"review.save({default_name(snapshot, model_ending(snapshot))!r})", ""])


def _deciding(snapshot: Snapshot, matches: Iterable[Choices]) -> Iterator[str]:
    """The lines that accept and reject these matches as the snapshot does."""
    calls: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for choices in matches:
        status, decision = snapshot.statuses[choices.id], snapshot.decision(choices)
        if decision and status in _VERBS:
            calls[_VERBS[status], decision.form].append(choices.id)
    for verb, form in sorted(calls, key=lambda call: call[0]):
        yield from (f"review.{verb}(", *(f"    {key!r}," for key in calls[verb, form]))
        yield from (f"    form={form!r},", ")") if form else (")",)


def _measuring_arguments(options: Options) -> str:
    files = [os.fspath(each) for each in listed(options.inputs) if isinstance(each, str | os.PathLike)]
    given = {"inputs": files[0] if len(files) == 1 else files, "dims": options.dims, "tolerance": options.tolerance}
    are_arrays = len(files) < len(listed(options.inputs))
    return ", ".join(
        "inputs=inputs" if name == "inputs" and are_arrays else f"{name}={value!r}"
        for name, value in given.items()
        if value or (name == "inputs" and are_arrays)
    )


def model_ending(snapshot: Snapshot) -> str:
    if snapshot.plan.precision.converts:
        return ".float16.onnx"
    return ".mixed.onnx" if snapshot.plan.changes else ".folded.onnx"


def default_name(snapshot: Snapshot, ending: str) -> str:
    path = snapshot.source.path
    return f"{path.stem if path else 'model'}{ending}"


def _provenance(conditions: Conditions | None) -> str:
    when = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    machine = f"{platform.node()} ({platform.system()} {platform.machine()}, {counted(os.cpu_count() or 1, 'core')})"
    inputs = f"Settings: {conditions}." if conditions else "No outputs were compared."
    return f"Written by normviz {metadata.version('normviz')} on {when}, on the machine {machine}. {inputs}"


def _load_arguments(snapshot: Snapshot) -> list[str]:
    arguments = [_source_code(snapshot.source, "model")]
    settings = {
        "target": None if snapshot.target.name == DEFAULT_TARGET else snapshot.target.name,
        "max_opset": snapshot.plan.max_opset,
        "shapes": snapshot.rewriter.shapes,
        "precision": snapshot.plan.precision.name if snapshot.plan.precision.converts else None,
    }
    arguments += [f"{name}={value!r}" for name, value in settings.items() if value]
    decided = {entry.family for entry in snapshot.stored().entries}
    needed = names_of([family for family in snapshot.rewriter.families if family.is_default or family in decided])
    if needed != names_of(default_families()):
        arguments.append(f"families={needed!r}")
    if rules := rules_among(snapshot.rewriter.families):  # A function cannot be written out.
        arguments.append(f"rules={rules!r}" if all(rule.is_text for rule in rules) else "rules=rules")
    if changes := snapshot.plan.changes:
        arguments.append(f"changes={_source_code(changes.second.model, 'changed_model')}")
    return arguments


def _source_code(model: Model, variable: str) -> str:
    """The expression for a model in a script. One that has no file goes by the name of a variable."""
    if model.path is None:
        return variable
    return f"normviz.example({model.path.stem!r})" if model.path.parent == FOLDER else repr(str(model.path))


def _entry(
    match: Match, own_error: str | None, measured: report.ReportedResult[Evidence] | None = None
) -> report.ReportedMatch:
    form, details = match.form.name if match.form else "", partial(_details, match)
    return report.ReportedMatch(
        match.id,
        match.status,
        " · ".join(filter(None, [match.summary, own_error])),
        form,
        match.reason or "",
        details,
        measured,
        match.finding.is_measured_alone,
    )


def _details(match: Match, with_picture: bool) -> Markup:
    conditions = match.lesson(match.form).conditions()
    if not with_picture:
        return conditions
    return join([match.as_html(match.form), conditions if match.foldable else ""])
