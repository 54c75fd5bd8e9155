"""Show the progress of long work in one line that is written over: in a notebook's output, or on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from normviz.printable import printable

Progress = Callable[[str], object]

CLEAR_LINE = "\x1b[K"


def on_terminal(message: str) -> None:
    """Write the message over the last one, if standard error is a terminal. An empty one clears the line."""
    if sys.stderr.isatty():
        print(f"\r{CLEAR_LINE}{printable(message)}{'…' if message else ''}", end="\r", file=sys.stderr, flush=True)


@contextmanager
def shown(progress: Progress | None) -> Iterator[Progress]:
    """Yield the user's own function if there is one, and otherwise one that shows each message until the next."""
    if progress is not None:
        yield progress
        return
    show = _in_a_notebook() if "ipykernel" in sys.modules else on_terminal
    try:
        yield show
    finally:
        show("")


def _in_a_notebook() -> Progress:
    from IPython.display import DisplayHandle

    handle = DisplayHandle()
    handle.display({"text/plain": ""}, raw=True)
    return lambda message: handle.update({"text/plain": message and f"{printable(message)}…"}, raw=True)
