"""Small graphs in ONNX's text syntax, and checks on ONNX Runtime that share no code with normviz."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import normviz

QUICK = {"providers": "cpu", "speed": False}
LOWEST = float(np.finfo(np.float32).min)
DATA = Path(__file__).with_name("data")
RUNTIME_VERSION = tuple(map(int, ort.__version__.split(".")[:2]))
needs_accurate_layer_norm = pytest.mark.skipif(
    RUNTIME_VERSION < (1, 27), reason="this runtime's LayerNormalization is one-pass, so it is rightly not recommended"
)

GROUP_NORM = """
    split = Constant<value_ints = [0, 4, -1]>()
    rows = Reshape(x, split)
    normed = InstanceNormalization(rows, ones, zeros)
    shape = Shape(x)
    core = Reshape(normed, shape)
    scaled = Mul(core, gamma)
    y = Add(scaled, beta)
"""
LAYER_NORM = """
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)
    shifted = Add(variance, eps)
    deviation = Sqrt(shifted)
    core = Div(centred, deviation)
    scaled = Mul(core, gamma)
    y = Add(scaled, beta)
"""
LRN = """
    squares = Mul(x, x)
    planes = Unsqueeze(squares, one)
    pooled = AveragePool<kernel_shape = [3, 1, 1], pads = [1, 0, 0, 1, 0, 0], count_include_pad = 1>(planes)
    mean = Squeeze(pooled, one)
    scaled = Mul(mean, alpha)
    shifted = Add(scaled, k)
    divisor = Pow(shifted, p)
    y = Div(x, divisor)
"""
CLAMP = "raised = Max(x, low) y = Min(raised, high)"

# Edits of those chains
NO_AFFINE = ("scaled = Mul(core, gamma)", ""), ("y = Add(scaled, beta)", ""), ("core =", "y =")
ONE_PASS = (
    ("squares = Pow(centred, two)", "squares = Mul(x, x) squared = Mul(mean, mean)"),
    ("variance = ReduceMean<axes = [-1]>(squares)", "q = ReduceMean<axes = [-1]>(squares) variance = Sub(q, squared)"),
)
MIN_FIRST = ("Max(x, low)", "Min(x, high)"), ("Min(raised, high)", "Max(raised, low)")


def weight(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).uniform(0.5, 2, shape).astype(dtype)


def model(signature, body, opset=17, *, ir=8, functions="", dtype=np.float32, **weights):
    """Python floats and lists of them become initializers of `dtype`. Each node is named after its output."""
    imports = f'"": {opset}, "local": 1, "com.microsoft": 1'
    proto = onnx.parser.parse_model(
        f"<ir_version: {ir}, opset_import: [{imports}]> g {signature} {{ {body} }} {functions}"
    )
    for name, value in weights.items():
        array = np.asarray(value)
        if array.dtype.kind == "f" and not isinstance(value, np.ndarray):
            array = array.astype(dtype)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for node in proto.graph.node:
        node.name = node.output[0]
    return proto


def small(body, signature="(float[N, 8] x) => (float[N, 8] y)", **options):
    return model(signature, body, **options)


def plain(body, inputs="float[N, 8] x", **weights):
    """A model whose output y has no declared type or shape."""
    proto = model(f"({inputs}) => (float y)", body, **weights)
    proto.graph.output[0].ClearField("type")
    return proto


def nested(op, inner, name="Act"):
    """A model with `op` in a branch, and `inner` in a function."""
    branches = f"then_branch = g () => (float[N, 8] t) {{ t = {op}(a) }}, else_branch = h () => (float[N, 8] u)"
    function = f'<domain: "local", opset_import: ["": 17]> {name} (p) => (q) {{ r = Abs(p) q = {inner}(r) }}'
    body = f"a = local.{name}(x) y = If(flag) <{branches} {{ u = Relu(a) }}>"
    return small(body, "(float[N, 8] x, bool flag) => (float[N, 8] y)", functions=function)


def _chain(body, shape, defaults, *edits, inputs="", outputs="", kind="float", rank=None, **options):
    """One of the chains above, with each (old, new) of `edits` replaced in its text."""
    for old, new in edits:
        assert old in body
        body = body.replace(old, new)
    dims = ", ".join("?" * (shape.count(",") + 1 if rank is None else rank))
    used = {name: value for name, value in defaults.items() if name in body and f" {name}" not in inputs}
    return model(f"({kind}[{shape}] x {inputs}) => ({kind}[{dims}] y {outputs})", body, **(used | options))


def group_norm(*edits, shape="N, 8, H, W", **options):
    weights = {
        "ones": [1.0] * 4,
        "zeros": [0.0] * 4,
        "gamma": weight(8, 1, 1).tolist(),
        "beta": (-weight(8, 1, 1)).tolist(),
    }
    return _chain(GROUP_NORM, shape, weights, *edits, **options)


def layer_norm(*edits, shape="N, 8, 8", **options):
    weights = {"two": 2.0, "eps": 1e-5, "gamma": weight(8).tolist(), "beta": (-weight(8)).tolist()}
    return _chain(LAYER_NORM, shape, weights, *edits, **options)


def rms_norm(*edits, **options):
    uncentred = [("mean = ReduceMean<axes = [-1]>(x)", ""), ("centred = Sub(x, mean)", ""), ("(centred", "(x")]
    return layer_norm(*uncentred, ("y = Add(scaled, beta)", ""), ("scaled =", "y ="), *edits, **options)


def lrn(*edits, shape="N, 8, H, W", **options):
    return _chain(LRN, shape, {"one": [1], "alpha": 0.8, "k": 1.5, "p": 0.75}, *edits, **options)


def clamp(*edits, shape="N, 4", **options):
    return _chain(CLAMP, shape, {"low": -0.5, "high": 0.5}, *edits, **options)


def per_channel_norm(**options):
    """A GroupNorm with one channel to a group, as in wav2vec2."""
    return group_norm(shape="N, 4, T", gamma=weight(4, 1), beta=-weight(4, 1), **options)


def residual_blocks(count):
    """LayerNorms in a row. Each reads the sum of the one before and of z, and each sum is an output too."""
    body, weights = "y0 = Neg(x) z = Tanh(x)", {}
    for k in range(1, count + 1):
        chain = re.sub(
            r"\b(mean|centred|squares|variance|shifted|deviation|core|scaled|gamma|beta|y)\b", rf"\g<1>{k}", LAYER_NORM
        )
        body += f" sum{k} = Add(y{k - 1}, z) seen{k} = Abs(sum{k}) " + re.sub(r"\bx\b", f"sum{k}", chain)
        weights |= {f"gamma{k}": weight(8) + k, f"beta{k}": weight(8) - k}
    outputs = ", ".join(f"float[N, 3, 8] {name}" for name in (f"y{count}", *(f"seen{k}" for k in range(1, count + 1))))
    return model(f"(float[N, 3, 8] x) => ({outputs})", body, two=2.0, eps=1e-5, **weights)


def in_float16(proto):
    """As a careless converter does it."""
    graph = proto.graph
    for tensor in (*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)):
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("e"), tensor.name))
    for attribute in (attribute for node in graph.node if node.op_type == "Cast" for attribute in node.attribute):
        if attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = onnx.TensorProto.FLOAT16
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    return proto


def behind(chain, body, **weights):
    """The chain's model, with nodes from its input x to `a` put in front of the chain."""
    front = model("(float x) => (float a)", body, **weights).graph
    for node in chain.graph.node:
        node.input[:] = ["a" if name == "x" else name for name in node.input]
    nodes = [*front.node, *chain.graph.node]
    chain.graph.ClearField("node")
    chain.graph.node.extend(nodes)
    chain.graph.initializer.extend(front.initializer)
    return chain


def followed_by(chain, body, **weights):
    """The chain's model, with nodes from its result `n` to a new y put behind the chain."""
    back = model("(float n) => (float y)", body, **weights).graph
    chain.graph.node[-1].output[0] = chain.graph.node[-1].name = "n"
    chain.graph.node.extend(back.node)
    chain.graph.initializer.extend(back.initializer)
    chain.graph.output[0].ClearField("type")
    return chain


def the_match(source, **options):
    (match,) = normviz.load(source, **options).matches
    return match


def accepted(source, **options):
    review = normviz.load(source, **options)
    review.accept_all()
    return review


def folded(source, **options):
    return accepted(source, **options).model()


def ops(proto):
    return [node.op_type for node in proto.graph.node]


def session(proto, optimize=False, providers=("CPUExecutionProvider",), **more):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(
        proto.SerializeToString() if isinstance(proto, onnx.ModelProto) else str(proto), options, providers, **more
    )


def run(proto, feeds, optimize=False, **more):
    return session(proto, optimize, **more).run(None, feeds)


def random_feeds(proto, size, scale=1.0, offset=0.0):
    """Axes of the same name get the same size, and the others its multiples, so that a mix-up shows."""
    rng, sizes, feeds = np.random.default_rng(size), {}, {}
    for value in proto.graph.input:
        tensor = value.type.tensor_type
        shape = [dim.dim_value or sizes.setdefault(dim.dim_param, size * (1 + len(sizes))) for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = rng.standard_normal(shape) * scale + offset if dtype.kind == "f" else np.full(shape, size - 1)
        if proto.ir_version >= 4 or value.name not in {tensor.name for tensor in proto.graph.initializer}:
            feeds[value.name] = np.asarray(values, dtype)
    return feeds


def assert_same(original, result, tolerance=1e-4, sizes=(1, 3)):
    """A valid model with the same outputs, at two sets of sizes. Small inputs expose epsilon, an offset the mean."""
    onnx.checker.check_model(result, full_check=True)
    for size in sizes:
        for scale, offset in ((1, 0), (0.01, 0), (1, 1)):
            feeds = random_feeds(original, size, scale, offset)
            for expected, actual in zip(run(original, feeds), run(result, feeds), strict=True):
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
                extent = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
                np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * extent)
    run(result, feeds, optimize=True)


def assert_folds_to(original, expected_ops, tolerance=1e-4, **options):
    result = folded(original, **options)
    assert ops(result) == expected_ops.split()
    assert_same(original, result, tolerance)
    assert not [match for match in normviz.load(result, **options).matches if match.exact]
    return result


def lowered(source, opset):
    return folded(source, target="portable", max_opset=opset)


def opsets(proto):
    return {entry.version for owner in (proto, *proto.functions) for entry in owner.opset_import if not entry.domain}


def sheltered(chain, then="Identity"):
    """The chain's model behind a norm that takes away any large mean, so that the bare and the fused ops are safe."""
    for node in chain.graph.node:
        node.input[:] = ["sheltered" if name == "x" else name for name in node.input]
    channels = chain.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    body = f"standard = InstanceNormalization(x, unit, null) sheltered = {then}(standard)"
    front = model("(float x) => (float sheltered)", body, unit=[1.0] * channels, null=[0.0] * channels).graph
    nodes = [*front.node, *chain.graph.node]
    chain.graph.ClearField("node")
    chain.graph.node.extend(nodes)
    chain.graph.initializer.extend(front.initializer)
    return chain


PADDING = "Shape Equal Cast Concat Pad"


def unpadded(names):
    """These ops without those that pad an empty tensor for a norm and take the padding off again."""
    return re.sub(rf"{PADDING} (.*?Normalization(?: Cast)?) Expand", r"\1", " ".join(names)).split()


def as_named(source, form, **options):
    """A review in which every match that has this form is accepted in it, and every other as by default."""
    review = normviz.load(source, **options)
    for match in review:
        if form in [each.name for each in match.forms]:
            review.accept(match, form=form)
    review.accept_all()
    return review


def unforeseen_mean(spread):
    """A GroupNorm that takes the bare op, and inputs of ±1 on which its groups have a mean of 1 and this spread."""
    chain = group_norm(("InstanceNormalization(", "InstanceNormalization<epsilon = 1e-12>("))
    noise = np.random.default_rng(0).normal(0, spread, (1, 8, 16, 16))
    return sheltered(chain, "Abs"), {"x": (noise + np.resize([1, -1], 16)).astype(np.float32)}


def named(proto, **names):
    for node in proto.graph.node:
        node.name = names.get(node.name, "")
    return proto


def in_modules(*paths, widths=None):
    """A row of Relus, each in the module of that path. With widths, each is followed by a MatMul to its width."""
    body, names, weights, width = [], {}, {}, 4
    for k, path in enumerate(paths):
        body.append(f"a{k} = Relu(y{k}) y{k + 1} = " + (f"MatMul(a{k}, w{k})" if widths else f"Neg(a{k})"))
        names |= {f"a{k}": f"/{path}/Relu{k}", f"y{k + 1}": f"/{path}/Last{k}"}
        if widths:
            weights[f"w{k}"], width = weight(width, widths[k]), widths[k]
    return named(model(f"(float[2, 4] y0) => (float[2, {width}] y{len(paths)})", " ".join(body), **weights), **names)
