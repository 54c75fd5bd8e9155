"""The inspector on a laptop's screen, and in a narrow or a filled window."""

import pytest
from graphs import DATA, residual_blocks
from lab import IDS, VAE, drawn, fill_in, inspecting, notice, open_tab, press, tally
from onnx import save
from playwright.sync_api import expect

import normviz
from normviz.examples import EXAMPLES

MEASURE = """(viewport) => {
    const frame = viewport.getBoundingClientRect();
    const isOutside = (part) => {
        const box = part.getBoundingClientRect();
        const [left, right] = [frame.left - box.left, box.right - frame.right];
        return Math.max(left, right, frame.top - box.top, box.bottom - frame.bottom) > 1;
    };
    const size = (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a;
    const spills = (text) => {
        const card = text.closest(".nv-node")?.querySelector(".nv-body").getBoundingClientRect();
        return card && !text.matches(".nv-mark") && text.getBoundingClientRect().right > card.right;
    };
    const texts = [...viewport.querySelectorAll("text")];
    return {
        cards: viewport.querySelectorAll(".nv-chain, .nv-fault").length,
        cut: [...viewport.querySelectorAll(".nv-node, .nv-edge, text")].filter(isOutside).length,
        spilt: texts.filter(spills).length,
        isLegible: Math.min(...texts.map(size)) >= 10.99,
    };
}"""
MISPLACED = """(root) => [...root.querySelectorAll("button, input, select")].filter((control) => {
    const [box, frame] = [control.getBoundingClientRect(), root.getBoundingClientRect()];
    const name = control.ariaLabel || control.labels[0]?.textContent || control.textContent;
    return box.width && !control.closest(".nv-trail") && (!name || box.left < frame.left || box.right > frame.right);
}).map((control) => control.outerHTML)"""

CLIPPED_SETTINGS = """(root) => [...root.querySelectorAll(".nv-settings :is(select, .nv-clipped)")].filter((part) => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.font = `12.5px ${getComputedStyle(part).fontFamily}`;
    const [text, arrow] = part.options ? [part.selectedOptions[0]?.text, 16] : [part.textContent, 0];
    return part.clientWidth && context.measureText(text).width + arrow > part.clientWidth + 1;
}).map((part) => part.outerHTML)"""


def unlike_matches(path, target):
    """One for each sequence of ops."""
    review = normviz.load(path, target, families="all")
    return {tuple(node.op for node in (match.form or match.finding).nodes): match.id for match in review}.values()


def expect_whole(inspector, *, up_to):
    viewport = inspector.locator(".nv-viewport")
    for _ in range(50):  # The picture is laid out again once the table has taken its room.
        found = viewport.evaluate(MEASURE)
        if (cards := found.pop("cards")) > up_to or found == {"cut": 0, "spilt": 0, "isLegible": True}:
            return cards
        inspector.page.wait_for_timeout(100)
    pytest.fail(f"{inspector.get_attribute('data-drawn')} is not whole: {found}")


@pytest.mark.parametrize("target", ["standard", "ort-cuda"])
def test_chains_open_whole_and_legible_and_long_ones_do_in_a_filled_window(notebook, target):
    inspector = notebook.run(inspecting(f"normviz.example('vae'), target={target!r}, python='/bin/false'"))
    assert (inspector.bounding_box()["width"], notebook.page.locator("#filebrowser").is_visible()) == (934, True)
    with_chains = (name for name in EXAMPLES if name not in ("traced", "outlier", "outlier-int8"))
    paths = [*map(normviz.example, with_chains), *sorted(DATA.glob("*keras*.onnx"))]
    sizes = []
    for path in paths if target == "standard" else paths[:2]:
        fill_in(inspector, "Open another model", **{"Path of a model": str(path)})
        expect(inspector.locator(".nv-model")).to_have_text(path.name)
        for key in unlike_matches(path, target):
            notebook.python(f"setattr(inspector, 'selected', {key!r})")
            drawn(inspector, key)
            expect(inspector.locator(".nv-panel [aria-busy=true]:visible")).to_have_count(0)
            sizes.append(expect_whole(inspector, up_to=12))
            if sizes[-1] > 12:
                press(inspector, "Fill the window")
                assert inspector.bounding_box() == {"x": 0, "y": 0, "width": 1366, "height": 768}
                expect_whole(inspector, up_to=100)
                notebook.type("Escape")
    assert max(sizes) > (12 if target == "standard" else 8)


@pytest.mark.parametrize("width", [400, 570, 700, 770, 860, 1400])
def test_the_header_is_one_row_if_it_can_be_and_every_control_has_a_name_and_lies_inside(notebook, width):
    notebook.page.set_viewport_size({"width": width + 432, "height": 768})
    inspector = notebook.run(inspecting("normviz.example('llama-float16'), 'portable', tolerance=0.02"))
    inspector.press("a")
    inspector.press("k")
    assert inspector.locator(".nv-top").bounding_box()["height"] < 45 or width < 900
    assert inspector.evaluate(CLIPPED_SETTINGS) == []
    assert inspector.locator(".nv-name").bounding_box()["width"] >= 80
    for name in ("Graph", "Step by step", "Accuracy", "Speed", "Netron"):
        expect(open_tab(inspector, name)).to_be_visible()
        assert inspector.evaluate(MISPLACED) == []
    expect(inspector.locator(".nv-list")).to_be_visible(visible=width > 800)


def test_the_fullest_header_cuts_off_no_setting(notebook):
    arguments = "normviz.example('llama'), 'portable', precision='float16-io', providers=['cpu', 'cuda']"
    inspector = notebook.run(inspecting(arguments))
    expect(inspector.get_by_role("button", name="Run on")).to_have_text("CPU, CUDA")
    assert inspector.locator(".nv-top").bounding_box()["height"] < 45
    fill_in(inspector, "Run on", Python="/bin/false")
    expect(inspector.get_by_role("button", name="Run on")).to_contain_text("other Python")
    assert inspector.evaluate(CLIPPED_SETTINGS) == inspector.evaluate(MISPLACED) == []


@pytest.mark.parametrize("name", ["groupnorm", "llama", "lrn-even"])
def test_the_details_of_a_node_leave_the_chain_whole(notebook, name):
    inspector = notebook.run(inspecting(f"normviz.example({name!r}), families='norms', python='/bin/false'"))
    inspector.locator(".nv-chain").last.click()
    expect(inspector.get_by_role("region", name="Node details")).to_contain_text("Outputs")
    assert expect_whole(inspector, up_to=100) > 4
    notebook.type("Escape")
    expect(inspector.locator(".nv-forms")).to_be_visible()


@pytest.mark.parametrize("target", ["standard", "ort-cpu", "ort-cuda"])
def test_attention_opens_whole_and_says_what_it_is(notebook, target):
    path = DATA / "llama_grouped_dynamo20.onnx"
    inspector = notebook.run(inspecting(f"{str(path)!r}, target={target!r}, python='/bin/false'"))
    for kind, words in (("Attention", "4 heads of 4, causal"), ("RotaryEmbedding", "4 channels, halves")):
        key = next(match.id for match in normviz.load(path, target, families="all") if match.kind == kind)
        notebook.python(f"setattr(inspector, 'selected', {key!r})")
        drawn(inspector, key)
        expect(inspector.locator(".nv-viewport")).to_contain_text(words)
        expect_whole(inspector, up_to=100)


def test_the_list_folds_away_when_narrow_and_gives_way_to_a_match(notebook):
    notebook.page.set_viewport_size({"width": 1130, "height": 768})
    inspector = notebook.run(VAE)
    press(inspector, "List of matches")
    inspector.locator(".nv-match").nth(2).click()
    expect(inspector.locator(".nv-list")).to_be_hidden()
    notebook.type("a")
    drawn(inspector, IDS[3])


def test_the_result_of_a_save_is_in_sight(notebook):
    inspector = notebook.run("\n" * 14 + VAE)
    notebook.page.locator(".jp-Cell").evaluate("(cell) => cell.scrollIntoView()")
    expect(inspector.locator(".nv-bottom")).not_to_be_in_viewport()
    fill_in(inspector, "Save", File="out.onnx")
    notice(inspector).to_contain_text("Saved")
    notice(inspector).to_be_in_viewport(ratio=1)


def test_a_large_model_shows_its_first_matches_while_the_rest_is_read(notebook):
    save(residual_blocks(200), notebook.folder / "large.onnx")
    held_up = (
        "import threading\nfrom normviz.ui import document\n"
        "go_on, load = threading.Event(), document.LoadedModel\n"
        "document.LoadedModel = lambda *arguments: go_on.wait() and load(*arguments)\n"
    )
    inspector = notebook.run(held_up + inspecting("'large.onnx'"))
    expect(inspector.locator(".nv-viewport")).to_contain_text("LayerNormalization")
    tally(inspector).to_contain_text("matches so far")
    expect(inspector.locator(".nv-progress")).to_contain_text("nodes")
    expect(inspector.get_by_role("button", name="Accept", exact=True)).to_be_disabled()
    inspector.press("j")
    notebook.python("go_on.set()")
    tally(inspector).to_contain_text("200 open")
    press(inspector, "Accept")
    tally(inspector).to_contain_text("1 accepted")
    assert notebook.statuses() == "oa"
