"""Every spelling folds; no mutation of one folds wrongly; any subset of folds is a valid model."""

import numpy as np
import onnx
import pytest
from graphs import DATA, assert_same, clamp, folded, lrn, ops, random_feeds, run
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from spellings import norms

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


@pytest.mark.parametrize(
    "path",
    [normviz.example("unet"), DATA / "groupnorm_functions_ts17.onnx", DATA / "groupnorm_in_if_ts17.onnx"],
    ids=lambda path: path.stem,
)
@settings(max_examples=8)
@given(data=st.data())
def test_any_subset_of_folds_is_a_valid_model(path, data):
    review = normviz.load(path, target=data.draw(st.sampled_from(["standard", "ort-cpu"])))
    chosen = data.draw(st.sets(st.sampled_from([match.id for match in review.matches])))
    review.accept(*chosen)
    result = review.model()
    assert_same(onnx.load(path), result, 1e-3, sizes=[4])
    left = normviz.load(result, target=review.target).matches
    assert len(left) == len(review.matches) - len(chosen)
