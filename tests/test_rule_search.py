"""The work of finding a rule's matches, counted in calls of Python functions, does not double with each op."""

import sys

import pytest
from graphs import model

import normviz
from normviz.families.rules.search import recognize_rule
from normviz.files.source import open_model
from normviz.graph.loaded import LoadedModel


def repeated(step, count):
    return " ".join(step.format(k=k, j=k + 1, i=k + 2) for k in range(count)) + " "


def tree(name, depth):
    """Adds of Adds, down to leaves of their own."""
    below = tree(f"{name}l", depth - 1) + tree(f"{name}r", depth - 1) if depth > 1 else ""
    return f"{below} {name} = Add({name}l, {name}r) "


def graph_of(body):
    pattern = normviz.Rule("any", body, lambda graph: None).pattern
    inputs = ", ".join(f"float[4] {name}" for name in pattern.inputs)
    return model(f"({inputs}) => (float[4] {pattern.output})", body)


def chain(count):
    return repeated("a{j} = Add(a{k}, b{k})", count)


def fibonacci(count):
    return repeated("t{i} = Add(t{j}, t{k})", 2 * count)


def ladder(count):
    return repeated("l{j} = Add(l{k}, r{k}) r{j} = Add(r{k}, l{k})", count) + f"y = Add(l{count}, r{count})"


def doubling(count):
    return repeated("t{j} = Add(t{k}, t{k})", count)


def products(count):
    return repeated(
        "p{k} = Mul(u{k}, v{k}) q{k} = Add(u{k}, v{k}) s{k} = Mul(p{k}, q{k}) a{j} = Add(a{k}, s{k})", count
    )


def gathered(count):
    names = ", ".join(f"p{k}, q{k}" for k in range(count))
    return repeated("p{k} = Mul(u{k}, v{k}) q{k} = Add(u{k}, v{k})", count) + f"y = Concat<axis = 0>({names})"


def leaky(count, attributes):
    sides = f"l{{k}} = LeakyRelu{attributes}(a{{k}}) r{{k}} = LeakyRelu{attributes}(a{{k}})"
    return repeated(sides + " a{j} = Add(l{k}, r{k})", count)


CASES = {
    "no last node": lambda n: (fibonacci(n), chain(n) + f"y = Mul(a{n}, 2)"),
    "no first node": lambda n: (ladder(n + 2), "a0 = Neg(x) " + chain(n)),
    "inputs among its own nodes": lambda n: (fibonacci(n), chain(n)),
    "one operand twice": lambda n: (doubling(n), "t0 = Neg(x) " + doubling(n)),
    "one input everywhere": lambda n: (ladder(n + 2), repeated("a{j} = Add(a{k}, x)", n)),
    "a tree": lambda n: (tree("y", n.bit_length()), tree("y", n.bit_length())),
    "a part that repeats": lambda n: (products(n), "a0 = Neg(x) " + products(n)),
    "other attributes everywhere": lambda n: (leaky(n, "<alpha = 0.2>"), leaky(n, "")),
    "many operands": lambda n: (gathered(n), f"v{n - 1} = Neg(x) " + gathered(n)),
}


def calls_to_search(body, before, limit):
    rule = normviz.Rule("mine", before, lambda graph: None, where=lambda: False)
    loaded, calls = LoadedModel(open_model(graph_of(body))), 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"
        assert calls <= limit, "The search takes too much work."

    sys.setprofile(count)
    try:
        recognize_rule(rule, loaded)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_twice_the_pattern_on_twice_the_model_is_a_bounded_multiple_of_the_work(case):
    short = calls_to_search(*CASES[case](7), limit=1_000_000)
    calls_to_search(*CASES[case](14), limit=16 * short)


def test_a_match_is_found_behind_ways_that_take_their_own_nodes_for_inputs():
    review = normviz.load(graph_of(fibonacci(6)), rules=[normviz.Rule("sum", chain(6), "y = Identity(a0)")])
    assert [match.id for match in review if match.foldable] == [f"t{k}:sum" for k in range(9, 14)]


def test_where_sees_each_way_that_differs_in_its_parameters():
    rule = normviz.Rule("sum", tree("y", 3), "y = Identity(ylll)", where=lambda ylll: ylll.name == "yrlr")
    (match,) = normviz.load(graph_of(tree("y", 3)), rules=[rule])
    assert match.foldable


@pytest.mark.slow
def test_a_pattern_with_too_many_ways_that_matter_is_an_error_and_no_hang():
    def twice(first):
        sums = repeated("p{k} = Mul(u{k}, v{k}) a{j} = Add(a{k}, p{k})", 20)
        return f"{first} {sums} {repeated('q{k} = Sub(u{k}, v{k}) b{j} = Add(b{k}, q{k})', 20)} y = Div(a20, b20)"

    with pytest.raises(normviz.NormvizError, match=r"In the rule 'mine', before= can match .* split the rule"):
        normviz.load(graph_of(twice("")), rules=[normviz.Rule("mine", twice("b0 = Neg(x)"), "y = Identity(x)")])
