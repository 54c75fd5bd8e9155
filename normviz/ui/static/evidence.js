// The Accuracy and Speed tabs: what was measured, and the settings to measure again with.

import { h } from "./dom.js";
import { showWithFigures } from "./figures.js";

/** @import { Kernel } from "./kernel.js" */

/** @param {Kernel} kernel @param {"accuracy" | "speed"} part @returns {Tab} */
export function evidenceTab(kernel, part) {
  const content = h("div");
  const fields = {
    inputs: h("input", { placeholder: "random, or an .npz path", size: 22 }),
    tolerance: h("input", { type: "number", min: 0, step: "any", placeholder: "by precision" }),
    seed: h("input", { type: "number", min: 0, step: 1 }),
  };
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const { inputs, tolerance, seed } = fields;
    const changes = { inputs: inputs.value, tolerance: tolerance.value ? +tolerance.value : null, seed: +seed.value };
    kernel.tell("measure", { key: kernel.get("selected"), changes });
  };
  const labels = Object.entries({ Inputs: fields.inputs, Tolerance: fields.tolerance, Seed: fields.seed });
  const again = h("button.button", {}, "Measure with these");
  const form = h("form.settings", { onsubmit }, ...labels.map(([text, input]) => h("label", {}, text, input)), again);
  const element = h("div.prose", { tabindex: 0 }, content, form);

  kernel.watch(["evidence", "selected", "detail"], () => {
    const evidence = kernel.get("evidence");
    form.hidden = kernel.match?.status === "refused" && !kernel.get("detail").form;
    if (content.contains(document.activeElement)) element.focus({ preventScroll: true });
    if (evidence.id === kernel.get("selected") && evidence[part]) return showWithFigures(content, evidence[part]);
    const subject = kernel.match ? "This fold" : "The model with the folds accepted now";
    const refusal = "This chain does not fold, so there is nothing to measure.";
    content.replaceChildren(h("p.muted", {}, form.hidden ? refusal : `${subject} is not measured yet.`));
  });
  const show = async () => {
    const options = await kernel.tell("options");
    for (const name of /** @type {(keyof typeof fields)[]} */ (Object.keys(fields))) {
      if (fields[name] !== document.activeElement) fields[name].value = String(options?.[name] ?? "");
    }
  };
  return { element, show };
}
