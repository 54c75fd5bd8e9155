"""One model in several runs: on a provider with planted faults, under the runtime's optimizer, and on OpenVINO."""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import followed_by, group_norm, layer_norm, model, run, weight
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from runtimes import stand_in

import normviz
from normviz.cli import main

pytestmark = pytest.mark.slow

ROUNDS_OTHERWISE = dict.fromkeys(("MatMul", "Softmax", "LayerNormalization", "ReduceMean"), 1 + 2**-22)
"""What a sound provider may do that sums in another order."""

LAYERS = {
    "dense": "{y}_product = MatMul({x}, matrix) {y}_biased = Add({y}_product, bias) {y} = Tanh({y}_biased)",
    "residual": "{y}_product = MatMul({x}, matrix) {y}_gate = Sigmoid({y}_product) {y} = Add({x}, {y}_gate)",
    "norm": "{y}_normed = LayerNormalization({x}, bias) {y} = Add({y}_normed, bias)",
    "attention": "{y}_scores = MatMul({x}, matrix) {y}_weights = Softmax({y}_scores) {y} = Add({y}_weights, {x})",
    "magnifying": "{y}_angle = Mul({x}, large) {y} = Sin({y}_angle)",
}


def network(layers):
    body = " ".join(LAYERS[name].format(x=f"t{k}", y=f"t{k + 1}") for k, name in enumerate(layers))
    matrix = np.random.default_rng(0).normal(0, 0.3, (8, 8)).astype(np.float32)
    return model(f"(float[N, 8] t0) => (float[N, 8] t{len(layers)})", body, matrix=matrix, bias=weight(8), large=3e4)


def on_stand_in(source, *, with_cpu=False, **faults):
    with stand_in(**faults):
        return normviz.check(source, providers=["cpu", "standin"] if with_cpu else "standin")


def can_show(proto, node):
    """Whether the node's scale matters. A LayerNorm that reads it, and nothing else, takes that away."""
    return {each.op_type for each in proto.graph.node if node.name in each.input} != {"LayerNormalization"}


@settings(max_examples=max(settings.default.max_examples // 5, 20))
@given(
    st.lists(st.sampled_from(list(LAYERS)), min_size=2, max_size=8),
    st.sampled_from([1.02, 0.5, -1, math.nan]),
    st.data(),
)
def test_a_planted_fault_is_named_also_where_the_model_magnifies_rounding(layers, factor, data):
    proto = network(layers)
    faulty = data.draw(st.sampled_from([node.name for node in proto.graph.node if can_show(proto, node)]))
    found = on_stand_in(proto, factors={**ROUNDS_OTHERWISE, faulty: factor}, optimized=data.draw(st.booleans()))
    assume(any(output.error > 1e-4 for each in found.runs for output in each.outputs))  # Several Tanhs may damp it.
    assert (found.verdict, found.origin.nodes) == ("different", (faulty,))


@pytest.mark.parametrize("layers", [["dense", "norm", "attention"], ["dense", "magnifying", "residual", "magnifying"]])
def test_a_provider_that_only_rounds_otherwise_is_not_blamed(layers):
    found = on_stand_in(network(layers), factors=ROUNDS_OTHERWISE)
    assert (found.passed, found.origin) == (True, None)
    assert ("node by node" in repr(found)) == ("magnifying" in layers)


def test_an_error_that_the_next_node_takes_away_is_not_the_origin():
    found = on_stand_in(network(["dense", "norm", "dense"]), factors={"t1": 3, "t3_product": 1.01})
    assert found.origin.nodes == ("t3_product",)
    assert found.origin.own_error == pytest.approx(0.01, rel=0.01)
    assert found.origin.remaining < 1e-3


def test_each_run_has_a_verdict_of_its_own():
    found = on_stand_in(network(["dense", "dense"]), with_cpu=True, factors={"t1": 2}, optimized=True)
    assert {each.name: each.verdict for each in found.runs} == {
        "CPU, default session": "same",
        "StandIn, optimizations off": "same",
        "StandIn, default session": "different",
    }


def test_the_node_that_a_provider_cannot_load_is_named():
    found = on_stand_in(network(["dense", "attention", "dense"]), refuses="t2_weights", factors={"t1": 2})
    assert found.origin.nodes == ("t2_weights",)
    assert "Does not run on StandIn, optimizations off: The stand-in cannot compile this graph" in repr(found)


def test_the_match_and_a_form_that_cures_it_are_named():
    source = normviz.example("vae")
    with stand_in(factors={"InstanceNormalization": 1.1}):
        review = normviz.load(source)
        origin = review.check(providers="standin").origin
        assert (origin.ops, origin.match) == (("InstanceNormalization",), review.matches[0].id)
        assert len(origin.cured_matches) == len(review.matches)
        review.accept(*origin.cured_matches, form=origin.form)
        assert review.check(providers="standin").passed


def test_no_form_is_offered_that_goes_wrong_too():
    source = followed_by(layer_norm(), "y = Tanh(n)")
    found = on_stand_in(source, factors={"n": 1.1, "LayerNormalization": 1.1})
    assert (found.origin.nodes, found.origin.match, found.origin.form) == (
        ("n",),
        normviz.load(source).matches[0].id,
        None,
    )


def test_the_pass_of_the_optimizer_is_named_and_switching_it_off_helps():
    """The runtime takes this chain for a LayerNorm, although it has a fourth power."""
    source = followed_by(layer_norm(("Pow(centred, two)", "Pow(centred, four)"), four=4.0), "y = Tanh(n)")
    feeds = {"x": weight(2, 8, 8)}
    if np.allclose(run(source, feeds), run(source, feeds, optimize=True), atol=1e-3):
        pytest.skip("this runtime does not fuse the look-alike")
    found = normviz.check(source, inputs=feeds, providers="cpu")
    assert {"squares", "core"} <= set(found.origin.nodes)
    assert f"switch off {found.origin.passes[0]}" in repr(found)
    np.testing.assert_allclose(
        run(source, feeds, optimize=True, disabled_optimizers=found.origin.passes), run(source, feeds), atol=1e-5
    )


def test_a_provider_that_was_named_and_did_not_start_gives_no_pass():
    found = normviz.check(group_norm(), providers=["cpu", "cuda"])
    assert (found.verdict, found.runs[0].verdict) == ("inconclusive", "same")
    assert "you asked for CUDA, which did not start" in repr(found)
    assert normviz.check(group_norm()).passed


def test_the_command(capsys):
    onnx.save(network(["dense", "dense"]), "m.onnx")
    assert main(["check", "m.onnx"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("✓ The runs agree")
    with stand_in(factors={"t1_biased": 2}):
        assert main(["check", "m.onnx", "--provider", "standin", "-o", "check.html"]) == 1
        assert "The origin is Add 't1_biased'" in capsys.readouterr().out.splitlines()[-1]
        assert main(["check", "m.onnx", "--provider", "standin", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["origin"]["nodes"] == ["t1_biased"]
    assert "t1_biased" in Path("check.html").read_text()


def test_a_name_stays_text():
    proto, name = network(["dense"]), "<script>\x1b[2J"
    proto.graph.node[0].name = name
    found = on_stand_in(proto, factors={name: 2})
    assert found.origin.nodes == (name,)
    assert "<script>" not in found._repr_html_()
    assert "\x1b" not in repr(found)


@pytest.mark.parametrize("name", ["vae", "bert", "llama"])
def test_openvino_agrees_on_the_examples(python_in, name):
    found = normviz.check(normviz.example(name), providers="openvino", python=python_in("NORMVIZ_OPENVINO_PYTHON"))
    assert [(each.name, each.verdict) for each in found.runs] == [
        ("OpenVINO, optimizations off", "same"),
        ("OpenVINO, default session", "same"),
    ]


def test_a_node_whose_fault_a_later_one_repeats_is_named_too(python_in):
    body = "h = Mul(ids, k) b = Mod(h, n) y = Cast<to = 1>(b)"  # OpenVINO computes both in 32 bits.
    source = model("(int64[1, 8] ids) => (float[1, 8] y)", body, k=np.int64(1000003), n=np.int64(97))
    where = {"providers": "openvino", "python": python_in("NORMVIZ_OPENVINO_PYTHON")}
    found = normviz.check(source, inputs={"ids": np.arange(8)[None] * 3001 + 11}, **where)
    assert (found.origin.nodes, found.origin.also_wrong) == (("b",), ("h",))
    assert "Wrong too, before it: 'h'" in repr(found)


def test_a_mask_at_the_end_of_the_range_excuses_no_fault():
    body = "masked = Add(x, mask) y = Softmax(masked)"
    mask = np.float32([[0] * 8, [np.finfo(np.float32).min] * 8])
    found = on_stand_in(model("(float[2, 8] x) => (float[2, 8] y)", body, mask=mask), factors={"y": 1.02})
    assert found.origin.nodes == ("y",)


@pytest.mark.parametrize(
    "noise", ["RandomNormalLike<scale = 2.0>(x)", "RandomUniformLike(x)", "RandomNormal<shape = [1, 8]>()"]
)
def test_a_provider_is_not_blamed_for_drawing_other_random_numbers(python_in, noise):
    source = model("(float[N, 8] x) => (float[N, 8] y)", f"r = {noise} y = Add(x, r)")
    where = {"providers": ["cpu", "openvino"], "python": python_in("NORMVIZ_OPENVINO_PYTHON")}
    assert normviz.check(source, **where).passed
    assert normviz.compare(source, source, speed=False, **where).passed


def test_another_pythons_provider_is_checked_without_being_named(python_in):
    found = normviz.check(group_norm(), python=python_in("NORMVIZ_OPENVINO_PYTHON"))
    assert "OpenVINO, default session" in [each.name for each in found.runs]
