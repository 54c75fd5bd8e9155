"""A lesson that is saved as a page steps without a kernel or a network, and a saved notebook keeps its pictures."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import onnx
import pytest
from graphs import layer_norm
from lab import LAPTOP, inspecting, open_tab, press
from playwright.sync_api import expect

import normviz

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
MARKUP = "</script><img src=x onerror=alert(1)>\"'<!--"


@contextmanager
def opened(browser, path, **options):
    """A saved page in a browser without a network. It must raise no error, and ask for nothing but itself."""
    events = []
    with browser.new_context(offline=True, viewport=LAPTOP, **options) as context:
        page = context.new_page()
        for name in ("pageerror", "console", "dialog"):
            page.on(name, lambda event: events.append(event))
        page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
        page.goto(path.as_uri())
        yield page
    assert events == []


@pytest.fixture
def saved():
    return normviz.load(normviz.example("groupnorm")).matches[0].save_lesson("lesson.html")


def test_a_saved_lesson_steps_by_buttons_keys_and_nodes(browser, saved):
    with opened(browser, saved) as page:
        shown, lit = page.locator("section:visible"), page.locator(".nv-picked .nv-op")
        expect(page.get_by_role("heading")).to_have_text("GroupNorm, step by step")
        expect(shown).to_contain_text("3 groups of 2 channels")
        press(page, "Next step")
        expect(shown).to_contain_text("x₁ = reshape(x)")
        expect(lit).to_have_text("Reshape")
        page.keyboard.press("ArrowRight")
        expect(shown).to_contain_text("(2 + 13 + 7 + 1 + 3 + 4) / 6 = 5")
        expect(page.get_by_role("status")).to_have_text("Step 3 of 11")
        for _ in range(3):
            page.keyboard.press("ArrowLeft")
        expect(page.get_by_role("button", name="Previous step")).to_be_disabled()
        page.locator(".nv-node:visible", has_text="Mul").click()
        expect(shown).to_contain_text("y₁ = z₁ · γ")
        press(page.get_by_role("group", name="Steps"), "As GroupNorm")
        expect(lit).to_have_text("GroupNormalization")
        expect(page.locator(".nv-strip svg:visible")).to_have_count(1)


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_it_follows_the_colour_scheme(browser, saved, scheme, is_dark):
    def is_dim(selector, colour):
        red = page.locator(selector).first.evaluate(f"(part) => getComputedStyle(part).{colour}.match(/\\d+/)[0]")
        return int(red) < 128

    with opened(browser, saved, color_scheme=scheme) as page:
        assert [is_dim("body", "backgroundColor"), is_dim("section .nv-paper", "fill")] == [is_dark] * 2
        assert [is_dim("section p", "color"), is_dim(".nv-value", "fill")] == [not is_dark] * 2


def test_it_shows_every_page_in_print_and_without_scripts(browser, saved):
    with opened(browser, saved, java_script_enabled=False) as page:
        expect(page.locator("section:visible")).to_have_count(11)
    with opened(browser, saved) as page:
        expect(page.locator("section:visible")).to_have_count(1)
        page.emulate_media(media="print")
        expect(page.locator("section:visible")).to_have_count(11)


def test_text_from_the_model_stays_text_in_it(browser):
    proto = layer_norm(two=4.0)
    for node in proto.graph.node:
        node.name = f"{MARKUP}{node.name}"
    onnx.save(proto, "<i>.onnx")
    with opened(browser, normviz.load("<i>.onnx").matches[0].save_lesson("lesson.html")) as page:
        expect(page.locator("section:visible")).to_contain_text(MARKUP)
        expect(page.locator("header")).to_contain_text("<i>.onnx")
        assert (page.locator("img, i").count(), page.locator("script").count()) == (0, 1)


def test_a_refusal_opens_with_what_to_do_and_is_exported_by_a_button(notebook, browser):
    inspector = notebook.run(inspecting("normviz.example('lrn-even')"))
    steps = open_tab(inspector, "Step by step")
    expect(steps.locator(".nv-page").get_by_text("What to do")).to_be_in_viewport(ratio=1)
    expect(steps.locator(".nv-picked .nv-op")).to_have_text("Pad")
    with notebook.page.expect_download() as download:
        press(inspector, "Download the lesson as one HTML page")
    assert download.value.suggested_filename == "layer.0.lesson.html"
    download.value.save_as(path := Path("exported.html").absolute())
    with opened(browser, path) as page:
        expect(page.locator("section:visible")).to_contain_text("What to do")
        page.keyboard.press("ArrowRight")
        expect(page.get_by_role("status")).to_have_text("Step 2 of 13")


def test_the_notebook_on_groupnorm_reopens_with_its_pictures_and_no_dead_widget(notebook):
    cells = json.loads((NOTEBOOKS / "2-how-the-fold-works.ipynb").read_text(encoding="utf-8"))["cells"]
    notebook.run(*("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), "print('The end')")
    outputs, folder = notebook.page.locator(".jp-OutputArea"), notebook.folder.name
    expect(outputs.last).to_contain_text("The end")
    notebook.command("docmanager:save")
    shutil.copy(notebook.folder / "test.ipynb", notebook.folder / "copy.ipynb")
    notebook.page.goto(f"{notebook.address}/lab/workspaces/{folder}/tree/{folder}/copy.ipynb")
    notebook.wait_for_kernel()
    expect(outputs.last).to_contain_text("The end")
    expect(outputs.locator(".nv-figure :is(svg, img):visible")).to_have_count(2)
    dead = outputs.get_by_text("Error displaying widget")
    expect(dead.first).to_be_attached()  # That of the inspector, which its picture hides.
    assert [each.is_visible() for each in dead.all()] == [False]
