"""The nodes beside a fold mean the same after the opset has risen."""

import numpy as np
import onnx
import pytest
from graphs import (
    GROUP_NORM,
    RUNTIME_VERSION,
    assert_same,
    folded,
    group_norm,
    layer_norm,
    model,
    ops,
    random_feeds,
    rms_norm,
    run,
    weight,
)

import normviz
from normviz.graph.passes.raising.adapters import ADAPTERS

SCALES = {"up": [1.0, 1, 1.5, 2.5], "down": [1.0, 1, 0.6, 0.75], "mixed": [1.0, 1, 2, 0.6]}
CONSTANTS = SCALES | {"none": np.zeros(0, np.float32), "sizes": [2, 8, 7, 9], "w": weight(8)}
CONSTANTS |= {"kernel": weight(8, 2, 3, 3)}
CONSTANTS |= {"boxes": [[0.3, 0.2, 3.1, 4.0]], "batch": [1], "places": np.zeros((1, 8, 5, 6), np.int64)}


def beside_a_fold(opset, text, rank=4, kind="float", dtype=np.float32, **options):
    """`text` computes z from x, beside a GroupNorm."""
    used = {name: value for name, value in CONSTANTS.items() if f" {name}" in text}
    edits = ("split = Constant<value_ints = [0, 4, -1]>()", text), *options.pop("edits", ())
    outputs = f", {options.pop('result', kind)}[{', '.join('?' * rank)}] z"
    settings = {"shape": "2, 8, 5, 6", "opset": opset, "kind": kind, "dtype": dtype, "split": [0, 4, -1]}
    return group_norm(*edits, outputs=outputs, **settings, **used, **options)


NEIGHBOURS = [
    (7, "z = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)", {}),
    (7, "z = BatchNormalization<spatial = 1>(x, w, w, w, w)", {}),
    (7, "z, mask = Dropout<ratio = 0.3>(x)", {}),
    (9, 'z = Upsample<mode = "linear">(x, up)', {}),
    (9, "z = Slice<starts = [1, 0], ends = [4, -1], axes = [2, 3]>(x)", {}),
    (9, "z = Slice<starts = [1], ends = [2]>(x)", {}),
    (9, "z, where = TopK<k = 3>(x)", {}),
    (9, "z = Clip<min = -0.5>(x)", {}),
    (9, "z = Clip<max = 0.5>(x)", {"kind": "float16", "dtype": np.float16}),
    (9, "z = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 0.5>(x)", {}),
    (9, 'z = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], mode = "reflect">(x)', {}),
    (9, "row = Slice<starts = [1], ends = [2]>(x) z = Scatter(x, places, row)", {}),
    *(
        (10, f'z = Resize<mode = "{mode}">(x, {scales})', {})
        for mode in ("nearest", "linear")
        for scales in ("up", "down")
    ),
    (10, 'z = Resize<mode = "linear">(x, mixed)', {}),
    (10, "z = RoiAlign<output_height = 2, output_width = 3>(x, boxes, batch)", {}),
    (10, "z = AveragePool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1, pads = [0, 1, 0, 1]>(x)", {}),
    (10, "z, mask = Dropout(x)", {}),
    (9, "most = ArgMax<axis = 1, keepdims = 0>(x) z = OneHot(most, depth, values)", {"depth": 8, "values": [0.0, 1]}),
    (10, "z = ConvTranspose<strides = [2, 2], pads = [0, 1, 1, 0]>(x, kernel)", {}),
    (10, 'z = ConvTranspose<auto_pad = "SAME_UPPER">(x, kernel)', {}),
    (10, "z = ConvTranspose<strides = [2, 2], output_shape = [9, 11]>(x, kernel)", {}),
    (12, "z = LayerNormalization<axis = -1>(x, six, six)", {"six": weight(6)}),
    (11, "z = Resize(x, none, none, sizes)", {}),
    (11, "z = Resize(x, none, up)", {}),
    *(
        (11, f"z = {op}{axis}(x)", {})
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis = 3>", "<axis = -2>")
    ),
    (11, "z, rest = Split<axis = 1, split = [3, 5]>(x)", {}),
    (11, "z, rest = Split<axis = 1>(x)", {}),
    (11, "wide = Unsqueeze<axes = [0, -1]>(x) z = Squeeze<axes = [0]>(wide)", {"rank": 5}),
    (11, "z = ReduceSum<axes = [1], keepdims = 0>(x)", {"rank": 3}),
    *(
        (13, f"z = Reduce{op}<axes = [1, 3]>(x)", {})
        for op in ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
    ),
    (13, "z = ReduceMax(x)", {}),
    (
        16,
        'grid = Slice(x, zero, two, last) z = GridSample<mode = "bicubic">(x, grid)',
        {"zero": [0], "two": [2], "last": [3]},
    ),
    (17, "real = Slice(x, zero, one, last) z = DFT(real)", {"zero": [0], "one": [1], "last": [3]}),
]


@pytest.mark.parametrize(("opset", "text", "options"), NEIGHBOURS, ids=[f"{n[0]}: {n[1]}" for n in NEIGHBOURS])
def test_a_neighbour_keeps_its_meaning(opset, text, options):
    original = beside_a_fold(opset, text, **options)
    result = folded(original)
    assert (result.opset_import[0].version, result.ir_version) == (21, 10)
    assert "z" in [node.name for node in result.graph.node]
    assert_same(original, result, 6e-3 if "kind" in options else 1e-4, sizes=[1])


@pytest.mark.parametrize(
    ("opset", "text", "words"),
    [
        (7, "z = BatchNormalization<spatial = 0>(x, w, w, w, w)", "spatial=0"),
        (7, "kept, z = Dropout(x)", "mask"),
        (11, "kept, z = Dropout(x)", "mask"),
        (10, "ids = Cast<to = 7>(x) z = OneHot(ids, batch, w)", "may be negative"),
        (10, 'z = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, kernel)', "padding"),
        (10, "z = ConvTranspose<strides = [2, 2], output_shape = [10, 12]>(x, kernel)", "padding"),
        (12, "half = Cast<to = 10>(x) z = LayerNormalization<axis = 1>(x, half)", "must have one type"),
        (12, "z = LayerNormalization<axis = 1>(x, x, x, x)", "LayerNormalization of opset 21 does not allow it"),
        (8, "z = ImageScaler<scale = 2.0>(x)", "does not define it"),
        (10, "z = Resize(x, mixed)", "rounding"),
        (11, 'z = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, none, up)', "tf_half_pixel"),
    ],
)
def test_the_match_says_beforehand_what_cannot_be_converted(opset, text, words):
    (match,) = normviz.load(beside_a_fold(opset, text)).matches
    assert match.code == "opset-conversion"
    assert words in match.reason


def test_every_version_that_drops_or_demands_an_attribute_has_an_adapter():
    schemas = sorted(
        (s for s in onnx.defs.get_all_schemas_with_history() if not s.domain), key=lambda s: s.since_version
    )
    latest, missing = {}, []
    for new in schemas:
        old, latest[new.name] = latest.get(new.name), new
        if old and 7 < new.since_version <= 23:
            demands = any(a.required and name not in old.attributes for name, a in new.attributes.items())
            changes = demands or old.attributes.keys() - new.attributes.keys() or new.min_input > old.min_input
            missing += [(new.name, new.since_version)] * bool(changes and (new.name, new.since_version) not in ADAPTERS)
    assert missing == []


def test_the_opset_rises_only_as_far_as_the_accepted_folds_need():
    review = normviz.load(normviz.example("unet"))
    versions = [review.model().opset_import[0].version]
    for kind in ("LayerNormalization", "GroupNormalization"):
        review.accept(next(match for match in review.matches if match.kind == kind))
        versions.append(review.model().opset_import[0].version)
    assert versions == [14, 17, 21]
    with pytest.warns(UserWarning, match="'portable' lowers it"):
        assert folded(layer_norm(), max_opset=11).opset_import[0].version == 17


def test_group_norm_18_gets_a_scale_per_channel():
    signature, weights = "(float[2, 8, 5, 6] x) => (float[2, 8, 5, 6] y)", {"ones": weight(4), "zeros": -weight(4)}
    chain = GROUP_NORM.replace("(x", "(old")
    old = model(
        signature,
        f"old = GroupNormalization<num_groups = 4>(x, ones, zeros) {chain}",
        18,
        gamma=2.0,
        beta=1.0,
        **weights,
    )
    first = "s = Constant<value_ints = [0, 4, -1]>() r = Reshape(x, s) n = InstanceNormalization(r, ones, zeros)"
    twin = model(signature, f"{first} b = Shape(x) old = Reshape(n, b) {chain}", 18, gamma=2.0, beta=1.0, **weights)
    assert ops(folded(old)) == ["GroupNormalization"] * 2
    assert_same(twin, folded(old))


def test_functions_and_branches_are_converted_too():
    functions = """
        <domain: "local", opset_import: ["": 17]>
        Mean <along> (a) => (b) { b = ReduceMean<axes: ints = @along>(a) }
        <domain: "local", opset_import: ["": 17]>
        Unused (a) => (b) { b = ReduceMax<axes = [1]>(a) }"""
    branch = "{0} () => (float[?, ?, ?, ?] {0}{0}) {{ m = ReduceMin<axes = [{1}]>(x) {0}{0} = Add(m, both) }}"
    text = f"""u = local.Mean<along = [1]>(x) v = local.Mean<along = [2]>(x) both = Add(u, v)
        z = If<then_branch = {branch.format("p", 2)}, else_branch = {branch.format("q", 3)}>(flag)"""
    original = beside_a_fold(17, text, inputs=", bool flag", functions=functions)
    result = folded(original)
    assert {f.name: f.opset_import[0].version for f in result.functions} == {"Mean": 21, "Mean_2": 21, "Unused": 21}
    assert_same(original, result)


def test_what_a_call_leaves_out_stays_out():
    functions = """<domain: "local", opset_import: ["": 17]>
        Half <along> (a, sizes) => (b) { first, second = Split(a, sizes) b = ReduceMean<axes: ints = @along>(first) }"""
    original = beside_a_fold(17, "z = local.Half(x)", functions=functions)
    assert_same(original, folded(original))


def test_a_float64_op_that_the_runtime_would_lose_stops_the_fold():
    original = beside_a_fold(17, "wide = Cast<to = 11>(x) z = LeakyRelu(wide)", result="double")
    assert normviz.load(original).matches[0].code == "runtime"


def test_float16_is_still_quantized_by_a_division_in_float32():
    text = "q = QuantizeLinear(x, step, zero) y = Mul(core, gamma)"
    constants = {"step": 0.00731, "zero": np.int8(0), "last": [-1], "dtype": np.float16}
    edits = ("y = Mul(core, gamma)", text), ("<axes = [-1]>(squares)", "(squares, last)")
    original = rms_norm(*edits, shape="999, 8", opset=21, ir=10, kind="float16", outputs=", int8[?, ?] q", **constants)
    result, feeds = folded(original), random_feeds(original, 1)
    assert [a.i for node in result.graph.node for a in node.attribute if a.name == "precision"] == [1]
    if RUNTIME_VERSION >= (1, 24):  # 1.23 has no kernel that fits QuantizeLinear-23
        np.testing.assert_array_equal(run(result, feeds)[1], run(original, feeds)[1])


def with_training(original, reads, updates):
    step = onnx.parser.parse_graph(f"step () => (float[8] new) {{ new = ReduceMean<axes = [0, 1]>({reads}) }}")
    original.training_info.add(algorithm=step).update_binding.add(key=updates, value="new")
    return original


def test_a_model_with_training_graphs_keeps_its_opset():
    (match,) = normviz.load(with_training(layer_norm(opset=13), "y", "beta"))
    assert match.code == "opset-conversion"
    assert "training_info" in match.reason


def test_what_a_training_graph_reads_or_updates_stays():
    twice = "y = Add(scaled, beta)", "z = Mul(scaled, two) y = Add(z, beta)"
    result = folded(with_training(layer_norm(twice), "z", "gamma"))
    assert [(node.op_type, node.output[0]) for node in result.graph.node][1:] == [
        ("LayerNormalization", "z"),
        ("Add", "y"),
    ]
    assert result.graph.node[0].input[0] == "gamma"


def test_a_function_that_a_training_graph_may_call_keeps_its_body():
    functions = '<domain: "local", opset_import: ["": 17]> F (a, l, h) => (b) { c = Max(a, l) b = Min(c, h) }'
    original = model(
        "(float[8] x) => (float[8] y)", "y = local.F(x, l, h)", functions=functions, l=0.0, h=6.0, w=weight(8)
    )
    result = folded(with_training(original, "y", "w"))
    assert (result.functions[0], ops(result)) == (original.functions[0], ["F_2"])


def test_a_function_whose_only_call_goes_with_the_chain_is_not_left_at_the_old_opset():
    functions = '<domain: "local", opset_import: ["": 17]> F (a) => (b) { b = Shape(a) }'
    original = group_norm(("Shape(x)", "local.F(x)"), functions=functions)
    assert ops(folded(original)) == ["GroupNormalization"]
    assert_same(original, folded(original))


def test_an_initializer_that_an_annotation_names_stays():
    original = layer_norm(opset=13)
    annotation = original.graph.quantization_annotation.add(tensor_name="y")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="eps")
    result = folded(original)
    assert {tensor.name for tensor in result.graph.initializer} == {"gamma", "beta", "eps"}
    assert list(result.graph.quantization_annotation) == [annotation]


def test_weights_of_ir_version_3_do_not_become_overridable():
    original = beside_a_fold(8, "z = Relu(x)", ir=3)
    for tensor in original.graph.initializer:
        original.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    result = folded(original)
    assert ([value.name for value in result.graph.input], ops(result)) == (["x"], ["Relu", "GroupNormalization"])
    assert_same(original, result)
