// The selector of the form in view. Picking one only shows it; Accept takes what is shown.

import { focusInspector, h, select } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

export class FormSelector {
  #kernel;

  /** @param {Kernel} kernel */
  constructor(kernel) {
    this.#kernel = kernel;
    this.element = select("Form", {}, (form) => kernel.tell("pick", { key: kernel.get("detail").id ?? "", form }));
    this.element.classList.add("nv-form");
    kernel.watch(["detail"], () => this.#update());
  }

  // The form to name when accepting: the one in view, if that is not the match's own.
  get picked() {
    const match = this.#kernel.match;
    const isCurrent = match !== undefined && this.#kernel.get("detail").id === match.id;
    return isCurrent && this.element.value !== match.form ? this.element.value || undefined : undefined;
  }

  showNext() {
    const { options, selectedIndex } = this.element;
    if (options.length < 2) return;
    this.element.selectedIndex = (selectedIndex + 1) % options.length;
    this.element.dispatchEvent(new Event("change"));
  }

  #update() {
    const { form = "", forms = [] } = this.#kernel.get("detail");
    const options = forms.map(({ name, about }) => h("option", { value: name, title: about }, `Form: ${name}`));
    if (!form) options.unshift(h("option", { value: "", disabled: true }, "Pick a form"));
    if (!forms.length && this.element === document.activeElement) focusInspector(this.element);
    this.element.replaceChildren(...options);
    this.element.value = form;
    this.element.title = forms.find(({ name }) => name === form)?.about ?? "";
    this.element.hidden = !forms.length;
  }
}
