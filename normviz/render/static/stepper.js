// Turns the pages of a lesson, in the inspector and in a saved page. It imports nothing, so that a page can hold it.

/**
 * Returns `turnTo`, which takes the number of a page, and `onKey`, which turns the page for an arrow key.
 *
 * @param {object} parts
 * @param {Element} parts.strip Holds the picture of the chain, and after it that of the form if there is one.
 * @param {Element} parts.trail Holds a button for each page. Its `data-lit` has the keys of the page's nodes, and it
 *   has `data-form` if the page is about the form.
 * @param {Element} parts.counter
 * @param {Element} parts.previous
 * @param {Element} parts.next
 * @param {(number: number) => void} parts.show Puts the page with this number on the screen.
 * @param {(scroller: Element, part: Element) => void} parts.bringIntoView
 */
export function stepper({ strip, trail, counter, previous, next, show, bringIntoView }) {
  let at = 0;

  /** @param {number} number */
  const turnTo = (number) => {
    const steps = [...trail.children];
    at = Math.max(Math.min(number, steps.length - 1), 0);
    show(at);
    counter.textContent = steps.length ? `Step ${at + 1} of ${steps.length}` : "";
    previous.ariaDisabled = String(at === 0);
    next.ariaDisabled = String(at >= steps.length - 1);
    for (const step of steps) step.ariaCurrent = step === steps[at] ? "step" : "false";
    if (!steps.length) return;
    const lit = lightUp(strip, steps[at]);
    if (lit) bringIntoView(strip, lit);
    else strip.scrollLeft = 0;
    bringIntoView(trail, steps[at]);
  };
  /** @param {Element} row @param {(step: Element, target: Element) => boolean} leadsTo */
  const turnOnClick = (row, leadsTo) =>
    row.addEventListener("click", ({ target }) => {
      const number = [...trail.children].findIndex((step) => target instanceof Element && leadsTo(step, target));
      if (number >= 0) turnTo(number);
    });
  turnOnClick(trail, (step, target) => step.contains(target));
  turnOnClick(strip, (step, target) => isAbout(step, target.closest(".nv-node")));
  previous.addEventListener("click", () => turnTo(at - 1));
  next.addEventListener("click", () => turnTo(at + 1));

  /** @param {KeyboardEvent} event */
  const onKey = (event) => {
    const direction = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!direction || event.defaultPrevented || event.altKey || event.metaKey) return; // Those go back in the browser.
    event.preventDefault();
    turnTo(at + direction);
  };
  return { turnTo, onKey };
}

// Starts the page that render/lesson/stepper.py writes.
export function stepThroughDocument() {
  const [root, strip, trail] = document.querySelectorAll(".nv-offline, .nv-strip, .nv-trail");
  const [counter, previous, next] = root.querySelectorAll("nav > *");
  const sections = [...root.querySelectorAll("main > section")];
  const { turnTo, onKey } = stepper({
    ...{ strip, trail, counter, previous, next },
    show: (number) => {
      for (const section of sections) section.ariaCurrent = String(section === sections[number]);
    },
    bringIntoView: (_, part) => part.scrollIntoView({ block: "nearest", inline: "center" }),
  });
  document.addEventListener("keydown", onKey);
  root.toggleAttribute("data-stepping", true);
  turnTo(0);
}

// Shows the picture that a page is about, and marks the page's nodes in it. Returns the widest, which says the most.
/** @param {Element} strip @param {Element} step @returns {Element | undefined} */
function lightUp(strip, step) {
  const picture = step.hasAttribute("data-form") ? strip.lastElementChild : strip.firstElementChild;
  for (const each of strip.children) each.toggleAttribute("data-hidden", each !== picture);
  const nodes = [...strip.querySelectorAll(".nv-node")];
  for (const node of nodes) node.classList.toggle("nv-picked", !!picture?.contains(node) && isAbout(step, node));
  /** @param {Element} node */
  const width = (node) => Math.round(node.getBoundingClientRect().width);
  return [...strip.querySelectorAll(".nv-picked")].sort((a, b) => width(b) - width(a))[0];
}

/** @param {Element} step @param {Element | null} node */
function isAbout(step, node) {
  if (node?.matches(".nv-native")) return step.hasAttribute("data-form");
  const lit = step.getAttribute("data-lit")?.split(" ") ?? [];
  return (node?.getAttribute("data-key")?.split(" ") ?? []).some((key) => lit.includes(key));
}
