"""Files as users have them open like clean ones, and weights stay on disk."""

import itertools
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import DATA, assert_same, folded, ops
from hypothesis import given
from hypothesis import strategies as st
from model_files import as_float_data, save_external, with_conv
from onnx import helper

import normviz
from normviz.files import wire
from normviz.files.weights import tensors

FOLDED = ["Conv", "GroupNormalization"]


def assert_folds(path):
    normviz.fold(path, "out.onnx", verify=True)
    result = onnx.load("out.onnx")
    assert ops(result) == FOLDED
    assert_same(with_conv(), result, 1e-3)


@pytest.mark.parametrize("name", ["MODEL.ONNX", "model.pb", "no extension", "模型 é/my model.onnx", "model.json"])
def test_any_name(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(with_conv().SerializeToString())
    assert_folds(name)


def test_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    onnx.save(with_conv(), "model.onnx")
    assert normviz.load("~/model.onnx").save("~/copy.onnx") == tmp_path / "copy.onnx"


def test_nothing_is_written_beside_the_source():
    Path("source").mkdir()
    save_external("source/model.onnx", location="weights")
    Path("source").chmod(0o555)
    assert_folds("source/model.onnx")
    assert sorted(path.name for path in Path("source").iterdir()) == ["model.onnx", "weights"]
    Path("source").chmod(0o755)


@pytest.mark.parametrize("form", ["textproto", "json", "onnxtxt"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_text_formats(form):
    onnx.save(with_conv(), "model.txt", form)
    assert_folds("model.txt")


@pytest.mark.parametrize(
    "options", [{"location": "all.bin"}, {"all_tensors_to_one_file": False}, {"convert_attribute": True}]
)
def test_external_weights_stay_external(options):
    assert_folds(save_external("model.onnx", **options))
    stored = {t.name: t for t in onnx.load("out.onnx", load_external_data=False).graph.initializer}
    assert stored["kernel"].external_data[0].value == "out.onnx.data"


@pytest.mark.parametrize("length", [None, "0", ""])
@pytest.mark.parametrize(
    ("dtype", "count", "size"),
    [("INT4", 7, 4), ("FLOAT4E2M1", 8, 4), ("FLOAT", 3, 12), ("BOOL", 5, 5), ("FLOAT", 0, 0)],
)
def test_external_data_without_a_length_is_as_long_as_its_tensor(dtype, count, size, length):
    model, content = with_conv(), bytes(range(1, 100))
    tensor = model.graph.initializer.add(name="t", dims=[count], data_location="EXTERNAL")
    tensor.data_type = getattr(onnx.TensorProto, dtype)
    for key, value in {"location": "weights", "offset": "8", "length": length}.items():
        if value is not None:
            tensor.external_data.add(key=key, value=value)
    Path("model.onnx").write_bytes(model.SerializeToString())
    Path("weights").write_bytes(content)
    review = normviz.fold("model.onnx", "out.onnx")
    assert Path("out.onnx.data").read_bytes() == content[8 : 8 + size]
    assert [t.raw_data for t in review.model().graph.initializer if t.name == "t"] == [content[8 : 8 + size]]


def test_the_links_of_a_hugging_face_cache():
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    save_external("blobs/model.onnx", location="model.onnx_data")
    for name, blob in (("model.onnx", "1f3a"), ("model.onnx_data", "9c0d")):
        Path("blobs", name).rename(Path("blobs", blob))
        Path("snapshot", name).symlink_to(Path("..", "blobs", blob))
    assert_folds("snapshot/model.onnx")


def as_constant_nodes(model):
    for tensor in model.graph.initializer:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    del model.graph.initializer[:]


def without_names(model):
    for node in model.graph.node:
        node.name = ""


@pytest.mark.parametrize("change", [as_float_data, as_constant_nodes, without_names, lambda m: m.graph.node.reverse()])
def test_however_the_graph_is_stored(change):
    model = with_conv()
    change(model)
    onnx.save(model, "model.onnx")
    normviz.fold("model.onnx", "out.onnx")
    assert [op for op in ops(onnx.load("out.onnx")) if op != "Constant"] == FOLDED
    assert_same(with_conv(), onnx.load("out.onnx"), 1e-3)


def test_without_any_shapes_the_convolution_still_tells_the_rank():
    model = with_conv()
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.ClearField("shape")
    assert ops(folded(model)) == FOLDED


def test_a_model_without_its_weights_can_be_explored_but_not_saved():
    save_external("model.onnx", location="weights.bin")
    model = onnx.load("model.onnx")
    onnx.save(model, "model.onnx", save_as_external_data=True, location="large.bin")
    Path("large.bin").unlink()
    review = normviz.load("model.onnx")
    assert "GroupNormalization" in review.matches[0].svg()
    assert review.compare(review.matches[0], providers="cpu", speed=False).passed
    with pytest.raises(normviz.NormvizError, match=r"'large\.bin' cannot be found"):
        review.save("out.onnx")
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("change", [without_names, as_float_data])
def test_large_weights_stay_on_disk_and_come_back_as_they_were(change):
    model = with_conv()
    change(model)
    onnx.save(model, "model.onnx")
    review = normviz.load("model.onnx")
    assert {
        t.name for t in review.snapshot().source.proto.graph.initializer if not t.raw_data and not t.float_data
    } == {"kernel"}
    assert review.model() == onnx.load(review.save("copy.onnx")) == model
    assert_folds("model.onnx")


@pytest.mark.parametrize(
    "path", [*map(normviz.example, ["vae", "llama"]), *DATA.glob("*.onnx")], ids=lambda path: path.stem
)
def test_without_a_fold_the_saved_model_equals_the_original(path):
    assert onnx.load(normviz.load(path).save("out.onnx")) == onnx.load(path)


def test_a_fold_keeps_all_names_and_metadata():
    original = onnx.load(DATA / "gn_metadata.onnx")
    result = folded(original)
    assert result.graph.node[-1] == original.graph.node[-1]
    for model in (original, result):
        for proto, fields in ((model, ["opset_import"]), (model.graph, ["node", "initializer"])):
            for field in fields:
                proto.ClearField(field)
    assert result == original


def test_a_deep_graph_meets_no_recursion_limit():
    model = with_conv()
    model.graph.input[0].name = "t0"
    names = [*(f"t{k}" for k in range(5000)), "x"]
    model.graph.node.extend(helper.make_node("Identity", [a], [b]) for a, b in itertools.pairwise(names))
    model.graph.node.reverse()
    assert ops(folded(model))[-2:] == FOLDED


some_tensors = st.builds(
    lambda size, doc, location: onnx.TensorProto(
        name="t", dims=[size], data_type=2, raw_data=np.random.default_rng(size).bytes(size), doc_string=doc, **location
    ),
    st.sampled_from([0, 1, 127, 128, 1023, 1024, 16384]),
    st.sampled_from([None, "normviz:inline", "é" * 700]),
    st.sampled_from([{}, {"data_location": 0}]),
) | st.builds(
    lambda kind, field, size: onnx.TensorProto(data_type=kind, dims=[size], **{field: range(size)}),
    st.sampled_from([onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE]),
    st.sampled_from(["float_data", "double_data", "int64_data"]),
    st.sampled_from([3, 255, 256, 2000]),
)


def graphs_of(values):
    nodes = st.builds(lambda value: helper.make_node("Op", [], ["y"], value=value), values)
    return st.builds(onnx.GraphProto, node=st.lists(nodes, max_size=3), initializer=st.lists(some_tensors, max_size=3))


some_graphs = st.recursive(
    graphs_of(some_tensors | st.lists(some_tensors, min_size=1, max_size=2) | st.floats(0, 1)),
    lambda inner: graphs_of(inner | st.lists(inner, min_size=1, max_size=2)),
    max_leaves=4,
)


@given(some_graphs, some_graphs)
def test_skimming_and_fleshing_out_agree_with_onnx(graph, body):
    model = onnx.ModelProto(graph=graph, functions=[onnx.FunctionProto(node=body.node)], ir_version=10)
    data = model.SerializeToString() + b"\xf8\x07\x2a"  # with a field that onnx does not know
    skeleton = wire.skim(data)
    assert all(len(tensor.raw_data) < wire.LARGE for tensor in tensors(skeleton))
    pieces = [
        p if isinstance(p, bytes) else data[wire.inline_span(p.tensor).offset :][: p.length]
        for p in wire.flesh_out(skeleton)
    ]
    assert (
        onnx.load_from_string(b"".join(pieces)).SerializeToString() == onnx.load_from_string(data).SerializeToString()
    )


def test_a_source_that_changed_on_disk_is_detected():
    onnx.save(with_conv(), "model.onnx")
    review = normviz.load("model.onnx")
    os.utime("model.onnx", ns=(0, 0))
    with pytest.raises(normviz.NormvizError, match="has changed on disk"):
        review.save("out.onnx")
