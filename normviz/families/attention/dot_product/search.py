"""Prove that the nodes around a softmax are an attention, or say why they are not."""

import math
from collections.abc import Container, Sequence

from onnx import TensorProto

from normviz.families.attention.codes import AttentionCode
from normviz.families.attention.dot_product.arrangement import Arrangement, arranged
from normviz.families.attention.dot_product.bias import bias_of
from normviz.families.attention.dot_product.finding import Attention, Proof
from normviz.families.attention.dot_product.mask_values import MaskReader, MaskValues
from normviz.families.attention.dot_product.operands import Reach, ends, next_move, sources
from normviz.families.attention.dot_product.scores import Core, with_core
from normviz.families.attention.dot_product.spine import Labels, Spine, labels_of, spine_around
from normviz.families.attention.moves import View
from normviz.graph.facts import FLOATS, ROUNDING
from normviz.graph.index import Node
from normviz.graph.layout import flat, shape_of, size_of
from normviz.graph.sizes import describe, split, static
from normviz.rewrite.reasons import require_removable
from normviz.rewrite.refusal import Code, Refusal

_FLOAT32_RANGE = (1e-37, 1e37)
_TWO_ROUNDINGS = 2 * ROUNDING[TensorProto.FLOAT]
"""The relative error of a scale whose square root is stored, and multiplies both the queries and the keys."""


def recognize_attention(node: Node, masks: MaskReader, taken: Container[Node]) -> Attention | None:
    """The attention whose softmax is at this node, or its look-alike. It includes none of the nodes in `taken`."""
    if (spine := spine_around(node)) is None or (spine.first.fact(1).is_fixed and spine.first.op == "MatMul"):
        return None
    if not {spine.first.result.dtype, spine.second.node.result.dtype} <= FLOATS.keys():
        return None
    try:
        first, second = labels_of(spine.first), labels_of(spine.second.node)
        if first is None or second is None or _has_one_key(spine, second):
            return None
        try:
            return with_core(spine, first, second, _Prover(spine, masks, taken, may_cut=True).finding)
        except Refusal:  # Finer factors may not fit the sizes of another operand.
            return with_core(spine, first, second, _Prover(spine, masks, taken, may_cut=False).finding)
    except Refusal as refusal:
        nodes = [*spine.nodes, *([refusal.node] if refusal.code == AttentionCode.HEADS else [])]
        return Attention.refused(spine.first, spine.first.input(0), nodes, refusal, spine=spine)


def _has_one_key(spine: Spine, second: Labels) -> bool:
    """Whether the second product sums over a single weight, so that there is nothing to attend to."""
    product, position = spine.second
    return (product.fact(position).shape or ())[second.operands[position].index(second.summed[0])] == 1


class _Prover:
    """Turns a `Core` into a finding. With `may_cut`, a Reshape may split the factors of the batch and the heads."""

    def __init__(self, spine: Spine, masks: MaskReader, taken: Container[Node], *, may_cut: bool) -> None:
        self.spine, self.scope, self.masks, self.taken, self.may_cut = spine, spine.first.scope, masks, taken, may_cut

    def finding(self, core: Core) -> Attention:
        self._require_kernel_types(core)
        whole = core.whole if self.may_cut else (*core.whole, *core.leading)
        operands = [sources(self.scope, view, core, self.taken, whole) for view in (core.query, core.key, core.value)]
        results = ends(self.spine.second.node, core, self.taken, whole)
        for count in range(len(results), 0, -1):  # A node that reads a shape may need an earlier end.
            if (arrangement := arranged(core, operands, results[:count])) is None:
                raise self._refusal_of_sizes(core)
            self._require_heads_in_place(arrangement, operands[2], results[-1])
            finding = self._found(core, arrangement)
            if self.spine.first in finding.nodes:
                return finding
        require_removable(finding)
        reason = f"The scores of {self.spine.first} are also needed outside the attention, so it would have to stay."
        raise Refusal(Code.SHARED_TENSOR, self.spine.first, reason)

    def _found(self, core: Core, arrangement: Arrangement) -> Attention:
        axes, query, key = arrangement.axes, arrangement.query, arrangement.key
        masks = {step.view: self._values_of(step.view, arrangement) for step in core.bias if step.view}
        bias = bias_of(core.bias, {view.name: values for view, values in masks.items()}) if core.bias else None
        # A mask that can make the result larger must be read, whatever its values are.
        is_plain = axes.is_full(query.view, axes.batch) and axes.is_full(query.view, axes.queries)
        is_plain = is_plain and axes.has_every_key(key.view)
        is_whole = all(axes.is_full(view, role) for view in masks for role in (axes.queries, axes.keys))
        is_square = is_whole and size_of(axes.queries) == size_of(axes.keys)
        is_only_causal = bool(bias and is_plain and is_square and bias.is_only_causal)
        if is_only_causal or (bias and is_plain and bias.is_zero):
            bias = None
        scale, usual = core.scale * query.scale * key.scale, split(size_of(axes.width))[0] ** -0.5
        scale = usual if math.isclose(scale, usual, rel_tol=_TWO_ROUNDINGS) else scale
        if not _FLOAT32_RANGE[0] < scale < _FLOAT32_RANGE[1]:
            raise Refusal(Code.PRECISION, self.spine.first, f"The scale {scale:g} is out of the range of float32.")
        proof = Proof(arrangement, scale, bias, is_only_causal, core.has_guard, masks)
        inputs = dict.fromkeys(view.name for view in (*proof.operands, *(bias.views if bias else ())))
        end = self.scope.producers[arrangement.end.view.name]
        return Attention.found(end, inputs, anchor=self.spine.first, spine=self.spine, proved=proof)

    def _values_of(self, view: View, arrangement: Arrangement) -> MaskValues:
        axes, values = arrangement.axes, self.masks.values(self.scope, view.name)
        return values if view.layout[-2:] == (axes.queries, axes.keys) else values.merged

    def _require_kernel_types(self, core: Core) -> None:
        first, second = self.spine.first, self.spine.second.node
        if wide := next((node for node in (first, second) if node.result.dtype == TensorProto.DOUBLE), None):
            reason = f"{wide} computes in float64, and the scale of a fused kernel is a float32."
            raise Refusal(Code.PRECISION, wide, reason)
        for node, width, views in (
            (first, core.width, (core.query, core.key)),
            (second, core.value_width, (core.value,)),
        ):
            if any(static([size_of(view.own(width))]) is None or view.own(width) != width for view in views):
                reason = f"The size of a head at {node} is not one known number. Fix the input's sizes with shapes=."
                raise Refusal(Code.UNKNOWN_SHAPE, node, reason, "shapes")

    def _refusal_of_sizes(self, core: Core) -> Refusal:
        shapes = " and ".join(describe(shape_of(view.layout)) for view in (core.query, core.key))
        reason = (
            f"The operands of {self.spine.first} have the shapes {shapes}. A kernel needs a fixed number of heads, and "
            "one batch axis that the values and the masks share. Fix the dynamic sizes of the inputs with shapes=."
        )
        return Refusal(Code.UNKNOWN_SHAPE, self.spine.first, reason, "shapes")

    def _require_heads_in_place(self, arrangement: Arrangement, values: Sequence[Reach], last: Reach) -> None:
        """Raise a refusal if the heads are merged into other places than those that they were split from."""
        axes = arrangement.axes
        if not axes.value_width or not axes.heads:
            return
        split_from, merged = (
            next(axis for axis in each.view.layout if axes.value_width[0] in axis) for each in (values[-1], last)
        )
        shared = [factor for factor in merged if factor in axes.queries or values[-1].view.own([factor])]
        is_in_order = any(tuple(shared[k : k + len(split_from)]) == split_from for k in range(len(shared)))
        fault = last.nodes[-1] if len(merged) > 1 and last.nodes and not is_in_order else None
        # A Reshape that cuts through the tokens cannot be followed, so only its last size shows what it is meant for.
        reshape = next_move(self.scope, last.view.name)
        has_tokens_inside = axes.queries and flat(last.view.layout)[-2:] == (*axes.queries, *axes.value_width)
        merged_width = size_of((*axes.heads, *axes.value_width))
        if reshape and has_tokens_inside and (reshape.result.shape or ())[-1:] == (merged_width,):
            fault = reshape
        if fault:
            reason = (
                f"{fault} does not put the heads back side by side as they were split. "
                "The Transpose before it is missing, or has another order."
            )
            raise Refusal(AttentionCode.HEADS, fault, reason)
