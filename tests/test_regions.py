"""Where the regions of a diff end, what each does to the outputs alone, and what a diff says about weights."""

import numpy as np
import onnx
import pytest
from edits import copied, renamed
from graphs import in_float16, model, run, weight
from onnx import numpy_helper
from other_tools import quantize_dynamic, quantize_static

import normviz

RNG = np.random.default_rng(0)
KERNELS = {name: RNG.normal(0, 0.3, (4, 4, 3, 3)).astype(np.float32) for name in ("k1", "k2")}
MATRICES = {name: RNG.normal(0, 0.3, (16, 16)).astype(np.float32) for name in ("w1", "w2", "w3")}
IMAGE, ROWS = ({"x": RNG.normal(size=shape).astype(np.float32)} for shape in ((1, 4, 8, 8), (4, 16)))


def on_images(body, **weights):
    return model("(float[N, 4, 8, 8] x) => (float[N, 4, H, W] y)", body, **KERNELS | weights)


def on_rows(body, **weights):
    return model("(float[N, 16] x) => (float[N, 16] y)", body, **MATRICES | weights)


def measured(first, second, **options):
    found = normviz.diff(first, second)
    found.measure(**options)
    return found


def made_by(tool, proto, feeds):
    onnx.save(proto, "first.onnx")
    tool("first.onnx", "second.onnx", [feeds])
    return onnx.load("second.onnx")


def test_a_pad_goes_with_the_conv_that_took_it_in_and_is_not_blamed_for_a_weight():
    tail = "r = Relu(c) y = Conv(r, k2)"
    first = on_images(f"p = Pad(x, pads) c = Conv(p, k1) {tail}", pads=[0, 0, 1, 1] * 2)
    second = on_images(f"c = Conv<pads = [1, 1, 1, 1]>(x, k1) {tail}", k2=KERNELS["k2"] * 1.1)
    padding, spoilt = (found := measured(first, second)).regions
    assert (padding.before, padding.own_error < 1e-6) == (["p", "c"], True)
    assert (found.origin, spoilt.before, spoilt.own_error) == (spoilt, ["y"], pytest.approx(0.1, rel=1e-3))


def test_a_batch_norm_goes_with_the_weights_that_it_moved_into():
    statistics = {"g": weight(4), "b": -weight(4), "m": weight(4) / 3, "v": weight(4) + 1}
    first = on_images("c = Conv(x, k1) n = BatchNormalization(c, g, b, m, v) r = Relu(n) y = Conv(r, k2)", **statistics)
    review = normviz.load(first, families="weights")
    review.accept_all()
    (region,) = measured(first, renamed(review.model(), RNG)).regions
    assert (region.before, region.own_error < 1e-5) == (["c", "n"], True)


def test_a_relu_goes_with_the_quantizer_that_replaced_it_and_no_codes_meet_floats():
    first = on_images("c = Conv(x, k1) r = Relu(c) y = Conv(r, k2)")
    second = made_by(quantize_static, first, IMAGE)
    assert "Relu" not in [node.op_type for node in second.graph.node]
    found = measured(first, second, inputs=IMAGE)
    assert [region.before for region in found.regions if "r" in region.before] == [["c", "r"]]
    assert all(0 < region.error < 0.05 and 0 < region.own_error < 0.05 for region in found.regions)


def test_layers_that_share_one_weight_are_a_region_each_once_they_are_quantized():
    first = on_rows("a = MatMul(x, w1) r = Tanh(a) b = MatMul(r, w1) s = Tanh(b) y = MatMul(s, w1)")
    found = normviz.diff(first, renamed(made_by(quantize_dynamic, first, ROWS), RNG))
    assert [region.before for region in found.regions] == [["a"], ["b"], ["y"]]


@pytest.mark.parametrize("clamped", [-65504.0, -49152.0])
def test_a_mask_that_was_clamped_to_the_range_of_float16_is_no_error(clamped):
    body = "m = Mul(x, zero) masked = Add(m, mask) s = Add(x, masked) y = Softmax(s)"
    first, second = (on_rows(body, zero=0.0, mask=[0.0] * 8 + [low] * 8) for low in (-3.4e38, clamped))
    (region,) = (found := measured(first, second)).regions
    assert (region.error, region.own_error, found.origin) == (0, 0, None)


def test_the_own_error_is_that_of_a_model_with_only_that_change():
    body = "a = MatMul(x, w1) r = Tanh(a) b = MatMul(r, w2) s = Tanh(b) y = MatMul(s, w3)"
    changed = {name: (MATRICES[name] * factor) for name, factor in (("w1", 1.02), ("w2", 1.3), ("w3", 1.001))}
    found = measured(on_rows(body), on_rows(body, **changed), inputs=ROWS)
    (wanted,) = run(on_rows(body), ROWS)
    alone = [run(on_rows(body, **{name: values}), ROWS)[0] for name, values in changed.items()]
    expected = [abs(each - wanted).max() / abs(wanted).max() for each in alone]
    assert [region.own_error for region in found.regions] == pytest.approx(expected, rel=1e-3)
    assert [region.number for region in found.ranked] == [2, 1, 3]
    assert repr(found).index("region 2, at b") < repr(found).index("region 1, at a")


def test_the_layer_that_does_the_harm_is_blamed_and_not_the_first_or_the_last():
    found = measured(normviz.example("outlier"), normviz.example("outlier-int8"))
    assert [region.before[0] for region in found.ranked[:2]] == ["/layers.3/down/MatMul", "/layers.1/down/MatMul"]
    assert found.origin == found.ranked[0]


def test_two_changes_that_make_up_for_each_other_are_not_blamed_for_a_third():
    body = "a = MatMul(x, w1) r = Relu(a) b = MatMul(r, w2) s = Tanh(b) y = MatMul(s, w3)"
    rescaled = {"w1": MATRICES["w1"] * 4, "w2": MATRICES["w2"] / 4, "w3": MATRICES["w3"] * 1.01}
    found = measured(on_rows(body), on_rows(body, **rescaled), inputs=ROWS)
    assert found.origin.before == ["y"]
    assert "which other regions make up for" in repr(found)


@pytest.mark.parametrize(("op", "words"), [("local.Unknown", "local:Unknown"), ("Unknown", "No Op registered")])
def test_a_region_that_does_not_load_is_told_and_the_others_are_ranked(op, words):
    first = on_rows("a = Tanh(x) b = MatMul(a, w1) c = Neg(b) y = MatMul(c, w2)")
    second = on_rows(f"a = {op}(x) b = MatMul(a, w1) c = Neg(b) y = MatMul(c, w2)", w2=MATRICES["w2"] * 1.00001)
    review = normviz.load(first, changes=second)
    assert [match.nodes for match in review.recommend()] == [["y"]]
    assert f"does not load with it: {words}" in str(review.matches[0].recommendation)


def test_a_comparison_finds_the_worst_of_many_regions_without_taking_each_alone():
    body = "t0 = Neg(x) y = Neg(n39) " + " ".join(f"n{k} = Mul(t{k}, c{k}) t{k + 1} = Neg(n{k})" for k in range(40))
    first = on_rows(body, **{f"c{k}": 1 + k / 1e3 for k in range(40)})
    second = on_rows(body, **{f"c{k}": (1 + k / 1e3) * (1.5 if k == 22 else 1.000001) for k in range(40)})
    found = normviz.compare(first, second, speed=False)
    assert "(Mul: its input B went from 1.022 to 1.533, at 'n22')" in repr(found)
    assert 0 < len(found.divergence.ranking.own_errors) < 10


def with_weight(values):
    return on_rows("y = MatMul(x, w1)", w1=np.asarray(values, np.float32))


def changed_at(index, value):
    values = MATRICES["w1"].copy()
    values[index] = value
    return values


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (
            changed_at((3, 5), 9),
            "1 of 256 values differs, by up to 8.9 (7.6 of its largest magnitude). It was changed by more",
        ),
        (changed_at((3, 5), 9), "rounding, at [3, 5]."),
        (changed_at(np.s_[:, 2:4], 9), "32 of 256 values differ"),
        (changed_at(np.s_[:, 2:4], 9), "within [:, 2:4]."),
        (MATRICES["w1"].astype(np.float16), "They were only rounded."),
        (MATRICES["w1"].clip(-0.5, 0.5), "They were clamped"),
        (changed_at((0, 0), np.nan), "by up to ∞"),
    ],
)
def test_a_changed_weight_is_told_by_name_count_place_and_size(values, words):
    (region,) = normviz.diff(with_weight(MATRICES["w1"]), with_weight(values)).regions
    (sentence,) = region.details
    assert sentence.startswith("'w1': ")
    assert words in sentence
    assert region.weights[0].changed == (np.float32(values) != MATRICES["w1"]).sum()


def test_a_weight_that_float16_cannot_hold_is_told_as_clamped():
    first = with_weight(changed_at((1, 2), 1e6))
    second = in_float16(with_weight(changed_at((1, 2), 65504)))
    (change,) = normviz.diff(first, second).regions[0].weights
    assert (change.types, change.clamped, change.start, change.stop) == (("float32", "float16"), 1, (1, 2), (2, 3))


@pytest.mark.parametrize("tool", [quantize_dynamic, quantize_static])
def test_a_quantized_weight_is_compared_as_the_numbers_that_it_stands_for(tool):
    first = with_weight(MATRICES["w1"])
    second = made_by(tool, first, ROWS)
    (change,) = (each for region in normviz.diff(first, second).regions for each in region.weights)
    assert (change.name, change.rounded, change.clamped) == ("w1", change.changed, 0)
    assert 0 < change.max_abs_change < change.peak / 50
    (codes,) = (each for each in second.graph.initializer if len(each.dims) == 2)
    spoilt = numpy_helper.to_array(codes).copy()
    spoilt[7, 1] += 9
    codes.CopyFrom(numpy_helper.from_array(spoilt, codes.name))
    assert "Of those, 1 was changed by more than rounding, at [7, 1]" in repr(normviz.diff(first, second))


def test_a_removed_node_shows_what_its_reader_reads_now():
    first, second = on_rows("a = Neg(x) b = Abs(a) y = Tanh(b)"), on_rows("a = Neg(x) y = Tanh(a)")
    (region,) = normviz.diff(first, second).regions
    assert region.details == ["Tanh 'y' read Abs 'b', and now reads Neg 'a'."]


def test_no_error_and_an_infinite_one_have_places_of_their_own_in_the_plot():
    body = "a = {} n = Neg(a) b = Mul(n, c) m = Abs(b) y = Div(m, d)"
    first, second = (
        on_rows(body.format("Add(x, x)"), c=1.0, d=2.0),
        on_rows(body.format("Mul(x, t)"), t=2.0, c=1.01, d=0.0),
    )
    found = measured(first, second)
    assert [region.own_error for region in found.regions] == [0, pytest.approx(0.01, rel=1e-3), np.inf]
    plot = found._repr_html_().split('aria-label="Error of the outputs with each region alone')[1].split("</svg>")[0]
    assert ">0<" in plot
    assert ">∞<" in plot


def test_a_weight_that_can_be_overridden_and_a_map_of_other_types_change_the_interface():
    first = on_rows("y = MatMul(x, w1)")
    second = copied(first)
    second.graph.input.append(onnx.helper.make_tensor_value_info("w1", 1, [16, 16]))
    assert normviz.diff(first, second).interface == ["Weights that a caller can override: 'w1' now"]
    listed = [model(f"(seq({kind}[2]) x) => (seq({kind}[2]) y)", "y = Identity(x)") for kind in ("float", "double")]
    assert "sequence of float32 [2] became 'x' sequence of float64 [2]" in normviz.diff(*listed).interface[0]


@pytest.mark.parametrize(
    ("op", "default", "other"),
    [
        ("com.microsoft.QuickGelu", "alpha = 1.702", "alpha = 1.0"),
        ("ai.onnx.ml.Binarizer", "threshold = 0.0", "threshold = 1.0"),
    ],
)
def test_an_attribute_at_its_default_is_no_change_in_any_domain(op, default, other):
    plain, spelt, changed = (on_rows(f"y = {op}{each}(x)") for each in ("", f"<{default}>", f"<{other}>"))
    for each in (plain, spelt, changed):
        each.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    assert not normviz.diff(plain, spelt).changed
    assert normviz.diff(plain, changed).regions


def test_models_whose_inputs_and_outputs_were_renamed_are_measured():
    second = model("(float[B, 16] rows) => (float[B, 16] out)", "out = MatMul(rows, w)", w=MATRICES["w1"] * 1.1)
    found = measured(with_weight(MATRICES["w1"]), second, inputs=ROWS)
    assert found.origin.own_error == pytest.approx(0.1, rel=1e-3)
    assert len(found.interface) == 2
