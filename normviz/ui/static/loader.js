// Turns SOURCES, which frontend.py puts above this, into modules that can import each other.

/** @type {Record<string, string>} */
const urls = {};

/** @param {string} name @returns {string} */
function urlOf(name) {
  if (!urls[name]) {
    // The semicolon tells an import from one of types in a comment, and those form cycles.
    const source = SOURCES[name].replace(/from "[\w./]*\/([\w-]+\.js)";/g, (_, other) => `from "${urlOf(other)}";`);
    urls[name] = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  }
  return urls[name];
}

export default {
  /** @param {RenderContext} context */
  async render(context) {
    /** @type {typeof import("./inspector.js")} */
    const { render } = await import(urlOf("inspector.js"));
    return render(context);
  },
};
