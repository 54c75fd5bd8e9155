"""Other providers and runtimes, and what is made of timings. No test here depends on how long anything takes."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from graphs import QUICK, accepted, group_norm, layer_norm, model, weight

import normviz
from normviz.cli import main
from normviz.measure.comparing.ranking import Drawback, drawbacks
from normviz.measure.running.runtime import Event
from normviz.measure.timing.speed import moved_to_cpu, timing
from normviz.providers.catalogue import how_to_get

pytestmark = pytest.mark.slow

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@pytest.mark.parametrize("variable", ["NORMVIZ_WEBGPU_PYTHON", "NORMVIZ_PLUGIN_PYTHON"])
def test_webgpu_beside_the_cpu_with_placement_from_the_profile(python_in, variable):
    review, python = accepted(normviz.example("groupnorm")), python_in(variable)
    for comparison in (review.compare(python=python), review.compare(review.matches[0], python=python)):
        cpu, gpu = comparison.runs
        assert (cpu.provider, gpu.provider, gpu.unavailable) == (CPU, "WebGpuExecutionProvider", None)
        assert comparison.passed
        assert gpu.against_cpu[0].relative_error < 1e-4
        assert {k.provider for k in gpu.kernels["before"] if k.op == "InstanceNormalization"} == {gpu.provider}


def test_a_model_has_no_fallbacks_against_itself(python_in):
    bert = normviz.example("bert")
    (gpu,) = normviz.compare(bert, bert, python=python_in("NORMVIZ_WEBGPU_PYTHON"), providers="gpu").runs
    assert CPU in {kernel.provider for kernel in gpu.kernels["after"]}
    assert (gpu.fallbacks, gpu.copies) == (0, 0)


def test_verify_with_another_python_includes_its_gpu(python_in, capsys):
    flags = ["--verify", "--python", python_in("NORMVIZ_WEBGPU_PYTHON")]
    assert main(["fold", str(normviz.example("groupnorm")), "-o", "out.onnx", *flags]) == 0
    assert "output y on WebGPU" in capsys.readouterr().out


def test_an_old_runtime_reads_each_models_own_weights(python_in, tmp_path):
    """Before 1.21 it looks in the working folder, where both would find the first model's."""
    (tmp_path / "other").mkdir()
    for path, gamma in (("model.onnx", weight(512)), ("other/model.onnx", 2 * weight(512))):
        onnx.save(layer_norm(shape="N, 512", gamma=gamma, beta=0.0), path)
    comparison = normviz.compare("model.onnx", "other/model.onnx", python=python_in("NORMVIZ_OLD_PYTHON"), **QUICK)
    assert (comparison.runtime[:4], comparison.verdict) == ("1.20", "different")
    assert comparison.difference == pytest.approx(1)


def test_only_what_a_change_moves_to_the_cpu_is_a_fallback():
    sizes, resize = Event("a", "Concat", CPU, False, 1), Event("b", "Resize", CPU, True, 1)
    before = [sizes, resize, Event("c", "Pad", CUDA, True, 1)]
    after = [sizes, sizes, resize, Event("c", "Pad", CPU, True, 1), Event("d", "MemcpyToHost", CUDA, True, 1)]
    assert [moved_to_cpu(before, before), moved_to_cpu(before, after), moved_to_cpu(after, before)] == [
        (0, 0),
        (1, 1),
        (0, 0),
    ]


@pytest.mark.parametrize(
    ("provider", "platform", "said", "unsaid"),
    [
        ("GPU", "linux", "onnxruntime-gpu", "directml"),
        ("GPU", "darwin", "onnxruntime-ep-webgpu", "cuda"),
        (CUDA, "darwin", "only for Linux and Windows", "Install"),
        ("DmlExecutionProvider", "linux", "only for Windows", "Install"),
        ("TensorrtExecutionProvider", "win32", "TensorRT 10", "webgpu"),
        ("OpenVINOExecutionProvider", "linux", "onnxruntime-ep-openvino", "onnxruntime-gpu"),
        ("QNNExecutionProvider", "linux", "onnxruntime-qnn", "onnxruntime-gpu"),
        ("VitisAIExecutionProvider", "linux", "no VitisAI provider", "onnxruntime-gpu"),
    ],
)
def test_advice_fits_the_provider_and_the_platform(provider, platform, said, unsaid):
    advice = how_to_get(provider, platform)
    assert (said in advice, unsaid in advice) == (True, False)


@pytest.mark.parametrize(
    ("factor", "noise", "verdict"),
    [
        (2.3, 0.03, "2.3× slower"),
        (0.5, 0.02, "2× faster"),
        (120, 0.001, "120× slower"),
        (1.02, 0.001, "no measurable difference"),
        (1, 1, "too noisy to tell"),
    ],
)
def test_the_verdict_on_paired_times(factor, noise, verdict):
    before, after = np.exp(np.random.default_rng(0).normal(0, noise, (2, 200)))
    assert timing(before.tolist(), (factor * after).tolist()).verdict == verdict


def test_a_verdict_never_contradicts_the_two_times_beside_it():
    """The machine became five times faster in the middle of the run."""
    found = timing([540e-6] * 21 + [150e-6] * 19, [386e-6] * 19 + [109e-6] * 21)
    assert (found.before, found.after, round(1 / found.ratio, 1)) == (540e-6, 109e-6, 1.4)
    assert found.verdict == "too noisy to tell"


def test_the_interval_is_the_sign_tests():
    """Of 20 pairs, 3 or fewer lie on one side of the true median with a chance of 0.26%, and 4 or fewer with 1.2%."""
    found = timing([2.0] * 20, [2.0 * k for k in range(20, 0, -1)])
    assert (found.low, found.ratio, found.high, found.pairs) == (4, 10.5, 17, 20)


def test_a_noisy_timing_that_leans_slower_says_so_and_is_not_recommended():
    noisy, quiet = timing([310e-6] * 8, [300e-6, *[2.74e-3] * 7]), timing([1.0] * 8, [1.01] * 8)
    comparison = accepted(group_norm()).compare(**QUICK)
    (run,) = comparison.runs
    shown = repr(replace(comparison, runs=(replace(run, timing=noisy),)))
    assert "Speed: too noisy to tell on CPU: a run takes 310 µs before, 2.74 ms after" in shown
    assert [drawbacks(replace(run, timing=each), 1e-4) for each in (noisy, quiet)] == [[Drawback.SLOWER], []]


def test_only_a_user_who_asks_for_a_gpu_is_told_how_to_get_one():
    proto = layer_norm()
    assert "Install" not in normviz.check(proto).runs[-1].unavailable
    assert "Install" in normviz.check(proto, providers=["cpu", "gpu"]).runs[-1].unavailable


def test_an_lrn_without_channels_gives_the_runtimes_error():
    with pytest.raises(normviz.NormvizError, match="LRN"):
        normviz.check(model("(float[4] x) => (float[4] y)", "y = LRN<size = 3>(x)"))
