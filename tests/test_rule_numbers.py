"""Which constants the numbers of a rule match, and which types they are written in."""

import ml_dtypes
import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from graphs import assert_same, model, run
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import normviz
from normviz.families.rules.types import MICROSOFT_FLOATS

TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "bfloat16": ml_dtypes.bfloat16}
ROOT = (2 / np.pi) ** 0.5


def matches(proto, before, after="y = Identity(x)", **options):
    review = normviz.load(proto, rules=[normviz.Rule("mine", before, after, **options)])
    return [match for match in review if match.kind == "mine"]


def applied(proto, before, after):
    review = normviz.load(proto, rules=[normviz.Rule("mine", before, after)])
    review.accept("y:mine")
    return review.model()


def times(kind, value):
    return model(f"({kind}[16] x) => ({kind}[16] y)", "y = Mul(x, c)", c=np.array(value, TYPES[kind]))


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    ("typed", "value"),
    [
        *[(typed, float(typed)) for typed in ("1", "0.1", "0.044715", "1e-12", "0.999999", "1.702", "-1e999")],
        *[(typed, 2**0.5) for typed in ("1.4142", "1.41421", "1.4142135", "1.4142135623730951")],
        *[(typed, ROOT) for typed in ("0.79788", "0.797884", "0.797885", "0.7978845608")],
        ("-0.7071", -(0.5**0.5)),
    ],
)
def test_a_number_matches_what_it_rounds_to_and_what_it_is_cut_short_from(kind, typed, value):
    (match,) = matches(times(kind, value), f"y = Mul(x, {typed})")
    assert match.foldable


@pytest.mark.parametrize(
    ("kind", "typed", "value", "words"),
    [
        ("float", "1", 1 - 1e-6, "has 0.999999, where the rule has 1."),
        ("float", "1", 1 - 2**-24, "has 0.99999994, where the rule has 1."),
        ("float", "1.000000", 1 + 2**-23, "has 1.0000001, where the rule has 1."),
        ("float", "0.999999", 1, "has 1, where the rule has 0.999999."),
        ("float", "0.99999", 0.999994, "has 0.999994"),
        ("float", "1.00001", 1.000015, "has 1.000015"),
        ("float", "0.5", 0.500001, "has 0.500001"),
        ("float", "0.03125", 0.0312501, "has 0.0312501"),
        ("float", "65504", 65504.5, "has 65504.5"),
        ("float", "1e-5", 1.000005e-5, "has 1.000005e-05"),
        ("float", "0.7978845608", 0.79788, "has 0.79788, where the rule has 0.7978845608."),
        ("float", "1", [1] * 15 + [1 - 1e-6], "has 0.999999 at [15], where the rule has 1."),
        ("float", "1e999", 3e38, "has 3e+38, where the rule has inf."),
        ("float16", "1", 1 - 2**-11, "has 0.9995, where the rule has 1."),
        ("bfloat16", "1", 1 - 2**-8, "has 0.996"),
        ("double", "1", 1 - 1e-12, "has 0.999999999999, where the rule has 1."),
    ],
)
def test_any_other_constant_is_a_near_miss_that_names_it(kind, typed, value, words):
    (match,) = matches(times(kind, value), f"y = Mul(x, {typed})")
    assert match.code == "near-miss"
    assert words in match.reason


@pytest.mark.parametrize(
    ("before", "first", "second", "is_match"),
    [
        ("a = Elu<alpha = 1.4142>(x)  y = Elu(a)", 1.4142135, 1.0, True),
        ("a = Elu<alpha = 1.0>(x)  y = Elu(a)", 0.999999, 1.0, False),
        ("a = Elu(x)  y = Elu(a)", 1.0, 0.999999, False),
        ("a = Elu<alpha: float = @a>(x)  y = Elu<alpha: float = @a>(a)", 1.4142, 1.4142, True),
        ("a = Elu<alpha: float = @a>(x)  y = Elu<alpha: float = @a>(a)", 1.4142, 1.41421, False),
    ],
)
def test_the_numbers_of_attributes_are_held_to_the_same(before, first, second, is_match):
    proto = model("(float[4] x) => (float[4] y)", f"a = Elu<alpha = {first}>(x) y = Elu<alpha = {second}>(a)")
    assert [match.foldable for match in matches(proto, before)] == [is_match]


def test_numbers_that_are_slightly_off_do_not_renumber_the_matches_after_them():
    chain = "a{0} = Add({1}, {2}) b{0} = Mul(a{0}, {2}) {3} = Min(b{0}, {2}) "
    body = chain.format(0, "x", "near", "m") + chain.format(1, "m", "one", "y")
    proto = model("(float[4] x) => (float[4] y)", body, near=1 - 1e-6, one=1.0)
    for node in proto.graph.node:
        node.name = f"/block/{node.op_type}_{node.name}"
    found = matches(proto, "a = Add(x, 1)  b = Mul(a, 1)  y = Min(b, 1)")
    assert [(match.id, match.foldable) for match in found] == [("block:mine", False), ("block:mine#2", True)]


@pytest.mark.parametrize("kind", ["float", "float16", "double", "int32", "int64"])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Where(m, 0, x)",
        "y = Where(m, 1, 2)",
        "w = Where(m, 1, 2)  y = Mul(w, x)",
        "c = Cast<to = 11>(x)  g = Greater(c, 0.1)  y = Where(g, x, 3)",
        "s = Shape(x)  t = Mul(s, 1)  e = Expand(2, t)  y = Add(x, e)",
        "r = Range(3, -1, -1)  y = Gather(x, r)",
        "i = ArgMax(z)  j = Sub(i, 1)  g = Gather(x, j)  y = Add(x, g)",
        "b = Xor(m, 1)  y = Where(b, x, 0)",
        "s = Shape(x)  o = ConstantOfShape<value = int64[1] {1}>(s)  e = Equal(o, 1)  y = Where(e, x, 0)",
        "q = QuantizeLinear(z, 0.5, 3)  d = DequantizeLinear(q, 0.5, 3)  g = Less(d, 0)  y = Where(g, x, 1)",
        "two = Constant<value_float = 2.0>()  g = Less(z, two)  y = Where(g, x, two)",
    ],
)
def test_a_bare_number_has_the_type_that_its_place_asks_for(kind, nodes):
    proto = model(
        f"(bool[4] m, {kind}[4] x, float[4] z) => ({kind}[4] y)",
        before := "g = Less(z, z) n = Or(m, g) y = Where(n, x, x)",
    )
    onnx.checker.check_model(applied(proto, before, nodes), full_check=True)


def test_a_where_whose_condition_comes_first_gives_the_same_values():
    proto = model("(float[4] x) => (float[4] y)", "m = IsNaN(x) n = Not(m) y = Where(n, x, c)", c=1.0)
    assert_same(proto, applied(proto, "n = Not(m)  y = Where(n, x, 1)", "y = Where(m, 1, x)"))


@pytest.mark.parametrize("after", ["y = Mul(x, 0.1)", "c = Constant<value_float = 0.1>()  y = Mul(x, c)"])
def test_a_number_keeps_its_digits_in_float64(after):
    result = applied(times("double", 0.1), "y = Mul(x, 0.1)", after)
    assert run(result, {"x": np.ones(16)})[0][0] == 0.1


def test_a_number_takes_a_type_that_only_the_matched_constants_tell():
    body = "g = acme.First(x) m = Mul(g, c) y = acme.Last(m)"
    proto = model("(float[4] x) => (float[4] y)", body, c=np.array(2, np.float16))
    review = normviz.load(proto, rules=[normviz.Rule("mine", "y = Mul(x, 2)", "y = Div(x, 0.5)")])
    review.accept("m:mine")
    assert [tensor.data_type for tensor in review.model().graph.initializer] == [onnx.TensorProto.FLOAT16]
    proto = model("(float[4] x) => (float[4] y)", body.replace("g, c", "g, g"))
    (match,) = matches(proto, "y = Mul(x, x)", "s = Mul(x, x)  y = Add(s, 0)")
    assert "whose type is not known" in match.reason


@pytest.mark.parametrize(("after", "number"), [("y = Div(x, 1e6)", "1000000"), ("y = Add(x, 1e-12)", "1e-12")])
def test_a_number_is_not_rounded_to_zero_or_infinity(after, number):
    (match,) = matches(times("float16", 1e-6), "y = Mul(x, 1e-6)", after)
    assert match.code == "invalid"
    assert f"the number {number}, which float16 cannot hold" in match.reason
    assert matches(times("float16", 1e-12), "y = Mul(x, 1e-12)", "y = Mul(1e-12, x)")[0].foldable


@pytest.mark.parametrize("op", ["com.microsoft.QuickGelu", "Elu"])
def test_a_whole_number_is_a_float_in_an_attribute_that_holds_floats(op):
    proto = model("(float[4] x) => (float[4] y)", before := f"y = {op}<alpha = 2.0>(x)")
    assert_same(proto, applied(proto, before, f"y = {op}<alpha = 2>(x)"))


def test_the_attributes_that_are_taken_for_floats_are_floats_in_onnx_runtime():
    schemas = [schema for schema in get_all_operator_schema() if schema.domain == "com.microsoft"]
    kinds = {
        each.type.name for schema in schemas for name, each in schema.attributes.items() if name in MICROSOFT_FLOATS
    }
    assert kinds == {"FLOAT", "FLOATS"}


def test_the_default_of_an_input_is_no_constant_to_a_function():
    proto = model("(float[4] x, float[4] w) => (float[4] y)", "y = Mul(x, w)", w=[2.0] * 4)
    (match,) = matches(proto, "y = Mul(x, w)", where=lambda w: isinstance(w, gs.Constant))
    assert not match.foldable


def test_two_sizes_that_are_not_known_are_not_equal_to_a_function():
    body = "a = Compress<axis = 0>(x, m) b = Compress<axis = 0>(x, n) y = Sub(a, b)"
    proto = model("(float[4] x, bool[4] m, bool[4] n) => (float[K] y)", body)
    (match,) = matches(proto, "y = Sub(x, z)", where=lambda x, z: x.shape == z.shape)
    assert not match.foldable


@pytest.mark.parametrize(
    ("before", "body", "weights"),
    [
        ("g = Gather<axis = 1>(x, 0)  y = Neg(g)", "g = Gather<axis = 1>(x, i) y = Neg(g)", {"i": [0, 0, 0]}),
        ("g = ReduceSum<axes: ints = @a>(x)  y = Neg(g)", "g = ReduceSum(x, k) y = Neg(g)", {}),
        (
            "g = OneHot<axis = -1>(x, 3, [0, 1])  y = Neg(g)",
            "g = OneHot<axis = 1>(x, d, v) y = Neg(g)",
            {"d": 3, "v": [0.0, 1.0]},
        ),
        (
            "g = BatchNormalization(x, s, s, s, s)  y = Neg(g)",
            "g, a, b, c, d = BatchNormalization(x, s, s, s, s) y = Neg(g)",
            {"s": [1.0] * 3},
        ),
    ],
    ids=["indices", "computed axes", "axis of the result", "training"],
)
def test_a_node_that_only_looks_like_the_patterns_is_a_near_miss(before, body, weights):
    proto = model("(float[3, 3] x, int64[1] k) => (float y)", body, 13, **weights)
    assert [match.code for match in matches(proto, before)] == ["near-miss"]
