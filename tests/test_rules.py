"""The user's own rules: what they match, what they write, and what it takes to have that accepted."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from graphs import QUICK, assert_same, followed_by, layer_norm, model, ops, weight
from widget import Browser, text_of

import normviz
from normviz.cli import main

GELU = "a = Div(x, 1.4142)  e = Erf(a)  s = Add(e, 1)  m = Mul(x, s)  y = Mul(m, 0.5)"
SPELT = "a = Div(x, root) e = Erf(a) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)"
SILU = "s = Sigmoid(x)  y = Mul(x, s)"
gelu = normviz.Rule("gelu", GELU, "y = Gelu(x)")
silu = normviz.Rule("silu", SILU, "y = com.microsoft.QuickGelu<alpha = 1.0>(x)")


def spelt_gelu(*edits, kind="float", outputs="", **options):
    body = SPELT
    for old, new in edits:
        assert old in body
        body = body.replace(old, new)
    constants = {"root": 2**0.5, "one": 1.0, "half": 0.5}
    used = {name: value for name, value in constants.items() if f"{name} =" not in body and name in body}
    return model(f"({kind}[N, 8] x) => ({kind}[N, 8] y {outputs})", body, **(used | options))


def of_two_inputs(kind, body, **constants):
    dtype = np.float16 if kind == "float16" else np.float32
    return model(f"({kind}[4, 16] x, {kind}[4, 16] z) => ({kind}[4, 16] y)", body, dtype=dtype, **constants)


def of_rules(review):
    return [match for match in review if ":" in match.id]


def applied(proto, *rules):
    review = normviz.load(proto, rules=rules)
    review.accept(*of_rules(review))
    return review.model()


def test_every_gelu_of_the_bundled_bert_is_found_and_the_other_matches_keep_their_ids():
    path = normviz.example("bert")
    review = normviz.load(path, rules=[gelu])
    found = of_rules(review)
    assert len(found) == ops(onnx.load(path)).count("Erf") > 0
    assert {(match.kind, match.status, match.form.trust, match.form.opset) for match in found} == {
        ("gelu", "open", "measured", 20)
    }
    assert [match.id for match in review if match not in found] == [match.id for match in normviz.load(path)]
    review.accept(*found)
    assert "Erf" not in ops(review.model())
    assert review.compare(**QUICK).verdict == "same"


@pytest.mark.parametrize(
    "proto",
    [
        spelt_gelu(("Add(e, one)", "Add(one, e)"), ("Mul(x, s)", "Mul(s, x)"), ("Mul(m, half)", "Mul(half, m)")),
        spelt_gelu(("a =", "root = Constant<value_float = 1.4142135>() a =")),
        spelt_gelu(("a =", "half = Constant<value = float[1, 1] {0.5}>() a =")),
        spelt_gelu(("a =", "root = Sqrt(two) a ="), two=2.0),
        spelt_gelu(("a =", "one = Cast<to = 1>(whole) a ="), whole=1),
        spelt_gelu(one=[1.0] * 8),
        spelt_gelu(("e = Erf(a)", "i = Identity(a) j = Identity(i) e = Erf(j)")),
        spelt_gelu(("m = Mul(x, s)", "i = Identity(x) m = Mul(i, s)")),
    ],
    ids=["swapped", "value_float", "one element", "computed", "cast", "uniform", "identities", "identity on x"],
)
def test_matching_copes_with_how_a_pattern_is_held(proto):
    result = applied(proto, gelu)
    assert [op for op in ops(result) if op != "Identity"] == ["Gelu"]
    assert_same(proto, result)


def test_constants_match_within_the_rounding_of_their_type_and_new_ones_take_it():
    halving = normviz.Rule("gelu", GELU, "g = Gelu(x)  d = Add(g, g)  y = Mul(d, 0.5)")
    proto = spelt_gelu(kind="float16", dtype=np.float16)
    assert_same(proto, applied(proto, halving), tolerance=2e-3)
    (match,) = normviz.load(spelt_gelu(root=float(np.float16(2**0.5))), rules=[gelu])
    assert match.code == "near-miss"


def test_a_result_that_is_read_outside_stays():
    proto = spelt_gelu(("y =", "z = Neg(e) y ="), outputs=", float[N, 8] z")
    (match,) = normviz.load(proto, rules=[gelu])
    assert "Erf 'e' stays" in " ".join(match.caveats)
    result = applied(proto, gelu)
    assert sorted(ops(result)) == ["Div", "Erf", "Gelu", "Neg"]
    assert_same(proto, result)


def test_a_rule_matches_in_branches_and_functions():
    inner = SPELT.replace("y =", "t =")
    body = f"""r = If(flag) <then_branch = g () => (float[N, 8] t) {{ {inner} }},
                             else_branch = h () => (float[N, 8] u) {{ u = local.Act(x) }}>  y = Neg(r)"""
    function = '<domain: "local", opset_import: ["": 17]> Act (x) => (y) { s = Sigmoid(x) y = Mul(s, x) }'
    constants = {"root": 2**0.5, "one": 1.0, "half": 0.5}
    proto = model("(float[N, 8] x, bool flag) => (float[N, 8] y)", body, functions=function, **constants)
    assert sorted(match.kind for match in normviz.load(proto, rules=[gelu, silu]) if match.foldable) == ["gelu", "silu"]
    review = normviz.load(proto, rules=[gelu, silu])
    review.accept(*(match for match in review if match.foldable))
    assert not re.search("Erf|Sigmoid", onnx.printer.to_text(review.model()))
    assert_same(proto, review.model(), sizes=(1, 2))


@pytest.mark.parametrize(
    ("proto", "fault", "words"),
    [
        (spelt_gelu(root=1.5), "a", "has 1.5, where the rule has 1.4142"),
        (spelt_gelu(half=0.5001), "y", "has 0.5001"),
        (spelt_gelu(("Erf", "Tanh")), "e", "where the rule has Erf"),
        (spelt_gelu(("Add(e", "Sub(e")), "s", "where the rule has Add"),
        (spelt_gelu(("y = Mul", "y = Div")), "y", "where the rule has Mul"),
        (spelt_gelu(("Div(x, root)", "Div(root, x)")), "a", "'root'"),
        (spelt_gelu(("s = Add(e", "n = Neg(e) s = Add(n")), "n", "one node more"),
        (spelt_gelu(("m = Mul(x, s) y = Mul(m, half)", "y = Mul(x, s)")), "y", "has a Mul after"),
        (spelt_gelu(("m = Mul(x, s) y = Mul(m, half)", "m = Mul(x, half) y = Mul(m, s)")), "y", "in another order"),
        (spelt_gelu(half=np.full((1, 1, 1), 0.5, np.float32)), "y", "may change the shape of the result"),
    ],
)
def test_a_near_miss_is_listed_with_the_node_at_which_it_failed(proto, fault, words):
    (match,) = normviz.load(proto, rules=[gelu])
    assert (match.kind, match.status, match.code, match.fault) == ("gelu", "refused", "near-miss", fault)
    assert words in match.reason
    assert "nv-fault" in match.svg()


def test_a_gate_is_a_near_miss_of_silu_and_unrelated_nodes_are_none():
    gate = model("(float[4] x, float[4] z) => (float[4] y)", "s = Sigmoid(z) y = Mul(x, s)")
    assert [match.code for match in normviz.load(gate, rules=[silu])] == ["near-miss"]
    assert of_rules(normviz.load(layer_norm(), rules=[gelu, silu])) == []


@pytest.mark.parametrize(
    ("node", "opset", "is_match"),
    [
        ("ReduceMean<axes = [-1]>(x)", 17, True),
        ("ReduceMean<axes = [1], keepdims = 1>(x)", 17, True),
        ("ReduceMean(x, last)", 18, True),
        ("ReduceMean<axes = [0]>(x)", 17, False),
        ("ReduceMean<axes = [-1], keepdims = 0>(x)", 17, False),
        ("ReduceMean(x)", 18, False),
    ],
)
def test_attributes_must_agree_however_they_are_spelt(node, opset, is_match):
    after = "t = ReduceSum(x, [-1])  m = Div(t, 4)  y = Sub(x, m)"
    rule = normviz.Rule("centre", "m = ReduceMean<axes = [-1]>(x)  y = Sub(x, m)", after)
    proto = model("(float[4, 4] x) => (float[4, 4] y)", f"m = {node} y = Sub(x, m)", opset, last=[-1])
    (match,) = normviz.load(proto, rules=[rule])
    assert match.foldable == is_match
    if is_match:
        assert_same(proto, applied(proto, rule))


@pytest.mark.parametrize(
    ("attributes", "is_match"),
    [
        ("<strides = [1, 1], dilations = [1, 1], pads = [0, 0, 0, 0], kernel_shape = [3, 3], group = 1>", True),
        ("<strides = [2, 2], dilations = [2, 2], pads = [1, 1, 1, 1]>", False),
    ],
)
def test_defaults_that_an_exporter_spells_out_match(attributes, is_match):
    rule = normviz.Rule(
        "fused", "c = Conv(x, w)  y = Relu(c)", 'y = com.microsoft::FusedConv<activation = "Relu">(x, w)'
    )
    body = f"c = Conv{attributes}(x, w) y = Relu(c)"
    proto = model("(float[1, 2, 8, 8] x) => (float[1, 2, H, W] y)", body, w=weight(2, 2, 3, 3))
    (match,) = normviz.load(proto, rules=[rule])
    assert match.code == (None if is_match else "near-miss")


@pytest.mark.parametrize(("split", "opset"), [("<axis = 1>", 17), ("<axis = 1, num_outputs = {}>", 18)])
def test_halves_do_not_match_thirds(split, opset):
    rule = normviz.Rule("glu", "a, b = Split<axis = 1>(x)  s = Sigmoid(b)  y = Mul(a, s)", "y = acme.GLU(x)")
    for parts, code in ((["a", "b"], None), (["a", "b", "c"], "near-miss")):
        body = f"{', '.join(parts)} = Split{split.format(len(parts))}(x) s = Sigmoid(b) y = Mul(a, s)"
        (match,) = normviz.load(model("(float[2, 6] x) => (float[2, K] y)", body, opset), rules=[rule])
        assert match.code == code


def test_a_number_is_never_cut_to_fit_an_integer():
    proto = model("(int64[4] x) => (int64[4] y)", "y = Div(x, two)", two=2)
    (match,) = normviz.load(proto, rules=[normviz.Rule("half", "y = Div(x, 2)", "y = Mul(x, 0.5)")])
    assert match.code == "invalid"


def test_a_function_may_return_its_input():
    proto = model("(float[4] x) => (float[4] y)", "a = Neg(x) y = Neg(a)")
    assert ops(applied(proto, normviz.Rule("undone", "a = Neg(x)  y = Neg(a)", lambda x: x))) == ["Identity"]


def test_an_attribute_is_handed_on():
    rule = normviz.Rule(
        "swap", "n = Relu(x)  y = LeakyRelu<alpha: float = @a>(n)", "n = LeakyRelu<alpha: float = @a>(x)  y = Relu(n)"
    )
    proto = model("(float[4] x) => (float[4] y)", "n = Relu(x) y = LeakyRelu<alpha = 0.25>(n)")
    assert applied(proto, rule).graph.node[0].attribute[0].f == 0.25


def test_a_replacement_keeps_its_meaning_when_the_opset_rises():
    """Until opset 13, Softmax ran over all axes from its `axis` on."""
    rule = normviz.Rule("soft", "e = Exp(x)  t = ReduceSum<axes = [1, 2]>(e)  y = Div(e, t)", "y = Softmax(x)")
    proto = followed_by(layer_norm(opset=11), "e = Exp(n) t = ReduceSum<axes = [1, 2]>(e) y = Div(e, t)")
    proto.graph.output[0].CopyFrom(layer_norm().graph.output[0])
    review = normviz.load(proto, rules=[rule])
    review.accept(*review.matches)
    assert {"LayerNormalization", "Softmax"} <= set(ops(review.model()))
    assert_same(proto, review.model())


def linear(**weights):
    return model("(float[N, 8] x) => (float[N, 300] y)", "p = MatMul(x, w) y = Add(p, b)", **weights)


def test_functions_get_shapes_and_weights_and_write_with_graphsurgeon():
    def gemm(graph, x, w, b):
        turned = gs.Constant("turned", w.values.T.copy())
        return graph.layer(op="Gemm", inputs=[x, turned, b], outputs=["y"], attrs={"transB": 1})

    seen = []
    rule = normviz.Rule("gemm", "p = MatMul(x, w)  y = Add(p, b)", gemm, where=lambda x: seen.append(x.shape) or True)
    proto = linear(w=weight(8, 300), b=weight(300))
    result = applied(proto, rule)
    assert seen == [["N", 8]]
    assert (ops(result), result.graph.node[0].input[2]) == (["Gemm"], "b")
    assert "w" not in {tensor.name for tensor in result.graph.initializer}
    assert_same(proto, result)


def test_a_weight_that_a_function_gives_new_values_becomes_a_new_one(tmp_path):
    def doubled(graph, x, w):
        w.values = 2 * w.values
        return graph.layer(op="MatMul", inputs=[x, w], outputs=["y"])

    body = "p = MatMul(x, w) y = Add(p, p) z = MatMul(x, w)"
    proto = model("(float[N, 300] x) => (float[N, 300] y, float[N, 300] z)", body, w=weight(300, 300))
    onnx.save(proto, tmp_path / "large.onnx")
    assert_same(proto, applied(tmp_path / "large.onnx", normviz.Rule("twice", body.split(" z")[0], doubled)))


def test_where_turns_a_match_into_a_near_miss():
    rule = normviz.Rule("gelu", GELU, "y = Gelu(x)", where=lambda x: x.shape[-1] == 64)
    (match,) = normviz.load(spelt_gelu(), rules=[rule])
    assert (match.code, match.forms) == ("near-miss", [])
    assert "where=" in match.reason


def test_accept_all_leaves_a_rule_and_recommend_takes_only_a_right_one(timed_as):
    timed_as(1)
    wrong = normviz.Rule("wrong", GELU, "y = Relu(x)")
    review = normviz.load(spelt_gelu(), rules=[wrong, gelu])
    review.accept_all()
    assert [match.status for match in review] == ["open", "open"]
    assert review.compare("y:wrong", **QUICK).verdict == "different"
    assert [match.id for match in review.recommend("cpu")] == ["y:gelu"]
    assert "outputs differ" in review["y:wrong"].recommendation
    assert review["y:wrong"].code == "overlap"


def test_recommend_refuses_a_rule_that_only_real_activations_expose(timed_as):
    timed_as(1)
    rule = normviz.Rule("bounded", "y = Relu(x)", "y = Clip(x, 0, 5000)")
    review = normviz.load(model("(float[64] x) => (float[64] y)", "a = Mul(x, big) y = Relu(a)", big=1e5), rules=[rule])
    assert review.recommend("cpu") == []
    assert "outputs differ on real activations" in review.matches[0].recommendation
    review.accept(*review.matches)
    assert not review.compare(**QUICK).passed


@pytest.mark.parametrize("settings", [{}, {"inputs": {"x": np.ones((1, 2, 4), np.float32)}}, {"dims": {"N": 1}}])
def test_a_rule_that_holds_only_for_a_batch_of_one_is_caught(timed_as, settings):
    timed_as(1)
    rule = normviz.Rule("flat", "y = Flatten(x)", "y = Reshape(x, [1, -1])")
    review = normviz.load(model("(float[N, 2, 4] x) => (float[N, 8] y)", "y = Flatten(x)"), rules=[rule])
    assert review.recommend("cpu", **settings) == []
    review.accept("y:flat")
    assert [fold.verdict for fold in review.compare(**QUICK, **settings).folds] == ["different"]


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize(
    ("before", "after", "inputs"),
    [
        ("y = Clip(x, low, six)", "y = Relu(x)", "large|boundary"),
        ("y = Min(x, far)", "y = Identity(x)", "boundary"),
        ("y = Relu(x)", "y = Clip(x, 0, 9000)", "boundary"),
        ("y = Softmax(x)", "e = Exp(x)  s = ReduceSum(e, [-1])  y = Div(e, s)", "large"),
        ("c = GreaterOrEqual(x, six)  y = Where(c, x, z)", "c = Greater(x, six)  y = Where(c, x, z)", "boundary"),
        ("c = Less(x, z)  y = Where(c, low, six)", "c = LessOrEqual(x, z)  y = Where(c, low, six)", "boundary"),
        ("c = Min(z, six)  y = Add(x, c)", "y = Add(x, z)", "large|boundary"),
    ],
)
def test_a_rule_that_is_wrong_only_on_unusual_values_does_not_pass(timed_as, kind, before, after, inputs):
    timed_as(1)
    constants = {name: value for name, value in {"low": 0.0, "six": 6.0, "far": 1e4}.items() if name in before}
    proto = of_two_inputs(kind, before, **constants)
    review = normviz.load(proto, rules=[normviz.Rule("mine", before, after)])
    assert review.recommend("cpu") == []
    review.accept("y:mine")
    found = review.compare(**QUICK)
    assert found.verdict == "different"
    assert re.search(f"on ({inputs}) inputs: .* It agrees on the real activations", repr(found))


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SILU, "n = Neg(x)  e = Exp(n)  s = Add(e, 1)  y = Div(x, s)"),
        ("s = Mul(x, x)  y = Sqrt(s)", "y = Abs(x)"),
        ("r = Reciprocal(z)  y = Mul(x, r)", "y = Div(x, z)"),
        ("y = Softmax(x)", "m = ReduceMax<axes = [1]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, [1]) y = Div(e, s)"),
        ("c = Greater(x, z)  y = Where(c, x, z)", "y = Max(x, z)"),
    ],
)
def test_unusual_values_raise_no_alarm_on_a_right_rule(kind, before, after):
    review = normviz.load(of_two_inputs(kind, before), rules=[normviz.Rule("mine", before, after)])
    assert review.compare("y:mine", **QUICK).passed


def test_a_rule_whose_inputs_must_fit_together_is_tried_on_real_batches(timed_as):
    timed_as(1)
    before = "s = Add(x, z)  y = Softmax<axis = 0>(s)"
    proto = model("(float[N, 4] x, float[N, 4] z) => (float[N, 4] y)", before)
    right = normviz.Rule("right", before, "s = Add(z, x)  y = Softmax<axis = 0>(s)")
    review = normviz.load(proto, rules=[normviz.Rule("ones", before, "s = Mul(x, 0)  y = Exp(s)"), right])
    assert [match.kind for match in review.recommend("cpu")] == ["right"]


def test_recommend_refuses_a_rule_that_real_activations_cannot_reach(timed_as):
    timed_as(1)
    branches = "then_branch = g () => (float[4] t) { s = Sigmoid(x) t = Mul(x, s) }, else_branch = h () => (float[4] u)"
    proto = model("(float[4] x, bool flag) => (float[4] y)", f"y = If(flag) <{branches} {{ u = Neg(x) }}>")
    review = normviz.load(proto, rules=[silu])
    assert review.recommend("cpu") == []
    assert "not tried on real activations" in review.matches[0].recommendation


def test_a_plugin_op_is_saved_and_said_not_to_run_here():
    review = normviz.load(spelt_gelu(), rules=[normviz.Rule("plug", GELU, "y = acme.FastGelu<bits = 8>(x)")])
    found = review.compare("y:plug", **QUICK)
    assert found.verdict == "inconclusive"
    assert "FastGelu cannot run on CPU here" in repr(found)
    assert "no kernel here" in repr(review.compare_forms("y:plug", **QUICK))
    assert review.recommend("cpu") == []
    review.accept("y:plug")
    saved = onnx.load(review.save("plugged.onnx"))
    assert (saved.graph.node[0].domain, saved.opset_import[-1].domain) == ("acme", "acme")
    onnx.checker.check_model(saved)
    review.target = "portable"
    assert review["y:plug"].code == "runtime"


def test_a_bare_assertion_of_the_runtime_is_passed_on():
    body = "c = Conv(x, w)  y = Relu(c)"
    rule = normviz.Rule("fused", body, 'y = com.microsoft.FusedConv<activation = "ReLU">(x, w)')
    review = normviz.load(
        model("(float[1, 2, 4, 4] x) => (float[1, 2, 2, 2] y)", body, w=weight(2, 2, 3, 3)), rules=[rule]
    )
    assert re.search("Does not run on CPU: .*GetFusedActivationAttr", repr(review.compare("y:fused", **QUICK)))


def test_a_rule_and_a_chain_cannot_both_replace_a_node():
    rule = normviz.Rule("affine", "p = Mul(x, g)  y = Add(p, b)", "p = Mul(g, x)  y = Add(b, p)")
    review = normviz.load(layer_norm(), rules=[rule])
    review.accept_all()
    with pytest.raises(normviz.NormvizError, match="would replace"):
        review.accept("y:affine")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"before": "s = Sigmoid(x  y = Mul(x, s)"}, "before= is not in ONNX's text syntax"),
        ({"before": "s = Sigmod(x)  y = Mul(x, s)"}, "Did you mean Sigmoid?"),
        ({"after": "y = GELU(x)"}, "Did you mean Gelu?"),
        ({"after": "y = SiLU(x)"}, "Did you mean Swish?"),
        ({"after": "y = fastgelu(x)"}, "Did you mean com.microsoft.FastGelu?"),
        ({"after": "y = Gelu<approximate = 'tanh'>(x)"}, "double quotes"),
        ({"after": "y = Gelu(x, approximate = 'tanh')"}, "in angle brackets"),
        ({"after": "y = Mul(x, Sigmoid(x))"}, "Give each result a name"),
        ({"after": "s = Neg(x); y = Neg(s)"}, "Only spaces or line breaks"),
        ({"after": "s = Neg(x), y = Neg(s)"}, "Only spaces or line breaks"),
        ({"after": "y = Cast<to = FLOAT>(x)"}, "to = 1"),
        ({"after": "y = Max(x, -inf)"}, "1e999"),
        ({"before": "y = Mul(x, s)  s = Sigmoid(x)"}, "computes 's' after it is read"),
        ({"before": "s = Sigmoid(x)  y = Mul(x, x)"}, "computes 's', on which"),
        ({"before": "y = Mul(x)"}, "wrong number of inputs"),
        ({"before": "y = Softmax<axes = 1>(x)"}, "It has: axis"),
        ({"before": "y = Mul(2, 3)"}, "has no input"),
        ({"before": "a, b = Split(x)"}, "ends in 2 results"),
        ({"before": ""}, "has no op"),
        ({"before": None}, "must be text"),
        ({"before": "y = Mul(x, [1, z])"}, "neither a number nor a list of numbers"),
        ({"after": "y = Relu(z)"}, "after= reads 'z', but the inputs of before= are x"),
        ({"after": "y = Relu(s)"}, "Compute it again"),
        ({"after": "y = LeakyRelu<alpha: float = @a>(x)"}, "@a"),
        ({"after": 3}, "must be text or a function"),
        ({"after": lambda graph, z: z}, "has the parameter 'z'. It can have: graph, x"),
        ({"where": "x > 1"}, "where= must be a function"),
        ({"opset": "20"}, "opset= must be a whole number"),
        ({"after": lambda graph, x: None}, "must return the first output"),
        ({"after": lambda x: x.values}, "after= raised AttributeError at Mul 'y'"),
        ({"after": lambda graph: graph.layer(op="Neg", inputs=["z"], outputs=["y"])}, "neither an input"),
        ({"where": lambda x: 1 / 0}, "where= raised ZeroDivisionError"),
    ],
)
def test_a_mistake_is_told_with_the_name_of_its_rule(arguments, words):
    proto, defaults = model("(float[4] x) => (float[4] y)", SILU), {"before": SILU, "after": "y = Relu(x)"}
    with pytest.raises(normviz.NormvizError, match="In the rule 'mine', ") as caught:
        normviz.load(proto, rules=[normviz.Rule("mine", **defaults | arguments)])
    assert words in str(caught.value)


def test_a_replacement_of_another_shape_is_refused_with_the_name_of_its_rule():
    (match,) = normviz.load(spelt_gelu(), rules=[normviz.Rule("flat", GELU, "y = ReduceMax<keepdims = 0>(x)")])
    assert match.code == "invalid"
    assert "the rule 'flat'" in match.reason


@pytest.mark.parametrize("rules", ["rules.py", [GELU], [gelu, normviz.Rule("gelu", SILU, SILU)]])
def test_rules_must_be_rules_with_names_of_their_own(rules):
    with pytest.raises(normviz.NormvizError, match=r"list of normviz.Rule|2 rules called 'gelu'"):
        normviz.load(spelt_gelu(), rules=rules)


def test_a_decisions_file_names_its_rules_and_loses_nothing_without_them():
    review = normviz.load(normviz.example("bert"), rules=[gelu])
    review.accept(*review.matches)
    stored = json.loads(review.save_decisions("d.json").read_text())
    assert stored["rules"] == ["gelu"]
    assert "Erf" not in json.dumps(stored)
    without = normviz.load(normviz.example("bert"))
    (sentence,) = without.load_decisions("d.json")
    assert "the rule 'gelu', which was not given" in sentence
    without.save_decisions("d.json")
    again = normviz.fold(normviz.example("bert"), "out.onnx", rules=[gelu], decisions="d.json")
    assert again.model() == review.model()
    exec(review.code(), {})
    assert onnx.load("bert.folded.onnx") == review.model()


@pytest.mark.slow
def test_the_commands_take_rules_from_a_file(capsys, timed_as):
    timed_as(1)
    wrong = normviz.Rule("wrong", GELU, "y = Relu(x)")
    Path("rules.py").write_text(f"import normviz\nprint('noise')\ngood = {gelu!r}\nothers = [good, {wrong!r}]\n")
    onnx.save(spelt_gelu(), "m.onnx")
    fold = ["fold", "m.onnx", "-o", "out.onnx", "--rules", "rules.py"]
    assert main(["scan", "m.onnx", "--rules", "rules.py", "--families", "norms", "--json"]) == 0
    assert [match["kind"] for match in json.loads(capsys.readouterr().out)["matches"]] == ["gelu", "wrong"]
    assert main([*fold, "--only", "wrong", "--verify"]) == 1
    assert not Path("out.onnx").exists()
    assert main(fold) == 0
    assert "Left: 1 fold by the rule 'gelu'" in capsys.readouterr().out
    assert "Erf" in ops(onnx.load("out.onnx"))
    for flags in (["--only", "gelu"], ["--recommend", "cpu"]):
        assert main([*fold, *flags]) == 0
        assert ops(onnx.load("out.onnx")) == ["Gelu"]
        assert ("Not checked: 1 fold" in capsys.readouterr().out) == ("--only" in flags)
    assert main(["scan", str(normviz.example("vae")), "--rules", "rules.py"]) == 0
    assert "the rule 'gelu' has no match" in capsys.readouterr().err
    assert main(["report", "m.onnx", "-o", "r.html", "--rules", "rules.py", "--no-speed"]) == 0
    assert main(["audit", "m.onnx", "--rules", "rules.py"]) == 0


def test_a_file_of_rules_can_import_a_module_beside_it(capsys, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    Path("mine").mkdir()
    Path("mine/my_patterns.py").write_text(f"GELU = {GELU!r}")
    Path("mine/rules.py").write_text(
        "import my_patterns, normviz\nr = normviz.Rule('g', my_patterns.GELU, 'y = Gelu(x)')"
    )
    onnx.save(spelt_gelu(), "m.onnx")
    assert main(["scan", "m.onnx", "--rules", "mine/rules.py"]) == 0
    assert "y:g" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "There is no file"),
        ("x = 1", "has no rule"),
        ("x = (", "SyntaxError"),
        ("import normviz\nr = normviz.Rule('mine', 'y = Nope(x)', '')", "line 2: In the rule 'mine'"),
    ],
)
def test_a_bad_file_of_rules_is_named(capsys, text, words):
    if text:
        Path("rules.py").write_text(text)
    assert main(["scan", str(normviz.example("bert")), "--rules", "rules.py"]) == 2
    assert words in capsys.readouterr().err


def test_the_inspector_draws_explains_and_measures_a_match_of_a_rule():
    browser = Browser(spelt_gelu(), rules=[gelu], families="norms", providers="cpu")
    before, after = browser.sides()
    assert "Erf" in before
    assert "Gelu" in after
    assert "a = Div(x, 1.4142)" in text_of(browser.ask("lesson")["pages"][0]["html"])
    browser.measure()
    assert "same" in browser.table()["rule"]
    browser.ask("decide_many", ids=["y:gelu"], status="accepted", form=None)
    assert browser["statuses"] == "o"
    browser.ask("decide_many", ids=["y:gelu"], status="accepted", form="rule")
    assert browser["statuses"] == "a"
