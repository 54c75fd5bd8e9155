"""The float16 audit, and the form `plain` that it recommends."""

import copy
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import (
    DATA,
    LOWEST,
    ONE_PASS,
    QUICK,
    assert_same,
    behind,
    followed_by,
    group_norm,
    in_float16,
    layer_norm,
    model,
    needs_accurate_layer_norm,
    ops,
    per_channel_norm,
    residual_blocks,
    rms_norm,
    small,
    weight,
)
from onnxruntime.transformers.onnx_model import OnnxModel

import normviz
from normviz.cli import main

pytestmark = pytest.mark.slow

LLAMA = normviz.example("llama-float16")


def scaled(chain, factor):
    return behind(chain, "a = Mul(x, k)", k=factor)


def summary(audit):
    return [(finding.node, finding.problem, finding.form and finding.form.name) for finding in audit.findings]


BROKEN = {
    "square, once converted": (scaled(rms_norm(), 1000.0), ("squares", "overflow", "native")),
    "square, in float16": (in_float16(scaled(rms_norm(), 1000.0)), ("squares", "overflow", "plain")),
    "square, at an opset with the op": (in_float16(scaled(layer_norm(), 1000.0)), ("squares", "overflow", "native")),
    "before the norm": (scaled(layer_norm(), 60000.0), ("a", "overflow", None)),
    "exponential": (behind(layer_norm(), "b = Mul(x, k) a = Exp(b)", k=5.0), ("a", "overflow", None)),
    "output": (small("y = Mul(x, k)", k=6e4), ("y", "overflow", None)),
    "before an integer": (
        model(
            "(float[N, 8] x) => (int64[N] y)",
            "a = Mul(x, k) d = Mul(a, a) y = ArgMin<axis = 1, keepdims = 0>(d)",
            k=3000.0,
        ),
        ("d", "overflow", None),
    ),
    "a count": (
        model(
            "(float[1, 70000] x) => (float[1, 1] y)", "s = Size(x) n = Cast<to = 1>(s) t = ReduceL1(x) y = Div(t, n)"
        ),
        ("n", "overflow", None),
    ),
    "in a loop": (
        small(
            "z = Loop<body = b (int64 i, bool c, float[N, 8] v) => (bool d, float[N, 8] w) "
            "{ d = Identity(c) w = Mul(v, k) }>(n, on, x) y = Div(z, big)",
            n=8,
            on=True,
            k=5.0,
            big=1e3,
        ),
        ("w", "overflow", None),
    ),
    "one less a probability": (
        small("a = Mul(x, k) p = Sigmoid(a) q = Sub(one, p) y = Log(q)", k=5.0, one=1.0),
        ("y", "rounding", None),
    ),
    "clamped divisor": (small("a = Mul(x, k) y = Div(a, big)", k=100.0, big=1e6), ("y", "overflow", None)),
    "tiny squares": (scaled(rms_norm(eps=1e-12), 1e-4), ("squares", "underflow", "native")),
    "epsilon": (scaled(layer_norm(eps=1e-12), 0.0), ("shifted", "underflow", "native")),
    "tiny tensor": (small("a = Mul(x, k) b = Mul(a, k) c = Div(b, k) y = Div(c, k)", k=1e-4), ("b", "underflow", None)),
    "tiny epsilon, on a row of zeros": (layer_norm(eps=1e-12), ("shifted", "underflow", "native")),
    "negative variance": (behind(layer_norm(*ONE_PASS), "a = Add(x, k)", k=100.0), ("deviation", "nan", "native")),
    "one-pass variance": (
        behind(layer_norm(*ONE_PASS, shape="1, 2, 512", gamma=1.0, beta=0.0), "b = Sign(x) a = Add(b, k)", k=15.0),
        ("deviation", "rounding", "native"),
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_accurate_layer_norm] * (name == "negative variance")) for name in BROKEN]
)
def test_a_finding_names_its_node_and_both_fixes_work(name):
    source, expected = BROKEN[name]
    audit = normviz.load(source).audit()
    assert (audit.passed, summary(audit)) == (False, [expected])
    assert audit.error_kept < min(audit.error / 4, 0.2 if name == "negative variance" else 1e-2)  # Its input rounds.
    assert expected[0] in audit.keep_in_float32
    assert audit.error_after is None if expected[2] is None else audit.error_after < audit.error / 2


HEALTHY = {
    "norm": layer_norm(),
    "norm in float16": in_float16(group_norm()),
    "tiny epsilon, where no row is constant": behind(layer_norm(eps=1e-12), "a = Add(x, k)", k=weight(8)),
    **{
        f"mask of {value:g}": small("a = Mul(x, k) b = Add(a, m) y = Softmax(b)", k=2.0, m=[0.0] * 4 + [value] * 4)
        for value in (-np.inf, LOWEST, -1e9, -65504.0)
    },
    "logarithm of 0": small("a = Relu(x) b = Log(a) y = Exp(b)"),
    "cube under a tanh": small("a = Mul(x, k) b = Pow(a, three) y = Tanh(b)", k=100.0, three=3.0),
    "gelu": small(
        "a = Mul(x, k) c = Pow(a, three) d = Mul(c, small) e = Add(a, d) y = Tanh(e)", k=30.0, three=3.0, small=0.0447
    ),
    "logistic function": small("a = Mul(x, k) b = Exp(a) c = Add(b, one) y = Reciprocal(c)", k=10.0, one=1.0),
    "widest clip": small("y = Clip(x, low, high)", low=0.0, high=-LOWEST),
    "comparison at opset 13": small("keep = GreaterOrEqual(x, k) y = Where(keep, x, k)", opset=13, k=0.5),
    "selection at opset 9": small("y = Compress<axis = 1>(x, keep)", opset=9, keep=[True] * 8),
    "statistics in float32": DATA / "rmsnorm_llama_fp16_ts17.onnx",
    **{name: normviz.example(name) for name in ("vae", "bert")},
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_has_no_finding(name):
    audit = normviz.load(HEALTHY[name]).audit()
    assert (audit.passed, audit.findings, audit.keep_in_float32, audit.error_after) == (True, [], [], None)
    assert 0 < audit.error < 2e-2
    assert repr(audit).splitlines()[-1].startswith(("✓ Safe in float16", "⚠ Safe in float16, but barely"))


def test_a_mask_takes_no_headroom():
    audit = normviz.load(HEALTHY[f"mask of {LOWEST:g}"]).audit(inputs={"x": np.full((1, 8), 5.0)})
    assert {each.name: (each.high, each.headroom) for each in audit.tensors}["b"] == (10, pytest.approx(6550.4))


def test_a_stray_cast_does_not_make_a_model_count_as_converted():
    source = followed_by(scaled(rms_norm(), 1000.0), "h = Cast<to = 10>(n) y = Cast<to = 1>(h)")
    assert summary(normviz.load(source).audit()) == [("squares", "overflow", "native")]


def test_a_nan_that_float32_gives_too_is_told():
    audit = normviz.load(small("a = Neg(x) b = Sqrt(a) y = Neg(b)")).audit(inputs={"x": weight(1, 8)})
    assert (summary(audit), audit.keep_in_float32) == ([("b", "nan", None)], [])
    assert "gives NaN, in float32 too" in audit.findings[0].summary


def test_every_overflowing_norm_is_named_and_the_forms_repair_the_model():
    review = normviz.load(LLAMA)
    audit = review.audit()
    assert [finding.match for finding in audit.findings] == review.matches[2:]
    assert (audit.error, audit.error_after) == (pytest.approx(1), pytest.approx(0, abs=5e-3))
    assert {match.status for match in review} == {"open"}
    first, *others = audit.findings
    review.accept(first.match, form=first.form)
    assert review.audit().findings == others
    review.accept(*(finding.match for finding in others), form="plain")
    assert list(audit.fixes) == [match.id for match in review]  # also the two norms that these inputs leave whole
    review.accept(*audit.fixes, form="plain")
    assert review.audit().error == pytest.approx(audit.error_after, rel=1e-2)
    assert normviz.load(review.save("fixed.onnx")).audit().passed
    assert onnx.load("fixed.onnx").opset_import == onnx.load(LLAMA).opset_import


def test_recommend_repairs_a_model_even_with_a_slower_form(timed_as):
    timed_as(2)
    review = normviz.load(LLAMA)
    assert review.recommend() == review.matches[2:]
    assert "On its real activations the chain has an error of 1." in review.matches[2].recommendation
    assert "the chain is best" in review.matches[0].recommendation


@pytest.mark.parametrize("name", ["functions", "in_if", "in_loop"])
def test_nested_graphs_and_functions_are_audited(name):
    source = onnx.load(DATA / f"groupnorm_{name}_ts17.onnx")
    audit = normviz.load(source).audit()
    assert audit.passed
    assert any(
        "Mul" in each.node and each.node not in {node.name for node in source.graph.node} for each in audit.tensors
    )


def test_an_overflow_in_a_branch_is_found_and_fixed():
    source = in_float16(scaled(rms_norm(), 1000.0))
    branch = onnx.helper.make_graph(source.graph.node, "then", [], source.graph.output)
    other = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["x"], ["y"])], "else", [], source.graph.output)
    fork = onnx.helper.make_node("If", ["flag"], ["z"], then_branch=branch, else_branch=other)
    source.graph.ClearField("node")
    source.graph.node.append(fork)
    source.graph.input.append(onnx.helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []))
    source.graph.output[0].name = "z"
    audit = normviz.load(source).audit()
    assert (summary(audit), audit.error_after < 2e-3) == ([("squares", "overflow", "plain")], True)
    idle = normviz.load(source).audit(inputs={"flag": False})
    assert (idle.passed, "do not take that branch of If 'z'" in repr(idle)) == (False, True)


@pytest.mark.parametrize(
    ("before", "factor"),
    [
        ("a = Mul(x, k)", 1000.0),
        ("b = Mul(x, k) a = Cast<to = 1>(b)", 6e4),
        ("c = Mul(x, k) b = Cast<to = 1>(c) a = Cast<to = 1>(b)", 6e4),
    ],
    ids=["in the norm", "through a Cast", "through two Casts"],
)
def test_the_runtimes_own_converter_takes_the_list(before, factor):
    source = followed_by(behind(rms_norm(), before, k=factor), "y = Neg(n)")
    source.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None, 8, 8]))
    verdicts = []
    for kept in ([], normviz.load(source).audit().keep_in_float32):
        converted = OnnxModel(copy.deepcopy(source))
        converted.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=False, node_block_list=kept)
        verdicts.append(normviz.compare(source, converted.model, **QUICK).verdict)
    assert verdicts == ["different", "same"]


def embedding(row, factor):
    """An RMSNorm behind a table of which one row is this much larger than the others."""
    rows = np.random.default_rng(0).normal(size=(30_000, 8)).astype(np.float32)
    rows[row] *= factor
    source = behind(rms_norm(), "a = Gather(rows, x)", rows=rows)
    source.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.INT64, ["N", 8]))
    return source


@pytest.mark.parametrize("row", [0, 17_321])
def test_generated_inputs_read_the_extreme_rows_of_a_table(row):
    assert summary(normviz.load(embedding(row, 1e3)).audit()) == [("squares", "overflow", "native")]


def test_thin_headroom_on_generated_inputs_gives_no_pass():
    audit = normviz.load(scaled(rms_norm(), 50.0)).audit()
    assert (audit.passed, audit.findings) == (False, [])
    assert "so real ones may overflow it. Give real inputs" in repr(audit)


def test_rotary_positions_are_named_as_the_cause():
    audit = normviz.load(normviz.example("llama")).audit()
    assert "positions" in {finding.problem for finding in audit.findings}
    assert "rotary or sinusoidal positions" in audit._repr_html_()
    assert audit.error_kept < 1e-2


def test_the_nodes_to_keep_from_one_input_hold_on_a_larger_one():
    source, small_input = residual_blocks(3), weight(1, 3, 8)
    source.graph.output.pop()
    large = {"x": small_input * np.resize([300, -300], 8).astype(np.float32)}
    audit = normviz.load(source).audit(large)
    assert [finding.node for finding in audit.findings] == ["squares1"]
    assert {"squares1", "squares2", "squares3"} <= set(audit.keep_in_float32)


def test_a_file_that_the_runtime_cannot_load_does_not_pass():
    source = model("(float16[N, 8] x) => (float16[N, 8] y)", "y = Mul(x, k)", k=np.float32(2))
    audit = normviz.load(source).audit()
    assert (audit.passed, "ONNX Runtime cannot run this file" in repr(audit)) == (False, True)


def test_a_head_that_had_nothing_to_work_on_does_not_pass():
    body = "high = Greater(x, far) where = NonZero(high) at = Transpose(where) picked = GatherND(x, at) y = Exp(picked)"
    audit = normviz.load(model("(float[N, 8] x) => (float[M] y)", body, far=1e3)).audit()
    assert (audit.passed, "'picked' and 1 more never ran on these inputs" in repr(audit)) == (False, True)


FREQUENCIES = np.exp(-np.arange(8, dtype=np.float32))
ONLY_ON_OTHER_INPUTS = {
    "a late time step": model(
        "(int64[N] t) => (float[N, 8] y)",
        "f = Cast<to = 1>(t) u = Unsqueeze(f, one) a = Mul(u, frequencies) y = Sin(a)",
        one=[1],
        frequencies=FREQUENCIES * np.float32(0.9),
    ),
    "zeros": small("n = ReduceL2<axes = [1]>(x) m = Max(n, eps) y = Div(x, m)", eps=1e-12),
    "nothing but padding": model(
        "(float[N, 8] x, int64[N, 8] attention_mask) => (float[N, 8] y)",
        "f = Cast<to = 1>(attention_mask) i = Sub(one, f) m = Mul(i, low) a = Add(x, m) b = Add(a, m) y = Softmax(b)",
        one=1.0,
        low=-1e9,
    ),
    "sums over a dynamic axis": model(
        "(float[N, 3, H, W] x) => (float[N, 3, 1, 1] y)", "q = Mul(x, x) y = ReduceSum(q, axes)", axes=[2, 3]
    ),
    "exact only up to 2,048": model(
        "(float[1, T] x) => (float[1, T] y)",
        "n = Size(x) r = Range(zero, n, one) f = Cast<to = 1>(r) y = Add(x, f)",
        zero=0,
        one=1,
    ),
}


@pytest.mark.parametrize("words", ONLY_ON_OTHER_INPUTS)
def test_what_breaks_only_on_other_inputs_than_ordinary_ones_does_not_pass(words):
    audit = normviz.load(ONLY_ON_OTHER_INPUTS[words]).audit()
    assert (audit.passed, words in repr(audit)) == (False, True)


def test_a_time_step_that_the_model_scales_itself_is_not_made_large():
    body = "s = Mul(t, thousand) u = Unsqueeze(s, one) y = Sin(u)"
    audit = normviz.load(model("(float[N] t) => (float[N, 1] y)", body, one=[1], thousand=1e3)).audit()
    assert max(each.high for each in audit.tensors) < 5000


def test_a_long_sum_is_named_although_its_mean_fits():
    source = model("(float[N, 4096] x) => (float[N, 1] y)", "y = ReduceMean<axes = [-1]>(x)")
    audit = normviz.load(source).audit({"x": np.full((1, 4096), 20.0)})
    assert audit.long_sums == ("y",)
    assert "⚠ Safe in float16 on a device that adds in float32" in repr(audit)


def test_thin_headroom_is_a_warning():
    audit = normviz.load(rms_norm()).audit(inputs={"x": np.full((1, 8, 8), 200.0)})
    assert (audit.passed, "⚠ Safe in float16, but barely" in repr(audit)) == (True, True)


def test_an_overflow_that_does_no_harm_is_called_so():
    audit = normviz.load(HEALTHY["cube under a tanh"]).audit()
    assert "at 'b', which overflows and does no harm\n✓ Safe in float16:" in repr(audit)


def test_an_error_that_a_comparison_would_refuse_does_not_pass_and_is_located():
    audit = normviz.load(small("a = Add(x, k) y = Sub(a, k)", k=100.0)).audit({"x": np.linspace(-1, 1, 8)[None]})
    assert (audit.passed, 1e-2 < audit.error < 5e-2) == (False, True)
    assert (summary(audit), audit.keep_in_float32) == ([("y", "rounding", None)], ["a", "y"])


@pytest.mark.parametrize(("limit", "is_told"), [(64504.0, True), (6.0, False)])
def test_a_clamp_that_hides_an_overflow_is_told(limit, is_told):
    source = small("a = Mul(x, k) b = Clip(a, low, high) y = Div(b, k)", k=6e4, low=-limit, high=limit)
    assert ("clamping it, first at Clip 'b'" in repr(normviz.load(in_float16(source)).audit())) == is_told


def test_the_command_offers_no_fold_that_is_not_enough(capsys):
    onnx.save(followed_by(scaled(rms_norm(), 1000.0), "m = Abs(n) y = Mul(m, big)", big=6e4), "model.onnx")
    assert main(["audit", "model.onnx"]) == 1
    printed = capsys.readouterr().out
    assert ("Folding is not enough" in printed, "--form" in printed, "--precision" in printed) == (True, False, True)


def test_a_size_that_is_worked_out_in_float16():
    body = """
        s = Shape(x) f = Cast<to = 1>(s) g = Mul(f, k) i = Cast<to = 7>(g)
        c = Concat<axis = 1>(x, x) y = Reshape(c, i)
    """
    audit = normviz.load(model("(float[1, T] x) => (float[1, ?] y)", body, k=[1.0, 2.0])).audit(dims={"T": 4001})
    assert (summary(audit), "'y' is never reached" in repr(audit)) == ([("f", "rounding", None)], True)


def test_buckets_of_positions_that_go_wrong_only_in_a_default_session():
    """As in T5: with log(16) in float16 and nothing rounded after it, 8·log(2)/log(16) falls just short of 2."""
    body = """
        far = Cast<to = 1>(ids)  logarithm = Log(far)  share = Div(logarithm, log16)  scaled = Mul(share, eight)
        bucket = Cast<to = 7>(scaled)  y = Gather(rows, bucket)
    """
    weights = {"log16": float(np.log(16)), "eight": 8.0, "rows": weight(32, 8)}
    source = model("(int64[N] ids) => (float[N, 8] y)", body, **weights)
    inputs = {"ids": np.array([2, 4, 8])}
    assert {"logarithm", "share", "scaled"} <= set(normviz.load(source).audit(inputs).keep_in_float32)
    converted = normviz.load(in_float16(source)).audit(inputs)
    assert (converted.passed, converted.keep_in_float32) == (False, [])
    assert "Wrong in a default session on the CPU" in repr(converted)
    with_norm = behind(rms_norm(shape="N, 8"), f"{body.replace('y =', 'row =')} a = Mul(row, k)", k=1e3, **weights)
    with_norm.graph.input[0].CopyFrom(source.graph.input[0])
    assert "⚠ Folding fixes it, except in a default session" in repr(normviz.load(in_float16(with_norm)).audit(inputs))


def test_a_shape_that_the_runtime_infers_wrongly_is_no_fault_of_float16():
    """It takes the Einsum's result for [2, 1, 8], and would store it in a spent tensor of that size."""
    body = 'a = Einsum<equation = "bsc,bsc->bsc">(ones, x) y = Relu(a)'
    proto = model("(float[2, 3, 8] x) => (float[?, ?, ?] y)", body, ones=np.ones((2, 1, 8), np.float32))
    assert normviz.load(proto).audit().passed


def test_the_command(capsys):
    assert main(["audit", str(LLAMA), "-o", "audit.html"]) == 1
    printed = capsys.readouterr().out.splitlines()
    assert printed[-1].startswith("✕ Breaks in float16: 3 overflows")
    assert "Headroom along the depth" in Path("audit.html").read_text(encoding="utf-8")
    assert main(next(line for line in printed if "normviz fold" in line).split("normviz ", 1)[1].split()) == 0
    capsys.readouterr()
    assert main(["audit", "fixed.onnx", "--json", "--dim", "batch=3"]) == 0
    stored = json.loads(capsys.readouterr().out)
    assert (stored["passed"], stored["findings"], stored["inputs"]["input_ids"][:9]) == (True, [], "int64 [3,")
    assert min(each["headroom"] for each in stored["tensors"] if each["headroom"]) > 1


def test_a_name_stays_text():
    source = scaled(rms_norm(), 1000.0)
    next(node for node in source.graph.node if node.name == "squares").name = "<script>'"
    audit = normviz.load(source).audit()
    assert "<script>" not in audit._repr_html_()
    assert json.loads(json.dumps(audit.to_dict(), allow_nan=False))["findings"][0]["node"] == "<script>'"


PLAIN = {
    "layer": layer_norm,
    "two axes": lambda: layer_norm(("axes = [-1]", "axes = [-2, -1]")),
    "dynamic width": lambda: layer_norm(shape="N, T, C", gamma=2.0, beta=1.0),
    "channels first": lambda: layer_norm(("axes = [-1]", "axes = [1]"), gamma=weight(8, 1), beta=weight(8, 1)),
    "opset 9": lambda: layer_norm(("axes = [-1]", "axes = [2]"), opset=9),
    "rms": rms_norm,
    "group": group_norm,
    "one channel to a group": per_channel_norm,
}


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("target", ["standard", "ort-cpu"])
def test_plain_keeps_the_function_and_the_opset(name, target):
    assert "plain" not in [form.name for form in normviz.load(PLAIN[name](), target).matches[0].forms]
    source = in_float16(PLAIN[name]())
    review = normviz.load(source, target)
    assert review.matches[0].form.name != "plain"
    review.accept(*review, form="plain")
    result = review.model()
    assert (result.opset_import, "ReduceMean" in ops(result)) == (source.opset_import, True)
    assert_same(source, result, tolerance=5e-3)
    assert normviz.load(result).audit(inputs={"x": 300 * np.random.default_rng(0).normal(size=_shape(source))}).passed
    assert "plain" not in [form.name for match in normviz.load(result, target) for form in match.forms]


def _shape(proto):
    return [dim.dim_value or 5 for dim in proto.graph.input[0].type.tensor_type.shape.dim]


def test_plain_follows_an_opset_that_another_fold_raises():
    review = normviz.load(LLAMA)
    review.accept(*review.matches[2:], form="plain")
    review.accept_all()
    assert (review.model().opset_import[0].version, review.compare(**QUICK).verdict) == (23, "better")
