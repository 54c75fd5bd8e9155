// The table of the chain and its forms. Picking a row only shows it; Accept takes what is shown.

import { button, h, markup, setText } from "./dom.js";
import { follow } from "./follow.js";
import { IN_VIEW } from "./matches.js";

/** @import { App } from "./inspector.js" */

const NO_CHAIN = "This model has no chain to fold. “Model” shows its modules and its norms.";
/** @type {Forms} */
const NOTHING = { head: "", rows: [], findings: [], basis: "", canMeasure: false, notes: [], warnings: [] };

/** @param {App} app @param {(titles: string[]) => void} onWarnings @param {() => void} showLesson */
export function formsTable(app, onWarnings, showLesson) {
  const { kernel, matches, commands, notice, views } = app;
  const [head, body] = [h("tr"), h("tbody")];
  const table = h("table", { role: "radiogroup", "aria-label": "Forms" }, h("thead", {}, head), body);
  const why = h("span");
  const toLesson = h("button.link", { type: "button", onclick: showLesson }, "Why, and what to do");
  const reason = h("p.aside", {}, why, " ", toLesson);
  const [gist, more] = [h("summary.clipped"), h("div")];
  const notes = h("details.notes.grow", {}, gist, more);
  const measure = button("Measure", () => commands.send("measure"), {
    style: "quiet",
    title: "Measure every form, on the activations that reach this chain too. Rank the changes of a second model",
  });
  const figures = h("div", {}, h("div.sideways", {}, table), h("div.bar.basis", {}, notes, measure));
  const group = `nv-${Math.random()}`;
  /** @type {Map<string | null, ReturnType<typeof formRow>>} */
  let rows = new Map();
  let canMeasure = false;

  /** @param {Forms} forms */
  const show = (forms) => {
    const names = forms.rows.map((row) => row.form);
    // Rows stay from one match to the next, and so does the focus in them.
    if (JSON.stringify(names) !== JSON.stringify([...rows.keys()])) {
      rows = new Map(names.map((name) => [name, formRow(group, name, () => matches.pick(name))]));
      body.replaceChildren(...[...rows.values()].map((row) => row.element));
    }
    for (const row of forms.rows) rows.get(row.form)?.fill(row);
    markup(head, forms.head);
    const sentences = [...forms.findings, forms.basis, ...forms.notes].filter(Boolean);
    setText(gist, sentences.join(" "));
    more.replaceChildren(...sentences.map((sentence) => h("p", {}, sentence)));
    notes.hidden = !sentences.length;
    canMeasure = forms.canMeasure;
    onWarnings(forms.warnings);
    mark();
  };
  const mark = () => {
    const [match, { isReady }] = [matches.current, kernel.get("header")];
    const taken = { accepted: match?.form, rejected: null, open: undefined, refused: undefined }[
      match?.status ?? "open"
    ];
    for (const [name, row] of rows) row.mark(name === matches.form, name === taken);
    const text = match ? match.status === "refused" && match.reason : isReady && !kernel.get("rows").length && NO_CHAIN;
    setText(why, text || "");
    reason.hidden = !text;
    toLesson.hidden = !match || match.stays;
    reason.classList.toggle("nv-bad", match !== undefined && !match.stays);
    figures.hidden = !match?.forms.length;
    measure.hidden = !canMeasure || !isReady || kernel.get("task").pending.length > 0;
    if (figures.hidden || figures.ariaBusy === "true") onWarnings([]);
  };
  const isInView = () => views.current === "Matches" && Boolean(matches.current?.forms.length);
  const update = follow(figures, {
    subject: () => isInView() && `${matches.key} ${kernel.get("header").settings}`,
    version: () => kernel.get("measured"),
    ask: () => kernel.ask("forms"),
    show,
    fail: (message) => {
      show(NOTHING);
      notice.show(message, "bad");
    },
  });
  // What is in view is measured unasked, once for each match and for each change of the settings or the audits.
  const watch = follow(h("div"), {
    subject: () => isInView() && `${matches.matchKey} ${kernel.get("header").settings}`,
    version: () => kernel.get("header").audits,
    ask: () => kernel.ask("watch"),
    show: () => {},
    fail: () => {}, // The table asks about the same match, and says what is wrong.
  });
  kernel.watch([...IN_VIEW, "measured", "task", "view"], () => {
    update();
    watch();
    mark();
  });
  return h("div.forms", {}, reason, figures);
}

/** @param {string} group @param {string | null} form @param {() => void} pick */
function formRow(group, form, pick) {
  const label = form ?? "keep";
  const radio = h("input", { type: "radio", name: group, "aria-label": label, onchange: pick });
  const [summary, badges] = [h("span.muted.clipped"), h("span")];
  const tick = h("span", { "data-tone": "good", title: "Your decision" });
  const name = h("th", { scope: "row" }, h("div.bar", {}, radio, h("span", {}, label), tick, summary, badges));
  const onclick = () => {
    radio.focus({ preventScroll: true });
    pick();
  };
  const element = h("tr", { onclick }, name);
  let cells = "";
  return {
    element,
    /** @param {Forms["rows"][number]} row */
    fill(row) {
      setText(summary, row.summary);
      summary.title = row.summary;
      markup(badges, row.badges);
      if (cells === row.cells) return;
      cells = row.cells;
      while (name.nextSibling) name.nextSibling.remove();
      element.insertAdjacentHTML("beforeend", cells);
    },
    /** @param {boolean} isInView @param {boolean} isTaken */
    mark(isInView, isTaken) {
      radio.checked = isInView;
      setText(tick, isTaken ? "✓" : "");
    },
  };
}
