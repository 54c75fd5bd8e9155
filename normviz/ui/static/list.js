// The list of matches: its filter and order, and the decisions on all that it lists.

import { button, h, select, setOptions, setText } from "./dom.js";
import { Lines } from "./lines.js";
import { IN_VIEW } from "./matches.js";

/** @import { App } from "./inspector.js" */

const ORDERS = { graph: "In order", error: "By error", time: "By time" };
const STATUSES = { "": "Any status", open: "Open", accepted: "Accepted", rejected: "Rejected", refused: "Refused" };
const NARROW = 800; // pixels; below this the list is folded away, and opens over the panel

export class MatchList {
  #app;
  #lines;
  /** @type {Match[]} */
  #listed = [];
  /** @type {RegExp[]} One for each word of the filter. */
  #patterns = [];
  #words = h("input", { type: "search", placeholder: "Filter: name, kind, form", "aria-label": "Filter" });
  #family = select("Family", { "": "Any family" }, () => this.#refilter());
  #status = select("Status", STATUSES, () => this.#refilter());
  #order = select("Order", ORDERS, () => this.#refilter());
  #accept = button("Accept shown", () => this.#decide(this.#listed, "accepted", this.#formForAll));
  #reject = button("Reject shown", () => this.#decide(this.#listed, this.#hasOpen ? "rejected" : "open"));
  toggle = button("☰", () => this.#unfold(Boolean(this.element.hidden)), {
    style: "quiet",
    "aria-label": "List of matches",
    title: "Show or hide the list of matches",
    repeats: true,
  });

  /** @param {App} app */
  constructor(app) {
    this.#app = app;
    this.#lines = new Lines(app, (members, status) => this.#decide(members, status));
    const filters = h("div.filters", {}, this.#words, this.#family, this.#status, this.#order);
    this.element = h(
      "div.list",
      {},
      filters,
      this.#lines.element,
      h("div.filters.bulk", {}, this.#reject, this.#accept),
    );
    this.#words.addEventListener("input", () => this.#refilter());
    this.#words.addEventListener("keydown", (event) => {
      if (!["Enter", "ArrowDown", "Escape"].includes(event.key)) return;
      event.preventDefault();
      this.#lines.element.focus();
    });
    this.#foldWhenNarrow();
    app.kernel.watchModel(() => {
      this.#order.value = "graph";
      this.#clearFilter();
    });
    app.kernel.watch(["rows"], () => this.#offerFamilies());
    app.kernel.watch(["rows", "amendments", "statuses", "scores"], () => this.#arrange());
    app.kernel.watch(["selected"], () => this.#showSelected());
    app.kernel.watch(IN_VIEW, () => this.#offerBulk());
    this.#followRanking();
  }

  focusFilter() {
    this.#unfold(true);
    this.#words.focus();
  }

  /** @param {Match} match */
  lists(match) {
    const text = `${match.id} ${match.kind} ${match.summary} ${match.form ?? ""} ${match.status}`;
    const isChosen = ["", match.status].includes(this.#status.value) && ["", match.family].includes(this.#family.value);
    return isChosen && this.#patterns.every((word) => word.test(text));
  }

  /** @param {1 | -1} direction */
  step(direction) {
    const [next] = this.#ahead(direction);
    if (next) this.#app.kernel.select(next.id);
  }

  // One that is refused as things stand may still have a form that can be named.
  nextOpen() {
    return this.#ahead(1).find(
      ({ status, forms, stays }) => status === "open" || (status === "refused" && forms.length && !stays),
    );
  }

  // Selects it. A filter that hides it is cleared.
  /** @param {string} id */
  reveal(id) {
    this.#app.kernel.select(id);
    this.#showSelected();
  }

  #showSelected() {
    const match = this.#app.matches.current;
    if (match && !this.lists(match)) this.#clearFilter();
    this.#lines.reveal(match);
  }

  #clearFilter() {
    this.#words.value = this.#family.value = this.#status.value = "";
    this.#arrange();
  }

  get #hasOpen() {
    return this.#listed.some((match) => match.status === "open");
  }

  // Once the user has picked a form, the bulk button gives that one to every listed match that has it.
  get #formForAll() {
    return this.#app.matches.isPicked ? this.#app.matches.form : null;
  }

  /** @param {1 | -1} direction */
  #ahead(direction) {
    const at = this.#listed.findIndex((match) => match.id === this.#app.kernel.get("selected"));
    return direction > 0 ? this.#listed.slice(at + 1) : this.#listed.slice(0, Math.max(at, 0)).reverse();
  }

  /** @param {Match[]} matches @param {Decision} status @param {string | null} form */
  #decide(matches, status, form = null) {
    this.#app.commands.send("decide_many", { ids: matches.map((match) => match.id), status, form });
  }

  // The filter by family takes room, so it shows only if there is a choice.
  #offerFamilies() {
    const names = [...new Set(this.#app.kernel.get("rows").map((row) => row.family))];
    const chosen = this.#family.value;
    setOptions(
      this.#family,
      ["", ...names].map((name) => [name, name ? `Family: ${name}` : "Any family"]),
    );
    this.#family.value = names.length > 1 && names.includes(chosen) ? chosen : "";
    this.#family.hidden = names.length < 2;
  }

  // Once changes are ranked, the list shows the most harmful first. It goes there when it is next in view, unless
  // the user has chosen another match.
  #followRanking() {
    const { kernel, views } = this.#app;
    let [last, isDue, unmoved] = ["", false, ""];
    kernel.watch(["header", "view"], () => {
      const { worst = "", second } = kernel.get("header");
      if (!second) unmoved = kernel.get("selected");
      if (worst && !last) {
        this.#order.value = "error";
        this.#arrange();
      }
      isDue = Boolean(worst) && (isDue || !last);
      last = worst;
      if (!isDue || views.current !== "Matches") return;
      isDue = false;
      if ([unmoved, kernel.get("rows")[0].id].includes(kernel.get("selected"))) this.reveal(worst);
      else this.#lines.reveal(this.#app.matches.current);
    });
  }

  #refilter() {
    this.#app.notice.clear();
    this.#arrange();
    const { current } = this.#app.matches;
    if (this.#listed.length && !(current && this.lists(current))) this.#app.kernel.select(this.#listed[0].id);
  }

  #arrange() {
    this.#patterns = this.#words.value.split(/\s+/).map(patternFor);
    const order = /** @type {Order} */ (this.#order.value);
    const matches = this.#app.matches.all.filter((match) => this.lists(match));
    if (order !== "graph") matches.sort((a, b) => (b.score?.[order] ?? -1) - (a.score?.[order] ?? -1));
    this.#listed = this.#lines.show(matches, order);
    this.#offerBulk();
  }

  #offerBulk() {
    const [form, { isReady }] = [this.#formForAll, this.#app.kernel.get("header")];
    /** @param {Match} match */
    const wouldTakeForm = ({ forms, status, form: own }) =>
      forms.includes(form ?? "") && status !== "rejected" && (status !== "accepted" || own !== form);
    const isDecided = this.#listed.some((match) => match.status === "accepted" || match.status === "rejected");
    setText(this.#accept, form ? `All as ${form}` : "Accept shown");
    setText(this.#reject, isDecided && !this.#hasOpen ? "Reopen shown" : "Reject shown");
    this.#accept.disabled = !isReady || !(form ? this.#listed.some(wouldTakeForm) : this.#hasOpen);
    this.#reject.disabled = !isReady || !(this.#hasOpen || isDecided);
  }

  /** @param {boolean} wanted */
  #unfold(wanted) {
    this.element.hidden = !wanted;
    this.toggle.ariaExpanded = String(wanted);
    if (wanted) this.#lines.reveal(this.#app.matches.current);
  }

  #foldWhenNarrow() {
    const { root } = this.#app;
    new ResizeObserver(() => {
      const width = root.clientWidth < NARROW ? "narrow" : "wide";
      if (!root.clientWidth || root.dataset.width === width) return;
      root.dataset.width = width;
      this.#unfold(width === "wide");
    }).observe(root);
    // Lying over the panel, it gives way once a match is chosen, or something beside it is clicked.
    root.addEventListener("click", (event) => {
      const path = event.composedPath();
      const isOnMatch = path.some((each) => each instanceof Element && each.matches(".nv-match"));
      const isElsewhere = !path.includes(this.element) && !path.includes(this.toggle);
      if (root.dataset.width === "narrow" && (isOnMatch || isElsewhere)) this.#unfold(false);
    });
  }
}

// PyTorch parts modules with dots and exporters with slashes, so the two match each other. A number matches only
// whole, so that "layers.1" does not list layer 10.
/** @param {string} word */
function patternFor(word) {
  const literal = word.replace(/[\\^$*+?()[\]{}|]/g, "\\$&").replace(/[./]/g, "[./]");
  return new RegExp(`${/^\d/.test(word) ? "(?<!\\d)" : ""}${literal}${/\d$/.test(word) ? "(?!\\d)" : ""}`, "i");
}
