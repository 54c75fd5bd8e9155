"""Float32 models that float16 breaks, and checks of a converted model that share no code with normviz."""

import math

import numpy as np
import onnx
from graphs import LOWEST, model, run
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import normviz

HALF, SINGLE = TensorProto.FLOAT16, TensorProto.FLOAT
X_TO_Y = "(float[N, 16] x) => (float[N, 16] y)"


def matrix(rows=16, columns=16, scale=0.25, seed=0):
    return np.random.default_rng([rows, columns, seed]).normal(0, scale, (rows, columns)).astype(np.float32)


def normal(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def attention(mask="m = Where(keep, zero, lowest)", inputs="bool[N, 1, T] keep", scale=0.25, **weights):
    body = f"""
        q = MatMul(x, wq)  k = MatMul(x, wk)  turned = Transpose<perm = [0, 2, 1]>(k)  scores = MatMul(q, turned)
        {mask}  masked = Add(scores, m)  p = Softmax(masked)  y = MatMul(p, x)
    """
    weights = {"wq": matrix(scale=scale), "wk": matrix(scale=scale, seed=1), "zero": 0.0, "lowest": LOWEST} | weights
    return model(f"(float[N, T, 16] x, {inputs}) => (float[N, T, 16] y)", body, **weights)


def magnifying():
    """Five layers, of which the second adds and takes away a large number, and so keeps few digits in float16."""
    body = "a = MatMul(x, w0)  b = MatMul(a, w1)  up = Add(b, large)  down = Sub(up, large) "
    body += "c = MatMul(down, w2)  d = MatMul(c, w3)  y = MatMul(d, w4)"
    return model(X_TO_Y, body, large=900.0, **{f"w{k}": matrix(seed=k) for k in range(5)})


def converted(original, **options):
    """The review of a conversion, and the model that it saved."""
    review = normviz.fold(original, "half.onnx", **{"precision": "float16"} | options)
    onnx.checker.check_model("half.onnx", full_check=True)
    return review, onnx.load("half.onnx")


def places(review):
    return [
        (match.kind, match.form.name) for match in review if match.family == "float16" and match.status == "accepted"
    ]


def error_of(original, half, feeds):
    """The larger error of two runs: in NumPy, which rounds each result to float16, and in a default session."""
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(half).run(None, feeds), run(half, feeds, optimize=True)
    expected = run(original, feeds)
    gaps = (abs(a - b).max() / abs(a).max() for outputs in results for a, b in zip(expected, outputs, strict=True))
    return max(np.nan_to_num(gap, nan=math.inf) for gap in gaps)


def share_in_float16(proto):
    sizes = [(each.data_type, math.prod(each.dims)) for each in proto.graph.initializer]
    return sum(n for kind, n in sizes if kind == HALF) / sum(n for kind, n in sizes if kind in (HALF, SINGLE))


def types_of(proto):
    graph = onnx.shape_inference.infer_shapes(proto).graph
    found = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    return found | {each.name: each.data_type for each in graph.initializer}


def needless_casts(body):
    """The Casts to a float that read another such Cast, in a graph or a function and in the graphs inside it."""
    casts = {
        node.output[0]: node for node in body.node if node.op_type == "Cast" and node.attribute[0].i in (HALF, SINGLE)
    }
    nested = (attribute.g for node in body.node for attribute in node.attribute if attribute.HasField("g"))
    return [name for name, node in casts.items() if node.input[0] in casts] + [
        name for graph in nested for name in needless_casts(graph)
    ]
