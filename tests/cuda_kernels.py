"""ONNX Runtime's CUDA-only kernels in NumPy, with their limits, for onnx's reference evaluator.

They share no code with normviz. As on CUDA, the variance is taken in one pass in float32. Where the tests run under
onnxruntime-gpu, every model is also run on the real kernels.
"""

import numpy as np
import onnx
import onnxruntime as ort
from graphs import model, random_feeds, run, session
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

CUDA = "CUDAExecutionProvider"


def _silu(y):
    return y / (1 + np.exp(-y))


class SkipGroupNorm(OpRun):
    op_domain = "com.microsoft"

    def _run(self, x, gamma, beta, skip=None, bias=None, *, groups, activation, epsilon=1e-5):
        n, _, _, c = x.shape
        assert x.dtype in (np.float16, np.float32)
        assert x.size, "a kernel cannot be launched on no elements"
        assert n < 2**16
        assert (gamma.dtype, gamma.shape, beta.dtype, beta.shape) == (np.float32, (c,)) * 2
        assert c % (2 * groups) == 0
        assert c // groups <= 512
        if skip is not None:
            assert skip.dtype == x.dtype
            assert skip.shape in (x.shape, (n, 1, 1, c), (n, c))
            x = x + (skip.reshape(n, 1, 1, c) if skip.ndim == 2 else skip) + (0 if bias is None else bias)
        grouped = x.astype(np.float32).reshape(n, -1, groups, c // groups)
        mean, mean_square = (each.mean((1, 3), keepdims=True) for each in (grouped, grouped * grouped))
        with np.errstate(invalid="ignore"):
            core = (grouped - mean) / np.sqrt(mean_square - mean * mean + np.float32(epsilon))
        y = core.reshape(x.shape) * gamma + beta
        return ((_silu(y) if activation else y).astype(x.dtype), x)[: len(self.output)]


class GroupNorm(SkipGroupNorm):
    def _run(self, x, gamma, beta, **attributes):
        return super()._run(x, gamma, beta, **attributes)


class NhwcConv(OpRun):
    op_domain = "com.microsoft"

    def _run(self, x, w, bias=None, **attributes):
        assert (x.ndim, x.dtype) == (w.ndim, w.dtype)
        assert x.dtype in (np.float16, np.float32)
        return (_conv(self.onnx_node, x.transpose(0, 3, 1, 2), w.transpose(0, 3, 1, 2), bias).transpose(0, 2, 3, 1),)


class Conv(OpRun):
    """On ONNX Runtime, since the evaluator's own is slow, and in onnx 1.19 fails on an empty batch."""

    def _run(self, x, w, bias=None, **attributes):
        return (_conv(self.onnx_node, x, w, bias),)


def _conv(node, x, w, bias):
    conv = model("(float x, float w, float b) => (float y)", "y = Conv(x, w, b)")
    conv.graph.node[0].attribute.extend(node.attribute)
    for value in (*conv.graph.input, *conv.graph.output):
        value.type.tensor_type.ClearField("shape")
    operands = x, w, np.zeros(len(w)) if bias is None else bias
    (y,) = run(conv, {name: each.astype(np.float32) for name, each in zip("xwb", operands, strict=True)})
    return y.astype(x.dtype)


def assert_loads_on_cuda(graph, outer_constants=frozenset()):
    """What the provider demands of a node when it loads the model, with optimizations off as well as on."""
    constants = {tensor.name for tensor in graph.initializer} - {value.name for value in graph.input}
    constants |= outer_constants | {node.output[0] for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "NhwcConv":
            assert constants.intersection(node.input), "without a constant operand it reads its weight channels first"
        if node.op_type == "LRN":
            assert given["size"] in range(1, 17, 2)
            assert given.get("bias", 1) >= 1e-5
            assert given.get("beta", 0.75) >= 0.01
        for body in (value for value in given.values() if isinstance(value, onnx.GraphProto)):
            assert_loads_on_cuda(body, constants)


def run_on_cuda(proto, feeds):
    assert_loads_on_cuda(proto.graph)
    return ReferenceEvaluator(proto, new_ops=[Conv, GroupNorm, SkipGroupNorm, NhwcConv]).run(None, feeds)


def on_the_real_kernels(proto, feeds):
    """Yield the outputs with optimizations off and on, or nothing if this runtime has no CUDA provider."""
    for optimize in (False, True) if CUDA in ort.get_available_providers() else ():
        opened = session(proto, optimize, providers=[(CUDA, {"use_tf32": 0})], enable_fallback=0)
        assert CUDA in opened.get_providers()
        yield opened.run(None, feeds)


def assert_same_on_cuda(original, fused, tolerance=1e-4):
    onnx.checker.check_model(fused, full_check=True)
    for size, scale in ((2, 1), (3, 0.01)):
        feeds = random_feeds(original, size, scale)
        for outputs in (run_on_cuda(fused, feeds), *on_the_real_kernels(fused, feeds)):
            for expected, actual in zip(run(original, feeds), outputs, strict=True):
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
                np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def opposite_transposes(proto):
    """The outputs of those that directly undo the one before them."""
    nodes = {node.output[0]: node for node in proto.graph.node if node.op_type == "Transpose"}
    orders = {name: list(node.attribute[0].ints) for name, node in nodes.items()}
    return [name for name, node in nodes.items() if np.argsort(orders.get(node.input[0], [])).tolist() == orders[name]]
