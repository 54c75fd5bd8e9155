"""Attention as plain nodes.

ONNX's own definition is not used. It differs between releases of onnx, and from ONNX Runtime's kernel where a mask
hides a whole row with the type's lowest number, as it does for left padding. The kernel takes that number to mean
"hidden", and gives zeros for such a row, as ONNX prescribes for a row that minus infinity hides. So do these nodes.
"""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np
from onnx import TensorProto

from normviz.graph.facts import numpy_type, widened
from normviz.graph.passes.draft import Draft, UnconvertibleError
from normviz.graph.passes.lowering.adapters import known_rank
from normviz.graph.passes.lowering.lengths import Length, Lengths
from normviz.graph.patch import Patch

_Q, _K, _V, _MASK, _PAST_K, _PAST_V, _LENGTHS = range(7)
_SCORES_OUTPUT, _MASKED_SCORES = 3, 2
_HIDING: dict[int, float] = {
    TensorProto.FLOAT: float(np.finfo(np.float32).min),
    TensorProto.FLOAT16: float(np.finfo(np.float16).min),
}
"""For each type that ONNX Runtime's kernel takes, the mask value that hides a key. In others it is minus infinity."""


def attention(draft: Draft) -> Patch:
    return _Attention(draft).written()


class _Attention:
    """Writes the plain nodes that replace one Attention node."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.node, self.op = draft, draft.node, draft.before
        self.lengths = Lengths(draft)
        self.vector = self.lengths.vector
        self.dtype = self.node.fact(_Q).dtype
        self.is_packed = known_rank(draft) == 3
        """Whether the heads lie side by side on the last axis."""
        for position in filter(self.node.input, (_Q, _K, _V, _MASK)):
            if not self.node.fact(position).dtype:
                raise UnconvertibleError(f"the type of '{self.node.input(position)}' is not known")
        # A 16-bit product of a query and a key can overflow before it is scaled, and the kernel's does not.
        self.wide = widened(self.dtype)
        self.query_heads, self.key_heads = (
            draft.get(name) if self.is_packed else self.lengths.of(position, 1)
            for name, position in (("q_num_heads", _Q), ("kv_num_heads", _K))
        )

    def written(self) -> Patch:
        keys, values = self.cached(_K, _PAST_K), self.cached(_V, _PAST_V)
        turned = self.op("Transpose", self.for_each_query_head(keys), perm=[0, 1, 3, 2])
        queries, turned = self.cast(self.heads(_Q), self.dtype, self.wide), self.cast(turned, self.dtype, self.wide)
        scores = capped = self.op("Mul", self.op("MatMul", queries, turned), self.scale())
        if cap := self.draft.get("softcap"):
            capped = self.op("Mul", self.op("Tanh", self.op("Div", scores, self.number(cap))), self.number(cap))
        masked, weights = self.masked_softmax(capped, self.op("Shape", scores))
        value_type = self.node.fact(_V).dtype
        shared = self.cast(self.for_each_query_head(values), value_type, self.wide)
        result = self.cast(self.packed(self.op("MatMul", weights, shared)), self.wide, self.dtype)
        shown = (scores, capped, masked, weights)[self.draft.get("qk_matmul_output_mode", 0)]
        return self.draft.replaced_by(result, keys, values, self.cast(shown, self.wide, self.dtype))

    def heads(self, position: int) -> str:
        """An input as [batch, heads, tokens, size of a head]."""
        if not self.is_packed:
            return self.node.input(position)
        count = self.query_heads if position == _Q else self.key_heads
        split = self.op("Reshape", self.node.input(position), self.vector(0, 0, count, self.head_size(position)))
        return self.op("Transpose", split, perm=[0, 2, 1, 3])

    def packed(self, heads: str) -> str:
        if not self.is_packed:
            return heads
        width = self.lengths.product(self.query_heads, self.head_size(_V))
        return self.op("Reshape", self.op("Transpose", heads, perm=[0, 2, 1, 3]), self.vector(0, 0, width))

    def cached(self, position: int, past: int) -> str:
        present = self.heads(position)
        return self.op("Concat", self.node.input(past), present, axis=2) if self.node.input(past) else present

    def for_each_query_head(self, heads: str) -> str:
        """The keys or values `heads`, with each head repeated for the query heads that share it."""
        if (group := self.lengths.quotient(self.query_heads, self.key_heads)) == 1:
            return heads
        if isinstance(group, int) and isinstance(self.query_heads, int):
            indices = self.draft.constant("heads", np.arange(self.query_heads) // group)
        else:
            indices = self.op("Div", self.lengths.count_to(self.query_heads), self.vector(group))
        return self.op("Gather", heads, indices, axis=1)

    def scale(self) -> str:
        if (given := self.draft.get("scale")) is not None:
            return self.number(given)
        if isinstance(size := self.head_size(_Q), int):
            return self.number(1 / math.sqrt(size))
        return self.op("Reciprocal", self.op("Sqrt", self.op("Cast", size, to=self.wide)))

    def masked_softmax(self, scores: str, shape: str) -> tuple[str, str]:
        """The masked scores, and the attention weights. A row that sees no key has weights of 0."""
        query_count, key_count = (self.op("Gather", shape, self.vector(axis)) for axis in (2, 3))
        visible = list(self.visible_by_position(query_count, key_count))
        if self.node.input(_MASK):
            scores, unmasked = self.with_mask(scores, key_count, is_alone=not visible)
            visible.append(unmasked)
        if not visible:
            return scores, self.softmax(scores)
        seen = reduce(lambda first, second: self.op("And", first, second), visible)
        counts = self.op("ReduceSum", self.op("Cast", seen, to=TensorProto.FLOAT), self.vector(-1))
        sees_any = self.op("Greater", counts, self.draft.constant("zero", 0, np.float32))
        weights = self.softmax(self.op("Where", seen, scores, self.number(-math.inf)))
        return scores, self.op("Where", sees_any, weights, self.number(0))

    def with_mask(self, scores: str, key_count: str, *, is_alone: bool) -> tuple[str, str]:
        """The scores with the mask added if it is numeric, and a boolean tensor of the keys that it leaves visible."""
        mask, fact = self.node.input(_MASK), self.node.fact(_MASK)
        is_boolean = fact.dtype == TensorProto.BOOL
        if is_boolean or not is_alone:
            self.require_no_masked_scores()
        if not is_boolean:
            mask = self.cast(mask, fact.dtype, self.wide)
        if self.node.scope.opset >= 24:
            mask = self.lengthened(mask, key_count, is_boolean=is_boolean)
        if is_boolean:
            return scores, mask
        lowest = _HIDING.get(fact.dtype, -math.inf)
        is_nan = self.op("IsNaN", self.cast(mask, self.wide, TensorProto.FLOAT))
        return self.op("Add", scores, mask), self.op("Or", self.op("Greater", mask, self.number(lowest)), is_nan)

    def lengthened(self, mask: str, key_count: str, *, is_boolean: bool) -> str:
        """The mask, padded to the number of keys. From opset 24 on, a mask may be shorter, and hides the other keys."""
        shape, keys = self.node.fact(_MASK).shape, self.node.fact(_K).shape
        if shape and keys and not self.node.input(_PAST_K) and shape[-1:] == keys[-2:-1]:
            return mask
        missing = self.op("Sub", key_count, self.vector(self.lengths.of(_MASK, -1)))
        pads = self.vector(*[0] * (2 * known_rank(self.draft, _MASK) - 1), missing)
        if not is_boolean:
            return self.op("Pad", mask, pads, self.number(-math.inf))
        return self.op("Cast", self.op("Pad", self.op("Cast", mask, to=TensorProto.FLOAT), pads), to=TensorProto.BOOL)

    def visible_by_position(self, query_count: str, key_count: str) -> Iterator[str]:
        """One boolean mask for each limit: the padding of an outer cache, causality, and the two sides of a window."""
        keys, offset = self.lengths.count_to(key_count), self.lengths.of(_PAST_K, 2) if self.node.input(_PAST_K) else 0
        if self.node.input(_LENGTHS):
            self.require_no_masked_scores()
            filled = self.op("Unsqueeze", self.node.input(_LENGTHS), self.vector(1, 2, 3))
            offset = offset if self.node.input(_PAST_K) else self.op("Sub", filled, query_count)
            yield self.op("Less", *(self.op("Cast", each, to=TensorProto.INT32) for each in (keys, filled)))
        queries = self.op("Unsqueeze", self.lengths.count_to(query_count), self.vector(1))
        # The distances are compared in int32, since the oldest runtimes compare no int64.
        places = queries if offset == 0 else self.op("Add", queries, self.vector(offset))
        ahead = self.op("Cast", self.op("Sub", keys, places), to=TensorProto.INT32)
        right = 0 if self.draft.get("is_causal") else self.draft.get("right_window_size", -1)
        for op, sign, reach in (("Less", 1, right), ("Greater", -1, self.draft.get("left_window_size", -1))):
            if 0 <= reach < 2**31 - 1:
                self.require_no_masked_scores()
                yield self.op(op, ahead, self.draft.constant("reach", sign * (reach + 1), np.int32))

    def require_no_masked_scores(self) -> None:
        if self.draft.is_read(_SCORES_OUTPUT) and self.draft.get("qk_matmul_output_mode") == _MASKED_SCORES:
            raise UnconvertibleError(
                "its masked scores are read, and where a key is hidden ONNX gives minus infinity, "
                "but ONNX Runtime the type's lowest number"
            )

    def softmax(self, scores: str) -> str:
        precision = TensorProto.DOUBLE if self.draft.get("softmax_precision") == TensorProto.DOUBLE else self.wide
        return self.cast(self.op("Softmax", self.cast(scores, self.wide, precision), axis=-1), precision, self.wide)

    def head_size(self, position: int) -> Length:
        count = self.query_heads if position == _Q else self.key_heads
        return (
            self.lengths.quotient(self.lengths.of(position, 2), count)
            if self.is_packed
            else self.lengths.of(position, 3)
        )

    def number(self, value: float) -> str:
        return self.draft.constant("number", value, numpy_type(self.wide))

    def cast(self, name: str, source: int, target: int) -> str:
        return name if source == target else self.op("Cast", name, to=target)
