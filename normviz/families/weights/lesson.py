"""The lesson of the family `weights`, which works a tiny weight through the fold."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType

import numpy as np
from markupsafe import Markup

from normviz.families.weights.codes import WeightsCode
from normviz.families.weights.finding import CHANNEL_SCALE, ScaledLayer
from normviz.families.weights.formulas import Formulas
from normviz.families.weights.layer import CONVS
from normviz.families.weights.merge import Merge
from normviz.families.weights.scaling import BATCH_NORM, Scaling
from normviz.families.weights.tiny import TinyLayer
from normviz.files.weights import Array
from normviz.graph.facts import type_name
from normviz.graph.index import Node
from normviz.render.lesson.by_hand import by_hand, dot
from normviz.render.lesson.comparison import OUTLINED, beside, same_values
from normviz.render.lesson.formula import Expression, call
from normviz.render.lesson.lesson import Lesson
from normviz.render.lesson.page import Page, content, heading, numbers, paragraph, tiny_input
from normviz.render.lesson.table import Grid
from normviz.render.numbers import counted, shape_text
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal

_PREMISES = {
    BATCH_NORM: "At inference a BatchNorm only multiplies each channel by one stored number, and adds another.",
    CHANNEL_SCALE: "These nodes multiply each channel by one number, which is the same in every run.",
}
_IDEA = "A Conv or a dense layer also only multiplies and adds, so other weights can make it do both jobs."
_ADVICE: dict[str, str] = {
    WeightsCode.PADDING: "Keep the nodes. No weight and bias give the same results at the border.",
    WeightsCode.CHANNEL_AXIS: "Keep the nodes. If the constant is meant for the channels, fix it in the source.",
    WeightsCode.TRAINING: "Export the model in evaluation mode, in PyTorch after model.eval().",
    WeightsCode.NO_LAYER: "Keep the node. A scale can move only into a layer that is right beside it.",
    Code.PRECISION: "Keep the nodes. In float32 a weight has far more room than in float16.",
    Code.LARGE_MEAN: "Keep the nodes. Or name the form, and verify it on real inputs.",
}


class WeightsLesson(Lesson):
    finding: ScaledLayer
    advice = MappingProxyType(_ADVICE)

    def checks(self) -> Iterator[str]:
        merge, layer = self._merge, self._merge.layer
        yield f"The weight of {layer.node} is stored in the model, and no caller can override it."
        for what, side in (("input", merge.before), ("output", merge.after)):
            if side.scales:
                yield f"Each constant on its {what} side has one number for each of the {side.size} channels there."
        if merge.before.scales:
            yield "No padding would get a shift, which it did not have before."
        yield "Nothing else needs a tensor between these nodes."
        yield f"All of the new weight was worked out once, and {type_name(layer.stored.data_type)} can hold it."

    def symbol_of(self, node: Node, position: int) -> str | None:
        if self.finding.merge is None:
            return dict(enumerate(("γ", "β", "μ", "σ²"), 1)).get(position) if node.op == BATCH_NORM else None
        layer, formulas = self._merge.layer, self._formulas
        if symbol := formulas.symbols.get((node, position)):
            return f"{symbol}²" if (node.op, position) == (BATCH_NORM, 4) else symbol
        if node is layer.node:
            return {layer.position: "W", 2: "b"}.get(position)
        if node.scope is not layer.node.scope and node.op != "Transpose":  # It is one of the new nodes.
            return formulas.weight if node.op != "Add" and position == layer.position else formulas.bias
        return None

    def chain_pages(self) -> Iterator[Page]:
        if self.finding.merge is None:
            yield Page("The idea", content([self._idea]), self.finding.nodes)
            return
        merge, tiny = self._merge, self._tiny
        yield self._input_page()
        data = "x"
        if merge.before.operations:
            yield self._scaling_page(tiny.before, ("x", tiny.x), (data := "u", tiny.entering), "input")
        yield self._layer_page(data, "z" if merge.after.operations else "y")
        if merge.after.operations:
            yield self._scaling_page(tiny.after, ("z", tiny.leaving), ("y", tiny.y), "output")

    def form_pages(self, form: Form) -> Iterator[Page]:
        tiny, formulas = self._tiny, self._formulas
        scaled = {what: side for what, side in (("input", tiny.before), ("output", tiny.after)) if side.scales}
        factors = [
            _vector(formulas.scaled(side, "1").removeprefix("1·"), side.scale, what) for what, side in scaled.items()
        ]
        grids = [_weight("W", tiny.weight), *factors, _weight("W′", tiny.new_weight).after("→")]
        scales = " and by ".join(f"the scale of its {what} channel" for what in scaled)
        parts = [
            heading(f"W′ = {formulas.weight}"),
            paragraph(f"Each number of W is multiplied by {scales}."),
            numbers("The new weight", [each.using() for each in grids]),
            by_hand(call("·", tiny.weight[0, 0], *(side.scale[0] for side in scaled.values()))),
        ]
        yield Page("New weight", content(parts), form.nodes, is_form=True)
        if has_bias := self._merge.bias is not None:
            yield self._bias_page(form)
        yield self._last_page(form, has_bias=has_bias)

    def evidence(self, refusal: Refusal) -> Iterator[Markup]:
        if refusal.code == WeightsCode.PADDING and refusal.node.op == "Conv":
            yield from _at_the_border()

    @property
    def _merge(self) -> Merge:
        assert self.finding.merge
        return self.finding.merge

    @cached_property
    def _formulas(self) -> Formulas:
        return Formulas(self._merge)

    @cached_property
    def _tiny(self) -> TinyLayer:
        return TinyLayer.of(self._merge)

    @property
    def _idea(self) -> Markup:
        return paragraph(f"{_PREMISES[self.finding.kind]} {_IDEA}")

    def _input_page(self) -> Page:
        tiny, layer = self._tiny, self._merge.layer
        in_the_model = f"{layer.node.op} has {_channels(layer.inputs.size, layer.outputs.size)}."
        if layer.node.op in CONVS:
            in_the_model += " It takes a weighted sum at every position, over all the places of its kernel."
        in_the_example = (
            f"A dense layer has {_channels(tiny.x.size, tiny.y.size)}. Its input x and its weight W are made up. The "
            "other constants are the model's own for its first channels."
        )
        grids = [_vector("x", tiny.x, "input")]
        return Page("Input", content([self._idea, tiny_input(grids, in_the_model, in_the_example)]))

    def _layer_page(self, data: str, result: str) -> Page:
        formulas, layer, tiny_shape = self._formulas, self._merge.layer, self._tiny.weight.shape
        formula = " + ".join(filter(None, [formulas.product("W", data), formulas.old_bias]))
        sizes = f"W is {shape_text(layer.stored.dims)} in the model, and {shape_text(tiny_shape)} in this example"
        parts = [
            heading(f"{result} = {formula}", sizes),
            paragraph(f"{layer.node.op} gives each output channel a weighted sum of the input channels."),
            *self._through_the_layer(self._tiny, data, result),
        ]
        return Page(layer.node.op, content(parts), (layer.node,))

    def _scaling_page(self, side: Scaling, source: tuple[str, Array], result: tuple[str, Array], what: str) -> Page:
        is_batch_norm = any(node.op == BATCH_NORM for node in side.nodes)
        sentence = "Each constant has one number for each channel, and those shown are the model's own."
        if is_batch_norm:
            sentence += (
                " γ and β are learnt. μ is the mean from training, and σ the square root of the stored variance plus ε."
            )
        parts = [
            heading(f"{result[0]} = {self._formulas.applied(side, source[0])}"),
            paragraph(sentence),
            *self._through_a_scaling(side, source, result, what),
        ]
        title = "BatchNorm" if is_batch_norm else ", ".join(dict.fromkeys(each.node.op for each in side.operations))
        return Page(title, content(parts), side.nodes)

    def _bias_page(self, form: Form) -> Page:
        zero = replace(self._tiny, x=np.zeros_like(self._tiny.x))
        if zero.after.operations:
            last_step = self._through_a_scaling(zero.after, ("z", zero.leaving), ("b′", zero.new_bias), "output")
        else:
            last_step = self._through_the_layer(zero, "u", "b′")
        words = (
            "For an input of zeros W′ adds nothing, so the new bias is what the old nodes give for that input. This is "
            "their last step on it."
        )
        parts = [heading(f"b′ = {self._formulas.bias}"), paragraph(words), *last_step]
        return Page("New bias", content(parts), form.nodes, is_form=True)

    def _through_the_layer(self, tiny: TinyLayer, data: str, result: str) -> Iterator[Markup]:
        """Yield the grids of the layer's operands and its result, and the first output channel by hand."""
        grids = [_weight("W", tiny.weight).using(0), _vector(data, tiny.entering, "input").using(slice(None))]
        working = dot(tiny.weight[0], tiny.entering)
        working = working if tiny.gain == 1 else call("·", float(tiny.gain), working)
        if tiny.bias is not None:
            grids.append(_vector(self._formulas.old_bias, tiny.bias, "output").using())
            working = call("+", working, float(tiny.bias[0]))
        yield numbers("The layer", [*grids, _vector(result, tiny.leaving, "output").using().after("→")])
        yield by_hand(working)

    def _through_a_scaling(
        self, side: Scaling, source: tuple[str, Array], result: tuple[str, Array], what: str
    ) -> Iterator[Markup]:
        """Yield the grids of a scaling's input, its constants and its result, and the first channel by hand."""
        constants = [_vector(self._formulas.symbol(each), each.values, what) for each in side.operations]
        grids = [_vector(*source, what), *constants, _vector(*result, what).after("→")]
        working: Expression = float(source[1][0])
        for each in side.operations:
            working = call(each.sign, working, float(each.values[0]))
        yield numbers("The scaling", [each.using() for each in grids])
        yield by_hand(working)

    def _last_page(self, form: Form, *, has_bias: bool) -> Page:
        tiny = self._tiny
        merged = tiny.gain * tiny.new_weight @ tiny.x + tiny.new_bias
        results = beside(_vector("chain", tiny.y, "output").after("→"), form.name, merged)
        parts = [
            heading(f"y = {self._formulas.product('W′', 'x')}{' + b′' if has_bias else ''}"),
            paragraph(f"{self.what_is_written(form)} The new numbers are worked out in float64, and rounded once."),
            numbers("The chain and the form", [_vector("x", tiny.x, "input"), *results]),
            same_values(tiny.y, merged),
        ]
        return self.form_page(form, form.name, parts)


def _vector(title: str, values: Array, what: str) -> Grid:
    """A column with a row for each "input" or "output" channel."""
    return Grid(title, values, labels={0: _labels(what, len(values))}, down=(0,), shows_axes=False)


def _weight(title: str, values: Array) -> Grid:
    labels = {0: _labels("output", len(values)), 1: _labels("input", values.shape[1])}
    return Grid(title, values, labels=labels, down=(0,), shows_axes=False)


def _labels(what: str, count: int) -> list[str]:
    return [f"{what.removesuffix('put')} {channel}" for channel in range(count)]


def _channels(inputs: int, outputs: int) -> str:
    return f"{counted(inputs, 'input channel')} and {counted(outputs, 'output channel')}"


def _at_the_border() -> Iterator[Markup]:
    """A worked example in which a shift that moves into the bias of a padded Conv changes the border."""
    x, kernel, shift = np.array([1.0, 3, 2, 4]), np.ones(3), 2.0
    chain, merged = np.convolve(x + shift, kernel, "same"), np.convolve(x, kernel, "same") + shift * kernel.sum()
    yield paragraph(
        "This made-up example shifts x by 2, and then applies a kernel of three ones, with one zero of padding on each "
        f"side. A merged layer would add a bias of 3 · 2 = 6, but each end has only two shifted inputs. {OUTLINED}"
    )
    results = beside(Grid("chain", chain, ["position"]).after("→"), "merged", merged)
    yield numbers("The chain and the merged layer", [Grid("x", x, ["position"]), *results])
