// The panel that tells all about a clicked node. It lies outside the picture, so it covers none of it.

import { button, h, markup, tool } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */
/** @import { NoticeBar } from "./notice.js" */
/** @import { Viewport } from "./viewport.js" */

export class Details {
  element = h("div.details", {
    hidden: true,
    role: "region",
    "aria-label": "Node details",
    tabindex: 0,
    "data-scrolls": true,
  });
  #kernel;
  #notice;
  #viewport;
  #walkTo;
  #key = "";
  #html = "";

  /** @param {Kernel} kernel @param {NoticeBar} notice @param {Viewport} viewport @param {(key: string) => void} [walkTo] */
  constructor(kernel, notice, viewport, walkTo) {
    this.#kernel = kernel;
    this.#notice = notice;
    this.#viewport = viewport;
    this.#walkTo = walkTo;
    kernel.watchModel(() => this.close());
    kernel.watch(["measured"], () => this.element.clientWidth && this.#fetch());
  }

  /** @param {HTMLElement | SVGElement | null} card @param {string} [key] Of the node, if the card holds several. */
  async pick(card, key = card?.dataset.key) {
    if (!key) return this.close();
    this.#viewport.mark(card);
    this.#key = key;
    await this.#fetch();
    if (this.#key === key && card?.isConnected) this.#viewport.mark(card);
  }

  close() {
    this.#viewport.mark(null);
    this.#key = this.#html = "";
    this.element.hidden = true;
  }

  /** @param {HTMLElement} around */
  closeOnEscape(around) {
    around.addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || event.defaultPrevented || this.element.hidden) return;
      event.preventDefault();
      this.close();
    });
  }

  async #fetch() {
    const key = this.#key;
    const found = await this.#kernel.ask("details", { key }).catch((error) => {
      if (key === this.#key) this.#tell(error);
    });
    if (key !== this.#key || found?.html === this.#html) return;
    if (!found) return this.close();
    this.#html = found.html;
    const body = markup(h("div"), found.html);
    for (const place of body.querySelectorAll("span[data-tensor]")) place.append(this.#statisticsButton(place));
    const onward = this.#walkTo && found.walk !== "" && button("Walk from here", () => this.#walkTo?.(found.walk));
    const close = tool("×", "Close the details", () => this.close());
    this.element.replaceChildren(h("div.bar", {}, onward, h("span.grow"), close), body);
    this.element.hidden = false;
  }

  /** @param {Element} place */
  #statisticsButton(place) {
    const [key, tensor] = [place.getAttribute("data-node") ?? "", place.getAttribute("data-tensor") ?? ""];
    const onclick = () => {
      this.element.focus({ preventScroll: true }); // The button is about to go.
      this.#kernel.command("statistics", { key, tensor }).catch((error) => this.#tell(error));
    };
    const title = "Run the model on the present inputs, up to this tensor";
    return h("button.link", { type: "button", onclick, title, "aria-label": `Statistics of ${tensor}` }, "Statistics");
  }

  /** @param {Error} error */
  #tell(error) {
    this.#notice.show(error.message, "bad");
  }
}
