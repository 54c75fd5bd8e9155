"""Review a second model's changes as matches: take some, recommend a mix, and keep the result."""

import gc
import json
import shutil
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from edits import copied
from graphs import (
    DATA,
    QUICK,
    followed_by,
    in_float16,
    layer_norm,
    nested,
    ops,
    random_feeds,
    run,
    small,
    weight,
)
from other_tools import quantize_dynamic, quantize_static
from widget import text_of

import normviz
from normviz.align import changes_between
from normviz.cli import main
from normviz.files.source import open_model
from normviz.graph.loaded import LoadedModel
from normviz.measure.comparing.mixes import precision_of_mixes
from normviz.measure.mixing.switchboard import Switchboard

FLOAT, INT8 = normviz.example("outlier"), normviz.example("outlier-int8")
HARMFUL = ["layers.1/down@changes", "layers.3/down@changes"]
TOKENS = {"input_ids": np.arange(1, 49).reshape(2, 24)}
ROWS = {"x": np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)}


def gap(first, second, feeds, optimize=False):
    (wanted, *_), (actual, *_) = run(first, feeds), run(second, feeds, optimize)
    return abs(actual.astype(float) - wanted).max() / abs(wanted).max()


def left_out(review):
    return [match.id for match in review if match.status != "accepted"]


def taking_all(first, second, **options):
    review = normviz.load(first, changes=second, **options)
    review.accept(*(match for match in review if match.id.endswith("@changes")))
    return review


@pytest.fixture
def pair():
    shutil.copy(FLOAT, "float.onnx")
    shutil.copy(INT8, "int8.onnx")


def test_each_region_is_a_match_that_only_a_measurement_speaks_for():
    review = normviz.load(FLOAT, changes=INT8)
    match = review[HARMFUL[0]]
    assert (match.kind, match.exact, [(form.name, form.trust) for form in match.forms]) == (
        "Quantization",
        False,
        [("theirs", "measured")],
    )
    review.accept_all()
    assert len(left_out(review)) == 11
    review.accept(match)
    assert ops(review.model()).count("MatMulInteger") == 1
    review.undo()
    assert review.model() == onnx.load(FLOAT)


def test_recommend_leaves_out_the_harmful_changes_and_the_mix_holds_in_a_plain_session():
    review = normviz.load(FLOAT, changes=INT8)
    review.recommend(inputs=TOKENS)
    assert left_out(review) == HARMFUL
    assert gap(FLOAT, review.model(), TOKENS, optimize=True) < 0.04 < gap(FLOAT, INT8, TOKENS)
    assert review.mix.comparison.passed
    assert review.mix.size == pytest.approx(review.save("mix.onnx").stat().st_size, rel=0.1)
    errors = [point.error for point in review.mix.tradeoffs]
    assert (errors[0], errors[-1]) == (0, pytest.approx(gap(FLOAT, INT8, TOKENS), rel=1e-3))
    assert "Error against the size saved" in review.mix._repr_html_()
    assert json.loads(json.dumps(review.mix.to_dict()))["taken"] == 9
    assert "Its own error is Δ 0.2" in str(review[HARMFUL[1]].recommendation)
    review.undo()
    assert (len(left_out(review)), review.mix) == (11, None)


def test_recommend_decides_anew_on_its_own_choices_and_leaves_those_of_the_user():
    review = normviz.load(FLOAT, changes=INT8)
    review.reject("embedding@changes")
    review.recommend(inputs=TOKENS, tolerance=0.9)
    assert left_out(review) == ["embedding@changes"]
    review.recommend(inputs=TOKENS)
    assert left_out(review) == ["embedding@changes", *HARMFUL]
    review.accept(HARMFUL[1])
    with pytest.raises(normviz.OutputsDifferError, match="Even without the open changes the model does not pass"):
        review.recommend(inputs=TOKENS)
    assert left_out(review) == ["embedding@changes", HARMFUL[0]]
    with pytest.raises(normviz.NormvizError, match=r"For 5%, give 0\.05"):
        review.recommend(tolerance=5)


def test_of_two_changes_that_do_the_same_harm_recommend_takes_the_one_that_saves_more():
    def scaled(first, second):
        body = f"a = {first} n = Neg(a) y = {second}"
        return small(body, near=1.03, few=np.ones(8, np.float32), many=np.eye(8, dtype=np.float32))

    review = normviz.load(scaled("Mul(x, few)", "MatMul(n, many)"), changes=scaled("Mul(x, near)", "Mul(n, near)"))
    assert [match.nodes for match in review.recommend(tolerance=0.04)] == [["y"]]


def test_a_change_that_goes_wrong_only_on_other_values_is_not_recommended():
    body = "a = {} n = Neg(a) y = {}"
    first = small(body.format("Identity(x)", "Add(n, n)"))
    second = small(body.format("Clip(x, low, high)", "Mul(n, two)"), low=-6.0, high=6.0, two=2.0)
    review = normviz.load(first, changes=second)
    assert [match.nodes for match in review.recommend()] == [["y"]]


def test_a_lossless_change_must_hold_on_more_than_the_inputs_that_were_given():
    signature = "(float[N, 8] x, int64[N, 8] attention_mask) => (float[N, 8] y)"
    masking = "m = Cast<to = 1>(attention_mask) off = Sub(one, m) bias = Mul(off, low) s = Add(x, bias) p = Softmax(s)"
    first = small(
        f"{masking} r = Sin(p) t = Mul(r, x) u = Relu(t) n = Neg(u) y = Add(n, n)", signature, one=1.0, low=-1e4
    )
    second = small(
        "p = Softmax(x) r = Sin(p) t = Mul(r, x) u = Clip(t, zero, six) n = Neg(u) y = Mul(n, two)",
        signature,
        zero=0.0,
        six=6.0,
        two=2.0,
    )
    given = ROWS | {"attention_mask": np.ones((4, 8), np.int64)}
    assert gap(first, second, given) == 0
    review = normviz.load(first, changes=second)
    assert [match.nodes for match in review.recommend(inputs=given)] == [["y"]]
    unmasking, clipping = review.matches[:2]
    assert "Its own error is Δ 0. But a mix with it does not pass" in str(unmasking.recommendation)
    review.accept(clipping)
    failed = review.compare(inputs=given, **QUICK)
    assert (failed.verdict, clipping.id in repr(failed)) == ("different", True)


def test_a_change_that_no_input_reaches_is_left_out_and_the_rest_is_taken():
    body = "a = MatMul(x, w) r = Relu(a) t = MatMul(r, v) n = Neg(t) y = {}"
    dead, v = weight(8, 8) * (np.arange(8) > 0), weight(8, 8) + 1
    other = v + (np.arange(8) == 0)[:, None]
    first = small(body.format("Add(n, n)"), w=np.float32(dead), v=v)
    second = small(body.format("Mul(n, two)"), w=np.float32(dead), v=np.float32(other), two=2.0)
    review = normviz.load(first, changes=second)
    assert [match.nodes for match in review.recommend()] == [["y"]]
    assert "But a mix with it does not pass. Inconclusive" in str(review.matches[0].recommendation)


def test_changes_that_make_up_for_each_other_are_taken_together_beside_a_fault():
    body = "a = MatMul(x, w) r = Relu(a) b = MatMul(r, v) s = Sin(b) y = MatMul(s, u)"
    w, v, u = (weight(8, 8) * factor for factor in (0.1, 0.2, 0.3))
    review = normviz.load(small(body, w=w, v=v, u=u), changes=small(body, w=w * 4, v=v / 4, u=u * 30))
    assert [match.nodes for match in review.recommend(inputs=ROWS)] == [["a"], ["b"]]


def test_recommend_keeps_to_the_inputs_on_which_the_changes_were_ranked():
    review = normviz.load(FLOAT, changes=INT8)
    review.rank(inputs=TOKENS)
    review.recommend()
    assert "Measured on your inputs." in review.mix._repr_html_()


def test_swapped_and_unrelated_models_are_told():
    with pytest.warns(UserWarning, match="give the two the other way round"):
        normviz.load(INT8, changes=FLOAT)
    with pytest.raises(normviz.NormvizError, match="None of the second model's changes can be taken"):
        normviz.fold(FLOAT, "mix.onnx", changes=normviz.example("resnet"))


@pytest.mark.parametrize("opsets", [(11, 13), (13, 11)])
def test_an_op_that_the_other_opset_defines_differently_is_a_change(opsets):
    signature, feeds = "(float[N, 2, 4] x) => (float[N, 2, 4] y)", {"x": ROWS["x"].reshape(4, 2, 4)}
    first, second = (small("n = Neg(x) y = Softmax<axis = 1>(n)", signature, opset=opset) for opset in opsets)
    review = taking_all(first, second)
    (region,) = review.diff.regions
    assert region.summary == f"Softmax: opset {opsets[1]} defines it differently from opset {opsets[0]}"
    assert gap(second, review.model(), feeds) == 0 < gap(first, second, feeds)


@pytest.mark.parametrize("tool", [quantize_dynamic, quantize_static])
def test_the_quantizer_leaves_the_same_layers_in_float_with_the_list_of_nodes(tool):
    weights = {name: weight(8, 8) - k for k, name in enumerate(("w1", "w2", "w3"))}
    onnx.save(small("a = MatMul(x, w1) t = Tanh(a) b = Gemm(t, w2) u = Sin(b) y = MatMul(u, w3)", **weights), "a.onnx")
    tool("a.onnx", "b.onnx", [ROWS])
    review = taking_all("a.onnx", "b.onnx")
    assert review.nodes_to_exclude == []
    review.reject(*(match for match in review if {"a", "b"} & set(match.nodes)))
    tool("a.onnx", "c.onnx", [ROWS], nodes_to_exclude=review.nodes_to_exclude)
    for proto in (onnx.load("c.onnx"), review.model()):
        kinds = [each.data_type == each.FLOAT for each in proto.graph.initializer if len(each.dims) == 2]
        assert sorted(kinds) == [False, True, True]


def test_a_norm_that_quantizers_cut_apart_is_folded_once_its_region_is_rejected():
    first = followed_by(layer_norm(), "y = MatMul(n, w)", w=weight(8, 8))
    feeds = random_feeds(first, 2)
    onnx.save(first, "a.onnx")
    quantize_static("a.onnx", "b.onnx", [feeds], op_types_to_quantize=["MatMul", "Mul", "Add", "Sub", "Div", "Sqrt"])
    (refused,) = normviz.load("b.onnx").matches
    assert "changes=" in refused.reason
    review = normviz.load("a.onnx", changes="b.onnx")
    (norm,) = (match for match in review if match.kind == "LayerNormalization")
    (region,) = (match for match in review if match is not norm and set(match.nodes) & set(norm.nodes))
    review.accept(region)
    with pytest.raises(normviz.NormvizError, match=region.id):
        review.accept(norm)
    review.reject(region)
    review.accept(*(match for match in review if match is not region))
    assert {"LayerNormalization", "DequantizeLinear"} <= set(ops(review.model()))
    assert gap(first, review.model(), feeds) < 0.04


@pytest.mark.parametrize("opsets", [(11, 18), (18, 11)])
def test_the_two_models_may_have_different_opsets(opsets):
    def at(opset, reduction):
        mean = f"{reduction}(s, axes)" if opset == 18 else f"{reduction}<axes = [1]>(s)"
        return small(f"s = Softmax<axis = 1>(x) m = {mean} y = Add(m, x)", opset=opset, axes=[1])

    first, second = at(opsets[0], "ReduceMean"), at(opsets[1], "ReduceMax")
    mixed = taking_all(first, second).model()
    onnx.checker.check_model(mixed, full_check=True)
    assert gap(second, mixed, ROWS) == 0


def test_a_change_is_lowered_with_the_rest_of_a_portable_model():
    first, second = small("a = Neg(x) y = Tanh(a)"), small("a = Neg(x) y = Gelu(a)", opset=20, ir=9)
    mixed = taking_all(first, second, target="portable", max_opset=13).model()
    assert (mixed.opset_import[0].version, "Gelu" in ops(mixed)) == (13, False)
    assert gap(second, mixed, ROWS) < 1e-6
    (refused,) = normviz.load(first, changes=second, max_opset=17).matches
    assert "opset 20" in refused.reason


def test_layers_of_a_float16_copy_are_cast_only_where_they_meet_float32():
    first = small("a = MatMul(x, w) t = Tanh(a) b = MatMul(t, v) y = Sin(b)", w=weight(8, 8) / 9, v=weight(8, 8) / 7)
    review = normviz.load(first, changes=in_float16(copied(first)))
    assert {match.kind for match in review} == {"Precision"}
    review.accept(review.matches[0])
    assert ops(review.model()) == ["Cast", "MatMul", "Tanh", "Cast", "MatMul", "Sin"]
    assert 0 < gap(first, review.model(), ROWS) < 1e-2


def test_a_change_in_a_branch_or_a_function_is_taken_alone():

    review, feeds = normviz.load(nested("Neg", "Exp"), changes=nested("Tanh", "Sqrt")), ROWS | {"flag": np.array(True)}
    for match, wanted in zip(review, (nested("Neg", "Sqrt"), nested("Tanh", "Exp")), strict=True):
        review.accept(match)
        assert gap(wanted, review.model(), feeds) == 0
        review.undo()


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (small("y = Abs(x)", "(float[2, 8] x) => (float[2, 8] y)"), "shapes={'x': [2, 8]}"),
        (small("y = ReduceSum(x)", "(float[N, 8] x) => (float[1, 1] y)"), "a mix keeps the interface"),
        (small("y = Add(x, z)", "(float[N, 8] x, float[N, 8] z) => (float[N, 8] y)"), "the input 'z'"),
    ],
)
def test_a_change_that_needs_another_interface_is_refused(second, words):
    (match,) = normviz.load(small("y = Tanh(x)"), changes=second).matches
    assert (match.status, match.code) == ("refused", "interface")
    assert words in match.reason


def test_weights_stream_from_both_files_and_neither_is_overwritten():
    large, signature = np.ones((8, 1 << 19), np.float32), "(float[N, 8] x) => (float[N, M] y, float[N, M] z)"
    for name, factor in (("a", 1), ("b", 3)):
        proto = small("y = MatMul(x, w) z = MatMul(x, v)", signature, w=large * factor, v=large * factor * 2)
        onnx.save(proto, f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")
    tracemalloc.start()
    review = normviz.load("a.onnx", changes="b.onnx")
    review.accept(review.matches[1])
    review.save("mix.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes
    assert [each[0, 0] for each in run("mix.onnx", {"x": np.ones((1, 8), np.float32)})] == [8, 48]
    for name in ("b.onnx", "b.data"):
        with pytest.raises(normviz.NormvizError, match="b\\."):
            review.save(name)
    with pytest.raises(normviz.NormvizError, match="b\\.data"):
        review.save_decisions("b.data")


def test_a_second_model_that_is_replaced_while_it_is_open_is_not_read(pair):
    review = taking_all("float.onnx", "int8.onnx")
    Path("int8.onnx").write_bytes(bytes(Path("int8.onnx").stat().st_size + 1))
    with pytest.raises(normviz.NormvizError, match=r"int8\.onnx"):
        review.save("mix.onnx")


def test_decisions_and_code_give_the_same_mix_again(pair):
    review = taking_all("float.onnx", "int8.onnx")
    review.reject(*HARMFUL)
    assert json.loads(review.save_decisions("d.json").read_text())["changes"] == "int8.onnx"
    normviz.fold("float.onnx", "again.onnx", decisions="d.json")
    exec(review.code(), {})
    assert onnx.load("again.onnx") == onnx.load("float.mixed.onnx") == review.model()


def test_stored_decisions_on_changes_still_apply():
    review = normviz.load(FLOAT, changes=INT8)
    assert review.load_decisions(DATA / "decisions-v3-changes.json") == []
    assert left_out(review) == HARMFUL


def test_decisions_do_not_accept_the_changes_of_another_second_model(pair):
    taking_all("float.onnx", "int8.onnx").save_decisions("d.json")
    quantize_dynamic("float.onnx", "int8.onnx", per_channel=True)
    with pytest.warns(UserWarning, match="is not the file whose changes"), pytest.raises(normviz.NormvizError):
        normviz.fold("float.onnx", "mix.onnx", decisions="d.json")
    Path("int8.onnx").unlink()
    with pytest.raises(normviz.NormvizError, match=r"d\.json.*int8\.onnx"):
        normviz.fold("float.onnx", "mix.onnx", decisions="d.json")


def test_a_mix_is_compared_checked_and_reported():
    review = taking_all(FLOAT, INT8)
    failed = review.compare(inputs=TOKENS, **QUICK)
    assert failed.verdict == "different"
    assert HARMFUL[1] in repr(failed)
    review.reject(*HARMFUL)
    assert review.compare(inputs=TOKENS, **QUICK).passed
    assert review.check(inputs=TOKENS).passed
    assert [match.id for match in review.rank(inputs=TOKENS)[:2]] == HARMFUL[::-1]
    page = text_of(review.report("page.html").read_text())
    assert f"{HARMFUL[1]} · Quantization · MatMul → MatMulInteger · ✕ does the most harm · Δ 0.2" in page
    assert "nodes_to_exclude" in page


def test_changes_and_a_precision_do_not_go_together():
    with pytest.raises(normviz.NormvizError, match="Save the mix, and convert that"):
        normviz.load(FLOAT, changes=INT8, precision="float16")


def test_the_commands_list_choose_and_save(pair, capsys):
    assert main(["scan", "float.onnx", "--changes", "int8.onnx"]) == 0
    assert HARMFUL[0] in capsys.readouterr().out
    fold = ["fold", "float.onnx", "--changes", "int8.onnx", "-o", "mix.onnx", "--no-speed"]
    assert main(fold) == 0
    printed = capsys.readouterr().out
    assert "nodes_to_exclude=['/layers.1/down/MatMul', '/layers.3/down/MatMul']" in printed
    assert "✓ Within the tolerance" in printed
    assert ops(onnx.load("mix.onnx")).count("MatMulInteger") == 8
    assert main([*fold, "--skip", "layers.0/*"]) == 0
    assert "Accepted 7 of 9 open changes" in capsys.readouterr().out
    assert main(["report", *fold[1:4], "-o", "page.html", "--no-speed"]) == 0
    assert "Error against the size saved" in Path("page.html").read_text()
    assert main([*fold, "--only", HARMFUL[1]]) == 0
    assert "Not checked: 1 change" in capsys.readouterr().out
    assert main([*fold, "--only", HARMFUL[1], "--verify"]) == 1
    assert main([*fold[:4], "-o", "int8.onnx"]) == 2
    assert Path("int8.onnx").read_bytes() == INT8.read_bytes()


def test_a_mix_that_fails_its_comparison_is_made_smaller_and_then_as_large_as_passes(monkeypatch):
    """The search is told half of each error, as if a default session computed less exactly."""
    true_error = Switchboard.error
    monkeypatch.setattr(Switchboard, "error", lambda board, taken: true_error(board, taken) / 2)
    body = "t0 = Neg(x) y = Neg(n11) " + " ".join(f"n{k} = Mul(t{k}, c{k}) t{k + 1} = Neg(n{k})" for k in range(12))
    first, second = (small(body, **{f"c{k}": factor * (1 + k / 64) for k in range(12)}) for factor in (1, 1.01))
    review = normviz.load(first, changes=second)
    assert len(review.recommend(inputs=ROWS, tolerance=0.055)) == 5
    assert gap(first, review.model(), ROWS) < 0.055


def test_the_tolerance_of_mixes_does_not_keep_the_models_alive():
    changes = changes_between(*(LoadedModel(open_model(small(f"y = {op}(x)"))) for op in ("Relu", "Abs")))
    assert precision_of_mixes(changes) == "float32"
    changes = weakref.ref(changes)
    gc.collect()
    assert changes() is None
