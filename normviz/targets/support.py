"""What ops and opsets require of the common runtimes, where that is known. Users see these notes for every target."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from onnx import TensorProto

from normviz.families.norms.forms.fusable import Fusable
from normviz.graph.index import Scope
from normviz.rewrite.form import Form

_SUPPORTED = "supported"


@dataclass(frozen=True)
class Support:
    """What one op requires of one runtime, with a link to read more. Each fault of a named version was measured."""

    op: str
    runtime: str
    needs: str
    source: str

    @property
    def is_limit(self) -> bool:
        return self.needs != _SUPPORTED


_REPOSITORY = "https://github.com/microsoft/onnxruntime"
_SOURCES = {
    "ONNX Runtime": f"{_REPOSITORY}/blob/main/docs/OperatorKernels.md",
    "ONNX Runtime's transformer optimizer": f"{_REPOSITORY}/tree/main/onnxruntime/python/tools/transformers",
    "TensorRT": "https://github.com/onnx/onnx-tensorrt/blob/main/docs/operators.md",
    "OpenVINO": "https://github.com/openvinotoolkit/openvino/blob/master/src/frontends/onnx/docs/supported_ops.md",
    "TVM": "https://github.com/apache/tvm/blob/main/python/tvm/relax/frontend/onnx/onnx_frontend.py",
}
_OTHER_SOURCES = {
    ("LayerNormalization", "TVM"): "https://github.com/apache/tvm/pull/19772",
}

_CUDA_ONLY = {"ONNX Runtime": "the CUDA provider; not standard ONNX"}
_VENDOR_OP = {"ONNX Runtime": "its own op, not standard ONNX"}
_SKIP_NORMS = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
_SKIP_IN_FLOAT16 = "on CUDA in float16, a build of June 2026 or later, which sums the squares in float32"

_NEEDS = {
    "GroupNormalization": {
        "ONNX Runtime": "1.18 or later; it has no kernel, and takes a one-pass variance in the stash_type",
        "TensorRT": "10.9 or later; a single group is reported wrong in 10.16",
        "OpenVINO": "2026.2 or later; 2026.5 does not compile it inside If or Loop",
        "TVM": "a static rank; its variance is one-pass",
    },
    "LayerNormalization": {
        "ONNX Runtime": "1.27 or later for inputs with a large mean; before that its variance on the CPU is one-pass",
        "TensorRT": "8.6 or later",
        "OpenVINO": _SUPPORTED,
        "TVM": "a build from mid-2026 on, unless the op has a bias",
    },
    "RMSNormalization": {
        "ONNX Runtime": "1.23 or later; at this opset QuantizeLinear needs 1.24, and LpNormalization 1.25",
        "ONNX Runtime's transformer optimizer": "the chain, since 1.32 no longer makes its fusions after a fold",
        "TensorRT": "10.15 or later",
        "OpenVINO": "2026.3 or later",
    },
    "InstanceNormalization": {"ONNX Runtime": "no float64", "TensorRT": _SUPPORTED, "OpenVINO": _SUPPORTED},
    "LpNormalization": {
        "ONNX Runtime": _SUPPORTED,
        "TensorRT": _SUPPORTED,
        "OpenVINO": _SUPPORTED,
        "TVM": "not supported",
    },
    "LRN": {
        "ONNX Runtime": "four dimensions, an odd size, no float64; on CUDA also size ≤ 16, bias ≥ 1e-5 and beta ≥ 0.01",
        "TensorRT": "an odd size up to 15",
        "OpenVINO": "a bias that is a whole number: with 0.5 or 1.5, 2026.5 gives wrong values",
        "TVM": "three or four dimensions, which it lowers to pooling",
    },
    "Clip": {"ONNX Runtime": _SUPPORTED, "TensorRT": _SUPPORTED, "OpenVINO": _SUPPORTED},
    "Attention": {"ONNX Runtime": "1.23 or later; 1.23.2 if heads share their keys, which 1.23.0 mixes up"},
    "RotaryEmbedding": {"ONNX Runtime": "1.23 or later"},
    "Gelu": {"ONNX Runtime": _SUPPORTED},
    "Swish": {"ONNX Runtime": "1.24 or later; it has no kernel, and runs the op as several nodes"},
    **dict.fromkeys(("GroupNorm", "SkipGroupNorm", "NhwcConv"), _CUDA_ONLY),
    **dict.fromkeys((*_SKIP_NORMS, "MultiHeadAttention"), _VENDOR_OP),
}


class _LostKernel(NamedTuple):
    """The opset from which ONNX Runtime, up to `version`, has no CUDA kernel for some op."""

    opset: int
    version: str = "1.23"
    source: str = f"{_REPOSITORY}/issues/26393"  # and 27728


_LOST_CUDA_KERNELS = {
    "Pad": _LostKernel(19),
    "Resize": _LostKernel(19, "1.24", f"{_REPOSITORY}/pull/27415"),
    **dict.fromkeys(("ConstantOfShape", "Flatten", "Identity", "If", "Loop"), _LostKernel(21)),
    **dict.fromkeys(("ConvTranspose", "MaxPool"), _LostKernel(22)),
}
_WITHOUT_DOUBLE_STASH = Support(
    "GroupNormalization",
    "TVM",
    "the form 'native', since 0.27 refuses a stash_type of double",
    "https://github.com/apache/tvm/pull/19907",
)
_WITH_NEWER_CASTS = Support(
    "Cast",
    "ONNX Runtime",
    "a recent version to fuse a float16 RMSNorm from opset 21 on, since older ones know Cast only up to opset 20",
    f"{_REPOSITORY}/blob/main/onnxruntime/core/optimizer/layer_norm_fusion.cc",
)


def support_of_op(op: str) -> tuple[Support, ...]:
    return tuple(
        Support(op, runtime, needs, _OTHER_SOURCES.get((op, runtime)) or _SOURCES[runtime])
        for runtime, needs in _NEEDS.get(op, {}).items()
    )


def support_for(form: Form, written: Scope) -> tuple[Support, ...]:
    """What the ops that a form writes need of the common runtimes.

    `written` holds the nodes of the form, at the opset that the model is to have.
    """
    needs: list[Support] = []
    if isinstance(form, Fusable) and written.opset >= 21 and any(node.op == "Cast" for node in written.nodes):
        needs.append(_WITH_NEWER_CASTS)
    for node in written.walk():
        needs += support_of_op(op := node.proto.op_type)
        if op == "GroupNormalization" and node.attribute("stash_type") == TensorProto.DOUBLE:
            needs = [_WITHOUT_DOUBLE_STASH if (each.op, each.runtime) == (op, "TVM") else each for each in needs]
        if op in _SKIP_NORMS and node.result.dtype == TensorProto.FLOAT16:
            needs.append(Support(op, "ONNX Runtime", _SKIP_IN_FLOAT16, f"{_REPOSITORY}/pull/28682"))
    return tuple(dict.fromkeys(needs))


def support_at(opset: int, present: int, ops: Iterable[str]) -> Iterator[Support]:
    """What a model's `ops` need of the common runtimes once its opset is raised from `present` to `opset`."""
    for op in sorted(ops):
        if (lost := _LOST_CUDA_KERNELS.get(op)) and present < lost.opset <= opset:
            lack = f"which lacks kernels for opset {lost.opset} and some later ones"
            yield Support(op, "ONNX Runtime", f"on CUDA, a later version than {lost.version}, {lack}", lost.source)
        if op == "DFT" and present < 20 <= opset:
            needs = "opset 19 or lower: from 20 on, 2026.5 gives other values for axis 2"
            yield Support(op, "OpenVINO", needs, _SOURCES["OpenVINO"])
