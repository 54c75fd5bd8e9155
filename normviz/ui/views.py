"""What the browser is sent: summaries, and the pictures in view. Never weights."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import islice, takewhile
from typing import Any

from normviz.errors import NormvizError
from normviz.graph.index import Node
from normviz.match import Match
from normviz.measure import display
from normviz.measure.comparison import Comparison
from normviz.measure.verdicts import verdicts
from normviz.plan import Plan
from normviz.render import diagram, lesson
from normviz.render import match as drawing
from normviz.render.details import details
from normviz.render.markup import join, tag
from normviz.render.numbers import duration, short
from normviz.render.picture import Picture, picture, side_by_side

_MAX_HITS = 30


class Views:
    """For one plan. The browser knows a node by its key: its place in a walk over the whole model."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._nodes = list(plan.main.walk())
        self._new_nodes: dict[str, Node] = {}

    @cached_property
    def _keys(self) -> dict[Node, str]:
        return {node: str(place) for place, node in enumerate(self._nodes)}

    def rows(self, matches: Sequence[Match]) -> list[dict[str, Any]]:
        paths = [match.id.split("/") for match in matches]
        columns = zip(*(path[:-1] for path in paths), strict=False)
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        rows = []
        for match, path in zip(matches, paths, strict=True):
            *module, leaf = path[shared:]
            # A group ends at the first numbered module, such as up_blocks.0, unless a block like mid_block holds it.
            depth = next((k + 1 for k, part in enumerate(module[:2]) if part[-1:].isdecimal()), 1)
            depth = 1 if len(module) > 1 and "block" in module[0] else depth
            place = int(self._keys[match._offer.finding.anchor]) / max(len(self._nodes) - 1, 1)
            names = {"group": " / ".join(module[:depth]), "label": " / ".join([*module[depth:], leaf])}
            rows.append({"id": match.id, "summary": match.summary, "kind": match.kind, "exact": match.exact} | names)
            rows[-1] |= {"place": round(place, 4), "reason": match.reason}
        return rows

    def graph(self, match: Match | None, focus: str, radius: int) -> dict[str, Any]:
        """The pictures of a match, or of the neighbourhood of the node `focus`."""
        self._new_nodes = {}
        if match and not focus:
            pictures = drawing.pictures(self.plan, match._offer, radius, self._key_of)
        elif node := self._node(focus) if focus else next(iter(diagram.drawn(self.plan.main.nodes)), None):
            pictures = {
                f"Around {node.proto.op_type}" if focus else "Its first nodes; search, or walk on from one": picture(
                    diagram.around(node, radius + 1, self._key_of)
                )
            }
        else:
            pictures = {}
        return {"panes": _panes(pictures), "radius": radius, "walking": bool(focus)}

    def svg(self, match: Match | None, focus: str, radius: int) -> str:
        if match and not focus:
            return str(side_by_side(match.id, drawing.pictures(self.plan, match._offer, radius)))
        return str(self.graph(None, focus, radius)["panes"][0]["svg"])

    def notes(self, match: Match | None) -> str:
        return str(join(tag("p", caveat, class_="nv-small") for caveat in (match.caveats if match else ())))

    def lesson(self, match: Match) -> dict[str, Any]:
        pages = [{"title": page.title, "html": str(page.content)} for page in lesson.pages(match._offer)]
        checks = [tag("h4", "What was checked"), lesson.conditions(match._offer)]
        if support := drawing.support_table(self.plan, match._offer):
            checks += [tag("h4", "What runtimes need"), support]
        return {"pages": pages, "checks": str(join(checks))}

    def details(self, key: str) -> dict[str, Any]:
        node = self._node(key)
        return {"html": str(details(node, self.plan.model.weights)), "walkable": key not in self._new_nodes}

    def search(self, text: str) -> list[dict[str, str]]:
        """Nodes by name or op, and tensors by name, through the node that writes or first reads them."""
        wanted = text.casefold()

        def hit(node: Node) -> dict[str, str] | None:
            sourceless = (name for name in node.inputs if name not in node.scope.producers)
            name = next((n for n in (node.name, node.op, *node.outputs, *sourceless) if wanted in n.casefold()), None)
            if name is None:
                return None
            if node.result.constant:  # it has no card, so show the node that it is written on
                node = next(iter(node.scope.readers.get(node.output, ())), node)
            return {"key": self._keys[node], "op": node.proto.op_type, "name": node.name if name == node.op else name}

        return list(islice(filter(None, map(hit, self._nodes)), _MAX_HITS))

    def _key_of(self, node: Node) -> str:
        if node in self._keys:
            return self._keys[node]
        self._new_nodes[f"new:{node.order}"] = node
        return f"new:{node.order}"

    def _node(self, key: str) -> Node:
        if key in self._new_nodes:
            return self._new_nodes[key]
        if not key.isdecimal() or int(key) >= len(self._nodes):
            raise NormvizError("That node is no longer in view.")
        return self._nodes[int(key)]


def evidence(comparison: Comparison | None) -> dict[str, str]:
    if comparison is None:
        return {}
    parts = {"cards": display.cards, "accuracy": display.accuracy, "speed": display.speed}
    warnings = [f"{v.sign} {v.title}" for v in verdicts(comparison) if v.tone in ("warn", "bad")]
    return {name: str(render(comparison)) for name, render in parts.items()} | {"warnings": "\n".join(warnings)}


def score(comparison: Comparison) -> dict[str, Any]:
    """What the list shows and sorts by."""
    timing, error = comparison.timing, comparison.difference
    text = {"error": f"Δ {short(error)}", "time": duration(timing.before) if timing else "no time"}
    return {"error": error if math.isfinite(error) else 1e300, "time": timing.before if timing else None, "text": text}


def _panes(pictures: dict[str, Picture]) -> list[dict[str, str]]:
    return [{"heading": heading, "svg": str(part.svg(heading))} for heading, part in pictures.items()]
