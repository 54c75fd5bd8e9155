"""Outputs, inputs and timings. No test here depends on how long anything takes."""

import json
import math
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import DATA, group_norm, layer_norm, model, needs_accurate_layer_norm, weight
from test_folds import CASES, EXPORTS

import normviz
from normviz.measure import metrics
from normviz.measure.evidence import Run
from normviz.measure.options import Options
from normviz.measure.runtime import Job

QUICK = {"providers": "cpu", "speed": False}


def accepted(source, **options):
    review = normviz.load(source, **options)
    review.accept_all()
    return review


def probes(comparison):
    return {probe.name: probe for probe in comparison.runs[0].probes}


def test_the_native_group_norm_is_shown_to_lose_accuracy_at_non_zero_mean():
    review = normviz.load(normviz.example("vae"))
    comparison = review.compare(review.matches[0])
    found = probes(comparison)
    assert comparison.passed
    assert found["mean 100"].error_after.largest > 20 * found["mean 100"].error_before.largest
    assert found["mean 100"].offset == pytest.approx(100, rel=0.05)
    assert 0 < found["real activations"].offset < 1
    assert "Less accurate at non-zero mean" in repr(comparison)
    assert comparison.timing.low <= comparison.timing.ratio <= comparison.timing.high
    assert "InstanceNormalization" in [kernel.op for kernel in comparison.runs[0].kernels["before"]]
    assert all(title in comparison._repr_html_() for title in ("Error against input mean", "Elements by difference"))


def test_a_nan_from_the_fold_reaches_the_cards():
    review = normviz.load(group_norm(("Normalization(", "Normalization<epsilon = 1e-9>(")))
    comparison = review.compare(review.matches[0], **QUICK)
    broken = [name for name, probe in probes(comparison).items() if probe.difference.nans_after]
    assert ("even NaN" in repr(comparison)) == bool(broken)
    assert all(name in repr(comparison) for name in broken)


@needs_accurate_layer_norm
def test_the_ort_cpu_form_is_shown_to_gain_accuracy():
    review = normviz.load(normviz.example("vae"), target="ort-cpu")
    probe = probes(review.compare(review.matches[0], **QUICK))["mean 100"]
    assert probe.error_after.largest < probe.error_before.largest / 3


@pytest.mark.parametrize("name", [*CASES, *EXPORTS, "groupnorm_functions_ts17", "groupnorm_in_loop_ts17"])
def test_chain_forms_and_numpy_reference_agree(name):
    review = normviz.load(CASES[name][0] if name in CASES else DATA / f"{name}.onnx")
    forms = review.matches[0].forms
    comparisons = review.results.measure_forms(review.snapshot(), forms, Job(), Options(**QUICK), real=False)
    assert list(comparisons) == forms != []
    for comparison in comparisons.values():
        ordinary = probes(comparison)["ordinary"]
        assert comparison.passed
        assert max(ordinary.error_before.share, ordinary.error_after.share) < comparison.tolerance


def test_an_aten_node_is_held_against_numpy():
    review = accepted(DATA / "groupnorm_aten_oldts13.onnx")
    alone, whole = review.compare(review.matches[0], providers="cpu"), review.compare(**QUICK)
    assert (alone.passed, alone.timing, whole.passed, len(whole.folds)) == (True, None, True, 1)
    assert "NumPy reference" in " ".join(alone.notes)


def test_the_whole_model_has_a_drift_per_fold_and_a_share_for_the_norms():
    review = accepted(normviz.example("vae"))
    messages = []
    comparison = review.compare(progress=messages.append)
    cpu, gpu = comparison.runs
    assert 0 < comparison.difference < comparison.tolerance == 1e-4
    assert [fold.name for fold in cpu.drift] == [match.id for match in review.matches]
    assert 0 < cpu.norm_share < 1
    assert "Timing on CPU" in messages
    assert gpu.unavailable or gpu.provider != cpu.provider
    assert json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["passed"] is True


def test_an_altered_gamma_fails_and_is_located():
    gamma = weight(8)
    gamma[5] *= 1.01
    comparison = normviz.compare(layer_norm(), layer_norm(gamma=gamma), **QUICK)
    (output,) = comparison.outputs
    assert (comparison.passed, output.place[-1]) == (False, 5)
    assert normviz.compare(layer_norm(), layer_norm(gamma=gamma), tolerance=output.share, **QUICK).passed


def test_verify_writes_nothing_when_outputs_differ():
    with pytest.raises(normviz.OutputsDifferError, match="Outputs differ"):
        normviz.fold(group_norm(), "out.onnx", verify=True, inputs={"x": weight(1, 8, 9, 9) + 1000})
    assert not Path("out.onnx").exists()


def test_tolerances_follow_the_precision():
    half = accepted(group_norm(kind="float16", dtype=np.float16)).compare(**QUICK)
    quantized = accepted(DATA / "bert_ts14_int8.onnx").compare(**QUICK)
    assert (half.precision, half.tolerance, half.passed) == ("float16", 1e-2, True)
    assert (quantized.precision, len(quantized.folds), quantized.passed) == ("quantized", 5, True)


@pytest.mark.parametrize("name", ["bert", "llama", "unet"])
def test_random_inputs_are_valid_and_seeded(name):
    review = accepted(normviz.example(name))
    first, again, other = (review.compare(seed=seed, **QUICK) for seed in (0, 0, 1))
    assert first.passed
    assert first.outputs == again.outputs != other.outputs


def test_dynamic_sizes_are_tried_until_the_model_accepts_one():
    picky = model("(float[1, W] x) => (float[1, 64] y)", "y = Add(x, w)", w=weight(64))
    assert "[1, 64]" in normviz.compare(picky, picky, **QUICK).inputs["x"]


def test_when_random_inputs_fail_the_user_is_told_which_to_supply():
    picky = model("(float[1, W] x) => (float[?, 7] y)", "y = Reshape(x, shape)", shape=[3, 7])
    with pytest.raises(normviz.NormvizError, match="Supply 'x'"):
        normviz.compare(picky, picky, **QUICK)
    np.savez("inputs.npz", x=np.ones((1, 21)))
    assert "yours" in normviz.compare(picky, picky, inputs="inputs.npz", **QUICK).inputs["x"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": {"z": [1]}}, "Its inputs: 'x'"),
        ({"inputs": {"x": np.ones((1, 9, 2, 2))}}, "the model takes"),
        ({"inputs": "absent.npz"}, "No such file"),
        ({"inputs": np.ones((1, 8, 2, 2))}, "dict with an array"),
        ({"inputs": {"x": np.full((1, 8, 2, 2), np.nan)}}, "nothing but NaN"),
        ({"seed": -1}, "seed"),
        ({"progress": True}, "function"),
        ({"tolerance": -1}, "share of an output's peak"),
        ({"providers": "cuba"}, "no provider 'cuba'"),
        ({"providers": "tensorrt"}, "TensorRT"),
        ({"python": "absent/python"}, "Cannot start"),
    ],
)
def test_a_bad_option(options, words):
    with pytest.raises(normviz.NormvizError, match=words):
        normviz.load(group_norm()).compare(**options)


def test_an_input_too_large_to_make_up_is_refused():
    huge = model("(float[100000, 100000] x) => (float[?, ?] y)", "y = Neg(x)")
    with pytest.raises(normviz.NormvizError, match="too large to make up"):
        normviz.compare(huge, huge)


def test_a_nan_on_one_side_never_passes_and_on_both_is_equal():
    a, b = np.array([1, np.nan, np.inf]), np.array([np.nan, np.nan, np.inf])
    assert metrics.difference("y", a, a).share == 0
    found = metrics.difference("y", a, b)
    assert (found.share, found.place, found.nans_before, found.nans_after) == (math.inf, (0,), 1, 2)


@pytest.mark.parametrize(
    ("factor", "noise", "verdict"),
    [
        (2.3, 0.1, "2.3× slower"),
        (0.5, 0.02, "2× faster"),
        (1.02, 0.001, "no measurable difference"),
        (1, 0.5, "no measurable difference"),
    ],
)
def test_the_verdict_on_paired_times(factor, noise, verdict):
    before, after = np.exp(np.random.default_rng(0).normal(0, noise, (2, 200)))
    assert metrics.timing(before.tolist(), (factor * after).tolist()).verdict == verdict


@pytest.fixture
def webgpu(skip_outside_ci):
    if not (python := os.environ.get("NORMVIZ_WEBGPU_PYTHON")):
        skip_outside_ci("NORMVIZ_WEBGPU_PYTHON does not name a Python with onnxruntime-webgpu; see .ci/run")
    return python


def test_webgpu_beside_the_cpu_with_placement_from_the_profile(webgpu):
    review = accepted(onnx.load(normviz.example("groupnorm")))
    for comparison in (review.compare(python=webgpu), review.compare(review.matches[0], python=webgpu)):
        cpu, gpu = comparison.runs
        assert (cpu.provider, gpu.provider, gpu.unavailable) == (
            "CPUExecutionProvider",
            "WebGpuExecutionProvider",
            None,
        )
        assert comparison.passed
        assert gpu.against_cpu[0].share < 1e-4
        assert {k.provider for k in gpu.kernels["before"] if k.op == "InstanceNormalization"} == {gpu.provider}
        assert 0 < gpu.on_cpu("after") < sum(kernel.count for kernel in gpu.kernels["after"]) / 2
        assert "fell back to the CPU" in repr(comparison)


def test_a_noisy_timing_that_leans_slower_is_not_recommended():
    def judged(ratios):
        run = Run("CPUExecutionProvider", timing=metrics.timing([1.0] * len(ratios), ratios))
        return normviz.Comparison("fold", "float32", 1e-4, {}, (run,), "1")

    noisy, quiet = judged([0.8, *[2.0] * 7]), judged([1.01] * 8)
    assert "noisy, the ratio lies between 0.8 and 2" in repr(noisy)
    assert (noisy.runs[0].drawbacks(1e-4), quiet.runs[0].drawbacks(1e-4)) == ([Drawback.SLOWER], [])
