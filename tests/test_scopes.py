"""Folds inside If, Loop and Scan bodies and local functions."""

import numpy as np
import onnx
import pytest
from graphs import DATA, GROUP_NORM, LAYER_NORM, as_named, assert_same, folded, model, ops, run, weight

import normviz

WEIGHTS = {"ones": [1.0] * 4, "zeros": [0.0] * 4, "gamma": weight(8, 1, 1), "beta": weight(8, 1, 1)}


def all_ops(graph):
    inner = [op for node in graph.node for a in node.attribute if a.HasField("g") for op in all_ops(a.g)]
    return [node.op_type for node in graph.node] + inner


def loop(body, carried="y"):
    inner = f"b (int64 i, bool go, float[1, 8, 2, 2] x) => (bool on, float[?, ?, ?, ?] {carried})"
    text = f"z = Loop(three, , start) <body = {inner} {{ on = Identity(go) {body} }}>"
    return model("(float[1, 8, 2, 2] start) => (float[?, ?, ?, ?] z)", text.replace(", ,", ', "",'), three=3, **WEIGHTS)


def test_a_fold_in_a_loop_drops_the_outer_weights_that_only_it_used():
    original = loop(GROUP_NORM)
    result = folded(original)
    assert all_ops(result.graph) == ["Loop", "Identity", "GroupNormalization"]
    assert [tensor.name for tensor in result.graph.initializer] == ["three"]
    assert_same(original, result)


def test_a_carried_tensor_that_grows_is_not_taken_at_its_declared_shape():
    pooled = GROUP_NORM.replace("[0, 4", "[1, 4")
    assert normviz.load(loop(pooled)).matches[0].foldable
    growing = loop(f"{pooled} twice = Concat<axis = 0>(y, x)", "twice")
    assert normviz.load(growing).matches[0].code == "batch-pooled"


def test_a_fold_in_a_scan():
    body = f"b (float[3, 8] x) => (float[3, 8] y) {{ {LAYER_NORM} }}"
    signature, text = "(float[T, 3, 8] xs) => (float[T, 3, 8] ys)", f"ys = Scan<num_scan_inputs = 1, body = {body}>(xs)"
    original = model(signature, text, 13, two=2.0, eps=1e-5, gamma=weight(8), beta=weight(8))
    assert all_ops(folded(original).graph) == ["Scan", "LayerNormalization"]
    assert_same(original, folded(original))


def test_a_tensor_that_only_a_nested_graph_reads_survives():
    branch = "{} () => (float[?, ?, ?, ?] {}) {{ {} = Neg(core) }}"
    choice = f"z = If<then_branch = {branch.format(*'abb')}, else_branch = {branch.format(*'cdd')}>(flag)"
    signature = "(float[N, 8, H, W] x, bool flag) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] z)"
    original = model(signature, GROUP_NORM + choice, **WEIGHTS)
    assert ops(folded(original)) == ["GroupNormalization", "Mul", "Add", "If"]
    assert_same(original, folded(original))


@pytest.mark.parametrize("name", ["groupnorm_in_if_ts17", "groupnorm_in_loop_ts17"])
def test_scripted_exports(name):
    original = onnx.load(DATA / f"{name}.onnx")
    assert "InstanceNormalization" not in all_ops(folded(original).graph)
    assert_same(original, folded(original), 1e-3)


def test_one_call_of_a_function_folds_alone():
    original = onnx.load(DATA / "groupnorm_functions_ts17.onnx")
    review = normviz.load(original)
    review.accept(review.matches[1])
    result = review.model()
    bodies = {function.name: {node.op_type for node in function.node} for function in result.functions}
    assert "InstanceNormalization" in bodies["GroupNorm"]
    assert "GroupNormalization" in bodies["GroupNorm_2"]
    assert_same(original, result)


def test_calls_that_fold_alike_keep_sharing_their_function():
    function = f'<domain: "local", opset_import: ["": 17]> Norm (x, ones, zeros, gamma, beta) => (y) {{ {GROUP_NORM} }}'
    calls = "a = local.Norm(x, ones, zeros, gamma, beta) y = local.Norm(a, ones, zeros, beta, gamma)"
    original = model("(float[N, 8, H, W] x) => (float[N, 8, H, W] y)", calls, functions=function, **WEIGHTS)
    result = as_named(original, "native").model()
    assert [function.name for function in result.functions] == ["Norm"]
    assert "GroupNormalization" in [node.op_type for node in result.functions[0].node]
    assert_same(original, result)


def test_the_input_of_a_body_takes_the_shape_override_that_its_refusal_asks_for():
    body = f"b (float[N, 8] x) => (float[N, 8] y) {{ {LAYER_NORM} }}"
    signature, text = "(seq(float[N, 8]) xs) => (seq(float[N, 8]) ys)", f"ys = SequenceMap<body = {body}>(xs)"
    original = model(signature, text, two=2.0, eps=1e-5, gamma=weight(8), beta=weight(8))
    assert "shapes={'x'" in normviz.load(original).matches[0].reason
    result, feeds = folded(original, shapes={"x": [None, 8]}), {"xs": [weight(2, 8), weight(2, 8) ** 2]}
    assert all_ops(result.graph) == ["SequenceMap", "LayerNormalization"]
    np.testing.assert_allclose(run(result, feeds), run(original, feeds), atol=1e-5)


def test_a_shape_override_in_the_main_graph_says_nothing_of_a_namesake_in_a_function():
    pooled = GROUP_NORM.replace("[0, 4", "[1, 4")
    header = '<domain: "local", opset_import: ["": 17]> F (one, ones, zeros, gamma, beta) => (y)'
    original = model(
        "(float[N, 8, 2, 2] x, float[M, 8, 2, 2] many) => (float[?, ?, ?, ?] z)",
        "z = local.F(many, ones, zeros, gamma, beta)",
        functions=f"{header} {{ x = Relu(one) {pooled} }}",
        **WEIGHTS,
    )
    assert normviz.load(original, shapes={"x": [1, 8, 2, 2]}).matches[0].code == "batch-pooled"


@pytest.mark.parametrize("taken", ["F_2", "other"])
def test_calls_with_differing_attributes_get_a_function_each_under_a_free_name(taken):
    body = GROUP_NORM.replace("InstanceNormalization(", "InstanceNormalization<epsilon: float = @e>(")
    head = '<domain: "local", opset_import: ["": 17]>'
    functions = (
        f"{head} F <e> (x, ones, zeros, gamma, beta) => (y) {{ {body} }} {head} {taken} (x) => (y) {{ y = Neg(x) }}"
    )
    epsilons = [0.1, 0.2, 0.1, 0.3]
    calls = [f"t{k + 1} = local.F<e = {e}>(t{k}, ones, zeros, gamma, beta)" for k, e in enumerate(epsilons)]
    signature = "(float[N, 8, H, W] t0) => (float[N, 8, H, W] y)"
    original = model(signature, f"{' '.join(calls)} y = local.{taken}(t4)", functions=functions, **WEIGHTS)
    result = as_named(original, "native").model()
    assert len({function.name for function in result.functions}) == len(result.functions) == 4
    assert_same(original, result)
