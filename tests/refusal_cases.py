"""Look-alikes that must be refused, each with its code, the node at fault, words of the reason, and its settings."""

import numpy as np
import onnx
from graphs import DATA, MIN_FIRST, clamp, group_norm, layer_norm, lrn, model, rms_norm, weight

VENDOR_OP = ("split =", "z = local.Plugin(x) split ="), ("(x, split)", "(z, split)"), ("Shape(x)", "Shape(z)")
LONG_SLICE = ("split =", "z = Slice(x, zero, end) split ="), ("(x, split)", "(z, split)")
ROI_ALIGN = "y = Mul(core, gamma)", "z = Mul(core, gamma) y = RoiAlign(z, boxes, batch)"


def l2(floor):
    body = "norm = ReduceL2<axes = [1]>(x) kept = Max(norm, floor) y = Div(x, kept)"
    return model("(float[2, 4, 3] x) => (float[2, 4, 3] y)", body, floor=floor)


CASES = [
    ("unknown-shape", "z", "shapes={'z'", group_norm(*VENDOR_OP), {}),
    ("unknown-shape", "rows", "number of channels", group_norm(shape="N, C, H, W"), {}),
    (
        "unknown-shape",
        "core",
        "nothing proves",
        group_norm(("Shape(x)", "Shape(z)"), inputs=", float[N, 8, H, W] z"),
        {},
    ),
    ("not-constant", "deviation", "'eps' is computed", layer_norm(inputs=", float eps"), {}),
    ("not-constant", "squares", "override", layer_norm(inputs=", float two", two=2.0), {}),
    ("not-constant", "raised", "NaN bound", clamp(inputs=", float low"), {}),
    ("batch-pooled", "rows", "shapes={'x': [1, 8, 4, 4]}", group_norm(("[0, 4", "[1, 4"), shape="N, 8, 4, 4"), {}),
    ("batch-pooled", "deviation", "axes [0, 2]", layer_norm(("[-1]", "[0, 2]")), {}),
    ("layout", "rows", "4 groups do not divide 6", group_norm(shape="2, 6, 4, 4", gamma=1.0, beta=0.0), {}),
    (
        "layout",
        "normed",
        "2 of the 4 indices of axis 2 and all of axis 3",
        group_norm(shape="N, 2, 4, 6", gamma=1.0, beta=0.0),
        {},
    ),
    (
        "layout",
        "core",
        "have changed places",
        group_norm(
            ("core = Reshape(normed", "turned = Transpose<perm = [0, 2, 1]>(normed) core = Reshape(turned"),
            shape="2, 4, 4",
            gamma=1.0,
            beta=0.0,
        ),
        {},
    ),
    (
        "layout",
        "core",
        "[2, 8, 3, 5]",
        group_norm(("Shape(x)", "Constant<value_ints = [2, 8, 3, 5]>()"), shape="2, 8, 5, 3"),
        {},
    ),
    (
        "broadcast",
        "core",
        "different axes",
        layer_norm(("[-1]>(squares)", "[-1], keepdims = 0>(squares)"), shape="8, 8, 8"),
        {},
    ),
    ("broadcast", "raised", "from 2 to 3", clamp(low=[[[0.0]]], rank=3), {}),
    ("axes-differ", "core", "different axes", layer_norm(("[-1]>(x)", "[1]>(x)"), ("Pow(centred", "Pow(x")), {}),
    ("statistic", "variance", "power 4", layer_norm(two=4.0), {}),
    ("numerator", "core", "without taking off its mean", layer_norm(("Div(centred", "Div(x")), {}),
    (
        "numerator",
        "core",
        "another tensor",
        rms_norm(("Div(x", "Div(z"), inputs=", float[2, 8, 8] z", shape="2, 8, 8"),
        {},
    ),
    ("epsilon", "shifted", "several values", layer_norm(eps=weight(8)), {}),
    (
        "epsilon",
        "deviation",
        "under the root",
        layer_norm(("Add(variance, eps)", "Sqrt(variance)"), ("Sqrt(shifted)", "Add(shifted, eps)")),
        {},
    ),
    ("floor", "shifted", "above 1e-05", layer_norm(("Add(variance, eps)", "Max(variance, eps)")), {}),
    ("floor", "y", "above 0.5", l2(0.5), {}),
    (
        "precision",
        "half",
        "float32 values to float16",
        layer_norm(("core = Div(centred", "half = Cast<to = 10>(centred) back = Cast<to = 1>(half) core = Div(back")),
        {},
    ),
    ("foreign-op", "bent", "Tanh", layer_norm(("core = Div(centred", "bent = Tanh(centred) core = Div(bent")), {}),
    ("shared-tensor", "normed", "'normed'", group_norm(outputs=", float[?, ?, ?] normed"), {}),
    ("shared-tensor", "z", "Neg 'z'", clamp(("y =", "z = Neg(raised) y ="), outputs=", float[?, ?] z"), {}),
    ("window", "pooled", "2 before and 1 after", lrn(("[3, 1, 1], pads = [1", "[4, 1, 1], pads = [2")), {}),
    ("window", "pooled", "leaves its padding out", lrn(("pad = 1", "pad = 0")), {}),
    ("bounds", "y", "crossed", clamp(*MIN_FIRST, low=1.0, high=-1.0), {}),
    ("bounds", "y", "NaN", clamp(high=float("nan")), {}),
    ("bounds", "raised", "[4]", clamp(low=weight(4)), {}),
    ("runtime", "pooled", "odd sizes", lrn(("[3, 1, 1], pads = [1, 0, 0, 1", "[4, 1, 1], pads = [1, 0, 0, 2")), {}),
    (
        "runtime",
        "z",
        "follows a Relu",
        clamp(("raised = Max(x", "z = Relu(x) raised = Max(z"), kind="double", dtype=np.float64),
        {},
    ),
    ("runtime", "y", "RoiAlign", rms_norm(ROI_ALIGN, shape="1, 8, 8, 8", boxes=[[0.0, 0, 5, 5]], batch=[0]), {}),
    ("large-mean", "normed", "from the input 'x'", group_norm(), {"target": "ort-cuda"}),
    (
        "runtime",
        "z",
        "Put the larger operand first",
        layer_norm(("(x", "(z"), ("mean =", 'z = Einsum<equation = "abc,abc->abc">(w, x) mean ='), w=weight(1, 1, 8)),
        {},
    ),
    ("runtime", "pooled", "running sum", lrn(k=1e-6), {}),
    ("slower", "raised", "float16", clamp(kind="float16", dtype=np.float16), {"target": "ort-cpu"}),
    ("slower", "norm", "on any axis", l2(1e-12), {"target": "ort-cpu"}),
    ("broadcast", "normed", "needs 4 numbers in 'ones'", group_norm(ones=[1.0, 2.0]), {}),
    (
        "not-constant",
        "y",
        "not numbers",
        model("(float[2, 4] x) => (float[2, 4] y)", 'y = ATen<operator = "group_norm", num_groups = 2, eps = "a">(x)'),
        {},
    ),
    (
        "unknown-shape",
        "z",
        "ends at 1000000000 on an axis of any length",
        group_norm(*LONG_SLICE, zero=[0], end=[10**9]),
        {},
    ),
    (
        "unknown-shape",
        "z",
        "channels is not known since Slice 'z'",
        group_norm(
            ("split =", "z = Slice(x, one, end, one) split ="), *VENDOR_OP[1:], inputs=", int64[1] end", one=[1]
        ),
        {},
    ),
    ("epsilon", "deviation", "in float32, as 0", layer_norm(kind="double", dtype=np.float64, eps=1e-50), {}),
    ("epsilon", "deviation", "in float32, as inf", rms_norm(kind="double", dtype=np.float64, eps=1e50), {}),
    (
        "precision",
        "pooled",
        "alpha",
        lrn(("shifted = Add(scaled", "s = Mul(scaled, alpha) shifted = Add(s"), alpha=1e-30),
        {},
    ),
    (
        "precision",
        "b",
        "too large or too small",
        rms_norm(
            ("shifted = Add(variance", "a = Mul(variance, c) b = Mul(a, c) shifted = Add(b"),
            kind="double",
            dtype=np.float64,
            c=1e-200,
        ),
        {},
    ),
    (
        "statistic",
        "divisor",
        "neither a variance",
        lrn(("Add(scaled, k)", "Mul(scaled, scaled)"), alpha=-1.0, p=0.5),
        {},
    ),
    (
        "constant-input",
        "deviation",
        "no reason to raise the opset to 23",
        layer_norm(("(x", "(w"), ("y = Add(scaled, beta)", "y = MatMul(x, scaled)"), w=weight(8, 8)),
        {},
    ),
    ("max-opset", "normed", "Raise max_opset to 21", group_norm(), {"max_opset": 20}),
    ("opset-conversion", "normed", "Upgrade onnx", group_norm(opset=99), {}),
    (
        "quantized",
        "/1/Reshape_output_0_QuantizeLinear",
        "Fold first",
        onnx.load(DATA / "groupnorm_silu_ts17_qdq.onnx"),
        {},
    ),
]
