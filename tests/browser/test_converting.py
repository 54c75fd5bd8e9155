"""From a float32 file to a saved float16 one in real JupyterLab, without any code."""

import numpy as np
import onnx
from halves import error_of, magnifying, share_in_float16
from lab import fill_in, form_row, inspecting, notice, press
from playwright.sync_api import expect

import normviz


def test_from_a_float32_file_to_a_saved_float16_one(notebook):
    original = onnx.load(normviz.example("t5-like"))
    onnx.save(original, notebook.folder / "encoder.onnx")
    inspector = notebook.run(inspecting("'encoder.onnx'"))
    inspector.get_by_label("Precision").select_option("float16")
    notice(inspector).to_contain_text("Within the tolerance in float16", timeout=60_000)
    inspector.get_by_text("Overflow · 1.7e5").click()
    expect(inspector.get_by_role("tabpanel")).to_contain_text("✕ float16 ±1.7e5")
    expect(form_row(inspector, "rescale")).to_contain_text("98×")
    press(inspector, "Results")
    expect(inspector.get_by_role("region", name="Results")).to_contain_text("Least headroom")
    fill_in(inspector, "Save", File="encoder.float16.onnx")
    notice(inspector).to_contain_text("Saved")
    half = onnx.load(notebook.folder / "encoder.float16.onnx")
    assert share_in_float16(half) == 1
    assert error_of(original, half, {"input_ids": np.arange(96).reshape(2, 48)}) < 1e-2


def test_choosing_a_point_of_the_plot(notebook):
    onnx.save(magnifying(), notebook.folder / "touchy.onnx")
    inspector = notebook.run(inspecting("'touchy.onnx'"))
    inspector.get_by_label("Precision").select_option("float16")
    notice(inspector).to_contain_text("Within the tolerance in float16", timeout=60_000)
    press(inspector, "Results")
    press(inspector, "Keep 0")
    expect(inspector.get_by_role("region", name="Results")).to_contain_text(
        "✕ Not within the tolerance", timeout=60_000
    )
