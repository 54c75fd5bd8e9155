"""Nothing changes beneath a save or a measurement, and no thread loses another's decision."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
from graphs import (
    GROUP_NORM,
    QUICK,
    folded,
    group_norm,
    layer_norm,
    model,
    needs_accurate_layer_norm,
    ops,
    residual_blocks,
    weight,
)

import normviz
from normviz.families.norms import recognition
from normviz.graph import loaded
from normviz.review.results import model_key

pytestmark = pytest.mark.any_stack


def test_a_snapshot_outlasts_later_decisions_and_targets():
    review = normviz.load(normviz.example("vae"))
    review.accept(*review.matches[:2])
    snapshot, expected = review.snapshot(), review.model()
    review.accept_all()
    review.target = "ort-cpu"
    assert onnx.load(snapshot.save("out.onnx")) == expected != review.model()


def test_the_callers_shapes_are_copied():
    shapes = {"x": [1, 8, None, None]}
    review = normviz.load(group_norm(), shapes=shapes)
    review.accept_all()
    shapes["x"][0] = 5
    assert review.model().graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1


def test_threads_lose_no_decision():
    review = normviz.load(residual_blocks(120))
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            switches = pool.map(lambda target: setattr(review, "target", target), ["ort-cpu", "standard"] * 5)
            list(pool.map(review.accept, review.matches)), list(switches)
            assert {match.status for match in review} == {"accepted"}
            assert sum(pool.map(lambda _: review.undo(), range(130))) == 120
    finally:
        sys.setswitchinterval(usual)
    assert {match.status for match in review} == {"open"}


@needs_accurate_layer_norm
def test_recommend_accepts_nothing_once_the_target_has_changed(timed_as):
    timed_as(0.5)
    review = normviz.load(layer_norm())
    assert review.recommend(progress=lambda _: setattr(review, "target", "ort-cpu")) == []
    assert (review.matches[0].status, review.matches[0].recommendation) == ("open", None)
    assert review.recommend() == review.matches


@needs_accurate_layer_norm
def test_recommend_yields_to_a_decision_that_is_made_meanwhile(timed_as):
    timed_as(0.5)
    review = normviz.load(residual_blocks(2))
    first, second = review
    assert review.recommend(progress=lambda _: review.reject(first)) == [second]
    assert first.status == "rejected"


def test_a_result_is_found_only_for_what_was_measured():
    review = normviz.load(group_norm())
    (match,) = review
    review.accept(match)

    def found():
        now = review.snapshot()
        whole = review.results.models.find(model_key(now), None)
        return whole and whole.result, review.results.of_form(now, match.form)

    one = review.compare(match, **QUICK)
    whole = review.compare(progress=lambda _: review.accept(match, form="layer-norm"), **QUICK)
    assert found() == (None, None)
    assert "Same outputs" not in review.report("report.html").read_text(encoding="utf-8")
    review.undo()
    assert found() == (whole, one)
    review.target = "ort-cpu"
    assert found() == (None, None)


def test_a_match_that_the_new_target_lacks_still_reads():
    review = normviz.load(folded(group_norm()), "ort-cpu")
    (match,) = review
    review.accept(match)
    review.target = "standard"
    assert (review.matches, match.id, match.status) == ([], "y", "accepted")
    assert ops(review.model()) == ["GroupNormalization"]


def test_a_decision_stays_with_its_chain_when_a_target_numbers_the_ids_anew():
    body = f"x = GroupNormalization<num_groups = 2>(start, w, w) {GROUP_NORM}"
    weights = {"ones": [1.0] * 4, "zeros": [0.0] * 4, "gamma": weight(8, 1, 1), "beta": weight(8, 1, 1), "w": weight(8)}
    original = model("(float[N, 8, H, W] start) => (float[N, 8, H, W] y)", body, 21, ir=10, **weights)
    for node in original.graph.node:
        node.name = f"/block/{node.name}"
    review = normviz.load(original)
    review.reject("block")
    review.target = "ort-cpu"
    assert [(match.id, match.status) for match in review] == [("block", "open"), ("block#2", "rejected")]
    review.accept("block")
    review.target = "standard"
    assert [(match.id, match.status) for match in review] == [("block", "rejected")]
    assert review.load_decisions(review.save_decisions("mine.json")) == []
    assert review["block"].status == "rejected"


def test_two_threads_that_save_to_one_path_leave_one_whole_pair():
    onnx.save(onnx.load(normviz.example("vae")), "model.onnx", save_as_external_data=True, size_threshold=0)
    review = normviz.load("model.onnx")
    snapshots = [review.snapshot()]
    review.accept_all()
    snapshots.append(review.snapshot())
    expected = [[t.raw_data for t in snapshot.model().graph.initializer] for snapshot in snapshots]
    with ThreadPoolExecutor(2) as pool:
        for _ in range(30):
            list(pool.map(lambda snapshot: snapshot.save("out.onnx"), snapshots))
            assert [tensor.raw_data for tensor in onnx.load("out.onnx").graph.initializer] in expected


def test_a_change_of_target_recognizes_nothing_anew(monkeypatch):
    review = normviz.load(normviz.example("vae"))
    monkeypatch.setattr(recognition, "_chains", None)
    monkeypatch.setattr(loaded, "infer", None)
    review.target = "ort-cpu"
    assert {match.form.name for match in review} == {"layer-norm"}


def test_undo_keeps_changes_and_not_copies():
    def bytes_for_each_accept(count):
        review = normviz.load(residual_blocks(count))
        matches = review.matches
        tracemalloc.start()
        for match in matches:
            review.accept(match)
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size / count

    assert bytes_for_each_accept(400) < 1.5 * bytes_for_each_accept(50)
