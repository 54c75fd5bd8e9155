"""Paths as users give them."""

import os
from pathlib import Path

from normviz.errors import NormvizError

PathLike = str | os.PathLike[str]


def user_path(given: PathLike) -> Path:
    """Absolute, with ~ expanded. Links are kept: the data file of a linked model lies beside the link."""
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise NormvizError(f"Expected the path of a file, not {str(given)[:60]!r}.")
    try:
        return Path(given).expanduser().absolute()
    except RuntimeError:  # a name that begins with ~ and is nobody's home
        return Path(given).absolute()
