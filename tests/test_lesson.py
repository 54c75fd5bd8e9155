"""What "Step by step" shows is true: its formulas, its numbers, and the differences on a refusal."""

import os
import re
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from attentions import ATTENTIONS, ROTARIES
from batch_norms import FOLDS
from formulas import evaluate
from graphs import (
    DATA,
    MIN_FIRST,
    NO_AFFINE,
    clamp,
    group_norm,
    layer_norm,
    lrn,
    model,
    per_channel_norm,
    random_feeds,
    rms_norm,
    run,
    sheltered,
    weight,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from refusal_cases import CASES
from spellings import blocks, norms

import normviz
from normviz.graph.sizes import bind, split
from normviz.render.lesson import ops
from normviz.render.lesson.by_hand import by_hand
from normviz.render.lesson.digits import number
from normviz.render.lesson.formula import Count, call
from normviz.render.lesson.page import Page

EXAMPLES = ["bert", "clip-rank", "gamma-on-width", "groupnorm", "groupnorm-keras", "llama", "lrn-even", "unet"]
EXPORTS = [
    *("groupnorm_4d_dynamoraw18", "groupnorm_nhwc_dynamic_keras2_tf18", "groupnorm_nhwc_flax21", "lrn_3d_odd_ts11"),
    *("groupnorm_silu_ts17_qdq", "layernorm_channels_first_dynamo18", "layernorm_keras2_tf15", "lrn_4d_odd_ts17"),
    *("normalize_l2_dynamo18", "rmsnorm_gemma_dynamoraw18", "rmsnorm_llama_fp16_ts17"),
]


def op(node, shape="2, 6, 4", opset=17, inputs="", **weights):
    return model(f"(float[{shape}] x {inputs}) => (float[{shape}] y)", f"y = {node}", opset, ir=10, **weights)


OPS = [
    op("InstanceNormalization(x, g, b)", g=weight(6), b=-weight(6)),
    op("LayerNormalization<axis = 1, epsilon = 0.5>(x, g, b)", g=weight(6, 4), b=-weight(6, 4)),
    op("RMSNormalization(x, g)", opset=23, g=weight(4)),
    op("GroupNormalization<num_groups = 3>(x, g, b)", opset=21, g=weight(6), b=-weight(6)),
    op("LRN<size = 3, alpha = 0.5>(x)", "2, 6, 4, 2"),
    op(
        "com.microsoft.SkipLayerNormalization(x, z, g, b, c)",
        inputs=", float[2, 6, 4] z",
        g=weight(4),
        b=-weight(4),
        c=weight(4) / 3,
    ),
    op("com.microsoft.SkipSimplifiedLayerNormalization(x, z, g)", inputs=", float[2, 6, 4] z", g=weight(4)),
    group_norm(("InstanceNormalization(rows, ones, zeros)", "MeanVarianceNormalization<axes = [2]>(rows)")),
    clamp(),
    clamp(("Max(x, low)", "Relu(x)")),
    lrn(),
    lrn(("pad = 1", "pad = 0")),
    layer_norm(("core = Div(centred", "half = Cast<to = 10>(centred) back = Cast<to = 1>(half) core = Div(back")),
]


def lesson(match, form=None):
    return match.lesson(form or match.form).pages()


def lesson_of(source, **options):
    return lesson(normviz.load(source, **options).matches[0])


def why_not(source, **options):
    first = lesson_of(source, **options)[0]
    assert first.title == "Why not"
    return first


def element(page):
    return ElementTree.fromstring(re.sub(r' xmlns="[^"]*"|<style>.*?</style>', "", str(page.content), flags=re.DOTALL))


def texts(page, style):
    return ["".join(each.itertext()) for each in element(page).iter() if style in each.get("class", "").split()]


def words(page):
    return " ".join("".join(each.itertext()) for each in element(page).iter("p"))


def grids(page):
    """The tensors in its figure, put together by the shapes and the axes that their labels name."""

    def tensor(table):
        title, *labels = (each.text or "" for each in table.iter("text"))
        shape = [int(size) for size in re.findall(r"\d+", title.split("  ")[1])]
        axes = [int(found[1]) for label in labels if (found := re.match(r"[↓→] axis (\d+)", label))]
        cells = [each.text.replace("−", "-") for each in table.iter("text") if "nv-value" in each.get("class")]
        values = np.array(cells, float).reshape([shape[axis] for axis in axes])
        return values.transpose(np.argsort(axes)).reshape(shape)

    return list(map(tensor, element(page).iter("g")))


def tensors_of(proto, names):
    """As ONNX Runtime computes them, in float64."""
    feeds, opened = random_feeds(proto, 2, offset=0.5), onnx.ModelProto()
    opened.CopyFrom(proto)
    names = sorted(set(names) - feeds.keys())
    opened.graph.ClearField("output")
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return {name: each.astype(float) for name, each in (*feeds.items(), *zip(names, run(opened, feeds), strict=True))}


def operand_values(page, step, real):
    """A number is taken as the page prints it, and so is a count unless it is dynamic."""
    legend = "".join(texts(page, "nv-legend"))
    values = {}
    for operand in step.operands:
        printed = re.search(rf"(?:^| ){operand.symbol} [=≈] (\S+?)( everywhere)?:", legend)
        if isinstance(operand, Count):
            values[operand.symbol] = np.float64(real[operand.terms.tensor].size / real[operand.total.tensor].size)
            count = re.search(r"added up: (\S+) in the model", legend)[1]
            assert not count.isdigit() or int(count) == values[operand.symbol]
        elif printed:
            values[operand.symbol] = np.full(
                real[operand.tensor].shape if operand.tensor else (), evaluate(printed[1], {})
            )
        else:
            assert f"{operand.symbol} is " in legend
            values[operand.symbol] = real[operand.tensor]
    return values


def inner_shape(step, chain, real):
    """Of a result that a node keeps to itself."""
    pairs = zip(chain.input.shape, real[chain.input.tensor].shape, strict=True)
    known = {split(size)[1]: number // split(size)[0] for size, number in pairs}
    sizes = {unknowns[0]: number for unknowns, number in known.items() if len(unknowns) == 1}
    try:
        return [bind(size, sizes) for size in step.shape]
    except KeyError:
        return [1] * len(step.shape)  # Only its rank is needed, unless it is reshaped.


def assert_true(proto, tolerance=1e-3, **options):
    """Each printed formula, on the real tensors before it, gives the real tensor of its node."""
    matches = [match for match in normviz.load(proto, **options).matches if match.kind != "Conv"][:4]
    assert matches
    for match in matches:
        chain, shown = match.lesson(match.form).chain, lesson(match)[0 if match.form else 1 :]
        real = tensors_of(proto, filter(None, (each.tensor for each in (*chain.steps, *chain.operands))))
        values = {texts(shown[0], "nv-formula")[0]: real[chain.input.tensor]}
        meanings = {}
        for step, page in zip(chain.steps[1:], shown[1:], strict=False):
            symbol, formula = texts(page, "nv-formula")[0].split(" = ")
            assert symbol not in values
            assert page.nodes == (step.node,)
            for operand in step.operands:
                thing = operand.role if isinstance(operand, Count) else operand.tensor or operand.fact.uniform
                assert meanings.setdefault(operand.symbol, thing) == thing
            shape = real[step.tensor].shape if step.tensor else inner_shape(step, chain, real)
            values[symbol] = evaluate(formula, values | operand_values(page, step, real), shape)
            if step.tensor:
                assert values[symbol].shape == shape, formula
                slack = (
                    tolerance * np.nan_to_num(abs(real[step.tensor]), posinf=0).max() + 1e-6 + ("round(" in formula)
                )  # A tie goes either way.
                np.testing.assert_allclose(values[symbol], real[step.tensor], 0, slack, err_msg=formula)
                values[symbol] = real[step.tensor]
        assert values.keys().isdisjoint(meanings)
        assert {node for page in shown for node in page.nodes} >= {n for n in match.finding.nodes if n.result.is_data}
        assert_numbers_hold(shown, match.form)
    return shown


def last_place(printed):
    return 10.0 ** Decimal(printed.replace("−", "-")).as_tuple().exponent


def assert_a_calculator_agrees(line):
    """Returns the printed result, which is what the printed operands give, rounded to its last digit."""
    working, sign, result = re.split(" ([=≈]) ", line.split(": ")[1])
    typed, printed = evaluate(working, {}), evaluate(result, {})
    slack = last_place(result) / 2 if sign == "≈" and np.isfinite(printed) else 0
    largest = max(map(float, re.findall(r"\d+(?:\.\d+)?", working)), default=0)
    np.testing.assert_allclose(typed, printed, 1e-12, slack + 1e-14 * largest, err_msg=line)
    assert sign == "=" or not np.isfinite(printed) or abs(typed - printed) <= 0.005 * abs(printed), line
    return result


def outlined(table):
    """The text of each outlined cell of a grid."""
    return [text.text for cell, text in pairwise(table) if "nv-used" in cell.get("class")]


def assert_sums_hold(shown):
    """Each sum by hand can be typed into a calculator, and gives the outlined cell of the page's last grid."""
    sums = [(page, line) for page in shown for line in texts(page, "nv-worked")]
    for page, line in sums:
        result, (*sources, last) = assert_a_calculator_agrees(line), element(page).iter("g")
        (cell,) = outlined(last)
        assert any(map(outlined, sources)), line
        slack = 0.56 * last_place(cell) + 1e-8 if np.isfinite(evaluate(cell, {})) else 0
        np.testing.assert_allclose(evaluate(result, {}), evaluate(cell, {}), 1e-7, slack, err_msg=line)
    return len(sums)


def assert_numbers_hold(shown, form):
    assert_sums_hold(shown)
    if form:
        arrival = next(page for page in shown if page.is_form)
        _, of_chain, of_form = grids(arrival)
        assert "✓ The same" in words(arrival)
        np.testing.assert_allclose(of_chain, of_form, 0.11, 1e-3)  # Either may be rounded the other way.


@given(norms())
def test_each_formula_gives_what_its_node_gives_in_every_spelling(case):
    proto, _, tolerance = case
    first, *_ = assert_true(proto, max(tolerance, 1e-3))
    assert grids(first)[0].size <= 18


@settings(max_examples=20)
@given(blocks())
def test_so_do_those_of_the_neighbours_that_a_form_takes_in(case):
    proto, tolerance = case
    assert_true(proto, tolerance, target="ort-cuda" if normviz.load(proto, target="ort-cuda").matches else "standard")


@pytest.mark.parametrize(
    "path", [*map(normviz.example, EXAMPLES), *(DATA / f"{name}.onnx" for name in EXPORTS)], ids=lambda path: path.stem
)
def test_so_do_those_of_exported_models(path):
    assert_true(onnx.load(path), 2e-3, target="portable" if path.stem == "bert" else "standard")


@pytest.mark.parametrize("proto", OPS, ids=lambda proto: "-".join(node.op_type for node in proto.graph.node)[:40])
def test_so_do_those_of_single_ops_and_rare_nodes(proto):
    assert_true(proto, target="portable" if len(proto.graph.node) == 1 else "standard")


CORPUS = sorted(Path(os.environ["NORMVIZ_CORPUS"]).resolve().rglob("*.onnx")) if "NORMVIZ_CORPUS" in os.environ else []


def lessons_of_each_sort(source):
    matches = {match.summary: match for match in normviz.load(source, families="all")}
    return [lesson(match) for match in matches.values()]


@pytest.mark.parametrize(
    "path", [*sorted(normviz.example("vae").parent.glob("*.onnx")), *CORPUS], ids=lambda path: path.stem
)
def test_a_calculator_gives_the_result_of_each_sum_by_hand_in_an_exported_model(path):
    for shown in lessons_of_each_sort(path):
        assert_sums_hold(shown)


@pytest.mark.parametrize("cases", [FOLDS, ATTENTIONS, ROTARIES], ids=["weights", "attention", "rotary"])
def test_so_does_it_in_each_spelling_of_the_other_families(cases):
    for original, *_ in cases.values():
        assert sum(map(assert_sums_hold, lessons_of_each_sort(original)))


@given(st.lists(st.floats(1e-3, 1e4), min_size=3, max_size=3), st.sampled_from("+−·/"), st.sampled_from("+−·/"))
def test_so_does_it_for_any_numbers(operands, inner, outer):
    a, b, c = operands
    assert_a_calculator_agrees(words(Page("", by_hand(call(outer, call(inner, a, b), c)))))


def test_operands_that_nearly_cancel_get_the_digits_that_the_result_needs():
    assert by_hand(call("−", 100.123456, 100.1)).striptags().endswith("100.1235 − 100.1 = 0.0235")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (16.25, "16.3"),
        (-0.9973, "−1.0"),
        (4.998, "5.00"),
        (np.float32(0.3), "0.3"),
        (1e-5, "1e-5"),
        (12345.6, "12346"),
        (-0.0, "0"),
    ],
)
def test_a_number_is_rounded_as_on_paper_and_only_an_exact_one_looks_exact(value, text):
    assert number(value) == text


def test_a_wrong_formula_is_caught(monkeypatch):
    monkeypatch.setitem(ops._ELEMENTWISE, "Sub", ("+", "subtracts {1} from {0}"))
    with pytest.raises(AssertionError, match=r"x \+ μ"):
        assert_true(layer_norm())
    assert "The same" not in words(lesson_of(layer_norm())[-1])


def formulas(shown):
    return [formula for page in shown if not page.is_form for formula in texts(page, "nv-formula")]


def test_a_layer_norm_reads_as_in_a_textbook():
    assert formulas(lesson_of(layer_norm())) == [
        *("x", "μ = mean(x, axis 2)", "d = x − μ", "q = d²", "σ² = mean(q, axis 2)", "v = σ² + ε", "s = √v"),
        *("z = d / s", "y₁ = z · γ", "y = y₁ + β"),
    ]


def test_keras_has_a_count_a_factor_and_a_shift():
    match = normviz.load(DATA / "groupnorm_nhwc_dynamic_keras2_tf18.onnx").matches[0]
    by_formula = {formula: words(page) for page in lesson(match) for formula in texts(page, "nv-formula")}
    assert {"μ = S / n", "a = r · γ"} <= by_formula.keys()
    assert "subtract the scaled mean" in by_formula["b = β − t₁"]
    assert [formula for formula, text in by_formula.items() if "zero" in text] == ["v = σ²₁ + ε"]
    assert sorted(set(match.lesson(None)._symbols.values())) == ["c", "n", "β", "γ", "ε"]


def test_a_variance_in_one_pass_is_called_that_and_so_is_its_guard():
    shown = {page.title: words(page) for page in lesson_of(DATA / "groupnorm_nhwc_flax21.onnx")}
    assert "variance, taken in one pass" in shown["Sub"]
    assert "max(σ², 0)" in shown["Max"]
    assert "guard" in shown["Max"]


def test_a_sum_that_is_not_divided_by_its_count_keeps_its_group_whole():
    proto = rms_norm(("ReduceMean<axes = [-1]>(squares)", "ReduceSum(squares, last)"), last=[-1], eps=0.5)
    assert "groups of 8 features" in words(lesson_of(proto)[0])
    assert_true(proto)


def test_weights_that_are_not_at_hand_are_said_to_be_made_up():
    proto = layer_norm(inputs=", float[8] gamma")
    assert "made up" in words(lesson_of(proto)[-3])
    assert_true(proto)


@pytest.mark.parametrize(
    ("source", "group", "axes"),
    [
        (layer_norm(), "one token's 8 features", ["↓ axis 1: token", "→ axis 2: feature"]),
        (layer_norm(shape="N, 8"), "one vector of 8 features", ["↓ axis 0", "→ axis 1: feature"]),
        (group_norm(), "2 neighbouring channels of one sample", ["↓ axis 1: channel", "→ axis 3: position"]),
        (per_channel_norm(), "one channel of one sample", ["↓ axis 1: channel", "→ axis 2: position"]),
        (DATA / "groupnorm_nhwc_flax21.onnx", "4 neighbouring channels", ["↓ axis 3: channel", "→ axis 2: position"]),
        (
            DATA / "layernorm_channels_first_dynamo18.onnx",
            "channels at one position",
            ["↓ axis 3: position", "→ axis 1: channel"],
        ),
    ],
)
def test_the_first_page_says_what_a_group_is_and_labels_the_axes(source, group, axes):
    first = lesson_of(source)[0]
    assert group in words(first)
    assert [label for label in texts(first, "nv-index") if "axis" in label] == axes
    assert first.nodes == ()


def row_labels(page, grid):
    table = list(element(page).iter("g"))[grid]
    return [each.text for each in table if each.get("class") == "nv-index nv-end"]


def test_the_model_s_sizes_are_told_from_those_of_the_example():
    first, reshape, *_, last = lesson_of(normviz.example("groupnorm"))
    of_model, of_example = words(first).split("In the model")[1].split("In this example")
    assert "4 neighbouring channels" in of_model
    assert "4 groups" in of_model
    assert "3 groups of 2 channels at 3 positions" in of_example
    assert "batch×4×(4·x_2·x_3) in the model, and 1×3×6 in this example" in words(reshape)
    assert "num_groups = 4" in words(last)
    assert "The model has 4 groups, and this example has 3." in words(last)


def test_the_labels_are_the_model_s_indices_and_a_weight_is_the_model_s_own_there():
    proto = onnx.load(normviz.example("groupnorm"))
    first, reshape, *_, scaling, _, _ = lesson_of(proto)
    assert row_labels(first, 0) == row_labels(scaling, 1) == ["0", "1", "4", "5", "8", "9"]
    assert "the model's indices 0, 1, 4, 5, 8, 9" in words(first)
    assert texts(reshape, "nv-middle")[-6:] == ["0,0", "0,1", "0,2", "1,0", "1,1", "1,2"]
    name = scaling.nodes[0].input(1)
    gamma = tensors_of(proto, [name])[name].ravel()
    np.testing.assert_allclose(grids(scaling)[1].ravel(), gamma[[0, 1, 4, 5, 8, 9]], 0.01)


def test_a_merged_axis_of_fixed_sizes_is_labelled_with_the_model_s_flat_indices():
    reshape = lesson_of(normviz.example("gamma-on-width"))[1]
    assert texts(reshape, "nv-middle")[-6:] == ["0", "1", "2", "64", "65", "66"]


def test_the_letters_are_those_of_the_groups_that_get_a_mean_of_zero():
    first, *_, normalized, _, _, _ = lesson_of(group_norm())
    assert texts(first, "nv-tag") == list("AABBCC")
    groups = grids(normalized)[-1].reshape(3, -1)
    np.testing.assert_allclose([groups.mean(1), groups.var(1)], [[0] * 3, [1] * 3], atol=0.02)


def test_a_fused_form_is_walked_with_its_add_and_its_silu():
    match = next(
        m for m in normviz.load(normviz.example("unet"), target="ort-cuda") if m.form and len(m.form.taken_in) == 2
    )
    titles = [page.title for page in lesson(match)]
    assert (titles[1], titles[-3:]) == ("Add", ["Sigmoid", "Mul", "As fused-cuda"])


def test_an_addend_with_a_batch_size_of_its_own_has_numbers_too():
    body = "t = InstanceNormalization(z, unit, null) s = Add(x, t) split ="
    added = ("split =", body), ("(x, split)", "(s, split)"), ("Shape(x)", "Shape(s)")
    proto = group_norm(*added, shape="2, 8, 3, 3", inputs=", float[M, 8, 1, 1] z")
    assert assert_true(sheltered(proto), target="ort-cuda")[1].title == "Add"


def test_a_vendor_s_op_without_a_cpu_kernel_arrives_at_its_definition():
    node = "com.microsoft.SkipGroupNorm<groups = 2, activation = 1>(x, g, b, z, c)"
    proto = op(node, "2, 3, 5, 8", inputs=", float[2, 8] z", g=weight(8), b=-weight(8), c=weight(8) / 3)
    (match,) = normviz.load(proto, target="portable")
    assert "x₁ = x + u[axes 0, 3] + u₁" in formulas(lesson(match))
    assert_numbers_hold(lesson(match), match.form)


def test_an_approximate_fold_shows_where_it_differs():
    *_, same, apart = lesson_of(DATA / "normalize_l2_dynamo18.onnx")
    x, of_chain, of_op = (each.reshape(3, -1) for each in grids(apart))
    assert same.is_form
    assert apart.is_form
    np.testing.assert_allclose(of_chain[0], x[0] / 1e-12, 0.06)
    np.testing.assert_allclose(np.linalg.norm(of_op, axis=1), 1, 0.02)


def test_so_does_an_activation_with_a_constant_that_is_only_near():
    body = "t = Div(x, root) e = Erf(t) g = Add(e, one) m = Mul(x, g) y = Mul(m, half)"
    proto = model("(float[2, 4] x) => (float[2, 4] y)", body, root=1.414, one=1.0, half=0.5)
    _, division, *_, last = lesson_of(proto, families="activations")
    x, of_chain, of_op = grids(last)
    assert "c = 1.414: the model's value for √2" in words(division)
    for shown, source in ((of_chain, proto), (of_op, op("Gelu(x)", "2, 4", opset=20))):
        np.testing.assert_allclose(shown, run(source, {"x": x.astype("f")})[0], atol=2e-6)
    assert abs(of_chain - of_op).max() > 2e-5


def floored_l2(shape):
    body = "norm = ReduceL2<axes = [2]>(x) kept = Max(norm, floor) y = Div(x, kept)"
    return model(f"(float[{shape}] x) => (float[{shape}] y)", body, floor=0.5)


LAYER_NORM = "LayerNormalization(x, one)"
OUTSIDE = ("Add(variance, eps)", "Sqrt(variance)"), ("Sqrt(shifted)", "Add(shifted, eps)")


@pytest.mark.parametrize(
    ("build", "edits", "constants", "shape", "node"),
    [
        (layer_norm, (*OUTSIDE, *NO_AFFINE), {}, "1, 3, 4", LAYER_NORM),
        (layer_norm, NO_AFFINE, {"two": 4.0}, "1, 3, 4", LAYER_NORM),
        (layer_norm, (("Div(centred", "Div(x"), *NO_AFFINE), {}, "1, 3, 4", LAYER_NORM),
        (layer_norm, (("Add(variance, eps)", "Max(variance, eps)"), *NO_AFFINE), {}, "1, 3, 4", LAYER_NORM),
        (layer_norm, (("[-1]", "[0, 2]"), *NO_AFFINE), {}, "2, 3, 3", LAYER_NORM),
        (floored_l2, (), {}, "1, 3, 4", "LpNormalization(x)"),
        (lrn, (("pad = 1", "pad = 0"),), {}, "1, 4, 1, 1", "LRN<size = 3, alpha = 0.8, bias = 1.5>(x)"),
        (
            clamp,
            MIN_FIRST,
            {"low": 1.0},
            "2, 4",
            "Clip(x, one, half)",
        ),
        (clamp, (), {"high": float("nan")}, "2, 4", "Clip(x, low, nan)"),
    ],
)
def test_on_a_refusal_both_results_are_what_the_runtime_gives(build, edits, constants, shape, node):
    """These models are so small that nothing is shrunk, so the printed input can be fed to them."""
    proto = build(*edits, shape=shape, **constants)
    page = why_not(proto)
    x, of_chain, of_op = grids(page)
    native = op(
        node, shape, one=1.0 if "Clip" in node else [1.0] * int(shape[-1]), half=0.5, low=-0.5, nan=float("nan")
    )
    feeds = {"x": x.astype(np.float32)}
    for shown, source in ((of_chain, proto), (of_op, native)):
        np.testing.assert_allclose(shown, run(source, feeds)[0], 0.06, 1e-3)
    assert 'nv-apart"' in page.content


NEVER_APART = {"unknown-shape", "not-constant", "shared-tensor", "runtime", "slower", "max-opset", "constant-input"}


@pytest.mark.parametrize(("code", "fault", "proto", "options"), [(c[0], c[1], c[3], c[4]) for c in CASES])
def test_every_refusal_opens_with_its_fault_and_a_way_out(code, fault, proto, options):
    (match, *_), page = normviz.load(proto, **options), why_not(proto, **options)
    reason, advice, *_ = ("".join(each.itertext()) for each in element(page))
    assert [node.name for node in page.nodes] == [fault]
    assert (reason, advice[:12]) == (f"✕ {match.reason}", "What to do: ")
    if code in NEVER_APART:
        assert "<svg" not in page.content
        assert "not differ" in words(page)


def test_so_does_the_near_miss_of_a_rule():
    rule = normviz.Rule("double", "t = Mul(x, 2.0) y = Relu(t)", "y = Relu(x)")
    proto = model("(float[4] x) => (float[4] y)", "t = Mul(x, two) y = Relu(t)", two=2.01)
    assert "What to do: Keep the nodes, or change the rule" in words(why_not(proto, rules=[rule]))


@pytest.mark.parametrize("shape", ["2, 6, 4, 4", "N, 2, 4, 6"])
def test_groups_that_cut_through_channels_are_shown_in_place_of_a_result(shape):
    page = why_not(group_norm(shape=shape, gamma=1.0, beta=0.0))
    assert "no result to compare with" in words(page)
    assert len(grids(page)) == 1


def test_no_difference_is_shown_for_a_chain_that_has_yet_to_subtract_its_mean():
    late = ("core = Div(centred, deviation)", "a = Div(x, deviation) b = Div(mean, deviation) core = Sub(a, b)")
    assert "<svg" not in why_not(layer_norm(*OUTSIDE, late)).content


def test_a_constant_factor_is_not_counted_as_a_difference():
    unbiased = ("shifted =", "wider = Mul(variance, c) shifted ="), ("Sqrt(variance)", "Sqrt(wider)")
    _, of_chain, of_op = grids(why_not(layer_norm(*OUTSIDE, *unbiased, c=8 / 7)))
    np.testing.assert_allclose(of_chain[0, 1:], of_op[0, 1:], 0.02)
    assert abs(of_chain[0, 0] - of_op[0, 0]).max() > 0.1


def test_a_count_that_hides_in_constants_makes_no_difference_of_its_own():
    halves = "mean = ReduceMean<axes = [-1]>(x)", "s = ReduceSum(x, last) t = Mul(s, half) mean = Mul(t, quarter)"
    _, of_chain, of_op = grids(why_not(layer_norm(*OUTSIDE, halves, last=[-1], half=0.5, quarter=0.25)))
    np.testing.assert_allclose(of_chain[0, 1:], of_op[0, 1:], 0.02)


def test_the_fault_is_marked_at_its_node():
    shown = lesson_of(layer_norm(two=4.0))
    assert [page.title for page in shown if "✕" in words(page)] == ["Why not", "ReduceMean"]


def test_text_from_the_model_stays_text():
    proto = layer_norm()
    for node in proto.graph.node:
        node.input[:] = ["<b>" if name == "x" else name for name in node.input]
    proto.graph.input[0].name = "<b>"
    assert "'<b>'" in words(lesson_of(proto)[0])


@pytest.mark.parametrize(
    ("proto", "text"),
    [
        (group_norm(), "8 channels fall into 4 groups"),
        (per_channel_norm(), "Each channel is a group of its own"),
        (lrn(), "spans 3"),
        (clamp(), "-0.5 and 0.5"),
    ],
)
def test_conditions_come_with_their_values(proto, text):
    assert text in normviz.load(proto).matches[0].lesson(None).conditions()


def test_an_axis_that_a_group_spans_only_in_part_is_called_that():
    match = normviz.load(DATA / "groupnorm_nhwc_dynamic_keras2_tf18.onnx").matches[0]
    assert "along axes 1, 2 and a part of axis 3 of the input" in match.lesson(None).conditions()


def test_the_first_page_says_which_weight_stays_outside_and_what_to_do():
    notice = words(lesson_of(normviz.example("gamma-on-width"))[0])
    assert "stays outside: its operand [8] does not fit" in notice
    assert "fix its shape in the source" in notice
    assert not texts(lesson_of(normviz.example("groupnorm"))[0], "nv-warn")


def test_a_saved_lesson_has_every_page_of_the_form_that_is_named():
    (match,) = normviz.load(normviz.example("groupnorm"))
    path = match.save_lesson("lesson.html", form="layer-norm")
    titles = re.findall(r"<h2>\d+\. (.*?)</h2>", path.read_text(encoding="utf-8"))
    assert path == Path("lesson.html").absolute()
    assert titles == [*(page.title for page in lesson(match, match.form_named("layer-norm"))), "Proof"]
    assert titles[-2] == "As layer-norm"


def test_a_lesson_that_cannot_be_saved_leaves_every_file_as_it_was(monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    onnx.save(layer_norm(), "model.bin")
    Path("lesson.html").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (match,) = normviz.load("model.bin")
    monkeypatch.setattr(os, "fsync", disk_full)
    for path, form, message in (
        ("model.bin", None, "original model"),
        ("lesson.html", "no such form", "no such form"),
        ("lesson.html", None, "No space left"),
    ):
        with pytest.raises(normviz.NormvizError, match=message):
            match.save_lesson(path, form)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
