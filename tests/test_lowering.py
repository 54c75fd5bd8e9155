"""Lowering the opset: every node means the same afterwards, or is named and nothing is written."""

import re
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import accepted, assert_same, folded, group_norm, model, ops, run, weight
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import normviz
from normviz.cli import main
from normviz.graph import adapters as raising
from normviz.graph.lowering import LOWEST
from normviz.graph.lowering.adapters import ADAPTERS


def lowered(source, opset):
    return folded(source, target="portable", max_opset=opset)


def opsets(proto):
    return {entry.version for owner in (proto, *proto.functions) for entry in owner.opset_import if not entry.domain}


@pytest.fixture(scope="module")
def node_tests():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    # The first is random. The second divides 0 by 0, on which onnx 1.19 and the runtime disagree at every opset.
    return [case for case in cases if "bernoulli" not in case.name and case.name != "test_l2normalization_axis_0"]


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def variants_of(case):
    """The model and its inputs: as they are, and with later vectors as constants, as exporters write them."""
    feeds = {
        value.name: _array(each) for value, each in zip(case.model.graph.input, case.data_sets[0][0], strict=False)
    }
    yield case.model, feeds
    proto, feeds = onnx.ModelProto.FromString(case.model.SerializeToString()), dict(feeds)
    for value in list(proto.graph.input)[1:]:
        if isinstance(array := feeds.get(value.name), np.ndarray) and array.ndim <= 1 and array.dtype.kind in "ifb":
            proto.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(value.name), value.name))
            proto.graph.input.remove(value)
    if proto != case.model:
        yield proto, feeds


def are_equal(expected, actual, case):
    if isinstance(expected, list | tuple):
        return len(expected) == len(actual) and all(map(are_equal, expected, actual, [case] * len(actual)))
    expected, actual = np.asarray(_array(expected)), np.asarray(actual)
    if expected.shape != actual.shape or expected.dtype.kind in "OUS":
        return np.array_equal(expected, actual)
    least = 2e-3 if expected.dtype.itemsize <= 2 else 1e-6
    return np.allclose(actual.astype(float), expected.astype(float), max(case.rtol, least), max(case.atol, least), True)


def outputs_or_none(evaluate, proto, feeds):
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return evaluate(proto, feeds)
    return None


def by_reference(proto, feeds):
    return ReferenceEvaluator(proto).run(None, feeds)


def outcome_of(case, original, feeds, opset):
    """ONNX Runtime decides where it can. onnx's evaluator does not tell the versions of most ops apart."""
    try:
        result = lowered(original, opset)
    except normviz.NormvizError as error:
        return "refused" if f"cannot be lowered to opset {opset}" in str(error) else "wrong"
    onnx.checker.check_model(result)
    assert opsets(result) == {opset}
    expected = case.data_sets[0][1]
    for evaluate in (run, by_reference):
        actual = outputs_or_none(evaluate, result, feeds)
        if actual is not None and are_equal(expected, actual, case):
            return "equal"
        before = outputs_or_none(evaluate, original, feeds)
        is_at_fault_itself = before is not None and not are_equal(expected, before, case)
        if is_at_fault_itself and actual is not None and are_equal(before, actual, case):
            return "equal"
        if not is_at_fault_itself and (actual is not None or before is not None):
            return "wrong"
    return "unchecked"


@pytest.mark.parametrize("opset", [17, 13, LOWEST])
def test_onnxs_node_tests_give_equal_outputs_or_a_refusal(node_tests, opset):
    outcomes = [
        (case.name, outcome_of(case, proto, feeds, opset))
        for case in node_tests
        if max(opsets(case.model), default=0) > opset
        for proto, feeds in variants_of(case)
    ]
    counts = Counter(outcome for _, outcome in outcomes)
    print(f"to opset {opset}: {dict(counts)}")
    assert [name for name, outcome in outcomes if outcome == "wrong"] == []
    # Refusing all would be no wrong result either.
    assert counts["equal"] > counts["refused"] + 20 * counts["unchecked"]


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


@pytest.mark.parametrize("order", ["[0, 1, 2, 3]", "[0, 2, 1, 3]", "[2, 1, 0, 3]"])
def test_a_reshape_of_an_empty_cache(order):
    body = f"s = Shape(x) o = Constant<value_ints = {order}>() t = Gather(s, o) y = Reshape<allowzero = 1>(x, t)"
    original = model("(float[N, 2, past, 4] x) => (float[?, ?, ?, ?] y)", body)
    for past in (0, 5):
        feeds = {"x": np.arange(24 * past, dtype=np.float32).reshape(3, 2, past, 4)}
        np.testing.assert_array_equal(run(lowered(original, 13), feeds)[0], run(original, feeds)[0], strict=True)


def test_a_chain_is_still_proved_once_its_reshapes_are_lowered():
    original = group_norm(("Reshape(normed", "Reshape<allowzero = 1>(normed"))
    assert "Where" in ops(result := lowered(original, 13))
    assert ops(folded(result)) == ["GroupNormalization"]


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
