// The list of matches: filtered, sorted, grouped by module. Only the lines in view exist, so thousands stay quick.

import { button, enable, h, select } from "./dom.js";
import { SIGNS } from "./kernel.js";

/** @import { FormSelector } from "./forms.js" */
/** @import { Kernel } from "./kernel.js" */
/** @typedef {{ words: string[], status: keyof typeof STATUSES, order: keyof typeof ORDERS }} Filter */
/** @typedef {string | typeof REFUSED} GroupName */
// The line of a match has that match as its only member.
/** @typedef {{ type: keyof typeof HEIGHTS, top: number, name: GroupName, members: Match[] }} Line */
/** @typedef {{ element: HTMLElement, update: (line: Line) => void }} LineView */

const HEIGHTS = { group: 30, match: 42 };
const REFUSED = Symbol("Refused");
const ORDERS = { graph: "Graph order", error: "Largest error", time: "Longest time" };
const STATUSES = { "": "Any status", open: "Open", accepted: "Accepted", rejected: "Rejected", refused: "Refused" };

export class MatchList {
  #kernel;
  #forms;
  /** @type {Filter} */
  #filter = { words: [], status: "", order: "graph" };
  /** @type {Set<GroupName>} */
  #collapsed = new Set();
  /** @type {Match[]} */
  #shown = [];
  /** @type {Line[]} */
  #lines = [];
  /** @type {Map<string, LineView>} */
  #views = new Map();

  /** @param {Kernel} kernel @param {FormSelector} forms */
  constructor(kernel, forms) {
    this.#forms = forms;
    this.#kernel = kernel;
    /** @param {Partial<Filter>} change */
    const refilter = (change) => {
      Object.assign(this.#filter, change);
      this.#arrange();
    };
    this.input = h("input", { type: "search", placeholder: "Filter: name, kind, status", "aria-label": "Filter" });
    this.input.addEventListener("input", () => refilter({ words: this.input.value.toLowerCase().split(/\s+/) }));
    this.input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      this.scroller.focus();
      if (this.#shown.length) kernel.select(this.#shown[0].id);
    });
    this.content = h("div.lines");
    this.scroller = h("div.scroller", { tabindex: 0, role: "group", "aria-label": "Matches" }, this.content);
    this.scroller.addEventListener("scroll", () => this.#draw());
    this.acceptAll = button("Accept shown", () => this.#decide(this.#shown, "accepted", forms.picked));
    this.rejectAll = button("Reject shown", () => this.#decide(this.#shown, "rejected"));
    const status = select("Status", STATUSES, (value) => refilter({ status: value }));
    const order = select("Order", ORDERS, (value) => refilter({ order: value }));
    const controls = h("div.filters", {}, this.input, status, order);
    this.element = h("div.list", {}, controls, this.scroller, h("div.filters", {}, this.rejectAll, this.acceptAll));
    kernel.watch(["rows", "statuses", "scores"], () => this.#arrange());
    kernel.watch(["selected"], () => this.#reveal());
    forms.watch(() => this.#offerAcceptAll());
    new ResizeObserver(() => this.#draw()).observe(this.scroller);
  }

  focusFilter() {
    this.input.focus();
  }

  /** @param {1 | -1} direction */
  step(direction, { onlyOpen = false } = {}) {
    const at = this.#shown.findIndex((match) => match.id === this.#kernel.get("selected"));
    const ahead = direction > 0 ? this.#shown.slice(at + 1) : this.#shown.slice(0, Math.max(at, 0)).reverse();
    const next = ahead.find((match) => !onlyOpen || match.status === "open" || needsName(match));
    if (next) this.#kernel.select(next.id);
  }

  // Approximate folds are accepted one by one, never in bulk.
  /** @param {Match[]} matches @param {Decision} status @param {string} [form] */
  #decide(matches, status, form) {
    const eligible = matches.filter((match) =>
      status === "accepted" ? takes(match, form) : match.status !== "refused",
    );
    this.#kernel.tell("decide", { ids: eligible.map((match) => match.id), status, form });
  }

  // Once a form is picked, the button gives it to every listed match that has it.
  #offerAcceptAll() {
    const form = this.#forms.picked;
    /** @param {Match} match */
    const wouldChange = (match) => match.status !== "accepted" || (form !== undefined && match.form !== form);
    setText(this.acceptAll, form ? `All as ${form}` : "Accept shown");
    enable(
      this.acceptAll,
      this.#shown.some((match) => takes(match, form) && wouldChange(match)),
    );
  }

  #arrange() {
    const { words, status, order } = this.#filter;
    const matches = this.#kernel.matches.filter((match) => {
      const text = `${match.id} ${match.kind} ${match.summary} ${match.form} ${match.status}`.toLowerCase();
      return (!status || match.status === status) && words.every((word) => text.includes(word));
    });
    if (order !== "graph") matches.sort((a, b) => (b.score?.[order] ?? -1) - (a.score?.[order] ?? -1));
    const foldable = matches.filter((match) => match.status !== "refused");
    /** @type {Map<GroupName, Match[]>} */
    const groups = Map.groupBy(foldable, (match) => (order === "graph" ? match.group : ""));
    const refused = matches.filter((match) => match.status === "refused");
    if (refused.length) groups.set(REFUSED, refused);
    this.#shown = [...groups.values()].flat();
    this.#lines = [];
    let top = 0;
    /** @param {Line["type"]} type @param {GroupName} name @param {Match[]} members */
    const add = (type, name, members) => {
      this.#lines.push({ type, top, name, members });
      top += HEIGHTS[type];
    };
    for (const [name, members] of groups) {
      if (name || (order === "graph" && groups.size > (refused.length ? 2 : 1))) add("group", name, members);
      if (!this.#collapsed.has(name)) for (const match of members) add("match", name, [match]);
    }
    this.content.style.height = `${top}px`;
    this.content.dataset.empty = this.#kernel.get("rows").length ? "No match fits the filter." : "No matches.";
    const canReject = matches.some((match) => match.status === "open" || match.status === "accepted");
    this.#offerAcceptAll();
    enable(this.rejectAll, canReject);
    this.#draw();
  }

  #reveal() {
    const match = this.#kernel.match;
    if (match && this.#collapsed.delete(match.status === "refused" ? REFUSED : match.group)) this.#arrange();
    const line = this.#lines.find((each) => each.type === "match" && each.members[0].id === match?.id);
    if (line && this.scroller.clientHeight) {
      const least = line.top + HEIGHTS.match - this.scroller.clientHeight;
      this.scroller.scrollTop = Math.min(Math.max(this.scroller.scrollTop, least), line.top - HEIGHTS.group);
    }
    this.#draw();
  }

  // Lines that look the same are kept, so that an update between press and release does not swallow a click.
  #draw() {
    const { scrollTop, clientHeight } = this.scroller;
    /** @type {Map<string, LineView>} */
    const views = new Map();
    for (const line of this.#lines) {
      if (line.top < scrollTop - 200 || line.top > scrollTop + clientHeight + 200) continue;
      const isMatch = line.type === "match";
      const key = isMatch ? `match ${line.members[0].id}` : `group ${String(line.name)}`;
      const view = this.#views.get(key) ?? (isMatch ? this.#matchLine(line.members[0].id) : this.#groupLine(line.name));
      view.update(line);
      view.element.style.top = `${line.top}px`;
      views.set(key, view);
    }
    const hadFocus = this.content.contains(document.activeElement);
    for (const [key, { element }] of this.#views) if (!views.has(key)) element.remove();
    [...views.values()].forEach(({ element }, index) => {
      if (this.content.children[index] !== element) this.content.insertBefore(element, this.content.children[index]);
    });
    this.#views = views;
    if (hadFocus && !this.content.contains(document.activeElement)) this.scroller.focus({ preventScroll: true });
  }

  /** @param {string} id @returns {LineView} */
  #matchLine(id) {
    const [sign, label, facts, score] = [h("span.sign", { role: "img" }), h("bdi"), h("span.facts"), h("span.score")];
    const parts = [sign, h("span.label.tail", {}, label), facts, score];
    const onclick = () => {
      this.scroller.focus({ preventScroll: true });
      this.#kernel.select(id);
    };
    const element = h("button.match", { type: "button", tabindex: -1, title: id, onclick }, ...parts);
    /** @param {Line} line */
    const update = ({ name, members: [match] }) => {
      element.dataset.status = match.status;
      element.setAttribute("aria-current", String(id === this.#kernel.get("selected")));
      sign.setAttribute("aria-label", match.status);
      setText(sign, SIGNS[match.status]);
      setText(label, name === match.group || !match.group ? match.label : `${match.group} / ${match.label}`);
      const { order } = this.#filter;
      const missing = order === "graph" || match.status === "refused" ? "" : "not measured";
      const lead = match.status === "accepted" ? match.form : match.keepChain && "chain is best";
      const about = lead ? `${lead} · ${match.summary}` : match.summary;
      setText(facts, match.status === "refused" ? match.reason : about);
      setText(score, match.score?.text[order === "time" ? "time" : "error"] ?? missing);
    };
    return { element, update };
  }

  /** @param {GroupName} name @returns {LineView} */
  #groupLine(name) {
    const title = name === REFUSED ? "Refused" : name || "top level";
    const toggle = () => {
      if (!this.#collapsed.delete(name)) this.#collapsed.add(name);
      this.#arrange();
    };
    const head = h("button.group-name", { type: "button", title, onclick: toggle }, title);
    const count = h("span.muted");
    /** @type {Match[]} */
    let members = [];
    /** @param {string} sign @param {string} verb @param {Decision} status */
    const bulk = (sign, verb, status) =>
      button(sign, () => this.#decide(members, status), {
        style: "quiet",
        title: `${verb} all in ${title}`,
        "aria-label": `${verb} all in ${title}`,
      });
    const actions = name === REFUSED ? [] : [bulk("✕", "Reject", "rejected"), bulk("✓", "Accept", "accepted")];
    const element = h("div.group", {}, head, ...actions, count);
    /** @param {Line} line */
    const update = (line) => {
      members = line.members;
      setText(head, name === REFUSED && members.every((match) => match.isAtItsBest) ? "Staying as they are" : title);
      setText(count, String(members.length));
      head.setAttribute("aria-expanded", String(!this.#collapsed.has(name)));
    };
    return { element, update };
  }
}

/** @param {HTMLElement} element @param {string | null} text */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// It is refused as things stand, but has a form that can be named.
/** @param {Match} match */
function needsName(match) {
  return match.status === "refused" && match.forms.length > 0;
}

// Whether it may be accepted along with others, in this form or else in its own.
/** @param {Match} match @param {string | undefined} form */
function takes(match, form) {
  return form ? match.forms.includes(form) && (match.exact || needsName(match)) : match.exact;
}
