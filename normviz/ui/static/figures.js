// Shows HTML from Python, with a button to download each picture in it.

import { button, downloadSvg, h, markup } from "./dom.js";

/** @param {HTMLElement} element @param {string | undefined} html */
export function showWithFigures(element, html) {
  markup(element, html);
  for (const svg of element.querySelectorAll("svg")) {
    const name = svg.getAttribute("aria-label") ?? "picture";
    const save = () => downloadSvg(new XMLSerializer().serializeToString(svg), name);
    const frame = h("div.downloadable");
    svg.replaceWith(frame);
    frame.append(svg, button("SVG", save, { style: "quiet", "aria-label": `Download “${name}” as SVG` }));
  }
}
