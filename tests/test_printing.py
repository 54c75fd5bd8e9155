"""Whatever a model's names hold, printing a public object cannot steer a terminal or forge a line."""

import dataclasses
import pickle
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import QUICK, followed_by, group_norm, layer_norm, model, sheltered, weight

import normviz

pytestmark = pytest.mark.any_stack

HOSTILE = "\x1b[31m\x07\x9b\r\u202e\nforged"


def hostile(proto):
    """The model's file, in which every name is hostile, and so is the file's own."""
    graph = proto.graph
    for named in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        named.name += HOSTILE
    for node in graph.node:
        node.input[:], node.output[:] = ([name + HOSTILE for name in names] for names in (node.input, node.output))
    for dim in graph.input[0].type.tensor_type.shape.dim:
        if dim.dim_param:
            dim.dim_param += HOSTILE
    proto.producer_name = HOSTILE
    onnx.save(proto, path := Path(f"{len(list(Path().iterdir()))}{HOSTILE}.onnx"))
    return path


def assert_harmless(thing):
    for text in (str(thing), repr(thing), f"{thing}"):
        assert not re.search("[\x1b\x07\x9b\r\u202e]|\nforged", text), f"{type(thing).__name__}: {text!r}"


def assert_all_harmless(thing, seen):
    """Follow every public field and property. Plain strings are data, and keep the model's names as they are."""
    is_ours = type(thing).__module__.startswith("normviz")
    if isinstance(thing, str) or id(thing) in seen:
        return
    seen[id(thing)] = thing
    if is_ours:
        assert_harmless(thing)
    parts = thing.values() if isinstance(thing, Mapping) else thing if isinstance(thing, list | tuple) else []
    names = {name for name, member in vars(type(thing)).items() if isinstance(member, property)} if is_ours else set()
    names |= {field.name for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else set()
    for part in (
        *parts,
        *(getattr(thing, name) for name in names - {"finding", "meaning", "refusal", "part"} if name[0] != "_"),
    ):
        assert_all_harmless(part, seen)


@pytest.mark.slow
def test_every_public_object_prints_without_control_characters(timed_as):
    timed_as(1)
    first = hostile(followed_by(layer_norm(), "e = Mul(n, big) y = Mul(e, e)", big=1e3))
    second = hostile(followed_by(layer_norm(), "e = Mul(n, big) y = Add(e, e)", big=1e3))
    rule = normviz.Rule("square", "y = Mul(x, x)", "y = Pow(x, 2)")
    review, diff, seen = normviz.load(first, rules=[rule]), normviz.diff(first, second), {}
    review.accept_all()
    audit, match = review.audit(), review.matches[0]
    measured = [review.compare(**QUICK), review.compare_forms(match, **QUICK), diff.measure(), audit]
    measured.append(review.check(expected=dict.fromkeys((f"x{HOSTILE}", f"y{HOSTILE}"), weight(1, 8, 8))))
    assert measured[-1].origin
    half = normviz.load(first, precision="float16")
    half.recommend()
    mixed = normviz.load(first, changes=second)
    mixed.recommend()
    assert audit.findings
    assert diff.regions
    assert half.conversion.remedies
    assert_all_harmless([half, mixed, rule, review, review.overview(), diff, *measured], seen)
    classes = {each for name in normviz.__all__ if isinstance(each := getattr(normviz, name), type)}
    assert {each for each in classes if not any(isinstance(thing, each) for thing in seen.values())} == {
        normviz.NormvizError,
        normviz.OutputsDifferError,
    }
    for widget in (normviz.inspect(review), normviz.inspect(diff)):
        assert_harmless(widget)
        widget.close()


def test_a_name_is_written_out_in_print_and_stays_as_it_is_in_data():
    overview = normviz.load(hostile(layer_norm())).overview()
    assert r"x\x1b[31m\x07\x9b\r\u202e\nforged" in str(overview)
    assert overview.inputs[0].name == f"x{HOSTILE}"


def test_an_error_prints_without_control_characters():
    with pytest.raises(normviz.NormvizError, match="forged") as caught:
        normviz.load(hostile(model("(float[2] x) => (float[2] y)", "y = Add(x, nowhere)")))
    assert_harmless(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.slow
def test_a_failed_check_keeps_its_own_lines():
    path, rule = hostile(model("(float[2] x) => (float[2] y)", "y = Neg(x)")), ("wrong", "y = Neg(x)", "y = Abs(x)")
    review = normviz.load(path, rules=[normviz.Rule(*rule)])
    review.accept(*review.matches)
    decisions, inputs = review.save_decisions("d.json"), {f"x{HOSTILE}": np.ones(2, np.float32)}
    with pytest.raises(normviz.OutputsDifferError, match="\n  input x") as caught:
        normviz.fold(path, "out.onnx", rules=[normviz.Rule(*rule)], decisions=decisions, verify=True, inputs=inputs)
    assert_harmless(caught.value)


def test_warnings_print_without_control_characters():
    proto = followed_by(sheltered(group_norm()), "y = com.microsoft.Gelu(n)")
    proto.graph.node[-1].op_type += HOSTILE
    review = normviz.load(path := hostile(proto), target="ort-cuda")
    review.accept(review.matches[0], form="fused-cuda")
    decisions = review.save_decisions("d.json")
    with pytest.warns(UserWarning, match="forged") as of_target:
        review.target = "ort-cpu"
    review.target = "portable"
    with pytest.warns(UserWarning, match="forged") as of_saving:
        review.save("out.onnx")
    with pytest.warns(UserWarning, match="forged") as of_folding, suppress(normviz.NormvizError):
        normviz.fold(path, "out.onnx", target="ort-cpu", decisions=decisions)
    for warning in (*of_target, *of_saving, *of_folding):
        assert_harmless(warning.message)
