"""Everything about one node, as HTML."""

import re
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from normviz.files.weights import Weights
from normviz.graph.facts import type_name
from normviz.graph.index import Node
from normviz.render.markup import join, tag
from normviz.render.numbers import shape_text, short
from normviz.render.pictures.cards import input_label
from normviz.render.pictures.values import attribute_text, is_short, value_text

_MAX_READ = 1 << 25


def details(node: Node, weights: Weights) -> Markup:
    inputs = [(input_label(node, k), _tensor(node, name, weights)) for k, name in enumerate(node.inputs) if name]
    sections: dict[str, Sequence[tuple[str, str]]] = {
        "Attributes": [(name, attribute_text(node, name, 200)) for name in node.attributes],
        "Inputs": inputs,
        "Outputs": [(f"output {k}", _tensor(node, name, weights)) for k, name in enumerate(node.outputs) if name],
    }
    parts = [tag("h3", node.proto.op_type), tag("p", _breakable(node.name), class_="nv-small")]
    for heading, entries in sections.items():
        if entries:
            parts += [
                tag("h4", heading),
                tag("dl", *(join([tag("dt", term), tag("dd", text)]) for term, text in entries)),
            ]
    return join(parts)


def _tensor(node: Node, name: str, weights: Weights) -> Markup:
    fact = node.scope.fact(name)
    lines = [_breakable(name), f"{type_name(fact.dtype)} ⟨{shape_text(fact.shape)}⟩"]
    stored, values = node.scope.home(name).initializers.get(name), fact.numbers
    if values is None and stored is not None and np.prod(stored.dims) <= _MAX_READ:
        values = weights.array(stored)
    if values is not None and values.size and values.dtype.kind not in "Oc":
        if is_short(values) and fact.constant:
            lines.append(value_text(fact))
        else:
            wide = values.astype(np.float32)
            figures = {"min": wide.min(), "max": wide.max(), "mean": wide.mean(), "deviation": wide.std()}
            lines.append(", ".join(f"{word} {short(float(figure), 3)}" for word, figure in figures.items()))
    return join(tag("div", line) for line in lines)


def _breakable(name: str) -> Markup:
    """A line may end after a slash."""
    return join(join([part, tag("wbr")]) for part in re.split("(?<=/)", name))
