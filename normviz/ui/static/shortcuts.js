// The keys of the inspector, and the dialog that lists them.

import { buttonRow, openDialog } from "./dialog.js";
import { button, h } from "./dom.js";

/** @import { Decider } from "./decider.js" */
/** @import { App } from "./inspector.js" */
/** @import { Shortcut } from "./keys.js" */
/** @import { MatchList } from "./list.js" */

// Returns a function that gives those which apply at the moment. None acts on a match that is out of sight.
/** @param {App} app @param {MatchList} list @param {Decider} decider @param {() => void} searchMap */
export function shortcuts({ commands, matches, views, root }, list, decider, searchMap) {
  /** @param {string} does @param {() => void} step @returns {Shortcut} */
  const move = (does, step) => ({ does, run: () => commands.move(step), repeats: true });
  /** @type {Record<string, Shortcut>} */
  const onMatches = {
    j: move("Next match; so does ↓", () => list.step(1)),
    k: move("Previous match; so does ↑", () => list.step(-1)),
    ArrowDown: move("", () => list.step(1)),
    ArrowUp: move("", () => list.step(-1)),
    f: move("Show the next form", () => matches.pickNext()),
    a: { does: "Accept the form in view, and go on", run: () => decider.accept() },
    r: { does: "Reject: keep the chain, and go on", run: () => decider.decide("rejected") },
    o: { does: "Reopen the match", run: () => decider.decide("open") },
    "/": { does: "Filter the list, or search the map", run: () => list.focusFilter() },
  };
  /** @type {Record<string, Shortcut>} */
  const everywhere = {
    u: { does: "Undo a decision; so does Ctrl+Z", run: () => decider.retrace("undo") },
    y: { does: "Redo it", run: () => decider.retrace("redo") },
    "Ctrl+z": { does: "", run: () => decider.retrace("undo") },
    ...views.filling.keys,
    "?": { does: "These keys", run: () => keysDialog(root, { ...onMatches, ...everywhere }) },
  };
  const own = { Model: { "/": { does: "", run: searchMap } }, Matches: onMatches, Results: {} };
  return () => ({ ...own[views.current], ...everywhere });
}

/** @param {HTMLElement} root @param {Record<string, Shortcut>} keys */
function keysDialog(root, keys) {
  const listed = [
    ...Object.entries(keys).map(([key, { does }]) => [key.toUpperCase(), does]),
    ["← →", "Previous or next step of the lesson"],
    ["+ −", "Zoom the picture in focus; so does Ctrl with the wheel"],
    ["Shift+Enter", "Run the cell, as usual"],
  ];
  const entries = listed.filter(([, does]) => does).flatMap(([key, does]) => [h("dt", {}, key), h("dd", {}, does)]);
  openDialog(root, "Keys", (close) => [h("dl", {}, ...entries), buttonRow(button("Close", close))]);
}
