// The Results view: the whole model before and after the accepted folds, and the float16 audit.

import { button, copy, h, setText } from "./dom.js";
import { showWithFigures } from "./figures.js";
import { follow } from "./follow.js";

/** @import { App } from "./inspector.js" */

const SECTIONS = {
  compare: {
    title: "The whole model",
    verb: "Compare model",
    about: "Runs the original and the model with the accepted folds, and compares their outputs and times.",
  },
  audit: {
    title: "Float16",
    verb: "Audit",
    about: "Finds what overflows in float16, and which folds fix it. A float32 model is run as if it were converted.",
  },
};

/** @param {App} app @returns {Tab} */
export function resultsView(app) {
  const { kernel, commands, notice } = app;
  const fix = button("", () => commands.send("accept_fixes"), { hidden: true });
  const [compare, audit] = [section(app, "compare"), section(app, "audit", fix)];
  const attributes = { role: "region", "aria-label": "Results", tabindex: 0, "data-scrolls": true };
  const element = h("div.results.prose", attributes, compare.element, audit.element);
  const update = follow(element, {
    subject: () => !element.hidden && `${kernel.get("header").revision} ${kernel.get("header").settings}`,
    version: () => kernel.get("measured"),
    ask: () => kernel.ask("results"),
    show: (results) => {
      compare.show(results.compare);
      audit.show(results.audit);
      fix.hidden = !results.fixes;
      setText(fix, results.fixes > 1 ? `Accept the ${results.fixes} fixes` : "Accept the fix");
    },
    fail: (message) => notice.show(message, "bad"),
  });
  kernel.watch(["header", "measured"], update);
  return { element, show: update };
}

/** @param {App} app @param {keyof typeof SECTIONS} action @param {HTMLElement} [further] */
function section(app, action, further) {
  const { kernel, commands } = app;
  const { title, verb, about } = SECTIONS[action];
  const start = button(verb, () => commands.send(action), { style: "primary" });
  const state = h("span.muted.grow");
  const content = h("div");
  /** @type {WholeResult | null} */
  let shown = null;

  const offer = () => {
    const isRunning = kernel.get("task").pending.includes(action);
    start.disabled = isRunning || !kernel.get("header").isReady;
    setText(state, isRunning ? "Measuring…" : !shown ? about : shown.changed ? "" : `On ${shown.conditions}.`);
  };
  // A result that no longer holds is folded away, so that its verdict is not taken for the present one.
  /** @param {WholeResult | null} result */
  const show = (result) => {
    if (JSON.stringify(result) === JSON.stringify(shown)) return;
    shown = result;
    const body = h("div");
    showWithFigures(body, result?.html);
    addControls(app, body);
    const warning = `⚠ Out of date: ${result?.changed} have changed since it was measured on ${result?.conditions}.`;
    content.replaceChildren(
      result?.changed ? h("details.stale", {}, h("summary", { "data-tone": "warn" }, warning), body) : body,
    );
    offer();
  };
  kernel.watch(["task", "header"], offer);
  const heading = h("div.bar", {}, h("h2", {}, title), state, further, start);
  return { element: h("section", { "aria-label": title }, heading, content), show };
}

// The name of a match leads to it, and a list for a converter can be copied.
/** @param {App} app @param {HTMLElement} body */
function addControls({ kernel, views }, body) {
  for (const name of body.querySelectorAll("[data-match]")) {
    const id = name.textContent;
    const go = () => {
      if (kernel.get("rows").some((row) => row.id === id)) kernel.select(id);
      views.show("Matches");
    };
    name.replaceWith(h("button.link", { type: "button", onclick: go }, id));
  }
  for (const code of body.querySelectorAll("pre")) {
    const state = h("span.small", { role: "status" });
    const copyList = async () => setText(state, await copy(code));
    code.after(h("div.bar", {}, button("Copy the list", copyList), state));
  }
}
