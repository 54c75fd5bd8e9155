"""Exploring and learning in real JupyterLab."""

import xml.etree.ElementTree as ET

import pytest
from graphs import DATA
from lab import IDS, VAE, drawn, inspecting, open_tab, press
from playwright.sync_api import expect

MARKUP = '<img src=x onerror="alert(1)"> 层'


def downloaded(notebook, scope, name):
    with notebook.page.expect_download() as download:
        press(scope, name)
    return "".join(ET.parse(download.value.path()).getroot().itertext())


def test_a_constant_lights_up_where_it_went_and_zoom_survives_a_change_of_tab(notebook):
    inspector = notebook.run(VAE)
    expect(inspector.locator(".nv-forms")).to_contain_text("✓ same")
    expect(inspector.locator(".nv-spinner")).to_be_hidden()
    picture = inspector.locator(".nv-viewport svg")
    picture.get_by_text("γ").hover()
    expect(picture.locator(".nv-pane").nth(1).locator(".nv-lit")).to_have_text("scale ⟨16⟩")

    width = picture.bounding_box()["width"]
    press(inspector, "Zoom in")
    zoomed = picture.bounding_box()
    assert zoomed["width"] == pytest.approx(1.25 * width, abs=1)
    expect(open_tab(inspector, "Step by step")).to_contain_text("Input")
    open_tab(inspector, "Graph")
    assert picture.bounding_box() == zoomed
    press(inspector, "Fit")
    assert picture.bounding_box()["width"] == pytest.approx(width, abs=2)


def test_the_details_never_cover_their_node(notebook):
    inspector = notebook.run(VAE)
    expect(inspector.locator(".nv-forms")).to_contain_text("✓ same")
    details = inspector.get_by_label("Node details")
    for node in inspector.locator(".nv-viewport .nv-node").all():
        node.press("Enter")
        expect(details.locator("h3").first).to_contain_text(node.locator(".nv-op").text_content().split(",")[0])
        expect(node).to_be_in_viewport()
        picture = inspector.locator(".nv-viewport").bounding_box()
        assert picture["y"] + picture["height"] <= details.bounding_box()["y"]


def test_back_undoes_one_step_of_a_walk(notebook):
    inspector = notebook.run(VAE)
    titles = inspector.locator(".nv-pane-title")
    drawn(inspector, IDS[0])
    press(inspector, "More of the neighbourhood")
    expect(inspector.get_by_role("button", name="Conv node").nth(2)).to_be_attached()
    inspector.get_by_role("button", name="Conv node").first.press("Enter")
    expect(inspector.get_by_label("Node details")).to_contain_text("deviation")
    press(inspector, "Walk from here")
    expect(titles).to_have_text(["Around Conv /decoder/conv_in/Conv"])
    inspector.get_by_label("Find a node or tensor").fill("softmax")
    notebook.type("Enter")
    expect(titles).to_have_text(["Around Softmax /decoder/mid_block/attentions.0/Softmax"])
    press(inspector, "Back one step of the walk")
    expect(titles).to_have_text(["Around Conv /decoder/conv_in/Conv"])
    press(inspector, "Back one step of the walk")
    expect(titles.nth(1)).to_contain_text("After")


def test_a_hit_in_another_chain_selects_its_match(notebook):
    inspector = notebook.run(VAE)
    inspector.get_by_label("Find a node or tensor").fill("conv_norm_out/InstanceNorm")
    notebook.type("Enter")
    titles = inspector.locator(".nv-pane-title")
    expect(titles).to_contain_text(["conv_norm_out/InstanceNormalization"])
    press(inspector, "Accept")
    expect(inspector.locator(".nv-status")).to_contain_text("accepted")
    assert notebook.statuses() == "o" * 13 + "a"
    notebook.type("Control+z")
    expect(inspector.locator(".nv-tally")).to_contain_text("0 accepted")
    expect(inspector.get_by_label("Find a node or tensor")).not_to_be_focused()
    notebook.type("y")
    expect(inspector.locator(".nv-tally")).to_contain_text("1 accepted")


def test_arrows_turn_the_pages_once_the_lesson_is_opened(notebook):
    inspector = notebook.run(VAE)
    open_tab(inspector, "Step by step")
    expect(inspector.get_by_text("Step 1 of")).to_be_visible()
    notebook.type("ArrowRight")
    expect(inspector.get_by_text("Step 2 of")).to_be_visible()
    inspector.locator(".nv-match").first.click()
    notebook.type("ArrowRight")
    expect(inspector.get_by_text("Step 3 of")).to_be_visible()


def test_the_lesson_lights_each_node_and_ends_at_the_form(notebook):
    inspector = notebook.run(inspecting("normviz.example('bert'), families='norms'"))
    steps = open_tab(inspector, "Step by step")
    lit = steps.locator(".nv-strip .nv-picked .nv-op")
    expect(steps.locator(".nv-page")).to_contain_text("one token's")
    press(inspector, "Next step")
    expect(lit).to_have_text("ReduceMean")
    notebook.type("ArrowRight")
    expect(lit).to_have_text("Sub")
    expect(steps.locator(".nv-page")).to_contain_text("x − μ")
    press(steps, "As LayerNorm")
    expect(lit).to_have_text("LayerNormalization")
    press(steps, "Proof")
    expect(steps).to_contain_text("1e-12")


def test_a_refusal_shows_its_node_and_cannot_be_accepted(notebook):
    inspector = notebook.run(inspecting("normviz.example('lrn-even')"))
    expect(inspector.locator(".nv-fault")).to_contain_text("Pad")
    expect(inspector.locator(".nv-forms")).to_contain_text("padded by 2 before")
    expect(inspector.get_by_role("button", name="Accept", exact=True)).to_be_hidden()
    tab = open_tab(inspector, "Netron")
    press(tab, "After")
    expect(tab.get_by_role("status")).to_contain_text("This match as it is, 0 other accepted folds")


def test_netron_follows_the_selection_and_exports_its_picture(notebook):
    inspector = notebook.run(VAE)
    tab = open_tab(inspector, "Netron")
    selected = tab.frame_locator("iframe").locator(".node.select")
    expect(selected).to_have_count(6)
    notebook.type("j")
    tab.locator("iframe").click(position={"x": 20, "y": 20})  # Its keys still reach the inspector.
    notebook.type("j")
    expect(inspector.locator(".nv-heading")).to_contain_text("attentions.0 / group_norm")
    expect(selected.filter(has_text="InstanceNormalization")).to_contain_text("attentions.0/group_norm")
    press(tab, "After")
    expect(selected).to_have_count(1)
    expect(selected).to_contain_text("GroupNormalization")
    assert "GroupNormalization" in downloaded(notebook, tab, "Download Netron's picture as SVG")


def test_names_stay_text_in_the_widget_the_svg_and_the_report(notebook):
    inspector = notebook.run(inspecting(repr(str(DATA / "gn_metadata.onnx"))))
    expect(inspector.locator(".nv-heading")).to_contain_text(MARKUP)
    inspector.locator(".nv-chain").nth(1).press("Enter")
    expect(inspector.get_by_label("Node details")).to_contain_text(MARKUP)
    assert MARKUP in downloaded(notebook, inspector, "Download as SVG")
    expect(open_tab(inspector, "Step by step")).to_contain_text("Proof")
    expect(open_tab(inspector, "Netron")).to_have_attribute("data-state", "drawn")
    for name in ("Accept", "Results", "Compare model"):
        press(inspector, name)
    expect(inspector.get_by_role("tabpanel")).to_contain_text(MARKUP)  # in the plot of the drift
    assert notebook.page.locator(".jp-Cell img:not(.nv-untrusted)").count() == 0

    notebook.python("inspector.review.report('report.html')")
    page, requests = notebook.page.context.browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report := (notebook.folder / "report.html").as_uri())
    expect(page.locator("summary")).to_contain_text(MARKUP)
    assert (page.locator("img").count(), requests) == (0, [report])
    page.close()
