"""Decisions, undo, and what is stored and shown of them."""

import json
import re
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import onnx
import onnx_graphsurgeon as gs
import pytest
from graphs import DATA, folded, group_norm, ops

import normviz

FIRST, LAST = "decoder/mid_block/resnets.0/norm1", "decoder/conv_norm_out"


@pytest.fixture
def review():
    return normviz.load(normviz.example("vae"))


def decided(review):
    return {match.id: match.status for match in review.matches if match.status != "open"}


def test_each_call_is_one_step_for_undo(review):
    review.reject(LAST)
    review.accept_all()
    assert list(decided(review).values()) == ["accepted"] * 13 + ["rejected"]
    review.accept_all()  # changes nothing, so it is no step
    assert review.undo()
    assert decided(review) == {LAST: "rejected"}
    assert [review.undo(), review.undo()] == [True, False]
    assert review.model() == onnx.load(normviz.example("vae"))


def test_a_wrong_id_changes_nothing_and_suggests_the_right_one(review):
    with pytest.raises(normviz.NormvizError, match=f"Did you mean '{LAST}'"):
        review.accept(FIRST, "decoder/conv_norm")
    assert decided(review) == {}


def test_decisions_survive_a_change_of_target(review):
    match = review[FIRST]
    review.accept(match)
    review.target = "ort-cpu"
    assert match.status == review[FIRST].status == "accepted"
    assert "BatchNormalization" in ops(review.model())


@pytest.mark.parametrize("convert", [lambda m: m, onnx.ModelProto.SerializeToString, gs.import_onnx])
def test_every_kind_of_source(convert):
    original = group_norm()
    assert ops(folded(convert(original))) == ["GroupNormalization"]
    assert original == group_norm()


def test_the_first_format_of_decisions_file_still_opens():
    review = normviz.fold(normviz.example("vae"), "out.onnx", decisions=DATA / "decisions-v1.json")
    assert (decided(review), review.target) == ({FIRST: "accepted", LAST: "rejected"}, "ort-cpu")
    assert json.loads(review.save_decisions("again.json").read_text()) == json.loads(
        (DATA / "decisions-v1.json").read_text()
    ) | {"version": 3, "families": ["norms"]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_decisions_file_loads_after_an_editor_saved_it(review, encoding):
    text = json.dumps(json.loads((DATA / "decisions-v1.json").read_text()), indent="\t").replace("\n", "\r\n")
    Path("edited.json").write_bytes(text.encode(encoding))
    assert review.load_decisions("edited.json") == []
    assert decided(review) == {FIRST: "accepted", LAST: "rejected"}


def test_on_a_new_export_decisions_that_do_not_apply_are_reported_and_kept():
    model = onnx.load(normviz.example("vae"))
    for node in model.graph.node:
        node.name = node.name.replace("conv_norm_out", "final")
    review = normviz.load(model)
    assert review.load_decisions(DATA / "decisions-v1.json") == [
        f"'{LAST}' was rejected, but this model has no such GroupNormalization."
    ]
    assert decided(review) == {FIRST: "accepted"}
    assert LAST in review.save_decisions("again.json").read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 4', "Upgrade"),
        ("{", "", "not valid JSON"),
        ("rejected", "maybe", "Decision 2"),
        ('"accepted"', '"accepted", "form": 1', "Decision 1 .* has the form 1"),
        ("normviz-", "", "not a decisions file"),
    ],
)
def test_a_bad_decisions_file_changes_nothing(review, old, new, words):
    Path("bad.json").write_text((DATA / "decisions-v1.json").read_text().replace(old, new, 1))
    review.accept(LAST)
    with pytest.raises(normviz.NormvizError, match=words):
        review.load_decisions("bad.json")
    assert decided(review) == {LAST: "accepted"}


def test_the_code_repeats_the_decisions_whatever_the_names():
    model = group_norm()
    model.graph.node[2].name = "'); raise SystemExit #\n\"\\/norm"
    onnx.save(model, "it's.onnx")
    review = normviz.load("it's.onnx", target="ort-cpu", max_opset=20)
    review.accept_all()
    exec(review.code(), {})
    assert onnx.load("it's.folded.onnx") == review.model()


def test_names_stay_text_in_every_picture_and_page():
    review = normviz.load(DATA / "gn_metadata.onnx")
    (match,) = review.matches
    comparison = review.compare(match, providers="cpu", speed=False)
    assert match.nodes[0] in "".join(ET.fromstring(match.svg()).itertext())
    pages = [each._repr_html_() for each in (review, match, comparison)]
    for page in (*pages, match.svg(), review.report("report.html").read_text(encoding="utf-8")):
        assert "&lt;img src=x" in page
        assert "<img src=x" not in page


def test_the_picture_has_shapes_and_constants(review):
    text = " ".join("".join(element.itertext()) for element in ET.fromstring(review[FIRST].svg()).findall(".//{*}text"))
    shapes = "batch×16×latent_2×latent_3", "batch×4×(4·latent_2·latent_3)"
    for words in (*shapes, "[0, 4, -1]", "scale all ones ⟨4⟩", "γ ⟨16×1×1⟩", "num_groups 4"):
        assert words in text


def test_importing_and_folding_load_no_heavy_package():
    script = "import normviz, sys; normviz.fold(normviz.example(), 'out.onnx'); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "normviz.review.plan" in loaded
    assert not loaded & {"IPython", "ipywidgets", "jupyterlab", "netron", "onnxruntime"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads what the loader has mapped")
def test_drawing_needs_no_desktop_library():
    """A server's image has none of these. LD_DEBUG lists what each process loads, the layout program too."""
    script = "import normviz; print(normviz.load(normviz.example()).matches[0].svg())"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env={"LD_DEBUG": "files"}, check=True)
    loaded = set(re.findall(r"file=(?:\S*/)?(lib[^\s.]+)", done.stderr.decode()))
    assert b"GroupNormalization" in done.stdout
    assert "libc" in loaded
    assert not [name for name in loaded if re.match(r"lib(X|xcb|GL|glib|gobject|cairo|pango|fontconfig|gvc)", name)]
