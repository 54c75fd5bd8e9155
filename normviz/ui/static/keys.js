// Keeps the focus and the keys inside the inspector, where JupyterLab would take a letter for a command on the cell.

import { closest } from "./dom.js";
import { focusedNear } from "./host.js";

/** @typedef {{ does: string, run: () => void, repeats?: boolean }} Shortcut */

const TYPED_INTO = "textarea, input:not([type=radio], [type=checkbox], [type=file])";

/** @param {HTMLElement} root @param {() => Record<string, Shortcut | undefined>} shortcuts By key, as "j" or "Ctrl+z". */
export function holdKeys(root, shortcuts) {
  // JupyterLab's shortcuts match the focused element itself, so a mark on an ancestor would not stop them.
  root.addEventListener("focusin", ({ target }) => {
    if (target instanceof Element) target.setAttribute("data-lm-suppress-shortcuts", "true");
  });
  root.addEventListener("keydown", (event) => {
    event.stopPropagation();
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if ((event.key === "Enter" && event.shiftKey) || (event.key === "s" && hasModifier)) handToNotebook(root, event);
    else if (event.key === "Enter" && event.target instanceof HTMLInputElement) submit(event.target, event);
    else if (!event.altKey && !event.defaultPrevented && !root.querySelector(".nv-shade")) act(shortcuts(), event);
  });
}

// An element that is removed, hidden or disabled drops the focus, and the next key would go to JupyterLab.
/** @param {HTMLElement} root @param {AbortSignal} signal */
export function holdFocus(root, signal) {
  /** @type {Element | null} */
  let focused = null;
  /** @param {Event} event */
  const note = (event) => {
    const [target] = event.composedPath();
    const isInside = target instanceof Element && root.contains(target);
    if (!isInside) focused = null;
    else if (event.type === "focusin") focused = target;
  };
  for (const type of ["focusin", "pointerdown"]) document.addEventListener(type, note, { capture: true, signal });
  root.addEventListener("focusin", note, { signal }); // A move within a shadow root does not reach the document.
  new MutationObserver(() => {
    if (!focused || ![focused, document.body].includes(focusedNear(root) ?? document.body)) return;
    const isGone = !focused.isConnected || focused.matches(":disabled, [hidden], [hidden] *");
    if (isGone) (closest(focused, ".nv-dialog") ?? root).focus({ preventScroll: true });
  }).observe(root, { subtree: true, childList: true, attributeFilter: ["hidden", "disabled"] });
}

/** @param {Record<string, Shortcut | undefined>} shortcuts @param {KeyboardEvent} event */
function act(shortcuts, event) {
  if (closest(event.target, TYPED_INTO)) return;
  const prefix = event.ctrlKey || event.metaKey ? `Ctrl+${event.shiftKey ? "Shift+" : ""}` : "";
  const isCharacter = !prefix && event.key.length === 1 && event.key !== " ";
  // Arrows belong to a dropdown, a group of radio buttons, and whatever scrolls.
  if (event.key.startsWith("Arrow") && closest(event.target, "select, input, [data-scrolls]")) return;
  const shortcut = shortcuts[isCharacter ? event.key.toLowerCase() : prefix + event.key];
  // In a dropdown, a stray letter would choose an option.
  if (shortcut || isCharacter) event.preventDefault();
  if (shortcut && (shortcut.repeats || !event.repeat)) shortcut.run();
}

// JupyterLab cancels the event by which Enter would submit a form.
/** @param {HTMLInputElement} input @param {KeyboardEvent} event */
function submit(input, event) {
  if (!input.form || input.type === "file" || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) input.form.requestSubmit();
}

// Shift+Enter still runs the cell, and Ctrl+S saves the notebook.
/** @param {HTMLElement} root @param {KeyboardEvent} event */
function handToNotebook(root, event) {
  event.preventDefault();
  const cell = closest(root, ".jp-Cell");
  if (event.key === "Enter") cell?.focus({ preventScroll: true });
  (cell ?? root.parentElement)?.dispatchEvent(new KeyboardEvent("keydown", event));
}
