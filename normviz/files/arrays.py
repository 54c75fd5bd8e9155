"""Read the named arrays of an .npz file of inputs."""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from normviz.errors import NormvizError
from normviz.files.formats import Format, format_of, head_of, require_fetched
from normviz.files.weights import Array

_MAX_PROTOBUF = 256 << 20


def load_npz(path: Path) -> dict[str, Array]:
    require_fetched(path)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            arrays = {name: stored[name] for name in stored.files}
    except Exception as error:  # zipfile, zlib and NumPy's header parser each raise their own
        cause = getattr(error, "strerror", None) or _cause(path, error)
    else:
        if arrays and all(isinstance(array, np.ndarray) for array in arrays.values()):
            return arrays
        cause = f"it is {Format.ZIP}, and holds other things than arrays" if arrays else "it holds no array"
    raise NormvizError(f"Cannot read inputs from {path}: {cause}. {_advice(path)}.")


def _cause(path: Path, error: Exception) -> str:
    if (head := head_of(path)) == b"":
        return "it is empty"
    if "allow_pickle" in str(error):
        return "it holds Python objects, such as a dict or rows of different lengths, and not plain arrays"
    if (found := format_of(head or b"")) == Format.ZIP or (head and zipfile.is_zipfile(path)):
        return "it is damaged or cut short"
    return f"it is {found or _protobuf_or_text(path, head or b'') or 'not an .npz file of named arrays'}"


def _protobuf_or_text(path: Path, head: bytes) -> str | None:
    """Neither has a signature, so they are known only by being read."""
    if head.isascii() and head.decode().translate(dict.fromkeys(b"\t\r\n")).isprintable():
        return "text, such as JSON or CSV" if head else None
    content = path.read_bytes() if path.stat().st_size <= _MAX_PROTOBUF else b""
    with suppress(DecodeError):
        if onnx.ModelProto.FromString(content).graph.node:
            return "an ONNX model"
    with suppress(DecodeError):
        if onnx.TensorProto.FromString(content).data_type:
            return "one ONNX tensor"
    return None


def _advice(path: Path) -> str:
    value = f"numpy.load({path.name!r})" if format_of(head_of(path) or b"") == Format.NPY else "..."
    return f"Write an .npz file with numpy.savez(path, x={value}), where x is the name of an input"
