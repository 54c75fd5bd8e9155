// The selected match: its title, the buttons that decide it, its tabs and the table of its forms.

import { button, h, setText } from "./dom.js";
import { evidenceTab } from "./evidence.js";
import { formsTable } from "./forms.js";
import { graphTab } from "./graph.js";
import { IN_VIEW, SIGNS } from "./matches.js";
import { netronTab } from "./netron.js";
import { stepsTab } from "./steps.js";
import { Tabs } from "./tabs.js";

/** @import { Decider } from "./decider.js" */
/** @import { App } from "./inspector.js" */
/** @import { MatchList } from "./list.js" */

// These need all the room, and the title still names the form in view.
const WITHOUT_TABLE = ["Step by step", "Netron"];

/** @param {App} app @param {Decider} decider @param {MatchList} list */
export function panel(app, decider, list) {
  const graph = graphTab(app); // First, so that the kernel is asked for the picture before anything else.
  const warnings = button("", () => tabs.show("Accuracy"), { style: "quiet", "data-tone": "warn", hidden: true });
  /** @param {string[]} titles */
  const showWarnings = (titles) => {
    warnings.hidden = !titles.length;
    warnings.title = titles.join("\n");
    setText(warnings, `⚠ ${titles.length} ${titles.length > 1 ? "warnings" : "warning"}`);
  };
  const steps = stepsTab(app);
  const showAdvice = () => {
    tabs.enter("Step by step");
    steps.rewind();
  };
  const forms = formsTable(app, showWarnings, showAdvice);
  // The details of a node lie over the table, so that the picture keeps its width.
  const below = h("div.below", {}, forms, graph.details.element);
  const tabs = new Tabs(
    {
      Graph: graph,
      "Step by step": steps,
      Accuracy: evidenceTab(app, "accuracy"),
      Speed: evidenceTab(app, "speed"),
      Netron: netronTab(app),
    },
    (name) => {
      below.hidden = WITHOUT_TABLE.includes(name);
      if (name !== "Graph") graph.details.close();
    },
  );
  const heading = h(
    "div.bar.heading",
    {},
    list.toggle,
    ...title(app),
    warnings,
    h("span.grow"),
    ...decisions(app, decider),
  );
  return h("div.panel", {}, heading, tabs.row, tabs.stage, below);
}

/** @param {App} app */
function title({ kernel, matches }) {
  const [name, status] = [h("bdi"), h("span.status.clipped")];
  kernel.watch(IN_VIEW, () => {
    const match = matches.current;
    setText(name, match ? [match.group, match.label, match.ending].filter(Boolean).join(" / ") : "The whole model");
    name.title = match?.id ?? "";
    status.dataset.status = match?.status ?? "";
    setText(status, match && statusText(match, matches.form));
  });
  return [h("strong.name.clipped.tail", {}, name), status];
}

/** @param {Match} match @param {string | null} shown */
function statusText({ status, form, stays }, shown) {
  const inView = shown && (status !== "accepted" || shown !== form) ? `showing ${shown}` : "";
  const words = {
    open: "",
    accepted: `${SIGNS.accepted} accepted as ${form}`,
    rejected: `${SIGNS.rejected} rejected`,
    refused: stays ? "stays as it is" : `${SIGNS.refused} refused`,
  };
  return [words[status], inView].filter(Boolean).join(" · ");
}

/** @param {App} app @param {Decider} decider */
function decisions({ kernel, matches }, decider) {
  const acceptLabel = h("span");
  const reopen = button("Reopen", () => decider.decide("open"), { key: "O" });
  const reject = button("Reject", () => decider.decide("rejected"), { key: "R" });
  const accept = button(acceptLabel, () => decider.accept(), { key: "A", style: "primary" });
  kernel.watch(IN_VIEW, () => {
    const [match, { isReady }] = [matches.current, kernel.get("header")];
    const isDecidable = match !== undefined && match.status !== "refused";
    setText(acceptLabel, matches.form ? "Accept" : "Keep");
    reopen.hidden = !decider.changes("open");
    reject.hidden = !isDecidable || !matches.form;
    accept.hidden = !isDecidable && !matches.form;
    reject.disabled = !isReady || !decider.changes("rejected");
    accept.disabled = !isReady || !decider.changes(decider.acceptance);
    reopen.disabled = !isReady;
  });
  return [reopen, reject, accept];
}
