"""The state of one inspector: which review, and what of it is in view. It knows no widget and no browser."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from normviz import api
from normviz.errors import NormvizError
from normviz.files.paths import PathLike, user_path
from normviz.files.source import Source
from normviz.forms.form import Form
from normviz.graph.inference import Shapes
from normviz.measure.options import Options
from normviz.measure.runtime import Job
from normviz.render.statement import Tone
from normviz.render.words import NOTHING_FOUND, first_few
from normviz.review import notices
from normviz.review.decisions import read_decisions
from normviz.review.review import Review
from normviz.review.snapshot import Snapshot
from normviz.ui import summaries
from normviz.ui.tasks import Tasks, describe
from normviz.ui.views import View, Views

_SMALL_MODEL = 64 << 20
"""Up to this many bytes, running a model just to fetch real activations is quick enough to do unasked."""


@dataclass(frozen=True)
class Settings:
    target: str | None
    max_opset: int | None
    shapes: Shapes | None
    decisions: PathLike | None
    python: PathLike | None


class Controller:
    """Requests arrive on the kernel's thread and results on that of the tasks, so each update holds the lock.

    `publish` takes new values for some of the traits.
    """

    def __init__(self, settings: Settings, options: Options, publish: Callable[[dict[str, Any]], None]) -> None:
        self.options = options
        self.tasks = Tasks(settings.python, self._show_progress, lambda text: self.tell(text, "bad"))
        self._settings, self._publish = settings, publish
        self._lock = threading.RLock()
        self._serials = itertools.count(1)
        self._is_shown = False
        self._review: Review | None = None
        self._stop_observing: Callable[[], None] = lambda: None
        # The rest is set once a model is open.
        self.views: Views
        self.view: View
        self._stored: Snapshot
        """What the decisions file was last written from."""
        self._max_opset: int | None
        """For the targets that do not lower, under which the inspector has no control for it."""
        self._listed: object = None
        """What the rows were last made from."""

    @property
    def is_open(self) -> bool:
        return self._review is not None

    @property
    def review(self) -> Review:
        if self._review is None:
            raise NormvizError("No model is open yet. Choose one in the widget, or pass one to normviz.inspect.")
        return self._review

    def open(self, source: Source | Review) -> None:
        review, leftovers = self._resume(source)
        self.tasks.cancel()
        with self._lock:
            self._stop_observing()
            self._review, self._stop_observing = review, review.observe(self._refresh)
            self._stored = snapshot = review.snapshot()
            self._max_opset = None if snapshot.target.lowers else snapshot.plan.max_opset
            self.views, self.view = Views(snapshot.rewriter), View(snapshot)
            first = next(iter(snapshot.plan.by_id), "")
            self._publish({"notice": {}})
            self._refresh()
            self._show(View(review.snapshot(), first))
            self._publish({"selected": first})
        leftovers = [*notices.of_settings(snapshot.plan), *notices.of_outlook(snapshot), *leftovers]
        if missing := snapshot.source.weights.missing:
            leftovers.insert(
                0, f"The weights file '{missing[0]}' is missing: you can explore the model, but not save it."
            )
        self.tell_all(list(dict.fromkeys(leftovers)) if leftovers or first else [NOTHING_FOUND])

    def replan(self, target: str, lowered_to: int | None = None) -> None:
        self.tasks.cancel()
        self._publish({"notice": {}})
        sentences = self.review.replan(target, lowered_to or self._max_opset)
        self.tell_all([*notices.of_outlook(self.review.snapshot()), *sentences])

    def close(self) -> None:
        self.tasks.close()
        self._stop_observing()
        self._stop_observing = lambda: None

    def mark_shown(self) -> None:
        """Nothing is measured for a widget that nobody sees."""
        self._is_shown = True
        if self.is_open:
            self._measure_unasked()

    def select(self, key: str) -> None:
        with self._lock:
            if key != self.view.id:
                self._show(View(self.review.snapshot(), key))

    def look(self, **changes: Any) -> None:
        """Keep the match, and change the form, the focus or the radius."""
        with self._lock:
            self._show(replace(self.view, **changes))

    def measure(self, snapshot: Snapshot, form: Form, *, real: bool, automatic: bool = False) -> None:
        results, options = self.review.results, self.options

        def work(job: Job) -> None:
            # What the user has had measured in the meantime is not replaced unasked.
            if not (automatic and results.of_form(snapshot, form)):
                results.measure_forms(snapshot, [form], job, options, real=real)

        self.tasks.start(work, automatic=automatic)

    def tell(self, text: str, tone: Tone = "good") -> None:
        # The serial makes the same message show again, since an equal value would not be sent.
        with self._lock:
            self._publish({"notice": {"text": text, "tone": tone, "serial": next(self._serials)}})

    def tell_all(self, sentences: list[str]) -> None:
        if sentences:
            self.tell(first_few(sentences), "warn")

    def _resume(self, source: Source | Review) -> tuple[Review, list[str]]:
        settings = self._settings
        stored = settings.decisions if settings.decisions and user_path(settings.decisions).exists() else None
        if not isinstance(source, Review):
            return api.resume(source, stored, settings.target, settings.max_opset, settings.shapes)
        if settings.max_opset or settings.shapes:
            raise NormvizError("A Review has its max_opset and shapes already. Pass them to normviz.load.")
        leftovers = source.retarget(settings.target or source.target)
        return source, load_decisions(source, stored) if stored else leftovers

    def _refresh(self) -> None:
        """Bring every trait up to date with the review."""
        with self._lock:
            review, snapshot = self.review, self.review.snapshot()
            state: dict[str, Any] = {
                "header": summaries.header(snapshot, can_undo=review.can_undo),
                "statuses": summaries.statuses(snapshot),
                "scores": summaries.scores(snapshot, review.results),
            }
            if self._listed != (listed := (snapshot.plan, snapshot.recommendations, snapshot.forms)):
                self._listed, state["rows"] = listed, summaries.rows(snapshot, self.views.place_of)
            view = self.view.at(snapshot)
            if view.id != self.view.id:
                state["selected"] = view.id
            if view.looks_like(self.view):
                self.view = view
                self._publish(state | {"evidence": self._evidence()})
            else:
                self._show(view, state)
            self._store_decisions(snapshot)

    def _show(self, view: View, beside: dict[str, Any] | None = None) -> None:
        self.view = view
        state = {**(beside or {}), "evidence": self._evidence()}
        try:
            state["detail"] = self.views.detail(view)
        except Exception as error:
            self.tell(describe(error), "bad")
        self._publish(state)
        if not view.focus and view.radius == 1:
            self._measure_unasked()

    def _evidence(self) -> dict[str, Any]:
        view, results = self.view, self.review.results
        found = results.of_form(view.snapshot, view.form) if view.id else results.of_model(view.snapshot)
        return {"id": view.id, **summaries.evidence(found)}

    def _measure_unasked(self) -> None:
        view = self.view
        if self._is_shown and view.form and not self.review.results.of_form(view.snapshot, view.form):
            size = sum(file.stat().st_size for file in view.snapshot.source.weights.files if file.exists())
            self.measure(view.snapshot, view.form, real=size <= _SMALL_MODEL, automatic=True)

    def _store_decisions(self, snapshot: Snapshot) -> None:
        stored, path = self._stored, self._settings.decisions
        if path and (snapshot.decisions, snapshot.plan) != (stored.decisions, stored.plan):
            try:
                snapshot.save_decisions(path)
                self._stored = snapshot
            except NormvizError as error:
                self.tell(f"The decisions are not being saved. {error}", "bad")

    def _show_progress(self, message: str, cancellable: bool) -> None:
        with self._lock:
            self._publish({"task": {"message": message, "cancellable": cancellable}})


def load_decisions(review: Review, path: PathLike) -> list[str]:
    """As the review's own, with a sentence if the file's target is another, since the forms may then differ."""
    sentences, made_for = review.load_decisions(path), read_decisions(path).target
    if made_for != review.target:
        sentences.insert(0, f"These decisions were made for the target '{made_for}', and here it is '{review.target}'.")
    return sentences
