"""The pages that follow the tiny tensor through the chain: one for the input, and one for each step."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from markupsafe import Markup

from normviz.graph.sizes import product, quotient
from normviz.render.lesson import roles
from normviz.render.lesson.chain import Chain
from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import Count, Operand, Step, written
from normviz.render.lesson.grids import grid
from normviz.render.lesson.operands import size_in
from normviz.render.lesson.page import Page, content, heading, numbers, paragraph
from normviz.render.lesson.table import Grid, number
from normviz.render.lesson.weights import is_stand_in
from normviz.render.lesson.worked import Worked
from normviz.render.markup import join, tag
from normviz.render.numbers import clipped, shape_text
from normviz.rewrite.refusal import Refusal


def walk(chain: Chain, example: Example | None, refusal: Refusal | None) -> Iterator[Page]:
    """Yield the page for the input, and then a page for each step.

    `refusal` is a fault of the chain itself. It is shown at the last step of the node at fault.
    """
    yield _input(chain, example)
    at_fault = next((step for step in reversed(chain.steps) if refusal and step.node is refusal.node), None)
    for step in chain.steps[1:]:
        shown = example if example and example.reaches(step) else None
        parts = [
            heading(f"{step.symbol} = {written(step.formula or 0.0)}", _in_the_model(step)),
            paragraph(step.sentence),
            _legend(step, shown),
            *(_numbers(step, shown) if shown else ()),
            paragraph(f"✕ {refusal.reason}" if refusal and step is at_fault else "", style="nv-aside nv-bad"),
        ]
        yield Page(step.title, content(parts), (step.node,) if step.node else ())


def _input(chain: Chain, example: Example | None) -> Page:
    start = chain.input
    parts = [
        heading(start.symbol, f"is the tensor '{clipped(start.tensor, 50)}', {_in_the_model(start)}"),
        *map(paragraph, chain.lesson.introduction()),
    ]
    if example:
        beside = numbers("The input", [grid(example, start)]), paragraph(_caption(example), style="nv-small")
        parts.append(tag("div", *beside, class_="nv-beside"))
    else:
        why = "its shape is not known" if start.shape is None else "no small tensor is known to fit its steps"
        parts.append(paragraph(f"The steps come without numbers, since {why}.", style="nv-small"))
    return Page(start.title, content(parts))


def _in_the_model(step: Step) -> str:
    return f"{'of shape ' if step.shape else ''}{shape_text(step.shape)} in the model"


def _caption(example: Example) -> str:
    start, groups = example.chain.input, example.groups(example.chain.input)
    pairs = enumerate(zip(start.shape or (), example.x.shape, strict=True))
    changes = [f"axis {axis} from {whole} to {small}" for axis, (whole, small) in pairs if whole != small]
    sizes = f"in a smaller tensor: {', '.join(changes)}" if changes else "in the model's own shape"
    if groups is None:
        return f"Made-up numbers, {sizes}."
    count = int(groups.max()) + 1
    return f"Made-up numbers, {sizes}. Each colour and letter is one group, here of {groups.size // count} numbers."


def _legend(step: Step, example: Example | None) -> Markup:
    operands = {operand.symbol: operand for operand in step.operands}.values()
    entries = [tag("span", tag("b", each.symbol), _introduction(each, example), " ") for each in operands]
    return paragraph(join(entries), style="nv-legend")


def _introduction(operand: Operand, example: Example | None) -> str:
    fact, words = operand.fact, operand.role.words
    if isinstance(operand, Count) and operand.terms and operand.total:
        whole = quotient(product(operand.terms.shape or ()), product(operand.total.shape or ())) or 1
        here = f"{number(float(example.value(operand)))} here, and " if example else ""
        return f" is {words}: {here}{whole} in the model."
    if fact.uniform is not None:
        return f" = {number(fact.uniform, 4)}{'' if product(fact.shape or ()) == 1 else ' everywhere'}: {words}."
    if size := size_in(fact):
        return f" = {size}, a size that is known only at run time."
    if is_stand_in(operand):
        made_up = " Its values are not at hand, so these are made up." if example else ""
        name = f" '{clipped(operand.tensor, 40)}'" if operand.role == roles.TENSOR else ""
        return f" is {words},{name} of shape {shape_text(fact.shape)}.{made_up}"
    return f" is {words}, of shape {shape_text(fact.shape)}.{' The values are from the model.' if example else ''}"


def _numbers(step: Step, example: Example) -> Iterator[Markup]:
    worked = Worked(example, step)
    by_hand = worked.text()
    varying = [each for each in step.operands if each.fact.uniform is None and not isinstance(each, Count)]
    inputs: list[Step | Operand] = [*step.sources, *varying]
    grids: list[Grid] = [replace(grid(example, each), framed=worked.used.get(each)) for each in inputs]
    result = grid(example, step, "→")
    first = np.arange(result.values.size).reshape(result.values.shape) == 0
    yield numbers(f"The numbers of {step.title}", [*grids, replace(result, framed=first if by_hand else None)])
    yield paragraph(f"By hand, with the outlined cells: {by_hand}" if by_hand else "", style="nv-worked")
