// The header: the model, the three views, the settings of all measurements, and Save.

import { button, h, select, setOptions, setText } from "./dom.js";
import { openerDialog } from "./opener.js";
import { saveDialog } from "./saving.js";
import { inputsDialog, providersDialog } from "./settings.js";

/** @import { App } from "./inspector.js" */
/** @import { Kernel } from "./kernel.js" */

/** @param {App} app */
export function header({ root, kernel, commands, views }) {
  /** @param {(kernel: Kernel, root: HTMLElement) => Promise<void>} dialog */
  const opens = (dialog) => () => commands.run(() => dialog(kernel, root));
  /** @param {string} label @param {HTMLElement} value @param {() => void} action */
  const setting = (label, value, action) =>
    button(value, action, { style: "setting", "aria-haspopup": "dialog", "aria-label": label });
  /** @param {() => Promise<unknown>} command A dropdown goes back if Python refuses its choice. */
  const choose = (command) => commands.run(() => command().finally(update));

  const [name, providers, inputs] = [h("strong.clipped"), h("span.clipped"), h("span.clipped")];
  const model = button(name, opens(openerDialog), { style: "setting.model", "aria-label": "Open another model" });
  const target = select("Target", {}, (value) => choose(() => kernel.command("retarget", { target: value })));
  const opset = select("Opset", {}, (value) => choose(() => kernel.command("limit_opset", { opset: Number(value) })));
  const precision = select("Precision", {}, (value) => {
    root.scrollIntoView({ block: "nearest" }); // The conversion shows its progress in the footer.
    choose(() => kernel.command("set_precision", { precision: value }));
  });
  precision.title =
    "Convert the model to float16, and repair what would break. “float16-io” converts its inputs and outputs too";
  const runOn = setting("Run on", providers, opens(providersDialog));
  const runWith = setting("Inputs", inputs, opens(inputsDialog));
  const save = button("Save", opens(saveDialog), { style: "primary", "aria-haspopup": "dialog" });

  const update = () => {
    const state = /** @type {Header} */ (kernel.get("header"));
    setText(name, state.second ? `${state.name} → ${state.second.replace(/.*[\\/]/, "")}` : state.name);
    model.dataset.isPair = String(Boolean(state.second));
    setText(providers, state.providers);
    setText(inputs, state.inputs);
    model.title = `${state.path || state.name}${state.second && `\nwith the changes of ${state.second}`}\nClick to open another model`;
    runOn.title = `Run on: ${state.providers}`;
    runWith.title = `Inputs, tolerance and shapes: ${state.inputs}`;
    target.title = `Where the model is to run: ${state.targets[state.target]}`;
    offer(target, Object.keys(state.targets));
    offer(opset, state.opsets.map(String));
    offer(precision, state.precisions);
    target.value = state.target;
    precision.value = state.precision;
    opset.value = String(state.opset);
    opset.hidden = !state.opsets.length;
    for (const control of [target, opset, precision, runOn, runWith, save]) control.disabled = !state.isReady;
  };
  kernel.watch(["header"], update);
  const settings = [target, opset, precision, runOn, runWith].map(captioned);
  return h(
    "div.bar.top",
    {},
    model,
    views.switcher,
    h("div.bar.settings", {}, ...settings, save, views.filling.control),
  );
}

/** @param {HTMLSelectElement} dropdown @param {string[]} names */
function offer(dropdown, names) {
  setOptions(
    dropdown,
    names.map((name) => [name, name]),
  );
}

// The caption sits on the control's upper edge, where it takes no width from the others.
/** @param {HTMLElement} control */
function captioned(control) {
  const caption = h("span.caption", { "aria-hidden": "true" }, control.getAttribute("aria-label") ?? "");
  return h("span.captioned", {}, control, caption);
}
