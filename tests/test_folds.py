"""Chains that must fold, and what must be left of them."""

import re

import numpy as np
import onnx
import onnx.inliner
import pytest
from fold_cases import CASES, EXPORTS, GN, LN, PADDED_GN
from graphs import (
    DATA,
    LAYER_NORM,
    NO_AFFINE,
    assert_folds_to,
    assert_same,
    folded,
    followed_by,
    group_norm,
    layer_norm,
    model,
    ops,
    rms_norm,
    run,
    sheltered,
    weight,
)

import normviz


@pytest.mark.parametrize("rank", range(2, 7))
@pytest.mark.parametrize(("kind", "dtype", "tolerance"), [("float", np.float32, 2e-3), ("float16", np.float16, 6e-3)])
def test_group_norm_of_every_rank(rank, kind, dtype, tolerance):
    per_channel = weight(16, *[1] * (rank - 2), dtype=dtype)
    shape = ", ".join(["N", "16", *"ABCD"[: rank - 2]])
    original = group_norm(shape=shape, kind=kind, dtype=dtype, gamma=per_channel, beta=-per_channel)
    assert_folds_to(original, PADDED_GN if rank == 3 else GN, tolerance)  # A sequence may be empty.


@pytest.mark.parametrize("case", CASES)
def test_chain_folds(case):
    assert_folds_to(*CASES[case], tolerance=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_chain_folds_for_ort_cpu(case):
    original = CASES[case][0]
    result = folded(original, target="ort-cpu")
    assert GN not in ops(result)
    assert_same(original, result, 1e-3)
    assert not [match for match in normviz.load(result, target="ort-cpu").matches if match.foldable]


@pytest.mark.parametrize("name", EXPORTS)
def test_export_folds_whole(name):
    assert_folds_to(onnx.load(DATA / f"{name}.onnx"), EXPORTS[name], 6e-3 if "fp16" in name else 3e-4)


@pytest.mark.parametrize(("name", "counts"), [("vae", {GN: 14}), ("unet", {GN: 18, LN: 3}), ("bert", {LN: 5})])
def test_every_norm_of_a_model_folds(name, counts):
    result = ops(folded(normviz.example(name)))
    assert {op: result.count(op) for op in counts} == counts
    assert not {"InstanceNormalization", "ReduceMean"} & set(result)


@pytest.mark.parametrize(
    "name", ["groupnorm_aten_oldts13", "groupnorm_aten_fallback_oldts13", "layernorm_aten_oldts13"]
)
def test_aten_node_becomes_runnable(name):
    result, reference = folded(DATA / f"{name}.onnx"), onnx.load(DATA / f"{name}.reference.onnx")
    assert ops(result) == [GN if "group" in name else LN]
    assert_same(reference, result)


def test_lp_norm_is_approximate_and_says_where():
    original = onnx.load(DATA / "normalize_l2_dynamo18.onnx")
    review = normviz.load(original)
    (match,) = review.matches
    review.accept_all()
    assert (match.foldable, match.exact, match.status) == (True, False, "open")
    assert "below 1e-12" in match.reason
    review.accept(match)
    assert ops(review.model()) == ["LpNormalization"]
    assert_same(original, review.model())


@pytest.mark.parametrize(
    ("tail", "c"),
    [
        ("rms = Mul(norm, c) kept = Add(rms, eps) y = Div(x, kept)", 0.5),
        ("kept = Max(norm, eps) scaled = Mul(x, c) y = Div(scaled, kept)", weight(4)),
    ],
)
def test_a_scaled_l2_norm_keeps_its_factor(tail, c):
    original = model("(float[N, 4] x) => (float[N, 4] y)", f"norm = ReduceL2<axes = [-1]>(x) {tail}", c=c, eps=1e-8)
    review = normviz.load(original)
    review.accept(*review.matches)
    assert ops(review.model()) == ["LpNormalization", "Mul"]
    assert_same(original, review.model())
    assert (
        review.compare(review.matches[0], providers="cpu", speed=False).runs[0].probes[0].error_before.relative_error
        < 1e-6
    )


def test_under_a_low_max_opset_one_channel_per_group_becomes_instance_norm():
    edits = ("mean =", "rows = Reshape(x, split) mean ="), ("[-1]>(x)", "[-1]>(rows)"), ("Sub(x", "Sub(rows")
    back = "scaled = Mul(core", "shape = Shape(x) back = Reshape(core, shape) scaled = Mul(back"
    weights = {"split": [0, 8, -1], "gamma": weight(8, 1, 1), "beta": weight(8, 1, 1)}
    original = layer_norm(*edits, back, shape="N, 8, 3, W", opset=11, **weights)
    assert_folds_to(original, GN, 1e-3)
    assert_folds_to(original, "InstanceNormalization", max_opset=11)


def test_scales_are_not_merged_into_a_number_too_small_for_float16():
    twice = "y = Add(scaled, beta)", "y = Mul(scaled, beta)"
    original = layer_norm(twice, kind="float16", dtype=np.float16, gamma=1e-4, beta=1e-3)
    assert ops(folded(original)) == [LN, "Mul"]


def test_one_merged_scale_may_not_vanish_beside_the_others():
    gamma = np.array([1] * 7 + [1e-5], np.float16)
    original = layer_norm(("Add(scaled", "Mul(scaled"), kind="float16", dtype=np.float16, gamma=gamma, beta=gamma)
    assert ops(folded(original)) == [LN, "Mul"]


def test_float16_weights_that_cannot_be_seen_are_not_multiplied_together():
    inputs = ", float16[8] gamma, float16[8] beta"
    original = layer_norm(("Add(scaled", "Mul(scaled"), kind="float16", dtype=np.float16, inputs=inputs)
    assert ops(folded(original)) == [LN, "Mul"]


@pytest.mark.parametrize("factors", [[1 - 2**-11], [3, 1 / 3]], ids=["near 1", "3 and a third"])
def test_factors_near_1_do_not_add_up_unseen(factors):
    steps = " ".join(f"m{k + 1} = Mul(m{k}, c{k % len(factors)})" for k in range(20))
    edits = ("mean =", "m0 ="), ("centred = Sub(x, mean)", f"{steps} centred = Sub(x, m20)")
    constants = {f"c{k}": float(factor) for k, factor in enumerate(factors)}
    assert LN not in ops(folded(layer_norm(*edits, kind="float16", dtype=np.float16, **constants)))


@pytest.mark.parametrize(("make", "target"), [(layer_norm, "standard"), (rms_norm, "standard"), (None, "ort-cpu")])
def test_float64_statistics_stay_float64(make, target):
    double = {"kind": "double", "dtype": np.float64}
    native = model("(double[2, 4, 3] x) => (double[2, 4, 3] y)", f"y = {GN}<num_groups = 2>(x, w, w)", 21, w=np.ones(4))
    result = folded(make(**double) if make else native, target=target)
    assert [a.i for node in result.graph.node for a in node.attribute if a.name == "stash_type"] == [11]
    onnx.checker.check_model(result, full_check=True)


def test_an_epsilon_of_0_has_a_caveat():
    assert [
        "epsilon is 0" in " ".join(normviz.load(layer_norm(eps=eps)).matches[0].caveats) for eps in (0.0, 1e-9)
    ] == [True, False]


@pytest.mark.parametrize(
    ("before", "stored"),
    [
        ("z = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)", None),
        ("z = MaxPool<kernel_shape = [1], strides = [2]>(x)", [2, 8, 7]),
    ],
    ids=["inferred", "stored"],
)
def test_no_form_asks_for_a_shape_that_the_runtime_believes_wrongly(before, stored):
    edits = ("Shape(x)", "Constant<value_ints = [0, 8, -1]>()"), ("(x", "(z"), ("split =", f"{before} split =")
    original = group_norm(*edits, shape="2, 8, T" if stored else "2, 8, 5", gamma=weight(8, 1), beta=weight(8, 1))
    if stored:
        original.graph.value_info.append(onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, stored))
    review = normviz.load(original, "ort-cpu")
    with pytest.raises(normviz.NormvizError, match="infers or finds stored for 'z'"):
        review.accept(review.matches[0], form="layer-norm")
    review.accept_all()
    feeds = {"x": weight(2, 8, 5)}
    np.testing.assert_allclose(run(review.model(), feeds, optimize=True)[0], run(original, feeds)[0], atol=1e-3)


@pytest.mark.parametrize("outputs", ["y", "y, mean", "y, mean, inverse"])
@pytest.mark.parametrize(("shape", "axis"), [("2, 3, 8", -1), ("N, S, 8", -1), ("N, 3, 8", 1)])
def test_the_expansion_of_onnx_folds_back(outputs, shape, axis):
    signature = f"(float[{shape}] x) => ({', '.join(f'float[?, ?, ?] {name}' for name in outputs.split(', '))})"
    weights = {"w": weight(8) if axis == -1 else weight(3, 8)}
    native = model(signature, f"{outputs} = {LN}<axis = {axis}>(x, w, w)", 18, **weights)
    (node,) = native.graph.node
    body = onnx.defs.get_schema(LN, 18).get_context_dependent_function_with_opset_version(
        18, node.SerializeToString(), [value.type.SerializeToString() for value in [native.graph.input[0]] * 3]
    )
    function = onnx.FunctionProto.FromString(body)
    function.domain = node.domain = "local"
    native.functions.append(function)
    original = onnx.inliner.inline_local_functions(native)
    review = normviz.load(original)
    assert review.compare(review.matches[0], providers="cpu", speed=False).passed
    assert_folds_to(original, LN, 1e-3)


def test_a_dead_chain_keeps_the_tensor_that_it_reads():
    dead = "r = Neg(deviation) a = Max(r, eps) b = Min(a, two) y ="
    original = layer_norm(("y =", dead))
    assert [match.foldable for match in normviz.load(original)] == [True, True]
    assert_same(original, folded(original))


def test_two_norms_that_meet_in_one_sum_both_fold():
    first = LAYER_NORM.replace("y = Add(scaled, beta)", "")
    second = re.sub(r"\b(x|mean|centred|squares|variance|shifted|deviation|core|scaled)\b", r"\g<1>2", first)
    body, weights = f"{first} {second} y = Add(scaled, scaled2)", {"two": 2.0, "eps": 1e-5, "gamma": 1.0}
    original = model("(float[1, 8] x, float[1, 8] x2) => (float[1, 8] y)", body, **weights)
    assert_folds_to(original, f"{LN} Reshape {LN}")


def test_a_norm_of_a_weight_folds_by_name_or_where_the_opset_rises_anyway():
    edits = (
        ("(x)", "(t)"),
        ("Sub(x", "Sub(t"),
        ("mean =", "t = Tanh(w) mean ="),
        ("y = Add(scaled, beta)", "y = MatMul(x, scaled)"),
    )
    review = normviz.load(layer_norm(*edits, opset=13, w=weight(8, 8)))
    review.accept(review.matches[0], form="native")
    assert ops(review.model()) == ["Tanh", LN, "MatMul"]
    beside = "y = MatMul(x, scaled)", "z = MatMul(x, scaled) y = MeanVarianceNormalization<axes = [2]>(z)"
    assert ops(folded(layer_norm(*edits, beside, opset=13, w=weight(8, 8)))) == ["Tanh", LN, "MatMul", LN]


def test_a_clip_with_a_relu_takes_no_id_from_another_match():
    original = layer_norm(
        ("mean = ReduceMean<axes = [-1]>(x)", "r = Relu(x) z = Min(r, two) mean = ReduceMean<axes = [-1]>(z)"),
        ("Sub(x", "Sub(z"),
    )
    for node in original.graph.node:
        node.name = f"/block/{node.name}"
    assert [(match.id, match.kind) for match in normviz.load(original)] == [("block#2", "Clip"), ("block", LN)]


def test_a_lowered_float16_lrn_keeps_a_tiny_alpha():
    native = model("(float16[1, 3] x) => (float16[1, 3] y)", "y = LRN<size = 3, alpha = 0.00000001, beta = 1.0>(x)")
    (y,) = run(folded(native, target="ort-cpu"), {"x": np.full((1, 3), 1e4, np.float16)})
    np.testing.assert_allclose(y, [[6000, 5000, 6000]], rtol=1e-3)


def test_an_existing_weight_is_reused_under_its_name():
    assert list(folded(layer_norm()).graph.node[0].input) == ["x", "gamma", "beta"]


def test_float64_group_norm_keeps_its_precision():
    spelt_out = "InstanceNormalization(rows, ones, zeros)", "Div(d, s)"
    before = "m = ReduceMean<axes = [2]>(rows) d = Sub(rows, m) q = Mul(d, d) v = ReduceMean<axes = [2]>(q)"
    statistics = "normed =", f"{before} e = Add(v, eps) s = Sqrt(e) normed ="
    assert_folds_to(group_norm(spelt_out, statistics, kind="double", dtype=np.float64, eps=2**-10), GN, 1e-10)


def test_ort_cpu_rewrites_the_native_op_and_standard_restores_it():
    original = group_norm()
    tuned = folded(folded(original), target="ort-cpu")
    written = ["Shape", "ConstantOfShape", LN, "Shape", "Reshape", "BatchNormalization"]
    assert ops(tuned) == ["Reshape", "ReduceMean", "Sub", *written]
    assert ops(folded(sheltered(group_norm()), target="ort-cpu"))[-7:] == ["Reshape", *written]
    assert_same(original, tuned)
    assert_folds_to(tuned, GN)


@pytest.mark.parametrize(("shape", "size"), [((2, 6, 3), 3), ((2, 6, 3, 2), 4), ((2, 6), 2), ((1, 6, 2, 2, 2), 5)])
def test_ort_cpu_lowers_an_lrn_that_the_runtime_cannot_run(shape, size):
    signature = f"(float{list(shape)} x) => (float{list(shape)} y)"
    native = model(signature, f"y = LRN<size = {size}, alpha = 0.8, beta = 0.6, bias = 1.5>(x)")
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    windows = [slice(max(0, c - (size - 1) // 2), c + size // 2 + 1) for c in range(6)]
    sums = np.stack([(x[:, window] ** 2).sum(1) for window in windows], 1)
    (y,) = run(folded(native, target="ort-cpu"), {"x": x})
    np.testing.assert_allclose(y, x / (1.5 + 0.8 / size * sums) ** 0.6, rtol=1e-5)


def test_a_match_carries_what_runtimes_need():
    needs = {entry.runtime: entry for entry in normviz.load(group_norm()).matches[0].support}
    assert needs.keys() == {"ONNX Runtime", "TensorRT", "OpenVINO", "TVM"}
    assert "10.9" in needs["TensorRT"].needs
    assert needs["TensorRT"].source.startswith("https://")


def test_a_layer_norm_leaves_the_next_one_its_centring():
    """Centring changes nothing after a LayerNorm without weights, so it could pass for a part of that."""
    second = re.sub(r"\b(mean|centred|squares|variance|shifted|deviation|core)\b", r"\g<0>2", LAYER_NORM)
    proto = followed_by(layer_norm(*NO_AFFINE), re.sub(r"\bx\b", "n", second), gamma=weight(8), beta=-weight(8))
    proto.graph.output[0].CopyFrom(layer_norm().graph.output[0])
    assert [match.kind for match in normviz.load(proto)] == [LN, LN]
    assert_folds_to(proto, f"{LN} {LN}")
