"""One page of a lesson, and the parts that pages are made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.render.lesson.figure import figure
from normviz.render.lesson.table import Grid, number
from normviz.render.markup import tag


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


def heading(formula: str, remark: str) -> Markup:
    parts = tag("span", formula, class_="nv-formula"), " ", tag("span", remark, class_="nv-small")
    return tag("p", *parts, class_="nv-heading")


def numbers(label: str, grids: Sequence[Grid]) -> Markup:
    return tag("div", figure(label, grids), class_="nv-figure")


def by_hand(where: str, working: str, result: float) -> Markup:
    sign = "=" if "." not in working and float(result).is_integer() else "≈"
    return paragraph(f"By hand, {where}: {working} {sign} {number(result, 4)}", style="nv-worked")


def same_values(chain: Array, form: Array) -> Markup:
    """A tick for two results that agree, with their largest difference."""
    gap = number(float(abs(chain - form).max()), 2)
    return paragraph(f"✓ The same {form.size} values. The largest difference is {gap}.", style="nv-aside nv-good")
