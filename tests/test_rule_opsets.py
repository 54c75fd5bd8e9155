"""What a rule writes means the same at the opset of the saved model, or the match is refused."""

import pytest
from graphs import QUICK, assert_same, followed_by, layer_norm, model, ops

import normviz

CUBE = "(float[2, 3, 4] x) => (float[2, 3, 4] y)"
LOG_SOFTMAX = "a = Softmax(x)  y = Log(a)"
CENTRE = "m = ReduceMean<axes = [1]>(x)  y = Sub(x, m)"


def review_of(proto, before, after, opset=None, **settings):
    return normviz.load(proto, rules=[normviz.Rule("mine", before, after, opset)], **settings)


@pytest.mark.parametrize(
    ("present", "ceiling", "before", "after", "opset"),
    [
        (18, 11, LOG_SOFTMAX, "y = LogSoftmax(x)", None),
        (18, 12, "a = Softmax<axis = 1>(x)  y = Log(a)", "y = LogSoftmax<axis = 1>(x)", None),
        (17, 11, CENTRE, "s = ReduceSum(x, [1])  m = Div(s, 3)  y = Sub(x, m)", None),
        (13, None, CENTRE, "m = ReduceMean(x, [1])  y = Sub(x, m)", 18),
        (11, None, "a = Softmax<axis = -1>(x)  y = Log(a)", "y = LogSoftmax(x)", 13),
        (11, 12, "a = Softmax<axis = 2>(x)  y = Log(a)", "y = LogSoftmax(x)", 13),
        (13, None, "s = Softplus(x)  t = Tanh(s)  y = Mul(x, t)", "y = Mish(x)", None),
    ],
)
def test_a_rule_is_lowered_with_the_model(present, ceiling, before, after, opset):
    proto = model(CUBE, before, present)
    review = review_of(proto, before, after, opset, target="portable", max_opset=ceiling)
    review.accept("y:mine")
    result = review.model()
    assert result.opset_import[0].version == review["y:mine"].form.opset == (ceiling or present)
    assert "Its nodes are lowered from opset" in " ".join(review["y:mine"].caveats)
    assert_same(proto, result)


@pytest.mark.slow
def test_a_lowered_rule_is_measured_as_it_is_saved():
    review = review_of(model(CUBE, LOG_SOFTMAX), LOG_SOFTMAX, "y = LogSoftmax(x)", target="portable", max_opset=11)
    assert review.compare("y:mine", **QUICK).outputs[0].error < 1e-5


def test_a_rule_is_lowered_in_a_function():
    function = f'<domain: "local", opset_import: ["": 17]> F (x) => (y) {{ {LOG_SOFTMAX} }}'
    proto = model(CUBE, "y = local.F(x)", functions=function)
    review = review_of(proto, LOG_SOFTMAX, "y = LogSoftmax(x)", target="portable", max_opset=11)
    review.accept(*review.matches)
    assert_same(proto, review.model())


def test_a_rule_that_cannot_be_lowered_is_refused_with_the_way_out():
    before = "a = Neg(x)  y = Neg(a)"
    after = 'y = Pad<mode = "wrap">(x, [0, 0, 0, 0, 0, 0])'
    (match,) = review_of(model(CUBE, before, 19, ir=9), before, after, target="portable", max_opset=18)
    assert match.code == "max-opset"
    assert "its Pad cannot be lowered to opset 18: opset 18 does not have its mode 'wrap'" in match.reason
    assert "Set max_opset to 19" in match.reason


def test_a_rule_that_cannot_be_raised_is_not_written_as_it_stands():
    """Opset 11 has the same OneHot, but counts a negative index from the end."""
    before = "y = Neg(x)"
    after = "i = Cast<to = 7>(x)  h = OneHot(i, 4, [0, 1])  y = ReduceMax<axes = [3], keepdims = 0>(h)"
    (match,) = review_of(model(CUBE, before, 13), before, after, 10)
    assert "its OneHot cannot be converted to opset 13" in match.reason
    review = review_of(followed_by(layer_norm(opset=10), "y = Abs(n)"), "y = Abs(x)", after)
    review.accept(*review.matches)
    with pytest.raises(normviz.NormvizError, match="its OneHot cannot be converted to opset 17"):
        review.model()


@pytest.mark.parametrize(
    ("present", "after", "opset"),
    [(11, "y = LogSoftmax(x)", 13), (13, "y = LogSoftmax(x)", 11), (11, "l = LogSoftmax(x)  y = CastLike(l, x)", None)],
)
def test_a_pattern_that_means_something_else_at_the_rules_opset_is_refused(present, after, opset):
    (match,) = review_of(model(CUBE, LOG_SOFTMAX, present), LOG_SOFTMAX, after, opset)
    assert match.code == "opset-conversion"
    assert f"with opset={present}" in match.reason
    matrix = model("(float[2, 3] x) => (float[2, 3] y)", LOG_SOFTMAX, present)
    review = review_of(matrix, LOG_SOFTMAX, after, opset)
    review.accept("y:mine")
    assert "LogSoftmax" in ops(review.model())
    assert_same(matrix, review.model())
