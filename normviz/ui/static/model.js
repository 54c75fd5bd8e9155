// The Model view: the whole graph as modules that open in place, with the model's facts beside it.

import { Details } from "./details.js";
import { button, closest, h, markup, setText, tool } from "./dom.js";
import { follow } from "./follow.js";
import { search } from "./search.js";
import { Viewport } from "./viewport.js";

/** @import { App } from "./inspector.js" */

/** @type {Record<Colour, string>} */
const COLOURS = {
  status: "Status",
  time: "Time",
  error: "Error",
  providers: "Providers",
  float16: "Float16",
  size: "Size",
};
const [MODULE, MATCH] = ["module ", "match "]; // how the keys of such cards begin
const SCROLL_BAR = 12;

/** @param {App} app */
export function modelView(app) {
  const { kernel, matches, notice, views, root } = app;
  /** @type {Set<string>} The modules that are not as they were at first, when only the largest were open. */
  const toggled = new Set();
  let edition = 0;
  /** @type {(() => void) | undefined} What to do once the next map is drawn. */
  let onDrawn;

  /** @param {HTMLElement | SVGElement | null} card */
  const pick = (card) => {
    const key = card?.dataset.key ?? "";
    if (key.startsWith(MATCH)) {
      kernel.select(key.slice(MATCH.length));
      views.show("Matches");
    } else if (key.startsWith(MODULE)) {
      if (!toggled.delete(key)) toggled.add(key);
      redraw(() => viewport.reveal(viewport.card(key)?.parentElement ?? null));
    } else details.pick(card);
  };
  /** @param {MapHit} hit */
  const goTo = (hit) => {
    for (const [key, isToggled] of Object.entries(hit.toggled)) toggled[isToggled ? "add" : "delete"](key);
    redraw(() => {
      details.pick(viewport.card(hit.card), hit.key);
      viewport.mark(viewport.card(hit.card));
      viewport.card(hit.card)?.focus({ preventScroll: true });
    });
  };
  let asked = 0;
  /** @param {() => void} [then] */
  const redraw = (then) => {
    [onDrawn, asked] = [then, asked + 1];
    update();
  };
  const reset = () => {
    toggled.clear();
    redraw();
  };

  const viewport = new Viewport(pick);
  const details = new Details(kernel, notice, viewport);
  const colours = new Colours(app, redraw);
  const facts = h("div.prose.model-facts", {
    role: "region",
    "aria-label": "Facts",
    tabindex: 0,
    "data-scrolls": true,
  });
  const waiting = h("p.prose.muted", {}, "The map comes once the whole model is read.");
  const collapse = tool("Reset", "Close the modules that you opened", reset);
  const finder = search(kernel, "Find a module or node", (text) => kernel.ask("find", { text }), goTo);
  facts.addEventListener("click", ({ target }) => {
    const [text, field] = [closest(target, "[data-find]")?.dataset.find, finder.querySelector("input")];
    if (!text || !field) return;
    field.value = text;
    field.focus();
    field.dispatchEvent(new Event("input"));
  });
  const canvas = h("div.canvas", {}, viewport.element);
  const tools = h("div.bar.map-tools", {}, collapse, ...viewport.tools(() => kernel.get("header").name ?? "model"));
  const map = h(
    "div.map",
    {},
    h("div.bar.map-bar", {}, finder, h("span.grow"), h("span.prefix", {}, "Colour by"), colours.switcher),
    waiting,
    canvas,
    h("div.bar.map-foot", {}, colours.legend, tools),
  );
  const element = h("div.workspace.model-view", { role: "region", "aria-label": "Model" });

  const subject = () => !element.hidden && kernel.get("header").isReady === true && String(matches.edition);
  const figures = () => [kernel.get("header").revision, kernel.get("header").settings, kernel.get("measured")];
  const width = () => canvas.clientWidth - SCROLL_BAR;
  /** @param {string} message */
  const fail = (message) => notice.show(message, "bad");
  const draw = follow(viewport.element, {
    subject,
    version: () => JSON.stringify([asked, width(), figures()]),
    ask: async () => {
      const after = onDrawn;
      return { after, ...(await kernel.ask("map", { toggled: [...toggled], colour: colours.chosen, width: width() })) };
    },
    show: (answer, isNewSubject) => {
      viewport.show(answer.svg, 1, { keepsView: !isNewSubject });
      colours.show(answer);
      collapse.hidden = !toggled.size;
      root.dataset.mapped = kernel.get("header").name;
      if (answer.after !== onDrawn) return;
      onDrawn = undefined;
      answer.after?.();
    },
    fail,
  });
  const list = follow(facts, {
    subject,
    version: () => JSON.stringify(figures()),
    ask: () => kernel.ask("facts"),
    show: (html) => {
      if (facts.dataset.html !== html) markup(facts, html).dataset.html = html;
    },
    fail,
  });
  const update = () => {
    if (edition !== matches.edition) {
      edition = matches.edition;
      toggled.clear();
      details.close();
    }
    waiting.hidden = kernel.get("header").isReady === true;
    canvas.hidden = finder.hidden = !waiting.hidden;
    draw();
    list();
  };
  kernel.watch(["header", "measured", "rows"], update);
  new ResizeObserver(update).observe(canvas);
  details.closeOnEscape(element);
  const show = () => {
    if (!element.firstChild) element.append(map, facts, details.element);
    viewport.restore();
    update();
  };
  return { element, show, focusSearch: () => finder.querySelector("input")?.focus() };
}

// The choice of colours, their legend, and the button that measures what they need.
class Colours {
  /** @type {Colour} */
  chosen = "status";
  switcher = h("div.switcher", { role: "group", "aria-label": "Colour by" });
  #steps = h("span.steps");
  #about = h("span.muted");
  #start = button("Measure", () => this.#measure(), { hidden: true });
  legend = h("div.bar.legend", { role: "group", "aria-label": "Legend" }, this.#steps, this.#about, this.#start);
  #app;
  /** @type {ModelMap["needs"]} */
  #needs = "";

  /** @param {App} app @param {(then?: () => void) => void} redraw */
  constructor(app, redraw) {
    this.#app = app;
    for (const [colour, label] of /** @type {[Colour, string][]} */ (Object.entries(COLOURS))) {
      const choose = () => {
        this.chosen = colour;
        for (const each of this.switcher.children) each.ariaPressed = String(each === control);
        redraw(() => this.#start.dataset.isQuick === "true" && this.#measure());
      };
      const control = button(label, choose, { repeats: true, "aria-pressed": String(colour === this.chosen) });
      this.switcher.append(control);
    }
    app.kernel.watch(["task"], () => this.#showTask());
  }

  /** @param {ModelMap} map */
  show({ legend, about, needs, isQuick }) {
    markup(this.#steps, legend);
    setText(this.#about, about);
    this.#needs = needs;
    this.#start.dataset.isQuick = String(isQuick);
    this.#showTask();
  }

  #showTask() {
    const isRunning = this.#needs !== "" && this.#app.kernel.get("task").pending.includes(this.#needs);
    Object.assign(this.#start, { hidden: !this.#needs, disabled: isRunning });
    setText(this.#start, isRunning ? "Measuring…" : "Measure");
  }

  #measure() {
    if (this.#needs) this.#app.commands.send(this.#needs);
  }
}
