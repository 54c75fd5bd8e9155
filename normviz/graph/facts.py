"""What is known about a tensor before the model runs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from normviz.files.weights import Array, Weights
from normviz.graph.sizes import Shape, Size, Symbolic, fresh, static

MAX_CONSTANT = 1 << 16
"""Tensors of more elements are never read or computed; a fold refers to them by name."""

_MAX_RANK = 32
_NOT_REAL = {TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128}

FLOATS: dict[int, int] = {
    TensorProto.FLOAT16: 16,
    TensorProto.BFLOAT16: 16,
    TensorProto.FLOAT: 32,
    TensorProto.DOUBLE: 64,
}
"""The float types that normviz computes with, and their widths in bits. The float8 types are not among them."""

ROUNDING: dict[int, float] = {
    TensorProto.FLOAT16: 2**-11,
    TensorProto.BFLOAT16: 2**-8,
    TensorProto.FLOAT: 2**-24,
    TensorProto.DOUBLE: 2**-53,
}
"""For each float type, the largest relative error of rounding a number to it, within its normal range."""

INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
"""The types in which ONNX's ops take indices and sizes."""

LEAST_NORMAL_FLOAT16 = 2**-14
"""The least magnitude that float16 holds with all its digits."""
MAX_FLOAT16 = 65504.0
OVERFLOWS_FLOAT16 = 65520.0
"""The smallest magnitude that rounds to infinity in float16."""

ShapeElement = Size | None
"""An element of a computed shape. None stands for any number, and a difference of sizes need not be positive."""


@dataclass(frozen=True, eq=False)
class Fact:
    """What is known of one tensor's type, shape and value. It holds for every non-empty input that the model allows."""

    dtype: int = TensorProto.UNDEFINED
    shape: Shape | None = None
    """The tensor's shape, or None if even its rank is unknown."""
    constant: bool = False
    """Whether the tensor is stored or was constant-folded, even if it is too large to read."""
    from_weights: bool = False
    """Whether the tensor is computed from constants alone, by nodes that constant folding does not evaluate."""
    fill: float | Symbolic | None = None
    """The value that every element has, even if the shape is unknown: a number, or a symbolic count of elements."""
    container: onnx.TypeProto | None = None
    """The type of a sequence, map or optional."""
    read: Callable[[], Array | None] = field(default=lambda: None, repr=False)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def declaration(self, name: str) -> onnx.ValueInfoProto:
        """A ValueInfoProto that declares the tensor as a graph's input or output. Symbolic sizes are left open."""
        dims = None if self.shape is None else [size if isinstance(size, int) else None for size in self.shape]
        return onnx.helper.make_tensor_value_info(name, self.dtype, dims)

    def declaration_like(self, name: str, array: Array) -> onnx.ValueInfoProto:
        """A ValueInfoProto for the tensor, in which an unknown type or rank is taken from `array`, a value it had.

        Dynamic sizes keep their names, since a runtime fuses some nodes only where it sees equal shapes.
        """
        known = self.shape if self.shape is not None and len(self.shape) == array.ndim else ("?",) * array.ndim
        dims = [
            n if size == n else None if "?" in str(size) else str(size)
            for size, n in zip(known, array.shape, strict=True)
        ]
        dtype = self.dtype or onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(name, dtype, dims)

    @property
    def value(self) -> Array | None:
        """The tensor's elements, or None if they are not known.

        If they depend on run-time sizes, the array has dtype object and holds `ShapeElement`s.
        """
        return self.read()

    @property
    def numbers(self) -> Array | None:
        """The tensor's elements if all of them are known numbers, and otherwise None."""
        value = self.value
        return None if value is None or value.dtype == object else value

    @property
    def entries(self) -> list[ShapeElement] | None:
        """The elements of an integer tensor, such as a shape, with None for each that is not known.

        The result itself is None for a float tensor, and if not even the number of elements is known.
        """
        if self.dtype in FLOATS:
            return None
        if (value := self.value) is not None:
            return list(value.ravel().tolist())
        length = static(self.shape)
        return [None] * length[0] if length and len(length) == 1 and length[0] <= _MAX_RANK else None

    @property
    def ints(self) -> list[int] | None:
        numbers = self.numbers
        return None if numbers is None else [int(number) for number in numbers.ravel()]

    @property
    def uniform(self) -> float | None:
        """The value that all elements share, or None if they differ or are not known."""
        numbers = self.numbers
        if numbers is None or not numbers.size:
            return None if isinstance(self.fill, Symbolic) else self.fill
        return float(numbers.flat[0]) if numbers.size == 1 or (numbers == numbers.flat[0]).all() else None

    @property
    def is_data(self) -> bool:
        """Whether the tensor can depend on the values of the model's inputs, and not just on their shapes."""
        return not self.constant and self.fill is None and self.value is None

    @property
    def is_fixed(self) -> bool:
        """Whether the tensor is the same in every run, although its value need not be known."""
        return self.constant or self.from_weights

    def without_value(self) -> "Fact":
        return Fact(self.dtype, self.shape, container=self.container)


UNKNOWN = Fact()


def of_array(value: Array, dtype: int) -> Fact:
    """The fact of a computed value. An object array that holds only numbers becomes a plain one."""
    if value.dtype == object and not any(entry is None or isinstance(entry, Symbolic) for entry in value.flat):
        value = value.astype(numpy_type(dtype))
    return Fact(dtype, value.shape, constant=value.dtype != object, read=lambda: value)


def of_entries(entries: Iterable[ShapeElement], shape: tuple[int, ...] = (-1,)) -> Fact:
    return of_array(np.array(list(entries), dtype=object).reshape(shape), TensorProto.INT64)


def of_tensor(tensor: TensorProto, weights: Weights) -> Fact:
    readable = math.prod(tensor.dims) <= MAX_CONSTANT and tensor.data_type not in _NOT_REAL
    read = cache(lambda: weights.array(tensor) if readable else None)
    return Fact(tensor.data_type, tuple(tensor.dims), constant=True, read=read)


def of_type(declared: onnx.TypeProto, size_named: Callable[[str, int], Size]) -> Fact:
    """The fact that a TypeProto states. `size_named(dim_param, axis)` gives the size of each dynamic axis."""
    if not declared.HasField("tensor_type"):
        return Fact(container=declared) if declared.WhichOneof("value") else UNKNOWN
    tensor = declared.tensor_type
    if not tensor.HasField("shape"):
        return Fact(tensor.elem_type)
    shape = tuple(
        dim.dim_value if dim.dim_value > 0 else size_named(str(dim.dim_param), axis)
        for axis, dim in enumerate(tensor.shape.dim)
    )
    return Fact(tensor.elem_type, shape)


def of_declaration(declared: onnx.ValueInfoProto) -> Fact:
    """The fact that a ValueInfoProto states.

    Each dynamic axis gets an unknown size of its own, since no runtime checks that equal names mean equal sizes.
    """
    if not declared.type.HasField("tensor_type"):
        return UNKNOWN
    return of_type(declared.type, lambda name, axis: fresh(name or f"{declared.name}.shape[{axis}]", least=1))


def either(a: Fact, b: Fact) -> Fact:
    """The fact that holds for a tensor which may be either `a` or `b`, such as an output of an If."""
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Fact(a.dtype or b.dtype)
    return Fact(a.dtype or b.dtype, tuple(m if m == n else fresh() for m, n in zip(a.shape, b.shape, strict=True)))


def widened(dtype: int) -> int:
    """Float32 for a 16-bit float, and any other type as it is."""
    return TensorProto.FLOAT if FLOATS.get(dtype) == 16 else dtype


def numpy_type(dtype: int) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(dtype)


def type_name(dtype: int) -> str:
    return numpy_type(dtype).name if dtype in onnx.helper.get_all_tensor_dtypes() else "an unknown type"
