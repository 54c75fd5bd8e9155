"""One page of a lesson, and the parts that pages are made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from normviz.graph.index import Node
from normviz.render.lesson.figure import figure
from normviz.render.lesson.table import Grid
from normviz.render.markup import tag
from normviz.render.statement import Tone


@dataclass(frozen=True)
class Page:
    title: str
    """A word or two for the button that leads to the page."""
    content: Markup
    nodes: tuple[Node, ...] = ()
    """The nodes of the model that the page is about."""
    is_form: bool = False
    """Whether the page is about the form, rather than the chain."""


def content(parts: Iterable[Markup]) -> Markup:
    return tag("div", *parts, class_="nv-lesson")


def paragraph(*children: object, style: str | None = None) -> Markup:
    """An HTML paragraph, or empty markup if all its children are empty."""
    return tag("p", *children, class_=style) if any(children) else Markup()


def aside(*children: object, tone: Tone = "plain") -> Markup:
    return paragraph(*children, style=f"nv-aside nv-{tone}")


def labelled(label: str, text: str) -> Markup:
    """A paragraph that begins with a label in bold, such as "What to do"."""
    return paragraph(tag("b", f"{label}: "), text)


def heading(formula: str, remark: str = "") -> Markup:
    parts = tag("span", formula, class_="nv-formula"), " ", tag("span", remark, class_="nv-small")
    return tag("p", *parts, class_="nv-headline")


def numbers(label: str, grids: Sequence[Grid]) -> Markup:
    return tag("div", figure(label, grids), class_="nv-figure")


def tiny_input(grids: Sequence[Grid], in_the_model: str, in_the_example: str) -> Markup:
    """The grids of a lesson's input, beside what the model has and what the example has in its place."""
    sizes = labelled("In the model", in_the_model), labelled("In this example", in_the_example)
    return tag(
        "div", numbers("The input", grids), tag("div", *sizes, class_="nv-model-and-example"), class_="nv-beside"
    )
