"""Move the weights of a model in memory to a temporary file, if they are more than protobuf can serialize."""

import shutil
import tempfile
import weakref
from pathlib import Path

import onnx

from normviz.files import wire
from normviz.files.paths import in_temporary_folder
from normviz.files.weights import INLINE_FIELDS, Weights, byte_size, inline_bytes, is_external, point_at, tensors

_ROOM_FOR_THE_GRAPH = 1 << 24
_FILE = "normviz-weights"


def is_too_large(model: onnx.ModelProto) -> bool:
    inline = sum(byte_size(tensor) for tensor in tensors(model) if not is_external(tensor))
    return inline > wire.PROTOBUF_LIMIT - _ROOM_FOR_THE_GRAPH


def spill(model: onnx.ModelProto) -> tuple[onnx.ModelProto, Weights]:
    """Move the model's large tensors to a temporary file, and return a model that refers to it, with its `Weights`.

    `model` is altered, and cannot be used afterwards. The file lives as long as the `Weights` do.
    """
    with in_temporary_folder():
        folder = Path(tempfile.mkdtemp(prefix="normviz-"))
        try:
            _move_out(model, folder / _FILE)
            # Protobuf frees the memory of a cleared field only with the whole message.
            skeleton = onnx.ModelProto.FromString(model.SerializeToString())
            weights = Weights(skeleton, None, folder)
        except BaseException:
            shutil.rmtree(folder)
            raise
    weakref.finalize(weights, shutil.rmtree, folder, ignore_errors=True)
    return skeleton, weights


def _move_out(model: onnx.ModelProto, path: Path) -> None:
    with path.open("wb") as file:
        for tensor in tensors(model):
            if is_external(tensor) or byte_size(tensor) < wire.LARGE:
                continue
            content = inline_bytes(tensor)
            point_at(tensor, path.name, wire.Span(file.tell(), len(content)))
            file.write(content)
            for field in INLINE_FIELDS:
                tensor.ClearField(field)
