"""Exploring and learning in real JupyterLab."""

import xml.etree.ElementTree as ET

import pytest
from graphs import DATA
from lab import open_tab, press
from playwright.sync_api import expect

import normviz

MARKUP = '<img src=x onerror="alert(1)"> 层'


def inspect(notebook, source):
    return notebook.run(f"import normviz\ninspector = normviz.inspect({source})\ninspector")


def test_the_graph_tab(notebook):
    inspector = inspect(notebook, "normviz.example('vae')")
    before, after = (inspector.locator(".nv-pane").nth(k) for k in (0, 1))
    expect(inspector.locator(".nv-findings")).to_contain_text("on CPU")
    expect(inspector.locator(".nv-spinner")).to_be_hidden()
    # The picture is fitted anew, a frame after the cards have taken their room.
    notebook.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    before.get_by_text("γ").hover()
    expect(after.locator(".nv-lit")).to_have_text("scale ⟨16⟩")

    width = before.locator("svg").bounding_box()["width"]
    press(inspector, "Zoom in")
    assert before.locator("svg").bounding_box()["width"] == pytest.approx(1.25 * width, abs=1)
    press(inspector, "Fit")
    neighbours = before.locator(".nv-neighbour").count()
    press(inspector, "More of the neighbourhood")
    expect(before.locator(".nv-neighbour").nth(neighbours)).to_be_attached()

    before.get_by_role("button", name="Conv node").nth(1).press("Enter")
    expect(inspector.get_by_label("Node details")).to_contain_text("deviation")
    press(inspector, "Walk from here")
    expect(inspector.locator(".nv-pane-title")).to_have_text(["Around Conv"])
    inspector.get_by_label("Find a node or tensor").fill("softmax_output")
    inspector.locator(".nv-hits button").first.click()
    expect(inspector.locator(".nv-pane-title")).to_have_text(["Around Softmax"])
    press(inspector, "Back from the walk")
    expect(after).to_contain_text("GroupNormalization")


def test_the_stepper(notebook):
    steps = open_tab(inspect(notebook, "normviz.example('bert')"), "Step by step")
    expect(steps).to_contain_text("Step 1 of 10")
    press(steps, "Next step")
    expect(steps.locator(".nv-page")).to_contain_text("The mean of each group")
    steps.press("ArrowRight")
    expect(steps.locator(".nv-formula")).to_have_text("x − μ")
    expect(steps.locator(".nv-cell").first).to_be_visible()
    expect(steps).to_contain_text("Epsilon is one constant under the root: 1e-12")


def test_a_refusal_shows_its_node_and_cannot_be_accepted(notebook):
    inspector = inspect(notebook, "normviz.example('lrn-even')")
    expect(inspector.locator(".nv-fault")).to_contain_text("Pad")
    expect(inspector.locator(".nv-fault")).to_be_in_viewport()
    expect(inspector.locator(".nv-findings")).to_contain_text("padded by 2 before")
    expect(inspector.get_by_role("button", name="Accept", exact=True)).to_be_hidden()


def test_the_netron_tab(notebook):
    tab = open_tab(inspect(notebook, "normviz.example('vae')"), "Netron")
    selected = tab.frame_locator("iframe").locator(".node.select")
    expect(tab).to_contain_text("6 of the match's nodes selected")
    expect(selected).to_have_count(6)
    press(tab, "After")
    expect(selected).to_have_count(1)
    expect(selected).to_contain_text("GroupNormalization")


def test_names_stay_text_in_the_widget_the_svg_and_the_report(notebook):
    inspector = inspect(notebook, repr(str(DATA / "gn_metadata.onnx")))
    expect(inspector.locator(".nv-heading")).to_contain_text(MARKUP)
    inspector.locator(".nv-chain").first.press("Enter")
    expect(inspector.get_by_label("Node details")).to_contain_text(MARKUP)
    with notebook.page.expect_download() as download:
        press(inspector, "Download as SVG")
    assert MARKUP in "".join(ET.parse(download.value.path()).getroot().itertext())
    expect(open_tab(inspector, "Netron")).to_have_attribute("data-state", "drawn")
    for name in ("Accept", "Compare model"):
        press(inspector, name)
    expect(open_tab(inspector, "Accuracy")).to_contain_text(MARKUP)  # in the plot of the drift
    assert inspector.locator("img").count() == 0

    notebook.python("inspector.review.report('report.html')")
    page, requests = notebook.page.context.browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report := (notebook.folder / "report.html").as_uri())
    expect(page.locator("summary")).to_contain_text(MARKUP)
    assert (page.locator("img").count(), requests) == (0, [report])
    page.close()


@pytest.mark.parametrize("way", ["example", "path", "upload"])
def test_opening_a_model_in_the_widget(notebook, way):
    inspector, path = inspect(notebook, ""), normviz.example("llama")
    if way == "example":
        inspector.get_by_role("button", name="llama A small Llama").click()
    elif way == "upload":
        inspector.get_by_label("Upload a model").set_input_files(path)
    else:
        for text, selector, words in (("absent.onnx", ".nv-notice", "No such file"), (str(path), ".nv-top", "llama")):
            inspector.get_by_label("Path of a model").fill(text)
            press(inspector, "Open")
            expect(inspector.locator(selector)).to_contain_text(words)
    expect(inspector.locator(".nv-match")).to_have_count(5)
    assert notebook.python("inspector.review.matches[0].kind") == "RMSNormalization"


@pytest.mark.parametrize("width", [700, 1400])
def test_every_control_has_a_name_and_lies_inside_the_widget(notebook, width):
    notebook.page.set_viewport_size({"width": width + 180, "height": 1000})
    inspector = inspect(notebook, "normviz.example('unet')")
    inspector.press("a")
    inspector.press("k")
    faults = """(root) => [...root.querySelectorAll("button, input, select")].filter((control) => {
        const [box, frame] = [control.getBoundingClientRect(), root.getBoundingClientRect()];
        const name = control.ariaLabel || control.labels[0]?.textContent || control.textContent;
        return box.width && (!name || box.left < frame.left || box.right > frame.right);
    }).map((control) => control.outerHTML)"""
    expect(inspector.locator(".nv-findings")).to_contain_text("on CPU")
    for name in ("Graph", "Step by step", "Accuracy", "Speed", "Netron"):
        expect(open_tab(inspector, name)).to_be_visible()
        assert inspector.evaluate(faults) == []
