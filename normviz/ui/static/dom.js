// Small helpers for building the page. Strings always become text; only `markup` takes HTML, which Python escaped.

/**
 * @template {TagWithClasses} N
 * @param {N} name Such as "div.bar.top", for a div with the classes nv-bar and nv-top.
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.map((each) => `nv-${each}`));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), /** @type {EventListener} */ (value));
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : String(value));
  }
  element.append(...children.filter((child) => child != null && child !== false));
  return /** @type {ElementOf<N>} */ (element);
}

/**
 * The second click of a double click does nothing, unless the button `repeats`: by then it may act on another match.
 * @param {Child} label @param {() => void} action
 * @param {{ style?: string, key?: string, repeats?: boolean } & Attributes} options
 */
export function button(label, action, { style = "", key, repeats = false, ...attributes } = {}) {
  const hint = key && h("kbd", { "aria-hidden": "true" }, key);
  /** @type {`button.${string}`} */
  const name = `button.button${style && `.${style}`}`;
  /** @param {MouseEvent} event */
  const onclick = (event) => (repeats || event.detail < 2) && action();
  return h(name, { type: "button", onclick, "aria-keyshortcuts": key, ...attributes }, label, hint);
}

// A button with a sign or a short word for a face.
/** @param {string} face @param {string} name @param {() => void} action */
export function tool(face, name, action, repeats = true) {
  return button(face, action, { style: "quiet", title: name, "aria-label": name, repeats });
}

/**
 * @template {string} V
 * @param {string} label @param {Record<V, string>} options @param {(value: V) => void} onchange
 */
export function select(label, options, onchange) {
  const element = h("select", { "aria-label": label });
  setOptions(element, Object.entries(options));
  element.addEventListener("change", () => onchange(/** @type {V} */ (element.value)));
  return element;
}

// Options that are the same stay, so that an open list does not close.
/** @param {HTMLSelectElement} element @param {[string, string][]} options */
export function setOptions(element, options) {
  const present = [...element.options].map(({ value, text }) => [value, text]);
  if (JSON.stringify(present) === JSON.stringify(options)) return;
  element.replaceChildren(...options.map(([value, text]) => h("option", { value }, text)));
}

// A click whose target is replaced between press and release is lost, so equal text is left alone.
/** @param {Node} element @param {string | null | undefined} text */
export function setText(element, text) {
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
}

/** @param {HTMLElement} element @param {string | undefined} html */
export function markup(element, html) {
  element.innerHTML = html ?? "";
  return element;
}

/** @param {EventTarget | null} target @param {string} selector @returns {HTMLElement | SVGElement | null} */
export function closest(target, selector) {
  return target instanceof Element ? target.closest(selector) : null;
}

// Scrolls one container alone. The notebook around it stays where it is.
/** @param {Element} scroller @param {Element} part */
export function bringIntoView(scroller, part) {
  const [inner, outer] = [part.getBoundingClientRect(), scroller.getBoundingClientRect()];
  /** @param {"left" | "top"} start @param {"right" | "bottom"} end */
  const shift = (start, end) =>
    inner[start] < outer[start] || inner[end] > outer[end] - 12
      ? (inner[start] + inner[end] - outer[start] - outer[end]) / 2
      : 0;
  scroller.scrollBy(shift("left", "right"), shift("top", "bottom"));
}

/** @param {string} text @param {string} name */
export function downloadSvg(text, name) {
  download(text, name, "svg", "image/svg+xml");
}

/** @param {string} text @param {string} name @param {string} ending @param {string} type */
export function download(text, name, ending, type) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href, download: `${name.replace(/[^\p{L}\p{N}.]+/gu, "-").slice(0, 100)}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

// Returns what to tell the user. The clipboard is closed to pages that are not served securely, as on many remote kernels.
/** @param {HTMLElement} element */
export async function copy(element) {
  getSelection()?.selectAllChildren(element);
  try {
    await navigator.clipboard.writeText(element.textContent);
    return "Copied to the clipboard.";
  } catch {
    return "Press Ctrl+C to copy it.";
  }
}
