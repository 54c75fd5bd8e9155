"""The file that follows an inspector's decisions, and that other inspectors may be writing too."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from normviz.files.save import save_text
from normviz.review.decisions import Decision, read_decisions
from normviz.review.review import Review

_WRITING = threading.Lock()


def file_beside(first: Path, model: Path) -> Path:
    """For a further model. Many are called model.onnx, so its place is part of the name."""
    place = sha256(bytes(model.resolve())).hexdigest()[:8]
    return first.with_name(f"{model.stem}-{place}.decisions.json")


class DecisionsFile:
    """Each write is a three-way merge of the file, the review, and what they last agreed on."""

    def __init__(self, path: Path, review: Review) -> None:
        """The review has loaded the file, if that exists."""
        self.path, self._review = path, review
        self._written = review.snapshot()
        self._agreed = self._read() or {}
        self._lock = threading.RLock()

    def update(self) -> int:
        """Write what the review has changed. Returns how many decisions of others it has taken in."""
        with self._lock:
            snapshot = self._review.snapshot()
            if (snapshot.decisions, snapshot.plan) == (self._written.decisions, self._written.plan):
                return 0
            stored = snapshot.stored()
            ours = _by_id(stored.entries)
            with _WRITING:
                news = self._news(ours)
                merged = {key: decision for key, decision in (ours | news).items() if decision}
                save_text(replace(stored, entries=tuple(merged.values())).to_json(), snapshot.source, self.path, ())
            self._written, self._agreed = snapshot, merged
            if news:
                self._review.take_in(news)
            return len(news)

    def _news(self, ours: dict[str, Decision]) -> dict[str, Decision | None]:
        """What others have changed. Where we have changed the same match, ours is the later word."""
        theirs, agreed = self._read(), self._agreed
        if theirs is None:
            return {}
        return {key: theirs.get(key) for key in theirs | agreed if theirs.get(key) != agreed.get(key) == ours.get(key)}

    def _read(self) -> dict[str, Decision] | None:
        return _by_id(read_decisions(self.path).entries) if self.path.exists() else None


def _by_id(decisions: Iterable[Decision]) -> dict[str, Decision]:
    return {decision.id: decision for decision in decisions}
