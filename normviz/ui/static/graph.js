// The Graph tab: before beside after, with search, a walk from any node, and the details of a clicked one.

import { button, closest, downloadSvg, enable, focusInspector, h, markup } from "./dom.js";
import { Viewport } from "./viewport.js";

/** @import { Kernel } from "./kernel.js" */

/** @param {Kernel} kernel @returns {Tab} */
export function graphTab(kernel) {
  const panes = h("div.panes");
  const details = h("div.details", { hidden: true, role: "region", "aria-label": "Node details" });
  /** @type {Viewport[]} */
  let viewports = [];

  const fit = (readable = true) => {
    if (!panes.clientWidth) return;
    // Both sides share a scale, unless that would make a short replacement needlessly tiny.
    const scales = viewports.map((viewport) => viewport.fittingScale({ readable }));
    const shared = Math.min(...scales);
    for (const [k, viewport] of viewports.entries()) viewport.place(Math.max(shared, Math.min(scales[k], 0.9)));
  };
  const keepFocus = () => {
    const isDoomed = panes.contains(document.activeElement) || details.contains(document.activeElement);
    if (isDoomed) focusInspector(panes);
  };
  /** @param {HTMLElement | SVGElement | null} node */
  const pick = async (node) => {
    panes.querySelector(".nv-picked")?.classList.remove("nv-picked");
    node?.classList.add("nv-picked");
    const key = node?.dataset.key ?? "";
    const found = node && (await kernel.tell("details", { key }));
    if (details.contains(document.activeElement)) keepFocus();
    details.hidden = !found;
    if (!found) return;
    details.dataset.side = viewports[1]?.sheet.contains(node) ? "left" : "right";
    const walk = found.walkable && button("Walk from here", () => kernel.tell("look", { focus: key }));
    const close = button("×", () => pick(null), { style: "quiet", "aria-label": "Close the details" });
    details.replaceChildren(h("div.bar", {}, walk, h("span.grow"), close), markup(h("div"), found.html));
  };

  /** @param {string} label @param {string} name @param {() => void} action */
  const tool = (label, name, action) => button(label, action, { style: "quiet", title: name, "aria-label": name });
  /** @param {number} factor */
  const zoom = (factor) => () => {
    for (const viewport of viewports) viewport.zoom(factor);
  };
  const narrower = tool("Less", "Less of the neighbourhood", () => kernel.tell("look", { wider: -1 }));
  const back = tool("← Back", "Back from the walk", () => kernel.tell("look", { focus: "" }));
  const download = async () => {
    const text = await kernel.tell("svg");
    if (text) downloadSvg(text, kernel.get("selected") || "graph");
  };
  const tools = h(
    "div.bar.tools",
    {},
    search(kernel),
    back,
    h("span.grow"),
    narrower,
    tool("More", "More of the neighbourhood", () => kernel.tell("look", { wider: 1 })),
    tool("−", "Zoom out", zoom(0.8)),
    tool("+", "Zoom in", zoom(1.25)),
    tool("Fit", "Fit", () => fit(false)),
    tool("SVG", "Download as SVG", download),
  );

  kernel.watch(["detail"], () => {
    const detail = kernel.get("detail");
    keepFocus();
    viewports = (detail.panes ?? []).map(({ heading, svg }) => new Viewport(heading, svg, pick));
    panes.replaceChildren(...viewports.map((viewport) => viewport.element));
    details.hidden = true;
    enable(narrower, (detail.radius ?? 1) > 1);
    enable(back, Boolean(detail.walking));
    back.hidden = !detail.walking;
    fit();
  });
  panes.addEventListener("pointerover", (event) => lightUp(panes, closest(event.target, "[data-link]")));
  panes.addEventListener("pointerleave", () => lightUp(panes, null));
  // A change of height alone, as when the cards arrive, must not undo the user's zoom.
  let width = 0;
  new ResizeObserver(() => {
    if (!viewports.some((viewport) => viewport.isMoved) || panes.clientWidth !== width) fit();
    width = panes.clientWidth;
  }).observe(panes);
  return { element: h("div.graph-tab", {}, tools, panes, details) };
}

// A constant before, and the parameter that it became after, share a link.
/** @param {HTMLElement} panes @param {Element | null} row */
function lightUp(panes, row) {
  const link = row?.getAttribute("data-link");
  const linked = [...panes.querySelectorAll("[data-link]")].filter((each) => each.getAttribute("data-link") === link);
  const spansPanes = new Set(linked.map((each) => each.closest(".nv-pane"))).size > 1;
  for (const each of panes.querySelectorAll(".nv-lit")) each.classList.remove("nv-lit");
  if (spansPanes) for (const each of linked) each.classList.add("nv-lit");
}

/** @param {Kernel} kernel */
function search(kernel) {
  const label = "Find a node or tensor";
  const input = h("input", { type: "search", placeholder: label, "aria-label": label });
  const hits = h("div.hits", { hidden: true });
  const element = h("div.search", {}, input, hits);
  const closeHits = () => {
    input.focus();
    hits.hidden = true;
  };
  /** @param {string} key */
  const walkTo = (key) => {
    closeHits();
    kernel.tell("look", { focus: key });
  };
  input.addEventListener("input", async () => {
    const text = input.value.trim();
    const found = (text && (await kernel.tell("search", { text }))) || [];
    if (text !== input.value.trim()) return;
    /** @param {Hit} hit */
    const line = ({ key, op, name }) =>
      h("button", { type: "button", title: name, onclick: () => walkTo(key) }, h("strong", {}, op), ` ${name}`);
    hits.replaceChildren(...(found.length ? found.map(line) : [h("span.muted", {}, "Nothing has that name.")]));
    hits.hidden = !text;
  });
  element.addEventListener("keydown", (event) => {
    const buttons = [...hits.querySelectorAll("button")];
    const at = buttons.indexOf(/** @type {HTMLButtonElement} */ (event.target)); // -1 in the input;
    if (event.key === "Enter" && event.target === input) buttons[0]?.click();
    else if (event.key === "Escape") closeHits();
    else if (event.key === "ArrowDown") buttons[at + 1]?.focus();
    else if (event.key === "ArrowUp") (buttons[at - 1] ?? input).focus();
    else return;
    event.preventDefault();
  });
  element.addEventListener("focusout", ({ relatedTarget }) => {
    if (!(relatedTarget instanceof Node && element.contains(relatedTarget))) hits.hidden = true;
  });
  hits.addEventListener("pointerdown", (event) => event.preventDefault()); // Safari does not focus a clicked button
  return element;
}
