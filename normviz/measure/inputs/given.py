"""The user's own inputs, checked against the model and cast to its types."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from normviz.errors import NormvizError
from normviz.files.arrays import Direction, load_arrays, samples_in
from normviz.files.paths import user_path
from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, Fact, numpy_type
from normviz.graph.index import Scope
from normviz.graph.sizes import describe
from normviz.measure.options import Inputs, listed


def read_inputs(inputs: Inputs | None, main: Scope, values: Mapping[str, ArrayLike] = {}) -> list[dict[str, Array]]:
    """Load and check the user's inputs, and return one dict for each sample, or one empty dict if there are none.

    A scalar stays a scalar, whatever the input's shape. `values` replace the inputs of those names in every sample.
    """
    samples = []
    for given in ({**each, **values} for each in named_arrays(inputs, "input", main.required) or [{}]):
        if unknown := [name for name in given if name not in main.inputs]:
            names = ", ".join(map(repr, main.required))
            raise NormvizError(f"The model has no input {unknown[0]!r}. Its inputs: {names}.")
        samples.append({name: _checked(name, value, main.fact(name)) for name, value in given.items()})
    return samples


def named_arrays(given: Inputs | None, role: Direction, names: Sequence[str]) -> list[Mapping[str, ArrayLike]]:
    """Load the user's files or dicts as one dict for each sample. `names` are the model's inputs or outputs."""
    samples: list[Mapping[str, ArrayLike]] = []
    for each in listed(given):
        if isinstance(each, str | os.PathLike):
            samples += [load_arrays(path, role, names) for path in samples_in(user_path(each))]
        elif isinstance(each, Mapping):
            samples.append(each)
        else:
            argument = "inputs=" if role == "input" else "expected="
            raise NormvizError(f"{argument} takes a path, a dict with an array for any of {names}, or a list of such.")
    return samples


def _checked(name: str, value: ArrayLike, fact: Fact) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise NormvizError(f"The input '{name}' has rows of different lengths. Pad them to one.") from None
    shape = array.shape if fact.shape is None or not array.ndim else fact.shape
    if len(shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True)):
        raise NormvizError(f"The input '{name}' has the shape {list(array.shape)}; the model takes {describe(shape)}.")
    if fact.dtype == TensorProto.STRING:
        return array.astype(str)
    dtype = numpy_type(fact.dtype or TensorProto.FLOAT)
    if array.dtype == "V2" and fact.dtype == TensorProto.BFLOAT16:  # as an .npz file holds that type
        array = array.view(dtype)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    return _cast(name, array, dtype, is_float=fact.dtype in FLOATS or not fact.dtype)


def _cast(name: str, array: Array, dtype: np.dtype[np.generic], *, is_float: bool) -> Array:
    kinds = "biuf" if is_float or not array.ndim else "biu"
    if array.dtype.kind not in kinds and array.dtype != dtype:
        raise NormvizError(f"The input '{name}' is of {array.dtype}; the model takes {dtype}.")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    if is_float and array.size and np.isnan(array).all():
        raise NormvizError(f"The input '{name}' holds nothing but NaN.")
    if (lost := np.isfinite(array) & ~np.isfinite(cast) if is_float else cast != array).any():
        raise NormvizError(f"The input '{name}' holds {array[lost].flat[0]:g}, which does not fit the model's {dtype}.")
    return cast
