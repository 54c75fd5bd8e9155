// What differs between the notebook programs that can show the inspector.

// VS Code and Colab show outputs in a frame, which the inspector cannot leave to fill the window.
export const IS_IN_A_FRAME = window.self !== window.top;

// marimo puts a widget into a shadow root, whose focus the document does not see.
/** @param {Element} part */
export function focusedNear(part) {
  return /** @type {Document | ShadowRoot} */ (part.getRootNode()).activeElement ?? null;
}

// Only Jupyter defines the variables from which the inspector takes its colours. text.css has them for other hosts.
export function hasJupyterTheme() {
  return getComputedStyle(document.body).getPropertyValue("--jp-layout-color0") !== "";
}

/** @param {Element} part */
export function isDark(part) {
  return getComputedStyle(part).colorScheme === "dark";
}

// A host marks its theme in the attributes of the page's body.
/** @param {() => void} callback @param {AbortSignal} signal */
export function onThemeChange(callback, signal) {
  const observer = new MutationObserver(callback);
  observer.observe(document.body, { attributeFilter: ["data-jp-theme-light", "class"] });
  signal.addEventListener("abort", () => observer.disconnect());
}
