"""A review's newest snapshot, with undo and redo. Every change of a review goes through here."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from normviz.review.snapshot import NewDecisions, Snapshot
from normviz.review.transaction import Transaction, carried_over


class History:
    """The newest snapshot, and the stacks for undo and redo. Writers take turns, and readers never wait."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.observers: list[Callable[[], object]] = []
        """The functions to call after each change, on the thread that made it."""
        self.sources: list[Callable[[], object]] = []
        """The functions that take in decisions made elsewhere, such as in a shared decisions file.

        They are called before every change, so that it overturns none of those decisions.
        """
        self._lock = threading.Lock()
        self._undo: list[NewDecisions] = []
        """For each undoable transaction, the earlier values of the decisions that it changed."""
        self._redo: list[NewDecisions] = []

    @property
    def can_undo(self) -> bool:
        return bool(self._undo)

    @property
    def can_redo(self) -> bool:
        return bool(self._redo)

    @contextmanager
    def transaction(self, *, is_undoable: bool = True) -> Iterator[Transaction]:
        """Open a transaction on the newest snapshot, and commit it when the block ends, unless the block raises."""
        self.catch_up()
        with self._lock:
            transaction = Transaction(self.snapshot)
            yield transaction
            after = transaction.snapshot.decisions
            changed = {key: old for key, old in transaction.earlier.items() if old != after.get(key)}
            if transaction.snapshot.plan is not self.snapshot.plan:
                for stack in (self._undo, self._redo):
                    stack[:] = [carried_over(each, self.snapshot.plan, transaction.snapshot.plan) for each in stack]
            if changed and is_undoable:
                self._undo.append(changed)
                self._redo.clear()
            elif changed:
                self._forget(changed)
            self.snapshot = transaction.snapshot
        self.notify()

    def undo(self) -> bool:
        return self._restore(self._undo, way_back=self._redo)

    def redo(self) -> bool:
        return self._restore(self._redo, way_back=self._undo)

    def catch_up(self) -> Snapshot:
        for source in list(self.sources):
            source()
        return self.snapshot

    def notify(self) -> None:
        for observer in list(self.observers):
            observer()

    def _forget(self, changed: NewDecisions) -> None:
        """Drop these decisions from both stacks, so that undo does not take back what someone else has decided."""
        for stack in (self._undo, self._redo):
            stack[:] = filter(None, ({key: old for key, old in each.items() if key not in changed} for each in stack))

    def _restore(self, stack: list[NewDecisions], way_back: list[NewDecisions]) -> bool:
        self.catch_up()
        with self._lock:
            if not stack:
                return False
            transaction = Transaction(self.snapshot)
            transaction.restore(stack.pop())
            way_back.append(transaction.earlier)
            self.snapshot = transaction.snapshot
        self.notify()
        return True
