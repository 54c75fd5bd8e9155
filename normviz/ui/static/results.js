// The Results view: the whole model before and after the accepted folds, its check, the float16 audit, the
// conversion, and the changes of a second model.

import { button, copy, h, setText } from "./dom.js";
import { showWithFigures } from "./figures.js";
import { follow } from "./follow.js";
import { secondModelDialog } from "./opener.js";
import { extractDialog } from "./saving.js";
import { Tabs } from "./tabs.js";

/** @import { App } from "./inspector.js" */

const MEASUREMENTS = {
  compare: {
    verb: "Compare model",
    about:
      "“Compare model” runs the original and the model with the accepted folds, and compares their outputs and times.",
  },
  check: {
    verb: "Check",
    about:
      "“Check” runs the model on each provider under “Run on”, with optimizations on and off, and names the node at which a run starts to differ from the CPU. Under “Inputs” you can give expected tensors too, such as PyTorch’s.",
  },
  convert: {
    verb: "Measure",
    about:
      "Choose “float16” under “Precision” in the header to convert the model. “Recommend” finds and repairs what would break, and “Measure” runs the model with the remedies that you have accepted.",
  },
  rank: {
    verb: "Rank",
    about:
      "Choose a second model, such as a quantized or optimized copy of this one. Each region in which it differs becomes a match, which you can take or leave. “Rank” measures what each does to the outputs alone.",
  },
  audit: {
    verb: "Audit",
    about:
      "“Audit” finds what overflows in float16, and which folds fix it. A float32 model is run as if it were converted.",
  },
};

/** @param {App} app @returns {Tab} */
export function resultsView(app) {
  const { kernel, commands, notice, root } = app;
  const fix = button("", () => commands.send("accept_fixes"), { hidden: true });
  const [compare, audit] = [resultTab(app, "compare"), resultTab(app, "audit", fix)];
  const extract = button("Extract the origin", () => commands.run(() => extractDialog(kernel, root)), { hidden: true });
  const cure = button("", () => commands.send("accept_cure"), { hidden: true });
  const check = resultTab(app, "check", cure, extract);
  const convert = resultTab(app, "convert");
  const choose = button("Second model…", () => commands.run(() => secondModelDialog(kernel, root)));
  const changes = resultTab(app, "rank", choose);
  const tabs = new Tabs({
    "The whole model": compare,
    "Across runs": check,
    "Float16 audit": audit,
    Conversion: convert,
    Changes: changes,
  });
  let subject = "";
  kernel.watch(["header"], () => {
    const { converts, second } = kernel.get("header");
    const wanted = converts ? "Conversion" : second ? "Changes" : "";
    if (wanted && wanted !== subject) tabs.show(wanted);
    subject = wanted;
  });
  const element = h("div.results", { role: "region", "aria-label": "Results" }, tabs.row, tabs.stage);
  const update = follow(tabs.stage, {
    subject: () => !element.hidden && `${kernel.get("header").revision} ${kernel.get("header").settings}`,
    version: () => kernel.get("measured"),
    ask: () => kernel.ask("results"),
    show: (results) => {
      compare.fill(results.compare);
      check.fill(results.check);
      audit.fill(results.audit);
      convert.fill(results.convert);
      changes.fill(results.rank);
      extract.hidden = !results.hasOrigin;
      cure.hidden = !results.cure;
      setText(cure, `Accept “${results.cure}”`);
      fix.hidden = !results.fixes;
      setText(fix, results.fixes > 1 ? `Accept the ${results.fixes} fixes` : "Accept the fix");
    },
    fail: (message) => {
      for (const tab of [compare, check, audit, convert, changes]) tab.fill(null);
      notice.show(message, "bad");
    },
  });
  kernel.watch(["header", "measured"], update);
  return { element, show: update };
}

/** @param {App} app @param {keyof typeof MEASUREMENTS} action @param {HTMLElement[]} further */
function resultTab(app, action, ...further) {
  const { kernel, commands } = app;
  const { verb, about } = MEASUREMENTS[action];
  const start = button(verb, () => commands.send(action), { style: "primary" });
  const element = h("div.prose", { tabindex: 0, "data-scrolls": true }, h("p", {}, about));
  /** @type {WholeResult | null} */
  let shown = null;

  /** @param {WholeResult | null} result */
  const fill = (result) => {
    if (JSON.stringify(result) === JSON.stringify(shown)) return;
    shown = result;
    element.replaceChildren(result ? resultBody(app, result, verb) : h("p", {}, about));
  };
  kernel.watch(["task", "header"], () => {
    const isRunning = kernel.get("task").pending.includes(action);
    start.disabled = !kernel.get("header").isReady;
    start.ariaDisabled = String(isRunning); // A disabled button would lose the focus.
    setText(start, isRunning ? "Measuring…" : verb);
  });
  return { element, show: () => {}, tools: h("div.bar", {}, ...further, start), fill };
}

// A result that no longer holds is folded away, so that its verdict is not taken for the present one.
/** @param {App} app @param {WholeResult} result @param {string} verb */
function resultBody(app, { html, conditions, changed }, verb) {
  const body = h("div");
  showWithFigures(body, html);
  addControls(app, body);
  body.querySelector("h3")?.append(`, on ${conditions}`);
  if (!changed) return body;
  const warning = `⚠ Out of date: ${changed} have changed since this was measured on ${conditions}. Press “${verb}”.`;
  return h("details.stale", {}, h("summary", { "data-tone": "warn" }, warning), body);
}

// The name of a match leads to it, a number of regions or changes can be chosen, and a list for a converter can be copied.
/** @param {App} app @param {HTMLElement} body */
function addControls({ kernel, commands, views }, body) {
  for (const name of body.querySelectorAll("[data-match]")) {
    const id = name.textContent;
    const go = () => {
      if (kernel.get("rows").some((row) => row.id === id)) kernel.select(id);
      views.show("Matches");
    };
    name.replaceWith(h("button.link", { type: "button", onclick: go }, id));
  }
  for (const cell of body.querySelectorAll("[data-regions]")) {
    const count = Number(cell.textContent);
    const keep = () => commands.send("keep_regions", { count });
    cell.replaceWith(h("button.link", { type: "button", onclick: keep }, `Keep ${count}`));
  }
  for (const cell of body.querySelectorAll("[data-changes]")) {
    const count = Number(cell.textContent);
    const take = () => commands.send("take_changes", { count });
    cell.replaceWith(h("button.link", { type: "button", onclick: take }, `Take ${count}`));
  }
  for (const code of body.querySelectorAll("pre")) {
    const state = h("span.small", { role: "status" });
    const copyList = async () => setText(state, await copy(code));
    code.after(h("div.bar", {}, button("Copy the list", copyList), state));
  }
}
