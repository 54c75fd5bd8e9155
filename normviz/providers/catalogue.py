"""The execution providers of ONNX Runtime: where to get each, how to start it, and what is particular to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
ANY_GPU = "GPU"
"""The name that stands for a GPU provider when the user asks for one and the runtime offers none."""

NO_GPU = "This ONNX Runtime has no GPU provider."
_SUFFIX = "ExecutionProvider"
_PLATFORMS = {"linux": "Linux", "win32": "Windows", "darwin": "macOS"}
_GPU_WHEEL = '"onnxruntime-gpu[cuda,cudnn]"'


@dataclass(frozen=True)
class Provider:
    """What normviz knows of one execution provider: how to install it, how to start it and how to time it."""

    name: str
    label: str
    packages: str = ""
    """The Python packages to install in order to get the provider."""
    platforms: tuple[str, ...] = tuple(_PLATFORMS)
    needs: str = ""
    """The hardware, drivers and libraries that the provider needs in order to start."""
    is_gpu: bool = False
    behind: tuple[str, ...] = ()
    """The providers that take the nodes which this one cannot run, before the CPU does."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The provider options of every session. `{cache}` stands for a folder that lasts as long as the measurement."""
    exact_options: Mapping[str, str] = field(default_factory=dict)
    """Further options, for a session without optimizations, that forbid rounding coarser than the model's types."""
    exact_variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables that forbid rounding coarser than the model's types, where no option does."""
    default_precision: str = "float32"
    """The precision in which a default session may compute a float32 model."""
    device: str = ""
    """The runtime's name for the device on which tensors stay during timing. It is empty for the CPU."""
    has_fence: bool = True
    """Whether one can wait for the provider to finish its work without reading a result back."""
    preloads_libraries: bool = False
    """Whether the provider's libraries may come as Python packages, which the runtime loads only when asked."""

    def session_options(self, cache: str, *, is_exact: bool) -> dict[str, str]:
        options = {**self.options, **(self.exact_options if is_exact else {})}
        return {name: value.format(cache=cache) for name, value in options.items()}


_ALL = (
    Provider(CPU, "CPU"),
    Provider(
        CUDA,
        "CUDA",
        _GPU_WHEEL,
        ("linux", "win32"),
        "an NVIDIA GPU with its driver, CUDA and cuDNN",
        is_gpu=True,
        exact_options={"use_tf32": "0"},
        default_precision="float16",  # TF32 has as many digits.
        device="cuda",
        preloads_libraries=True,
    ),
    Provider(
        "TensorrtExecutionProvider",
        "TensorRT",
        _GPU_WHEEL,
        ("linux", "win32"),
        "an NVIDIA GPU with its driver, CUDA and cuDNN, and TensorRT 10 on the library path",
        is_gpu=True,
        behind=(CUDA,),
        options={"trt_engine_cache_enable": "True", "trt_engine_cache_path": "{cache}"},
        exact_variables={"NVIDIA_TF32_OVERRIDE": "0"},
        default_precision="float16",
        device="cuda",
        preloads_libraries=True,
    ),
    Provider(
        "WebGpuExecutionProvider",
        "WebGPU",
        "onnxruntime and onnxruntime-ep-webgpu",
        needs="a GPU with a Vulkan, Direct3D 12 or Metal driver",
        is_gpu=True,
        device="webgpu",
        has_fence=False,
    ),
    Provider(
        "DmlExecutionProvider",
        "DirectML",
        "onnxruntime-directml",
        ("win32",),
        "a GPU with a Direct3D 12 driver",
        is_gpu=True,
        device="dml",
    ),
    Provider(
        "MIGraphXExecutionProvider", "MIGraphX", "onnxruntime-migraphx", ("linux",), "an AMD GPU with ROCm", is_gpu=True
    ),
    Provider(
        "OpenVINOExecutionProvider",
        "OpenVINO",
        "onnxruntime-openvino, or onnxruntime and onnxruntime-ep-openvino,",
        ("linux", "win32"),
        "an Intel CPU, GPU or NPU",
    ),
    # In its older format, the default, Core ML runs no norm op.
    Provider(
        "CoreMLExecutionProvider", "CoreML", "onnxruntime", ("darwin",), "Core ML", options={"ModelFormat": "MLProgram"}
    ),
    Provider(
        "QNNExecutionProvider", "QNN", "onnxruntime and onnxruntime-qnn", ("linux", "win32"), "a Qualcomm NPU or GPU"
    ),
)
_FOUND_ONLY_BY_NAME = (
    Provider("NvTensorRTRTXExecutionProvider", "TensorRT-RTX", default_precision="float16", device="cuda"),
)
"""The providers that are never suggested or chosen as the GPU, but have settings for a user who names one."""

KNOWN = {each.name: each for each in _ALL}
"""The providers that users can choose from, by name. Of the GPU providers, an earlier one is preferred."""


def provider(name: str) -> Provider:
    """The provider of this name. One that is not in the catalogue gets a plain entry, without options."""
    known = (each for each in (*_ALL, *_FOUND_ONLY_BY_NAME) if each.name == name)
    return next(known, Provider(name, name.removesuffix(_SUFFIX)))


def label(name: str) -> str:
    return provider(name).label


def spellings(name: str) -> set[str]:
    """The ways in which users name a provider, in lower case."""
    return {each.lower() for each in (name, name.removesuffix(_SUFFIX), label(name))}


def label_of_spelling(spelling: str) -> str:
    """The label of a provider as the user named it, such as "cuda"."""
    return next((label(name) for name in (*KNOWN, ANY_GPU) if str(spelling).lower() in spellings(name)), str(spelling))


def has_kernels_of(name: str, owner: str) -> bool:
    """Whether a session on the provider `name` can run the kernels of the provider `owner`."""
    return owner in (name, *provider(name).behind)


def how_to_get(name: str, platform: str) -> str:
    """Advice on how to install a provider, for a user whose runtime lacks it."""
    where = 'in an environment of its own, and name its Python: python=, --python, or "Run on" in the inspector.'
    if name == ANY_GPU:
        usual = KNOWN[CUDA], KNOWN["WebGpuExecutionProvider"]
        ways = [f"{each.packages} for {each.label}" for each in usual if platform in each.platforms]
        return f"{NO_GPU} Install {', or '.join(ways) or 'one that has'}, {where}"
    wanted, lacking = provider(name), f"This ONNX Runtime has no {label(name)} provider"
    if not wanted.packages:
        return f"{lacking}. Install one that has it {where}"
    if platform not in wanted.platforms:
        return f"{lacking}, which exists only for {' and '.join(map(_PLATFORMS.__getitem__, wanted.platforms))}."
    return f"{lacking}, which needs {wanted.needs}. Install {wanted.packages} {where}"


@cache
def installed_runtime() -> tuple[int, ...]:
    """The major and the minor version of the installed ONNX Runtime."""
    import onnxruntime  # Few searches need to know, and the import takes time.

    return tuple(map(int, onnxruntime.__version__.split(".")[:2]))
