"""The Model view, the viewer of a diff and a user's rule, in JupyterLab."""

import re

import numpy as np
import onnx
from edits import disguised
from graphs import in_modules, model, weight
from lab import drawn, fill_in, inspecting, notice, open_tab, press, tally
from playwright.sync_api import expect

import normviz

MEASURED = {"timeout": 120_000}


def module(inspector, path):
    return inspector.get_by_role("button", name=f"Module {path}", exact=True)


def test_modules_open_in_place_and_a_chain_leads_to_its_match(notebook):
    inspector = notebook.run(inspecting("normviz.example('vae'), families='norms'"))
    press(inspector, "Model")
    expect(inspector.get_by_role("region", name="Facts")).to_contain_text("GroupNorm, as a chain14")
    module(inspector, "decoder / mid_block").click()
    expect(module(inspector, "decoder / mid_block")).to_have_attribute("aria-expanded", "true")
    module(inspector, "decoder / mid_block / resnets.1").press("Enter")
    expect(module(inspector, "decoder / mid_block / resnets.1")).to_have_attribute("aria-expanded", "true")
    expect(module(inspector, "decoder / mid_block / resnets.1")).to_be_focused()
    press(inspector, "○ norm2 node")
    drawn(inspector, "decoder/mid_block/resnets.1/norm2")
    notebook.type("a")
    tally(inspector).to_contain_text("1 accepted")
    press(inspector, "Model")
    expect(inspector.get_by_role("button", name="✓ norm2 node")).to_be_in_viewport()
    notebook.type("a", "r")
    press(inspector, "Close the modules that you opened")
    expect(module(inspector, "decoder / mid_block")).to_contain_text("○○○○✓")
    tally(inspector).to_contain_text("1 accepted · 0 rejected")


def test_colours_are_measured_when_chosen_and_have_a_legend(notebook):
    inspector = notebook.run(inspecting("normviz.example('llama-float16'), families='norms', providers='cpu'"))
    press(inspector, "Model")
    legend, facts = inspector.get_by_role("group", name="Legend"), inspector.get_by_role("region", name="Facts")
    press(inspector, "Time")
    expect(legend).to_contain_text("on CPU", **MEASURED)
    expect(facts).to_contain_text("Share of the time, CPU")
    press(inspector, "Float16")
    expect(legend).to_contain_text("overflows", **MEASURED)
    expect(facts).to_contain_text("3 findings")
    expect(inspector.locator('.nv-module[data-shade="bad"]').first).to_be_visible()


def test_a_model_without_norms_opens_on_its_map_where_search_leads_to_statistics(notebook):
    body = "hidden = MatMul(x, w) y = Relu(hidden)"
    onnx.save(model("(float[N, 8] x) => (float[N, 8] y)", body, w=weight(8, 8)), notebook.folder / "plain.onnx")
    inspector = notebook.run(inspecting("'plain.onnx'"))
    expect(inspector.get_by_role("region", name="Facts")).to_contain_text("NormsNone")
    press(inspector, "Status")
    notebook.type("/", *"relu", "Enter")
    details = inspector.get_by_role("region", name="Node details")
    press(details, "Statistics of y")
    expect(details).to_contain_text("on generated inputs", **MEASURED)
    notebook.type("Escape")
    expect(inspector.get_by_role("region", name="Facts")).to_be_visible()


def test_a_sort_of_norm_in_the_facts_lists_its_norms(notebook):
    body = "m = Mul(x, g) first = Add(m, b) r = Relu(first) n = Mul(r, g) y = Add(n, b)"
    frozen = model("(float[N, 8, H, W] x) => (float[N, 8, H, W] y)", body, g=weight(8, 1, 1), b=weight(8, 1, 1))
    onnx.save(frozen, notebook.folder / "frozen.onnx")
    inspector = notebook.run(inspecting("'frozen.onnx'"))
    press(inspector, "BatchNorm, frozen as Mul and Add")
    expect(inspector.locator(".nv-hits button")).to_have_text(["Add first", "Add y"])
    notebook.type("Enter")
    expect(inspector.get_by_role("region", name="Node details")).to_contain_text("first")


def test_a_model_without_names_is_grouped_by_its_structure(notebook):
    proto = disguised(onnx.load(normviz.example("bert")), np.random.default_rng(0))
    for node in proto.graph.node:
        node.name = ""
    onnx.save(proto, notebook.folder / "bare.onnx")
    inspector = notebook.run(inspecting("'bare.onnx'"))
    press(inspector, "Model")
    expect(module(inspector, "group 2")).to_contain_text("MatMul")
    module(inspector, "group 2").click()
    expect(inspector.locator(".nv-frame-of-module + g + g .nv-node").first).to_be_visible()
    assert inspector.locator(".nv-map .nv-viewport").evaluate("(map) => map.scrollWidth <= map.clientWidth")


def test_a_rule_from_a_cell_is_drawn_measured_and_accepted(notebook):
    rule = "normviz.Rule('silu', 's = Sigmoid(x)  y = Mul(x, s)', 'y = com.microsoft.QuickGelu<alpha = 1.0>(x)')"
    proto = model("(float[N, 8] x) => (float[N, 8] y)", "s = Sigmoid(x) y = Mul(s, x)")
    onnx.save(proto, notebook.folder / "silu.onnx")
    inspector = notebook.run(inspecting(f"'silu.onnx', families='norms', rules=[{rule}]"))
    drawn(inspector, "y:silu")
    expect(inspector.locator(".nv-forms")).to_contain_text("✓ same", **MEASURED)
    expect(open_tab(inspector, "Step by step")).to_contain_text("s = Sigmoid(x)")
    notebook.type("a")
    tally(inspector).to_contain_text("1 accepted")


def test_a_check_against_expected_tensors_leads_to_a_bug_report(notebook):
    body = "hidden = MatMul(x, w) y = Relu(hidden)"
    onnx.save(model("(float[N, 8] x) => (float[N, 8] y)", body, w=weight(8, 8)), notebook.folder / "plain.onnx")
    hidden = weight(2, 8) @ weight(8, 8)
    np.savez(notebook.folder / "torch.npz", x=weight(2, 8), hidden=hidden, y=np.tanh(hidden))
    inspector = notebook.run(inspecting("'plain.onnx'"))
    fill_in(inspector, re.compile("^Inputs"), Expected="torch.npz")
    press(inspector, "Results")
    panel = open_tab(inspector, "Across runs")
    press(inspector, "Check")
    expect(panel).to_contain_text("The origin is Relu 'y'", **MEASURED)
    fill_in(inspector, "Extract the origin", Folder="report")
    notice(inspector).to_contain_text("model.onnx, and its inputs and expected outputs", **MEASURED)
    assert (notebook.folder / "report/test_data_set_0/output_0.pb").exists()


def test_like_layers_are_one_card_and_the_map_opens_whole(notebook):
    paths = ["net/embed", *["net"] * 30, *(f"net/layers.{k}" for k in range(30)), "net/head"]
    onnx.save(in_modules(*paths), notebook.folder / "deep.onnx")
    inspector = notebook.run(inspecting("'deep.onnx', providers='cpu'"))
    names = inspector.locator(".nv-module-name")
    expect(names).to_have_text(["▸ embed", "▸ other nodes", "▸ layers.0 … layers.29 × 30", "▸ head"])
    assert inspector.locator(".nv-map .nv-viewport").evaluate("(map) => map.scrollHeight <= map.clientHeight")
    module(inspector, "net / layers.0 … layers.29").click()
    expect(module(inspector, "net / layers.17")).to_be_attached()
    press(inspector, "Time")
    expect(inspector.get_by_role("group", name="Legend")).to_contain_text("for y0 of 2×4", **MEASURED)
