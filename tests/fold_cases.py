"""Chains and exports that must fold, each with the ops that must be left of it."""

import numpy as np
from graphs import (
    NO_AFFINE,
    PADDING,
    clamp,
    group_norm,
    layer_norm,
    lrn,
    model,
    rms_norm,
    weight,
)

GN, LN = "GroupNormalization", "LayerNormalization"
PADDED_GN = f"{PADDING} {GN} Expand"
SCALED_FIRST = (
    ("core = Div(x, deviation)", "scaled = Mul(x, gamma)"),
    ("y = Mul(core, gamma)", "y = Div(scaled, deviation)"),
)
CASES = {
    "commuted": (group_norm(("Mul(core, gamma)", "Mul(gamma, core)"), ("Add(scaled, beta)", "Add(beta, scaled)")), GN),
    "no affine": (group_norm(*NO_AFFINE), GN),
    "no Mul": (group_norm(("scaled = Mul(core, gamma)", ""), ("Add(scaled", "Add(core")), GN),
    "no Add": (group_norm(("y = Add(scaled, beta)", ""), ("scaled =", "y =")), GN),
    "inner affine": (group_norm(ones=weight(4), zeros=weight(4)), GN),
    "gamma of zeros": (group_norm(gamma=np.zeros((8, 1, 1), np.float32)), GN),
    "gamma on the width": (group_norm(shape="N, 8, H, 8", gamma=weight(8)), f"{GN} Mul Add"),
    "gamma per sample": (group_norm(shape="2, 8, H, W", inputs=", float[2, 8, 1, 1] gamma"), f"{GN} Mul Add"),
    "run-time gamma": (group_norm(inputs=", float[8, 1, 1] gamma"), f"Reshape {GN}"),
    "overridable gamma": (group_norm(inputs=", float[8, 1, 1] gamma", gamma=weight(8, 1, 1)), f"Reshape {GN}"),
    "run-time inner scale": (
        group_norm(*NO_AFFINE, inputs=", float[4] ones"),
        f"Reshape Expand Reshape {GN}",
    ),
    "core is an output": (group_norm(outputs=", float[?, ?, ?, ?] core"), f"{GN} Mul Add"),
    "shape is an output": (group_norm(outputs=", int64[4] shape"), f"Shape {GN}"),
    "merged last Reshape": (
        group_norm(("Shape(x)", "Constant<value_ints = [0, 8, -1]>()"), rank=3, gamma=weight(8, 1), beta=weight(8, 1)),
        f"{GN} Reshape",
    ),
    "MeanVarianceNormalization": (
        group_norm(("InstanceNormalization(rows, ones, zeros)", "MeanVarianceNormalization<axes = [2]>(rows)")),
        GN,
    ),
    "one channel per group": (group_norm(shape="N, 4, T", gamma=weight(4, 1), beta=weight(4, 1)), PADDED_GN),
    "layer": (layer_norm(), LN),
    "tiny epsilon": (layer_norm(eps=1e-12), LN),
    "float64": (layer_norm(kind="double", dtype=np.float64), LN),
    "mean minus x": (layer_norm(("Sub(x, mean)", "Sub(mean, x)")), LN),
    "unbiased": (layer_norm(("shifted = Add(variance", "more = Mul(variance, c) shifted = Add(more"), c=8 / 7), LN),
    "mean is an output": (layer_norm(outputs=", float[?, ?, ?] mean"), LN),
    "the inverse deviation is read": (
        layer_norm(("y =", "r = Reciprocal(deviation) z = Tanh(r) y ="), outputs=", float[?, ?, ?] z"),
        f"{LN} Tanh",
    ),
    "the mean is read twice": (
        layer_norm(("y =", "same = Identity(mean) y ="), outputs=", float[?, ?, ?] mean, float[?, ?, ?] same"),
        f"{LN} Identity",
    ),
    "the mean is read in another shape": (
        layer_norm(("y =", "z = Squeeze(mean, last) y ="), outputs=", float[?, ?] z", last=[-1]),
        f"{LN} Reshape",
    ),
    "the mean is read, channels first": (
        layer_norm(
            ("[-1]", "[1]"), shape="N, 8, H, W", gamma=weight(8, 1, 1), beta=0.5, outputs=", float[?, ?, ?, ?] mean"
        ),
        f"Transpose {LN} Transpose Transpose",
    ),
    "the mean is read in float16": (
        layer_norm(kind="float16", dtype=np.float16, outputs=", float16[?, ?, ?] mean"),
        f"{LN} Cast",
    ),
    "the mean is read in float64": (
        layer_norm(kind="double", dtype=np.float64, outputs=", double[?, ?, ?] mean"),
        f"ReduceMean {LN}",
    ),
    "the scale comes from the mean": (
        layer_norm(
            ("scaled = Mul(core, gamma)", "t = Tanh(mean) g = Mul(t, gamma) scaled = Mul(core, g)"), shape="1, 8"
        ),
        f"{LN} Tanh Mul Mul Add",
    ),
    "a dead reader": (layer_norm(("y =", "r = Reciprocal(deviation) z = Mul(r, two) y =")), LN),
    "a dead reader of the input stays": (layer_norm(("mean =", "z = Mul(x, two) mean =")), f"Mul {LN}"),
    "a dead reader in a GroupNorm": (group_norm(("y =", "z = Tanh(normed) y =")), GN),
    "a scale whose type is borrowed": (
        layer_norm(("scaled = Mul(core, gamma)", "g = CastLike(gamma, core) scaled = Mul(core, g)")),
        LN,
    ),
    "computed weights at opset 7": (
        layer_norm(shape="1, 8, 3", opset=7, inputs=", float[8, 1] gamma, float[1] beta"),
        "Reshape Mul InstanceNormalization",
    ),
    "bfloat16 between Casts": (
        rms_norm(
            ("squares = Pow(x", "h = Cast<to = 16>(x) z = Cast<to = 1>(h) squares = Pow(z"),
            ("Div(x", "Div(z"),
            ("y = Mul(core, gamma)", "n = Cast<to = 16>(core) y = Cast<to = 1>(n)"),
        ),
        "Cast Cast RMSNormalization Cast Cast",
    ),
    "residual": (layer_norm(("Add(scaled, beta)", "Add(scaled, x)")), f"{LN} Add"),
    "dynamic width": (layer_norm(*NO_AFFINE, shape="N, W"), f"{PADDING} Shape Expand {LN} Expand"),
    "channels first": (
        layer_norm(("[-1]", "[1]"), shape="N, 8, W", gamma=weight(8, 1), beta=weight(8, 1)),
        f"Transpose {LN} Transpose",
    ),
    "instance": (layer_norm(shape="N, 8, W", gamma=weight(8, 1), beta=weight(8, 1)), "InstanceNormalization"),
    "rms": (rms_norm(), "RMSNormalization"),
    "rms with a bias": (
        rms_norm(("y = Mul(core, gamma)", "z = Mul(core, gamma) y = Add(z, beta)"), beta=weight(8)),
        "RMSNormalization Add",
    ),
    "a scale that does not fit, before the division": (
        rms_norm(*SCALED_FIRST, shape="N, 8, 4", gamma=weight(8, 1)),
        "RMSNormalization Mul",
    ),
    "an L2 norm over several axes": (
        model("(float[N, 4, 3] x) => (float[N, 4, 3] y)", "norm = ReduceL2<axes = [1, 2]>(x) y = Div(x, norm)"),
        "RMSNormalization",
    ),
    "a vendor's op before a Conv": (
        group_norm(
            ("split =", "g = com.microsoft.Gelu(x) z = Conv(g, kernel) split ="),
            *(("(x, split)", "(z, split)"), ("Shape(x)", "Shape(z)")),
            kernel=weight(8, 8, 1, 1) - 1.25,
        ),
        f"Gelu Conv {GN}",
    ),
    "rms of magnitudes": (rms_norm(("squares = Pow(x", "size = Abs(x) squares = Pow(size")), "RMSNormalization"),
    "lrn with two Pads": (
        lrn(
            ("pooled =", "p1 = Pad(planes, pads) p2 = Pad(p1, none) pooled ="),
            (", pads = [1, 0, 0, 1, 0, 0], count_include_pad = 1>(planes)", ">(p2)"),
            pads=[0, 0, 1, 0, 0] * 2,
            none=[0] * 10,
        ),
        "LRN",
    ),
    "lrn": (lrn(), "LRN"),
    "lrn of magnitudes": (lrn(("squares = Mul(x, x)", "size = Abs(x) squares = Mul(size, size)")), "LRN"),
    "lrn with a dead division": (lrn(("y = Div", "z = Div(x, divisor) y = Div")), "LRN"),
    "lrn that pads before it reshapes": (
        lrn(
            ("planes = Unsqueeze(squares", "z = Pad(squares, pads) planes = Unsqueeze(z"),
            (", pads = [1, 0, 0, 1, 0, 0], count_include_pad = 1", ""),
            pads=[0, 1, 0, 0] * 2,
        ),
        "LRN",
    ),
    "lrn with Sum": (lrn(("Add(", "Sum(")), "LRN"),
    "lrn with a borrowed type": (
        lrn(("scaled = Mul(mean, alpha)", "a = CastLike(alpha, mean) scaled = Mul(mean, a)")),
        "LRN",
    ),
    "lrn to the power 2": (lrn(p=2.0), "LRN"),
    "lrn to a negative power": (lrn(("Div(x, divisor)", "Mul(divisor, x)"), p=-0.75), "LRN"),
    "lrn that squares after it has reshaped": (
        lrn(("squares = Mul(x, x)", "wide = Unsqueeze(x, one)"), ("Unsqueeze(squares, one)", "Mul(wide, wide)")),
        "LRN",
    ),
    "lrn that scales before it pools": (
        lrn(("planes = Unsqueeze(squares", "more = Mul(squares, k) planes = Unsqueeze(more")),
        "LRN",
    ),
    "lrn at opset 13": (lrn(opset=13), "LRN"),
    "clip": (clamp(), "Clip"),
    "clip with attributes": (clamp(opset=9), "Clip"),
    "clip, Min first": (clamp(("Max(x, low)", "Min(x, high)"), ("Min(raised, high)", "Max(low, raised)")), "Clip"),
    "clip, crossed as Clip crosses": (clamp(low=1.0, high=-1.0), "Clip"),
    "clip, crossed at opset 9": (clamp(low=1.0, high=-1.0, opset=9), "Clip"),
    "Relu and Min": (clamp(("Max(x, low)", "Relu(x)")), "Clip"),
    "Min and Relu": (clamp(("Max(x, low)", "Min(x, high)"), ("Min(raised, high)", "Relu(raised)")), "Clip"),
    "Relu, Min and Max": (
        clamp(("raised = Max(x, low)", "z = Relu(x) raised = Min(z, high)"), ("Min(raised, high)", "Max(raised, low)")),
        "Relu Clip",
    ),
    "clip in float64": (clamp(opset=11, kind="double", dtype=np.float64), "Clip"),
    "clip on integers": (clamp(kind="int64", low=1, high=2**60 + 1), "Clip"),
}
EXPORTS = {
    "groupnorm_4d_dynamoraw18": GN,
    "groupnorm_nhwc_flax21": f"Transpose {PADDED_GN} Transpose",
    "groupnorm_nhwc_dynamic_keras2_tf18": f"Transpose Conv Transpose Transpose {PADDED_GN} Transpose Relu",
    "layernorm_keras2_tf15": LN,
    "layernorm_channels_first_dynamo18": f"Transpose {LN} Transpose",
    "lrn_3d_odd_ts11": "Reshape LRN Reshape",
    "lrn_4d_odd_ts17": "LRN",
    "rmsnorm_gemma_dynamoraw18": "RMSNormalization",
    "rmsnorm_llama_fp16_ts17": "RMSNormalization",
}
