"""A model against tensors that were saved elsewhere, and the kinds of file that hold tensors."""

import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from graphs import model, weight

import normviz
from normviz.cli import main

pytestmark = pytest.mark.slow

MATRIX = np.random.default_rng(0).normal(0, 0.3, (8, 8)).astype(np.float32)
X = weight(2, 8)


def exported(wrong_layer=None):
    """Three layers with the names that PyTorch's older exporter gives. The wrong one has lost its Tanh."""
    body = " ".join(
        f"p{k} = MatMul(t{k}, matrix) t{k + 1} = {'Identity' if k == wrong_layer else 'Tanh'}(p{k})" for k in range(3)
    )
    proto = model("(float[N, 8] t0) => (float[N, 8] t3)", body, matrix=MATRIX)
    for number, node in enumerate(proto.graph.node):
        node.name = f"/layers.{number // 2}/{node.op_type}"
    return proto


def in_the_framework():
    """The result of each layer, as hooks would save it."""
    first = np.tanh(X @ MATRIX)
    second = np.tanh(first @ MATRIX)
    return {"layers.0": first, "layers.1": second, "t3": np.tanh(second @ MATRIX)}


def check(source, expected, inputs=None):
    return normviz.check(source, inputs=inputs or {"t0": X}, expected=expected, providers="cpu")


def test_a_sound_export_passes():
    assert check(exported(), in_the_framework()).passed


@pytest.mark.parametrize("layer", range(3))
def test_the_layer_that_was_exported_wrongly_is_named(layer):
    found = check(exported(layer), in_the_framework())
    assert found.origin.nodes == (f"/layers.{layer}/MatMul", f"/layers.{layer}/Identity")


def test_a_tensors_own_name_narrows_it_to_one_node():
    saved = in_the_framework()
    assert check(exported(1), saved | {"p1": saved["layers.0"] @ MATRIX}).origin.nodes == ("/layers.1/Identity",)


def test_with_the_output_alone_the_user_is_told_how_to_narrow_it_down():
    found = check(exported(1), {"t3": in_the_framework()["t3"]})
    assert found.verdict == "different"
    assert "save more inner tensors" in repr(found)


def test_an_inner_tensor_that_differs_gives_no_pass_although_the_outputs_agree():
    found = check(exported(), in_the_framework() | {"layers.0": X})
    assert found.verdict == "inconclusive"
    assert "the outputs agree, but not 'layers.0'" in repr(found)


def test_a_misspelt_output_gives_no_pass():
    saved = in_the_framework()
    saved["logits"] = saved.pop("t3")
    assert "the model has no tensor or module 'logits'" in repr(check(exported(2), saved)).splitlines()[-1]


def test_inner_tensors_alone_give_no_pass():
    found = check(exported(2), {"layers.0": in_the_framework()["layers.0"]})
    assert (found.verdict, "no output has an expected tensor" in repr(found)) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("saved", "words"), [(X.T, "has the shape [2, 8], not [8, 2]"), (X * np.nan, "themselves hold NaN")]
)
def test_no_node_is_blamed_for_what_may_be_wrong_with_the_saved_output(saved, words):
    found = check(exported(), {"t3": saved})
    assert (found.verdict, found.origin, words in repr(found)) == ("different", None, True)


def test_the_paths_of_a_wrapper_that_the_export_lacks():
    saved = {key.replace("layers", "model.layers"): array for key, array in in_the_framework().items()}
    assert check(exported(1), saved).origin.saved_as == "model.layers.1"


def test_one_tensor_in_float16_does_not_loosen_the_others():
    saved = in_the_framework()
    assert not check(
        exported(), {**saved, "layers.0": saved["layers.0"].astype(np.float16), "t3": 1.002 * saved["t3"]}
    ).passed


def residual_block(op):
    """As the older exporter writes it: the BatchNorm has gone into the Gemm, and one ReLU module is called twice."""
    body = f"a = Gemm(t0, merged) b = Relu(a) c = {op}(b, t0) y = Relu(c)"
    proto = model("(float[N, 8] t0) => (float[N, 8] y)", body, merged=3 * MATRIX)
    for node, name in zip(
        proto.graph.node, ("/block/fc/Gemm", "/block/relu/Relu", "/block/Add", "/block/relu_1/Relu"), strict=True
    ):
        node.name = name
    return proto


def test_a_merged_batch_norm_and_a_module_that_is_called_twice():
    result = np.maximum(np.maximum(3 * X @ MATRIX, 0) + X, 0)
    saved = {"block.fc": X @ MATRIX, "block.bn": 3 * X @ MATRIX, "block.relu": result, "y": result}
    assert check(residual_block("Add"), saved).passed
    assert check(residual_block("Sub"), saved).origin.nodes == ("/block/relu/Relu", "/block/Add", "/block/relu_1/Relu")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_tensors_that_were_saved_in_16_bits_are_held_to_that_precision(dtype):
    safetensors.numpy.save_file(
        {name: array.astype(dtype) for name, array in in_the_framework().items()}, "e.safetensors"
    )
    assert check(exported(), "e.safetensors").passed
    assert check(exported(0), "e.safetensors").origin.nodes[0] == "/layers.0/MatMul"


def test_one_file_may_hold_the_inputs_too():
    np.savez("all.npz", t0=X, **in_the_framework())
    onnx.save(exported(1), "m.onnx")
    assert normviz.check(exported(), expected="all.npz").passed
    assert main(["check", "m.onnx", "--expected", "all.npz"]) == 1


def as_npz(role, name, array):
    np.savez(f"{role}.npz", **{name: array})
    return f"{role}.npz"


def as_unnamed_npz(role, name, array):
    np.savez(f"{role}.npz", array)
    return f"{role}.npz"


def as_npy(role, name, array):
    np.save(f"{role}.npy", array)
    return f"{role}.npy"


def as_safetensors(role, name, array):
    safetensors.numpy.save_file({name: array}, f"{role}.safetensors")
    return f"{role}.safetensors"


def as_test_data(role, name, array):
    Path("data/test_data_set_0").mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(array), f"data/test_data_set_0/{role}_0.pb")
    return "data" if role == "input" else "data/test_data_set_0"


@pytest.mark.parametrize("save", [as_npz, as_unnamed_npz, as_npy, as_safetensors, as_test_data])
def test_each_kind_of_file_gives_the_same_result(save):
    saved = in_the_framework()["t3"]
    found = check(exported(1), save("output", "t3", saved), save("input", "t0", X))
    assert found.runs[0].outputs[0].error == check(exported(1), {"t3": saved}).runs[0].outputs[0].error > 0.01


def test_any_other_file_is_named_as_what_it_is():
    Path("saved.pkl").write_bytes(pickle.dumps({"t3": [1]}))
    with pytest.raises(normviz.NormvizError, match=r"Cannot read expected tensors from .*a pickle"):
        check(exported(), "saved.pkl")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"expected": {"t3": X}}, "Expected tensors need the inputs"),
        ({"inputs": {"t0": X}, "expected": {"layers.9": X}}, "no tensor or module 'layers.9'. Did you mean"),
        ({"inputs": {"t0": X}, "expected": [{"t3": X}] * 2}, "1 of inputs and 2 of expected tensors"),
        ({"inputs": {"t0": X}, "expected": {"t0": -X, "t3": X}}, "saved for another 't0'"),
        ({"inputs": {"t0": X}, "expected": X}, "expected= takes a path"),
        ({"inputs": {"t0": X}, "expected": {}}, "hold nothing"),
        ({"inputs": {"t0": X}, "expected": []}, "1 of inputs and 0 of"),
    ],
)
def test_expected_tensors_that_cannot_be_used(arguments, words):
    with pytest.raises(normviz.NormvizError, match=words):
        normviz.check(exported(), **arguments)
