// The footer: the tally, what is going on, and the commands for all matches.

import { button, h, setText } from "./dom.js";
import { codeDialog, extractDialog, loadDialog } from "./saving.js";

/** @import { Decider } from "./decider.js" */
/** @import { App } from "./inspector.js" */
/** @import { Shortcut } from "./keys.js" */

const RECOMMEND = "Measure the forms of every open match, and accept the best unless the chain is better";
const REPAIR = "Find what would break in float16, and accept the cheapest safe remedy for each place";
const MIX = "Accept as many of the second model’s changes as stay within the tolerance";

/** @param {App} app @param {Decider} decider @param {() => Record<string, Shortcut>} keys */
export function footer({ root, kernel, commands, matches }, decider, keys) {
  const [tally, change, message] = [h("span.tally"), h("span.muted.clipped"), h("span.clipped")];
  change.title = "As the model would be saved. Constant nodes count here";
  const cancel = button("Cancel", () => commands.send("cancel"), { style: "quiet" });
  const progress = h("span.bar.progress", { role: "status" }, h("span.spinner"), message, cancel);
  const undo = button("Undo", () => decider.retrace("undo"), { style: "quiet", key: "U" });
  const redo = button("Redo", () => decider.retrace("redo"), { style: "quiet", key: "Y" });
  const recommend = button("Recommend", () => commands.send("recommend"), { style: "quiet" });
  const load = button("Load", () => commands.run(() => loadDialog(kernel, root)), {
    style: "quiet",
    "aria-label": "Load decisions",
    title: "Load decisions from a file. Save writes one",
  });
  const code = button("Code", () => commands.run(() => codeDialog(kernel, root)), {
    style: "quiet",
    "aria-label": "Copy as code",
    title: "Copy the Python that repeats your decisions",
  });
  const extract = button("Extract", () => commands.run(() => extractDialog(kernel, root, matches.current?.id ?? "")), {
    style: "quiet",
    title: "Write a match, a module or a node as a small model with its inputs and outputs",
  });
  const help = button("Keys", () => keys()["?"].run(), { style: "quiet", key: "?" });

  kernel.watch(["header", "task", "waiting"], () => {
    const [state, task] = [kernel.get("header"), kernel.get("task")];
    const activity = kernel.isWaiting && !state.progress ? "Waiting for the kernel" : state.progress || task.message;
    setText(tally, state.progress ? `${kernel.get("rows").length.toLocaleString("en")} matches so far` : state.tally);
    setText(change, state.change);
    setText(message, activity && `${activity}…`);
    progress.hidden = !activity;
    change.hidden = Boolean(activity) && task.pending.some((purpose) => purpose !== "watch");
    cancel.hidden = task.pending.every((purpose) => purpose === "save");
    undo.disabled = !state.canUndo;
    redo.hidden = !state.canRedo;
    recommend.title = state.converts ? REPAIR : state.second ? MIX : RECOMMEND;
    recommend.disabled = !state.isReady || task.pending.includes("recommend");
    load.disabled = code.disabled = extract.disabled = !state.isReady;
  });
  return h(
    "div.bar.bottom",
    {},
    tally,
    change,
    progress,
    h("span.grow"),
    redo,
    undo,
    recommend,
    load,
    code,
    extract,
    help,
  );
}
