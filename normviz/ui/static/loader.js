// Turns SOURCES, which frontend.py puts above this, into modules that can import each other.

const urls = new Map();

function urlOf(name) {
  if (!urls.has(name)) {
    const source = SOURCES[name].replace(/from "\.\/([\w-]+\.js)"/g, (_, other) => `from "${urlOf(other)}"`);
    urls.set(name, URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
  }
  return urls.get(name);
}

export default {
  async render(context) {
    const { render } = await import(urlOf("inspector.js"));
    return render(context);
  },
};
