"""One page of a lesson, and the parts that pages are made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from normviz.graph.index import Node
from normviz.render.lesson.figure import figure
from normviz.render.lesson.table import Grid
from normviz.render.markup import tag


@dataclass(frozen=True)
class Page:
    title: str
    """A word or two, for a button."""
    content: Markup
    nodes: tuple[Node, ...] = ()
    """Those of the model that it is about."""
    is_form: bool = False
    """Whether it is about the form, and no longer about the chain."""


def content(parts: Iterable[Markup]) -> Markup:
    return tag("div", *parts, class_="nv-lesson")


def paragraph(*children: object, style: str | None = None) -> Markup:
    """Nothing if there is nothing to say."""
    return tag("p", *children, class_=style) if any(children) else Markup()


def heading(formula: str, remark: str) -> Markup:
    parts = tag("span", formula, class_="nv-formula"), " ", tag("span", remark, class_="nv-small")
    return tag("p", *parts, class_="nv-heading")


def numbers(label: str, grids: Sequence[Grid]) -> Markup:
    return tag("div", figure(label, grids), class_="nv-figure")
