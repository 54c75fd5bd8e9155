"""Save a model with its weights, or a text, without overwriting any file that is in use."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import onnx

from normviz.errors import NormvizError
from normviz.files import wire
from normviz.files.paths import PathLike, user_path, writing_to
from normviz.files.replace import replace_file, replace_pair
from normviz.files.source import Model
from normviz.files.weights import Content, Weights, is_external, point_at, require_nameable, tensors

_PAGE = 4096
"""The size of a memory page. A weight at least this large starts on a page, so that runtimes can map it."""


def save(skeleton: onnx.ModelProto, origin: Model, destination: PathLike, kept: Collection[Path]) -> Path:
    """Save a skeleton that was derived from `origin`, with its weights, and return the model's path.

    The skeleton is altered, and cannot be used afterwards. The files in `kept` are never overwritten.
    """
    path, *data = files_for(skeleton, origin, destination, kept)
    origin.weights.require_all()
    with writing_to(path):
        if data:
            _save_pair(skeleton, origin, path, *data)
        else:
            replace_file(path, _model_bytes(skeleton, origin))
    return path


def files_for(skeleton: onnx.ModelProto, origin: Model, destination: PathLike, kept: Collection[Path]) -> list[Path]:
    """The files that `save` would write. Inline weights stay inline, and external ones go to `<destination>.data`."""
    path = require_writable(destination, origin, kept)
    if not any(map(is_external, tensors(skeleton))):
        return [path]
    data = require_writable(f"{path.resolve() if path.is_symlink() else path}.data", origin, kept)
    require_nameable(data.name, "a model cannot refer to it")
    beside_link = path.with_name(data.name)
    if beside_link.exists() and beside_link.resolve() != data.resolve():
        raise NormvizError(
            f"{path} is a link, and a runtime would take the weights from {beside_link} instead of {data}. "
            "Move that file away, or save under another name."
        )
    return [path, data]


def save_text(text: str, origin: Model, destination: PathLike, kept: Collection[Path]) -> Path:
    """Write a report or a decisions file atomically, and never over a model or a file in `kept`."""
    path = require_writable(destination, origin, kept, is_text=True)
    with writing_to(path):
        replace_file(path, [text.encode(errors="replace")])
    return path


def require_writable(destination: PathLike, origin: Model, kept: Collection[Path], *, is_text: bool = False) -> Path:
    """The path of `destination`. Raises an error if that is no ordinary file, or is a file that is still in use."""
    file = user_path(destination)
    with writing_to(file):
        if is_text and file.suffix.lower() == ".onnx":
            raise NormvizError(f"{file} is the name of a model. End a report in .html, and decisions in .json.")
        if file.is_dir() or os.fspath(destination).endswith(("/", os.sep)):
            raise NormvizError(f"{file} is a folder. Give the name of a file in it.")
        if not file.parent.is_dir():
            raise NormvizError(f"The folder {file.parent} does not exist. Create it, or save elsewhere.")
        if file.exists() and not file.is_file():
            raise NormvizError(f"{file} is not an ordinary file. Save under another name.")
        if _is_among(file, origin.weights.files):
            raise NormvizError(f"{file} belongs to an original model that is still in use. Save under another name.")
        if _is_among(file, kept):
            raise NormvizError(f"{file} holds your decisions, inputs or rules. Save under another name.")
    return file


def _is_among(file: Path, others: Collection[Path]) -> bool:
    return file.exists() and any(other.exists() and file.samefile(other) for other in others)


def _save_pair(skeleton: onnx.ModelProto, origin: Model, path: Path, data: Path) -> None:
    external = filter(is_external, tensors(skeleton))
    contents = [(tensor, content) for tensor in external if (content := origin.weights.content(tensor))]
    places = _places([content for _, content in contents])

    def model_bytes(data_name: str) -> Iterator[bytes]:
        for tensor, content in contents:
            point_at(tensor, data_name, places[content])
        return _model_bytes(skeleton, origin)

    replace_pair(path.resolve(), data, _data_bytes(places, origin.weights), model_bytes)
    # Runtimes look for the data beside the name that they are given, which may be a link in another folder.
    if not (beside_link := path.with_name(data.name)).exists():
        beside_link.symlink_to(os.path.relpath(data, path.parent.resolve()))


def _places(contents: list[Content]) -> dict[Content, wire.Span]:
    """Where the bytes of each weight go in the new data file."""
    places, end = {}, 0
    for content in dict.fromkeys(contents):
        end += -end % (_PAGE if content.length >= _PAGE else 16)
        places[content] = wire.Span(end, content.length)
        end += content.length
    return places


def _data_bytes(places: dict[Content, wire.Span], weights: Weights) -> Iterator[bytes]:
    end = 0
    for content, place in places.items():
        yield bytes(place.offset - end)
        yield from weights.chunks(content)
        end = place.offset + place.length


def _model_bytes(skeleton: onnx.ModelProto, origin: Model) -> Iterator[bytes]:
    pieces = wire.flesh_out(skeleton)
    if wire.size_of(pieces) > wire.PROTOBUF_LIMIT:
        raise NormvizError("The model would pass the 2 GB limit of one ONNX file. Export it with external data.")
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            content = origin.weights.content(piece.tensor)
            assert content, "a tensor without data is either stored in a file or derived"
            yield from origin.weights.chunks(content)
