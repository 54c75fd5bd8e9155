"""The target `ort-cuda`: ONNX Runtime's own fused kernels, for its CUDA provider.

No other target writes a vendor's ops. Like the CPU provider, the CUDA provider has no GroupNormalization kernel. It has
`com.microsoft` GroupNorm, for images with the channels last, and NhwcConv, which keeps them so from one norm to the
next. The kernels' limits are those of their source, in onnxruntime/contrib_ops/cuda. benchmarks/gpu.py measures the
result.
"""

import math

import numpy as np
from onnx import TensorProto

from normviz.families.attention.dot_product.finding import Attention
from normviz.families.attention.dot_product.forms import FusedAttention, SafeFusedAttention
from normviz.families.attention.rotary.finding import Rotary
from normviz.families.attention.rotary.forms import FusedRotary
from normviz.families.norms.convs import Conv
from normviz.families.norms.forms.conv import ChannelsLast
from normviz.families.norms.forms.fusable import Fusable
from normviz.families.norms.forms.fused_cuda import FusedGroupNorm, FusedLastAxis, FusedWithoutAdd
from normviz.families.norms.forms.layer_norm import LayerNorm
from normviz.families.norms.forms.plain import PlainFor16Bits
from normviz.families.norms.lrn import Lrn
from normviz.families.norms.meaning import Kind
from normviz.families.norms.norm import Norm
from normviz.graph.facts import type_name
from normviz.graph.index import Node
from normviz.graph.inference.shapes import is_aten_norm
from normviz.providers.own_ops import NHWC_CONV
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal
from normviz.targets import ort_cpu
from normviz.targets.target import Target

_FUSED_NORMS: tuple[type[Form], ...] = (FusedGroupNorm, FusedWithoutAdd, FusedLastAxis, ChannelsLast)
_TYPES = (TensorProto.FLOAT16, TensorProto.FLOAT)
_MOST_CHANNELS_IN_A_GROUP = 512
_MOST_THREADS = 1024
"""The most threads that one CUDA block can have."""
_MOST_SAMPLES, _MOST_ELEMENTS = 2**16 - 1, 2**31 - 1
"""The limits of the GroupNorm kernel. It puts the samples on a CUDA grid's third axis, and its offsets are int32."""
_LARGEST_LRN_SIZE, _LEAST_LRN_BIAS, _LEAST_LRN_BETA = 16, 1e-5, 0.01
"""The values of cuDNN's CUDNN_LRN_MAX_N, CUDNN_LRN_MIN_K and CUDNN_LRN_MIN_BETA."""


def _outside_group_norm_kernel(finding: Norm) -> Refusal | None:
    if (why := _limit_exceeded_by(finding)) is None:
        return None
    return Refusal(Code.RUNTIME, finding.anchor, f"ONNX Runtime's CUDA GroupNorm {why}.")


def _limit_exceeded_by(finding: Norm) -> str | None:
    """A clause on the limit of the CUDA GroupNorm kernel that a norm exceeds, or None if it is within all of them."""
    meaning, shape = finding.meaning, finding.scope.fact(finding.x).shape or ()
    if finding.formula_type not in _TYPES:
        return f"takes float16 or float32, and this one is of {type_name(finding.formula_type)}"
    if not meaning.parameters["scale"].shape:
        return f"depends on the number of channels, which is not known. Give the shape of '{finding.x}' with shapes="
    each = meaning.parameters["scale"].shape[0] // int(meaning.attributes["num_groups"])
    if each % 2 or each > _MOST_CHANNELS_IN_A_GROUP:
        return (
            f"takes an even number of channels in a group, up to {_MOST_CHANNELS_IN_A_GROUP}, and here that is {each}"
        )
    batch, *rest = (size if isinstance(size, int) else 1 for size in shape or (1,))
    if batch > _MOST_SAMPLES or math.prod(rest) > _MOST_ELEMENTS:
        return f"takes up to {_MOST_SAMPLES:,} samples of up to {_MOST_ELEMENTS:,} elements, and '{finding.x}' has more"
    return None


def _outside_skip_kernel(finding: Finding) -> Refusal | None:
    if finding.dtype in _TYPES:
        return None
    reason = f"ONNX Runtime has no kernel that fuses an Add with this norm in {type_name(finding.dtype)}."
    return Refusal(Code.RUNTIME, finding.anchor, reason)


def _outside_cudnn_lrn(finding: Lrn) -> Refusal | None:
    """A refusal if the LRN's size, bias or beta is outside cuDNN's limits, and otherwise None.

    The CUDA provider hands these attributes to cuDNN when it loads the model, and fails if cuDNN refuses them.
    """
    size, bias, beta = (finding.attributes[name] for name in ("size", "bias", "beta"))
    bias, beta = float(np.float32(bias)), float(np.float32(beta))  # Attributes are stored in float32.
    if size <= _LARGEST_LRN_SIZE and bias >= _LEAST_LRN_BIAS and beta >= _LEAST_LRN_BETA:
        return None
    limits = f"a size up to {_LARGEST_LRN_SIZE}, a bias from {_LEAST_LRN_BIAS:g} and a beta from {_LEAST_LRN_BETA:g}"
    reason = f"On CUDA, LRN takes {limits}. Here they are {size}, {bias:.3g} and {beta:.3g}."
    return Refusal(Code.RUNTIME, finding.anchor, reason)


def _conv_stays(finding: Conv) -> Refusal | None:
    node, weight = finding.anchor, finding.anchor.fact(1)
    if all(map(_outside_group_norm_kernel, finding.beside)):
        reason = f"No GroupNorm beside {node} can be fused, so Transposes around it would only cost time."
        return Refusal(Code.SLOWER, node, reason)
    source = node.scope.home(node.input(1)).producers.get(node.input(1))
    if not weight.is_fixed or (source and source.op == "DequantizeLinear"):
        return Refusal(Code.SLOWER, node, f"The weight of {node} is computed, and would be transposed in every run.")
    if finding.dtype not in _TYPES:
        return Refusal(Code.RUNTIME, node, f"ONNX Runtime has no NhwcConv for {type_name(finding.dtype)}.")
    if not _pads_evenly(node):
        reason = f"{node} may pad its two sides unequally, and normviz uses NhwcConv only with equal padding."
        return Refusal(Code.RUNTIME, node, f"{reason} Move the padding into a Pad node.")
    return None


def _pads_evenly(node: Node) -> bool:
    if "SAME" in node.attribute("auto_pad", ""):
        is_odd = all(isinstance(size, int) and size % 2 for size in (node.fact(1).shape or ())[2:])
        return is_odd and set(node.attribute("strides", [1])) == {1}
    pads = node.attribute("pads", [0] * 4)
    return bool(pads[:2] == pads[2:])


def _demotion(form: Form) -> Refusal | None:
    finding = form.finding
    if isinstance(form, ChannelsLast) and all(
        each.large_mean or _outside_group_norm_kernel(each) for each in form.finding.beside
    ):
        reason = f"No GroupNorm beside {finding.anchor} is fused unless you name that form, so the Conv stays too."
        return Refusal(Code.SLOWER, finding.anchor, reason)
    if form.op == Kind.GROUP and not is_aten_norm(finding.anchor):
        reason = "The CUDA provider expands GroupNormalization into 29 nodes, which are mostly slower than the chain."
        return Refusal(Code.SLOWER, finding.anchor, reason)
    if isinstance(form, FusedLastAxis) and (finding.kind, finding.dtype) == (Kind.RMS, TensorProto.FLOAT16):
        reason = "Fused with its Add, a float16 RMSNorm overflows on older runtimes where the residual stream is large."
        return Refusal(Code.RUNTIME, finding.anchor, reason)
    if form.raised_opset and _is_fused_by_runtime(form):
        reason = (
            f"ONNX Runtime makes one kernel of this chain when it loads the model. {form.op} would raise the opset to "
            f"{form.lowest_opset}, at which older runtimes lack CUDA kernels."
        )
        return Refusal(Code.AT_ITS_BEST, finding.anchor, reason)
    return ort_cpu.demotion(form)


def _is_fused_by_runtime(form: Form) -> bool:
    """Whether the form writes an RMSNorm or a GELU that the runtime can make one kernel of without that op."""
    return Fusable(form.finding).fits() if form.op == Kind.RMS else form.op == "Gelu" and _is_fused_gelu(form)


def _is_fused_gelu(form: Form) -> bool:
    """Whether the nodes are a GELU as the runtime knows it, in which x or half of it multiplies 1 + erf(x / √2)."""
    nodes = [node for node in form.nodes if node.result.is_data]
    if sorted(node.op for node in nodes) != ["Add", "Div", "Erf", "Mul", "Mul"]:
        return False
    add = next(node for node in nodes if node.op == "Add")
    return all(node.scope.fact(name).is_data for node in nodes if add in node.sources for name in node.inputs)


def _outside_attention_kernel(finding: Attention) -> Refusal | None:
    if finding.kernel_type not in _TYPES:
        reason = (
            f"MultiHeadAttention takes float16 or float32, and this attention is of {type_name(finding.kernel_type)}."
        )
    elif (heads := finding.proof.count(finding.proof.axes.heads)) > _MOST_THREADS:
        reason = f"On CUDA, MultiHeadAttention takes up to {_MOST_THREADS:,} heads, and here there are {heads:,}."
    else:
        return None
    return Refusal(Code.RUNTIME, finding.anchor, reason)


def _outside_rotary_kernel(finding: Rotary) -> Refusal | None:
    if finding.head_size <= _MOST_THREADS:
        return None
    reason = f"On CUDA, RotaryEmbedding takes heads of up to {_MOST_THREADS:,} channels, and not {finding.head_size:,}."
    return Refusal(Code.RUNTIME, finding.anchor, reason)


TARGET = Target(
    name="ort-cuda",
    label="ONNX Runtime CUDA",
    provider="cuda",
    rewrites_op=lambda finding: not finding.is_vendor_op,
    preferred=(*_FUSED_NORMS, *ort_cpu.NATIVE_FORMS, Fusable, SafeFusedAttention, FusedAttention, FusedRotary),
    on_request=(LayerNorm, PlainFor16Bits),
    objections={
        **ort_cpu.CANNOT_RUN,
        "LRN": lambda finding: ort_cpu.CANNOT_RUN["LRN"](finding) or _outside_cudnn_lrn(finding),
        "com.microsoft::GroupNorm": _outside_group_norm_kernel,
        "com.microsoft::SkipGroupNorm": _outside_group_norm_kernel,
        "com.microsoft::SkipLayerNormalization": _outside_skip_kernel,
        "com.microsoft::SkipSimplifiedLayerNormalization": _outside_skip_kernel,
        NHWC_CONV: _conv_stays,
        FusedAttention.op: _outside_attention_kernel,
        FusedRotary.op: _outside_rotary_kernel,
    },
    demotion=_demotion,
    objection_to_opset=ort_cpu.loses_kernel,
    has_kernel=ort_cpu.has_kernel,
    judges_whole_model=True,
)
