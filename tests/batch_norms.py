"""Layers with a BatchNorm beside them: those that fold, and the look-alikes that must not."""

import numpy as np
from graphs import model

BN = "BatchNormalization<epsilon = 1e-3>({}, gamma, beta, mean, var)"


def values(*shape, low=-1.0, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).tolist()


def statistics(channels, suffix=""):
    return {
        f"gamma{suffix}": (np.array(values(channels, low=0.5, high=2)) * np.resize([1, 1, -1], channels)).tolist(),
        f"beta{suffix}": values(channels, seed=1),
        f"mean{suffix}": values(channels, seed=2),
        f"var{suffix}": values(channels, low=0.2, high=3, seed=3),
    }


def layer(shape, body, channels=None, *, rank=None, inputs="", outputs="", kind="float", **options):
    """`bn(t)` in the body is a BatchNormalization of so many channels. A tuple is the shape of a random weight."""
    for name in ("x", "z", "t", "u"):
        body = body.replace(f"bn({name})", BN.format(name))
    weights = {
        name: values(*each, seed=len(name)) if isinstance(each, tuple) else each for name, each in options.items()
    }
    dims = ", ".join("?" * (rank or shape.count(",") + 1))
    signature = f"({kind}[{shape}] x {inputs}) => ({kind}[{dims}] y {outputs})"
    return model(signature, body, **((statistics(channels) if channels else {}) | weights))


IMAGE = "N, 4, 6, 5"
SECOND = "BatchNormalization(z, gamma2, beta2, mean2, var2)"

# Each with the ops that are left.
FOLDS = {
    "after a Conv": (
        layer(IMAGE, "z = Conv<pads = [1, 1, 1, 1]>(x, w, b) y = bn(z)", 6, w=(6, 4, 3, 3), b=(6,)),
        "Conv",
    ),
    "after a Conv without a bias": (layer(IMAGE, "z = Conv(x, w) y = bn(z)", 4, w=(4, 4, 1, 1)), "Conv"),
    "after a grouped Conv": (
        layer(IMAGE, "z = Conv<group = 2, strides = [2, 1]>(x, w) y = bn(z)", 6, w=(6, 2, 3, 3)),
        "Conv",
    ),
    "after a depthwise Conv on a signal": (
        layer("N, 4, 9", "z = Conv<group = 4>(x, w) y = bn(z)", 4, w=(4, 1, 3)),
        "Conv",
    ),
    "after a Conv and its bias": (
        layer(IMAGE, "t = Conv(x, w) z = Add(b, t) y = bn(z)", 6, w=(6, 4, 3, 3), b=(6, 1, 1)),
        "Conv",
    ),
    "after a ConvTranspose": (
        layer(
            IMAGE,
            "z = ConvTranspose<strides = [2, 2], pads = [1, 0, 1, 1], output_padding = [1, 0]>(x, w, b) y = bn(z)",
            4,
            w=(4, 4, 3, 3),
            b=(4,),
        ),
        "ConvTranspose",
    ),
    "after a grouped ConvTranspose": (
        layer(IMAGE, "z = ConvTranspose<group = 2, dilations = [1, 2]>(x, w) y = bn(z)", 6, w=(4, 3, 2, 2)),
        "ConvTranspose",
    ),
    "after a ConvTranspose that pads itself": (
        layer(IMAGE, 'z = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w) y = bn(z)', 3, w=(4, 3, 3, 3)),
        "ConvTranspose",
    ),
    "after a Gemm": (
        layer("N, 4", "z = Gemm<alpha = 0.5, beta = 2.0>(x, w, b) y = bn(z)", 4, w=(4, 4), b=(1, 4)),
        "Gemm",
    ),
    "after a Gemm with both transposed": (
        layer("4, N", "z = Gemm<transA = 1, transB = 1>(x, w) y = bn(z)", 4, w=(4, 4)),
        "Gemm",
    ),
    "after a Gemm with a bias for each row": (
        layer("4, 4", "z = Gemm(x, w, b) y = bn(z)", 4, w=(4, 4), b=(4, 1)),
        "Gemm",
    ),
    "after a Gemm with the weight first": (
        layer("4, 4", "z = Gemm<transA = 1>(w, x, b) y = Mul(z, s)", w=(4, 4), b=(4,), s=(4, 1)),
        "Gemm",
    ),
    "after a MatMul": (layer("N, 4", "z = MatMul(x, w) y = bn(z)", 4, w=(4, 4)), "MatMul Add"),
    "after a MatMul and its bias": (
        layer("N, 4", "t = MatMul(x, w) z = Add(t, b) y = bn(z)", 3, w=(4, 3), b=(3,)),
        "MatMul Add",
    ),
    "after a MatMul with the weight first": (layer("N, 4, 4", "z = MatMul(w, x) y = bn(z)", 4, w=(4, 4)), "MatMul Add"),
    "after a MatMul with a transposed weight": (
        layer("N, 4", "i = Identity(w) v = Transpose(i) z = MatMul(x, v) y = bn(z)", 4, w=(4, 4)),
        "Transpose MatMul Add",
    ),
    "behind a Transpose": (
        layer("N, 4, 4", "t = MatMul(x, w) z = Transpose<perm = [0, 2, 1]>(t) y = bn(z)", 4, w=(4, 4)),
        "MatMul Add Transpose",
    ),
    "frozen": (
        layer(IMAGE, "z = Conv(x, w) t = Mul(s, z) y = Add(t, c)", w=(5, 4, 3, 3), s=(1, 5, 1, 1), c=(5, 1, 1)),
        "Conv",
    ),
    "frozen with its constants still to be worked out": (
        layer(
            IMAGE,
            "z = Conv(x, w) r = Sqrt(v) s = Div(g, r) t = Mul(z, s) y = Add(t, c)",
            w=(5, 4, 3, 3),
            v=values(5, 1, 1, low=0.5),
            g=(5, 1, 1),
            c=(5, 1, 1),
        ),
        "Conv",
    ),
    "frozen with the channels last": (
        layer(
            IMAGE,
            "z = Conv(x, w) u = Transpose<perm = [0, 2, 3, 1]>(z) t = Mul(u, s) y = Add(t, c)",
            w=(4, 4, 3, 2),
            s=(4,),
            c=(1, 4),
        ),
        "Conv Transpose",
    ),
    "a LayerScale": (
        layer("N, 3, 4", "t = MatMul(x, w) z = Add(t, b) y = Mul(z, s)", w=(4, 4), b=(4,), s=(1, 4)),
        "MatMul Add",
    ),
    "a scale without any bias": (
        layer("N, 3, 4", "z = MatMul(x, w) y = Div(z, s)", w=(4, 4), s=values(4, low=0.5)),
        "MatMul",
    ),
    "two in a row": (
        layer(IMAGE, f"t = Conv(x, w) z = bn(t) y = {SECOND}", 4, w=(4, 4, 1, 1), **statistics(4, "2")),
        "Conv",
    ),
    "before a Gemm": (
        layer("N, 4", "z = bn(x) y = Gemm<alpha = 0.5, beta = 2.0, transB = 1>(z, w, b)", 4, w=(4, 4), b=(4,)),
        "Gemm",
    ),
    "before a Gemm that transposes it": (
        layer("4, 4", "z = Mul(x, s) y = Gemm<transA = 1>(z, w)", w=(4, 4), s=(4, 1)),
        "Gemm",
    ),
    "before a MatMul and its bias": (
        layer("N, 4", "z = bn(x) t = MatMul(z, w) y = Add(t, b)", 4, w=(4, 3), b=(3,)),
        "MatMul Add",
    ),
    "before a MatMul with the weight first": (
        layer("N, 4, 4", "z = bn(x) y = MatMul(w, z)", 4, w=(3, 4)),
        "MatMul Add",
    ),
    "before a Transpose and a MatMul": (
        layer("N, 4, 4, 4", "z = bn(x) t = Transpose<perm = [0, 2, 3, 1]>(z) y = MatMul(t, w)", 4, w=(4, 4)),
        "Transpose MatMul Add",
    ),
    "before a grouped Conv without padding": (
        layer(IMAGE, "z = bn(x) y = Conv<group = 2, dilations = [2, 1]>(z, w)", 4, w=(6, 2, 2, 3)),
        "Conv",
    ),
    "before a pointwise Conv that would pad": (
        layer(IMAGE, 'z = bn(x) y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(z, w)', 4, w=(4, 4, 1, 1)),
        "Conv",
    ),
    "an input's mean and deviation": (
        layer(
            IMAGE, "t = Sub(x, m) z = Div(t, s) y = Conv(z, w)", w=(2, 4, 2, 2), m=(4, 1, 1), s=values(4, 1, 1, low=0.5)
        ),
        "Conv",
    ),
    "a scale alone before a padded Conv": (
        layer(IMAGE, "z = Mul(x, s) y = Conv<pads = [1, 1, 1, 1]>(z, w)", w=(4, 4, 3, 3), s=(4, 1, 1)),
        "Conv",
    ),
    "a scale alone before a ConvTranspose": (
        layer(IMAGE, "z = Mul(x, s) y = ConvTranspose<group = 2>(z, w)", w=(4, 2, 3, 3), s=(4, 1, 1)),
        "ConvTranspose",
    ),
    "on both sides": (
        layer("N, 4", f"t = bn(x) z = Gemm(t, w, b) y = {SECOND}", 4, w=(4, 3), b=(3,), **statistics(3, "2")),
        "Gemm",
    ),
    "forwards, since the layer before has another reader": (
        layer("N, 4", "z = Gemm(x, w) t = bn(z) u = Gemm(t, v) y = Add(u, z)", 4, w=(4, 4), v=(4, 4)),
        "Gemm Gemm Add",
    ),
    "as far as the channels alone are scaled": (
        layer(IMAGE, "z = Conv(x, w) t = bn(z) y = Mul(t, s)", 4, w=(4, 4, 1, 1), s=(5,)),
        "Conv Mul",
    ),
    "with a weight that another layer reads": (
        layer(IMAGE, "z = Conv(x, w) t = bn(z) u = Relu(t) y = Conv(u, w)", 4, w=(4, 4, 1, 1)),
        "Conv Relu Conv",
    ),
    "at opset 7": (layer("N, 4", "z = Gemm(x, w, b) y = bn(z)", 4, w=(4, 4), b=(4,), opset=7), "Gemm"),
}

CONV, POINTWISE = "z = Conv(x, w) y = bn(z)", {"w": (4, 4, 1, 1)}
HALF = {"kind": "float16", "dtype": np.float16}
CODES = np.ones((4, 4, 1, 1), np.int8)

# Each with its code, the node at fault, and some words of its reason.
LOOK_ALIKES = [
    (
        "padding",
        "y",
        "would reach the padding",
        layer(IMAGE, "z = bn(x) y = Conv<pads = [0, 0, 0, 1]>(z, w)", 4, w=(4, 4, 3, 3)),
    ),
    (
        "padding",
        "y",
        "pads its input",
        layer(IMAGE, 'z = bn(x) y = Conv<auto_pad = "SAME_UPPER">(z, w)', 4, w=(4, 4, 1, 2)),
    ),
    ("padding", "y", "sums fewer inputs", layer(IMAGE, "z = bn(x) y = ConvTranspose(z, w)", 4, w=(4, 4, 3, 3))),
    (
        "channel-axis",
        "y",
        "each index of axis 1, but the layer's channels lie along axis 2",
        layer("N, 4, 4", "z = MatMul(x, w) y = bn(z)", 4, w=(4, 4)),
    ),
    (
        "channel-axis",
        "y",
        "each index of axis 3",
        layer("N, 4, 4, 4", "z = Conv(x, w) y = Mul(z, s)", s=(4,), **POINTWISE),
    ),
    ("channel-axis", "z", "lie along axis 0", layer("4, 4", "z = bn(x) y = Gemm<transA = 1>(z, w)", 4, w=(4, 4))),
    (
        "channel-axis",
        "z",
        "has the shape [2, 4, 4]",
        layer("2, 4, 4", "z = MatMul(x, w) y = Mul(z, s)", w=(2, 4, 4), s=(4,)),
    ),
    ("broadcast", "y", "adds axes", layer("N, 4", "z = MatMul(x, w) y = Mul(z, s)", rank=3, w=(4, 4), s=(1, 1, 4))),
    (
        "broadcast",
        "z",
        "may repeat one channel",
        layer("N, 1, 6, 5", "z = Mul(x, s) y = Conv(z, w)", s=(4, 1, 1), **POINTWISE),
    ),
    (
        "shared-tensor",
        "t",
        "is also read by Relu 't'",
        layer(IMAGE, "z = Conv(x, w) u = bn(z) t = Relu(z) y = Add(u, t)", 4, **POINTWISE),
    ),
    ("shared-tensor", "z", "is also an output", layer(IMAGE, CONV, 4, outputs=", float[?, ?, ?, ?] z", **POINTWISE)),
    (
        "shared-tensor",
        "y",
        "is also read by Add 'y'",
        layer("N, 4", "z = bn(x) t = Gemm(z, w) y = Add(t, z)", 4, w=(4, 4)),
    ),
    (
        "not-constant",
        "z",
        "a caller can override it",
        layer(IMAGE, CONV, 4, inputs=", float[4, 4, 1, 1] w", **POINTWISE),
    ),
    (
        "not-constant",
        "z",
        "a caller can override it",
        layer("N, 4", "v = Transpose(w) z = MatMul(x, v) y = bn(z)", 4, inputs=", float[4, 4] w", w=(4, 4)),
    ),
    ("not-constant", "y", "needs a constant mean", layer(IMAGE, CONV, 4, inputs=", float[4] mean", **POINTWISE)),
    ("not-constant", "z", "needs a constant bias", layer("N, 4", "z = Gemm(x, w, x) y = bn(z)", 4, w=(4, 4))),
    ("not-constant", "z", "computed by Tanh 'v'", layer(IMAGE, "v = Tanh(w) z = Conv(x, v) y = bn(z)", 4, **POINTWISE)),
    (
        "quantized",
        "z",
        "comes from DequantizeLinear 'v'",
        layer(IMAGE, "v = DequantizeLinear(w, s) z = Conv(x, v) y = bn(z)", 4, w=CODES, s=0.1),
    ),
    (
        "quantized",
        "z",
        "comes from Cast 'c'",
        layer(IMAGE, "c = Cast<to = 1>(w) v = Mul(c, s) z = Conv(x, v) y = bn(z)", 4, w=CODES, s=0.1),
    ),
    (
        "quantized",
        "z",
        "cannot move through it",
        layer(
            IMAGE, "t = Conv(x, w) q = QuantizeLinear(t, s) z = DequantizeLinear(q, s) y = bn(z)", 4, s=0.1, **POINTWISE
        ),
    ),
    (
        "training",
        "y",
        "training mode",
        layer(
            IMAGE,
            "z = Conv(x, w) y, m, v = BatchNormalization<training_mode = 1>(z, gamma, beta, mean, var)",
            4,
            **POINTWISE,
        ),
    ),
    (
        "training",
        "y",
        "training mode",
        layer(
            IMAGE,
            "z = Conv(x, w) y, a, b, c, d = BatchNormalization(z, gamma, beta, mean, var)",
            4,
            opset=12,
            **POINTWISE,
        ),
    ),
    (
        "precision",
        "y",
        "weight of Conv 'z' would reach 6e+05",
        layer(IMAGE, "z = Conv(x, w) y = Mul(z, s)", w=[[[[300.0]]] * 4] * 2, s=[[[1.0]], [[2000.0]]], **HALF),
    ),
    (
        "precision",
        "y",
        "bias of Gemm 'z' would reach",
        layer("N, 4", "z = Gemm(x, w, b) y = Mul(z, s)", w=(4, 2), b=[1.0, 6e4], s=[1.0, 2.0], **HALF),
    ),
    (
        "precision",
        "z",
        "input channel 1 of Gemm 'y'",
        layer("N, 2", "z = Div(x, s) y = Gemm(z, w)", w=(2, 4), s=[1.0, 6e4], **HALF),
    ),
    ("precision", "y", "output channel 2", layer(IMAGE, CONV, 4, w=[[[[1e-3]]] * 4] * 4, var=[1.0, 1, 6e4, 1], **HALF)),
    ("precision", "y", "infinite or NaN", layer(IMAGE, CONV, 4, var=[1.0, -1.0, 1.0, 1.0], **POINTWISE)),
    (
        "large-mean",
        "z",
        "shifts a channel by 500,000",
        layer("N, 2", "t = Sub(x, m) z = Div(t, s) y = Gemm(z, w)", w=(2, 4), m=[0.0, 1e6], s=[1.0, 2.0]),
    ),
    ("large-mean", "y", "lose digits in float16", layer(IMAGE, CONV, 4, mean=[90.0] * 4, **POINTWISE, **HALF)),
    *(
        (
            "large-mean",
            fault,
            "may take off a large mean",
            layer("N, 4", f"z = MatMul(x, w) {body}", w=(4, 2), m=[0.0, 90], s=[1.0, 2], **HALF),
        )
        for fault, body in (("y", "t = Sub(z, m) y = Div(t, s)"), ("t", "t = Mul(z, s) y = Add(t, m)"))
    ),
    (
        "precision",
        "y",
        "output channel 1",
        layer(IMAGE, CONV, 4, gamma=[1.0, 1e-5, 1, 1], beta=[0.0] * 4, **POINTWISE, **HALF),
    ),
    ("no-layer", "z", "between Relu 't' and Relu 'y'", layer(IMAGE, "t = Relu(x) z = bn(t) y = Relu(z)", 4)),
]
