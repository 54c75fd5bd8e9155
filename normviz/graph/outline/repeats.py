"""Gather like layers that stand in a row, such as layers.0 to layers.11, into one part."""

import re
from collections import Counter
from collections.abc import Container
from itertools import groupby

from normviz.graph.facts import FLOATS
from normviz.graph.index import Node
from normviz.graph.outline.blocks import in_ranges
from normviz.graph.outline.part import Part

_FEWEST = 4
"""The fewest like layers that are gathered. With fewer, the room that is saved is not worth a click."""


def with_repeats(parts: list[Part], hidden: Container[Node]) -> list[Part]:
    """The row of parts, with one part of the sort "repeat" for each run of like layers."""
    gathered: list[Part] = []
    for stem, members in groupby(parts, _stem):
        numbered = list(members)
        if stem is None or len(numbered) < _FEWEST:
            gathered += numbered
            continue
        for _, alike in groupby(numbered, lambda part: _likeness(part, hidden)):
            run = list(alike)
            gathered += run if len(run) < _FEWEST else [_repeat(run)]
    return gathered


def _repeat(run: list[Part]) -> Part:
    part = Part.around("repeat", f"{run[0].title} … {run[-1].title}", in_ranges(run))
    part.copies = len(run)
    return part


def _stem(part: Part) -> str | None:
    """The name of a numbered module without its number, or None for any other part."""
    numbered = re.fullmatch(r"(.*?)\d+", part.title) if part.sort == "module" else None
    return numbered[1] if numbered else None


def _likeness(layer: Part, hidden: Container[Node]) -> object:
    """What like layers share: the names of their submodules and the shapes of their weights, or else their ops.

    Layers with weights may differ in their ops, since an exporter leaves in the first layer what all layers reuse.
    """
    names = frozenset(part.title for part in layer.walk() if part is not layer and part.is_named)
    nodes = [node for node in layer.nodes if node not in hidden]
    facts = (node.fact(position) for node in nodes for position in range(len(node.inputs)))
    shapes = (tuple(fact.shape or ()) for fact in facts if fact.is_fixed and fact.dtype in FLOATS)
    weights = Counter(shape for shape in shapes if any(size != 1 for size in shape))
    return names, weights, [] if weights else sorted(node.op for node in nodes)
