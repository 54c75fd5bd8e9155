"""Tell from its first bytes what a file is, when it is not what was asked for."""

import re
from enum import StrEnum
from pathlib import Path

from normviz.errors import NormvizError


class Format(StrEnum):
    """The file formats that their first bytes identify. Each value completes the sentence "The file is …"."""

    LFS_POINTER = "a Git LFS pointer, not the file that it stands for"
    MARKUP = "an HTML or XML page"
    ZIP = "a zip archive, such as a PyTorch checkpoint"
    GZIP = "a gzip archive"
    PICKLE = "a pickle, such as a PyTorch checkpoint"
    ORT = "in ONNX Runtime's own format"
    SAFETENSORS = "a safetensors file"
    NPY = "an .npy file, which holds one array without a name"
    HDF5 = "an HDF5 file"
    IMAGE = "an image"


FETCH = "Fetch it with 'git lfs install' and 'git lfs pull' in its repository, or download the file itself"

_SIGNATURES = {
    Format.LFS_POINTER: rb"(\xef\xbb\xbf)?\s*version https://(git-lfs|hawser)\.",
    Format.MARKUP: rb"\s*<",
    Format.ZIP: rb"PK\x03\x04",
    Format.GZIP: rb"\x1f\x8b\x08",
    Format.PICKLE: rb"\x80[\x02-\x05]",
    Format.ORT: rb".{4}ORTM",
    Format.SAFETENSORS: rb'.{7}\0\{"',
    Format.NPY: rb"\x93NUMPY",
    Format.HDF5: rb"\x89HDF\r\n",
    Format.IMAGE: rb"\x89PNG\r\n|\xff\xd8\xff",
}

HEAD = 64
"""How many bytes from the start of a file are enough to tell its format."""


def format_of(head: bytes) -> Format | None:
    return next((each for each, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL)), None)


def head_of(path: Path) -> bytes | None:
    """The first bytes of a regular file, or None if it is unreadable or not regular: reading a pipe would drain it."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return file.read(HEAD)
    except OSError:
        return None


def require_fetched(path: Path) -> None:
    """Raise if the file is a Git LFS pointer. Any other trouble, such as a missing file, is left to the caller."""
    if format_of(head_of(path) or b"") == Format.LFS_POINTER:
        raise NormvizError(f"{path} is {Format.LFS_POINTER}. {FETCH}.")
