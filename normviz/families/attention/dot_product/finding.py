"""The finding of an attention."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from onnx import TensorProto

from normviz.families.attention.dot_product.arrangement import Arrangement, Axes
from normviz.families.attention.dot_product.bias import ABSORBING, Bias
from normviz.families.attention.dot_product.mask_values import MaskValues
from normviz.families.attention.dot_product.spine import Spine
from normviz.families.attention.moves import View
from normviz.files.weights import Array
from normviz.graph.emptiness import possibly_zero
from normviz.graph.layout import Axis, size_of
from normviz.graph.sizes import Size, split
from normviz.render.numbers import counted
from normviz.rewrite.finding import Finding

ATTENTION = "Attention"


@dataclass(frozen=True)
class Proof:
    """What the nodes compute: softmax(scale · Q·Kᵀ + bias) · V, for the tensors and the axes of an arrangement."""

    arrangement: Arrangement
    scale: float
    bias: Bias | None
    """The bias that the kernel is given. It is None if the chain's bias is 0 or only causal."""
    is_only_causal: bool
    """Whether the chain has a mask that only hides later keys, which a kernel can do without being given one."""
    has_guard: bool
    """Whether the chain replaces probabilities that are NaN with 0."""
    masks: Mapping[View, MaskValues] = field(default_factory=dict)
    """The values of each tensor that the chain masks or biases with, also of those that a fold does not read."""

    @property
    def axes(self) -> Axes:
        return self.arrangement.axes

    @property
    def operands(self) -> list[View]:
        return [self.arrangement.query.view, self.arrangement.key.view, self.arrangement.value.view]

    @property
    def is_causal(self) -> bool:
        return self.is_only_causal or bool(self.bias and self.bias.is_causal)

    def count(self, role: Axis) -> int:
        """The size of an axis that is known to be static, such as the heads or their width."""
        return split(size_of(role))[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Attention(Finding):
    """Nodes that compute scaled dot-product attention. The anchor is the product of the queries and the keys."""

    spine: Spine
    proved: Proof | None = None

    kind = ATTENTION
    has_related_inputs: ClassVar[bool] = True

    @property
    def proof(self) -> Proof:
        assert self.proved
        return self.proved

    @property
    def particulars(self) -> str:
        if self.proved is None:
            return ""
        proof, axes = self.proof, self.proof.axes
        heads = f"{counted(proof.count(axes.heads), 'head')} of {proof.count(axes.width)}"
        shared = counted(proof.count(axes.key_heads), "key head") if axes.key_heads != axes.heads else ""
        mask = "" if proof.bias is None else "masked" if proof.bias.may_hide_a_row else "biased"
        return ", ".join(filter(None, (heads, "causal" if proof.is_causal else mask, shared)))

    @property
    def deviation(self) -> str | None:
        return self.proved.bias.deviation if self.proved and self.proved.bias else None

    @property
    def kernel_type(self) -> int:
        """The widest type among those of the operands and the bias."""
        types = {self.anchor.result.dtype, self.spine.second.node.result.dtype}
        is_mixed = len(types) > 1 or bool(self.proof.bias and self.proof.bias.needs_float32)
        return TensorProto.FLOAT if is_mixed else types.pop()

    @property
    def may_be_empty(self) -> bool:
        """Whether the original model runs with an empty batch, or without queries or keys, on which kernels fail."""
        axes = self.proof.axes
        return bool(possibly_zero(self.scope, map(size_of, (axes.batch, axes.queries, axes.keys))))

    @property
    def equal_sizes(self) -> Iterator[tuple[Size, Size]]:
        axes, (query, key, value) = self.proof.axes, self.proof.operands
        for role, leader in ((axes.batch, query), (axes.queries, query), (axes.keys, key)):
            for view in (query, key, value, *self.proof.masks):
                yield from ((size_of(leader.own(role)), size_of(view.own(role))),) if view.own(role) else ()
            yield size_of(leader.own(role)), size_of(role)

    def made_up(self, name: str, shape: list[int], rng: np.random.Generator) -> Array | None:
        """Random values for a mask, among those that the proof allows. The first row is hidden whole if any can be."""
        if (values := next((each for view, each in self.proof.masks.items() if view.name == name), None)) is None:
            return None
        rows, columns = [1, 1, *shape][-2:]
        noise = rng.standard_normal(shape)

        def drawn(spans: frozenset[tuple[float, float]]) -> Array:
            ends = np.array(sorted(spans))[rng.integers(len(spans), size=shape)]
            return np.clip(noise, ends[..., 0], ends[..., 1])

        offset = 0 if values.diagonal and values.diagonal.offset == 0 else columns - rows
        is_seen = np.tri(rows, columns, offset, dtype=bool).reshape(shape[-2:])
        mask = np.where(is_seen, drawn(values.seen), drawn(values.ahead)).reshape(-1, columns)
        low, high = min(values.seen)[1], max(values.seen)[1]
        mask[:, 0] = np.maximum(mask[:, 0], min(high, 1))
        if -math.inf < low <= ABSORBING and len(mask) > 1:
            mask[0] = np.minimum(mask[0], low)
        return mask.reshape(shape)
