"""The target `ort-cuda`: what it writes, what it leaves, and how it is measured with and without a GPU."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from cuda_kernels import assert_same_on_cuda, opposite_transposes
from graphs import (
    QUICK,
    accepted,
    as_named,
    assert_same,
    behind,
    folded,
    followed_by,
    group_norm,
    in_float16,
    layer_norm,
    lrn,
    model,
    ops,
    residual_blocks,
    rms_norm,
    sheltered,
    unforeseen_mean,
    weight,
)

import normviz
from normviz.cli import main
from normviz.families.norms.forms.fused_cuda import FusedGroupNorm
from normviz.files.source import open_model
from normviz.graph.inference import infer
from normviz.graph.sizes import describe
from normviz.measure.comparing import each_provider
from normviz.measure.running import starting
from normviz.measure.timing.speed import Timing

CUDA = {"target": "ort-cuda"}
SILU = "gate = Sigmoid(n) y = Mul(gate, n)"
KERNEL = np.random.default_rng(0).normal(0, 0.2, (8, 8, 3, 3)).astype(np.float32)
CONV = "Conv<pads = [1, 1, 1, 1]>"


def after(body, chain=None, **weights):
    """A chain whose result n goes on to a new y of rank 4."""
    proto = followed_by(chain or group_norm(), body, **weights)
    dtype = proto.graph.input[0].type.tensor_type.elem_type
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", dtype, [None] * 4))
    return proto


def resnet(conv=CONV, **options):
    inner = after(f"gate = Sigmoid(n) s = Mul(n, gate) y = {conv}(s, second)", group_norm(**options), second=KERNEL)
    return behind(inner, f"a = {CONV}(x, first)", first=-KERNEL)


def fused(original):
    """The norms are fused by name, since most of these small models let an input's mean reach them."""
    result = as_named(original, "fused-cuda", **CUDA).model()
    assert_same_on_cuda(original, result, 1e-2 if original.graph.input[0].type.tensor_type.elem_type == 10 else 1e-4)
    assert not [match for match in normviz.load(result, **CUDA) if match.foldable]
    return result


def test_a_block_is_channels_last_throughout_and_keeps_its_weights():
    original = resnet()
    result = fused(original)
    assert ops(result) == ["Transpose", "Transpose", "NhwcConv", "GroupNorm", "Transpose", "NhwcConv", "Transpose"]
    assert result.opset_import == original.opset_import
    stored = [tensor for tensor in original.graph.initializer if tensor.name in ("first", "second")]
    assert all(tensor in result.graph.initializer for tensor in stored)


def test_a_rejected_conv_stays_between_its_transposes():
    review = normviz.load(original := resnet(), **CUDA)
    assert [(match.kind, match.form.name) for match in review] == [
        ("Conv", "channels-last"),
        ("GroupNormalization", "fused-cuda"),
        ("Conv", "channels-last"),
    ]
    review.reject(review.matches[0])
    review.accept_all()
    assert ops(review.model()) == ["Conv", "Transpose", "GroupNorm", "Transpose", "NhwcConv", "Transpose"]
    assert_same_on_cuda(original, review.model())


@pytest.mark.parametrize(("name", "norms", "convs"), [("vae", 14, 17), ("unet", 18, 27)])
def test_every_norm_and_conv_of_a_diffusion_model(name, norms, convs):
    counts = Counter(ops(result := folded(normviz.example(name), **CUDA)))
    assert (counts["GroupNorm"] + counts["SkipGroupNorm"], counts["NhwcConv"], counts["Conv"]) == (norms, convs, 0)
    assert counts["SkipGroupNorm"]
    assert not opposite_transposes(result)
    assert_same(onnx.load(normviz.example(name)), folded(result, target="portable"), 1e-3, sizes=[4])


def test_the_other_targets_list_no_conv_and_no_op():
    original = behind(after("y = InstanceNormalization(n, w, w)", w=weight(8)), f"a = {CONV}(x, k)", k=KERNEL)
    for target in ("standard", "ort-cpu"):
        assert [match.kind for match in normviz.load(original, target)] == ["GroupNormalization"]


@pytest.mark.parametrize(
    ("body", "activation"),
    [
        (SILU, 1),
        ("y = com.microsoft.QuickGelu<alpha = 1.0>(n)", 1),
        ("y = com.microsoft.QuickGelu<alpha = 1.7>(n)", 0),
        ("y = com.microsoft.QuickGelu(n)", 0),
        ("gate = Sigmoid(n) y = Mul(gate, x)", 0),
        ("gate = Sigmoid(n) y = Mul(gate, gate)", 0),
        ("gate = Sigmoid(n) s = Mul(gate, n) y = Add(s, gate)", 0),
        ("gate = Sigmoid(n) s = Mul(gate, n) y = Add(s, n)", 0),
        ("gate = Tanh(n) y = Mul(gate, n)", 0),
    ],
)
def test_only_a_silu_that_alone_reads_the_norm_is_taken_in(body, activation):
    result = folded(original := sheltered(after(body)), **CUDA)
    (norm,) = (node for node in result.graph.node if node.op_type == "GroupNorm")
    assert onnx.helper.get_node_attr_value(norm, "activation") == activation
    assert_same(original, folded(result, target="portable"))


@pytest.mark.parametrize(
    ("body", "inputs", "op"),
    [
        ("t = Tanh(x) a = Add(x, t)", "", "SkipGroupNorm"),
        ("t = Tanh(x) s = Add(x, t) a = Div(s, one)", "", "SkipGroupNorm"),
        ("t = Tanh(x) s = Add(x, t) a = Div(s, two)", "", "GroupNorm"),
        ("t = ReduceMax<axes = [2, 3]>(x) a = Add(t, x)", "", "SkipGroupNorm"),
        ("t = ReduceMax<axes = [2]>(x) a = Add(x, t)", "", "GroupNorm"),
        ("t = ReduceMax<axes = [0, 2, 3]>(x) a = Add(x, t)", "", "SkipGroupNorm"),
        ("h = Add(x, z) a = Add(h, z)", ", float[N, 8, 1, 1] z", "SkipGroupNorm"),
        ("a = Add(x, z)", ", float[N, 8, 1, 1] z", "GroupNorm"),  # A shared name proves nothing.
        (
            "h = Add(x, z) t = ReduceMax<axes = [2, 3]>(h) g = Add(h, x) a = Add(g, t)",
            ", float[N, 8, 1, 1] z",
            "SkipGroupNorm",
        ),
    ],
)
def test_an_add_is_taken_in_only_if_its_shapes_provably_suit_the_kernel(body, inputs, op):
    original = behind(group_norm(inputs=inputs), body, one=1.0, two=2.0)
    assert op in ops(fused(original))
    assert normviz.load(original, **CUDA).compare("normed", form="fused-cuda", **QUICK).verdict == "same"


def test_two_norms_of_one_sum_share_it():
    body = "t = Tanh(x) s = Add(x, t) a = GroupNormalization<num_groups = 2>(s, w, w) "
    body += "b = GroupNormalization<num_groups = 4>(s, w, w) y = Sub(a, b)"
    original = sheltered(model("(float[N, 8, H, W] x) => (float[N, 8, H, W] y)", body, 21, ir=10, w=weight(8)))
    review = accepted(original, **CUDA)
    assert [match.form.name for match in review] == ["fused-cuda", "fused-no-add"]
    assert_same_on_cuda(original, review.model())


def test_an_add_stays_outside_if_the_weights_are_computed_from_data():
    body = "t = Tanh(x) s = Add(x, t) g = ReduceMean<keepdims = 0>(s, axes) "
    body += "y = GroupNormalization<num_groups = 2>(s, g, w)"
    original = model("(float[N, 8, H, W] x) => (float[N, 8, H, W] y)", body, 21, ir=10, w=weight(8), axes=[0, 2, 3])
    assert "GroupNorm" in ops(fused(original))


@pytest.mark.parametrize(
    ("channels", "kind", "shape", "words"),
    [
        (12, "float", "N, 12, 2, 2", "even number of channels in a group, up to 512, and here that is 3"),
        (2056, "float", "N, 2056, 1, 1", "here that is 514"),
        (8, "double", "N, 8, 2, 2", "this one is of float64"),
        (8, "float", "65536, 8, 2, 2", "65,535 samples"),
        (8, "float", "1, 8, 16384, 16384", "2,147,483,647 elements"),
    ],
)
def test_outside_the_kernels_limits_the_chain_and_its_convs_stay(channels, kind, shape, words):
    dtype = np.float64 if kind == "double" else np.float32
    weights = {name: weight(channels, 1, 1, dtype=dtype) for name in ("gamma", "beta")}
    chain = group_norm(shape=shape, kind=kind, dtype=dtype, **weights)
    original = after("y = Conv(n, k)", chain, k=np.ones((2, channels, 1, 1), dtype))
    review = accepted(original, **CUDA)
    norm, conv = review.matches
    assert (norm.code, conv.code) == ("runtime", "slower")
    assert words in norm.reason
    assert review.model() == original
    assert "native" in [form.name for form in norm.forms]


@pytest.mark.parametrize(
    ("conv", "code"),
    [
        ("Conv<pads = [0, 0, 1, 1]>", "runtime"),
        ('Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>', "runtime"),
        ('Conv<auto_pad = "SAME_UPPER">', None),
        ("Conv<strides = [2, 1], dilations = [1, 2], pads = [1, 2, 1, 2]>", None),
    ],
)
def test_a_conv_goes_channels_last_only_with_even_padding(conv, code):
    review = normviz.load(original := resnet(conv), **CUDA)
    assert review.matches[-1].code == code
    if code is None:
        fused(original)
        found = review.compare(review.matches[-1], **QUICK)
        assert found.runs[0].probes[0].error_after.error < 1e-5  # against its float64 reference


def test_convs_without_their_norms_get_a_warning():
    review = normviz.load(resnet(), **CUDA)
    review.reject(review.matches[1])
    review.accept_all()
    with pytest.warns(UserWarning, match="2 Convs went channels last beside no fused GroupNorm"):
        review.save("out.onnx")


def test_a_form_of_another_target_names_that():
    with pytest.raises(normviz.NormvizError, match="The target 'ort-cuda' has 'fused-cuda'"):
        normviz.load(group_norm()).accept("normed", form="fused-cuda")


@pytest.mark.parametrize("shape", ["N, 8, H, W", "2, 8, 9, 8"])
@pytest.mark.parametrize("conv", [CONV, "Conv<strides = [2, 1], dilations = [1, 2], pads = [1, 2, 1, 2]>", "Conv"])
def test_sizes_are_followed_through_a_conv_with_the_channels_last(conv, shape):
    original = resnet(conv, shape=shape)
    before, after = (infer(open_model(each)).fact("y").shape for each in (original, folded(original, **CUDA)))
    assert describe(before) == describe(after)


def test_a_conv_with_a_computed_weight_stays():
    original = after("y = Conv(n, k)", group_norm(inputs=", float[8, 8, 1, 1] k"))
    assert normviz.load(original, **CUDA).matches[-1].code == "slower"


@pytest.mark.parametrize("bias", ["", ", b"])
@pytest.mark.parametrize("is_stored", [True, False])
def test_an_nhwc_conv_always_has_a_stored_operand(bias, is_stored):
    """Without one the CUDA kernel reads its weight in the wrong layout. Verifying turns constant folding off."""
    body = f"{'' if is_stored else 'b = Neg(c)'} y = {CONV}(n, second {bias})"
    chain = after(body, second=KERNEL, **{"b" if is_stored else "c": weight(8)})
    result = fused(behind(chain, f"a = {CONV}(x, first)", first=-KERNEL))
    stored = {tensor.name for tensor in result.graph.initializer}
    assert [node.input[2] in stored for node in result.graph.node if node.op_type == "NhwcConv"] == [True, True]


def test_an_nhwc_conv_gets_the_kernel_shape_without_which_no_provider_loads_it():
    inner = after(f"c = {CONV}(n, second) y = Add(c, n)", group_norm(shape="2, 8, 6, 7"), second=KERNEL)
    original = behind(inner, f"a = {CONV}(x, first)", first=-KERNEL)
    result = fused(original)
    assert normviz.compare(original, result, **QUICK).passed
    for node in (node for node in result.graph.node if node.op_type == "NhwcConv"):
        node.attribute.remove(next(each for each in node.attribute if each.name == "kernel_shape"))
    found = normviz.compare(original, result, **QUICK)
    assert found.verdict == "different"
    assert "no provider could load the changed model" in str(found)


@pytest.mark.parametrize(
    ("size", "k", "p", "folds"), [(15, 1.5, 0.75, True), (17, 1.5, 0.75, False), (3, 1.5, 0.005, False)]
)
def test_an_lrn_is_written_only_within_the_limits_of_cudnn(size, k, p, folds):
    window = ("[3, 1, 1]", f"[{size}, 1, 1]"), ("[1, 0, 0, 1, 0, 0]", str([size // 2, 0, 0] * 2))
    (match,) = normviz.load(lrn(*window, shape="N, 20, H, W", k=k, p=p), **CUDA)
    assert (match.foldable, "On CUDA, LRN takes" in (match.reason or "")) == (folds, not folds)


def test_float16_gets_float32_weights():
    assert "GroupNorm" in ops(fused(in_float16(resnet())))


def test_layer_norms_take_in_their_residuals_and_give_the_sums():
    original = sheltered(residual_blocks(3))
    result = folded(original, **CUDA)
    assert ops(result).count("SkipLayerNormalization") == 3
    assert_same(original, result)
    assert_same(original, folded(result, target="portable", max_opset=13))


def with_residual(chain):
    return behind(chain, "t = Tanh(x) a = Add(x, t)")


RECIPROCAL = "core = Div(x, deviation)", "inverse = Reciprocal(deviation) core = Mul(x, inverse)"


@pytest.mark.parametrize(
    ("original", "names", "opset"),
    [
        (rms_norm(RECIPROCAL), ["fusable", "native"], 17),
        (with_residual(rms_norm(RECIPROCAL)), ["fused-cuda", "fusable", "native"], 17),
        (in_float16(with_residual(rms_norm())), ["fusable", "fused-cuda", "native", "plain"], 17),
        (layer_norm(opset=13), ["native"], 17),
        (sheltered(with_residual(layer_norm(opset=13))), ["fused-cuda", "native"], 13),
    ],
)
def test_a_norm_over_the_last_axis_takes_the_lowest_opset(original, names, opset):
    (match,) = review = accepted(original, **CUDA)
    assert ([form.name for form in match.forms], review.model().opset_import[0].version) == (names, opset)
    assert_same(original, review.model(), 1e-2)


def test_the_runtime_does_fuse_the_fusable_form():
    def as_loaded(proto):
        options = ort.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = "loaded.onnx", 4
        ort.InferenceSession(proto.SerializeToString(), options)
        return ops(onnx.load("loaded.onnx"))

    result = folded(original := rms_norm(RECIPROCAL), **CUDA)
    assert as_loaded(result) == ["SimplifiedLayerNormalization"] != as_loaded(original)
    assert [match.code for match in normviz.load(result, **CUDA)] == ["at-its-best"]


# Without a GPU


@pytest.mark.parametrize("convert", [lambda proto: proto, in_float16], ids=["float32", "float16"])
def test_it_is_verified_by_plain_equivalents_and_says_so(convert, capsys):
    onnx.save(convert(resnet()), "model.onnx")
    assert main(["fold", "model.onnx", "-o", "out.onnx", "--target", "ort-cuda", "--verify"]) == 0
    *_, last = printed = capsys.readouterr().out.splitlines()
    assert last.startswith("✓ Same outputs, not run on CUDA")
    assert any("3 folds checked alone: 3 same" in line for line in printed)
    assert any("One-pass variance holds on generated inputs" in line for line in printed)
    assert normviz.compare("model.onnx", "out.onnx", providers="cpu").to_dict()["lacks_cuda"]


@pytest.mark.slow
def test_a_stand_in_has_no_time_and_is_never_recommended():
    review = normviz.load(resnet(), **CUDA)
    table = review.compare_forms(review.matches[1], providers="cpu")
    assert table["fused-cuda"].passed
    assert table["fused-cuda"].timing is None
    assert "no kernel here" in repr(table)
    assert table["fused-cuda"].runs[0].probe_at(100) is None  # It would show an accuracy that the kernel lacks.
    assert not [match for match in review.recommend("cpu") if match.form.provider]
    with pytest.raises(normviz.NormvizError, match="no CUDA provider"):
        normviz.load(resnet(), **CUDA).recommend()


@pytest.mark.parametrize("slip", [{"epsilon": 1e-3}, {"activation": 0}, {"groups": 2}])
def test_a_wrong_fused_node_does_not_pass(slip, monkeypatch):
    def write(self, builder, write=FusedGroupNorm.write):
        add = builder.node_with_outputs
        builder.node_with_outputs = lambda n, op, *inputs, **given: add(
            n, op, *inputs, **given | (slip if "Norm" in op else {})
        )
        write(self, builder)

    monkeypatch.setattr(FusedGroupNorm, "write", write)
    original = behind(after(SILU), "t = Tanh(x) s = Mul(t, large) a = Add(s, x)", large=30.0)
    assert as_named(original, "fused-cuda", **CUDA).compare(**QUICK).verdict == "different"


@pytest.mark.parametrize(
    ("mean", "verdict", "remark"),
    [(3.0, "same", "suits your inputs"), (20.0, "same", "may cancel"), (300.0, "inconclusive", "may cancel")],
)
def test_the_one_pass_variance_is_checked_on_real_activations(mean, verdict, remark):
    review = as_named(behind(group_norm(), "a = Add(x, mean)", mean=mean), "fused-cuda", **CUDA)
    x = np.random.default_rng(0).standard_normal((1, 8, 16, 16))
    found = review.compare(inputs={"x": x}, **QUICK)
    assert (found.verdict, found.group_offset) == (verdict, pytest.approx(mean, rel=0.1))
    assert f"One-pass variance {remark}" in repr(found)
    assert any("one pass" in caveat for caveat in review.matches[0].caveats)


def test_matches_are_drawn_and_decisions_kept():
    review = accepted(resnet(), **CUDA)
    assert "NhwcConv" in review.matches[0].svg()
    assert review.matches[1].summary == "GroupNorm · 4 groups · with SiLU"
    assert "NhwcConv" in review.report("report.html").read_text(encoding="utf-8")
    assert normviz.fold(resnet(), "out.onnx", decisions=review.save_decisions("mine.json")).model() == review.model()


# With one, as far as a CPU can play its part


@pytest.fixture
def gpu(monkeypatch):
    """A CUDA provider that notes the ops that it is given. It times as `alone` and `whole` say."""
    seen, real_start = set(), starting.start

    def start(runtime, key, staged, run, **options):
        if run.provider == "CUDAExecutionProvider":
            proto = onnx.load(staged.path)
            seen.update(ops(proto))
            staged = replace(staged, path=f"{staged.path}.cpu")
            Path(staged.path).write_bytes(folded(proto, target="portable").SerializeToString())
        real_start(runtime, key, staged, replace(run, provider="CPUExecutionProvider"), **options)

    def set_up(alone, whole):
        def with_speed(runtime, run, sides, *_):
            graph = sides[1].model.proto.graph
            ratio = (alone if graph.name == "fold" else whole)({node.op_type for node in graph.node})
            return replace(run, timing=Timing(1, ratio, ratio, 0.99 * ratio, 1.01 * ratio, 8))

        monkeypatch.setattr(each_provider, "with_speed", with_speed)
        return seen

    monkeypatch.setattr(starting, "start", start)
    return set_up


def alone(written):
    return 0.6 if "GroupNorm" in written else 1.5


def test_cuda_is_given_the_very_ops(gpu):
    seen = gpu(alone, lambda _: 0.5)
    found = accepted(resnet(), **CUDA).compare(providers=["cpu", "cuda"])
    assert seen >= {"GroupNorm", "NhwcConv"}
    assert (found.verdict, found.lacks_cuda, [run.is_stand_in for run in found.runs]) == ("same", False, [True, False])
    assert "not run on CUDA" not in repr(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("with_convs", "without", "names", "words"),
    [
        (0.5, 0.7, ["channels-last", "fused-cuda", "channels-last"], "2× faster"),
        (1.2, 0.8, ["fused-cuda"], "1.2× faster"),
        (1.2, 1.3, [], "1.2× slower"),
    ],
)
def test_recommend_goes_by_the_whole_model(gpu, with_convs, without, names, words):
    gpu(alone, lambda written: with_convs if "NhwcConv" in written else without)
    review = normviz.load(resnet(), **CUDA)
    assert [match.form.name for match in review.recommend()] == names
    assert f"with all the proposed forms: {words}" in review.matches[1].recommendation


@pytest.mark.slow
def test_the_command_says_once_how_the_whole_model_has_fared(gpu, capsys):
    gpu(alone, lambda _: 0.5)
    kernel = KERNEL[:, :, :1]  # so small that it is not left on disk, where `gpu` would not find it
    conv = "Conv<pads = [0, 1, 0, 1]>"
    inner = after(f"y = {conv}(n, second)", second=kernel)
    onnx.save(behind(inner, f"a = {conv}(x, first)", first=-kernel), "model.onnx")
    assert main(["fold", "model.onnx", "-o", "out.onnx", "--target", "ort-cuda", "--recommend", "cuda"]) == 0
    printed = capsys.readouterr().out
    assert [printed.count(f"✓ {match.id}: ") for match in normviz.load("model.onnx", **CUDA)] == [1, 1, 1]
    assert printed.lower().count("with all the proposed forms") == 1


def test_recommend_leaves_a_norm_whose_activations_would_cancel(gpu):
    gpu(alone, lambda _: 0.5)
    original, inputs = unforeseen_mean(0.02)
    review = normviz.load(original, **CUDA)
    assert review.recommend(inputs=inputs) == []
    assert "less accurate on its real activations" in review.matches[0].recommendation


@pytest.mark.skipif(not os.environ.get("NORMVIZ_CUDA_PYTHON"), reason="NORMVIZ_CUDA_PYTHON names no Python with CUDA")
@pytest.mark.parametrize("name", ["vae", "unet", "bert", "llama", "llama-float16", "groupnorm-keras"])
@pytest.mark.parametrize("families", ["norms", "all"])
def test_on_a_real_gpu(name, families):
    review = accepted(normviz.example(name), families=families, **CUDA)
    found = review.compare(python=os.environ["NORMVIZ_CUDA_PYTHON"], providers="cuda")
    assert found.passed, str(found)
    assert not found.runs[0].fallbacks
