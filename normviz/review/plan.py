"""Work out which forms one target offers for each finding of one model, regardless of the user's decisions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from normviz.errors import NormvizError
from normviz.families.changes import changes_among
from normviz.families.registry import FAMILIES
from normviz.files.damage import blaming
from normviz.graph.index import Node
from normviz.graph.inference import ShapeOverrides
from normviz.graph.loaded import LoadedModel
from normviz.review.decisions import Decision
from normviz.review.legality import Legality, opset_for_activations, refusal_to_prefer
from normviz.review.precision import AS_EXPORTED, Precision
from normviz.rewrite.family import Family
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Refusal
from normviz.rewrite.rewriter import Rewriter
from normviz.targets import TARGETS
from normviz.targets.target import Target


@dataclass(frozen=True, eq=False)
class Choices:
    """One finding as a plan lists it: its id, and the forms that the user may choose for it."""

    id: str
    finding: Finding
    family: Family
    forms: tuple[Form, ...] = ()
    """All the forms that the user may choose by name, best first."""
    preferred: tuple[Form, ...] = ()
    """The forms that may be taken by default, without the user naming one."""
    refusal: Refusal | None = None
    """Why there is no preferred form."""

    @property
    def kind(self) -> str:
        return str((self.named(None) or self.finding).kind)

    @property
    def particulars(self) -> str:
        return (self.named(None) or self.finding).particulars

    @property
    def is_at_its_best(self) -> bool:
        return self.refusal is not None and not self.refusal.is_fault

    def decision(self, status: Literal["accepted", "rejected"], form: str | None = None) -> Decision:
        return Decision(self.id, self.kind, status, form, self.family.digest if status == "accepted" else None)

    def is_of_kind(self, kind: str) -> bool:
        """Whether the match goes by this kind.

        A chain that two ops can compute goes by either, since the target decides which it is listed as.
        """
        return kind == self.kind or kind in self.finding.kinds

    def is_subject_of(self, decision: Decision) -> bool:
        return self.is_of_kind(decision.kind) and decision.digest in (None, self.family.digest)

    def named(self, name: str | None) -> Form | None:
        """The form of this name, or the first preferred form if no name is given. It is None if there is none."""
        if name is None:
            return self.preferred[0] if self.preferred else None
        return next((form for form in self.forms if form.name == name), None)


class _OfferedForms(NamedTuple):
    """The forms that a target has for one finding, with whatever speaks against each."""

    wanted: list[Form]
    """The target's preferred forms that fit the finding."""
    refusals: dict[Form, Refusal | None]
    """Why each form is not legal, or None if it is. The wanted forms come first, then those offered on request."""
    demotions: dict[Form, Refusal | None]
    """Why each wanted form is taken only by name, or None if it is not."""

    @property
    def first_choices(self) -> list[Form]:
        return [form for form in self.wanted if not self.refusals[form] and not self.demotions[form]]


class Plan:
    """The matches of one model under one target: each finding with its id, and with the forms that it may take."""

    def __init__(
        self,
        loaded: LoadedModel,
        families: Sequence[Family],
        target: Target,
        max_opset: int | None,
        precision: Precision = AS_EXPORTED,
    ) -> None:
        if max_opset is not None and (type(max_opset) is not int or max_opset < 1):
            raise NormvizError(f"max_opset must be a positive whole number, not {max_opset!r}.")
        if precision.converts and changes_among(families):
            raise NormvizError("A model cannot take changes and be converted at once. Save the mix, and convert that.")
        self.rewriter = Rewriter(loaded, (*families, *precision.families), target.passes(loaded.main.opset, max_opset))
        self.families, self.target, self.max_opset, self.precision = tuple(families), target, max_opset, precision
        self.lowered_to = (max_opset or loaded.main.opset) if target.lowers else 0
        """The opset to which the target lowers the model, or 0 if it does not."""
        self._legality = Legality(self.rewriter, target, max_opset)
        with blaming(loaded.model.proto):
            self.by_finding = {choices.finding: choices for choices in self._all_choices()}
        self.by_id = {choices.id: choices for choices in self.by_finding.values()}
        """The matches by their ids, in graph order."""
        self.changes = family.second.against(loaded) if (family := changes_among(families)) else None
        """How the second model differs, if there is one."""

    def with_settings(self, target: Target, max_opset: int | None, shapes: ShapeOverrides | None) -> "Plan":
        """The plan for these settings, which may be this one. With other shapes the model is searched again."""
        loaded = self.rewriter.loaded
        if (shapes or None) != loaded.shapes:
            loaded = LoadedModel(loaded.model, shapes)
        elif (target, max_opset) == (self.target, self.max_opset):
            return self
        return Plan(loaded, self.families, target, max_opset, self.precision)

    def with_precision(self, precision: Precision) -> "Plan":
        if precision == self.precision:
            return self
        return Plan(self.rewriter.loaded, self.families, self.target, self.max_opset, precision)

    def with_changes(self, family: Family | None) -> "Plan":
        """The plan with the changes of another second model, or of none."""
        families = [*(each for each in self.families if not changes_among([each])), *filter(None, [family])]
        return Plan(self.rewriter.loaded, families, self.target, self.max_opset, self.precision)

    @cached_property
    def of_other_families(self) -> "Plan":
        """The plan, with the same settings, of the registered families that were not chosen."""
        others = [family for family in FAMILIES.values() if family not in self.rewriter.families]
        return Plan(self.rewriter.loaded, others, self.target, self.max_opset)

    def why_not(self, choices: Choices, name: str) -> str:
        """Why a name is not among a match's forms."""
        if choices.finding.refusal:
            return choices.finding.refusal.reason
        classes = (*self.target.preferred, *choices.family.forms, *self.target.on_request)
        for form in self._fitting(classes, choices.finding):
            if form.name == name and not form.is_written() and (refusal := self._legality.refusal_of(form)):
                return refusal.reason
        names = ", ".join(repr(form.name) for form in choices.forms) or "none"
        owners = [each.name for each in TARGETS.values() if each.has_form(name)]
        elsewhere = f" The target '{owners[0]}' has '{name}'." if owners and not self.target.has_form(name) else ""
        return f"Its forms for the target '{self.target.name}' are: {names}.{elsewhere}"

    def with_digest(self, decision: Decision) -> Decision:
        """The decision with the rule's current digest filled in, if it accepts a rule's match and names no digest."""
        is_bare = decision.status == "accepted" and decision.digest is None
        choices = self.by_id.get(decision.id)
        return decision._replace(digest=choices.family.digest) if is_bare and choices else decision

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
        """The proved match that contains a node, or else an unproved one that does. Look-alikes do not count."""
        return self._by_node.get(node)

    @property
    def has_overlaps(self) -> bool:
        return bool(self._contested)

    def overlaps(self, form: Form) -> list[tuple[Choices, Form, Node]]:
        """The forms of other matches that remove a node which this form removes too, each with its match and node."""
        return [
            (choices, other, node)
            for node in (form.nodes if self.has_overlaps else ())
            for choices, other in self._contested.get(node, ())
            if choices.finding is not form.finding
        ]

    def _all_choices(self) -> Iterator[Choices]:
        family_of = self.rewriter.family_of
        offers = {finding: self._offer(finding) for finding in family_of if self.target.considers(finding)}
        seen: Counter[str] = Counter()
        ids = {each: _unique(self._name_of(each), seen) for each in offers if each.refusal or offers[each].wanted}
        raised_anyway = opset_for_activations(form for offer in offers.values() for form in offer.first_choices[:1])
        for finding in filter(ids.__contains__, self.rewriter.findings):
            bare = Choices(ids[finding], finding, family_of[finding], refusal=finding.refusal)
            yield bare if finding.refusal else _with_forms(bare, offers[finding], raised_anyway)

    def _name_of(self, finding: Finding) -> str:
        """The id of a finding, before any number is added to tell it from others in the same module."""
        return "/".join(finding.path) + self.rewriter.family_of[finding].id_suffix

    def _offer(self, finding: Finding) -> _OfferedForms:
        wanted = [] if finding.refusal else self._wanted(finding)
        on_request = self._fitting(self.target.on_request, finding) if wanted else ()
        others = [form for form in on_request if not form.is_written()]
        refusals = {form: self._legality.refusal_of(form) for form in (*wanted, *others)}
        return _OfferedForms(wanted, refusals, {form: self.target.demotion_of(form) or form.hazard for form in wanted})

    def _wanted(self, finding: Finding) -> list[Form]:
        """The preferred forms that fit. There are none if the model has the target's first choice already."""
        wanted: list[Form] = []
        for form in self._fitting((*self.target.preferred, *self.rewriter.family_of[finding].forms), finding):
            if not form.is_written():
                wanted.append(form)
            elif not wanted and not self.target.lowers and not self.target.objection_to(form):
                return []
        return wanted

    def _fitting(self, classes: tuple[type[Form], ...], finding: Finding) -> Iterator[Form]:
        forms = (each(finding, self.rewriter.passes) for each in dict.fromkeys(classes) if each.applies_to(finding))
        return (form for form in forms if form.fits())

    @cached_property
    def _unlisted(self) -> dict[str, list[Finding]]:
        """The findings that are no matches under this target, by the name from which their ids would be made."""
        unlisted = defaultdict(list)
        for finding in self.rewriter.findings:
            if finding not in self.by_finding and not finding.refusal:
                unlisted[self._name_of(finding).split("#")[0]].append(finding)
        return unlisted

    @cached_property
    def _by_node(self) -> dict[Node, Choices]:
        found = (choices for choices in self.by_id.values() if choices.finding.is_local and not choices.finding.refusal)
        proofs_last = sorted(found, key=lambda choices: choices.finding.is_proved)
        return {node: choices for choices in proofs_last for node in choices.finding.nodes}

    @cached_property
    def _contested(self) -> dict[Node, list[tuple[Choices, Form]]]:
        """For each node that the forms of several matches would remove, those forms."""
        claims = Counter(
            node
            for choices in self.by_id.values()
            for node in {node for form in choices.forms for node in form.live_nodes}
        )
        shared = {node for node, count in claims.items() if count > 1}
        contested = defaultdict(list)
        for choices in self.by_id.values() if shared else ():
            for form in choices.forms:
                for node in shared.intersection(form.nodes):
                    contested[node].append((choices, form))
        return contested


def _with_forms(choices: Choices, offer: _OfferedForms, raised_anyway: int) -> Choices:
    preferred = tuple(form for form in offer.first_choices if not refusal_to_prefer(form, raised_anyway))
    by_name = [form for form, refusal in offer.refusals.items() if not refusal and form not in preferred]
    first = offer.wanted[0]
    against_first = refusal_to_prefer(first, raised_anyway) or offer.refusals[first] or offer.demotions[first]
    no_fault = (each for form in by_name if (each := offer.demotions.get(form)) and not each.is_fault)
    refusal = None if preferred else next(no_fault, against_first)
    if refusal and by_name:
        if by_name[0] is first or not refusal.is_fault:
            way_out = f"To fold it all the same, choose the form '{by_name[0].name}'."
        else:
            way_out = f"Or choose the form '{by_name[0].name}', which makes do with opset {by_name[0].opset}."
        refusal = Refusal(refusal.code, refusal.node, f"{refusal.reason} {way_out}", refusal.setting)
    return replace(choices, forms=(*preferred, *by_name), preferred=preferred, refusal=refusal)


def _unique(name: str, seen: Counter[str]) -> str:
    seen[name] += 1
    while seen[name] > 1:
        name = f"{name}#{seen[name]}"
        seen[name] += 1
    return name
