"""Look-alikes: each is listed with its code, the node at fault and a telling reason, and is left as it was."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from graphs import DATA, assert_same, clamp, folded, group_norm, layer_norm, lrn, model, ops, rms_norm, weight

import normviz
from normviz.recognize.finding import Code

VENDOR_OP = ("split =", "z = local.Plugin(x) split ="), ("(x, split)", "(z, split)"), ("Shape(x)", "Shape(z)")
LONG_SLICE = ("split =", "z = Slice(x, zero, end) split ="), ("(x, split)", "(z, split)")
MIN_FIRST = ("Max(x, low)", "Min(x, high)"), ("Min(raised, high)", "Max(raised, low)")
ROI_ALIGN = "y = Mul(core, gamma)", "z = Mul(core, gamma) y = RoiAlign(z, boxes, batch)"


def l2(floor):
    body = "norm = ReduceL2<axes = [1]>(x) kept = Max(norm, floor) y = Div(x, kept)"
    return model("(float[2, 4, 3] x) => (float[2, 4, 3] y)", body, floor=floor)


# (code, node at fault, words of the reason, model, options)
CASES = [
    ("unknown-shape", "z", "shapes={'z'", group_norm(*VENDOR_OP), {}),
    ("unknown-shape", "rows", "number of channels", group_norm(shape="N, C, H, W"), {}),
    (
        "unknown-shape",
        "core",
        "nothing proves",
        group_norm(("Shape(x)", "Shape(z)"), inputs=", float[N, 8, H, W] z"),
        {},
    ),
    ("not-constant", "deviation", "'eps' is computed", layer_norm(inputs=", float eps"), {}),
    ("not-constant", "squares", "override", layer_norm(inputs=", float two", two=2.0), {}),
    ("not-constant", "raised", "NaN bound", clamp(inputs=", float low"), {}),
    ("batch-pooled", "rows", "shapes={'x': [1, 8, 4, 4]}", group_norm(("[0, 4", "[1, 4"), shape="N, 8, 4, 4"), {}),
    ("batch-pooled", "deviation", "axes [0, 2]", layer_norm(("[-1]", "[0, 2]")), {}),
    ("layout", "rows", "4 groups do not divide 6", group_norm(shape="2, 6, 4, 4", gamma=1.0, beta=0.0), {}),
    (
        "layout",
        "normed",
        "2 of the 4 indices of axis 2 and all of axis 3",
        group_norm(shape="N, 2, 4, 6", gamma=1.0, beta=0.0),
        {},
    ),
    (
        "layout",
        "core",
        "have changed places",
        group_norm(
            ("core = Reshape(normed", "turned = Transpose<perm = [0, 2, 1]>(normed) core = Reshape(turned"),
            shape="2, 4, 4",
            gamma=1.0,
            beta=0.0,
        ),
        {},
    ),
    (
        "layout",
        "core",
        "[2, 8, 3, 5]",
        group_norm(("Shape(x)", "Constant<value_ints = [2, 8, 3, 5]>()"), shape="2, 8, 5, 3"),
        {},
    ),
    (
        "broadcast",
        "core",
        "different axes",
        layer_norm(("[-1]>(squares)", "[-1], keepdims = 0>(squares)"), shape="8, 8, 8"),
        {},
    ),
    ("broadcast", "raised", "from 2 to 3", clamp(low=[[[0.0]]], rank=3), {}),
    ("axes-differ", "core", "different axes", layer_norm(("[-1]>(x)", "[1]>(x)"), ("Pow(centred", "Pow(x")), {}),
    ("statistic", "variance", "power 4", layer_norm(two=4.0), {}),
    ("numerator", "core", "without taking off its mean", layer_norm(("Div(centred", "Div(x")), {}),
    (
        "numerator",
        "core",
        "another tensor",
        rms_norm(("Div(x", "Div(z"), inputs=", float[2, 8, 8] z", shape="2, 8, 8"),
        {},
    ),
    ("epsilon", "shifted", "several values", layer_norm(eps=weight(8)), {}),
    (
        "epsilon",
        "deviation",
        "under the root",
        layer_norm(("Add(variance, eps)", "Sqrt(variance)"), ("Sqrt(shifted)", "Add(shifted, eps)")),
        {},
    ),
    ("floor", "shifted", "above 1e-05", layer_norm(("Add(variance, eps)", "Max(variance, eps)")), {}),
    ("floor", "y", "above 0.5", l2(0.5), {}),
    (
        "precision",
        "half",
        "float32 values to float16",
        layer_norm(("core = Div(centred", "half = Cast<to = 10>(centred) back = Cast<to = 1>(half) core = Div(back")),
        {},
    ),
    ("foreign-op", "bent", "Tanh", layer_norm(("core = Div(centred", "bent = Tanh(centred) core = Div(bent")), {}),
    ("shared-tensor", "normed", "'normed'", group_norm(outputs=", float[?, ?, ?] normed"), {}),
    ("shared-tensor", "z", "Neg 'z'", clamp(("y =", "z = Neg(raised) y ="), outputs=", float[?, ?] z"), {}),
    ("window", "pooled", "2 before and 1 after", lrn(("[3, 1, 1], pads = [1", "[4, 1, 1], pads = [2")), {}),
    ("window", "pooled", "leaves its padding out", lrn(("pad = 1", "pad = 0")), {}),
    ("bounds", "y", "crossed", clamp(*MIN_FIRST, low=1.0, high=-1.0), {}),
    ("bounds", "y", "NaN", clamp(high=float("nan")), {}),
    ("bounds", "raised", "[4]", clamp(low=weight(4)), {}),
    ("runtime", "pooled", "odd sizes", lrn(("[3, 1, 1], pads = [1, 0, 0, 1", "[4, 1, 1], pads = [1, 0, 0, 2")), {}),
    (
        "runtime",
        "z",
        "follows a Relu",
        clamp(("raised = Max(x", "z = Relu(x) raised = Max(z"), kind="double", dtype=np.float64),
        {},
    ),
    ("runtime", "y", "RoiAlign", rms_norm(ROI_ALIGN, shape="1, 8, 8, 8", boxes=[[0.0, 0, 5, 5]], batch=[0]), {}),
    (
        "runtime",
        "z",
        "may leave 'z' empty",
        group_norm(
            *(("(x", "(z"), ("split =", "z = Compress<axis = 0>(x, keep) split ="), ("4, -1", "4, 8")),
            shape="N, 8, 2, 2",
            inputs=", bool[N] keep",
        ),
        {},
    ),
    (
        "runtime",
        "z",
        "Put the larger operand first",
        layer_norm(("(x", "(z"), ("mean =", 'z = Einsum<equation = "abc,abc->abc">(w, x) mean ='), w=weight(1, 1, 8)),
        {},
    ),
    ("runtime", "pooled", "running sum", lrn(k=1e-6), {}),
    ("slower", "raised", "float16", clamp(kind="float16", dtype=np.float16), {"target": "ort-cpu"}),
    ("slower", "norm", "on any axis", l2(1e-12), {"target": "ort-cpu"}),
    ("broadcast", "normed", "needs 4 numbers in 'ones'", group_norm(ones=[1.0, 2.0]), {}),
    (
        "not-constant",
        "y",
        "not numbers",
        model("(float[2, 4] x) => (float[2, 4] y)", 'y = ATen<operator = "group_norm", num_groups = 2, eps = "a">(x)'),
        {},
    ),
    (
        "unknown-shape",
        "z",
        "ends at 1000000000 on an axis of any length",
        group_norm(*LONG_SLICE, zero=[0], end=[10**9]),
        {},
    ),
    (
        "unknown-shape",
        "z",
        "channels is not known since Slice 'z'",
        group_norm(
            ("split =", "z = Slice(x, one, end, one) split ="), *VENDOR_OP[1:], inputs=", int64[1] end", one=[1]
        ),
        {},
    ),
    ("epsilon", "deviation", "in float32, as 0", layer_norm(kind="double", dtype=np.float64, eps=1e-50), {}),
    ("epsilon", "deviation", "in float32, as inf", rms_norm(kind="double", dtype=np.float64, eps=1e50), {}),
    (
        "precision",
        "pooled",
        "alpha",
        lrn(("shifted = Add(scaled", "s = Mul(scaled, alpha) shifted = Add(s"), alpha=1e-30),
        {},
    ),
    (
        "precision",
        "b",
        "too large or too small",
        rms_norm(
            ("shifted = Add(variance", "a = Mul(variance, c) b = Mul(a, c) shifted = Add(b"),
            kind="double",
            dtype=np.float64,
            c=1e-200,
        ),
        {},
    ),
    (
        "statistic",
        "divisor",
        "neither a variance",
        lrn(("Add(scaled, k)", "Mul(scaled, scaled)"), alpha=-1.0, p=0.5),
        {},
    ),
    (
        "constant-input",
        "deviation",
        "no reason to raise the opset to 23",
        layer_norm(("(x", "(w"), ("y = Add(scaled, beta)", "y = MatMul(x, scaled)"), w=weight(8, 8)),
        {},
    ),
    ("max-opset", "normed", "Raise max_opset to 21", group_norm(), {"max_opset": 20}),
    ("opset-conversion", "normed", "Upgrade onnx", group_norm(opset=99), {}),
    (
        "quantized",
        "/1/Reshape_output_0_QuantizeLinear",
        "Fold first",
        onnx.load(DATA / "groupnorm_silu_ts17_qdq.onnx"),
        {},
    ),
]


@pytest.mark.parametrize(
    ("code", "fault", "words", "original", "options"), CASES, ids=[f"{c[0]}: {c[2]}" for c in CASES]
)
def test_refusal(code, fault, words, original, options):
    review = normviz.load(original, **options)
    match = review.matches[0]
    assert (match.code, match.fault, match.status, match.foldable) == (code, fault, "refused", False)
    assert words in match.reason
    assert "nv-node nv-fault" in match.svg()
    with pytest.raises(normviz.NormvizError, match="cannot be folded"):
        review.accept(match.id)
    review.accept_all()
    assert review.model() == original


def test_every_code_is_tested_and_documented():
    manual = (Path(__file__).parents[1] / "docs" / "folds.md").read_text(encoding="utf-8")
    documented = re.findall(r"^\| `([\w-]+)`", manual.split("## Refusals")[1].split("\n## ")[0], re.MULTILINE)
    elsewhere = {"overlap", "invalid", "at-its-best", "near-miss"}  # below, test_extending, test_portable, test_rules
    tested = {case[0] for case in CASES} | elsewhere
    assert tested == set(Code) == set(documented)


@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMean<axes = [1]>(x) d = Sub(x, m) q = Mul(d, d) v = ReduceMean<axes = [1]>(q) y = Sqrt(v)",
        "s = Sqrt(x) y = Div(x, s)",
        "d = Sub(x, z) e = ReduceL2<axes = [2]>(d) n = ReduceL2<axes = [2]>(x) y = Div(e, n)",
        "y = InstanceNormalization(x, w, w)",
        "y = LayerNormalization(x, w)",
        "a = Max(x, z) y = Min(a, x)",
        "q = Mul(x, x) y = AveragePool<kernel_shape = [3]>(q)",
        "s = Shape(x) r = Reshape(x, s) n = LayerNormalization(r, w) y = Reshape(n, s)",
    ],
)
def test_a_graph_without_a_chain_yields_no_noise(body):
    original = model("(float[2, 4, 4] x, float[2, 4, 4] z) => (float[?, ?, ?] y)", body, w=weight(4))
    assert normviz.load(original).matches == []


def test_shape_overrides_make_a_fold_and_are_written_into_the_model():
    original = group_norm(("[0, 4", "[1, 4"), shape="N, 8, 4, 4")
    result = folded(original, shapes={"x": [1, 8, 4, 4]})
    assert ops(result) == ["GroupNormalization"]
    assert result.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    assert_same(original, result, sizes=[1])


def test_a_shape_can_be_overridden_for_an_inner_tensor():
    review = normviz.fold(group_norm(*VENDOR_OP), "out.onnx", shapes={"z": ["N", 8, None, None]})
    assert "GroupNormalization" in ops(review.model())
    assert "your word for the shape of 'z'" in review.matches[0].caveats[-1]
    assert "inputs then declare" not in " ".join(review.matches[0].caveats)


@pytest.mark.parametrize(
    ("stored", "hint"), [(["N", 8, "H", "W"], "[None, 8, None, None]"), ([1, 8, 4, 4], "[1, 8, 4, 4]")]
)
def test_a_stored_shape_is_only_suggested(stored, hint):
    original = group_norm(*VENDOR_OP)
    original.graph.value_info.append(onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, stored))
    assert f"shapes={{'z': {hint}}}" in normviz.load(original).matches[0].reason


@pytest.mark.parametrize(
    "divisor",
    [
        "d = CastLike(z, divisor)",
        """d = If<then_branch = a () => (float[2, 8, 3, 3] p) { p = Identity(z) },
            else_branch = b () => (float[2, 8, 3, 3] q) { q = Identity(divisor) }>(yes)""",
    ],
)
def test_a_divisor_that_is_only_mentioned_makes_no_lrn(divisor):
    edit = "y = Div(x, divisor)", f"{divisor} y = Div(x, d)"
    assert normviz.load(lrn(edit, shape="2, 8, 3, 3", inputs=", float[2, 8, 3, 3] z", yes=True)).matches == []


@pytest.mark.parametrize(
    ("tail", "codes"), [("y = Max(z, low)", [None, "overlap"]), ("w = Max(z, low) y = Min(w, high)", [None, None])]
)
def test_an_overlapping_clip_is_listed_unless_others_cover_it(tail, codes):
    original = clamp(("y = Min(raised, high)", f"z = Min(raised, high) {tail}"))
    assert [match.code for match in normviz.load(original)] == codes
    assert_same(original, folded(original))


@pytest.mark.parametrize(
    "body",
    [
        "r = local.Rectify(x) raised = Max(r, low) y = Min(raised, high)",
        "r = Relu(x) y = local.Clamp(r, low, high)",
        "r = Relu(x) s = Transpose(r) t = Transpose(s) raised = Max(t, low) y = Min(raised, high)",
        """r = If<then_branch = a () => (double[4] p) { p = Relu(x) },
            else_branch = b () => (double[4] q) { q = Abs(x) }>(yes) raised = Max(r, low) y = Min(raised, high)""",
    ],
)
def test_a_relu_that_the_runtime_would_bring_next_to_a_float64_clip(body):
    head = '<domain: "local", opset_import: ["": 17]>'
    functions = (
        f"{head} Rectify (a) => (b) {{ b = Relu(a) }} {head} Clamp (a, l, h) => (b) {{ c = Max(a, l) b = Min(c, h) }}"
    )
    constants = {"low": 1.0, "high": 3.0, "yes": True}
    original = model("(double[4] x) => (double[4] y)", body, functions=functions, dtype=np.float64, **constants)
    assert "follows a Relu" in normviz.load(original).matches[0].reason


def test_bfloat16_folds_unless_only_the_chain_would_run_on_the_cpu():
    bfloat16 = {"kind": "bfloat16", "dtype": ml_dtypes.bfloat16}
    assert ops(folded(rms_norm(**bfloat16))) == ["RMSNormalization"]
    body = "rows = Reshape(x, split) normed = LayerNormalization(rows, w) s = Shape(x) y = Reshape(normed, s)"
    signature = "(bfloat16[2, 8, 3] x) => (bfloat16[2, 8, 3] y)"
    (match,) = normviz.load(model(signature, body, split=[0, 4, -1], w=np.ones(6, ml_dtypes.bfloat16)))
    assert match.code == "runtime"
    assert "no GroupNormalization in bfloat16" in match.reason


def test_a_lost_size_is_traced_to_the_input_that_would_fix_it():
    original = group_norm(*LONG_SLICE, zero=[0], end=[10**9], shape="N, 8, 2, 2", inputs=", float[M] other")
    assert "shapes={'x': [<size>, 8, 2, 2]}" in normviz.load(original).matches[0].reason
    assert normviz.load(original, shapes={"x": [2, 8, 2, 2]}).matches[0].foldable


def test_a_stored_shape_never_overrules_the_graph():
    original = group_norm(("split =", "z = Relu(x) split ="), *VENDOR_OP[1:], ("[0, 4", "[1, 4"), shape="N, 8, 4, 4")
    original.graph.value_info.append(onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, [1, 8, 4, 4]))
    assert normviz.load(original).matches[0].code == "batch-pooled"


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"w": [1]}, "no such tensor"),
        ({"x": [1, 9, 2, 2]}, "but it is"),
        ({"x": [1, 8]}, "but it is"),
        ({"x": 3}, "must list"),
    ],
)
def test_a_wrong_shape_override_is_an_error(shapes, words):
    with pytest.raises(normviz.NormvizError, match=words):
        normviz.load(group_norm(), shapes=shapes)
