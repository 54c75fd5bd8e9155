"""The one place where a review changes."""

import threading
from collections.abc import Callable

from normviz.review.snapshot import Changes, Snapshot
from normviz.review.steps import Outcome


class History:
    """The newest snapshot, and the way back. Writers take turns, and readers never wait."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.observers: list[Callable[[], None]] = []
        """Called after each change, on the thread that made it."""
        self._lock = threading.Lock()
        self._undo: list[Changes] = []
        """For each step, what the decisions that it changed were before."""

    @property
    def can_undo(self) -> bool:
        return bool(self._undo)

    def commit(self, step: Callable[[Snapshot], Outcome]) -> Outcome:
        """Take one step from the newest snapshot. If it raises, nothing changes."""
        with self._lock:
            before = self.snapshot
            after, keys = step(before)
            earlier = {key: before.decisions.get(key) for key in keys}
            if changes := {key: old for key, old in earlier.items() if old != after.decisions.get(key)}:
                self._undo.append(changes)
            self.snapshot = after
        self.notify()
        return after, keys

    def undo(self) -> bool:
        with self._lock:
            if not self._undo:
                return False
            self.snapshot = self.snapshot.changed(self._undo.pop())
        self.notify()
        return True

    def notify(self) -> None:
        for observer in list(self.observers):
            observer()
