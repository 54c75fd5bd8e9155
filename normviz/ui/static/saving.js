// The dialogs that save, extract a part of the model, load decisions, and give them as code.

import { buttonRow, field, openDialog, openForm } from "./dialog.js";
import { button, copy, h, select } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

const SAVEABLE = { model: "Model, as you have decided", decisions: "Decisions (JSON)", report: "Report (HTML)" };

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
    submit: (isConfirmed) => kernel.command("save", { what, path: path.value, is_confirmed: isConfirmed }),
  });
}

// Without a name, it is for the origin of the check.
/** @param {Kernel} kernel @param {HTMLElement} root @param {string} [name] */
export async function extractDialog(kernel, root, name) {
  const { folder } = await kernel.ask("names");
  const [what, path] = [pathInput(name ?? ""), pathInput("bug")];
  const about = "It writes a small model with its real inputs and expected outputs, ready for a bug tracker.";
  openForm(root, {
    title: name === undefined ? "Extract the origin" : "Extract a part of the model",
    fields: [
      h("p.small", {}, about),
      name !== undefined && field("What", what, "A match, a module such as decoder/mid_block, or a node."),
      field("Folder", path, `A new or empty one, relative to ${folder}`),
    ],
    verb: "Extract",
    submit: () => kernel.command("extract", { what: name === undefined ? null : what.value, folder: path.value }),
  });
}

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function loadDialog(kernel, root) {
  const { folder, names } = await kernel.ask("names");
  const path = pathInput(names.decisions);
  openForm(root, {
    title: "Load decisions",
    fields: [field("File", path, `Relative to ${folder}. The file's settings come with it.`)],
    verb: "Load",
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
