"""Stored results, each under what it is about and the conditions of its making."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from normviz.review.conditions import Conditions

T = TypeVar("T", covariant=True)
R = TypeVar("R")


class RunSetup(NamedTuple):
    """Equal for measurements that run in the same places, and are timed alike."""

    providers: str
    python: str
    is_timed: bool


@dataclass(frozen=True)
class StoredResult(Generic[T]):
    result: T
    subject: Hashable
    conditions: Conditions
    setup: RunSetup | None = None
    is_real: bool = True
    """Whether a form was tried on the activations that reach its chain."""


class ResultStore(Generic[R]):
    """One thread may put while others look."""

    def __init__(self) -> None:
        self._by_subject: dict[Hashable, tuple[StoredResult[R], ...]] = {}
        self.newest: StoredResult[R] | None = None

    def put(self, stored: StoredResult[R]) -> None:
        others = (each for each in self.history(stored.subject) if each.conditions != stored.conditions)
        self._by_subject[stored.subject] = (stored, *others)
        self.newest = stored

    def history(self, subject: Hashable) -> tuple[StoredResult[R], ...]:
        """One for each of the conditions, the newest first."""
        return self._by_subject.get(subject, ())

    def find(self, subject: Hashable, conditions: Conditions | None) -> StoredResult[R] | None:
        """The one that was made under these conditions, or without any the newest."""
        return next((each for each in self.history(subject) if conditions in (None, each.conditions)), None)

    def under(self, conditions: Conditions) -> list[StoredResult[R]]:
        """Of every subject."""
        return [each for subject in list(self._by_subject) if (each := self.find(subject, conditions))]

    def nearest(self, subject: Hashable, conditions: Conditions | None) -> StoredResult[R] | None:
        """Failing that, one that is out of date."""
        return self.find(subject, conditions) or self.find(subject, None)
