"""How quickly the inspector draws in real JupyterLab, beside Netron's viewer on the same model.

Usage: python inspector.py UNET   (needs the test extra and Chromium)
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import onnx
from playwright.sync_api import expect, sync_playwright
from synthetic import chains

sys.path.append(str(Path(__file__).parents[1] / "tests" / "browser"))
from lab import CHROMIUM_FLAGS, Notebook, find_chromium, open_tab, serve

# From a key press until the frame that shows the result has been painted.
TIME_KEYS = """async (root, [key, selector]) => {
    const times = [];
    for (let count = 0; count < 40; count++) {
        const began = performance.now();
        const changed = new Promise((resolve) => {
            new MutationObserver(resolve).observe(root.querySelector(selector), {childList: true});
        });
        root.dispatchEvent(new KeyboardEvent("keydown", {key}));
        await changed;
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        times.push(performance.now() - began);
        await new Promise((resolve) => setTimeout(resolve, 150));
    }
    return times;
}"""


def measure(notebook, path, *, netron):
    notebook.run("import IPython.display as d; d.HTML('<p class=nv-inspector>ready</p>')")
    code = f"import normviz; normviz.inspect({str(path)!r})"
    notebook.page.evaluate("code => jupyterapp.shell.currentWidget.model.sharedModel.cells[0].setSource(code)", code)
    inspector, began = notebook.page.locator(".nv-inspector"), time.perf_counter()
    notebook.command("notebook:run-all-cells")
    inspector.locator(".nv-chain").first.wait_for(timeout=300_000)
    print(f"{path.name}: first picture {time.perf_counter() - began:.1f} s after running the cell in a new kernel")
    for action, arguments in {"select": ["j", ".nv-panes"], "accept": ["a", ".nv-tally"]}.items():
        print(f"{path.name}: {action} {median(inspector.evaluate(TIME_KEYS, arguments)):.0f} ms at the median of 40")
    if netron:
        expect(inspector.locator(".nv-findings")).to_contain_text("on CPU")  # so that the worker has finished
        began = time.perf_counter()
        expect(open_tab(inspector, "Netron")).to_have_attribute("data-state", "drawn", timeout=600_000)
        print(f"{path.name}: Netron's first picture {time.perf_counter() - began:.1f} s")
    notebook.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder)) as server, sync_playwright() as playwright:
        many = Path(folder, "5000-matches.onnx")
        onnx.save(chains(5000, ["N", 8, "H", "W"], 4, filler=2), many)
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_FLAGS)
        for model in (Path(sys.argv[1]).absolute(), many):
            page = browser.new_page(viewport={"width": 1400, "height": 1000})
            measure(Notebook(page, server, folder), model, netron=model != many)
