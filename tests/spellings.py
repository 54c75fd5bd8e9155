"""A Hypothesis strategy for the many ways to write one norm."""

import math

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import TensorProto, helper

TYPES = {np.float16: 1e-2, np.float32: 2e-3, np.float64: 1e-6}


class Writer:
    """`w.Mul(a, 2.0)` appends a node and returns its output. `pick` lets Hypothesis choose."""

    def __init__(self, draw, opset, dtype):
        self.draw, self.opset, self.dtype = draw, opset, dtype
        self.nodes, self.weights = [], []
        self.rng = np.random.default_rng(0)

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            names = [name if isinstance(name, str) else self.constant(name) for name in inputs]
            if op in ("Add", "Mul") and self.pick(False, True):
                names.reverse()
            self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
            return self.nodes[-1].output[0]

        return add

    def constant(self, value):
        array = np.asarray(value)
        tensor = onnx.numpy_helper.from_array(array.astype(self.dtype) if array.dtype.kind == "f" else array)
        if self.pick(False, False, True):
            return self.Constant(value=tensor)
        tensor.name = f"w{len(self.weights)}"
        self.weights.append(tensor)
        return tensor.name

    def reduce(self, op, x, axes):
        if self.opset >= (13 if op == "ReduceSum" else 18):
            return getattr(self, op)(x, axes)
        return getattr(self, op)(x, axes=axes)

    def mean(self, x, axes, count):
        how = self.pick("mean", "by axis", *(["divide", "multiply"] if count else []))
        if how == "by axis":
            for axis in axes:
                x = self.reduce("ReduceMean", x, [axis])
            return x
        if how == "mean":
            return self.reduce("ReduceMean", x, axes)
        total = self.reduce("ReduceSum", x, axes)
        return self.Div(total, float(count)) if how == "divide" else self.Mul(total, 1 / count)

    def square(self, x):
        return self.Mul(x, x) if self.pick(True, False) else self.Pow(x, 2.0)

    def normalize(self, x, axes, count, centred, affine):
        """`affine` is a gamma and a beta that broadcast against x, each of which may be None."""
        mean = self.mean(x, axes, count) if centred else None
        numerator = x if not centred else self.Sub(x, mean) if self.pick(True, False) else self.Add(x, self.Neg(mean))
        if centred and self.dtype != np.float16 and self.pick(False, True):
            spread = self.Sub(self.mean(self.square(x), axes, count), self.square(mean))
            spread = self.Max(spread, 0.0) if self.pick(False, True) else spread
        else:
            spread = self.mean(self.square(numerator), axes, count)
        shifted, (gamma, beta) = self.Add(spread, self.pick(1e-2, 1e-3)), affine
        how = self.pick("divide", "reciprocal", "one over", "power", "root last")
        if how == "divide":
            return self.affine(self.Div(numerator, self.Sqrt(shifted)), affine)
        factor = {
            "reciprocal": lambda: self.Reciprocal(self.Sqrt(shifted)),
            "one over": lambda: self.Div(1.0, self.Sqrt(shifted)),
            "power": lambda: self.Pow(shifted, -0.5),
            "root last": lambda: self.Sqrt(self.Reciprocal(shifted)),
        }[how]()
        if gamma is None or self.pick(True, False):
            return self.affine(self.Mul(numerator, factor), affine)
        return self.affine(self.Mul(numerator, self.Mul(factor, gamma)), (None, beta))

    def affine(self, x, affine):
        for op, operand in zip((self.Mul, self.Add), affine, strict=True):
            x = x if operand is None else op(x, operand)
        return x

    def weights_of(self, shape, *, bias=True):
        wanted = self.pick(True, True, False), bias and self.pick(True, True, False)
        return tuple(self.rng.uniform(0.5, 2, shape) if want else None for want in wanted)

    def model(self, shape, y, dtype):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        x, y = (
            helper.make_tensor_value_info("x", kind, shape),
            helper.make_tensor_value_info(y, kind, [None] * len(shape)),
        )
        graph = helper.make_graph(self.nodes, "norm", [x], [y], self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", self.opset)])


def _count(sizes):
    return math.prod(sizes) if all(isinstance(size, int) for size in sizes) else None


def _trailing(w, x, shape, kind):
    depth = w.draw(st.integers(1, min(2, len(shape) - 1)))
    shape[-depth:] = [6, 12][-depth:]
    axes = list(range(-depth, 0)) if w.pick(True, False) else list(range(len(shape) - depth, len(shape)))
    centred = kind == "LayerNormalization"
    return w.normalize(x, axes, _count(shape[-depth:]), centred, w.weights_of(shape[-depth:], bias=centred))


def _instance(w, x, shape, _):
    shape[1:] = [12, *shape[2:], 6]
    gamma, beta = w.weights_of([12] + [1] * (len(shape) - 2))
    gamma = w.rng.uniform(0.5, 2, [12] + [1] * (len(shape) - 2)) if gamma is None else gamma
    return w.normalize(x, list(range(2, len(shape))), _count(shape[2:]), True, (gamma, beta))


def _group(w, x, shape, _):
    shape[1], groups = 24, w.pick(1, 2, 3, *([24] if len(shape) > 2 and shape[2] != 1 else []))
    rows = w.Reshape(x, [0, groups, -1])
    if w.dtype != np.float64 and w.pick(True, False):
        core = w.InstanceNormalization(rows, w.rng.uniform(0.5, 2, groups), w.rng.uniform(0, 1, groups), epsilon=1e-3)
    else:
        core = w.normalize(rows, [2], _count([24 // groups, *shape[2:]]), True, w.weights_of([groups, 1]))
    back = w.Reshape(core, shape if _count(shape) and w.pick(True, False) else w.Shape(x))
    return w.affine(back, w.weights_of([24] + [1] * (len(shape) - 2)))


_KINDS = {
    "GroupNormalization": _group,
    "LayerNormalization": _trailing,
    "RMSNormalization": _trailing,
    "InstanceNormalization": _instance,
}


@st.composite
def norms(draw, dtypes=tuple(TYPES)):
    """A model of one norm, the op that it must become, and its tolerance."""
    kind, dtype = draw(st.sampled_from(list(_KINDS))), draw(st.sampled_from(dtypes))
    if kind == "InstanceNormalization" and dtype == np.float64:
        dtype = np.float32
    widen = dtype == np.float16 and draw(st.booleans())
    w = Writer(draw, draw(st.sampled_from([12, 13, 17, 18])), np.float32 if widen else dtype)
    shape = [w.pick(1, 2, 3, f"size{axis}") for axis in range(draw(st.integers(2, 5)))]
    y = _KINDS[kind](w, w.Cast("x", to=TensorProto.FLOAT) if widen else "x", shape, kind)
    return w.model(shape, w.Cast(y, to=TensorProto.FLOAT16) if widen else y, dtype), kind, TYPES[dtype]


def _conv(w, x, rank, channels_last):
    """From 24 channels to 24."""
    size, groups = w.pick(1, 3), w.pick(1, 2)
    kernel = w.rng.normal(0, 0.1, (24, 24 // groups, *[size] * (rank - 2)))
    x = w.Transpose(x, perm=[0, rank - 1, *range(1, rank - 1)]) if channels_last else x
    y = w.Conv(x, kernel, *w.pick([], [w.rng.normal(0, 0.1, 24)]), group=groups, pads=[size // 2] * 2 * (rank - 2))
    return w.Transpose(y, perm=[0, *range(2, rank), 1]) if channels_last else y


def _group_of_last(w, x, shape):
    """As Keras writes it."""
    rank, groups = len(shape), w.pick(1, 2, 3)
    split = w.Reshape(x, [0] * (rank - 1) + [groups, 24 // groups])
    core = w.normalize(split, [*range(1, rank - 1), rank], None, True, (None, None))
    return w.affine(w.Reshape(core, w.Shape(x)), (w.rng.uniform(0.5, 2, 24), w.rng.uniform(0, 1, 24)))


def _block(w, x, shape, channels_last):
    rank = len(shape)
    h = _conv(w, x, rank, channels_last) if rank > 2 and w.pick(True, True, False) else w.Tanh(x)
    spatial = list(range(1, rank - 1) if channels_last else range(2, rank))
    match w.pick("nothing", "residual", "embedding" if spatial else "residual"):
        case "residual":
            h = w.Add(h, x)
        case "embedding":
            h = w.Add(h, w.reduce("ReduceMax", x, spatial))
    h = w.Div(h, 1.0) if w.pick(False, False, True) else h
    y = _group_of_last(w, h, shape) if channels_last else _group(w, h, list(shape), None)
    y = w.Mul(y, w.Sigmoid(y)) if w.pick(True, True, False) else y
    return w.Add(y, h) if w.pick(False, True) else y


@st.composite
def blocks(draw, dtypes=(np.float32, np.float32, np.float16)):
    """GroupNorms of any rank and layout among the Convs, Adds and SiLUs of a diffusion model, and the tolerance."""
    dtype = draw(st.sampled_from(dtypes))
    w = Writer(draw, draw(st.sampled_from([13, 17, 18])), dtype)
    rank, channels_last = w.pick(4, 4, 3, 2, 5), w.pick(False, False, True)
    shape = [w.pick(2, "N"), *(w.pick(3, f"size{axis}") for axis in range(rank - 2))]
    shape.insert(rank - 1 if channels_last else 1, 24)
    x = "x"
    for _ in range(w.pick(1, 2, 3)):
        x = _block(w, x, shape, channels_last)
    return w.model(shape, x, dtype), 3 * TYPES[dtype]
