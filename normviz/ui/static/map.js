// The whole model as a strip, with a mark for each match. Each status has a shape as well as a colour.

import { h } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

/** @type {Record<Status, (x: number) => string>} */
const MARKS = {
  open: (x) => `M${x} 8V16`,
  accepted: (x) => `M${x} 4V20`,
  rejected: (x) => `M${x} 16V20`,
  refused: (x) => `M${x} 12h0.01`,
};

/** @param {Kernel} kernel */
export function modelMap(kernel) {
  const paths = Object.fromEntries(Object.keys(MARKS).map((status) => [status, h(`path.mark-${status}`)]));
  const cursor = h("div.cursor");
  const picture = h("svg", { viewBox: "0 0 1000 24", preserveAspectRatio: "none" }, ...Object.values(paths));
  const track = h("div.track", {}, picture, cursor);

  /** @param {MouseEvent} event */
  const nearest = (event) => {
    const { left, width } = track.getBoundingClientRect();
    /** @param {Match} match */
    const distance = (match) => Math.abs(match.place - (event.clientX - left) / width);
    const matches = kernel.matches;
    return matches.length ? matches.reduce((best, match) => (distance(match) < distance(best) ? match : best)) : null;
  };
  const element = h("div.map", { role: "img", "aria-label": "Where the matches lie in the model" }, track);
  element.addEventListener("click", (event) => {
    const match = nearest(event);
    if (match) kernel.select(match.id);
  });
  element.addEventListener("pointermove", (event) => {
    const match = nearest(event);
    element.title = match ? `${match.id}: ${match.status}` : "";
  });

  kernel.watch(["rows", "statuses"], () => {
    const matches = kernel.matches;
    picture.style.strokeWidth = String(Math.max(1, Math.min(6, 300 / matches.length)));
    for (const [status, mark] of Object.entries(MARKS)) {
      const marks = matches.filter((match) => match.status === status).map((match) => mark(match.place * 1000));
      paths[status].setAttribute("d", marks.join(""));
    }
  });
  kernel.watch(["selected", "rows"], () => {
    cursor.hidden = !kernel.match;
    cursor.style.left = `${(kernel.match?.place ?? 0) * 100}%`;
  });
  return element;
}
