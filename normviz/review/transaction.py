"""The changes of decisions and settings that turn one snapshot into the next."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from rpds import HashTrieMap

from normviz.errors import NormvizError
from normviz.measure.comparing.evidence import Evidence
from normviz.measure.comparing.ranking import rank_forms
from normviz.review.conditions import Conditions
from normviz.review.confirmation import Confirmation, EvidenceByMatch
from normviz.review.decisions import Decision
from normviz.review.plan import Choices, Plan
from normviz.review.recommendation import Recommendation
from normviz.review.snapshot import Key, NewDecisions, Snapshot
from normviz.rewrite.finding import Finding


@dataclass
class Transaction:
    """One change of a review that is not yet committed. Each method replaces `snapshot` with a newer one."""

    snapshot: Snapshot
    earlier: dict[Key, Decision | None] = field(default_factory=dict)
    """The value from before the transaction of each decision that it has touched, for undo."""
    accepted: list[Choices] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences on what the transaction had to do unasked, such as reopening a match that overlaps another."""

    def accept(self, matches: Iterable[Choices], name: str | None = None) -> None:
        for choices in matches:  # one by one, since each form must keep clear of those before it
            if name is not None or not self.snapshot.accepted_form(choices):
                self._decide(choices, _acceptance(self.snapshot, choices, name))
                self.accepted.append(choices)

    def accept_open(self, matches: Iterable[Choices]) -> None:
        """Accept those of these matches that are open and have a proved form."""
        for choices in matches:
            if self.snapshot.is_undecided(choices) and (form := self.snapshot.form(choices)) and form.is_proved:
                self.accept([choices])

    def accept_best(
        self, plan: Plan, measured: EvidenceByMatch, conditions: Conditions, confirmation: Confirmation | None
    ) -> None:
        """Record a recommendation for each match, and follow it unless the user has decided in the meantime."""
        if self.snapshot.plan is not plan:
            return
        for choices, by_form in measured.items():
            by_name = {form.name: evidence for form, evidence in by_form.items()}
            made = _recommend(self.snapshot, choices, by_name, conditions)
            if confirmation:
                free = (form for form in by_form if form in confirmation.forms and not self.snapshot.overlap(form))
                made = replace(made, form=next((form.name for form in free), None), whole=confirmation.evidence)
            self.recommend(choices, made)
            if made.form and self.snapshot.is_undecided(choices):
                self.accept([choices], made.form)

    def recommend(self, choices: Choices, made: Recommendation) -> None:
        self.snapshot = replace(self.snapshot, recommendations=self.snapshot.recommendations.insert(choices.id, made))

    def seal(self, fingerprint: str) -> None:
        self.snapshot = replace(self.snapshot, seal=fingerprint)

    def keep(self, file: Path) -> None:
        self.snapshot = replace(self.snapshot, kept=self.snapshot.kept | {file})

    def reject(self, matches: Iterable[Choices]) -> None:
        """Reject these matches. One that has no form is passed over, and keeps any decision made for other settings."""
        for choices in matches:
            if choices.forms:
                self._decide(choices, choices.decision("rejected"))

    def reopen(self, matches: Iterable[Choices]) -> None:
        for choices in matches:
            self._decide(choices, None)

    def replace_decisions(self, decisions: Iterable[Decision]) -> None:
        self._change(dict.fromkeys(self.snapshot.decisions))
        self.take_in({decision.id: decision for decision in decisions})

    def take_in(self, by_id: Mapping[str, Decision | None]) -> None:
        """Apply decisions from a file, by match id. Decisions on other matches stay as they are."""
        plan = self.snapshot.plan
        self._change(dict.fromkeys(by_id))
        self.restore({_key_in(plan, key): decision and plan.with_digest(decision) for key, decision in by_id.items()})

    def restore(self, changes: NewDecisions) -> None:
        """Apply decisions that were made on another snapshot, and reopen matches whose forms then overlap."""
        self._change(changes)
        self._reopen_overlapping()

    def retarget(self, plan: Plan) -> None:
        if (old := self.snapshot).plan is plan:
            return
        decisions = {key: decision for key, decision in carried_over(old.decisions, old.plan, plan).items() if decision}
        self.snapshot = Snapshot(plan, HashTrieMap(decisions), kept=old.kept, seal=old.seal)
        self.earlier = dict(carried_over(self.earlier, old.plan, plan))
        self._reopen_overlapping()

    def _reopen_overlapping(self) -> None:
        """Wherever two accepted forms overlap, reopen the match that comes later in the graph."""
        plan = self.snapshot.plan
        for choices in plan.by_id.values() if plan.has_overlaps else ():
            if (form := self.snapshot.accepted_form(choices)) is None:
                continue
            for rival, other, node in plan.overlaps(form):
                if self.snapshot.accepted_form(rival) == other:
                    self.reopen([rival])
                    self.notes.append(
                        f"'{rival.id}' was accepted, but is open again: its form '{other.name}' would replace {node}, "
                        f"as the form '{form.name}' of '{choices.id}' does."
                    )

    def _decide(self, choices: Choices, decision: Decision | None) -> None:
        self._change({choices.id: None, choices.finding: decision})

    def _change(self, changes: NewDecisions) -> None:
        for key in changes:
            self.earlier.setdefault(key, self.snapshot.decisions.get(key))
        self.snapshot = self.snapshot.changed(changes)


def carried_over(changes: NewDecisions, old: Plan, new: Plan) -> NewDecisions:
    """Decisions that are keyed by the old plan's findings, keyed by those of the new plan instead.

    Under other shapes, or for other places in float16, a model is searched again. Only ids then tell which finding is
    which.
    """
    if new.rewriter.main is old.rewriter.main and new.rewriter.families == old.rewriter.families:
        return changes
    carried: dict[Key, Decision | None] = {key: decision for key, decision in changes.items() if isinstance(key, str)}
    for key, decision in changes.items():
        if isinstance(key, Finding) and (known := old.by_finding.get(key) or decision):
            carried[_key_in(new, known.id)] = decision
    return carried


def _key_in(plan: Plan, key: str) -> Key:
    return plan.by_id[key].finding if key in plan.by_id else key


def _acceptance(snapshot: Snapshot, choices: Choices, name: str | None) -> Decision:
    """The decision that accepts a match in the named form, or else in its own. Raises if it cannot be folded so."""
    form = snapshot.form(choices) if name is None else snapshot.require_form(choices, name)
    if refusal := snapshot.overlap(form) if form else snapshot.refusal(choices):
        raise NormvizError(f"'{choices.id}' cannot be folded. {refusal.reason}")
    assert form
    follows_target = name is None and form == choices.preferred[0]
    return choices.decision("accepted", None if follows_target else form.name)


def _recommend(
    snapshot: Snapshot, choices: Choices, evidence: Mapping[str, Evidence], conditions: Conditions
) -> Recommendation:
    provider = next(iter(evidence.values())).completed[0].provider
    ranked = rank_forms(evidence, provider)
    overlapping = tuple(name for name in ranked if snapshot.overlap(snapshot.require_form(choices, name)))
    best = next((name for name in ranked if name not in overlapping), None)
    return Recommendation(provider, conditions, evidence, best, overlapping)
