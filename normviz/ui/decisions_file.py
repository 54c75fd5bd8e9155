"""Keep an inspector's decisions and settings in a file, which other inspectors may be writing too."""

import threading
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from normviz.errors import NormvizError
from normviz.files.save import require_writable, save_text
from normviz.render.numbers import counted
from normviz.review.decisions import Decision, Decisions, content_of, parse_decisions
from normviz.review.plan import Plan
from normviz.review.review import Review
from normviz.review.snapshot import Snapshot
from normviz.targets import target_named

_ONE_AT_A_TIME = threading.RLock()


def file_beside(first: Path, model: Path) -> Path:
    """The path of the decisions file for a further model, in the folder of the first model's decisions file.

    Many models are called model.onnx, so a hash of the model's path is part of the name.
    """
    place = sha256(bytes(model.resolve())).hexdigest()[:8]
    return first.with_name(f"{model.stem}-{place}.decisions.json")


class DecisionsFile:
    """Keeps a review and a decisions file in step, by merging before and after each change of the review.

    It is a three-way merge: what has changed in the file since the two last agreed is taken in, and then what has
    changed in the review is written. Both have changed only if a write has failed, and then the review's decisions win.
    """

    def __init__(self, path: Path, review: Review, loaded: Decisions | None) -> None:
        """Start keeping the two in step. `loaded` is what the review has read from the file, if that existed."""
        self.path, self._review = path, review
        self.fault = ""
        """Why the file cannot be kept up to date, for as long as that lasts."""
        self.on_news: Callable[[str], None] = lambda sentences: None
        """A callback that gets the sentences on what was taken in, or an empty text if only `fault` has changed."""
        self._agreed = self._as_read(loaded) if loaded else replace(review.snapshot().stored(), entries=())
        self._content: bytes | None = None
        self._compared: Snapshot | None = None
        self._is_merging = False
        self._undoings = [review.follow(self.merge), review.observe(self.merge)]
        self.merge()

    def close(self) -> None:
        while self._undoings:
            self._undoings.pop()()

    def merge(self, *, is_forced: bool = False) -> bool:
        """Take in the file's changes and then write the review's. Returns whether anything was taken in.

        `is_forced` writes the file even if there is nothing new.
        """
        with _ONE_AT_A_TIME:
            if self._is_merging:  # Taking decisions in changes the review, which calls this method again.
                return False
            self._is_merging, earlier_fault, news = True, self.fault, list[str]()
            try:
                while (theirs := self._changed_file()) is not None:
                    news += self._take_in(*theirs)
                self._write(is_forced=is_forced)
                self.fault = ""
            except NormvizError as error:
                self.fault = str(error)
            finally:
                self._is_merging = False
        if news or self.fault != earlier_fault:
            self.on_news(" ".join(news))
        return bool(news)

    def _changed_file(self) -> tuple[Decisions, bytes] | None:
        """The file's decisions and bytes, or None if it has not changed since it was last read or written.

        A file that is gone counts as unchanged. It is written again after the next change.
        """
        if not self.path.is_file() or (content := content_of(self.path)) == self._content:
            return None
        return self._as_read(parse_decisions(content, self.path)), content

    def _take_in(self, theirs: Decisions, content: bytes) -> list[str]:
        snapshot = self._review.snapshot()
        plan = self._plan_with(theirs, snapshot)
        new, agreed, ours = map(_by_id, (theirs, self._agreed, snapshot.stored()))
        changes = {key: new.get(key) for key in new | agreed if new.get(key) != agreed.get(key) == ours.get(key)}
        parts = [counted(len(changes), "decision")] if changes else []
        parts += [f"the settings, with the target '{plan.target.name}'"] if plan is not snapshot.plan else []
        notes = self._review.take_in(changes, plan, theirs.seal) if parts else []
        self._agreed, self._content, self._compared = theirs, content, None
        if not parts:
            return []
        return [f"Took in what was changed in {self.path.name} meanwhile: {' and '.join(parts)}.", *notes]

    def _plan_with(self, theirs: Decisions, snapshot: Snapshot) -> Plan:
        """The snapshot's plan, with each setting that the file has changed."""
        plan, agreed = snapshot.plan, self._agreed
        try:
            return plan.with_settings(
                plan.target if theirs.target == agreed.target else target_named(theirs.target),
                plan.max_opset if theirs.max_opset == agreed.max_opset else theirs.max_opset,
                plan.rewriter.shapes if theirs.shapes == agreed.shapes else theirs.shapes,
            ).with_precision(plan.precision if theirs.precision == agreed.precision else theirs.precision)
        except NormvizError as error:
            raise NormvizError(f"{self.path} now has settings that do not fit this model. {error}") from None

    def _write(self, *, is_forced: bool) -> None:
        snapshot = self._review.snapshot()
        require_writable(self.path, snapshot.source, (), is_text=True)
        if snapshot is self._compared and not is_forced:
            return
        ours = replace(snapshot.stored(), extras=self._agreed.extras)
        if is_forced or _essence(ours) != _essence(self._agreed):
            save_text(text := ours.to_json(), snapshot.source, self.path, ())
            self._agreed, self._content = ours, text.encode(errors="replace")
        self._compared = snapshot

    def _as_read(self, stored: Decisions) -> Decisions:
        """The file's decisions as the review holds them once it has taken them in."""
        return replace(stored, entries=tuple(map(self._review.snapshot().plan.with_digest, stored.entries)))


def _by_id(decisions: Decisions) -> dict[str, Decision]:
    return {decision.id: decision for decision in decisions.entries}


def _essence(decisions: Decisions) -> object:
    """What a change of the review must change for the file to be written again."""
    return _by_id(decisions), decisions.settings, decisions.seal, decisions.changes
