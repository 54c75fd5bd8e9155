"""The widget for a diff, which lists the groups of changed regions, draws one, and shows where the outputs diverge."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import traitlets

from normviz.files.paths import PathLike
from normviz.graph.index import Node
from normviz.measure.options import Options
from normviz.measure.running.runtime import Job
from normviz.printable import printable
from normviz.render import changes
from normviz.render.changes import ChangeGroup
from normviz.render.pictures import before_after
from normviz.render.pictures.details import details_of
from normviz.review.diff import Diff
from normviz.ui import frontend
from normviz.ui.nodes import Nodes
from normviz.ui.still import with_hint
from normviz.ui.tasks import Tasks, describe, is_small
from normviz.ui.widget import Widget


class DiffViewer(Widget):
    """A notebook widget that shows a `Diff`. Get one from `normviz.inspect(normviz.diff(a, b))`.

    If both models are small, it measures them without being asked.
    """

    _esm = frontend.script("diff.js")

    # static/protocol.d.ts says what each trait holds.
    _header = traitlets.Dict({"revision": 0}).tag(sync=True)

    def __init__(self, diff: Diff, python: PathLike | None, options: Options) -> None:
        super().__init__()
        self.diff = diff
        self._python, self._options = python, options
        self._serials = itertools.count(1)
        self._tasks = Tasks(lambda: self._publish({"task": self._tasks.state()}), self._tell)
        self._nodes = [Nodes(side.main) for side in diff.sides]
        self.on_msg(lambda _, message, buffers: self.send(self._answer(message)))
        if diff.view.found.regions and not diff.comparison and all(is_small(side.model) for side in diff.sides):
            self._measure()

    def close(self) -> None:
        self._tasks.close()
        super().close()

    def __repr__(self) -> str:
        return printable(f"<DiffViewer of {self.diff.view.title}: {self.diff.view.headline}>")

    def _still(self) -> str:
        return with_hint(self.diff.view.html())

    @property
    def _actions(self) -> dict[str, Callable[..., object]]:
        return {
            "changes": self._changes,
            "region": self._region,
            "details": self._details,
            "measure_diff": self._measure,
            "cancel": self._tasks.cancel,
        }

    def _answer(self, message: dict[str, Any]) -> dict[str, Any]:
        reply = {"request": message["request"], "revision": 0}
        try:
            return reply | {"result": self._actions[message["action"]](**message["arguments"])}
        except Exception as error:
            return reply | {"error": describe(error)}

    def _changes(self) -> dict[str, Any]:
        view = self.diff.view
        return {
            "title": view.title,
            "headline": view.headline,
            "summary": str(view.summary()),
            "groups": list(map(self._group, view.groups)),
            "isMeasured": view.evidence is not None,
        }

    def _group(self, group: ChangeGroup) -> dict[str, Any]:
        view = self.diff.view

        def figure(places: Sequence[int]) -> dict[str, str]:
            return dict(zip(("figure", "tone"), view.figure(places), strict=True))

        regions = [
            {
                "place": place,
                "at": changes.where(change),
                "summary": changes.summary(change),
                "remark": view.remark(place),
            }
            | figure([place])
            for place, change in ((place, view.found.regions[place]) for place in group.members)
        ]
        return {"text": str(group), "first": view.shown_first(group), "regions": regions, **figure(group.members)}

    def _region(self, place: int, width: float, height: float) -> dict[str, Any]:
        region = self.diff.view.region(place)
        picture, scale = before_after.fitted(region, width, height, self._key_of)
        return {"svg": str(picture.svg(region.name)), "scale": scale}

    def _key_of(self, nodes: Sequence[Node]) -> str:
        side = int(nodes[0].scope.main is self.diff.sides[1].main)
        return f"{side}:{self._nodes[side].key_of(nodes)}"

    def _details(self, key: str) -> dict[str, str]:
        side, own = int(key[0]), key[2:]
        return {"html": str(details_of(self._nodes[side].named(own), self.diff.sides[side].model.weights)), "walk": ""}

    def _measure(self) -> None:
        def work(job: Job) -> None:
            self.diff.measure_with(job, self._options)
            self._publish({"measured": next(self._serials)})
            self._update_stills(self._still())

        if not self._tasks.is_pending("compare"):
            self._publish({"notice": {}})
            self._tasks.start("compare", work, self._python)

    def _tell(self, text: str) -> None:
        self._publish({"notice": {"text": text, "tone": "bad", "serial": next(self._serials)}})
