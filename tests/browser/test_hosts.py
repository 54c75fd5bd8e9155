"""The main path of the inspector in Jupyter Notebook, in marimo, and in a frame as VS Code and Colab show it."""

import onnx
import pytest
from lab import (
    IDS,
    KERNEL_IS_READY,
    LAPTOP,
    VAE,
    drawn,
    fill_in,
    free_port,
    notice,
    open_tab,
    press,
    running,
    tally,
    write_notebook,
)
from playwright.sync_api import expect

MARIMO = """import marimo

app = marimo.App(width="full")


@app.cell
def _():
    {}
    return
"""


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport=LAPTOP, reduced_motion="reduce"), []
    page.on("pageerror", lambda error: errors.append(error.stack))
    yield page
    page.close()
    assert [stack for stack in errors if "blob:" in stack] == []  # Those of the hosts' own scripts do not count.


def fold_two_and_save(page, inspector, folder):
    """Look at the forms, the map, the lesson and Netron, accept by mouse and by key, and save."""
    drawn(inspector, IDS[0])
    expect(inspector.locator(".nv-forms")).to_contain_text("✓ same", timeout=120_000)
    expect(inspector.page.get_by_text("This is a picture of the inspector")).to_be_hidden()
    inspector.locator(".nv-native").click()
    expect(inspector.get_by_role("region", name="Node details")).to_contain_text("num_groups")
    press(inspector, "Accept")
    drawn(inspector, IDS[1])
    page.keyboard.press("a")
    tally(inspector).to_contain_text("2 accepted")
    expect(open_tab(inspector, "Step by step")).to_contain_text("GroupNorm")
    expect(open_tab(inspector, "Netron")).to_have_attribute("data-state", "drawn")
    press(inspector, "Model")
    expect(inspector.get_by_role("button", name="Module decoder / mid_block")).to_contain_text("✓✓")
    fill_in(inspector, "Save", File=str(folder / "out.onnx"))
    notice(inspector).to_contain_text("2 folds")
    expect(inspector.get_by_role("button", name="Save")).to_be_focused()
    assert [node.op_type for node in onnx.load(folder / "out.onnx").graph.node].count("GroupNormalization") == 2


@pytest.mark.parametrize("is_framed", [False, True], ids=["alone", "in a frame"])
def test_notebook_7(page, server, lab_folder, tmp_path, is_framed):
    address, token = server
    write_notebook(lab_folder / f"{tmp_path.name}.ipynb", VAE)
    url = f"{address}/notebooks/{tmp_path.name}.ipynb?token={token}"
    sizes = []
    page.on("websocket", lambda line: line.on("framereceived", lambda message: sizes.append(len(message))))
    page.goto(f"{address}/login" if is_framed else url)  # Only a page of the server itself may frame it.
    if is_framed:
        page.set_content(f'<iframe name="host" src="{url}" width="1340" height="740"></iframe>')
    host = page.frame("host") if is_framed else page.main_frame
    host.wait_for_function(KERNEL_IS_READY, timeout=120_000)
    assert host.evaluate("jupyterapp.name") == "Jupyter Notebook"
    host.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    inspector = host.locator(".nv-inspector")
    fold_two_and_save(page, inspector, tmp_path)
    expect(inspector.get_by_label("Fill the window")).to_be_visible(visible=not is_framed)
    assert 500_000 < max(sizes) < 1_000_000


def test_marimo(page, tmp_path):
    (tmp_path / "cells.py").write_text(MARIMO.format(VAE.replace("\n", "\n    ")))
    settings = "[display]\ntheme = 'dark'\n[runtime]\nauto_instantiate = true\n"
    (tmp_path / ".marimo.toml").write_text(settings)
    port = free_port()
    command = ["marimo", "edit", "cells.py", "--headless", "--no-token", "--skip-update-check", "--port", str(port)]
    private = {f"XDG_{name}_HOME": str(tmp_path) for name in ("CONFIG", "STATE", "CACHE")}
    address = f"http://127.0.0.1:{port}"
    with running([*command, "--host", "127.0.0.1"], tmp_path, private, f"{address}/health"):
        page.route(lambda url: not url.startswith((address, "blob:")), lambda route: route.abort())
        page.goto(address)
        inspector = page.locator(".nv-inspector")
        fold_two_and_save(page, inspector, tmp_path)
        expect(inspector).to_have_css("background-color", "rgb(17, 17, 17)")
