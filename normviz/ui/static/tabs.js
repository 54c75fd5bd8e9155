// A row of tabs, and the stage on which one of them shows.

import { h } from "./dom.js";

export class Tabs {
  #tabs;
  #onShow;

  /** @param {Record<string, Tab>} tabs @param {(name: string) => void} onShow */
  constructor(tabs, onShow = () => {}) {
    this.#onShow = onShow;
    this.#tabs = Object.entries(tabs).map(([name, tab], index) => {
      const control = h("button.tab", { type: "button", role: "tab", onclick: () => this.enter(name) }, name);
      control.addEventListener("keydown", (event) => this.#onKey(event, index));
      Object.assign(tab.element, { role: "tabpanel", ariaLabel: name });
      return { ...tab, name, control };
    });
    const controls = h("div.tabs", { role: "tablist" }, ...this.#tabs.map((tab) => tab.control));
    this.row = h("div.bar.tab-row", {}, controls, h("span.grow"), ...this.#tabs.map((tab) => tab.tools));
    this.stage = h("div.stage", {}, ...this.#tabs.map((tab) => tab.element));
    this.show(this.#tabs[0].name);
  }

  /** @param {string} wanted */
  show(wanted) {
    for (const { name, element, tools, control } of this.#tabs) {
      element.hidden = name !== wanted;
      if (tools) tools.hidden = name !== wanted;
      control.ariaSelected = String(name === wanted);
      control.tabIndex = name === wanted ? 0 : -1;
    }
    this.#onShow(wanted);
    this.#tabs.find((tab) => tab.name === wanted)?.show();
  }

  // Shows a tab, and gives it the focus if it takes keys.
  /** @param {string} name */
  enter(name) {
    this.show(name);
    this.#tabs.find((tab) => tab.name === name)?.takesKeys?.focus({ preventScroll: true });
  }

  /** @param {KeyboardEvent} event @param {number} index */
  #onKey(event, index) {
    const direction = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    const { name, control } = this.#tabs[(index + direction + this.#tabs.length) % this.#tabs.length];
    this.show(name);
    control.focus();
  }
}
