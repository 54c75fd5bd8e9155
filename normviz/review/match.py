"""One chain as the user sees it."""

from collections.abc import Callable, Collection, Container, Iterator
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from normviz.errors import NormvizError
from normviz.files.damage import blaming
from normviz.render import forms, words
from normviz.render.lesson.lesson import Lesson
from normviz.render.markup import join, styled, tag
from normviz.render.pictures import before_after
from normviz.render.pictures.region import Region
from normviz.review.plan import Choices
from normviz.review.snapshot import Snapshot, Status
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Refusal
from normviz.targets.support import Support, support_at, support_for, support_of_op

_FIELDS = (
    *("id", "family", "kind", "summary", "nodes", "foldable", "exact", "reason", "code", "fault", "caveats", "status"),
    "recommendation",
)
_FORM_FIELDS = ("name", "summary", "opset", "trust", "caveats")


class Match:
    """A chain with its forms, or a look-alike that has none. Get them from `Review.matches`.

    It holds no state, and reads the snapshot that `latest` gives: a review's newest, or always the same.
    """

    def __init__(self, snapshot: Snapshot, finding: Finding, latest: Callable[[], Snapshot] | None = None) -> None:
        self.finding = finding
        self._plan, self._latest = snapshot.plan, latest or (lambda: snapshot)

    @property
    def id(self) -> str:
        """The layer's module path where the exporter kept it, so the same in a new export."""
        return self._now()[1].id

    @property
    def family(self) -> str:
        """The name of the family that found the match, such as "norms". For the match of a rule it is "rules"."""
        return self._now()[1].family.name

    @property
    def kind(self) -> str:
        """The native op, such as "GroupNormalization", or the name of a rule."""
        return self._now()[1].kind

    @property
    def summary(self) -> str:
        """Such as "GroupNorm · 32 groups"."""
        snapshot, choices = self._now()
        parts = [words.short_name(choices.kind)]
        if (refusal := snapshot.refusal(choices)) and refusal.is_fault:
            parts.append(refusal.code)
        else:
            parts.append(choices.particulars)
        if (form := snapshot.form(choices)) and not form.is_proved:
            parts.append("unproved" if form.trust == "measured" else form.trust)
        if form and form.taken_in:
            parts.append(f"with {' and '.join(form.taken_in)}")
        return " · ".join(filter(None, parts))

    @property
    def nodes(self) -> list[str]:
        """The names of the chain's nodes, in order. A node without a name goes by its output."""
        return [node.name for node in self.finding.nodes]

    @property
    def forms(self) -> list[Form]:
        """The ways to write it, the target's first choice first."""
        return list(self._now()[1].forms)

    @property
    def form(self) -> Form | None:
        """The accepted form, or the one that `accept` would take."""
        snapshot, choices = self._now()
        return snapshot.form(choices)

    @property
    def status(self) -> Status:
        snapshot, choices = self._now()
        return snapshot.status(choices)

    @property
    def foldable(self) -> bool:
        return self.form is not None

    @property
    def exact(self) -> bool:
        """Whether its form is proved. Any other is accepted only by the match's id."""
        return (form := self.form) is not None and form.is_proved

    @property
    def refusal(self) -> Refusal | None:
        snapshot, choices = self._now()
        return snapshot.refusal(choices)

    @property
    def reason(self) -> str | None:
        """Why it does not fold, or where an approximate fold differs."""
        return refusal.reason if (refusal := self.refusal) else self.finding.deviation

    @property
    def code(self) -> str | None:
        """The stable name of the refusal."""
        return str(refusal.code) if (refusal := self.refusal) else None

    @property
    def fault(self) -> str | None:
        """The name of the node that stops the fold."""
        return refusal.node.name if (refusal := self.refusal) else None

    @property
    def caveats(self) -> list[str]:
        return self.caveats_of(self.form)

    @property
    def support(self) -> tuple[Support, ...]:
        """What its form needs of common runtimes: entries with `op`, `runtime`, `needs` and `source`."""
        return self.support_of(self.form)

    @property
    def recommendation(self) -> str | None:
        """What `recommend` chose for it under this target, and why."""
        snapshot, choices = self._now()
        if (made := snapshot.recommendations.get(choices.id)) is None:
            return None
        return forms.recommendation(made.provider, made.evidence, made.form, made.overlapping, made.whole)

    def svg(self, form: str | Form | None = None) -> str:
        """The chain beside its form, or beside the one that is named, as the text of an SVG file."""
        with blaming(self._plan.rewriter.model.proto):
            return str(before_after.as_svg(self.region(self.form_named(form))))

    def to_dict(self) -> dict[str, Any]:
        match = self._frozen()
        return {name: getattr(match, name) for name in _FIELDS} | {
            "support": list(map(vars, match.support)),
            "form": match.form.name if match.form else None,
            "forms": [{name: getattr(form, name) for name in _FORM_FIELDS} for form in match.forms],
        }

    def __repr__(self) -> str:
        match = self._frozen()
        form = f" as {match.form.name}" if match.form and match.status == "accepted" else ""
        return f"<Match {match.id!r}: {match.summary}, {match.status}{form}>"

    def _repr_html_(self) -> str:
        match = self._frozen()
        return styled(match.with_title(match.form))

    # For the front ends, which may show another form than the match's own.

    def form_named(self, form: str | Form | None) -> Form | None:
        """Its own form if none is named."""
        snapshot, choices = self._now()
        return snapshot.form(choices) if form is None else snapshot.require_form(choices, name_of(form))

    def lesson(self, form: Form | None) -> Lesson:
        """The lesson that leads to this form, or without one to the refusal, if there is any."""
        return (self._now()[1].family.lesson or Lesson)(self.finding, None if form else self.refusal, form)

    def region(self, form: Form | None) -> Region:
        finding, after = self.finding, self._plan.rewriter.written(form).nodes if form else None
        shape = finding.scope.fact(finding.x).shape
        fault = refusal.node if not form and (refusal := self.refusal) and refusal.is_fault else None
        return Region(self.id, (form or finding).nodes, after, fault, shape, self.lesson(None).symbol_of)

    def caveats_of(self, form: Form | None) -> list[str]:
        if form is None:
            return []
        return [*form.caveats, *_of_overrides(self._plan.rewriter.shapes or {}, self._plan.rewriter.main.inputs)]

    def support_of(self, form: Form | None) -> tuple[Support, ...]:
        if form is None:
            return support_of_op(self.kind)
        rewriter = self._plan.rewriter
        at_opset = support_at(form.opset, rewriter.main.opset, rewriter.loaded.ops) if form.raised_opset else ()
        return *support_for(form, rewriter.specimen(form)), *at_opset

    def as_html(self, form: Form | None) -> Markup:
        remarks = [self.refusal.reason] if self.refusal and not form else self.caveats_of(form)
        with blaming(self._plan.rewriter.model.proto):
            return before_after.as_html(self.region(form), filter(None, [*remarks, self.recommendation]))

    def with_title(self, form: Form | None) -> Markup:
        facts = [self.summary, *([f"form {form.name}"] if form else []), f"{words.SIGNS[self.status]} {self.status}"]
        return join([tag("h4", self.id, tag("span", f" · {' · '.join(facts)}")), self.as_html(form)])

    def _now(self) -> tuple[Snapshot, Choices]:
        snapshot = self._latest()
        if self.finding not in snapshot.plan.by_finding:  # It is no match for the present target.
            snapshot = replace(snapshot, plan=self._plan)
        return snapshot, snapshot.plan.by_finding[self.finding]

    def _frozen(self) -> "Match":
        return Match(self._now()[0], self.finding)


def matches_of(snapshot: Snapshot) -> list[Match]:
    """As they were at that moment, for good."""
    return [Match(snapshot, finding) for finding in snapshot.plan.by_finding]


def name_of(form: str | Form) -> str:
    if not isinstance(form, str | Form):
        raise NormvizError(f"Expected a form or its name, not {type(form).__name__}. See match.forms.")
    return form if isinstance(form, str) else form.name


def _of_overrides(overridden: Collection[str], inputs: Container[str]) -> Iterator[str]:
    """The caveats of a fold that rests on shapes=. `overridden` are the tensors which that names."""
    if any(name in inputs for name in overridden):
        yield "It is proved for the sizes in shapes=, which the saved model's inputs then declare."
    if inner := " and ".join(f"'{name}'" for name in overridden if name not in inputs):
        yield f"It rests on your word for the shape of {inner}. Nothing checks that when the model runs."
