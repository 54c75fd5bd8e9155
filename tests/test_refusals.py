"""Look-alikes: each is listed with its code, the node at fault and a telling reason, and is left as it was."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from graphs import assert_same, clamp, folded, group_norm, lrn, model, ops, rms_norm, weight
from refusal_cases import CASES, LONG_SLICE, VENDOR_OP

import normviz
from normviz.families.norms.codes import NormCode
from normviz.families.rules.finding import NEAR_MISS
from normviz.rewrite.refusal import Code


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
    assert tested == {*Code, *NormCode, NEAR_MISS} == set(documented)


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
