"""ONNX's own node tests, lowered, on today's ONNX Runtime and on the oldest that loads each opset."""

import re
import warnings
from collections import Counter
from contextlib import suppress
from functools import cache

import ml_dtypes
import numpy as np
import onnx
import pytest
import runtimes
from edits import copied
from graphs import RUNTIME_VERSION, lowered, opsets, run
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import normviz

pytestmark = pytest.mark.slow


@cache
def node_tests():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    # The first is random. The second divides 0 by 0, on which onnx 1.19 and the runtime disagree at every opset.
    left_out = ["bernoulli", "test_l2normalization_axis_0"]
    if RUNTIME_VERSION < (1, 32):  # ONNX has since corrected the order of shared heads, and the causal mask.
        left_out += ["attention"]
    return [case for case in cases if not any(name in case.name for name in left_out)]


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def variants_of(case):
    """The model and its inputs: as they are, and with later vectors as constants, as exporters write them."""
    feeds = {
        value.name: _array(each) for value, each in zip(case.model.graph.input, case.data_sets[0][0], strict=False)
    }
    yield case.model, feeds
    proto, feeds = copied(case.model), dict(feeds)
    for value in list(proto.graph.input)[1:]:
        if isinstance(array := feeds.get(value.name), np.ndarray) and array.ndim <= 1 and array.dtype.kind in "ifb":
            proto.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(value.name), value.name))
            proto.graph.input.remove(value)
    if proto != case.model:
        yield proto, feeds


def are_equal(expected, actual, case):
    if isinstance(expected, list | tuple):
        return len(expected) == len(actual) and all(map(are_equal, expected, actual, [case] * len(actual)))
    expected, actual = np.asarray(_array(expected)), np.asarray(actual)
    if expected.shape != actual.shape or expected.dtype.kind in "OUS":
        return np.array_equal(expected, actual)
    least = 2e-2 if expected.dtype == ml_dtypes.bfloat16 else 2e-3 if expected.dtype.itemsize <= 2 else 1e-6
    return np.allclose(actual.astype(float), expected.astype(float), max(case.rtol, least), max(case.atol, least), True)


def outputs_or_none(evaluate, proto, feeds):
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return evaluate(proto, feeds)
    return None


def by_reference(proto, feeds):
    return ReferenceEvaluator(proto).run(None, feeds)


def lowerings(opset):
    """Each test of a later opset, with its model, its inputs, and the lowered model or None for a refusal."""
    for case in node_tests():
        for original, feeds in variants_of(case) if max(opsets(case.model), default=0) > opset else ():
            try:
                yield case, original, feeds, lowered(original, opset)
            except normviz.NormvizError as error:
                if f"cannot be lowered to opset {opset}" not in str(error):
                    raise
                yield case, original, feeds, None


@pytest.fixture(scope="module", params=sorted(runtimes.OLDEST))
def all_lowered(request):
    return request.param, list(lowerings(request.param))


def outcome_of(case, original, feeds, result, opset):
    """ONNX Runtime decides where it can. onnx's evaluator does not tell the versions of most ops apart."""
    if result is None:
        return "refused"
    onnx.checker.check_model(result)
    assert opsets(result) == {opset}
    expected = case.data_sets[0][1]
    for evaluate in (run, by_reference):
        before, actual = (outputs_or_none(evaluate, proto, feeds) for proto in (original, result))
        if before is not None and actual is not None and are_equal(before, actual, case):
            return "equal"
        # Where the runtime departs from ONNX, the lowered model may not change sides.
        if evaluate is run and before is not None and RUNTIME_VERSION >= (1, 32):
            return "wrong"
        if actual is not None and are_equal(expected, actual, case):
            return "equal"
        is_at_fault_itself = before is not None and not are_equal(expected, before, case)
        if not is_at_fault_itself and (actual is not None or before is not None):
            return "wrong"
    return "unchecked"


def test_they_give_equal_outputs_or_a_refusal(all_lowered):
    opset, cases = all_lowered
    outcomes = [(each[0].name, outcome_of(*each, opset)) for each in cases]
    counts = Counter(outcome for _, outcome in outcomes)
    print(f"to opset {opset}: {dict(counts)}")
    assert [name for name, outcome in outcomes if outcome == "wrong"] == []
    # Refusing all would be no wrong result either.
    assert counts["equal"] > counts["refused"] + 20 * counts["unchecked"]


# The old runtimes get these wrong in a model that was exported at their own opset too.
FAULTS_OF_OLD_RUNTIMES = re.compile("empty|zero_selections|zero_size|negative_pad|^test_dft|^test_stft")
COMMON_TYPES = {np.dtype(each) for each in ("float32", "bool")}


def _is_plain(arrays):
    return all(
        isinstance(each, np.ndarray) and each.dtype.kind in "fiub" and each.dtype.isbuiltin == 1 for each in arrays
    )


def test_what_lowering_wrote_runs_on_the_oldest_runtime(all_lowered, python_in):
    """An old runtime may lack the kernel for a rarer type, but it must give no other values."""
    opset, cases = all_lowered
    python, jobs = python_in(runtimes.OLDEST[opset]), []
    for case, original, feeds, result in cases:
        if result is None or result.graph.node == original.graph.node or "expanded" in case.name:
            continue
        today = None if FAULTS_OF_OLD_RUNTIMES.search(case.name) else outputs_or_none(run, result, feeds)
        if today is not None and _is_plain([*feeds.values(), *today]):
            jobs.append((case, result, feeds, today))
    wrong = []
    results = runtimes.run_all(python, [(result, feeds) for _, result, feeds, _ in jobs])
    for (case, result, feeds, today), old in zip(jobs, results, strict=True):
        if not isinstance(old, str):
            wrong += [] if are_equal(today, old, case) else [case.name]
        elif "NOT_IMPLEMENTED" not in old or _has_common_types(result, feeds):
            wrong.append(f"{case.name}: {old}")
    assert wrong == []
    assert len(jobs) > 100


def _has_common_types(proto, feeds):
    casts = {each.i for node in proto.graph.node for each in node.attribute if each.name == "to"}
    return onnx.TensorProto.DOUBLE not in casts and next(iter(feeds.values()), np.float32()).dtype in COMMON_TYPES
