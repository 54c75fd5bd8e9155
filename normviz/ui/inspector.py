"""The widget: traits that are the browser's view of a controller, and the line on which requests come back."""

from typing import Any

import anywidget
import traitlets

from normviz.examples import EXAMPLES
from normviz.files.source import Source
from normviz.measure.options import Options
from normviz.review.review import Review
from normviz.ui import frontend
from normviz.ui.actions import Actions
from normviz.ui.controller import Controller, Settings


class _MatchId(traitlets.Unicode[str, Any]):
    """Takes a match as well as its id."""

    def validate(self, obj: Any, value: Any) -> str:
        return str(obj.review[value].id) if value else ""


class Inspector(anywidget.AnyWidget):
    """Get one from `normviz.inspect`. A click changes `review`, and a change of `review` shows here."""

    _esm = frontend.script()
    _css = frontend.styles()

    # static/protocol.d.ts says what each holds.
    selected = _MatchId("", help="The id of the match in view; empty for the whole model.").tag(sync=True)
    _header = traitlets.Dict().tag(sync=True)
    _rows: Any = traitlets.List().tag(sync=True)
    _statuses = traitlets.Unicode("").tag(sync=True)
    _scores = traitlets.Dict().tag(sync=True)
    _detail = traitlets.Dict().tag(sync=True)
    _evidence = traitlets.Dict().tag(sync=True)
    _task = traitlets.Dict().tag(sync=True)
    _notice = traitlets.Dict().tag(sync=True)

    def __init__(self, source: Source | Review | None, settings: Settings, options: Options) -> None:
        self._controller = Controller(settings, options, self._publish)
        super().__init__(_header={"examples": EXAMPLES})
        actions = Actions(self._controller)
        self.on_msg(lambda _, message, buffers: self.send(*actions.answer(message, buffers)))
        self.observe(lambda change: self._controller.select(change["new"]), names="selected")
        if source is not None:
            self._controller.open(source)

    @property
    def review(self) -> Review:
        return self._controller.review

    def close(self) -> None:
        self._controller.close()
        super().close()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        """The picture stays in the saved notebook, for readers who have no kernel."""
        bundle = super()._repr_mimebundle_(**kwargs)
        if bundle and self.selected:
            bundle[0]["image/svg+xml"] = self.review[self.selected].svg()
        return bundle

    def __repr__(self) -> str:
        return f"<Inspector of {self.review if self._controller.is_open else None!r}>"

    def _publish(self, state: dict[str, Any]) -> None:
        """All of it reaches the browser in one message."""
        with self.hold_sync():
            for name, value in state.items():
                self.set_trait(name if name == "selected" else f"_{name}", value)
