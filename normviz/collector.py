"""A pause for Python's collector of cyclic garbage."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Work that keeps what it builds runs faster so. Searching a large index for garbage takes a third of the time."""
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield
