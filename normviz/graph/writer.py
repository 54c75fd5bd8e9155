"""Append nodes to a graph of a variant, a copy of the model that is altered for measuring, at any opset from 7 on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto

from normviz.graph.facts import numpy_type
from normviz.graph.index import Node


class Tensor(NamedTuple):
    """A tensor of the variant that is being written. Its type may be wider than the one that the model declares."""

    name: str
    dtype: int
    source: Node | None = None
    """The node of the original model that produces the tensor, if there is one."""


class Writer:
    """Appends nodes and constants to one graph, in the spelling that its opset needs.

    `names` yields unused names, and is shared with the writers of nested graphs.
    """

    def __init__(self, graph: onnx.GraphProto, opset: int, names: Iterator[str]) -> None:
        self.graph, self.opset, self.names = graph, opset, names
        self._shared: dict[tuple[object, ...], Tensor] = {}

    def node(self, op: str, *inputs: Tensor, dtype: int = 0, **attributes: Any) -> Tensor:
        """Append a node and return its output, whose type is `dtype` or else that of the first input."""
        name = next(self.names)
        self.graph.node.append(onnx.helper.make_node(op, [each.name for each in inputs], [name], **attributes))
        return Tensor(name, dtype or inputs[0].dtype)

    def shared(self, op: str, *inputs: Tensor, dtype: int = 0, **attributes: Any) -> Tensor:
        """Append a node as `node` does, unless this method has appended an equal one already, and return its output."""
        key = op, *inputs, *attributes.values()
        if key not in self._shared:
            self._shared[key] = self.node(op, *inputs, dtype=dtype, **attributes)
        return self._shared[key]

    def constant(self, value: ArrayLike, dtype: int) -> Tensor:
        array = np.asarray(value, numpy_type(dtype))
        key = dtype, array.shape, array.tobytes()
        if key not in self._shared:
            self._shared[key] = Tensor(next(self.names), dtype)
            self.graph.initializer.append(onnx.numpy_helper.from_array(array, self._shared[key].name))
        return self._shared[key]

    def cast(self, x: Tensor, dtype: int) -> Tensor:
        return self.shared("Cast", x, dtype=dtype, to=dtype) if x.dtype and dtype and x.dtype != dtype else x

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.node("Reshape", x, self.constant(shape, TensorProto.INT64))

    def reshape_like(self, x: Tensor, other: Tensor) -> Tensor:
        return self.node("Reshape", x, self.shared("Shape", other, dtype=TensorProto.INT64))

    def reduce(self, op: str, x: Tensor, axes: Sequence[int], keepdims: int = 1) -> Tensor:
        if self.opset < 18:
            return self.node(op, x, axes=axes, keepdims=keepdims)
        return self.node(op, x, self.constant(axes, TensorProto.INT64), keepdims=keepdims)

    def clip(self, x: Tensor, limit: float) -> Tensor:
        if self.opset < 11:
            return self.shared("Clip", x, min=-limit, max=limit)
        return self.shared("Clip", x, self.constant(-limit, x.dtype), self.constant(limit, x.dtype))
