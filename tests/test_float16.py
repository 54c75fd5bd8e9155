"""Converting to float16: the types that are assigned, the places that are found, and what their remedies achieve."""

import numpy as np
import onnx
import pytest
from graphs import LOWEST, in_float16, model, ops, rms_norm, run
from halves import (
    HALF,
    SINGLE,
    X_TO_Y,
    attention,
    converted,
    error_of,
    magnifying,
    matrix,
    needless_casts,
    normal,
    places,
    share_in_float16,
    types_of,
)

import normviz

T5 = normviz.example("t5-like")
IDS = {"input_ids": np.arange(96).reshape(2, 48)}
X = {"x": normal(4, 16)}


def unmeasured(original, precision="float16"):
    result = normviz.load(original, precision=precision).snapshot().model()
    onnx.checker.check_model(result, full_check=True)
    return result


# Types


def test_a_sound_model_gets_one_cast_at_each_end_and_keeps_its_names():
    original = model(X_TO_Y, "a = MatMul(x, w)  b = Relu(a)  y = Add(b, a)", w=matrix())
    review, half = converted(original)
    assert (ops(half), places(review)) == (["Cast", "MatMul", "Relu", "Add", "Cast"], [])
    assert [node.name for node in half.graph.node][1:-1] == ["a", "b", "y"]
    assert (half.graph.input, half.graph.output) == (original.graph.input, original.graph.output)
    assert [(each.name, each.data_type) for each in half.graph.initializer] == [("w", HALF)]
    assert 0 < error_of(original, half, X) < 2e-3
    assert (review.conversion.casts, review.conversion.share_in_float32) == (2, 0)


def test_the_inputs_and_outputs_become_float16_only_on_request():
    _, half = converted(model(X_TO_Y, "y = MatMul(x, w)", w=matrix()), precision="float16-io")
    assert (ops(half), set(types_of(half).values())) == (["MatMul"], {HALF})


def test_the_casts_of_a_mixed_model_are_not_doubled():
    body = "a = Cast<to = 10>(x)  b = Relu(a)  c = Cast<to = 1>(b)  d = Cast<to = 1>(c) "
    body += "e = MatMul(d, w)  f = Cast<to = 10>(e)"
    half = unmeasured(model(X_TO_Y, f"{body}  y = CastLike(f, x)", w=matrix()))
    assert [op for op in ops(half) if op != "Identity"] == ["Cast", "Relu", "MatMul", "Cast"]
    assert not needless_casts(half.graph)


@pytest.mark.parametrize(
    ("body", "staying"),
    [
        ("y = Resize(x, , scales)", "scales"),
        ('y = ScatterND<reduction = "add">(x, first, x)', "y"),
        ("y = MeanVarianceNormalization<axes = [1]>(x)", "y"),
        ("s = SequenceConstruct(x, x)  y = ConcatFromSequence<axis = 0>(s)", "y"),
        ("y = RandomNormalLike<dtype = 1, seed = 1.0>(x)", "y"),
    ],
)
def test_what_an_op_does_not_allow_stays_in_float32(body, staying):
    original = model("(float[2, 16] x) => (float[A, B] y)", body, scales=[1.0, 1.5], first=[[1], [0]])
    half = unmeasured(original)
    (node,) = (each for each in half.graph.node if each.name == "y")
    assert types_of(half)[node.output[0] if staying == "y" else staying] == SINGLE
    np.testing.assert_allclose(
        *(run(each, {"x": X["x"][:2]}, optimize=True)[0] for each in (original, half)), atol=2e-3
    )


def test_the_runtimes_own_ops_follow_its_schemas():
    body = "a = com.microsoft.FastGelu(x)  y = com.microsoft.GroupNorm<groups = 2, activation = 0>(a, gamma, beta)"
    half = unmeasured(model("(float[N, 2, 2, 8] x) => (float[N, 2, 2, 8] y)", body, gamma=[1.0] * 8, beta=[0.0] * 8))
    assert ops(half) == ["Cast", "FastGelu", "GroupNorm", "Cast"]
    assert {each.data_type for each in half.graph.initializer} == {SINGLE}


def test_an_unknown_op_gets_the_types_that_it_had():
    half = unmeasured(model(X_TO_Y, "a = Relu(x)  b = local.Mystery(a, w)  y = Add(b, x)", w=matrix()))
    (node,) = (each for each in half.graph.node if each.op_type == "Mystery")
    assert [types_of(half)[name] for name in node.input] == [SINGLE, SINGLE]


def test_integers_that_are_worked_out_in_floats_stay_exact():
    """As T5 does it for its buckets of positions. With float16 constants, log(8) / log(2) falls short of 3."""
    body = "f = Cast<to = 1>(n)  l = Log(f)  r = Div(l, ln2)  s = Add(r, little) "
    body += "k = Cast<to = 7>(s)  y = Gather(table, k)"
    original = model("(int64[T] n) => (float[T, 16] y)", body, ln2=0.6931472, little=1e-4, table=matrix())
    half = unmeasured(original)
    assert error_of(original, half, {"n": 2 ** np.arange(15)}) < 1e-3
    assert types_of(half)["table"] == HALF


def test_a_default_that_a_caller_may_override_keeps_its_type():
    original = model("(float[N, 16] x, float[16, 16] w) => (float[N, 16] y)", "y = MatMul(x, w)", w=matrix())
    review, half = converted(original)
    assert error_of(original, half, X | {"w": matrix(seed=3)}) < 2e-3
    assert review.conversion.share_in_float32 == 1


def test_external_weights_stream_and_stay_external(tmp_path):
    original = model("(float[N, 300] x) => (float[N, 300] y)", "y = MatMul(x, w)", w=matrix(300, 300))
    onnx.save(original, "model.onnx", save_as_external_data=True, location="model.data")
    review, half = converted("model.onnx")
    assert (tmp_path / "half.onnx.data").stat().st_size == 300 * 300 * 2
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(half.graph.initializer[0]), matrix(300, 300).astype("e"))
    written = sum((tmp_path / name).stat().st_size for name in ("half.onnx", "half.onnx.data"))
    assert review.conversion.size == pytest.approx(written, rel=0.01)


# Masks and other constants


@pytest.mark.parametrize(
    ("mask", "lowest"),
    [
        ("m = Where(keep, zero, lowest)", LOWEST),
        ("m = Where(keep, zero, lowest)", -1e9),
        ("f = Cast<to = 1>(keep)  off = Sub(one, f)  m = Mul(off, lowest)", LOWEST),
        ("f = Cast<to = 1>(keep)  off = Sub(one, f)  m = Mul(off, lowest)", -1e4),
    ],
)
def test_a_mask_stays_a_mask_and_a_row_that_is_masked_whole_stays_finite(mask, lowest):
    original = attention(mask, lowest=lowest, one=1.0)
    review, half = converted(original)
    assert (places(review), share_in_float16(half) > 0.99, review.conversion.masks) == ([], True, int(lowest < -1e5))
    feeds = {"x": normal(2, 6, 16), "keep": np.arange(12).reshape(2, 1, 6) % 6 < 4}
    assert error_of(original, half, feeds) < 1e-2
    assert np.isfinite(error_of(original, half, {"x": 3 * feeds["x"], "keep": feeds["keep"] & False}))


def test_a_mask_that_comes_as_an_input_gives_no_nan():
    original = attention("m = Identity(attention_mask)", "float[N, 1, T] attention_mask")
    feeds = {"x": normal(1, 6, 16), "attention_mask": np.full((1, 1, 6), LOWEST, np.float32)}
    assert np.isfinite(error_of(original, unmeasured(original), feeds))


def test_real_inputs_that_mask_whole_rows_keep_the_softmax_in_float32():
    original = attention()
    feeds = {"x": normal(2, 6, 16), "keep": np.arange(12).reshape(2, 1, 6) < 6}
    review, half = converted(original, inputs=feeds)
    assert (places(review), share_in_float16(half) > 0.99) == ([("Mask", "float32")], True)
    assert error_of(original, half, feeds) < 1e-2


@pytest.mark.parametrize(
    ("body", "constant"),
    [
        ("a = Mul(x, small)  y = Mul(a, c)", 1e6),
        ("a = Tanh(x)  y = Max(a, c)", -1e9),
        ("a = Relu(x)  s = Add(a, c)  root = Sqrt(s)  y = Div(a, root)", 1e-12),
    ],
)
def test_a_constant_that_does_not_fit_and_is_no_mask_is_a_match(body, constant):
    original = model(X_TO_Y, body, c=constant, small=1e-3)
    review, half = converted(original)
    assert ("Constant", "float32") in places(review)
    assert next(onnx.numpy_helper.to_array(t) for t in half.graph.initializer if t.name == "c") == np.float32(constant)
    assert error_of(original, half, X) < 2e-3


# Ranges


@pytest.mark.any_stack  # The reference of onnx 1.19 ignores the stash_type of RMSNormalization.
@pytest.mark.parametrize("target", ["standard", "ort-cpu", "portable"])
def test_a_stream_that_only_norms_read_is_rescaled(target):
    original = onnx.load(T5)
    assert error_of(original, unmeasured(original), IDS) > 0.9
    review, half = converted(T5, target=target)
    assert ("Overflow", "rescale") in places(review)
    assert share_in_float16(half) > 0.98
    assert error_of(original, half, IDS) < 5e-3
    assert 16 <= review.conversion.headroom < 4096


def test_norms_that_stay_spelt_out_take_their_statistics_in_float32():
    review = normviz.load(T5, precision="float16")
    review.reject(*review)
    review.recommend()
    assert sorted(places(review)) == [("Overflow", "rescale")] + [("Statistics", "float32")] * 4
    assert error_of(onnx.load(T5), review.model(), IDS) < 5e-3


def test_the_fused_kernels_of_cuda_are_rescaled_too():
    review, half = converted(T5, target="ort-cuda")
    epsilons = [onnx.helper.get_node_attr_value(each, "epsilon") for each in half.graph.node if "Skip" in each.op_type]
    (match,) = (each for each in review if each.kind == "Overflow")
    assert epsilons == [pytest.approx(1e-6 * 4.0**match.form.power)] * 3


def test_a_tensor_between_two_layers_is_rescaled_by_their_weights():
    original = model(
        X_TO_Y, "a = MatMul(x, up)  b = Relu(a)  y = MatMul(b, down)", up=matrix(scale=1e4), down=matrix(scale=1e-3)
    )
    review, half = converted(original)
    assert (places(review), share_in_float16(half)) == ([("Overflow", "rescale")], 1)
    assert error_of(original, half, {"x": 8 * X["x"]}) < 5e-3


def test_values_that_underflow_are_scaled_up():
    body = "a = MatMul(x, tiny)  y = LayerNormalization<epsilon = 1e-20>(a, gamma)"
    original = model(X_TO_Y, body, tiny=matrix(scale=1e-7), gamma=[1.0] * 16)
    assert error_of(original, unmeasured(original), X) > 0.05
    review, half = converted(original)
    assert (places(review), share_in_float16(half)) == ([("Underflow", "rescale")], 1)
    assert review.conversion.error < 5e-3


@pytest.mark.parametrize(
    ("reader", "words"),
    [
        ("y = Elu(a)", "would change the result of Elu 'y'"),
        ("y = Relu(a)", "the factor would reach the output 'y'"),
    ],
)
def test_what_sees_the_scale_stays_in_float32_and_says_why(reader, words):
    original = model(X_TO_Y, f"h = MatMul(x, w)  a = Mul(h, large)  {reader}", w=matrix(), large=2e4)
    review, half = converted(original)
    (match,) = review
    assert ([form.name for form in match.forms], match.nodes) == (["float32"], ["a", "y"])
    assert words in " ".join(match.caveats)
    assert error_of(original, half, {"x": 10 * X["x"]}) < 2e-3


def test_a_tensor_that_merely_comes_near_the_limit_gets_a_remedy_and_so_do_its_likes():
    body = " ".join(f"a{k} = Mul(x, c{k})  s{k} = Softplus(a{k})  y{k} = Div(s{k}, c{k})" for k in range(2))
    original = model(X_TO_Y, f"{body}  y = Add(y0, y1)", c0=3000.0, c1=2.0)
    for node in original.graph.node[:6]:
        node.name = f"/layers.{node.name[-1]}/{node.op_type}"
    review, _ = converted(original)
    assert [match.id for match in review] == ["layers.0@float16", "layers.1@float16"]


def test_a_cube_that_a_tanh_saturates_needs_no_remedy():
    body = "h = Mul(x, large)  c = Pow(h, three)  s = Mul(c, small)  t = Add(h, s)  y = Tanh(t)"
    review, _ = converted(model(X_TO_Y, body, large=20.0, three=3.0, small=0.044715))
    assert places(review) == []
    assert review.conversion.headroom > 100


def test_positions_hold_at_a_length_that_was_never_tried():
    body = "size = Shape<end = 1>(x)  n = Squeeze(size)  k = Range(start, n, step)  f = Cast<to = 1>(k) "
    body += "column = Unsqueeze(f, last)  angle = Mul(column, rates)  c = Cos(angle)  r = Mul(x, c)  y = MatMul(r, w)"
    original = model(X_TO_Y, body, start=0, step=1, last=[1], rates=(0.5 ** np.arange(16)).tolist(), w=matrix())
    review, half = converted(original)
    assert (places(review), types_of(half)["w"]) == ([("Positions", "float32")], HALF)
    assert error_of(original, half, {"x": normal(70_000, 16)}) < 5e-3


def test_a_count_of_elements_holds_on_a_large_input():
    body = "s = ReduceSum(x)  size = Size(x)  n = Cast<to = 1>(size)  mean = Div(s, n)  y = Sub(x, mean)"
    _, half = converted(original := model(X_TO_Y, body))
    assert error_of(original, half, {"x": normal(10_000, 16) + 1}) < 2e-3


def test_a_branch_that_no_input_takes_stays_in_float32():
    body = """
        top = ReduceMax<keepdims = 0>(x)  is_large = Greater(top, limit)
        y = If(is_large) <then_branch = a () => (float[N, 16] p) { q = Mul(x, x)  p = Div(q, x) },
                          else_branch = b () => (float[N, 16] r) { r = MatMul(x, w) }>
    """
    review, half = converted(original := model(X_TO_Y, body, limit=200.0, w=matrix()))
    assert places(review) == [("Unreached", "float32")]
    assert error_of(original, half, {"x": 400 * X["x"]}) < 2e-3
    review.reject(*review)
    assert "no input reached it" in repr(found := review.measure_conversion())
    assert not found.passed


def test_a_float16_model_is_repaired():
    broken = in_float16(model(X_TO_Y, "a = Mul(x, large)  b = Mul(a, a)  y = Sqrt(b)", large=200.0))
    feeds = {"x": X["x"].astype(np.float16)}
    review, half = converted(broken)
    assert places(review) == [("Overflow", "float32")]
    assert (half.graph.input, half.graph.output) == (broken.graph.input, broken.graph.output)
    with np.errstate(over="ignore"):
        assert np.isinf(onnx.reference.ReferenceEvaluator(broken).run(None, feeds)[0]).any()
    (y,) = onnx.reference.ReferenceEvaluator(half).run(None, feeds)
    np.testing.assert_allclose(y, 200 * abs(X["x"]), rtol=2e-3)


@pytest.mark.any_stack  # ONNX Runtime 1.23 takes the fourth power for a square, so the check fails there.
def test_a_look_alike_still_loads_in_a_default_session():
    """ONNX Runtime fuses it with the scale behind it, and fails if a Cast stands between the two."""
    review, _ = converted(rms_norm(two=4.0))
    assert places(review) == [("Statistics", "float32")]
    assert next(match for match in review if match.kind == "Statistics").nodes[-1] == "y"


# Rounding


def test_the_region_that_magnifies_rounding_is_the_one_that_stays():
    original = magnifying()
    review, half = converted(original)
    (match,) = (each for each in review if each.status == "accepted")
    assert (match.kind, match.nodes, len(review.matches)) == ("Rounding", ["b", "up", "down"], 5)
    assert error_of(original, half, X) < 5e-3
    first, second, *_ = review.conversion.tradeoffs
    assert (first.share_in_float32, second.share_in_float32) == (0, pytest.approx(0.2, abs=0.01))
    assert first.error > 1e-2 > second.error
    assert "Error against the share in float32" in review.conversion._repr_html_()


def test_nothing_is_written_past_the_tolerance_and_the_error_says_what_was_reached(tmp_path):
    with pytest.raises(normviz.OutputsDifferError, match=r"Nothing was written.* With \d regions .* it reached Δ \d"):
        converted(magnifying(), tolerance=1e-6)
    assert not list(tmp_path.iterdir())


def test_a_rejected_region_is_not_taken_again():
    review, _ = converted(magnifying())
    review.reject(*(each for each in review if each.status == "accepted"))
    assert review.recommend() == []
    assert not review.conversion.passed


def with_one_odd_token(body, row, **weights):
    """A model in which token 1, which generated inputs hold once, has this embedding."""
    table = matrix(4000, 16, scale=1)
    table[1] = row
    signature = "(int64[N, T] ids) => (float[N, T, 16] y)"
    return model(signature, f"e = Gather(table, ids)  {body}", table=table, **weights)


def test_a_generated_token_at_which_the_original_is_unstable_is_reported_and_not_counted():
    row = 2000 + 30 * normal(16)  # The norm takes away the 2,000, and with it most of the digits.
    original = with_one_odd_token("y = LayerNormalization(e, gamma)", row, gamma=[1.0] * 16)
    review, _ = converted(original, tolerance=2e-3)
    assert (bool(review.conversion.unstable), places(review)) == (True, [])
    assert "⚠ Not counted: " in repr(review.conversion)
    assert not review.measure_conversion(inputs={"ids": np.arange(64)[None]}, tolerance=2e-3).passed


def test_a_token_that_float16_itself_gets_wrong_is_counted():
    original = with_one_odd_token(
        "y = LayerNormalization<epsilon = 1e-20>(e, gamma)", 1e-7 * normal(16), gamma=[1.0] * 16
    )
    review = normviz.load(original, precision="float16")
    review.recommend()
    assert (review.conversion.passed, review.conversion.unstable) == (False, ())


# What the inputs at hand do not show


def padded_attention(mask):
    original = attention(
        f"f = Cast<to = 1>(mask)  u = Unsqueeze(f, axis)  off = Sub(one, u)  {mask}",
        "int64[N, T] mask",
        one=1.0,
        axis=[1],
    )
    return original, {"x": normal(2, 8, 16), "mask": np.ones((2, 8), np.int64)}


@pytest.mark.parametrize("is_given", [False, True])
def test_padding_that_masks_whole_rows_keeps_the_softmax_in_float32(is_given):
    original, feeds = padded_attention(
        "keys = Mul(off, lowest)  rows = Transpose<perm = [0, 2, 1]>(keys)  m = Min(keys, rows)"
    )
    review, half = converted(original, inputs=feeds if is_given else None)
    assert places(review) == [("Mask", "float32")]
    assert error_of(original, half, feeds | {"mask": np.tri(2, 8, 3, np.int64)}) < 1e-2


def test_a_decoder_that_is_given_a_later_step_is_ready_for_a_padded_first_one():
    original, feeds = padded_attention("m = Mul(off, lowest)")
    original.graph.input.append(onnx.helper.make_tensor_value_info("past", SINGLE, [4]))
    original.graph.output.append(onnx.helper.make_tensor_value_info("present", SINGLE, [4]))
    original.graph.node.append(onnx.helper.make_node("Neg", ["past"], ["present"]))
    assert places(converted(original, inputs=feeds | {"past": normal(4)})[0]) == [("Mask", "float32")]


def test_a_mask_of_keys_alone_is_listed_and_left_open():
    original, feeds = padded_attention("m = Mul(off, lowest)")
    review, _ = converted(original, inputs=feeds)
    assert [(match.kind, match.status) for match in review] == [("Mask", "open")]
    review.accept(*review)
    review.recommend(inputs=feeds)
    assert error_of(original, review.model(), feeds | {"mask": 0 * feeds["mask"]}) < 1e-2


def test_an_exponential_gets_the_margin_on_its_operand():
    body = "h = MatMul(x, w)  e = Exp(h)  more = Add(e, one)  y = Log(more)"
    original = model(X_TO_Y, body, w=matrix(), one=1.0)
    review, half = converted(original, inputs=X)
    assert "grows exponentially" in review.matches[0].caveats[0]
    assert error_of(original, half, {"x": 10 * X["x"]}) < 2e-3


def test_a_running_sum_in_a_loop_stays_in_float32():
    body = """h = MatMul(x, w)  yes = Constant<value = bool {1}>()
        y = Loop(n, yes, h) <body = step (int64 i, bool go, float[N, 16] a) => (bool on, float[N, 16] b) {
        on = Identity(go)  b = Add(a, h) }>"""
    original = model("(float[N, 16] x, int64 n) => (float[N, 16] y)", body, w=matrix())
    review, half = converted(original, inputs=X | {"n": np.array(5)})
    assert places(review) == [("Sum", "float32")]
    assert types_of(half)[next(node for node in half.graph.node if node.op_type == "Loop").output[0]] == SINGLE
    assert error_of(original, half, X | {"n": np.array(500)}) < 2e-3


@pytest.mark.parametrize("precision", ["float16", "float16-io"])
def test_a_float_input_that_holds_ids_is_not_rounded(precision):
    body = "flat = Flatten<axis = 0>(x)  ids = Cast<to = 7>(flat)  y = Gather(table, ids)"
    original = model("(float[T] x) => (float[1, T, 16] y)", body, table=matrix(5000))
    review, half = converted(original, precision=precision, inputs={"x": np.float32([1, 5])})
    assert error_of(original, half, {"x": np.float32([3001, 4097])}) < 2e-3
    assert ("stays float32" in str(review.conversion)) == (precision == "float16-io")


def test_a_model_that_mostly_stays_in_float32_gets_no_plain_tick():
    original = model(X_TO_Y, "a = MatMul(x, w)  y = Elu(a)", w=matrix(scale=1e4))
    assert "⚠ Within the tolerance, but most weights stay in float32" in str(converted(original)[0].conversion)


def test_an_output_that_float16_cannot_hold_is_named():
    with pytest.raises(normviz.OutputsDifferError, match=r"'y.*' reaches .* an output, convert without those"):
        converted(model(X_TO_Y, "y = MatMul(x, w)", w=matrix(scale=5e4)), precision="float16-io")


def test_a_tolerance_in_percent_is_refused():
    with pytest.raises(normviz.NormvizError, match=r"For 5%, give 0\.05"):
        converted(T5, tolerance=5)
