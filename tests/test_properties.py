"""Every spelling folds; no mutation of one folds wrongly; any forms on any subset give the same outputs."""

import contextlib
import itertools

import numpy as np
import onnx
import pytest
from cuda_kernels import assert_same_on_cuda, opposite_transposes
from graphs import DATA, assert_same, folded, ops, random_feeds, residual_blocks, run, session, unpadded
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st
from mutations import TYPES, mutants
from spellings import blocks, norms
from toys import register_toys

import normviz

pytestmark = pytest.mark.slow

more = settings(max_examples=3 * settings.default.max_examples)


@more
@given(norms(), st.sampled_from(["standard", "ort-cpu"]))
def test_every_spelling_folds_whole(case, target):
    original, kind, tolerance = case
    result = folded(original, target=target)
    if target == "standard":
        assert [op for op in unpadded(ops(result)) if op != "Cast"] == [kind]
    assert_same(original, result, tolerance)
    assert normviz.load(result, target=target).matches == []


@given(norms(), st.sampled_from([11, 13, 16]))
def test_native_to_plain_to_native(case, opset):
    original, kind, tolerance = case
    native = folded(original)
    review = normviz.load(native, "portable", opset)
    review.accept(*review.matches, form="plain")
    plain = review.model()
    assert plain.opset_import[0].version <= opset
    assert not [op for op in ops(plain) if op.endswith("Normalization")]
    assert_same(original, plain, tolerance)
    again = folded(plain)
    (op,) = (op for op in ops(again) if op != "Cast")
    # InstanceNormalization does not promise float32 statistics for float16, so the other op may take its place.
    assert op == kind or (kind, op, "Cast" in ops(plain)) == ("InstanceNormalization", "GroupNormalization", True)
    assert_same(original, again, tolerance)


@given(blocks(), st.sampled_from([None, 13, 21]), st.data())
def test_fused_to_portable(case, opset, data):
    original, tolerance = case
    review = normviz.load(original, "ort-cuda")
    if data.draw(st.booleans()):
        accept_at_random(data, review)
    review.accept_all()
    fused = review.model()
    note(onnx.printer.to_text(fused))
    assert_same_on_cuda(original, fused, tolerance)
    if all(match.form.provider for match in review if match.form):
        assert not opposite_transposes(fused)
    portable = folded(fused, target="portable", max_opset=opset)
    assert {entry.domain for entry in portable.opset_import} == {""}
    assert_same(original, portable, tolerance)


def runs_of(model):
    """The inputs and outputs at those sizes at which a mutant is a valid model."""
    for size in (1, 3):
        feeds = random_feeds(model, size)
        with contextlib.suppress(Exception):
            yield feeds, run(model, feeds)


def succeeds(function, *arguments):
    with contextlib.suppress(Exception):
        function(*arguments)
        return True
    return False


def assert_close(expected, actual, nudged, tolerance):
    """A mutant may magnify rounding without bound. `nudged` shows how far it does."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    expected, actual, nudged = (array.astype(float) for array in (expected, actual, nudged))
    if np.isfinite(expected).all() and np.isfinite(nudged).all():
        allowed = tolerance * np.abs(expected).max(initial=1) + 10 * np.abs(nudged - expected).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed)


def has_unguarded_one_pass_variance(model):
    """ONNX Runtime's GroupNormalization, with next to no epsilon, fails on a group of two close values."""
    norms = (node for node in model.graph.node if node.op_type == "GroupNormalization")
    return any(each.name == "epsilon" and each.f < 1e-30 for node in norms for each in node.attribute)


TOLERANCES = {"float16": 1e-2, "bfloat16": 2e-2, "float32": 2e-3, "float64": 1e-6}
LEAST_SHARE_THAT_FOLDS = 0.3
"""Of the mutants that run. Refusing them all would be no wrong fold either."""


@pytest.mark.parametrize(
    ("family", "type_name"),
    [pair for pair in itertools.product(["norms", "LRN", "Clip"], TYPES) if pair != ("LRN", "float64")],  # no kernel
)
def test_a_mutated_chain_is_refused_or_folds_to_the_same(family, type_name):
    outcomes = []

    @settings(max_examples=(3 if family == "norms" else 1) * settings.default.max_examples)
    @given(mutants(family, type_name), st.sampled_from(["standard", "standard", "ort-cpu"]))
    def check(model, target):
        note(onnx.printer.to_text(model))
        if not (runs := list(runs_of(model))):
            with contextlib.suppress(normviz.NormvizError):  # A fold may bring the fault in its shapes to light.
                folded(model, target=target)
        assume(runs)
        result = folded(model, target=target)
        outcomes.append(result != model)
        if succeeds(session, model, True):
            session(result, optimize=True)
        if succeeds(onnx.shape_inference.infer_shapes, model, True, True):
            onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
        for feeds, outputs in runs if not has_unguarded_one_pass_variance(result) else ():
            x = feeds["x"]
            signs = np.random.default_rng(0).choice([-1, 1], x.shape)
            step = max(np.finfo(x.dtype).eps, np.finfo(np.float32).eps)  # Even a float64 op has a float32 epsilon.
            nudged = run(model, {"x": (x * (1 + signs * step)).astype(x.dtype)})
            for arrays in zip(outputs, run(result, feeds), nudged, strict=True):
                assert_close(*arrays, TOLERANCES[type_name])

    check()
    print(f"{family} in {type_name}: {sum(outcomes)} of {len(outcomes)} mutants fold")
    assert np.mean(outcomes) >= LEAST_SHARE_THAT_FOLDS


def accept_at_random(data, review):
    """Some matches, in any order, each in any of its forms. Returns the forms that were accepted, by id."""
    chosen = {}
    for match in data.draw(st.lists(st.sampled_from([each for each in review if each.forms]), min_size=1, max_size=25)):
        form = data.draw(st.sampled_from(match.forms))
        try:
            review.accept(match, form=form.name)
        except normviz.NormvizError:
            assert any(set(form.nodes) & set(other.nodes) for key, other in chosen.items() if key != match.id)
        else:
            chosen[match.id] = form
    assert {match.id: match.form for match in review if match.status == "accepted"} == chosen
    return chosen


@pytest.mark.parametrize(
    "path",
    [normviz.example("unet"), DATA / "groupnorm_functions_ts17.onnx", DATA / "groupnorm_in_if_ts17.onnx"],
    ids=lambda path: path.stem,
)
@settings(max_examples=settings.default.max_examples // 8)
@given(data=st.data())
def test_any_forms_on_any_subset_give_the_same_outputs(path, data):
    review = normviz.load(path, target=data.draw(st.sampled_from(["standard", "ort-cpu"])))
    chosen = accept_at_random(data, review)
    result = review.model()
    assert_same(onnx.load(path), result, 1e-3, sizes=[4])
    native = sum(form.name.startswith("native") for form in chosen.values())
    assert len(normviz.load(result).matches) == len(review.matches) - native
    assert normviz.fold(path, "out.onnx", decisions=review.save_decisions("mine.json")).model() == result


@more
@given(norms(), st.sampled_from(["standard", "ort-cpu"]), st.data())
def test_any_form_of_any_spelling_gives_the_same_outputs(case, target, data):
    original, _, tolerance = case
    review = normviz.load(original, target)
    accept_at_random(data, review)
    assert_same(original, review.model(), tolerance)


@given(st.data())
def test_any_forms_with_neighbours_on_any_subset_give_the_same_outputs(data):
    register_toys()
    original = residual_blocks(5)
    review = normviz.load(original, "toy")
    accept_at_random(data, review)
    review.accept_all()
    assert_same(original, review.model(), sizes=[2])
