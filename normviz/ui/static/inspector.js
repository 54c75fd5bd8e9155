// The inspector as a whole: the opener, or else a header, one of three views, and a footer.

import { Commands } from "./commands.js";
import { Decider } from "./decider.js";
import { h } from "./dom.js";
import { footer } from "./footer.js";
import { header } from "./header.js";
import { hasJupyterTheme } from "./host.js";
import { Kernel } from "./kernel.js";
import { holdFocus, holdKeys } from "./keys.js";
import { MatchList } from "./list.js";
import { IN_VIEW, Matches } from "./matches.js";
import { modelView } from "./model.js";
import { NoticeBar } from "./notice.js";
import { opener } from "./opener.js";
import { panel } from "./panel.js";
import { resultsView } from "./results.js";
import { shortcuts } from "./shortcuts.js";
import { unsavedBar } from "./unsaved.js";
import { Views } from "./views.js";

/**
 * @typedef {object} App What all parts share.
 * @property {HTMLElement} root
 * @property {AbortSignal} closed
 * @property {Kernel} kernel
 * @property {Matches} matches
 * @property {NoticeBar} notice
 * @property {Commands} commands
 * @property {Views} views
 */

const SETTLE = 1500; // milliseconds

/** @param {RenderContext} context */
export function render({ model, el }) {
  const kernel = new Kernel(model);
  const notice = new NoticeBar(kernel);
  const root = h("div.inspector.text", { tabindex: 0, role: "group", "aria-label": "normviz inspector" });
  const frame = h("div.frame", { "data-own-theme": !hasJupyterTheme() }, root);
  const withoutStill = h("style", {}, `.nv-still-${kernel.get("key")} { display: none; }`);
  const closing = new AbortController();
  const [matches, commands] = [new Matches(kernel), new Commands(kernel, notice)];
  /** @type {App} */
  const app = { root, closed: closing.signal, kernel, matches, notice, commands, views: new Views(kernel, root) };
  /** @type {ReturnType<typeof shortcuts> | undefined} */
  let keys;

  const stop = kernel.watch(["header"], () => {
    if (kernel.get("header").name === undefined) return void showOpener(app);
    stop();
    frame.dataset.state = root.dataset.state = "open";
    keys = showWorkspace(app);
  });
  holdKeys(root, () => keys?.() ?? {});
  holdFocus(root, app.closed);
  el.append(frame, withoutStill);
  return () => {
    closing.abort();
    kernel.close();
  };
}

/** @param {App} app */
async function showOpener({ root, kernel, notice }) {
  const page = h("div.prose", {}, h("h3", {}, "Open a model"));
  root.replaceChildren(page, notice.element);
  await kernel.ask("models").then(
    (models) => page.append(opener(kernel, models, () => {})),
    (error) => notice.show(error.message, "bad"),
  );
}

/** @param {App} app */
function showWorkspace(app) {
  const list = new MatchList(app);
  const decider = new Decider(app, list);
  const model = modelView(app);
  app.views.add("Model", model.element, model.show);
  app.views.add("Matches", h("div.workspace", {}, list.element, panel(app, decider, list)));
  const results = resultsView(app);
  app.views.add("Results", results.element, results.show);
  const keys = shortcuts(app, list, decider, model.focusSearch);
  const bars = [unsavedBar(app), app.notice.element, footer(app, decider, keys)];
  app.root.replaceChildren(header(app), ...app.views.elements, ...bars);
  keepStill(app);
  return keys;
}

// A notebook that is saved shows what the user last rested on.
/** @param {App} app */
function keepStill({ kernel, matches, closed }) {
  const stateNow = () => `${matches.key} ${kernel.get("header").revision}`;
  let [kept, timer] = [stateNow(), 0];
  const keep = () => {
    if (closed.aborted || kept === stateNow()) return;
    kept = stateNow();
    kernel.ask("settle").catch(() => {}); // The next request that the user makes will say what is wrong.
  };
  kernel.watch(IN_VIEW, () => {
    clearTimeout(timer);
    timer = setTimeout(keep, SETTLE);
  });
}
