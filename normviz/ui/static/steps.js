// The "Step by step" tab: the chain one node at a time, with that node lit in the graph above the page.

import { bringIntoView, button, closest, h, markup, setText } from "./dom.js";
import { showWithFigures } from "./figures.js";
import { follow } from "./follow.js";
import { IN_VIEW } from "./matches.js";

/** @import { App } from "./inspector.js" */

/** @param {App} app @returns {Tab} */
export function stepsTab({ root, kernel, matches }) {
  const strip = h("div.strip", { "aria-hidden": "true", tabindex: -1 });
  const trail = h("div.trail", { role: "group", "aria-label": "Steps" });
  const page = h("div.page.prose", { "aria-live": "polite", tabindex: 0, "data-scrolls": true });
  const counter = h("span.muted");
  /** @type {Lesson} */
  let lesson = { pages: [], strips: [] };
  let at = 0;

  /** @param {number} number */
  const turnTo = (number) => {
    const { pages, strips } = lesson;
    at = Math.max(Math.min(number, pages.length - 1), 0);
    showWithFigures(page, pages[at]?.html);
    page.scrollTop = 0;
    const { scrollLeft } = strip;
    Object.assign(markup(strip, strips[pages[at]?.isForm ? strips.length - 1 : 0]), { scrollLeft });
    const lit = [...strip.querySelectorAll(".nv-node")].filter((node) => isOnPage(node, pages[at]));
    for (const node of lit) node.classList.add("nv-picked");
    if (at === 0) strip.scrollLeft = 0;
    if (lit.length) bringIntoView(strip, lit[0]);
    for (const [index, step] of [...trail.children].entries()) step.ariaCurrent = index === at ? "step" : "false";
    if (pages.length) bringIntoView(trail, trail.children[at]);
    setText(counter, pages.length ? `Step ${at + 1} of ${pages.length}` : "");
    previous.ariaDisabled = String(at === 0);
    next.ariaDisabled = String(at >= pages.length - 1);
  };
  const previous = button("←", () => turnTo(at - 1), { "aria-label": "Previous step", repeats: true });
  const next = button("Next →", () => turnTo(at + 1), { "aria-label": "Next step", repeats: true });
  const tools = h("div.bar", {}, counter, previous, next);
  const element = h("div.steps", {}, strip, trail, page);

  /** @param {Lesson} taught */
  const show = (taught) => {
    lesson = taught;
    const steps = taught.pages.map(({ title }, index) =>
      button(title, () => turnTo(index), { style: "step", tabindex: -1 }),
    );
    trail.replaceChildren(...steps);
    turnTo(0);
  };
  /** @param {string} text */
  const say = (text) => {
    show({ pages: [], strips: [] });
    page.append(h("p.muted", {}, text));
  };
  const update = follow(element, {
    subject: () => !element.hidden && matches.key,
    ask: async () => matches.current && kernel.ask("lesson"),
    show: (taught) => (taught ? show(taught) : say("There is no match to walk through.")),
    fail: say,
  });
  kernel.watch(IN_VIEW, update);
  strip.addEventListener("click", ({ target }) => {
    const node = closest(target, ".nv-node");
    const number = lesson.pages.findIndex((each) => node && isOnPage(node, each));
    if (number >= 0) turnTo(number);
  });
  root.addEventListener("keydown", (event) => {
    const direction = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    const isTaken = event.defaultPrevented || closest(event.target, "input, select");
    if (!direction || isTaken || element.matches("[hidden], [hidden] *, [inert] *")) return;
    event.preventDefault();
    turnTo(at + direction);
  });
  return { element, show: update, tools, takesKeys: page };
}

/** @param {Element} node @param {Lesson["pages"][number]} page */
function isOnPage(node, { isForm, lit }) {
  const keys = node.getAttribute("data-key")?.split(" ") ?? [];
  return node.matches(".nv-native") ? isForm : keys.some((key) => lit.split(" ").includes(key));
}
