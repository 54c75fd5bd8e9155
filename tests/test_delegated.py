"""Each op whose shapes we take from onnx or from a rule, against ONNX Runtime: at each opset, with axes of size 1.

The nodes and their inputs are those of onnx's own conformance cases.
"""

import itertools
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from claims import all_tensors, false_claims
from graphs import RUNTIME_VERSION, model, random_feeds, session
from hypothesis import settings
from onnx.backend.test.case.node import collect_testcases

from normviz.graph.inference.delegated import DELEGATED, RANK_ONLY
from normviz.graph.opset import OLDEST, ir_version_for

pytestmark = pytest.mark.slow

IN_OTHER_NODES = {
    "SplitToSequence": "s = SplitToSequence<axis = 1>(x) y = SequenceAt(s, zero)",
    "SequenceAt": "s = SplitToSequence<axis = 1, keepdims = 0>(x) y = SequenceAt(s, zero)",
    "SequenceConstruct": "s = SequenceConstruct(x, z) y = SequenceAt(s, one)",
    "SequenceInsert": "s = SequenceConstruct(x) t = SequenceInsert(s, z) y = SequenceAt(t, one)",
    "SequenceEmpty": "s = SequenceEmpty() t = SequenceInsert(s, z) y = SequenceAt(t, zero)",
    "SequenceErase": "s = SequenceConstruct(x, z) t = SequenceErase(s, zero) y = SequenceAt(t, zero)",
    "SequenceLength": "s = SequenceConstruct(x, z) y = SequenceLength(s)",
    "ConcatFromSequence": """s = SequenceConstruct(x, z) y = ConcatFromSequence<axis = 1>(s)
        t = SequenceConstruct(x, x) w = ConcatFromSequence<axis = 0, new_axis = 1>(t)""",
    **{op: f"y = {op}<shape = [2, 1]>()" for op in ("RandomNormal", "RandomUniform")},
    **{op: f"y = {op}(x)" for op in ("RandomNormalLike", "RandomUniformLike")},
}
"""onnx has no case of these, or none in which the runtime gives a tensor."""
WITH_RULES = {*RANK_ONLY, "Einsum", "LayerNormalization", "PRelu", "RMSNormalization"}
CASES_FOR_EACH_OP = settings.default.max_examples // 30


@pytest.fixture(scope="module")
def cases():
    """By op: a node, and arrays for its inputs."""
    found = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases(None)
    for case in collected:
        graph, arrays = case.model.graph, case.data_sets[0][0]
        if len(graph.node) == 1 and all(isinstance(a, np.ndarray | np.generic) and a.dtype.kind != "V" for a in arrays):
            feeds = {value.name: np.asarray(array) for value, array in zip(graph.input, arrays, strict=False)}
            found[graph.node[0].op_type].append((graph.node[0], feeds))
    return found


def opsets_of(op):
    versions = (s.since_version for s in onnx.defs.get_all_schemas_with_history() if s.name == op and not s.domain)
    return sorted({max(version, OLDEST) for version in versions})


def model_of(node, opset, feeds, declare):
    """`declare` gives an input's shape from its position and array, or the array itself to make it a constant."""
    graph = onnx.GraphProto(name="g", node=[node], output=[onnx.ValueInfoProto(name=n) for n in node.output if n])
    for position, (name, array) in enumerate(feeds.items()):
        if isinstance(declared := declare(position, array), np.ndarray):
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        else:
            dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, declared))
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=ir_version_for(opset))


DECLARATIONS = [
    lambda position, array: array.shape,
    lambda position, array: [None] * array.ndim,
    lambda position, array: array if position else array.shape,
    lambda position, array: array if position else [None] * array.ndim,
    lambda position, array: array if position else None,
    lambda position, array: None if position else array.shape,
    lambda position, array: [None] * array.ndim if position else array.shape,
]


def with_axes_of_one(feeds):
    """The arrays as they are; with one axis of one of them cut to size 1; and with that axis of all of them."""

    def cut(array, axis):
        return array.take([0], axis) if -array.ndim <= axis < array.ndim and array.size else array

    yield feeds
    for axis in range(-4, 4):
        yield {name: cut(array, axis) for name, array in feeds.items()}
        yield from (feeds | {name: cut(array, axis)} for name, array in feeds.items())


def runs_of(node, opset, feeds):
    """All tensors of each run that the runtime accepts."""
    try:
        runner = session(model_of(node, opset, feeds, lambda position, array: None))
    except Exception:  # The node is not of this opset, or has no kernel there.
        return
    for varied in {str([a.shape for a in each.values()]): each for each in with_axes_of_one(feeds)}.values():
        try:
            yield varied, dict(zip(filter(None, node.output), runner.run(None, varied), strict=True))
        except Exception:  # These shapes do not go together.
            continue


@pytest.mark.parametrize("op", sorted(DELEGATED - IN_OTHER_NODES.keys() | WITH_RULES))
def test_every_claim_holds(op, cases):
    if RUNTIME_VERSION < (1, 32) and op in ("Col2Im", "GatherND", "MaxUnpool", "Resize"):
        pytest.skip("an older runtime may crash on shapes that do not go together")
    runs, some = 0, cases[op][:: max(1, len(cases[op]) // CASES_FOR_EACH_OP)]
    for (node, given), opset in itertools.product(some, opsets_of(op)):
        for feeds, outputs in runs_of(node, opset, given):
            runs += 1
            for declare in DECLARATIONS:
                proto = model_of(node, opset, feeds, declare)
                assert not list(false_claims(proto, feeds | outputs)), (opset, [a.shape for a in feeds.values()])
    if not runs and RUNTIME_VERSION < (1, 32):
        pytest.skip("the installed onnx or ONNX Runtime lacks the op")
    assert runs


@pytest.mark.parametrize("shapes", [("2, 3, 4", "2, 1, 4"), ("1, 1, 4", "1, 5, 4"), ("N, S, 4", "N, T, 4")])
@pytest.mark.parametrize("op", IN_OTHER_NODES)
def test_every_claim_holds_among_other_nodes(op, shapes):
    proto = model("(float[{}] x, float[{}] z) => (float y)".format(*shapes), IN_OTHER_NODES[op], zero=0, one=1)
    for size in (1, 2):
        assert not list(false_claims(proto, all_tensors(proto, random_feeds(proto, size))))
