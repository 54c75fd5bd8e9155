"""The inspector with a second model's changes, driven as its browser side drives it."""

import shutil

import numpy as np
import onnx
import pytest
from graphs import followed_by, layer_norm, random_feeds, weight
from other_tools import quantize_dynamic, quantize_static
from widget import Browser, text_of

import normviz

FLOAT, INT8 = normviz.example("outlier"), normviz.example("outlier-int8")
WORST = "layers.3/down@changes"


def ranked(source=FLOAT, **options):
    browser = Browser(source, **options)
    browser.measure()
    return browser


def accepted(browser):
    return [match.id for match in browser.inspector.review if match.status == "accepted"]


def test_small_models_are_ranked_unasked_for_the_list_the_table_and_the_map():
    browser = ranked(changes=INT8)
    assert browser["header"]["worst"] == WORST
    assert [key for key, score in browser["scores"].items() if score["tone"] == "bad"] == [
        "layers.1/down@changes",
        WORST,
    ]
    browser.select(WORST)
    assert "0.21" in browser.table()["theirs"]
    assert ["MatMulInteger" in side for side in browser.sides()] == [False, True]
    assert "the most harm comes from region 9" in text_of(browser.ask("results")["rank"]["html"])


def test_other_inputs_make_the_ranking_out_of_date():
    browser = ranked(changes=INT8)
    np.savez("ids.npz", input_ids=np.arange(1, 9)[None])
    release = browser.hold_tasks()
    browser.set_inputs(inputs="ids.npz")
    assert (browser["header"]["worst"], browser["scores"]) == ("", {})
    assert "have not been ranked on ids.npz" in text_of(browser.ask("results")["rank"]["html"])
    release.set()


def test_a_diff_opens_as_its_changes_and_keeps_its_measurement():
    found = normviz.diff(FLOAT, INT8)
    found.measure(inputs={"input_ids": np.arange(1, 9)[None]})
    browser = Browser(found)
    assert browser.inspector.diff is found
    assert browser["scores"][WORST]["error"] == found.regions[8].own_error
    with pytest.raises(normviz.NormvizError, match="A Diff has its second model"):
        normviz.inspect(found, changes=INT8)


def test_a_second_model_is_chosen_and_dropped_without_losing_a_decision():
    shutil.copy(INT8, "int8.onnx")
    browser = Browser(FLOAT)
    browser.measure("rank")
    assert "No second model is open" in browser["notice"]["text"]
    assert "No such file" in browser.reply("set_changes", path="absent.onnx")["error"]
    browser.ask("set_changes", path="int8.onnx")
    browser.finish_tasks()
    assert browser["header"]["worst"] == WORST
    browser.decide("embedding@changes", "accepted")
    browser.ask("set_changes", path="")
    assert (browser["rows"], browser["header"]["second"]) == ([], "")
    browser.ask("set_changes", path="int8.onnx")
    assert accepted(browser) == ["embedding@changes"]
    browser.ask("set_changes", path=str(FLOAT))
    assert "No change" in browser["notice"]["text"]
    browser.finish_tasks()


def test_another_mix_than_the_recommended_one_is_measured_when_it_is_taken():
    browser = ranked(changes=INT8)
    browser.ask("recommend")
    browser.finish_tasks()
    assert "Accepted 9 of 11" in browser["notice"]["text"]
    assert browser.row(WORST)["advice"] == "left out"
    assert "Your mix · 9 of 11 changes ✓ Within the tolerance" in text_of(browser.ask("results")["rank"]["html"])
    browser.accept_shown()
    assert "2 that Recommend has left out" in browser["notice"]["text"]
    browser.ask("take_changes", count=11)
    browser.finish_tasks()
    assert (len(accepted(browser)), browser["notice"]["tone"]) == (11, "bad")
    assert f"the most harm comes from {WORST}" in browser["notice"]["text"]
    quantize_dynamic(FLOAT, "other.onnx", per_channel=True)
    browser.ask("set_changes", path="other.onnx")
    browser.finish_tasks()
    assert "Mixes" not in browser.ask("results")["rank"]["html"]


def test_taking_a_mix_overturns_no_decision_and_recommend_replaces_it():
    review = normviz.load(FLOAT, changes=INT8)
    review.recommend(inputs={"input_ids": np.arange(1, 9)[None]}, tolerance=0.05)
    browser = Browser(review)
    assert "Error against the size saved" in browser.ask("results")["rank"]["html"]
    browser.decide(WORST, "accepted")
    browser.ask("take_changes", count=0)
    assert accepted(browser) == [WORST]
    browser.decide(WORST, "open")
    browser.ask("take_changes", count=11)
    browser.finish_tasks()
    assert len(accepted(browser)) == 11
    review.recommend(tolerance=0.05)
    assert WORST not in accepted(browser)


def test_saving_a_mix_that_was_never_compared_says_so():
    browser = ranked(changes=INT8)
    browser.decide(WORST, "accepted")
    browser.ask("save", what="model", path="mix.onnx", is_confirmed=False)
    browser.finish_tasks()
    assert browser["notice"]["tone"] == "warn"
    assert "Compare model" in browser["notice"]["text"]


def test_accepting_all_folds_a_norm_and_leaves_the_change_that_quantizes_it():
    first = followed_by(layer_norm(), "y = MatMul(n, w)", w=weight(8, 8))
    onnx.save(first, "a.onnx")
    quantize_static("a.onnx", "b.onnx", [random_feeds(first, 2)], op_types_to_quantize=["MatMul", "Mul", "Add"])
    browser = Browser("a.onnx", changes="b.onnx")
    browser.accept_shown()
    statuses = [(match.kind, match.status) for match in browser.inspector.review]
    assert sorted(statuses) == [
        ("LayerNormalization", "accepted"),
        ("Quantization", "accepted"),
        ("Quantization", "refused"),
    ]
