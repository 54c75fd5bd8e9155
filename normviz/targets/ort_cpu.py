"""The target `ort-cpu`: standard ONNX, in the forms that ONNX Runtime's CPU provider runs best.

That provider has no GroupNormalization kernel, and expands the op into a slow one-pass variance. Its
LayerNormalization is fast and accurate. benchmarks/forms.py measures these forms and their rivals.
"""

from onnx import TensorProto

from normviz.families.activations.forms import NativeActivation
from normviz.families.attention.dot_product.forms import BranchingAttention
from normviz.families.norms.forms.clip import NativeClip
from normviz.families.norms.forms.instance_norm import InstanceNorm
from normviz.families.norms.forms.layer_norm import LayerNorm, UncentredLayerNorm
from normviz.families.norms.forms.lrn import NativeLrn, PlainLrn, SafeLrn
from normviz.families.norms.forms.native import Native, SafeNative
from normviz.families.norms.forms.plain import PlainFor16Bits
from normviz.families.norms.lrn import Lrn
from normviz.graph.facts import type_name
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import CASTS, RESHAPES
from normviz.graph.passes.lowering.kernels import runs_at
from normviz.providers.catalogue import installed_runtime
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal
from normviz.targets.target import Objection, Target

_COMMON_TYPES = {TensorProto.FLOAT, TensorProto.FLOAT16}
_TYPES_WITHOUT_CLIP = {TensorProto.INT16, TensorProto.UINT16, TensorProto.BFLOAT16}
_OPTIMIZED_AWAY = {"Identity", "Dropout", "Add", "Sub", "Mul", "Div", "Expand", "Slice", "Transpose", *CASTS}
_TAKE_BFLOAT16 = {*CASTS, *RESHAPES, "Transpose", "LayerNormalization"}
_LACK_FLOAT64 = {
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Expm1", "Log1p", "Mean", "Sinh", "Tan"),
    *("AveragePool", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "LpPool", "MaxRoiPool", "MaxUnpool"),
    *("Col2Im", "Conv", "ConvTranspose", "Det", "Hardmax", "InstanceNormalization", "LRN", "Resize", "Upsample"),
}
_LEAST_LRN_BIAS = 1e-3
"""The least bias of an LRN, as a multiple of its alpha. It is about the rounding error of 100² in float32."""
_STUCK_BELOW_22 = {"Bernoulli", "GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign"}
"""The ops, beside the Random ones, for which the CPU provider has no kernel from opset 22 on."""
_INLINED_BELOW_19 = {
    *("Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Selu", "Softplus", "Softsign"),
    "ThresholdedRelu",
}
"""The ops that the runtime expands into their definitions for a type without a kernel, but only below opset 19."""


def has_kernel(node: Node) -> bool:
    """Whether the CPU provider runs the node in its type. Float16 always runs, by casts to float32 where needed."""
    dtypes = {node.fact(0).dtype, node.result.dtype}
    if TensorProto.BFLOAT16 in dtypes:
        return node.op in _TAKE_BFLOAT16 or not node.result.is_data
    is_spelt_with_erf = node.op == "Gelu" and node.attribute("approximate", "none") == "none"
    if TensorProto.DOUBLE in dtypes and (node.op in _LACK_FLOAT64 or is_spelt_with_erf):
        return False
    return runs_at(node, node.scope.opset) and not (node.scope.opset >= 22 and _is_stuck_below_22(node))


def loses_kernel(node: Node, opset: int) -> Refusal | None:
    """A refusal if the CPU provider runs the node at its own opset but not at `opset`, and otherwise None."""
    present = node.scope.opset
    if node.op in _INLINED_BELOW_19 and present < 19 <= opset:
        dtype, safe = node.fact(0).dtype, {TensorProto.UNDEFINED, TensorProto.BFLOAT16, *_COMMON_TYPES}
        is_lost = dtype == TensorProto.INT64 if node.op == "Relu" else dtype not in safe
    else:
        is_lost = present < 22 <= opset and _is_stuck_below_22(node)
    if not is_lost:
        return None
    return Refusal(
        Code.RUNTIME, node, f"This fold needs opset {opset}, at which ONNX Runtime can no longer run {node}."
    )


def _is_stuck_below_22(node: Node) -> bool:
    return node.op in _STUCK_BELOW_22 or node.op.startswith("Random")


def _cannot_run_clip(finding: Finding) -> Refusal | None:
    if finding.dtype in _COMMON_TYPES:
        return None
    if finding.dtype in _TYPES_WITHOUT_CLIP:
        return Refusal(Code.RUNTIME, finding.anchor, f"ONNX Runtime has no Clip for {type_name(finding.dtype)}.")
    if relu := _relu_before(finding.scope, finding.x):
        reason = f"ONNX Runtime cannot load a {type_name(finding.dtype)} Clip that follows a Relu, here {relu}."
        return Refusal(Code.RUNTIME, relu, reason)
    return None


def _relu_before(scope: Scope, name: str) -> Node | None:
    """A Relu that may directly produce this tensor once the runtime has optimized the graph, or None.

    The runtime inlines functions and branches, and removes nodes that do nothing.
    """
    pending = [(scope, name)]
    while pending:
        scope, name = pending.pop()
        scope = scope.home(name)
        if (node := scope.producers.get(name)) is None:
            if scope.owner and scope is scope.owner.callee and name in scope.inputs:
                pending.append((scope.owner.scope, scope.owner.input(scope.inputs.index(name))))
        elif node.op == "Relu":
            return node
        elif node.callee or node.op == "If":
            position = node.outputs.index(name)
            pending += [(inner, output) for inner in node.inner for output in inner.outputs[position : position + 1]]
        elif node.op in _OPTIMIZED_AWAY:
            variables = [each for each in node.inputs if each and not scope.fact(each).constant]
            pending += [(scope, variables[0])] if len(variables) == 1 else []
    return None


def _cannot_run_lrn(finding: Lrn) -> Refusal | None:
    anchor, size = finding.anchor, finding.attributes["size"]
    if size % 2 == 0:
        reason = f"The window of {anchor} spans {size} channels, and ONNX Runtime runs LRN with odd sizes only."
        return Refusal(Code.RUNTIME, anchor, reason)
    # Lowering a native LRN would not help with its type, for which pooling has no kernel either.
    if finding.dtype not in _COMMON_TYPES and not finding.is_native:
        return Refusal(Code.RUNTIME, anchor, f"ONNX Runtime has no LRN for {type_name(finding.dtype)}.")
    bias, alpha = (finding.attributes[name] for name in ("bias", "alpha"))
    if bias < _LEAST_LRN_BIAS * alpha and not finding.is_native:
        reason = (
            "ONNX Runtime's LRN keeps a running sum over the channels, which rounding can make negative. "
            f"With a bias of only {bias:.3g} beside an alpha of {alpha:.3g}, that gives NaN on ordinary inputs."
        )
        return Refusal(Code.RUNTIME, anchor, reason)
    return None


def _lrn_needs_reshapes(finding: Finding) -> Refusal | None:
    if finding.end.result.rank == 4:
        return None
    reason = f"ONNX Runtime's LRN takes four dimensions only, so for this target {finding.anchor} stays as it is."
    return Refusal(Code.RUNTIME, finding.anchor, reason)


def _cannot_load_swish(finding: Finding) -> Refusal | None:
    if finding.scope.opset >= 24 or installed_runtime() >= (1, 24):
        return None
    reason = "Swish needs opset 24, which the installed ONNX Runtime cannot load. Upgrade that to 1.24 or later."
    return Refusal(Code.RUNTIME, finding.anchor, reason)


def demotion(form: Form) -> Refusal | None:
    """A refusal to take Swish by default. The runtime has a kernel for x · sigmoid(α · x), but none for that op."""
    if form.op != "Swish":
        return None
    if any(node.op == "Sigmoid" for node in form.nodes):
        reason = "ONNX Runtime makes one kernel of this chain when it loads the model, but runs Swish as several nodes."
        return Refusal(Code.AT_ITS_BEST, form.finding.anchor, reason)
    return Refusal(Code.SLOWER, form.finding.anchor, "ONNX Runtime has no Swish kernel, so this fold gains nothing.")


def _slower_clip(finding: Finding) -> Refusal | None:
    return _slower(finding, "in float16") if finding.dtype == TensorProto.FLOAT16 else None


def _slower(finding: Finding, where: str) -> Refusal:
    reason = f"On ONNX Runtime's CPU provider {finding.kind} is slower than this chain {where}, so it is left alone."
    return Refusal(Code.SLOWER, finding.anchor, f"{reason} The target 'standard' folds it.")


NATIVE_FORMS: tuple[type[Form], ...] = (
    SafeNative,
    Native,
    InstanceNorm,
    SafeLrn,
    NativeLrn,
    NativeClip,
    NativeActivation,
)
"""The forms that write ONNX's own op for each kind, with a guard against the runtime's faults where one is needed."""

CANNOT_RUN: dict[str, Objection] = {"Clip": _cannot_run_clip, "LRN": _cannot_run_lrn, "Swish": _cannot_load_swish}

WARNINGS = {
    "GroupNormalization": (
        "On ONNX Runtime's CPU provider GroupNormalization is slower than the chain. The form 'layer-norm', which the "
        "target 'ort-cpu' prefers, is made for that provider."
    ),
    "Swish": (
        "ONNX Runtime makes one kernel of Sigmoid and Mul, but runs Swish as several nodes, which is slower. The "
        "targets 'ort-cpu' and 'ort-cuda' keep the chain."
    ),
    "LRN": (
        "On ONNX Runtime's CPU provider LRN is less accurate than the chain after a channel that is thousands of "
        "times larger than the next."
    ),
}

TARGET = Target(
    name="ort-cpu",
    label="ONNX Runtime CPU",
    preferred=(LayerNorm, *NATIVE_FORMS, PlainLrn, BranchingAttention),
    on_request=(UncentredLayerNorm, PlainFor16Bits),
    objections={
        **CANNOT_RUN,
        "Clip": lambda finding: _slower_clip(finding) or _cannot_run_clip(finding),
        "LRN": lambda finding: _cannot_run_lrn(finding) or _lrn_needs_reshapes(finding),
        "LpNormalization": lambda finding: _slower(finding, "on any axis"),
    },
    demotion=demotion,
    objection_to_opset=loses_kernel,
    has_kernel=has_kernel,
    warnings=WARNINGS,
)
