"""Opening models in the inspector, and its decisions files: nothing is lost or mixed up."""

import threading
from pathlib import Path

import onnx
import pytest
from graphs import group_norm, residual_blocks
from widget import Browser, stored

import normviz
from normviz.review import preview
from normviz.ui import document

pytestmark = pytest.mark.any_stack

VAE = normviz.example("vae")
IDS = [match.id for match in normviz.load(VAE)]


def upload(browser, *files):
    folder = browser.ask("upload_folder", names=(names := [file.name for file in files]))
    for file in files:
        browser.ask("upload", folder=folder, name=file.name, buffers=[file.read_bytes()])
    browser.ask("open_upload", folder=folder, names=names)
    return Path(browser["header"]["path"])


def test_an_upload_neither_overwrites_another_nor_takes_its_weights():
    for folder in ("a", "b"):
        Path(folder).mkdir()
        onnx.save(onnx.load(VAE), f"{folder}/model.onnx", save_as_external_data=True, location="model.data")
    browser = Browser(families="norms")
    first = upload(browser, Path("a/model.onnx"), Path("a/model.data"))
    second = upload(browser, Path("b/model.onnx"))
    assert first != second
    assert first.read_bytes() == Path("a/model.onnx").read_bytes()
    assert "'model.data' is missing" in browser["notice"]["text"]
    browser.ask("save", what="model", path="out.onnx", is_confirmed=False)
    browser.finish_tasks()
    assert not Path("out.onnx").exists()


def test_a_second_model_leaves_the_first_its_decisions_and_its_file():
    browser = Browser(VAE, families="norms", target="ort-cpu", shapes={"latent": [1, 4, 8, 8]}, decisions="mine.json")
    first = browser.inspector.review
    browser.ask("decide", status="accepted")
    browser.ask("open", path=f' "{normviz.example("bert")}" ')
    browser.ask("decide", status="rejected")
    assert (browser["header"]["name"], browser["header"]["target"]) == ("bert.onnx", "ort-cpu")
    first.reject(IDS[1])
    assert stored() == {IDS[0]: "accepted", IDS[1]: "rejected"}
    assert [each["name"] for each in browser.ask("models")["opened"]] == ["vae.onnx", "bert.onnx"]
    browser.ask("return_to", number=0)
    assert (browser.inspector.review, browser["statuses"][:3]) == (first, "aro")


def test_each_further_model_gets_a_decisions_file_of_its_own_that_is_found_again():
    for folder in ("a", "b"):
        Path(folder).mkdir()
        Path(folder, "model.onnx").write_bytes(VAE.read_bytes())
    browser = Browser(VAE, families="norms", decisions="mine.json")
    for path, status in (("a/model.onnx", "accepted"), ("b/model.onnx", "rejected")):
        browser.ask("open", path=path)
        assert "are saved in model-" in browser["notice"]["text"]
        browser.ask("decide", status=status)
    browser.ask("retarget", target="ort-cpu")
    browser.ask("open", path=str(VAE))
    browser.inspector.review.reject(IDS[1])
    assert stored() == {IDS[1]: "rejected"}

    restarted = Browser(VAE, families="norms", decisions="mine.json")
    for path, expected in (("b/model.onnx", ("ro", "ort-cpu")), ("a/model.onnx", ("ao", "standard"))):
        restarted.ask("open", path=path)
        assert (restarted["statuses"][:2], restarted["header"]["target"]) == expected


@pytest.mark.parametrize(("what", "name"), [("model", "out.json"), ("decisions", "a.ipynb"), ("report", "out.ONNX")])
def test_nothing_is_saved_under_the_ending_of_something_else(what, name):
    assert (
        "cannot hold the"
        in Browser(VAE, families="norms").reply("save", what=what, path=name, is_confirmed=True)["error"]
    )
    assert not Path(name).exists()


def test_the_opener_names_its_folder_and_the_models_where_the_lab_was_started(monkeypatch):
    Path("mine.onnx").touch()
    Path("normviz-notebooks").mkdir()
    monkeypatch.chdir("normviz-notebooks")
    models = Browser().ask("models")
    assert (models["folder"], models["nearby"]) == (str(Path.cwd()), [str(Path("../mine.onnx"))])


@pytest.mark.parametrize("decisions", [None, "mine.json"])
def test_a_model_that_is_opened_again_is_the_one_that_was_open(decisions):
    Path("m.onnx").write_bytes(VAE.read_bytes())
    Path("link.onnx").symlink_to("m.onnx")
    browser = Browser("m.onnx", families="norms", decisions=decisions)
    review = browser.inspector.review
    browser.decide(IDS[1], "rejected")
    for path in ("./m.onnx", str(normviz.example("bert")), "link.onnx"):
        browser.ask("open", path=path)
    assert (browser.inspector.review, browser["statuses"][:2]) == (review, "or")
    assert len(browser.ask("models")["opened"]) == 2


@pytest.mark.parametrize("decisions", [None, "mine.json"])
def test_a_model_that_was_exported_again_is_read_again_with_its_decisions(decisions):
    onnx.save(residual_blocks(2), "m.onnx")
    browser = Browser("m.onnx", families="norms", target="ort-cpu", decisions=decisions)
    browser.ask("decide", status="rejected")
    onnx.save(residual_blocks(3), "m.onnx")
    browser.ask("open", path="m.onnx")
    assert (browser["statuses"], browser["header"]["target"]) == ("roo", "ort-cpu")
    assert "has changed on disk" in browser["notice"]["text"]
    assert len(browser.ask("models")["opened"]) == 1


def test_the_same_upload_brings_its_decisions_back_and_may_bring_its_weights():
    onnx.save(onnx.load(VAE), "model.onnx", save_as_external_data=True, location="model.data")
    browser = Browser(normviz.example("bert"), families="norms", decisions="mine.json")
    first = upload(browser, Path("model.onnx"))
    browser.decide(IDS[1], "rejected")
    assert upload(browser, Path("model.onnx"), Path("model.data")) == first
    assert (browser["statuses"][:2], "is missing" in browser["notice"]["text"]) == ("or", False)
    restarted = Browser(normviz.example("bert"), families="norms", decisions="mine.json")
    assert upload(restarted, Path("model.onnx"), Path("model.data")) == first
    assert restarted["statuses"][:2] == "or"
    assert list(first.parent.parent.iterdir()) == [first.parent]


def test_two_models_with_the_same_rows_are_told_apart():
    Path("copy.onnx").write_bytes(VAE.read_bytes())
    browser = Browser(VAE, families="norms")
    rows, edition = browser["rows"], browser["header"]["edition"]
    browser.ask("decide", status="accepted")
    assert browser["header"]["edition"] == edition
    browser.ask("open", path="copy.onnx")
    assert (browser["rows"], browser["header"]["edition"] != edition) == (rows, True)


def test_the_decisions_of_another_model_are_refused():
    normviz.fold(normviz.example("bert"), "out.onnx").save_decisions("bert.json")
    browser = Browser(VAE, families="norms")
    browser.ask("decide", status="accepted")
    assert "made for 'bert.onnx'" in browser.reply("load_decisions", path="bert.json", is_confirmed=True)["error"]
    assert browser["statuses"][:2] == "ao"


def test_loading_takes_the_files_settings_and_asks_before_it_drops_a_decision():
    review = normviz.load(VAE, "ort-cpu", 20, {"latent": [1, 4, 8, 8]})
    review.accept(IDS[1])
    review.save_decisions("theirs.json")
    browser = Browser(VAE, families="norms")
    browser.ask("decide", status="rejected")
    assert "1 decision of yours" in browser.ask("load_decisions", path="theirs.json", is_confirmed=False)["text"]
    assert (browser["statuses"][:2], browser["header"]["target"]) == ("ro", "standard")
    browser.ask("load_decisions", path="theirs.json", is_confirmed=True)
    assert browser.ask("code") == review.code()
    browser.ask("undo")
    assert browser["statuses"][:2] == "ro"


def test_a_change_of_target_does_not_forget_which_files_to_spare():
    review = normviz.load(group_norm())
    review.load_decisions(review.save_decisions("mine.json"))
    review.target = "ort-cpu"
    with pytest.raises(normviz.NormvizError, match=r"mine\.json"):
        review.report("mine.json")


@pytest.fixture
def go_on(monkeypatch):
    """A large model is read no further than its previews until this is set."""
    event, load = threading.Event(), document.LoadedModel
    monkeypatch.setattr(document, "LoadedModel", lambda *arguments: event.wait(120) and load(*arguments))
    yield event
    event.set()


def test_a_large_model_can_be_looked_at_but_not_decided_while_it_is_read(go_on):
    browser = Browser(residual_blocks(200), decisions="mine.json")
    listed = [row["id"] for row in browser["rows"]]
    assert 0 < len(listed) < 200
    assert (browser["header"]["isReady"], bool(browser["header"]["progress"])) == (False, True)
    browser.select(listed[2])
    assert "LayerNormalization" in browser.sides()[1]
    assert "still being read" in browser.reply("decide", status="accepted")["error"]
    go_on.set()
    assert [match.id for match in browser.inspector.review][: len(listed)] == listed
    browser.inspector.review.accept(listed[0])
    assert (len(browser["rows"]), browser["selected"], list(stored())) == (200, listed[2], listed[:1])


@pytest.mark.parametrize("name", ["vae", "unet", "bert", "llama-float16"])
@pytest.mark.parametrize("target", ["standard", "ort-cuda"])
def test_a_preview_lists_chains_as_the_whole_model_does(name, target, monkeypatch):
    whole = normviz.load(normviz.example(name), target)
    plan = whole.snapshot().plan
    monkeypatch.setattr(preview, "_FIRST", len(plan.rewriter.main.nodes) - 20)
    (part,) = map(
        normviz.Review, preview.previews(plan.rewriter.model, plan.rewriter.families, plan.target, None, None)
    )
    assert part.matches
    for match in part:
        assert (match.nodes, match.summary) == (whole[match.id].nodes, whole[match.id].summary)


def test_a_large_model_whose_nodes_are_out_of_order_opens_all_the_same():
    model = residual_blocks(200)
    nodes = list(model.graph.node)[::-1]
    model.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "g", model.graph.input, model.graph.output, model.graph.initializer)
    )
    assert len(Browser(model).inspector.review.matches) == 200


def test_a_fault_late_in_a_large_model_reaches_the_notice_and_python(go_on):
    model = residual_blocks(200)
    model.graph.node[-1].input[0] = "nowhere"
    browser = Browser(model)
    go_on.set()
    with pytest.raises(normviz.NormvizError, match="nowhere"):
        _ = browser.inspector.review
    for thread in threading.enumerate():
        if thread.name == "normviz-open":
            thread.join(60)
    assert "nowhere" in browser["notice"]["text"]
    assert "nowhere" in browser.reply("decide", status="accepted")["error"]
