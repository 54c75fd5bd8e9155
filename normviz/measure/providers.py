"""Which execution providers to measure on, and why one cannot be used."""

from collections.abc import Sequence

from normviz.errors import NormvizError
from normviz.measure.runtime import RunError, Runtime, Staged

CPU = "CPUExecutionProvider"
ANY_GPU = "GPU"
_SUFFIX = "ExecutionProvider"
_GPU_WHEELS = {
    "CUDAExecutionProvider": "onnxruntime-gpu[cuda,cudnn]",
    "TensorrtExecutionProvider": "onnxruntime-gpu, with TensorRT",
    "WebGpuExecutionProvider": "onnxruntime-webgpu",
    "DmlExecutionProvider": "onnxruntime-directml",
    "MIGraphXExecutionProvider": "onnxruntime-migraphx",
}
_LABELS = {"WebGpu": "WebGPU", "Tensorrt": "TensorRT", "Dml": "DirectML"}


class UnavailableError(NormvizError):
    """A provider did not start. The message gives the cause and the fix."""


def label(provider: str) -> str:
    short = provider.removesuffix(_SUFFIX)
    return _LABELS.get(short, short)


def resolve(requested: str | Sequence[str] | None, runtime: Runtime) -> list[str]:
    """Full provider names. The default is the CPU and the first GPU provider that the runtime offers."""
    offered = next((name for name in _GPU_WHEELS if name in runtime.about["providers"]), ANY_GPU)
    known = [*runtime.about["known"], *_GPU_WHEELS]
    spellings = {
        spelling.lower(): name for name in known for spelling in (name, name.removesuffix(_SUFFIX), label(name))
    }
    spellings["gpu"] = offered
    names = [requested] if isinstance(requested, str) else requested or ["cpu", "gpu"]
    if unknown := [name for name in names if str(name).lower() not in spellings]:
        raise NormvizError(f"There is no provider {unknown[0]!r}. Use cpu, gpu, cuda, tensorrt, webgpu or a full name.")
    return list(dict.fromkeys(spellings[name.lower()] for name in names))


def start(runtime: Runtime, key: str, model: Staged, provider: str, *, optimize: bool, profile: bool = False) -> None:
    """Open a session that really has the provider. The runtime itself would fall back to the CPU without a word."""
    if provider not in runtime.about["providers"]:
        wheel = _GPU_WHEELS.get(provider, "onnxruntime-gpu or onnxruntime-webgpu")
        lacking = "no GPU provider" if provider == ANY_GPU else f"no {label(provider)} provider"
        raise UnavailableError(
            f"This build of ONNX Runtime has {lacking}. "
            f"Install {wheel} in an environment of its own, and pass its Python as python= or --python."
        )
    try:
        started = runtime.start(key, model, provider, optimize=optimize, profile=profile)
    except RunError as error:
        if provider == CPU or not runtime.start(key, model, CPU, optimize=False):
            raise
        cause = str(error)  # The model loads, so the fault is the provider's.
    else:
        if started:
            return
        cause = runtime.last_words() or "the runtime gave no reason"
    raise UnavailableError(f"{label(provider)} did not start: {cause}. Check the GPU's driver and libraries.")


def environment_notes(runtime: Runtime) -> list[str]:
    if len(wheels := runtime.about["wheels"]) < 2:
        return []
    return [
        f"The environment holds {' and '.join(wheels)}, which overwrite each other's files. "
        "Uninstall them all, then install one."
    ]
