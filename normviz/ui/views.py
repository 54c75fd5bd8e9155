"""What the browser is sent of the one thing in view: its pictures, its lesson and its nodes."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from normviz.errors import NormvizError
from normviz.forms.form import Form
from normviz.forms.rewriter import Rewriter
from normviz.graph.index import Node
from normviz.render import before_after, diagram
from normviz.render.details import details
from normviz.render.lesson.pages import conditions, pages
from normviz.render.markup import join, table, tag
from normviz.render.picture import Picture, picture
from normviz.review.match import Match
from normviz.review.snapshot import Snapshot

_MAX_HITS = 30


@dataclass(frozen=True)
class View:
    """What the user is looking at, in one snapshot."""

    snapshot: Snapshot
    id: str = ""
    """Of the match; empty for the whole model."""
    picked: str | None = None
    """The name of a form to show in place of the match's own."""
    focus: str = ""
    """The key of a node whose neighbourhood is shown instead."""
    radius: int = 1

    @cached_property
    def match(self) -> Match | None:
        choices = self.snapshot.plan.by_id.get(self.id)
        return Match(self.snapshot, choices.finding) if choices else None

    @cached_property
    def form(self) -> Form | None:
        return self.match.form_named(self.picked) if self.match else None

    def at(self, snapshot: Snapshot) -> "View":
        """The same in a later snapshot. Once the match's own form has changed, that one is shown."""
        if snapshot.plan is not self.snapshot.plan:
            return View(snapshot, self.id if self.id in snapshot.plan.by_id else "")
        later = replace(self, snapshot=snapshot)
        if self.match and later.match and self.match.form != later.match.form:
            return View(snapshot, self.id)
        return later

    def looks_like(self, other: "View") -> bool:
        def appearance(view: View) -> object:
            notes = (view.match.form, view.match.reason, view.match.recommendation) if view.match else None
            return view.snapshot.plan, view.id, view.form, view.focus, view.radius, notes

        return appearance(self) == appearance(other)


class Views:
    """For one model. The browser knows a node by its key: its place in a walk over the whole model."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._main, self._weights = rewriter.main, rewriter.model.weights
        self._nodes = list(rewriter.main.walk())
        self._places = {node: place for place, node in enumerate(self._nodes)}
        self._new_nodes: dict[str, Node] = {}
        """Those of the form that was drawn last."""

    def place_of(self, node: Node) -> float:
        """From 0 to 1."""
        return self._places[node] / max(len(self._nodes) - 1, 1)

    def detail(self, view: View) -> dict[str, Any]:
        match = view.match
        notes = [*match.caveats_of(view.form), match.recommendation] if match else []
        return {
            "id": view.id,
            "form": view.form.name if view.form else "",
            "about": f"{view.form.summary}, at opset {view.form.opset}." if view.form else "",
            "notes": str(join(tag("p", note, class_="nv-small") for note in notes if note)),
            "panes": [{"heading": name, "svg": str(part.svg(name))} for name, part in self._pictures(view).items()],
            "radius": view.radius,
            "walking": bool(view.focus),
        }

    def svg(self, view: View) -> str:
        if view.match and not view.focus:
            return str(before_after.as_svg(view.match.region(view.form), view.radius))
        return "".join(part.svg(name) for name, part in self._pictures(view).items())

    def lesson(self, match: Match, form: Form | None) -> dict[str, Any]:
        refusal = None if form else match.refusal
        checks = [
            tag("h4", "What was checked"),
            conditions(match.finding, refusal, form.taken_in.values() if form else ()),
        ]
        if needs := [(entry.runtime, entry.op, entry.needs) for entry in match.support_of(form)]:
            checks += [tag("h4", "What runtimes need"), table(("Runtime", "Op", "Needs"), needs)]
        steps = [{"title": page.title, "html": str(page.content)} for page in pages(match.finding, refusal, form)]
        return {"pages": steps, "checks": str(join(checks))}

    def details(self, key: str) -> dict[str, Any]:
        node = self._node(key)
        return {"html": str(details(node, self._weights)), "walkable": key not in self._new_nodes}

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
            return {"key": self._key_of(node), "op": node.proto.op_type, "name": node.name if name == node.op else name}

        return list(islice(filter(None, map(hit, self._nodes)), _MAX_HITS))

    def _pictures(self, view: View) -> dict[str, Picture]:
        """Those of a match, or of the neighbourhood of a node."""
        self._new_nodes = {}
        if view.match and not view.focus:
            return before_after.pictures(view.match.region(view.form), view.radius, self._key_of)
        centre = self._node(view.focus) if view.focus else next(iter(diagram.drawn(self._main.nodes)), None)
        if centre is None:
            return {}
        heading = f"Around {centre.proto.op_type}" if view.focus else "Its first nodes; search, or walk on from one"
        return {heading: picture(diagram.around(centre, view.radius + 1, self._key_of))}

    def _key_of(self, node: Node) -> str:
        if node in self._places:
            return str(self._places[node])
        self._new_nodes[f"new:{node.order}"] = node
        return f"new:{node.order}"

    def _node(self, key: str) -> Node:
        if key in self._new_nodes:
            return self._new_nodes[key]
        if not key.isdecimal() or int(key) >= len(self._nodes):
            raise NormvizError("That node is no longer in view.")
        return self._nodes[int(key)]
