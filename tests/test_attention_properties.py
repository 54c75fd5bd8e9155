"""No attention, rotary embedding or activation folds wrongly, however it is mutated."""

import math

import numpy as np
import onnx
import pytest
from attentions import (
    ATTENTIONS,
    LOOK_ALIKES,
    ROTARIES,
    ROTARY_LOOK_ALIKES,
    SIZES,
    assert_same_everywhere,
    core,
    runs_of,
)
from claims import all_tensors
from graphs import LOWEST, accepted
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

pytestmark = [pytest.mark.any_stack, pytest.mark.slow]  # ONNX Runtime 1.23 aborts on some of the invalid mutants.

ACTIVATIONS = [
    "a = Mul(x, root) e = Erf(a) g = Add(e, one) h = Mul(x, g) y = Mul(h, half)",
    "s = Sigmoid(x) y = Mul(s, x)",
    "a = Add(x, one) b = Add(a, two) c = Clip(b, zero, six) m = Mul(x, c) y = Div(m, six)",
    "s = Softplus(x) t = Tanh(s) y = Mul(x, t)",
    "m = ReduceMax<axes = [-1]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)",
]
SEEDS = [case[0] for cases in (ATTENTIONS, LOOK_ALIKES, ROTARIES, ROTARY_LOOK_ALIKES) for case in cases.values()]
SEEDS = [each for each in SEEDS if each.ByteSize() < 1e4 and all(n.op_type != "Einsum" for n in each.graph.node)]
SEEDS += [core(body, "float[B, S, 4] x", 3, root=math.sqrt(0.5), six=6.0) for body in ACTIVATIONS * 2]
SWAPS = [["Add", "Sub", "Mul", "Max", "Min"], ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"], ["And", "Or"]]
SWAPS += [["Neg", "Identity", "Cos", "Sin", "Tanh", "Sigmoid", "Erf"]]
# Equal sizes let a mutant with mixed-up axes run.
EQUAL_SIZES = (dict.fromkeys("BSTP", 2), *SIZES[:3], dict.fromkeys("BSTP", 4), *SIZES[3:])
FILLED_SIZES = [each for each in EQUAL_SIZES if all(each.values())]


def pick(rng, options):
    return options[rng.integers(len(options))]


def constant(graph, value):
    graph.initializer.append(numpy_helper.from_array(np.asarray(value), f"constant{len(graph.initializer)}"))
    return graph.initializer[-1].name


def insert(graph, rng, *steps):
    """Put nodes before one input of one node. Each step is an op, its inputs with None for the data, and attributes."""
    position = rng.integers(len(graph.node))
    reader = graph.node[position]
    slot = rng.integers(len(reader.input))
    name = reader.input[slot]
    for op, inputs, attributes in steps:
        node = helper.make_node(
            op, [each or name for each in inputs], [name := f"new{len(graph.node)}"], name, **attributes
        )
        graph.node.insert(position, node)
        position += 1
    graph.node[position].input[slot] = name


def insert_arithmetic(graph, rng):
    shape = [pick(rng, [1, 1, 1, 2, 4]) for _ in range(pick(rng, [0, 0, 1, 2, 4, 5]))]
    other = constant(graph, (rng.uniform(0.5, 2, shape) * pick(rng, [1, 1, 1, -1, 0])).astype("f"))
    insert(graph, rng, (pick(rng, ["Mul", "Add", "Sub"]), pick(rng, [[None, other], [other, None]]), {}))


def insert_mask(graph, rng):
    """Add a mask that is a new input, with numbers that hide keys for good or only beside small scores."""
    keep, shape = (
        f"keep{len(graph.input)}",
        pick(rng, [["B", 1, "S", "T"], ["B", 1, 1, "T"], ["S", "S"], ["T"], ["S", 1]]),
    )
    graph.input.append(helper.make_tensor_value_info(keep, onnx.TensorProto.BOOL, shape))
    low, zero = (
        constant(graph, np.float32(each)) for each in (pick(rng, [LOWEST, LOWEST, -math.inf, -1e9, -1e30, -30]), 0)
    )
    softmax = next((k for k, node in enumerate(graph.node) if node.op_type == "Softmax"), None)
    if softmax is not None:
        scores, masked = graph.node[softmax].input[0], f"{keep}_scores"
        graph.node[softmax].input[0] = masked
        if rng.random() < 0.5:
            graph.node.insert(softmax, helper.make_node("Where", [keep, *rng.permutation([scores, low])], [masked]))
        else:
            graph.node.insert(softmax, helper.make_node("Add", [scores, f"{keep}_bias"], [masked]))
            graph.node.insert(softmax, helper.make_node("Where", [keep, zero, low], [f"{keep}_bias"]))


def insert_transpose(graph, rng):
    insert(graph, rng, ("Transpose", [None], {"perm": rng.permutation(pick(rng, [3, 4, 4])).tolist()}))


def insert_detour(graph, rng):
    """Two Transposes that undo each other."""
    perm = rng.permutation(pick(rng, [3, 4, 4]))
    insert(graph, rng, *(("Transpose", [None], {"perm": each.tolist()}) for each in (perm, np.argsort(perm))))


def insert_reshape(graph, rng):
    shape = pick(
        rng, [[0, 0, 0, 0], [0, 0, 0], [0, 0, -1, 2], [0, -1, 2, 4], [-1, 2, 2, 2], [0, 2, -1, 4], [2, -1, 0, 0]]
    )
    insert(graph, rng, ("Reshape", [None, constant(graph, shape)], {}))


def change_an_attribute(graph, rng):
    if attributes := [each for node in graph.node for each in node.attribute if each.name in ("perm", "axis", "axes")]:
        attribute = pick(rng, attributes)
        if attribute.name == "perm":
            attribute.ints[:] = rng.permutation(attribute.ints).tolist()
        elif attribute.ints:
            attribute.ints[0] = rng.integers(-3, 3)
        else:
            attribute.i = rng.integers(-3, 3)


def change_a_constant(graph, rng):
    if graph.initializer:
        tensor = pick(rng, graph.initializer)
        value = numpy_helper.to_array(tensor)
        with np.errstate(all="ignore"):
            changed = pick(rng, [value + 1, value - 1, -value, value * 2, value[None], np.flip(value)])
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(changed, value.dtype), tensor.name))


def swap_an_op(graph, rng):
    if nodes := [(node, ops) for node in graph.node for ops in SWAPS if node.op_type in ops]:
        node, ops = pick(rng, nodes)
        node.op_type = pick(rng, ops)


def swap_operands(graph, rng):
    node = pick(rng, graph.node)
    node.input[-2:] = node.input[-2:][::-1]


def rewire(graph, rng):
    position = rng.integers(len(graph.node))
    earlier = [*(each.name for each in graph.input), *(node.output[0] for node in graph.node[:position])]
    graph.node[position].input[rng.integers(len(graph.node[position].input))] = pick(rng, earlier[-6:])


def add_an_output(graph, rng):
    if (name := pick(rng, graph.node).output[0]) not in [each.name for each in graph.output]:
        graph.output.append(onnx.ValueInfoProto(name=name))


def change_a_size(graph, rng):
    size = pick(rng, pick(rng, graph.input).type.tensor_type.shape.dim)
    if size.dim_param:
        size.dim_value = pick(rng, [1, 2])
    else:
        size.dim_param = "P"


CHANGES = [insert_arithmetic, insert_mask, insert_mask, insert_transpose, insert_detour, insert_reshape, rewire]
CHANGES += [change_an_attribute, change_a_constant, swap_an_op, swap_operands, add_an_output, change_a_size]


def cancels(mutant, feeds):
    """Whether a mask has become huge and positive. With a negative one, the order of two Adds then decides a score."""
    return any((array[np.isfinite(array)].astype(float) > 1e8).any() for array in all_tensors(mutant, feeds).values())


def check_mutant(seed):
    """Returns whether the mutant folds, or None if it runs on no input."""
    rng, mutant = np.random.default_rng(seed), onnx.ModelProto()
    mutant.CopyFrom(pick(rng, SEEDS))
    for _ in range(rng.integers(1, 4)):
        pick(rng, CHANGES)(mutant.graph, rng)
    for output in mutant.graph.output:
        output.ClearField("type")
    if not (runs := runs_of(mutant, seed, FILLED_SIZES)) or any(cancels(mutant, feeds) for feeds, _ in runs):
        return None
    # ONNX Runtime's Concat passes over an empty operand of any shape, and may leave its result unwritten.
    has_concat = any(node.op_type == "Concat" for node in mutant.graph.node)
    sizes = FILLED_SIZES if has_concat else EQUAL_SIZES
    review = accepted(mutant, families="attention,activations", target=pick(rng, ["standard", "ort-cpu", "ort-cuda"]))
    if is_folded := any(match.status == "accepted" for match in review):
        assert_same_everywhere(mutant, review.model(), seed=seed, sizes=sizes, tolerance=1e-4, optimize=[False])
    return is_folded


@settings(max_examples=4 * settings.default.max_examples)
@given(st.integers(0, 2**32))
def test_no_mutant_folds_wrongly(seed):
    check_mutant(seed)


def test_many_mutants_fold():
    outcomes = [each for each in map(check_mutant, range(200)) if each is not None]
    assert len(outcomes) > 60
    assert 0.25 < np.mean(outcomes) < 0.9
