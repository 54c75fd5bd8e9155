"""Find and read the bytes of tensors that were left on disk when the model was opened."""

import math
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from normviz.errors import NormvizError
from normviz.files.derived import CHUNK, DerivedWeight, bits_of, raw_size
from normviz.files.formats import require_fetched
from normviz.files.messages import copy_of
from normviz.files.wire import KEY_PREFIX, Span, inline_span, mark_inline, refill

Array = NDArray[Any]

INLINE_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")
"""The fields of a TensorProto in which it may hold its numbers itself."""

_DERIVED_KEY = f"{KEY_PREFIX}derived"
_BLOCK = 1 << 16
"""Roughly how many numbers a block of rows holds: few enough to stay in the CPU's cache, even in float64."""


class Extent(NamedTuple):
    """Where a tensor's bytes lie."""

    file: Path
    span: Span

    @property
    def length(self) -> int:
        return self.span.length


Content = Extent | DerivedWeight
"""Where the bytes of a tensor come from, if it does not hold them itself."""


class Weights:
    """The files that hold one model's weights, as they were when it was opened, and the weights derived from those."""

    def __init__(self, model: onnx.ModelProto, path: Path | None, folder: Path | None = None) -> None:
        """Find the model's data files. They lie beside its file `path`, or in `folder` if it has no file."""
        self._path, self._folder = path, path.parent if path else folder
        self._stamps = {path: _stamp(path)} if path else {}
        self._added: dict[str, Content] = {}
        """The weights that were derived or borrowed, by the keys that their tensors hold."""
        self._keys: dict[Extent, str] = {}
        self.missing: list[str] = []
        """The data files that the model names and that could not be found."""
        for tensor in filter(is_external, tensors(model)):
            self._register(tensor)

    @property
    def files(self) -> list[Path]:
        return list(self._stamps)

    @property
    def is_current(self) -> bool:
        """Whether opening the model again would find the same files."""
        has_arrived = self._folder and any(os.path.isfile(self._folder / name) for name in self.missing)  # noqa: PTH113
        return not has_arrived and all(map(self._is_unchanged, self._stamps))

    def require_all(self) -> None:
        """Raise an error if any data file is missing, or has changed since the model was opened."""
        if self.missing:
            fix = f"Put it in {self._path.parent}" if self._path else "Open the model by its path"
            raise NormvizError(f"The weights file '{self.missing[0]}' cannot be found. {fix}.")
        for file in self._stamps:
            self._require_unchanged(file)

    def derive(self, name: str, weight: DerivedWeight) -> onnx.TensorProto:
        """Register a derived weight, and return a tensor without data that stands for it.

        The tensor is valid in any skeleton that is saved or run with these `Weights`.
        """
        tensor = onnx.TensorProto(name=name, data_type=weight.dtype, dims=weight.shape)
        return self._add(tensor, secrets.token_hex(8), weight, is_apart=weight.is_external)  # a key that no file holds

    def borrow(self, owner: "Weights", tensor: onnx.TensorProto, name: str) -> onnx.TensorProto:
        """A copy of another model's tensor that is valid with these `Weights`. Bytes on disk stay where they are."""
        copy = copy_of(tensor)
        copy.name = name
        if not isinstance(extent := owner.content(tensor), Extent):
            owner.embed(copy)
            return copy
        self.depend_on(owner)
        copy.ClearField("external_data")
        return self._add(
            copy, self._keys.setdefault(extent, secrets.token_hex(8)), extent, is_apart=is_external(tensor)
        )

    def depend_on(self, other: "Weights") -> None:
        """Add another model's files to these, so that a save never overwrites them and a change to them is noticed."""
        self._stamps = other._stamps | self._stamps  # noqa: SLF001

    def _add(self, tensor: onnx.TensorProto, key: str, content: Content, *, is_apart: bool) -> onnx.TensorProto:
        """Make a tensor without data stand for `content`. With `is_apart`, it is saved in the data file."""
        self._added[key] = content
        tensor.external_data.add(key=_DERIVED_KEY, value=key)
        if is_apart:
            tensor.data_location = onnx.TensorProto.EXTERNAL
        else:
            mark_inline(tensor, Span(0, content.length))
        return tensor

    def content(self, tensor: onnx.TensorProto) -> Content | None:
        """Where the bytes of a tensor come from. It is None if the tensor holds its own, or if its file is missing."""
        if tensor.external_data and tensor.external_data[0].value in self._added:
            return self._added[tensor.external_data[0].value]
        if self._path and (span := inline_span(tensor)):
            return Extent(self._path, span)
        if not self._folder or not is_external(tensor):
            return None
        location, offset, length = _external_entries(tensor)
        file = self._folder / location
        if file not in self._stamps:
            return None
        return Extent(file, Span(offset, length or byte_size(tensor)))  # Runtimes ignore a length of 0.

    def is_missing(self, tensor: onnx.TensorProto) -> bool:
        return is_external(tensor) and self.content(tensor) is None

    def array(self, tensor: onnx.TensorProto) -> Array | None:
        """The tensor's values, or None if its file is missing."""
        if self.is_missing(tensor):
            return None
        if content := self._as_in_memory(tensor):
            return self._read(content, tensor.data_type).reshape(tensor.dims)
        whole = copy_of(tensor)
        self.embed(whole)
        return _inline_values(whole)

    def row_blocks(self, tensor: onnx.TensorProto) -> Iterator[Array]:
        """The tensor's values, some rows at a time, so that a large one is never in memory as a whole."""
        rows, *rest = tensor.dims
        step = max(_BLOCK // math.prod(rest), 1)
        if not isinstance(extent := self._as_in_memory(tensor), Extent):
            whole = self.array(tensor)
            yield from () if whole is None else np.split(whole, range(step, rows, step))
            return
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        for chunk in self._stored_chunks(extent, step * (extent.length // rows)):
            yield np.frombuffer(chunk, dtype).reshape(-1, *rest)

    def blocks(self, tensor: onnx.TensorProto) -> Iterator[Array]:
        """The tensor's values in order, in flat blocks of a bounded size. There are none if its file is missing."""
        if content := self._as_in_memory(tensor):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            yield from (np.frombuffer(chunk, dtype) for chunk in self.chunks(content))
        elif (whole := self.array(tensor)) is not None:
            yield whole.ravel()

    def embed(self, tensor: onnx.TensorProto) -> None:
        """Make `tensor` hold its own bytes."""
        if (content := self.content(tensor)) is None:
            return
        data = b"".join(self.chunks(content))
        if inline_span(tensor):
            refill(tensor, data)
        else:
            tensor.raw_data = data
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")

    def chunks(self, content: Content) -> Iterator[bytes]:
        return content.chunks() if isinstance(content, DerivedWeight) else self._stored_chunks(content, CHUNK)

    def _stored_chunks(self, extent: Extent, size: int) -> Iterator[bytes]:
        self._require_unchanged(extent.file)
        with extent.file.open("rb") as file:
            file.seek(extent.span.offset)
            for done in range(0, extent.length, size):
                if len(chunk := file.read(wanted := min(size, extent.length - done))) < wanted:
                    raise _changed(extent.file)
                yield chunk
        self._require_unchanged(extent.file)

    def _as_in_memory(self, tensor: onnx.TensorProto) -> Content | None:
        """The tensor's content if its bytes are laid out as in a NumPy array, and otherwise None.

        Types of fewer than 8 bits are packed, so their bytes are not.
        """
        content = self.content(tensor)
        return content if content and bits_of(tensor.data_type) >= 8 and content.length == byte_size(tensor) else None

    def _read(self, content: Content, dtype: int) -> Array:
        flat, done = np.empty(content.length, np.uint8), 0
        for chunk in self.chunks(content):
            flat[done : (done := done + len(chunk))] = np.frombuffer(chunk, np.uint8)
        return flat.view(onnx.helper.tensor_dtype_to_np_dtype(dtype))

    def _register(self, tensor: onnx.TensorProto) -> None:
        location = _external_entries(tensor)[0]
        file = self._folder / location if self._folder else None
        if file is None or not (file in self._stamps or os.path.isfile(file)):  # noqa: PTH113 (Path's can raise)
            if location not in self.missing:
                self.missing.append(location)
            return
        if file not in self._stamps:
            require_fetched(file)
            self._stamps[file] = _stamp(file)
        extent, size = self.content(tensor), self._stamps[file][0]
        if isinstance(extent, Extent) and not 0 <= extent.span.length <= size - extent.span.offset:
            raise NormvizError(
                f"The tensor '{tensor.name}' lies past the end of {file}, which has {size:,} bytes. "
                "The file is cut short or belongs to another model: copy it again."
            )

    def _is_unchanged(self, file: Path) -> bool:
        return file.is_file() and _stamp(file) == self._stamps[file]

    def _require_unchanged(self, file: Path) -> None:
        if not self._is_unchanged(file):
            raise _changed(file)


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _inline_values(tensor: onnx.TensorProto) -> Array:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise NormvizError(f"The tensor '{tensor.name}' is damaged: {error}. Export the model again.") from None


def inline_bytes(tensor: onnx.TensorProto) -> bytes:
    """The bytes of a tensor that holds its own data, as a data file would store them."""
    return tensor.raw_data or onnx.numpy_helper.from_array(_inline_values(tensor)).raw_data


def byte_size(tensor: onnx.TensorProto) -> int:
    return raw_size(tensor.dims, tensor.data_type)


def size_of(skeleton: onnx.ModelProto, weights: Weights) -> int:
    """The size in bytes that a model has with its weights, apart from any padding between those."""
    contents = {content for tensor in tensors(skeleton) if (content := weights.content(tensor))}
    return skeleton.ByteSize() + sum(content.length for content in contents)


def require_nameable(location: str, consequence: str) -> None:
    """Raise an error unless a file name is valid UTF-8. `consequence` tells the user why that matters.

    A file system takes any bytes as a name, but a model refers to its data in UTF-8.
    """
    try:
        location.encode()
    except UnicodeEncodeError:
        raise NormvizError(f"The name {location} is not UTF-8, so {consequence}. Choose another.") from None


def point_at(tensor: onnx.TensorProto, location: str, span: Span) -> None:
    """Make `tensor` refer to bytes in another file."""
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.ClearField("external_data")
    for key, value in (("location", location), ("offset", span.offset), ("length", span.length)):
        tensor.external_data.add(key=key, value=str(value))


def tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor of the model: initializers and attributes, in nested graphs and functions too."""
    yield from _graph_tensors(model.graph)
    for training in model.training_info:
        yield from (*_graph_tensors(training.initialization), *_graph_tensors(training.algorithm))
    for function in model.functions:
        yield from attribute_tensors(function.attribute_proto)
        for node in function.node:
            yield from attribute_tensors(node.attribute)


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from attribute_tensors(node.attribute)


def attribute_tensors(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("g"):
            yield from _graph_tensors(attribute.g)
        elif attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        yield from attribute.tensors
        for graph in attribute.graphs:
            yield from _graph_tensors(graph)


def _external_entries(tensor: onnx.TensorProto) -> tuple[str, int, int | None]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset, length = entries.get("location", ""), entries.get("offset", "0"), entries.get("length")
    # A model must not make us copy an arbitrary file of this machine into the saved result.
    readings = PurePosixPath(location), PureWindowsPath(location)
    if not location or "\0" in location or any(path.anchor or ".." in path.parts for path in readings):
        raise NormvizError(
            f"The tensor '{tensor.name}' keeps its data at '{location}', which is outside the model's folder. "
            "Save the model with its data file beside it."
        )
    if not all(re.fullmatch("[0-9]{1,19}", count) for count in (offset, length or "0")):
        raise NormvizError(f"The tensor '{tensor.name}' has an offset or length that is not a count of bytes.")
    return location, int(offset), int(length) if length else None


def _changed(file: Path) -> NormvizError:
    return NormvizError(f"{file} has changed on disk since it was opened. Open the model again.")


def _stamp(file: os.PathLike[str]) -> tuple[int, int]:
    status = Path(file).stat()
    return status.st_size, status.st_mtime_ns
