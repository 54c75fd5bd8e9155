"""A whole lesson for `static/stepper.js` to step through: as data for the inspector, and as one offline page."""

from collections.abc import Sequence
from typing import TypedDict

from markupsafe import Markup

from normviz.render import report
from normviz.render.lesson.page import Page
from normviz.render.markup import join, static_file, stylesheet, tag
from normviz.render.pictures import before_after
from normviz.render.pictures.diagram import KeyOf
from normviz.render.pictures.region import Region


class ShownPage(TypedDict):
    title: str
    html: Markup
    lit: str
    """The keys of the nodes that the page is about, with spaces between them."""
    isForm: bool


class ShownLesson(TypedDict):
    pages: list[ShownPage]
    strips: list[Markup]
    """The picture of the chain as one row of nodes, and that of the form if there is one."""


def shown(pages: Sequence[Page], region: Region, key_of: KeyOf) -> ShownLesson:
    return {
        "pages": [
            {"title": page.title, "html": page.content, "lit": key_of(page.nodes) or "", "isForm": page.is_form}
            for page in pages
        ],
        "strips": [strip.svg(region.name) for strip in before_after.strips(region, key_of)],
    }


def offline_page(title: str, subject: str, lesson: ShownLesson) -> str:
    """An HTML page that steps through a lesson without a network. In print, or without scripts, it shows every page."""
    pages = lesson["pages"]
    trail = (
        tag("button", page["title"], data_lit=page["lit"], data_form="" if page["isForm"] else None) for page in pages
    )
    sections = (
        tag("section", tag("h2", f"{number}. {page['title']}"), page["html"]) for number, page in enumerate(pages, 1)
    )
    tools = [
        tag("span", class_="nv-small", role="status"),
        tag("button", "← Back", aria_label="Previous step"),
        tag("button", "Next →", aria_label="Next step"),
    ]
    parts = [
        tag("header", tag("h1", title), tag("nav", *tools), tag("p", subject, class_="nv-small")),
        tag("div", *lesson["strips"], class_="nv-strip"),
        tag("div", *trail, class_="nv-trail", role="group", aria_label="Steps"),
        tag("main", *sections, aria_live="polite"),
    ]
    style = tag("style", join(map(stylesheet, ("lesson", "lesson-offline"))))
    script = f"{static_file('stepper.js')}\nstepThroughDocument();\n"
    return report.page(title, [style, tag("div", *parts, class_="nv-offline")], script)
