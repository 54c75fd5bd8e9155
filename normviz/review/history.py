"""The one place where a review changes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from normviz.review.snapshot import Changes, Snapshot
from normviz.review.steps import Step, carried_over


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

    @contextmanager
    def step(self, *, is_undoable: bool = True) -> Iterator[Step]:
        """A step from the newest snapshot, which is committed when the block ends. If that raises, nothing changes."""
        with self._lock:
            step = Step(self.snapshot)
            yield step
            after = step.snapshot.decisions
            changed = {key: old for key, old in step.earlier.items() if old != after.get(key)}
            if step.snapshot.plan is not self.snapshot.plan:
                self._undo = [carried_over(each, self.snapshot.plan, step.snapshot.plan) for each in self._undo]
            if changed and is_undoable:
                self._undo.append(changed)
            self.snapshot = step.snapshot
        self.notify()

    def undo(self) -> bool:
        with self._lock:
            if not self._undo:
                return False
            step = Step(self.snapshot)
            step.restore(self._undo.pop())
            self.snapshot = step.snapshot
        self.notify()
        return True

    def notify(self) -> None:
        for observer in list(self.observers):
            observer()
