"""Every spelling folds; no mutation of one folds wrongly; any forms on any subset give the same outputs."""

import numpy as np
import onnx
import pytest
from graphs import DATA, assert_same, clamp, folded, lrn, ops, random_feeds, residual_blocks, run
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from spellings import norms
from toys import register_toys

import normviz

SWAPS = [
    ["Add", "Sub", "Mul", "Div", "Max", "Min"],
    ["Sqrt", "Reciprocal", "Neg", "Abs", "Relu"],
    ["ReduceMean", "ReduceMax", "ReduceL2", "ReduceL1", "ReduceSumSquare"],
]
more = settings(max_examples=3 * settings.default.max_examples)


@more
@given(norms(), st.sampled_from(["standard", "ort-cpu"]))
def test_every_spelling_folds_whole(case, target):
    original, kind, tolerance = case
    result = folded(original, target=target)
    if target == "standard":
        assert [op for op in ops(result) if op != "Cast"] == [kind]
    assert_same(original, result, tolerance)
    assert normviz.load(result, target=target).matches == []


def mutate(data, model):
    """Change one op, operand, axis or constant."""

    def pick(options):
        assume(options)
        return data.draw(st.sampled_from(list(options)))

    nodes = model.graph.node
    position = pick(range(len(nodes)))
    node, how = nodes[position], pick(["op", "operand", "order", "attribute", "constant"])
    if how == "op":
        node.op_type = pick([op for family in SWAPS if node.op_type in family for op in family])
    elif how == "operand":
        node.input[pick(range(len(node.input)))] = pick(["x", *(earlier.output[0] for earlier in nodes[:position])])
    elif how == "order":
        node.input.reverse()
    elif how == "attribute":
        lists = pick([attribute.ints for each in nodes for attribute in each.attribute if attribute.ints])
        lists[pick(range(len(lists)))] += pick([-1, 1])
    else:
        tensor = pick(model.graph.initializer)
        value = onnx.numpy_helper.to_array(tensor)
        changes = [value + 1, value * 2, -value, value * 0, value[..., None], value[None], value.T, np.roll(value, 1)]
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(pick(changes)), tensor.name))
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")


@more
@given(norms([np.float32]).map(lambda case: case[0]) | st.builds(lrn) | st.builds(clamp), st.data())
def test_a_mutated_chain_is_refused_or_folds_to_the_same(model, data):
    mutate(data, model)
    result = folded(model)
    for size in (1, 3):
        feeds = random_feeds(model, size)
        try:
            (expected,) = run(model, feeds)
        except Exception:  # the mutant is no valid model, at least at this size
            continue
        (actual,) = run(result, feeds)
        assert actual.shape == expected.shape
        if np.isfinite(expected).all():
            np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-3 * max(np.abs(expected).max(), 1))


def accept_at_random(data, review):
    """Some matches, in any order, each in any of its forms. Returns the forms that were accepted, by id."""
    chosen = {}
    for match in data.draw(st.lists(st.sampled_from(review.matches), min_size=1, max_size=25)):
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
    native = sum(form.name == "native" for form in chosen.values())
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
