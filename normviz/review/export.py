"""A snapshot written out: as a table, as an offline report, and as a script."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from markupsafe import Markup

from normviz.examples import FOLDER
from normviz.files.paths import PathLike
from normviz.files.save import save_text
from normviz.measure.evidence import Evidence
from normviz.render import report
from normviz.render.lesson.pages import conditions
from normviz.render.markup import join
from normviz.review.match import Match, matches_of
from normviz.review.results import Results
from normviz.review.snapshot import Snapshot
from normviz.targets import DEFAULT_TARGET

_VERBS = {"accepted": "accept", "rejected": "reject"}


def overview(snapshot: Snapshot) -> Markup:
    return report.overview(snapshot.source.name, snapshot.headline(), list(map(_entry, matches_of(snapshot))))


def save_report(snapshot: Snapshot, results: Results, path: PathLike) -> Path:
    entries = [_entry(match, results.of_form(snapshot, match.form)) for match in matches_of(snapshot)]
    page = report.report(snapshot.source.name, snapshot.headline(), entries, results.of_model(snapshot))
    return save_text(page, snapshot.source, path, snapshot.kept)


def script(snapshot: Snapshot) -> str:
    """Every name from the model goes through repr, so it stays a string."""
    calls: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for key, choices in snapshot.plan.by_id.items():
        status, decision = snapshot.statuses[key], snapshot.decision(choices)
        if decision and status in _VERBS:
            calls[_VERBS[status], decision.form].append(key)
    lines = ["import normviz", "", f"review = normviz.load({', '.join(_load_arguments(snapshot))})"]
    for verb, form in sorted(calls, key=lambda call: call[0]):
        lines += [f"review.{verb}(", *(f"    {key!r}," for key in calls[verb, form])]
        lines += [f"    form={form!r},", ")"] if form else [")"]
    return "\n".join([*lines, f"review.save({default_name(snapshot, '.folded.onnx')!r})", ""])


def default_name(snapshot: Snapshot, ending: str) -> str:
    path = snapshot.source.path
    return f"{path.stem if path else 'model'}{ending}"


def _load_arguments(snapshot: Snapshot) -> list[str]:
    if (path := snapshot.source.path) is None:
        arguments = ["model"]
    else:
        arguments = [f"normviz.example({path.stem!r})" if path.parent == FOLDER else repr(str(path))]
    settings = {
        "target": None if snapshot.target.name == DEFAULT_TARGET else snapshot.target.name,
        "max_opset": snapshot.plan.max_opset,
        "shapes": snapshot.rewriter.shapes,
    }
    return arguments + [f"{name}={value!r}" for name, value in settings.items() if value]


def _entry(match: Match, evidence: Evidence | None = None) -> report.Entry:
    form, details = match.form.name if match.form else "", partial(_details, match)
    return report.Entry(match.id, match.status, match.summary, form, match.reason or "", details, evidence)


def _details(match: Match, with_picture: bool) -> Markup:
    if not with_picture:
        return conditions(match.finding, match.refusal)
    return join([match.as_html(), conditions(match.finding, None) if match.foldable else ""])
