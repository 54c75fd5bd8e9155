"""The copies of a model that are measured in its place compute what they claim."""

import numpy as np
import onnx
import pytest
from graphs import DATA, in_float16, model, random_feeds, run, weight

from normviz.files.source import open_model
from normviz.measure.running.run import Run
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import AS_DECLARED, CONVERTED, FLOAT32, FLOAT64, TRUE_ROUNDING
from normviz.measure.running.variants.variant import Variant
from normviz.measure.running.variants.watched import Watched

X = np.random.default_rng(0).normal(0, 200, (3, 64)).astype(np.float16)
SQUARE = "s = Mul(x, x) t = Add(s, x) y = Sub(t, s)"
NESTINGS = {
    "main": (SQUARE, ""),
    "function": ("y = local.f(x)", f'<domain: "local", opset_import: ["": 17]> f (x) => (y) {{ {SQUARE} }}'),
    "if": (
        f"z = If<then_branch = a () => (float16 y) {{ {SQUARE} }}, "
        "else_branch = b () => (float16 w) { w = Neg(x) }>(on)"
        " y2 = Identity(z)",
        "",
    ),
}
RUNNABLE = [path for path in sorted(DATA.glob("*.onnx")) if "aten" not in path.name and "bert" not in path.name]


def subject(proto):
    return Subject(open_model(proto))


@pytest.mark.parametrize("nesting", NESTINGS)
def test_true_rounding_is_that_of_numpy(nesting):
    body, functions = NESTINGS[nesting]
    output = "y2" if nesting == "if" else "y"
    proto = model(f"(float16[3, 64] x, bool on) => (float16[3, 64] {output})", body, functions=functions)
    with np.errstate(all="ignore"):
        expected = (X * X + X) - X * X
    feeds = {"x": X, "on": np.array(True)}
    assert np.isnan(expected).any()
    np.testing.assert_array_equal(run(Variant(subject(proto), Run(TRUE_ROUNDING)).whole(), feeds)[0], expected)
    np.testing.assert_allclose(run(Variant(subject(proto), Run(FLOAT32)).whole(), feeds)[0], X, atol=0.1)


def test_a_conversion_clamps_constants_and_rounds_the_rest():
    proto = model("(float[3, 64] x) => (float[3, 64] y)", "a = Mul(x, k) y = Max(a, low)", k=1000.1, low=-1e9)
    with np.errstate(all="ignore"):
        expected = np.maximum(X * np.float16(1000.1), -65504)
    np.testing.assert_array_equal(
        run(Variant(subject(proto), Run(CONVERTED)).whole(), {"x": X.astype("f")})[0], expected
    )


def test_indices_keep_the_rounding_that_their_constants_were_made_for():
    body = "f = Cast<to = 10>(x) a = Log(f) b = Div(a, log16) c = Mul(b, eight) y = Cast<to = 7>(c)"
    proto = in_float16(model("(int64[1] x) => (int64[1] y)", body, log16=np.log(16).item(), eight=8.0))
    for arithmetic in (TRUE_ROUNDING, FLOAT32, FLOAT64):
        assert run(Variant(subject(proto), Run(arithmetic)).whole(), {"x": np.array([2])})[0] == 2


@pytest.mark.parametrize("path", RUNNABLE, ids=lambda path: path.stem)
def test_every_variant_of_an_export_gives_its_outputs(path):
    proto = onnx.load(path)
    feeds = random_feeds(proto, 4)
    (expected, *_), is_coarse = run(proto, feeds), "fp16" in path.name or "qdq" in path.name
    variants = [Variant(subject(proto), Run(each)) for each in (AS_DECLARED, FLOAT32, FLOAT64)]
    for variant in (*variants, Watched(subject(proto), Run(FLOAT32))):
        actual = run(variant.whole(), feeds)[0]
        np.testing.assert_allclose(actual, expected, atol=(5e-2 if is_coarse else 1e-5) * abs(expected).max())


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("InstanceNormalization<epsilon = 0.1>(x, w, b)", 7),
        ("GroupNormalization<num_groups = 2, epsilon = 0.1>(x, w, b)", 21),
        ("LayerNormalization<axis = -1, epsilon = 0.1>(x, w, b)", 17),
        ("RMSNormalization<axis = 3, epsilon = 0.1>(x, w)", 23),
        ("MeanVarianceNormalization<axes = [1, 3]>(x)", 13),
        ("LRN<size = 3, alpha = 0.5, bias = 2.0>(x)", 13),
    ],
)
def test_the_definition_of_a_norm_is_what_the_runtime_computes(node, opset):
    proto = model(
        "(float[2, 4, 3, 4] x) => (float[2, 4, 3, 4] y)", f"y = {node}", opset, ir=10, w=weight(4), b=-weight(4)
    )
    feeds = random_feeds(proto, 1, offset=1)
    (actual,) = run(Variant(subject(proto), Run(FLOAT64)).whole(), feeds)
    assert actual.dtype == np.float64
    np.testing.assert_allclose(actual, run(proto, feeds)[0], atol=1e-5)


@pytest.mark.parametrize("opset", [11, 17, 21])
@pytest.mark.parametrize(("steps", "peak"), [(0, None), (3, 16)])
def test_ranges_come_out_of_a_branch_in_a_loop(opset, steps, peak):
    body = """y = Loop<body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
        on = Identity(go)
        w = If<then_branch = t () => (float[2] twice) { twice = Add(v, v) },
               else_branch = e () => (float[2] never) { never = Neg(v) }>(go)
    }>(steps, start, x)"""
    proto = model("(float[2] x, int64 steps, bool start) => (float[2] y)", body, opset, ir=10)
    watched = Watched(subject(proto), Run(FLOAT32))
    feeds = {"x": np.float32([-1, 2]), "steps": np.array(steps), "start": np.array(True)}
    ranges = {
        name: (each.low, each.high) for (_, name), each in watched.ranges(run(watched.whole(), feeds)[1:]).items()
    }
    assert ranges.get("twice") == (peak and (-peak / 2, peak))
    assert (ranges["x"], "never" in ranges) == ((-1, 2), False)
