// The Accuracy and Speed tabs: all that was measured of the form in view.

import { h } from "./dom.js";
import { showWithFigures } from "./figures.js";
import { follow } from "./follow.js";
import { IN_VIEW } from "./matches.js";

/** @import { App } from "./inspector.js" */

/** @param {App} app @param {"accuracy" | "speed"} part @returns {Tab} */
export function evidenceTab({ kernel, matches }, part) {
  const element = h("div.prose", { tabindex: 0, "data-scrolls": true });
  let shown = "";
  /** @param {string} text */
  const say = (text) => element.replaceChildren(h("p.muted", {}, text));
  const whyEmpty = () => {
    if (!matches.current) return "The figures of the whole model are under “Results”.";
    if (!matches.current.forms.length) return "This chain does not fold, so there is nothing to measure.";
    if (!matches.current.isLocal) return "A remedy is measured with the whole model, under “Results”.";
    return matches.form
      ? "This form is not measured yet. “Measure” is below."
      : "Pick a form below, to see it beside the chain.";
  };
  const update = follow(element, {
    subject: () => !element.hidden && `${matches.key} ${kernel.get("header").settings}`,
    version: () => kernel.get("measured"),
    ask: () => kernel.ask("figures", { part }),
    show: (html) => {
      if (!html) say(whyEmpty());
      else if (html !== shown) showWithFigures(element, html);
      shown = html;
    },
    fail: say,
  });
  kernel.watch([...IN_VIEW, "measured"], update);
  return { element, show: update };
}
