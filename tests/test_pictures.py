"""Pictures of chains: what is on their cards, and that the layout is sound at any width."""

import base64
import itertools
import re

import pytest
from graphs import group_norm, layer_norm, rms_norm
from hypothesis import given, settings
from hypothesis import strategies as st
from spellings import blocks, norms
from widget import Browser, text_of

import normviz
from normviz.render.pictures import before_after, diagram, rows

pytestmark = pytest.mark.any_stack


def chain_of(match, form=None):
    region = match.region(form)
    return diagram.chain(region, *((region.after, "native") if form else (region.before, "chain")), str)


def crosses(start, end, box):
    (left, right), (top, bottom) = (sorted(pair) for pair in zip(start, end, strict=True))
    return left < box.right - 0.5 and right > box.x + 0.5 and top < box.bottom - 0.5 and bottom > box.y + 0.5


def touches(point, box):
    return box.x - 0.1 <= point[0] <= box.right + 0.1 and box.y - 0.1 <= point[1] <= box.bottom + 0.1


@settings(max_examples=60)
@given(st.one_of(norms(), blocks()), st.integers(400, 1200), st.sampled_from(["standard", "ort-cuda"]))
def test_cards_keep_apart_and_inside_and_each_edge_joins_its_own_around_the_others(case, width, target):
    for match in normviz.load(case[0], target):
        for form in (None, *match.forms):
            chain = chain_of(match, form)
            layout = rows.lay_out(chain.cards, chain.edges, width)
            assert layout.width <= width
            assert all(box.x >= 0 and box.right <= layout.width and box.bottom <= layout.height for box in layout.boxes)
            assert not any(crosses(a[:2], (a.right, a.bottom), b) for a, b in itertools.combinations(layout.boxes, 2))
            for edge, route in zip(chain.edges, layout.routes, strict=True):
                assert touches(route[0], layout.boxes[edge.source])
                assert touches(route[-1], layout.boxes[edge.target])
                assert not any(crosses(*line, box) for line in itertools.pairwise(route) for box in layout.boxes)


def test_nodes_for_sizes_share_one_card_until_more_is_asked_for():
    plumbing = "s = Shape(x) n = Gather(s, first) rest = Gather(s, others) shape = Concat<axis = 0>(n, rest)"
    (match,) = normviz.load(group_norm(("shape = Shape(x)", plumbing), first=[0], others=[1, 2, 3]))
    titles = [card.title for card in chain_of(match).cards]
    assert titles == ["Sizes", "x", "Reshape", "InstanceNormalization", "Reshape", "Mul", "Add", "y"]
    assert text_of(before_after.among_neighbours(match.region(None), 2, str).paint()).count("Gather") == 2


def test_short_constants_and_attributes_are_whole_and_exact():
    assert "pads [0, 0, 2, 0, 0, 0, 0, 1, 0, 0]" in text_of(normviz.load(normviz.example("lrn-even")).matches[0].svg())
    before, after = text_of(normviz.load(layer_norm(eps=1.2345678e-5)).matches[0].svg()).split("After")
    assert ("ε 1.2345678e-5" in before, "epsilon 1.2345678e-5" in after) == (True, True)


@pytest.mark.parametrize(("op", "is_bias"), [("MatMul", False), ("Conv", True)])
def test_the_input_b_is_called_bias_only_where_it_is_one(op, is_bias):
    browser = Browser(normviz.example("vae"))
    drawn = [browser.picture(focus=hit["key"]) for hit in browser.ask("search", text=op) if hit["op"] == op]
    cards = [text_of(card) for svg in drawn for card in svg.split('<g class="nv-node') if f"<title>{op} " in card]
    with_weights = [card for card in cards if "⟨" in card]
    assert {"bias" in card for card in with_weights} == {is_bias}


def test_a_change_of_type_is_told():
    match = normviz.load(normviz.example("llama-float16")).matches[0]
    assert {"float32", "float16"} <= {card.caption for card in chain_of(match, match.form_named("plain")).cards}


def test_a_node_at_fault_that_no_edge_reaches_says_so():
    model = rms_norm(("y = Mul(core, gamma)", "n = Mul(core, gamma) r = Relu(n) y = RandomNormalLike(r)"))
    (match,) = normviz.load(model)
    assert "RandomNormalLike elsewhere in the model" in text_of(match.svg())


@pytest.mark.parametrize(
    "shown", [lambda review: review.matches[0], lambda review: review.compare("normed", speed=False)]
)
def test_each_picture_in_a_notebook_comes_as_an_image_too(shown):
    html = shown(normviz.load(group_norm()))._repr_html_()
    images = [base64.b64decode(data).decode() for data in re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', html)]
    assert images
    assert images == re.findall(r"<svg.*?</svg>", html, re.DOTALL)
