"""Which forms one target offers for each finding of one model. No decision has a say here."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from normviz.errors import NormvizError
from normviz.families.norms.meaning import Kind, Meaning
from normviz.families.rules.digest import digest_of
from normviz.families.rules.form import ByRule
from normviz.files.damage import blaming
from normviz.graph.index import Node
from normviz.graph.inference import Shapes
from normviz.graph.naming import module_path
from normviz.review.decisions import Decision
from normviz.review.legality import Legality, opset_for_activations, refusal_to_prefer
from normviz.rewrite.finding import Finding, Refusal
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter
from normviz.targets import TARGETS
from normviz.targets.target import Target

_NATIVE_OPS = frozenset(kind.value for kind in Kind)


@dataclass(frozen=True, eq=False)
class Choices:
    """What the user may do with one finding."""

    id: str
    finding: Finding
    forms: tuple[Form, ...] = ()
    """All that may be named, best first."""
    preferred: tuple[Form, ...] = ()
    """Those of them that are taken without a name."""
    refusal: Refusal | None = None
    """Why there is no preferred form."""
    digest: str | None = None
    """The digest of the rule that found the match, if one did."""

    @property
    def meaning(self) -> Meaning:
        """A spelt-out chain goes by the kind of its first choice; one around a native op by what it was found as."""
        is_spelt_out = self.finding.anchor.op not in _NATIVE_OPS
        return self.preferred[0].meaning if self.preferred and is_spelt_out else self.finding.meaning

    @property
    def kind(self) -> str:
        return self.finding.rule.name if self.finding.rule else self.meaning.kind.value

    @property
    def is_at_its_best(self) -> bool:
        return self.refusal is not None and not self.refusal.is_fault

    def decision(self, status: Literal["accepted", "rejected"], form: str | None = None) -> Decision:
        return Decision(self.id, self.kind, status, form, self.digest if status == "accepted" else None)

    def is_of_kind(self, kind: str) -> bool:
        """A chain that two ops can compute goes by either, since the target decides which it is listed as."""
        meanings = () if self.finding.rule else (self.finding.meaning, self.finding.per_channel)
        return kind == self.kind or any(meaning and meaning.kind == kind for meaning in meanings)

    def is_subject_of(self, decision: Decision) -> bool:
        return self.is_of_kind(decision.kind) and decision.digest in (None, self.digest)

    def named(self, name: str | None) -> Form | None:
        """The first choice, if no name is given."""
        if name is None:
            return self.preferred[0] if self.preferred else None
        return next((form for form in self.forms if form.name == name), None)


class _Offer(NamedTuple):
    wanted: list[Form]
    """The target's preferred forms that fit."""
    refusals: dict[Form, Refusal | None]
    """For those, and then for the ones on request."""
    reluctance: dict[Form, Refusal | None]
    """For those that are wanted."""

    @property
    def first_choices(self) -> list[Form]:
        return [form for form in self.wanted if not self.refusals[form] and not self.reluctance[form]]


class Plan:
    def __init__(self, rewriter: Rewriter, target: Target, max_opset: int | None) -> None:
        if max_opset is not None and (type(max_opset) is not int or max_opset < 1):
            raise NormvizError(f"max_opset must be a positive whole number, not {max_opset!r}.")
        self.rewriter = rewriter.with_ceiling((max_opset or rewriter.main.opset) if target.lowers else 0)
        self.target, self.max_opset = target, max_opset
        self._legality = Legality(self.rewriter, target, max_opset)
        self._digests = {rule.name: digest_of(rule) for rule in rewriter.rules}
        with blaming(rewriter.model.proto):
            self.by_finding = {choices.finding: choices for choices in self._all_choices()}
        self.by_id = {choices.id: choices for choices in self.by_finding.values()}
        """In graph order."""

    def with_settings(self, target: Target, max_opset: int | None, shapes: Shapes | None) -> "Plan":
        """Itself, if it has those. Other shapes mean that the model is recognized again."""
        has_shapes = (shapes or None) == self.rewriter.shapes
        if has_shapes and (target, max_opset) == (self.target, self.max_opset):
            return self
        rewriter = self.rewriter if has_shapes else Rewriter(self.rewriter.model, shapes, self.rewriter.rules)
        return Plan(rewriter, target, max_opset)

    def why_not(self, choices: Choices, name: str) -> str:
        """Why a name is not among a match's forms."""
        if choices.finding.refusal:
            return choices.finding.refusal.reason
        if choices.finding.rule:
            return choices.refusal.reason if choices.refusal else f"Its one form is '{ByRule.name}'."
        for form in self._fitting((*self.target.preferred, *self.target.on_request), choices.finding):
            if form.name == name and not form.is_written() and (refusal := self._legality.refusal_of(form)):
                return refusal.reason
        names = ", ".join(repr(form.name) for form in choices.forms) or "none"
        owners = [each.name for each in TARGETS.values() if each.has_form(name)]
        elsewhere = f" The target '{owners[0]}' has '{name}'." if owners and not self.target.has_form(name) else ""
        return f"Its forms for the target '{self.target.name}' are: {names}.{elsewhere}"

    def with_digest(self, decision: Decision) -> Decision:
        """The acceptance of a rule's match that names no digest is taken to be of the rule as it is now."""
        is_bare = decision.status == "accepted" and decision.digest is None
        return decision._replace(digest=self._digests.get(decision.kind)) if is_bare else decision

    def other_targets_for(self, decision: Decision) -> list[str]:
        """The targets under which this model has the match that a decision is on, although it has none here."""
        findings = [each for each in self._unlisted.get(decision.id.split("#")[0], ()) if each.kind == decision.kind]
        return [
            target.name
            for target in TARGETS.values()
            if target is not self.target
            and any(target.considers(each) and any(self._fitting(target.preferred, each)) for each in findings)
        ]

    def containing(self, node: Node) -> Choices | None:
        """The match whose proof covers a node, or else one that a rule found there."""
        return self._by_node.get(node)

    @property
    def has_overlaps(self) -> bool:
        return bool(self._contested)

    def overlaps(self, form: Form) -> list[tuple[Choices, Form, Node]]:
        """The forms of other matches that remove a node which this one removes too."""
        return [
            (choices, other, node)
            for node in (form.nodes if self.has_overlaps else ())
            for choices, other in self._contested.get(node, ())
            if choices.finding is not form.finding
        ]

    def _all_choices(self) -> Iterator[Choices]:
        considered = (each for each in self.rewriter.findings if each.rule or self.target.considers(each))
        offers = {finding: self._offer(finding) for finding in considered}
        listed = [finding for finding, offer in offers.items() if finding.refusal or offer.wanted]
        seen: Counter[str] = Counter()
        ids = {
            finding: _unique(_name_of(finding), seen)
            for finding in sorted(listed, key=lambda finding: (finding.is_op, finding.is_numbered_last))
        }
        raised_anyway = opset_for_activations(form for offer in offers.values() for form in offer.first_choices[:1])
        for finding in listed:
            choices = _choices(ids[finding], finding, offers[finding], raised_anyway)
            yield replace(choices, digest=self._digests[finding.rule.name]) if finding.rule else choices

    def _offer(self, finding: Finding) -> _Offer:
        if finding.rule and not finding.refusal:
            form = ByRule(finding, self.rewriter.ceiling)
            return _Offer([form], {form: self._legality.refusal_of(form)}, {form: None})
        wanted = [] if finding.refusal else self._wanted(finding)
        on_request = self._fitting(self.target.on_request, finding) if wanted else ()
        others = [form for form in on_request if not form.is_written()]
        refusals = {form: self._legality.refusal_of(form) for form in (*wanted, *others)}
        return _Offer(wanted, refusals, {form: self.target.reluctance(form) or form.hazard for form in wanted})

    def _wanted(self, finding: Finding) -> list[Form]:
        """The preferred forms that fit. Empty if the model already has the first that the target would take."""
        wanted: list[Form] = []
        for form in self._fitting(self.target.preferred, finding):
            if not form.is_written():
                wanted.append(form)
            elif not wanted and not self.target.lowers and not self.target.objection_to(form):
                return []
        return wanted

    def _fitting(self, classes: tuple[type[Form], ...], finding: Finding) -> Iterator[Form]:
        able = (each for each in classes if each.writes_statistics or not finding.meaning.statistics)
        return (form for form in (each(finding, self.rewriter.ceiling) for each in able) if form.fits())

    @cached_property
    def _unlisted(self) -> dict[str, list[Finding]]:
        """The findings that are no matches under this target, by the name from which their ids would be made."""
        unlisted = defaultdict(list)
        for finding in self.rewriter.findings:
            if finding not in self.by_finding and not finding.refusal:
                unlisted[_name_of(finding).split("#")[0]].append(finding)
        return unlisted

    @cached_property
    def _by_node(self) -> dict[Node, Choices]:
        found = (choices for choices in self.by_id.values() if not choices.finding.refusal)
        proofs_last = sorted(found, key=lambda choices: choices.finding.rule is None)
        return {node: choices for choices in proofs_last for node in choices.finding.nodes}

    @cached_property
    def _contested(self) -> dict[Node, list[tuple[Choices, Form]]]:
        """The forms that remove each node."""
        offered = [(choices, form) for choices in self.by_id.values() for form in choices.forms]
        reached = {node for _, form in offered if form.may_overlap for node in form.nodes}
        contested = defaultdict(list)
        for choices, form in offered if reached else ():
            for node in reached.intersection(form.nodes):
                contested[node].append((choices, form))
        return contested


def _choices(key: str, finding: Finding, offer: _Offer, raised_anyway: int) -> Choices:
    if finding.refusal:
        return Choices(key, finding, refusal=finding.refusal)
    preferred = tuple(form for form in offer.first_choices if not refusal_to_prefer(form, raised_anyway))
    by_name = [form for form, refusal in offer.refusals.items() if not refusal and form not in preferred]
    first = offer.wanted[0]
    against_first = refusal_to_prefer(first, raised_anyway) or offer.refusals[first] or offer.reluctance[first]
    contentment = (each for form in by_name if (each := offer.reluctance.get(form)) and not each.is_fault)
    refusal = None if preferred else next(contentment, against_first)
    if refusal and by_name:
        if by_name[0] is first or not refusal.is_fault:
            way_out = f"To fold it all the same, choose the form '{by_name[0].name}'."
        else:
            way_out = f"Or choose the form '{by_name[0].name}', which makes do with opset {by_name[0].opset}."
        refusal = Refusal(refusal.code, refusal.node, f"{refusal.reason} {way_out}", refusal.setting)
    return Choices(key, finding, (*preferred, *by_name), preferred, refusal)


def _name_of(finding: Finding) -> str:
    """With a rule's name in it, so that giving a rule renumbers no other match."""
    path = "/".join(module_path(finding.anchor))
    return f"{path}:{finding.rule.name}" if finding.rule else path


def _unique(name: str, seen: Counter[str]) -> str:
    seen[name] += 1
    while seen[name] > 1:
        name = f"{name}#{seen[name]}"
        seen[name] += 1
    return name
