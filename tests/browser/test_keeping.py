"""Opening, saving and sharing in real JupyterLab: nothing is lost or mixed up."""

import json
import re
import shutil

import onnx
from graphs import behind, group_norm, layer_norm
from lab import IDS, VAE, drawn, fill_in, inspecting, notice, press, tally
from playwright.sync_api import expect

import normviz
from normviz.render.markup import stylesheet


def test_opening_one_model_after_another(notebook):
    inspector = notebook.run(inspecting("families='norms'"))
    expect(inspector).to_contain_text(f"A path is relative to {notebook.folder}")
    path = inspector.get_by_label("Path of a model")
    path.fill("absent.onnx")
    path.press("Enter")
    expect(inspector.get_by_role("status")).to_contain_text("No such file")
    path.fill(str(normviz.example("llama")))
    path.press("Enter")
    tally(inspector).to_contain_text("5 open")
    notebook.type("a")
    tally(inspector).to_contain_text("1 accepted")

    press(inspector, "Open another model")
    inspector.get_by_role("button", name="vae A small").click()
    tally(inspector).to_contain_text("0 accepted · 0 rejected · 14 open")
    press(inspector, "Open another model")
    inspector.get_by_role("button", name="llama.onnx 1 accepted").click()
    tally(inspector).to_contain_text("1 accepted · 0 rejected · 4 open")


def test_two_uploads_of_one_name(notebook, tmp_path):
    for name in ("llama", "vae"):
        (tmp_path / name).mkdir()
        model = onnx.load(normviz.example(name))
        onnx.save(model, tmp_path / name / "model.onnx", save_as_external_data=True, location="model.data")
    inspector = notebook.run(inspecting("families='norms'"))
    inspector.get_by_label("Upload a model").set_input_files(sorted((tmp_path / "llama").iterdir()))
    tally(inspector).to_contain_text("5 open")
    press(inspector, "Open another model")
    inspector.get_by_label("Upload a model").set_input_files(tmp_path / "vae" / "model.onnx")
    notice(inspector).to_contain_text("'model.data' is missing")
    fill_in(inspector, "Save", File="out.onnx")
    notice(inspector).to_contain_text("cannot be found")
    first = notebook.folder / "normviz-uploads" / "1" / "model.onnx"
    assert (first.read_bytes(), (notebook.folder / "out.onnx").exists()) == (
        (tmp_path / "llama" / "model.onnx").read_bytes(),
        False,
    )


def test_two_inspectors_on_one_file_a_reload_and_a_restart_lose_nothing(notebook):
    cell = inspecting("normviz.example('vae'), families='norms', decisions='mine.json'")
    notebook.run(cell, cell.replace("inspector", "other"))
    first, second = (notebook.page.locator(".nv-inspector").nth(k) for k in (0, 1))
    first.press("a")
    tally(first).to_contain_text("1 accepted")
    second.press("j")
    second.press("r")
    tally(second).to_contain_text("1 accepted · 1 rejected")
    notebook.command("docmanager:save")

    notebook.page.reload()
    drawn(second, IDS[2])
    second.press("r")
    tally(second).to_contain_text("1 accepted · 2 rejected")
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    notebook.wait_for_kernel()
    notebook.command("notebook:run-all-cells")
    assert notebook.statuses() == "arr"


def test_loading_decisions(notebook):
    normviz.fold(normviz.example("bert"), "out.onnx").save_decisions(notebook.folder / "bert.json")
    normviz.fold(normviz.example("vae"), "out.onnx", "ort-cpu").save_decisions(notebook.folder / "vae.json")
    inspector = notebook.run(VAE)
    inspector.press("r")
    dialog = fill_in(inspector, "Load decisions", File="bert.json")
    expect(dialog.get_by_role("alert")).to_contain_text("made for 'bert.onnx'")
    notebook.type("Escape")
    tally(inspector).to_contain_text("1 rejected")
    dialog = fill_in(inspector, "Load decisions", File="vae.json")
    press(dialog, "Replace mine")
    tally(inspector).to_contain_text("14 accepted")
    expect(inspector.get_by_label("Target")).to_have_value("ort-cpu")


def test_saving_asks_before_it_overwrites_and_shows_errors(notebook):
    inspector = notebook.run(VAE)
    (notebook.folder / "taken.onnx").write_text("mine")
    dialog = fill_in(inspector, "Save", File="absent/model.onnx")
    expect(dialog.get_by_role("alert")).to_contain_text("does not exist")
    notebook.type("Escape")
    dialog = fill_in(inspector, "Save", File="taken.onnx")
    expect(dialog.get_by_role("alert")).to_contain_text("already exists")
    notebook.type("Enter")
    notebook.python("'a request would have been answered by now'")
    expect(dialog.get_by_role("alert")).to_contain_text("already exists")
    assert (notebook.folder / "taken.onnx").read_text() == "mine"
    press(dialog, "Overwrite")
    notice(inspector).to_contain_text("Saved")
    assert onnx.load(notebook.folder / "taken.onnx") == onnx.load(normviz.example("vae"))

    inspector.press("a")
    press(inspector, "Copy as code")
    expect(inspector.get_by_label("Python code")).to_contain_text(f"review.accept( {IDS[0]!r}, )")


def test_saving_names_no_data_file_when_the_folds_took_every_external_weight(notebook):
    onnx.save(group_norm(), notebook.folder / "model.onnx", save_as_external_data=True, size_threshold=0)
    inspector = notebook.run(inspecting("'model.onnx'"))
    inspector.press("a")
    fill_in(inspector, "Save", File="out.onnx")
    notice(inspector).to_contain_text("Saved")
    assert [path.name for path in notebook.folder.glob("out.*")] == ["out.onnx"]


def test_a_reopened_notebook_shows_its_pictures_whether_trusted_or_not(notebook):
    inspector = notebook.run(
        VAE, "inspector.review.matches[2]", "inspector.review.compare(inspector.selected, speed=False)"
    )
    outputs = notebook.page.locator(".jp-OutputArea")
    expect(outputs.nth(2)).to_contain_text("Same outputs")
    expect(outputs.first.get_by_text("Run the cell to use it")).to_be_hidden()
    inspector.press("j")
    inspector.press("f")
    expect(outputs.first.locator(".jp-RenderedHTML")).to_contain_text("BatchNormalization")
    notebook.command("docmanager:save")
    shutil.copy(notebook.folder / "test.ipynb", notebook.folder / "trusted.ipynb")
    content = json.loads((notebook.folder / "test.ipynb").read_text(encoding="utf-8"))
    content["cells"][0]["source"].append("\n# Any change undoes the signature.")
    (notebook.folder / "untrusted.ipynb").write_text(json.dumps(content))

    for name, picture, is_styled in (
        ("trusted", "svg", False),
        ("untrusted", "img", False),
        ("untrusted", "img", True),
    ):
        folder = notebook.folder.name
        notebook.page.goto(f"{notebook.address}/lab/workspaces/{folder}{name}{is_styled}/tree/{folder}/{name}.ipynb")
        notebook.wait_for_kernel()
        expect(outputs.nth(2)).to_contain_text("Same outputs")
        if is_styled:  # as by any trusted output in another tab
            notebook.page.add_style_tag(content=str(stylesheet("text")))
        for number in range(3):
            shown = outputs.nth(number).locator(".jp-RenderedHTML :is(svg, img):visible").last
            expect(shown).to_be_visible()
            assert shown.evaluate("(part) => [part.localName, (part.naturalWidth ?? 300) >= 300]") == [picture, True]
        text = " ".join(outputs.all_inner_texts())
        assert (IDS[1] in text, "Same outputs\n" in text) == (True, True)
        for debris in ("Error displaying widget", "Loading widget", "InstanceNormalizationscale", "font-size"):
            assert debris not in text


def test_without_its_kernel_no_match_is_shown_under_the_name_of_another(notebook):
    inspector = notebook.run(VAE)
    expect(inspector.locator(".nv-forms")).to_contain_text("✓ same")
    expect(inspector.locator(".nv-spinner")).to_be_hidden()
    notebook.command("notebook:shutdown-kernel")
    inspector.locator(".nv-match").nth(2).click()
    notice(inspector).to_contain_text("lost its kernel")
    expect(inspector.locator(".nv-viewport svg, .nv-forms td")).to_have_count(0)


def test_decisions_that_cannot_be_saved_stay_on_the_screen_until_that_is_mended(notebook):
    inspector = notebook.run(inspecting("normviz.example('vae'), families='norms', decisions='out/d.json'"))
    press(inspector, "Accept shown")
    notice(inspector).to_contain_text("Accepted 14 of 14")
    expect(inspector.get_by_role("alert")).to_contain_text(re.compile("not being saved.*does not exist"))
    retry = inspector.get_by_role("button", name="Try again").element_handle()
    (notebook.folder / "out").mkdir()
    retry.dispatch_event("click")  # Any other request may have mended it already, and hidden the button.
    expect(inspector.get_by_role("alert")).to_be_hidden()
    other = normviz.load(normviz.example("vae"))
    assert other.load_decisions(notebook.folder / "out" / "d.json") == []
    other.reject(IDS[0])
    other.save_decisions(notebook.folder / "out" / "d.json")
    notebook.page.mouse.move(0, 0)
    inspector.hover()
    tally(inspector).to_contain_text("13 accepted · 1 rejected")


def test_a_model_with_the_same_rows_as_the_last_is_drawn_anew(notebook):
    for name, op in (("first", "Abs"), ("second", "Softsign")):
        onnx.save(behind(layer_norm(), f"a = {op}(x)"), notebook.folder / f"{name}.onnx")
    inspector = notebook.run(inspecting("'first.onnx'"))
    expect(inspector.get_by_role("tabpanel")).to_contain_text("Abs")
    fill_in(inspector, "Open another model", **{"Path of a model": "second.onnx"})
    expect(inspector.get_by_role("tabpanel")).to_contain_text("Softsign")
