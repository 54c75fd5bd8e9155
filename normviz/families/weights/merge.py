"""A layer with the scalings on its two sides, and the one weight and bias that do the work of all three."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from normviz.families.weights.layer import Layer
from normviz.families.weights.scaling import Operation, Scaling, across
from normviz.files.weights import Array
from normviz.graph.index import Node


@dataclass(frozen=True, eq=False)
class Merge:
    """The function after(layer(before(x))). Either scaling may have no nodes."""

    before: Scaling
    layer: Layer
    after: Scaling

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes that the data passes through, in order."""
        return (*self.before.nodes, self.layer.node, *self.after.nodes)

    @property
    def operations(self) -> tuple[Operation, ...]:
        return (*self.before.operations, *self.after.operations)

    def weight_blocks(self) -> Iterator[Array]:
        """The new weight in float64, a few rows at a time and in the layout of the stored one."""
        factors = [side.scale if side.scales else None for side in (self.before, self.after)]
        return (self.layer.scaled(block, *factors) for block in self.layer.blocks())

    @cached_property
    def bias(self) -> Array | None:
        """The new bias in float64, or None if the layer needs none."""
        layer = self.layer
        if layer.bias is None and not (self.before.shift.any() or self.after.shift.any()):
            return None
        with np.errstate(all="ignore"):
            inner = layer.beside_bias(layer.gain * self._passed_shift()) + (0 if layer.bias is None else layer.bias)
            return np.asarray(inner * layer.beside_bias(self.after.scale) + layer.beside_bias(self.after.shift))

    def on(self, x: Array) -> Array | None:
        """What the old nodes give in float64, one after the other. It uses neither the new weight nor the new bias."""
        channels = self.layer.inputs
        for node in reversed(self.before.nodes):
            channels = across(node, channels, backwards=True)
        with np.errstate(all="ignore"):
            y = self.layer.on(self.before.on(x.astype(np.float64), channels))
        return None if y is None else self.after.on(y, self.layer.outputs)

    def _passed_shift(self) -> Array:
        """W·c: what the shift before the layer adds to each output channel."""
        shift, passed = self.before.shift, np.zeros(self.layer.outputs.size)
        for stored, rows, columns in self.layer.blocks() if shift.any() else ():
            values = stored.astype(np.float64)
            if self.layer.rows_are_outputs:
                passed[rows] += np.einsum("rck,c->r", values, shift[columns])
            else:
                passed[columns] += np.einsum("rck,r->c", values, shift[rows])
        return passed
