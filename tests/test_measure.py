"""One fold beside its chain, and what a comparison holds. No test here depends on how long anything takes."""

import json
import math
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from fold_cases import CASES, EXPORTS
from graphs import (
    DATA,
    QUICK,
    accepted,
    as_named,
    group_norm,
    in_float16,
    layer_norm,
    needs_accurate_layer_norm,
    rms_norm,
    weight,
)

import normviz
from normviz.families.norms.forms.native import Native
from normviz.measure import metrics
from normviz.measure.options import Options
from normviz.measure.running.runtime import Job
from normviz.targets import register
from normviz.targets.target import Target

pytestmark = pytest.mark.slow


def probes(comparison):
    return {probe.name: probe for probe in comparison.runs[0].probes}


def test_the_native_group_norm_is_shown_to_lose_accuracy_at_non_zero_mean():
    review = normviz.load(normviz.example("vae"))
    comparison = review.compare(review.matches[0])
    found = probes(comparison)
    assert comparison.passed
    assert found["mean 100"].error_after.max_abs_error > 20 * found["mean 100"].error_before.max_abs_error
    assert found["mean 100"].offset == pytest.approx(100, rel=0.05)
    assert 0 < found["real activations"].offset < 1
    assert "Less accurate at non-zero mean" in repr(comparison)
    assert comparison.timing.pairs in range(8, 201, 2)
    assert "InstanceNormalization" in [kernel.op for kernel in comparison.runs[0].kernels["before"]]
    assert all(title in comparison._repr_html_() for title in ("Error against input mean", "Elements by difference"))


def test_a_nan_from_the_fold_reaches_the_cards():
    class NanAbove500(Native):
        def _op_on(self, builder, x):
            root = builder.node("Sqrt", builder.node("Sub", builder.constant("limit", 500), x))
            return builder.node("Add", super()._op_on(builder, x), builder.node("Sub", root, root))

    register(Target("nan", "nan", preferred=(NanAbove500,)))
    review = normviz.load(layer_norm(), "nan")
    comparison = review.compare(review.matches[0], **QUICK)
    assert [name for name, probe in probes(comparison).items() if probe.adds_nans] == ["large", "mean 1000"]
    assert "even NaN" in repr(comparison)
    assert re.search("NaN at (large and )?mean 1000", repr(comparison))


def test_a_float16_chain_is_shown_to_overflow_on_large_inputs_at_batch_2():
    review = normviz.load(in_float16(rms_norm()))
    comparison = review.compare(review.matches[0], form="plain", **QUICK)
    large = probes(comparison)["large"]
    assert (large.error_before.error, large.error_before.size) == (pytest.approx(1), 2 * 8 * 8)
    assert large.error_after.error < 2e-3
    assert "More accurate on large inputs" in repr(comparison)


def test_real_activations_are_fetched_from_a_function_but_not_from_a_loop():
    function, loop = (normviz.load(DATA / f"groupnorm_{name}_ts17.onnx") for name in ("functions", "in_loop"))
    assert "real activations" in probes(function.compare(function.matches[-1], **QUICK))
    assert "No real activations" in loop.compare(loop.matches[0], **QUICK).notes[0]


@needs_accurate_layer_norm
def test_the_ort_cpu_form_is_shown_to_gain_accuracy():
    review = normviz.load(normviz.example("vae"), target="ort-cpu")
    probe = probes(review.compare(review.matches[0], **QUICK))["mean 100"]
    assert probe.error_after.max_abs_error < probe.error_before.max_abs_error / 3


@pytest.mark.parametrize("name", [*CASES, *EXPORTS, "groupnorm_functions_ts17", "groupnorm_in_loop_ts17"])
def test_chain_forms_and_numpy_reference_agree(name):
    review = normviz.load(CASES[name][0] if name in CASES else DATA / f"{name}.onnx")
    forms = review.matches[0].forms
    comparisons = review.results.measure_forms(review.snapshot(), forms, Job(), Options(**QUICK), real=False)
    assert list(comparisons) == forms != []
    for comparison in comparisons.values():
        ordinary = probes(comparison)["ordinary"]
        assert comparison.passed
        assert comparison.makes_runnable == ("aten" in name)  # Every other chain has run as it is.
        assert max(ordinary.error_before.relative_error, ordinary.error_after.relative_error) < comparison.tolerance


@pytest.mark.parametrize("name", ["groupnorm_aten", "groupnorm_aten_fallback", "layernorm_aten"])
def test_an_aten_node_is_run_by_its_definition(name):
    review = accepted(DATA / f"{name}_oldts13.onnx")
    alone, whole = review.compare(review.matches[0], providers="cpu"), review.compare(**QUICK)
    assert (alone.verdict, alone.timing, whole.verdict) == ("same", None, "same")
    assert "definition ran in its place" in whole.notes[0]
    without_aten = onnx.load(DATA / f"{name}_oldts13.reference.onnx")
    without_aten.graph.node[-1].output[0] = without_aten.graph.output[0].name = "y"
    assert normviz.compare(DATA / f"{name}_oldts13.onnx", without_aten, **QUICK).difference < 1e-5


def test_the_whole_model_has_a_drift_per_fold_and_a_share_for_the_norms():
    review = accepted(normviz.example("vae"))
    messages = []
    comparison = review.compare(progress=messages.append)
    cpu, gpu = comparison.runs
    assert 0 < comparison.difference < comparison.tolerance == 1e-4
    assert [fold.name for fold in cpu.drift] == [match.id for match in review.matches]
    assert 0 < cpu.norm_share < 1
    assert "Timing on CPU" in messages
    assert (gpu.provider, gpu.outputs, gpu.timing) == ("GPU", (), None)
    assert gpu.unavailable == "This ONNX Runtime has no GPU provider."
    assert json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["passed"] is True


def test_an_altered_gamma_fails_and_is_located():
    gamma = weight(8)
    gamma[5] *= 1.01
    comparison = normviz.compare(layer_norm(), layer_norm(gamma=gamma), **QUICK)
    (output,) = comparison.outputs
    assert (comparison.passed, output.index[-1]) == (False, 5)
    assert normviz.compare(layer_norm(), layer_norm(gamma=gamma), tolerance=output.relative_error, **QUICK).passed


def test_verify_writes_nothing_when_outputs_differ():
    bare = as_named(group_norm(), "native").save_decisions("bare.json")
    with pytest.raises(normviz.OutputsDifferError, match="Outputs differ"):
        normviz.fold(group_norm(), "out.onnx", decisions=bare, verify=True, inputs={"x": weight(1, 8, 9, 9) + 1000})
    assert not Path("out.onnx").exists()


def test_tolerances_follow_the_precision():
    half = accepted(group_norm(kind="float16", dtype=np.float16)).compare(**QUICK)
    quantized = accepted(DATA / "bert_ts14_int8.onnx").compare(**QUICK)
    assert (half.precision, half.tolerance, half.passed) == ("float16", 1e-2, True)
    assert (quantized.precision, len(quantized.folds), quantized.passed) == ("quantized", 5, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": {"z": [1]}}, "Its inputs: 'x'"),
        ({"inputs": {"x": np.ones((1, 9, 2, 2))}}, "the model takes"),
        ({"inputs": "absent.npz"}, "No such file"),
        ({"inputs": np.ones((1, 8, 2, 2))}, "dict with an array"),
        ({"inputs": {"x": np.full((1, 8, 2, 2), np.nan)}}, "nothing but NaN"),
        ({"inputs": {"x": "text"}}, "the model takes float32"),
        ({"inputs": {"x": 1e300}}, "holds 1e.300, which does not fit the model's float32"),
        ({"inputs": {"x": [[1], [1, 2]]}}, "different lengths"),
        ({"dims": {"depth": 3}}, "no dynamic size 'depth'. Its names for them: 'N', 'H', 'W'"),
        ({"dims": {"H": 2.5}}, "whole numbers"),
        ({"dims": {"H": 3}, "inputs": {"x": np.ones((1, 8, 2, 2))}}, "'H' is to be 3, but in your input 'x' it is 2"),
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


def test_a_nan_on_one_side_never_passes_and_on_both_is_equal():
    a, b = np.array([1, np.nan, np.inf]), np.array([np.nan, np.nan, np.inf])
    assert metrics.difference("y", a, a).relative_error == 0
    found = metrics.difference("y", a, b)
    assert (found.relative_error, found.index, found.nans_before, found.nans_after) == (math.inf, (0,), 1, 2)
