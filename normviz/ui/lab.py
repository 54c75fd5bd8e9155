"""`normviz lab`: put the notebooks in the working folder, and start JupyterLab on one."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from normviz.errors import NormvizError
from normviz.files.source import open_model

FOLDER = "normviz-notebooks"
_FIRST = "1-quick-start.ipynb"


def launch(model: str | None, flags: Sequence[str]) -> int:
    notebook = prepare(model, Path.cwd())
    command = [sys.executable, "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{notebook}", *flags]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container, where Jupyter would refuse to start
        command.append("--allow-root")
    # The kernel is the first "python" on the path, and it must be the one that has normviz.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if os.name == "posix":
        os.execv(sys.executable, command)  # so that signals reach JupyterLab itself
    return subprocess.call(command)


def prepare(model: str | None, working: Path) -> str:
    """Write the notebooks that are missing, overwriting none, and return the relative path of the one to open."""
    path = open_model(model).path if model else None  # bad input should fail here, and not in the browser
    folder = working / FOLDER
    try:
        folder.mkdir(exist_ok=True)
        for original in _bundled():
            if not (folder / original.name).exists():
                (folder / original.name).write_bytes(original.read_bytes())
        name = _notebook_for(path, folder) if path else _FIRST
    except OSError as error:
        raise NormvizError(
            f"Cannot write the notebooks to {folder}: {error.strerror}. Start in another folder."
        ) from None
    return f"{FOLDER}/{name}"


def _bundled() -> list[Path]:
    package = Path(__file__).parents[1]
    in_wheel, in_checkout = package / "notebooks", package.parent / "notebooks"
    return sorted((in_wheel if in_wheel.is_dir() else in_checkout).glob("*.ipynb"))


def _notebook_for(model: Path, folder: Path) -> str:
    """The file name of the notebook that inspects a model, which is written if there is none.

    Many models are called model.onnx, so a notebook is reused only if it was made for this one.
    """
    plain = "".join(c if c.isascii() and c.isalnum() else "-" for c in model.stem).strip("-")[:60] or "model"
    for number in itertools.count(1):
        stem = f"inspect-{plain}" if number == 1 else f"inspect-{plain}-{number}"
        file = folder / f"{stem}.ipynb"
        if not file.exists():
            file.write_text(json.dumps(_new_notebook(model, f"{stem}.decisions.json"), indent=1))
        if _mentions(file, model):
            break
    return file.name


def _mentions(notebook: Path, model: Path) -> bool:
    """Whether a notebook holds the model's path, escaped as a Python string inside a JSON string."""
    in_python = ascii(str(model))[1:-1]
    in_json = json.dumps(in_python)[1:-1]
    return in_json.encode() in notebook.read_bytes()


def _new_notebook(model: Path, decisions: str) -> dict[str, object]:
    hint = "Click the cell below and press **Shift+Enter**. Your decisions are saved as you make them."
    code = f"import normviz\n\ninspector = normviz.inspect({str(model)!a}, decisions={decisions!r})\ninspector"
    cells: list[dict[str, object]] = [
        {"id": "hint", "cell_type": "markdown", "metadata": {}, "source": hint},
        {"id": "open", "cell_type": "code", "metadata": {}, "source": code, "outputs": [], "execution_count": None},
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return {"nbformat": 4, "nbformat_minor": 5, "metadata": {"kernelspec": kernel}, "cells": cells}
