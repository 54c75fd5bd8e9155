"""What we know of ONNX Runtime's own ops is what that runtime does."""

import numpy as np
import pytest
from claims import all_tensors, false_claims
from graphs import assert_folds_to, layer_norm, model, random_feeds, weight

from normviz.files.source import open_model
from normviz.graph.inference import infer
from normviz.graph.inference.vendor_shapes import VENDOR_RULES


def integers(*shape, dtype=np.uint8):
    return np.ones(shape, dtype)


WEIGHTS = {
    "v": weight(16),
    "m": weight(16, 8),
    "qkv": weight(16, 48),
    "qkv_bias": weight(48),
    "table": weight(9, 16),
    "narrow": weight(16, 40),
    "narrow_bias": weight(40),
    "kernel": weight(5, 1, 1, 3),
    "angles": weight(99, 8),
    "scale": 0.1,
    "zero": np.uint8(0),
    "bytes": integers(16, 8),
    "qkv_bytes": integers(16, 48),
    "one": [1],
    "nibbles": integers(8, 1, 8),
    "scales": weight(8),
    "flat": integers(64),
    "row_scales": weight(16, 1),
    "rows": [-1, 16],
    "heads": [0, 0, 2, 8],
    "packed": [0, 0, 1, 2, 8],
    "experts": weight(1, 16, 16),
}
IDS = "most = ReduceMax<axes = [2], keepdims = 0>(x) flags = IsNaN(most) ids = Cast<to = 6>(flags)"
BYTES = "q = QuantizeLinear(x, scale, zero)"
IMAGE = "image = Unsqueeze(x, one)"
LENGTHS = """s = Shape<start = 1, end = 2>(x) total = Cast<to = 6>(s) b = Shape<end = 1>(x) less = Sub(s, one)
    each = Expand(less, b) lengths = Cast<to = 6>(each)"""
# The text, in which @ is the op, and the size of the last axis of y. x is [N, S, 16] and z is [N, T, 16].
CASES = [
    *((op, "y = @(x)", 16) for op in ("Gelu", "FastGelu", "QuickGelu")),
    ("BiasGelu", "y = @(x, v)", 16),
    ("SkipLayerNormalization", "y, a, b, sum = @<epsilon = 0.1>(x, x, v, v)", 16),
    ("SkipSimplifiedLayerNormalization", "y, a, b, sum = @<epsilon = 0.1>(x, x, v)", 16),
    ("EmbedLayerNormalization", f'{IDS} y, index, sum = @(ids, "", table, table, "", v, v, ids)', 16),
    ("Attention", "y = @<num_heads = 2>(x, qkv, qkv_bias)", 16),
    ("Attention", "y = @<num_heads = 2, qkv_hidden_sizes = [16, 16, 8]>(x, narrow, narrow_bias)", 8),
    ("QAttention", f"{BYTES} y = @<num_heads = 2>(q, qkv_bytes, qkv_bias, scale, scale)", 16),
    ("MultiHeadAttention", "value = MatMul(z, m) y = @<num_heads = 2>(x, z, value)", 8),
    (
        "MultiHeadAttention",
        "r = Reshape(z, heads) k = Transpose<perm = [0, 2, 1, 3]>(r) y = @<num_heads = 2>(x, k, k)",
        16,
    ),
    (
        "GroupQueryAttention",
        f'{LENGTHS} k = MatMul(x, m) y, a, c = @<num_heads = 2, kv_num_heads = 1>(x, k, k, "", "", lengths, total)',
        16,
    ),
    (
        "GroupQueryAttention",
        f"""{LENGTHS} all = Concat<axis = 2>(x, x)
        y, a, c = @<num_heads = 2, kv_num_heads = 1>(all, "", "", "", "", lengths, total)""",
        16,
    ),
    ("RotaryEmbedding", "y = @(x, one, angles, angles)", 16),
    ("FusedMatMul", "y = @(x, m)", 8),
    ("FusedMatMul", "y = @<transB = 1>(x, table)", 9),
    ("FusedMatMul", "y = @<transA = 1>(x, x)", 16),
    ("FusedMatMul", "y = @<transBatchA = 1, transBatchB = 1, transA = 1>(x, x)", 16),
    ("FusedGemm", 'r = Reshape(x, rows) y = @<transB = 1, activation = "Relu">(r, table)', 9),
    ("FusedConv", f'{IMAGE} c = @<activation = "Relu">(image, kernel) y = Transpose<perm = [0, 2, 3, 1]>(c)', 5),
    ("DynamicQuantizeMatMul", "y = @(x, bytes, scale)", 8),
    ("MatMulIntegerToFloat", f"{BYTES} y = @(q, bytes, scale, scale)", 8),
    ("MatMulNBits", "y = @<K = 16, N = 8, bits = 4, block_size = 16>(x, nibbles, scales)", 8),
    ("MatMulBnb4", "y = @<K = 16, N = 8, quant_type = 0, block_size = 16>(x, flat, scales)", 8),
    ("GatherBlockQuantized", f"{IDS} y = @<block_size = 16>(bytes, ids, row_scales)", 16),
    ("QuantizeLinear", "y = @(x, scale, zero)", 16),
    ("DequantizeLinear", f"{BYTES} y = @(q, scale, zero)", 16),
    *((op, f"{BYTES} y = @(q, scale, zero, scale, zero)", 16) for op in ("QLinearSigmoid", "QLinearLeakyRelu")),
    ("QLinearSoftmax", f"{BYTES} y = @<opset = 13>(q, scale, zero, scale, zero)", 16),
    *(
        (op, f"{BYTES} y = @(zero, scale, zero, q, scale, zero, scale, zero)", 16)
        for op in ("QLinearAdd", "QLinearMul")
    ),
]
# These have kernels on GPUs only, so their shapes are as ONNX Runtime documents them.
UNRUN = [
    ("BiasAdd", "y = @(x, v, x)", "N S 16"),
    ("BiasSoftmax", "y = @<is_inner_broadcast = 0>(x, v)", "N S 16"),
    ("BiasSplitGelu", "y = @(x, v)", "N S 8"),
    ("GemmFastGelu", "y = @(x, m)", "N S 8"),
    ("GroupNorm", f"{IMAGE} y = @<groups = 2, activation = 0>(image, v, v)", "N 1 S 16"),
    ("SkipGroupNorm", f"{IMAGE} a, y = @<groups = 2, activation = 0>(image, v, v, image)", "N 1 S 16"),
    ("NhwcConv", f"{IMAGE} y = @(image, kernel)", "N 1 S 5"),
    *((op, "y = @(x, v, experts)", "N S 16") for op in ("MoE", "QMoE")),
]


def with_op(op, text, shape="N, S, 16"):
    signature = f"(float[{shape}] x, float[{shape.replace('S', 'T')}] z) => (float result)"
    return model(signature, f"{text.replace('@', f'com.microsoft.{op}')} result = Cast<to = 1>(y)", **WEIGHTS)


@pytest.mark.parametrize("shape", ["N, S, 16", "1, S, 16", "N, 1, 16"])
@pytest.mark.parametrize(("op", "text", "width"), CASES, ids=[case[0] for case in CASES])
def test_every_claim_holds_and_gives_what_a_norm_needs(op, text, width, shape):
    proto = with_op(op, text, shape)
    for size in (1, 2):
        assert not list(false_claims(proto, all_tensors(proto, random_feeds(proto, size))))
    y = infer(open_model(proto)).fact("y")
    assert y.dtype
    assert y.shape[-1] == width


@pytest.mark.parametrize(("op", "text", "shape"), UNRUN, ids=[case[0] for case in UNRUN])
def test_an_op_that_needs_a_gpu(op, text, shape):
    assert list(map(str, infer(open_model(with_op(op, text))).fact("y").shape)) == shape.split()


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize(
    "padding", ["pads = [2, 0, 1, 3]", "dilations = [2, 1]", 'auto_pad = "SAME_UPPER"', 'auto_pad = "VALID"']
)
def test_a_fused_conv_gives_the_shape_that_the_runtime_does(padding, stride):
    text = f'y = com.microsoft.FusedConv<activation = "Relu", strides = [{stride}, 1], {padding}>(x, w) result = Neg(y)'
    proto = model("(float[1, 2, 11, 8] x) => (float result)", text, w=weight(4, 2, 3, 2))
    assert infer(open_model(proto)).fact("y").shape == all_tensors(proto, random_feeds(proto, 1))["y"].shape


def test_every_rule_has_a_case():
    assert {f"com.microsoft::{case[0]}" for case in CASES + UNRUN} == VENDOR_RULES.keys()


def test_a_chain_behind_a_vendors_op_folds():
    edits = ("mean =", "z = com.microsoft.BiasGelu(x, gamma) mean ="), ("[-1]>(x)", "[-1]>(z)"), ("Sub(x", "Sub(z")
    assert_folds_to(layer_norm(*edits), "BiasGelu LayerNormalization", 1e-3)
