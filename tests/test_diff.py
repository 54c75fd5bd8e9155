"""The diff of two models: what counts as a change, how it is told, and where the outputs part."""

import gc
import json
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from edits import EDITS, copied, disguised, edited
from graphs import QUICK, followed_by, group_norm, layer_norm, nested, residual_blocks, small, weight
from widget import text_of

import normviz
from normviz.cli import main

EXPORTS = ("vae", "unet", "bert", "llama", "groupnorm-keras", "lrn-even")


def example(name):
    return onnx.load(normviz.example(name))


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("seed", range(3))
def test_a_renamed_and_reordered_model_has_no_region(name, seed):
    found = normviz.diff(normviz.example(name), disguised(example(name), np.random.default_rng(seed)))
    assert (found.regions, found.interface, found.changed) == ([], [], False)


@pytest.mark.slow
@pytest.mark.parametrize("is_disguised", [False, True])
def test_one_random_edit_gives_one_region_which_holds_it(is_disguised):
    sorts = set()
    for name in ("bert", "llama", "vae"):
        original = example(name)
        for rng in map(np.random.default_rng, range(20)):
            changed, sort, node = edited(original, rng)
            # The side that has the edited node keeps its names.
            first = disguised(original, rng) if is_disguised and sort != "_removed" else original
            second = disguised(changed, rng) if is_disguised and sort == "_removed" else changed
            regions = normviz.diff(first, second).regions
            assert [node in region.before + region.after for region in regions] == [True], (name, sort, node, regions)
            assert len(regions[0].before) <= 1 >= len(regions[0].after)
            sorts.add(sort)
    assert sorts == {edit.__name__ for edit in EDITS}


@pytest.mark.parametrize(
    "proto",
    [
        *map(example, ("vae", "unet", "bert", "llama", "groupnorm-keras")),
        residual_blocks(3),
        followed_by(layer_norm(), "r = Max(n, low) y = Min(r, high)", low=-1.0, high=1.0),
    ],
    ids=lambda proto: proto.graph.name,
)
def test_a_model_against_its_folded_self_has_one_region_for_each_fold(proto):
    review = normviz.load(proto)
    review.accept_all()
    found = normviz.diff(proto, review.model())
    held = {node.name for node in proto.graph.node if node.op_type in ("Constant", "Identity")}
    chains = [set(match.nodes) - held for match in review if match.status == "accepted"]
    of_folds = [set(region.before) for region in found.regions if any(chain & set(region.before) for chain in chains)]
    assert len(of_folds) == len(chains) > 0
    assert all(region <= chain for region, chain in zip(of_folds, chains, strict=True))
    assert len(found.regions) == len(chains) or "opset" in found.interface[0]


def test_a_node_that_a_removed_branch_reads_goes_with_it():
    branches = "then_branch = g () => (float[N, 8] t) { t = Neg(a) }, else_branch = h () => (float[N, 8] u)"
    before = small(f"a = Abs(x) y = If(flag) <{branches} {{ u = Relu(a) }}>", flag=True)
    (region,) = normviz.diff(before, small("y = Tanh(x)")).regions
    assert (region.before, region.after) == (["a", "y"], ["y"])


@pytest.mark.parametrize(
    ("before", "after", "summary"),
    [
        ("y = Softmax(x)", "y = Softmax<axis = 0>(x)", "Softmax: axis (default) became 0"),
        ("y = Mul(x, two)", "y = Mul(x, three)", "Mul: its input B went from 2 to 3"),
        ("y = MatMul(x, w)", "y = MatMul(x, v)", "MatMul: its input B has other values"),
        ("y = Neg(x)", "a = Neg(x) y = Abs(a)", "Abs was added"),
        ("a = Neg(x) b = Abs(a) y = Tanh(b)", "a = Neg(x) y = Tanh(a)", "Abs was removed"),
        ("s = Sigmoid(x) y = Mul(x, s)", "y = HardSwish(x)", "Sigmoid, Mul became HardSwish"),
        (
            "a = Neg(x) b = Abs(a) y = Add(b, a)",
            "a = Neg(x) b = Abs(a) y = Add(b, x)",
            "Add: its input B is 'x', and was 'a'",
        ),
        ("y = Clip(x, two)", "y = Clip(x, two, three)", "Clip: its input max is new"),
        ("a = Neg(x) b = Neg(x) y = Add(a, b)", "a = Neg(x) y = Add(a, a)", "Neg was removed"),
        ("six = Mul(two, three) y = Div(x, six)", "y = Div(x, half_dozen)", "Mul was removed"),
        (
            "y = Neg(x) z = Abs(x)",
            "z = Neg(x) y = Abs(x)",
            "An output of the graph now comes from Abs 'y'",
        ),
    ],
)
def test_each_sort_of_change_is_one_region_told_in_words(before, after, summary):
    constants = {"two": 2.0, "three": 3.0, "half_dozen": 6.0, "w": weight(8, 8), "v": weight(8, 8) + 1}
    (region,) = normviz.diff(small(before, **constants), small(after, **constants)).regions
    assert region.summary == summary
    assert "After" in region.svg()


def test_what_only_spells_the_same_in_another_way_is_no_change():
    typed = small("y = Mul(x, w)")
    typed.graph.initializer.append(onnx.helper.make_tensor("w", 1, [8], weight(8).tolist()))
    assert not normviz.diff(typed, small("i = Identity(v) y = Mul(x, i)", v=weight(8))).changed
    assert not normviz.diff(small("y = Softmax(x)"), small("y = Softmax<axis = -1>(x)")).changed
    assert not normviz.diff(
        small("c = Constant<value_float = 2.0>() y = Mul(x, c)"), small("y = Mul(x, c)", c=2.0)
    ).changed


def test_defaults_that_the_definitions_give_in_prose_are_no_change():
    def conv(attributes="", perm=""):
        body = f"c = Conv{attributes}(x, w) y = Transpose{perm}(c)"
        return small(body, "(float[1, 2, 8] x) => (float[A, B, C] y)", w=weight(2, 2, 3))

    spelt = conv("<strides = [1], dilations = [1], pads = [0, 0], kernel_shape = [3]>", "<perm = [2, 1, 0]>")
    assert not normviz.diff(conv(), spelt).changed
    assert "pads" in normviz.diff(conv(), conv("<pads = [0, 1]>")).regions[0].summary
    assert "perm" in normviz.diff(conv(), conv(perm="<perm = [1, 2, 0]>")).regions[0].summary


def test_dynamic_axes_may_be_renamed_but_not_untied():
    def added(first, second):
        return small("y = Add(x, z)", f"(float[{first}, 8] x, float[{second}, 8] z) => (float[N, 8] y)")

    assert not normviz.diff(added("N", "N"), added("B", "B")).changed
    assert normviz.diff(added("N", "N"), added("N", "M")).interface == [
        "The input 'z' float32 [N, 8] became 'z' float32 [M, 8]"
    ]


def test_a_default_that_differs_between_opsets_is_a_change():
    (region,) = normviz.diff(small("y = Softmax<axis = 1>(x)", opset=11), small("y = Softmax(x)", opset=13)).regions
    assert region.summary == "Softmax: axis 1 became (default)"
    assert normviz.diff(small("y = Softmax(x)", opset=11), small("y = Softmax<axis = 1>(x)", opset=13)).regions == []


def test_two_random_ops_are_no_twins():
    before = small("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)")
    assert normviz.diff(before, small("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, a)")).regions
    assert not normviz.diff(before, disguised(before, np.random.default_rng(0))).changed


def test_changes_in_branches_and_functions_are_found_and_their_names_do_not_count():

    original = nested("Neg", "Exp")
    assert not normviz.diff(original, disguised(nested("Neg", "Exp", "Other"), np.random.default_rng(0))).changed
    found = normviz.diff(original, nested("Tanh", "Sqrt"))
    assert [region.summary for region in found.regions] == ["Exp became Sqrt", "Neg became Tanh"]
    found.measure()
    assert all(region.own_error > 0.1 for region in found.regions)


def test_changes_of_the_interface_and_the_opset_come_first():
    before = small("a = Neg(x) y = Sub(a, z)", "(float[N, 8] x, float[N, 8] z) => (float[N, 8] y)")
    after = small(
        "a = Neg(q) y = Sub(a, p)", "(float[B, 8] p, float[1, 8] q) => (float[B, 8] y, float[1, 8] a)", opset=18
    )
    found = normviz.diff(before, after)
    assert found.regions == []
    assert found.interface == [
        "The input 'x' float32 [N, 8] became 'q' float32 [1, 8]",
        "The input 'z' float32 [N, 8] became 'p' float32 [B, 8]",
        "The order of inputs x, z became p, q",
        "The output 'a' float32 [1, 8] is new",
        "The opset 17 became 18",
    ]
    assert found.changed


def test_every_weight_of_a_tuned_model_without_names_is_a_region_of_one_node():
    original = example("vae")
    tuned = copied(original)
    convs = {node.input[1] for node in tuned.graph.node if node.op_type == "Conv"}
    for tensor in (tensor for tensor in tuned.graph.initializer if tensor.name in convs):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) + 1, tensor.name))
    found = normviz.diff(original, disguised(tuned, np.random.default_rng(0)))
    assert list(found.groups) == [f"{len(convs)} times: Conv: its input W has other values"]
    assert {(len(region.before), len(region.after)) for region in found.regions} == {(1, 1)}


def test_repeats_are_grouped_against_what_the_runtime_makes_of_bert():
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "optimized.onnx"
    ort.InferenceSession(normviz.example("bert"), options)
    found = normviz.diff(normviz.example("bert"), "optimized.onnx")
    assert [group for group in found.groups if group.startswith("2 times:") and group.endswith("Gelu")]
    assert len(found.groups) <= 12


def test_a_fusion_that_loses_its_names_is_told_apart_by_its_weights():
    review = normviz.load(normviz.example("bert"))
    review.accept_all()
    found = normviz.diff(normviz.example("bert"), disguised(review.model(), np.random.default_rng(0)))
    assert [region.summary.count("LayerNormalization") for region in found.regions] == [1] * len(review.matches)


def test_weights_are_read_in_a_stream():
    large = np.zeros((8, 1 << 20), np.float32)
    signature = "(float[N, 8] x) => (float[N, M] y)"
    onnx.save(small("y = MatMul(x, w)", signature, w=large), "a.onnx")
    onnx.save(small("y = MatMul(x, w)", signature, w=large), "b.onnx", save_as_external_data=True, location="b.data")
    large[-1, -1] = 1
    onnx.save(small("y = MatMul(x, w)", signature, w=large), "c.onnx")
    tracemalloc.start()
    changed = [normviz.diff("a.onnx", other).changed for other in ("b.onnx", "c.onnx")]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert changed == [False, True]
    assert peak < large.nbytes / 8
    Path("b.data").unlink()
    with pytest.raises(normviz.NormvizError, match=r"'b.data' cannot be found"):
        normviz.diff("a.onnx", "b.onnx")


def test_measuring_names_the_region_that_does_the_harm():
    before, after = (
        small(f"a = {twice} b = {wave}(a) m = {mask} s = Add(a, m) c = {squash}(s) y = Neg(c)", zero=0.0, two=2.0)
        for twice, wave, mask, squash in (
            ("Add(x, x)", "Sin", "Mul(b, zero)", "Tanh"),
            ("Mul(x, two)", "Cos", "Sub(b, b)", "Erf"),
        )
    )
    found = normviz.diff(before, after)
    assert (found.origin, found.regions[0].error) == (None, None)
    assert found.measure().verdict == "different"
    assert [(region.before, region.own_error > 1e-2) for region in found.regions] == [
        (["a"], False),
        (["b", "m"], False),
        (["c"], True),
    ]
    assert found.origin.summary == "Tanh became Erf"
    assert "the most harm comes from region 3 of their diff (Tanh became Erf, at 'c')" in repr(
        normviz.compare(before, after, **QUICK)
    )


def test_a_bug_behind_a_mild_approximation_is_the_origin():
    body = "a = Mul(x, scale) b = Neg(a) y = {}(b)"
    found = normviz.diff(small(body.format("Tanh"), scale=1.0), small(body.format("Sin"), scale=1.0003))
    found.measure()
    assert found.regions[0].error > 1e-4
    assert found.origin.summary == "Tanh became Sin"


def test_a_change_that_cancels_is_not_the_origin():
    body = "a = Add(x, shift) b = Softmax(a) c = Mul(b, scale) y = Tanh(c)"
    found = normviz.diff(small(body, shift=2.0, scale=3.0), small(body, shift=50.0, scale=4.0))
    found.measure()
    assert found.regions[0].error > 1
    assert found.origin.before == ["c"]


def test_a_further_output_is_left_out_and_a_lost_one_leaves_the_diff(capsys):
    onnx.save(small("a = Neg(x) y = Relu(a)"), "a.onnx")
    onnx.save(small("a = Neg(x) y = Abs(a)", "(float[N, 8] x) => (float[N, 8] y, float[N, 8] a)"), "b.onnx")
    assert main(["diff", "a.onnx", "b.onnx", "--measure"]) == 1
    printed = capsys.readouterr().out
    assert "only the second model gives them: a." in printed
    assert "from region 1 of their diff (Relu became Abs, at 'y')" in printed
    assert main(["compare", "a.onnx", "b.onnx"]) == 2
    assert main(["diff", "b.onnx", "a.onnx", "--measure", "-o", "d.html"]) == 2
    printed = capsys.readouterr()
    assert "Abs became Relu" in printed.out
    assert "different outputs" in printed.err
    assert "Abs became Relu" in Path("d.html").read_text()


def test_names_that_an_exporter_has_renumbered_pair_nothing():
    def exported(kind, to, *casts):
        a, b, c, d = casts
        extra = f"{b} = Cast<to = {to}>(root)" if b != "root" else ""
        body = f"""n = Size(x) {a} = Cast<to = {to}>(n) root = Sqrt({a}) {extra} inverse = Reciprocal({b})
            {c} = Cast<to = {to}>(inverse) scaled = Mul(x, {c}) {d} = Cast<to = {to}>(scaled) y = Neg({d})"""
        return small(body, f"({kind}[N, 8] x) => ({kind}[N, 8] y)")

    found = normviz.diff(
        exported("float", 1, "c1", "root", "c2", "c3"), exported("float16", 10, "c1", "c2", "c3", "c4")
    )
    pairs = [(region.before, region.after) for region in found.regions]
    assert pairs == [(["c1", "c2"], ["c1", "c2", "c3"]), (["c3"], ["c4"])]


def test_models_that_agree_have_no_origin():
    review = normviz.load(group_norm())
    review.accept_all()
    found = normviz.diff(group_norm(), review.model())
    assert found.measure().passed
    assert found.origin is None
    assert 0 <= found.regions[0].error < 1e-5


def test_the_command_gives_text_json_a_page_and_its_status(capsys):
    hostile = small("y = Tanh(x)")
    hostile.graph.node[0].name = "<script>alert(1)</script>\x1b[2J"
    onnx.save(hostile, "a.onnx")
    onnx.save(small("y = Erf(x)"), "b.onnx")
    assert main(["diff", "a.onnx", "a.onnx"]) == 0
    assert "No change" in capsys.readouterr().out
    assert main(["diff", "a.onnx", "b.onnx", "-o", "page.html"]) == 1
    printed, page = capsys.readouterr().out, Path("page.html").read_text()
    assert "Tanh became Erf" in printed
    assert "\x1b" not in printed
    assert "Tanh became Erf" in text_of(page)
    assert "<svg" in page
    assert "<script" not in page
    assert main(["diff", "a.onnx", "b.onnx", "--json", "--measure"]) == 1
    data = json.loads(capsys.readouterr().out)
    assert (data["origin"], data["regions"][0]["after"], data["comparison"]["verdict"]) == (1, ["y"], "different")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-o", "b.onnx"], "name of a model"),
        (["--dim", "N=2"], "without --measure"),
        (["-o", "no/p.html"], "not exist"),
    ],
)
def test_bad_flags_are_told(capsys, flags, words):
    onnx.save(small("y = Erf(x)"), "b.onnx")
    assert main(["diff", "b.onnx", "b.onnx", *flags]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was_even_after_an_error(is_enabled, request):
    request.addfinalizer(gc.enable)
    if not is_enabled:
        gc.disable()
    with pytest.raises(normviz.NormvizError):
        normviz.diff(normviz.example("vae"), b"no model")
    assert gc.isenabled() == is_enabled
