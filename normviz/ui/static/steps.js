// The "Step by step" tab: the chain one node at a time, with that node lit in the graph above the page.

import { stepper } from "../../render/static/stepper.js";
import { bringIntoView, closest, download, h, markup, tool } from "./dom.js";
import { showWithFigures } from "./figures.js";
import { follow } from "./follow.js";
import { IN_VIEW } from "./matches.js";

/** @import { App } from "./inspector.js" */

/** @param {App} app @returns {Tab & { rewind: () => void }} */
export function stepsTab({ root, kernel, matches, notice }) {
  const strip = h("div.strip", { "aria-hidden": "true", tabindex: -1 });
  const trail = h("div.trail", { role: "group", "aria-label": "Steps" });
  const page = h("div.page.prose", { "aria-live": "polite", tabindex: 0, "data-scrolls": true });
  const element = h("div.steps", {}, strip, trail, page);
  const counter = h("span.muted");
  const previous = h("button.button", { type: "button", "aria-label": "Previous step" }, "←");
  const next = h("button.button", { type: "button", "aria-label": "Next step" }, "Next →");
  /** @type {Lesson["pages"]} */
  let pages = [];

  /** @param {number} number */
  const showPage = (number) => {
    showWithFigures(page, pages[number]?.html);
    page.scrollTop = 0;
  };
  const { turnTo, onKey } = stepper({ strip, trail, counter, previous, next, show: showPage, bringIntoView });
  const exportLesson = () => {
    const name = `${matches.current?.id}.lesson`;
    kernel.ask("offline_lesson").then(
      (html) => download(html, name, "html", "text/html"),
      (error) => notice.show(error.message, "bad"),
    );
  };
  const exporter = tool("Export", "Download the lesson as one HTML page", exportLesson, false);

  /** @param {Lesson} lesson */
  const show = (lesson) => {
    pages = lesson.pages;
    exporter.hidden = !pages.length;
    markup(strip, lesson.strips.join(""));
    trail.replaceChildren(...pages.map(stepButton));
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
    show: (lesson) => (lesson ? show(lesson) : say("There is no match to walk through.")),
    fail: say,
  });
  kernel.watch(IN_VIEW, update);
  root.addEventListener("keydown", (event) => {
    if (!closest(event.target, "input, select") && !element.matches("[hidden], [hidden] *, [inert] *")) onKey(event);
  });
  return {
    element,
    show: update,
    tools: h("div.bar", {}, counter, previous, next, exporter),
    takesKeys: page,
    rewind: () => turnTo(0),
  };
}

/** @param {Lesson["pages"][number]} page */
function stepButton({ title, lit, isForm }) {
  return h("button.button.step", { type: "button", tabindex: -1, "data-lit": lit, "data-form": isForm }, title);
}
