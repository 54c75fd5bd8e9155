"""What the inspector says to a newcomer who has come to a dead end, and what it forgets with a model."""

import shutil

from lab import VAE, drawn, fill_in, inspecting, notice, open_tab, press, tally
from playwright.sync_api import expect

import normviz


def test_a_look_alike_leads_from_its_graph_to_what_to_do(notebook):
    inspector = notebook.run(inspecting("normviz.example('lrn-even')"))
    press(inspector, "Why, and what to do")
    expect(inspector.get_by_role("tabpanel", name="Step by step").locator(".nv-page")).to_contain_text("What to do")
    press(inspector, "Recommend")
    notice(inspector).to_contain_text("nothing that can be folded")
    notice(inspector).to_have_attribute("data-kind", "plain")


def test_searches_and_details_end_with_their_model(notebook):
    inspector = notebook.run(VAE)
    inspector.locator(".nv-chain").last.click()
    expect(inspector.get_by_role("region", name="Node details")).to_be_visible()
    inspector.get_by_label("Filter", exact=True).fill("norm")
    inspector.get_by_label("Find a node or tensor").fill("Reshape")
    fill_in(inspector, "Open another model", **{"Path of a model": str(normviz.example("groupnorm"))})
    drawn(inspector, "layer.0")
    expect(inspector.get_by_label("Filter", exact=True)).to_have_value("")
    expect(inspector.get_by_label("Find a node or tensor")).to_have_value("")
    expect(inspector.get_by_role("region", name="Node details")).to_be_hidden()
    notice(inspector).to_have_text(
        "Not listed, since this inspector was given families=: weights, activations, attention.×"
    )


def test_a_data_file_alone_and_two_models_at_once_are_explained(notebook, tmp_path):
    (data := tmp_path / "model.onnx.data").write_bytes(bytes(100))
    inspector = notebook.run(inspecting(""))
    inspector.get_by_label("Upload a model").set_input_files(data)
    expect(inspector).to_contain_text("holds only weights")
    assert not (notebook.folder / "normviz-uploads").exists()
    pair = [shutil.copy(normviz.example(name), tmp_path) for name in ("outlier-int8", "outlier")]
    inspector.get_by_label("Upload a model").set_input_files(pair)
    notice(inspector).to_contain_text("Opened outlier.onnx. outlier-int8.onnx was uploaded too")
    press(inspector, "Results")
    open_tab(inspector, "Changes")
    press(inspector, "Second model…")
    expect(inspector.locator("datalist option[value$='outlier-int8.onnx']")).to_be_attached()


def test_accuracy_says_why_a_provider_gave_no_figures_and_recommend_says_that_all_is_decided(notebook):
    inspector = notebook.run(inspecting("normviz.example('groupnorm'), providers='migraphx'"))
    expect(open_tab(inspector, "Accuracy")).to_contain_text("has no MIGraphX provider")
    press(inspector, "Accept")
    tally(inspector).to_contain_text("1 accepted")
    press(inspector, "Recommend")
    notice(inspector).to_contain_text("No match is open")
