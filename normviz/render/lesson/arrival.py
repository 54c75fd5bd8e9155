"""The last pages of a fold: the form computes its own result from the tiny input, and the two are compared."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from normviz.files.weights import Array
from normviz.forms.caveats import deviation
from normviz.forms.form import Form
from normviz.forms.reference import reference, silu
from normviz.recognize.interpreter.layout import Layout
from normviz.recognize.meaning import Kind, Meaning, Parameter, Step
from normviz.render.lesson.example import Example
from normviz.render.lesson.grids import differing, side_by_side
from normviz.render.lesson.groups import frame
from normviz.render.lesson.miniature import ByFactors
from normviz.render.lesson.page import Page, content, heading, numbers, paragraph
from normviz.render.lesson.table import number
from normviz.render.lesson.weights import tensor_at
from normviz.render.words import short_name

_SAME = 1e-3
"""Three digits are shown, and a Cast to float16 keeps about as many."""
_SAME_IN_BFLOAT16 = 1e-2


def arrives(example: Example, meaning: Meaning) -> bool:
    """Whether the steps and the op's definition give the same on this example."""
    if not isinstance(example.miniature, ByFactors) or not example.reaches(example.chain.result):
        return False
    own, other = example.value(example.chain.result), by_definition(example, meaning)
    return own.shape == other.shape and not differing(own, other, _tolerance(example)).any()


def arrival(form: Form, example: Example | None) -> Iterator[Page]:
    """`example` is one that `arrives`."""
    meaning, title = form.meaning, short_name(form.meaning.kind) if form.op == form.meaning.kind else form.name
    parts = [heading(_formula(form), ""), paragraph(_what_is_written(form))]
    if example:
        other = by_definition(example, meaning)
        with np.errstate(invalid="ignore"):
            gap = float(np.nan_to_num(abs(example.value(example.chain.result) - other)).max())
        verdict = (
            f"✓ The same {other.size} values, from the definition alone. The largest difference is {number(gap, 1)}."
        )
        grids = side_by_side(example, other, title, _tolerance(example))
        parts += [numbers("The chain and the form", grids), paragraph(verdict, style="nv-aside nv-good")]
    yield Page(f"As {title}", content(parts), form.nodes, is_form=True)
    if difference := deviation(meaning):
        parts = [paragraph(f"⚠ This fold is approximate. {difference}", style="nv-aside nv-warn")]
        if example and (groups := example.groups(example.chain.input)) is not None:
            faint = example.on(np.where(groups == 0, example.x * meaning.floor / 50, example.x))
            grids = side_by_side(faint, by_definition(faint, meaning), title, _tolerance(example))
            parts += [paragraph("Here group A has been shrunk to that."), numbers("Where they differ", grids)]
        yield Page("Where they differ", content(parts), form.nodes, is_form=True)


def by_definition(example: Example, meaning: Meaning) -> Array:
    """From the proved meaning and the example's input. No step of the chain is used."""
    chain, miniature = example.chain, example.miniature
    assert isinstance(miniature, ByFactors)
    layout = frame(chain, miniature.layouts, meaning)
    end = miniature.layouts.of[next(step for step in chain.steps if step.tensor == chain.finding.end.output)]
    feeds = {
        role: _parameter(example, each, _axes_of(each, meaning, layout)) for role, each in meaning.parameters.items()
    }
    small = replace(
        meaning,
        attributes={**meaning.attributes, **_groups(example, meaning, layout)},
        parameters={role: Parameter((), name=role) for role in feeds},
        before=_with_shape(meaning.before, miniature.shape_of(end)),
        after=_with_shape(meaning.after, miniature.shape_of(end)),
        gain=None if meaning.gain is None else meaning.gain.take(miniature.places_in(_where(meaning.gain.shape, end))),
    )
    y = reference(small, _with_addends(example), feeds)
    return y if chain.result.tensor == chain.finding.end.output else silu(y)


def _with_addends(example: Example) -> Array:
    """What a fused kernel adds to the input is an input of the example too."""
    chain = example.chain
    add = chain.steps[1]
    is_added = chain.input.tensor != chain.finding.x or chain.finding.meaning.addends
    others = [each for each in add.calls[-1].operands if each is not chain.input] if is_added else []
    is_doubled = is_added and not others
    return np.asarray(sum(map(example.value, others), start=2 * example.x if is_doubled else example.x))


def _tolerance(example: Example) -> float:
    return _SAME_IN_BFLOAT16 if any(made.function == "bfloat16" for made in example.chain.calls) else _SAME


def _groups(example: Example, meaning: Meaning, layout: Layout) -> dict[str, int]:
    """The groups are the leading factors of the channels."""
    assert isinstance(example.miniature, ByFactors)
    if meaning.kind != Kind.GROUP:
        return {}
    whole, small = 1, 1
    for factor in layout[1]:
        if whole < meaning.attributes["num_groups"] and isinstance(factor.size, int):
            whole, small = whole * factor.size, small * example.miniature.sizes[factor]
    return {"num_groups": small}


def _with_shape(steps: tuple[Step, ...], shape: tuple[int, ...]) -> tuple[Step, ...]:
    return tuple(Step("Reshape", shape) if step.op == "Reshape" else step for step in steps)


def _axes_of(parameter: Parameter, meaning: Meaning, layout: Layout) -> Layout:
    return layout[1:2] if meaning.kind in (Kind.GROUP, Kind.INSTANCE) else _where(parameter.shape, layout)


def _where(shape: tuple[int, ...], layout: Layout) -> Layout:
    """The layout of a tensor of this shape that broadcasts against another."""
    return tuple(layout[back] if shape[back] != 1 else () for back in range(-len(shape), 0))


def _parameter(example: Example, parameter: Parameter, layout: Layout) -> Array:
    assert isinstance(example.miniature, ByFactors)
    scope, places = example.chain.finding.scope, example.miniature.places_in(layout)
    if parameter.name:
        return tensor_at(scope, parameter.name, places)
    total = np.zeros(places.shape)
    for term in parameter.terms:
        product = np.broadcast_to(term.coefficient, parameter.grid).take(places).astype(np.float64)
        for name, dims in term.tensors:
            own = np.broadcast_to(np.arange(math.prod(dims)).reshape(dims), parameter.grid)
            product = product * tensor_at(scope, name, own.take(places))
        total = total + product
    return total


def _formula(form: Form) -> str:
    """In ONNX's own words, since the op's scale may be several of the chain's constants in one."""
    meaning = form.meaning
    bias = " + bias" if "bias" in meaning.parameters else ""
    formula = {
        Kind.RMS: "scale · x / √(mean square + epsilon)",
        Kind.LP: "x / length",
        Kind.LRN: "x / (bias + alpha · mean square in the window)^beta",
        Kind.CLIP: "min(max(x, low), high)",
    }.get(meaning.kind, f"scale · (x − mean) / √(variance + epsilon){bias}")
    return f"y = {formula}{'' if meaning.gain is None else ' · gain'}"


def _what_is_written(form: Form) -> str:
    meaning, kind = form.meaning, form.meaning.kind.value
    given = ", ".join(f"{name} = {number(value, 4)}" for name, value in meaning.attributes.items())
    definition = f"{kind} with {given}" if given else kind
    if form.summary == kind:
        sentences = [f"The form '{form.name}' writes one node, {definition}, which ONNX defines by this formula."]
    else:
        sentences = [f"The form '{form.name}' writes {form.summary}. That computes the formula of {definition}."]
    if "scale" in meaning.parameters and not form.finding.is_op:
        sentences.append("The chain's weights and other factors are merged into its parameters.")
    if any(step.op == "Transpose" for step in meaning.before) and not form.is_for_cuda:
        sentences.append("Transposes around it put the axes where the op wants them.")
    if meaning.gain is not None:
        sentences.append("The gain is a constant that the op has no place for, so a Mul applies it.")
    places = {"Add": "The Add comes before it.", "SiLU": "SiLU, y · sigmoid(y), comes after it."}
    return " ".join([*sentences, *(places[name] for name in form.taken_in if name in places)])
