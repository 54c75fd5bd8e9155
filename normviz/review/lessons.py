"""The lesson of a match with its picture and its proof, as the inspector shows it and as a page of its own."""

from __future__ import annotations

from collections import defaultdict
from itertools import count
from typing import TYPE_CHECKING

from normviz.graph.index import Node
from normviz.render.lesson import stepper
from normviz.render.lesson.page import Page, content
from normviz.render.markup import table, tag
from normviz.render.pictures.diagram import KeyOf
from normviz.render.words import short_name
from normviz.rewrite.form import Form

if TYPE_CHECKING:
    from normviz.review.match import Match


def shown(match: Match, form: Form | None, key_of: KeyOf) -> stepper.ShownLesson:
    """The pages of the match's lesson, and a last one that lists what was checked and what runtimes need."""
    lesson = match.lesson(form)
    proof = [tag("h4", "What was checked"), lesson.conditions(list(form.taken_in.values()) if form else ())]
    if needs := [(entry.runtime, entry.op, entry.needs) for entry in match.support_of(form)]:
        proof += [tag("h4", "What runtimes need"), table(("Runtime", "Op", "Needs"), needs)]
    return stepper.shown([*lesson.pages(), Page("Proof", content(proof))], match.region(form), key_of)


def offline_page(match: Match, form: Form | None, model_name: str) -> str:
    keys: dict[Node, int] = defaultdict(count().__next__)
    lesson = shown(match, form, lambda nodes: " ".join(str(keys[node]) for node in nodes))
    subject = f"The match {match.id} ({match.summary}) of the model {model_name}. The arrow keys turn the pages."
    return stepper.offline_page(f"{short_name(match.kind)}, step by step", subject, lesson)
