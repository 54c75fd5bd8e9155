// The "Step by step" tab: the selected chain, one node at a time.

import { button, enable, h, markup } from "./dom.js";
import { showWithFigures } from "./figures.js";

/** @import { Kernel } from "./kernel.js" */

/** @param {Kernel} kernel @returns {Tab} */
export function stepsTab(kernel) {
  const trail = h("div.trail");
  const page = h("div.page", { "aria-live": "polite" });
  const checks = h("div.checks");
  const counter = h("span.muted.grow");
  /** @type {Lesson["pages"]} */
  let pages = [];
  let at = 0;

  /** @param {number} number */
  const turnTo = (number) => {
    at = Math.min(Math.max(number, 0), pages.length - 1);
    showWithFigures(page, pages[at]?.html);
    [...trail.children].forEach((step, index) => {
      step.setAttribute("aria-current", index === at ? "step" : "false");
    });
    counter.textContent = pages.length ? `Step ${at + 1} of ${pages.length}` : "Select a match to walk through it.";
    enable(previous, at > 0);
    enable(next, at < pages.length - 1);
  };
  const previous = button("Previous step", () => turnTo(at - 1));
  const next = button("Next step", () => turnTo(at + 1));
  const element = h("div.steps.prose", { tabindex: 0 }, h("div.bar", {}, previous, next, counter), trail, page, checks);

  const show = async () => {
    if (element.hidden) return;
    const key = kernel.get("selected");
    const lesson = key ? await kernel.tell("lesson", { key }) : undefined;
    if (key !== kernel.get("selected")) return;
    if (trail.contains(document.activeElement)) element.focus({ preventScroll: true });
    pages = lesson?.pages ?? [];
    trail.replaceChildren(...pages.map(({ title }, index) => button(title, () => turnTo(index), { style: "step" })));
    markup(checks, lesson?.checks);
    turnTo(0);
  };
  element.addEventListener("keydown", (event) => {
    const direction = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (direction) turnTo(at + direction);
  });
  element.hidden = true;
  kernel.watchShown(show);
  return { element, show };
}
