// The line to Python: traits to read and watch, and requests that resolve with their reply.

import { IncomingReply } from "./replies.js";

/** @typedef {keyof Traits | "picked" | "view" | "waiting"} Topic The last three are the browser's own, and come by `announce`. */

const PATIENCE = 400; // milliseconds without a reply, after which the user is told

export class Kernel {
  #model;
  /** @type {Map<string, { since: number, take: ModelListener }>} */
  #pending = new Map();
  /** @type {Map<() => void, Topic[]>} */
  #watchers = new Map();
  /** @type {Set<() => void>} */
  #due = new Set();
  /** @type {Map<string, ModelListener>} */
  #listeners = new Map();
  #prefix = Math.random().toString(36).slice(2); // replies reach every view of the widget
  #count = 0;
  /** @type {() => Omit<Subject, "revision">} What is in view, which every request names. */
  subject = () => ({ id: "", picked: null });

  /** @param {WidgetModel} model */
  constructor(model) {
    this.#model = model;
    this.#listen("msg:custom", (piece, buffers) => this.#pending.get(piece.request)?.take(piece, buffers));
  }

  /** @template {keyof Traits} T @param {T} name */
  get(name) {
    return /** @type {Traits[T]} */ (this.#model.get(traitName(name)));
  }

  // How long the oldest request has gone unanswered, as it does while a cell runs.
  get delay() {
    const [oldest] = this.#pending.values();
    return oldest ? performance.now() - oldest.since : 0;
  }

  get isWaiting() {
    return this.delay >= PATIENCE;
  }

  // Calls `callback` soon, and once after each update that changes any of these. Returns its undoing.
  /** @param {Topic[]} topics @param {() => void} callback */
  watch(topics, callback) {
    this.#watchers.set(callback, topics);
    for (const topic of topics) this.#listen(`change:${traitName(topic)}`, () => this.announce(topic));
    this.#schedule(callback);
    return () => this.#watchers.delete(callback);
  }

  // Calls `callback` whenever another model is opened. A change of the target or the precision does not count.
  /** @param {() => void} callback */
  watchModel(callback) {
    let last = this.get("header").document;
    this.watch(["header"], () => {
      if (last !== this.get("header").document) callback();
      last = this.get("header").document;
    });
  }

  /** @param {Topic} topic */
  announce(topic) {
    for (const [callback, topics] of this.#watchers) if (topics.includes(topic)) this.#schedule(callback);
  }

  /** @param {string} id */
  select(id) {
    if (id === this.get("selected")) return; // marimo announces even a value that has not changed.
    this.#model.set("selected", id);
    // The request for its picture goes first. Any later, and the echo of an earlier selection could replace this one.
    queueMicrotask(() => this.#model.save_changes());
  }

  /** @template {Action} A @param {A} action @param {Arguments<A>} rest */
  ask(action, ...rest) {
    return this.#send(action, rest, false);
  }

  // For what the user did. It resolves once the traits show the outcome.
  /** @template {Action} A @param {A} action @param {Arguments<A>} rest */
  command(action, ...rest) {
    return this.#send(action, rest, true);
  }

  // For a request that nobody waits for, so it does not count as a delay while a cell keeps the kernel busy.
  /** @param {"catch_up"} action */
  hint(action) {
    try {
      this.#post(action, {}, [], false);
    } catch {
      // The next request that the user makes will say that the kernel is gone.
    }
  }

  close() {
    this.#watchers.clear();
    for (const [event, listener] of this.#listeners) this.#model.off(event, listener);
  }

  /**
   * @template {Action} A @param {A} action @param {Arguments<A>} rest @param {boolean} isCommand
   * @returns {Promise<Result<A>>}
   */
  async #send(action, rest, isCommand) {
    const [args = {}, buffers = []] = rest;
    const request = this.#post(action, args, buffers, isCommand);
    /** @type {PromiseWithResolvers<[Reply, Uint8Array[]]>} */
    const { promise, resolve } = Promise.withResolvers();
    const incoming = new IncomingReply();
    /** @type {ModelListener} */
    const take = (piece, [bytes]) => {
      const whole = incoming.add(piece, bytes);
      if (whole) resolve(whole);
    };
    this.#pending.set(request, { since: performance.now(), take });
    const timer = setTimeout(() => this.announce("waiting"), PATIENCE + 10);
    const [{ result, error, revision }, attached] = await promise;
    clearTimeout(timer);
    this.#pending.delete(request);
    this.announce("waiting");
    if (isCommand) await this.#reach(revision);
    if (error) throw new Error(error);
    return /** @type {Result<A>} */ (attached.length ? { result, buffers: attached } : result);
  }

  /** @param {Action} action @param {object} args @param {ArrayBuffer[]} buffers @param {boolean} isCommand */
  #post(action, args, buffers, isCommand) {
    const request = `${this.#prefix}${this.#count++}`;
    const subject = { revision: this.get("header").revision ?? 0, ...this.subject() };
    try {
      this.#model.send({ request, action, subject, arguments: args, isCommand }, undefined, buffers);
    } catch {
      throw new Error("This inspector has lost its kernel. Run the cell again.");
    }
    return request;
  }

  // A reply can overtake the update of the traits that was sent before it.
  /** @param {number} revision @returns {Promise<void>} */
  #reach(revision) {
    return new Promise((resolve) => {
      const stop = this.watch(["header"], () => {
        if ((this.get("header").revision ?? 0) < revision) return;
        stop();
        resolve();
      });
    });
  }

  /** @param {() => void} callback */
  #schedule(callback) {
    if (this.#due.has(callback)) return;
    this.#due.add(callback);
    queueMicrotask(() => {
      this.#due.delete(callback);
      if (this.#watchers.has(callback)) callback();
    });
  }

  /** @param {string} event @param {ModelListener} listener */
  #listen(event, listener) {
    if (this.#listeners.has(event)) return;
    this.#listeners.set(event, listener);
    this.#model.on(event, listener);
  }
}

/** @param {Topic} name */
function traitName(name) {
  return name === "selected" ? name : `_${name}`;
}
