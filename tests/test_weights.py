"""The family `weights`: what folds, what is refused, where the new weights are saved, and what the user sees."""

import re
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from batch_norms import CONV, FOLDS, HALF, IMAGE, LOOK_ALIKES, POINTWISE, layer, statistics
from edits import copied
from graphs import (
    QUICK,
    accepted,
    assert_folds_to,
    assert_same,
    folded,
    followed_by,
    group_norm,
    layer_norm,
    model,
    ops,
    random_feeds,
    run,
    the_match,
    weight,
)
from widget import text_of

import normviz
from normviz.families.weights.codes import WeightsCode

WEIGHTS = {"families": "weights"}


only_match = partial(the_match, **WEIGHTS)


def stored(proto):
    return {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer}


@pytest.mark.parametrize("name", FOLDS)
def test_fold(name):
    original, expected = FOLDS[name]
    assert_folds_to(original, expected, **WEIGHTS)


@pytest.mark.parametrize("name", FOLDS)
def test_the_reference_is_what_the_runtime_gives(name):
    original = copied(FOLDS[name][0])
    finding = normviz.load(original, **WEIGHTS).matches[0].finding
    names = [finding.x, finding.end.output]
    del original.graph.output[:]
    original.graph.output.extend(onnx.ValueInfoProto(name=each) for each in names)
    x, y = run(original, random_feeds(original, 2))
    if "pads itself" in name:
        assert finding.reference({finding.x: x}) is None
    else:
        np.testing.assert_allclose(finding.reference({finding.x: x}), y, atol=1e-5)


@pytest.mark.parametrize(
    ("code", "fault", "words", "original"), LOOK_ALIKES, ids=[f"{c[0]}: {c[2]}" for c in LOOK_ALIKES]
)
def test_look_alike(code, fault, words, original):
    match = only_match(original)
    assert (match.code, match.fault, match.status) == (code, fault, "refused")
    assert words in match.reason
    assert "nv-node nv-fault" in match.svg()
    assert "What to do" in match.lesson(None).pages()[0].content
    assert folded(original, **WEIGHTS) == original


@pytest.mark.parametrize("target", ["ort-cpu", "ort-cuda", "portable"])
def test_every_target_offers_the_fold(target):
    assert_folds_to(FOLDS["after a Conv"][0], "Conv", target=target, **WEIGHTS)


def test_a_large_mean_does_spoil_the_fold_that_is_taken_by_name():
    original = next(case[3] for case in LOOK_ALIKES if case[0] == "large-mean")
    review, feeds = normviz.load(original, **WEIGHTS), {"x": np.float32([[0.3, 1e6 + 1], [1, 1e6 - 2]])}
    review.accept(*review, form="merged")
    assert abs(run(review.model(), feeds)[0] - run(original, feeds)[0]).max() > 1e-3
    assert review.compare(inputs=feeds, **QUICK).verdict == "different"


def test_a_fold_that_is_taken_by_name_passes_on_given_inputs_alone():
    original = next(case[3] for case in LOOK_ALIKES if case[0] == "large-mean")
    review = normviz.load(original, **WEIGHTS)
    assert review.compare_forms(*review, **QUICK).best == {"CPUExecutionProvider": None}
    review.accept(*review, form="merged")
    assert "generated inputs cannot show the fault" in str(review.compare(**QUICK))
    assert review.compare(**QUICK).verdict == "inconclusive"
    assert review.compare(inputs={"x": np.float32([[0.3, 1], [1, 2]])}, **QUICK).passed


def test_the_lesson_of_a_gemm_has_its_alpha_and_its_beta():
    body = "z = bn(x) y = Gemm<alpha = 2.0, beta = 0.5>(z, w, b)"
    match = only_match(layer("N, 4", body, 4, w=(4, 3), b=(3,)))
    assert "y = alpha·W·u + beta·b" in text_of(match.lesson(match.form).pages()[2].content)


@pytest.mark.parametrize("options", [{}, HALF], ids=["float32", "float16"])
def test_a_dead_channel_that_underflows_does_not_stop_a_fold(options):
    tiny = 1e-6 if options else 1e-38
    original = layer(IMAGE, CONV, 4, gamma=[1.0, tiny, 2.0, 0.0], **POINTWISE, **options)
    assert_folds_to(original, "Conv", 5e-3, **WEIGHTS)


def test_a_channel_without_any_variance_may_underflow_too():
    """ResNet-50 has such channels, whose weights have decayed to almost nothing."""
    w = [[[[1e-7]]] * 4, *[[[[0.5]]] * 4] * 3]
    original = layer(IMAGE, CONV, 4, w=w, var=[0.0, 1.0, 1.0, 1.0], mean=[0.0] * 4, **HALF)
    assert_folds_to(original, "Conv", 5e-3, **WEIGHTS)


def test_the_new_weight_is_rounded_once():
    original = layer(IMAGE, CONV, 64, w=(64, 4, 3, 3), **HALF)
    given = {name: array.astype(float) for name, array in stored(original).items()}
    scale = given["gamma"] / np.sqrt(given["var"] + float(np.float32(1e-3)))
    new_weight, new_bias = stored(folded(original, **WEIGHTS)).values()
    assert (new_weight == (given["w"] * scale[:, None, None, None]).astype(np.float16)).all()
    assert (new_bias == (given["beta"] - given["mean"] * scale).astype(np.float16)).all()


def test_the_layer_keeps_its_name_and_its_metadata():
    original = copied(FOLDS["after a MatMul and its bias"][0])
    for node in original.graph.node:
        node.doc_string = f"about {node.name}"
        node.metadata_props.add(key="module", value=node.name)
    kept = [
        (node.name, node.doc_string, node.metadata_props[0].value) for node in folded(original, **WEIGHTS).graph.node
    ]
    assert kept == [("t", "about t", "t"), ("z", "about z", "z")]


def test_a_shared_weight_is_kept_for_its_other_reader_and_the_caveat_says_so():
    original = FOLDS["with a weight that another layer reads"][0]
    assert "The weight stays for that, so the model grows by 64" in only_match(original).caveats[0]
    assert (stored(folded(original, **WEIGHTS))["w"] == stored(original)["w"]).all()
    assert not any("stays" in caveat for caveat in only_match(FOLDS["after a Conv"][0]).caveats)


def test_a_fold_in_a_branch_reads_the_weight_of_the_main_graph():
    then = "g () => (float[?, 4, 6, 5] a) { z = Conv(x, w) a = BatchNormalization(z, gamma, beta, mean, var) }"
    otherwise = "h () => (float[?, 4, 6, 5] e) { e = Neg(x) }"
    choice = f"y = If<then_branch = {then}, else_branch = {otherwise}>(c)"
    body = f"s = ReduceSum<keepdims = 0>(x) c = Greater(s, zero) {choice}"
    original = layer(IMAGE, body, 4, zero=0.0, **POINTWISE)
    review = accepted(original, **WEIGHTS)
    result = review.model()
    assert ([node.op_type for node in result.graph.node[-1].attribute[0].g.node], list(stored(result))) == (
        ["Conv"],
        ["zero"],
    )
    assert_same(original, result)
    assert review.compare(**QUICK).passed


def test_a_weight_that_is_an_argument_of_a_function_is_refused():
    names = "x, w, gamma, beta, mean, var"
    body = "z = Conv(x, w) y = BatchNormalization(z, gamma, beta, mean, var)"
    function = f'<domain: "local", opset_import: ["": 17]> F ({names}) => (y) {{ {body} }}'
    original = layer(IMAGE, f"y = local.F({names})", 4, functions=function, **POINTWISE)
    assert "Inline the function" in only_match(original).reason


@pytest.mark.parametrize("norm", [layer_norm, group_norm])
def test_the_weights_of_another_norm_are_left_to_that_norm(norm):
    body, shape = ("y = MatMul(n, w)", (8, 3)) if norm is layer_norm else ("y = Conv(n, w)", (3, 8, 1, 1))
    assert normviz.load(followed_by(norm(), body, w=weight(*shape)), **WEIGHTS).matches == []


def test_a_batch_norm_behind_another_norm_folds_beside_it():
    body = "t = BatchNormalization(n, gamma2, beta2, mean2, var2) y = Conv(t, w)"
    original = followed_by(group_norm(), body, w=weight(3, 8, 1, 1), **statistics(8, "2"))
    review = accepted(original, families="all")
    assert [(match.family, match.status) for match in review] == [("norms", "accepted"), ("weights", "accepted")]
    feeds = random_feeds(original, 2)
    np.testing.assert_allclose(run(review.model(), feeds), run(original, feeds), atol=1e-4)


def test_a_conv_goes_channels_last_or_takes_a_batch_norm_in_but_not_both():
    body = "t = Conv(n, w) y = BatchNormalization(t, gamma2, beta2, mean2, var2)"
    original = followed_by(group_norm(), body, w=weight(8, 8, 1, 1), **statistics(8, "2"))
    review = normviz.load(original, "ort-cuda", families="all")
    review.accept("y@weights")
    with pytest.raises(normviz.NormvizError, match="would replace Conv 't', as the form 'merged' of 'y@weights' does"):
        review.accept("t", form="channels-last")


LARGE = {
    "a grouped Conv": ("N, 96, 4, 4", "z = Conv<group = 3>(x, w) y = bn(z)", 1500, (1500, 32, 3, 3)),
    "the inputs of a grouped Conv": ("N, 96, 4, 4", "z = bn(x) y = Conv<group = 3>(z, w)", 96, (1500, 32, 3, 3)),
    "a grouped ConvTranspose": ("N, 1500, 2, 2", "z = ConvTranspose<group = 3>(x, w) y = bn(z)", 96, (1500, 32, 3, 3)),
    "the inputs of a MatMul": ("N, 700", "z = bn(x) y = MatMul(z, w)", 700, (700, 600)),
    "a transposed weight": ("N, 600", "v = Transpose(w) z = MatMul(x, v) y = bn(z)", 700, (700, 600)),
}


@pytest.mark.parametrize("external", [False, True], ids=["inline", "external"])
@pytest.mark.parametrize("name", LARGE)
def test_a_weight_of_several_blocks_is_streamed_to_where_its_source_was(name, external):
    shape, body, channels, dims = LARGE[name]
    original = layer(shape, body, channels, w=(weight(*dims) - 1.25) / 10)
    copy = copied(original)
    onnx.save(copy, "in.onnx", save_as_external_data=external, size_threshold=0)
    review = normviz.fold("in.onnx", "out.onnx", verify=True, **WEIGHTS)
    saved = onnx.load("out.onnx", load_external_data=False)
    assert [each.data_location == each.EXTERNAL for each in saved.graph.initializer] == [external] * 2
    assert_same(original, onnx.load("out.onnx"))
    alone = review.compare(review.matches[0], **QUICK)
    assert (alone.verdict, list(alone.inputs)) == ("same", ["x"])
    assert alone.runs[0].probes[0].error_after.relative_error < 1e-5


def test_a_large_weight_is_never_in_memory_as_a_whole():
    onnx.save(
        layer("N, 4000", "z = MatMul(x, w) y = bn(z)", 4000, w=weight(4000, 4000)),
        "in.onnx",
        save_as_external_data=True,
    )
    tracemalloc.start()
    try:
        normviz.fold("in.onnx", "out.onnx", **WEIGHTS)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ops(onnx.load("out.onnx", load_external_data=False)) == ["MatMul", "Add"]
    assert peak < Path("out.onnx.data").stat().st_size / 4


def test_without_its_weights_file_a_fold_is_refused():
    onnx.save(layer(IMAGE, CONV, 64, w=(64, 4, 3, 3)), "in.onnx", save_as_external_data=True, location="in.data")
    Path("in.data").unlink()
    assert "lies in a weights file that is missing" in only_match("in.onnx").reason


def test_a_wrong_weight_does_not_verify(monkeypatch):
    monkeypatch.setattr("normviz.families.weights.layer.Layer.scaled", lambda self, block, *factors: block.values)
    with pytest.raises(normviz.OutputsDifferError):
        normviz.fold(FOLDS["after a Conv"][0], "out.onnx", verify=True, **WEIGHTS)


@pytest.mark.parametrize(
    ("name", "summary", "symbols"),
    [
        ("after a Conv", "BatchNorm · after Conv", ["W·γ/σ", "(b − μ)·γ/σ + β"]),
        ("after a Conv without a bias", "BatchNorm · after Conv", ["W·γ/σ", "−μ·γ/σ + β"]),
        ("after a MatMul and its bias", "BatchNorm · after MatMul", ["W·γ/σ", "(b − μ)·γ/σ + β"]),
        ("before a Gemm", "BatchNorm · before Gemm", ["W·γ/σ", "beta·b + alpha·W·(−μ·γ/σ + β)"]),
        ("frozen", "BatchNorm · after Conv", ["W·γ", "β"]),
        ("a LayerScale", "ChannelScale · after MatMul", ["W·γ", "b·γ"]),
        ("on both sides", "BatchNorm · around Gemm", ["W·γ₁/σ₁·γ₂/σ₂"]),
    ],
)
def test_the_picture_shows_where_each_constant_went(name, summary, symbols):
    match = only_match(FOLDS[name][0])
    before, after = (text_of(f"<{half}") for half in match.svg().split('class="nv-pane"')[1:])
    assert match.summary == summary
    assert all(f"{symbol} ⟨" in after for symbol in symbols)
    assert {letter for letter in "Wγβμσ" if letter in before} == {letter for letter in "Wγβμσ" if letter in after}


@pytest.mark.parametrize("name", FOLDS)
def test_the_lesson_ends_at_the_same_numbers(name):
    match = normviz.load(FOLDS[name][0], **WEIGHTS).matches[0]
    pages = [text_of(page.content) for page in match.lesson(match.form).pages()]
    gap = re.search(r"The largest difference is (\S+)\. ", pages[-1])[1]
    assert float(gap) < 1e-12


def test_the_lesson_of_a_padded_conv_shows_the_border():
    page = text_of(only_match(LOOK_ALIKES[0][3]).lesson(None).pages()[0].content)
    assert re.search(r"8 12 15 10 .* 10 12 15 12", page)


def test_the_overview_names_the_match_of_a_batch_norm():
    for name in ("after a Conv", "frozen"):
        review = normviz.load(FOLDS[name][0], families="all")
        assert [norm.match for norm in review.overview().norms] == [review.matches[0].id]


def test_a_mul_of_two_activations_is_no_match():
    original = model("(float[N, 4, 4] x) => (float[N, 4, 4] y)", "z = MatMul(x, x) y = Mul(z, s)", s=weight(4))
    assert normviz.load(original, **WEIGHTS).matches == []


def test_every_code_is_tested_and_documented():
    manual = (Path(__file__).parents[1] / "docs" / "weights.md").read_text(encoding="utf-8")
    documented = re.findall(r"^\| `([\w-]+)`", manual.split("## Refusals")[1].split("\n## ")[0], re.MULTILINE)
    assert set(WeightsCode) <= {case[0] for case in LOOK_ALIKES} == set(documented)
