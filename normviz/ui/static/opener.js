// What an inspector without a model shows: the bundled examples, a path box and an upload.

import { h } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

const PIECE = 4 << 20; // the server refuses messages over 10 MB

/** @param {Kernel} kernel @param {EmptyHeader["examples"]} examples */
export function opener(kernel, examples) {
  const hint = "Pick the data file too, if the model has one. Uploads go to ./normviz-uploads.";
  const progress = h("p.small", { role: "status" }, hint);
  /** @param {[string, string]} entry */
  const example = ([name, about]) =>
    h(
      "button.card.example",
      { type: "button", onclick: () => kernel.tell("open", { example: name }) },
      h("strong", {}, name),
      h("span", {}, about),
    );
  const path = h("input.grow", { required: true, placeholder: "model.onnx", "aria-label": "Path of a model" });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    kernel.tell("open", { path: path.value });
  };
  const picker = h("input", { type: "file", multiple: true, "aria-label": "Upload a model" });
  picker.addEventListener("change", () => {
    upload(kernel, [...(picker.files ?? [])], progress).catch((error) => kernel.onError(error.message));
  });
  return h(
    "div.prose.opener",
    {},
    h("h3", {}, "Open a model"),
    h("h4", {}, "From the kernel's disk"),
    h("form.bar", { onsubmit }, path, h("button.button.primary", {}, "Open")),
    h("h4", {}, "From this computer"),
    h("p", {}, picker),
    progress,
    h("h4", {}, "An example"),
    h("div.cards", {}, ...Object.entries(examples).map(example)),
  );
}

/** @param {Kernel} kernel @param {File[]} files @param {HTMLElement} progress */
async function upload(kernel, files, progress) {
  const model = files.find((file) => /\.onnx$/i.test(file.name)) ?? files[0];
  let path = "";
  for (const file of files) {
    for (let offset = 0; offset === 0 || offset < file.size; offset += PIECE) {
      progress.textContent = `Uploading ${file.name}: ${Math.round((100 * offset) / (file.size || 1))}%`;
      const piece = await file.slice(offset, offset + PIECE).arrayBuffer();
      const stored = await kernel.ask("upload", { name: file.name, offset }, piece.byteLength ? [piece] : []);
      if (file === model) path = stored;
    }
  }
  progress.textContent = "";
  if (path) await kernel.ask("open", { path });
}
