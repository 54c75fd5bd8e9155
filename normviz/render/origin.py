"""Describe an origin: the nodes at which two runs start to differ."""

import math

from normviz.measure.locating.locator import Origin
from normviz.render.numbers import counted
from normviz.render.statement import figure

_MAX_NAMED = 3


def nodes_text(origin: Origin) -> str:
    """Name the origin's nodes, as in "Mul 'a' and Add 'b'" or "the 9 nodes from Pow 'a' to Div 'b'"."""
    nodes = [f"{op} '{name}'" for op, name in zip(origin.ops, origin.nodes, strict=True)]
    if len(nodes) > _MAX_NAMED:
        return f"the {counted(len(nodes), 'node')} from {nodes[0]} to {nodes[-1]}"
    return " and ".join(filter(None, [", ".join(nodes[:-1]), nodes[-1]]))


def place_text(origin: Origin) -> str:
    return f"{nodes_text(origin)}{f', in the match {origin.match}' if origin.match else ''}"


def grounds(origin: Origin, tolerance: float) -> list[str]:
    """Say why the origin's nodes are to blame, as pieces of text for the detail of a `Statement`."""
    if not origin.part.actual:
        return ["Cut out of the model, this part does not run either"]
    parts = [f"Given correct inputs, its result '{origin.tensor}' ", *_how_it_is_off(origin)]
    if origin.remaining is None:
        return [*parts, ". Repairing it alone does not change the outputs much, so other nodes may be at fault too"]
    if origin.remaining > tolerance:
        names = ", ".join(f"'{name}'" for name in origin.also_wrong[:_MAX_NAMED])
        others = (
            f". Wrong too, before it: {names}"
            if names
            else ", so further nodes are wrong. Repair this, and check again"
        )
        return [*parts, ". With it repaired, the outputs are still off by Δ ", figure(origin.remaining), others]
    return [*parts, ". With it repaired, the outputs agree: Δ ", figure(origin.remaining)]


def _how_it_is_off(origin: Origin) -> list[str]:
    if math.isfinite(origin.own_error):
        return ["is off by Δ ", figure(origin.own_error)]
    right, wrong = (list(side[origin.tensor].shape) for side in (origin.part.expected, origin.part.actual))
    return ["differs by a NaN or an infinity" if right == wrong else f"has the shape {wrong}, not {right}"]
