// Runs inside the frame, where it arrives as text: it can use nothing from outside its own body.
// It relies on Netron's private interfaces, which the browser tests cover.

/** @typedef {{ outputs: { value: { name: string }[] }[] }} NetronNode */

export function netronHost() {
  /** @param {Record<string, string>} files */
  async function startViewer(files) {
    // A blob module has no folder, so Netron's relative imports become names in an import map.
    /** @type {Record<string, string>} */
    const imports = {};
    for (const [name, source] of Object.entries(files).filter(([name]) => name.endsWith(".js"))) {
      const mapped = source.replace(/(from |import\()'\.\//g, "$1'netron/");
      imports[`netron/${name}`] = URL.createObjectURL(new Blob([mapped], { type: "text/javascript" }));
    }
    const map = Object.assign(document.createElement("script"), { type: "importmap" });
    map.textContent = JSON.stringify({ imports });
    document.head.append(map);
    Object.assign(window, { exports: {} });
    /** @param {string} id */
    const load = (id) => import(`netron/${id}.js`);
    const [base, browser, viewer] = await Promise.all(["base", "browser", "view"].map(load));

    class Host extends browser.Host {
      exported = new Blob();
      /** @param {unknown} view */
      async view(view) {
        this._view = view;
      }
      async start() {}
      /** @param {string} name */
      environment(name) {
        return name === "serial" || (name !== "menu" && super.environment(name));
      }
      /** @param {string} id */
      require(id) {
        return load(id.replace("./", ""));
      }
      /** @param {string} name */
      async asset(name) {
        return files[name];
      }
      /** @param {string} _name @param {Blob} blob */
      async export(_name, blob) {
        this.exported = blob;
      }
      exception() {}
      event() {}
    }

    const host = new Host();
    const view = new viewer.View(host);
    await view.start();
    /** @param {Uint8Array} bytes */
    const contextOf = (bytes) => ({
      identifier: "model.onnx",
      stream: new base.BinaryStream(bytes),
      asset: host.asset.bind(host),
      require: host.require.bind(host),
      /** @param {string} name */
      fetch: async (name) => Promise.reject(new Error(`${name} is not here.`)),
      error() {},
    });
    return { view, host, contextOf };
  }

  // Netron would take the focus once it has drawn, and keep the inspector's keys once it is clicked.
  /** @param {MessagePort} port */
  function shareKeys(port) {
    for (const prototype of [HTMLElement.prototype, SVGElement.prototype]) {
      const { focus } = prototype;
      prototype.focus = function (options) {
        if (document.hasFocus()) focus.call(this, options);
      };
    }
    /** @param {KeyboardEvent} event */
    const passOn = (event) => {
      const { key, repeat, ctrlKey, metaKey, altKey, target } = event;
      if (ctrlKey || metaKey || altKey || target instanceof HTMLInputElement) return;
      if (key.length === 1) event.stopPropagation();
      if (key.length === 1 || key === "Escape") port.postMessage(/** @satisfies {KeyPress} */ ({ key, repeat }));
    };
    window.addEventListener("keydown", passOn, { capture: true });
  }

  /** @param {MessageEvent<Record<string, string>>} event */
  function serve({ data: files, ports: [port] }) {
    shareKeys(port);
    const started = startViewer(files);
    let queue = Promise.resolve();

    /** @param {Uint8Array} model @param {string[]} outputs @returns {Promise<DrawReply>} */
    async function draw(model, outputs) {
      const { view, contextOf } = await started;
      if (model.length) {
        await view.open(contextOf(model));
        view.show(null);
      }
      /** @param {NetronNode} node */
      const isWanted = (node) => node.outputs.some((output) => output.value.some((v) => outputs.includes(v.name)));
      const nodes = view.activeTarget.nodes.filter(isWanted);
      view.target.scrollTo(view.target.select(nodes), "instant");
      return { selected: nodes.length };
    }

    // Netron would copy its styles from a linked sheet. Here there is none, so the picture gets the sheet's text.
    /** @returns {Promise<DrawReply>} */
    async function exportPicture() {
      const { view, host } = await started;
      await view.export("model.svg");
      const picture = new DOMParser().parseFromString(await host.exported.text(), "image/svg+xml");
      const style = picture.createElementNS(picture.documentElement.namespaceURI, "style");
      style.textContent = files["grapher.css"].replaceAll("(prefers-color-scheme: dark)", "not all");
      picture.documentElement.prepend(style);
      return { svg: new XMLSerializer().serializeToString(picture) };
    }

    /** @param {MessageEvent<DrawRequest>} event */
    port.onmessage = ({ data }) => {
      queue = queue
        .then(() => ("export" in data ? exportPicture() : draw(data.model, data.outputs)))
        .catch((error) => ({ error: error.message }))
        .then((reply) => port.postMessage(reply));
    };
  }

  window.addEventListener("message", serve, { once: true });
}
