"""The targets `ort-cuda` and `portable` in real JupyterLab."""

import onnx
from lab import VAE, fill_in, form_row, inspecting, notice, open_tab, press, tally
from playwright.sync_api import expect

import normviz


def test_a_fused_norm_without_a_gpu(notebook):
    inspector = notebook.run(VAE)
    inspector.get_by_label("Target").select_option("ort-cuda")
    tally(inspector).to_contain_text("31 open")
    notebook.python("setattr(inspector, 'selected', 'decoder/conv_norm_out')")
    expect(inspector.get_by_role("tabpanel")).to_contain_text("SkipGroupNorm")
    expect(form_row(inspector, "fused-cuda")).to_contain_text("no kernelnot measured")
    expect(open_tab(inspector, "Accuracy")).to_contain_text("Same outputs, not run on CUDA")
    expect(open_tab(inspector, "Speed")).to_contain_text("Nothing was timed")


def test_lowering_to_an_opset_that_is_picked(notebook):
    normviz.fold(normviz.example("llama"), notebook.folder / "native.onnx")
    inspector = notebook.run(inspecting("'native.onnx', families='norms'"))
    expect(inspector).to_contain_text("has no chain to fold")
    expect(inspector.get_by_label("Opset")).to_be_hidden()
    inspector.get_by_label("Target").select_option("portable")
    expect(inspector).to_contain_text("Staying as they are")
    inspector.get_by_label("Opset").select_option("13")
    notice(inspector).to_contain_text("5 open folds must be accepted")
    press(inspector, "Accept shown")
    fill_in(inspector, "Save", File="old.onnx")
    notice(inspector).to_contain_text("opset 23 → 13")
    assert onnx.load(notebook.folder / "old.onnx").opset_import[0].version == 13
