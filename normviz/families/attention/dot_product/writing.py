"""Write an attention as one kernel, with the nodes that make it give what the chain gave on every input."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.families.attention.dot_product.arrangement import Axes
from normviz.families.attention.dot_product.bias import ABSORBING, Bias, BiasStep
from normviz.families.attention.dot_product.finding import Attention
from normviz.families.attention.moves import Move, View, moved
from normviz.families.attention.run_time import RunTimeSizes, Shaped
from normviz.graph.emptiness import possibly_zero
from normviz.graph.facts import FLOATS
from normviz.graph.layout import Axis, size_of
from normviz.graph.sizes import Shape, broadcast, product, split
from normviz.rewrite.builder import Branch, Builder

Kernel = Callable[[gs.Tensor, gs.Tensor, gs.Tensor, gs.Tensor | None], gs.Tensor]
"""A function that adds the kernel's node for the queries, the keys, the values and the bias, and returns its result."""

EmptyGuard = Literal["", "padding", "branch"]
"""How an empty tensor is kept from the kernel: not at all, by padding it, or by an If that gives zeros in its place."""

LIFT = 0.25
"""The factor on a mask that holds the lowest float32. The product still hides a key, and no kernel takes it for −∞."""


class AttentionWriter:
    """Writes the nodes around a kernel that computes in `dtype`. `axes` say whether heads share keys and values."""

    def __init__(self, builder: Builder, finding: Attention, axes: Axes, dtype: int, guard: EmptyGuard) -> None:
        self.builder, self.finding, self.proof, self.axes, self.dtype = builder, finding, finding.proof, axes, dtype
        self.guard = guard
        self.sizes = RunTimeSizes(builder)
        self._paddings: dict[Shape, tuple[gs.Tensor, gs.Tensor]] = {}

    def write(self, kernel: Kernel, *, packs_query: bool, packs_keys: bool) -> None:
        """Write the whole patch. A packed operand has its heads side by side, as has the result of packed queries."""
        axes, (query, key, value) = self.axes, self.proof.operands
        q = self._operand(query, axes.of_query(query, packed=packs_query), axes.heads, axes.queries, packs_query)
        k, v = (
            self._operand(each, axes.of_key(each, packed=packs_keys), axes.key_heads, axes.keys, packs_keys)
            for each in (key, value)
        )
        bias = self._bias(self.proof.bias) if self.proof.bias else None
        q, k, v = self._broadcast(q, k, v, bias)
        mask = self._padded(self._for_each_score(bias, q, k)) if bias else None
        attend = partial(kernel, self._padded(q), self._padded(k), self._padded(v), mask)
        y = self._unless_empty(attend, q, k) if self.guard == "branch" else attend()
        if self.proof.has_guard and self.proof.bias and self.proof.bias.may_give_nan:
            y = self.builder.node("Where", self.builder.node("IsNaN", y), self._number(0), y)
        y = self.builder.cast(self._unpadded(y, q), self.dtype, self.finding.dtype)
        self.builder.output(self._moved(y, axes.of_result(self.proof.arrangement.end.view, packed=packs_query)))

    def _operand(self, view: View, steps: list[Move], heads: Axis, tokens: Axis, is_packed: bool) -> Shaped:
        axes = self.axes
        batch, count = axes.size_in(view, axes.batch), axes.size_in(view, tokens)
        width = size_of(view.own((*axes.width, *axes.value_width)))
        shape = (batch, count, product([size_of(heads), width])) if is_packed else (batch, size_of(heads), count, width)
        return Shaped(self._read(view, steps), shape)

    def _read(self, view: View, steps: list[Move]) -> gs.Tensor:
        x, dtype = self._moved(self.builder.outer(view.name), steps), self.finding.scope.fact(view.name).dtype
        return self.builder.cast(x, dtype, self.dtype) if dtype in FLOATS else x

    def _moved(self, x: gs.Tensor, steps: list[Move]) -> gs.Tensor:
        return moved(self.builder, x, steps, may_be_empty=bool(self.guard))

    def _bias(self, bias: Bias) -> Shaped:
        axes, node, result = self.axes, self.builder.node, None
        for step in bias.steps:
            result = self._after(step, result)
        assert result is not None
        # A kernel takes the lowest float32 for −∞, or overflows on it, so such numbers are raised, in their order.
        if bias.may_reach_lowest and self.dtype != TensorProto.FLOAT16:
            lifted = node("Mul", result, self._number(LIFT))
            result = lifted if bias.only_hides else node("Max", result, node("Add", lifted, self._number(ABSORBING)))
        # The chain gives NaN for a row of −∞, and some kernels give zeros. All of them give NaN for a row of NaN.
        if bias.may_give_nan and not self.proof.has_guard:
            result = node("Add", result, node("Mul", self.builder.along("ReduceMax", result, [3]), self._number(0)))
        roles = axes.batch, axes.heads, axes.queries, axes.keys
        shapes = (tuple(axes.size_in(view, role) for role in roles) for view in bias.views)
        return Shaped(result, broadcast(*shapes) or ())

    def _after(self, step: BiasStep, bias: gs.Tensor | None) -> gs.Tensor | None:
        """The bias after one more step. None stands for a bias of 0."""
        node = self.builder.node
        if step.view is None:
            return bias and node(step.op, bias, self._number(step.number))
        operand = self._read(step.view, self.axes.of_bias(step.view))
        if step.op == "Where":
            choices = self._number(step.number), bias or self._number(0)
            return node("Where", operand, *(choices if step.hides_if else choices[::-1]))
        if bias is None:
            return operand if step.op == "Add" else node("Neg", operand)
        return node(step.op, bias, operand)

    def _broadcast(self, q: Shaped, k: Shaped, v: Shaped, bias: Shaped | None) -> list[Shaped]:
        """Expand the operands to the result's batch size and numbers of tokens, since no kernel broadcasts those."""
        axes, views, operands = self.axes, self.proof.operands, [q, k, v]
        wanted: list[dict[int, gs.Tensor | int]] = [{}, {}, {}]
        if short := [position for position, view in enumerate(views) if not axes.is_full(view, axes.batch)]:
            batch = self.sizes.common(*((each, 0) for each in (*operands, bias) if each))
            for position in short:
                wanted[position][0] = batch
        if bias and not axes.is_full(views[0], axes.queries):
            wanted[0][len(q.shape) - 2] = self.sizes.size(bias, 2)
        if bias and not axes.has_every_key(views[1]) and bias.shape[3] != 1:
            wanted[1][len(k.shape) - 2] = self.sizes.size(v, len(v.shape) - 2)
        return [
            Shaped(self.sizes.expanded(x.tensor, len(x.shape), sizes), _with_sizes(x.shape, axes.batch, tokens))
            for x, sizes, tokens in zip(operands, wanted, (axes.queries, axes.keys, axes.keys), strict=True)
        ]

    def _for_each_score(self, bias: Shaped, q: Shaped, k: Shaped) -> Shaped:
        """The bias with a row for each query and a column for each key. A kernel broadcasts only its other axes."""
        axes, views = self.axes, self.proof.bias.views if self.proof.bias else []
        has_all = any(axes.is_full(view, axes.queries) for view in views), any(map(axes.has_every_key, views))
        wanted = {
            axis: self.sizes.size(x, len(x.shape) - 2)
            for axis, x, has in zip((2, 3), (q, k), has_all, strict=True)
            if not has
        }
        return Shaped(self.sizes.expanded(bias.tensor, 4, wanted), (*bias.shape[:2], q.shape[-2], k.shape[-2]))

    def _padded(self, x: Shaped) -> gs.Tensor:
        """Pad each empty axis of the tensor to a size of 1. A single key and value of zeros give a result of zeros."""
        if self.guard != "padding" or not possibly_zero(self.finding.scope, x.shape):
            return x.tensor
        if x.shape not in self._paddings:
            self._paddings[x.shape] = self.builder.padding_for(self.sizes.shape(x), len(x.shape))
        return self.builder.node("Pad", x.tensor, self._paddings[x.shape][1])

    def _unpadded(self, y: gs.Tensor, q: Shaped) -> gs.Tensor:
        """Give the result the empty axes that the queries had. It uses Expand, which broadcasts a size of 1 to 0."""
        if q.shape not in self._paddings:
            return y
        if size_of(self.axes.width) == size_of(self.axes.value_width):
            return self.builder.node("Expand", y, self.sizes.shape(q))
        ones, is_empty = self.builder.sizes([1] * len(q.shape)), self._paddings[q.shape][0]
        return self.builder.node("Expand", y, self.builder.node("Sub", ones, is_empty))

    def _unless_empty(self, attend: Branch, q: Shaped, k: Shaped) -> gs.Tensor:
        builder, axes = self.builder, self.axes
        count = builder.node("Size", q.tensor)
        if size_of(axes.keys) != size_of(axes.queries):
            count = builder.node("Min", count, builder.node("Size", k.tensor))

        def zeros() -> gs.Tensor:
            width = split(q.shape[-1])[0] // self.proof.count(axes.width) * self.proof.count(axes.value_width)
            shape = builder.node("Concat", builder.node("Shape", q.tensor, end=-1), builder.sizes([width]), axis=0)
            return builder.node("Expand", self._number(0), shape)

        return builder.either(builder.node("Cast", count, to=int(TensorProto.BOOL)), self.dtype, attend, zeros)

    def _number(self, value: float) -> gs.Tensor:
        return self.builder.constant("number", value, self.dtype)


def _with_sizes(shape: Shape, batch: Axis, tokens: Axis) -> Shape:
    return (size_of(batch), *shape[1:-2], size_of(tokens), shape[-1])
