"""The lesson of a user's rule: what it looks for, what its names stand for here, and what it writes."""

import textwrap
from collections.abc import Iterator
from types import MappingProxyType

from markupsafe import Markup

from normviz.families.rules.finding import NEAR_MISS, Occurrence
from normviz.graph.index import Node
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import Page, content, paragraph
from normviz.render.markup import table, tag
from normviz.render.numbers import shape_text
from normviz.rewrite.form import Form


class RuleLesson(Lesson):
    finding: Occurrence
    advice = MappingProxyType({NEAR_MISS: "Keep the nodes, or change the rule if it is meant to match them."})

    def checks(self) -> Iterator[str]:
        yield f"The ops, constants and attributes are those of the rule '{self.finding.rule.name}'."

    def symbol_of(self, node: Node, position: int) -> str | None:
        """The name that the rule has for the node's input at this position, if it has one."""
        tensors = self.finding.binding.tensors.items() if self.finding.binding else ()
        return next((name for name, tensor in tensors if tensor == node.input(position) and name.isalnum()), None)

    def introduction(self) -> Iterator[Markup]:
        name = self.finding.rule.name
        yield paragraph(f"The next pages follow a tiny tensor through the nodes that the rule '{name}' found.")

    def chain_pages(self) -> Iterator[Page]:
        finding, rule = self.finding, self.finding.rule
        parts = [paragraph(f"The rule '{rule.name}' looks for:"), _code(rule.before)]
        if finding.binding:
            tensors = ((name, finding.binding.tensors[name]) for name in rule.pattern.inputs)
            rows = [(name, tensor, shape_text(finding.scope.fact(tensor).shape)) for name, tensor in tensors]
            parts.append(table(("Input", "Here it is", "Shape"), rows))
        yield Page("Pattern", content(parts), finding.nodes)
        if not finding.refusal:
            yield from super().chain_pages()

    def form_pages(self, form: Form) -> Iterator[Page]:
        after = self.finding.rule.after
        written = _code(after) if isinstance(after, str) else paragraph(form.summary)
        caution = paragraph("Nothing proves that the two are equal. Only a measurement can tell whether they agree.")
        yield Page("Replacement", content([paragraph("It writes:"), written, caution]), form.nodes, is_form=True)


def _code(text: str) -> Markup:
    return tag("pre", textwrap.dedent(text).strip(), class_="nv-code")
