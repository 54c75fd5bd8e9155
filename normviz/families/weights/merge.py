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

    @property
    def separate_bias(self) -> Operation | None:
        """The Add right after a layer that has no bias of its own. It counts as the bias of that layer."""
        first = next(iter(self.after.operations), None)
        return first if first and first.node.op == "Add" and self.layer.bias is None else None

    def shifts(self, side: Scaling) -> bool:
        """Whether a scaling adds or subtracts anything other than the layer's separate bias."""
        return any(not each.scales and each is not self.separate_bias for each in side.operations)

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

    @cached_property
    def peaks(self) -> tuple[Array, Array]:
        """The new weight's largest magnitude in each input and each output channel. A side without a scale gets 0."""
        layer = self.layer
        of_rows, of_columns = (self.after, self.before) if layer.rows_are_outputs else (self.before, self.after)
        row_factors, column_factors = abs(of_rows.scale), abs(of_columns.scale)
        by_row, by_column = np.zeros(of_rows.size), np.zeros(of_columns.size)
        with np.errstate(all="ignore"):
            for values, rows, columns in layer.blocks():
                # A channel's own factor is applied to its peak alone, which saves a product for each stored number.
                sizes = abs(values)
                if of_rows.scales:
                    scaled = sizes * column_factors[columns, None] if of_columns.scales else sizes
                    by_row[rows] = scaled.reshape(len(scaled), -1).max(1)
                if of_columns.scales:
                    scaled = sizes * row_factors[rows, None, None] if of_rows.scales else sizes
                    by_column[columns] = np.maximum(by_column[columns], scaled.max(0).max(1))
            by_row, by_column = by_row * row_factors, by_column * column_factors
        return (by_column, by_row) if layer.rows_are_outputs else (by_row, by_column)

    def on(self, x: Array) -> Array | None:
        """The result of the old nodes on `x` in float64. It uses neither the new weight nor the new bias."""
        channels = self.layer.inputs
        for node in reversed(self.before.nodes):
            channels = across(node, channels, backwards=True)
        with np.errstate(all="ignore"):
            y = self.layer.on(self.before.on(x.astype(np.float64), channels))
        return None if y is None else self.after.on(y, self.layer.outputs)

    def _passed_shift(self) -> Array:
        """The product W·c, which is what the shift c before the layer adds to each output channel."""
        shift, passed = self.before.shift, np.zeros(self.layer.outputs.size)
        for stored, rows, columns in self.layer.blocks() if shift.any() else ():
            values = stored.astype(np.float64)
            if self.layer.rows_are_outputs:
                passed[rows] += np.einsum("rck,c->r", values, shift[columns])
            else:
                passed[columns] += np.einsum("rck,r->c", values, shift[rows])
        return passed
