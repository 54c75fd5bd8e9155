// The dialogs behind the header's "Run on" and "Inputs". They hold for every measurement.

import { field, openForm } from "./dialog.js";
import { h } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function providersDialog(kernel, root) {
  const { known, chosen, python } = await kernel.ask("providers");
  const boxes = known.map((name) => h("input", { type: "checkbox", value: name, checked: chosen.includes(name) }));
  const path = h("input", { value: python, placeholder: "this kernel's", spellcheck: "false" });
  const submit = () => {
    const ticked = boxes.filter((box) => box.checked).map((box) => box.value);
    return kernel.command("set_providers", { chosen: ticked, python: path.value });
  };
  const fields = [
    h("div.choices", {}, ...boxes.map((box) => h("label", {}, box, box.value))),
    h("p.small", {}, "With none ticked, it runs on the CPU and on the target's provider, or any GPU that there is."),
    field("Python", path, "Its ONNX Runtime does the measuring. Name the one that has onnxruntime-gpu."),
  ];
  openForm(root, { title: "Where to measure", fields, verb: "Apply", submit });
}

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function inputsDialog(kernel, root) {
  const { fields: values, folder, declared } = await kernel.ask("inputs");
  /** @param {keyof InputFields} name @param {string} placeholder */
  const input = (name, placeholder) => h("input", { value: values[name], placeholder, spellcheck: "false" });
  const inputs = input("inputs", "generated; or a file such as sample.npz");
  const expected = input("expected", "none; or a file such as torch.npz");
  const dims = input("dims", "such as past=128, batch=2");
  const seed = input("seed", "0");
  const tolerance = input("tolerance", "by precision, such as 1e-4 for float32");
  const shapes = h("textarea", { rows: 2, placeholder: "such as x=1,3,H,W", spellcheck: "false" }, values.shapes);
  const submit = () =>
    kernel.command("set_inputs", {
      inputs: inputs.value,
      expected: expected.value,
      dims: dims.value,
      seed: seed.value,
      tolerance: tolerance.value,
      shapes: shapes.value,
    });
  const further = declared.length > 4 ? `; and ${declared.length - 4} more` : "";
  const fields = [
    h("p.small", {}, `The model takes ${declared.slice(0, 4).join("; ") || "no inputs"}${further}.`),
    field("Inputs", inputs, `A path is relative to ${folder}`),
    field("Expected", expected, "For the check: tensors saved for these inputs, by tensor name or module path."),
    field("Sizes", dims, "For the dynamic axes of generated inputs."),
    field("Seed", seed),
    field("Tolerance", tolerance),
    field(
      "Shapes",
      shapes,
      "One tensor to a line. Folds then hold for these alone, and the saved model’s inputs declare them.",
    ),
  ];
  openForm(root, { title: "Inputs, tolerance and shapes", fields, verb: "Apply", submit });
}
