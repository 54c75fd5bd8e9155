"""Nodes that differ from a rule's pattern in their attributes are a near miss, which says how to change the rule."""

import re
from pathlib import Path

import onnx
import pytest
from graphs import model
from widget import Browser

import normviz
from normviz.cli import main

SHUFFLE = "a = Reshape{}(x, split)  t = Transpose{}(a)  y = Reshape{}(t, merge)"
ZERO, PERM = "<allowzero = 1>", "<perm = [1, 0, 2]>"
PLAIN, EXPORTED = SHUFFLE.format("", PERM, ""), SHUFFLE.format(ZERO, PERM, ZERO)


def graph_of(body, opset=18):
    constants = {"split": [2, 2, 4], "merge": [4, 4], "last": [-1], "top": 6.0}
    used = {name: value for name, value in constants.items() if name in body}
    return model("(float[4, 4] x, int64[1] free) => (float[] y)", body, opset, **used)


def rule_of(before):
    return normviz.Rule("mine", before, "y = Identity(x)")


def found(before, body, opset=18):
    return [match for match in normviz.load(graph_of(body, opset), rules=[rule_of(before)]) if match.kind == "mine"]


def is_match(before, body, opset=18):
    (match,) = found(before, body, opset)
    return match.code != "near-miss"


def as_advised(before, reason):
    """The pattern with the attributes that a near miss says to write or to leave out."""
    for start, changes in re.findall(r"In the rule's (\w+ = \w+)\(…\), (.*?)\.(?: |$)", reason):
        written = re.search(rf"{start}(?:<(.*?)>)?\(", before)
        lists = [written[1] or "", *re.findall(r"write <(.*?)>", changes)]
        settings = (each for listed in lists for each in re.split(r", (?=[a-z])", listed) if each)
        attributes = {re.match(r"\w+", each)[0]: each for each in settings}
        kept = ", ".join(text for name, text in attributes.items() if f"leave out {name}" not in changes)
        before = before.replace(written[0], f"{start}<{kept}>(" if kept else f"{start}(")
    return before


@pytest.mark.parametrize(
    ("before", "body", "differences"),
    [
        (
            "y = Reshape(x, merge)",
            f"y = Reshape{ZERO}(x, merge)",
            ["'y' has allowzero = 1, where the rule has allowzero = 0"],
        ),
        (PLAIN, SHUFFLE.format(ZERO, PERM, ""), ["'a' has allowzero = 1"]),
        (PLAIN, SHUFFLE.format("", PERM, ZERO), ["'y' has allowzero = 1"]),
        (PLAIN, EXPORTED, ["'a' has allowzero = 1", "'y' has allowzero = 1"]),
        (
            EXPORTED,
            PLAIN,
            [f"'{name}' has allowzero = 0 by default, where the rule has allowzero = 1" for name in "ay"],
        ),
        (
            SHUFFLE.format("", "<perm = [0, 2, 1]>", ""),
            EXPORTED,
            ["'a' has allowzero", "'y' has allowzero", "'t' has perm = [1, 0, 2], where the rule has perm = [0, 2, 1]"],
        ),
        (
            "a = Elu(x)  b = Elu(a)  c = Elu(b)  d = Elu(c)  y = Elu(d)",
            "a = Elu(x)  b = Elu(a)  c = Elu(b)  d = Elu(c)  y = Elu(d)".replace("Elu", "Elu<alpha = 1e-7>"),
            [f"'{name}' has alpha = 1e-07, where the rule has alpha = 1.0 by default" for name in "abcdy"],
        ),
        (
            "m = ReduceMean(x)  y = Softmax<axis = 0>(m)",
            "m = ReduceMean(x, last)  y = Softmax(m)",
            [
                "'m' has axes = [-1], where the rule has no axes",
                "'y' has axis = -1 by default, where the rule has axis = 0",
            ],
        ),
        (
            "m = ReduceMax<axes = [1], keepdims = 0>(x)  y = Clip(m)",
            'm = ReduceMax(x)  y = Clip(m, "", top)',
            ["'m' has no axes, where the rule has axes = [1]", "'m' has keepdims = 1", "'y' has max = 6.0"],
        ),
        (
            "p = Pad(x, pads)  y = Elu(p)",
            'pads = Constant<value_ints = [1, 1, 1, 1]>()  p = Pad<mode = "edge">(x, pads)  y = Elu<alpha = 2.0>(p)',
            ['\'p\' has mode = "edge", where the rule has mode = "constant"', "'y' has alpha = 2.0"],
        ),
        (
            "a = Elu<alpha: float = @k>(x)  y = Elu<alpha: float = @k>(a)",
            "a = Elu<alpha = 2.0>(x)  y = Elu<alpha = 3.0>(a)",
            ["'a' has alpha = 2.0, where the rule has alpha = 3.0 from @k at Elu 'y'"],
        ),
        (
            "s = ConstantOfShape(free)  e = Elu(x)  y = Add(e, s)",
            "s = ConstantOfShape<value = float[1] {2}>(free)  e = Elu<alpha = 2.0>(x)  y = Add(e, s)",
            ["'s' has value = [2], where the rule has value = [0]", "'e' has alpha"],
        ),
    ],
    ids=["only", "inner", "last", "two", "only in the rule", "three", "five", "input", "none", "text", "@", "tensor"],
)
def test_each_difference_is_named_and_following_the_advice_gives_a_match(before, body, differences):
    (match,) = found(before, body)
    assert (match.status, match.code, match.forms) == ("refused", "near-miss", [])
    assert [each for each in differences if each not in match.reason] == []
    assert match.reason.count("where the rule has") == len(differences)
    assert is_match(as_advised(before, match.reason), body)


def test_the_spelling_for_any_value_is_given_once_and_matches():
    (match,) = found(PLAIN, EXPORTED)
    (spelling,) = re.findall(r"written as (<.*?>) matches any value", match.reason)
    assert all(is_match(SHUFFLE.format(spelling, PERM, spelling), body) for body in (PLAIN, EXPORTED))


def test_an_input_of_the_rule_that_an_older_model_has_as_an_attribute_is_named():
    body = "m = ReduceMean<axes = [-1]>(x)  n = ReduceMax<axes = [0]>(m)  y = Sub(x, n)"
    (match,) = found("m = ReduceMean(x, [-1])  n = ReduceMax(m, [0])  y = Sub(x, n)", body, 17)
    assert match.code == "near-miss"
    assert "m = ReduceMean(…), drop the input for axes and write <axes = [-1]>." in match.reason
    assert "n = ReduceMax(…), drop the input for axes and write <axes = [0]>." in match.reason


@pytest.mark.parametrize(
    ("before", "node", "words"),
    [
        ("ReduceMean(x)", "ReduceMean<keepdims = 0>(x, one)", "write <axes = [1], keepdims = 0>."),
        ("ReduceMean(x, [0])", "ReduceMean(x, one)", "has 1 in its input 'axes', where the rule has 0."),
        ("ReduceMean(x, [0, 1])", "ReduceMean(x, one)", "has [1] in its input 'axes', where the rule has [0, 1]."),
        ("ReduceMean(x, [0])", "ReduceMean(x)", "has 2. The model leaves out the input 'axes'."),
    ],
)
def test_a_near_miss_names_the_axes(before, node, words):
    (match,) = found(f"m = {before}  y = Sub(x, m)", f"one = Constant<value_ints = [1]>()  m = {node}  y = Sub(x, m)")
    assert words in match.reason


def test_computed_axes_are_to_be_an_input():
    body = "m = ReduceMean(x, free)  y = Sub(x, m)"
    (match,) = found("m = ReduceMean(x)  y = Sub(x, m)", body)
    assert "make axes an input" in match.reason
    assert is_match("m = ReduceMean(x, axes)  y = Sub(x, m)", body)


def test_operands_are_taken_in_the_order_with_the_fewest_differences():
    before = "a = Elu<alpha = 2.0>(x)  b = Elu<alpha = 3.0>(x)  s = Add(a, b)  t = Elu(s)  u = Elu(t)  y = Elu(u)"
    (match,) = found(before, before.replace("(a, b)", "(b, a)").replace("Elu(", "Elu<alpha = 4.0>("))
    assert re.findall(r"'(\w)' has", match.reason) == ["y", "u", "t"]


@pytest.mark.parametrize(
    ("before", "body", "words"),
    [
        (PLAIN.replace("merge", "[2, 8]"), EXPORTED, "has 4 at [0] in its input 'shape', where the rule has 2"),
        (PLAIN, EXPORTED.replace("y =", "n = Neg(t)  y =").replace("(t, merge", "(n, merge"), "one node more"),
        (PLAIN.replace("a =", "n = Abs(x)  a =").replace("(x, s", "(n, s"), EXPORTED, "a result of Abs"),
    ],
)
def test_attributes_do_not_hide_one_further_fault(before, body, words):
    (match,) = found(before, body)
    assert words in match.reason
    assert match.reason.count("has allowzero = 1") == 2


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("y = Reshape(x, [2, 8])", f"y = Reshape{ZERO}(x, merge)"),
        ("a = Reshape(x, s)  y = Elu(a)", f"a = Reshape{ZERO}(x, split)  n = Neg(a)  y = Elu<alpha = 2.0>(n)"),
        (PLAIN, f"a = Reshape{ZERO}(x, split)  t = Neg(a)  y = Reshape{ZERO}(t, merge)"),
        ("a = Reshape(x, s)  y = Reshape(a, t)", f"a = Reshape{ZERO}(x, split)  y = Neg(a)"),
    ],
)
def test_nodes_that_have_little_more_than_an_op_in_common_are_not_listed(before, body):
    assert found(before, body) == []


def test_scan_and_the_inspector_show_the_difference(capsys):
    advice = "In the rule's a = Reshape(…), write <allowzero = 1>."
    onnx.save(graph_of(EXPORTED), "m.onnx")
    Path("rules.py").write_text(f"import normviz\nrule = {rule_of(PLAIN)!r}")
    assert main(["scan", "m.onnx", "--rules", "rules.py"]) == 0
    assert advice in capsys.readouterr().out
    assert advice in Browser(graph_of(EXPORTED), rules=[rule_of(PLAIN)], providers="cpu").row("y:mine")["reason"]
