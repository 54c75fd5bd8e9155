"""Never a false pass, never a false alarm."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from graphs import (
    ONE_PASS,
    QUICK,
    RUNTIME_VERSION,
    accepted,
    as_named,
    behind,
    followed_by,
    group_norm,
    in_float16,
    layer_norm,
    model,
    needs_accurate_layer_norm,
    plain,
    rms_norm,
    weight,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import normviz
from normviz.families.norms.forms.native import Native
from normviz.families.norms.meaning import Term
from normviz.rewrite.rewriter import Rewriter
from normviz.targets import TARGETS, register
from normviz.targets.target import Target

pytestmark = pytest.mark.slow

MASK = np.float32([0, 0, -1e9, -1e9, -1e9, -1e9, -1e9, -1e9])
QUANTIZED = "q = QuantizeLinear(n, step) d = DequantizeLinear(q, step) y = Tanh(d)"
MAGNIFYING = "big = Mul(n, k) y = Sin(big)"
IF = "y = If<then_branch = t () => (float[N, 8] u) {{ u = Abs(x) }}, else_branch = e () => (float[N, 8] v) {{ {} }}>(c)"


def verdict(before, after, **options):
    return normviz.compare(before, after, **QUICK, **options).verdict


def with_factor(body, **options):
    """A model, and the same with its constant f 0.5% larger."""
    return plain(body, f=1.0, **options), plain(body, f=1.005, **options)


DIFFERENT = {
    "logits beside a mask": with_factor("a = Mul(x, f) y = Add(a, mask)", mask=MASK),
    "one logit beside a mask": [plain("y = Add(x, mask)", mask=MASK + np.float32([k] + [0] * 7)) for k in (0, 0.01)],
    "logits beside a mask that keeps their digits": with_factor(
        "a = Mul(x, f) y = Add(a, mask)", mask=np.float32([0] + [-1e4] * 7)
    ),
    "scores beside boxes": [
        in_float16(
            model(
                "(float[N, 64, 8] x) => (float[N, 64, 8] y)",
                "a = Mul(x, f) s = Sigmoid(a) y = Mul(s, k)",
                f=[1.0] * 7 + [f],
                k=[640.0] * 7 + [1.0],
            )
        )
        for f in (1.0, -1.0)
    ],
    "behind a Where": [
        plain(
            "c = Less(x, zero) i = Where(c, zero, x) y = Gather(w, i)", "int64[N, 8] x", zero=0, w=[1.0, 1.0, last] * 9
        )
        for last in (1.0, 2.0)
    ],
    "at a batch of 2": [plain(f"m = ReduceMean<axes = {axes}>(x) y = Sub(x, m)") for axes in ([1], [0, 1])],
    "where a mask is 0": [
        plain(f"m = Cast<to = 1>(attention_mask) y = {op}", "float[N, 8] x, int64[N, 8] attention_mask")
        for op in ("Mul(x, m)", "Identity(x)")
    ],
    "in epsilon": [layer_norm(eps=eps) for eps in (1e-5, 1e-6)],
    "in the branch of a flag": [plain(IF.format(f"v = {op}(x)"), "float[N, 8] x, bool c") for op in ("Neg", "Exp")],
    "in a branch that no input takes": [
        plain(f"m = ReduceMax<keepdims = 0>(x) c = Less(m, k) {IF.format(f'v = {op}(x)')}", k=99.0)
        for op in ("Neg", "Abs")
    ],
    "large ids": [plain("a = ArgMax<axis = 1>(x) y = Add(a, k)", k=k) for k in (50_000, 50_001)],
    "ids that float64 cannot tell apart": [plain("a = ArgMax(x) y = Add(a, k)", k=k) for k in (2**60, 2**60 + 1)],
    "one id in 100,000": [
        plain("y = Add(x, k)", "int64[1, 100000] x", k=np.eye(1, 100_000, dtype=np.int64) * k) for k in (0, 1)
    ],
    "booleans": [plain("y = Less(x, k)", k=k) for k in (0.0, 0.5)],
    "a type": [plain(f"s = Shape(x) y = Cast<to = {to}>(s)") for to in (7, 6)],
    "an output that became float16": [plain("y = Neg(x)"), plain("n = Neg(x) y = Cast<to = 10>(n)")],
    "a longer sequence": [plain(f"y = SequenceConstruct({parts})") for parts in ("x", "x, x")],
    "a shorter sequence": [plain(f"y = SequenceConstruct({parts})") for parts in ("x, x", "x")],
    "a declared shape": [model(f"(float[N, M] x) => (float[N, {size}] y)", "y = Neg(x)") for size in (16, 4)],
    "beside a stray Cast": with_factor("h = Cast<to = 10>(x) y = Mul(x, f)"),
    "behind float16 weights": with_factor("w = Cast<to = 1>(h) a = Mul(x, w) y = Mul(a, f)", h=np.float16([2])),
    "behind the size of a float16 tensor": with_factor(
        "h = Cast<to = 10>(x) s = Shape(h) a = Reshape(x, s) y = Mul(a, f)"
    ),
    "when the change rounds to float16": [
        plain("y = Neg(x)"),
        plain("h = Cast<to = 10>(x) n = Neg(h) y = Cast<to = 1>(n)"),
    ],
    "beside noise": with_factor("r = RandomNormalLike(x) a = Mul(x, f) y = Add(a, r)"),
    "quantized, grossly": [plain(f"n = {op}(x) {QUANTIZED}", step=0.02) for op in ("Abs", "Relu")],
    "NaN on one side": [plain("y = Abs(x)"), plain("s = Sqrt(x) y = Mul(s, s)")],
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_models_that_differ(name):
    before, after = DIFFERENT[name]
    assert verdict(before, after) == "different"
    assert verdict(before, before) == "same"


def test_a_wrong_factor_does_not_pass_for_the_noise_of_quantization():
    """A nudge sends a few values a step further, and so the largest error is no greater than its own."""
    body = "q = QuantizeLinear(x, step) d = DequantizeLinear(q, step) y = Mul(d, f)"
    before, after = (plain(body, "float[8, 4096] x", step=0.2, f=f) for f in (1.0, 1.07))
    assert verdict(before, after, inputs={"x": weight(8, 4096)}) == "inconclusive"


def test_folds_that_are_all_better_claim_no_difference_of_zero():
    source = in_float16(followed_by(behind(rms_norm(), "a = Mul(x, k)", k=1000.0), MAGNIFYING.replace("k", "g"), g=1e3))
    comparison = accepted(source).compare(**QUICK)
    assert repr(comparison).endswith("each is nearer to float64 than its chain")
    assert comparison.difference > 0


def test_each_output_has_the_tolerance_of_its_own_path():
    def with_outputs(on_half, on_single):
        body = "a = Mul(x, f) h = Cast<to = 10>(a) y = Cast<to = 1>(h) z = Mul(x, g)"
        return model("(float[N, 8] x) => (float[N, 8] y, float[N, 8] z)", body, f=on_half, g=on_single)

    comparison = normviz.compare(with_outputs(1.0, 1.0), with_outputs(1.002, 1.0), **QUICK)
    assert (comparison.verdict, [output.tolerance for output in comparison.outputs]) == ("same", [1e-2, 1e-4])
    assert verdict(with_outputs(1.0, 1.0), with_outputs(1.0, 1.002)) == "different"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (plain("a = Add(x, k) e = Exp(a) y = Neg(e)", k=1000.0), "first gives infinity at Exp 'e'"),
        (plain("a = Sub(x, x) d = Div(a, a) y = Neg(d)"), "first gives NaN at Div 'd'"),
        (plain("a = Less(x, k) y = NonZero(a)", k=-99.0), "'y' is empty on both sides"),
        (in_float16(behind(layer_norm(), "a = Mul(x, k)", k=1e4)), "wrong in both models"),
    ],
)
def test_outputs_that_show_nothing(source, words):
    comparison = normviz.compare(source, source, **QUICK)
    assert (comparison.verdict, comparison.passed) == ("inconclusive", False)
    assert words in repr(comparison)


def test_boxes_that_are_never_there_do_not_pass_on_their_count():
    body = "a = Less(x, k) boxes = NonZero(a) count = Shape(boxes)"
    detector = model("(float[N, 8] x) => (int64[2, ?] boxes, int64[2] count)", body, k=-99.0)
    assert verdict(detector, detector) == "inconclusive"
    assert verdict(detector, detector, inputs={"x": -100.0}) == "same"


def test_an_if_with_its_branches_swapped_and_its_condition_negated_is_the_same():
    swapped = IF.format("v = Neg(x)").replace("then_", "was_").replace("else_", "then_").replace("was_", "else_")
    inputs = "float[N, 8] x, bool c"
    source, negated = (
        plain(IF.format("v = Neg(x)"), inputs),
        plain(f"n = Not(c) {swapped.replace('(c)', '(n)')}", inputs),
    )
    assert (verdict(source, negated), verdict(source, plain(swapped, inputs))) == ("same", "different")


@pytest.mark.parametrize("body", ["s = MatMul(x, w) y = Softmax(s)", "s = MatMul(x, w) y = Add(s, mask)"])
def test_small_probabilities_and_a_clamped_mask_raise_no_alarm_in_a_conversion(body):
    def classifier(masked):
        kernel = np.random.default_rng(0).normal(0, 2, (8, 1000)).astype(np.float16).astype(np.float32)
        return model("(float[N, 8] x) => (float[N, 1000] y)", body, w=kernel, mask=[0.0, masked] * 500)

    assert verdict(classifier(-3e38), in_float16(classifier(-65504.0))) == "same"


def test_a_nan_that_is_masked_on_the_way_is_not_blamed():
    body = "z = Sub(x, x) lost = Div(z, z) c = Less(z, k) a = Where(c, z, lost) found = Div(a, a) y = Neg(found)"
    assert "first gives NaN at Div 'found'" in repr(normviz.compare(*[plain(body, k=1.0)] * 2, **QUICK))


def test_a_model_that_does_not_run_never_passes_beside_a_native_op():
    broken = plain("n = LRN<size = 3>(x) y = Reshape(n, shape)", "float[1, 4, 5] x", shape=[7, -1])
    review = accepted(broken, target="ort-cpu")
    assert review.matches[0].status == "accepted"
    with pytest.raises(normviz.NormvizError, match="Reshape"):
        review.compare(**QUICK)


def test_a_chain_that_does_not_run_is_not_replaced_by_its_reference():
    review = normviz.load(group_norm(kind="double", dtype=np.float64))  # InstanceNormalization has no such kernel
    comparison = review.compare(review.matches[0], **QUICK)
    assert comparison.verdict == "inconclusive"
    assert "the chain does not run" in repr(comparison)


SOUND = {
    "noise": ("r = RandomNormalLike(n) y = Add(n, r)", {}, "same numbers"),
    "dropout": ("y = Dropout(n, half, on)", {"half": 0.5, "on": True}, "same numbers"),
    "magnified rounding": (MAGNIFYING, {"k": 1e5}, "rests on 1 fold alone, on real activations"),
    "pixels": ("a = Mul(n, k) b = Abs(a) y = Cast<to = 2>(b)", {"k": 20.0}, "Same outputs"),
    "classes": ("y = ArgMax<axis = 1>(n)", {}, "Same outputs"),
    "quantized": (QUANTIZED, {"step": 0.02}, "Same"),
    "probabilities": ("a = Mul(n, k) y = Softmax<axis = 1>(a)", {"k": 5.0}, "Same outputs"),
    "bfloat16": ("y = Cast<to = 16>(n)", {}, "tolerance 0.05"),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_fold(name):
    body, weights, words = SOUND[name]
    onnx.save(followed_by(group_norm(shape="1, 8, 128, 128"), body, **weights), "model.onnx")
    comparison = accepted("model.onnx").compare(**QUICK)
    assert comparison.verdict == "same"
    assert words in repr(comparison)


def test_a_long_list_of_sizes_stays_inline_for_the_runtime():
    body = "f = Reshape(n, flat) y = SplitToSequence(f, parts)"
    onnx.save(followed_by(group_norm(shape="1, 8, 128, 128"), body, flat=[-1], parts=[512] * 256), "model.onnx")
    assert accepted("model.onnx", target="ort-cpu").compare(**QUICK).verdict == "same"


def test_an_output_that_is_zero_but_for_rounding():
    source = followed_by(layer_norm(gamma=1.0, beta=0.0, shape="4, 8, 64"), "y = ReduceMean<axes = [-1]>(n)")
    comparison = accepted(source).compare(**QUICK)
    assert comparison.outputs[0].relative_error > 0.1
    assert comparison.verdict == "same"


def test_a_fault_between_the_folds_shows_although_the_outputs_cannot_tell(monkeypatch):
    """As a wrong conversion of the opset would be."""
    source = followed_by(behind(layer_norm(), "a = Relu(x)"), MAGNIFYING, k=1e7)
    assert accepted(source).compare(**QUICK).verdict == "same"
    sound = Rewriter.skeleton

    def faulty(rewriter, forms, **options):
        result = sound(rewriter, forms, **options)
        result.graph.node[0].op_type = "Abs"
        return result

    monkeypatch.setattr(Rewriter, "skeleton", faulty)
    comparison = accepted(source).compare(**QUICK)
    assert (comparison.verdict, "Inner tensors differ" in repr(comparison)) == ("different", True)


def test_two_files_that_magnify_rounding_are_inconclusive_and_a_tight_tolerance_is_taken_at_its_word():
    source = followed_by(group_norm(), MAGNIFYING, k=1e5)
    assert verdict(source, accepted(source).model()) == "inconclusive"
    assert accepted(source).compare(tolerance=1e-5, **QUICK).verdict == "different"


def test_a_fold_that_repairs_a_float16_model_is_better():
    source = in_float16(behind(rms_norm(), "a = Mul(x, k)", k=3000.0))
    review = accepted(source)
    for comparison in (review.compare(**QUICK), normviz.compare(source, review.model(), **QUICK)):
        assert (comparison.verdict, comparison.passed) == ("better", True)
        assert comparison.outputs[0].error_before == pytest.approx(1)
        assert comparison.outputs[0].error_after < 2e-3
        assert "rounded, as on a GPU" in " ".join(comparison.notes)
    wrong = in_float16(behind(rms_norm(gamma=(1.05 * weight(8)).tolist()), "a = Mul(x, k)", k=3000.0))
    assert verdict(source, accepted(wrong).model()) == "different"
    assert verdict(review.model(), source) == "different"


@needs_accurate_layer_norm  # An older one fuses the two passes into one in a default session.
def test_a_two_pass_variance_is_better_than_a_one_pass_one():
    assert verdict(layer_norm(*ONE_PASS), layer_norm(), inputs={"x": weight(2, 8, 8) + 100}) == "better"


def test_a_conversion_is_judged_by_the_coarser_type_either_way():
    assert verdict(layer_norm(), in_float16(layer_norm())) == verdict(in_float16(layer_norm()), layer_norm()) == "same"
    assert verdict(layer_norm(), in_float16(layer_norm(gamma=1.05 * weight(8)))) == "different"


def test_bfloat16_goes_in_and_out():
    source = plain("a = Cast<to = 1>(x) b = Mul(a, k) y = Cast<to = 16>(b)", "bfloat16[N, 8] x", k=2.0)
    comparison = normviz.compare(source, source, providers="cpu", inputs={"x": np.full((1, 8), 1.001)})
    assert (comparison.verdict, comparison.precision, comparison.outputs[0].peak) == ("same", "bfloat16", 2)
    assert comparison.timing


def test_the_figure_is_that_of_the_saved_model():
    source = in_float16(onnx.load(normviz.example("vae")))
    review = accepted(source)
    in_review, of_files = review.compare(**QUICK), normviz.compare(source, review.save("out.onnx"), **QUICK)
    assert in_review.outputs == of_files.outputs
    assert in_review.notes == of_files.notes


HOSTS = {
    "plain": lambda chain: chain,
    "random": lambda chain: followed_by(chain, "r = RandomNormalLike(n) y = Add(n, r)"),
    "quantized": lambda chain: followed_by(chain, QUANTIZED, step=0.05),
    "magnifying": lambda chain: followed_by(chain, MAGNIFYING, k=1e5),
    "masked": lambda chain: followed_by(chain, "t = Tanh(n) y = Add(t, mask)", mask=MASK),
    "overflowing": lambda chain: in_float16(behind(chain, "a = Mul(x, k)", k=3000.0)),
}


@st.composite
def mistakes(draw):
    """A chain, and a function that spoils its meaning."""
    is_group, fault = draw(st.booleans()), draw(st.sampled_from(["gamma", "epsilon", "extent"]))
    factor, channel = draw(st.sampled_from([0.9, 1.1, -1])), draw(st.integers(0, 7))
    attributes = {
        "gamma": {},
        "epsilon": {"epsilon": draw(st.sampled_from([1e-12, 1e-6, 3e-5, 1e-3]))},
        "extent": {"num_groups": draw(st.sampled_from([1, 2, 8]))} if is_group else {"axis": -2},
    }[fault]

    def spoil(meaning):
        scale = meaning.parameters["scale"]
        if fault == "gamma":
            wrong = np.where(np.arange(8) == channel, factor, 1) * scale.array
            scale = replace(scale, terms=(Term(wrong.reshape(scale.grid)),))
        return replace(
            meaning, attributes=meaning.attributes | attributes, parameters=meaning.parameters | {"scale": scale}
        )

    return (lambda: group_norm(shape="N, 8, H, 8")) if is_group else layer_norm, spoil


@pytest.mark.parametrize("host", HOSTS)
@settings(max_examples=settings().max_examples // 10)
@given(mistakes(), st.booleans())
def test_no_wrong_replacement_passes(host, mistake, proof_is_wrong):
    """If the proof is wrong, the float64 reference is wrong with it."""
    chain, spoil = mistake

    class Wrong(Native):
        @property
        def meaning(self):
            return spoil(self.finding.meaning)

        def reference(self, feeds):
            return super().reference(feeds) if proof_is_wrong else Native(self.finding).reference(feeds)

    TARGETS.pop("wrong", None)
    register(Target("wrong", "wrong", preferred=(Wrong,)))
    comparison = as_named(HOSTS[host](chain()), "native", target="wrong").compare(**QUICK)
    assert comparison.verdict == "different"
    assert comparison.runs[0].failure is None or RUNTIME_VERSION < (1, 32)  # An older one refuses the wrong axis.


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("chain", [lambda: group_norm(shape="N, 8, H, 8"), layer_norm])
def test_in_the_same_models_the_right_replacement_passes(host, chain):
    assert accepted(HOSTS[host](chain())).compare(**QUICK).passed
