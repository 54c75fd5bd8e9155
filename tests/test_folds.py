"""Chains that must fold, and what must be left of them."""

import re

import numpy as np
import onnx
import onnx.inliner
import pytest
from graphs import (
    DATA,
    LAYER_NORM,
    assert_folds_to,
    assert_same,
    clamp,
    folded,
    followed_by,
    group_norm,
    layer_norm,
    lrn,
    model,
    ops,
    rms_norm,
    run,
    weight,
)

import normviz

GN, LN = "GroupNormalization", "LayerNormalization"
NO_AFFINE = [("scaled = Mul(core, gamma)", ""), ("y = Add(scaled, beta)", ""), ("core =", "y =")]
SCALED_FIRST = (
    ("core = Div(x, deviation)", "scaled = Mul(x, gamma)"),
    ("y = Mul(core, gamma)", "y = Div(scaled, deviation)"),
)


@pytest.mark.parametrize("rank", range(2, 7))
@pytest.mark.parametrize(("kind", "dtype", "tolerance"), [("float", np.float32, 2e-3), ("float16", np.float16, 6e-3)])
def test_group_norm_of_every_rank(rank, kind, dtype, tolerance):
    per_channel = weight(16, *[1] * (rank - 2), dtype=dtype)
    shape = ", ".join(["N", "16", *"ABCD"[: rank - 2]])
    original = group_norm(shape=shape, kind=kind, dtype=dtype, gamma=per_channel, beta=-per_channel)
    assert_folds_to(original, GN, tolerance)


CASES = {
    "commuted": (group_norm(("Mul(core, gamma)", "Mul(gamma, core)"), ("Add(scaled, beta)", "Add(beta, scaled)")), GN),
    "no affine": (group_norm(*NO_AFFINE), GN),
    "no Mul": (group_norm(("scaled = Mul(core, gamma)", ""), ("Add(scaled", "Add(core")), GN),
    "no Add": (group_norm(("y = Add(scaled, beta)", ""), ("scaled =", "y =")), GN),
    "inner affine": (group_norm(ones=weight(4), zeros=weight(4)), GN),
    "gamma of zeros": (group_norm(gamma=np.zeros((8, 1, 1), np.float32)), GN),
    "gamma on the width": (group_norm(shape="N, 8, H, 8", gamma=weight(8)), f"{GN} Mul Add"),
    "gamma per sample": (group_norm(shape="2, 8, H, W", inputs=", float[2, 8, 1, 1] gamma"), f"{GN} Mul Add"),
    "run-time gamma": (group_norm(inputs=", float[8, 1, 1] gamma"), f"Reshape {GN}"),
    "overridable gamma": (group_norm(inputs=", float[8, 1, 1] gamma", gamma=weight(8, 1, 1)), f"Reshape {GN}"),
    "run-time inner scale": (
        group_norm(*NO_AFFINE, inputs=", float[4] ones"),
        f"Reshape Expand Reshape {GN}",
    ),
    "core is an output": (group_norm(outputs=", float[?, ?, ?, ?] core"), f"{GN} Mul Add"),
    "shape is an output": (group_norm(outputs=", int64[4] shape"), f"Shape {GN}"),
    "merged last Reshape": (
        group_norm(("Shape(x)", "Constant<value_ints = [0, 8, -1]>()"), rank=3, gamma=weight(8, 1), beta=weight(8, 1)),
        f"{GN} Reshape",
    ),
    "MeanVarianceNormalization": (
        group_norm(("InstanceNormalization(rows, ones, zeros)", "MeanVarianceNormalization<axes = [2]>(rows)")),
        GN,
    ),
    "one channel per group": (group_norm(shape="N, 4, T", gamma=weight(4, 1), beta=weight(4, 1)), GN),
    "layer": (layer_norm(), LN),
    "tiny epsilon": (layer_norm(eps=1e-12), LN),
    "float64": (layer_norm(kind="double", dtype=np.float64), LN),
    "mean minus x": (layer_norm(("Sub(x, mean)", "Sub(mean, x)")), LN),
    "unbiased": (layer_norm(("shifted = Add(variance", "more = Mul(variance, c) shifted = Add(more"), c=8 / 7), LN),
    "mean is an output": (layer_norm(outputs=", float[?, ?, ?] mean"), LN),
    "the inverse deviation is read": (
        layer_norm(("y =", "r = Reciprocal(deviation) z = Tanh(r) y ="), outputs=", float[?, ?, ?] z"),
        f"{LN} Tanh",
    ),
    "the mean is read twice": (
        layer_norm(("y =", "same = Identity(mean) y ="), outputs=", float[?, ?, ?] mean, float[?, ?, ?] same"),
        f"{LN} Identity",
    ),
    "the mean is read in another shape": (
        layer_norm(("y =", "z = Squeeze(mean, last) y ="), outputs=", float[?, ?] z", last=[-1]),
        f"{LN} Reshape",
    ),
    "the mean is read, channels first": (
        layer_norm(
            ("[-1]", "[1]"), shape="N, 8, H, W", gamma=weight(8, 1, 1), beta=0.5, outputs=", float[?, ?, ?, ?] mean"
        ),
        f"Transpose {LN} Transpose Transpose",
    ),
    "the mean is read in float16": (
        layer_norm(kind="float16", dtype=np.float16, outputs=", float16[?, ?, ?] mean"),
        f"{LN} Cast",
    ),
    "the mean is read in float64": (
        layer_norm(kind="double", dtype=np.float64, outputs=", double[?, ?, ?] mean"),
        f"ReduceMean {LN}",
    ),
    "the scale comes from the mean": (
        layer_norm(
            ("scaled = Mul(core, gamma)", "t = Tanh(mean) g = Mul(t, gamma) scaled = Mul(core, g)"), shape="1, 8"
        ),
        f"{LN} Tanh Mul Mul Add",
    ),
    "a dead reader": (layer_norm(("y =", "r = Reciprocal(deviation) z = Mul(r, two) y =")), LN),
    "a dead reader of the input stays": (layer_norm(("mean =", "z = Mul(x, two) mean =")), f"Mul {LN}"),
    "a dead reader in a GroupNorm": (group_norm(("y =", "z = Tanh(normed) y =")), GN),
    "a scale whose type is borrowed": (
        layer_norm(("scaled = Mul(core, gamma)", "g = CastLike(gamma, core) scaled = Mul(core, g)")),
        LN,
    ),
    "computed weights at opset 7": (
        layer_norm(shape="1, 8, 3", opset=7, inputs=", float[8, 1] gamma, float[1] beta"),
        "Reshape Mul InstanceNormalization",
    ),
    "bfloat16 between Casts": (
        rms_norm(
            ("squares = Pow(x", "h = Cast<to = 16>(x) z = Cast<to = 1>(h) squares = Pow(z"),
            ("Div(x", "Div(z"),
            ("y = Mul(core, gamma)", "n = Cast<to = 16>(core) y = Cast<to = 1>(n)"),
        ),
        "Cast Cast RMSNormalization Cast Cast",
    ),
    "residual": (layer_norm(("Add(scaled, beta)", "Add(scaled, x)")), f"{LN} Add"),
    "dynamic width": (layer_norm(*NO_AFFINE, shape="N, W"), f"Shape Expand {LN}"),
    "channels first": (
        layer_norm(("[-1]", "[1]"), shape="N, 8, W", gamma=weight(8, 1), beta=weight(8, 1)),
        f"Transpose {LN} Transpose",
    ),
    "instance": (layer_norm(shape="N, 8, W", gamma=weight(8, 1), beta=weight(8, 1)), "InstanceNormalization"),
    "rms": (rms_norm(), "RMSNormalization"),
    "rms with a bias": (
        rms_norm(("y = Mul(core, gamma)", "z = Mul(core, gamma) y = Add(z, beta)"), beta=weight(8)),
        "RMSNormalization Add",
    ),
    "a scale that does not fit, before the division": (
        rms_norm(*SCALED_FIRST, shape="N, 8, 4", gamma=weight(8, 1)),
        "RMSNormalization Mul",
    ),
    "an L2 norm over several axes": (
        model("(float[N, 4, 3] x) => (float[N, 4, 3] y)", "norm = ReduceL2<axes = [1, 2]>(x) y = Div(x, norm)"),
        "RMSNormalization",
    ),
    "a vendor's op before a Conv": (
        group_norm(
            ("split =", "g = com.microsoft.Gelu(x) z = Conv(g, kernel) split ="),
            *(("(x, split)", "(z, split)"), ("Shape(x)", "Shape(z)")),
            kernel=weight(8, 8, 1, 1) - 1.25,
        ),
        f"Gelu Conv {GN}",
    ),
    "rms of magnitudes": (rms_norm(("squares = Pow(x", "size = Abs(x) squares = Pow(size")), "RMSNormalization"),
    "lrn with two Pads": (
        lrn(
            ("pooled =", "p1 = Pad(planes, pads) p2 = Pad(p1, none) pooled ="),
            (", pads = [1, 0, 0, 1, 0, 0], count_include_pad = 1>(planes)", ">(p2)"),
            pads=[0, 0, 1, 0, 0] * 2,
            none=[0] * 10,
        ),
        "LRN",
    ),
    "lrn": (lrn(), "LRN"),
    "lrn of magnitudes": (lrn(("squares = Mul(x, x)", "size = Abs(x) squares = Mul(size, size)")), "LRN"),
    "lrn with a dead division": (lrn(("y = Div", "z = Div(x, divisor) y = Div")), "LRN"),
    "lrn that pads before it reshapes": (
        lrn(
            ("planes = Unsqueeze(squares", "z = Pad(squares, pads) planes = Unsqueeze(z"),
            (", pads = [1, 0, 0, 1, 0, 0], count_include_pad = 1", ""),
            pads=[0, 1, 0, 0] * 2,
        ),
        "LRN",
    ),
    "lrn with Sum": (lrn(("Add(", "Sum(")), "LRN"),
    "lrn with a borrowed type": (
        lrn(("scaled = Mul(mean, alpha)", "a = CastLike(alpha, mean) scaled = Mul(mean, a)")),
        "LRN",
    ),
    "lrn to the power 2": (lrn(p=2.0), "LRN"),
    "lrn to a negative power": (lrn(("Div(x, divisor)", "Mul(divisor, x)"), p=-0.75), "LRN"),
    "lrn that squares after it has reshaped": (
        lrn(("squares = Mul(x, x)", "wide = Unsqueeze(x, one)"), ("Unsqueeze(squares, one)", "Mul(wide, wide)")),
        "LRN",
    ),
    "lrn that scales before it pools": (
        lrn(("planes = Unsqueeze(squares", "more = Mul(squares, k) planes = Unsqueeze(more")),
        "LRN",
    ),
    "lrn at opset 13": (lrn(opset=13), "LRN"),
    "clip": (clamp(), "Clip"),
    "clip with attributes": (clamp(opset=9), "Clip"),
    "clip, Min first": (clamp(("Max(x, low)", "Min(x, high)"), ("Min(raised, high)", "Max(low, raised)")), "Clip"),
    "clip, crossed as Clip crosses": (clamp(low=1.0, high=-1.0), "Clip"),
    "clip, crossed at opset 9": (clamp(low=1.0, high=-1.0, opset=9), "Clip"),
    "Relu and Min": (clamp(("Max(x, low)", "Relu(x)")), "Clip"),
    "Min and Relu": (clamp(("Max(x, low)", "Min(x, high)"), ("Min(raised, high)", "Relu(raised)")), "Clip"),
    "Relu, Min and Max": (
        clamp(("raised = Max(x, low)", "z = Relu(x) raised = Min(z, high)"), ("Min(raised, high)", "Max(raised, low)")),
        "Relu Clip",
    ),
    "clip in float64": (clamp(opset=11, kind="double", dtype=np.float64), "Clip"),
    "clip on integers": (clamp(kind="int64", low=1, high=2**60 + 1), "Clip"),
}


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


EXPORTS = {
    "groupnorm_4d_dynamoraw18": GN,
    "groupnorm_nhwc_flax21": f"Transpose {GN} Transpose",
    "groupnorm_nhwc_dynamic_keras2_tf18": f"Transpose Conv Transpose Transpose {GN} Transpose Relu",
    "layernorm_keras2_tf15": LN,
    "layernorm_channels_first_dynamo18": f"Transpose {LN} Transpose",
    "lrn_3d_odd_ts11": "Reshape LRN Reshape",
    "lrn_4d_odd_ts17": "LRN",
    "rmsnorm_gemma_dynamoraw18": "RMSNormalization",
    "rmsnorm_llama_fp16_ts17": "RMSNormalization",
}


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


def test_a_tensor_that_may_be_empty_has_a_caveat():
    edits = ("(x", "(z"), ("split =", "z = Compress<axis = 0>(x, keep) split =")
    (match,) = normviz.load(group_norm(*edits, inputs=", bool[N] keep"))
    assert "Compress 'z' may leave 'z' empty" in match.caveats[0]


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
    assert ops(tuned) == ["Reshape", "Shape", "ConstantOfShape", LN, "Shape", "Reshape", "BatchNormalization"]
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
    bare = [("scaled = Mul(core, gamma)", ""), ("y = Add(scaled, beta)", ""), ("core =", "y =")]
    second = re.sub(r"\b(mean|centred|squares|variance|shifted|deviation|core)\b", r"\g<0>2", LAYER_NORM)
    proto = followed_by(layer_norm(*bare), re.sub(r"\bx\b", "n", second), gamma=weight(8), beta=-weight(8))
    proto.graph.output[0].CopyFrom(layer_norm().graph.output[0])
    assert [match.kind for match in normviz.load(proto)] == [LN, LN]
    assert_folds_to(proto, f"{LN} {LN}")
