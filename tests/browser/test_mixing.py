"""From a float and a quantized file to a saved mix of the two in real JupyterLab, without any code."""

import shutil

import numpy as np
import onnx
from graphs import ops, run
from lab import drawn, fill_in, form_row, inspecting, notice, press, tally
from playwright.sync_api import expect

import normviz

WORST = "layers.3/down@changes"


def test_from_two_files_to_a_saved_mix(notebook):
    for name, example in (("float", "outlier"), ("int8", "outlier-int8")):
        shutil.copy(normviz.example(example), notebook.folder / f"{name}.onnx")
    inspector = notebook.run(inspecting("'float.onnx'"))
    press(inspector, "Results")
    inspector.get_by_role("tab", name="Changes").click()
    fill_in(inspector, "Second model…", File="int8.onnx")
    drawn(inspector, WORST)
    expect(form_row(inspector, "theirs")).to_contain_text("0.21")
    expect(inspector.locator(".nv-match").first).to_contain_text("layers.3")
    press(inspector, "Recommend")
    notice(inspector).to_contain_text("Accepted 9 of 11")
    press(inspector, "Results")
    results = inspector.get_by_role("region", name="Results")
    expect(results).to_contain_text("the most harm comes from region 9")
    press(results, "Take 11")
    notice(inspector).to_contain_text("Outputs differ")
    press(results, "Take 9")
    notice(inspector).to_contain_text("Within the tolerance")
    fill_in(inspector, "Save", File="mix.onnx")
    notice(inspector).to_contain_text("Saved")
    mix, feeds = onnx.load(notebook.folder / "mix.onnx"), {"input_ids": np.arange(1, 49).reshape(2, 24)}
    assert ops(mix).count("MatMulInteger") == 8
    (wanted,), (actual,) = run(normviz.example("outlier"), feeds), run(mix, feeds, optimize=True)
    assert abs(actual - wanted).max() < 0.04 * abs(wanted).max()


def test_a_diff_opens_on_its_worst_region_and_is_decided_by_keys(notebook):
    inspector = notebook.run(inspecting("normviz.diff(normviz.example('outlier'), normviz.example('outlier-int8'))"))
    drawn(inspector, WORST)
    inspector.focus()
    notebook.type("r")
    drawn(inspector, "layers.1/down@changes")
    notebook.type("a")
    tally(inspector).to_contain_text("1 accepted")
    press(inspector, "Model")
    press(inspector, "Error")
    expect(inspector).to_contain_text("Error of the outputs with each change taken alone")
