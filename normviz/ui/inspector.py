"""The inspector widget, which mirrors a `Controller` to the browser in traits and passes requests back to it."""

import secrets
from typing import Any

import anywidget
import traitlets
from IPython.display import HTML, DisplayHandle, display

from normviz.files.source import Source
from normviz.review.diff import Diff
from normviz.review.match import Match
from normviz.review.review import Review
from normviz.review.snapshot import Snapshot
from normviz.rewrite.form import Form
from normviz.ui import actions, frontend, replies
from normviz.ui.controller import Controller
from normviz.ui.document import Settings
from normviz.ui.still import still


class _MatchId(traitlets.Unicode[str, Any]):
    """A trait that holds the id of a match, and may be assigned the match itself."""

    def validate(self, obj: Any, value: Any) -> str:
        return str(obj.id_of(value)) if value else ""


class Inspector(anywidget.AnyWidget):
    """A notebook widget for exploring a model and picking its folds. Get one from `normviz.inspect`.

    A click changes `review`, and a change of `review` shows in the widget.
    """

    _esm, _css = frontend.script(), frontend.styles()

    # static/protocol.d.ts says what each trait holds.
    selected = _MatchId("", help="The id of the match in view; empty for the whole model.").tag(sync=True)
    _header = traitlets.Dict().tag(sync=True)
    _rows: Any = traitlets.List().tag(sync=True)
    _amendments = traitlets.Dict().tag(sync=True)
    _statuses = traitlets.Unicode("").tag(sync=True)
    _scores = traitlets.Dict().tag(sync=True)
    _measured = traitlets.Int(0).tag(sync=True)
    _task = traitlets.Dict({"message": "", "pending": []}).tag(sync=True)
    _notice = traitlets.Dict().tag(sync=True)
    _key = traitlets.Unicode("").tag(sync=True)

    def __init__(self, source: Source | Review | None, settings: Settings) -> None:
        self._controller = controller = Controller(settings, self._publish)
        self._stills: list[DisplayHandle] = []
        super().__init__(_key=secrets.token_hex(8))
        controller.on_settle = self._update_stills
        self.on_msg(lambda _, message, buffers: self._answer(message, buffers))
        self.observe(lambda change: setattr(controller, "selected", change["new"]), names="selected")
        if source is not None:
            controller.open(source)

    @property
    def review(self) -> Review:
        """The review of the model in view. For a large model, this waits until all of it is read."""
        return self._controller.document.wait()

    @property
    def diff(self) -> Diff | None:
        """The diff against the second model, if one is open."""
        return self.review.diff

    def close(self) -> None:
        self._controller.close()
        super().close()

    def id_of(self, match: str | Match) -> str:
        """The id of a match, which must exist. This method is not part of the public interface.

        It waits for the rest of a large model only if the match is not listed yet.
        """
        listed = self._controller.document.review
        return (listed if match in listed else self.review)[match].id

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        bundle = super()._repr_mimebundle_(**kwargs)
        if bundle and self.selected:
            bundle[0]["image/svg+xml"] = self._controller.document.review[self.selected].svg()
        return bundle

    def __repr__(self) -> str:
        return f"<Inspector of {self._controller.document.review if self._controller.is_open else None!r}>"

    def _ipython_display_(self) -> None:
        """Display the widget, and then its still as a separate output.

        A widget without a kernel hides any picture in its own output.
        """
        if bundle := super()._repr_mimebundle_():
            display(bundle[0], metadata=bundle[1], raw=True)
            self._stills.append(display(HTML(self._still()), display_id=True))

    def _answer(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        for heading, piece in replies.pieces(message["request"], *actions.answer(self._controller, message, buffers)):
            self.send(heading, [piece])

    def _update_stills(self, snapshot: Snapshot, match: Match | None, form: Form | None) -> None:
        for handle in filter(None, self._stills):
            handle.update(HTML(still(self._key, snapshot, match, form)))

    def _publish(self, state: dict[str, Any]) -> None:
        """Set these traits, so that all of them reach the browser in one message."""
        with self.hold_sync():
            for name, value in state.items():
                self.set_trait(name if name == "selected" else f"_{name}", value)

    def _still(self) -> str:
        """The static HTML that a saved notebook shows in place of the widget."""
        if not self._controller.is_open:
            return still(self._key)
        review = self._controller.document.review
        match = review[self.selected] if self.selected else None
        return still(self._key, review.snapshot(), match, match.form if match else None)
