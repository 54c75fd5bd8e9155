// The field that finds something by name, and its list of hits.

import { h } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

/**
 * @template {{ op: string, name: string }} T
 * @param {Kernel} kernel @param {string} label @param {(text: string) => Promise<T[]>} ask @param {(hit: T) => void} onChoose
 */
export function search(kernel, label, ask, onChoose) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label });
  const hits = h("div.hits", { hidden: true });
  const element = h("div.search", {}, input, hits);
  let searched = Promise.resolve();

  const closeHits = () => {
    input.focus();
    hits.hidden = true;
  };
  /** @param {T} hit */
  const line = (hit) => {
    const { op, name } = hit;
    const onclick = () => {
      closeHits();
      onChoose(hit);
    };
    return h("button", { type: "button", title: name, onclick }, h("strong", {}, op), ` ${name}`);
  };
  const find = async () => {
    const text = input.value.trim();
    const lines = await (text ? ask(text) : Promise.resolve([])).then(
      (found) => (found.length ? found.map(line) : [h("span.muted", {}, "Nothing has that name.")]),
      (error) => [h("span.muted", {}, error.message)],
    );
    if (text !== input.value.trim()) return;
    hits.replaceChildren(...lines);
    hits.hidden = !text || !element.matches(":focus-within");
  };
  kernel.watchModel(() => {
    input.value = "";
    hits.replaceChildren();
    hits.hidden = true;
  });
  input.addEventListener("input", () => {
    searched = find();
  });
  element.addEventListener("keydown", (event) => {
    const buttons = [...hits.querySelectorAll("button")];
    const at = buttons.indexOf(/** @type {HTMLButtonElement} */ (event.target)); // -1 in the input
    if (event.key === "Enter" && at < 0) searched.then(() => hits.querySelector("button")?.click());
    else if (event.key === "Escape") closeHits();
    else if (event.key === "ArrowDown") buttons[at + 1]?.focus();
    else if (event.key === "ArrowUp") (buttons[at - 1] ?? input).focus();
    else return;
    event.preventDefault();
  });
  element.addEventListener("focusout", ({ relatedTarget }) => {
    if (!(relatedTarget instanceof Node && element.contains(relatedTarget))) hits.hidden = true;
  });
  hits.addEventListener("pointerdown", (event) => event.preventDefault()); // Safari does not focus a clicked button
  return element;
}
