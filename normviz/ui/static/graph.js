// The Graph tab: before above after, with a walk from any node, and the details of a clicked one.

import { button, closest, downloadSvg, h, markup, tool } from "./dom.js";
import { follow } from "./follow.js";
import { IN_VIEW } from "./matches.js";
import { search } from "./search.js";
import { Viewport } from "./viewport.js";

/** @import { App } from "./inspector.js" */

const START = { focus: "", radius: 1 };
const MAX_RADIUS = 40;

/** @param {App} app @returns {Tab} */
export function graphTab({ root, kernel, matches, notice }) {
  const details = h("div.details", {
    hidden: true,
    role: "region",
    "aria-label": "Node details",
    tabindex: 0,
    "data-scrolls": true,
  });
  /** @type {Walk[]} The steps of the walk. The last is in view. */
  let trail = [START];
  let walkedFrom = "";
  const here = () => trail[trail.length - 1];

  /** @param {Walk[]} steps */
  const walk = (steps) => {
    trail = steps;
    update();
  };
  /** @param {string} focus */
  const walkTo = (focus) => walk([...trail, { ...START, focus }]);
  // The title and the buttons follow, so that Accept is not for one chain while another is drawn.
  /** @param {Hit} hit */
  const walkToHit = ({ key, match }) => {
    if (match) kernel.select(match);
    forgetOtherWalk();
    walkTo(key);
  };
  const forgetOtherWalk = () => {
    if (walkedFrom !== matches.key) [trail, walkedFrom] = [[START], matches.key];
  };
  /** @param {1 | -1} direction */
  const widen = (direction) => {
    const { focus, radius } = here();
    const wider = Math.min(Math.max(radius + direction * Math.ceil(radius / 3), 1), MAX_RADIUS);
    walk(trail.with(-1, { focus, radius: wider }));
  };
  // The details take room beside the picture, so they cannot cover their node.
  /** @param {HTMLElement | SVGElement | null} node */
  const inspect = async (node) => {
    viewport.mark(node);
    const key = node?.dataset.key;
    const found = key && (await kernel.ask("details", { key }).catch((error) => notice.show(error.message, "bad")));
    if (node && !node.matches(".nv-viewport .nv-picked")) return;
    details.hidden = !found;
    if (!found) return;
    const onward = found.walk !== "" && button("Walk from here", () => walkTo(found.walk));
    const close = tool("×", "Close the details", () => inspect(null));
    details.replaceChildren(h("div.bar", {}, onward, h("span.grow"), close), markup(h("div"), found.html));
    viewport.mark(node);
  };
  const viewport = new Viewport(inspect);

  const back = tool("← Back", "Back one step of the walk", () => walk(trail.slice(0, -1)));
  const less = tool("Less", "Less of the neighbourhood", () => widen(-1));
  const controls = h(
    "div.bar.controls",
    {},
    back,
    less,
    tool("More", "More of the neighbourhood", () => widen(1)),
    tool("−", "Zoom out", () => viewport.zoom(0.8)),
    tool("+", "Zoom in", () => viewport.zoom(1.25)),
    tool("Fit", "Fit", () => viewport.fit()),
    tool("Export", "Download as SVG", () => downloadSvg(viewport.svg, matches.current?.id ?? "graph"), false),
  );
  const element = h("div.graph-tab", {}, h("div.canvas", {}, viewport.element, controls), details);

  // Only a chain is laid out for the room that it has.
  const room = () => ({ width: element.clientWidth - 1, height: element.clientHeight - 1 });
  const draw = follow(viewport.element, {
    subject: () => element.clientWidth > 0 && `${matches.key} ${JSON.stringify(here())}`,
    version: () => here().focus === "" && here().radius === 1 && JSON.stringify([room(), kernel.get("header").audits]),
    ask: () => kernel.ask("picture", { ...here(), ...room() }),
    show: ({ svg, scale }, isNewSubject) => {
      viewport.show(svg, scale, { keepsView: !isNewSubject });
      details.hidden ||= isNewSubject;
      root.dataset.drawn = matches.current?.id ?? "";
    },
    fail: (message) => {
      viewport.show("", 1, { keepsView: false });
      details.hidden = true;
      notice.show(message, "bad");
    },
  });
  const update = () => {
    forgetOtherWalk();
    back.hidden = trail.length === 1;
    less.hidden = here().radius === 1;
    draw();
  };
  kernel.watch(IN_VIEW, update);
  new ResizeObserver(update).observe(element);
  element.addEventListener("pointerover", (event) => lightUp(element, closest(event.target, "[data-link]")));
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || details.hidden) return;
    event.preventDefault();
    inspect(null);
  });
  return { element, show: () => viewport.restore(), tools: search(kernel, walkToHit) };
}

// A constant before, and the parameter that it became after, share a link.
/** @param {HTMLElement} tab @param {Element | null} entry */
function lightUp(tab, entry) {
  const link = entry?.getAttribute("data-link");
  const linked = [...tab.querySelectorAll("[data-link]")].filter((each) => each.getAttribute("data-link") === link);
  const spansSides = new Set(linked.map((each) => each.closest(".nv-pane"))).size > 1;
  for (const each of tab.querySelectorAll(".nv-lit")) each.classList.remove("nv-lit");
  if (spansSides) for (const each of linked) each.classList.add("nv-lit");
}
