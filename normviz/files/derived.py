"""Weights that are computed from stored ones, and only while the model is saved or run."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from normviz.errors import NormvizError

CHUNK = 1 << 18
"""How many bytes of a weight are handled at a time: few enough to stay in the CPU's cache until they are written."""


@dataclass(frozen=True)
class DerivedWeight:
    """A new weight whose values are never kept, so that changing all the weights of a model takes little memory."""

    dtype: int
    shape: tuple[int, ...]
    blocks: Callable[[], Iterable[NDArray[Any]]]
    """A function that yields the elements in order, in blocks. It should use float64, as they are rounded later."""
    is_external: bool
    """Whether the weight is saved in the data file, as it should be if the weight that it comes from was."""

    @property
    def length(self) -> int:
        """The size of the weight in bytes."""
        return raw_size(self.shape, self.dtype)

    def chunks(self) -> Iterator[bytes]:
        """The weight's bytes as a file stores them, a chunk at a time."""
        for block in self.blocks():
            values = rounded(block, self.dtype)
            if values.dtype != block.dtype and not np.isfinite(values).all():
                _require_no_overflow(block, values)
            if bits_of(self.dtype) < 8:  # Such elements share bytes, so only the last block may end within one.
                values = np.frombuffer(onnx.numpy_helper.from_array(values).raw_data, np.uint8)
            flat = values.reshape(-1).view(np.uint8)
            yield from (flat[start : start + CHUNK].tobytes() for start in range(0, flat.size, CHUNK))


@cache
def bits_of(dtype: int) -> int:
    """How many bits one element of an ONNX type takes as raw data. It is 0 for strings and unknown types."""
    if dtype == onnx.TensorProto.STRING or dtype not in onnx.helper.get_all_tensor_dtypes():
        return 0
    eight_elements = np.zeros(8, onnx.helper.tensor_dtype_to_np_dtype(dtype))
    return len(onnx.numpy_helper.from_array(eight_elements).raw_data)


def raw_size(shape: Iterable[int], dtype: int) -> int:
    """The number of bytes that a tensor takes as raw data, in which types of fewer than 8 bits are packed."""
    return (math.prod(shape) * bits_of(dtype) + 7) // 8


def rounded(values: NDArray[Any], dtype: int) -> NDArray[Any]:
    """The values, rounded once to the nearest numbers of an ONNX type. Those too large for it become infinite."""
    wanted = onnx.helper.tensor_dtype_to_np_dtype(dtype)
    with np.errstate(over="ignore", under="ignore"):
        if wanted == ml_dtypes.bfloat16 and values.dtype == np.float64:
            values = _rounded_to_odd(values)
        return np.ascontiguousarray(values, wanted)


def _require_no_overflow(exact: NDArray[Any], values: NDArray[Any]) -> None:
    if (lost := exact[np.isfinite(exact) & ~np.isfinite(values)]).size:
        raise NormvizError(
            f"A new weight would hold {lost[0]:.3g}, which is too large for {values.dtype}. "
            "Reject the fold that makes it."
        )


def _rounded_to_odd(values: NDArray[Any]) -> NDArray[Any]:
    """The values in float32, with an odd last bit where they are inexact, so that rounding again meets no false tie.

    The cast to bfloat16 goes by way of float32, and would otherwise round twice.
    """
    near = values.astype(np.float32)
    is_even_and_inexact = (near.view(np.uint32) % 2 == 0) & (near != values)
    return np.where(is_even_and_inexact, np.nextafter(near, np.where(values > near, np.inf, -np.inf).astype("f")), near)
