"""The last pages of a fold: the form computes its own result from the tiny input, and the two are compared."""

from collections.abc import Iterator

import numpy as np
from markupsafe import Markup

from normviz.families.norms.forms.caveats import deviation
from normviz.families.norms.lesson.expected import expected
from normviz.families.norms.meaning import Kind, Meaning
from normviz.render.lesson.example import Example
from normviz.render.lesson.grids import differing, side_by_side
from normviz.render.lesson.page import Page, content, heading, numbers, paragraph
from normviz.render.lesson.table import number
from normviz.render.words import short_name
from normviz.rewrite.form import Form

_SAME = 1e-3
"""Three digits are shown, and a Cast to float16 keeps about as many."""
_SAME_IN_BFLOAT16 = 1e-2


def arrives(example: Example, meaning: Meaning) -> bool:
    """Whether the steps and the op's definition give the same on this example."""
    if not example.reaches(example.chain.result) or (other := expected(example, meaning)) is None:
        return False
    own = example.value(example.chain.result)
    return own.shape == other.shape and not differing(own, other, _tolerance(example)).any()


def arrival(form: Form, example: Example | None) -> Iterator[Page]:
    """`example` is one that `arrives`."""
    meaning, title = form.meaning, short_name(form.meaning.kind) if form.op == form.meaning.kind else form.name
    parts = [heading(_formula(form), ""), paragraph(_what_is_written(form))]
    if example and (other := expected(example, meaning)) is not None:
        with np.errstate(invalid="ignore"):
            gap = number(float(np.nan_to_num(abs(example.value(example.chain.result) - other)).max()), 2)
        verdict = f"✓ The same {other.size} values, from the definition alone. The largest difference is {gap}."
        grids = side_by_side(example, other, title, _tolerance(example))
        parts += [numbers("The chain and the form", grids), paragraph(verdict, style="nv-aside nv-good")]
    difference = deviation(meaning)
    parts += [paragraph(caveat, style="nv-aside") for caveat in form.caveats if caveat != difference]
    yield Page(f"As {title}", content(parts), form.nodes, is_form=True)
    if difference:
        warning = paragraph(f"⚠ This fold is approximate. {difference}", style="nv-aside nv-warn")
        parts = [warning, *(_under_the_floor(example, meaning, title) if example else ())]
        yield Page("Where they differ", content(parts), form.nodes, is_form=True)


def _under_the_floor(example: Example, meaning: Meaning, title: str) -> Iterator[Markup]:
    """A group of the example is shorter than 50."""
    faint = example.on(np.where(example.groups(example.chain.input) == 0, example.x * meaning.floor / 50, example.x))
    if (other := expected(faint, meaning)) is not None:
        yield paragraph(f"Here group A is {'made that small' if meaning.floor else 'all zeros'}.")
        yield numbers("Where they differ", side_by_side(faint, other, title, _tolerance(example)))


def _tolerance(example: Example) -> float:
    return _SAME_IN_BFLOAT16 if any(made.function == "bfloat16" for made in example.chain.calls) else _SAME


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
        sentences.append("Any weight or factor of the steps so far is merged into its parameters.")
    if any(step.op == "Transpose" for step in meaning.before) and not form.provider:
        sentences.append("Transposes around it put the axes where the op wants them.")
    if meaning.gain is not None:
        sentences.append("The gain is a constant that the op has no place for, so a Mul applies it.")
    places = {"Add": "The Add comes before it.", "SiLU": "SiLU, y · sigmoid(y), comes after it."}
    return " ".join([*sentences, *(places[name] for name in form.taken_in if name in places)])
