"""The state of a review at one moment. Whatever saves, measures or draws takes one, so nothing changes beneath it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Literal

import onnx
from rpds import HashTrieMap

from normviz.errors import NormvizError
from normviz.families.registry import names_of
from normviz.files.paths import PathLike
from normviz.files.save import files_for, save, save_text
from normviz.files.source import Model
from normviz.files.weights import tensors
from normviz.render import words
from normviz.render.numbers import counted
from normviz.review import notices
from normviz.review.decisions import Decision, Decisions, path_for_a_file
from normviz.review.plan import Choices, Plan
from normviz.review.recommendation import Recommendation
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal
from normviz.rewrite.rewriter import Rewriter
from normviz.targets.target import Target

Status = Literal["open", "accepted", "rejected", "refused"]
Key = Finding | str
"""The key under which a snapshot holds a decision.

It is the match's finding, since targets can number ids differently. A decision from a file that had no match when it
was read is held under its id.
"""

NewDecisions = Mapping[Key, Decision | None]
"""Changes to the decisions of a snapshot. A value of None removes the decision."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A plan with the decisions on its matches, as an immutable value.

    The next snapshot shares all of its maps but what changed, so taking one costs nothing. No two accepted forms
    overlap: every `Transaction` sees to that.
    """

    plan: Plan
    decisions: HashTrieMap[Key, Decision] = field(default_factory=HashTrieMap)
    """All the decisions, even those on matches that this export or target lacks, so that saving loses none."""
    recommendations: HashTrieMap[str, Recommendation] = field(default_factory=HashTrieMap)
    kept: frozenset[Path] = frozenset()
    """The user's files of decisions, inputs and rules, over which no model or report is written."""
    seal: str = ""
    """The `fingerprint` of the last float16 model that was measured to be within its tolerance, if any."""

    @cached_property
    def rewriter(self) -> Rewriter:
        """The plan's rewriter. If the model is converted, it also applies the accepted remedies to what it builds."""
        plan = self.plan
        if not plan.precision.converts:
            return plan.rewriter
        return plan.rewriter.finishing_with(plan.precision.passes(self.remedies.values()))

    @property
    def source(self) -> Model:
        return self.plan.rewriter.model

    @property
    def target(self) -> Target:
        return self.plan.target

    def changed(self, changes: NewDecisions) -> Snapshot:
        decisions = self.decisions
        for key, decision in changes.items():
            decisions = decisions.discard(key) if decision is None else decisions.insert(key, decision)
        return replace(self, decisions=decisions)

    # One match

    def status(self, choices: Choices) -> Status:
        return self._status(choices, self.form(choices))

    def is_undecided(self, choices: Choices) -> bool:
        decision = self.decision(choices)
        return not self.accepted_form(choices) and not (decision and decision.status == "rejected")

    def form(self, choices: Choices) -> Form | None:
        """The match's accepted form, or else its best preferred form that overlaps no accepted one, if it has any."""
        return self.accepted_form(choices) or next((f for f in choices.preferred if not self.overlap(f)), None)

    def refusal(self, choices: Choices) -> Refusal | None:
        return None if self.form(choices) else choices.refusal or self.overlap(choices.preferred[0])

    def accepted_form(self, choices: Choices) -> Form | None:
        decision = self.decision(choices)
        return choices.named(decision.form) if decision and decision.status == "accepted" else None

    def overlap(self, form: Form) -> Refusal | None:
        """A refusal if another match was accepted in a form that removes one of the same nodes."""
        for rival, other, node in self.plan.overlaps(form):
            if self.accepted_form(rival) == other:
                reason = (
                    f"The form '{form.name}' would replace {node}, as the form '{other.name}' of '{rival.id}' does."
                )
                return Refusal(Code.OVERLAP, node, f"{reason} Reopen that match, or choose other forms.")
        return None

    def require_form(self, choices: Choices, name: str) -> Form:
        if form := choices.named(name):
            return form
        raise NormvizError(f"'{choices.id}' cannot be folded as {name!r}. {self.plan.why_not(choices, name)}")

    def decision(self, choices: Choices) -> Decision | None:
        decision = self._held_for(choices)
        return decision if decision and choices.is_subject_of(decision) else None

    def _status(self, choices: Choices, form: Form | None) -> Status:
        if form is None:
            return "refused"
        decision = self.decision(choices)
        if decision is None or (decision.status == "accepted" and not choices.named(decision.form)):
            return "open"
        return decision.status

    def _held_for(self, choices: Choices) -> Decision | None:
        return self.decisions.get(choices.finding) or self.decisions.get(choices.id)

    # All matches, by id and in graph order

    @cached_property
    def forms(self) -> dict[str, Form | None]:
        return {key: self.form(choices) for key, choices in self.plan.by_id.items()}

    @cached_property
    def statuses(self) -> dict[str, Status]:
        return {key: self._status(self.plan.by_id[key], form) for key, form in self.forms.items()}

    @cached_property
    def accepted(self) -> dict[str, Form]:
        """The accepted forms that replace nodes, which are all but the remedies."""
        return {key: form for key, form in self._accepted_forms.items() if form.finding.is_local}

    @cached_property
    def remedies(self) -> dict[str, Form]:
        return {key: form for key, form in self._accepted_forms.items() if not form.finding.is_local}

    @cached_property
    def _accepted_forms(self) -> dict[str, Form]:
        return {key: form for key, form in self.forms.items() if form and self.statuses[key] == "accepted"}

    def accepted_beside(self, form: Form | None) -> list[Form]:
        """The accepted forms as they would be if this one were accepted too, in place of any that it overlaps."""
        if form is None or not form.finding.is_local:
            return list(self.accepted.values())
        return [*(other for other in self.accepted.values() if set(other.nodes).isdisjoint(form.nodes)), form]

    def recommendable(self, ids: Iterable[str]) -> dict[Choices, list[Form]]:
        """The forms that `recommend` may choose from, for each of these matches that is undecided and has any."""
        undecided = filter(self.is_undecided, map(self.plan.by_id.__getitem__, ids))
        eligible = {
            choices: [form for form in choices.forms if form.is_recommendable]
            for choices in undecided
            if choices.finding.is_measured_alone
        }
        return {choices: forms for choices, forms in eligible.items() if forms}

    def leftovers(self) -> dict[str, str]:
        """By match id, a sentence on why a decision does not apply, for each that does not."""
        sentences = {decision.id: self._why_not_applied(decision) for decision in self.stored().entries}
        return {key: sentence for key, sentence in sentences.items() if sentence}

    def _why_not_applied(self, decision: Decision) -> str | None:
        key, kind, status, name, _ = decision
        if (choices := self.plan.by_id.get(key)) is None or not choices.is_of_kind(kind):
            return self._why_unmatched(decision)
        if not choices.is_subject_of(decision):
            return choices.family.why_outdated(kind)
        if status == "accepted" and name and key not in self._accepted_forms:
            return f"'{key}' was accepted as {name!r}, but does not fold here. {self.plan.why_not(choices, name)}"
        if status == "accepted" and not name and choices.refusal:
            return f"'{key}' was accepted, but does not fold here. {choices.refusal.reason}"
        return None

    def _why_unmatched(self, decision: Decision) -> str | None:
        kind = decision.kind
        families, family = self.plan.families, decision.family
        if decision.is_on_a_place:
            absent = "Some decisions are on places that would break in float16, which this model does not have."
            return absent if self.plan.precision.converts else None
        if decision.is_on_a_change:
            if changes := self.plan.changes:
                return f"Some decisions are on changes that {changes.second.model.name} does not have."
            return "Some decisions are on the changes of a second model, which was not given (changes=, or --changes)."
        if family and family not in families:
            return f"Some decisions are on the family '{family.name}', which was not chosen (families=, or --families)."
        if not family and not any(kind in each.kinds for each in families):
            return f"Some decisions are on the rule '{kind}', which was not given (rules=, or --rules)."
        if targets := " or ".join(map(repr, self.plan.other_targets_for(decision))):
            return f"Some decisions are on {kind} nodes, which are matches only under the target {targets}."
        return f"'{decision.id}' was {decision.status}, but this model has no such {kind}."

    def tally(self) -> list[str]:
        return words.tally(Counter(self.statuses.values()))

    def change_summary(self) -> str:
        rewriter, forms = self.rewriter, self.accepted.values()
        opsets = rewriter.main.opset, rewriter.opset_with(forms)
        if self.plan.precision.converts:  # To count the Casts, the whole model would have to be built.
            return f"{words.opset_change(opsets)} · {self.plan.precision.name}"
        return words.change((rewriter.original_node_count, rewriter.node_count(forms)), opsets)

    def folds_summary(self) -> str:
        """A line on the folds, such as "14 folds (12 native, 2 layer-norm) · 296 → 190 nodes · opset 17 → 21"."""
        folds = words.folds(Counter(form.name for form in self.accepted.values() if form.finding.is_measured_alone))
        return f"{self._with_changes(folds)} · {self.change_summary()}"

    def count_of_accepted(self) -> str:
        """What is accepted in a few words, such as "2 folds and 30 of 39 changes"."""
        return self._with_changes(
            counted(sum(form.finding.is_measured_alone for form in self.accepted.values()), "fold")
        )

    def _with_changes(self, folds: str) -> str:
        if self.plan.changes is None:
            return folds
        taken = sum(not form.finding.is_measured_alone for form in self.accepted.values())
        changes = f"{taken:,} of {counted(len(self.plan.changes.regions), 'change')}"
        return changes if taken == len(self.accepted) else f"{folds} and {changes}"

    def headline(self) -> str:
        return " · ".join([self.change_summary(), f"target {self.target.name}", *self.tally()])

    # The folded model

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that the saved model follows from: the original's files, the settings and the forms."""
        forms = [(key, form.name, self.plan.by_id[key].family.digest) for key, form in self._accepted_forms.items()]
        return sha256(repr((self.source.digest, self.stored().settings, forms)).encode(errors="replace")).hexdigest()

    @property
    def has_passed(self) -> bool:
        """Whether this very float16 model has been within its tolerance, here or when a decisions file was written."""
        return bool(self.seal) and self.seal == self.fingerprint

    def require_lowerable(self) -> None:
        if sentences := notices.of_obstacles(self):
            raise NormvizError(" ".join(sentences))

    def skeleton(self) -> onnx.ModelProto:
        self.require_lowerable()
        return self.rewriter.skeleton(self.accepted.values())

    def model(self) -> onnx.ModelProto:
        self.source.weights.require_all()
        model = self.skeleton()
        for tensor in tensors(model):
            self.source.weights.embed(tensor)
        return model

    def files(self, path: PathLike) -> list[Path]:
        """The files that `save` would write."""
        return files_for(self.skeleton(), self.source, path, self.kept)

    def save(self, path: PathLike) -> Path:
        return save(self.skeleton(), self.source, path, self.kept)

    def save_decisions(self, path: PathLike) -> Path:
        return save_text(self.stored().to_json(), self.source, path, kept=())

    def stored(self) -> Decisions:
        """The contents of the decisions file: the decisions in graph order, and then those that have no match here."""
        plan = self.plan
        entries = [held._replace(id=key) for key, choices in plan.by_id.items() if (held := self._held_for(choices))]
        unmatched = {held.id: held for key, held in self.decisions.items() if key not in plan.by_finding}
        entries += [unmatched[key] for key in sorted(unmatched) if key not in plan.by_id]
        # A family that is not looked for stays in the file for as long as any decision is on it.
        families = names_of({*plan.families, *filter(None, (entry.family for entry in entries))})
        settings = self.target.name, plan.max_opset, plan.rewriter.shapes, plan.precision
        changes = path_for_a_file(plan.changes.second.model.path, self.source.path) if plan.changes else None
        return Decisions(self.source.name, *settings, tuple(entries), tuple(families), self.seal, changes=changes)
