"""Pair the items of two collections by a key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def paired_by(
    firsts: Iterable[T], seconds: Iterable[T], key: Callable[[T], Hashable], *, in_order: bool = False
) -> Iterator[tuple[T, T]]:
    """Those with a key that is unique on both sides, or with `in_order` as frequent on both. None is no key."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((firsts, seconds)):
        for item in items:
            groups[key(item)][side].append(item)
    groups.pop(None, None)
    for left, right in groups.values():
        if len(left) == len(right) and (in_order or len(left) == 1):
            yield from zip(left, right, strict=True)
