"""Toy forms and targets, added from outside: neighbours, several outputs, another domain, and overlaps."""

import json
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from graphs import (
    LAYER_NORM,
    assert_same,
    folded,
    group_norm,
    layer_norm,
    model,
    needs_accurate_layer_norm,
    ops,
    residual_blocks,
    weight,
)
from toys import Skip, WithResidual, register_toys
from widget import Browser

import normviz
from normviz.cli import main
from normviz.families.norms.forms.layer_norm import LayerNorm
from normviz.families.norms.forms.native import Native
from normviz.targets import TARGETS, register

FIRST, SECOND = "deviation1", "deviation2"
SKIP = "SkipLayerNormalization"


@pytest.fixture(autouse=True)
def _toys(_with_the_usual_targets_and_families):
    register_toys()


@pytest.fixture
def blocks():
    original = residual_blocks(2)
    del original.opset_import[1:]  # so that the form must bring its domain
    return original


def forms(review):
    return [(match.status, match.form and match.form.name) for match in review]


def test_they_show_in_scan_and_in_a_saved_model(blocks, capsys):
    onnx.save(blocks, "model.onnx")
    assert main(["scan", "model.onnx", "--target", "toy"]) == 0
    assert "skip [native, with-residual]" in capsys.readouterr().out
    assert main(["fold", "model.onnx", "-o", "out.onnx", "--target", "toy", "--verify"]) == 0
    saved = onnx.load("out.onnx")
    assert ops(saved) == ["Neg", "Tanh", SKIP, "Abs", SKIP, "Abs"]  # each Abs came before its chain
    assert {entry.domain: entry.version for entry in saved.opset_import} == {"": 17, "com.microsoft": 1}
    assert_same(blocks, saved)


def test_they_show_in_the_widget(blocks):
    browser = Browser(blocks)
    assert browser["header"]["targets"]["toy"] == "A toy runtime"
    browser.ask("retarget", target="toy")
    assert browser["rows"][0]["forms"] == ["skip", "native", "with-residual"]
    before, after = browser.sides()
    assert ("Before · 10 nodes" in before, "After · 1 node" in after, SKIP in after) == (True, True, True)
    browser.ask("decide", status="accepted")
    browser.ask("save", what="model", path="out.onnx", is_confirmed=False)
    browser.finish_tasks()
    assert ops(onnx.load("out.onnx")).count(SKIP) == 1


def test_each_is_measured_with_its_neighbours_and_all_its_outputs(blocks, monkeypatch):
    review = normviz.load(blocks, "toy")
    found = review.compare_forms(FIRST, providers="cpu", speed=False)
    assert {name: found[name].passed for name in found} == {"skip": True, "native": True, "with-residual": True}
    assert list(found["skip"].inputs) == ["y0", "z"]
    assert found["skip"].runs[0].probes[0].error_after.relative_error < 1e-5

    def with_a_wrong_sum(self, builder):
        first, second = map(builder.outer, self.neighbours[0].inputs)
        builder.output(builder.node(self.op, first, second, *builder.parameters(), epsilon=1e-5))
        builder.output(builder.node("Sub", first, second), self.finding.x)

    monkeypatch.setattr(Skip, "write", with_a_wrong_sum)
    wrong = normviz.load(blocks, "toy").compare(FIRST, providers="cpu", speed=False)
    assert (wrong.passed, wrong.outputs[0].name) == (False, "sum1")


def test_a_form_in_a_function_brings_its_domain_there():
    body = f"x = Add(a, b) {LAYER_NORM}"
    constants = "two = Constant<value_float = 2.0>() eps = Constant<value_float = 1e-5>()"
    function = f'<domain: "local", opset_import: ["": 17]> F (a, b, gamma, beta) => (y) {{ {constants} {body} }}'
    signature, weights = "(float[N, 3, 8] x) => (float[N, 3, 8] y)", {"gamma": weight(8), "beta": -weight(8)}
    original = model(signature, "y = local.F(x, x, gamma, beta)", functions=function, **weights)
    result = folded(original, target="toy")
    assert [node.op_type for node in result.functions[0].node] == [SKIP]
    assert_same(original, result)


def test_the_targets_objection_leads_to_the_next_form_or_is_the_refusal():
    edits = ("mean =", "s = Add(x, x) mean ="), ("[-1]>(x)", "[-1]>(s)"), ("Sub(x", "Sub(s")
    flat = layer_norm(*edits, shape="N, 8")
    assert forms(normviz.load(flat, "toy")) == [("open", "native")]
    (match,) = normviz.load(flat, "strict-toy")
    assert (match.code, match.reason, match.forms) == ("runtime", "The toy runtime takes three dimensions.", [])


@pytest.mark.parametrize("reader", ["t = Tanh(n)", "s = Shape<end = 1>(n) t = Cast<to = 1>(s)"])
def test_a_form_that_would_read_its_own_output_is_refused(reader):
    """The Add after the norm also reads something that is computed from the norm."""

    class Greedy(WithResidual):
        @property
        def neighbours(self):
            return (self.finding.scope.producers["y"],)

    register(replace(TARGETS["standard"], name="greedy", preferred=(Greedy,)))
    original = layer_norm(("y = Add(scaled, beta)", f"n = Add(scaled, beta) {reader} y = Add(n, t)"))
    (match,) = normviz.load(original, "greedy")
    assert (match.code, match.fault) == ("shared-tensor", "n")


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda b, x: b.node("Gelu", x), "opset 17 has no Gelu"),
        (lambda b, x: b.node("Neg", x, axis=1), "Unrecognized attribute: axis"),
        (lambda b, x: b.node("Neg", x, x), "input size 2"),
        (lambda b, x: b.node("Add", x, b.constant("c", 1, onnx.TensorProto.FLOAT16)), "inconsistent type"),
        (lambda b, x: b.node("Cast", x, to=10), "'y1' would change from float32 [N, 3, 8] to float16"),
        (lambda b, x: b.node("Flatten", x), "to float32 [N, 24]"),
    ],
)
def test_a_form_with_a_mistake_is_not_offered(blocks, monkeypatch, write, words):
    def mistaken(form, builder):
        builder.output(write(builder, builder.enter()))

    monkeypatch.setattr(Native, "write", mistaken)
    review = normviz.load(blocks)
    assert {(match.code, len(match.forms)) for match in review} == {("invalid", 0)}
    assert words in review[FIRST].reason


def test_a_form_that_leaves_out_an_output_is_not_offered(blocks, monkeypatch):
    monkeypatch.setattr(Skip, "write", lambda self, builder: builder.output(builder.node("Neg", builder.outer("z"))))
    with pytest.raises(normviz.NormvizError, match=r"does not write \['sum1'\]"):
        normviz.load(blocks, "toy").accept(FIRST, form=Skip.name)


def test_a_form_that_reads_what_it_replaces_is_not_offered(blocks, monkeypatch):
    def write(self, builder):
        builder.output(builder.node("Neg", builder.outer(self.finding.end.output)), self.neighbours[0].output)

    monkeypatch.setattr(WithResidual, "write", write)
    with pytest.raises(normviz.NormvizError, match="reads a result of Add 'y1'"):
        normviz.load(blocks, "toy").accept(FIRST, form="with-residual")


def test_a_form_that_is_valid_at_its_own_opset_only_writes_no_model(monkeypatch):
    def old_style(form, builder):
        mean = builder.node("ReduceMean", builder.enter(), axes=[0])
        builder.output(builder.node("Add", builder.enter(), mean))

    monkeypatch.setattr(LayerNorm, "write", old_style)
    review = normviz.load(normviz.example("vae"))
    review.accept(review.matches[0], form="layer-norm")
    review.accept_all()
    with pytest.raises(normviz.NormvizError, match="ReduceMean of opset 21 does not allow it"):
        review.save("out.onnx")


def test_a_form_is_refused_if_the_model_has_another_version_of_its_domain(blocks):
    blocks.opset_import.add(domain="com.microsoft", version=2)
    assert "needs version 1 of 'com.microsoft'" in normviz.load(blocks, "strict-toy")[FIRST].reason


def test_undo_under_another_target_brings_no_overlap_back(blocks):
    register(replace(TARGETS["standard"], name="residual", on_request=(WithResidual,)))
    review = normviz.load(blocks, "residual")
    review.accept(FIRST, form="with-residual")
    review.accept(SECOND)
    review.reject(SECOND)
    review.target = "toy"
    review.undo()
    assert [match.status for match in review] == ["accepted", "open"]


def test_accepting_a_form_that_overlaps_is_an_error_and_changes_nothing(blocks):
    review = normviz.load(blocks, "toy")
    review.accept(SECOND)
    with pytest.raises(normviz.NormvizError, match=f"replace Add 'sum2', as the form 'skip' of '{SECOND}' does"):
        review.accept(FIRST, form="with-residual")
    assert forms(review) == [("open", "skip"), ("accepted", "skip")]


def test_without_a_name_a_match_takes_the_next_form_that_is_free(blocks):
    review = normviz.load(blocks, "toy")
    review.accept(FIRST, form="with-residual")
    assert review[SECOND].form.name == "native"
    review.accept_all()
    assert_same(blocks, review.model())
    replayed = normviz.fold(blocks, "out.onnx", decisions=review.save_decisions("mine.json"))
    assert forms(replayed) == forms(review) == [("accepted", "with-residual"), ("accepted", "native")]


def test_a_match_with_no_free_form_is_refused_for_as_long_as_that_lasts(blocks):
    review = normviz.load(blocks, "strict-toy")
    review.accept(FIRST, form="with-residual")
    review.accept_all()
    assert (review[SECOND].status, review[SECOND].code, review[SECOND].fault) == ("refused", "overlap", "sum2")
    review.undo()
    assert review[SECOND].status == "open"


def test_a_file_with_two_forms_that_overlap_applies_the_first_and_reports_the_second(blocks):
    review = normviz.load(blocks, "toy")
    review.accept(FIRST, SECOND, form="skip")
    stored = json.loads(review.save_decisions("mine.json").read_text())
    stored["decisions"][0]["form"] = "with-residual"
    Path("mine.json").write_text(json.dumps(stored))
    (sentence,) = review.load_decisions("mine.json")
    assert sentence.startswith(f"'{SECOND}' was accepted, but is open again: its form 'skip' would replace Add")
    assert [match.status for match in review] == ["accepted", "open"]
    assert_same(blocks, review.model())
    review.reject(FIRST)
    assert review[SECOND].status == "open"


def test_a_change_of_target_warns_of_an_overlap_and_of_a_form_that_it_lacks(blocks):
    register(replace(TARGETS["standard"], name="residual", on_request=(WithResidual,)))
    review = normviz.load(blocks, "residual")
    review.accept(FIRST, form="with-residual")
    review.accept(SECOND)
    with pytest.warns(UserWarning, match="would replace Add 'sum2'"):
        review.target = "toy"
    assert_same(blocks, review.model())
    with pytest.warns(UserWarning, match="accepted as 'with-residual', but does not fold here"):
        review.target = "standard"
    review.target = "residual"
    assert forms(review) == [("accepted", "with-residual"), ("open", "native")]
    review.undo()
    assert forms(review) == [("accepted", "with-residual"), ("accepted", "native")]


@needs_accurate_layer_norm
def test_recommend_passes_over_a_form_that_overlaps_and_says_so(blocks, timed_as):
    timed_as(0.9, 1, 0.5, 0.6, 1)  # skip, native and with-residual for the first; skip and native for the second
    review = normviz.load(blocks, "toy")
    review.recommend()
    assert forms(review) == [("accepted", "with-residual"), ("accepted", "native")]
    assert "'skip': 1.7× faster, but it overlaps an accepted form." in review[SECOND].recommendation


def test_a_copy_of_a_target_behaves_as_the_original():
    register(replace(TARGETS["standard"], name="copy"))
    native = folded(group_norm(), target="copy")
    assert ops(native) == ["GroupNormalization"]
    assert normviz.load(native, "copy").matches == []
