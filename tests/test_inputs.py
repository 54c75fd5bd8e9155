"""Generated inputs that work, and the ways to give one's own."""

import numpy as np
import onnx
import pytest
from graphs import QUICK, accepted, as_named, group_norm, model, session, weight

import normviz
from normviz.files.source import open_model
from normviz.graph.inference import infer
from normviz.measure.inputs.samples import Sampler
from normviz.measure.inputs.variations import USUAL
from normviz.measure.options import Options
from normviz.measure.running.runtime import RunError

ATTENTION = """
    new = Gather(table, ids)
    present = Concat<axis = 1>(past_keys, new)
    keys = Transpose<perm = [0, 2, 1]>(present)
    scores = MatMul(new, keys)
    seen = Cast<to = 1>(attention_mask)
    rows = Unsqueeze(seen, one)
    y = Mul(scores, rows)
"""


def decoder(past="past", new="new", total="total", body=ATTENTION):
    inputs = (
        "int64[B, new] ids, int64[B, new] position_ids, float[B, past, 4] past_keys, int64[B, total] attention_mask"
    )
    proto = model(f"({inputs}) => (float[?, ?, ?] y, float[?, ?, 4] present)", body, table=weight(50, 4), one=[1])
    for dim in (dim for value in proto.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param:
            dim.dim_param = {"past": past, "new": new, "total": total}.get(dim.dim_param, dim.dim_param)
    return proto


def samples(proto, **options):
    """With a count of the runs that failed."""
    runner, failures = session(proto), []

    def run(feeds):
        try:
            results = runner.run(None, {name: np.array(array) for name, array in feeds.items()})
        except Exception as error:
            failures.append(error)
            raise RunError(str(error)) from None
        return dict(zip((output.name for output in runner.get_outputs()), results, strict=True))

    trials = Sampler(infer(open_model(proto)), Options(**options), run).trials(run, USUAL[:2])
    return [sample.feeds for sample, _ in trials], len(failures)


@pytest.mark.parametrize("names", [{}, {"past": "", "new": "", "total": ""}, {"total": "past + 1"}])
def test_a_mask_is_as_long_as_the_cache_and_the_new_tokens(names):
    first, padded, _ = samples(decoder(**names))[0]
    for feeds in (first, padded):
        assert feeds["attention_mask"].shape[1] == feeds["past_keys"].shape[1] + feeds["ids"].shape[1]
        assert feeds["position_ids"][0, 0] == feeds["past_keys"].shape[1] > 0
    assert (first["attention_mask"].min(), padded["attention_mask"].min(axis=1).tolist()) == (1, [1, 0])
    assert 10 < first["ids"].max() < 50


@pytest.mark.parametrize("total", ["past_tokens + tokens", "total_tokens"])
def test_where_the_graph_hides_that_the_names_tell(total):
    proto = decoder("past_tokens", "tokens", total, ATTENTION.replace("Mul(scores, rows)", "Identity(rows)"))
    feeds = samples(proto, dims={"past": 128, "tokens": 2})[0][0]
    assert (feeds["past_keys"].shape, feeds["attention_mask"].shape) == ((1, 128, 4), (1, 130))


def test_a_cache_holds_what_the_model_writes_and_fits_a_given_mask():
    feeds = samples(decoder(), inputs={"attention_mask": np.ones((3, 30), int), "ids": np.ones((3, 2), int)})[0][0]
    assert feeds["past_keys"].shape == (3, 28, 4)
    assert np.isin(feeds["past_keys"], weight(50, 4)).all()
    assert len(np.unique(feeds["past_keys"][..., 0])) > 16  # so it is no short step, repeated


def test_a_signal_is_long_enough_for_its_convolutions():
    body = "a = Conv<strides = [5]>(x, w) y = Conv<strides = [64]>(a, v)"
    found, failures = samples(
        model("(float[N, 1, T] x) => (float[N, 1, U] y)", body, w=weight(1, 1, 10), v=weight(1, 1, 79))
    )
    assert (failures, found[0]["x"].shape[-1]) == (0, 17 * 320)


@pytest.mark.parametrize(
    ("channels", "stride", "side"), [(3, 32, 224), (3, 64, 256), (3, 1, 64), (4, 2, 32), ("C", 2, 32)]
)
def test_the_size_of_an_image(channels, stride, side):
    kernel = weight(1, 4 if channels == "C" else channels, stride, stride)
    body = f"y = Conv<strides = [{stride}, {stride}]>(x, w)"
    (first, second, _), failures = samples(
        model(f"(float[N, {channels}, H, W] x) => (float[N, 1, ?, ?] y)", body, w=kernel)
    )
    assert (failures, first["x"].shape) == (0, (1, kernel.shape[1], side, side))
    assert second["x"].shape[0] == 2
    assert second["x"].shape[2] < second["x"].shape[3]


def test_values_follow_what_reads_them():
    inputs = "int64[B, T] text, int64[B] counts, float[1] speed, float[B, T] power, int32[B, 64] bytes"
    body = """
        size = Shape<start = 1>(text) end = Squeeze(size) steps = Range(zero, end, step)
        column = Unsqueeze(counts, one) is_in = Less(steps, column)
        level = Log(power) slow = Div(level, speed) y = Where(is_in, slow, power) z = Neg(bytes)
    """
    proto = model(f"({inputs}) => (float[B, T] y, int32[B, 64] z)", body, zero=0, step=1, one=[1])
    first, padded, _ = samples(proto)[0]
    assert (first["counts"].tolist(), padded["counts"].tolist()) == ([16], [20, 15])
    assert 0.5 < first["speed"][0] < 2
    assert first["power"].min() > 0
    assert np.ptp(first["bytes"]) > 100


def test_a_mask_is_known_by_its_use_whatever_its_name():
    body = "f = Cast<to = 1>(b) y = Sub(one, f) s = Shape(b)"
    proto = model("(int64[N, T] b) => (float[N, T] y, int64[2] s)", body, one=1.0)
    assert [feeds["b"].mean() for feeds in samples(proto)[0]] == [1, 7 / 8, 1]


def test_a_mask_whose_true_hides_is_mostly_false():
    proto = model("(float[N, T] x, bool[N, T] padding) => (float[N, T] y)", "y = Where(padding, low, x)", low=-np.inf)
    assert [feeds["padding"].mean() for feeds in samples(proto)[0]] == [0, 1 / 8, 0]


@pytest.mark.parametrize("node", ["Gemm<transB = 1>(x, w)", "LayerNormalization(x, g)", "Add(x, g)"])
def test_a_weight_fixes_a_dynamic_size(node):
    found, failures = samples(model("(float[N, F] x) => (float[?, ?] y)", f"y = {node}", w=weight(4, 10), g=weight(10)))
    assert (found[0]["x"].shape, failures) == ((1, 10), 0)


def test_single_values_and_several_samples():
    np.savez("second.npz", x=weight(3, 8, 2, 2) + 1000)
    assert samples(group_norm(), inputs={"x": 0.5}, dims={"H": 5})[0][0]["x"].mean(axis=(0, 1, 3)).tolist() == [0.5] * 5
    comparison = as_named(group_norm(), "native").compare(inputs=[{"x": weight(1, 8, 2, 2)}, "second.npz"], **QUICK)
    assert comparison.samples == ("your sample 1", "your sample 2")
    assert (comparison.verdict, comparison.outputs[0].sample) == ("different", "your sample 2")


def test_sizes_that_the_second_model_fixes_are_used():
    fixed = accepted(group_norm(), shapes={"x": [3, 8, 5, None]}).model()
    comparison = normviz.compare(group_norm(), fixed, **QUICK)
    assert comparison.inputs["x"] == "float32 [3, 8, 5, 32], normal, seed 0"
    assert (comparison.verdict, "takes 'x' only as [3, 8, 5, W]" in repr(comparison)) == ("inconclusive", True)
    assert normviz.compare(group_norm(), fixed, dims={"N": 3}, **QUICK).verdict == "inconclusive"
    assert normviz.compare(group_norm(), fixed, dims={"N": 3, "H": 5}, **QUICK).passed
    assert normviz.compare(group_norm(), fixed, inputs={"x": weight(3, 8, 5, 2)}, **QUICK).passed


def test_a_batch_that_the_original_cannot_take_is_left_out_and_said_so():
    single = model("(float[N, 4] x) => (float[4] y)", "y = Reshape(x, shape)", shape=[4])
    comparison = normviz.compare(single, single, **QUICK)
    assert (comparison.passed, comparison.samples) == (True, ("ordinary values", "a second set", "small values"))
    assert "fails on a batch of 2" in comparison.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "llama", "unet"])
def test_random_inputs_are_valid_and_seeded(name):
    review = accepted(normviz.example(name))
    first, again, other = (review.compare(seed=seed, **QUICK) for seed in (0, 0, 1))
    assert (first.passed, first.samples[1], first.notes) == (True, "a batch of 2", ())
    assert first.outputs == again.outputs != other.outputs


def test_dynamic_sizes_are_tried_until_the_model_accepts_one():
    picky = model("(float[1, W] x) => (float[8, 8] y)", "y = Reshape(x, shape)", shape=[8, 8])
    assert "[1, 64]" in normviz.compare(picky, picky, **QUICK).inputs["x"]


def test_when_random_inputs_fail_the_user_is_told_which_to_supply():
    picky = model("(float[1, W] x) => (float[?, 7] y)", "y = Reshape(x, shape)", shape=[3, 7])
    with pytest.raises(normviz.NormvizError, match="Supply 'x'"):
        normviz.compare(picky, picky, **QUICK)
    with pytest.raises(normviz.NormvizError, match=r"fails on your sizes .* Check those, or supply 'x'"):
        normviz.compare(picky, picky, dims={"W": 20}, **QUICK)
    np.savez("inputs.npz", x=np.ones((1, 21)))
    assert "yours" in normviz.compare(picky, picky, inputs="inputs.npz", **QUICK).inputs["x"]
    assert normviz.compare(picky, picky, dims={"W": 21}, **QUICK).passed


def test_an_input_too_large_to_make_up_is_refused():
    huge = model("(float[100000, 100000] x) => (float[?, ?] y)", "y = Neg(x)")
    with pytest.raises(normviz.NormvizError, match="too large to generate"):
        normviz.compare(huge, huge)


@pytest.mark.parametrize("name", ["__import__('os').abort()", "9**9**9", "(" * 500, "a.b", "1/0", "\0"])
def test_the_name_of_an_axis_is_never_run(name):
    proto = model("(float[N, M] x) => (float[?, ?] y)", "y = Neg(x)")
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = name
    assert samples(proto)[0][0]["x"].shape == (1, 16)


def test_a_generated_image_is_smooth_like_a_picture():
    source = model("(float[N, 3, 64, 64] x) => (float[N, 3, 64, 64] y)", "y = Neg(x)")
    normviz.load(source).extract("y", "sample")
    image = onnx.numpy_helper.to_array(onnx.load_tensor("sample/test_data_set_0/input_0.pb"))
    assert np.corrcoef(image[..., 1:].ravel(), image[..., :-1].ravel())[0, 1] > 0.6  # White noise has 0.


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_model_that_tests_for_nan_is_given_nan(kind, dtype):
    signature = f"({kind}[64] x) => ({kind}[64] y)"
    guarded = model(signature, "m = IsNaN(x) y = Where(m, zero, x)", dtype=dtype, zero=0.0)
    assert normviz.compare(guarded, model(signature, "y = Identity(x)"), **QUICK).verdict == "different"
