"""Pair the items of two collections by a key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def paired_by(
    firsts: Iterable[T], seconds: Iterable[T], key: Callable[[T], Hashable], *, in_order: bool = False
) -> Iterator[tuple[T, T]]:
    """The pairs of items, one from each collection, that share a key which occurs once in each.

    With `in_order`, a key may also occur equally often in both, and its items are paired in order. An item whose key is
    None is never paired.
    """
    groups: dict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((firsts, seconds)):
        for item in items:
            groups[key(item)][side].append(item)
    groups.pop(None, None)
    for left, right in groups.values():
        if len(left) == len(right) and (in_order or len(left) == 1):
            yield from zip(left, right, strict=True)
