// The frame of the inspector: header, map, list, panel and footer, and the keys that work everywhere in it.

import { codeDialog, loadDialog, saveDialog } from "./dialogs.js";
import { button, closest, enable, h, select } from "./dom.js";
import { FormSelector } from "./forms.js";
import { Kernel } from "./kernel.js";
import { MatchList } from "./list.js";
import { modelMap } from "./map.js";
import { opener } from "./opener.js";
import { Panel } from "./panel.js";

/** @param {RenderContext} context */
export function render({ model, el }) {
  const notice = h("div.notice", { role: "status", hidden: true });
  /** @param {Traits["notice"]} message @returns {undefined} */
  const show = ({ text, tone }) => {
    notice.hidden = !text;
    notice.dataset.tone = tone;
    const dismiss = () => {
      root.focus({ preventScroll: true });
      show({});
    };
    notice.replaceChildren(h("span", {}, text), button("×", dismiss, { style: "quiet", "aria-label": "Dismiss" }));
  };
  const kernel = new Kernel(model, (text) => show({ text, tone: "bad" }));
  // This attribute keeps JupyterLab from reading our keys as its own shortcuts.
  const root = h("div.inspector.text", { tabindex: 0, role: "group", "aria-label": "normviz inspector" });
  root.dataset.lmSuppressShortcuts = "true";

  kernel.watch(["header"], () => {
    const state = kernel.get("header");
    const wanted = state.name === undefined ? "empty" : "open";
    if (root.dataset.state === wanted) return;
    root.dataset.state = wanted;
    if (state.name === undefined) root.replaceChildren(opener(kernel, state.examples), notice);
    else root.replaceChildren(...workspace(kernel, root, notice, state.targets));
  });
  kernel.watch(["notice"], () => show(kernel.get("notice")));
  kernel.watch(["detail"], () => {
    root.dataset.drawn = kernel.get("detail").id ?? "";
  });
  root.addEventListener("keydown", letNotebookKeysThrough);
  el.append(root);
  kernel.tell("shown");
  return () => kernel.close();
}

/** @param {Kernel} kernel @param {HTMLElement} root @param {HTMLElement} notice @param {Header["targets"]} targets */
function workspace(kernel, root, notice, targets) {
  const forms = new FormSelector(kernel);
  const list = new MatchList(kernel, forms);
  /** @param {Decision} status */
  const decide = (status) => {
    const match = kernel.match;
    const form = status === "accepted" ? forms.picked : undefined;
    if (!match || (match.status === "refused" && !form && status !== "open")) return;
    kernel.tell("decide", { ids: [match.id], status, form });
    if (status !== "open") list.step(1, { onlyOpen: true });
  };
  const panel = new Panel(kernel, forms, decide);
  /** @type {Record<string, (() => void) | undefined>} */
  const keys = {
    j: () => list.step(1),
    k: () => list.step(-1),
    arrowdown: () => list.step(1),
    arrowup: () => list.step(-1),
    a: () => decide("accepted"),
    r: () => decide("rejected"),
    o: () => decide("open"),
    f: () => forms.showNext(),
    u: () => undoAndShow(kernel),
    "/": () => list.focusFilter(),
  };
  root.addEventListener("keydown", (event) => {
    const action = keys[event.key.toLowerCase()];
    // Having picked a form, the user goes on with a letter. The arrows stay the selector's own.
    const isOnForms = event.target === forms.element && !event.key.startsWith("Arrow");
    const isTyping = !isOnForms && closest(event.target, "input, select, textarea, .nv-dialog");
    if (!action || isTyping || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  });
  const body = h("div.body-row", {}, list.element, panel.element);
  return [header(kernel, root, panel, targets), modelMap(kernel), body, notice, footer(kernel, root)];
}

/** @param {Kernel} kernel */
async function undoAndShow(kernel) {
  const changed = await kernel.tell("undo");
  if (changed?.length === 1) kernel.select(changed[0]);
}

/** @param {Kernel} kernel @param {HTMLElement} root @param {Panel} panel @param {Header["targets"]} targets */
function header(kernel, root, panel, targets) {
  const name = h("strong.name");
  const change = h("span.muted", { title: "Constant nodes count here; pictures write them on their readers' cards." });
  const labels = Object.entries(targets).map(([key, label]) => [key, `Target: ${label}`]);
  const target = select("Target", Object.fromEntries(labels), (value) => kernel.tell("retarget", { target: value }));
  const opset = select("Opset", {}, (value) => kernel.tell("limit_opset", { opset: Number(value) }));
  kernel.watch(["header"], () => {
    const state = kernel.get("header");
    if (state.name === undefined) return;
    opset.hidden = !state.opsets.length;
    opset.replaceChildren(...state.opsets.map((each) => h("option", { value: each }, `Opset ${each}`)));
    opset.value = String(state.opset);
    name.textContent = name.title = state.name;
    change.textContent = state.change;
    target.value = state.target;
  });
  const compare = () => {
    kernel.select("");
    panel.show("Accuracy");
    kernel.tell("measure", { key: "" });
  };
  const save = button("Save", () => saveDialog(kernel, root), { style: "primary", "aria-haspopup": "dialog" });
  const caption = h("div.grow.caption", {}, name, change);
  return h("div.bar.top", {}, caption, target, opset, button("Compare model", compare), save);
}

/** @param {Kernel} kernel @param {HTMLElement} root */
function footer(kernel, root) {
  const tally = h("span.muted.grow.tally");
  const undo = button("Undo", () => undoAndShow(kernel), { key: "U" });
  kernel.watch(["header"], () => {
    const state = kernel.get("header");
    if (state.name === undefined) return;
    const counts = state.tally.map((count) => h("span.number", {}, count));
    tally.replaceChildren(...counts.flatMap((count, index) => (index ? [" · ", count] : [count])));
    enable(undo, state.canUndo);
  });
  const recommendation = "Measure the forms of every open match, and accept the best unless the chain is better";
  return h(
    "div.bar.bottom",
    {},
    tally,
    undo,
    button("Recommend", () => kernel.tell("recommend"), { title: recommendation }),
    button("Load decisions", () => loadDialog(kernel, root)),
    button("Copy as code", () => codeDialog(kernel, root)),
  );
}

// Shift+Enter should still run the cell, so it is sent again from outside the suppressing element.
/** @param {KeyboardEvent} event */
function letNotebookKeysThrough(event) {
  const isSave = (event.ctrlKey || event.metaKey) && event.key === "s";
  if (!(event.key === "Enter" && event.shiftKey) && !isSave) return;
  event.preventDefault();
  const cell = closest(event.currentTarget, ".jp-Cell");
  cell?.focus({ preventScroll: true });
  cell?.dispatchEvent(new KeyboardEvent("keydown", event));
}
