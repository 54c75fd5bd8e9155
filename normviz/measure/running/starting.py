"""Which execution providers to measure on, and why one cannot be used."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from normviz.errors import NormvizError
from normviz.measure.running.runtime import RunError, Runtime, Staged

CPU = "CPUExecutionProvider"
ANY_GPU = "GPU"
_SUFFIX = "ExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
RUN_CUDA_OPS = ("CUDAExecutionProvider", _TENSORRT)
"""TensorRT has CUDA behind it."""

_LABELS = {"WebGpu": "WebGPU", "Tensorrt": "TensorRT", "Dml": "DirectML"}
_PLATFORMS = {"linux": "Linux", "win32": "Windows", "darwin": "macOS"}


class _Source(NamedTuple):
    """Where to get a provider."""

    packages: str
    platforms: tuple[str, ...]
    needs: str
    """What else it needs in order to start."""


_GPUS = {
    "CUDAExecutionProvider": _Source(
        '"onnxruntime-gpu[cuda,cudnn]"', ("linux", "win32"), "an NVIDIA GPU with its driver, CUDA and cuDNN"
    ),
    _TENSORRT: _Source(
        '"onnxruntime-gpu[cuda,cudnn]"',
        ("linux", "win32"),
        "an NVIDIA GPU with its driver, CUDA and cuDNN, and TensorRT 10 on the library path",
    ),
    "WebGpuExecutionProvider": _Source(
        "onnxruntime and onnxruntime-ep-webgpu", tuple(_PLATFORMS), "a GPU with a Vulkan, Direct3D 12 or Metal driver"
    ),
    "DmlExecutionProvider": _Source("onnxruntime-directml", ("win32",), "a GPU with a Direct3D 12 driver"),
    "MIGraphXExecutionProvider": _Source("onnxruntime-migraphx", ("linux",), "an AMD GPU with ROCm"),
}
_SOURCES = {
    **_GPUS,
    "OpenVINOExecutionProvider": _Source(
        "onnxruntime and onnxruntime-ep-openvino", ("linux", "win32"), "an Intel CPU, GPU or NPU"
    ),
    "CoreMLExecutionProvider": _Source("onnxruntime", ("darwin",), "Core ML"),
}
KNOWN = (CPU, *_SOURCES)


class UnavailableError(NormvizError):
    """A provider did not start. The message gives the cause and the fix."""


def label(provider: str) -> str:
    short = provider.removesuffix(_SUFFIX)
    return _LABELS.get(short, short)


def label_of_spelling(spelling: str) -> str:
    """Of a provider as the user named it, such as "cuda"."""
    labels = {label(name).lower(): label(name) for name in (*KNOWN, ANY_GPU)}
    return labels.get(label(str(spelling)).lower(), str(spelling))


def resolve(requested: str | Sequence[str] | None, runtime: Runtime) -> list[str]:
    """Full provider names. The default is the CPU and the first GPU provider that the runtime offers."""
    offered = next((name for name in _GPUS if name in runtime.about["providers"]), ANY_GPU)
    known = [*runtime.about["known"], *_SOURCES]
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
        raise UnavailableError(_how_to_get(provider, runtime.about["platform"]))
    if provider != CPU:
        runtime.launch(_variables(provider, optimize=optimize))
    try:
        if runtime.start(key, model, provider, optimize=optimize, profile=profile):
            return
        said = runtime.log()
    except RunError as error:
        log = runtime.log()
        if provider == CPU or not runtime.start(key, model, CPU, optimize=False):
            raise
        said = [*log, str(error)]  # The model loads, so the fault is the provider's.
    runtime.stop(key)
    needs = f" It needs {_SOURCES[provider].needs}." if provider in _SOURCES else ""
    raise UnavailableError(f"{label(provider)} did not start: {_cause(said)}.{needs}")


def environment_notes(runtime: Runtime) -> list[str]:
    notes = [f"The plugin {name} did not load: {error}" for name, error in runtime.about["broken_plugins"].items()]
    if len(wheels := runtime.about["wheels"]) > 1:
        notes.append(
            f"The environment holds {' and '.join(wheels)}, which overwrite each other's files. "
            "Uninstall them all, then install one."
        )
    return notes


def _variables(provider: str, *, optimize: bool) -> Mapping[str, str]:
    """TensorRT has no option that turns TF32 off while outputs are compared."""
    return {"NVIDIA_TF32_OVERRIDE": "0"} if provider == _TENSORRT and not optimize else {}


def _how_to_get(provider: str, platform: str) -> str:
    where = 'in an environment of its own, and name its Python: python=, --python, or "Run on" in the inspector.'
    if provider == ANY_GPU:
        usual = "CUDAExecutionProvider", "WebGpuExecutionProvider"
        ways = [f"{_GPUS[name].packages} for {label(name)}" for name in usual if platform in _GPUS[name].platforms]
        return f"This ONNX Runtime has no GPU provider. Install {', or '.join(ways) or 'one that has'}, {where}"
    lacking = f"This ONNX Runtime has no {label(provider)} provider"
    if (source := _SOURCES.get(provider)) is None:
        return f"{lacking}. Install one that has it {where}"
    if platform not in source.platforms:
        return f"{lacking}, which exists only for {' and '.join(map(_PLATFORMS.__getitem__, source.platforms))}."
    return f"{lacking}, which needs {source.needs}. Install {source.packages} {where}"


def _cause(said: Sequence[str]) -> str:
    """The runtime names a missing library in the middle of a long line, and ends with general advice."""
    text = " ".join(said)
    if missing := re.search(r"([\w.+-]+): cannot open shared object|depends on \"([^\"]+)\" which is missing", text):
        return f"the library {missing[1] or missing[2]} was not found"
    if failure := re.search(r"CUDA failure \d+: ([^;]+?) ;", text):
        return failure[1]
    return said[-1] if said else "the runtime gave no reason"
