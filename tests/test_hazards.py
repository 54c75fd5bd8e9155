"""With default settings, a fold is right on constant inputs, on large means and on empty tensors, if the chain was."""

import numpy as np
import onnx
import pytest
import runtimes
from cuda_kernels import run_on_cuda
from edits import copied
from graphs import (
    DATA,
    accepted,
    as_named,
    behind,
    folded,
    followed_by,
    group_norm,
    layer_norm,
    lrn,
    ops,
    per_channel_norm,
    random_feeds,
    run,
    session,
    weight,
)
from hypothesis import given, note, settings
from hypothesis import strategies as st
from spellings import blocks, norms

import normviz
from normviz.cli import main
from normviz.families.norms.forms import hazards

RANDOM = np.random.default_rng(0)
MIXING = RANDOM.normal(0, 0.2, (8, 8, 3, 3)).astype(np.float32)
AVERAGING = np.full((8, 8, 1, 1), 1 / 8, np.float32)
PADDED = "Conv<pads = [1, 1, 1, 1]>"
NORM = "i = InstanceNormalization(x, unit, nothing)"
NORM_WEIGHTS = {"unit": [1.0] * 8, "nothing": [0.0] * 8}


def stash_types(proto):
    norms = (node for node in proto.graph.node if node.op_type == "GroupNormalization")
    return [next((each.i for each in node.attribute if each.name == "stash_type"), None) for node in norms]


def hard_inputs(shape):
    noise = RANDOM.standard_normal(shape)
    return [each.astype(np.float32) for each in (0 * noise, 255 + 0 * noise, 100 + noise, 1000 + noise)]


def assert_right_on_hard_inputs(original, result, execute=run, shape=(1, 8, 32, 32)):
    for x in hard_inputs(shape):
        np.testing.assert_allclose(execute(result, {"x": x})[0], run(original, {"x": x})[0], rtol=0, atol=5e-3)


# A large mean

REACHED = {
    "the input 'x'": group_norm(),
    "input 'x'": behind(group_norm(), "r = Relu(x) p = MaxPool<kernel_shape = [2, 2]>(r) a = Mul(p, half)", half=0.5),
    "'x'.": behind(group_norm(), f"c = {PADDED}(x, k) s = Tanh(c) n = Mul(s, zero) a = Add(n, x)", k=MIXING, zero=0.0),
    "through Conv 'a'": behind(group_norm(), "a = Conv(x, k)", k=AVERAGING),
    "the constant 'b' of Conv": behind(
        group_norm(), f"{NORM} a = {PADDED}(i, k, b)", k=MIXING, b=[0.0] * 6 + [500.0] * 2, **NORM_WEIGHTS
    ),
    "the constant 'b' of Add": behind(group_norm(), f"{NORM} a = Add(i, b)", b=300.0, **NORM_WEIGHTS),
    "'b' of InstanceNormalization": behind(
        group_norm(), "a = InstanceNormalization(x, unit, b)", unit=[1.0] * 8, b=[300.0] * 8
    ),
    "the shift of BatchNormalization": behind(
        group_norm(),
        f"{NORM} a = BatchNormalization<epsilon = 0.0>(i, unit, nothing, b, unit)",
        b=[300.0] * 8,
        **NORM_WEIGHTS,
    ),
    "'x', through Conv 'a'": behind(
        group_norm(), f"c = {PADDED}(x, m) r = Relu(c) a = Conv(r, k)", m=MIXING, k=AVERAGING
    ),
    "2 channels, to which a flat input": behind(
        group_norm(), "c = Conv(x, m) r = Relu(c) a = Conv(r, k)", m=MIXING, k=MIXING[::-1].copy()
    ),
    "'b' of Conv 'a'": behind(
        group_norm(), f"{NORM} a = {PADDED}(i, k, b)", k=MIXING / 300, b=[0.9] * 8, **NORM_WEIGHTS
    ),
    "Softmax 'a'": behind(group_norm(), f"{NORM} s = Mul(i, small) a = Softmax(s)", small=0.05, **NORM_WEIGHTS),
    "Sigmoid 'a'": behind(group_norm(), f"{NORM} s = Mul(i, small) a = Sigmoid(s)", small=0.05, **NORM_WEIGHTS),
}


@pytest.mark.parametrize("cause", REACHED)
def test_a_norm_that_a_large_mean_reaches_is_one_op_with_its_statistics_in_float64(cause):
    review = accepted(original := REACHED[cause])
    (match,) = review
    assert (match.form.name, stash_types(review.model())) == ("native-safe", [onnx.TensorProto.DOUBLE])
    assert cause in match.caveats[0]
    assert_right_on_hard_inputs(original, review.model())


@pytest.mark.parametrize("cause", REACHED)
@pytest.mark.parametrize(("target", "execute"), [("ort-cpu", run), ("portable", run), ("ort-cuda", run_on_cuda)])
def test_every_target_is_right_on_a_large_mean(cause, target, execute):
    result = folded(REACHED[cause], target=target, max_opset=21)
    if target == "ort-cuda":
        assert "GroupNorm" not in ops(result)
    else:
        assert_right_on_hard_inputs(REACHED[cause], result, execute)


@pytest.mark.parametrize("is_installed", [True, False], ids=["installed", "lowered"])
def test_a_layer_norm_that_a_large_mean_reaches_is_right_on_runtime_1_23(is_installed, python_in, monkeypatch):
    monkeypatch.setattr(hazards, "has_one_pass_layer_norm", lambda: is_installed)
    original, feeds = layer_norm(opset=13), {"x": hard_inputs((2, 8, 8))[-1]}
    settings = {} if is_installed else {"target": "portable", "max_opset": 17}
    safe, bare = folded(original, **settings), as_named(original, "native", **settings).model()
    assert ops(safe) == ["ReduceMean", "Sub", "LayerNormalization"]
    outputs = runtimes.run_all(python_in("NORMVIZ_ORT123_PYTHON"), [(safe, feeds), (bare, feeds)])
    safe_error, bare_error = (np.nan_to_num(abs(y - run(original, feeds)[0]), nan=1).max() for (y,) in outputs)
    assert (safe_error < 2e-3, bare_error > 2e-2) == (True, True)


def test_one_channel_to_a_group_is_reached_whatever_lies_before():
    kernel = RANDOM.normal(0, 0.2, (4, 4, 1)).astype(np.float32)
    original = behind(per_channel_norm(), "c = Conv(x, k) a = Conv(c, k)", k=kernel)
    review = accepted(original)
    assert stash_types(review.model()) == [onnx.TensorProto.DOUBLE]
    assert ops(review.model()) == ["Conv", "Conv", "GroupNormalization"]
    assert np.isfinite(run(review.model(), {"x": np.full((1, 4, 999), 255, np.float32)})[0]).all()


def test_a_mean_is_followed_into_branches_and_functions():
    for name in ("groupnorm_in_if_ts17", "groupnorm_in_loop_ts17"):
        assert {match.form.name for match in normviz.load(DATA / f"{name}.onnx")} == {"native-safe"}
    function = '<domain: "local", opset_import: ["": 17]> Same(p) => (q) { q = Relu(p) }'
    original = behind(group_norm(functions=function), "a = local.Same(x)")
    assert "the input 'x'" in normviz.load(original).matches[0].caveats[0]


@pytest.mark.parametrize(
    "source",
    [
        normviz.example("vae"),
        normviz.example("unet"),
        behind(group_norm(), f"a = {PADDED}(x, k)", k=MIXING),
        behind(group_norm(), f"{NORM} g = Sigmoid(i) a = Mul(i, g)", **NORM_WEIGHTS),
        behind(group_norm(), f"{NORM} a = Add(i, b)", b=np.float32([50, -50] * 4).reshape(8, 1, 1), **NORM_WEIGHTS),
    ],
)
def test_a_norm_that_no_large_mean_reaches_is_the_bare_op(source):
    review = accepted(source)
    assert {match.form.name for match in review} == {"native"}
    assert set(stash_types(review.model())) == {None}


def test_the_bare_op_can_be_named_and_then_says_what_it_risks(capsys):
    onnx.save(group_norm(), "model.onnx")
    assert main(["fold", "model.onnx", "-o", "out.onnx", "--form", "GroupNorm=native"]) == 0
    assert "A large mean can reach this norm from the input 'x'" in capsys.readouterr().out
    result = onnx.load("out.onnx")
    assert (ops(result), stash_types(result)) == (["GroupNormalization"], [None])


def test_the_fused_kernel_is_left_to_be_named_and_so_are_the_convs_beside_it():
    original = followed_by(group_norm(), "y = Conv(n, k)", k=MIXING)
    norm, conv = review = accepted(original, target="ort-cuda")
    assert (norm.code, conv.code, review.model()) == ("large-mean", "slower", original)
    review.accept(norm, form="fused-cuda")
    review.accept(conv, form="channels-last")
    (y,) = run_on_cuda(review.model(), {"x": hard_inputs((1, 8, 32, 32))[-1]})
    assert not np.allclose(y, run(original, {"x": hard_inputs((1, 8, 32, 32))[-1]})[0], atol=0.05)


def test_tvm_is_told_of_the_form_that_it_takes():
    def needs(match):
        return next(entry.needs for entry in match.support if entry.runtime == "TVM")

    assert "the form 'native'" in needs(normviz.load(group_norm()).matches[0])
    assert "the form 'native'" not in needs(normviz.load(normviz.example("vae")).matches[0])


# An empty tensor

WITH_BATCH_LEFT_OPEN = ("[0, 4, -1]", "[-1, 4, 8]")
SELECTED = (
    "first = ReduceMax<axes = [1, 2, 3], keepdims = 0>(x) kept = Greater(first, least) a = Compress<axis = 0>(x, kept)"
)
OVER_ALL_CHANNELS_AND_TIME = ("axes = [-1]", "axes = [1, 2]")
TAKE_EMPTY = {
    "batch": (group_norm(WITH_BATCH_LEFT_OPEN, shape="N, 8, 2, 2"), (0, 8, 2, 2)),
    "selection": (behind(group_norm(WITH_BATCH_LEFT_OPEN, shape="2, 8, 2, 2"), SELECTED, least=9.0), (2, 8, 2, 2)),
    "time": (group_norm(shape="N, 8, T", gamma=weight(8, 1), beta=weight(8, 1)), (2, 8, 0)),
    "rows": (layer_norm(OVER_ALL_CHANNELS_AND_TIME, shape="N, T, 8"), (2, 0, 8)),
    "keras": (onnx.load(DATA / "groupnorm_nhwc_dynamic_keras2_tf18.onnx"), (0, 5, 5, 3)),
    "LRN": (lrn(("3, 1, 1", "3, 1"), ("1, 0, 0, 1, 0, 0", "1, 0, 1, 0"), shape="N, 8, T"), (0, 8, 3)),
}


@pytest.mark.parametrize("name", TAKE_EMPTY)
@pytest.mark.parametrize("target", ["standard", "ort-cpu", "ort-cuda", "portable"])
def test_a_model_that_took_an_empty_tensor_still_does(name, target):
    original, shape = TAKE_EMPTY[name]
    review = normviz.load(original, target, 21)
    empty, full = ({original.graph.input[0].name: weight(*each)} for each in (shape, [size or 3 for size in shape]))
    assert not run(original, empty)[0].size
    assert review.matches[-1].foldable or target != "standard"
    for match in review:
        for form in (each for each in match.forms if each.name != "native" or each == match.form):
            review.accept(match, form=form)
            execute = run_on_cuda if form.provider else run
            assert execute(review.model(), empty)[0].shape == run(original, empty)[0].shape
            np.testing.assert_allclose(execute(review.model(), full)[0], run(original, full)[0], atol=1e-3)
            review.reopen(match)


@pytest.mark.parametrize(
    ("original", "settings", "is_padded"),
    [
        (TAKE_EMPTY["time"][0], {}, True),
        (TAKE_EMPTY["time"][0], {"shapes": {"x": [None, 8, 5]}}, False),
        (
            behind(
                copied(TAKE_EMPTY["time"][0]),
                "a = Conv(x, k)",
                k=weight(8, 8, 1),
            ),
            {},
            False,
        ),
        (TAKE_EMPTY["batch"][0], {}, True),
        (group_norm(shape="N, 8, 2, 2"), {}, False),
    ],
)
def test_padding_is_written_only_where_the_original_can_take_an_empty_tensor(original, settings, is_padded):
    written = ops(folded(original, **settings))
    assert (written.count("GroupNormalization"), "Pad" in written) == (1, is_padded)


def test_a_chain_whose_last_reshape_would_get_an_undecided_size_is_folded_only_by_name():
    sizes = "batch = Shape<end = 1>(x) height = Shape<start = 2, end = 3>(x) area = Mul(height, three)"
    split = f"{sizes} row = Mul(area, two) split = Concat<axis = 0>(batch, four, row)"
    edits = ("split = Constant<value_ints = [0, 4, -1]>()", split), ("Shape(x)", "Concat<axis = 0>(batch, eight, area)")
    constants = {"two": [2], "three": [3], "four": [4], "eight": [8], "gamma": weight(8, 1), "beta": weight(8, 1)}
    original, feeds = group_norm(*edits, shape="N, 8, H, 3", rank=3, **constants), {"x": weight(0, 8, 2, 3)}
    assert run(original, feeds)[0].shape == (0, 8, 6)
    (match,) = review = accepted(original)
    assert ("may be empty" in match.reason, review.model()) == (True, original)
    review.accept(match, form="native")
    with pytest.raises(Exception, match="Reshape"):
        run(review.model(), feeds)


# Any spelling, among any neighbours


def extreme_feeds(proto):
    """Constant inputs, large means, and each dynamic axis empty in turn. An image keeps its height and its width."""
    for scale, offset in ((0, 0), (0, 255), (1, 100), (1, 1000)):
        yield random_feeds(proto, 3, scale, offset)
    (x,) = random_feeds(proto, 3).values()
    for axis, dim in enumerate(proto.graph.input[0].type.tensor_type.shape.dim):
        if dim.dim_param and (axis == 0 or x.ndim < 4):
            yield {"x": x.take([], axis)}


def unrounded(values):
    """In float64, with the exact 1/n for a rounded one. A chain that takes its mean with that is off by itself."""
    count = round(1 / values.item()) if values.size == 1 and 1e-3 < values.item() < 1 else 1
    return np.full(values.shape, 1 / count) if (values == values.dtype.type(1 / count)).all() else values.astype(float)


def in_float64(proto):
    """The same graph for onnx's reference evaluator, which computes in the type of its operands."""
    wide = copied(proto)
    attributes = [attribute for node in wide.graph.node for attribute in node.attribute]
    for tensor in (*wide.graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
            tensor.CopyFrom(onnx.numpy_helper.from_array(unrounded(onnx.numpy_helper.to_array(tensor)), tensor.name))
    for attribute in (attribute for attribute in attributes if attribute.name == "to"):
        attribute.i = onnx.TensorProto.DOUBLE
    return onnx.reference.ReferenceEvaluator(wide)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The reference's Sigmoid overflows on its way to 0 or 1.
@settings(max_examples=2 * settings.default.max_examples)
@given(st.one_of(norms(), blocks([np.float32])), st.sampled_from(["standard", "ort-cpu", "ort-cuda", "portable"]))
def test_the_default_fold_works_wherever_the_original_did(case, target):
    """The blocks are of float32. In float16 their Convs round a large mean's spread away before any norm sees it."""
    original, *_, tolerance = case
    result = folded(original, target=target, max_opset=23)
    note(onnx.printer.to_text(result))
    is_for_cuda = {"GroupNorm", "SkipGroupNorm", "NhwcConv"}.intersection(ops(result))
    before, exact = session(original), in_float64(original)
    for feeds in extreme_feeds(original):
        if not feeds["x"].size and not runtimes.takes(original, feeds):
            continue
        (expected,) = before.run(None, feeds)
        (actual,) = run_on_cuda(result, feeds) if is_for_cuda else run(result, feeds)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.size and np.isfinite(expected).all():
            (truth,) = exact.run(None, {"x": feeds["x"].astype(float)})
            allowed = tolerance * np.abs(truth).max(initial=1) + 10 * np.abs(expected - truth).max()
            np.testing.assert_allclose(actual, truth, rtol=0, atol=allowed)
