"""The target `portable`: standard ONNX alone, at `max_opset` or below, for an older runtime, an NPU or a converter.

Without `max_opset` the model keeps its opset. Like `standard`, it keeps to forms that ONNX Runtime runs on the CPU.
"""

from normviz.families.attention.vendor_ops import PlainAttention, PlainRotary
from normviz.families.norms.forms.conv import StandardConv
from normviz.families.norms.forms.layer_norm import LayerNorm
from normviz.families.norms.forms.lrn import PlainLrn
from normviz.families.norms.forms.native import SINCE
from normviz.families.norms.forms.plain import Plain, PlainFor16Bits
from normviz.families.norms.lrn import Lrn
from normviz.graph.inference.shapes import is_aten_norm
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.refusal import Code, Refusal
from normviz.targets import ort_cpu
from normviz.targets.target import Target


def _demotion(form: Form) -> Refusal | None:
    finding, anchor = form.finding, form.finding.anchor
    if finding.is_vendor_op or is_aten_norm(anchor) or min(anchor.scope.opset, form.opset) < SINCE.get(anchor.op, 0):
        return None  # The lowered model cannot have this op, so it must be rewritten.
    if (finding.is_native and not _is_unfit_lrn(finding)) or anchor.op == "MeanVarianceNormalization":
        return Refusal(Code.AT_ITS_BEST, anchor, f"Opset {form.opset} has {anchor.op}, so the node stays.")
    if isinstance(form, Plain) and not PlainFor16Bits(finding).fits():
        return Refusal(Code.AT_ITS_BEST, anchor, f"Opset {form.opset} has every op of this chain, so it stays.")
    return None


def _is_unfit_lrn(finding: Finding) -> bool:
    return isinstance(finding, Lrn) and ort_cpu.TARGET.objections[Lrn.kind](finding) is not None


TARGET = Target(
    name="portable",
    label="portable ONNX",
    rewrites_op=lambda finding: finding.anchor.op != "Conv",
    preferred=(*ort_cpu.NATIVE_FORMS, StandardConv, Plain, PlainLrn, PlainAttention, PlainRotary),
    on_request=(LayerNorm,),
    objections=ort_cpu.CANNOT_RUN,
    demotion=_demotion,
    objection_to_opset=ort_cpu.loses_kernel,
    has_kernel=ort_cpu.has_kernel,
    warnings=ort_cpu.WARNINGS,
    lowers=True,
)
