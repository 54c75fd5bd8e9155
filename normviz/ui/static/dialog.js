// Dialogs that open over the inspector alone. The rest of the notebook stays usable.

import { button, h } from "./dom.js";
import { focusedNear } from "./host.js";

// Returns the function that closes it.
/** @param {HTMLElement} root @param {string} title @param {(close: () => void) => Child[]} content */
export function openDialog(root, title, content) {
  const opener = focusedNear(root);
  const behind = [...root.children].filter((child) => child instanceof HTMLElement);
  const close = () => {
    shade.remove();
    for (const element of behind) element.inert = false;
    (opener instanceof HTMLElement && root.contains(opener) ? opener : root).focus({ preventScroll: true });
  };
  const attributes = { role: "dialog", "aria-modal": "true", "aria-label": title, tabindex: -1 };
  const dialog = h("div.dialog", attributes, h("h3", {}, title), ...content(close));
  const shade = h("div.shade", {}, dialog);
  shade.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    event.preventDefault();
    close();
  });
  shade.addEventListener("mousedown", (event) => event.target === shade && event.preventDefault());
  root.append(shade);
  for (const element of behind) element.inert = true;
  /** @type {HTMLElement | null} */
  const first = dialog.querySelector("input, textarea");
  (first ?? dialog).focus({ preventScroll: true });
  dialog.scrollIntoView({ block: "nearest" });
  return close;
}

/**
 * What `submit` throws is shown in the dialog. If it returns a question, the button, and no key in a field, confirms.
 * @param {HTMLElement} root
 * @param {object} form
 * @param {string} form.title
 * @param {Child[]} form.fields
 * @param {string} form.verb
 * @param {(isConfirmed: boolean) => Promise<Confirm | null>} form.submit
 */
export function openForm(root, { title, fields, verb, submit }) {
  const message = h("p.aside", { role: "alert", hidden: true });
  const confirm = h("button.button.primary", { onclick: (event) => event.detail > 1 && event.preventDefault() }, verb);
  let state = "editing";
  /** @param {"editing" | "sending" | "asking"} next @param {string} text @param {string} label */
  const enter = (next, text = "", label = verb) => {
    state = next;
    confirm.textContent = next === "sending" ? "Working…" : label;
    Object.assign(message, { textContent: text, hidden: !text });
    message.classList.toggle("nv-bad", next === "editing");
    if (next === "asking") confirm.form?.querySelector("input")?.focus(); // A second Enter must not answer it unread.
  };
  /** @param {SubmitEvent} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    const isConfirmed = state === "asking";
    if (state === "sending" || (isConfirmed && !event.submitter)) return;
    enter("sending");
    try {
      const question = await submit(isConfirmed);
      if (question) enter("asking", question.text, question.verb);
      else close();
    } catch (error) {
      enter("editing", /** @type {Error} */ (error).message);
    }
  };
  const oninput = () => state === "asking" && enter("editing");
  const close = openDialog(root, title, (cancel) => [
    h("form", { onsubmit, oninput }, ...fields, message, buttonRow(button("Cancel", cancel), confirm)),
  ]);
}

/** @param {HTMLElement[]} buttons */
export function buttonRow(...buttons) {
  return h("div.bar.buttons", {}, ...buttons);
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  return h("div.field", {}, h("label", {}, h("span", {}, label), control), hint && h("p.small", {}, hint));
}
