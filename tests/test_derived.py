"""Weights that are worked out only when they are saved or run, as a rule's function makes them."""

import os
import tracemalloc
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from edits import copied
from graphs import QUICK, assert_same, model, random_feeds, run, weight

import normviz
from normviz.files.derived import DerivedWeight, rounded
from normviz.measure.running import runtime

WIDTH = 300  # so that a weight is too large to be kept at hand
BYTES = 4 * WIDTH * WIDTH


def as_one_matmul(graph, x, w, s):
    return graph.layer(op="MatMul", inputs=[x, gs.Constant("scaled", w.values * s.values)], outputs=["y"])


def scaling(after=as_one_matmul):
    return normviz.Rule("scale", "p = MatMul(x, w)  y = Mul(p, s)", after=after)


def layers(count, width=WIDTH):
    body = " ".join(f"p{k} = MatMul(x{k}, w{k}) x{k + 1} = Mul(p{k}, s)" for k in range(count))
    weights = {f"w{k}": (weight(width, width) - 1 - k / 50) / width for k in range(count)}
    return model(f"(float[N, {width}] x0) => (float[N, {width}] x{count})", body, s=3.0, **weights)


def saved(proto, *, external, threshold=1024):
    copy = copied(proto)
    onnx.save(copy, "in.onnx", save_as_external_data=external, location="in.data", size_threshold=threshold)
    return "in.onnx"


def scaled(source, rule=None):
    review = normviz.load(source, rules=[rule or scaling()])
    review.accept(*review)
    return review


@pytest.mark.parametrize("external", [False, True])
def test_a_new_weight_is_saved_where_its_source_was(external):
    original = layers(3)
    review = scaled(saved(original, external=external))
    review.save("out.onnx")
    stored = onnx.load("out.onnx", load_external_data=False).graph.initializer
    assert [each.data_location == each.EXTERNAL for each in stored] == [external] * 3
    assert b"normviz:" not in Path("out.onnx").read_bytes()
    assert 3 * BYTES <= sum(each.stat().st_size for each in Path().glob("out.onnx*")) < 3.1 * BYTES
    assert_same(original, onnx.load("out.onnx"))
    assert [each.raw_data for each in review.model().graph.initializer] == [
        each.raw_data for each in onnx.load("out.onnx").graph.initializer
    ]


def test_a_small_weight_stays_external_too():
    scaled(saved(layers(1, width=4), external=True, threshold=0)).save("out.onnx")
    (stored,) = onnx.load("out.onnx", load_external_data=False).graph.initializer
    assert stored.data_location == stored.EXTERNAL


def test_only_one_weight_is_in_memory_at_a_time():
    source = saved(layers(24), external=True)
    scaled(source)  # so that all imports are done
    tracemalloc.start()
    try:
        scaled(source).save("out.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * BYTES


def test_a_weight_that_something_else_reads_is_kept_for_that_reader():
    signature = f"(float[N, {WIDTH}] x) => (float[N, {WIDTH}] y)"
    original = model(signature, "p = MatMul(x, w) q = Mul(p, s) y = MatMul(q, w)", w=weight(WIDTH, WIDTH), s=3.0)
    scaled(saved(original, external=True)).save("out.onnx")
    result = onnx.load("out.onnx")
    assert [each.name for each in result.graph.initializer] == ["w", "q/constant"]
    assert_same(original, result)


@pytest.mark.parametrize("external", [False, True])
def test_a_measurement_runs_the_new_weights(external):
    def doubled(graph, x, w, s):
        return graph.layer(op="MatMul", inputs=[x, gs.Constant("wrong", 2 * w.values * s.values)], outputs=["y"])

    source = saved(layers(2), external=external)
    for rule, verdict in ((scaling(), "same"), (scaling(doubled), "different")):
        review = scaled(source, rule)
        assert review.compare(**QUICK).verdict == verdict
        assert review.compare(review.matches[1], **QUICK).verdict == verdict


@pytest.mark.any_stack
@pytest.mark.parametrize("variable", ["NORMVIZ_OLD_PYTHON", "NORMVIZ_ORT123_PYTHON"])
def test_an_older_runtime_finds_stored_and_derived_weights_together(variable, python_in):
    review = normviz.load(saved(layers(2), external=True), rules=[scaling()])
    review.accept(review.matches[0])
    assert review.compare(python=python_in(variable), **QUICK).verdict == "same"


def test_weights_on_another_drive_than_the_scratch_folder_are_copied_there(monkeypatch):
    def common_path(folders, real=os.path.commonpath):
        if len(set(folders)) > 1:
            raise ValueError("Paths don't have the same drive")
        return real(folders)

    monkeypatch.setattr(runtime, "_drive", lambda file: "d:" if file.name.startswith("in.") else "c:")
    monkeypatch.setattr(os.path, "commonpath", common_path)
    review = normviz.load(saved(layers(2), external=True), rules=[scaling()])
    review.accept(review.matches[0])  # so that one weight is derived, and the other is not
    assert review.compare(**QUICK).passed


def test_a_function_that_gives_another_weight_each_time_writes_nothing():
    rng = np.random.default_rng(0)

    def noisy(graph, x, w):
        return graph.layer(op="MatMul", inputs=[x, gs.Constant("w", w.values * rng.random(dtype="f"))], outputs=["y"])

    review = scaled(saved(layers(1), external=True), scaling(noisy))
    with pytest.raises(
        normviz.NormvizError, match=r"In the rule 'scale', after= has made a different weight at Mul 'x1'"
    ):
        review.save("out.onnx")
    assert not list(Path().glob("out.onnx*"))


def test_a_source_that_has_changed_on_disk_writes_nothing():
    review = scaled(saved(layers(1), external=True))
    Path("in.data").write_bytes(bytes(BYTES + 1))
    with pytest.raises(normviz.NormvizError, match="has changed on disk"):
        review.save("out.onnx")


def test_a_derived_weight_in_a_function_is_saved_in_its_constant():
    imports, signature = '<domain: "local", opset_import: ["": 17]>', f"(float[N, {WIDTH}] x) => (float[N, {WIDTH}] y)"
    body = "w = Constant<value_float = 0.0>() s = Constant<value_float = 3.0>() p = MatMul(x, w) y = Mul(p, s)"
    original = model(signature, "y = local.F(x)", functions=f"{imports} F (x) => (y) {{ {body} }}")
    value = onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(weight(WIDTH, WIDTH)))
    original.functions[0].node[0].attribute[0].CopyFrom(value)
    scaled(saved(original, external=False)).save("out.onnx")
    feeds = random_feeds(original, 2)
    np.testing.assert_allclose(run("out.onnx", feeds), run(original, feeds), atol=1e-3)


@pytest.mark.parametrize(("dtype", "digits"), [(onnx.TensorProto.FLOAT16, 11), (onnx.TensorProto.BFLOAT16, 8)])
def test_values_are_rounded_once(dtype, digits):
    """A number just beside the middle of two neighbours would become a tie in float32, and then go the wrong way."""
    step, tiny = Fraction(1, 2 ** (digits - 1)), Fraction(1, 2**40)
    cases = {
        1 + step / 2 + tiny: 1 + step,
        1 + 3 * step / 2 - tiny: 1 + step,
        1 + step / 2: 1,
        -1 - step / 2 - tiny: -1 - step,
    }
    result = rounded(np.array(list(map(float, cases))), dtype)
    assert result.dtype in (np.float16, ml_dtypes.bfloat16)
    assert result.astype(float).tolist() == list(map(float, cases.values()))


@pytest.mark.parametrize(("dtype", "value"), [(onnx.TensorProto.FLOAT16, 9e4), (onnx.TensorProto.BFLOAT16, 3.4e38)])
def test_a_value_that_its_type_cannot_hold_is_never_written(dtype, value):
    assert len(b"".join(DerivedWeight(dtype, (2,), lambda: [np.array([1, -np.inf])], False).chunks())) == 4
    with pytest.raises(normviz.NormvizError, match="A new weight would hold"):
        list(DerivedWeight(dtype, (2,), lambda: [np.array([1, value])], False).chunks())


@pytest.mark.parametrize("width", [5, WIDTH + 1])
def test_a_function_may_make_a_weight_of_four_bits(width):
    def quantized(graph, x, w, s):
        codes = gs.Constant("codes", np.sign(w.values).astype(ml_dtypes.int4))
        (new,) = graph.layer(op="DequantizeLinear", inputs=[codes, s], outputs=["new"])
        return graph.layer(op="MatMul", inputs=[x, new], outputs=["y"])

    signs = np.sign(weight(width, width) - 1)
    original = model(
        f"(float[N, {width}] x) => (float[N, {width}] y)",
        "p = MatMul(x, w) y = Mul(p, s)",
        opset=21,
        ir=10,
        w=signs,
        s=3.0,
    )
    scaled(saved(original, external=True), scaling(quantized)).save("out.onnx")
    assert Path("out.onnx").stat().st_size < 1000
    assert_same(original, onnx.load("out.onnx"), 1e-2)


def through_a_constant_node(graph, x, w, s):
    value = gs.Constant("value", w.values * s.values)
    (new,) = graph.layer(op="Constant", outputs=["new"], attrs={"value": value})
    return graph.layer(op="MatMul", inputs=[x, new], outputs=["y"])


def big_endian(graph, x, w, s):
    return graph.layer(op="MatMul", inputs=[x, gs.Constant("new", (w.values * s.values).astype(">f4"))], outputs=["y"])


@pytest.mark.parametrize("after", [through_a_constant_node, big_endian])
def test_a_new_weight_stays_external_however_the_function_gives_it(after):
    original = layers(1)
    scaled(saved(original, external=True), scaling(after)).save("out.onnx")
    assert Path("out.onnx.data").stat().st_size == BYTES
    assert_same(original, onnx.load("out.onnx"))
