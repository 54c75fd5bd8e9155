// The selected match: its title, the buttons that decide it, its tabs and the cards with the evidence.

import { button, enable, h, markup } from "./dom.js";
import { evidenceTab } from "./evidence.js";
import { graphTab } from "./graph.js";
import { SIGNS } from "./kernel.js";
import { netronTab } from "./netron.js";
import { stepsTab } from "./steps.js";

/** @import { FormSelector } from "./forms.js" */
/** @import { Kernel } from "./kernel.js" */
/** @typedef {"Graph" | "Step by step" | "Accuracy" | "Speed" | "Netron"} TabName */

export class Panel {
  /** @type {(Tab & { name: TabName, control: HTMLButtonElement })[]} */
  #tabs = [];

  /** @param {Kernel} kernel @param {FormSelector} forms @param {(status: Decision) => void} decide */
  constructor(kernel, forms, decide) {
    this.#add("Graph", graphTab(kernel));
    this.#add("Step by step", stepsTab(kernel));
    this.#add("Accuracy", evidenceTab(kernel, "accuracy"));
    this.#add("Speed", evidenceTab(kernel, "speed"));
    this.#add("Netron", netronTab(kernel));
    const tabList = h("div.tabs", { role: "tablist" }, ...this.#tabs.map((tab) => tab.control));
    const tabRow = h("div.tab-row", {}, tabList, forms.element);
    const stage = h("div.stage", {}, ...this.#tabs.map((tab) => tab.element));
    this.element = h("div.panel", {}, heading(kernel, forms, decide), tabRow, stage, findings(kernel));
    this.show("Graph");
  }

  /** @param {TabName} wanted */
  show(wanted) {
    for (const { name, element, control } of this.#tabs) {
      element.hidden = name !== wanted;
      control.setAttribute("aria-selected", String(name === wanted));
      control.tabIndex = name === wanted ? 0 : -1;
    }
    this.#tabs.find((tab) => tab.name === wanted)?.show?.();
  }

  /** @param {TabName} name @param {Tab} tab */
  #add(name, tab) {
    const index = this.#tabs.length;
    const control = h("button.tab", { type: "button", role: "tab", onclick: () => this.show(name) }, name);
    control.addEventListener("keydown", (event) => this.#onKey(event, index));
    tab.element.setAttribute("role", "tabpanel");
    tab.element.setAttribute("aria-label", name);
    this.#tabs.push({ ...tab, name, control });
  }

  /** @param {KeyboardEvent} event @param {number} index */
  #onKey(event, index) {
    const direction = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!direction) return;
    const { name, control } = this.#tabs[(index + direction + this.#tabs.length) % this.#tabs.length];
    this.show(name);
    control.focus();
  }
}

/** @param {Kernel} kernel @param {FormSelector} forms @param {(status: Decision) => void} decide */
function heading(kernel, forms, decide) {
  const title = h("bdi");
  const warnings = h("span.warnings");
  const status = h("span.status");
  const reopen = button("Reopen", () => decide("open"), { key: "O" });
  const reject = button("Reject", () => decide("rejected"), { key: "R" });
  const accept = button("Accept", () => decide("accepted"), { key: "A", style: "primary" });
  const update = () => {
    const match = kernel.match;
    title.textContent = match ? [match.group, match.label].filter(Boolean).join(" / ") : "The whole model";
    title.title = match?.id ?? "";
    status.dataset.status = match?.status ?? "";
    const form = match?.status === "accepted" ? ` as ${match.form}` : "";
    const word = match?.status === "refused" && match.isAtItsBest ? "stays" : match?.status;
    status.textContent = match && match.status !== "open" ? `${SIGNS[match.status]} ${word}${form}` : "";
    const canDecide = match !== undefined && match.status !== "refused";
    const isOtherForm = forms.picked !== undefined && forms.picked !== match?.form;
    enable(reopen, canDecide && match.status !== "open");
    enable(reject, canDecide && match.status !== "rejected");
    enable(accept, isOtherForm || (canDecide && match.status !== "accepted"));
    reopen.hidden = reopen.disabled;
    reject.hidden = !canDecide;
    accept.hidden = !canDecide && accept.disabled;
  };
  kernel.watch(["statuses"], update);
  forms.watch(update);
  // On a short screen the cards are out of sight, and bad news must be seen before accepting.
  kernel.watch(["evidence", "selected"], () => {
    const evidence = kernel.get("evidence");
    const titles = (evidence.id === kernel.get("selected") && evidence.warnings) || [];
    const count = titles.length;
    warnings.title = titles.join("\n");
    warnings.textContent = count ? `⚠ ${count} warning${count > 1 ? "s" : ""}` : "";
  });
  const caption = h("div.grow.caption", {}, h("strong.name.tail", {}, title), status, warnings);
  return h("div.bar.heading", {}, caption, reopen, reject, accept);
}

/** @param {Kernel} kernel */
function findings(kernel) {
  const cards = h("div", { "aria-live": "polite" });
  const notes = h("div.notes");
  const message = h("span.grow");
  const cancel = button("Cancel", () => kernel.tell("cancel"));
  const progress = h("div.card.progress", { role: "status" }, h("span.spinner"), message, cancel);
  const measure = button("Measure", () => kernel.tell("measure", { key: kernel.get("selected") }));
  const prompt = h("div.card.progress", {}, h("span.grow", {}, "Outputs and speed are not measured yet."), measure);

  kernel.watch(["evidence", "task", "selected", "rows", "detail"], () => {
    const [match, task, evidence] = [kernel.match, kernel.get("task"), kernel.get("evidence")];
    const isRefused = match?.status === "refused" && !kernel.get("detail").form;
    const html = evidence.id === kernel.get("selected") && evidence.cards;
    if (isRefused) {
      const reason = match.forms.length ? `${match.reason} Pick it beside the tabs, or press F.` : match.reason;
      const title = h("strong", {}, `⊘ ${match.isAtItsBest ? "Stays as it is" : "Refused"}: ${match.summary}`);
      const card = h(match.isAtItsBest ? "div.card.plain" : "div.card.bad", {}, title, h("span", {}, reason));
      cards.replaceChildren(h("div.cards", {}, card));
    } else {
      markup(cards, html || "");
    }
    message.textContent = `${task.message}…`;
    enable(cancel, Boolean(task.cancellable));
    enable(measure, !task.message);
    cancel.hidden = !task.cancellable;
    progress.hidden = !task.message;
    prompt.hidden = Boolean(task.message || html || isRefused);
  });
  kernel.watch(["detail"], () => markup(notes, kernel.get("detail").notes));
  return h("div.findings", {}, notes, cards, progress, prompt);
}
