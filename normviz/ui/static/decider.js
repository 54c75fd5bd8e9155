// Decides the match in view, and goes on to the next.

/** @import { App } from "./inspector.js" */
/** @import { MatchList } from "./list.js" */

export class Decider {
  #app;
  #list;

  /** @param {App} app @param {MatchList} list */
  constructor(app, list) {
    this.#app = app;
    this.#list = list;
  }

  // What "Accept" does to the match in view: with its chain picked, it keeps that.
  get acceptance() {
    return this.#app.matches.form ? "accepted" : "rejected";
  }

  // Whether this decision would change the match in view.
  /** @param {Decision} status */
  changes(status) {
    const { current: match, form } = this.#app.matches;
    if (!match) return false;
    if (status === "accepted") return form !== null && (match.status !== "accepted" || form !== match.form);
    return match.status !== "refused" && match.status !== status;
  }

  accept() {
    this.#app.commands.run(() => this.#decide(this.acceptance));
  }

  /** @param {"rejected" | "open"} status */
  decide(status) {
    this.#app.commands.run(() => this.#decide(status));
  }

  /** @param {"undo" | "redo"} action */
  retrace(action) {
    const { commands, kernel, notice, views } = this.#app;
    commands.run(async () => {
      const changed = await kernel.command(action);
      if (changed.length !== 1) return;
      if (views.current === "Matches") this.#list.reveal(changed[0]);
      else notice.show(`${action === "undo" ? "Undone" : "Redone"}: the decision on ${changed[0]}.`, "plain");
    });
  }

  /** @param {Decision} status */
  async #decide(status) {
    const { kernel, matches, notice } = this.#app;
    const match = matches.current;
    if (!match) return;
    if (!this.#list.lists(match)) return notice.show("The filter hides this match, so nothing was decided.", "warn");
    if (match.status === "refused" && !matches.form) return;
    const next = status === "open" ? undefined : this.#list.nextOpen();
    if (this.changes(status)) await kernel.command("decide", { status });
    if (next && matches.current?.id === match.id) kernel.select(next.id);
  }
}
