"""A part of a model as a test case of its own, which is run here as a maintainer would: in plain ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import DATA, followed_by, group_norm, model, random_feeds, run, weight
from runtimes import stand_in

import normviz
from normviz.cli import main

pytestmark = pytest.mark.slow


def tensors(folder, role):
    stored = map(onnx.load_tensor, sorted(Path(folder, "test_data_set_0").glob(f"{role}_*.pb")))
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored}


def assert_is_a_test_case(folder):
    onnx.checker.check_model(Path(folder, "model.onnx"), full_check=True)
    results = run(Path(folder, "model.onnx"), tensors(folder, "input"))
    for expected, actual in zip(tensors(folder, "output").values(), results, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
    return onnx.load(Path(folder, "model.onnx"))


def test_a_match_comes_with_the_activations_that_reach_it():
    source = onnx.load(normviz.example("vae"))
    review, feeds = normviz.load(source), random_feeds(source, 2)
    review.extract(review.matches[-1], "bug", inputs=feeds)
    part = assert_is_a_test_case("bug")
    assert set(review.matches[-1].nodes) <= {node.name for node in part.graph.node}
    assert part.ByteSize() < source.ByteSize() / 20
    ((name, given),) = tensors("bug", "input").items()
    source.graph.output.add(name=name)
    np.testing.assert_allclose(given, run(source, feeds)[-1], atol=1e-5)


@pytest.mark.parametrize("path", ["decoder/mid_block", "decoder.mid_block", "mid_block"])
def test_a_module_goes_by_its_path(path):
    normviz.load(normviz.example("vae")).extract(path, "bug")
    names = [node.name for node in assert_is_a_test_case("bug").graph.node if node.op_type == "Conv"]
    assert names
    assert all("/mid_block/" in name for name in names)


@pytest.mark.parametrize("name", ["groupnorm_functions_ts17", "groupnorm_in_if_ts17", "groupnorm_in_loop_ts17"])
def test_a_match_in_a_nested_graph_comes_with_the_node_around_it(name):
    review = normviz.load(DATA / f"{name}.onnx")
    review.extract(review.matches[0], "bug")
    assert normviz.load(assert_is_a_test_case("bug")).matches


def test_external_weights_come_along_and_no_others():
    onnx.save(onnx.load(normviz.example("vae")), "vae.onnx", save_as_external_data=True, location="vae.data")
    normviz.load("vae.onnx").extract("decoder/conv_in", "bug")
    size = Path("vae.data").stat().st_size
    Path("vae.data").unlink()
    assert_is_a_test_case("bug")
    assert sum(file.stat().st_size for file in Path("bug").glob("model.*")) < size / 4


def test_an_origin_shows_its_fault_by_itself(capsys):
    onnx.save(followed_by(group_norm(), "y = Tanh(n)"), "m.onnx")
    with stand_in(factors={"normed": 1.1}):
        assert main(["extract", "m.onnx", "origin", "-o", "bug", "--provider", "standin"]) == 0
        again = ["check", "bug/model.onnx", "--expected", "bug"]
        assert [main(again), main([*again, "--provider", "standin"])] == [0, 1]
    assert f"To run it: normviz {' '.join(again)} --provider standin" in capsys.readouterr().out
    assert [node.op_type for node in assert_is_a_test_case("bug").graph.node] == ["InstanceNormalization"]


def test_a_folder_that_holds_anything_is_left_alone():
    Path("bug").mkdir()
    Path("bug/model.onnx").write_text("mine")
    with pytest.raises(normviz.NormvizError, match="exists already"):
        normviz.load(group_norm()).extract("normed", "bug")
    assert Path("bug/model.onnx").read_text() == "mine"


def test_what_cannot_be_extracted_leaves_nothing_behind():
    review = normviz.load(normviz.example("vae"))
    for what, words in (
        ("decoder/mid_blok", "Did you mean 'decoder.mid_block'"),
        ("norm1", "Several modules end in 'norm1'"),
        (review.check(providers="cpu"), "no origin"),
        (3, "not int"),
    ):
        with pytest.raises(normviz.NormvizError, match=words):
            review.extract(what, "bug")
    assert not list(Path().iterdir())


def test_a_node_that_gives_both_an_input_of_the_part_and_more():
    body = "a, b = Split<axis = 1>(x) y = Mul(a, b)"
    source, x = model("(float[2, 4] x) => (float[2, 2] y)", body), weight(2, 4)
    review = normviz.load(source)
    review.extract(review.check(expected={"x": x, "a": x[:, :2], "y": x[:, :2]}, providers="cpu"), "bug")
    onnx.checker.check_model("bug/model.onnx", full_check=True)
    np.testing.assert_allclose(run(Path("bug/model.onnx"), tensors("bug", "input"))[0], x[:, :2] * x[:, 2:])
