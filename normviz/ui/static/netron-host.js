// Runs inside the frame, where it arrives as text: it can use nothing from outside its own body.
// It relies on Netron's private interfaces, which the browser tests cover.

export function netronHost() {
  async function startViewer(files) {
    // A blob module has no folder, so Netron's relative imports become names in an import map.
    const imports = {};
    for (const [name, source] of Object.entries(files).filter(([name]) => name.endsWith(".js"))) {
      const mapped = source.replace(/(from |import\()'\.\//g, "$1'netron/");
      imports[`netron/${name}`] = URL.createObjectURL(new Blob([mapped], { type: "text/javascript" }));
    }
    const map = Object.assign(document.createElement("script"), { type: "importmap" });
    map.textContent = JSON.stringify({ imports });
    document.head.append(map);
    window.exports = {};
    const [base, browser, viewer] = await Promise.all(["base", "browser", "view"].map((id) => import(`netron/${id}.js`)));

    class Host extends browser.Host {
      async view(view) {
        this._view = view;
      }
      async start() {}
      environment(name) {
        return name === "serial" || (name !== "menu" && super.environment(name));
      }
      require(id) {
        return import(`netron/${id.replace("./", "")}.js`);
      }
      async asset(name) {
        return files[name];
      }
      exception() {}
      event() {}
    }

    const host = new Host();
    const view = new viewer.View(host);
    await view.start();
    const contextOf = (bytes) => ({
      identifier: "model.onnx",
      stream: new base.BinaryStream(bytes),
      asset: (name) => host.asset(name),
      require: (id) => host.require(id),
      fetch: async (name) => Promise.reject(new Error(`${name} is not here.`)),
      error() {},
    });
    return { view, contextOf };
  }

  window.addEventListener("message", ({ data: files, ports: [port] }) => {
    const started = startViewer(files);
    let shown = new Uint8Array();
    let queue = Promise.resolve();

    async function draw({ model, outputs }) {
      const { view, contextOf } = await started;
      if (model.length !== shown.length || model.some((byte, index) => byte !== shown[index])) {
        await view.open(contextOf(model));
        view.show(null);
        shown = model;
      }
      const isWanted = (node) => node.outputs.some((output) => output.value.some((v) => outputs.includes(v.name)));
      const nodes = view.activeTarget.nodes.filter(isWanted);
      view.target.scrollTo(view.target.select(nodes), "instant");
      return { selected: nodes.length };
    }

    port.onmessage = ({ data }) => {
      queue = queue
        .then(() => draw(data))
        .catch((error) => ({ error: error.message }))
        .then((reply) => port.postMessage({ turn: data.turn, ...reply }));
    };
  }, { once: true });
}
