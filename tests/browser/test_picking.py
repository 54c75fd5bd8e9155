"""Picking folds in real JupyterLab."""

import json

import onnx
from graphs import assert_same, group_norm
from lab import open_tab, press
from playwright.sync_api import expect

import normviz

VAE = "import normviz\ninspector = normviz.inspect(normviz.example('vae'))\ninspector"
IDS = [match.id for match in normviz.load(normviz.example("vae")).matches]


def statuses(notebook, name="inspector"):
    return notebook.python(f"''.join(match.status[0] for match in {name}.review.matches)").rstrip("o")


def tally(inspector):
    return expect(inspector.locator(".nv-tally"))


def save_as(inspector, name):
    press(inspector, "Save")
    dialog = inspector.get_by_role("dialog")
    dialog.get_by_label("File").fill(name)
    press(dialog, "Save")
    return dialog


def test_from_normviz_lab_to_a_saved_model(notebook, lab_folder):
    notebook.page.goto(f"{notebook.address}/?token={notebook.token}")
    notebook.wait_for_kernel()
    notebook.page.locator(".jp-CodeCell .cm-content").first.click()
    notebook.page.keyboard.press("Shift+Enter")
    inspector = notebook.page.locator(".nv-inspector")
    expect(inspector.locator(".nv-findings")).to_contain_text("Less accurate at non-zero mean")
    expect(inspector.locator(".nv-findings")).to_contain_text("Same outputs")
    expect(open_tab(inspector, "Speed")).to_contain_text("After ÷ before")

    for name in ("Accept", "Accept", "Reject"):
        press(inspector, name)
    tally(inspector).to_contain_text("2 accepted · 1 rejected")
    press(inspector, "Undo")
    tally(inspector).to_contain_text("2 accepted · 0 rejected")
    expect(inspector.locator(".nv-top")).to_contain_text("296 → 280 nodes · opset 17 → 21")
    press(inspector, "Compare model")
    expect(inspector.locator(".nv-findings")).to_contain_text("norms take")
    expect(inspector.get_by_role("tabpanel")).to_contain_text("Drift along depth")

    save_as(inspector, "picked.onnx")
    expect(inspector.locator(".nv-notice")).to_contain_text("2 folds")
    saved = onnx.load(lab_folder / "normviz-notebooks" / "picked.onnx")
    assert [match.id for match in normviz.load(saved).matches] == IDS[2:]
    assert [node.op_type for node in saved.graph.node].count("GroupNormalization") == 2
    assert_same(onnx.load(normviz.example("vae")), saved, 1e-3, sizes=[4])


def test_the_keyboard(notebook):
    inspector = notebook.run(VAE, "1 + 1")
    inspector.focus()
    for key in ("a", "j", "r", "ArrowDown", "a", "u"):
        notebook.page.keyboard.press(key)
    expect(inspector).to_have_attribute("data-drawn", IDS[4])
    assert statuses(notebook) == "aor"
    for key in ("k", "ArrowUp", "o"):
        notebook.page.keyboard.press(key)
    tally(inspector).to_contain_text("1 accepted · 0 rejected")
    expect(notebook.page.locator(".jp-Cell")).to_have_count(2)  # "a" would have added one
    notebook.page.keyboard.press("Shift+Enter")
    expect(notebook.page.locator(".jp-Cell").first.locator(".jp-InputPrompt")).to_have_text("[3]:")


def test_picking_a_form(notebook):
    inspector = notebook.run(VAE)
    selector, after = inspector.get_by_label("Form", exact=True), inspector.locator(".nv-pane").nth(1)
    selector.focus()
    notebook.page.keyboard.press("ArrowDown")
    expect(after).to_contain_text("BatchNormalization")
    notebook.page.keyboard.press("a")
    expect(inspector).to_have_attribute("data-drawn", IDS[1])
    expect(selector).to_have_value("native")
    expect(notebook.page.locator(".jp-Cell")).to_have_count(1)  # "a" would have added one

    notebook.page.keyboard.press("k")
    expect(inspector.locator(".nv-status")).to_have_text("✓ accepted as layer-norm")
    expect(selector).to_have_value("layer-norm")
    expect(inspector.get_by_role("button", name="Accept", exact=True)).to_be_disabled()
    notebook.page.keyboard.press("f")
    expect(after).to_contain_text("GroupNormalization")
    assert notebook.python("inspector.review.matches[0].form.name") == "layer-norm"
    press(inspector, "Accept")
    expect(inspector.locator(".nv-match").first).to_contain_text("native")


def test_forms_picked_faster_than_python_answers(notebook):
    inspector = notebook.run(VAE)
    expect(inspector).to_have_attribute("data-drawn", IDS[0])
    inspector.evaluate(
        "(root) => [...'fafafaffaf'].map((key) => root.dispatchEvent(new KeyboardEvent('keydown', {key})))"
    )
    expect(inspector).to_have_attribute("data-drawn", IDS[4])
    expect(inspector.locator(".nv-pane").nth(1)).to_contain_text("BatchNormalization")
    inspector.get_by_label("Target").select_option("ort-cpu")  # the native form was picked, so it stays
    expect(inspector.locator(".nv-top")).to_contain_text("opset 17 → 21")
    forms = notebook.python("[match.form.name for match in inspector.review if match.status == 'accepted']")
    assert forms == ["layer-norm"] * 3 + ["native"]


def test_a_form_for_a_match_that_max_opset_refuses(notebook):
    inspector = notebook.run(VAE.replace("'))", "'), max_opset=17)"))
    expect(inspector.locator(".nv-findings")).to_contain_text("Or name the form 'layer-norm'")
    inspector.get_by_label("Form", exact=True).select_option("layer-norm")
    press(inspector, "Accept")
    tally(inspector).to_contain_text("1 accepted · 0 rejected · 0 open · 13 refused")
    inspector.press("f")
    press(inspector, "All as layer-norm")
    tally(inspector).to_contain_text("14 accepted")


def test_filters_and_bulk_decisions(notebook):
    inspector = notebook.run(VAE)
    inspector.get_by_label("Filter").fill("up_blocks.1 norm2")
    expect(inspector.locator(".nv-match")).to_have_count(2)
    press(inspector, "Accept shown")
    inspector.get_by_label("Filter").fill("")
    inspector.get_by_role("button", name="mid_block", exact=True).hover()
    press(inspector, "Reject all in mid_block")
    inspector.get_by_label("Status").select_option("accepted")
    expect(inspector.locator(".nv-match")).to_have_count(2)
    assert statuses(notebook) == "rrrrroooooaoa"

    inspector.get_by_label("Status").select_option("")
    errors = {key: notebook.python(f"inspector.review.compare({key!r}, speed=False).difference") for key in IDS[:3]}
    inspector.get_by_label("Order").select_option("error")
    expect(inspector.locator(".nv-match").first).to_have_attribute("title", max(errors, key=errors.get))


def test_python_and_two_inspectors(notebook):
    notebook.run(VAE, "other = normviz.inspect(normviz.example('bert'))\nother")
    first, second = (notebook.page.locator(".nv-inspector").nth(k) for k in (0, 1))
    second.press("r")
    notebook.python("inspector.review.accept_all()")
    tally(first).to_contain_text("14 accepted · 0 rejected")
    tally(second).to_contain_text("0 accepted · 1 rejected")
    first.get_by_label("Target").select_option("ort-cpu")
    expect(first.locator(".nv-panes")).to_contain_text("BatchNormalization")
    assert notebook.python("[inspector.review.target, other.review.target]") == ["ort-cpu", "standard"]


def test_a_page_reload_and_a_kernel_restart_lose_nothing(notebook):
    inspector = notebook.run(VAE.replace("'))", "'), decisions='mine.json')"))
    inspector.press("a")
    tally(inspector).to_contain_text("1 accepted")
    notebook.command("docmanager:save")
    (output,) = json.loads((notebook.folder / "test.ipynb").read_text())["cells"][0]["outputs"]
    assert "GroupNormalization" in "".join(output["data"]["image/svg+xml"])

    notebook.page.reload()
    tally(inspector).to_contain_text("1 accepted")
    inspector.press("r")
    tally(inspector).to_contain_text("1 accepted · 1 rejected")

    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    notebook.wait_for_kernel()
    notebook.command("notebook:run-all-cells")
    assert statuses(notebook) == "ar"


def test_saving_asks_before_it_overwrites_and_shows_errors(notebook):
    inspector = notebook.run(VAE)
    (notebook.folder / "taken.onnx").write_text("mine")
    dialog = save_as(inspector, "absent/model.onnx")
    expect(dialog.get_by_role("alert")).to_contain_text("does not exist")
    dialog.press("Escape")
    dialog = save_as(inspector, "taken.onnx")
    expect(dialog.get_by_role("alert")).to_contain_text("already exists")
    assert (notebook.folder / "taken.onnx").read_text() == "mine"
    press(dialog, "Overwrite")
    expect(inspector.locator(".nv-notice")).to_contain_text("Saved")
    assert onnx.load(notebook.folder / "taken.onnx") == onnx.load(normviz.example("vae"))

    inspector.press("a")
    press(inspector, "Copy as code")
    assert f"review.accept(\n    {IDS[0]!r},\n)" in inspector.get_by_label("Python code").input_value()


def test_saving_names_no_data_file_when_the_folds_took_every_external_weight(notebook):
    onnx.save(group_norm(), notebook.folder / "model.onnx", save_as_external_data=True, size_threshold=0)
    inspector = notebook.run("import normviz\nnormviz.inspect('model.onnx')")
    inspector.press("a")
    tally(inspector).to_contain_text("1 accepted")
    save_as(inspector, "out.onnx")
    expect(inspector.locator(".nv-notice")).to_contain_text("Saved")
    assert [path.name for path in notebook.folder.glob("out.*")] == ["out.onnx"]


def test_cancel_stops_a_measurement_while_the_kernel_stays_responsive(notebook):
    stuck = notebook.folder / "stuck"
    stuck.write_text("#!/bin/sh\nexec sleep 600\n")
    stuck.chmod(0o755)
    inspector = notebook.run(VAE.replace("'))", "'), python='./stuck')"))
    expect(inspector.locator(".nv-spinner")).to_be_visible()
    assert notebook.python("6 * 7") == 42
    press(inspector, "Cancel")
    expect(inspector.locator(".nv-findings")).to_contain_text("not measured yet")
    expect(inspector.locator(".nv-spinner")).to_be_hidden()


def test_the_recommend_button(notebook):
    inspector = notebook.run("import normviz\nnormviz.inspect(normviz.example('groupnorm'))")
    press(inspector, "Recommend")
    expect(inspector.locator(".nv-notice")).to_contain_text("Measured the forms of 1 chain on 'cpu'")
