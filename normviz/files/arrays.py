"""Read the tensors that users have saved: .npz, .npy, safetensors, or a folder in ONNX's test_data_set layout."""

import re
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import safetensors.numpy
from google.protobuf.message import DecodeError

from normviz.errors import NormvizError
from normviz.files.formats import Format, format_of, head_of, require_fetched
from normviz.files.weights import Array

Direction = Literal["input", "output"]
"""Whether saved tensors are a model's inputs or its outputs. The file names in a test_data_set folder begin so."""

_MAX_PROTOBUF = 256 << 20
"""The size in bytes of the largest file that is parsed just to tell the user what it is."""
_CALLED = {"input": "inputs", "output": "expected tensors"}
_ADVICE = "Give an .npz, .npy or safetensors file, or a test_data_set folder; numpy.savez(path, name=array) writes one"


def samples_in(path: Path) -> list[Path]:
    """The test_data_set folders that `path` holds, in order, or else just `path` itself."""
    return _numbered(path, "test_data_set_*") or [path] if path.is_dir() else [path]


def load_arrays(path: Path, role: Direction, names: Sequence[str]) -> dict[str, Array]:
    """Read the arrays in a file or a test_data_set folder, by name.

    `names` are the model's inputs or outputs, in order. They name the arrays that were saved without a name.
    """
    require_fetched(path)
    read = _read_folder if path.is_dir() else _READERS.get(format_of(head_of(path) or b""), _read_npz)
    try:
        if (arrays := read(path, role, names)) or not names:
            return arrays
        cause = f"it is a folder without {role}_0.pb" if path.is_dir() else "it holds no array"
    except NormvizError as error:
        cause = str(error)
    except Exception as error:  # zipfile, zlib, protobuf, safetensors and NumPy's header parser each raise their own
        cause = getattr(error, "strerror", None) or _cause(path, error)
    raise NormvizError(f"Cannot read {_CALLED[role]} from {path}: {cause}. {_ADVICE}.")


def _read_npz(path: Path, role: Direction, names: Sequence[str]) -> dict[str, Array]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
        arrays = {name: stored[name] for name in stored.files}
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise NormvizError(f"it is {Format.ZIP}, and holds other things than arrays")
    is_unnamed = list(arrays) == [f"arr_{k}" for k in range(len(names))] and arrays.keys().isdisjoint(names)
    return dict(zip(names, arrays.values(), strict=True)) if is_unnamed else arrays


def _read_npy(path: Path, role: Direction, names: Sequence[str]) -> dict[str, Array]:
    if len(names) != 1 and path.stem not in names:
        raise NormvizError(f"it is {Format.NPY}, and the model has {len(names)} {role}s. Name the file after one")
    return {path.stem if path.stem in names else names[0]: np.load(path)}


def _read_safetensors(path: Path, role: Direction, names: Sequence[str]) -> dict[str, Array]:
    return safetensors.numpy.load_file(path)


def _read_folder(path: Path, role: Direction, names: Sequence[str]) -> dict[str, Array]:
    """Read the input or output tensors of a test_data_set folder.

    As in ONNX's own tests, a tensor is named by the number of its file, unless it has one of the model's names.
    """
    arrays = {}
    for file in _numbered(path, f"{role}_*.pb"):
        tensor, place = onnx.load_tensor(file), _number_of(file)
        name = tensor.name if tensor.name in names or place >= len(names) else names[place]
        arrays[name or file.stem] = onnx.numpy_helper.to_array(tensor, str(path))
    return arrays


_READERS: dict[Format | None, Callable[[Path, Direction, Sequence[str]], dict[str, Array]]] = {
    Format.NPY: _read_npy,
    Format.SAFETENSORS: _read_safetensors,
}


def _numbered(folder: Path, pattern: str) -> list[Path]:
    return sorted((each for each in folder.glob(pattern) if re.search(r"_\d+$", each.stem)), key=_number_of)


def _number_of(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])


def _cause(path: Path, error: Exception) -> str:
    if (head := head_of(path)) == b"":
        return "it is empty"
    if "allow_pickle" in str(error):
        return "it holds Python objects, such as a dict or rows of different lengths, and not plain arrays"
    if (found := format_of(head or b"")) in (Format.ZIP, *_READERS) or head is None or zipfile.is_zipfile(path):
        return "it is damaged or cut short"
    return f"it is {found or _protobuf_or_text(path, head) or 'not a file of arrays'}"


def _protobuf_or_text(path: Path, head: bytes) -> str | None:
    """A description of the file if it is text, an ONNX model or an ONNX tensor, and otherwise None.

    None of these has a signature, so they can be recognized only by parsing them.
    """
    if head.isascii() and head.decode().translate(dict.fromkeys(b"\t\r\n")).isprintable():
        return "text, such as JSON or CSV"
    content = path.read_bytes() if path.stat().st_size <= _MAX_PROTOBUF else b""
    with suppress(DecodeError):
        if onnx.ModelProto.FromString(content).graph.node:
            return "an ONNX model"
    with suppress(DecodeError):
        if onnx.TensorProto.FromString(content).data_type:
            return "a single ONNX tensor, so name its folder instead"
    return None
