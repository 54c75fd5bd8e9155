// A picture that scrolls, and can be dragged, zoomed and walked with the keyboard.

import { bringIntoView, closest, downloadSvg, h, markup, tool } from "./dom.js";

/** @typedef {(node: HTMLElement | SVGElement | null) => void} OnPick */

const LABEL = "Picture. Arrow keys scroll it, plus and minus zoom.";
const MARGIN = 8;
const [LEAST_SCALE, MOST_SCALE] = [0.05, 4];

export class Viewport {
  element = h("div.viewport", { tabindex: 0, role: "group", "aria-label": LABEL });
  /** The text of the picture. */
  svg = "";
  /** The scale that the picture came with, and the user's factor on that. */
  #scale = 1;
  #zoom = 1;
  #scroll = { left: 0, top: 0 };

  /** @param {OnPick} onPick */
  constructor(onPick) {
    this.element.addEventListener("pointerdown", (event) => this.#drag(event, onPick));
    this.element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.element.addEventListener("keydown", (event) => this.#key(event, onPick));
    this.element.addEventListener("scroll", () => {
      if (this.element.clientWidth) this.#scroll = { left: this.element.scrollLeft, top: this.element.scrollTop };
    });
  }

  /** @param {Html} svg @param {number} scale @param {{ keepsView: boolean }} options */
  show(svg, scale, { keepsView }) {
    if (keepsView && svg === this.svg) return;
    const picked = keepsView && this.element.querySelector(".nv-picked")?.getAttribute("data-key");
    const focused = this.element.querySelector("[data-key]:focus")?.getAttribute("data-key");
    markup(this.element, svg);
    [this.svg, this.#scale, this.#zoom] = [svg, scale, keepsView ? this.#zoom : 1];
    for (const node of this.element.querySelectorAll("[data-key]")) {
      node.setAttribute("tabindex", "0");
      node.role = "button";
      node.ariaLabel ??= `${node.querySelector(".nv-op")?.textContent} node`;
    }
    this.#resize();
    this.element.scrollTo(keepsView ? this.#scroll : { left: 0, top: 0 });
    const start = this.element.querySelector(".nv-fault") ?? this.element.querySelector(".nv-chain");
    if (start && !keepsView) bringIntoView(this.element, start);
    if (picked) this.card(picked)?.classList.add("nv-picked");
    if (focused && keepsView) this.card(focused)?.focus({ preventScroll: true });
  }

  // A module's port has the key of a node too, but comes second to that node's own card.
  /** @param {string} key */
  card(key) {
    const cards = /** @type {SVGElement[]} */ ([...this.element.querySelectorAll(`[data-key="${CSS.escape(key)}"]`)]);
    return cards.find((each) => !each.matches(".nv-neighbour")) ?? cards.at(0) ?? null;
  }

  /** @param {() => string} name Of the file that is exported. */
  tools(name) {
    return [
      tool("−", "Zoom out", () => this.zoom(0.8)),
      tool("+", "Zoom in", () => this.zoom(1.25)),
      tool("Fit", "Fit", () => this.fit()),
      tool("Export", "Download as SVG", () => downloadSvg(this.svg, name()), false),
    ];
  }

  // An element forgets how far it was scrolled while it is hidden.
  restore() {
    this.element.scrollTo(this.#scroll);
  }

  /** @param {Element | null} node */
  mark(node) {
    this.element.querySelector(".nv-picked")?.classList.remove("nv-picked");
    node?.classList.add("nv-picked");
    if (node) bringIntoView(this.element, node);
  }

  // As much of it as fits, from its top.
  /** @param {Element | null} part */
  reveal(part) {
    if (!part) return;
    const [inner, outer] = [part.getBoundingClientRect(), this.element.getBoundingClientRect()];
    this.element.scrollBy(
      0,
      Math.min(Math.max(inner.bottom + MARGIN - outer.bottom, 0), inner.top - MARGIN - outer.top),
    );
  }

  fit() {
    const size = this.#picture?.viewBox.baseVal;
    if (!size) return;
    const { offsetWidth, offsetHeight } = this.element;
    this.#zoom = Math.min(
      (offsetWidth - 1) / size.width / this.#scale,
      (offsetHeight - 1) / size.height / this.#scale,
      1,
    );
    this.#resize();
  }

  // The point (x, y) of the viewport stays where it is.
  /** @param {number} factor */
  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const { scrollLeft, scrollTop } = this.element;
    const present = this.#scale * this.#zoom;
    const by = Math.min(Math.max(present * factor, LEAST_SCALE), MOST_SCALE) / present;
    this.#zoom *= by;
    this.#resize();
    this.element.scrollTo((scrollLeft + x) * by - x, (scrollTop + y) * by - y);
  }

  get #picture() {
    return this.element.querySelector("svg");
  }

  #resize() {
    const picture = this.#picture;
    if (!picture) return;
    const [{ width, height }, scale] = [picture.viewBox.baseVal, this.#scale * this.#zoom];
    Object.assign(picture.style, { width: `${width * scale}px`, height: `${height * scale}px` });
  }

  /** @param {PointerEvent} down @param {OnPick} onPick */
  #drag(down, onPick) {
    if (down.button || down.target === this.element) return; // The second is a scroll bar, or beside the picture.
    const card = closest(down.target, "[data-key]"); // In a shadow root, an event forgets its target once it is over.
    let travelled = 0;
    let last = down;
    const listening = new AbortController();
    /** @param {PointerEvent} event */
    const move = (event) => {
      travelled += Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY);
      this.element.scrollBy(last.clientX - event.clientX, last.clientY - event.clientY);
      last = event;
    };
    const finish = () => {
      listening.abort();
      if (travelled < 4) onPick(card);
    };
    this.element.setPointerCapture(down.pointerId);
    this.element.addEventListener("pointermove", move, listening);
    this.element.addEventListener("lostpointercapture", finish, listening);
  }

  // A pinch arrives as the wheel with Ctrl.
  /** @param {WheelEvent} event */
  #wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = this.element.getBoundingClientRect();
    this.zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
  }

  // Up and down go on to other matches, unless there is something to scroll to.
  /** @param {KeyboardEvent} event @param {OnPick} onPick */
  #key(event, onPick) {
    const pick = () => onPick(closest(event.target, "[data-key]"));
    const isTall = this.element.scrollHeight > this.element.clientHeight;
    const action = {
      ArrowLeft: () => this.element.scrollBy(-40, 0),
      ArrowRight: () => this.element.scrollBy(40, 0),
      ArrowUp: isTall && (() => this.element.scrollBy(0, -40)),
      ArrowDown: isTall && (() => this.element.scrollBy(0, 40)),
      "+": () => this.zoom(1.25),
      "=": () => this.zoom(1.25),
      "-": () => this.zoom(0.8),
      Enter: pick,
      " ": pick,
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || (event.key === "Enter" && event.shiftKey)) return;
    event.preventDefault();
    action();
  }
}
