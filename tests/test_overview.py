"""The facts of a whole model, and its outline."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from edits import disguised
from graphs import in_modules, layer_norm, model, named, residual_blocks, weight
from widget import text_of

import normviz
from normviz.cli import main
from normviz.graph.outline.blocks import MOST_NAMED
from normviz.graph.outline.part import links
from normviz.ui.map_data import map_data_of

IMAGE = "(float[N, 8, H, W] x) => (float[N, 8, H, W] y)"


def outline_of(source, **options):
    return map_data_of(normviz.load(source, **options).snapshot().plan).outline


def titles(part):
    return [child.title or child.nodes[0].op for child in part.children]


def test_an_overview_has_the_inputs_outputs_ops_and_weights():
    proto = model(
        "(float[N, 8] x, int64[2] to) => (float[A, B] y)", "a = MatMul(x, w) b = Neg(a) y = Neg(b)", w=weight(8, 5)
    )
    proto.producer_name = "hand"
    found = normviz.load(proto).overview()
    assert [vars(each) for each in (*found.inputs, *found.outputs)] == [
        {"name": "x", "type": "float32", "shape": ["N", 8]},
        {"name": "to", "type": "int64", "shape": [2]},
        {"name": "y", "type": "float32", "shape": ["N", 5]},
    ]
    assert list(found.ops.items()) == [("Neg", 2), ("MatMul", 1)]
    assert (found.parameters, found.weight_bytes, found.producer, found.opsets) == (40, 160, "hand", {"": 17})
    assert found.norms == []
    assert "Norms: none" in repr(found)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = LayerNormalization<axis = 1>(x, c)", [("LayerNormalization", "native")]),
        ("y = InstanceNormalization(x, v, v)", [("InstanceNormalization", "native")]),
        ("y = BatchNormalization(x, v, v, v, v)", [("BatchNormalization", "native")]),
        ("y = LRN<size = 3>(x)", [("LRN", "native")]),
        ("y = LpNormalization(x)", [("LpNormalization", "native")]),
        ("y = com.microsoft.GroupNorm<groups = 2, activation = 0>(x, v, v)", [("GroupNorm", "vendor")]),
        ("y = com.microsoft.EmbedLayerNormalization(x)", [("EmbedLayerNormalization", "vendor")]),
        ("y = SimplifiedLayerNormalization(x, v)", [("SimplifiedLayerNormalization", "vendor")]),
        ("a = Mul(x, c) y = Add(c, a)", [("BatchNormalization", "frozen")]),
        ("r = Sqrt(c) s = Div(c, r) a = Mul(x, s) y = Add(a, c)", [("BatchNormalization", "frozen")]),
        ("n = InstanceNormalization(x, v, v) a = Mul(n, c) y = Add(a, c)", [("InstanceNormalization", "native")]),
        ("n = LpNormalization(x) a = Mul(n, c) y = Add(a, c)", [("LpNormalization", "native")]),
        ("a = Mul(x, one) y = Add(a, one)", []),
        ("a = Mul(x, c) y = Add(a, x)", []),
        ("r = RandomNormalLike(x) y = Add(x, r)", []),
        (
            "n = ReduceL2<axes = [1, 2, 3]>(k) u = Div(k, n) w = Mul(u, one) y = Conv(x, w)",
            [("WeightNorm", "weight")],
        ),
        (
            "n = ReduceL2<axes = [1, 2, 3]>(k) u = Div(one, n) w = Mul(k, u) y = Conv(x, w)",
            [("WeightNorm", "weight")],
        ),
        ("n = ReduceL2<axes = [0, 1, 2]>(k) u = Div(g, n) w = Mul(k, u) y = Conv(x, w)", [("WeightNorm", "weight")]),
    ],
)
def test_every_norm_is_counted_once(body, expected):
    weights = {"c": weight(8, 1, 1), "v": weight(8), "k": weight(8, 8, 1, 1), "g": weight(1, 1, 1, 1), "one": 1.5}
    norms = normviz.load(model(IMAGE, body, **weights)).overview().norms
    assert [(norm.kind, norm.sort) for norm in norms] == expected


def test_chains_and_look_alikes_name_their_matches():
    for name, sort in (("vae", "chain"), ("lrn-even", "look-alike")):
        review = normviz.load(normviz.example(name))
        assert [(norm.match, norm.sort) for norm in review.overview().norms] == [(match.id, sort) for match in review]
    (norm,) = normviz.load(layer_norm(two=4.0)).overview().norms
    assert norm.sort == "look-alike"


def test_scan_and_the_report_give_the_overview_in_short(capsys):
    onnx.save(model(IMAGE, "y = com.microsoft.GroupNorm<groups = 2, activation = 0>(x, v, v)", v=weight(8)), "m.onnx")
    assert main(["scan", "m.onnx"]) == 0
    printed = capsys.readouterr().out
    assert "Norms: 1 GroupNorm, a vendor's op" in printed
    assert "Inputs: x float32 N×8×H×W" in printed
    main(["scan", "m.onnx", "--json"])
    assert json.loads(capsys.readouterr().out)["overview"]["norms"][0]["sort"] == "vendor"
    assert main(["report", "m.onnx", "-o", "r.html", "--no-measure"]) == 0
    assert "GroupNorm, a vendor&#39;s op 1" in text_of(Path("r.html").read_text())


@pytest.mark.parametrize("name", ["vae", "unet", "bert", "llama", "groupnorm-keras", "lrn-even"])
@pytest.mark.parametrize("is_disguised", [False, True])
def test_an_outline_holds_each_node_and_each_match_once_and_no_row_is_long(name, is_disguised):
    proto = onnx.load(normviz.example(name))
    review = normviz.load(disguised(proto, np.random.default_rng(0)) if is_disguised else proto)
    outline = map_data_of(review.snapshot().plan).outline
    assert sorted(map(id, outline.root.nodes)) == sorted(map(id, outline.main.walk()))
    assert sorted(part.match for part in outline.parts if part.match) == sorted(match.id for match in review)
    assert max(len(part.children) for part in outline.parts) <= MOST_NAMED + 1  # with the sizes


def test_modules_come_in_the_order_of_the_data():
    outline = outline_of(normviz.example("vae"))
    (decoder,) = outline.trunk
    assert titles(outline.root) == ["post_quant_conv", "decoder"]
    assert titles(decoder)[:4] == ["conv_in", "mid_block", "up_blocks.0", "up_blocks.1"]


def test_position_embeddings_are_drawn_as_data_although_only_sizes_decide_them():
    outline = outline_of(normviz.example("bert"))
    hidden = {node.name for node in outline.hidden if "embeddings" in node.name and node.op == "Gather"}
    assert hidden
    assert not any("_embeddings/" in name for name in hidden)


def test_a_module_that_is_called_twice_is_two_and_a_node_without_a_path_joins_its_neighbours():
    proto = model(IMAGE, "a = Relu(x) b = Neg(a) c = Abs(b) d = Sin(c) y = Relu(d)")
    outline = outline_of(named(proto, a="/act/Relu", b="/mid/Neg", d="/mid/Sin", y="/act/Relu_1"))
    assert titles(outline.root) == ["act", "mid", "act"]
    assert titles(outline.root.children[1]) == ["Neg", "Abs", "Sin"]


def test_without_names_each_repeat_of_a_layer_is_a_block():
    layer = "a{k} = MatMul(y{j}, w) b{k} = Relu(a{k}) c{k} = MatMul(b{k}, w) "
    layer += "d{k} = Tanh(c{k}) e{k} = Neg(d{k}) y{k} = Add(e{k}, y{j})"
    body = " ".join(layer.format(k=k + 1, j=k) for k in range(9))
    proto = disguised(model("(float[N, 8] y0) => (float[N, 8] y9)", body, w=weight(8, 8)), np.random.default_rng(0))
    blocks = [[node.op for node in part.nodes if node.op != "Constant"] for part in outline_of(proto).root.children]
    assert blocks == [["MatMul", "Relu", "MatMul", "Tanh", "Neg", "Add"]] * 9


def test_like_layers_are_one_part_that_stays_closed_and_a_wrapper_is_passed_through():
    outline = outline_of(in_modules("net/stem", *(f"net/encoder/layer.{k}" for k in range(12)), "net/head"))
    assert titles(outline.root) == ["stem", "encoder / layer.0 … layer.11", "head"]
    layers = outline.root.children[1]
    assert (layers.sort, layers.copies, outline.trunk) == ("repeat", 12, [])
    assert layers.children[3].path == "net / encoder / layer.3"


def test_layers_with_other_weights_are_not_alike():
    outline = outline_of(in_modules(*(f"stage.{k}" for k in range(10)), widths=[8, 8, 8, 8, 8, 6, 5, 4, 3, 2]))
    assert titles(outline.root) == ["stage.0", "stage.1 … stage.4", *(f"stage.{k}" for k in range(5, 10))]


def test_many_modules_in_a_row_are_gathered_into_ranges():
    outline = outline_of(in_modules(*(f"{'ab'[k % 2]}.{k // 2}" for k in range(60))))
    assert titles(outline.root)[:2] == ["a.0 … b.5", "a.6 … b.11"]


def test_named_modules_are_never_hidden_in_a_group():
    outline = outline_of(in_modules("encoder", *[""] * 20, "flow", *[""] * 15, "decoder"))
    assert titles(outline.root) == ["encoder", "other nodes", "flow", "other nodes", "decoder"]


def test_a_module_comes_before_those_that_read_it_although_its_last_result_is_read_after_them():
    body = "h = Relu(x) mean = Neg(h) d = Sin(h) lengths = Abs(d) z = Mul(lengths, mean) y = Cos(z)"
    names = {"h": "/enc/a", "mean": "/enc/b", "d": "/dp/a", "lengths": "/dp/b", "y": "/dec/a"}
    assert titles(outline_of(named(model(IMAGE, body), **names)).root) == ["enc", "dp", "Mul", "dec"]


def test_modules_that_do_not_read_each_other_come_in_the_order_of_the_source():
    body = "t = Sin(x) h = Relu(x) a = Neg(h) y = Add(a, t)"
    names = {"t": "/time/Sin", "h": "/conv_in/Relu", "a": "/down/Neg", "y": "/down/Add"}
    assert titles(outline_of(named(model(IMAGE, body), **names)).root) == ["time", "conv_in", "down"]


@pytest.mark.parametrize("seed", range(30))
def test_no_edge_between_modules_runs_backwards(seed):
    random = np.random.default_rng(seed)
    body = " ".join(f"t{k} = Add(t{random.integers(k)}, t{random.integers(k)})" for k in range(1, 30))
    names = {f"t{k}": f"/{random.choice(list('abcde'))}/Add{k}" for k in range(1, 30)}
    outline = outline_of(named(model("(float[4] t0) => (float[4] t29)", body), **names))
    assert all(source < reader for source, reader, _ in links(outline.root.children, ()) if source is not None)


def test_the_exporters_bookkeeping_is_no_module():
    proto = model(IMAGE, "s = Shape(x) a = Relu(x) b = Neg(a) y = Reshape(b, s)")
    scopes = [["_empty_nn_module_stack_from_metadata_hook"], *(["", "model", f"model.{each}"] for each in "abb")]
    for node, scope in zip(proto.graph.node, scopes, strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr([*scope, "op"]))
    assert titles(outline_of(proto).root) == ["a", "b"]


def test_branches_and_functions_open_like_modules():
    branches = "then_branch = g () => (float[4] t) { s = Neg(a) t = Abs(s) }, else_branch = h () => (float[4] u)"
    function = '<domain: "local", opset_import: ["": 17]> Act (p) => (q) { r = Abs(p) q = Exp(r) }'
    body = f"a = local.Act(x) y = If(flag) <{branches} {{ u = Relu(a) }}>"
    root = outline_of(model("(float[4] x, bool flag) => (float[4] y)", body, functions=function)).root
    assert [titles(part) for part in (root, *root.children)] == [
        ["Act", "If"],
        ["Abs", "Exp"],
        ["then_branch", "else_branch"],
    ]


def test_a_match_of_a_rule_that_lies_within_a_chain_leaves_the_chain_its_card():
    rule = normviz.Rule("affine", "p = Mul(x, g)  y = Add(p, b)", "p = Mul(g, x)  y = Add(b, p)")
    assert [part.match for part in outline_of(residual_blocks(1), rules=[rule]).parts if part.match] == ["deviation1"]
