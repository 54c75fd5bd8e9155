"""What "Step by step" says comes from what the recognizer read."""

import pytest
from graphs import clamp, group_norm, layer_norm, lrn

import normviz
from normviz.render import diagram
from normviz.render.lesson import explain
from normviz.render.lesson.pages import conditions, pages


def finding_of(model):
    return normviz.load(model).matches[0].finding


def test_each_tensor_of_a_layer_norm_has_its_formula():
    notes = explain(finding_of(layer_norm())).notes
    assert {name: note.formula for name, note in notes.items()} == {
        "x": "x",
        "mean": "μ = mean(x)",
        "centred": "x − μ",
        "squares": "(x − μ)²",
        "variance": "σ² = mean((x − μ)²)",
        "shifted": "σ² + 1e-05",
        "deviation": "√(σ² + ε)",
        "core": "(x − μ) / √(σ² + ε)",
        "scaled": "γ · (x − μ) / √(σ² + ε)",
        "y": "γ · (x − μ) / √(σ² + ε) + β",
    }


def test_cells_show_which_elements_share_statistics():
    model = group_norm(("[0, 4", "[0, 2"), shape="1, 8, 2, 1", ones=[1.0] * 2, zeros=[0.0] * 2)
    notes = explain(finding_of(model)).notes
    assert notes["x"].cells == [[[0, 0], [0, 0], [1, 1], [1, 1]]]
    assert notes["rows"].cells == [[[0] * 4, [1] * 4]]


@pytest.mark.parametrize(
    ("model", "words"), [(group_norm(), "8 channels fall into 4 groups"), (lrn(), "spans 3"), (clamp(), "-0.5 and 0.5")]
)
def test_conditions_come_with_their_values(model, words):
    assert words in conditions(finding_of(model), None)


def test_a_refusal_is_walked_up_to_the_node_at_fault():
    finding = finding_of(layer_norm(two=4.0))
    steps = pages(finding, finding.refusal)
    assert [page.title for page in steps if "power 4" in page.content] == ["ReduceMean"]
    assert "less the mean of its group" in steps[2].content


def test_many_nodes_for_sizes_are_drawn_only_in_a_wider_neighbourhood():
    plumbing = "s = Shape(x) n = Gather(s, first) rest = Gather(s, others) shape = Concat<axis = 0>(n, rest)"
    (match,) = normviz.load(group_norm(("shape = Shape(x)", plumbing), first=[0], others=[1, 2, 3]))
    region = match.region(match.form)
    near, wide = ([card.title for card in diagram.before(region, radius, str).cards] for radius in (1, 2))
    assert near == ["Reshape", "InstanceNormalization", "Reshape", "Mul", "Add", "x", "sizes", "y"]
    assert wide.count("Gather") == 2
