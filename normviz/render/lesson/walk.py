"""The pages that follow the tiny tensor through the chain: one for the input, and one for each step."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from normviz.graph.sizes import product, quotient
from normviz.render.lesson import roles
from normviz.render.lesson.by_hand import by_hand
from normviz.render.lesson.chain import Chain
from normviz.render.lesson.digits import equal_to, number
from normviz.render.lesson.example import Example
from normviz.render.lesson.first_element import FirstElement
from normviz.render.lesson.formula import Count, Operand, Step, written
from normviz.render.lesson.grids import grid
from normviz.render.lesson.operand_values import is_stand_in
from normviz.render.lesson.operands import size_in
from normviz.render.lesson.page import Page, aside, content, heading, labelled, numbers, paragraph, tiny_input
from normviz.render.markup import join, tag
from normviz.render.numbers import clipped, counted, shape_text
from normviz.rewrite.refusal import Refusal

_CONSTANT_DIGITS = 6
_MAX_INDICES = 12


def walk(chain: Chain, example: Example | None, refusal: Refusal | None) -> Iterator[Page]:
    """Yield the page for the input, and then a page for each step.

    `refusal` is a fault of the chain itself. It is shown at the last step of the node at fault.
    """
    yield _input(chain, example)
    at_fault = next((step for step in reversed(chain.steps) if refusal and step.node is refusal.node), None)
    for step in chain.steps[1:]:
        shown = example if example and example.reaches(step) else None
        parts = [
            heading(f"{step.symbol} = {written(step.formula or 0.0)}", _shapes(step, shown)),
            aside(f"✕ {refusal.reason}" if refusal and step is at_fault else "", tone="bad"),
            paragraph(step.sentence),
            _legend(step, shown),
            *(_numbers(step, shown) if shown else ()),
        ]
        yield Page(step.title, content(parts), (step.node,) if step.node else ())


def _input(chain: Chain, example: Example | None) -> Page:
    start, lesson = chain.input, chain.lesson
    shape = "is not known" if start.shape is None else f"is {shape_text(start.shape)}"
    in_the_model = f"The shape of {start.symbol} {shape}. {lesson.what_a_group_is()}".strip()
    parts = [heading(start.symbol, f"is the tensor '{clipped(start.tensor, 70)}'"), *lesson.introduction()]
    if example:
        parts.append(tiny_input([grid(example, start)], in_the_model, " ".join(_caption(example))))
    else:
        why = "they need a shape" if start.shape is None else "no small tensor is known to fit the steps"
        parts += [labelled("In the model", in_the_model), paragraph(f"There are no numbers, since {why}.")]
    return Page(start.title, content(parts))


def _caption(example: Example) -> Iterator[str]:
    """Yield the sentences that say how the tiny input relates to the model's."""
    chain, shown = example.chain, grid(example, example.chain.input)
    yield f"The shape is {shape_text(example.x.shape)}, and the numbers of {shown.title} are made up."
    if shown.groups is not None:
        count = int(shown.groups.max()) + 1
        size = chain.lesson.group_size(example) or counted(shown.groups.size // count, "number")
        yield f"They make {counted(count, 'group')} of {size}, and each group has a colour and a letter."
    for axis, labels in shown.labels.items():
        if list(labels) != list(map(str, range(len(labels)))) and len(labels) <= _MAX_INDICES:
            yield f"Along axis {axis} the example keeps the model's indices {', '.join(labels)}."
    if chain.operands:
        yield "Constants and weights are the model's own, unless a page says otherwise."


def _shapes(step: Step, example: Example | None) -> str:
    whole = f"{'' if step.shape is None else 'shape '}{shape_text(step.shape)} in the model"
    return f"{whole}, and {shape_text(example.value(step).shape)} in this example" if example else whole


def _legend(step: Step, example: Example | None) -> Markup:
    operands = {operand.symbol: operand for operand in step.operands}.values()
    entries = [tag("span", tag("b", each.symbol), " ", _explanation(each, example), " ") for each in operands]
    return paragraph(join(entries), style="nv-legend")


def _explanation(operand: Operand, example: Example | None) -> str:
    """The words that follow an operand's symbol in the legend."""
    fact, words = operand.fact, operand.role.words
    here = f"{number(example.value(operand).flat[0])} in this example" if example else ""
    if isinstance(operand, Count) and operand.terms and operand.total:
        whole = quotient(product(operand.terms.shape or ()), product(operand.total.shape or ())) or 1
        return f"is {words}: {whole} in the model{here and f', and {here}'}."
    if fact.uniform is not None:
        where = "" if product(fact.shape or ()) == 1 else " everywhere"
        return f"{equal_to(fact.uniform, _CONSTANT_DIGITS)}{where}: {words}."
    if size := size_in(fact):
        return f"is the size {size}, which is known only at run time{here and f', and is {here}'}."
    name = f" '{clipped(operand.tensor, 40)}'," if operand.role == roles.TENSOR else ""
    source = "made up, since the model's are not at hand" if is_stand_in(operand) else "the model's own"
    shown = f" The numbers shown are {source}." if example else ""
    return f"is {words},{name} of shape {shape_text(fact.shape)} in the model.{shown}"


def _numbers(step: Step, example: Example) -> Iterator[Markup]:
    first = FirstElement(example)
    working = first.working(step)
    varying = [each for each in step.operands if each.fact.uniform is None and not isinstance(each, Count)]
    inputs: list[Step | Operand] = [*step.sources, *varying]
    grids = [replace(grid(example, each), outlined=first.used.get(each)) for each in inputs]
    result = grid(example, step).after("→")
    yield numbers(f"The numbers of {step.title}", [*grids, result.using() if working else result])
    if working:
        yield by_hand(working)
