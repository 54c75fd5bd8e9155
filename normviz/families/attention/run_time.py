"""Write the nodes that read sizes at run time, for kernels that do not broadcast where the chain did."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import onnx_graphsurgeon as gs

from normviz.graph.sizes import Shape, Size
from normviz.rewrite.builder import Builder


class Shaped(NamedTuple):
    """A tensor of a patch, with its shape."""

    tensor: gs.Tensor
    shape: Shape


class RunTimeSizes:
    """Adds nodes that give sizes as vectors of one element. Tensors of provably equal shapes share one Shape node."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._shapes: dict[Shape, gs.Tensor] = {}
        self._sizes: dict[Size, gs.Tensor] = {}

    def shape(self, x: Shaped) -> gs.Tensor:
        if x.shape not in self._shapes:
            self._shapes[x.shape] = self._builder.node("Shape", x.tensor)
        return self._shapes[x.shape]

    def size(self, x: Shaped, axis: int) -> gs.Tensor | int:
        if isinstance(size := x.shape[axis], int):
            return size
        if size not in self._sizes:
            self._sizes[size] = self._builder.node("Gather", self.shape(x), self._builder.sizes([axis]))
        return self._sizes[size]

    def common(self, *axes: tuple[Shaped, int]) -> gs.Tensor | int:
        """The size that results from broadcasting these axes together."""
        distinct = {x.shape[axis]: (x, axis) for x, axis in axes if x.shape[axis] != 1}
        if known := [size for size in distinct if isinstance(size, int)]:
            return known[0]
        node, one = self._builder.node, self._builder.sizes([1])
        sizes = [self.size(*each) for each in distinct.values()]
        return reduce(lambda a, b: node("Where", node("Equal", a, one), b, a), sizes) if sizes else 1

    def expanded(self, x: gs.Tensor, rank: int, sizes: Mapping[int, gs.Tensor | int]) -> gs.Tensor:
        """`x` broadcast to these sizes, which are given by axis."""
        if not sizes:
            return x
        entries, builder = [sizes.get(axis, 1) for axis in range(min(sizes), rank)], self._builder
        if all(isinstance(entry, int) for entry in entries):
            return builder.node("Expand", x, builder.sizes(entries))
        parts = (builder.sizes([entry]) if isinstance(entry, int) else entry for entry in entries)
        return builder.node("Expand", x, builder.node("Concat", *parts, axis=0))
