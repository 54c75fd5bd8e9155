// The ways to open a model: a path, an upload, an example, or one that was open before.

import { buttonRow, field, openDialog, openForm } from "./dialog.js";
import { button, h } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

const PIECE = 512 << 10; // bytes, for the reason that replies.py gives

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function openerDialog(kernel, root) {
  const models = await kernel.ask("models");
  openDialog(root, "Open another model", (close) => [
    opener(kernel, models, close),
    buttonRow(button("Cancel", close)),
  ]);
}

/** @param {Kernel} kernel @param {HTMLElement} root */
export async function secondModelDialog(kernel, root) {
  const { folder, nearby } = await kernel.ask("models");
  const suggestions = datalist(nearby);
  const value = kernel.get("header").second;
  const path = h("input", { value, placeholder: "model.int8.onnx", list: suggestions.id, spellcheck: "false" });
  openForm(root, {
    title: "Review the changes of a second model",
    fields: [field("File", path, `Relative to ${folder}. Leave it empty for none.`), suggestions],
    verb: "Open",
    submit: () => kernel.command("set_changes", { path: path.value }),
  });
}

/** @param {string[]} paths */
function datalist(paths) {
  return h("datalist", { id: `nv-${Math.random()}` }, ...paths.map((value) => h("option", { value })));
}

/** @param {Kernel} kernel @param {Models} models @param {() => void} onOpen */
export function opener(kernel, { folder, nearby, examples, opened }, onOpen) {
  const message = h("p.aside", { role: "status", hidden: true });
  let isOpening = false;
  /** @param {string} text */
  const say = (text, isError = false) => {
    Object.assign(message, { textContent: text, hidden: !text });
    message.classList.toggle("nv-bad", isError);
  };
  /** @param {() => Promise<unknown>} open */
  const attempt = async (open) => {
    if (isOpening) return;
    isOpening = true;
    say("Opening…");
    await open().then(onOpen, (error) => say(error.message, true));
    isOpening = false;
  };
  /** @param {string} name @param {string} about @param {() => Promise<unknown>} open */
  const card = (name, about, open) =>
    h(
      "button.card.example",
      { type: "button", onclick: () => attempt(open) },
      h("strong", {}, name),
      h("span", {}, about),
    );

  const suggestions = datalist(nearby);
  const path = h("input.grow", {
    required: true,
    placeholder: nearby[0] ?? "model.onnx",
    list: suggestions.id,
    spellcheck: "false",
    "aria-label": "Path of a model",
  });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(() => kernel.command("open", { path: path.value }));
  };
  const picker = h("input", { type: "file", multiple: true, hidden: true, "aria-label": "Upload a model" });
  picker.addEventListener("change", () => {
    const files = [...(picker.files ?? [])];
    picker.value = ""; // so that the same file can be picked again
    if (files.length) attempt(() => upload(kernel, files, say));
  });
  const uploadButton = button("Upload…", () => picker.click(), { title: "Pick the data file too, if it has one" });
  const earlier = opened.map(({ name, path, tally }, number) => {
    const element = card(name, tally, () => kernel.command("return_to", { number }));
    element.append(h("span.small.clipped.tail", {}, h("bdi", {}, path)));
    return Object.assign(element, { title: path });
  });
  const bundled = Object.entries(examples).map(([example, about]) =>
    card(example, about, () => kernel.command("open", { example })),
  );
  return h(
    "div.opener",
    {},
    h("form.bar", { onsubmit }, path, suggestions, h("button.button.primary", {}, "Open"), uploadButton, picker),
    h("p.small", {}, `A path is relative to ${folder}. Upload a model together with its data file, if it has one.`),
    message,
    earlier.length > 0 && h("h4", {}, "Opened here, with your decisions"),
    h("div.cards", {}, ...earlier),
    h("h4", {}, "Examples"),
    h("div.cards", {}, ...bundled),
  );
}

/** @param {Kernel} kernel @param {File[]} files @param {(text: string) => void} say */
async function upload(kernel, files, say) {
  const names = files.map((file) => file.name);
  const folder = await kernel.ask("upload_folder", { names });
  for (const file of files) {
    for (let offset = 0; offset === 0 || offset < file.size; offset += PIECE) {
      say(`Uploading ${file.name}: ${Math.round((100 * offset) / (file.size || 1))}%`);
      const piece = await file.slice(offset, offset + PIECE).arrayBuffer();
      await kernel.ask("upload", { folder, name: file.name }, piece.byteLength ? [piece] : []);
    }
  }
  await kernel.command("open_upload", { folder, names });
}
