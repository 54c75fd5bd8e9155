"""The forms of an attention: ONNX's Attention, and ONNX Runtime's own MultiHeadAttention.

Neither kernel takes an empty tensor, a mask that is broadcast over the queries or the keys, or operands of different
batch sizes. `writing.py` makes up for that wherever the model allows such inputs.

The CPU provider computes a float16 chain, and a float16 MultiHeadAttention, in float32. Its Attention does hold the
scores in float16, so the safe forms of that op cast to float32.
"""

from dataclasses import replace
from typing import ClassVar

import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.families.attention.dot_product.finding import ATTENTION, Attention
from normviz.families.attention.dot_product.writing import AttentionWriter, EmptyGuard
from normviz.families.cuda_form import CudaForm
from normviz.graph.facts import widened
from normviz.graph.index import Scope
from normviz.providers.catalogue import installed_runtime
from normviz.rewrite.builder import PADDING_OPSET, Builder
from normviz.rewrite.form import Form
from normviz.rewrite.reasons import of_empty_input
from normviz.rewrite.refusal import Code, Refusal

MULTI_HEAD_ATTENTION = "com.microsoft::MultiHeadAttention"

_GUARDED: dict[EmptyGuard, str] = {
    "": "",
    "padding": ", with empty inputs padded",
    "branch": ", in an If that skips empty inputs",
}


class _AttentionForm(Form):
    finding: Attention
    finding_type = Attention

    guard: ClassVar[EmptyGuard] = ""
    """How the form keeps an empty tensor from the kernel. A form with a guard fits only if such a tensor can arrive."""

    def fits(self) -> bool:
        return self.finding.may_be_empty or not self.guard

    @property
    def needed_guard(self) -> EmptyGuard:
        return self.guard if self.finding.may_be_empty else ""

    @property
    def kernel_type(self) -> int:
        return self.finding.kernel_type

    @property
    def hazard(self) -> Refusal | None:
        return of_empty_input(self.finding) if self.finding.may_be_empty and not self.guard else None

    @property
    def summary(self) -> str:
        widening = " in float32" if self.kernel_type != self.finding.dtype else ""
        return self.op.rpartition("::")[2] + widening + _GUARDED[self.needed_guard]

    @property
    def caveats(self) -> list[str]:
        sentences = super().caveats
        if self.needed_guard:
            sentences.append(
                "The model takes an empty batch or sequence, and the kernel does not, so this form adds a few nodes "
                "for that case. Fix the sizes with shapes= to do without them."
            )
        if (bias := self.finding.proof.bias) and (bias.may_reach_lowest or bias.may_give_nan):
            sentences.append(
                "The mask can hide every key from a query. The kernel treats such a row in its own way, so a few "
                "nodes on the mask make it give what the chain gave."
            )
        return sentences


class NativeAttention(_AttentionForm):
    name = "native"
    op = ATTENTION
    lowest_opset = 23

    @property
    def kernel_type(self) -> int:
        """The type in which the kernel computes.

        A 16-bit type is widened if a mask can hide a whole row, since adding the mask would round the scores away. A
        form with a guard always widens float16.
        """
        dtype, bias = self.finding.kernel_type, self.finding.proof.bias
        needs_digits = (bias and bias.may_hide_a_row) or (self.guard and dtype == TensorProto.FLOAT16)
        return widened(dtype) if needs_digits else dtype

    @property
    def hazard(self) -> Refusal | None:
        if self.kernel_type != TensorProto.FLOAT16:
            return super().hazard
        reason = "On the CPU this form rounds the scores to float16, and the chain does not. Large scores go wrong."
        return Refusal(Code.PRECISION, self.finding.anchor, reason)

    def write(self, builder: Builder) -> None:
        finding, proof, axes = self.finding, self.finding.proof, self.finding.proof.axes
        # ONNX Runtime 1.23 takes no bias for each head together with shared keys, and 1.23.0 mixes shared keys up.
        has_bias_by_head = proof.bias and any(view.own(axes.heads) for view in proof.bias.views)
        if has_bias_by_head or installed_runtime() < (1, 24):
            axes = replace(axes, key_heads=axes.heads)
        attributes: dict[str, float] = {"scale": proof.scale, **({"is_causal": 1} if proof.is_only_causal else {})}
        if is_packed := proof.arrangement.is_packed:
            attributes |= {"q_num_heads": proof.count(axes.heads), "kv_num_heads": proof.count(axes.key_heads)}
        if self.kernel_type != widened(self.kernel_type) == finding.spine.softmax.end.result.dtype:
            attributes["softmax_precision"] = TensorProto.FLOAT

        def kernel(q: gs.Tensor, k: gs.Tensor, v: gs.Tensor, bias: gs.Tensor | None) -> gs.Tensor:
            # Where onnx cannot infer the width of the values, it infers 0 for the result, which runtimes trust.
            if is_packed and not (v.name == proof.operands[2].name and _has_evident_width(finding.scope, v.name)):
                v = builder.reshape(v, (0, 0, proof.count((*axes.key_heads, *axes.value_width))))
            return builder.node(self.op, q, k, v, *([] if bias is None else [bias]), **attributes)

        writer = AttentionWriter(builder, finding, axes, self.kernel_type, self.needed_guard)
        writer.write(kernel, packs_query=is_packed, packs_keys=is_packed)


class SafeNativeAttention(NativeAttention):
    name = "native-safe"
    guard = "padding"

    def fits(self) -> bool:
        return NativeAttention(self.finding).hazard is not None


class BranchingAttention(NativeAttention):
    """Attention inside an If that skips empty inputs. It copies no tensor, but many other runtimes handle If badly."""

    name = "native-if"
    guard = "branch"


class FusedAttention(_AttentionForm, CudaForm):
    """ONNX Runtime's MultiHeadAttention. It takes packed queries, and as many heads of keys as of queries."""

    name = "fused-cuda"
    op = MULTI_HEAD_ATTENTION
    lowest_opset = PADDING_OPSET

    def write(self, builder: Builder) -> None:
        proof = self.finding.proof
        axes = replace(proof.axes, key_heads=proof.axes.heads)
        attributes = {"num_heads": proof.count(axes.heads), "scale": proof.scale}
        attributes |= {"unidirectional": 1} if proof.is_only_causal else {}

        def kernel(q: gs.Tensor, k: gs.Tensor, v: gs.Tensor, bias: gs.Tensor | None) -> gs.Tensor:
            rest = [] if bias is None else [gs.Variable.empty(), gs.Variable.empty(), bias]
            return builder.node(self.op, q, k, v, *rest, **attributes)

        # The op takes keys and values that are not packed, as in a cache, only if both have the same shape.
        packs_keys = proof.arrangement.is_packed or proof.count(axes.width) != proof.count(axes.value_width)
        writer = AttentionWriter(builder, self.finding, axes, self.kernel_type, self.needed_guard)
        writer.write(kernel, packs_query=True, packs_keys=packs_keys or proof.is_only_causal)


class SafeFusedAttention(FusedAttention):
    name = "fused-safe"
    guard = "padding"


def _has_evident_width(scope: Scope, name: str) -> bool:
    """Whether a tensor is an input of the model or the result of a layer, for which onnx can infer the last size."""
    if (node := scope.home(name).producers.get(name)) is None:
        return name in scope.main.inputs
    weights = {"Add": (0, 1), "MatMul": (1,)}.get(node.op, ())
    return any(
        fact.constant and (fact.shape or ())[-1:] == (node.result.shape or ())[-1:] for fact in map(node.fact, weights)
    )
