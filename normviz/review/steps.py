"""The steps by which one snapshot follows another. Each gives the new one, and the ids that it decided."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from normviz.forms.form import Form
from normviz.measure.evidence import Evidence
from normviz.measure.ranking import rank_forms
from normviz.review.decisions import Decision
from normviz.review.plan import Choices
from normviz.review.recommendation import Recommendation
from normviz.review.snapshot import Snapshot

Outcome = tuple[Snapshot, list[str]]


def accept(snapshot: Snapshot, matches: list[Choices], form: str | None) -> Outcome:
    for choices in matches:  # one by one, since each form must keep clear of those before it
        snapshot = snapshot.changed({choices.id: snapshot.acceptance(choices, form)})
    return snapshot, [choices.id for choices in matches]


def accept_open(snapshot: Snapshot, matches: Iterable[Choices]) -> Outcome:
    """Each that is open and proved."""
    keys = []
    for choices in matches:
        if snapshot.status(choices) == "open" and (form := snapshot.form(choices)) and form.trust == "proved":
            snapshot, _ = accept(snapshot, [choices], None)
            keys.append(choices.id)
    return snapshot, keys


def reject(snapshot: Snapshot, matches: list[Choices]) -> Outcome:
    """A match that does not fold anyway keeps whatever decision it has for other settings."""
    foldable = [choices for choices in matches if choices.preferred or snapshot.accepted_form(choices)]
    changes = {choices.id: Decision(choices.meaning.kind.value, "rejected") for choices in foldable}
    return snapshot.changed(changes), list(changes)


def reopen(snapshot: Snapshot, matches: list[Choices]) -> Outcome:
    keys = [choices.id for choices in matches]
    return snapshot.changed(dict.fromkeys(keys)), keys


def replace_decisions(snapshot: Snapshot, decisions: Mapping[str, Decision]) -> Outcome:
    changes = {key: decisions.get(key) for key in (*snapshot.decisions, *decisions)}
    return snapshot.changed(changes), list(changes)


def accept_best(snapshot: Snapshot, measured: Mapping[Choices, Mapping[Form, Evidence]]) -> Outcome:
    """Record a recommendation for each match, and follow it unless the user has decided in the meantime."""
    keys = []
    for choices, by_form in measured.items():
        made = _recommend(snapshot, choices, {form.name: evidence for form, evidence in by_form.items()})
        snapshot = replace(snapshot, recommendations=snapshot.recommendations.insert(choices.id, made))
        if made.form and snapshot.is_undecided(choices):
            snapshot, _ = accept(snapshot, [choices], made.form)
            keys.append(choices.id)
    return snapshot, keys


def _recommend(snapshot: Snapshot, choices: Choices, evidence: Mapping[str, Evidence]) -> Recommendation:
    provider = next(iter(evidence.values())).completed[0].provider
    ranked = rank_forms(evidence, provider)
    overlapping = tuple(name for name in ranked if snapshot.overlap(snapshot.require_form(choices, name)))
    best = next((name for name in ranked if name not in overlapping), None)
    return Recommendation(provider, evidence, best, overlapping)
