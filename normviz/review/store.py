"""Store the results of measurements by their subject and by the conditions under which they were made."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from normviz.review.conditions import Conditions

T = TypeVar("T", covariant=True)
R = TypeVar("R")


class RunSetup(NamedTuple):
    """Where and how a measurement runs: on which providers, in which Python, and whether it is timed."""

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
    """The newest result of one sort for each subject and conditions. One thread may write while others read."""

    def __init__(self) -> None:
        self._by_subject: dict[Hashable, tuple[StoredResult[R], ...]] = {}
        self.newest: StoredResult[R] | None = None

    def put(self, stored: StoredResult[R]) -> None:
        others = (each for each in self.history(stored.subject) if each.conditions != stored.conditions)
        self._by_subject[stored.subject] = (stored, *others)
        self.newest = stored

    def history(self, subject: Hashable) -> tuple[StoredResult[R], ...]:
        """The results for a subject, one for each set of conditions, the newest first."""
        return self._by_subject.get(subject, ())

    def find(self, subject: Hashable, conditions: Conditions | None) -> StoredResult[R] | None:
        """The result for a subject that was made under these conditions, or the newest if `conditions` is None."""
        return next((each for each in self.history(subject) if conditions in (None, each.conditions)), None)

    def under(self, conditions: Conditions) -> list[StoredResult[R]]:
        """The results, for any subject, that were made under these conditions."""
        return [each for subject in list(self._by_subject) if (each := self.find(subject, conditions))]

    def nearest(self, subject: Hashable, conditions: Conditions | None) -> StoredResult[R] | None:
        """The result for a subject under these conditions, or else its newest, which is out of date."""
        return self.find(subject, conditions) or self.find(subject, None)
