// A picture that can be dragged, zoomed and walked with the keyboard.

import { closest, h, markup } from "./dom.js";

/** @typedef {(node: HTMLElement | SVGElement | null) => void} OnPick */

const PADDING = 6;
const SMALLEST_FIT = 0.7; // below this the text cannot be read, so a long chain starts at its top instead

export class Viewport {
  #view = { x: 0, y: 0, scale: 1 };
  isMoved = false;

  /** @param {string} heading @param {string} svg @param {OnPick} onPick */
  constructor(heading, svg, onPick) {
    this.sheet = markup(h("div.sheet"), svg);
    const label = `${heading}. Arrow keys move the picture, plus and minus zoom.`;
    this.frame = h("div.viewport", { tabindex: 0, role: "group", "aria-label": label }, this.sheet);
    this.element = h("div.pane", {}, h("div.pane-title", {}, heading), this.frame);
    this.size = /** @type {SVGSVGElement} */ (this.sheet.firstElementChild).viewBox.baseVal;
    for (const node of this.sheet.querySelectorAll("[data-key]")) {
      node.setAttribute("tabindex", "0");
      node.setAttribute("role", "button");
      node.setAttribute("aria-label", `${node.querySelector(".nv-op")?.textContent} node`);
    }
    this.frame.addEventListener("pointerdown", (event) => this.#drag(event, onPick));
    this.frame.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.frame.addEventListener("keydown", (event) => this.#key(event, onPick));
    this.frame.addEventListener("focusin", (event) => this.#bringIntoView(/** @type {Element} */ (event.target)));
  }

  /** @param {{ readable: boolean }} options */
  fittingScale({ readable }) {
    const across = (this.frame.clientWidth - 2 * PADDING) / this.size.width;
    const down = (this.frame.clientHeight - 2 * PADDING) / this.size.height;
    return Math.max(Math.min(across, down, 1.1), readable ? SMALLEST_FIT : 0.02);
  }

  /** @param {number} scale */
  place(scale) {
    const x = (this.frame.clientWidth - this.size.width * scale) / 2;
    this.#set({ scale, x, y: Math.max(PADDING, (this.frame.clientHeight - this.size.height * scale) / 2) });
    const focus = this.sheet.querySelector(".nv-fault") ?? this.sheet.querySelector(".nv-chain");
    if (focus) this.#bringIntoView(focus);
    this.isMoved = false;
  }

  /** @param {number} factor */
  zoom(factor, cx = this.frame.clientWidth / 2, cy = this.frame.clientHeight / 2) {
    const { x, y, scale } = this.#view;
    const by = Math.min(Math.max(scale * factor, 0.02), 4) / scale;
    this.#set({ scale: scale * by, x: cx - (cx - x) * by, y: cy - (cy - y) * by });
  }

  /** @param {{ x: number, y: number, scale: number }} view */
  #set(view) {
    this.#view = view;
    this.isMoved = true;
    this.sheet.style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
  }

  /** @param {number} dx @param {number} dy */
  #pan(dx, dy) {
    this.#set({ ...this.#view, x: this.#view.x + dx, y: this.#view.y + dy });
  }

  /** @param {Element} node */
  #bringIntoView(node) {
    if (node === this.frame) return;
    const [inner, outer] = [node.getBoundingClientRect(), this.frame.getBoundingClientRect()];
    /** @param {"left" | "top"} start @param {"right" | "bottom"} end */
    const shift = (start, end) =>
      inner[start] < outer[start] || inner[end] > outer[end]
        ? (outer[start] + outer[end] - inner[start] - inner[end]) / 2
        : 0;
    const [dx, dy] = [shift("left", "right"), shift("top", "bottom")];
    if (dx || dy) this.#pan(dx, dy);
  }

  /** @param {PointerEvent} down @param {OnPick} onPick */
  #drag(down, onPick) {
    if (down.button) return;
    let travelled = 0;
    let last = down;
    const listening = new AbortController();
    /** @param {PointerEvent} event */
    const move = (event) => {
      travelled += Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY);
      this.#pan(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    const finish = () => {
      listening.abort();
      if (travelled < 4) onPick(closest(down.target, "[data-key]"));
    };
    this.frame.setPointerCapture(down.pointerId);
    this.frame.addEventListener("pointermove", move, listening);
    this.frame.addEventListener("lostpointercapture", finish, listening);
  }

  // The plain wheel is left to the notebook. A pinch arrives as the wheel with Ctrl.
  /** @param {WheelEvent} event */
  #wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = this.frame.getBoundingClientRect();
    this.zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
  }

  /** @param {KeyboardEvent} event @param {OnPick} onPick */
  #key(event, onPick) {
    const pick = () => onPick(closest(event.target, "[data-key]"));
    const action = {
      ArrowLeft: () => this.#pan(40, 0),
      ArrowRight: () => this.#pan(-40, 0),
      ArrowUp: () => this.#pan(0, 40),
      ArrowDown: () => this.#pan(0, -40),
      "+": () => this.zoom(1.25),
      "=": () => this.zoom(1.25),
      "-": () => this.zoom(0.8),
      Enter: pick,
      " ": pick,
      Escape: () => onPick(null),
    }[event.key];
    if (!action || (event.key === "Enter" && event.shiftKey)) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }
}
