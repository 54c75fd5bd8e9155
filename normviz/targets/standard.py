"""The target `standard`: native ops, in a model that still runs on ONNX Runtime's CPU provider if it did before."""

from normviz.families.norms.forms.layer_norm import LayerNorm
from normviz.families.norms.forms.plain import PlainFor16Bits
from normviz.targets import ort_cpu
from normviz.targets.target import Target

TARGET = Target(
    name="standard",
    label="standard ONNX",
    preferred=ort_cpu.NATIVE_FORMS,
    on_request=(LayerNorm, PlainFor16Bits),
    objections=ort_cpu.CANNOT_RUN,
    objection_to_opset=ort_cpu.loses_kernel,
    has_kernel=ort_cpu.has_kernel,
    warnings=ort_cpu.WARNINGS,
)
