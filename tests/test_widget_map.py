"""The Model view and the viewer of a diff, without a browser."""

import re

import numpy as np
import pytest
from graphs import model, weight
from widget import Browser, text_of

import normviz
from normviz.examples import EXAMPLES

pytestmark = pytest.mark.any_stack


def drawn(browser, *toggled, colour="status", width=660):
    return browser.ask("map", toggled=list(toggled), colour=colour, width=width)


def cards(svg):
    """The text and the shade of each, by its key. Ports are left out."""
    found = re.findall(r'<g ([^>]*class="nv-node(?! nv-neighbour)[^>]*)>(.*?)</g>', svg, re.DOTALL)
    return {
        re.search('data-key="([^"]*)"', head)[1]: (text_of(body), "".join(re.findall('data-shade="([^"]*)"', head)))
        for head, body in found
    }


def card(svg, words):
    return next((key, *about) for key, about in cards(svg).items() if words in about[0])


@pytest.fixture
def vae():
    return Browser(normviz.example("vae"), families="norms", providers="cpu")


def test_only_what_is_open_is_drawn(vae):
    closed = drawn(vae)["svg"]
    assert "resnets" not in text_of(closed)
    opened = drawn(vae, card(closed, "▸ mid_block")[0])["svg"]
    assert "▾ mid_block" in text_of(opened)
    assert text_of(opened).count("▸ resnets.") == 2
    assert "▸ decoder" in text_of(drawn(vae, card(closed, "▾ decoder")[0])["svg"])


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_module_opens_within_the_width(name):
    browser, toggled = Browser(normviz.example(name)), []
    while "▸" in (svg := drawn(browser, *toggled)["svg"]):
        toggled += [key for key, (text, _) in cards(svg).items() if "▸" in text]
    assert {key for key in cards(svg) if key.startswith("match ")} == {f"match {row['id']}" for row in browser["rows"]}
    assert float(re.search(r'width="(\d+)"', svg)[1]) <= 660


def test_marks_and_colours_follow_the_decisions(vae):
    assert card(drawn(vae)["svg"], "conv_norm_out")[1:] == ("○ conv_norm_out GroupNorm", "open")
    vae.inspector.review.accept_all()
    vae.inspector.review.reject("decoder/mid_block/resnets.0/norm2")
    found = drawn(vae)
    assert card(found["svg"], "conv_norm_out")[1:] == ("✓ conv_norm_out GroupNorm", "accepted")
    assert card(found["svg"], "mid_block")[1].endswith("✓✕✓✓✓")
    assert text_of(found["legend"]) == "open accepted rejected refused"


def heavy_and_light():
    body = "a = MatMul(x, w) b = MatMul(a, w2) c = Slice(b, zero, one) y = Mul(c, big)"
    weights = {"w": weight(512, 512) / 512, "w2": weight(512, 8), "zero": [0], "one": [1], "big": 1e9}
    return Browser(model("(float[512, 512] x) => (float[1, 8] y)", body, **weights), providers="cpu")


def test_colours_by_size_time_and_headroom_single_out_their_node():
    browser = heavy_and_light()
    assert card(drawn(browser, colour="size")["svg"], "512×512")[1:] == ("MatMul ⟨512×512⟩ 1.05 MB", "4")
    for colour, action in (("time", "profile"), ("float16", "audit")):
        before = drawn(browser, colour=colour)
        assert (before["needs"], before["legend"], "data-shade=" in before["svg"].split("</style>")[1]) == (
            action,
            "",
            False,
        )
        browser.measure(action)
        assert drawn(browser, colour=colour)["needs"] == ""
    assert "on CPU for x of 512×512" in drawn(browser, colour="time")["about"]
    assert all(text.endswith("%") for text, _ in cards(drawn(browser, colour="time")["svg"]).values())
    assert [shade == "bad" for _, shade in cards(drawn(browser, colour="float16")["svg"]).values()] == [0, 0, 0, 1]
    assert "Least headroom overflows" in text_of(browser.ask("facts"))
    browser.set_inputs(seed="5")
    assert drawn(browser, colour="time")["needs"] == "profile"
    assert "Not audited" in text_of(browser.ask("facts"))


@pytest.mark.slow
def test_the_colour_by_error_is_the_drift_after_the_accepted_folds(vae):
    assert "there is none" in drawn(vae, colour="error")["about"]
    vae.inspector.review.accept("decoder/conv_norm_out")
    assert drawn(vae, colour="error")["needs"] == "compare"
    vae.measure("compare")
    shaded = [text for text, shade in cards(drawn(vae, colour="error")["svg"]).values() if shade]
    assert len(shaded) == 1
    assert "conv_norm_out GroupNorm Δ" in shaded[0]


def test_a_model_that_only_cuda_runs_is_profiled_in_plain_ops():
    body = "n = com.microsoft.GroupNorm<groups = 2, activation = 0>(x, v, v) y = Neg(n)"
    browser = Browser(model("(float[1, 64, 64, 8] x) => (float[1, 64, 64, 8] y)", body, v=weight(8)), providers="cpu")
    browser.measure("profile")
    found = drawn(browser, colour="time")
    assert card(found["svg"], "GroupNorm")[1].endswith("%")
    assert "plain ops stood in" in found["about"]
    assert "Share of the time, CPU" in text_of(browser.ask("facts"))


@pytest.mark.parametrize(
    ("text", "op", "words"),
    [
        ("mid_block.resnets.1", "Module", "▸ resnets.1"),
        ("UP_BLOCKS.1 / resnets.0/conv1", "Module", "Conv conv1"),
        ("/decoder/mid_block/attentions.0/Softmax", "Softmax", "Softmax"),
        ("decoder.conv_in.weight", "Conv", "Conv conv_in"),
        ("/decoder/conv_norm_out/Reshape_1_output_0", "Reshape", "conv_norm_out"),
    ],
)
def test_search_opens_the_way_to_a_module_node_or_tensor(vae, text, op, words):
    hit = vae.ask("find", text=text)[0]
    svg = drawn(vae, *(key for key, is_toggled in hit["toggled"].items() if is_toggled))["svg"]
    assert hit["op"] == op
    assert words in cards(svg)[hit["card"]][0]


def statistics_of(browser, tensor):
    key = browser.ask("find", text=tensor)[0]["key"]
    assert f'data-tensor="{tensor}"' in browser.ask("details", key=key)["html"]
    browser.ask("statistics", key=key, tensor=tensor)
    browser.finish_tasks()
    return text_of(browser.ask("details", key=key)["html"]).replace(" ,", ",")


def test_statistics_are_of_the_present_inputs():
    branches = "then_branch = g () => (float[4] inner) { inner = Neg(x) }, else_branch = h () => (float[4] unreached)"
    body = f"rooted = Sqrt(x) whole = Cast<to = 7>(x) y = If(flag) <{branches} {{ unreached = Abs(x) }}>"
    inputs = {"x": np.float32([-1, 1, 9, 25]), "flag": np.array(True)}
    browser = Browser(model("(float[4] x, bool flag) => (float[4] y)", body), inputs=inputs)
    assert "min 1, max 5, mean 3, deviation 1.63, 1 NaN or infinite on given arrays" in statistics_of(browser, "rooted")
    assert "min -1, max 25, mean 8.5" in statistics_of(browser, "whole")
    assert "min -1, max 25" in statistics_of(browser, "x")
    assert "min -25, max 1 on" in statistics_of(browser, "inner")
    statistics_of(browser, "unreached")
    assert "these inputs do not reach it" in browser["notice"]["text"]
    browser.set_inputs(inputs="")
    assert "min" not in text_of(browser.ask("details", key=browser.ask("find", text="rooted")[0]["key"])["html"])


def test_names_stay_text_in_the_map_and_the_facts():
    proto = model("(float[4] x) => (float[4] y)", "a = Neg(x) b = Abs(a) y = Sin(b)")
    proto.producer_name = proto.graph.input[0].name = proto.graph.node[0].input[0] = "<img src=x>"
    for node in proto.graph.node[:2]:
        node.name = f'/"><script>/{node.name}'
    browser = Browser(proto)
    assert not re.search("<img|<script", drawn(browser)["svg"] + browser.ask("facts"))


def test_a_model_that_is_one_branch_keeps_that_node():
    branches = "then_branch = g () => (float[4] t) { t = Neg(x) }, else_branch = h () => (float[4] u) { u = Abs(x) }"
    browser = Browser(model("(float[4] x, bool flag) => (float[4] y)", f"y = If(flag) <{branches}>"))
    assert all(words in text_of(drawn(browser)["svg"]) for words in ("▾ If", "Neg", "Abs"))
    assert browser.ask("find", text="If")


def test_a_dead_node_does_not_move_its_module_behind_what_reads_it():
    proto = model("(float[4] x) => (float[4] y)", "a = Neg(x) unused = Abs(x) y = Sin(a)")
    for node in proto.graph.node[:2]:
        node.name = f"/first/{node.name}"
    texts = [text for text, _ in cards(drawn(Browser(proto))["svg"]).values()]
    assert ("first" in texts[0], texts[-1]) == (True, "Sin")


def test_a_model_without_nodes_has_an_empty_map():
    proto = model("(float[4] x) => (float[4] x)", "")
    assert cards(drawn(Browser(proto))["svg"]) == {}
