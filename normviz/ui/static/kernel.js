// The line to Python: traits to read and watch, and requests that resolve with their reply.

/** @type {Record<string, Status>} */
const STATUSES = { o: "open", a: "accepted", r: "rejected", x: "refused" };

export const SIGNS = { open: "○", accepted: "✓", rejected: "✕", refused: "⊘" };

export class Kernel {
  #model;
  /** @type {Map<string, { resolve: (result: unknown) => void, reject: (error: Error) => void }>} */
  #pending = new Map();
  /** @type {[string, ModelListener][]} */
  #listeners = [];
  #prefix = Math.random().toString(36).slice(2); // replies reach every view of the widget
  #count = 0;

  /** @param {WidgetModel} model @param {(text: string) => undefined} onError */
  constructor(model, onError) {
    this.#model = model;
    this.onError = onError;
    this.#listen("msg:custom", ({ request, result, error }, buffers) => {
      const waiting = this.#pending.get(request);
      this.#pending.delete(request);
      if (error) waiting?.reject(new Error(error));
      else waiting?.resolve(buffers?.length ? { result, buffers } : result);
    });
  }

  /** @template {keyof Traits} T @param {T} name */
  get(name) {
    return /** @type {Traits[T]} */ (this.#model.get(traitName(name)));
  }

  // Calls `callback` now, and whenever one of the traits changes.
  /** @param {(keyof Traits)[]} names @param {() => void} callback */
  watch(names, callback) {
    for (const name of names) this.#listen(`change:${traitName(name)}`, callback);
    callback();
  }

  // Calls `callback` now, and whenever Python has drawn another match or another form.
  /** @param {() => void} callback */
  watchShown(callback) {
    /** @type {Traits["detail"] | undefined} */
    let shown;
    this.watch(["detail"], () => {
      const detail = this.get("detail");
      const isSame = shown !== undefined && shown.id === detail.id && shown.form === detail.form;
      shown = detail;
      if (!isSame) callback();
    });
  }

  /** @returns {Match[]} */
  get matches() {
    const statuses = this.get("statuses");
    const scores = this.get("scores");
    return this.get("rows").map((row, index) => ({
      ...row,
      status: STATUSES[statuses[index]] ?? "open",
      score: Object.hasOwn(scores, row.id) ? scores[row.id] : undefined,
    }));
  }

  /** @returns {Match | undefined} */
  get match() {
    const index = this.get("rows").findIndex((row) => row.id === this.get("selected"));
    return index < 0 ? undefined : { ...this.get("rows")[index], status: STATUSES[this.get("statuses")[index]] };
  }

  /** @param {string} id */
  select(id) {
    this.#model.set("selected", id);
    this.#model.save_changes();
    this.tell("ping");
  }

  /** @template {Action} A @param {A} action @param {Arguments<A>} rest */
  ask(action, ...rest) {
    const [args = {}, buffers = []] = rest;
    const request = `${this.#prefix}${this.#count++}`;
    const reply = new Promise((resolve, reject) => {
      this.#pending.set(request, { resolve, reject });
      try {
        this.#model.send({ request, action, arguments: args }, undefined, buffers);
      } catch {
        reject(new Error("This inspector has lost its kernel. Run the cell again."));
      }
    });
    return /** @type {Promise<Result<A>>} */ (reply);
  }

  // Like `ask`, but an error goes to the notice bar and the result is then undefined.
  /** @template {Action} A @param {A} action @param {Arguments<A>} rest */
  tell(action, ...rest) {
    return this.ask(action, ...rest).catch((error) => this.onError(error.message));
  }

  // Like `ask`, but an error goes to the notice bar and the caller never goes on.
  /** @template {Action} A @param {A} action @param {Arguments<A>} rest @returns {Promise<Result<A>>} */
  need(action, ...rest) {
    return new Promise((resolve) => this.ask(action, ...rest).then(resolve, (error) => this.onError(error.message)));
  }

  close() {
    for (const [event, callback] of this.#listeners) this.#model.off(event, callback);
  }

  /** @param {string} event @param {ModelListener} callback */
  #listen(event, callback) {
    this.#listeners.push([event, callback]);
    this.#model.on(event, callback);
  }
}

/** @param {keyof Traits} name */
function traitName(name) {
  return name === "selected" ? name : `_${name}`;
}
