"""A pass holds as users run the model: in a default session, on each provider, and on inputs that reach each change."""

import numpy as np
import onnx
import pytest
from graphs import QUICK, accepted, followed_by, group_norm, layer_norm, plain, run, unforeseen_mean, weight
from runtimes import stand_in

import normviz
from normviz.cli import main

pytestmark = pytest.mark.slow

QUANTIZED_TWICE = """
    q1 = QuantizeLinear(n, coarse, zero)  d1 = DequantizeLinear(q1, coarse, zero)
    q2 = QuantizeLinear(d1, fine, zero)   d2 = DequantizeLinear(q2, fine, zero)
    y = Tanh(d2)
"""
"""A default session merges the two pairs into the finer one."""
STEPS = {"coarse": 0.5, "fine": 0.02, "zero": np.uint8(128)}


def compare(before, after, **options):
    return normviz.compare(before, after, **QUICK | options)


def test_a_change_that_only_a_default_session_gets_wrong_differs():
    guarded = QUANTIZED_TWICE.replace("q2 = QuantizeLinear(d1", "kept = Max(d1, d1) q2 = QuantizeLinear(kept")
    before, after = (plain(body, "float[N, 64] n", **STEPS) for body in (guarded, QUANTIZED_TWICE))
    feeds = {"n": weight(1, 64) - 1}
    np.testing.assert_array_equal(run(before, feeds), run(after, feeds))
    assert abs(run(before, feeds, optimize=True)[0] - run(after, feeds, optimize=True)[0]).max() > 0.1
    found = compare(before, after, inputs=feeds)
    assert found.verdict == "different"
    assert "default session" in repr(found).splitlines()[-1]


def test_a_fold_is_not_blamed_for_what_the_optimizer_does_to_the_original_too():
    found = accepted(followed_by(layer_norm(), QUANTIZED_TWICE, **STEPS)).compare(**QUICK)
    assert found.passed
    assert "not to blame" in repr(found)


def test_a_provider_that_is_far_from_the_cpu_gives_no_pass_and_the_gap_is_shown():
    with stand_in(factors={"Tanh": 1.5}):
        found = accepted(followed_by(group_norm(), "y = Tanh(n)")).compare(providers="standin", speed=False)
    assert (found.verdict, found.outputs[0].error < 1e-4) == ("inconclusive", True)
    for shown in (repr(found), found._repr_html_()):
        assert "far from the CPU" in shown
        assert "0.5" in shown


def test_a_provider_that_was_named_must_start_and_a_usual_one_need_not():
    review = accepted(group_norm())
    assert review.compare(providers=["cpu", "cuda"], speed=False).verdict == "inconclusive"
    assert review.compare(speed=False).passed
    onnx.save(group_norm(), "m.onnx")
    assert main(["fold", "m.onnx", "-o", "out.onnx", "--verify", "--provider", "cpu", "--provider", "cuda"]) == 1


def test_logits_far_from_zero_are_judged_by_their_spread_and_changed_choices_are_counted():
    head = np.random.default_rng(0).normal(0, 0.02, (8, 50)).astype(np.float32)
    other = head + np.random.default_rng(1).normal(0, 0.01, head.shape).astype(np.float32)
    before, after = (plain("a = MatMul(x, head) y = Add(a, far)", head=each, far=-2000.0) for each in (head, other))
    feeds = {"x": np.random.default_rng(2).normal(size=(40, 8)).astype(np.float32)}
    changed = int((run(before, feeds)[0].argmax(-1) != run(after, feeds)[0].argmax(-1)).sum())
    found = compare(before, after, inputs=feeds)
    assert (found.verdict, found.outputs[0].relative_error < 1e-4) == ("different", True)
    assert (found.outputs[0].changed_choices, found.outputs[0].choices) == (changed, 40)
    assert f"{changed} of 40 top choices" in repr(found)


def table(row=None):
    rows = np.random.default_rng(0).normal(size=(5000, 8)).astype(np.float32)
    if row is not None:
        rows[row] += 1
    return rows


def first_token(of):
    """Of the embedded tokens, or of those times the mask. The two agree unless there is padding on the left."""
    body = f"""
        states = Gather(rows, ids)  flags = Cast<to = 1>(attention_mask)  weights = Unsqueeze(flags, last)
        masked = Mul(states, weights)  y = Slice({of}, zero, one, one)
    """
    return plain(body, "int64[N, T] ids, int64[N, T] attention_mask", rows=table(), last=[-1], one=[1], zero=[0])


def cut_at(end, axis):
    return plain("s = Slice(x, zero, end, axes) y = Neg(s)", "float[N, T, 8] x", zero=[0], end=[end], axes=[axis])


def behind_a_bias(op, bias, factor=1.0):
    weights = {"bias": np.float32([bias] + [0] * 7), "scale": np.float32([factor] + [1] * 7)}
    return plain(f"a = Add(x, bias) b = {op}(a) y = Mul(b, scale)", **weights)


REACHED = {
    "a bound of 6": (plain("y = Relu(x)"), plain("y = Clip(x, low, high)", low=0.0, high=6.0)),
    "one row of a table": [plain("y = Gather(rows, ids)", "int64[N, T] ids", rows=table(row)) for row in (None, 4321)],
    "left padding": (first_token("masked"), first_token("states")),
    "an odd size": [
        plain(f"y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = {mode}>(x)", "float[N, 3, H, W] x")
        for mode in (0, 1)
    ],
    "the last rows of a table": [
        plain("y = Gather(rows, ids)", "int64[N, T] ids", rows=table()[:n]) for n in (5000, 4999)
    ],
    "another padding id": [
        plain(
            "e = Gather(rows, ids) c = Equal(ids, pad) y = Where(c, zero, e)",
            "int64[N, T] ids",
            rows=table()[:, 0],
            pad=pad,
            zero=0.0,
        )
        for pad in (777, 778)
    ],
    "a sequence past a limit": (plain("y = Neg(x)", "float[N, T, 8] x"), cut_at(1024, axis=1)),
    "a batch past a limit": (plain("y = Neg(x)", "float[N, T, 8] x"), cut_at(4, axis=0)),
    "a row of zeros": (
        plain("n = ReduceL2<axes = [1]>(x) m = Max(n, eps) y = Div(x, m)", eps=1e-12),
        plain("n = ReduceL2<axes = [1]>(x) y = Div(x, n)"),
    ),
    "a NaN": (plain("c = IsNaN(x) v = Where(c, zero, x) y = Tanh(v)", zero=0.0), plain("y = Tanh(x)")),
    "a negative integer": [plain(f"y = Mod<fmod = {mode}>(x, n)", "int64[N, T] x", n=7) for mode in (0, 1)],
    "a size of 1": (
        plain("y = Squeeze(x, first)", "float[1, T, 8] x", first=[0]),
        plain("y = Squeeze(x)", "float[1, T, 8] x"),
    ),
    "a long sequence": (plain("y = Neg(x)", "float[N, T, 8] x"), cut_at(128, axis=1)),
}


@pytest.mark.parametrize("name", REACHED)
def test_generated_inputs_reach_what_differs(name):
    assert compare(*REACHED[name]).verdict == "different"


UNREACHED = {
    "a comparison at its boundary, which a nudge tips too": (
        *(plain(f"c = {op}(x, k) y = Where(c, x, zero)", k=3.0, zero=0.0) for op in ("Greater", "GreaterOrEqual")),
        "large or boundary values",
    ),
    "a bound behind a Tanh": (
        plain("t = Tanh(x) y = Relu(t)"),
        plain("t = Tanh(x) y = Clip(t, low, high)", low=0.0, high=6.0),
        "large or boundary values",
    ),
    "a row behind a hash": (
        *(
            plain("h = Mod(ids, n) y = Gather(rows, h)", "int64[1, 2] ids", rows=table(row), n=4000)
            for row in (None, 4321)
        ),
        "row 4,321",
    ),
    "a bias behind a saturated unit": (behind_a_bias("Sigmoid", -25), behind_a_bias("Sigmoid", -30), "by saturating"),
    "a weight behind a dead unit": (behind_a_bias("Relu", -1e4), behind_a_bias("Relu", -1e4, 2), "large or boundary"),
    "a tie": (plain("y = Round(x)"), plain("a = Add(x, half) y = Floor(a)", half=0.5), "large or boundary values"),
    "a limit past all generated sizes": (
        plain("y = Neg(x)", "float[N, T, 8] x"),
        cut_at(8192, axis=1),
        "longer than 8,192",
    ),
    "a size that is fixed": (plain("y = Relu(x)"), plain("y = Relu(x)", "float[2, 8] x"), "only as [2, 8]"),
}


@pytest.mark.parametrize("name", UNREACHED)
def test_what_they_cannot_reach_is_inconclusive_unless_inputs_are_given(name):
    before, after, words = UNREACHED[name]
    found = compare(before, after)
    assert found.verdict == "inconclusive"
    assert words in repr(found).splitlines()[-1]
    given = {"ids": [[1, 2]]} if "hash" in name else {"x": weight(2, 2, 8) if "limit" in name else weight(2, 8)}
    assert compare(before, after, inputs=given).passed


SAME = {
    "logits that are all shifted": [plain("a = Add(x, shift) y = Softmax(a)", shift=shift) for shift in (0.0, 3.0)],
    "another mask": [
        plain("a = Add(x, mask) y = Softmax(a)", mask=np.float32([0] * 7 + [low])) for low in (-1e4, -1e9)
    ],
    "a scale that moves across a Relu": [
        plain("a = Mul(x, first) b = Relu(a) y = Mul(b, second)", first=first, second=6 / first) for first in (2.0, 3.0)
    ],
    "a Clip for a Relu and a Min": (
        plain("y = Clip(x, low, high)", low=0.0, high=6.0),
        plain("r = Relu(x) y = Min(r, high)", high=6.0),
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_they_raise_no_alarm_on_a_change_that_keeps_the_function(name):
    assert compare(*SAME[name]).verdict == "same"


def test_a_whole_model_without_norms_has_its_table_by_op():
    source = plain("a = MatMul(x, matrix) y = Softmax(a)", matrix=weight(8, 8))
    found = normviz.compare(source, source, providers="cpu")
    assert "Softmax" in repr(found)
    assert "Softmax" in found._repr_html_()


@pytest.fixture
def one_fold_breaks():
    """A review of which one fold is wrong only on the inputs that come with it."""
    source, feeds = unforeseen_mean(1e-4)
    return accepted(source), feeds


def test_each_fold_alone_is_checked_on_the_users_inputs(one_fold_breaks):
    review, feeds = one_fold_breaks
    assert review.compare(**QUICK).passed
    found = review.compare(inputs=feeds, **QUICK)
    assert (found.verdict, [fold.passed for fold in found.folds]) == ("different", [False])
    assert found.origin.match == review.matches[0].id


def test_a_reports_lines_agree_with_its_comparison_and_saving_warns(one_fold_breaks):
    review, feeds = one_fold_breaks
    review.compare(review.matches[0], **QUICK)
    review.compare(inputs=feeds, **QUICK)
    assert "✓ Same" not in review.report("report.html").read_text("utf-8")
    with pytest.warns(UserWarning, match="did not pass on given arrays"):
        review.save("out.onnx")
