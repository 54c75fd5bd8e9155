// What the user does, carried out in order: each step waits until the one before it shows on the screen.

/** @import { Kernel } from "./kernel.js" */
/** @import { NoticeBar } from "./notice.js" */

// Keys that are typed ahead are kept for so many milliseconds. Later they would act on what the user has not seen.
const TYPE_AHEAD = 1500;
const BUSY = "The kernel was busy, so what you did meanwhile was left undone.";

export class Commands {
  #kernel;
  #notice;
  /** @type {Promise<unknown>} */
  #last = Promise.resolve();
  #waiting = 0;

  /** @param {Kernel} kernel @param {NoticeBar} notice */
  constructor(kernel, notice) {
    this.#kernel = kernel;
    this.#notice = notice;
  }

  // What `step` throws goes to the notice bar.
  /** @param {() => unknown} step */
  run(step) {
    if (this.#kernel.delay > TYPE_AHEAD) return this.#notice.show(BUSY, "warn");
    const queued = performance.now();
    this.#enqueue(() => {
      if (performance.now() - queued > TYPE_AHEAD) return this.#notice.show(BUSY, "warn");
      this.#notice.clear();
      return step();
    });
  }

  /** @template {Action} A @param {A} action @param {Arguments<A>} rest */
  send(action, ...rest) {
    this.run(() => this.#kernel.command(action, ...rest));
  }

  // For a step that changes nothing but the view. It need not wait for a kernel that is busy.
  /** @param {() => void} step */
  move(step) {
    if (this.#waiting && this.#kernel.delay <= TYPE_AHEAD) this.#enqueue(step);
    else step();
  }

  /** @param {() => unknown} step */
  #enqueue(step) {
    this.#waiting++;
    this.#last = this.#last
      .then(step)
      .catch((error) => this.#notice.show(error.message, "bad"))
      .finally(() => this.#waiting--);
  }
}
