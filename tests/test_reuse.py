"""A structure is proved once, and what is filled in for later chains is what a search of their own would give."""

import numpy as np
import onnx
import pytest
from graphs import assert_same, folded, group_norm, layer_norm, model, residual_blocks, rms_norm, weight
from hypothesis import given
from hypothesis import strategies as st
from spellings import norms

import normviz
from normviz.families.norms.statistics import reuse

NO_BIAS = "y = Add(scaled, beta)", ""
RESHAPED = [("scaled = Mul(core", "s = Shape(core) same = Reshape(core, s) scaled = Mul(same")]
CHANGES = {
    "other values": lambda values: values[..., ::-1] * 1.5,
    "ones": np.ones_like,
    "zeros": np.zeros_like,
    "tiny": lambda values: values * 1e-6,
    "two values": lambda values: np.sort(np.resize([1, 2], values.size)).reshape(values.shape),
    "not finite": lambda values: np.where(values == values.max(), np.inf, values),
}


def side_by_side(*models):
    """One model that holds each of these, with inputs and outputs of its own."""
    whole = onnx.ModelProto(ir_version=models[0].ir_version, opset_import=models[0].opset_import)
    for number, each in enumerate(models):
        whole.graph.MergeFrom(onnx.compose.add_prefix_graph(each.graph, f"m{number}_"))
    return whole


def with_weights(original, change):
    copy = onnx.ModelProto()
    copy.CopyFrom(original)
    for tensor in (*copy.graph.initializer, *(a.t for node in copy.graph.node for a in node.attribute if a.t.dims)):
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype.kind == "f" and np.ptp(values):
            tensor.CopyFrom(onnx.numpy_helper.from_array(change(values).astype(values.dtype), tensor.name))
    return copy


def assert_as_without_reuse(original):
    def outcome():
        review = normviz.load(original)
        review.accept_all()
        return [match.to_dict() for match in review], review.model().SerializeToString()

    with_reuse = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reuse.Templates, "search", lambda self, walk: reuse.search(walk))
        assert with_reuse == outcome()


@pytest.mark.parametrize(
    "original",
    [residual_blocks(12), *(side_by_side(*[make()] * 12) for make in (group_norm, layer_norm, rms_norm))],
    ids=["in a row", "group", "layer", "rms"],
)
def test_the_search_runs_for_the_first_chains_only(original, monkeypatch):
    walks = []
    monkeypatch.setattr(reuse, "search", lambda walk, search=reuse.search, **k: walks.append(walk) or search(walk, **k))
    assert [match.foldable for match in normviz.load(original)] == [True] * 12
    assert 0 < len(walks) <= 5


def test_each_chain_keeps_its_own_weights():
    original = residual_blocks(6)
    assert_same(original, folded(original))


@given(norms(), st.lists(st.sampled_from(list(CHANGES)), min_size=4, max_size=4))
def test_any_spelling_with_any_weights(case, changes):
    first = [case[0]] * 2
    assert_as_without_reuse(side_by_side(*first, *(with_weights(case[0], CHANGES[name]) for name in changes)))


@pytest.mark.parametrize(
    "other",
    [
        layer_norm(eps=1e-3),
        layer_norm(two=4.0),
        layer_norm(("[-1]", "[1]")),
        layer_norm(("Sub(x, mean)", "Sub(mean, x)")),
        layer_norm(("Mul(core, gamma)", "Mul(core, beta)")),
        layer_norm(shape="8, 8, 8"),
        layer_norm(gamma=weight(8, 1)),
        layer_norm(inputs=", float[8] gamma"),
        layer_norm(outputs=", float[?, ?, ?] core"),
        layer_norm(outputs=", float[?, ?, ?] deviation"),
        layer_norm(("y =", "z = Tanh(scaled) y ="), outputs=", float[?, ?, ?] z"),
        layer_norm(("y = Add(scaled, beta)", "z = Add(scaled, beta) y = Mul(z, two)")),
        layer_norm(kind="float16", dtype=np.float16),
    ],
)
def test_a_chain_that_differs_in_one_thing(other):
    assert_as_without_reuse(side_by_side(*[layer_norm()] * 3, other))


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        (group_norm(), group_norm(("[0, 4", "[1, 4"))),
        (group_norm(), group_norm(("Normalization(", "Normalization<epsilon = 0.1>("))),
        (
            group_norm(("Shape(x)", "Shape(z)"), ("split =", "z = Tanh(x) split =")),
            group_norm(("Shape(x)", "Shape(z)"), ("split =", "z = Tanh(w) split ="), inputs=", float[N, 8, H, W] w"),
        ),
        (
            group_norm(shape="N, 8, H, 8", gamma=weight(8, 1, 8)),
            group_norm(shape="N, 8, H, 8", gamma=weight(8, 1, 1).repeat(8, 2)),
        ),
        (
            layer_norm(NO_BIAS, ("scaled =", "y ="), shape="1, 8", inputs=", float[1, 8] gamma"),
            layer_norm(NO_BIAS, ("scaled = Mul(core, gamma)", "g = Tanh(x) y = Mul(core, g)"), shape="1, 8"),
        ),
        (layer_norm(*RESHAPED, outputs=", int64[3] s"), layer_norm(*RESHAPED)),
    ],
    ids=[
        "batch",
        "epsilon",
        "sizes from elsewhere",
        "a scale that fits by its values",
        "a scale from x",
        "a shape that leaves",
    ],
)
def test_a_chain_whose_surroundings_differ(usual, other):
    assert_as_without_reuse(side_by_side(usual, usual, usual, other))


def test_two_weights_that_were_equal_by_chance_prove_nothing_of_two_that_are_not():
    """Keras' spelling takes γ twice. Here each use has a tensor of its own."""

    def chain(second):
        body = """mean = ReduceMean<axes = [-1]>(x) d = Sub(x, mean) q = Mul(d, d) v = ReduceMean<axes = [-1]>(q)
            e = Add(v, eps) s = Sqrt(e) r = Reciprocal(s) a = Mul(r, first) b = Mul(r, second)
            xa = Mul(x, a) mb = Mul(mean, b) y = Sub(xa, mb)"""
        return model("(float[N, 8] x) => (float[N, 8] y)", body, eps=1e-5, first=weight(8), second=second)

    original = side_by_side(*[chain(weight(8))] * 3, chain(weight(8) + 1))
    assert [match.foldable for match in normviz.load(original)] == [True, True, True, False]


@pytest.mark.parametrize("name", ["vae", "unet", "bert", "llama"])
def test_real_exports(name):
    assert_as_without_reuse(normviz.example(name))
