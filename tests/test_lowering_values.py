"""Where a lowered node could part from the original: on empty tensors, masks, rare types and old kernels."""

import itertools

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import runtimes
from graphs import DATA, RUNTIME_VERSION, folded, group_norm, lowered, model, ops, opsets, random_feeds, run
from onnx.reference import ReferenceEvaluator

import normviz

RANDOM = np.random.default_rng(0)


def noise(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def assert_outputs(actual, expected, tolerance=1e-5):
    assert not isinstance(actual, str), actual
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def refusal(original, opset):
    with pytest.raises(normviz.NormvizError, match=f"cannot be lowered to opset {opset}") as caught:
        lowered(original, opset)
    return str(caught.value)


def reshape(target):
    """`target` picks from the sizes of x, which a 1, the product of its first two and a -1 follow."""
    body = """s = Shape(x) n = Gather(s, first) h = Gather(s, second) m = Mul(n, h)
        all = Concat<axis = 0>(s, one, m, open) t = Gather(all, picks) y = Reshape<allowzero = 1>(x, t)"""
    signature = f"(float[N, H, T, 4] x) => (float[{', '.join('?' * len(target))}] y)"
    return model(signature, body, first=[0], second=[1], one=[1], open=[-1], picks=target)


TARGETS = [[0, 1, 2, 3], [0, 2, 1, 3], [2, 1, 0, 3], [0, 1, 4, 2, 3], [5, 2, 3], [3, 5, 2], [0, 1, 3, 2]]
SIZES = list(itertools.product((0, 2), (0, 3), (0, 5)))


def counted(sizes):
    return {"x": np.arange(4 * np.prod(sizes), dtype=np.float32).reshape(*sizes, 4)}


needs_open_size = pytest.mark.skipif(RUNTIME_VERSION < (1, 32), reason="this runtime takes no -1 beside a 0")
WITH_A_SIZE_LEFT_OPEN = [[0, 1, 2, 6], [0, 6, 3], [6, 2, 3], [2, 0, 6], [5, 6]]


@pytest.mark.parametrize(
    "target", [*TARGETS, *(pytest.param(each, marks=needs_open_size) for each in WITH_A_SIZE_LEFT_OPEN)], ids=str
)
def test_a_reshape_takes_every_empty_tensor(target):
    original = reshape(target)
    result = lowered(original, 13)
    for sizes in SIZES:
        assert_outputs(run(result, counted(sizes)), run(original, counted(sizes)), 0)


def test_a_reshape_copies_nothing_where_the_model_takes_no_empty_tensor():
    original = reshape([2, 1, 0, 3])
    original.graph.node.extend([onnx.helper.make_node("MaxPool", ["y"], ["p"], kernel_shape=[1, 1])])
    original.graph.output[0].name = "p"
    assert "Expand" in ops(lowered(reshape([2, 1, 0, 3]), 13))
    result = lowered(original, 13)
    assert "Expand" not in ops(result)
    for sizes in ((2, 3, 5), (2, 3, 0)):
        assert_outputs(run(result, counted(sizes)), run(original, counted(sizes)), 0)


def test_a_softmax_that_is_raised_to_13_takes_an_empty_tensor():
    original = model("(float[N, 2, T] x) => (float[N, 2, T] y)", "s = Softmax<axis = 1>(x) y = Neg(s)", 11)
    review = normviz.load(original, rules=[normviz.Rule("minus", "y = Neg(x)", "y = Mul(x, -1)", opset=13)])
    review.accept(review.matches[0])
    assert opsets(review.model()) == {13}
    for x in (noise(3, 2, 0), noise(3, 2, 4)):
        assert_outputs(run(review.model(), {"x": x}), run(original, {"x": x}))


def attention(kind="float", attributes="", mask="float"):
    signature = f"({kind}[B, S, 8] q, {kind}[B, T, W] k, {mask}[B, 1, S, T] m) => ({kind}[B, S, 8] y)"
    return model(signature, f"y = Attention<q_num_heads = 4, kv_num_heads = 2 {attributes}>(q, k, k, m)", 23, ir=11)


def padded(dtype, hiding):
    """Two sentences under a causal mask, of which the first is padded on the left by two tokens."""
    visible = np.tri(4, dtype=bool) & np.array([[0, 0, 1, 1], [1, 1, 1, 1]], bool)[:, None, None]
    mask = visible if hiding is False else np.where(visible, 0, hiding).astype(dtype)
    return {"q": noise(2, 4, 8, dtype=dtype), "k": noise(2, 4, 4, dtype=dtype), "m": mask}


@pytest.mark.parametrize("attributes", ["", ", is_causal = 1", ", softcap = 2.0, scale = 0.3"])
@pytest.mark.parametrize("hiding", ["lowest", -np.inf, False, -1e4])
@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_attention_on_left_padded_rows(kind, dtype, hiding, attributes):
    original = attention(kind, attributes, "bool" if hiding is False else kind)
    feeds = padded(dtype, np.finfo(dtype).min if hiding == "lowest" else hiding)
    (y,) = run(lowered(original, 17), feeds)
    assert np.isfinite(y).all()
    assert (y[0, :2] == 0).all() == (hiding != -1e4)
    if RUNTIME_VERSION >= (1, 32):  # Older kernels gave NaN or equal weights there.
        rows = np.s_[:, 2:] if hiding == -1e4 else np.s_[:]  # Beside 10,000 the scores are rounded away.
        assert_outputs([y[rows]], [run(original, feeds)[0][rows]], 1e-5 if kind == "float" else 1e-2)


def test_masked_scores_that_are_read_are_refused():
    body = "y, , , z = Attention<is_causal = 1, qk_matmul_output_mode = 2>(q, q, q)"
    original = model("(float[1, 2, 3, 4] q) => (float[1, 2, 3, 4] y, float[1, 2, 3, 3] z)", body, 23, ir=11)
    assert "ONNX gives minus infinity, but ONNX Runtime the type's lowest number" in refusal(original, 17)


def rotary(attributes):
    body = f"y = RotaryEmbedding<num_heads = 2 {attributes}>(x, c, s, p)"
    half = 1 if "dim" in attributes else 2
    tables = {"c": noise(9, half), "s": noise(9, half)}
    return model("(float[B, S, 8] x, int64[B, S] p) => (float[B, S, 8] y)", body, 23, ir=11, **tables)


@pytest.mark.parametrize("attributes", ["", ", interleaved = 1", ", interleaved = 1, rotary_embedding_dim = 2"])
@pytest.mark.parametrize("sizes", [(2, 3), (0, 3), (2, 0)], ids=str)
def test_a_rotary_embedding_takes_an_empty_batch(attributes, sizes):
    feeds = {"x": noise(*sizes, 8), "p": RANDOM.integers(0, 9, sizes)}
    original = rotary(attributes)
    assert_outputs(run(lowered(original, 13), feeds), run(original, feeds))


def test_bernoulli_is_refused_since_its_definition_draws_the_opposite():
    assert "1 − p" in refusal(model("(float[N] x) => (float[N] y)", "y = Bernoulli(x)", 15), 13)


@pytest.mark.parametrize(("to", "largest"), [(18, 240), (20, 57344)])
@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_saturating_cast_to_fnuz_never_meets_an_infinity(to, largest, kind, dtype):
    """Before opset 24 the spec makes NaN of one. No runtime here does, so the test looks at the Cast's input."""
    original = model(f"({kind}[N] x) => (float[N] y)", f"e = Cast<to = {to}>(x) y = Cast<to = 1>(e)", 24, ir=11)
    result, x = lowered(original, 21), np.array([np.inf, -np.inf, np.nan, 1.5], dtype)
    operand = next(node.input[0] for node in result.graph.node if node.output == ["e"])
    for values in ReferenceEvaluator(result).run([operand, "y"], {"x": x}):
        np.testing.assert_array_equal(values, [largest, -largest, np.nan, 1.5])


def test_a_saturating_cast_to_fnuz_is_not_raised_to_24():
    original = model("(float[N] x) => (float[N] y)", "e = Cast<to = 18>(x) f = Cast<to = 1>(e) y = Neg(f)", 21, ir=10)
    (match,) = normviz.load(original, rules=[normviz.Rule("minus", "y = Neg(x)", "y = Mul(x, -1)", opset=24)])
    assert "turns infinity into NaN" in match.reason


@pytest.mark.parametrize(
    ("kind", "x", "exponent"),
    [
        ("float16", np.float16([-1, 1]), np.array(2049)),
        ("float16", np.float16([60000]), np.array(0.9001, np.float32)),
        ("float", np.float32([-1, 1]), np.array(2**24 + 1)),
        ("float", np.float32([1e30]), np.array(1.1)),
    ],
)
@pytest.mark.parametrize("is_constant", [True, False])
def test_an_exponent_keeps_its_value(kind, x, exponent, is_constant):
    other = {"int64": "int64", "float32": "float", "float64": "double"}[exponent.dtype.name]
    inputs, weights, feeds = ("", {"e": exponent}, {}) if is_constant else (f", {other} e", {}, {"e": exponent})
    original = model(f"({kind}[N] x {inputs}) => ({kind}[N] y)", "y = Pow(x, e)", 13, **weights)
    (y,) = ReferenceEvaluator(lowered(original, 11)).run(None, {"x": x, **feeds})
    np.testing.assert_array_equal(y, (x.astype(float) ** exponent.astype(float)).astype(x.dtype), strict=True)


def test_an_exponent_that_the_base_holds_does_not_widen_it():
    result = lowered(model("(float16[N] x) => (float16[N] y)", "y = Pow(x, two)", 13, two=2), 11)
    assert (result.graph.node[-1].op_type, result.graph.node[-1].input[0]) == ("Pow", "x")


@pytest.mark.parametrize(("op", "kind"), [("ReduceL2", "double"), ("ReduceLogSumExp", "float")])
def test_a_definition_that_loses_values_is_not_used(op, kind):
    original = model(f"({kind}[N] x, int64[1] a) => ({kind}[1] y)", f"y = {op}(x, a)", 18)
    assert "its axes input is computed" in refusal(original, 13)


@pytest.mark.parametrize(("approximate", "kernel"), [("none", "Gelu"), ("tanh", "FastGelu")])
@pytest.mark.parametrize("opset", [17, 13, 11])
def test_the_runtime_fuses_a_lowered_gelu(approximate, kernel, opset):
    body = f'a = Neg(x) g = Gelu<approximate = "{approximate}">(a) y = Neg(g)'
    original = model("(float[N, 8] x) => (float[N, 8] y)", body, 20, ir=9)
    result, options = lowered(original, opset), ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "fused.onnx", 3
    x = {"x": 3 * noise(5, 8)}
    assert_outputs(ort.InferenceSession(result.SerializeToString(), options).run(None, x), run(original, x))
    assert ops(onnx.load("fused.onnx")) == ["Neg", kernel, "Neg"]


@pytest.mark.parametrize(
    ("kind", "dtype", "body"),
    [
        *(("double", np.float64, f"y = {op}(x)") for op in ("Elu", "HardSwish", "LeakyRelu", "Selu", "Softsign")),
        ("int64", np.int64, "y = Relu(x)"),
        ("int32", np.int32, "y = PRelu(x, x)"),
    ],
)
def test_an_op_whose_kernel_came_later_is_spelt_out(kind, dtype, body):
    original, x = model(f"({kind}[N] x) => ({kind}[N] y)", body, 18), {"x": np.array([-4, -1, 0, 2], dtype)}
    assert_outputs(run(lowered(original, 13), x), run(original, x))


def test_an_op_whose_kernel_came_later_and_that_has_no_definition_is_refused():
    original = model("(double[1, 1, 2, 2] x) => (double[1, 1, 1, 2] y)", "y = GridSample(x, x)", 20, ir=9)
    assert "ONNX Runtime runs GridSample in float64 only from opset 20" in refusal(original, 17)


def test_a_scan_keeps_the_ranks_that_the_runtime_needs():
    body = """s, y = Scan<num_scan_inputs = 1, body = b (float[N, 4] p, float[N, 4] e) => (q, o) {
        q = Add(p, e) h = Shape(q) r = Constant<value_ints = [1, 0]>() t = Gather(h, r) o = Reshape(q, t)
    }>(first, x)"""
    original = model("(float[T, N, 4] x, float[N, 4] first) => (float[?, ?] s, float[?, ?, ?] y)", body)
    feeds = {"x": noise(2, 3, 4), "first": noise(3, 4)}
    assert_outputs(run(lowered(original, 13), feeds), run(original, feeds))


WINDOWS = [
    "",
    ", ceil_mode = 1",
    ", ceil_mode = 1, pads = [1, 1, 1, 1]",
    ", pads = [1, 1, 1, 1]",
    ", pads = [0, 0, 1, 1]",
    ", pads = [1, 0, 1, 0]",
    ', auto_pad = "SAME_UPPER"',
]


def pools(opset):
    """A GroupNorm, whose fold raises the opset to 21, and an AveragePool after it."""
    for window, count, side in itertools.product(WINDOWS, (0, 1), ("6", "7", "S")):
        pool = f"y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], count_include_pad = {count} {window}>(a)"
        original = group_norm(("y = Add(scaled, beta)", f"a = Add(scaled, beta) {pool}"), shape=f"1, 8, {side}, {side}")
        original.opset_import[0].version, original.ir_version = opset, 9
        yield original, random_feeds(original, 6)


@pytest.mark.parametrize(("opset", "settings"), [(17, {}), (20, {"target": "portable", "max_opset": 17})])
def test_an_average_pool_keeps_its_values_across_opset_19_on_runtime_1_23(opset, settings, python_in):
    jobs = []
    for original, feeds in pools(opset):
        try:
            result = folded(original, **settings)
        except normviz.NormvizError as error:
            assert "ONNX Runtime 1.23 gives it other values" in str(error)  # noqa: PT017
            continue
        jobs += [(original, feeds), (result, feeds)] if opsets(result) != {opset} else []
    outputs = runtimes.run_all(python_in("NORMVIZ_ORT123_PYTHON"), jobs)
    for before, after in zip(outputs[::2], outputs[1::2], strict=True):
        assert_outputs(after, before, 1e-4)
    assert 2 * 28 <= len(jobs) < 2 * 42


@pytest.mark.slow
@pytest.mark.parametrize("opset", sorted(runtimes.OLDEST))
def test_the_oldest_runtime_that_loads_the_opset_runs_the_lowered_model(opset, python_in):
    exports = [normviz.example(name) for name in ("vae", "bert")] + sorted(DATA.glob("*dynamo*.onnx"))
    originals = [proto for proto in map(onnx.load, exports) if not proto.functions]
    cases = [(each, random_feeds(each, 8)) for each in originals]
    cases += [(reshape(target), counted(sizes)) for target in TARGETS for sizes in SIZES]
    cases += [(attention(), padded(np.float32, np.finfo(np.float32).min))]
    jobs = [(lowered(original, opset), feeds) for original, feeds in cases]
    for (result, feeds), outputs in zip(jobs, runtimes.run_all(python_in(runtimes.OLDEST[opset]), jobs), strict=True):
        assert_outputs(outputs, run(result, feeds), 1e-3)
