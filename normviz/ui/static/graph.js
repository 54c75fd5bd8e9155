// The Graph tab: before above after, with a walk from any node, and the details of a clicked one.

import { Details } from "./details.js";
import { closest, h, tool } from "./dom.js";
import { follow } from "./follow.js";
import { IN_VIEW } from "./matches.js";
import { search } from "./search.js";
import { Viewport } from "./viewport.js";

/** @import { App } from "./inspector.js" */

const START = { focus: "", radius: 1 };
const MAX_RADIUS = 40;

// The caller finds a place for `details`, outside the tab.
/** @param {App} app @returns {Tab & { details: Details }} */
export function graphTab({ root, kernel, matches, notice }) {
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
  const viewport = new Viewport((card) => details.pick(card));
  const details = new Details(kernel, notice, viewport, walkTo);

  const back = tool("← Back", "Back one step of the walk", () => walk(trail.slice(0, -1)));
  const less = tool("Less", "Less of the neighbourhood", () => widen(-1));
  const controls = h(
    "div.bar.controls",
    {},
    back,
    less,
    tool("More", "More of the neighbourhood", () => widen(1)),
    ...viewport.tools(() => matches.current?.id ?? "graph"),
  );
  const element = h("div.graph-tab", {}, h("div.canvas", {}, viewport.element, controls));

  // Only a chain is laid out for the room that it has.
  const room = () => ({ width: element.clientWidth - 1, height: element.clientHeight - 1 });
  const draw = follow(viewport.element, {
    subject: () => element.clientWidth > 0 && `${matches.key} ${JSON.stringify(here())}`,
    version: () => here().focus === "" && here().radius === 1 && JSON.stringify([room(), kernel.get("header").audits]),
    ask: () => kernel.ask("picture", { ...here(), ...room() }),
    show: ({ svg, scale }, isNewSubject) => {
      viewport.show(svg, scale, { keepsView: !isNewSubject });
      if (isNewSubject) details.close();
      root.dataset.drawn = matches.current?.id ?? "";
    },
    fail: (message) => {
      viewport.show("", 1, { keepsView: false });
      details.close();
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
  details.closeOnEscape(element);
  details.closeOnEscape(details.element);
  const tools = search(kernel, "Find a node or tensor", (text) => kernel.ask("search", { text }), walkToHit);
  return { element, show: () => viewport.restore(), tools, details };
}

// A constant before, and the parameter that it became after, share a link.
/** @param {HTMLElement} tab @param {Element | null} entry */
function lightUp(tab, entry) {
  const links = (/** @type {Element | null} */ each) => each?.getAttribute("data-link")?.split("|") ?? [];
  const own = links(entry);
  const linked = [...tab.querySelectorAll("[data-link]")].filter((each) => links(each).some((n) => own.includes(n)));
  const spansSides = new Set(linked.map((each) => each.closest(".nv-pane"))).size > 1;
  for (const each of tab.querySelectorAll(".nv-lit")) each.classList.remove("nv-lit");
  if (spansSides) for (const each of linked) each.classList.add("nv-lit");
}
