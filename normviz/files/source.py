"""Open a model from a path, bytes, a ModelProto or an onnx-graphsurgeon Graph."""

import hashlib
import itertools
import mmap
import os
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_graphsurgeon as gs
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from normviz.errors import NormvizError
from normviz.files import wire
from normviz.files.damage import blaming
from normviz.files.formats import FETCH, HEAD, Format, format_of
from normviz.files.messages import copy_of
from normviz.files.paths import user_path
from normviz.files.spill import is_too_large, spill
from normviz.files.weights import Weights

Source: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | gs.Graph

_MAX_TEXT = 256 << 20
"""The size in bytes of the largest file that is tried as a model in a text format."""
_MAX_BRACKETS = 100
"""The deepest nesting of brackets in a text model. The parsers recurse, and would crash on far more."""
_ADVICE = {
    Format.LFS_POINTER: FETCH,
    Format.MARKUP: "Download the model itself, not the page that shows it",
    Format.ZIP: "Unpack it, or export it with torch.onnx.export",
    Format.GZIP: "Unpack it",
    Format.PICKLE: "Export it with torch.onnx.export",
    Format.ORT: "Open the .onnx file that it was made from",
    Format.SAFETENSORS: "It has weights but no graph. Export the model to ONNX",
    Format.HDF5: "Export the model to ONNX",
}


@dataclass(frozen=True)
class Model:
    """A model whose large weights stay on disk. Nothing ever changes `proto`."""

    proto: onnx.ModelProto
    weights: Weights
    path: Path | None

    @property
    def name(self) -> str:
        return os.fsencode(self.path.name).decode(errors="replace") if self.path else self.proto.graph.name or "model"

    @cached_property
    def digest(self) -> str:
        """A digest of the model with its weights. The first call reads all its files."""
        self.weights.require_all()
        whole = hashlib.sha256(b"" if self.path else self.proto.SerializeToString())
        for path in self.weights.files:
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()


def open_model(source: Source) -> Model:
    path = None
    if isinstance(source, str | os.PathLike):
        path = user_path(source)
        proto = _skim_file(path)
    elif isinstance(source, bytes | bytearray | memoryview):
        proto = _parse(bytes(source), "The data")
    elif isinstance(source, onnx.ModelProto):
        proto = copy_of(source)
    elif isinstance(source, gs.Graph):
        proto = gs.export_onnx(source, do_type_check=False)
        # Without a version of its own, onnx would pick its newest, which runtimes may not load yet.
        if getattr(source, "ir_version", None) is None:
            proto.ir_version = max(onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True), 8)
    else:
        raise NormvizError(
            f"A model is a path, bytes, an onnx.ModelProto or an onnx_graphsurgeon.Graph, not {type(source).__name__}."
        )
    if not proto.HasField("graph") or not proto.opset_import:
        raise NormvizError(f"{path or 'The model'} has no graph or no opset: it is cut short, or not an ONNX model.")
    with blaming(proto):
        proto, weights = spill(proto) if path is None and is_too_large(proto) else (proto, Weights(proto, path))
    return Model(proto, weights, path)


def _skim_file(path: Path) -> onnx.ModelProto:
    try:
        if path.is_dir():
            raise NormvizError(f"{path} is a folder. Name the .onnx file in it.")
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
    if found := format_of(data[:HEAD]):
        if parsed := _parse_text(data):  # ONNX's own syntax begins with "<" too
            return parsed
        raise NormvizError(f"{subject} is {found}. {_ADVICE.get(found, 'Give an ONNX model')}.")
    try:
        return onnx.ModelProto.FromString(data) if isinstance(data, bytes) else wire.skim(data)
    except DecodeError as error:
        if parsed := _parse_text(data):
            return parsed
        raise NormvizError(
            f"{subject} is cut short or is not an ONNX model ({error}). Export or download it again."
        ) from None


def _parse_text(data: bytes | mmap.mmap) -> onnx.ModelProto | None:
    """Parse a model in ONNX's text syntax, protobuf text or JSON, whatever the file is called, or return None."""
    if len(data) > _MAX_TEXT or not re.search(rb"ir_?[vV]ersion|opset_?[iI]mport", data[:4096]):
        return None
    depths = itertools.accumulate(1 if found[0] in b"{(" else -1 for found in re.finditer(rb"[{}()]", data))
    if max(depths, default=0) > _MAX_BRACKETS:
        return None
    for form in ("onnxtxt", "textproto", "json"):
        try:
            with warnings.catch_warnings(action="ignore"):
                return onnx.load_model_from_string(data[:].decode("utf-8-sig"), form)
        except (ValueError, RuntimeError, onnx.parser.ParseError, text_format.Error, json_format.Error):
            continue
    return None
