"""Everything about one node, as HTML."""

import math
import re
from collections.abc import Callable, Sequence

from markupsafe import Markup

from normviz.files.weights import Weights
from normviz.graph.facts import type_name
from normviz.graph.index import Node
from normviz.measure.statistics import Statistics
from normviz.render.markup import join, tag
from normviz.render.numbers import counted, shape_text, short
from normviz.render.pictures.cards import input_label
from normviz.render.pictures.values import attribute_text, is_short, value_text

_MAX_NODES, _MAX_READ = 12, 1 << 25

OfActivation = Callable[[Node, str], Markup]
"""A function that describes a tensor whose values only a run can tell, given a node and the tensor's name."""


def details_of(
    nodes: Sequence[Node], weights: Weights, of_activation: OfActivation = lambda node, name: Markup()
) -> Markup:
    """HTML with the attributes, inputs and outputs of the nodes that one card stands for."""
    rest = tag("p", f"And {counted(len(nodes) - _MAX_NODES, 'further node')}.", class_="nv-small")
    return join(
        [*(_of_node(node, weights, of_activation) for node in nodes[:_MAX_NODES]), rest if nodes[_MAX_NODES:] else ""]
    )


def _of_node(node: Node, weights: Weights, of_activation: OfActivation) -> Markup:
    def about(name: str) -> Markup:
        fact = node.scope.fact(name)
        lines = [_breakable(name), f"{type_name(fact.dtype)} ⟨{shape_text(fact.shape)}⟩"]
        lines.append(_of_constant(node, name, weights) or of_activation(node, name))
        return join(tag("div", line) for line in lines if line)

    sections: dict[str, Sequence[tuple[str, str]]] = {
        "Attributes": [(name, attribute_text(node, name, 200)) for name in node.attributes],
        "Inputs": [(input_label(node, k), about(name)) for k, name in enumerate(node.inputs) if name],
        "Outputs": [(f"output {k}", about(name)) for k, name in enumerate(node.outputs) if name],
    }
    parts = [tag("section", tag("h3", node.proto.op_type), tag("p", _breakable(node.name), class_="nv-small"))]
    for heading, entries in sections.items():
        if entries:
            terms = (join([tag("dt", term), tag("dd", text)]) for term, text in entries)
            parts.append(tag("section", tag("h4", heading), tag("dl", *terms)))
    return tag("div", *parts, class_="nv-about-node")


def statistics_html(found: Statistics) -> Markup:
    parts = [f"{word} {short(figure, 3)}" for word, figure in found.figures.items()]
    if found.not_finite != 0:
        parts.append(f"{found.not_finite:,} NaN or infinite" if found.not_finite else "NaN")
    return Markup(", ").join(tag("span", part, class_="nv-number") for part in parts or ["no numbers"])


def _of_constant(node: Node, name: str, weights: Weights) -> str:
    fact, stored = node.scope.fact(name), node.scope.stored(name)
    if (values := fact.numbers) is None and stored is not None and math.prod(stored.dims) <= _MAX_READ:
        values = weights.array(stored)
    if values is None:
        return ""
    return value_text(fact) if is_short(values) and fact.constant else statistics_html(Statistics.of(values))


def _breakable(name: str) -> Markup:
    """A name as HTML in which a line may break after each slash."""
    return join(join([part, tag("wbr")]) for part in re.split("(?<=/)", name))
