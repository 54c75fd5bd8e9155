// What an inspector without a model shows: the bundled examples, a path box and an upload.

import { h } from "./dom.js";

const PIECE = 4 << 20; // the server refuses messages over 10 MB

export function opener(kernel) {
  const progress = h("p.small", { role: "status" }, "Pick the data file too, if the model has one. Uploads go to ./normviz-uploads.");
  const example = ([name, about]) =>
    h(
      "button.card.example",
      { type: "button", onclick: () => kernel.tell("open", { example: name }) },
      h("strong", {}, name),
      h("span", {}, about),
    );
  const path = h("input.grow", { required: true, placeholder: "model.onnx", "aria-label": "Path of a model" });
  const onsubmit = (event) => (event.preventDefault(), kernel.tell("open", { path: path.value }));
  const onchange = ({ target }) => upload(kernel, [...target.files], progress).catch((e) => kernel.onError(e.message));
  return h(
    "div.prose.opener",
    {},
    h("h3", {}, "Open a model"),
    h("h4", {}, "From the kernel's disk"),
    h("form.bar", { onsubmit }, path, h("button.button.primary", {}, "Open")),
    h("h4", {}, "From this computer"),
    h("p", {}, h("input", { type: "file", multiple: true, "aria-label": "Upload a model", onchange })),
    progress,
    h("h4", {}, "An example"),
    h("div.cards", {}, ...Object.entries(kernel.get("header").examples).map(example)),
  );
}

async function upload(kernel, files, progress) {
  const model = files.find((file) => /\.onnx$/i.test(file.name)) ?? files[0];
  let path;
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
