"""Activations fold in every spelling, and a constant that is only near the true one makes a fold approximate."""

import math
from functools import partial

import numpy as np
import pytest
from graphs import RUNTIME_VERSION, accepted, assert_same, in_float16, model, ops, run, the_match, weight

from normviz.targets import ort_cpu

NUMBERS = {"half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": 6.0, "zero": 0.0, "quick": 1.702, "last": [-1]}
NUMBERS |= {"root": math.sqrt(2), "inverse": math.sqrt(0.5), "slope": math.sqrt(2 / math.pi), "cubic": 0.044715}
GELU = "a = Div(x, root) e = Erf(a) g = Add(e, one) h = Mul(x, g) y = Mul(h, half)"
TANH = """
    c = Pow(x, three) d = Mul(c, cubic) s = Add(x, d) u = Mul(slope, s)
    t = Tanh(u) g = Add(one, t) h = Mul(half, x) y = Mul(h, g)
"""
SILU = "s = Sigmoid(x) y = Mul(s, x)"
RELU6 = "a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)"
SOFTMAX = "e = Exp(x) s = ReduceSum(e, last) y = Div(e, s)"
L2 = "n = ReduceL2<axes = [1]>(x) f = Max(n, floor) u = Div(x, f) r = Mul(u, two) y = Mul(r, gamma)"
needs_swish = pytest.mark.skipif(RUNTIME_VERSION < (1, 24), reason="this runtime cannot load opset 24")


def chain(body, opset=17, kind="float", **numbers):
    used = {name: value for name, value in NUMBERS.items() if f"{name}," in body or f"{name})" in body}
    return model(f"({kind}[N, 4, 3] x) => ({kind}[?, ?, ?] y)", body, opset, **(used | numbers))


only_match = partial(the_match, families="activations")


def last_page(match):
    return match.lesson(match.form).pages()[-1].content


SPELLINGS = [
    (GELU, "Gelu", "exact"),
    ("a = Mul(x, inverse) e = Erf(a) h = Mul(x, half) m = Mul(h, e) y = Add(m, h)", "Gelu", "exact"),
    ("n = Neg(x) a = Mul(n, inverse) e = Erf(a) c = Sub(one, e) h = Mul(half, x) y = Mul(h, c)", "Gelu", "exact"),
    ("a = Div(x, root) e = Erf(a) g = Add(e, one) y = Mul(x, g)", "Gelu Mul", "exact, times 2"),
    (TANH, "Gelu", "tanh"),
    (TANH.replace("c = Pow(x, three)", "q = Mul(x, x) c = Mul(q, x)"), "Gelu", "tanh"),
    (
        "a = Mul(x, slope) b = Mul(x, cubic) c = Mul(b, x) d = Add(c, one) u = Mul(a, d) "
        "w = Mul(u, two) s = Sigmoid(w) y = Mul(x, s)",
        "Gelu",
        "tanh",
    ),
    pytest.param(SILU, "Swish", "SiLU", marks=needs_swish),
    pytest.param("n = Neg(x) e = Exp(n) d = Add(one, e) y = Div(x, d)", "Swish", "SiLU", marks=needs_swish),
    pytest.param("h = Mul(x, half) t = Tanh(h) g = Add(t, one) y = Mul(h, g)", "Swish", "SiLU", marks=needs_swish),
    pytest.param("a = Mul(quick, x) s = Sigmoid(a) y = Mul(x, s)", "Swish", "sigmoid GELU", marks=needs_swish),
    ("g = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, g)", "HardSwish", ""),
    (RELU6, "HardSwish", ""),
    ("a = Add(x, three) r = Relu(a) c = Min(r, six) g = Div(c, six) y = Mul(g, x)", "HardSwish", ""),
    ("s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "Mish", ""),
    ("e = Exp(x) p = Add(e, one) s = Log(p) t = Tanh(s) y = Mul(t, x)", "Mish", ""),
    (SOFTMAX, "Softmax", "axis -1"),
    (
        "m = ReduceMax<axes = [1]>(x) d = Sub(x, m) e = Exp(d) i = Constant<value_ints = [1]>() "
        "s = ReduceSum<keepdims = 0>(e, i) k = Unsqueeze(s, i) r = Reciprocal(k) y = Mul(e, r)",
        "Softmax",
        "axis -2",
    ),
    ("l = ReduceLogSumExp<axes = [2]>(x) d = Sub(x, l) y = Exp(d)", "Softmax", "axis -1"),
]


@pytest.mark.parametrize(("body", "written", "words"), SPELLINGS)
def test_a_spelling_folds_with_all_families(body, written, words):
    original = chain(body)
    result = accepted(original, families="all").model()
    assert ops(result) == written.split()
    assert words in only_match(original).summary
    assert_same(original, result, 2e-6)
    wide = {"x": np.linspace(-9, 9, 120, dtype="f").reshape(10, 4, 3)}
    np.testing.assert_allclose(run(result, wide)[0], run(original, wide)[0], atol=5e-6)


@pytest.mark.parametrize(("body", "written", "words"), SPELLINGS)
def test_the_lesson_reaches_the_op_with_numbers(body, written, words):
    assert "✓ The same" in last_page(only_match(chain(body)))


def test_a_constant_of_float16_is_true_if_it_is_the_nearest():
    assert only_match(in_float16(chain(TANH))).forms[0].trust == "proved"


@pytest.mark.parametrize(
    ("original", "words"),
    [
        (chain(GELU, root=1.41421), "factor on x under the error function is 0.707108"),
        (chain(TANH, cubic=0.0447), "factor on x³ is 0.0447"),
        (chain(GELU, half=0.501), "factor on the whole result is 1.002"),
        (chain("g = HardSigmoid<alpha = 0.1667>(x) y = Mul(x, g)"), "slope of the gate is 0.1667"),
    ],
)
def test_a_constant_that_is_only_near_is_taken_only_by_name(original, words):
    review = accepted(original, families="activations")
    (match,) = review
    assert (match.status, match.forms[0].trust) == ("open", "approximate")
    assert words in " ".join(match.forms[0].caveats)
    review.accept(match)
    assert_same(original, review.model(), 3e-3)


@pytest.mark.parametrize(
    ("original", "code", "node"),
    [
        (chain(GELU, root=1.5), "other-constant", "e"),
        (chain(GELU, one=0.9), "other-constant", "e"),
        (chain(TANH, cubic=0.05), "other-constant", "t"),
        (chain("g = HardSigmoid(x) y = Mul(x, g)"), "other-constant", "g"),
        (chain(f"{GELU.replace('y =', 'z =')} n = Cos(e) y = Add(z, n)"), "shared-tensor", "n"),
        (chain(SOFTMAX.replace("y = Div(e, s)", "g = Add(s, half) y = Div(e, g)")), "denominator", "g"),
        (chain(SOFTMAX, last=[1, 2]), "softmax-axis", "s"),
        (
            model("(float[3, 3] x) => (float[3, 3] y)", SOFTMAX.replace("Sum", "Sum<keepdims = 0>"), last=[1]),
            "softmax-axis",
            "s",
        ),
    ],
)
def test_a_look_alike_is_refused_at_the_node_at_fault(original, code, node):
    refusal = only_match(original).refusal
    assert (refusal.code, refusal.node.name) == (code, node)


@pytest.mark.parametrize(
    "original",
    [
        chain("s = Sigmoid(x) n = Neg(x) r = Relu(n) y = Mul(s, r)"),
        chain("t = Tanh(x) y = Mul(x, t)"),
        chain(GELU, half=weight(3)),
        model("(float[3] x) => (float[1, 3] y)", "a = Mul(x, k) s = Sigmoid(a) y = Mul(x, s)", k=[[2.0]]),
    ],
)
def test_another_function_does_not_change(original):
    assert_same(original, accepted(original, families="activations").model(), 2e-6)


@needs_swish
@pytest.mark.parametrize("target", ["ort-cpu", "ort-cuda"])
def test_onnx_runtime_fuses_silu_itself_so_its_targets_keep_the_chain(target):
    review = accepted(chain(SILU), families="activations", target=target)
    (match,) = review
    assert ops(review.model()) == ["Sigmoid", "Mul"]
    assert (match.refusal.code, [form.name for form in match.forms]) == ("at-its-best", ["native"])


def test_ort_cuda_raises_the_opset_only_for_a_gelu_that_the_runtime_does_not_fuse():
    assert only_match(chain(GELU), target="ort-cuda").refusal.code == "at-its-best"
    assert only_match(chain(GELU, 20), target="ort-cuda").refusal is None
    assert only_match(chain(TANH), target="ort-cuda").refusal is None


def test_swish_is_refused_if_the_installed_runtime_cannot_load_it(monkeypatch):
    monkeypatch.setattr(ort_cpu, "installed_runtime", lambda: (1, 23))
    assert "Upgrade that to 1.24" in only_match(chain(SILU)).reason


@pytest.mark.parametrize(
    "body", [RELU6, TANH, "e = Exp(x) p = Add(e, one) s = Log(p) t = Tanh(s) y = Mul(t, x)", SOFTMAX]
)
def test_float64_still_runs_and_keeps_its_digits(body):
    original = chain(body, kind="double", dtype=np.float64)
    assert_same(original, accepted(original, families="activations").model(), 1e-12)


def test_a_softmax_in_the_middle_raises_an_old_opset_that_would_take_the_later_axes_too():
    original = chain("e = Exp(x) s = ReduceSum<axes = [1]>(e) y = Div(e, s)", 11)
    result = accepted(original, families="activations").model()
    assert (ops(result), result.opset_import[0].version) == (["Softmax"], 13)
    assert_same(original, result)


def test_an_l2_norm_times_the_root_of_its_size_is_an_approximate_rms_norm():
    original = chain(L2, floor=1e-12, gamma=weight(4, 1))
    review = accepted(original, families="all")
    (match,) = (each for each in review if each.kind == "RMSNormalization")
    assert (match.status, match.forms[0].trust) == ("open", "approximate")
    review.accept(match)
    assert ops(review.model()) == ["Transpose", "RMSNormalization", "Transpose"]
    assert_same(original, review.model(), 2e-6)
    assert not run(review.model(), {"x": np.zeros((1, 4, 3), "f")})[0].any()
    assert "✓ The same" in match.lesson(match.form).pages()[-2].content
    assert "This fold is approximate" in last_page(match)
