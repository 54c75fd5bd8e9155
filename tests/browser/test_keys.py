"""No key that is pressed in the inspector reaches JupyterLab, which would take it for a command on the cell."""

import string

import pytest
from lab import IDS, VAE, drawn, form_row, inspecting, press, tally
from playwright.sync_api import expect

CELLS = """() => jupyterapp.shell.currentWidget.model.sharedModel.cells.map((cell) => [cell.cell_type, cell.source])"""
# JupyterLab also has commands for two presses of D, I and 0, and for the digits.
KEYS = [*string.ascii_lowercase, *"ddii0012", "Shift+M", "Shift+L", "Delete", "ArrowUp", "ArrowDown", "Enter", "Escape"]


def by_name(role, name):
    return lambda inspector: inspector.get_by_role(role, name=name, exact=True).first


def on_tab(name):
    def control(inspector):
        inspector.get_by_role("tab", name=name).dispatch_event("click")
        return inspector.get_by_role("tabpanel")

    return control


def in_dialog(opener, selector):
    def control(inspector):
        if not inspector.get_by_role("dialog").count():
            press(inspector, opener)
            inspector.get_by_role("dialog").wait_for()
        return inspector.get_by_role("dialog").locator(selector).first

    return control


CONTROLS = {
    "of the frame": [
        lambda inspector: inspector,
        by_name("combobox", "Target"),
        by_name("button", "Matches"),
        by_name("button", "Undo"),  # which disables itself
        by_name("searchbox", "Filter"),
        by_name("group", "Matches"),
        by_name("button", "mid_block"),
    ],
    "of the panel": [
        by_name("button", "Accept"),
        by_name("tab", "Graph"),
        by_name("button", "Mul node"),  # which is drawn anew
        by_name("searchbox", "Find a node or tensor"),
        by_name("radio", "native"),
        lambda inspector: inspector.locator(".nv-notes summary"),
        on_tab("Accuracy"),
    ],
    "of dialogs": [
        in_dialog("Inputs", "input"),
        in_dialog("Inputs", "textarea"),
        in_dialog("Run on", "[type=checkbox]"),
        in_dialog("Save", "select"),
        in_dialog("Keys", "button"),
    ],
}


@pytest.mark.parametrize("kind", CONTROLS)
def test_every_letter_and_enter_with_the_focus_on_each_kind_of_control(notebook, kind):
    inspector = notebook.run(VAE, "1 + 1")
    cells = notebook.page.evaluate(CELLS)
    notebook.page.evaluate(
        "() => { window.ran = []; jupyterapp.commands.commandExecuted.connect((_, {id}) => ran.push(id)) }"
    )
    for control_of in CONTROLS[kind]:
        notebook.python(
            "[inspector.review.reopen(*inspector.review), inspector.review.reject(inspector.review.matches[-1])]"
        )
        notebook.python(f"setattr(inspector, 'selected', {IDS[0]!r})")
        drawn(inspector, IDS[0])
        for key in KEYS:
            # If a key has removed it, the focus must have stayed inside all the same.
            control_of(inspector).evaluate_all("([control]) => control?.focus()")
            notebook.type(key)
            assert inspector.evaluate("(root) => root.contains(document.activeElement)"), key
            expect(inspector.locator("button", has_text="Working…")).to_have_count(0)
        notebook.type("Escape", "Escape")
        inspector.get_by_label("Filter").fill("")
    # JupyterLab looks up its kernels by itself whenever one ends, as that of the last test may meanwhile.
    ran = [command for command in notebook.page.evaluate("ran") if not command.endswith(":get-kernel")]
    assert (ran, notebook.page.evaluate(CELLS)) == ([], cells)


def test_the_keys_of_the_inspector(notebook):
    inspector = notebook.run(VAE, "1 + 1")
    inspector.focus()
    notebook.type("a", "j", "r", "ArrowDown", "a", "u")
    tally(inspector).to_contain_text("1 accepted · 1 rejected")
    drawn(inspector, IDS[4])
    assert notebook.statuses() == "aor"
    notebook.type("k", "ArrowUp", "o")
    tally(inspector).to_contain_text("1 accepted · 0 rejected")
    notebook.type("Shift+Enter")
    expect(notebook.page.locator(".jp-Cell").first.locator(".jp-InputPrompt")).to_have_text("[3]:")


def test_a_dropdown_keeps_its_arrows_and_passes_letters_on(notebook):
    inspector = notebook.run(VAE)
    target = inspector.get_by_label("Target")
    target.press("ArrowDown")
    expect(form_row(inspector, "layer-norm").get_by_role("radio")).to_be_checked()
    expect(target).to_be_focused()
    notebook.type("p", "r")
    tally(inspector).to_contain_text("1 rejected")
    assert notebook.python("inspector.review.target") == "ort-cpu"


def test_no_key_decides_behind_a_dialog_or_the_results(notebook):
    inspector = notebook.run(inspecting("normviz.example('llama'), families='norms'"))
    press(inspector, "Save")
    inspector.locator(".nv-shade").click(position={"x": 5, "y": 5})
    inspector.get_by_role("dialog").get_by_role("heading").click()
    notebook.type("a", "r", "Escape")
    press(inspector, "Results")
    notebook.type("a", "r")
    press(inspector, "Matches")
    notebook.type("j", "r")
    tally(inspector).to_contain_text("1 rejected")
    assert notebook.statuses() == "or"
