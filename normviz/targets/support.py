"""What each native op needs of the common runtimes, where that is known. It is shown whatever the target."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Support:
    """What one op needs of one runtime, and where that is stated."""

    op: str
    runtime: str
    needs: str
    source: str


_SOURCES = {
    "ONNX Runtime": "https://github.com/microsoft/onnxruntime/blob/main/docs/OperatorKernels.md",
    "TensorRT": "https://github.com/onnx/onnx-tensorrt/blob/main/docs/operators.md",
    "OpenVINO": "https://github.com/openvinotoolkit/openvino/blob/master/src/frontends/onnx/docs/supported_ops.md",
    "TVM": "https://github.com/apache/tvm/blob/main/python/tvm/relax/frontend/onnx/onnx_frontend.py",
}

_NEEDS = {
    "GroupNormalization": {
        "ONNX Runtime": "1.18 or later; it has no kernel, and expands the op into a one-pass variance",
        "TensorRT": "10.9 or later; a single group is reported wrong in 10.16",
        "OpenVINO": "lists version 18 of the op only, not version 21",
        "TVM": "a static rank",
    },
    "LayerNormalization": {
        "ONNX Runtime": "supported; before 1.27 its variance on the CPU is one-pass",
        "TensorRT": "8.6 or later",
        "OpenVINO": "supported",
    },
    "RMSNormalization": {
        "ONNX Runtime": "1.23 or later; at this opset QuantizeLinear needs 1.24, and LpNormalization 1.25",
        "TensorRT": "10.15 or later",
        "OpenVINO": "not listed",
    },
    "InstanceNormalization": {"ONNX Runtime": "no float64", "TensorRT": "supported", "OpenVINO": "supported"},
    "LpNormalization": {"ONNX Runtime": "supported", "TensorRT": "supported", "OpenVINO": "supported", "TVM": "absent"},
    "LRN": {
        "ONNX Runtime": "four dimensions, an odd size, no float64",
        "TensorRT": "an odd size up to 15",
        "OpenVINO": "supported",
        "TVM": "three or four dimensions, which it lowers to pooling",
    },
    "Clip": {"ONNX Runtime": "supported", "TensorRT": "supported", "OpenVINO": "supported"},
}


def support_for(ops: Iterable[str]) -> tuple[Support, ...]:
    return tuple(
        Support(op, runtime, needs, _SOURCES[runtime])
        for op in dict.fromkeys(ops)
        for runtime, needs in _NEEDS.get(op, {}).items()
    )
