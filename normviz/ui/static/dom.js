// Small helpers for building the page. Strings always become text; only `markup` takes HTML, which Python escaped.

/**
 * @template {TagWithClasses} N
 * @param {N} name Such as "div.bar.top", for a div with the classes nv-bar and nv-top.
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const isSvg = ["svg", "path"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes.map((each) => `nv-${each}`));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), /** @type {EventListener} */ (value));
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : String(value));
  }
  element.append(...children.filter((child) => child != null && child !== false));
  return /** @type {ElementOf<N>} */ (element);
}

/** @param {string} label @param {() => void} onclick @param {{ style?: string, key?: string } & Attributes} options */
export function button(label, onclick, { style = "", key, ...attributes } = {}) {
  const hint = key && h("kbd", { "aria-hidden": "true" }, key);
  /** @type {`button.${string}`} */
  const name = `button.button${style && `.${style}`}`;
  return h(name, { type: "button", onclick, "aria-keyshortcuts": key, ...attributes }, label, hint);
}

/**
 * @template {string} V
 * @param {string} label @param {Record<V, string>} options @param {(value: V) => void} onchange
 */
export function select(label, options, onchange) {
  const choices = Object.entries(options).map(([value, text]) => h("option", { value }, text));
  // JupyterLab looks for this attribute on the focused element itself before it takes a key.
  const element = h("select", { "aria-label": label, "data-lm-suppress-shortcuts": "true" }, ...choices);
  element.addEventListener("change", () => onchange(/** @type {V} */ (element.value)));
  return element;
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

/** @param {Element} part */
export function focusInspector(part) {
  closest(part, ".nv-inspector")?.focus({ preventScroll: true });
}

// A disabled button would drop the focus, and the next key would go to JupyterLab.
/** @param {HTMLButtonElement} control @param {boolean} enabled */
export function enable(control, enabled) {
  if (!enabled && control === document.activeElement) focusInspector(control);
  control.disabled = !enabled;
}

/** @param {string} text @param {string} name */
export function downloadSvg(text, name) {
  const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  h("a", { href, download: `${name.replace(/[^\p{L}\p{N}.]+/gu, "-").slice(0, 100)}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
