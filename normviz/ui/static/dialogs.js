// The small forms that open over the inspector: save, load decisions, and copy as code.

import { button, h, select } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

const SAVEABLE = { model: "Model with the accepted folds", decisions: "Decisions (JSON)", report: "Report (HTML)" };

/**
 * @param {HTMLElement} root @param {string} title @param {HTMLElement[]} fields @param {string} submitLabel
 * @param {() => Promise<boolean>} submit Resolves to true to close the dialog. What it throws is shown in the dialog.
 */
function dialog(root, title, fields, submitLabel, submit) {
  const opener = /** @type {HTMLElement | null} */ (document.activeElement);
  const siblings = [...root.children].filter((child) => child instanceof HTMLElement);
  const problem = h("p.aside.bad", { role: "alert", hidden: true });
  const confirm = h("button.button.primary", {}, submitLabel);
  const close = () => {
    shade.remove();
    for (const sibling of siblings) sibling.inert = false;
    (opener?.isConnected && root.contains(opener) ? opener : root).focus({ preventScroll: true });
  };
  /** @param {string} text */
  const say = (text) => Object.assign(problem, { textContent: text, hidden: !text });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    submit().then(
      (isDone) => isDone && close(),
      (error) => say(error.message),
    );
  };
  const buttons = h("div.bar", {}, h("span.grow"), button("Close", close), confirm);
  const form = h("form.dialog", { role: "dialog", "aria-label": title, onsubmit }, h("h3", {}, title), ...fields);
  form.append(problem, buttons);
  const shade = h("div.shade", { onkeydown: (event) => event.key === "Escape" && close() }, form);
  root.append(shade);
  for (const sibling of siblings) sibling.inert = true;
  (form.querySelector("input") ?? form.querySelector("textarea"))?.focus();
  return { confirm, say };
}

/** @param {string} value @param {string} folder */
function pathField(value, folder) {
  const path = h("input", { required: true, spellcheck: "false", value });
  return { path, fields: [h("label", {}, "File", path), h("p.small", {}, `Relative to ${folder}`)] };
}

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function saveDialog(kernel, root) {
  const { folder, names } = await kernel.need("names");
  const { path, fields } = pathField(names.model, folder);
  /** @type {Saveable} */
  let what = "model";
  let overwrite = false;
  const reset = () => {
    overwrite = false;
    confirm.textContent = "Save";
    say("");
  };
  const choice = select("What to save", SAVEABLE, (value) => {
    what = value;
    path.value = names[value];
    reset();
  });
  path.addEventListener("input", reset);
  const { confirm, say } = dialog(root, "Save", [h("label", {}, "What", choice), ...fields], "Save", async () => {
    const existing = await kernel.ask("save", { what, path: path.value, overwrite });
    if (!existing.length) return true;
    overwrite = true;
    confirm.textContent = "Overwrite";
    const verb = existing.length > 1 ? "exist" : "exists";
    say(`${existing.join(" and ")} already ${verb}. Overwrite, or choose another name.`);
    return false;
  });
}

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function loadDialog(kernel, root) {
  const { folder, names } = await kernel.need("names");
  const { path, fields } = pathField(names.decisions, folder);
  dialog(root, "Load decisions", fields, "Load", async () => {
    await kernel.ask("load_decisions", { path: path.value });
    return true;
  });
}

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function codeDialog(kernel, root) {
  const code = await kernel.need("code");
  const area = h("textarea", { readonly: true, rows: 12, wrap: "off", "aria-label": "Python code" }, code);
  const state = h("p.small", { role: "status" });
  // The clipboard is closed to pages that are not served securely, as on many remote kernels.
  const copy = async () => {
    area.select();
    const isCopied = await navigator.clipboard?.writeText(code).then(
      () => true,
      () => false,
    );
    state.textContent = isCopied ? "Copied to the clipboard." : "Press Ctrl+C to copy it.";
    return false;
  };
  dialog(root, "Python that repeats your decisions", [area, state], "Copy", copy);
  await copy();
}
