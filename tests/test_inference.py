"""Every size and value that inference claims is the one that ONNX Runtime computes."""

import numpy as np
import onnx
import pytest
from claims import all_tensors, false_claims
from graphs import DATA, assert_same, folded, group_norm, layer_norm, model, ops, random_feeds, unpadded, weight
from hypothesis import given
from hypothesis import strategies as st

import normviz
from normviz.files.source import open_model
from normviz.graph.inference import infer
from normviz.graph.sizes import bind, fresh, is_at_most, is_positive, product, sources, total

CONSTANTS = {"w": weight(4, 4, 3, 3), "shrink": [1.0, 1, 0.7, 1.4], "half": 0.5, "back": [-1]}
CONSTANTS |= {"zero": [0], "one": [1], "two": [2], "three": [3], "pads": [0, 0, 1, 0] * 2}
CONSTANTS |= {"low": [-100], "lowest": [-(2**63)], "highest": [2**63 - 1]}
DISPUTED = [
    'y = Resize(x, "", shrink)',
    'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2], output_padding = [1, 1]>(x, w)',
    'y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [2, 2], dilations = [2, 2]>(x)',
    "y, where = MaxPool<ceil_mode = 1, kernel_shape = [2, 2], strides = [5, 5], pads = [0, 0, 1, 1]>(x)",
    "y = Slice(x, low, lowest, two, back)",
    "y = Slice(x, back, highest, two, back)",
    "s = Shape(x) f = Cast<to = 1>(s) g = Mul(f, shrink) h = Mul(g, half) i = Cast<to = 7>(h) y = Cast<to = 1>(i)",
    'm = ReduceMax<axes = [1]>(x) y = Einsum<equation = "bchw,bchw->bwhc">(m, x)',
    'm = ReduceMax<axes = [0]>(x) y = Einsum<equation = "...hw,...hv">(m, x)',
]
EXPORTS = [
    *map(normviz.example, ["vae", "unet"]),
    *(
        DATA / f"{name}.onnx"
        for name in ["groupnorm_nhwc_dynamic_keras2_tf18", "lrn_3d_odd_ts11", "layernorm_keras2_tf15"]
    ),
]


def assert_claims_hold(proto, size=4):
    """Returns the inferred graph, in which every rank is known."""
    main = infer(open_model(proto))
    assert not list(false_claims(proto, all_tensors(proto, random_feeds(proto, size))))
    assert [name for name in main.producers if main.fact(name).rank is None] == []
    return main


@pytest.mark.parametrize("body", DISPUTED)
def test_ops_on_which_onnx_and_the_runtime_disagree(body):
    assert_claims_hold(model("(float[N, 4, 10, 5] x) => (float y)", body, **CONSTANTS))


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_real_exports(path):
    assert_claims_hold(onnx.load(path))


def test_a_repeated_layer_keeps_the_sizes_of_each_of_its_inputs():
    body = "a = ReduceMax<axes = [1]>(x) b = ReduceMax<axes = [1]>(z) c = Tile(x, r) d = Tile(x, r) y = Neg(a)"
    main = infer(open_model(model("(float[N, 4] x, float[N, 4] z, int64[2] r) => (float y)", body)))
    first = {name: main.fact(name).shape[0] for name in "xzabcd"}
    assert first["x"] == first["a"] != first["z"] == first["b"]
    assert first["c"] != first["d"]


HEIGHT = "h = Shape<start = 2, end = 3>(x)"
SUMS = {
    "y = Concat<axis = 2>(x, x)": "2·H",
    "y = Pad(x, pads)": "(H + 2)",
    "p = Pad(x, pads) y = Conv<pads = [0, 1, 0, 1]>(p, w)": "H",
    'p = Pad(x, pads) y = MaxPool<auto_pad = "VALID", kernel_shape = [2, 1]>(p)': "(H + 1)",
    "first = Slice(x, zero, one, two) longer = Concat<axis = 2>(first, x) y = Slice(longer, one, highest, two)": "H",
    f"{HEIGHT} p = Pad(x, pads) end = Add(h, one) y = Slice(p, one, end, two)": "H",
    "y = Slice(x, zero, back, two)": "(H − 1)",
    # With a height of 1, these bounds are clamped and this entry means "copy".
    "rest = Slice(x, two, highest, two) p = Pad(rest, pads) y = Neg(p)": "(? + 2)",
    "y = Slice(x, zero, three, two)": "?",
    "rest = Slice(x, two, highest, two) y = Slice(rest, back, highest, two)": "?",
    "rest = Slice(x, two, highest, two) both = Concat<axis = 2>(rest, x) y = Slice(both, zero, two, two)": "?",
    f"{HEIGHT} less = Sub(h, one) s = Concat<axis = 0>(zero, zero, less, back) p = Pad(x, pads) y = Reshape(p, s)": "?",
}


@pytest.mark.parametrize("body", SUMS)
def test_sizes_are_followed_through_sums(body):
    for size in (1, 2, 3):
        proto = model("(float[2, 4, H, 2] x) => (float y)", body, **CONSTANTS)
        tensors = all_tensors(proto, random_feeds(proto, size))
        assert tensors.get("rest", np.ones(1)).size == 0 or not list(false_claims(proto, tensors))
    assert str(infer(open_model(proto)).fact("y").shape[2]) == SUMS[body]


@pytest.mark.parametrize(("grown", "step"), [("Pad(x, pads)", "Add(h, two)"), ("Conv(x, kernel)", "Sub(h, two)")])
def test_a_chain_whose_shape_is_worked_out_with_sums_folds(grown, step):
    sizes = f"{HEIGHT} new = {step} front = Shape<end = 2>(x) last = Shape<start = 3>(x) shape = Concat<axis = 0>"
    edits = ("split =", f"z = {grown} split ="), ("(x, split)", "(z, split)")
    weights = {"pads": CONSTANTS["pads"], "two": [2], "kernel": weight(8, 8, 3, 1) - 1.25}
    original = group_norm(*edits, ("shape = Shape(x)", f"{sizes}(front, new, last)"), shape="N, 8, H, W", **weights)
    review = normviz.load(original)
    assert review.compare(review.matches[0], providers="cpu", speed=False).passed
    review.accept_all()
    assert_same(original, review.model(), sizes=[2, 3])
    assert unpadded(ops(review.model())) == [grown.split("(")[0], "GroupNormalization"]


@pytest.mark.parametrize(
    "shrunk", ["Conv(x, kernel)", "MaxPool<kernel_shape = [2, 2]>(x)", "Slice(x, ones2, ends, axes)"]
)
def test_a_group_norm_folds_behind_an_op_that_shrinks_two_dynamic_axes(shrunk):
    constants = {"kernel": weight(8, 8, 3, 3) - 1.25, "ones2": [1, 1], "ends": [2**62] * 2, "axes": [2, 3]}
    original = group_norm(("(x", "(z"), ("split =", f"z = {shrunk} split ="), **constants)
    assert unpadded(ops(folded(original)))[1:] == ["GroupNormalization"]
    assert_same(original, folded(original), 1e-3, sizes=[2, 3])


def test_a_chain_on_an_axis_that_needs_a_long_input_can_be_measured():
    edits = ("mean =", "z = MaxPool<kernel_shape = [400]>(x) mean ="), ("[-1]>(x)", "[-1]>(z)"), ("Sub(x", "Sub(z")
    review = normviz.load(layer_norm(*edits, shape="N, 8, T", gamma=weight(8, 1), beta=weight(8, 1)))
    assert review.compare(review.matches[0], providers="cpu", speed=False).passed


expressions = st.recursive(
    st.sampled_from("ab") | st.integers(1, 3), lambda inner: st.tuples(st.sampled_from("+-*"), inner, inner)
)


@given(expressions, st.integers(1, 5), st.integers(1, 5))
def test_the_arithmetic_of_sizes_agrees_with_that_of_numbers(expression, a, b):
    symbols = {"a": fresh("a", least=1), "b": fresh("b", least=1)}
    values = dict(zip(sources(symbols.values()), (a, b), strict=True))

    def evaluate(part):
        if not isinstance(part, tuple):
            return symbols.get(part, part), {"a": a, "b": b}.get(part, part)
        (m, i), (n, j) = map(evaluate, part[1:])
        number = {"+": i + j, "-": i - j, "*": i * j}[part[0]]
        size = None
        if m is not None and n is not None and (part[0] != "*" or all(map(is_positive, (m, n)))):
            size = total(m, n) if part[0] == "+" else total(m, less=n) if part[0] == "-" else product((m, n))
        if size is not None and set(sources([size])) <= values.keys():
            assert bind(size, values) == number
            assert number > 0 or not is_positive(size)
            assert number >= 2 or not is_at_most(2, size)
            return size, number
        return None, number

    evaluate(expression)


@pytest.mark.parametrize(("stored", "stays"), [(["a", 8, 8], True), ([1, 8, 8], False), ([8, 8], False)])
def test_a_stored_shape_that_the_graph_contradicts_is_not_saved_with_a_fold(stored, stays):
    original = layer_norm(("y = Add(scaled, beta)", "z = Add(scaled, beta) y = Tanh(z)"))
    original.graph.value_info.append(onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, stored))
    assert [value.type.tensor_type.HasField("shape") for value in folded(original).graph.value_info] == [stays]


def test_nor_is_a_stored_rank_that_depends_on_the_input():
    original = layer_norm(("y = Add(scaled, beta)", "y = Add(scaled, beta) z = Squeeze(y)"))
    original.graph.value_info.append(onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, [8, 8]))
    assert not folded(original).graph.value_info[0].type.tensor_type.HasField("shape")


def test_a_stored_shape_proves_nothing():
    edits = ("mean =", "z = Squeeze(x) mean ="), ("[-1]>(x)", "[1]>(z)"), ("[-1]", "[1]"), ("Sub(x", "Sub(z")
    original = layer_norm(*edits, shape="N, 8, 8")
    original.graph.value_info.append(onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, ["a", 8]))
    (match,) = normviz.load(original).matches
    assert (match.code, match.fault) == ("unknown-shape", "z")
    assert "names no axes" in match.reason
    assert "shapes={'x': [<size>, 8, 8]}" in match.reason


def shape_of_result(signature, body, **weights):
    main = infer(open_model(model(f"({signature}) => (float y)", body, **weights)))
    return main.fact("y").shape, [main.fact(name).shape for name in main.inputs]


def test_positions_are_as_many_as_the_tokens_and_so_are_the_rows_of_a_table_that_they_meet():
    count = "s = Shape(x) n = Gather(s, zero) "
    result, (x,) = shape_of_result("float[T] x", count + "y = Range(zero, n, one)", zero=0, one=1)
    assert result == x
    body = "s = Shape(x) rows = Slice(table, start, s) y = Add(x, rows)"
    result, (x,) = shape_of_result("float[T] x", body, start=[0], table=[1.0] * 9)
    assert result == x


def test_the_same_sizes_broadcast_to_the_same_size():
    main = infer(
        open_model(model("(float[A] a, float[B] b) => (float[?] y, float[?] z)", "y = Add(a, b) z = Mul(b, a)"))
    )
    assert main.fact("y").shape == main.fact("z").shape != main.fact("a").shape


@pytest.mark.parametrize(("name", "is_known"), [("T", True), ("U", False)])
def test_a_shared_name_decides_the_open_size_of_a_reshape_and_makes_no_sizes_equal(name, is_known):
    body = "s = Shape(mask) target = Concat<axis = 0>(s, rest) y = Reshape(x, target)"
    result, (x, _) = shape_of_result(f"float[T, 32] x, bool[{name}] mask", body, rest=[-1, 8])
    assert (result[1] == 4) == is_known
    assert result[0] != x[0]
