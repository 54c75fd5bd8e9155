// The whole model as a strip, with a mark for each match. Each status has a shape as well as a colour.

import { h } from "./dom.js";

const MARKS = {
  open: (x) => `M${x} 8V16`,
  accepted: (x) => `M${x} 4V20`,
  rejected: (x) => `M${x} 16V20`,
  refused: (x) => `M${x} 12h0.01`,
};

export function modelMap(kernel) {
  const paths = Object.fromEntries(Object.keys(MARKS).map((status) => [status, h(`path.mark-${status}`)]));
  const cursor = h("div.cursor");
  const picture = h("svg", { viewBox: "0 0 1000 24", preserveAspectRatio: "none" }, ...Object.values(paths));
  const track = h("div.track", {}, picture, cursor);

  const nearest = (event) => {
    const { left, width } = track.getBoundingClientRect();
    const distance = (match) => Math.abs(match.place - (event.clientX - left) / width);
    return kernel.matches.reduce((best, match) => (!best || distance(match) < distance(best) ? match : best), null);
  };
  const element = h("div.map", { role: "img", "aria-label": "Where the matches lie in the model" }, track);
  element.addEventListener("click", (event) => nearest(event) && kernel.select(nearest(event).id));
  element.addEventListener("pointermove", (event) => {
    const match = nearest(event);
    element.title = match ? `${match.id}: ${match.status}` : "";
  });

  kernel.watch(["rows", "statuses"], () => {
    const matches = kernel.matches;
    picture.style.strokeWidth = Math.max(1, Math.min(6, 300 / matches.length));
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
