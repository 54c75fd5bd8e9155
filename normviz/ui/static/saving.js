// The dialogs that save, load decisions, and give them as code.

import { buttonRow, field, openDialog, openForm } from "./dialog.js";
import { button, copy, h, select } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

const SAVEABLE = { model: "Model with the accepted folds", decisions: "Decisions (JSON)", report: "Report (HTML)" };

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function saveDialog(kernel, root) {
  const { folder, names } = await kernel.ask("names");
  const path = pathInput(names.model);
  /** @type {Saveable} */
  let what = "model";
  const choice = select("What to save", SAVEABLE, (value) => {
    if (path.value === names[what]) path.value = names[value];
    what = value;
  });
  openForm(root, {
    title: "Save",
    fields: [field("What", choice), field("File", path, `Relative to ${folder}`)],
    verb: "Save",
    confirmingVerb: "Overwrite",
    submit: (isConfirmed) => kernel.command("save", { what, path: path.value, is_confirmed: isConfirmed }),
  });
}

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function loadDialog(kernel, root) {
  const { folder, names } = await kernel.ask("names");
  const path = pathInput(names.decisions);
  openForm(root, {
    title: "Load decisions",
    fields: [field("File", path, `Relative to ${folder}. The file's target, opset and shapes come with it.`)],
    verb: "Load",
    confirmingVerb: "Replace mine",
    submit: (isConfirmed) => kernel.command("load_decisions", { path: path.value, is_confirmed: isConfirmed }),
  });
}

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function codeDialog(kernel, root) {
  const code = h("pre.code", { tabindex: 0, "aria-label": "Python code" }, await kernel.ask("code"));
  const state = h("span.small.grow", { role: "status" });
  const copyCode = async () => {
    state.textContent = await copy(code);
  };
  openDialog(root, "Python that repeats your decisions", (close) => [
    code,
    buttonRow(state, button("Close", close), button("Copy", copyCode, { style: "primary" })),
  ]);
  await copyCode();
}

/** @param {string} value */
function pathInput(value) {
  return h("input", { required: true, spellcheck: "false", value });
}
