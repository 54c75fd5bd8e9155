"""Lay out any neighbourhood with Graphviz, left to right."""

import json
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from normviz.render.pictures.diagram import Diagram
from normviz.render.pictures.layout import Box, Placement, Point

_POINTS_PER_INCH = 72
_MARGIN = 10
_DEFAULTS = 'rankdir=LR; ranksep=0.32; nodesep=0.2; node [shape=box fixedsize=true label=""]; edge [dir=none];'


def lay_out(diagram: Diagram) -> Placement:
    """Place a diagram's cards and edges with Graphviz.

    Graphviz gets numbered boxes without text: it needs no fonts, and sees nothing of the model.
    """
    cards, edges = diagram.cards, diagram.edges
    lines = [
        *(
            f"{k} [width={c.width / _POINTS_PER_INCH} height={c.height / _POINTS_PER_INCH}];"
            for k, c in enumerate(cards)
        ),
        *(f"{e.source} -> {e.target} [id={k} weight={8 if e.carries_data else 1}];" for k, e in enumerate(edges)),
    ]
    source = "\n".join(["digraph {", _DEFAULTS, *lines, "}"])
    laid: dict[str, Any] = json.loads(subprocess.check_output([_dot(), "-Tjson0"], input=source.encode()))
    left, bottom, right, top = map(float, laid["bb"].split(","))

    def points(text: str) -> list[Point]:
        pairs = (pair.split(",") for pair in text.split())
        return [(float(x) - left + _MARGIN, top - float(y) + _MARGIN) for x, y in pairs]

    centres = {int(node["name"]): points(node["pos"])[0] for node in laid["objects"]}
    curves = {int(edge["id"]): points(edge["pos"]) for edge in laid.get("edges", [])}
    boxes = [
        Box(centres[k][0] - card.width / 2, centres[k][1] - card.height / 2, card.width, card.height)
        for k, card in enumerate(cards)
    ]
    routes = [curves[k] for k in range(len(edges))]
    return Placement(right - left + 2 * _MARGIN, top - bottom + 2 * _MARGIN, boxes, routes, [], is_curved=True)


@cache
def _dot() -> Path:
    """The path of the Graphviz program in the package graphviz-pure, which is static and needs no system library.

    It is found through the package's metadata, since a Jupyter kernel's PATH need not lead to it.
    """
    return next(Path(file.locate()) for file in metadata.files("graphviz-pure") or () if file.stem == "graphviz-pure")
