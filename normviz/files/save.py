"""Write a skeleton and its weights so that the destination is whole at every moment."""

import os
import secrets
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from normviz.errors import NormvizError
from normviz.files import wire
from normviz.files.paths import PathLike, user_path
from normviz.files.source import Model
from normviz.files.weights import Extent, Weights, is_external, point_at, tensors

_PROTOBUF_LIMIT = 2**31 - 1
_PAGE = 4096
_saving = threading.Lock()  # or one thread's model could end up beside another's data


def save(skeleton: onnx.ModelProto, origin: Model, destination: PathLike) -> Path:
    """Save a skeleton derived from `origin`, which this call uses up."""
    path, *data = files_for(skeleton, origin, destination)
    origin.weights.require_all()
    with _saving, _explained(path):
        if data:
            _save_pair(skeleton, origin, path, *data)
        else:
            _replace(path, _model_bytes(skeleton, origin))
    return path


def files_for(skeleton: onnx.ModelProto, origin: Model, destination: PathLike) -> list[Path]:
    """What a save writes. Inline weights stay inline, and external ones go to `<destination>.data`."""
    path = require_writable(destination, origin)
    return [path, require_writable(f"{path}.data", origin)] if any(map(is_external, tensors(skeleton))) else [path]


def save_text(text: str, origin: Model, destination: PathLike) -> Path:
    """Write a report or a decisions file with the same care, and never over a model."""
    path = require_writable(destination, origin, is_text=True)
    with _explained(path):
        _replace(path, [text.encode()])
    return path


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NormvizError(f"Cannot write {path}: {error.strerror}.") from None


def require_writable(destination: PathLike, origin: Model, *, is_text: bool = False) -> Path:
    file = user_path(destination)
    with _explained(file):
        if is_text and file.suffix.lower() == ".onnx":
            raise NormvizError(f"{file} is the name of a model. End a report in .html, and decisions in .json.")
        if file.is_dir():
            raise NormvizError(f"{file} is a folder. Give the name of a file in it.")
        if not file.parent.is_dir():
            raise NormvizError(f"The folder {file.parent} does not exist. Create it, or save elsewhere.")
        if file.exists() and not file.is_file():
            raise NormvizError(f"{file} is not an ordinary file. Save under another name.")
        if file.exists() and any(source.exists() and file.samefile(source) for source in origin.weights.files):
            raise NormvizError(f"{file} belongs to the original model, which is still in use. Save under another name.")
    return file


def _save_pair(skeleton: onnx.ModelProto, origin: Model, path: Path, data: Path) -> None:
    """Two files cannot be replaced at once, so an earlier pair is left by way of a spare copy of the new data."""

    def write(data_file: Path) -> None:
        spans: list[wire.Span] = []
        _replace(data_file, _data_bytes(extents, origin.weights, spans))
        for tensor, span in zip(external, spans, strict=True):
            point_at(tensor, data_file.name, span)
        try:
            _replace(path, _model_bytes(skeleton, origin))
        except (OSError, NormvizError):
            data_file.unlink()  # nothing refers to it yet
            raise

    external = [tensor for tensor in tensors(skeleton) if is_external(tensor)]
    extents = [extent for tensor in external if (extent := origin.weights.extent(tensor))]
    spare = _spare_name(data)
    if path.exists() and data.exists():
        write(spare)
    write(data)
    spare.unlink(missing_ok=True)


def _data_bytes(extents: list[Extent], weights: Weights, spans: list[wire.Span]) -> Iterator[bytes]:
    """The contents of the data file. Appends the new place of each tensor to `spans`."""
    placed: dict[Extent, wire.Span] = {}
    end = 0
    for extent in extents:
        if extent not in placed:
            padding = -end % (_PAGE if extent.span.length >= _PAGE else 16)  # so that runtimes can map the file
            placed[extent] = wire.Span(end + padding, extent.span.length)
            end += padding + extent.span.length
            yield bytes(padding)
            yield from weights.chunks(extent)
        spans.append(placed[extent])


def _model_bytes(skeleton: onnx.ModelProto, origin: Model) -> Iterator[bytes]:
    pieces = wire.flesh_out(skeleton)
    if wire.size_of(pieces) > _PROTOBUF_LIMIT:
        raise NormvizError("The model would pass the 2 GB limit of one ONNX file. Export it with external data.")
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            assert origin.path, "only a file is skimmed"
            yield from origin.weights.chunks(Extent(origin.path, piece))


def _replace(path: Path, chunks: Iterable[bytes]) -> None:
    spare = _spare_name(path)
    with _removed_on_failure(spare):
        _write(spare, chunks, durable=path.exists())
        spare.replace(path)


def _write(path: Path, chunks: Iterable[bytes], *, durable: bool) -> None:
    with path.open("xb") as file:
        file.writelines(chunks)
        if durable:  # so that not even a power cut swaps an earlier file for an empty one
            file.flush()
            os.fsync(file.fileno())


def _spare_name(path: Path) -> Path:
    return path.with_name(f"{path.name[:40]}.{secrets.token_hex(4)}.part")


@contextmanager
def _removed_on_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        path.unlink(missing_ok=True)
        raise
