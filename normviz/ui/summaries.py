"""Build what the browser is sent about all matches at once: the header, the list and its figures, but no weights."""

import math
from collections import Counter
from collections.abc import Container
from typing import Any

from normviz.graph.passes.lowering import LOWEST
from normviz.measure.comparing.mixes import precision_of_mixes
from normviz.providers import catalogue
from normviz.render.form_table import ratio_text
from normviz.render.numbers import duration, short
from normviz.render.remarks import warnings
from normviz.review.comparison import Comparison
from normviz.review.match import Match, matches_of
from normviz.review.mixing import regions_of
from normviz.review.plan import Choices, Plan
from normviz.review.precision import PRECISIONS
from normviz.review.results import run_setup
from normviz.review.snapshot import Snapshot
from normviz.targets import TARGETS
from normviz.ui.document import Document

_WITH_EVERY_NORM = 23  # the first opset that has an op for every norm
_NEARLY_ALL = 0.9
_LONGEST_LABEL = 24  # characters that a row shows on a laptop
_LARGEST = 1e300
"""What an infinite error is sorted by, since JSON has no infinity."""
_LETTERS = {"open": "o", "accepted": "a", "rejected": "r", "refused": "x"}


def state(document: Document, snapshot: Snapshot, revision: int, edition: int) -> dict[str, Any]:
    """The values of the widget's traits that any decision or result may change."""
    return {
        "header": _header(document, snapshot) | {"revision": revision, "edition": edition},
        "statuses": "".join(_LETTERS[status] for status in snapshot.statuses.values()),
        "amendments": _amendments(snapshot),
        "scores": _scores(document, snapshot),
    }


def rows(plan: Plan) -> list[dict[str, Any]]:
    """The rows of the list of matches as they are before any decision, so that they are sent only once for a plan."""
    matches = matches_of(Snapshot(plan))
    paths = _without_root([_path_of(plan.by_id[match.id]) for match in matches])
    leaves = Counter(path[-1] for path in paths)
    usual = {leaf for leaf, count in leaves.items() if count >= _NEARLY_ALL * len(paths) and count > 1}
    return [
        {
            "id": match.id,
            "family": match.family,
            "kind": match.kind,
            "forms": [form.name for form in match.forms],
            "isLocal": match.finding.is_local,
            "stays": plan.by_id[match.id].is_at_its_best,
            **_names(path, usual),
            **_changeable(match, is_left=False),
        }
        for match, path in zip(matches, paths, strict=True)
    ]


def _header(document: Document, snapshot: Snapshot) -> dict[str, Any]:
    return {
        "name": snapshot.source.name,
        "path": str(snapshot.source.path or ""),
        "unsaved": document.file.fault if document.file else "",
        "isReady": document.is_ready,
        "progress": "" if document.failure else document.progress,
        "tally": _tally(snapshot),
        "change": snapshot.change_summary() if document.is_ready else "",
        "target": snapshot.target.name,
        "targets": {name: target.label for name, target in TARGETS.items()},
        "precision": snapshot.plan.precision.name,
        "precisions": PRECISIONS,
        "converts": snapshot.plan.precision.converts,
        **_of_changes(document, snapshot),
        "opset": snapshot.plan.lowered_to,
        "opsets": _opsets(snapshot),
        "providers": _where_it_runs(document, snapshot),
        "inputs": _inputs(document, snapshot),
        "settings": str(
            hash((snapshot.plan, document.conditions, run_setup(snapshot, document.python, document.options)))
        ),
        "audits": str(hash(tuple(document.broken_chains(snapshot)))),
        "canUndo": document.review.can_undo,
        "canRedo": document.review.can_redo,
    }


def _of_changes(document: Document, snapshot: Snapshot) -> dict[str, str]:
    if (changes := snapshot.plan.changes) is None:
        return {"second": "", "worst": ""}
    ranking, second = document.ranking_of(snapshot), changes.second.model
    worst = [regions_of(snapshot)[place].id for place in ranking.worst_first[:1]] if ranking else []
    return {"second": str(second.path or second.name), "worst": "".join(worst)}


def _where_it_runs(document: Document, snapshot: Snapshot) -> str:
    newest = document.review.results.forms.newest
    ran = [catalogue.label(run.provider) for run in newest.result.completed] if newest else ["CPU"]
    return ", ".join([*(document.provider_names(snapshot) or ran), *(["other Python"] if document.python else [])])


def _inputs(document: Document, snapshot: Snapshot) -> str:
    inputs = str(document.conditions).removesuffix(" inputs").replace("generated inputs", "generated")
    if document.expected is not None:
        inputs = "with the expected" if document.options.inputs is None else f"{inputs}, expected"
    return f"fixed shapes, {inputs}" if snapshot.rewriter.shapes else inputs


def _tally(snapshot: Snapshot) -> str:
    """The header's count of matches by status.

    A norm that is already as the target wants it has the status "refused", but is counted as "staying", since it is no
    bad news.
    """
    counts: Counter[str] = Counter(snapshot.statuses.values())
    refused = (key for key, status in snapshot.statuses.items() if status == "refused")
    staying = sum(snapshot.plan.by_id[key].is_at_its_best for key in refused)
    others = {"refused": counts["refused"] - staying, "staying": staying}
    parts = [f"{counts[status]:,} {status}" for status in ("accepted", "rejected", "open")]
    return " · ".join([*parts, *(f"{count:,} {word}" for word, count in others.items() if count)])


def _opsets(snapshot: Snapshot) -> list[int]:
    """The opsets that the user can choose to lower the model to. There are none unless the target lowers it."""
    if not snapshot.target.lowers:
        return []
    own, chosen = snapshot.rewriter.main.opset, snapshot.plan.lowered_to
    return sorted({*range(LOWEST, max(own, _WITH_EVERY_NORM) + 1), own, chosen}, reverse=True)


def _amendments(snapshot: Snapshot) -> dict[str, dict[str, Any]]:
    """By match id, the new fields of each row that a decision or a recommendation has changed."""
    kept = {key for key, made in snapshot.recommendations.items() if made.form is None}
    return {
        key: _changeable(Match(snapshot, choices.finding), is_left=key in kept)
        for key, choices in snapshot.plan.by_id.items()
        if key in kept or snapshot.forms[key] is not choices.named(None)
    }


def _changeable(match: Match, *, is_left: bool) -> dict[str, Any]:
    form = match.form.name if match.form else None
    advice = ("chain is best" if match.finding.is_measured_alone else "left out") if is_left else ""
    return {"summary": match.summary, "form": form, "reason": match.reason, "advice": advice}


def _path_of(choices: Choices) -> list[str]:
    """The modules in a match's id. The family's suffix is left out, since the row says what the match is."""
    return choices.id.replace(choices.family.id_suffix, "").split("/")


def _without_root(paths: list[list[str]]) -> list[list[str]]:
    """The paths without any leading modules that hold nearly all matches, such as "decoder", which tell none apart."""
    while roots := Counter(path[0] for path in paths if path[1:]):
        ((root, count),) = roots.most_common(1)
        if len(roots) > 1 or count < _NEARLY_ALL * len(paths):
            break
        paths = [path[1:] if path[1:] and path[0] == root else path for path in paths]
    return paths


def _names(path: list[str], usual_leaves: Container[str]) -> dict[str, str]:
    """Split a module path into the heading of its group in the list, the label of its row, and any ending left over.

    A group ends at the first numbered module, such as up_blocks.0, unless a block like mid_block holds it. The list
    shows only the end of a long label, so such a label leaves out a last name that nearly all matches have.
    """
    *module, leaf = path
    if len(module) > 1 and "block" in module[0]:
        depth = 1
    else:
        depth = next((k + 1 for k, part in enumerate(module[:2]) if part[-1:].isdecimal()), 1)
    group, label = " / ".join(module[:depth]), " / ".join([*module[depth:], leaf])
    if leaf in usual_leaves and module[depth:] and len(label) > _LONGEST_LABEL:
        return {"group": group, "label": " / ".join(module[depth:]), "ending": leaf}
    return {"group": group, "label": label, "ending": ""}


def _scores(document: Document, snapshot: Snapshot) -> dict[str, dict[str, Any]]:
    """By match id, the error and time that the list shows and sorts by. Figures from other settings are left out."""
    found = ((key, document.measured(snapshot, form)) for key, form in snapshot.forms.items())
    scores = {key: _score(stored.result) for key, stored in found if stored}
    scores |= _own_errors(document, snapshot)
    for key in document.broken_chains(snapshot).keys() - snapshot.accepted.keys():
        score = scores.get(key, {"error": None, "time": None, "text": {}})
        scores[key] = score | {"tone": "bad", "text": score["text"] | {"graph": "✕ float16"}}
    return scores


def _own_errors(document: Document, snapshot: Snapshot) -> dict[str, dict[str, Any]]:
    """The score of each change that has been ranked. It is bad news if the change alone is past the tolerance."""
    if not (changes := snapshot.plan.changes) or (ranking := document.ranking_of(snapshot)) is None:
        return {}
    tolerance, matches = document.options.tolerance_for(precision_of_mixes(changes)), regions_of(snapshot)
    return {
        matches[place].id: {
            "error": min(error, _LARGEST),
            "time": None,
            "tone": "bad" if error > tolerance else "plain",
            "text": dict.fromkeys(("graph", "error"), f"Δ {short(error)}"),
        }
        for place, error in ranking.own_errors.items()
    }


def _score(comparison: Comparison) -> dict[str, Any]:
    timing, error = comparison.timing, comparison.difference
    tones = [each.tone for each in warnings(comparison)]
    tone = "bad" if "bad" in tones else "warn" if tones else "good" if timing and timing.is_faster else "plain"
    gist = ratio_text(timing) if timing and comparison.passed else f"Δ {short(error)}"
    return {
        "error": error if math.isfinite(error) else _LARGEST,
        "time": timing.before if timing else None,
        "tone": tone,
        "text": {"graph": gist, "error": f"Δ {short(error)}", "time": duration(timing.before) if timing else "no time"},
    }
