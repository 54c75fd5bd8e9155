"""The forms of a rotary embedding: ONNX's RotaryEmbedding, and ONNX Runtime's own op of that name."""

import math
from abc import abstractmethod

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.families.attention.moves import moved, moves
from normviz.families.attention.rotary.elements import tail_of
from normviz.families.attention.rotary.finding import ROTARY_EMBEDDING, Rotary, Table
from normviz.families.attention.run_time import RunTimeSizes, Shaped
from normviz.families.cuda_form import CudaForm
from normviz.graph.emptiness import possibly_zero
from normviz.graph.layout import Factor
from normviz.graph.sizes import absorbs, split
from normviz.rewrite.builder import Builder
from normviz.rewrite.form import Form
from normviz.rewrite.reasons import of_empty_input
from normviz.rewrite.refusal import Refusal

VENDOR_ROTARY_EMBEDDING = f"com.microsoft::{ROTARY_EMBEDDING}"


class _RotaryForm(Form):
    """The base of the two forms. Their ops take the heads on axis 1 or side by side, and one table column per pair."""

    finding: Rotary
    finding_type = Rotary

    @property
    def summary(self) -> str:
        return ROTARY_EMBEDDING

    @abstractmethod
    def operands(self, builder: Builder, sizes: RunTimeSizes, x: Shaped, tables: list[Shaped]) -> list[gs.Tensor]:
        """The op's inputs after the data. Each table has the shape [batch or 1, tokens or 1, pairs]."""

    def write(self, builder: Builder) -> None:
        finding, turn, sizes = self.finding, self.finding.turn, RunTimeSizes(builder)
        tables = [self._table(builder, each) for each in (turn.cos, turn.sin)]
        x = Shaped(builder.outer(finding.x), finding.shape)
        axes = {0: 0, finding.token_axis: 1}
        larger = {
            axis: sizes.common((x, axis), *((table, own) for table in tables))
            for axis, own in axes.items()
            if not all(absorbs(x.shape[axis], table.shape[own]) for table in tables)
        }
        x = Shaped(sizes.expanded(x.tensor, len(x.shape), larger), finding.end.result.shape or ())
        heads = 1 if turn.head_axis is None else split(x.shape[turn.head_axis])[0]
        attributes = {"interleaved": 1} if turn.is_interleaved else {}
        attributes |= {"num_heads": heads} if turn.head_axis != 1 or finding.turned < finding.head_size else {}
        attributes |= {"rotary_embedding_dim": finding.turned} if finding.turned < finding.head_size else {}
        data = builder.reshape(x.tensor, (0, 0, heads * finding.head_size)) if turn.head_axis == 2 else x.tensor
        y = builder.node(self.op, data, *self.operands(builder, sizes, x, tables), **attributes)
        builder.output(builder.reshape(y, (0, 0, heads, finding.head_size)) if turn.head_axis == 2 else y)

    def _table(self, builder: Builder, table: Table) -> Shaped:
        scope, count = self.finding.scope, len(table.columns)
        shape, width = scope.fact(table.name).shape or (), math.prod(tail_of(scope, table.name, table.rank))
        layout = tuple(() if size == 1 else (Factor(axis, 0, size),) for axis, size in enumerate(shape))
        lead = [axis for axis in layout[: len(layout) - table.rank] if axis]
        batch, tokens = (() if size == 1 else lead.pop(0) for size in (table.batch, table.tokens))
        columns = tuple(factor for axis in layout[len(layout) - table.rank :] for factor in axis)
        y = moved(builder, builder.outer(table.name), moves(layout, (batch, tokens, columns)))
        if table.columns == tuple(range(count)) and count < width:
            y = builder.node("Slice", y, *(builder.sizes([each]) for each in (0, count, 2)))
        elif table.columns != tuple(range(width)):
            y = builder.node("Gather", y, builder.sizes(table.columns), axis=2)
        return Shaped(builder.node("Neg", y) if table.is_negated else y, (table.batch, table.tokens, count))

    def _filled(self, sizes: RunTimeSizes, x: Shaped, table: Shaped, axes: tuple[int, ...]) -> gs.Tensor:
        """The table, expanded to the data's sizes along `axes`, in which 0 is the batch and 1 is the tokens."""
        of_x = {0: 0, 1: self.finding.token_axis}
        wanted = {
            axis: sizes.size(x, of_x[axis]) for axis in axes if not absorbs(table.shape[axis], x.shape[of_x[axis]])
        }
        return sizes.expanded(table.tensor, 3, wanted)


class NativeRotary(_RotaryForm):
    name = "native"
    op = ROTARY_EMBEDDING
    lowest_opset = 23

    def operands(self, builder: Builder, sizes: RunTimeSizes, x: Shaped, tables: list[Shaped]) -> list[gs.Tensor]:
        return [self._filled(sizes, x, table, (0, 1)) for table in tables]


class FusedRotary(_RotaryForm, CudaForm):
    """ONNX Runtime's RotaryEmbedding, which looks each token's position up in tables that have no batch axis.

    If it is given a single position, that is the position of the first token, and the others follow it.
    """

    name = "fused-cuda"
    op = VENDOR_ROTARY_EMBEDDING
    lowest_opset = 11

    @property
    def hazard(self) -> Refusal | None:
        """A refusal if the batch may be empty. The tables then have fewer rows than tokens, on which the op fails."""
        may_be_empty = self._has_batch and possibly_zero(self.finding.scope, self.finding.shape[:1])
        return of_empty_input(self.finding) if may_be_empty else None

    def operands(self, builder: Builder, sizes: RunTimeSizes, x: Shaped, tables: list[Shaped]) -> list[gs.Tensor]:
        filled = [self._filled(sizes, x, table, (0, 1) if self._has_batch else (1,)) for table in tables]
        rows = [builder.reshape(table, (-1, self.finding.turned // 2)) for table in filled]
        if not self._has_batch:
            return [builder.sizes([0]), *rows]
        grid = builder.node("Gather", sizes.shape(x), builder.sizes([0, self.finding.token_axis]))
        zero, one = (builder.constant("step", np.int64(each), TensorProto.INT64) for each in (0, 1))
        positions = builder.node("Range", zero, builder.node("ReduceProd", grid, keepdims=0), one)
        return [builder.node("Reshape", positions, grid), *rows]

    @property
    def _has_batch(self) -> bool:
        return (self.finding.turn.cos.batch, self.finding.turn.sin.batch) != (1, 1)
