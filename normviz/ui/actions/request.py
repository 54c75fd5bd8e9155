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
    result: object
    buffers: list[bytes]


@dataclass(frozen=True)
class Request:
    controller: Controller
    revision: int
    id: str
    """Of the match; empty for the whole model."""
    picked: str | None
    """The name of the form; None for the chain as it is."""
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
        """To decide, measure or save with. It must be whole, and still have the settings that were shown."""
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
    """Copied paths come with spaces and quotation marks."""
    return text.strip().strip("\"'")
