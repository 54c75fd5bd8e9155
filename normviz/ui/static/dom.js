// Small helpers for building the page. Strings always become text; only `markup` takes HTML, which Python escaped.

export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const isSvg = ["svg", "path"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes.map((each) => `nv-${each}`));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

export function button(label, onclick, { style = "", key, ...attributes } = {}) {
  const hint = key && h("kbd", { "aria-hidden": "true" }, key);
  const name = `button.button${style && `.${style}`}`;
  return h(name, { type: "button", onclick, "aria-keyshortcuts": key, ...attributes }, label, hint);
}

export function select(label, options, onchange) {
  const choices = Object.entries(options).map(([value, text]) => h("option", { value }, text));
  return h("select", { "aria-label": label, onchange: (event) => onchange(event.target.value) }, ...choices);
}

export function markup(element, html) {
  element.innerHTML = html ?? "";
  return element;
}

// A disabled button would drop the focus, and the next key would go to JupyterLab.
export function enable(control, enabled) {
  if (!enabled && control === document.activeElement) control.closest(".nv-inspector").focus({ preventScroll: true });
  control.disabled = !enabled;
}

export function downloadSvg(text, name) {
  const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  h("a", { href, download: `${name.replace(/[^\p{L}\p{N}.]+/gu, "-").slice(0, 100)}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
