"""The inspector's Python side, without a browser: what it shows, and how it decides."""

import re
import threading
from pathlib import Path

import onnx
import pytest
from anywidget import AnyWidget
from graphs import folded, group_norm, layer_norm, ops, residual_blocks
from widget import Browser, text_of

import normviz
from normviz.ui.actions import ACTIONS
from normviz.ui.inspector import Inspector

pytestmark = pytest.mark.any_stack

VAE = normviz.example("vae")
IDS = [match.id for match in normviz.load(VAE)]


def test_the_protocol_file_names_the_traits_and_actions_that_python_has():
    text = Path(normviz.__file__).with_name("ui").joinpath("static", "protocol.d.ts").read_text(encoding="utf-8")

    def members(interface):
        body = text.split(f"interface {interface} {{")[1].split("\n}")[0]
        return set(re.findall(r"^  (\w+)[(:]", body, re.MULTILINE))

    browser = Browser(VAE, families="norms")
    assert members("Actions") == ACTIONS.keys()
    own = Inspector.class_traits(sync=True).keys() - AnyWidget.class_traits().keys()
    assert members("Traits") == {name.lstrip("_") for name in own}
    assert (members("Header"), members("Row")) == (browser["header"].keys(), browser["rows"][0].keys())
    assert members("Forms") == browser.ask("forms").keys()


def test_a_model_opens_on_its_first_match():
    browser = Browser(families="norms")
    assert "vae" in browser.ask("models")["examples"]
    assert "No model is open" in browser.reply("code")["error"]
    assert "No such file" in browser.reply("open", path="absent.onnx")["error"]
    browser.ask("open", example="vae")
    assert [row["id"] for row in browser["rows"]] == IDS
    assert (browser["selected"], browser["statuses"]) == (IDS[0], "o" * 14)


def test_a_model_without_chains_is_drawn():
    assert "GroupNormalization" in Browser(folded(group_norm())).picture()


def test_a_module_that_holds_nearly_all_matches_heads_no_group():
    assert (
        Browser(VAE, families="norms", target="ort-cuda").row(IDS[0])["group"]
        == Browser(VAE, families="norms").row(IDS[0])["group"]
        == "mid_block"
    )


def test_a_long_label_leaves_out_a_last_name_that_nearly_all_matches_share():
    long = "attention_output_projection"
    modules = [*[f"{long}/LayerNorm"] * 8, "mlp/LayerNorm", f"{long}/final_norm"]
    model = residual_blocks(len(modules))
    for node in model.graph.node:
        if number := int(re.sub(r"\D", "", node.name) or 0):
            node.name = f"/layers.{number}/{modules[number - 1]}/{node.name}"
    assert [(row["label"], row["ending"]) for row in Browser(model, families="norms")["rows"]] == [
        *[(long, "LayerNorm")] * 8,
        ("mlp / LayerNorm", ""),
        (f"{long} / final_norm", ""),
    ]


def test_decisions_go_both_ways():
    browser = Browser(VAE, families="norms")
    browser.ask("decide", status="accepted")
    browser.inspector.review.reject(IDS[1])
    assert browser["statuses"].rstrip("o") == "ar"
    assert browser["header"]["tally"] == "1 accepted · 1 rejected · 12 open"
    assert browser.ask("undo") == [IDS[1]]


def test_norms_that_are_as_the_target_wants_them_are_not_tallied_as_refused():
    assert Browser(folded(layer_norm()), target="portable")["header"]["tally"].endswith("0 open · 1 staying")


def test_every_view_shows_the_picked_form_and_nothing_is_decided():
    browser = Browser(VAE, families="norms")
    browser.pick("layer-norm")
    assert "BatchNormalization" in browser.sides()[1]
    assert "As layer-norm" in [page["title"] for page in browser.ask("lesson")["pages"]]
    browser.ask("netron_model", side="after", drawn="")
    assert "BatchNormalization" in ops(onnx.load_from_string(browser.buffers[0]))
    assert browser["statuses"][0] == "o"
    browser.pick(None)
    assert len(browser.sides()) == 1
    browser.pick("nothing")
    assert "cannot be folded as 'nothing'" in browser.reply("forms")["error"]


def test_the_list_follows_the_accepted_form():
    browser = Browser(VAE, families="norms")
    browser.pick("layer-norm")
    browser.ask("decide", status="accepted")
    assert browser.row(IDS[0])["form"] == "layer-norm"
    assert "form='layer-norm'" in browser.ask("code")
    browser.ask("undo")
    assert browser.row(IDS[0])["form"] == "native"


def test_a_refused_match_can_be_shown_and_accepted_in_a_form_that_is_named():
    browser = Browser(group_norm(), max_opset=17)
    assert (browser["statuses"], len(browser.sides())) == ("x", 1)
    browser.pick("layer-norm")
    browser.ask("decide", status="accepted")
    assert (browser["statuses"], browser.row("normed")["reason"]) == ("a", None)


def test_the_selection_goes_when_a_target_lacks_its_match():
    browser = Browser(folded(group_norm()), target="ort-cpu")
    browser.inspector.review.target = "standard"
    assert (browser["selected"], browser["rows"]) == ("", [])


def test_a_request_is_about_the_match_that_it_names_whatever_is_selected_by_then():
    browser = Browser(VAE, families="norms")
    first = browser.subject()
    browser.select(IDS[1])
    browser.ask("decide", subject=first, status="accepted")
    assert browser["statuses"].rstrip("o") == "a"


@pytest.mark.parametrize(
    ("meanwhile", "words"),
    [
        (lambda browser: browser.inspector.review.reject(IDS[0]), "has changed since"),
        (lambda browser: setattr(browser.inspector.review, "target", "ort-cpu"), "matches have changed"),
        (lambda browser: browser.ask("open", example="bert"), "Another model"),
    ],
)
def test_a_click_on_what_has_changed_since_does_nothing(meanwhile, words):
    browser = Browser(VAE, families="norms")
    seen = browser.subject()
    meanwhile(browser)
    assert words in browser.reply("decide", subject=seen, status="accepted")["error"]
    assert "a" not in browser["statuses"]


def test_a_save_writes_the_decisions_that_were_on_the_screen():
    browser = Browser(VAE, families="norms")
    browser.ask("decide", status="accepted")
    seen = browser.subject()
    browser.inspector.review.accept_all()
    browser.ask("save", subject=seen, what="model", path="out.onnx", is_confirmed=False)
    browser.finish_tasks()
    assert ops(onnx.load("out.onnx")).count("GroupNormalization") == 1


@pytest.mark.parametrize(
    ("status", "form", "statuses", "words"),
    [
        ("accepted", None, "raa", "Accepted 1 of 3. Not changed: 1 that you had rejected."),
        (
            "accepted",
            "layer-norm",
            "raa",
            "Accepted 2 of 3 as layer-norm. You had accepted 1 of those in another form. Not changed",
        ),
        ("rejected", None, "rar", "Rejected 1 of 3. Not changed: 1 that you had accepted."),
        ("open", None, "", "Reopened 2 of 3."),
    ],
)
def test_deciding_many_overturns_nothing_and_says_what_it_left(status, form, statuses, words):
    browser = Browser(VAE, families="norms")
    browser.inspector.review.reject(IDS[0])
    browser.inspector.review.accept(IDS[1])
    browser.ask("decide_many", ids=IDS[:3], status=status, form=form)
    assert browser["statuses"].rstrip("o") == statuses
    assert browser["notice"]["text"].startswith(words)


def test_an_old_notice_goes_with_the_next_command():
    browser = Browser(VAE, families="norms")
    browser.ask("cancel")
    browser.picture()
    assert browser["notice"]
    browser.ask("decide", status="accepted")
    assert browser["notice"] == {}


def test_traits_and_the_decisions_file_end_up_right_whichever_threads_decide():
    browser = Browser(VAE, families="norms", decisions="mine.json")
    threads = [threading.Thread(target=browser.inspector.review.accept, args=[key]) for key in IDS[:10]]
    for thread in threads:
        thread.start()
    for key in IDS[10:]:
        browser.select(key)
        browser.ask("decide", status="rejected")
    for thread in threads:
        thread.join()
    assert (
        browser["statuses"] == Browser(VAE, families="norms", decisions="mine.json")["statuses"] == "a" * 10 + "r" * 4
    )


def test_walking_and_searching():
    browser = Browser(VAE, families="norms")
    (hit,) = browser.ask("search", text="softmax_output")
    assert "Around Softmax" in browser.picture(focus=hit["key"])
    assert "Softmax" in browser.ask("details", key=hit["key"])["html"]
    assert "no longer in view" in browser.reply("details", key="99999")["error"]


def test_the_exact_name_is_the_first_hit_however_late_it_comes():
    model = layer_norm()
    for number, node in enumerate(model.graph.node):
        node.name = f"scale_{number}"
    model.graph.node[-1].name = "scale"
    browser = Browser(model)
    first, *_ = browser.ask("search", text="scale")
    assert first == {"key": "8", "op": "Add", "name": "scale", "match": browser["selected"]}


def test_netron_is_told_the_truth_about_a_refused_chain():
    browser = Browser(normviz.example("lrn-even"))
    shown = browser.ask("netron_model", side="after", drawn="")
    assert shown["about"] == "This match as it is, 0 other accepted folds"
    assert "LRN" not in ops(onnx.load_from_string(browser.buffers[0]))
    browser.ask("netron_model", side="before", drawn=shown["version"])
    assert browser.buffers == [b""]


def test_netron_gets_the_lowered_model_once_it_can_be_lowered():
    browser = Browser(folded(layer_norm()), target="portable", max_opset=13)
    browser.ask("netron_model", side="after", drawn="")
    assert onnx.load_from_string(browser.buffers[0]).opset_import[0].version == 13
    browser.pick(None)
    assert "not yet lowered" in browser.ask("netron_model", side="after", drawn="")["about"]


def test_a_size_has_the_models_name_in_the_picture_the_details_and_the_lesson():
    browser = Browser(VAE, families="norms")
    (hit, *_) = browser.ask("search", text="InstanceNormalization")
    shape = "batch×4×(4·latent_2·latent_3)"
    assert shape in browser.sides()[0]
    assert shape in browser.ask("details", key=hit["key"])["html"]
    assert shape in "".join(text_of(page["html"]) for page in browser.ask("lesson")["pages"])


def test_a_closed_inspector_stops_following_its_review():
    browser = Browser(VAE, families="norms")
    browser.inspector.close()
    browser.inspector.review.accept_all()
    assert browser["statuses"] == "o" * 14


def test_a_change_of_target_says_what_became_of_the_accepted_folds():
    browser = Browser(normviz.example("vae"), families="norms", target="ort-cuda")
    browser.inspector.review.accept_all()
    total = browser["statuses"].count("a")
    browser.ask("retarget", target="standard")
    assert f"Of your {total} accepted folds" in browser["notice"]["text"]
    assert "14 now as native" in browser["notice"]["text"]
    assert f"{total - 14} left unfolded" in browser["notice"]["text"]


def test_an_undo_that_this_target_does_not_show_is_told_and_can_be_redone():
    browser = Browser(normviz.example("vae"), families="norms", target="ort-cuda")
    browser.inspector.review.accept_all()
    statuses = browser["statuses"]
    browser.ask("retarget", target="standard")
    browser.ask("undo")
    assert f"{statuses.count('a') - 14} of them made for another target" in browser["notice"]["text"]
    browser.ask("retarget", target="ort-cuda")
    browser.ask("redo")
    assert (browser["statuses"], browser["header"]["canRedo"]) == (statuses, False)
    browser.ask("undo")
    assert ("a" in browser["statuses"], browser["header"]["canRedo"]) == (False, True)
    browser.ask("decide", status="rejected")
    assert not browser["header"]["canRedo"]
