"""Which forms one target offers for each finding of one model. No decision has a say here."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import onnx

from normviz.errors import NormvizError
from normviz.files.damage import blaming
from normviz.forms.form import Form
from normviz.forms.rewriter import Rewriter
from normviz.graph.index import Node
from normviz.graph.naming import module_path
from normviz.recognize.finding import Code, Finding, Refusal
from normviz.recognize.meaning import Kind, Meaning
from normviz.review.decisions import Decision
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

    @property
    def meaning(self) -> Meaning:
        """A spelt-out chain goes by the kind of its first choice; one around a native op by what it was found as."""
        is_spelt_out = self.finding.anchor.op not in _NATIVE_OPS
        return self.preferred[0].meaning if self.preferred and is_spelt_out else self.finding.meaning

    def decision(self, status: Literal["accepted", "rejected"], form: str | None = None) -> Decision:
        return Decision(self.id, self.meaning.kind.value, status, form)

    def named(self, name: str | None) -> Form | None:
        """The first choice, if no name is given."""
        if name is None:
            return self.preferred[0] if self.preferred else None
        return next((form for form in self.forms if form.name == name), None)


class Plan:
    def __init__(self, rewriter: Rewriter, target: Target, max_opset: int | None) -> None:
        if max_opset is not None and (type(max_opset) is not int or max_opset < 1):
            raise NormvizError(f"max_opset must be a positive whole number, not {max_opset!r}.")
        self.rewriter, self.target, self.max_opset = rewriter, target, max_opset
        self._obstacles: dict[int, dict[Node, Refusal]] = {}
        with blaming(rewriter.model.proto):
            self.by_finding = {choices.finding: choices for choices in self._all_choices()}
        self.by_id = {choices.id: choices for choices in self.by_finding.values()}
        """In graph order."""

    def refusal_of(self, form: Form) -> Refusal | None:
        """Why a form that fits its finding cannot be had."""
        present, known = form.finding.scope.opset, onnx.defs.onnx_opset_version()
        if present > known:
            reason = f"The model has opset {present}, and the installed onnx knows what ops mean only up to {known}."
            return Refusal(Code.OPSET_CONVERSION, form.finding.anchor, f"{reason} Upgrade onnx.")
        return (
            self.target.objection_to(form)
            or _refusal_of_cycle(form)
            or _refusal_of_domains(form)
            or (self._refusal_of_opset(form) if form.raised_opset else None)
        )

    def why_not(self, choices: Choices, name: str) -> str:
        """Why a name is not among a match's forms."""
        if choices.finding.refusal:
            return choices.finding.refusal.reason
        for form in _fitting((*self.target.preferred, *self.target.on_request), choices.finding):
            if form.name == name and not form.is_written() and (refusal := self.refusal_of(form)):
                return refusal.reason
        names = ", ".join(repr(form.name) for form in choices.forms) or "none"
        return f"Its forms for the target '{self.target.name}' are: {names}."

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
        seen: Counter[str] = Counter()
        for finding in self.rewriter.findings:
            wanted = [] if finding.refusal else self._wanted(finding)
            if finding.refusal or wanted:
                key = _unique("/".join(module_path(finding.anchor)), seen)
                yield self._choices(key, finding, wanted) if wanted else Choices(key, finding, refusal=finding.refusal)

    def _wanted(self, finding: Finding) -> list[Form]:
        """The preferred forms that fit. Empty if the model already has the first that the target would take."""
        wanted: list[Form] = []
        for form in _fitting(self.target.preferred, finding):
            if not form.is_written():
                wanted.append(form)
            elif not wanted and not self.target.objection_to(form):
                return []
        return wanted

    def _choices(self, key: str, finding: Finding, wanted: list[Form]) -> Choices:
        refusals = {form: self.refusal_of(form) for form in wanted}
        preferred = tuple(form for form in wanted if not refusals[form])
        on_request = [
            form
            for form in _fitting(self.target.on_request, finding)
            if not form.is_written() and not self.refusal_of(form)
        ]
        refusal = None if preferred else refusals[wanted[0]]
        if refusal and on_request:
            way_out = f"Or name the form '{on_request[0].name}', which makes do with opset {on_request[0].opset}."
            refusal = Refusal(refusal.code, refusal.node, f"{refusal.reason} {way_out}", refusal.setting)
        return Choices(key, finding, (*preferred, *on_request), preferred, refusal)

    def _refusal_of_opset(self, form: Form) -> Refusal | None:
        needed = form.lowest_opset
        if self.max_opset is not None and needed > max(self.max_opset, self.rewriter.main.opset):
            reason = f"This fold needs opset {needed}, and max_opset is {self.max_opset}. Raise max_opset to {needed}."
            return Refusal(Code.MAX_OPSET, form.finding.anchor, reason, "max_opset")
        obstacles = self._obstacles_to(form.raised_opset)
        return next((refusal for node, refusal in obstacles.items() if not node.lies_within(form.nodes)), None)

    def _obstacles_to(self, opset: int) -> dict[Node, Refusal]:
        if opset not in self._obstacles:
            obstacles = {}
            for node, why in self.rewriter.conversion(opset).obstacles.items():
                reason = f"This fold needs opset {opset}, but {node} cannot be converted: {why}."
                obstacles[node] = Refusal(Code.OPSET_CONVERSION, node, f"{reason} Export the model at that opset.")
            for node in self.rewriter.main.walk():
                if refusal := self.target.objection_to_opset(node, opset):
                    obstacles[node] = refusal
            self._obstacles[opset] = obstacles
        return self._obstacles[opset]

    @cached_property
    def _contested(self) -> dict[Node, list[tuple[Choices, Form]]]:
        """The forms that remove each node. Findings never overlap, so only a form with neighbours can."""
        offered = [(choices, form) for choices in self.by_id.values() for form in choices.forms]
        reached = {node for _, form in offered if form.neighbours for node in form.nodes}
        contested = defaultdict(list)
        for choices, form in offered if reached else ():
            for node in reached.intersection(form.nodes):
                contested[node].append((choices, form))
        return contested


def _refusal_of_cycle(form: Form) -> Refusal | None:
    if not form.neighbours or (node := form.source_among_replaced(form.inputs)) is None:
        return None
    reason = f"The form '{form.name}' would replace {node}, but one of its own inputs is computed from that."
    return Refusal(Code.SHARED_TENSOR, node, reason)


def _refusal_of_domains(form: Form) -> Refusal | None:
    """Only the standard domain can be converted."""
    for domain, needed in form.domains.items():
        if (present := form.finding.scope.opsets.get(domain, needed)) != needed:
            reason = (
                f"The form '{form.name}' needs version {needed} of '{domain}', and the model has version {present}."
            )
            return Refusal(Code.OPSET_CONVERSION, form.finding.anchor, reason)
    return None


def _fitting(classes: tuple[type[Form], ...], finding: Finding) -> Iterator[Form]:
    return (form for form in (each(finding) for each in classes) if form.fits())


def _unique(name: str, seen: Counter[str]) -> str:
    seen[name] += 1
    while seen[name] > 1:
        name = f"{name}#{seen[name]}"
        seen[name] += 1
    return name
