"""The lesson of a user's rule: what it looks for, what its names stand for here, and what it writes."""

import textwrap
from collections.abc import Iterator

from markupsafe import Markup

from normviz.families.rules.rule import Rule
from normviz.render.lesson.page import Page, content, paragraph
from normviz.render.markup import table, tag
from normviz.render.numbers import shape_text
from normviz.rewrite.finding import Finding, Refusal
from normviz.rewrite.form import Form


def rule_pages(rule: Rule, finding: Finding, refusal: Refusal | None, form: Form | None) -> Iterator[Page]:
    parts = [paragraph(f"The rule '{rule.name}' looks for:"), _code(rule.before)]
    if finding.binding:
        tensors = ((name, finding.binding.tensors[name]) for name in rule.pattern.inputs)
        rows = [(name, tensor, shape_text(finding.scope.fact(tensor).shape)) for name, tensor in tensors]
        parts.append(table(("Input", "Here it is", "Shape"), rows))
    yield Page("Pattern", content(parts), finding.nodes)
    if form:
        written = _code(rule.after) if isinstance(rule.after, str) else paragraph(form.summary)
        caution = paragraph("Nothing proves that the two are equal. The Accuracy tab shows whether they agree.")
        yield Page("Replacement", content([paragraph("It writes:"), written, caution]), form.nodes, is_form=True)
    if refusal:
        yield Page("Why not", content([paragraph(refusal.reason)]), (refusal.node,))


def _code(text: str) -> Markup:
    return tag("pre", textwrap.dedent(text).strip(), class_="nv-code")
