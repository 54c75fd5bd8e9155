// Which of "Model", "Matches" and "Results" is in front, and whether the inspector fills the window.

import { button, h } from "./dom.js";
import { Filling } from "./filling.js";

/** @import { Kernel } from "./kernel.js" */
/** @typedef {"Model" | "Matches" | "Results"} ViewName */

export class Views {
  #kernel;
  /** @type {Map<ViewName, { element: HTMLElement, control: HTMLElement, onShow: () => void }>} */
  #views = new Map();
  /** @type {ViewName} */
  current = "Matches";
  switcher = h("div.switcher", { role: "group", "aria-label": "View" });

  /** @param {Kernel} kernel @param {HTMLElement} root */
  constructor(kernel, root) {
    this.#kernel = kernel;
    this.filling = new Filling(root);
    // Python may select a match, or none for the whole model. A model without matches is there to be explored.
    const wanted = () => {
      if (kernel.get("selected") || !kernel.get("header").isReady) return "Matches";
      return kernel.get("rows").length ? "Results" : "Model";
    };
    let last = "";
    kernel.watch(["selected", "header"], () => {
      const [state, earlier] = [`${wanted()} ${kernel.get("selected")}`, last];
      last = state;
      // The first matches of a large model must not take the user away from its map.
      if (state !== earlier && (kernel.get("header").isReady || this.current !== "Model")) this.#bring(wanted());
    });
  }

  get elements() {
    return [...this.#views.values()].map(({ element }) => element);
  }

  /** @param {ViewName} name @param {HTMLElement} element */
  add(name, element, onShow = () => {}) {
    const control = button(name, () => this.show(name), { repeats: true });
    this.switcher.append(control);
    this.#views.set(name, { element, control, onShow });
    this.#bring(this.current);
  }

  /** @param {ViewName} name */
  show(name) {
    const [first] = this.#kernel.get("rows");
    if (name === "Matches" && first && !this.#kernel.get("selected")) this.#kernel.select(first.id);
    this.#bring(name);
  }

  /** @param {ViewName} wanted */
  #bring(wanted) {
    this.current = wanted;
    for (const [name, { element, control }] of this.#views) {
      element.hidden = name !== wanted;
      control.ariaPressed = String(name === wanted);
    }
    this.#views.get(wanted)?.onShow();
    this.#kernel.announce("view");
  }
}
