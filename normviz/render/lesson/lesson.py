"""The default lesson for any finding, and the methods that a family overrides to adapt it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import ClassVar

from markupsafe import Markup

from normviz.files.weights import Array
from normviz.graph.facts import Fact
from normviz.graph.index import Node
from normviz.render.lesson import roles
from normviz.render.lesson.chain import Chain, Reading, chain_of, reading_of
from normviz.render.lesson.comparison import agrees, same_values, side_by_side, tolerance_of
from normviz.render.lesson.example import Example, examples
from normviz.render.lesson.formula import Expression, Operand, Step
from normviz.render.lesson.page import Page, aside, content, heading, labelled, numbers, paragraph
from normviz.render.lesson.roles import Role
from normviz.render.lesson.script import Script
from normviz.render.lesson.walk import walk
from normviz.render.markup import tag
from normviz.render.pictures.region import Region
from normviz.render.words import short_name
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal

_MIDDLE = 5
"""The middle of the made-up numbers of the walk, which run from 1 to 9."""

_ADVICE: dict[str, str] = {
    Code.UNKNOWN_SHAPE: "Give the shape with shapes=, or export the model with fixed sizes.",
    Code.NOT_CONSTANT: "Export the model with that value as a constant.",
    Code.BROADCAST: "Keep the chain. If this broadcast is not intended, fix that in the source and export again.",
    Code.PRECISION: "Keep the chain, or export the model with all of it in one floating-point type.",
    Code.QUANTIZED: "Fold the float model, and quantize the result or take this model's changes with changes=.",
    Code.SHARED_TENSOR: "If nothing needs that tensor, remove its reader or the output, and load the model again.",
    Code.RUNTIME: "Keep the chain, unless the reason names a way around the runtime's limit.",
    Code.LARGE_MEAN: "Keep the chain. If your inputs give it no large mean, name the form, and verify on them.",
    Code.SLOWER: 'Keep the chain for this runtime. For a smaller graph all the same, use target="standard".',
    Code.MAX_OPSET: "Raise max_opset, or choose a form that needs less.",
    Code.OPSET_CONVERSION: "Do as the reason says, or choose a form that needs no higher opset.",
    Code.OVERLAP: "Only one of the two can fold. If you accepted the other, reopen it to take this one.",
    Code.CONSTANT_INPUT: "Leave it. To fold it all the same, choose its form.",
    Code.INVALID: "Keep the chain, and report this: it is a fault in the form.",
    Code.AT_ITS_BEST: "Nothing. To write it in another way all the same, choose a form.",
}


@dataclass(frozen=True, eq=False)
class Lesson:
    """The pages on one finding: the refusal if it has one, a walk through its nodes with numbers, and the form.

    The walk has numbers for the ops that `ops.py` has a formula for. A family overrides what it knows better.
    """

    finding: Finding
    refusal: Refusal | None = None
    """The finding's own refusal, or the reason why a proved finding does not fold here."""
    form: Form | None = None
    """The form that the lesson explains, if any."""

    advice: ClassVar[Mapping[str, str]] = MappingProxyType({})
    """What the user can do about each refusal that is the family's own, by its code."""

    def pages(self) -> list[Page]:
        of_form = [*self.form_pages(self.form), *self._deviation_pages(self.form)] if self.form else ()
        return [*([self._refusal_page(self.refusal)] if self.refusal else []), *self.chain_pages(), *of_form]

    def conditions(self, further: Sequence[str] = ()) -> Markup:
        """An HTML list of the conditions that were checked and hold, then the `further` ones, then any refusal."""
        items = [tag("li", f"✓ {text}") for text in (*(() if self.finding.refusal else self.checks()), *further)]
        if self.finding.deviation:
            items.append(tag("li", f"⚠ {self.finding.deviation}", class_="nv-warn"))
        if (refusal := self.refusal) and refusal.is_fault:
            items.append(tag("li", f"✕ {refusal.reason}", class_="nv-bad"))
        elif refusal:
            items.append(tag("li", refusal.reason))
        return tag("ul", *items, class_="nv-conditions")

    def form_page(self, form: Form, title: str, parts: Iterable[Markup]) -> Page:
        """The page that arrives at a form. It ends with the form's caveats, but for one that has a page of its own."""
        caveats = [aside(each) for each in form.caveats if each != self.finding.deviation]
        return Page(f"As {title}", content([*parts, *caveats]), form.nodes, is_form=True)

    def _deviation_pages(self, form: Form) -> Iterator[Page]:
        if difference := self.finding.deviation:
            warning = aside(f"⚠ This fold is approximate. {difference}", tone="warn")
            yield Page("Where they differ", content([warning, *self.where_they_differ(form)]), form.nodes, is_form=True)

    def _refusal_page(self, refusal: Refusal) -> Page:
        """The page that says why the nodes do not fold and what to do, and below that shows the evidence."""
        words = self.advice.get(refusal.code) or _ADVICE.get(refusal.code, "Keep the nodes as they are.")
        advice = labelled("What to do", words)
        if not refusal.is_fault:
            return Page("As it is", content([aside(refusal.reason), advice]), self.finding.nodes)
        reason = aside(f"✕ {refusal.reason}", tone="bad")
        return Page("Why not", content([reason, advice, *self.evidence(refusal)]), (refusal.node,))

    # Methods that a family may override to word the pages in its own way

    def checks(self) -> Iterator[str]:
        """A sentence for each condition that the family has checked. A look-alike is not asked for them."""
        yield f"The nodes compute {self.finding.kind}."

    def symbol_of(self, node: Node, position: int) -> str | None:
        """The symbol, such as γ, that the picture shows for a constant operand of an old or new node, or None.

        Operands before and after the fold are highlighted together if their symbols share a letter, as γ and W·γ do.
        """
        return None

    def picture(self, plain: Region) -> Region:
        """What the picture of the match shows. `plain` has the finding's nodes before, and the form's after."""
        return plain

    def chain_pages(self) -> Iterator[Page]:
        """The pages on the nodes as they were exported."""
        return walk(self.chain, self.example, self.finding.refusal)

    def form_pages(self, form: Form) -> Iterator[Page]:
        """The pages on the form: what it writes, that it gives the same numbers, and its caveats."""
        title, example = self.title_of(form), self.example
        parts = [heading(self.formula) if self.formula else Markup(), paragraph(self.what_is_written(form))]
        if example and (other := self.expected(example)) is not None:
            grids = side_by_side(example, title, other, tolerance_of(example))
            parts += [numbers("The chain and the form", grids), same_values(example.value(self.chain.result), other)]
        yield self.form_page(form, title, parts)

    def where_they_differ(self, form: Form) -> Iterator[Markup]:
        """Yield what the page on an approximate fold shows below its warning, such as numbers that differ."""
        yield from ()

    def evidence(self, refusal: Refusal) -> Iterator[Markup]:
        """Yield what the refusal's page shows below its advice, such as numbers that a fold gets wrong."""
        if self.finding.is_proved and not self.finding.refusal:
            yield paragraph(f"The results would not differ, since these nodes are proved to be {self.finding.kind}.")

    @property
    def formula(self) -> str:
        """The formula that heads the form's page, such as "y = x / length"."""
        return ""

    def title_of(self, form: Form) -> str:
        return short_name(form.op) if form.op == self.finding.kind else form.name

    def what_is_written(self, form: Form) -> str:
        return f"The form '{form.name}' writes {form.summary}."

    def expected(self, example: Example) -> Array | None:
        """The fold's result on the tiny tensor, computed from its definition and not from the steps, or None."""
        finding = self.finding
        if example.reaches(self.chain.result) and self.chain.result.tensor == finding.end.output:
            with suppress(KeyError, ValueError):  # The reference needs further inputs, or the model's own sizes.
                return finding.reference({self.chain.input.tensor: example.x})
        return None

    def is_faithful(self, example: Example) -> bool:
        """Whether the walk computes on this tiny tensor what the model does on a large one."""
        return (other := self.expected(example)) is None or agrees(example, other)

    # Methods that a family may override to add to the walk

    def introduction(self) -> Iterator[Markup]:
        """The paragraphs on the page of the input."""
        subject, ending = ("This node", "s") if len(self.finding.nodes) == 1 else ("These nodes", "")
        verb = f"look{ending} like" if self.finding.refusal else f"compute{ending}"
        yield paragraph(f"{subject} {verb} {short_name(self.finding.kind)}. {self.purpose}".strip())

    @property
    def purpose(self) -> str:
        """A sentence on what the op is for."""
        return ""

    def what_a_group_is(self) -> str:
        """A sentence on which elements of the model's input make up one group."""
        return ""

    def group_size(self, example: Example) -> str:
        """What one group of the tiny tensor holds, such as "4 features". By default the page counts its numbers."""
        return ""

    def define(self, script: Script, node: Node) -> bool:
        """Write one node as several steps, such as those of its definition, and return whether that was done.

        If this returns False, the node becomes one step.
        """
        return False

    def role_of(self, script: Script, node: Node, operand: Fact) -> Role:
        """The role of an arithmetic node's operand that does not come from the chain's input."""
        return roles.TENSOR if operand.is_data and not operand.from_weights else roles.CONSTANT

    def reading(self, node: Node, formula: Expression) -> Reading:
        """The letter for the result of a node, and a sentence on what that result means."""
        return reading_of(formula)

    def input_values(self, trial: Example) -> Array:
        """The values of the tiny input, given a `trial` that holds small whole numbers.

        By default they are centred to have both signs, unless the chain has groups.
        """
        return trial.x if self.chain.grouping else trial.x - _MIDDLE

    def axis_names(self, example: Example, part: Step | Operand) -> list[str]:
        """What each axis of a tiny tensor stands for, such as "channel"."""
        return []

    @property
    def keeps_groups_whole(self) -> bool:
        """Whether the tiny tensor must keep the model's sizes along the axes that the nodes reduce."""
        return False

    @property
    def samples(self) -> int:
        """How many samples of the batch the tiny tensor keeps if its axes cannot be followed through the nodes."""
        return 1

    # Properties that are derived from the methods above

    @cached_property
    def chain(self) -> Chain:
        return chain_of(self)

    @cached_property
    def example(self) -> Example | None:
        """The smallest example that fits the nodes and agrees with the fold's definition, or None if there is none.

        A look-alike has no definition, so its example only has to fit.
        """
        return next((each for each in examples(self.chain) if self.finding.refusal or self.is_faithful(each)), None)
