"""Of several remedies that cure a model together, find those that are needed."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_MAX_RUNS = 24
_HELPS = 4
"""Remedies that miss the tolerance are of use only if together they make the error this many times smaller."""


def least_cure(remedies: Sequence[T], error: Callable[[Sequence[T]], float], tolerance: float) -> list[T]:
    """Find by bisection a minimal subset of the remedies that cures the model, or helps about as much as all do.

    The result is empty if no remedy is needed, or if all of them together help too little. `error` gives the error of
    the outputs with some of the remedies applied. If the budget of runs is used up, the remedies that were not tried
    stay in the result.
    """
    if not remedies or (untreated := error([])) <= tolerance:
        return []
    best = error(remedies)
    if best > tolerance and not _HELPS * best < untreated:
        return []
    goal, runs_left = tolerance if best <= tolerance else 2 * best, _MAX_RUNS

    def needed(taken: list[T], group: Sequence[T]) -> list[T]:
        """A minimal part of `group` that reaches the goal together with `taken`, given that the whole group does."""
        nonlocal runs_left
        runs_left -= 1
        if runs_left >= 0 and error(taken) <= goal:
            return []
        if runs_left < 0 or len(group) == 1:
            return list(group)
        early, late = group[: len(group) // 2], group[len(group) // 2 :]
        of_late = needed([*taken, *early], late)
        return [*needed([*taken, *of_late], early), *of_late]

    return needed([], remedies)
