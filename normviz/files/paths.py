"""Paths as users give them."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from normviz.errors import NormvizError

PathLike = str | os.PathLike[str]


def user_path(given: PathLike) -> Path:
    """A path that the user gave, made absolute and with ~ expanded.

    Symbolic links are not resolved, since the data file of a linked model lies beside the link.
    """
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise NormvizError(f"Expected the path of a file, not {str(given)[:60]!r}.")
    path = Path(os.path.expanduser(given)).absolute()  # noqa: PTH111 (Path's raises if ~name is nobody's home)
    try:
        path.stat()
    except OSError as error:
        if error.errno in (errno.ENAMETOOLONG, errno.ELOOP):  # Even asking whether it exists would raise.
            raise NormvizError(f"Cannot use {path}: {error.strerror}.") from None
    return path


@contextmanager
def in_temporary_folder() -> Iterator[None]:
    """A context for work that writes only to the temporary folder. It turns an OSError into advice for the user."""
    try:
        yield
    except OSError as error:
        raise NormvizError(
            f"Cannot write to the temporary folder: {error.strerror}. Make room there, or name another in TMPDIR."
        ) from None
