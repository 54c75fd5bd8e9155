"""Forms of GroupNorm on ONNX Runtime's CPU provider, and the folds that the target `ort-cpu` leaves alone.

Usage: python forms.py
"""

import numpy as np
from onnx.helper import make_node
from synthetic import chains, model

import normviz

GROUPS = 32
FORMS = [
    *((name, np.float32) for name in ("native", "native-safe", "layer-norm-uncentred", "layer-norm")),
    ("layer-norm-uncentred", np.float16),
]
"""The chain reads the model's input, so a large mean can reach it, and it has all of these forms."""


def fold_alone(proto, form, target="standard"):
    review = normviz.load(proto, target)
    return review.compare(review.matches[0], form=form, providers="cpu")


def ratio(comparison):
    timing = comparison.timing
    return f"{timing.ratio:.2f} ({timing.low:.2f} to {timing.high:.2f})"


def rivals(shape):
    """Other ways to apply gamma and beta after LayerNormalization, and none at all as a lower bound."""
    channels, length = shape[1], np.prod(shape[1:]) // GROUPS
    sizes = {
        "ones": [length],
        "full": [GROUPS, length],
        "w": [channels, 1, 1],
        "k": [channels, 1, 1, 1],
        "b": [channels],
    }
    weights = {name: np.full(size, 1.5, np.float32) for name, size in sizes.items()}
    weights |= {"split": [0, GROUPS, -1], "shape": shape}
    for name, parameters, tail in (
        ("Mul and Add", ["ones"], [make_node("Mul", ["core", "w"], ["m"]), make_node("Add", ["m", "w"], ["y"])]),
        ("a depthwise Conv", ["ones"], [make_node("Conv", ["core", "k", "b"], ["y"], group=channels)]),
        ("full-size weights inside it", ["full", "full"], []),
        ("no gamma and beta (a lower bound)", ["ones"], []),
    ):
        norm = make_node("LayerNormalization", ["rows", *parameters], ["normed"])
        nodes = [
            make_node("Reshape", ["x", "split"], ["rows"]),
            norm,
            make_node("Reshape", ["normed", "shape"], ["core"]),
        ]
        yield f"LayerNormalization with {name}", model(nodes + tail, shape, np.float32, weights)


def group_norms(shape):
    for form, dtype in FORMS:
        comparison = fold_alone(chains(1, shape, GROUPS, dtype), form, "ort-cpu")
        probes = [probe for probe in comparison.runs[0].probes if probe.name in ("ordinary", "mean 100", "mean 1000")]
        errors = " | ".join(f"{p.error_before.max_abs_error:.1e} → {p.error_after.max_abs_error:.1e}" for p in probes)
        print(f"| {shape} | {form}, {dtype.__name__} | {ratio(comparison)} | {errors} |")
    for name, rival in rivals(shape):
        chain = chains(1, shape, GROUPS)
        rival.graph.node[-1].output[0] = rival.graph.output[0].name = chain.graph.output[0].name
        print(f"| {shape} | {name} | {ratio(normviz.compare(chain, rival, providers='cpu'))} |")


def left_alone(shape):
    clamp = [make_node("Max", ["x", "low"], ["a"]), make_node("Min", ["a", "high"], ["y"])]
    for dtype in (np.float32, np.float16):
        proto = model(clamp, shape, dtype, {"low": dtype(0), "high": dtype(1)})
        print(f"| Clip, {dtype.__name__} | {ratio(fold_alone(proto, 'native'))} |")
    for axis in (1, 3):
        nodes = [make_node("ReduceL2", ["x"], ["n"], axes=[axis]), make_node("Div", ["x", "n"], ["y"])]
        print(f"| LpNormalization, axis {axis} | {ratio(fold_alone(model(nodes, shape, np.float32, {}), 'native'))} |")


if __name__ == "__main__":
    group_norms([1, 128, 256, 256])
    group_norms([2, 320, 64, 64])
    left_alone([1, 96, 56, 56])
