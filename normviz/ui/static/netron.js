// The Netron tab. Netron runs in a sandboxed frame that may load nothing but what the kernel sent.

import { button, h } from "./dom.js";
import { netronHost } from "./netron-host.js";

/** @import { Kernel } from "./kernel.js" */

const POLICY = "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src data: blob:";

/** @param {Kernel} kernel @returns {Tab} */
export function netronTab(kernel) {
  const status = h("span.muted.grow", { role: "status" });
  const holder = h("div.netron-frame");
  const sides = { before: button("Before", () => choose("before")), after: button("After", () => choose("after")) };
  const element = h("div.netron", { hidden: true }, h("div.bar.tools", {}, ...Object.values(sides), status), holder);
  /** @type {Side} */
  let side = "before";
  /** @type {Promise<MessagePort> | undefined} */
  let port;
  let turn = 0;

  /** @param {"drawing" | "drawn" | "failed"} state @param {string} text */
  const report = (state, text) => {
    element.dataset.state = state;
    status.textContent = text;
  };
  /** @param {Side} wanted */
  const choose = (wanted) => {
    side = wanted;
    show();
  };
  /** @param {MessageEvent<DrawReply>} event */
  const onReply = ({ data }) => {
    if (data.turn !== turn) return;
    if (data.error) return report("failed", `Netron could not draw the model: ${data.error}`);
    const after = kernel.match ? "With the accepted folds and this one" : "With the accepted folds";
    const lit = data.selected ? `; ${data.selected} of the match's nodes selected` : "";
    report("drawn", `${side === "before" ? "The original" : after}${lit}.`);
  };
  const show = async () => {
    if (element.hidden) return;
    for (const [name, control] of Object.entries(sides)) control.setAttribute("aria-pressed", String(name === side));
    const mine = ++turn;
    report("drawing", "Netron is drawing the whole model…");
    try {
      port ??= start(kernel, holder, onReply, restart);
      const [channel, { result, buffers }] = await Promise.all([port, kernel.ask("netron_model", { side })]);
      if (mine !== turn) return;
      channel.postMessage(/** @satisfies {DrawRequest} */ ({ turn, model: bytesOf(buffers[0]), outputs: result }));
    } catch (error) {
      port = undefined;
      report("failed", /** @type {Error} */ (error).message);
    }
  };
  const restart = () => {
    port = undefined;
    show();
  };
  new MutationObserver(restart).observe(document.body, { attributeFilter: ["data-jp-theme-light"] });
  kernel.watchShown(show);
  kernel.watch(["statuses", "rows"], show);
  return { element, show };
}

/**
 * @param {Kernel} kernel @param {HTMLElement} holder
 * @param {(event: MessageEvent<DrawReply>) => void} onReply @param {() => void} onReload
 */
async function start(kernel, holder, onReply, onReload) {
  const { result: names, buffers } = await kernel.ask("netron_viewer");
  const files = Object.fromEntries(names.map((name, index) => [name, new TextDecoder().decode(buffers[index])]));
  const frame = h("iframe", { sandbox: "allow-scripts", title: "Netron", srcdoc: page(files) });
  holder.replaceChildren(frame);
  await new Promise((resolve) => frame.addEventListener("load", resolve, { once: true }));
  frame.addEventListener("load", onReload, { once: true }); // moving the cell reloads its frames
  const channel = new MessageChannel();
  channel.port1.onmessage = onReply;
  frame.contentWindow?.postMessage(files, "*", [channel.port2]);
  return channel.port1;
}

// Netron's own page, with our host in place of its script, and JupyterLab's theme in place of the system's.
/** @param {Record<string, string>} files */
function page(files) {
  const html = new DOMParser().parseFromString(files["index.html"], "text/html");
  for (const element of html.querySelectorAll("script, link, meta[http-equiv]")) element.remove();
  html.head.prepend(h("meta", { "http-equiv": "Content-Security-Policy", content: POLICY }));
  html.head.append(h("style", {}, files["grapher.css"], "#menu-button, #logo { display: none !important; }"));
  const isDark = document.body.dataset.jpThemeLight === "false";
  for (const style of html.querySelectorAll("style")) {
    style.textContent = style.textContent.replaceAll("(prefers-color-scheme: dark)", isDark ? "all" : "not all");
  }
  html.body.append(h("script", {}, `(${netronHost})();`));
  return `<!doctype html>${html.documentElement.outerHTML}`;
}

/** @param {DataView} view */
function bytesOf(view) {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength).slice();
}
