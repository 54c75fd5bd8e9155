"""Pause Python's collector of cyclic garbage."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """A context in which the cyclic garbage collector is off, to speed up work that keeps what it builds.

    Searching a large index for garbage otherwise takes a third of the time.
    """
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield
