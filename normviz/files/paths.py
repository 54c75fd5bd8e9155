"""Paths as users give them."""

import errno
import os
import secrets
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


def spare_beside(destination: Path) -> Path:
    """A new name beside `destination`, under which its contents can be written before they take its place."""
    return destination.with_name(f"{destination.name[:40]}.{secrets.token_hex(4)}.part")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """A context that turns an OSError into a message which names the path that could not be written."""
    try:
        yield
    except OSError as error:
        raise NormvizError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def in_temporary_folder() -> Iterator[None]:
    """A context for work that writes only to the temporary folder. It turns an OSError into advice for the user."""
    try:
        yield
    except OSError as error:
        raise NormvizError(
            f"Cannot write to the temporary folder: {error.strerror}. Make room there, or name another in TMPDIR."
        ) from None
