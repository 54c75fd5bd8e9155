// The bar above the footer that says what came of the last thing that the user did.

import { h, tool } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

export class NoticeBar {
  #text = h("span");
  element = h(
    "div.notice",
    { role: "status", hidden: true },
    this.#text,
    tool("×", "Dismiss", () => this.clear()),
  );

  /** @param {Kernel} kernel */
  constructor(kernel) {
    kernel.watch(["notice"], () => {
      const { text = "", tone = "plain" } = kernel.get("notice");
      this.show(text, tone);
    });
  }

  /** @param {string} text @param {Tone} tone */
  show(text, tone) {
    this.element.hidden = !text;
    this.element.dataset.kind = tone;
    this.#text.textContent = text;
    // It may lie below the window's edge. The notebook is scrolled only for a user who is working in here.
    if (text && this.element.closest(".nv-inspector:focus-within")) this.element.scrollIntoView({ block: "nearest" });
  }

  clear() {
    this.show("", "plain");
  }
}
