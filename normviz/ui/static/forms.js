// The selector of the form in view. Picking one only shows it; Accept takes what is shown.
// The pick is held here, so that keys pressed in quick succession need not wait for Python.

import { focusInspector, h, select } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

export class FormSelector {
  #kernel;
  /** @type {{ id: string, own: string, form: string } | undefined} */
  #pick;
  /** @type {(() => void)[]} */
  #watchers = [];

  /** @param {Kernel} kernel */
  constructor(kernel) {
    this.#kernel = kernel;
    this.element = select("Form", {}, (form) => this.#choose(form));
    this.element.classList.add("nv-form");
    this.element.setAttribute("aria-keyshortcuts", "F");
    kernel.watch(["selected", "rows"], () => this.#update());
    kernel.watch(["detail"], () => {
      this.#update();
      // A pick can overtake the selection on its way to Python.
      const { id, form } = kernel.get("detail");
      if (this.#pick && this.#pick.id === id && this.#pick.form !== form) this.#choose(this.#pick.form);
    });
  }

  // The form that the user has picked for the selected match, here or in another view of the widget.
  get picked() {
    const [match, detail] = [this.#kernel.match, this.#kernel.get("detail")];
    const elsewhere = match && detail.id === match.id && detail.form !== match.form ? detail.form : "";
    return this.#pick?.form ?? (elsewhere || undefined);
  }

  // Calls `callback` now, and whenever `picked` may have changed.
  /** @param {() => void} callback */
  watch(callback) {
    this.#watchers.push(callback);
    callback();
  }

  showNext() {
    const forms = this.#kernel.match?.forms ?? [];
    if (forms.length) this.#choose(forms[(forms.indexOf(this.element.value) + 1) % forms.length]);
  }

  /** @param {string} form */
  #choose(form) {
    const match = this.#kernel.match;
    if (!match) return;
    this.#pick = { id: match.id, own: match.form, form };
    this.#kernel.tell("pick", { key: match.id, form });
    this.#update();
  }

  #update() {
    const [match, pick] = [this.#kernel.match, this.#pick];
    const forms = match?.forms ?? [];
    if (pick && (pick.id !== match?.id || pick.own !== match.form || !forms.includes(pick.form)))
      this.#pick = undefined;
    const shown = this.picked ?? match?.form ?? "";
    const options = forms.map((name) => h("option", { value: name }, `Form: ${name}`));
    if (!shown) options.unshift(h("option", { value: "", disabled: true }, "Pick a form"));
    if (!forms.length && this.element === document.activeElement) focusInspector(this.element);
    this.element.replaceChildren(...options);
    this.element.value = shown;
    this.element.title = `${this.#kernel.get("detail").about ?? ""} F shows the next form.`.trim();
    this.element.hidden = !forms.length;
    for (const callback of this.#watchers) callback();
  }
}
