"""The lesson and the picture of a place that would break in float16."""

from collections.abc import Container, Iterator
from dataclasses import replace

import numpy as np
from markupsafe import Markup
from onnx import TensorProto

from normviz.families.float16.finding import Fragile
from normviz.families.float16.remedies import Rescale
from normviz.files.derived import rounded
from normviz.files.weights import Array
from normviz.graph.facts import OVERFLOWS_FLOAT16
from normviz.graph.index import Node
from normviz.measure.converting.place import Problem
from normviz.render.lesson.comparison import same_values
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import Page, aside, content, heading, numbers, paragraph
from normviz.render.lesson.table import Grid
from normviz.render.numbers import counted, power_of_two, short
from normviz.render.pictures.cards import OPERATORS, input_label
from normviz.render.pictures.diagram import drawn
from normviz.render.pictures.region import Region
from normviz.rewrite.form import Form

_MOST_DRAWN = 3
_SHARES = np.array([1, -0.37, 0.11, 0.62])
"""Made-up values of a tensor, as shares of its peak."""
_EPSILON = 1e-6
_ONE_MEASURED = "The first number is the one that was measured in the model, to two digits. The others are made up."


class Float16Lesson(Lesson):
    finding: Fragile

    def picture(self, plain: Region) -> Region:
        """A few of the place's nodes around the worst, each with its type and range, without and with the remedy."""
        finding, anchor = self.finding, self.finding.anchor
        own = [node for node in drawn(finding.nodes) if node.scope is anchor.scope] or [anchor]
        nodes = sorted(_connected(anchor, set(own))[:_MOST_DRAWN], key=lambda node: node.order)
        count = counted(len(finding.nodes), "node") + (f", {len(nodes)} drawn" if len(nodes) < len(own) else "")
        after = f"As {self.form.name} · {self.form.summary}" if self.form else ""
        return replace(
            plain,
            before=nodes,
            after=nodes if self.form else None,
            fault=None
            if finding.is_a_precaution or finding.place.problem in (Problem.ROUNDING, Problem.MASK)
            else anchor,
            staying=(),
            headings=(f"In float16 without a remedy · {count}", after),
            notes_on=self._notes_on,
        )

    def checks(self) -> Iterator[str]:
        if isinstance(form := self.form, Rescale):
            stream = form.stream
            yield f"Weights, or a Mul, put the factor into {counted(len(stream.tensors), 'tensor')}."
            yield "Every node that reads one passes the factor on, or takes it out: a norm, or a layer by its weight."
            yield "No output has the factor."
        yield "The ranges were measured in float32. The converted model is measured as a whole before it is saved."

    def chain_pages(self) -> Iterator[Page]:
        yield Page("The problem", content([paragraph(self.finding.trouble), *self._rounding()]), (self.finding.anchor,))

    def form_pages(self, form: Form) -> Iterator[Page]:
        if isinstance(form, Rescale):
            yield from self._rescaling(form)
            return
        words = (
            f"The form 'float32' leaves {counted(len(self.finding.nodes), 'node')} in float32, with their weights. "
            "Nothing is rounded between them, and a Cast stands wherever they meet a float16 node."
        )
        parts = [paragraph(words), *(aside(each) for each in form.caveats[1:])]
        yield Page("As float32", content(parts), self.finding.nodes, is_form=True)

    @property
    def _peak(self) -> float:
        """The magnitude at fault, with the two digits that the text gives of it."""
        return float(f"{self.finding.place.value:.2g}")

    def _notes_on(self, node: Node, is_after: bool) -> Iterator[str]:
        peak, form, name = self.finding.peak_at(node), self.form if is_after else None, "float16"
        if isinstance(form, Rescale):
            operands = ((k, degree) for (each, k), degree in form.stream.operands.items() if each is node)
            yield from (f"{_operand_name(node, k)} × {power_of_two(degree * form.power)}" for k, degree in operands)
            yield from (
                f"ε × {power_of_two(degree * form.power)}"
                for each, degree in form.stream.epsilons.items()
                if each is node
            )
            peak = peak and peak * 2.0 ** (form.power * form.stream.degrees.get(node.output, 0))
        elif form:
            name = "float32"
        overflows = name == "float16" and (peak or 0) >= OVERFLOWS_FLOAT16
        yield f"{'✕ ' if overflows else ''}{name} ±{short(peak)}" if peak else name

    def _rounding(self) -> Iterator[Markup]:
        """Four numbers of the size that is at fault, and what float16 makes of them."""
        problem, value = self.finding.place.problem, self._peak
        if problem in (Problem.UNREACHED, Problem.ROUNDING) or not value:
            exact, caption = (
                1 + _SHARES**2 / 100,
                "These numbers are made up. Float16 keeps about three digits of each.",
            )
        elif problem is Problem.POSITIONS:
            exact, caption = (
                np.arange(4) + 2048.0,
                "These positions are made up. From 2,048 on, neighbours become equal.",
            )
        else:
            exact, caption = _SHARES * value, _ONE_MEASURED
        grids = [_row("float32", exact), _row("float16", _in_float16(exact), sign="→")]
        yield numbers("Four numbers in both types", grids)
        yield paragraph(caption, style="nv-small")

    def _rescaling(self, form: Rescale) -> Iterator[Page]:
        x, scale, factor = _SHARES * self._peak, 2.0**form.power, power_of_two(form.power)
        words = (
            f"The weights that write to these tensors are multiplied by s = {factor}, and so the tensors are too. A "
            "power of two changes a number's exponent and none of its binary digits."
        )
        grids = [
            _row("x", x),
            _row("s·x", scale * x, sign="→"),
            _row("rounded to float16", _in_float16(scale * x), sign="→"),
        ]
        parts = [
            heading(f"x′ = {factor} · x"),
            paragraph(words),
            numbers("The tensor, rescaled", grids),
            paragraph(_ONE_MEASURED, style="nv-small"),
        ]
        yield Page("The factor", content(parts), self.finding.nodes, is_form=True)
        if form.stream.epsilons or 2 in form.stream.operands.values():
            formula = "s·x / √(mean((s·x)²) + s²·ε) = x / √(mean(x²) + ε)"
            words = (
                "A norm divides by the size of its input, so it takes the factor out, provided that ε is "
                f"multiplied by s². This example makes up an ε of {short(_EPSILON)}."
            )
            results = _normalized(x, _EPSILON), _normalized(scale * x, scale**2 * _EPSILON)
        else:
            formula, words = (
                "(W / s) · (s·x) = W · x",
                "The next layer takes the factor out, since its weight is divided by s. This example makes W up.",
            )
            weight = np.array([[0.5, 0.25, -1, 0.125], [0.25, 1, 0.5, -0.5]])
            results = weight @ x, weight / scale @ (scale * x)
        grids = [_row("from x", results[0]), _row("from s·x", results[1], sign="=")]
        parts = [
            heading(formula),
            paragraph(words),
            numbers("The result without and with the factor", grids),
            same_values(*results),
        ]
        yield Page("As rescale", content(parts), self.finding.nodes, is_form=True)


def _row(title: str, values: Array, sign: str = "") -> Grid:
    return Grid(title, values, sign=sign, digits=6, shows_axes=False)


def _connected(first: Node, among: Container[Node]) -> list[Node]:
    """The nodes that edges connect with the first, the nearest first, and those that feed a node before its readers."""
    found = [first]
    for node in found:
        neighbours = (*reversed(node.sources), *node.scope.readers.get(node.output, ()))
        found += [each for each in dict.fromkeys(neighbours) if each in among and each not in found]
        if len(found) >= _MOST_DRAWN:
            break
    return found


def _operand_name(node: Node, position: int) -> str:
    if node.op in OPERATORS:
        return "the constant" if node.fact(position).is_fixed else "an operand"
    return input_label(node, position)


def _in_float16(values: Array) -> Array:
    return rounded(values, TensorProto.FLOAT16).astype(np.float64)


def _normalized(x: Array, epsilon: float) -> Array:
    return np.asarray(x / np.sqrt(np.mean(x * x) + epsilon))
