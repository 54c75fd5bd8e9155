"""What the browser is sent of all matches at once: the header, the list and the figures. Never weights."""

import math
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from normviz.graph.index import Node
from normviz.graph.lowering import LOWEST
from normviz.render.evidence import accuracy, cards, speed
from normviz.render.numbers import duration, short
from normviz.render.remarks import remarks
from normviz.render.verdicts import verdict
from normviz.review.comparison import Comparison
from normviz.review.match import matches_of
from normviz.review.results import Results
from normviz.review.snapshot import Snapshot
from normviz.targets import TARGETS

_WITH_EVERY_NORM = 23  # the opset
_LETTERS = {"open": "o", "accepted": "a", "rejected": "r", "refused": "x"}


def header(snapshot: Snapshot, *, can_undo: bool) -> dict[str, Any]:
    return {
        "name": snapshot.source.name,
        "change": snapshot.change_summary(),
        "tally": snapshot.tally(),
        "target": snapshot.target.name,
        "targets": {name: target.label for name, target in TARGETS.items()},
        "opset": snapshot.rewriter.ceiling,
        "opsets": _opsets(snapshot),
        "canUndo": can_undo,
    }


def statuses(snapshot: Snapshot) -> str:
    return "".join(_LETTERS[status] for status in snapshot.statuses.values())


def rows(snapshot: Snapshot, place_of: Callable[[Node], float]) -> list[dict[str, Any]]:
    matches = matches_of(snapshot)
    kept = {key for key, made in snapshot.recommendations.items() if made.form is None}
    paths = [match.id.split("/") for match in matches]
    columns = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
    return [
        {
            "id": match.id,
            "summary": match.summary,
            "kind": match.kind,
            "exact": match.exact,
            "reason": match.reason,
            "form": match.form.name if match.form else "",
            "forms": [form.name for form in match.forms],
            "isAtItsBest": snapshot.plan.by_id[match.id].is_at_its_best,
            "keepChain": match.id in kept,
            "place": round(place_of(match.finding.anchor), 4),
            **_group_and_label(path[shared:]),
        }
        for match, path in zip(matches, paths, strict=True)
    ]


def scores(snapshot: Snapshot, results: Results) -> dict[str, dict[str, Any]]:
    """What the list shows and sorts by."""
    return {key: _score(found) for key, form in snapshot.forms.items() if (found := results.of_form(snapshot, form))}


def evidence(comparison: Comparison | None) -> dict[str, Any]:
    if comparison is None:
        return {}
    return {
        "cards": str(cards(comparison)),
        "accuracy": str(accuracy(comparison)),
        "speed": str(speed(comparison)),
        "warnings": [
            card.heading for card in (verdict(comparison), *remarks(comparison)) if card.tone in ("warn", "bad")
        ],
    }


def _opsets(snapshot: Snapshot) -> list[int]:
    """To choose from, if the target lowers the model."""
    own, chosen = snapshot.rewriter.main.opset, snapshot.rewriter.ceiling
    return (
        sorted({*range(LOWEST, max(own, _WITH_EVERY_NORM) + 1), own, chosen}, reverse=True)
        if snapshot.target.lowers
        else []
    )


def _group_and_label(path: list[str]) -> dict[str, str]:
    """A group ends at the first numbered module, such as up_blocks.0, unless a block like mid_block holds it."""
    *module, leaf = path
    if len(module) > 1 and "block" in module[0]:
        depth = 1
    else:
        depth = next((k + 1 for k, part in enumerate(module[:2]) if part[-1:].isdecimal()), 1)
    return {"group": " / ".join(module[:depth]), "label": " / ".join([*module[depth:], leaf])}


def _score(comparison: Comparison) -> dict[str, Any]:
    timing, error = comparison.timing, comparison.difference
    text = {"error": f"Δ {short(error)}", "time": duration(timing.before) if timing else "no time"}
    return {"error": error if math.isfinite(error) else 1e300, "time": timing.before if timing else None, "text": text}
