"""The public `Match`: one finding, with its forms, its status and its pictures."""

from collections.abc import Callable, Collection, Container, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from markupsafe import Markup

from normviz.errors import NormvizError
from normviz.files.damage import blaming
from normviz.files.paths import PathLike
from normviz.files.save import save_text
from normviz.render import forms, words
from normviz.render.lesson.lesson import Lesson
from normviz.render.markup import join, styled, tag
from normviz.render.pictures import before_after
from normviz.render.pictures.region import Region
from normviz.review import lessons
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
    """A chain of nodes with the forms that can replace it, or a look-alike that does not fold.

    Get them from `Review.matches`. A match holds no state of its own. It reads the snapshot that `latest` gives, which
    is a review's newest, or without `latest` always the one that it was made with.
    """

    def __init__(self, snapshot: Snapshot, finding: Finding, latest: Callable[[], Snapshot] | None = None) -> None:
        self.finding = finding
        self._plan, self._latest = snapshot.plan, latest or (lambda: snapshot)

    @property
    def id(self) -> str:
        """The match's name. Where the exporter kept the layer's module path it is that, so a new export keeps it."""
        return self._now()[1].id

    @property
    def family(self) -> str:
        """The name of the family that found the match, such as "norms". For the match of a rule it is "rules"."""
        return self._now()[1].family.name

    @property
    def kind(self) -> str:
        """The name of the ONNX op that the match stands for, such as "GroupNormalization", or of its rule."""
        return self._now()[1].kind

    @property
    def summary(self) -> str:
        """A short description of the match, such as "GroupNorm · 32 groups"."""
        snapshot, choices = self._now()
        parts = [words.short_name(choices.kind)]
        if (refusal := snapshot.refusal(choices)) and refusal.is_fault:
            parts.append(refusal.code)
        else:
            parts.append(choices.particulars)
        if (form := snapshot.form(choices)) and not form.is_proved and self.finding.is_measured_alone:
            parts.insert(1, "unproved" if form.trust == "measured" else form.trust)  # A list may cut off the end.
        if form and form.taken_in:
            parts.append(f"with {' and '.join(form.taken_in)}")
        return " · ".join(filter(None, parts))

    @property
    def nodes(self) -> list[str]:
        """The names of the chain's nodes, in order. A node without a name goes by its output."""
        return [node.name for node in self.finding.nodes]

    @property
    def forms(self) -> list[Form]:
        """The forms in which the match can be written, starting with the target's first choice."""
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
        """Whether the match's form is proved. If it is not, `accept_all` passes the match over."""
        return (form := self.form) is not None and form.is_proved

    @property
    def refusal(self) -> Refusal | None:
        snapshot, choices = self._now()
        return snapshot.refusal(choices)

    @property
    def reason(self) -> str | None:
        """Why the match does not fold, or where an approximate fold differs from the original nodes."""
        return refusal.reason if (refusal := self.refusal) else self.finding.deviation

    @property
    def code(self) -> str | None:
        """A stable name for the reason why the match does not fold, or None if it folds."""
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
        """What the match's form needs of common runtimes, as entries with `op`, `runtime`, `needs` and `source`."""
        return self.support_of(self.form)

    @property
    def recommendation(self) -> str | None:
        """What `Review.recommend` chose for the match under this target and why, or None if it has not been asked."""
        snapshot, choices = self._now()
        if (made := snapshot.recommendations.get(choices.id)) is None:
            return None
        return " ".join([made.of_match(choices.forms), *([forms.together(made.whole)] if made.whole else [])])

    def svg(self, form: str | Form | None = None) -> str:
        """The text of an SVG picture of the chain beside its own form, or beside the form that is named."""
        with blaming(self._plan.rewriter.model.proto):
            return str(before_after.as_svg(self.region(self.form_named(form))))

    def save_lesson(self, path: PathLike, form: str | Form | None = None) -> Path:
        """Write the lesson "Step by step" as one offline HTML page, for the match's own form or the one named."""
        match, snapshot = self._frozen(), self._latest()
        with blaming(self._plan.rewriter.model.proto):
            page = lessons.offline_page(match, match.form_named(form), snapshot.source.name)
        return save_text(page, snapshot.source, path, snapshot.kept)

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

    # The methods below serve the front ends, which may show another form than the match's own.

    def form_named(self, form: str | Form | None) -> Form | None:
        """The match's form of this name, or `Match.form` if none is named. An unknown name is an error."""
        snapshot, choices = self._now()
        return snapshot.form(choices) if form is None else snapshot.require_form(choices, name_of(form))

    def lesson(self, form: Form | None) -> Lesson:
        """The step-by-step explanation that leads to this form, or without a form to the match's refusal, if any."""
        return (self._now()[1].family.lesson or Lesson)(self.finding, None if form else self.refusal, form)

    def region(self, form: Form | None) -> Region:
        finding, after = self.finding, self._plan.rewriter.written(form).nodes if form else None
        shape = finding.scope.fact(finding.x).shape
        fault = refusal.node if not form and (refusal := self.refusal) and refusal.is_fault else None
        nodes = (form or finding).nodes
        between = (node for node in finding.nodes_between if node.result.is_data and not node.result.is_fixed)
        staying = [node for node in between if node not in nodes] if form else []
        return self.lesson(form).picture(
            Region(self.id, nodes, after, fault, shape, self.lesson(None).symbol_of, staying)
        )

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
        facts = [
            self.summary,
            *([f"form {form.name}"] if form else []),
            f"{words.STATUS_SIGNS[self.status]} {self.status}",
        ]
        return join([tag("h4", self.id, tag("span", f" · {' · '.join(facts)}")), self.as_html(form)])

    def _now(self) -> tuple[Snapshot, Choices]:
        snapshot = self._latest()
        if self.finding not in snapshot.plan.by_finding:  # The present target does not list this finding.
            snapshot = replace(snapshot, plan=self._plan)
        return snapshot, snapshot.plan.by_finding[self.finding]

    def _frozen(self) -> "Match":
        return Match(self._now()[0], self.finding)


def matches_of(snapshot: Snapshot) -> list[Match]:
    """The matches of a snapshot, tied to it so that later decisions do not change them."""
    return [Match(snapshot, finding) for finding in snapshot.plan.by_finding]


def name_of(form: str | Form) -> str:
    if not isinstance(form, str | Form):
        raise NormvizError(f"Expected a form or its name, not {type(form).__name__}. See match.forms.")
    return form if isinstance(form, str) else form.name


def _of_overrides(overridden: Collection[str], inputs: Container[str]) -> Iterator[str]:
    """The caveats of a fold that rests on shapes=. `overridden` has the names of the tensors in that argument."""
    if any(name in inputs for name in overridden):
        yield "It is proved for the sizes in shapes=, which the saved model's inputs then declare."
    if inner := " and ".join(f"'{name}'" for name in overridden if name not in inputs):
        yield f"It rests on your word for the shape of {inner}. Nothing checks that when the model runs."
