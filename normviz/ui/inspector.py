"""The widget. Python owns the state, and the traits are the browser's view of it."""

import threading
from dataclasses import dataclass
from typing import Any

import anywidget
import traitlets

from normviz import api
from normviz.errors import NormvizError
from normviz.examples import EXAMPLES
from normviz.files.paths import PathLike, user_path
from normviz.files.source import Source
from normviz.folds import TARGETS
from normviz.graph.inference import Shapes
from normviz.match import Match
from normviz.measure.bench import Options
from normviz.pages import NOTHING_FOUND
from normviz.render.numbers import counted
from normviz.review import Review
from normviz.ui import frontend, views
from normviz.ui.actions import Actions
from normviz.ui.tasks import Tasks, describe

_SMALL_MODEL = 64 << 20
"""Up to this many bytes, running a model just to fetch real activations is quick enough to do unasked."""


@dataclass(frozen=True)
class Settings:
    target: str | None
    max_opset: int | None
    shapes: Shapes | None
    decisions: PathLike | None
    python: PathLike | None


class _MatchId(traitlets.Unicode[str, Any]):
    """Takes a match as well as its id."""

    def validate(self, obj: Any, value: Any) -> str:
        return str(obj.review[value].id) if value else ""


class Inspector(anywidget.AnyWidget):
    """Get one from `normviz.inspect`. A click changes `review`, and a change of `review` shows here."""

    _esm = frontend.script()
    _css = frontend.styles()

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
        self._review: Review | None = None
        self._settings, self._options = settings, options
        self._focus, self._radius, self._is_shown = "", 1, False
        self._refreshing = threading.RLock()
        self._tasks = Tasks(settings.python, self._show_progress, lambda text: self._tell(text, "bad"))
        super().__init__(_header={"examples": EXAMPLES})
        self.on_msg(Actions(self).receive)
        self.observe(lambda _: self._look(), names="selected")
        if source is not None:
            self._open(source)

    @property
    def review(self) -> Review:
        if self._review is None:
            raise NormvizError("No model is open yet. Choose one in the widget, or pass one to normviz.inspect.")
        return self._review

    def close(self) -> None:
        self._tasks.close()
        if self._review and self._refresh in self._review._observers:
            self._review._observers.remove(self._refresh)
        super().close()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        """The picture stays in the saved notebook, for readers who have no kernel."""
        bundle = super()._repr_mimebundle_(**kwargs)
        if bundle and (match := self._match()):
            bundle[0]["image/svg+xml"] = match.svg()
        return bundle

    def __repr__(self) -> str:
        return f"<Inspector of {self._review!r}>"

    def _open(self, source: Source | Review) -> None:
        settings = self._settings
        stored = settings.decisions if settings.decisions and user_path(settings.decisions).exists() else None
        if not isinstance(source, Review):
            review, leftovers = api.resume(source, stored, settings.target, settings.max_opset, settings.shapes)
        elif settings.max_opset or settings.shapes:
            raise NormvizError("A Review has its max_opset and shapes already. Pass them to normviz.load.")
        else:
            review, leftovers = source, source.load_decisions(stored) if stored else []
            review.target = settings.target or review.target
        self._review, self._stored = review, (review._decisions, review.target)
        self._views: views.Views | None = None
        self.set_trait("_notice", {})
        review._observers.append(self._refresh)
        self._refresh()
        self.selected = next((match.id for match in review.matches), "")
        if missing := review._plan.model.weights.missing:
            leftovers.insert(
                0, f"The weights file '{missing[0]}' is missing: you can explore the model, but not save it."
            )
        self._tell_all(leftovers or [NOTHING_FOUND] * (not review.matches))

    def _match(self) -> Match | None:
        return self._review._matches.get(self.selected) if self._review else None

    def _current_views(self) -> views.Views:
        if self._views is None or self._views.plan is not self.review._plan:
            self._views = views.Views(self.review._plan)
        return self._views

    def _refresh(self) -> None:
        """Bring every trait up to date with the review. Tasks call this from their thread too."""
        review = self.review
        with self._refreshing, self.hold_sync():
            if self._views is None or self._views.plan is not review._plan:
                self._rows = self._current_views().rows(review.matches)
                if self._match() is None:
                    self.selected = ""
                self._look()
            self._statuses = "".join("x" if m.status == "refused" else m.status[0] for m in review.matches)
            self._scores = {key: views.score(found) for key, found in list(review._record.folds.items())}
            self._header = {
                "name": review._plan.model.name,
                "change": review._change_summary(),
                "tally": review._tally(),
                "target": review.target,
                "targets": list(TARGETS),
                "canUndo": bool(review._history),
            }
            self._show_evidence()
        if self._settings.decisions and self._stored != (review._decisions, review.target):
            try:
                review.save_decisions(self._settings.decisions)
                self._stored = review._decisions, review.target
            except NormvizError as error:
                self._tell(f"The decisions are not being saved. {error}", "bad")

    def _look(self, focus: str = "", radius: int = 1) -> None:
        """Draw the selected match, or the neighbourhood of a node."""
        match, drawn = self._match(), self._current_views()
        with self._refreshing, self.hold_sync():
            self._focus, self._radius = focus, radius
            try:
                self._detail = {"id": self.selected, "notes": drawn.notes(match), **drawn.graph(match, focus, radius)}
            except Exception as error:
                self._tell(describe(error), "bad")
            self._show_evidence()
        if not focus and radius == 1:
            self._measure_unasked()

    def _show_evidence(self) -> None:
        found = self.review._record.folds.get(self.selected) if self.selected else self.review._whole()
        self._evidence = {"id": self.selected, **views.evidence(found)}

    def _measure_unasked(self) -> None:
        match, record = self._match(), self.review._record
        if self._is_shown and match and match.foldable and match.id not in record.folds:
            real = (
                sum(file.stat().st_size for file in self.review._plan.model.weights.files if file.exists())
                <= _SMALL_MODEL
            )
            self._tasks.start(
                lambda job: record.measure_folds([match._offer], job, self._options, real=real), automatic=True
            )

    def _show_progress(self, message: str, cancellable: bool) -> None:
        self._task = {"message": message, "cancellable": cancellable}

    def _tell(self, text: str, tone: str = "good") -> None:
        # The serial makes the same message show again, since an equal value would not be sent.
        self._notice = {"text": text, "tone": tone, "serial": self._notice.get("serial", 0) + 1}

    def _tell_all(self, sentences: list[str]) -> None:
        if sentences:
            more = f" And {counted(len(sentences) - 3, 'other')}." if len(sentences) > 3 else ""
            self._tell(" ".join(sentences[:3]) + more, "warn")
