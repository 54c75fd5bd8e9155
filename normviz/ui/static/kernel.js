// The line to Python: traits to read and watch, and requests that resolve with their reply.

const STATUSES = { o: "open", a: "accepted", r: "rejected", x: "refused" };

export const SIGNS = { open: "○", accepted: "✓", rejected: "✕", refused: "⊘" };

export class Kernel {
  #model;
  #pending = new Map();
  #listeners = [];
  #prefix = Math.random().toString(36).slice(2); // replies reach every view of the widget
  #count = 0;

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

  get(name) {
    return this.#model.get(name === "selected" ? name : `_${name}`);
  }

  // Calls `callback` now, and whenever one of the traits changes.
  watch(names, callback) {
    for (const name of names) this.#listen(`change:${name === "selected" ? name : `_${name}`}`, callback);
    callback();
  }

  get matches() {
    const statuses = this.get("statuses");
    const scores = this.get("scores");
    return this.get("rows").map((row, index) => ({
      ...row,
      status: STATUSES[statuses[index]] ?? "open",
      score: Object.hasOwn(scores, row.id) ? scores[row.id] : undefined,
    }));
  }

  get match() {
    const index = this.get("rows").findIndex((row) => row.id === this.get("selected"));
    return index < 0 ? undefined : { ...this.get("rows")[index], status: STATUSES[this.get("statuses")[index]] };
  }

  select(id) {
    this.#model.set("selected", id);
    this.#model.save_changes();
    this.tell("ping");
  }

  ask(action, args = {}, buffers = []) {
    const request = `${this.#prefix}${this.#count++}`;
    return new Promise((resolve, reject) => {
      this.#pending.set(request, { resolve, reject });
      try {
        this.#model.send({ request, action, arguments: args }, undefined, buffers);
      } catch {
        reject(new Error("This inspector has lost its kernel. Run the cell again."));
      }
    });
  }

  // Like `ask`, but an error goes to the notice bar and the result is then undefined.
  tell(action, args) {
    return this.ask(action, args).catch((error) => this.onError(error.message));
  }

  // Like `ask`, but an error goes to the notice bar and the caller never goes on.
  need(action) {
    return new Promise((resolve) => this.ask(action).then(resolve, (error) => this.onError(error.message)));
  }

  close() {
    for (const [event, callback] of this.#listeners) this.#model.off(event, callback);
  }

  #listen(event, callback) {
    this.#listeners.push([event, callback]);
    this.#model.on(event, callback);
  }
}
