"""Every notebook runs, and so does every Python example in the README and the docs."""

import re
import tomllib
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from normviz.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.any_stack]

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"
EXAMPLES = {
    f"{page.name} {number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL), 1)
}


def title_of(path):
    return nbformat.read(path, 4).cells[0].source.splitlines()[0].removeprefix("# ")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path):
    """Each cell shows something. A widget is dead without a kernel, so the next output must stand in for it."""
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert all(cell.outputs for cell in cells)
    assert any("<svg" in each.get("text/html", "") for each in shown)
    for output, following in pairwise([*shown, {}]):
        assert WIDGET not in output or "nv-still" in following.get("text/html", "")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_asks_a_question_and_says_what_each_cell_means(path):
    kinds = [cell.cell_type for cell in nbformat.read(path, 4).cells]
    assert title_of(path).endswith("?")
    assert kinds == ["markdown", "code"] * (len(kinds) // 2) + ["markdown"]


def test_the_first_notebook_leads_to_each_other_by_its_title_and_no_link_is_broken():
    texts = ["\n".join(cell.source for cell in nbformat.read(path, 4).cells) for path in NOTEBOOKS]
    assert [path.name for path in NOTEBOOKS[1:] if f"[{title_of(path)}]({path.name})" not in texts[0]] == []
    assert set(re.findall(r"\]\((\S+\.ipynb)\)", " ".join(texts))) <= {path.name for path in NOTEBOOKS}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    scope = {}
    exec(EXAMPLES[name], scope)
    assert "normviz" in scope


def test_the_commands_of_the_readme_run_as_they_stand(capsys):
    commands = re.findall(r"\| `normviz ([^`]*)`", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert len(commands) > 10
    for command in commands:
        status, printed = main(command.split()), capsys.readouterr()
        finds_a_fault = command.startswith(("diff", "check", "audit"))
        assert status == finds_a_fault or "--provider cuda" in command, printed


def test_every_link_leads_to_a_page_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            goal = page.parent / file if file else page
            assert goal.exists(), (page.name, file)
            assert not anchor or anchor in anchors(goal), (page.name, file, anchor)


def test_the_install_line_for_a_gpu_environment_names_every_dependency_but_the_runtime():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [f'"{each}"' for each in project["dependencies"] if not each.startswith("onnxruntime")]
    words = (ROOT / "docs/install.md").read_text(encoding="utf-8").replace("\\\n", "").split()
    assert f"pip install {' '.join(wanted)} ```" in " ".join(words)
