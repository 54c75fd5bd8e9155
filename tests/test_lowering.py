"""Lowering the opset: every node means the same afterwards, or is named and nothing is written."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import accepted, assert_same, folded, group_norm, lowered, model, ops, opsets, run, weight

import normviz
from normviz.cli import main
from normviz.graph.passes.lowering import LOWEST
from normviz.graph.passes.lowering.adapters import ADAPTERS
from normviz.graph.passes.raising import adapters as raising


def test_every_change_of_meaning_has_its_way_back():
    changed = {key for key in raising.ADAPTERS if key[1] > LOWEST and not key[0].endswith("Normalization")}
    assert changed <= ADAPTERS.keys()


CONSTANTS = {"one": [1], "last": [-1], "pads": [1, 2], "twice": np.float32([2]), "zero": 0, "nothing": np.zeros(0, int)}


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ("a, y = Split<num_outputs = 2, axis = 1>(x)", 3),
        ("s = Shape<start = -2>(x) t = Cast<to = 1>(s) y = Mul(t, t)", 1),
        ("s = Shape<end = 1>(x) t = Concat<axis = 0>(s, last) y = Reshape<allowzero = 1>(x, t)", 2),
        ("y = Pad(x, pads, , last)", 3),
        ("y = Resize<axes = [2]>(x, , twice)", 3),
        ("y = ReduceMean<noop_with_empty_axes = 1>(x, nothing)", 3),
        ("y = ReduceL2<keepdims = 0>(x, one)", 2),
        ("y = Trilu<upper = 0>(x)", 3),
        ("p = Greater(x, twice) q = Trilu(p) r = ReduceMax(q, one) y = CastLike(r, x)", 3),
        ("y = Softmax<axis = 1>(x)", 3),
        ("i = Cast<to = 7>(x) m = Max(i, zero, last) c = Clip(m, , zero) n = Min(c, one) y = Cast<to = 1>(n)", 3),
        ("d = Cast<to = 11>(x) b = Cast<to = 11>(zero) c = Clip(d, b) p = Pow(c, one) y = Cast<to = 1>(p)", 3),
        ('g = Gelu<approximate = "tanh">(x) h = HardSwish(g) y = Mish(h)', 3),
    ],
)
@pytest.mark.parametrize("opset", [13, LOWEST])
def test_with_dynamic_sizes(body, rank, opset):
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", body)}
    original = model(f"(float[N, 4, T] x) => (float[{', '.join('?' * rank)}] y)", body, 20, ir=9, **used)
    assert_same(original, lowered(original, opset), sizes=(4, 5))


def test_an_uneven_split_of_a_dynamic_axis():
    original = model("(float[T] x) => (float[?] a, float[?] b, float[?] y)", "a, b, y = Split<num_outputs = 3>(x)", 18)
    assert_same(original, lowered(original, 13), sizes=(5, 6, 7))


def test_a_reshape_that_values_may_leave_empty():
    body = "i = NonZero(x) s = Shape(i) t = Gather(s, swap) y = Reshape<allowzero = 1>(i, t)"
    result = lowered(model("(float[N, 3] x) => (int64[?, ?] y)", body, swap=[1, 0]), 13)
    assert run(result, {"x": np.zeros((2, 3), np.float32)})[0].shape == (0, 2)


def test_a_chain_is_still_proved_once_its_reshapes_are_lowered():
    edits = ("Reshape(normed", "Reshape<allowzero = 1>(normed"), ("(x, split)", "(c, split)"), ("Shape(x)", "Shape(c)")
    original = group_norm(*edits, ("split =", "c = Conv(x, k) split ="), k=weight(8, 8, 1, 1))
    assert ops(result := lowered(original, 13)) == ops(original)
    assert ops(folded(result)) == ["Conv", "GroupNormalization"]


def test_a_function_that_nothing_calls_is_named_as_the_obstacle():
    original = model("(float[N, 8] x, bool c) => (float[N, 8] y)", NESTED, 20, ir=10, functions=FUNCTIONS, w=weight(8))
    with pytest.raises(normviz.NormvizError, match="a function that nothing calls"):
        lowered(original, 13)


NESTED = """
    y = If(c) <then_branch = a () => (float[N, 8] p) { p = local.Norm<epsilon = 0.5>(x, w) },
        else_branch = b () => (float[N, 8] q) { r = local.Norm(x, w) q = Gelu(r) }>
"""
FUNCTIONS = """
    <domain: "local", opset_import: ["": 20]> Norm <epsilon: float = 0.25> (x, w) => (y) {
        n = LayerNormalization<epsilon: float = @epsilon>(x, w)
        axes = Constant<value_ints = [1]>()
        m = ReduceMax(n, axes)
        y = Sub(n, m)
    }
    <domain: "local", opset_import: ["": 20]> Unused (x) => (y) { y = Gelu(x) }
"""


def test_nested_graphs_and_functions_come_down_with_the_ir_version():
    options = {"ir": 10, "functions": FUNCTIONS.replace("y = Gelu(x)", "y = ReduceMax(x)"), "w": weight(8)}
    original = model("(float[N, 8] x, bool c) => (float[N, 8] y)", NESTED, 20, **options)
    result = lowered(original, 13)
    assert (opsets(result), result.ir_version) == ({13}, 8)
    assert not any(function.attribute_proto for function in result.functions)
    assert "Unused" in [function.name for function in result.functions]
    assert_same(original, result, sizes=(1, 2))


def test_overloads_get_names_of_their_own():
    functions = "".join(
        f'<domain: "local", overload: "{op}", opset_import: ["": 21]> F (x) => (y) {{ y = {op}(x) }}'
        for op in ("Abs", "Neg")
    )
    body = "a = local.F:Abs(x) y = local.F:Neg(a)"
    original = model("(float[N] x) => (float[N] y)", body, 21, ir=10, functions=functions)
    result = lowered(original, 13)
    assert (result.ir_version, ops(result)) == (8, ["F_Abs", "F_Neg"])
    assert run(result, {"x": np.float32([-2, 3])})[0].tolist() == [-2, -3]


@pytest.mark.parametrize(
    ("present", "limit", "opset", "ir"), [(20, 13, 13, 7), (20, 17, 17, 8), (13, 17, 13, 7), (13, None, 13, 7)]
)
def test_the_ir_version_follows_the_opset_and_unused_imports_go(present, limit, opset, ir):
    result = lowered(model("(float[N] x) => (float[N] y)", "y = Relu(x)", present, ir=10), limit)
    assert ([(entry.domain, entry.version) for entry in result.opset_import], result.ir_version) == ([("", opset)], ir)


def test_a_node_that_cannot_be_lowered_is_named_and_nothing_is_written(capsys):
    body = 'a = Pad<mode = "wrap">(x, pads) b = Pad<mode = "wrap">(a, pads) y = ReduceMax(b, axes)'
    onnx.save(model("(float[N] x, int64[1] axes) => (float[?] y)", body, 20, pads=[1, 1]), "model.onnx")
    flags = ["--target", "portable", "--max-opset", "13"]
    assert main(["fold", "model.onnx", "-o", "out.onnx", *flags]) == 2
    said = capsys.readouterr().err
    assert "Pad 'a' and 1 more like it cannot be lowered to opset 13: opset 13 does not have its mode 'wrap'" in said
    assert "ReduceMax 'y' cannot be lowered to opset 13: its axes input is computed" in said
    assert not Path("out.onnx").exists()
    assert main(["scan", "model.onnx", *flags]) == 0
    assert "Pad 'a'" in capsys.readouterr().out


def test_lowering_has_a_floor():
    with pytest.raises(normviz.NormvizError, match="as far as 11, not to 9"):
        accepted(model("(float[N] x) => (float[N] y)", "y = Relu(x)"), target="portable", max_opset=9)
