// The Netron tab. Netron runs in a sandboxed frame that may load nothing but what the kernel sent.

import { button, downloadSvg, h, tool } from "./dom.js";
import { follow } from "./follow.js";
import { isDark, onThemeChange } from "./host.js";
import { IN_VIEW } from "./matches.js";
import { netronHost } from "./netron-host.js";

/** @import { App } from "./inspector.js" */
/** @import { Kernel } from "./kernel.js" */

const POLICY = "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src data: blob:";

/** @param {App} app @returns {Tab} */
export function netronTab({ kernel, matches, closed }) {
  const status = h("span.muted.grow.clipped", { role: "status" });
  const holder = h("div.netron-frame");
  const sides = { before: button("Before", () => choose("before")), after: button("After", () => choose("after")) };
  const download = tool("Export", "Download Netron's picture as SVG", () => exportPicture(), false);
  const switcher = h("div.switcher", {}, ...Object.values(sides));
  const element = h("div.netron", {}, h("div.bar", {}, switcher, status, download), holder);
  /** @type {Side} */
  let side = "before";
  /** @type {Promise<Frame> | undefined} */
  let frame;
  let [drawn, starts] = ["", 0];

  /** @param {"drawing" | "drawn" | "failed"} state @param {string} text */
  const report = (state, text) => {
    element.dataset.state = state;
    status.textContent = status.title = text;
    download.disabled = state !== "drawn";
  };
  const draw = async () => {
    report("drawing", "Netron is drawing the whole model…");
    if (!frame) wasDark = isDark(holder);
    frame ??= start(kernel, holder, restart);
    const [call, { result, buffers }] = await Promise.all([frame, kernel.ask("netron_model", { side, drawn })]);
    drawn = "";
    const { selected } = await call({ model: buffers[0], outputs: result.outputs });
    drawn = result.version;
    if (!matches.current) return `${result.about}.`;
    return `${result.about}; ${selected ? `${selected} of the match's nodes selected` : "the match lies in a nested graph"}.`;
  };
  const update = follow(holder, {
    subject: () =>
      !element.hidden && `${matches.key} ${side} ${side === "after" && kernel.get("header").revision} ${starts}`,
    ask: draw,
    show: (text) => report("drawn", text),
    fail: (message) => {
      [frame, drawn] = [undefined, ""];
      report("failed", `Netron could not draw the model: ${message}`);
    },
  });
  /** @param {Side} wanted */
  const choose = (wanted) => {
    side = wanted;
    for (const [name, control] of Object.entries(sides)) control.ariaPressed = String(name === side);
    update();
  };
  const restart = () => {
    frame?.then((call) => call.abandon());
    [frame, drawn, starts] = [undefined, "", starts + 1];
    update();
  };
  const exportPicture = async () => {
    try {
      const reply = await (await frame)?.({ export: true });
      if (reply?.svg) downloadSvg(reply.svg, `${kernel.get("header").name} ${side}`);
    } catch (error) {
      report("drawn", `Netron could not export its picture: ${/** @type {Error} */ (error).message}`);
    }
  };
  let wasDark = false;
  onThemeChange(() => frame && isDark(holder) !== wasDark && restart(), closed);
  kernel.watch(IN_VIEW, () => choose(side));
  return { element, show: update };
}

// Sends a request into the frame, and resolves with its reply. A frame that is abandoned answers no more.
/** @typedef {((request: DrawRequest) => Promise<DrawReply>) & { abandon: () => void }} Frame */

/** @param {Kernel} kernel @param {HTMLElement} holder @param {() => void} onReload @returns {Promise<Frame>} */
async function start(kernel, holder, onReload) {
  const { result: names, buffers } = await kernel.ask("netron_viewer");
  const files = Object.fromEntries(names.map((name, index) => [name, new TextDecoder().decode(buffers[index])]));
  const frame = h("iframe", { sandbox: "allow-scripts", title: "Netron", srcdoc: page(files, isDark(holder)) });
  holder.replaceChildren(frame);
  await new Promise((resolve) => frame.addEventListener("load", resolve, { once: true }));
  frame.addEventListener("load", onReload, { once: true }); // moving the cell reloads its frames
  const { port1: port, port2 } = new MessageChannel();
  frame.contentWindow?.postMessage(files, "*", [port2]);
  /** @type {((reply: DrawReply) => void)[]} Replies come in the order of the requests. */
  const waiting = [];
  /** @param {MessageEvent<DrawReply | KeyPress>} event */
  port.onmessage = ({ data }) => {
    if ("key" in data) holder.dispatchEvent(new KeyboardEvent("keydown", { ...data, bubbles: true }));
    else waiting.shift()?.(data);
  };
  /** @param {DrawRequest} request */
  const call = async (request) => {
    port.postMessage(request);
    /** @type {DrawReply} */
    const reply = await new Promise((resolve) => waiting.push(resolve));
    if (reply.error) throw new Error(reply.error);
    return reply;
  };
  const abandon = () => {
    for (const resolve of waiting.splice(0)) resolve({ error: "its frame was reloaded" });
  };
  return Object.assign(call, { abandon });
}

// Netron's own page, with our host in place of its script, and the notebook's theme in place of the system's.
/** @param {Record<string, string>} files @param {boolean} isInDark */
function page(files, isInDark) {
  const html = new DOMParser().parseFromString(files["index.html"], "text/html");
  for (const element of html.querySelectorAll("script, link, meta[http-equiv]")) element.remove();
  html.head.prepend(h("meta", { "http-equiv": "Content-Security-Policy", content: POLICY }));
  html.head.append(h("style", {}, files["grapher.css"], "#menu-button, #logo { display: none !important; }"));
  for (const style of html.querySelectorAll("style")) {
    style.textContent = style.textContent.replaceAll("(prefers-color-scheme: dark)", isInDark ? "all" : "not all");
  }
  html.body.append(h("script", {}, `(${netronHost})();`));
  return `<!doctype html>${html.documentElement.outerHTML}`;
}
