"""List names in a message for the user, without letting the list grow with the model."""

from collections.abc import Sequence

_MOST_NAMED = 3


def some_of(names: Sequence[str]) -> str:
    """The first few names in quotes and the number of the others, as in "'a', 'b', 'c' and 2 more"."""
    rest = len(names) - _MOST_NAMED
    return ", ".join(f"'{name}'" for name in names[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
