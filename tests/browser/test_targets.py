"""The targets `ort-cuda` and `portable` in real JupyterLab."""

import onnx
from lab import open_tab, press
from playwright.sync_api import expect
from test_picking import VAE, save_as

import normviz


def test_a_fused_norm_without_a_gpu(notebook):
    inspector = notebook.run(VAE)
    inspector.get_by_label("Target").select_option("ort-cuda")
    expect(inspector.locator(".nv-tally")).to_contain_text("31 open")
    notebook.python("setattr(inspector, 'selected', 'decoder/conv_norm_out')")
    expect(inspector.get_by_role("tabpanel")).to_contain_text("SkipGroupNorm")
    expect(inspector.locator(".nv-findings")).to_contain_text("Same outputs, not run on CUDA")
    expect(open_tab(inspector, "Step by step")).to_contain_text("which is SiLU")
    expect(open_tab(inspector, "Speed")).to_contain_text("Nothing was timed")


def test_lowering_to_an_opset_that_is_picked(notebook):
    normviz.fold(normviz.example("llama"), notebook.folder / "native.onnx")
    inspector = notebook.run("import normviz\ninspector = normviz.inspect('native.onnx')\ninspector")
    expect(inspector.get_by_label("Opset")).to_be_hidden()
    inspector.get_by_label("Target").select_option("portable")
    expect(inspector).to_contain_text("Staying as they are")
    inspector.get_by_label("Opset").select_option("13")
    expect(inspector.locator(".nv-notice")).to_contain_text("5 open folds must be accepted")
    press(inspector, "Accept shown")
    save_as(inspector, "old.onnx")
    expect(inspector.locator(".nv-notice")).to_contain_text("opset 23 → 13")
    assert onnx.load(notebook.folder / "old.onnx").opset_import[0].version == 13
