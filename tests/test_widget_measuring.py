"""The inspector's measurements: in the background, and never shown for settings that they were not made with."""

import json
import os
import platform
import sys
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from attentions import ATTENTIONS
from graphs import (
    group_norm,
    layer_norm,
    model,
    needs_accurate_layer_norm,
    ops,
    residual_blocks,
    sheltered,
    unforeseen_mean,
)
from runtimes import stand_in
from widget import Browser, text_of

import normviz
from normviz.ui import tasks

pytestmark = [pytest.mark.slow, pytest.mark.any_stack]

VAE = normviz.example("vae")


def save_inputs(name, seed=0):
    np.savez(name, x=np.random.default_rng(seed).standard_normal((1, 8, 3, 5), np.float32))


def collapsed_lines(path):
    after_overview = Path(path).read_text("utf-8").split("<h2>The whole model")[1]
    return [text_of(part.split("</summary>")[0]) for part in after_overview.split("<summary>")[1:]]


def test_every_form_of_the_match_in_view_gets_its_figures(timed_as):
    timed_as(2, 0.5)
    browser = Browser(sheltered(group_norm()), providers="cpu")
    assert "not measured" in browser.table()["native"]
    browser.measure()
    table = browser.table()
    assert table["native"].startswith("21 ✓ same")
    assert (table["native"][-5:], table["layer-norm"][-5:], table[None][-3:]) == ("2.00×", "0.50×", "1 s")
    assert "⚠ 2× slower on CPU" in browser.ask("forms")["warnings"]
    assert browser["scores"]["normed"]["text"]["graph"] == "2.00×"
    assert browser["task"] == {"message": "", "pending": []}


@needs_accurate_layer_norm
@pytest.mark.parametrize(("ratio", "best"), [(0.5, "layer-norm"), (2, None)])
def test_the_best_row_has_a_badge(timed_as, ratio, best):
    timed_as(2, ratio)
    browser = Browser(sheltered(group_norm()), providers="cpu")
    browser.measure()
    assert [form for form, text in browser.table().items() if "best on CPU" in text] == [best]


@pytest.mark.parametrize(
    ("source", "has_column"),
    [
        (group_norm(), True),
        (model("(float[N, 8] x) => (float[N, 8] y)", "s = Sigmoid(x) y = Mul(x, s)"), False),
        (ATTENTIONS["static"][0], False),
    ],
    ids=["GroupNorm", "SiLU", "attention"],
)
def test_the_table_has_a_column_for_a_large_mean_only_where_that_matters(timed_as, source, has_column):
    timed_as(1)
    browser = Browser(source, providers="cpu")
    browser.measure()
    head = text_of(browser.ask("forms")["head"])
    assert ("CPU error" in head, "at mean 100" in head) == (True, has_column)


def test_a_kernel_that_has_not_run_gets_no_tick_and_no_figures():
    browser = Browser(VAE, target="ort-cuda")
    browser.select("decoder/conv_norm_out")
    browser.measure()
    assert browser.table()["fused-cuda"] == "17 same on CPU – – no kernel not measured"


@pytest.mark.parametrize("change", [{"tolerance": "1e-12"}, {"inputs": "real.npz"}, {"seed": "3"}, {"dims": "N=2"}])
def test_figures_go_when_a_setting_changes_and_come_back_with_it(change):
    save_inputs("real.npz")
    browser = Browser(group_norm(shape="N, 8, 3, 5"), providers="cpu")
    browser.measure()
    browser.measure("compare")
    earlier = browser.ask("inputs")["fields"]
    assert "error" not in browser.set_inputs(**change)
    assert "not measured" in browser.table()["native"]
    assert (browser["scores"], browser.ask("figures", part="accuracy")) == ({}, "")
    assert browser.ask("results")["compare"]["changed"] == ("the inputs" if "inputs" in change else "the settings")
    browser.measure()
    assert next(iter(change.values())) in browser.ask("forms")["basis"]
    browser.set_inputs(**earlier)
    assert "✓ same" in browser.table()["native"]
    assert browser.ask("results")["compare"]["changed"] == ""


def test_a_file_of_inputs_that_is_written_again_is_measured_again():
    save_inputs("real.npz")
    browser = Browser(group_norm(shape="N, 8, 3, 5"), providers="cpu", inputs="real.npz")
    browser.measure()
    save_inputs("real.npz", seed=1)
    os.utime("real.npz", (0, 0))
    release = browser.hold_tasks()
    browser.ask("watch")
    assert "not measured" in browser.table()["native"]
    release.set()
    browser.finish_tasks()
    assert "✓ same" in browser.table()["native"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"inputs": "absent.npz"}, "Cannot read inputs"),
        ({"tolerance": "tight"}, "must be a number"),
        ({"tolerance": "-1"}, "share of an output's peak"),
        ({"tolerance": "1e4"}, "would pass even all zeros"),
        ({"seed": "1.5"}, "whole number"),
        ({"dims": "nothing=2"}, "nothing"),
        ({"shapes": "x=1,2"}, "but it is"),
        ({"shapes": "x"}, "is not a name and a shape"),
    ],
)
def test_a_wrong_setting_is_named_and_changes_nothing(change, words):
    browser = Browser(group_norm())
    header = browser["header"]
    assert words in browser.set_inputs(**{"seed": "7"} | change)["error"]
    assert browser["header"] == header


def test_inputs_from_python_stay_unless_their_field_is_changed():
    browser = Browser(group_norm(shape="N, 8, 3, 5"), inputs={"x": np.ones((1, 8, 3, 5))})
    browser.set_inputs(tolerance="0.01")
    assert browser["header"]["inputs"] == "given arrays, tolerance 0.01"
    browser.set_inputs(inputs="")
    assert browser["header"]["inputs"] == "generated, tolerance 0.01"


def test_new_shapes_keep_the_review_its_decisions_and_its_undo():
    browser = Browser(VAE)
    review = browser.inspector.review
    review.reject(review.matches[1])
    review.accept(review.matches[0], form="layer-norm")
    assert "error" not in browser.set_inputs(shapes="latent = [1, 4, 8, 8]")
    assert browser.inspector.review is review
    assert "1×16×8×8" in browser.sides()[0]
    assert (browser["statuses"][:3], review.matches[0].form.name) == ("aro", "layer-norm")
    assert "shapes={'latent': [1, 4, 8, 8]}" in review.code()
    review.undo()
    assert browser["statuses"][:3] == "oro"


def test_providers_are_set_once_for_all_measurements():
    browser = Browser(layer_norm())
    assert "is no program" in browser.reply("set_providers", chosen=[], python="absent/python")["error"]
    browser.ask("set_providers", chosen=["CPU", "TensorRT"], python="")
    browser.measure()
    browser.measure("compare")
    assert browser["header"]["providers"] == "CPU, TensorRT"
    assert "TensorRT" in browser.ask("forms")["head"]
    assert "TensorRT: unavailable" in browser.ask("results")["compare"]["html"]


@pytest.mark.parametrize("place", [{"chosen": ["CUDA"], "python": ""}, {"chosen": [], "python": sys.executable}])
def test_figures_go_when_they_are_to_be_measured_elsewhere(place):
    browser = Browser(layer_norm(), providers="cpu")
    browser.measure()
    browser.measure("compare")
    header = browser["header"]["providers"]
    browser.ask("set_providers", **place)
    assert (browser["scores"], browser["header"]["providers"] != header) == ({}, True)
    assert "not measured" in browser.table()["native"]
    assert browser.ask("results")["compare"]["changed"] == "the settings"


def test_fixed_shapes_show_in_the_header_and_on_saving():
    browser = Browser(VAE)
    browser.set_inputs(shapes="latent=1,4,8,8")
    browser.ask("save", what="model", path="out.onnx", is_confirmed=False)
    browser.finish_tasks()
    assert browser["header"]["inputs"] == "fixed shapes, generated"
    assert "holds only for the fixed shapes of latent" in browser["notice"]["text"]


def test_the_result_of_the_whole_model_is_marked_once_the_folds_change():
    browser = Browser(layer_norm())
    browser.measure("compare")
    browser.ask("decide", status="accepted")
    assert browser.ask("results")["compare"]["changed"] == "the folds"
    browser.ask("undo")
    assert browser.ask("results")["compare"]["changed"] == ""


def test_the_audit_marks_its_node_and_its_fixes_are_one_step():
    browser = Browser(normviz.example("llama-float16"), families="norms")
    browser.select("model/model/norm")
    assert "nv-node nv-fault" not in browser.picture()
    browser.measure("audit")
    assert "nv-node nv-fault" in browser.picture()
    assert browser.ask("results")["fixes"] == 5  # Two are for norms like the three that overflow.
    browser.ask("accept_fixes")
    assert (browser["statuses"], browser.ask("results")["audit"]["changed"]) == ("aaaaa", "the folds")
    assert len(browser.ask("undo")) == 5


def test_what_the_audit_found_shows_in_the_list_and_the_table_of_a_large_model(monkeypatch):
    monkeypatch.setattr(tasks, "_SMALL_MODEL", 0)
    browser, key = Browser(normviz.example("llama-float16")), "model/model/norm"
    browser.select(key)
    browser.measure()
    assert "do not show an overflow" in browser.ask("forms")["basis"]
    browser.measure("audit")
    browser.inspector.review.accept(browser["rows"][0]["id"])
    browser.measure()
    assert "overflows" in browser.ask("forms")["findings"][0]
    assert ("✕ float16" in browser.table()[None], "✓ better" in browser.table()["plain"]) == (True, True)
    assert [score["text"]["graph"] for score in browser["scores"].values()] == ["✕ float16"] * 3
    browser.ask("decide", status="accepted")
    assert browser["scores"][key]["text"]["graph"] != "✕ float16"


def test_recommend_does_not_put_random_tensors_in_place_of_real_activations():
    browser = Browser(layer_norm(), providers="cpu")
    browser.measure()
    browser.measure("recommend")
    assert browser.ask("forms")["basis"].startswith("Errors on the activations")


def test_no_row_is_best_on_empty_tensors():
    browser = Browser(group_norm(shape="N, 8, 3, 5"), providers="cpu", dims={"N": 0})
    browser.measure()
    assert "unsure" in browser.table()["native"]
    assert not any("best" in text for text in browser.table().values())


def test_a_failure_on_other_settings_is_not_hidden_by_a_pass():
    browser = Browser(group_norm())
    browser.inspector.review.compare("normed", providers="cpu", speed=False, tolerance=1e-12)
    browser.measure()
    assert "✓ same" in browser.table()["native"]
    assert "differed with other settings: generated inputs, tolerance 1e-12" in browser.ask("forms")["findings"][0]


def test_a_report_marks_what_is_out_of_date_or_not_measured(timed_as):
    timed_as(2)
    browser = Browser(residual_blocks(3), providers="cpu")
    first, second, _ = (row["id"] for row in browser["rows"])
    browser.measure()
    browser.measure("compare")
    browser.set_inputs(seed="5")
    browser.select(second)
    browser.measure()
    browser.ask("save", what="report", path="report.html", is_confirmed=False)
    browser.finish_tasks()
    whole, stale, current, unmeasured = collapsed_lines("report.html")
    assert whole == "⚠ Measured only with other settings: generated inputs"
    assert first in stale
    assert ("other settings" in stale, "✓" in stale) == (True, False)
    assert ("✓ Same outputs" in current, "⚠ 2× slower on CPU" in current) == (True, True)
    assert unmeasured.endswith("not measured")
    page = text_of(Path("report.html").read_text("utf-8"))
    for words in (str(date.today().year), platform.machine(), "Settings: generated inputs, seed 5"):
        assert words in page


def test_a_report_has_the_audit_and_what_runtimes_need():
    review = normviz.load(normviz.example("llama-float16"))
    review.accept(review.matches[0])
    review.audit()
    page = text_of(review.report("report.html").read_text("utf-8"))
    for words in ("Breaks in float16", "What runtimes need", "Not measured with these folds"):
        assert words in page


@pytest.mark.parametrize("what", ["model", "decisions", "report"])
@needs_accurate_layer_norm
def test_a_save_that_waits_behind_recommend_writes_what_was_on_the_screen(what, timed_as):
    timed_as(0.5)
    browser = Browser(residual_blocks(4))
    browser.ask("decide", status="accepted")
    release = browser.hold_tasks()
    browser.ask("recommend")
    browser.ask("save", what=what, path="saved", is_confirmed=False)
    release.set()
    browser.finish_tasks()
    assert browser["statuses"] == "aaaa"
    if what == "model":
        assert ops(onnx.load("saved")).count("LayerNormalization") == 1
        assert "1 fold (native)" in browser["notice"]["text"]
    elif what == "decisions":
        assert len(json.loads(Path("saved").read_text())["decisions"]) == 1
    else:
        assert "1 accepted" in Path("saved").read_text(encoding="utf-8")


@pytest.mark.parametrize("action", ["recommend", "compare", "audit", "measure"])
def test_what_is_asked_for_twice_runs_once(action):
    browser = Browser(layer_norm())
    release = browser.hold_tasks()
    browser.ask(action)
    browser.ask(action)
    assert browser["task"]["pending"] == ["save", action]
    browser.ask("cancel")
    release.set()


def test_opening_another_model_cancels_a_recommend(timed_as):
    timed_as(0.5)
    browser = Browser(layer_norm(), families="norms")
    first, release = browser.inspector.review, browser.hold_tasks()
    browser.ask("recommend")
    browser.ask("open", example="bert")
    release.set()
    browser.finish_tasks()
    assert (browser["statuses"], first.matches[0].status) == ("ooooo", "open")
    assert browser["notice"]["text"].startswith("Recommend was cancelled, since another model was opened.")


def test_recommend_shows_why_and_with_which_settings(timed_as):
    timed_as(2)
    browser = Browser(layer_norm())
    browser.measure("recommend")
    assert "accepted 0" in browser["notice"]["text"]
    assert browser.ask("forms")["findings"][0].startswith("On CPU the chain is best")
    assert browser.row(browser["selected"])["advice"] == "chain is best"
    browser.set_inputs(seed="1")
    assert browser.ask("forms")["findings"][0].startswith("With other settings (generated inputs)")


@pytest.mark.parametrize("from_python", [False, True])
def test_a_recommend_that_a_change_of_target_overtakes_accepts_nothing(from_python, timed_as):
    timed_as(0.5)
    browser = Browser(layer_norm())
    release = browser.hold_tasks()
    browser.ask("recommend")
    if from_python:
        browser.inspector.review.target = "ort-cpu"
    else:
        browser.ask("retarget", target="ort-cpu")
    release.set()
    browser.finish_tasks()
    assert browser["statuses"] == "o"
    assert ("changed meanwhile" in browser["notice"].get("text", "")) == from_python  # The widget's own cancels.


def test_cancel_drops_a_measurement_and_spares_a_save():
    browser = Browser(layer_norm())
    release = browser.hold_tasks()
    browser.ask("compare")
    browser.ask("save", what="model", path="out.onnx", is_confirmed=False)
    browser.ask("cancel")
    release.set()
    browser.finish_tasks()
    assert browser.ask("results")["compare"] is None
    assert "already exists" in browser.ask("save", what="model", path="out.onnx", is_confirmed=False)["text"]


def test_an_error_reaches_the_table_if_nobody_asked_and_else_the_notice():
    browser = Browser(layer_norm(), inputs="absent.npz")
    browser.measure()
    assert (browser["notice"], browser.ask("forms")["basis"][:32]) == ({}, "Not measured. Cannot read inputs")
    browser.measure("compare")
    assert (browser["notice"]["tone"], browser["task"]["message"]) == ("bad", "")
    assert "absent.npz" in browser["notice"]["text"]


def test_save_asks_first_if_the_model_was_measured_to_differ():
    source, feeds = unforeseen_mean(1e-4)
    browser = Browser(source, inputs=feeds, providers="cpu")
    browser.accept_shown()
    browser.measure("compare")
    question = browser.ask("save", what="model", path="out.onnx", is_confirmed=False)
    browser.finish_tasks()
    assert (question["verb"], "did not pass" in question["text"], Path("out.onnx").exists()) == (
        "Save anyway",
        True,
        False,
    )
    assert browser.ask("save", what="decisions", path="out.json", is_confirmed=False) is None
    browser.ask("save", what="model", path="out.onnx", is_confirmed=True)
    browser.finish_tasks()
    assert Path("out.onnx").exists()


def test_the_check_colours_the_map_and_its_origin_can_be_extracted():
    browser = Browser(VAE, providers="standin")
    drawn = partial(browser.ask, "map", toggled=[], colour="providers", width=800)
    assert drawn()["needs"] == "check"
    with stand_in(factors={"Softmax": 2}):
        browser.measure("check")
    assert "The origin is Softmax" in text_of(browser.ask("results")["check"]["html"])
    assert (drawn()["needs"], 'data-shade="bad"' in drawn()["svg"]) == ("", True)
    browser.ask("extract", what=None, folder="bug")
    browser.finish_tasks()
    assert ops(onnx.load("bug/model.onnx")) == ["Softmax"]
    browser.set_inputs(seed="3")
    results = browser.ask("results")
    assert (results["check"]["changed"], results["hasOrigin"], drawn()["needs"]) == ("the settings", False, "check")


def test_the_form_that_cures_a_check_is_accepted_in_one_step():
    browser = Browser(residual_blocks(3), providers="standin")
    with stand_in(factors={"Sqrt": 1.1}):
        browser.measure("check")
    assert browser.ask("results")["cure"] == "native"
    browser.ask("accept_cure")
    assert (browser["statuses"], browser.ask("results")["cure"]) == ("aaa", None)
    assert "out of date" in browser.reply("accept_cure")["error"]
