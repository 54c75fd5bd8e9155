"""Open a model from a path, bytes, a ModelProto or an onnx-graphsurgeon Graph."""

import mmap
import os
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_graphsurgeon as gs
from google.protobuf.message import DecodeError

from normviz.errors import NormvizError
from normviz.model import wire
from normviz.model.weights import Weights

Source = str | os.PathLike[str] | bytes | onnx.ModelProto | gs.Graph

# (offset, bytes found there, what the file is)
_IMPOSTORS = [
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model. Fetch the model with 'git lfs pull'"),
    (0, b"<", "an HTML or XML page, not a model. Download the file itself, not the page that shows it"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint. Unpack it, or export it with torch.onnx.export"),
    (0, b"\x80\x02", "a pickle, such as a PyTorch checkpoint. Export it with torch.onnx.export"),
    (4, b"ORTM", "in ONNX Runtime's own format. Open the .onnx file that it was made from"),
    (7, b'\0{"', "a safetensors file, which has weights but no graph. Export the model to ONNX"),
]


@dataclass(frozen=True)
class Model:
    """A model whose large weights stay on disk. Nothing ever changes `proto`."""

    proto: onnx.ModelProto
    weights: Weights
    path: Path | None

    @property
    def name(self) -> str:
        return self.path.name if self.path else self.proto.graph.name or "model"


def open_model(source: Source) -> Model:
    path = None
    if isinstance(source, str | os.PathLike):
        # Not resolved: the data file of a linked model lies beside the link.
        path = Path(source).expanduser().absolute()
        proto = _skim_file(path)
    elif isinstance(source, bytes | bytearray | memoryview):
        proto = _parse(bytes(source), "The data")
    elif isinstance(source, onnx.ModelProto):
        proto = onnx.ModelProto()
        proto.CopyFrom(source)
    elif isinstance(source, gs.Graph):
        proto = gs.export_onnx(source, do_type_check=False)
        if source.ir_version is None:  # onnx would pick its newest, which runtimes may not load yet
            proto.ir_version = max(onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True), 8)
    else:
        raise NormvizError(
            f"A model is a path, bytes, an onnx.ModelProto or an onnx_graphsurgeon.Graph, not {type(source).__name__}."
        )
    if not proto.HasField("graph") or not proto.opset_import:
        raise NormvizError(f"{path or 'The model'} has no graph or no opset: it is cut short, or not an ONNX model.")
    return Model(proto, Weights(proto, path), path)


def _skim_file(path: Path) -> onnx.ModelProto:
    if path.is_dir():
        raise NormvizError(f"{path} is a folder. Name the .onnx file in it.")
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                return _parse(b"", str(path))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _parse(data, str(path))
    except OSError as error:
        raise NormvizError(f"Cannot read {path}: {error.strerror}.") from None


def _parse(data: bytes | mmap.mmap, subject: str) -> onnx.ModelProto:
    if not len(data):
        raise NormvizError(f"{subject} is empty. Export or download the model again.")
    head = data[:64].lstrip()
    for offset, magic, what in _IMPOSTORS:
        if data[offset : offset + len(magic)] == magic or (offset == 0 and head.startswith(magic)):
            raise NormvizError(f"{subject} is {what}.")
    try:
        return onnx.ModelProto.FromString(data) if isinstance(data, bytes) else wire.skim(data)
    except DecodeError as error:
        raise NormvizError(
            f"{subject} is cut short or is not an ONNX model ({error}). Export or download it again."
        ) from None
