// The lines of the list, grouped by module. Only those in view exist, so thousands stay quick.

import { h, setText, tool } from "./dom.js";
import { SIGNS } from "./matches.js";

/** @import { App } from "./inspector.js" */
/** @typedef {string | typeof REFUSED | typeof STAYING} GroupName */
// The line of a match has that match as its only member.
/** @typedef {{ type: keyof typeof HEIGHTS, top: number, name: GroupName, members: Match[] }} Line */
/** @typedef {{ element: HTMLElement, update: (line: Line) => void }} LineView */

const HEIGHTS = { group: 26, match: 38 };
const REFUSED = Symbol("Refused");
const STAYING = Symbol("Staying as they are");
const OVERSCAN = 200; // pixels

export class Lines {
  #kernel;
  #decide;
  #content = h("div.lines");
  element = h("div.scroller", { tabindex: 0, role: "group", "aria-label": "Matches" }, this.#content);
  /** @type {Order} */
  #order = "graph";
  /** @type {Map<GroupName, Match[]>} */
  #groups = new Map();
  /** @type {Set<GroupName>} */
  #collapsed = new Set();
  /** @type {Line[]} */
  #lines = [];
  /** @type {Map<string, LineView>} */
  #views = new Map();

  /** @param {App} app @param {(members: Match[], status: Decision) => void} decide */
  constructor({ kernel }, decide) {
    this.#kernel = kernel;
    this.#decide = decide;
    this.element.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  // Returns the matches in the order in which they are listed: what does not fold comes last.
  /** @param {Match[]} matches @param {Order} order */
  show(matches, order) {
    this.#order = order;
    this.#groups = Map.groupBy(matches, (match) => this.#groupOf(match));
    for (const name of /** @type {GroupName[]} */ ([REFUSED, STAYING])) {
      const members = this.#groups.get(name);
      if (members && this.#groups.delete(name)) this.#groups.set(name, members);
    }
    this.#content.dataset.empty = this.#kernel.get("rows").length ? "No match fits the filter." : "No matches.";
    this.#lay();
    return [...this.#groups.values()].flat();
  }

  /** @param {Match | undefined} match */
  reveal(match) {
    if (match && this.#collapsed.delete(this.#groupOf(match))) this.#lay();
    const line = this.#lines.find((each) => each.type === "match" && each.members[0].id === match?.id);
    if (line && this.element.clientHeight) {
      const least = line.top + HEIGHTS.match - this.element.clientHeight;
      this.element.scrollTop = Math.min(Math.max(this.element.scrollTop, least), line.top - HEIGHTS.group);
    }
    this.#draw();
  }

  /** @param {Match} match @returns {GroupName} */
  #groupOf(match) {
    if (match.status === "refused") return match.stays ? STAYING : REFUSED;
    return this.#order === "graph" ? match.group : "";
  }

  #lay() {
    const hasModules = [...this.#groups.keys()].some((name) => typeof name === "string" && name);
    let top = 0;
    /** @param {Line["type"]} type @param {GroupName} name @param {Match[]} members */
    const add = (type, name, members) => {
      this.#lines.push({ type, top, name, members });
      top += HEIGHTS[type];
    };
    this.#lines = [];
    for (const [name, members] of this.#groups) {
      if (name || hasModules) add("group", name, members);
      if (!this.#collapsed.has(name)) for (const match of members) add("match", name, [match]);
    }
    this.#content.style.height = `${top}px`;
    this.#draw();
  }

  // Lines that look the same are kept, so that an update between press and release does not swallow a click.
  #draw() {
    const { scrollTop, clientHeight } = this.element;
    /** @type {Map<string, LineView>} */
    const views = new Map();
    for (const line of this.#lines) {
      if (line.top < scrollTop - OVERSCAN || line.top > scrollTop + clientHeight + OVERSCAN) continue;
      const isMatch = line.type === "match";
      const key = isMatch ? `match ${line.members[0].id}` : `group ${String(line.name)}`;
      const view = this.#views.get(key) ?? (isMatch ? this.#matchLine(line.members[0].id) : this.#groupLine(line.name));
      view.update(line);
      view.element.style.top = `${line.top}px`;
      views.set(key, view);
    }
    for (const [key, { element }] of this.#views) if (!views.has(key)) element.remove();
    [...views.values()].forEach(({ element }, index) => {
      if (this.#content.children[index] !== element) this.#content.insertBefore(element, this.#content.children[index]);
    });
    this.#views = views;
  }

  /** @param {string} id @returns {LineView} */
  #matchLine(id) {
    const [sign, label, facts, score] = [
      h("span.sign", { role: "img" }),
      h("bdi"),
      h("span.facts.clipped"),
      h("span.score"),
    ];
    const onclick = () => {
      this.element.focus({ preventScroll: true });
      this.#kernel.select(id);
    };
    const parts = [sign, h("span.clipped.tail", {}, label), score, facts];
    const element = h("button.match", { type: "button", tabindex: -1, onclick }, ...parts);
    /** @param {Line} line */
    const update = ({ name, members: [match] }) => {
      const isRefused = match.status === "refused";
      element.dataset.status = match.status;
      element.ariaCurrent = String(id === this.#kernel.get("selected"));
      sign.ariaLabel = match.status;
      setText(sign, isRefused && match.stays ? "–" : SIGNS[match.status]);
      const group = name === match.group ? "" : match.group;
      const isSorted = this.#order !== "graph"; // Its figure then leaves the label no room for the group.
      setText(label, group && !isSorted ? `${group} / ${match.label}` : match.label);
      const lead = match.status === "accepted" ? match.form : match.advice;
      setText(facts, [isSorted && group, lead, match.summary].filter(Boolean).join(" · "));
      element.title = `${id}\n${match.summary}`;
      setText(score, match.score?.text[this.#order] ?? (this.#order === "graph" || isRefused ? "" : "–"));
      score.dataset.tone = match.score?.tone ?? "";
    };
    return { element, update };
  }

  /** @param {GroupName} name @returns {LineView} */
  #groupLine(name) {
    const title = typeof name === "string" ? name || "top level" : (name.description ?? "");
    const toggle = () => {
      if (!this.#collapsed.delete(name)) this.#collapsed.add(name);
      this.#lay();
    };
    const head = h("button.group-name.clipped", { type: "button", title, onclick: toggle }, title);
    const count = h("span.muted");
    /** @param {string} sign @param {string} verb @param {Decision} status */
    const bulk = (sign, verb, status) =>
      tool(sign, `${verb} all in ${title}`, () => this.#decide(this.#groups.get(name) ?? [], status), false);
    const actions = typeof name === "string" ? [bulk("✕", "Reject", "rejected"), bulk("✓", "Accept", "accepted")] : [];
    /** @param {Line} line */
    const update = ({ members }) => {
      setText(count, String(members.length));
      head.ariaExpanded = String(!this.#collapsed.has(name));
    };
    return { element: h("div.group", {}, head, ...actions, count), update };
  }
}
