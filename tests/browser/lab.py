"""Start real JupyterLab through `normviz lab`, and drive its notebooks with Playwright."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import Error, expect

import normviz

CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
LAPTOP = {"width": 1366, "height": 768}
_KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
KERNEL_IS_READY = f"{_KERNEL}?.connectionStatus === 'connected' && {_KERNEL}.status === 'idle'"
_CLOSE_ALL = """() => {
    if (!window.jupyterapp || document.body.dataset.jpThemeLight !== "true") return false;
    for (const widget of [...jupyterapp.shell.widgets("main")]) widget.dispose();
    return !document.querySelector(".jp-Dialog, .nv-inspector");
}"""

expect.set_options(timeout=60_000)


def find_program(*names):
    return next(filter(None, map(shutil.which, names)), None)


def find_chromium():
    return find_program(os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")


def inspecting(arguments):
    """The source of a cell."""
    return f"import normviz\ninspector = normviz.inspect({arguments})\ninspector"


VAE = inspecting("normviz.example('vae'), families='norms'")
IDS = [match.id for match in normviz.load(normviz.example("vae")).matches]


def write_notebook(path, *sources):
    cells = [
        {"cell_type": "code", "metadata": {}, "source": s, "outputs": [], "execution_count": None} for s in sources
    ]
    kernel = {"name": "python3", "display_name": "Python 3"}
    path.write_text(
        json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {"kernelspec": kernel}, "cells": cells})
    )


@contextmanager
def serve(folder):
    """Yields the address and the token of a server that works in `folder`, with settings of its own."""
    private = folder / ".jupyter-private"
    for name, values in _SETTINGS.items():
        file = private / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    names = ("JUPYTER_CONFIG", "JUPYTER_DATA", "JUPYTER_RUNTIME", "JUPYTERLAB_SETTINGS", "JUPYTERLAB_WORKSPACES")
    environment = {f"{name}_DIR": str(private / name.split("_")[1].lower()) for name in names}
    port = free_port()
    token, address = secrets.token_hex(8), f"http://127.0.0.1:{port}"
    flags = [
        *("--no-browser", "--ip", "127.0.0.1", "--port", str(port), f"--IdentityProvider.token={token}"),
        *("--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--JupyterNotebookApp.expose_app_in_browser=True",
    ]
    with running(["normviz", "lab", *flags], folder, environment, f"{address}/api/status?token={token}"):
        yield address, token


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(module_and_flags, folder, environment, url):
    """Run a Python module as a server for as long as this context lasts. It begins once `url` answers."""
    with (folder / ".log").open("w") as log:
        command = [sys.executable, "-m", *module_and_flags]
        server = subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log)
    try:
        _wait_for(url, server, folder / ".log")
        yield
    finally:
        server.terminate()
        server.wait(60)


def _wait_for(url, server, log):
    for _ in range(480):
        with suppress(OSError), _DIRECT.open(url, timeout=5):
            return
        if server.poll() is not None:
            break
        time.sleep(0.25)
    raise RuntimeError(f"The server did not start:\n{log.read_text()}")


def _delete(url, headers):
    with suppress(OSError):  # The server may have ended, and its kernels with it.
        _DIRECT.open(urllib.request.Request(url, headers=headers, method="DELETE"), timeout=60).close()


class Window:
    """One page with JupyterLab, which takes seconds to load, so that tests share it until one changes it."""

    def __init__(self, browser, server):
        self._browser, (self.address, self.token) = browser, server
        self.requests, self.errors = [], []
        self._open_page()

    def _open_page(self):
        # Without a GPU, painting a spinner takes most of a core.
        self.page, self._loads = self._browser.new_page(viewport=LAPTOP, reduced_motion="reduce"), 0
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", self._on_dialog)
        self.page.on("load", self._on_load)

    def _on_dialog(self, dialog):
        if dialog.type != "beforeunload":
            self.errors.append(f"a dialog opened: {dialog.message}")
        dialog.accept()

    def _on_load(self, _):
        self._loads += 1

    def show(self, path):
        """Open a notebook, by its path on the server."""
        if self._loads:
            self.page.evaluate("async (path) => { await jupyterapp.commands.execute('docmanager:open', {path}) }", path)
        else:
            self.page.goto(f"{self.address}/lab/workspaces/{secrets.token_hex(4)}/tree/{path}?token={self.token}")

    def tidy(self):
        """Close every notebook, and end its kernel."""
        is_reusable = self._loads == 1 and self.page.evaluate(_CLOSE_ALL)
        if not is_reusable:
            with suppress(Error):  # A navigation of JupyterLab's own may cut this one short.
                self.page.goto("about:blank")  # JupyterLab raises errors of its own when a kernel goes from under it.
        api, headers = self.page.request, {"Authorization": f"token {self.token}"}
        for session in api.get(f"{self.address}/api/sessions", headers=headers).json():
            url = f"{self.address}/api/sessions/{session['id']}"
            # A kernel takes over a second to end, and the next test need not wait for that.
            threading.Thread(target=_delete, args=[url, headers]).start()
        if is_reusable:
            self.page.set_viewport_size(LAPTOP)
            self.page.mouse.move(0, 0)
        else:
            self.page.close()
            self._open_page()
        self.requests.clear()
        self.errors.clear()


class Notebook:
    """One notebook in a folder of its own, with a kernel of its own."""

    def __init__(self, window, folder):
        self._window, self.page, self.address, self.token = window, window.page, window.address, window.token
        self.requests, self.errors = window.requests, window.errors
        self.folder = Path(folder) / secrets.token_hex(4)
        self.folder.mkdir()

    def run(self, *sources):
        """Run these cells in a new notebook, and return the first inspector."""
        write_notebook(self.folder / "test.ipynb", *sources)
        self._window.show(f"{self.folder.name}/test.ipynb")
        self.wait_for_kernel()
        self.command("notebook:run-all-cells")
        inspector = self.page.locator(".nv-inspector").first
        inspector.wait_for(timeout=120_000)
        inspector.evaluate("(root) => root.scrollIntoView({block: 'center'})")
        return inspector

    def wait_for_kernel(self):
        self.page.wait_for_function(KERNEL_IS_READY, timeout=120_000)

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def python(self, expression):
        """The value of an expression in the kernel, through JSON."""
        script = f"""async (value) => {{
            const reply = await {_KERNEL}.requestExecute({{code: "", user_expressions: {{value}}}}).done;
            return reply.content.user_expressions.value;
        }}"""
        reply = self.page.evaluate(script, f"__import__('json').dumps({expression}, default=str).encode().hex()")
        assert reply["status"] == "ok", reply
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def statuses(self, name="inspector"):
        """The first letter of each, without the open ones at the end."""
        return self.python(f"''.join(match.status[0] for match in {name}.review.matches)").rstrip("o")

    def keep_busy(self, until):
        """Run a cell that ends once this file exists."""
        code = f"import os, time\nwhile not os.path.exists({str(until)!r}): time.sleep(0.05)"
        self.page.evaluate(f"(code) => void {_KERNEL}.requestExecute({{code}})", code)

    def type(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def open_tab(inspector, name):
    inspector.get_by_role("tab", name=name).click()
    return inspector.get_by_role("tabpanel", name=name)


def tally(inspector):
    return expect(inspector.locator(".nv-tally"))


def notice(inspector):
    return expect(inspector.locator(".nv-notice:not(.nv-unsaved)"))


def drawn(inspector, key):
    expect(inspector).to_have_attribute("data-drawn", key)


def form_row(inspector, name):
    return inspector.locator(".nv-forms tbody tr").filter(has=inspector.page.get_by_label(name, exact=True))


def fill_in(inspector, opener, **fields):
    """Open a dialog, fill in its fields by their labels, and press Enter in the last."""
    press(inspector, opener)
    dialog = inspector.get_by_role("dialog")
    for label, text in fields.items():
        (field := dialog.get_by_label(label, exact=True)).fill(text)
    field.press("Enter")
    return dialog
