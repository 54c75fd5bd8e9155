"""Properties of the conversion to float16, on random graphs."""

import numpy as np
import onnx
from graphs import model, run
from halves import HALF, SINGLE, X_TO_Y, matrix, needless_casts, normal
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st

from normviz.files.source import open_model
from normviz.graph.edit import Edit
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes import build
from normviz.graph.passes.float16.narrowing import Narrowing
from normviz.graph.passes.float16.rescaling import Rescaling
from normviz.graph.passes.float16.streams import SeesTheScaleError, stream_through

# Each step gives {r} from the tensors {a} and {b}, all of shape [N, 16]. Its own tensors begin with {r} too.
BOUNDED = [
    "{r} = MatMul({a}, w)",
    "{r} = Gemm({a}, v, bias)",
    "{r} = Add({a}, {b})",
    "{r} = Sub({a}, bias)",
    "{r} = Mul({a}, half)",
    "{r} = Relu({a})",
    "{r} = Tanh({a})",
    "{r} = Max({a}, {b})",
    "{r} = Clip({a}, , half)",
    "{r} = Identity({a})",
    "{r}t = Transpose(v) {r} = MatMul({a}, {r}t)",
    "{r}c = Constant<value_float = 0.25>() {r} = Add({a}, {r}c)",
    "{r}s = Shape({a}) {r}z = ConstantOfShape({r}s) {r} = Add({b}, {r}z)",
    "{r}l, {r}h = Split<axis = 1>({a}) {r} = Concat<axis = 1>({r}h, {r}l)",
    "{r}g = Sigmoid({a}) {r} = Mul({r}g, {b})",
    "{r} = Cast<to = 1>({a})",
]
NORMS = [
    "{r} = LayerNormalization<epsilon = 0.3>({a}, gamma, bias)",
    "{r} = BatchNormalization<epsilon = 0.3>({a}, gamma, bias, bias, gamma)",
    "{r}q = Mul({a}, {a}) {r}m = ReduceMean<axes = [1]>({r}q) {r}e = Add({r}m, half) {r}d = Sqrt({r}e) "
    "{r} = Div({a}, {r}d)",
    "{r}u = ReduceMean<axes = [1]>({a}) {r}c = Sub({a}, {r}u) {r}q = Pow({r}c, two) "
    "{r}m = ReduceMean<axes = [1]>({r}q) "
    "{r}e = Add(half, {r}m) {r}d = Sqrt({r}e) {r}i = Reciprocal({r}d) {r} = Mul({r}c, {r}i)",
    "{r}n = ReduceL2<axes = [1]>({a}) {r}f = Max({r}n, two) {r} = Div({a}, {r}f)",
    "{r}3 = Unsqueeze({a}, zero) {r}k = Unsqueeze({b}, zero) "
    "{r}n, {r}m, {r}i, {r}s = com.microsoft.SkipLayerNormalization<epsilon = 0.3>({r}3, {r}k, gamma, bias) "
    "{r} = Squeeze({r}n, zero)",
]
FURTHER = [
    "{r}p = Mul({a}, {b}) {r} = Softsign({r}p)",
    "{r}p = Mul({a}, {b}) {r} = MatMul({r}p, w)",
    "{r}g = Greater({a}, {b}) {r} = Where({r}g, {a}, {b})",
    "{r}p = Abs({a}) {r}d = Add({r}p, two) {r} = Div({b}, {r}d)",
    "{r} = LeakyRelu({a})",
]
RETYPING = [
    "{r}h = Cast<to = 10>({a}) {r}n = Neg({r}h) {r} = Cast<to = 1>({r}n)",
    "{r}d = Cast<to = 11>({a}) {r}n = Neg({r}d) {r} = CastLike({r}n, {b})",
    "{r}s = Size({a}) {r}f = Cast<to = 1>({r}s) {r}q = Sqrt({r}f) {r} = Div({a}, {r}q)",
    "{r}q = SequenceConstruct({a}, {b}) {r} = SequenceAt({r}q, first)",
    "{r} = Resize({a}, , ones)",
    "{r} = local.Scaled<factor = 0.5>({a}, w)",
    "{r}, {r}o = local.Pair({a}, {b})",
]
FUNCTIONS = """
    <domain: "local", opset_import: ["": 17]> Scaled<factor>(p, m) => (q) {
        c = Constant<value_float: float = @factor>()  s = Mul(p, c)  t = MatMul(s, m)  q = Cast<to = 1>(t)
    }
    <domain: "local", opset_import: ["": 17, "local": 1]> Pair(p, m) => (q, o) { q = Sub(p, m)  o = Neg(p) }
"""
WEIGHTS = {
    "w": matrix(),
    "v": matrix(seed=1),
    "gamma": abs(normal(16)) + 0.5,
    "bias": normal(16, seed=2) / 4,
    "half": 0.5,
    "two": 2.0,
    "ones": [1.0, 1.0],
    "zero": [0],
    "first": 0,
    "twice": 2,
    "yes": True,
}


def steps(draw, templates, visible, prefix, count, depth=0):
    """The text of some random steps, and the name of the last one's result."""
    text, visible = [], list(visible)
    for k in range(count):
        names = {"r": f"{prefix}{k}_", "a": visible[-1], "b": draw(st.sampled_from(visible))}
        if depth and draw(st.integers(0, 3)) == 0:
            text.append(nested(draw, templates, visible, names, depth - 1))
        else:
            text.append(draw(st.sampled_from(templates)).format(**names))
        visible.append(names["r"])
    return " ".join(text), visible[-1]


def nested(draw, templates, visible, names, depth):
    r, a = names["r"], names["a"]
    if draw(st.booleans()):
        inner, last = steps(draw, templates, [*visible, f"{r}v"], f"{r}l", draw(st.integers(1, 3)), depth)
        signature = f"(int64 {r}i, bool {r}go, float[N, 16] {r}v) => (bool {r}on, float[N, 16] {last})"
        return f"{r} = Loop(twice, yes, {a}) <body = {r}g {signature} {{ {r}on = Identity({r}go) {inner} }}>"
    sides = [steps(draw, templates, visible, f"{r}{side}", draw(st.integers(1, 2)), depth) for side in "te"]
    then, otherwise = (f"{last}g () => (float[N, 16] {last}) {{ {inner} }}" for inner, last in sides)
    condition = f"{r}n = Size({a}) {r}c = {draw(st.sampled_from(['Less', 'Greater']))}({r}n, twice)"
    return f"{condition} {r} = If({r}c) <then_branch = {then}, else_branch = {otherwise}>"


@st.composite
def graphs(draw, templates, ending, depth=0):
    body, last = steps(draw, templates, ["x"], "s", draw(st.integers(1, 7)), depth)
    end = draw(st.sampled_from(ending)).format(r="y", a=last, b=last)
    return model(X_TO_Y, f"{body} {end}", functions=FUNCTIONS if depth else "", **WEIGHTS)


def after(each, loaded):
    result = build(loaded, [each], Edit({})).skeleton
    note(onnx.printer.to_text(result))
    onnx.checker.check_model(result, full_check=True)
    return result


@settings(max_examples=max(settings.default.max_examples, 300))
@given(graphs([*BOUNDED, *NORMS[:5], *RETYPING], [*BOUNDED, *RETYPING], depth=2), st.booleans(), st.data())
def test_any_graph_converts_with_any_nodes_kept(original, with_interface, data):
    loaded, x = LoadedModel(open_model(original)), normal(3, 16)
    nodes = list(loaded.main.walk())
    kept = frozenset(nodes[k] for k in data.draw(st.sets(st.integers(0, len(nodes) - 1), max_size=6)))
    half = after(Narrowing(kept, with_interface), loaded)
    ends = {value.type.tensor_type.elem_type for value in (*half.graph.input, *half.graph.output)}
    assert ends == {HALF if with_interface else SINGLE}
    assert not [name for body in (half.graph, *half.functions) for name in needless_casts(body)]
    (expected,) = run(original, {"x": x})
    for optimize in (False, True):
        (actual,) = run(half, {"x": x.astype(np.float16) if with_interface else x}, optimize)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-2 * max(abs(expected).max(), 1))


@settings(max_examples=max(settings.default.max_examples, 300))
@given(graphs([*BOUNDED, *NORMS, *FURTHER], [*NORMS, *BOUNDED[:2]]), st.sampled_from([-9, -3, 5]), st.data())
def test_rescaling_alone_changes_nothing_in_float32(original, power, data):
    """The weights and each ε are large, so that one which missed its factor would show."""
    loaded, feeds = LoadedModel(open_model(original)), {"x": normal(3, 16)}
    streams = []
    for node in (node for node in loaded.main.nodes if node.result.dtype == SINGLE and not node.result.is_fixed):
        try:
            streams.append((node.output, stream_through(node, node.output)))
        except SeesTheScaleError:
            continue
    assume(streams)
    (name, stream), (_, other) = (data.draw(st.sampled_from(streams)) for _ in range(2))
    both = after(Rescaling(((stream, power), (other, 2))), loaded)
    np.testing.assert_allclose(run(both, feeds)[0], run(original, feeds)[0], rtol=1e-6, atol=1e-7)
    rescaled = after(Rescaling(((stream, power),)), loaded)
    for each in (original, rescaled):
        each.graph.output.add(name=name)
    np.testing.assert_allclose(run(rescaled, feeds)[1], run(original, feeds)[1] * 2.0**power, rtol=1e-6)
