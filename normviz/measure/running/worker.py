"""The process that runs ONNX Runtime. It answers one JSON line with another, and passes arrays in .npz files.

This file runs as a script under any environment's Python, so it imports only NumPy and ONNX Runtime.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import importlib
import importlib.util
import json
import os
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from queue import Queue
from typing import Any

import numpy as np
import onnxruntime as ort

_MIN_PAIRS, _MAX_PAIRS = 8, 200
_SHORTEST_SAMPLE = 1e-3  # seconds; quicker runs are timed in batches
_PROFILED_RUNS = 5
_KERNEL_TIME = "_kernel_time"
_PR_SET_PDEATHSIG = 1
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FLOATS = {"tensor(float16)": np.float16, "tensor(float)": np.float32, "tensor(double)": np.float64}

_sessions: dict[str, Any] = {}
_plugins: list[str] = []
"""The providers that came as packages of their own."""


def about() -> dict[str, Any]:
    plugins = _plugin_modules()
    broken = _register(plugins)
    names = {str(wheel.metadata["Name"]).lower().replace("_", "-") for wheel in metadata.distributions()}
    names -= {module.replace("_", "-") for module in plugins}  # onnxruntime-qnn was a whole runtime at first.
    builds = ("", "-gpu", "-webgpu", "-directml", "-openvino", "-rocm", "-migraphx", "-qnn", "-training")
    return {
        "version": ort.__version__,
        "providers": [*ort.get_available_providers(), *_plugins],
        "known": [*ort.get_all_providers(), *_plugins],
        "wheels": [f"onnxruntime{build}" for build in builds if f"onnxruntime{build}" in names],
        "broken_plugins": broken,
        "platform": sys.platform,
    }


def start(
    key: str,
    path: str,
    folder: str | None,
    is_variant: bool,
    providers: list[Any],
    optimize: bool,
    disabled: list[str],
    preload: bool,
    profile: str | None = None,
    is_verbose: bool = False,
) -> list[str]:
    """Open a session, and return the providers that really started. `providers` has pairs of a name and its options."""
    options = _session_options(folder, optimize, is_variant, profile)
    options.log_severity_level = 1 if is_verbose else 3
    if len(providers) == 1:  # Only the CPU shares an allocator, with which WebGPU's plugin 0.5 goes wrong.
        options.add_session_config_entry("session.use_env_allocators", "1")
    if preload and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    listed = _listed(providers, options)
    home, content = Path.cwd(), Path(path).read_bytes()
    os.chdir(folder or home)  # Before 1.21 the runtime looks for the weights here, whatever it is told.
    try:
        _sessions[key] = ort.InferenceSession(content, options, listed, enable_fallback=0, disabled_optimizers=disabled)
    finally:
        os.chdir(home)
    return list(_sessions[key].get_providers())


def _session_options(folder: str | None, optimize: bool, is_variant: bool, profile: str | None) -> Any:
    options = ort.SessionOptions()
    # Two sessions take turns, and the idle one's threads must not spin on the cores of the other.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if is_variant:
        # The default order may put off a tensor's last reader to the end, and so keep every tensor.
        options.execution_order, options.enable_mem_pattern = ort.ExecutionOrder.PRIORITY_BASED, False
        # The runtime reuses buffers by declared shapes. A wrong one that the model survives may break the added nodes.
        options.enable_mem_reuse = False
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, profile
    return options


def stop(key: str) -> None:
    _sessions.pop(key, None)


def run(key: str, feeds: str, results: str) -> list[str]:
    """Run a session, save its outputs in order to the file `results`, and return their names."""
    session = _sessions[key]
    names = [output.name for output in session.get_outputs()]
    arrays: dict[str, Any] = {}
    inputs = _wanted(_load(feeds), session)  # An output may share an input's memory, so that must live on.
    for name, result in zip(names, session.run(None, inputs)):  # noqa: B905 (older Pythons)
        arrays.update(_arrays(name, result))
    np.savez(results, *arrays.values())
    return list(arrays)


def benchmark(keys: list[str], feeds: str, seconds: float, device: str, has_fence: bool) -> list[list[float]]:
    """For each session, samples of its seconds per run on the inputs in the file `feeds`.

    The sessions take turns, in alternating order, so that drift affects all alike. `has_fence` says whether the
    provider can be told to wait until its device has finished.
    """
    arrays = _load(feeds)  # The sessions share one copy, since where its pages lie affects the speed.
    runs = [_bound_run(_sessions[key], _wanted(arrays, _sessions[key]), device, has_fence) for key in keys]
    warm = [min(_time(run_once, 1) for _ in range(2)) for run_once in runs]
    batch = max(1, round(_SHORTEST_SAMPLE / min(warm)))
    samples: list[list[float]] = [[] for _ in keys]
    deadline = time.perf_counter() + seconds
    for turn in range(_MAX_PAIRS):
        if turn >= _MIN_PAIRS and turn % 2 == 0 and time.perf_counter() > deadline:
            break
        for k in range(len(keys))[:: -1 if turn % 2 else 1]:
            samples[k].append(_time(runs[k], batch))
    return samples


def kernels(key: str, feeds: str) -> list[tuple[str, str, str, bool, float]]:
    """The node, op and provider of each kernel of a profiled session, whether it gives floats, and its seconds."""
    session, runs = _sessions[key], 0
    arrays, deadline = _wanted(_load(feeds), session), time.perf_counter() + 1
    while runs < 2 or (runs < _PROFILED_RUNS and time.perf_counter() < deadline):
        session.run(None, arrays)
        runs += 1
    times: dict[tuple[str, str, str, bool], list[float]] = {}
    for event in json.loads(Path(session.end_profiling()).read_text(errors="replace"), strict=False):
        if event["name"].endswith(_KERNEL_TIME):
            node, facts = event["name"][: -len(_KERNEL_TIME)], event["args"]
            types = [name for output in facts.get("output_type_shape", ()) for name in output]
            gives_floats = any("float" in name.lower() or name == "double" for name in types)
            times.setdefault((node, facts["op_name"], facts["provider"], gives_floats), []).append(event["dur"] / 1e6)
    # Take the shortest time of a few runs. A node in a loop is called several times in each run.
    return [(*kernel, min(each) * len(each) / runs) for kernel, each in times.items()]


def _plugin_modules() -> list[str]:
    """The packages that supply a provider. They are recognized by their source, since importing others may be slow."""
    specs = (
        importlib.util.find_spec(each.name) for each in pkgutil.iter_modules() if each.name.startswith("onnxruntime_")
    )
    return sorted({spec.name for spec in specs if spec and spec.origin and _is_plugin(spec.name, Path(spec.origin))})


def _is_plugin(module: str, source: Path) -> bool:
    return module.startswith("onnxruntime_ep_") or b"get_ep_names" in source.read_bytes()


def _register(packages: list[str]) -> dict[str, str]:
    """Register the providers of these plugin packages, and return the error of each that could not be loaded."""
    broken = {}
    for package in packages:
        try:
            plugin = importlib.import_module(package)
            ort.register_execution_provider_library(package, plugin.get_library_path())
            _plugins.extend(plugin.get_ep_names())
        except Exception as error:
            broken[package.replace("_", "-")] = str(error)
    return broken


def _listed(providers: list[Any], options: Any) -> list[Any] | None:
    """The `providers` argument for a session. For a plugin it is None, and the provider is added to `options`."""
    name, settings = providers[0]
    if name not in _plugins:
        return [(name, settings) if settings else name for name, settings in providers]
    devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
    if not devices:
        raise RuntimeError("the plugin found no device")
    options.add_provider_for_devices(devices[:1], settings)
    return None


def _load(path: str) -> dict[str, Any]:
    with np.load(path) as stored:
        return {name: stored[f"arr_{k}"] for k, name in enumerate(stored["names"].tolist())}


def _wanted(arrays: dict[str, Any], session: Any) -> dict[str, Any]:
    """The arrays that the session takes as inputs, with floats cast to the types that it expects."""
    types = {value.name: value.type for value in (*session.get_inputs(), *session.get_overridable_initializers())}
    return {
        name: array.astype(_FLOATS.get(types[name], array.dtype), copy=False)
        for name, array in arrays.items()
        if name in types
    }


def _arrays(name: str, result: Any) -> Iterator[tuple[str, Any]]:
    """Yield the named tensors of one output. Sequences and maps are taken apart into "name[key]"."""
    if isinstance(result, (list, dict)):
        for key, part in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _arrays(f"{name}[{key}]", part)
    elif result is not None:
        array = np.asarray(result)
        yield name, array.astype(str) if array.dtype == object else array


def _bound_run(session: Any, arrays: dict[str, Any], device: str, has_fence: bool) -> Callable[[], object]:
    """Return a function that runs the session once, for timing.

    On a GPU the tensors stay on the device, and a run ends only when the device has finished.
    """
    if not device:
        return lambda: session.run(None, arrays)
    binding = session.io_binding()
    for name, array in arrays.items():
        binding.bind_cpu_input(name, array)  # copied to the device that reads it, once and here
    for output in session.get_outputs():
        # Without a fence, only reading a result back waits for the device.
        binding.bind_output(output.name, device if has_fence else "cpu")
    binding.synchronize_inputs()

    def run_once() -> None:
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    return run_once


def _time(run_once: Callable[[], object], batch: int) -> float:
    began = time.perf_counter()
    for _ in range(batch):
        run_once()
    return (time.perf_counter() - began) / batch


def _share_memory() -> None:
    """Register one CPU allocator for sessions to share.

    With an arena each, two sessions of one model differ in speed by up to a tenth, because of where their pages lie.
    """
    cpu = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(cpu, ort.OrtArenaCfg({}))


def _listen(requests: Queue[str]) -> None:
    """Queue the requests from standard input, and exit when it closes, as it does however the parent dies."""
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)


def main() -> None:
    with contextlib.suppress(AttributeError, OSError, TypeError):  # Linux: die even while native code holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with contextlib.suppress(OSError):  # Linux: if memory runs out, this process goes and not the notebook
        Path("/proc/self/oom_score_adj").write_text("1000")
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the runtime prints must not pass for a reply
    _share_memory()
    requests: Queue[str] = Queue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    verbs: dict[str, Callable[..., Any]] = {
        verb.__name__: verb for verb in (about, start, stop, run, benchmark, kernels)
    }
    while True:
        verb, arguments = json.loads(requests.get())
        try:
            reply = {"result": verbs[verb](**arguments)}
        except Exception as error:
            code = getattr(error, "errno", None)
            reply = {"errno": code} if code in _NO_ROOM else {"error": str(error) or type(error).__name__}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
