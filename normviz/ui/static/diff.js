// The viewer of a diff: the groups of changes on the left, and on the right a summary or one region drawn.

import { Commands } from "./commands.js";
import { Details } from "./details.js";
import { bringIntoView, button, h, markup, setText, tool } from "./dom.js";
import { Filling } from "./filling.js";
import { follow } from "./follow.js";
import { Kernel } from "./kernel.js";
import { holdFocus, holdKeys } from "./keys.js";
import { NoticeBar } from "./notice.js";
import { Viewport } from "./viewport.js";

/** @import { Shortcut } from "./keys.js" */

const SUMMARY = -1; // in place of the number of a group
const ABOUT = "“Measure” runs both models, and finds the region where their outputs start to part.";

/** @param {RenderContext} context */
export function render({ model, el }) {
  const kernel = new Kernel(model);
  const closing = new AbortController();
  const viewer = new DiffViewer(kernel);
  holdKeys(viewer.root, () => viewer.keys);
  holdFocus(viewer.root, closing.signal);
  el.append(h("div.frame", { "data-state": "open" }, viewer.root));
  return () => {
    closing.abort();
    kernel.close();
  };
}

class DiffViewer {
  /** @type {Changes} */
  #changes = { title: "", headline: "", summary: "", groups: [], isMeasured: false };
  /** The group in view, and which of its regions. */
  #group = SUMMARY;
  #member = 0;
  #hasMoved = false;
  #title = h("strong.clipped");
  #headline = h("span.clipped");
  #list = h("div.changes", { role: "group", "aria-label": "Changes" });
  #summary = h("div.prose", { role: "region", "aria-label": "Summary", tabindex: 0, "data-scrolls": true });
  #pane;
  root = h("div.inspector.text", { tabindex: 0, role: "group", "aria-label": "normviz diff" });
  #filling = new Filling(this.root);

  /** @param {Kernel} kernel */
  constructor(kernel) {
    const notice = new NoticeBar(kernel);
    const [measure, progress] = measuring(kernel, new Commands(kernel, notice));
    this.#pane = regionPane(kernel, notice, (step) => this.#stepWithin(step));
    this.root.append(
      h("div.bar.top", {}, this.#title, h("span.grow"), measure, this.#filling.control),
      h("div.workspace.diff", {}, this.#list, this.#summary, this.#pane.element),
      notice.element,
      h(
        "div.bar.bottom",
        {},
        this.#headline,
        progress,
        h("span.grow"),
        h("span.muted", {}, "J K: kinds · N P: repeats"),
      ),
    );
    kernel.watch(["measured"], () =>
      kernel.ask("changes").then(
        (changes) => this.#fill(changes),
        (error) => notice.show(error.message, "bad"),
      ),
    );
  }

  /** @returns {Record<string, Shortcut>} */
  get keys() {
    /** @param {() => void} run */
    const move = (run) => ({ does: "", run, repeats: true });
    const [down, up] = [1, -1].map((step) => move(() => this.#choose(this.#group + step)));
    return {
      j: down,
      ArrowDown: down,
      k: up,
      ArrowUp: up,
      n: move(() => this.#stepWithin(1)),
      p: move(() => this.#stepWithin(-1)),
      ...this.#filling.keys,
    };
  }

  // Until the user moves, it shows what matters most: where the outputs part, or else the first change.
  /** @param {Changes} changes */
  #fill(changes) {
    this.#changes = changes;
    setText(this.#title, changes.title);
    setText(this.#headline, changes.headline);
    const about = changes.groups.length > 0 && !changes.isMeasured && h("p", {}, ABOUT);
    this.#summary.replaceChildren(h("h3", {}, changes.headline), markup(h("div"), changes.summary), about || "");
    /** @param {number} number @param {Child[]} content */
    const line = (number, ...content) =>
      h("button.change", { type: "button", onclick: () => this.#choose(number) }, ...content);
    const lines = changes.groups.map(({ text, figure, tone }, number) =>
      line(number, text, figure && h("span.small", { "data-tone": tone }, figure)),
    );
    const gist = (this.#summary.querySelector(".nv-card strong") ?? this.#summary.querySelector("li"))?.textContent;
    this.#list.replaceChildren(line(SUMMARY, h("strong", {}, "Summary"), gist && h("span.small", {}, gist)), ...lines);
    if (this.#hasMoved) return this.#show();
    const origin = changes.groups.findIndex(({ tone }) => tone === "bad");
    this.#choose(changes.groups.length ? Math.max(origin, 0) : SUMMARY);
    this.#hasMoved = false;
  }

  /** @param {number} number */
  #choose(number) {
    if (number < SUMMARY || number >= this.#changes.groups.length) return;
    const group = this.#changes.groups[number];
    [this.#group, this.#hasMoved] = [number, true];
    this.#member = group ? group.regions.findIndex(({ place }) => place === group.first) : 0;
    this.#show();
    bringIntoView(this.#list, this.#list.children[number + 1]);
  }

  /** @param {number} step */
  #stepWithin(step) {
    const count = this.#changes.groups[this.#group]?.regions.length;
    if (!count) return;
    [this.#member, this.#hasMoved] = [(this.#member + step + count) % count, true];
    this.#show();
  }

  #show() {
    for (const [place, line] of [...this.#list.children].entries())
      line.ariaCurrent = String(place - 1 === this.#group);
    this.#summary.hidden = this.#group !== SUMMARY;
    this.#pane.show(this.#changes.groups[this.#group]?.regions ?? [], this.#member);
  }
}

/** @param {Kernel} kernel @param {Commands} commands */
function measuring(kernel, commands) {
  const measure = button("Measure", () => commands.send("measure_diff"), { style: "primary", title: ABOUT });
  const [message, cancel] = [h("span.clipped"), button("Cancel", () => commands.send("cancel"), { style: "quiet" })];
  const progress = h("span.bar.progress", { role: "status" }, h("span.spinner"), message, cancel);
  kernel.watch(["task", "waiting"], () => {
    const activity = kernel.isWaiting ? "Waiting for the kernel" : kernel.get("task").message;
    setText(message, activity && `${activity}…`);
    progress.hidden = !activity;
    cancel.hidden = !kernel.get("task").pending.length;
    measure.disabled = !cancel.hidden;
  });
  return [measure, progress];
}

/** @param {Kernel} kernel @param {NoticeBar} notice @param {(step: number) => void} step */
function regionPane(kernel, notice, step) {
  /** @type {ChangedRegion | undefined} */
  let shown;
  const viewport = new Viewport((card) => details.pick(card));
  const details = new Details(kernel, notice, viewport);
  const [summary, about, figure, count] = [h("strong"), h("span.muted"), h("span.number"), h("span.muted.number")];
  const pager = h(
    "div.bar",
    {},
    tool("‹", "Previous repeat", () => step(-1)),
    count,
    tool("›", "Next repeat", () => step(1)),
  );
  const controls = h("div.bar.controls", {}, ...viewport.tools(() => `region ${(shown?.place ?? 0) + 1}`));
  const canvas = h("div.canvas", {}, viewport.element, controls);
  const heading = h("div.bar.region-heading", {}, h("div.grow", {}, summary, about), figure, pager);
  const element = h(
    "div.panel",
    { role: "region", "aria-label": "Region", hidden: true },
    heading,
    h("div.stage", {}, h("div.graph-tab", {}, canvas, details.element)),
  );
  const room = () => ({ width: canvas.clientWidth - 1, height: canvas.clientHeight - 1 });
  const draw = follow(viewport.element, {
    subject: () => shown !== undefined && canvas.clientWidth > 0 && String(shown.place),
    version: () => JSON.stringify(room()),
    ask: () => kernel.ask("region", { place: shown?.place ?? 0, ...room() }),
    show: ({ svg, scale }, isNewSubject) => {
      viewport.show(svg, scale, { keepsView: !isNewSubject });
      if (isNewSubject) details.close();
    },
    fail: (message) => notice.show(message, "bad"),
  });
  new ResizeObserver(draw).observe(canvas);
  details.closeOnEscape(element);

  /** @param {ChangedRegion[]} regions @param {number} member */
  const show = (regions, member) => {
    shown = regions.at(member);
    element.hidden = !shown;
    if (!shown) return;
    setText(summary, shown.summary);
    setText(about, `Region ${shown.place + 1}, at ${shown.at}${shown.remark && `. ${shown.remark}`}`);
    setText(figure, shown.figure);
    setText(count, `${member + 1} of ${regions.length.toLocaleString("en")}`);
    figure.dataset.tone = shown.tone;
    pager.hidden = regions.length < 2;
    draw();
  };
  return { element, show };
}
