"""What a request is about: the snapshot, the match and the form that were on the screen when it was made."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from normviz.errors import NormvizError
from normviz.review.match import Match
from normviz.review.review import Review
from normviz.review.snapshot import Snapshot
from normviz.rewrite.form import Form
from normviz.ui.controller import Controller
from normviz.ui.document import Document


class WithBuffers(NamedTuple):
    """The result of an action, together with binary buffers to send along with the reply."""

    result: object
    buffers: list[bytes]


@dataclass(frozen=True)
class Request:
    """One request from the browser, with the revision, the match and the form that were on the screen."""

    controller: Controller
    revision: int
    id: str
    """The id of the match in view, or empty for the whole model."""
    picked: str | None
    """The name of the form in view, or None for the chain as it is."""
    data: bytes = b""
    is_behind: bool = False
    """Whether the decisions file held changes that had not reached the screen."""

    @property
    def document(self) -> Document:
        return self._shown[0]

    @property
    def snapshot(self) -> Snapshot:
        return self._shown[1]

    @cached_property
    def match(self) -> Match:
        if (choices := self.snapshot.plan.by_id.get(self.id)) is None:
            raise NormvizError(f"There is no match {self.id!r}.")
        return Match(self.snapshot, choices.finding)

    @property
    def form(self) -> Form | None:
        return self.match.form_named(self.picked) if self.id and self.picked else None

    @property
    def review(self) -> Review:
        """The review to decide, measure or save with.

        Raises unless the model is fully read, is still the one in view, and still has the settings that were shown.
        """
        document = self.document
        if document is not self.controller.document:
            raise NormvizError("Another model has been opened since you asked, so nothing was done.")
        if error := document.failure:
            raise error
        if not document.is_ready:
            raise NormvizError("The model is still being read. Until then its matches can only be looked at.")
        if document.review.snapshot().plan is not self.snapshot.plan:
            raise NormvizError("The matches have changed since you asked, so nothing was done. Look, and try again.")
        return document.review

    @cached_property
    def _shown(self) -> tuple[Document, Snapshot]:
        return self.controller.shown_at(self.revision)


def typed_path(text: str) -> str:
    """A path that the user has typed, without the spaces and quotation marks that copied paths come with."""
    return text.strip().strip("\"'")
