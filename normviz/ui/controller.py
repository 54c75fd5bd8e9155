"""The state of one inspector, and the updates of it that are sent to the browser. This module knows no widget."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from normviz.errors import NormvizError
from normviz.families.changes import changes_among
from normviz.families.registry import FAMILIES
from normviz.files.source import Source
from normviz.render.statement import Tone
from normviz.render.words import first_few
from normviz.review import notices
from normviz.review.match import Match
from normviz.review.plan import Plan
from normviz.review.review import Review
from normviz.review.snapshot import Snapshot
from normviz.rewrite.form import Form
from normviz.ui import summaries
from normviz.ui.document import Document, Settings
from normviz.ui.tasks import Tasks, describe

_REVISIONS_KEPT = 32
_TO_CONVERT = "Press Recommend to find and repair what would break in float16."
_TO_RANK = "Press Measure to rank the changes by their harm, or Recommend to take those that do little."


class Controller:
    """Holds an inspector's open models, selection and background tasks, and publishes them to the browser.

    Requests arrive on the kernel's thread and results on others, so each update holds the lock. Each snapshot that the
    browser is shown gets a number, its *revision*, by which requests name it. `publish` is called with new values for
    some of the widget's traits.
    """

    def __init__(self, settings: Settings, publish: Callable[[dict[str, Any]], None]) -> None:
        self.tasks = Tasks(self._show_tasks, lambda text: self.tell(text, "bad"))
        self.documents: list[Document] = []
        """Every document that was opened in this inspector, kept so that switching models loses no decision."""
        self.selected = ""
        self.revision = 0
        self.on_settle: Callable[[Snapshot, Match | None, Form | None], None] = lambda *view: None
        """A callback that gets the view on which the user has stopped, which a saved notebook is to show."""
        self._settings, self._publish = settings, publish
        self._lock = threading.RLock()
        self._serials = itertools.count(1)
        self._document: Document | None = None
        self._shown: dict[int, tuple[Document, Snapshot]] = {}
        self._listed: Plan | None = None
        self._edition = 0
        """A count of the plans that have been listed. The browser needs it since two models can have the same rows."""
        self._observed: dict[Review, Callable[[], None]] = {}
        """The reviews that are being observed, each with the function that stops observing it."""

    @property
    def is_open(self) -> bool:
        return self._document is not None

    @property
    def document(self) -> Document:
        if self._document is None:
            raise NormvizError("No model is open yet. Choose one in the widget, or pass one to normviz.inspect.")
        return self._document

    def shown_at(self, revision: int) -> tuple[Document, Snapshot]:
        if self.document and revision not in self._shown:
            raise NormvizError("The decisions have changed since you asked, so nothing was done. Look, and try again.")
        return self._shown[revision]

    def open(self, source: Source | Review) -> None:
        self._add(Document(source, self._settings))

    def open_file(self, path: Path) -> None:
        """Show the model at this path. A model has one document, however often it is opened."""
        opened = [each for each in self.documents if not each.failure]
        known = next((each for each in opened if each.is_of(path)), None)
        if known and known.review.snapshot().source.weights.is_current:
            self.switch_to(known)
        elif known:
            self._add(known.reopened(path), in_place_of=known)
        elif opened:
            self._open_further(path, opened)
        else:
            self.open(path)

    def _open_further(self, path: Path, opened: list[Document]) -> None:
        """Open a model after the first, with the target, precision and settings for running of the last one.

        The shapes, the inputs, the second model and the decisions file were given for the first, and stay with it.
        """
        last = self.document if self.document in opened else opened[-1]
        decisions = opened[0].decisions_for(path)
        target = None if decisions and decisions.exists() else last.review.target
        options = replace(last.options, inputs=None, dims=None)
        families = tuple(each for each in self._settings.families if not changes_among([each]))
        own = target, None, None, last.review.precision if target else None
        self._add(Document(path, Settings(*own, decisions, last.python, options, families)))

    def switch_to(self, document: Document) -> None:
        if document is self._document:
            self.tell(f"{document.review.snapshot().source.name} is open already.", "plain")
            return
        cancelled = self.cancel_tasks("another model was opened")
        if document.file:
            document.file.merge()
        with self._lock:
            self._document, self.selected = document, ""
            self._publish({"notice": {}})
            self._on_progress(document, cancelled)

    def catch_up(self) -> bool:
        """Take in changes to the files of decisions and inputs. Returns whether decisions or settings changed."""
        if (document := self._document) is None:
            return False
        for each in self.documents:
            if each is not document and each.file and each.file.fault:
                each.file.merge()
        if document.refresh_conditions():
            self.refresh()
        return bool(document.file and document.file.merge())

    def adopt(self, plan: Plan, cancelled: Sequence[str] = ()) -> None:
        """Switch to a plan with other settings, and tell the user what that has changed.

        `cancelled` has the sentences on tasks that the same action has stopped already.
        """
        review = self.document.review
        earlier, sentences = review.snapshot(), list(cancelled)
        if plan is not earlier.plan:
            sentences += self.cancel_tasks("the settings have changed")
            remarks = review.adopt(plan)
            later = review.snapshot()
            sentences += [*notices.of_new_settings(earlier, later), *notices.of_outlook(later), *remarks]
            if plan.changes and plan.changes is not earlier.plan.changes:
                sentences += [*notices.of_changes(plan), *later.leftovers().values()]
            if plan.precision.converts and plan.precision.name == earlier.plan.precision.name:
                sentences.insert(0, _TO_CONVERT)
        self.tell_all(sentences)

    def cancel_tasks(self, cause: str) -> list[str]:
        """Cancel the background tasks, and return a sentence for each that the user was waiting for."""
        return [f"{name} was cancelled, since {cause}." for name in self.tasks.cancel()]

    def close(self) -> None:
        self.tasks.close()
        for document in self.documents:
            document.close()
        with self._lock:
            self._publish = lambda state: None
            while self._observed:
                self._observed.popitem()[1]()

    def tell(self, text: str, tone: Tone = "good") -> None:
        # The serial makes the same message show again, since an equal value would not be sent.
        with self._lock:
            self._publish({"notice": {"text": text, "tone": tone, "serial": next(self._serials)} if text else {}})

    def tell_all(self, sentences: list[str]) -> None:
        if sentences:
            self.tell(first_few(list(dict.fromkeys(sentences))), "warn")

    def refresh(self) -> None:
        """Bring every trait up to date with the review."""
        with self._lock:
            document = self.document
            snapshot = document.review.snapshot()
            self._edition += snapshot.plan is not self._listed
            state = summaries.state(document, snapshot, self._revision_of(document, snapshot), self._edition)
            state["header"]["document"] = self.documents.index(document)
            state["measured"] = next(self._serials)
            if snapshot.plan is not self._listed:
                self._listed, state["rows"] = snapshot.plan, summaries.rows(snapshot.plan)
                if self.selected not in snapshot.plan.by_id:
                    state["selected"] = self.selected = next(iter(snapshot.plan.by_id), "")
            self._publish(state)

    def _add(self, document: Document, in_place_of: Document | None = None) -> None:
        if in_place_of:
            in_place_of.close()
            self.documents[self.documents.index(in_place_of)] = document
        else:
            self.documents.append(document)
        self.switch_to(document)
        document.read_on(lambda: self._on_progress(document))

    def _revision_of(self, document: Document, snapshot: Snapshot) -> int:
        if self._shown.get(self.revision) != (document, snapshot):
            self.revision += 1
            self._shown[self.revision] = document, snapshot
            self._shown.pop(self.revision - _REVISIONS_KEPT, None)
        return self.revision

    def _on_progress(self, document: Document, cancelled: Sequence[str] = ()) -> None:
        with self._lock:
            if document.is_ready and document.review not in self._observed:
                self._observed[document.review] = document.review.observe(self.refresh)
                if document.file:
                    document.file.on_news = lambda news: self._on_news(document, news)
            if document is not self._document:
                return
            self.refresh()
            if error := document.failure:
                self.tell(describe(error), "bad")
            elif warnings := [*cancelled, *(_remarks_on_opening(document) if document.is_ready else [])]:
                self.tell_all([*warnings, *self._on_a_further_model(document)])
            elif sentences := list(self._on_a_further_model(document)):
                self.tell(" ".join(sentences), "plain")

    def _on_a_further_model(self, document: Document) -> Iterator[str]:
        """Sentences on what a model has taken over from the arguments that the user gave for the first."""
        if document is self.documents[0]:
            return
        if document.file and not document.file.fault:
            yield f"Your decisions on this model are saved in {document.file.path.name}."
        if left_out := [name for name, family in FAMILIES.items() if family not in self._settings.families]:
            yield f"Not listed, since this inspector was given families=: {', '.join(left_out)}."

    def _on_news(self, document: Document, news: str) -> None:
        if document is self._document:
            self.refresh()
            if news:
                self.tell(news, "plain")

    def _show_tasks(self) -> None:
        with self._lock:
            self._publish({"task": self.tasks.state()})


def _remarks_on_opening(document: Document) -> list[str]:
    snapshot = document.review.snapshot()
    missing = [
        f"The weights file '{name}' is missing: you can try folds on random tensors, but not run or save the model."
        for name in snapshot.source.weights.missing[:1]
    ]
    precision = snapshot.plan.precision
    next_step = [_TO_CONVERT] if precision.converts and precision.places is None else []
    plan = snapshot.plan
    if plan.changes and plan.changes.regions and not document.is_small and not document.ranking_of(snapshot):
        next_step = [_TO_RANK]
    of_plan = [*notices.of_settings(plan), *notices.of_changes(plan)]
    return [*missing, *of_plan, *notices.of_outlook(snapshot), *document.remarks, *next_step]
