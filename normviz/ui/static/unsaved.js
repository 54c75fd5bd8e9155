// Keeps the screen up to date with the files on disk, and says so for as long as the decisions cannot be saved.

import { button, h, setText } from "./dom.js";

/** @import { App } from "./inspector.js" */

/** @param {App} app */
export function unsavedBar({ root, kernel, commands, closed }) {
  const text = h("span");
  const retry = button("Try again", () => commands.send("catch_up"), { style: "quiet" });
  const bar = h("div.notice.unsaved", { role: "alert", hidden: true, "data-kind": "bad" }, text, retry);
  kernel.watch(["header"], () => {
    const { unsaved } = kernel.get("header");
    bar.hidden = !unsaved;
    setText(text, unsaved ? `Your decisions are not being saved. ${unsaved}` : "");
  });
  // Another inspector or a cell may have written the decisions or the inputs while the user was elsewhere.
  const catchUp = () => kernel.hint("catch_up");
  root.addEventListener("pointerenter", catchUp, { signal: closed });
  root.addEventListener(
    "focusin",
    ({ relatedTarget }) => {
      if (!(relatedTarget instanceof Node && root.contains(relatedTarget))) catchUp();
    },
    { signal: closed },
  );
  return bar;
}
