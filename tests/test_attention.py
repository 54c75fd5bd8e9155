"""Attentions and rotary embeddings fold in every spelling and give the same results, and their look-alikes do not."""

from functools import partial

import numpy as np
import onnx
import pytest
from attentions import (
    ATTENTIONS,
    FLOAT16,
    FLOAT_MASK,
    HEADS,
    KEEP,
    LOOK_ALIKES,
    ON_HEADS,
    PACKED,
    ROTARIES,
    ROTARY_LOOK_ALIKES,
    SELF,
    SIZES,
    SOFTMAX_IN_FLOAT32,
    assert_same_everywhere,
    attention,
    core,
    masked,
)
from graphs import QUICK, RUNTIME_VERSION, accepted, assert_same, in_float16, model, ops, session, the_match, weight

import normviz
from normviz.files.source import open_model
from normviz.graph.inference import infer
from normviz.measure.inputs.cache import cache_of

SPELLINGS = ATTENTIONS | ROTARIES
FIXED_HEADS = "float[2, 2, 16, 4] q, float[2, 2, 16, 4] k, float[2, 2, 16, 4] v"
KERNELS = {"Attention", "MultiHeadAttention", "RotaryEmbedding"}


def kernels_of(graph):
    inner = [each for node in graph.node for attribute in node.attribute for each in kernels_of(attribute.g)]
    return [*(node for node in graph.node if node.op_type in KERNELS), *inner]


only_match = partial(the_match, families="attention")


def folded(original, **options):
    result = accepted(original, families="attention", **options).model()
    onnx.checker.check_model(result, full_check=True)
    return result


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("target", ["standard", "ort-cpu", "ort-cuda"])
def test_a_spelling_folds_and_gives_the_same_on_every_input(name, target):
    original, words = SPELLINGS[name]
    match, result = only_match(original, target=target), folded(original, target=target)
    assert words in match.summary
    assert len(kernels_of(result.graph)) == 1
    assert {"Softmax", "Exp", "Einsum"}.isdisjoint(ops(result))
    assert assert_same_everywhere(original, result) >= 3


@pytest.mark.parametrize("name", SPELLINGS)
def test_ort_cuda_keeps_the_opset_and_portable_takes_its_ops_back(name):
    original = SPELLINGS[name][0]
    (match,) = review = normviz.load(original, "ort-cuda", families="attention")
    review.accept(match, form=next(form.name for form in match.forms if form.name.startswith("fused")))
    fused = review.model()
    assert fused.opset_import[0].version == original.opset_import[0].version
    back = folded(fused, target="portable")
    assert not any(node.domain for node in back.graph.node)
    assert assert_same_everywhere(original, back, sizes=SIZES[:3]) >= 3


@pytest.mark.parametrize("name", SPELLINGS)
def test_portable_lowers_the_standard_ops(name):
    original = SPELLINGS[name][0]
    back = folded(folded(original, target="ort-cpu"), target="portable", max_opset=17)
    assert not kernels_of(back.graph)
    assert assert_same_everywhere(original, back) >= 3


@pytest.mark.parametrize("name", LOOK_ALIKES | ROTARY_LOOK_ALIKES)
def test_a_look_alike_is_refused_at_the_node_at_fault(name):
    original, code, node = (LOOK_ALIKES | ROTARY_LOOK_ALIKES)[name]
    match = only_match(original)
    assert (match.status, match.refusal.code, match.refusal.node.name) == ("refused", code, node)
    assert ops(folded(original)) == ops(original)


def test_with_fixed_sizes_the_fold_is_one_node():
    result = folded(ATTENTIONS["static"][0])
    assert ops(result) == ["MatMul", "MatMul", "MatMul", "Attention"]
    assert {each.name: onnx.helper.get_attribute_value(each) for each in result.graph.node[-1].attribute} == {
        "scale": 0.5,
        "q_num_heads": 2,
        "kv_num_heads": 2,
    }


def test_the_bare_op_fails_on_an_empty_batch_and_so_is_taken_only_by_name():
    review = normviz.load(attention(inputs=SELF), families="attention")
    (match,) = review
    assert [(form.name, bool(form.hazard)) for form in match.forms] == [("native-safe", False), ("native", True)]
    review.accept(match, form="native")
    assert ops(review.model()) == ["MatMul", "MatMul", "MatMul", "Attention"]


@pytest.mark.parametrize("name", ["causal", "causal by Trilu", "causal constant"])
def test_a_mask_that_is_only_causal_becomes_an_attribute(name):
    (node,) = (each for each in folded(ATTENTIONS[name][0]).graph.node if each.op_type == "Attention")
    assert len(node.input) == 3
    assert "is_causal" in [each.name for each in node.attribute]


@pytest.mark.skipif(RUNTIME_VERSION < (1, 24), reason="this runtime may mix shared keys up, so they are repeated")
def test_shared_keys_are_no_longer_repeated():
    (node,) = (each for each in folded(ATTENTIONS["shared keys"][0]).graph.node if each.op_type == "Attention")
    assert {each.name: each.i for each in node.attribute if each.i} == {"q_num_heads": 4, "kv_num_heads": 2}


def test_a_mask_of_zeros_goes():
    original = masked(
        "m = Where(all, zero, lowest) scores = Add(scaled, m)", "", inputs="float[2, 3, 8] x", all=[[True] * 3] * 3
    )
    assert ops(folded(original)) == ["MatMul", "MatMul", "MatMul", "Attention"]


def test_onnx_infers_the_width_of_the_result():
    """Where it does not know the width of the values it infers 0, which a runtime would put in for a Shape."""
    original = attention(("y = Reshape(o4, merge)", "z = Reshape(o4, merge) like = Shape(z) y = Reshape(z, like)"))
    inferred = onnx.shape_inference.infer_shapes(result := folded(original)).graph
    (node,) = (each for each in result.graph.node if each.op_type == "Attention")
    assert (
        next(each for each in inferred.value_info if each.name == node.output[0])
        .type.tensor_type.shape.dim[2]
        .dim_value
        == 8
    )


@pytest.mark.parametrize(
    "original",
    [
        masked("scores = Where(keep, scaled, low)", KEEP, low=-1e4),
        masked("t = Where(keep, scaled, low) scores = Add(t, bias)", f"{KEEP}, {FLOAT_MASK}", low=-1e9),
    ],
)
def test_a_number_that_may_not_absorb_a_score_makes_the_fold_approximate(original):
    match = only_match(original)
    assert {form.trust for form in match.forms} == {"approximate"}
    assert "can only add to a score" in match.forms[0].caveats[0]
    assert ops(folded(original)) == ops(original)


@pytest.mark.parametrize("original", [FLOAT16, SOFTMAX_IN_FLOAT32])
@pytest.mark.parametrize("target", ["standard", "ort-cuda"])
def test_float16_gives_the_same_on_rows_that_are_hidden_whole(original, target):
    result = folded(original, target=target)
    assert "Softmax" not in ops(result)
    assert (
        assert_same_everywhere(original, result, sizes=[each | {"T": each["S"]} for each in SIZES], tolerance=6e-3) >= 3
    )


def test_a_classifier_and_a_router_are_no_attention():
    body = "s = MatMul(x, w) p = Softmax(s) y = MatMul(p, {})"
    for signature, second in (("float[N, 4] x", "w"), ("float[N, 4] x, float[4, 4] e", "e")):
        original = model(f"({signature}) => (float[N, 4] y)", body.format(second), w=weight(4, 4))
        assert not normviz.load(original, families="attention").matches


def test_an_attention_leaves_its_scale_to_a_norm_that_takes_it_in():
    norm = "sq = Mul(q4, q4) ms = ReduceMean<axes = [-1]>(sq) e = Add(ms, half) r = Sqrt(e) n = Div(q4, r)"
    norm += " qn = Mul(n, two)"
    original = attention(("qh = Transpose<perm = [0, 2, 1, 3]>(q4)", f"{norm} qh = Transpose<perm = [0, 2, 1, 3]>(qn)"))
    review = accepted(original, families="all")
    assert [(match.kind, match.status) for match in review] == [
        ("RMSNormalization", "accepted"),
        ("Attention", "accepted"),
    ]
    assert assert_same_everywhere(original, review.model()) >= 3


def test_an_attention_takes_in_a_softmax_that_is_spelt_out():
    review = accepted(ATTENTIONS["spelt-out softmax"][0], families="all")
    assert [(match.kind, match.status) for match in review] == [("Attention", "accepted"), ("Softmax", "refused")]


@pytest.mark.parametrize(
    ("name", "kinds"), [("llama", ["Attention", "RotaryEmbedding"]), ("bert", ["Attention"]), ("unet", ["Attention"])]
)
def test_the_bundled_exports_fold_and_verify(name, kinds, tmp_path):
    review = normviz.fold(normviz.example(name), tmp_path / "folded.onnx", families="attention", verify=True)
    assert sorted({match.kind for match in review}) == kinds
    assert {match.status for match in review} == {"accepted"}
    assert "Softmax" not in ops(onnx.load(tmp_path / "folded.onnx"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["causal", "cache", "lowest number", "filled with -1e9", "halves", "stored tables"])
def test_inside_a_branch_a_fold_is_checked_on_inputs_that_fit_its_proof(name):
    """No real tensors can be had there, and noise would be no mask, and no table."""
    inner = SPELLINGS[name][0].graph
    branch = onnx.helper.make_graph(inner.node, "branch", [], inner.output[:1])
    original = onnx.ModelProto()
    original.CopyFrom(SPELLINGS[name][0])
    del original.graph.node[:], original.graph.output[1:]
    original.graph.output[0].name = "result"
    original.graph.node.append(
        onnx.helper.make_node("If", ["flag"], ["result"], then_branch=branch, else_branch=branch)
    )
    original.graph.input.append(onnx.helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []))
    review = normviz.load(original, families="attention")
    assert review.compare(review.matches[0], **QUICK).verdict == "same"


def test_a_vendor_op_that_cannot_be_spelt_out_says_so():
    body = "y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, b)"
    match = only_match(model("(float[B, S, 8] x) => (float[B, S, 8] y)", body, b=weight(24)), target="portable")
    assert "a projection's bias" in match.reason


def test_portable_takes_back_a_rotary_op_with_positions_of_its_own():
    body = "y = com.microsoft.RotaryEmbedding<interleaved = 1>(x, ids, c, s)"
    original = model(
        "(float[2, 3, 8] x) => (float[2, 3, 8] y)",
        body,
        ids=[[4, 0, 2], [1, 1, 3]],
        c=weight(5, 2),
        s=np.flip(weight(5, 2)),
    )
    result = folded(original, target="portable")
    assert "RotaryEmbedding" not in ops(result)
    assert_same(original, result)


def vendor_attention(attributes, mask=""):
    rest = ', "", "", bias' if mask else ""
    body = f"y = com.microsoft.MultiHeadAttention<num_heads = 2{attributes}>(q, k, v{rest})"
    return model(f"({', '.join(filter(None, [PACKED, mask]))}) => (float[B, S, 8] y)", body)


def test_portable_takes_back_a_causal_vendor_op_at_any_numbers_of_queries_and_keys():
    original = vendor_attention(", unidirectional = 1")
    sizes = [{"B": 2, "S": queries, "T": keys} for queries, keys in ((1, 5), (3, 5), (4, 4), (5, 2))]
    assert assert_same_everywhere(original, folded(original, target="portable"), sizes=sizes) >= 4


def test_a_causal_vendor_op_with_a_mask_stays():
    assert (
        "has a mask too" in only_match(vendor_attention(", unidirectional = 1", FLOAT_MASK), target="portable").reason
    )


def test_a_comparison_gives_the_queries_and_the_keys_different_lengths():
    by_queries, by_keys = (
        model(f"({PACKED}) => (int64[1] y)", f"y = Shape<start = 1, end = 2>({name})") for name in "qk"
    )
    assert normviz.compare(by_queries, by_keys, **QUICK).verdict == "different"


def test_batch_and_heads_on_one_axis_are_split_even_for_an_empty_sequence():
    original = core(
        """like = Shape(keep) b = Slice(like, i0, i1) t = Slice(like, i3, i4) apart = Concat<axis = 0>(b, i2, t, t)
        heads = Mul(b, i2) joined = Concat<axis = 0>(heads, t, t) rows = Concat<axis = 0>(heads, t, i4)
        h = Reshape<allowzero = 1>(x, rows) e = Exp(h) et = Transpose<perm = [0, 2, 1]>(e) s = MatMul(e, et)
        more = Cos(h) bias = MatMul(more, et) all = Add(s, bias) s4 = Reshape<allowzero = 1>(all, apart)
        m = Where(keep, s4, lowest) m3 = Reshape<allowzero = 1>(m, joined) p = Softmax(m3) y = MatMul(p, e)""",
        "float[B, 2, S, 4] x, bool[B, 1, S, S] keep",
        3,
    )
    result = folded(original)
    assert "ReduceProd" in ops(result)
    assert assert_same_everywhere(original, result, tolerance=1e-3) >= 5


def large_scores(dtype):
    rng = np.random.default_rng(0)
    return {
        name: rng.normal(0, size, (2, 2, 16, 4)).astype(dtype) for name, size in zip("qkv", (200, 200, 1), strict=True)
    }


@pytest.mark.parametrize("target", ["standard", "ort-cpu", "ort-cuda"])
@pytest.mark.parametrize("inputs", [HEADS, FIXED_HEADS])
def test_a_float16_fold_takes_the_large_scores_that_the_chain_takes_on_the_cpu(target, inputs):
    original, feeds = in_float16(core(ON_HEADS, inputs, 4)), large_scores(np.float16)
    (expected,), (found,) = (session(each).run(None, feeds) for each in (original, folded(original, target=target)))
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, atol=4e-3)


@pytest.mark.parametrize("target", ["standard", "ort-cuda"])
def test_the_audit_sees_the_scores_inside_an_attention_op(target):
    fused = folded(core(ON_HEADS, FIXED_HEADS, 4), target=target)
    (fault,) = normviz.load(fused).audit(inputs=large_scores(np.float32)).breaks
    assert (fault.problem, fault.op.endswith("Attention")) == ("overflow", True)


def test_a_conversion_keeps_an_attention_op_with_large_scores_in_float32(tmp_path):
    original, feeds = core(ON_HEADS, FIXED_HEADS, 4), large_scores(np.float32)
    normviz.fold(original, tmp_path / "half.onnx", families="attention", precision="float16", inputs=feeds)
    (expected,), (found,) = (session(each).run(None, feeds) for each in (original, onnx.load(tmp_path / "half.onnx")))
    np.testing.assert_allclose(found, expected, atol=4e-3)


def test_a_cache_is_known_by_its_concat_whatever_its_names():
    main = infer(open_model(ATTENTIONS["cache"][0]))
    assert cache_of(main, main.required) == {"old_k": "keys"}


def test_the_table_and_the_recommendation_pass_over_the_bare_op_and_say_why():
    (match,) = review = normviz.load(ATTENTIONS["self"][0], families="attention")
    table = review.compare_forms(match, **QUICK)
    review.recommend()
    assert "native" not in table.best.values()
    assert all("'native' is used only if you name it" in text for text in (str(table), match.recommendation))
