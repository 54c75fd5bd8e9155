"""The inspector's Python side, threads included, without a browser."""

import json
import re
import threading
from pathlib import Path

import onnx
import pytest
from graphs import folded, group_norm, layer_norm, needs_accurate_layer_norm, ops, residual_blocks
from widget import Browser

import normviz
from normviz.ui.actions import Actions
from normviz.ui.inspector import Inspector

VAE = normviz.example("vae")
IDS = [match.id for match in normviz.load(VAE)]


def after(browser):
    return browser["detail"]["panes"][1]["svg"]


def test_the_protocol_file_names_the_traits_and_actions_that_python_has():
    text = Path(normviz.__file__).with_name("ui").joinpath("static", "protocol.d.ts").read_text(encoding="utf-8")

    def members(interface):
        return set(
            re.findall(r"^  (\w+)[(:]", text.split(f"interface {interface} {{")[1].split("\n}")[0], re.MULTILINE)
        )

    browser = Browser(VAE)
    assert members("Actions") == {name.removeprefix("do_") for name in dir(Actions) if name.startswith("do_")}
    assert members("Traits") == {name.lstrip("_") for name in Inspector.class_own_traits(sync=True)}
    assert (members("Header"), members("Detail")) == (browser["header"].keys(), browser["detail"].keys())
    assert members("Row") == browser["rows"][0].keys()


def test_a_model_opens_on_its_first_match():
    browser = Browser()
    assert "vae" in browser["header"]["examples"]
    assert "No model is open" in browser.reply("code")["error"]
    assert "No such file" in browser.reply("open", path="absent.onnx")["error"]
    browser.ask("open", example="vae")
    assert [row["id"] for row in browser["rows"]] == IDS
    assert (browser["selected"], browser["detail"]["id"], browser["statuses"]) == (IDS[0], IDS[0], "o" * 14)


def test_a_model_without_chains_says_so_and_is_drawn():
    browser = Browser(folded(group_norm()))
    assert "No chain to fold" in browser["notice"]["text"]
    assert "GroupNormalization" in browser["detail"]["panes"][0]["svg"]


def test_decisions_go_both_ways():
    browser = Browser(VAE)
    browser.ask("decide", ids=IDS[:2], status="accepted")
    browser.inspector.review.reject(IDS[2])
    assert browser["statuses"].rstrip("o") == "aar"
    assert browser["header"]["tally"] == ["2 accepted", "1 rejected", "11 open", "0 refused"]
    assert browser.ask("undo") == [IDS[2]]
    assert "Did you mean" in browser.reply("decide", ids=["decoder/conv_norm"], status="accepted")["error"]


def test_picking_a_form_shows_it_and_decides_nothing():
    browser = Browser(VAE)
    browser.ask("pick", key=IDS[0], form="layer-norm")
    assert (browser["detail"]["form"], browser["statuses"][0]) == ("layer-norm", "o")
    assert "BatchNormalization" in after(browser)
    assert "BatchNormalization" in browser.ask("svg")
    assert "LayerNormalization" in browser.ask("lesson", key=IDS[0])["checks"]
    browser.ask("netron_model", side="after")
    assert "BatchNormalization" in ops(onnx.load_from_string(browser.buffers[0]))
    browser.select(IDS[1])
    browser.ask("pick", key=IDS[0], form="layer-norm")  # a request that the selection has overtaken
    assert (browser["detail"]["id"], browser["detail"]["form"]) == (IDS[1], "native")
    assert "cannot be folded as 'nothing'" in browser.reply("pick", key=IDS[1], form="nothing")["error"]


def test_the_picture_and_the_list_follow_the_accepted_form():
    browser = Browser(VAE)
    browser.ask("decide", ids=IDS[:1], status="accepted", form="layer-norm")
    assert browser["rows"][0]["form"] == browser["detail"]["form"] == "layer-norm"
    assert "form='layer-norm'" in browser.ask("code")
    browser.ask("undo")
    assert "GroupNormalization" in after(browser)


def test_a_refused_match_can_be_shown_and_accepted_in_a_form_that_is_named():
    browser = Browser(group_norm(), max_opset=17)
    assert (browser["statuses"], browser["detail"]["form"], len(browser["detail"]["panes"])) == ("x", "", 1)
    browser.ask("pick", key="normed", form="layer-norm")
    assert "BatchNormalization" in after(browser)
    browser.ask("decide", ids=["normed"], status="accepted", form="layer-norm")
    assert (browser["statuses"], browser["rows"][0]["reason"]) == ("a", None)


def test_the_selection_goes_when_a_target_lacks_its_match():
    browser = Browser(folded(group_norm()), target="ort-cpu")
    browser.inspector.review.target = "standard"
    assert (browser["selected"], browser["detail"]["id"], browser["rows"]) == ("", "", [])


def test_the_form_in_view_is_measured_once_the_widget_is_seen_and_each_has_its_own_figures(timed_as):
    timed_as(2, 0.5)
    browser = Browser(group_norm(), providers="cpu")
    browser.finish_tasks()
    assert "cards" not in browser["evidence"]
    browser.ask("shown")
    browser.finish_tasks()
    assert "⚠ 2× slower on CPU" in browser["evidence"]["warnings"]
    release = browser.hold_tasks()
    browser.ask("pick", key="normed", form="layer-norm")
    assert "cards" not in browser["evidence"]
    release.set()
    browser.finish_tasks()
    assert "2× faster" in browser["evidence"]["cards"]
    assert browser["task"]["message"] == ""


@pytest.mark.parametrize("what", ["model", "decisions", "report"])
@needs_accurate_layer_norm
def test_a_save_that_waits_behind_recommend_writes_what_was_on_the_screen(what, timed_as):
    timed_as(0.5)
    browser = Browser(residual_blocks(4))
    browser.ask("decide", ids=["deviation1"], status="accepted")
    release = browser.hold_tasks()
    browser.ask("recommend")
    browser.ask("save", what=what, path="saved", overwrite=False)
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


def test_saving_the_decisions_never_puts_older_ones_into_the_file_that_is_kept_current():
    browser = Browser(VAE, decisions="mine.json")
    release = browser.hold_tasks()
    browser.ask("save", what="decisions", path="mine.json", overwrite=True)
    browser.ask("decide", ids=IDS[:1], status="accepted")
    release.set()
    browser.finish_tasks()
    assert IDS[0] in Path("mine.json").read_text()


def test_an_unasked_measurement_does_not_replace_one_that_was_asked_for():
    browser = Browser(group_norm())
    release = browser.hold_tasks()
    browser.ask("shown")
    browser.inspector.review.compare("normed", providers="cpu", speed=False, tolerance=1e-12)
    release.set()
    browser.finish_tasks()
    assert "✕ Outputs differ" in browser["evidence"]["warnings"]


def test_opening_another_model_cancels_a_recommend(timed_as):
    timed_as(0.5)
    browser = Browser(layer_norm())
    release = browser.hold_tasks()
    browser.ask("recommend")
    browser.ask("open", example="bert")
    release.set()
    browser.finish_tasks()
    assert (browser["notice"], browser["statuses"]) == ({}, "ooooo")


def test_recommend_shows_why(timed_as):
    timed_as(2)
    browser = Browser(layer_norm())
    browser.ask("recommend")
    browser.finish_tasks()
    assert "accepted 0" in browser["notice"]["text"]
    assert "the chain is best" in browser["detail"]["notes"]
    assert browser["rows"][0]["keepChain"]


def test_loading_decisions_that_were_made_for_another_target_says_so():
    normviz.fold(VAE, "out.onnx", "ort-cpu").save_decisions("mine.json")
    browser = Browser(VAE)
    browser.ask("load_decisions", path="mine.json")
    assert "made for the target 'ort-cpu'" in browser["notice"]["text"]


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
    assert ("target changed" in browser["notice"].get("text", "")) == from_python  # the widget's own change cancels


def test_cancel_drops_a_measurement_and_spares_a_save():
    browser = Browser(layer_norm())
    release = browser.hold_tasks()
    browser.ask("measure", key="")
    browser.ask("save", what="model", path="out.onnx", overwrite=False)
    browser.ask("cancel")
    release.set()
    browser.finish_tasks()
    browser.select("")
    assert "cards" not in browser["evidence"]
    assert browser.ask("save", what="model", path="out.onnx", overwrite=False) == [str(Path("out.onnx").absolute())]


def test_an_error_on_the_background_thread_reaches_the_notice():
    browser = Browser(layer_norm())
    browser.ask("measure", key="", changes={"inputs": "absent.npz", "tolerance": None, "seed": 0})
    browser.finish_tasks()
    assert (browser["notice"]["tone"], browser["task"]["message"]) == ("bad", "")
    assert "absent.npz" in browser["notice"]["text"]


def test_traits_and_the_decisions_file_end_up_right_whichever_threads_decide():
    browser = Browser(VAE, decisions="mine.json")
    threads = [threading.Thread(target=browser.inspector.review.accept, args=[key]) for key in IDS[:10]]
    for thread in threads:
        thread.start()
    for key in IDS[10:]:
        browser.select(key)
        browser.ask("decide", ids=[key], status="rejected")
    for thread in threads:
        thread.join()
    assert browser["statuses"] == Browser(VAE, decisions="mine.json")["statuses"] == "a" * 10 + "r" * 4
    assert browser["detail"]["id"] == IDS[-1]


def test_walking_and_searching():
    browser = Browser(VAE)
    (hit,) = browser.ask("search", text="softmax_output")
    browser.ask("look", focus=hit["key"])
    browser.ask("decide", ids=IDS[1:2], status="accepted")  # must not end the walk
    assert [pane["heading"] for pane in browser["detail"]["panes"]] == ["Around Softmax"]
    assert "Softmax" in browser.ask("details", key=hit["key"])["html"]
    assert browser.ask("svg").startswith("<svg")


def test_a_closed_inspector_stops_following_its_review():
    browser = Browser(VAE)
    browser.inspector.close()
    browser.inspector.review.accept_all()
    assert browser["statuses"] == "o" * 14
