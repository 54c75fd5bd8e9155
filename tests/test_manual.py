"""Every notebook runs, and so does every Python example in the README and the docs."""

import re
import tomllib
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = [pytest.mark.slow, pytest.mark.any_stack]

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.name} {number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL), 1)
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("<svg" in text for output in outputs for text in map(str, output.get("data", {}).values()))
    assert "Traceback" not in str(notebook.metadata)  # an error under a slider lands in the widget's state


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    scope = {}
    exec(EXAMPLES[name], scope)
    assert "normviz" in scope


def test_the_install_line_for_a_gpu_environment_names_every_dependency_but_the_runtime():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [f'"{each}"' for each in project["dependencies"] if not each.startswith("onnxruntime")]
    words = (ROOT / "README.md").read_text(encoding="utf-8").replace("\\\n", "").split()
    assert f"pip install {' '.join(wanted)} ```" in " ".join(words)
