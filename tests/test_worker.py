"""The worker process, against stand-ins for a runtime that misbehaves."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from graphs import group_norm

import normviz
from normviz.measure.options import Options
from normviz.measure.running.runtime import CancelledError, Job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def patch_runtime(tmp_path, monkeypatch):
    """Have each worker run some code on the real onnxruntime module as it starts."""

    def patch(code):
        prelude = "import os, sys, time\nif sys.orig_argv[-1].endswith('worker.py'):\n    import onnxruntime as ort\n"
        Path("sitecustomize.py").write_text(f"{prelude}    open('pid', 'w').write(str(os.getpid()))\n    {code}\n")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return patch


HANG = "ort.InferenceSession.run = lambda *_: (open('running', 'w').close(), time.sleep(600))"


def worker_is_alive():
    status = Path("/proc", Path("pid").read_text(), "status")
    return status.exists() and "zombie" not in status.read_text()


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(("signal", "words"), [(11, "crashed"), (9, "lack of memory")])
def test_a_crash_harms_no_decision(patch_runtime, signal, words):
    patch_runtime(f"ort.InferenceSession.run = lambda *_: os.kill(os.getpid(), {signal})")
    review = normviz.load(group_norm())
    review.accept_all()
    with pytest.raises(normviz.NormvizError, match=words):
        review.compare()
    assert review.matches[0].status == "accepted"


@pytest.mark.slow
def test_the_time_limit_ends_the_worker(patch_runtime):
    patch_runtime(HANG)
    with pytest.raises(normviz.NormvizError, match="time limit of 3 s"):
        normviz.load(group_norm()).compare(timeout=3)
    assert not Path("pid").exists() or not worker_is_alive()


def test_cancelling_ends_the_worker(patch_runtime):
    patch_runtime(HANG)
    job = Job(progress=lambda _: job.cancelled.set())
    review = normviz.load(group_norm())
    with pytest.raises(CancelledError):
        review.results.measure_model(review.snapshot(), job, Options())
    assert not worker_is_alive()


def test_the_worker_does_not_outlive_a_killed_parent(patch_runtime):
    patch_runtime(HANG)
    script = "import normviz; normviz.load(normviz.example()).compare()"
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(Path.cwd())}) as parent:
        assert wait_until(Path("running").exists)
        parent.kill()
    assert wait_until(lambda: not worker_is_alive())


def test_a_provider_that_falls_back_is_never_reported_as_a_gpu(patch_runtime):
    offered = "ort.get_available_providers = lambda: ['CUDAExecutionProvider', 'CPUExecutionProvider']"
    patch_runtime(f"{offered}; ort.preload_dlls = lambda: None")
    cpu, cuda = normviz.load(group_norm()).compare(speed=False).runs
    assert cpu.outputs
    assert (cuda.outputs, cuda.timing) == ((), None)
    assert "CUDA did not start" in cuda.unavailable


def test_tensorrt_has_cuda_behind_it_an_engine_cache_and_no_tf32_while_outputs_are_compared(patch_runtime):
    names = "['TensorrtExecutionProvider', 'CUDAExecutionProvider', 'CPUExecutionProvider']"
    patch_runtime(
        f"""ort.get_available_providers = lambda: {names}
    ort.preload_dlls = lambda: open('preloaded', 'w').close()
    import json
    class Session(ort.InferenceSession):
        def __init__(self, content, options, providers, **more):
            is_timed = options.graph_optimization_level != ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            print(json.dumps([is_timed, os.environ.get('NVIDIA_TF32_OVERRIDE'), providers]), file=open('log', 'a'))
            super().__init__(content, options, ['CPUExecutionProvider'])
        def get_providers(self):
            return ['CPUExecutionProvider', 'TensorrtExecutionProvider']
    ort.InferenceSession = Session"""
    )
    assert normviz.compare(group_norm(), group_norm(), providers="tensorrt").timing
    logged = map(json.loads, Path("log").read_text().splitlines())
    sessions = [each for each in logged if each[2] != ["CPUExecutionProvider"]]
    assert {(is_timed, override) for is_timed, override, _ in sessions} == {(False, "0"), (True, None)}
    for is_timed, _, (tensorrt, cuda, cpu) in sessions:
        assert (tensorrt[1]["trt_engine_cache_enable"], cpu) == ("True", "CPUExecutionProvider")
        assert cuda == ("CUDAExecutionProvider" if is_timed else ["CUDAExecutionProvider", {"use_tf32": "0"}])
    assert Path("preloaded").exists()


def test_a_missing_library_is_named(patch_runtime):
    line = (
        "Failed to load library libonnxruntime_providers_cuda.so with error: libcudnn.so.9: cannot open shared object"
    )
    patch_runtime(
        "ort.get_available_providers = lambda: ['CUDAExecutionProvider', 'CPUExecutionProvider']; "
        f"ort.preload_dlls = lambda: print({line!r}, flush=True)"
    )
    comparison = normviz.load(group_norm()).compare(speed=False)
    assert "CUDA did not start: the library libcudnn.so.9 was not found" in comparison.runs[1].unavailable
    assert repr(comparison).endswith("not checked on CUDA")


def test_two_runtime_wheels_in_one_environment_are_reported(patch_runtime):
    patch_runtime("pass")
    Path("onnxruntime_gpu-1.0.dist-info").mkdir()
    Path("onnxruntime_gpu-1.0.dist-info/METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.0\n")
    assert "onnxruntime and onnxruntime-gpu" in normviz.load(group_norm()).compare(speed=False).notes[0]


def test_a_python_without_the_runtime_is_named():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    with pytest.raises(normviz.NormvizError, match="Install numpy and an onnxruntime wheel there"):
        normviz.load(group_norm()).compare(python="bare/bin/python")


def test_a_plugin_is_found_by_what_it_offers_and_is_no_second_runtime(patch_runtime):
    patch_runtime("ort.register_execution_provider_library = lambda *names: print(*names, file=open('log', 'w'))")
    Path("onnxruntime_qnn.py").write_text("def get_ep_names(): return ['QNNExecutionProvider']\nget_library_path = str")
    Path("onnxruntime_qnn-2.0.dist-info").mkdir()
    Path("onnxruntime_qnn-2.0.dist-info/METADATA").write_text("Name: onnxruntime-qnn\nVersion: 2.0\n")
    found = normviz.check(group_norm(), providers=["cpu", "qnn"])
    assert Path("log").read_text().split() == ["onnxruntime_qnn"]
    assert "QNN did not start: the plugin found no device" in repr(found)
    assert "Uninstall" not in repr(found)


def test_core_ml_is_started_as_an_ml_program(patch_runtime):
    patch_runtime(
        """ort.get_available_providers = lambda: ['CoreMLExecutionProvider', 'CPUExecutionProvider']
    class Session(ort.InferenceSession):
        def __init__(self, content, options, providers, **more):
            print(providers[0], file=open('log', 'a'))
            super().__init__(content, options, ['CPUExecutionProvider'])
    ort.InferenceSession = Session"""
    )
    normviz.check(group_norm(), providers="coreml")
    assert "('CoreMLExecutionProvider', {'ModelFormat': 'MLProgram'})" in Path("log").read_text().splitlines()


def test_a_providers_message_loses_its_source_positions_and_templates(patch_runtime):
    message = (
        "Exception during initialization: /src/ov.cc:28 auto ep::Boundary(Func&&) [with Func = Core::Compile()] "
        "Exception from src/core.cpp:114:\nCheck '!dynamic()' failed at src/node.cpp:106:\nNo dynamic rank"
    )
    patch_runtime(f"def fail(*_, **__): raise RuntimeError({message!r})\n    ort.InferenceSession = fail")
    with pytest.raises(normviz.NormvizError, match=r"Exception during initialization: No dynamic rank"):
        normviz.check(group_norm())
