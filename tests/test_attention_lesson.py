"""Every step of the lessons on attention and on rotary embeddings is true."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from attentions import ATTENTIONS, KEEP, LOOK_ALIKES, ROTARIES, ROTARY_LOOK_ALIKES, masked
from graphs import model, run

import normviz


def pages_of(original, **options):
    (match,) = normviz.load(original, families="attention", **options).matches
    return {page.title: page for page in match.lesson(match.form).pages()}


def value_of(text):
    return float(text.replace("−", "-").replace("∞", "inf"))


def grids_of(page):
    """The numbers that the page shows, for each grid in its shape."""
    svg = ElementTree.fromstring(re.search(r"<svg.*</svg>", page.content, re.DOTALL).group())
    grids = []
    for group in svg.iterfind("{*}g"):
        shape = [int(size) for size in re.findall(r"\d+", group[0].text.rpartition("  ")[2])]
        cells = [value_of(each.text) for each in group if "nv-value" in each.get("class", "")]
        grids.append(np.reshape(cells, shape))
    return grids


def assert_shown(shown, true):
    np.testing.assert_allclose(shown, true, rtol=0.03, atol=0.04)


@pytest.mark.parametrize("name", ["self", "shared keys", "causal", "lowest number", "position bias", "heads as inputs"])
def test_each_step_follows_from_the_one_before_and_the_last_is_what_the_op_gives(name):
    pages = pages_of(ATTENTIONS[name][0])
    packed, (q, k, v) = grids_of(pages["Input"]), grids_of(pages["Split heads"])
    for whole, heads in zip(packed, (q, k, v), strict=True):
        assert_shown(heads, [whole[:, :2], whole[:, -2:]])
    assert (packed[1].shape == (3, 2)) == (name == "shared keys")
    assert_shown(scores := grids_of(pages["Scores"])[-1], q @ k.swapaxes(1, 2))
    scale, bias = (1.0 if name == "heads as inputs" else 0.5), np.zeros((3, 3))
    assert ("Scale" in pages) == (scale != 1)
    if "Scale" in pages:
        assert_shown(grids_of(pages["Scale"])[-1], scale * scores)
    if page := pages.get("Mask") or pages.get("Bias"):
        _, bias, biased = grids_of(page)
        assert_shown(biased, scale * scores + bias)
        assert np.array_equal(np.isinf(bias), ~np.tri(3, dtype=bool)) == (name == "causal")
    exponentials = np.exp(scale * scores + bias)
    weights = exponentials / exponentials.sum(-1, keepdims=True)
    assert_shown(grids_of(pages["Softmax"])[-1], weights)
    assert_shown(grids_of(pages["Average"])[-1], weights @ v)
    body = f"y = Attention<q_num_heads = 2, kv_num_heads = 2, scale = {scale}>(q, k, v, m)"
    unshared = (np.tile(x, (1, 1, 4 // x.shape[1])) for x in packed)
    feeds = {name: each.astype("f") for name, each in zip("qkvm", (*unshared, bias), strict=True)}
    signature = ", ".join(f"float{list(each.shape)} {name}" for name, each in feeds.items())
    (y,) = run(model(f"({signature}) => (float[1, 3, 4] y)", body, 23, ir=11), feeds)
    for shown in (grids_of(pages["Merge heads"])[-1], *grids_of(pages["As Attention"])):
        assert_shown(shown, y[0])


@pytest.mark.parametrize("name", ["halves", "pairs apart", "part of a head"])
def test_the_turn_is_what_the_op_gives(name):
    pages = pages_of(ROTARIES[name][0])
    (x,), (degrees, cos, sin) = grids_of(pages["Input"]), grids_of(pages["Angles"])
    assert_shown([cos, sin], [np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    body = f"y = RotaryEmbedding<num_heads = 1, interleaved = {int('pairs' in name)}>(x, c, s)"
    op = model("(float[1, 3, 4] x) => (float[1, 3, 4] y)", body, 23, ir=11, c=[cos.tolist()], s=[sin.tolist()])
    (y,) = run(op, {"x": x[None].astype("f")})
    for shown in (grids_of(pages["Turn"])[-1], *grids_of(pages["As RotaryEmbedding"])):
        assert_shown(shown, y[0])


def test_the_pages_mark_the_nodes_that_do_each_step():
    pages = pages_of(ATTENTIONS["lowest number"][0])
    marked = {title: [node.name for node in page.nodes] for title, page in pages.items() if not page.is_form}
    assert sorted(marked.pop("Split heads")) == ["k4", "kh", "q4", "qh", "v4", "vh"]
    assert marked == {
        "Input": [],
        "Scores": ["product"],
        "Scale": ["scaled"],
        "Mask": ["scores"],
        "Softmax": ["p", "guarded"],
        "Average": ["o"],
        "Merge heads": ["o4", "y"],
    }


@pytest.mark.parametrize("name", LOOK_ALIKES | ROTARY_LOOK_ALIKES)
def test_a_look_alike_says_that_it_is_one_and_what_to_do(name):
    original, code, _ = (LOOK_ALIKES | ROTARY_LOOK_ALIKES)[name]
    pages = pages_of(original)
    assert "only look like" in pages["Input"].content
    assert "What to do" in next(iter(pages.values())).content
    if code in ("softmax-axis", "heads"):
        right, wrong = grids_of(pages["Why not"])
        assert abs(right - wrong).max() > 0.5


def test_the_picture_names_the_operands():
    (match,) = normviz.load(ATTENTIONS["float mask"][0], families="attention").matches
    assert [match.svg().count(f">{role}</text>") for role in ("Q", "K", "V", "mask")] == [2] * 4


def test_an_approximate_fold_says_so_first_and_has_a_page_on_it():
    original = masked("scores = Where(keep, scaled, low)", KEEP, low=-1e4)
    assert normviz.load(original, families="attention").matches[0].summary.startswith("Attention · approximate")
    assert "real scores are as large as that" in pages_of(original)["Where they differ"].content


@pytest.mark.parametrize(
    ("nodes", "more", "words"),
    [
        ("scores = Where(keep, scaled, low)", KEEP, "visible scores are below −10000"),
        (
            "kept = Where(keep, scaled, low) scores = Add(kept, mask)",
            f"{KEEP}, float[B, 1, S, T] mask",
            "For query 1 every key is hidden",
        ),
    ],
)
def test_that_page_shows_weights_that_differ_for_the_reason_that_it_names(nodes, more, words):
    page = pages_of(masked(nodes, more, low=-1e4))["Where they differ"]
    scores, hidden, of_chain, of_kernel = grids_of(page)
    assert words in page.content
    assert hidden[1].all() == ("masks together hide every key" in page.content)
    for shown, masked_scores in ((of_chain, np.where(hidden, -1e4, scores)), (of_kernel, scores - 1e4 * hidden)):
        exponentials = np.exp(masked_scores - masked_scores.max(1, keepdims=True))
        assert_shown(shown, exponentials / exponentials.sum(1, keepdims=True))
    assert (abs(of_chain - of_kernel).max(1) > 0.2).tolist() == [False, True]


@pytest.mark.parametrize(
    ("original", "in_the_model", "in_the_example"),
    [
        (ATTENTIONS["self"][0], "2 heads of size 4", "2 heads of size 2"),
        (ROTARIES["pairs apart"][0], "4 channels, and channel 0 is paired with channel 1", "paired with channel 1"),
        (ROTARIES["halves"][0], "4 channels, and channel 0 is paired with channel 2", "paired with channel 2"),
    ],
)
def test_the_first_page_tells_the_model_s_sizes_from_the_example_s(original, in_the_model, in_the_example):
    of_model, of_example = pages_of(original)["Input"].content.split("In the model")[1].split("In this example")
    assert in_the_model in of_model
    assert in_the_example in of_example
