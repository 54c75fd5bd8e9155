"""The pages of a lesson, and the list of what was checked."""

from collections.abc import Iterable

from markupsafe import Markup

from normviz.families.norms.lesson.checks import checks
from normviz.families.norms.lesson.conv import conv
from normviz.families.norms.lesson.meanings import readings
from normviz.families.norms.lesson.refused import refused
from normviz.families.norms.meaning import Kind
from normviz.families.rules.lesson import rule_pages
from normviz.render.lesson.arrival import arrival, arrives
from normviz.render.lesson.chain import Chain, chain_of
from normviz.render.lesson.example import Example, examples
from normviz.render.lesson.page import Page
from normviz.render.lesson.walk import walk
from normviz.render.markup import tag
from normviz.rewrite.finding import Finding, Refusal
from normviz.rewrite.form import Form

__all__ = ["Page", "conditions", "pages"]


def pages(finding: Finding, refusal: Refusal | None, form: Form | None) -> list[Page]:
    """`refusal` is the finding's own, or why a proved one does not fold. `form` is the one in view."""
    if finding.rule:
        return list(rule_pages(finding.rule, finding, refusal, form))
    if finding.kind == Kind.CONV:
        return [*conv(finding, form), *([refused(finding, refusal, None)] if refusal else [])]
    chain = chain_of(finding, form, readings(finding))
    example = example_for(chain, form)
    found = list(walk(chain, example, finding.refusal))
    if form:
        found += arrival(form, example)
    if refusal:
        found.append(refused(finding, refusal, example))
    return found


def example_for(chain: Chain, form: Form | None) -> Example | None:
    """The smallest that computes what the model does.

    Where a chain sums without dividing by the count, that count is part of the op's scale, so a group must stay whole.
    """
    finding = chain.finding
    meaning = form.meaning if form else finding.meaning
    return next((example for example in examples(chain) if finding.refusal or arrives(example, meaning)), None)


def conditions(finding: Finding, refusal: Refusal | None, of_form: Iterable[str] = ()) -> Markup:
    items = [tag("li", f"✓ {text}") for text in (*checks(finding), *of_form)]
    if refusal:
        items.append(
            tag("li", f"✕ {refusal.reason}", class_="nv-bad") if refusal.is_fault else tag("li", refusal.reason)
        )
    return tag("ul", *items, class_="nv-conditions")
