// Whether a widget fills the window, with the button and the keys for that.

import { button } from "./dom.js";
import { IS_IN_A_FRAME } from "./host.js";

/** @import { Shortcut } from "./keys.js" */

export class Filling {
  #root;
  control = button("⤢", () => this.#toggle(), {
    "aria-label": "Fill the window",
    repeats: true,
    hidden: IS_IN_A_FRAME,
  });
  /** @type {Record<string, Shortcut>} */
  keys = {
    ...(!IS_IN_A_FRAME && { w: { does: "Fill the window; Esc leaves it", run: () => this.#toggle() } }),
    Escape: { does: "", run: () => this.#set(false) },
  };

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
    this.#set(false);
    // No key may go to a notebook that cannot be seen.
    root.addEventListener("focusout", ({ relatedTarget }) => {
      if (relatedTarget instanceof Node && !root.contains(relatedTarget)) this.#set(false);
    });
  }

  #toggle() {
    this.#set(!this.#root.matches(":popover-open"));
  }

  // A popover is laid over everything, however JupyterLab clips its cells, and stays in its place in the page.
  /** @param {boolean} wanted */
  #set(wanted) {
    this.#root.popover = wanted ? "manual" : null;
    if (wanted) this.#root.showPopover();
    this.control.ariaPressed = String(wanted);
    this.control.title = wanted ? "Back into the notebook (Esc)" : "Fill the window (W)";
  }
}
