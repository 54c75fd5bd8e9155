// The matches as the traits have them, the selected one, and which of its forms is in view.

/** @import { Kernel, Topic } from "./kernel.js" */

/** @type {Record<string, Status>} */
const STATUSES = { o: "open", a: "accepted", r: "rejected", x: "refused" };

export const SIGNS = { open: "○", accepted: "✓", rejected: "✕", refused: "⊘" };

/** @type {Topic[]} All that `current`, `form` and `key` depend on. */
export const IN_VIEW = ["selected", "rows", "amendments", "statuses", "picked", "header"];

export class Matches {
  #kernel;
  /** @type {{ matchKey: string, own: string | null, form: string | null } | undefined} */
  #pick;
  /** @type {WeakMap<Row[], Map<string, number>>} */
  #indexes = new WeakMap();

  /** @param {Kernel} kernel */
  constructor(kernel) {
    this.#kernel = kernel;
    kernel.subject = () => ({ id: this.current?.id ?? "", picked: this.form });
    kernel.watch(IN_VIEW, () => {
      if (!this.isPicked) this.#pick = undefined;
    });
  }

  get all() {
    return this.#kernel.get("rows").map((_, place) => this.#at(place));
  }

  get current() {
    const place = this.#places.get(this.#kernel.get("selected"));
    return place === undefined ? undefined : this.#at(place);
  }

  // Whether the user has picked what is in view. That lasts until the match, or its own form, is another.
  get isPicked() {
    const [match, pick] = [this.current, this.#pick];
    if (!match || !pick) return false;
    return pick.matchKey === this.matchKey && pick.own === match.form && [null, ...match.forms].includes(pick.form);
  }

  // The name of the form in view, or null for the chain as it is.
  get form() {
    return (this.isPicked ? this.#pick?.form : this.current?.form) ?? null;
  }

  // Equal for as long as the model, the target and the shapes are.
  get edition() {
    return this.#kernel.get("header").edition ?? 0;
  }

  // Equal for as long as the same match is in view.
  get matchKey() {
    return JSON.stringify([this.edition, this.current?.id]);
  }

  // And in the same form.
  get key() {
    return `${this.matchKey} ${this.form}`;
  }

  /** @param {string | null} form */
  pick(form) {
    const match = this.current;
    if (match) this.#pick = { matchKey: this.matchKey, own: match.form, form };
    this.#kernel.announce("picked");
  }

  pickNext() {
    const forms = this.current?.forms ?? [];
    if (forms.length) this.pick(forms[(forms.indexOf(this.form ?? "") + 1) % forms.length]);
  }

  get #places() {
    const rows = this.#kernel.get("rows");
    const places = this.#indexes.get(rows) ?? new Map(rows.map((row, place) => [row.id, place]));
    this.#indexes.set(rows, places);
    return places;
  }

  /** @param {number} place @returns {Match} */
  #at(place) {
    const row = this.#kernel.get("rows")[place];
    const status = STATUSES[this.#kernel.get("statuses")[place]] ?? "open";
    return {
      ...row,
      ...own(this.#kernel.get("amendments"), row.id),
      status,
      score: own(this.#kernel.get("scores"), row.id),
    };
  }
}

// An id may be "constructor".
/** @template T @param {Record<string, T>} record @param {string} id */
function own(record, id) {
  return Object.hasOwn(record, id) ? record[id] : undefined;
}
