"""How quickly the inspector draws in real JupyterLab, beside Netron's viewer on the same model.

Usage: python inspector.py [MODEL...]   (each with 41 folds or more; needs the test extra and Chromium)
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
from lab import CHROMIUM_FLAGS, Notebook, Window, find_chromium, open_tab, serve

# From a key press until the frame that shows the result has been painted.
TIME_KEYS = """async (root, [key, selector]) => {
    const times = [];
    for (let count = 0; count < 20; count++) {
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

# From running the cell: the first picture, the same in the live widget, and all matches listed.
TIME_OPENING = """async (selectors) => {
    const began = performance.now();
    jupyterapp.commands.execute("notebook:run-all-cells");
    return Promise.all(selectors.map(async (selector) => {
        while (!document.querySelector(selector)) await new Promise((resolve) => setTimeout(resolve, 25));
        return (performance.now() - began) / 1000;
    }));
}"""

# From running the cell, with "Model" pressed as soon as it is there: the model read, and its map drawn.
TIME_MAP = """async () => {
    const began = performance.now();
    const found = async (selector) => {
        while (!document.querySelector(selector)) await new Promise((resolve) => setTimeout(resolve, 10));
        return document.querySelector(selector);
    };
    jupyterapp.commands.execute("notebook:run-all-cells");
    (await found(".nv-top .nv-switcher button")).click();
    const milestones = [".nv-top .nv-primary:enabled", ".nv-module"];
    return Promise.all(milestones.map((each) => found(each).then(() => (performance.now() - began) / 1000)));
}"""

# Each time the closed module with the most nodes, and those before it stay open.
TIME_MODULES = """async () => {
    const [times, map] = [[], document.querySelector(".nv-map .nv-viewport")];
    const size = (module) => Number(module.querySelector(".nv-faint").textContent.split(" ")[0].replace(",", ""));
    for (let count = 0; count < 20; count++) {
        await new Promise((resolve) => setTimeout(resolve, 300));
        const [largest] = [...map.querySelectorAll("[aria-expanded=false]")].sort((a, b) => size(b) - size(a));
        const changed = new Promise((resolve) => new MutationObserver(resolve).observe(map, {childList: true}));
        const began = performance.now();
        largest.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}));
        await changed;
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        times.push(performance.now() - began);
    }
    return times;
}"""
MILESTONES = {
    "first picture": ".nv-chain",
    "live picture": ".nv-viewport .nv-chain",
    "all matches": ".nv-top .nv-primary:enabled",
}


def prepare(notebook, path):
    notebook.run("import IPython.display as d; d.HTML('<p class=nv-inspector>ready</p>')")
    code = f"import normviz; normviz.inspect({str(path)!r})"
    notebook.page.evaluate("code => jupyterapp.shell.currentWidget.model.sharedModel.cells[0].setSource(code)", code)
    notebook.page.wait_for_timeout(3000)  # until JupyterLab has finished starting


def measure_map(notebook, path):
    prepare(notebook, path)
    read, opening = notebook.page.evaluate(TIME_MAP)
    times = notebook.page.evaluate(TIME_MODULES)
    print(f"{path.name}: the map {opening:.1f} s after running the cell in a new kernel")
    print(f"{path.name}: the map {opening - read:.1f} s after the model is read")
    print(f"{path.name}: a module opens in {median(times):.0f} ms at the median of 20, at worst {max(times):.0f}")


def measure(notebook, path, *, netron):
    prepare(notebook, path)
    seconds = notebook.page.evaluate(TIME_OPENING, list(MILESTONES.values()))
    for milestone, taken in zip(MILESTONES, seconds, strict=True):
        print(f"{path.name}: {milestone} {taken:.1f} s after running the cell in a new kernel")
    inspector = notebook.page.locator(".nv-inspector")
    for action, arguments in {"select": ["j", ".nv-viewport"], "accept": ["a", ".nv-tally"]}.items():
        print(f"{path.name}: {action} {median(inspector.evaluate(TIME_KEYS, arguments)):.0f} ms at the median of 20")
    if netron:
        expect(inspector.locator(".nv-forms")).to_contain_text("same")
        expect(inspector.locator(".nv-spinner")).to_be_hidden()  # so that the worker has finished
        began = time.perf_counter()
        expect(open_tab(inspector, "Netron")).to_have_attribute("data-state", "drawn", timeout=600_000)
        print(f"{path.name}: Netron's first picture {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder)) as server, sync_playwright() as playwright:
        many = Path(folder, "5000-matches.onnx")
        onnx.save(chains(5000, ["N", 8, "H", "W"], 4, filler=2), many)
        window = Window(playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_FLAGS), server)
        for model in (*(Path(name).absolute() for name in sys.argv[1:]), many):
            measure(Notebook(window, folder), model, netron=model != many)
            window.tidy()
            measure_map(Notebook(window, folder), model)
            window.tidy()
