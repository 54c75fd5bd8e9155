"""Inputs for a whole model: the user's own, and seeded ones that the model accepts for the rest."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto

from normviz.errors import NormvizError
from normviz.files.paths import user_path
from normviz.files.weights import Array
from normviz.graph.constant_folding import CASTS, RESHAPES
from normviz.graph.facts import FLOATS, numpy_type
from normviz.graph.index import Scope
from normviz.graph.sizes import describe
from normviz.measure.runtime import RunError

Inputs = Mapping[str, ArrayLike] | str | os.PathLike[str]

MAX_ELEMENTS = 1 << 28
"""The largest input that is filled at random."""

_SIZES = ((1, 16), (1, 32), (1, 64), (2, 16), (1, 224), (1, 256), (1, 1))
"""Tried in turn: a size for the batch, and one for the other dynamic axes."""


def read_inputs(inputs: Inputs | None, main: Scope) -> dict[str, Array]:
    """The user's arrays, checked against the model and cast to its types."""
    given = {} if inputs is None else _load(user_path(inputs)) if isinstance(inputs, str | os.PathLike) else inputs
    if not isinstance(given, Mapping):
        raise NormvizError(f"inputs= takes an .npz path, or a dict with an array for any of {_required(main)}.")
    arrays = {}
    for name, value in given.items():
        if name not in main.inputs:
            raise NormvizError(f"The model has no input {name!r}. Its inputs: {', '.join(map(repr, _required(main)))}.")
        array, fact = np.asarray(value), main.fact(name)
        shape = array.shape if fact.shape is None else fact.shape
        if len(shape) != array.ndim or any(
            isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True)
        ):
            raise NormvizError(
                f"The input '{name}' has the shape {list(array.shape)}; the model takes {describe(shape)}."
            )
        dtype = np.dtype(str) if fact.dtype == TensorProto.STRING else numpy_type(fact.dtype or TensorProto.FLOAT)
        if not np.can_cast(array.dtype, dtype, "same_kind") and {array.dtype.kind, dtype.kind} - {"i", "u"}:
            raise NormvizError(f"The input '{name}' is of {array.dtype}; the model takes {dtype}.")
        arrays[name] = array.astype(dtype)
    return arrays


def random_inputs(main: Scope, given: Mapping[str, Array], seed: int) -> Iterator[dict[str, Array]]:
    """Full sets of inputs, with one size after another for the dynamic axes that `given` leaves open."""
    tried: list[dict[str, tuple[int, ...]]] = []
    for batch, size in _SIZES:
        shapes = _missing_shapes(main, given, batch, size)
        too_large = next((name for name, shape in shapes.items() if math.prod(shape) > MAX_ELEMENTS), None)
        if too_large and not tried:
            raise RunError(f"The input '{too_large}' {list(shapes[too_large])} is too large to make up. Supply it.")
        if not too_large and shapes not in tried:
            tried.append(shapes)
            rng = np.random.default_rng(seed)
            yield {**given, **{name: _random(main, name, shape, rng) for name, shape in shapes.items()}}


def _missing_shapes(main: Scope, given: Mapping[str, Array], batch: int, size: int) -> dict[str, tuple[int, ...]]:
    """Equal names of axes prove nothing, but they are the best guess at what the model expects."""
    chosen = {key: n for name in given for key, n in zip(_axis_names(main, name), given[name].shape, strict=False)}
    shapes = {}
    for name in _required(main):
        if name in given:
            continue
        fact = main.fact(name)
        if fact.shape is None or not (fact.dtype in FLOATS or 0 < fact.dtype <= TensorProto.UINT64):
            raise RunError(f"The model does not say what its input '{name}' is. Supply it with inputs=.")
        shapes[name] = tuple(
            n if isinstance(n, int) else chosen.setdefault(key, size if axis else batch)
            for axis, (n, key) in enumerate(zip(fact.shape, _axis_names(main, name), strict=True))
        )
    return shapes


def _axis_names(main: Scope, name: str) -> list[str]:
    """An axis without a name gets one of its own."""
    assert isinstance(main.proto, onnx.GraphProto)
    declared = main.proto.input[main.inputs.index(name)].type.tensor_type.shape.dim
    names = [dim.dim_param for dim in declared] or [""] * (main.fact(name).rank or 0)
    return [key or f"{name}:{axis}" for axis, key in enumerate(names)]


def described(name: str, array: Array, given: Mapping[str, Array], seed: int) -> str:
    if name in given:
        values = "yours"
    elif array.dtype.kind == "U" or not array.size:
        values = "generated"
    elif array.min() == array.max():
        values = f"all {array.flat[0]:g}" if array.dtype != bool else "all true"
    else:
        values = f"{'normal' if array.dtype.kind == 'f' else f'{array.min()} to {array.max()}'}, seed {seed}"
    return f"{array.dtype.name} {list(array.shape)}, {values}"


def _required(main: Scope) -> list[str]:
    return [name for name in main.inputs if name not in main.initializers]


def _load(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            if not stored.files:
                raise ValueError("it holds no array")
            return dict(stored)
    except Exception as error:  # zipfile, zlib and NumPy's header parser each raise their own
        cause = getattr(error, "strerror", None) or "it is damaged, or is not an .npz file of named arrays"
        raise NormvizError(
            f"Cannot read inputs from {path}: {cause}. Write it with numpy.savez(path, x=...)."
        ) from None


def _random(main: Scope, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    dtype = numpy_type(main.fact(name).dtype)
    if dtype.kind == "O":
        return np.full(shape, "text")
    if dtype.kind == "b" or ("mask" in name.lower() and (dtype.kind != "f" or "attention" in name.lower())):
        return np.ones(shape, dtype)
    if main.fact(name).dtype in FLOATS:
        return rng.standard_normal(shape).astype(dtype)
    if "position" in name.lower() and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape).astype(dtype)
    if rows := _table_rows(main, name):
        return rng.integers(0, min(rows, np.iinfo(dtype).max), shape).astype(dtype)
    return rng.integers(0, 256, shape).astype(dtype) if dtype == np.uint8 else np.ones(shape, dtype)


def _table_rows(main: Scope, name: str) -> int | None:
    """The length of the shortest table that the tensor indexes, if it is a tensor of ids."""
    names, lengths = [name], []
    for current in names:
        for reader in main.readers.get(current, ()):
            if reader.op in RESHAPES | CASTS and reader.input(0) == current:
                names.append(reader.output)
            elif reader.op == "Gather" and reader.input(1) == current and (table := reader.fact(0).shape):
                lengths.append(table[reader.attribute("axis", 0) % len(table)])
    return min((length for length in lengths if isinstance(length, int)), default=None)
