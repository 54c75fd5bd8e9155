"""The inspector widget, which mirrors a `Controller` to the browser in traits and passes requests back to it."""

from typing import Any

import traitlets

from normviz.files.source import Source
from normviz.review.match import Match
from normviz.review.review import Review
from normviz.ui import actions, frontend
from normviz.ui.controller import Controller
from normviz.ui.document import Settings
from normviz.ui.still import still
from normviz.ui.widget import Widget


class _MatchId(traitlets.Unicode[str, Any]):
    """A trait that holds the id of a match, and may be assigned the match itself."""

    def validate(self, obj: Any, value: Any) -> str:
        return str(obj.id_of(value)) if value else ""


class Inspector(Widget):
    """A notebook widget for exploring a model and picking its folds. Get one from `normviz.inspect`.

    A click changes `review`, and a change of `review` shows in the widget.
    """

    _esm = frontend.script("inspector.js")

    # static/protocol.d.ts says what each trait holds.
    selected = _MatchId("", help="The id of the match in view; empty for the whole model.").tag(sync=True)
    _header = traitlets.Dict().tag(sync=True)
    _rows: Any = traitlets.List().tag(sync=True)
    _amendments = traitlets.Dict().tag(sync=True)
    _statuses = traitlets.Unicode("").tag(sync=True)
    _scores = traitlets.Dict().tag(sync=True)

    def __init__(self, source: Source | Review | None, settings: Settings) -> None:
        self._controller = controller = Controller(settings, self._publish)
        super().__init__()
        controller.on_settle = self._update_stills
        self.on_msg(lambda _, message, buffers: self.send(*actions.answer(controller, message, buffers)))
        self.observe(lambda change: setattr(controller, "selected", change["new"]), names="selected")
        if source is not None:
            controller.open(source)

    @property
    def review(self) -> Review:
        """The review of the model in view. For a large model, this waits until all of it is read."""
        return self._controller.document.wait()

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

    def _still(self) -> str:
        if not self._controller.is_open:
            return still()
        review = self._controller.document.review
        match = review[self.selected] if self.selected else None
        return still(review.snapshot(), match, match.form if match else None)
