"""The target `portable`: native and vendor norms as standard ops, and what it tells the user."""

import numpy as np
import onnx
import pytest
from cuda_kernels import run_on_cuda
from edits import copied
from graphs import (
    DATA,
    QUICK,
    accepted,
    assert_same,
    folded,
    group_norm,
    in_float16,
    layer_norm,
    model,
    ops,
    random_feeds,
    rms_norm,
    run,
    weight,
)
from widget import Browser

import normviz
from normviz.cli import main

TO_13 = {"target": "portable", "max_opset": 13}
WEIGHTS = {"w": weight(8), "b": -weight(8), "c": weight(8) - 1}


def one_op(body, opset, outputs="", shape="N, T, 8", kind="float", **weights):
    used = {name: value for name, value in (WEIGHTS | weights).items() if f" {name}" in body}
    dims = ", ".join("?" * (shape.count(",") + 1))
    return model(f"({kind}[{shape}] x) => ({kind}[{dims}] y {outputs})", body, opset, ir=10, **used)


def assert_is_plain(proto):
    assert [(entry.domain, entry.version) for entry in proto.opset_import] == [("", 13)]
    assert not [op for op in ops(proto) if "Norm" in op or op == "NhwcConv"]


STATISTICS = ", float[?, ?, ?] m, float[?, ?, ?] r"
SKIP = "t = Tanh(x) y, , , s = com.microsoft."


@pytest.mark.parametrize(
    "original",
    [
        one_op("y = LayerNormalization(x, w, b)", 17),
        one_op(
            "y, m, r = LayerNormalization<axis = 1, epsilon = 0.1>(x, g)", 17, STATISTICS, "N, 3, 8", g=weight(3, 8)
        ),
        one_op("y, , r = LayerNormalization(x, w)", 17, ", float[?, ?, ?] r"),
        one_op("y = LayerNormalization(x, w, b)", 14),
        one_op("y = RMSNormalization<epsilon = 0.01>(x, w)", 23),
        one_op("y = GroupNormalization<num_groups = 2>(x, w, b)", 21, shape="N, 8, H, W"),
        one_op("y = GroupNormalization<num_groups = 2>(x, w, b)", 21, shape="N, 8"),
        one_op("y, r = SimplifiedLayerNormalization<epsilon = 0.01>(x, w)", 17, ", float[?, ?, ?] r"),
        one_op(f"{SKIP}SkipLayerNormalization<epsilon = 0.01>(x, t, w, b, c)", 17, ", float[?, ?, ?] s"),
        one_op(f"{SKIP}SkipLayerNormalization(x, t, w)", 17),
        one_op(f"{SKIP}SkipSimplifiedLayerNormalization<epsilon = 0.01>(x, t, w, c)", 17, ", float[?, ?, ?] s"),
    ],
    ids=lambda proto: proto.graph.node[-1].op_type,
)
@pytest.mark.parametrize("convert", [False, True], ids=["float32", "float16"])
def test_a_norm_op_that_the_opset_lacks_becomes_plain(original, convert):
    if convert and len(original.graph.output) == 1:
        original = in_float16(copied(original))
    review = accepted(original, **TO_13)
    assert [match.form.name for match in review] == ["plain"]
    assert_is_plain(review.model())
    assert_same(original, review.model(), 1e-2 if convert else 1e-4)
    assert review.compare(review.matches[0], **QUICK).runs[0].probes[0].error_after.error < (1e-2 if convert else 1e-5)


def test_plain_is_two_pass_and_does_not_overflow():
    x = np.random.default_rng(0).standard_normal((2, 3, 8))
    original, expected = (
        one_op("y = LayerNormalization(x, w)", 17),
        (x - x.mean(2, keepdims=True)) / x.std(2, keepdims=True),
    )
    (far,) = run(folded(original, **TO_13), {"x": (x + 1000).astype(np.float32)})
    np.testing.assert_allclose(far, expected * WEIGHTS["w"], atol=2e-3)
    halved = accepted(in_float16(original), **TO_13)
    assert halved.audit({"x": (x * 1000).astype(np.float16)}).passed


def test_weights_of_another_type_than_the_data():
    body = "h = Cast<to = 10>(x) y = SimplifiedLayerNormalization(h, w)"
    for opset in (13, 23):
        original = one_op(body, 17)
        assert_same(original, folded(original, target="portable", max_opset=opset), 2e-3)


def test_a_norm_behind_an_unknown_op_needs_no_rank():
    body = "u = local.Unknown(x) n = LayerNormalization(u, w) y = GroupNormalization<num_groups = 2>(n, w, b)"
    original = one_op(body, 21, shape="N, 8, 8")
    original.graph.value_info.add(name="u").type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    result = folded(original, **TO_13)
    for proto in (original, result):
        proto.graph.node[0].op_type, proto.graph.node[0].domain = "Neg", ""
    assert_same(original, result)


IMAGE = "N, H, W, 8"
FUSED = "y, s = com.microsoft.SkipGroupNorm<groups = 2, activation = 1>"


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("y = com.microsoft.GroupNorm<groups = 4, activation = 0, epsilon = 0.1>(x, w, b)", ""),
        (f"t = Tanh(x) {FUSED}(x, w, b, t, c)", ", float[?, ?, ?, ?] s"),
        (f"t = ReduceMax<axes = [1, 2], keepdims = 0>(x) {FUSED}(x, w, b, t)", ""),
        ("y = com.microsoft.NhwcConv<pads = [0, 1, 1, 0], strides = [2, 1], group = 2>(x, k, b)", ""),
    ],
)
@pytest.mark.parametrize("opset", [13, 21])
def test_the_ops_of_cuda_become_standard_ones(body, outputs, opset):
    original = one_op(body, 17, outputs, IMAGE, k=weight(8, 2, 3, 4))
    review = accepted(original, target="portable", max_opset=opset)
    result, feeds = review.model(), random_feeds(original, 3)
    assert [entry.domain for entry in result.opset_import] == [""]
    assert ("GroupNormalization" in ops(result)) == (opset == 21 and "Conv" not in body)
    for expected, actual in zip(run_on_cuda(original, feeds), run(result, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert review.compare(**QUICK).verdict == "same"
    assert review.compare(review.matches[0], **QUICK).runs[0].probes[0].error_after.error < 1e-5


@pytest.mark.parametrize("path", sorted(DATA.glob("*aten*13.onnx")), ids=lambda path: path.stem)
def test_aten_norms(path):
    review = accepted(path, **TO_13)
    assert "ATen" not in ops(review.model())
    assert review.compare(**QUICK).passed


@pytest.mark.parametrize("limit", [None, 17])
def test_an_op_that_the_opset_has_stays_unless_plain_is_named(limit):
    original = one_op("y = LayerNormalization(x, w, b)", 17)
    (match,) = review = accepted(original, target="portable", max_opset=limit)
    assert (match.code, ops(review.model())) == ("at-its-best", ["LayerNormalization"])
    review.accept(match, form="plain")
    assert "LayerNormalization" not in ops(review.model())
    assert_same(original, review.model())


@pytest.mark.parametrize(
    ("original", "limit", "form", "opset"),
    [
        (layer_norm(opset=13), 17, "native-safe", 17),
        (layer_norm(opset=13), None, None, 13),
        (layer_norm(opset=17), 13, None, 13),
        (in_float16(layer_norm(opset=17)), 13, "plain", 13),
        (group_norm(opset=17), 13, None, 13),
        (rms_norm(opset=17), 21, None, 17),
    ],
)
def test_a_chain_is_native_where_the_opset_has_the_op(original, limit, form, opset):
    (match,) = review = accepted(original, target="portable", max_opset=limit)
    assert (match.form and match.form.name, review.model().opset_import[0].version) == (form, opset)
    assert match.code == (None if form else "at-its-best")
    assert "nv-node nv-fault" not in match.svg()
    assert all(each.opset <= (limit or opset) for each in match.forms)
    assert_same(original, review.model(), 1e-2)


def test_a_rejected_op_that_the_opset_lacks_stops_the_save():
    review = normviz.load(one_op("y = LayerNormalization(x, w, b)", 17), **TO_13)
    review.reject(review.matches[0])
    with pytest.raises(normviz.NormvizError, match=r"LayerNormalization 'y' cannot be lowered .* Accept the match"):
        review.save("out.onnx")


def test_recommend_takes_a_slower_form_if_the_op_cannot_stay(timed_as):
    timed_as(3)
    original = one_op("y = LayerNormalization(x, w, b)", 17)
    (match,) = normviz.load(original, **TO_13).recommend()
    assert "cannot keep the op" in match.recommendation
    assert normviz.load(original, "portable").recommend() == []


def test_other_vendor_ops_are_listed(capsys):
    onnx.save(one_op("a = com.microsoft.Gelu(x) y = com.microsoft.Gelu(a)", 17), "model.onnx")
    with pytest.warns(UserWarning, match=r"2 nodes outside standard ONNX will stay: com.microsoft::Gelu \(2\)"):
        result = normviz.fold("model.onnx", "out.onnx", **TO_13).model()
    assert [entry.domain for entry in result.opset_import] == ["", "com.microsoft"]
    assert main(["fold", "model.onnx", "-o", "out.onnx", "--target", "portable"]) == 0
    assert "com.microsoft::Gelu (2)" in capsys.readouterr().out


@pytest.mark.parametrize("target", ["standard", "ort-cpu", "ort-cuda"])
def test_the_other_targets_say_that_they_do_not_lower(target, capsys):
    onnx.save(layer_norm(), "model.onnx")
    with pytest.warns(UserWarning, match="The target 'portable' lowers it"):
        normviz.fold("model.onnx", "out.onnx", target, 13)
    assert main(["scan", "model.onnx", "--target", target, "--max-opset", "13"]) == 0
    assert "'portable' lowers it" in capsys.readouterr().err
    assert "'portable' lowers it" in Browser("model.onnx", target=target, max_opset=13)["notice"]["text"]


def test_the_inspector_chooses_the_opset():
    browser = Browser(one_op("y = LayerNormalization(x, w, b)", 17))
    assert browser["header"]["opsets"] == []
    browser.ask("retarget", target="portable")
    assert (browser["header"]["opsets"], browser["statuses"]) == (list(range(23, 10, -1)), "x")
    browser.ask("limit_opset", opset=13)
    assert "To reach opset 13, 1 open fold must be accepted" in browser["notice"]["text"]
    browser.ask("decide", status="accepted")
    assert browser["header"]["change"].endswith("opset 17 → 13")
    assert browser.ask("lesson")["pages"]
    browser.ask("retarget", target="standard")
    assert "max_opset" not in browser.ask("code")


def test_the_inspector_names_an_obstacle_at_once():
    browser = Browser(one_op("y = GridSample(x, x)", 17, shape="N, 2, 2, 2"), **TO_13)
    assert "GridSample 'y' cannot be lowered" in browser["notice"]["text"]


def test_a_model_for_cuda_points_here_under_the_other_targets():
    original = one_op("y = com.microsoft.GroupNorm<groups = 4, activation = 0>(x, w, b)", 17, shape=IMAGE)
    with pytest.warns(UserWarning, match="only CUDA runs: .*'portable'"):
        normviz.load(original, "ort-cpu").save("out.onnx")


def test_fold_says_what_runtimes_need(capsys):
    body = "y = Mul(core, gamma)", "n = Mul(core, gamma) y = Pad(n, pads)"
    onnx.save(rms_norm(body, pads=[0] * 6), "model.onnx")
    assert main(["fold", "model.onnx", "-o", "out.onnx", "--runtimes"]) == 0
    needs = capsys.readouterr().out.split("What runtimes need:")[1]
    for words in ("TensorRT, for RMSNormalization: 10.15", "transformer optimizer", "for Pad: on CUDA"):
        assert words in needs
    assert "OpenVINO, for RMSNormalization: 2026.3" in needs
