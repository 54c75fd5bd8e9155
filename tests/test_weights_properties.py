"""No layer with a BatchNorm beside it folds wrongly, however it is mutated."""

import numpy as np
import onnx
import pytest
from batch_norms import FOLDS, LOOK_ALIKES
from edits import copied
from graphs import accepted, random_feeds, run
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

pytestmark = pytest.mark.any_stack  # ONNX Runtime 1.23 aborts while it loads some of the invalid mutants.

SEEDS = [original for original, _ in FOLDS.values()] + [case[3] for case in LOOK_ALIKES if case[0] != "large-mean"]
SEEDS = [each for each in SEEDS if each.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT]
ATTRIBUTES = {
    "Gemm": {"transA": [0, 1], "transB": [0, 1], "alpha": [-2.0, 0.0], "beta": [0.0, 3.0]},
    "BatchNormalization": {"epsilon": [0.0, 0.5], "momentum": [0.1]},
    "Conv": {"pads": [[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 2, 1]], "strides": [[2, 1]], "dilations": [[1, 2]]},
    "ConvTranspose": {"pads": [[1, 0, 0, 0]], "strides": [[2, 3]], "dilations": [[2, 1]]},
}


def tensors(graph):
    weights = {each.name for each in graph.initializer}
    return ["x", *(node.output[0] for node in graph.node if not weights.issuperset(node.input))]


def insert(graph, name, rng, op, *others, **attributes):
    """Put a node between a tensor and its readers."""
    new = f"new{len(graph.node)}"
    nodes, first = list(graph.node), next((k for k, node in enumerate(graph.node) if name in node.input), None)
    if first is None:
        return
    for node in nodes:
        node.input[:] = [new if each == name else each for each in node.input]
    operands = rng.permutation([name, *others]).tolist()
    nodes.insert(first, helper.make_node(op, operands, [new], new, **attributes))
    del graph.node[:]
    graph.node.extend(nodes)


def insert_arithmetic(graph, rng):
    shape = [int(rng.choice([1, 1, 4, 4, 3, 6])) for _ in range(rng.integers(5))]
    name = f"constant{len(graph.initializer)}"
    graph.initializer.append(numpy_helper.from_array(rng.uniform(0.5, 2, shape).astype("f"), name))
    insert(graph, rng.choice(tensors(graph)), rng, rng.choice(["Mul", "Add", "Sub", "Div"]), name)


def insert_transpose(graph, rng):
    perm = rng.permutation(len(graph.input[0].type.tensor_type.shape.dim)).tolist()
    insert(graph, rng.choice(tensors(graph)), rng, "Transpose", **({"perm": perm} if rng.random() < 0.8 else {}))


def insert_other(graph, rng):
    insert(graph, rng.choice(tensors(graph)), rng, rng.choice(["Identity", "Relu", "Neg"]))


def turn_a_weight(graph, rng):
    insert(graph, "w", rng, "Transpose")


def set_an_attribute(graph, rng):
    if nodes := [node for node in graph.node if node.op_type in ATTRIBUTES]:
        node = nodes[rng.integers(len(nodes))]
        name = rng.choice(list(ATTRIBUTES[node.op_type]))
        options = ATTRIBUTES[node.op_type][name]
        kept = [each for each in node.attribute if each.name not in (name, "auto_pad")]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute(name, options[rng.integers(len(options))])])


def swap_operands(graph, rng):
    node = graph.node[rng.integers(len(graph.node))]
    places = slice(1, 3) if node.op_type == "BatchNormalization" else slice(0, 2)
    node.input[places] = node.input[places][::-1]


def change_a_constant(graph, rng):
    tensor = graph.initializer[rng.integers(len(graph.initializer))]
    array = numpy_helper.to_array(tensor)
    options = [array.T, array.reshape(rng.permutation(array.shape).astype(int)), array * 0, array[None]]
    tensor.CopyFrom(numpy_helper.from_array(options[rng.integers(len(options))], tensor.name))


def read_a_tensor(graph, rng):
    name = rng.choice([*tensors(graph), *(each.name for each in graph.initializer)])
    graph.node.append(helper.make_node("Abs", [name], [f"read{len(graph.node)}"]))
    if rng.random() < 0.7:  # Otherwise the reader is dead.
        graph.output.add(name=graph.node[-1].output[0])


def let_a_caller_override(graph, rng):
    tensor = graph.initializer[rng.integers(len(graph.initializer))]
    if tensor.name not in [each.name for each in graph.input]:
        graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


MUTATIONS = [
    *(insert_arithmetic, insert_arithmetic, insert_transpose, insert_other, turn_a_weight, set_an_attribute),
    *(set_an_attribute, swap_operands, change_a_constant, read_a_tensor, let_a_caller_override),
]


def folds_rightly(seed):
    """Whether the mutant of this seed folds, or None if it does not run. It fails if the fold is wrong."""
    rng = np.random.default_rng(seed)
    mutant = copied(SEEDS[rng.integers(len(SEEDS))])
    for _ in range(rng.integers(1, 4)):
        MUTATIONS[rng.integers(len(MUTATIONS))](mutant.graph, rng)
    for output in mutant.graph.output:
        output.ClearField("type")
    samples = [random_feeds(mutant, size, offset=offset) for size, offset in ((4, 0), (1, 2))]
    try:
        samples = [(feeds, run(mutant, feeds)) for feeds in samples[: rng.integers(1, 3)]]
    except Exception:
        return None
    review = accepted(mutant, families="weights")
    for feeds, outputs in samples:
        for expected, actual in zip(outputs, run(review.model(), feeds), strict=True):
            assert actual.shape == expected.shape, seed
            finite = np.isfinite(expected)  # A division by zero shows the sign of that zero, which may change.
            extent = abs(expected[finite]).max(initial=1)
            np.testing.assert_allclose(actual[finite], expected[finite], 1e-3, 1e-4 * extent, err_msg=f"seed {seed}")
    return any(match.status == "accepted" for match in review)


@settings(max_examples=max(settings.default.max_examples, 300))
@given(st.integers(10**6, 10**9))
def test_no_mutant_folds_wrongly(seed):
    folds_rightly(seed)


@pytest.mark.slow
def test_many_mutants_run_and_many_of_those_fold():
    outcomes = list(map(folds_rightly, range(1500)))
    assert min(outcomes.count(True), outcomes.count(False)) > 250
