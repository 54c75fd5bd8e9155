"""ONNX Runtime's own MultiHeadAttention and RotaryEmbedding, and the standard nodes that take their place."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.families.attention.dot_product.finding import ATTENTION
from normviz.families.attention.dot_product.forms import MULTI_HEAD_ATTENTION
from normviz.families.attention.rotary.finding import ROTARY_EMBEDDING
from normviz.families.attention.rotary.forms import VENDOR_ROTARY_EMBEDDING, NativeRotary
from normviz.graph.facts import widened
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes.draft import UnconvertibleError
from normviz.graph.passes.lowering import LOWEST, lowered_patch
from normviz.graph.patch import Namer, Patch
from normviz.graph.sizes import split, static
from normviz.render.numbers import counted
from normviz.rewrite.builder import Builder
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.lost_shapes import unknown_shape
from normviz.rewrite.refusal import Code, Refusal

_BIAS = 5
_SWAP_HEADS_AND_TOKENS = [0, 2, 1, 3]


@dataclass(frozen=True, eq=False, kw_only=True)
class VendorOp(Finding):
    """One node of ONNX Runtime's own, whose meaning is read off its attributes."""

    is_op: ClassVar[bool] = True

    @property
    def kind(self) -> str:
        return ATTENTION if self.anchor.op == MULTI_HEAD_ATTENTION else ROTARY_EMBEDDING

    @property
    def particulars(self) -> str:
        return counted(heads, "head") if (heads := self.anchor.attribute("num_heads")) else ""


def recognize_vendor_op(node: Node) -> VendorOp | None:
    if node.op not in (MULTI_HEAD_ATTENTION, VENDOR_ROTARY_EMBEDDING):
        return None
    if refusal := _obstacle(node):
        return VendorOp.refused(node, node.input(0), [node], refusal)
    return VendorOp(anchor=node, inputs=node.reads, end=node, nodes=(node,))


def _obstacle(node: Node) -> Refusal | None:
    is_attention = node.op == MULTI_HEAD_ATTENTION
    for position in (0, 1, 2) if is_attention else (0, 2):
        shape = node.fact(position).shape
        if node.input(position) and (not shape or static(shape[-1:]) is None or not node.fact(position).dtype):
            return unknown_shape(node, node.input(position))
    if is_attention:
        given = {position for position, name in enumerate(node.inputs) if name}
        is_plain = given - {_BIAS} == {0, 1, 2} and node.fact(0).rank == 3 and node.fact(1).rank in (3, 4)
        if _BIAS in given and node.attribute("unidirectional"):
            reason = f"{node} is causal and has a mask too. Each of its kernels combines those in its own way."
            return Refusal(Code.RUNTIME, node, reason)
    else:
        is_plain = node.fact(1).rank is not None and not node.attribute("is_packed_batching")
    if is_plain and not any(map(node.scope.is_read, node.outputs[1:])):
        return None
    reason = f"{node} has packed operands, a cache, padding or a projection's bias, which normviz does not spell out."
    return Refusal(Code.RUNTIME, node, reason)


class _StandardForm(Form):
    finding: VendorOp
    finding_type = VendorOp
    name = "plain"
    lowest_opset = LOWEST

    def count_to(self, builder: Builder, x: gs.Tensor, axis: int) -> gs.Tensor:
        """Add a Range from 0 up to the size of one axis of `x`."""
        zero, one, position = (builder.constant("index", np.int64(each), TensorProto.INT64) for each in (0, 1, axis))
        return builder.node("Range", zero, builder.node("Gather", builder.node("Shape", x), position), one)


class PlainAttention(_StandardForm):
    op = "Softmax"
    summary = "MatMul, Softmax and MatMul, with the heads split and merged"

    def fits(self) -> bool:
        return self.finding.kind == ATTENTION

    def write(self, builder: Builder) -> None:
        """Add the nodes. They compute the scores of a 16-bit type in float32, as the kernel does."""
        node, wide = self.finding.anchor, widened(self.finding.dtype)
        (q, width), (k, _), (v, value_width) = (self._heads(builder, position) for position in range(3))
        scale = builder.constant("scale", node.attribute("scale") or 1 / math.sqrt(width), wide)
        scores = builder.node("Mul", builder.node("MatMul", q, builder.node("Transpose", k, perm=[0, 1, 3, 2])), scale)
        if node.input(_BIAS):
            scores = builder.node("Add", scores, self._widened_input(builder, _BIAS))
        if node.attribute("unidirectional"):
            hidden = self._hidden(builder, q, k)
            scores = builder.node("Where", hidden, builder.constant("low", -math.inf, wide), scores)
        heads = builder.node("MatMul", builder.node("Softmax", scores, axis=3), v)
        by_token = builder.node("Transpose", heads, perm=_SWAP_HEADS_AND_TOKENS)
        y = builder.reshape(by_token, (0, 0, node.attribute("num_heads") * value_width))
        builder.output(builder.cast(y, wide, self.finding.dtype))

    def _hidden(self, builder: Builder, q: gs.Tensor, k: gs.Tensor) -> gs.Tensor:
        """A mask of the keys that come after each query. As in the CPU kernel, the last query sees every key."""
        queries, keys = (
            builder.cast(self.count_to(builder, x, 2), TensorProto.INT64, TensorProto.INT32) for x in (q, k)
        )
        column = builder.along("Unsqueeze", queries, [1])
        is_not_last = builder.node("Less", column, builder.node("ReduceMax", queries))
        return builder.node("And", builder.node("Greater", keys, column), is_not_last)

    def _heads(self, builder: Builder, position: int) -> tuple[gs.Tensor, int]:
        """An operand with its heads on an axis of their own, and the size of a head."""
        node, heads = self.finding.anchor, self.finding.anchor.attribute("num_heads")
        x, width = self._widened_input(builder, position), _last_size(node, position)
        if node.fact(position).rank == 4:
            return x, width
        by_token = builder.reshape(x, (0, 0, heads, width // heads))
        return builder.node("Transpose", by_token, perm=_SWAP_HEADS_AND_TOKENS), width // heads

    def _widened_input(self, builder: Builder, position: int) -> gs.Tensor:
        dtype = self.finding.dtype
        return builder.cast(builder.outer(self.finding.anchor.input(position)), dtype, widened(dtype))


class PlainRotary(_StandardForm):
    """ONNX's own RotaryEmbedding. Below opset 23, the lowering pass spells that op out in basic nodes."""

    op = ROTARY_EMBEDDING

    @property
    def summary(self) -> str:
        return self.op if self.opset >= NativeRotary.lowest_opset else "the rotation of each pair in standard nodes"

    def fits(self) -> bool:
        return self.finding.kind == ROTARY_EMBEDDING

    def write(self, builder: Builder) -> None:
        node = self.finding.anchor
        x, positions, cos, sin = map(builder.outer, node.inputs)
        is_packed, turned = node.fact(0).rank == 3, node.attribute("rotary_embedding_dim", 0)
        if node.fact(1).rank != 2 or node.fact(1).shape == (1, 1):  # The op is given only the first position.
            positions = builder.node("Add", positions, self.count_to(builder, x, 1 if is_packed else 2))
            grid = builder.node("Gather", builder.node("Shape", x), builder.sizes([0, 1 if is_packed else 2]))
            positions = builder.node("Expand", positions, grid)
        attributes = {"interleaved": node.attribute("interleaved", 0), "rotary_embedding_dim": turned}
        if is_packed:
            attributes["num_heads"] = node.attribute("num_heads") or _last_size(node, 0) // (2 * _last_size(node, 2))
        if turned and turned != 2 * _last_size(node, 2):
            cos, sin = (
                builder.node("Slice", each, *(builder.sizes([n]) for n in (0, turned // 2, 1))) for each in (cos, sin)
            )
        builder.output(builder.node(self.op, x, cos, sin, positions, **attributes))

    def patch(self, loaded: LoadedModel, opset: int, name: Namer) -> Patch:
        own = max(opset, NativeRotary.lowest_opset)
        patch, node = super().patch(loaded, own, name), self.finding.anchor
        try:
            return patch if own == opset else lowered_patch(loaded.model, node, patch, own, opset, name)
        except UnconvertibleError as error:
            raise Refusal(Code.OPSET_CONVERSION, node, f"{node} cannot be written at opset {opset}: {error}.") from None


def _last_size(node: Node, position: int) -> int:
    return split((node.fact(position).shape or ())[-1])[0]
