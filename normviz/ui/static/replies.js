// Puts a reply together from the messages into which replies.py has cut it.

export class IncomingReply {
  /** @type {Uint8Array<ArrayBuffer> | undefined} */
  #whole;

  // Returns the reply and its buffers once the last piece has come.
  /** @param {Piece} piece @param {ArrayBufferView} view @returns {[Reply, Uint8Array[]] | undefined} */
  add({ sizes, offset }, view) {
    this.#whole ??= new Uint8Array(sizes.reduce((sum, size) => sum + size));
    const whole = this.#whole;
    whole.set(new Uint8Array(view.buffer, view.byteOffset, view.byteLength), offset);
    if (offset + view.byteLength < whole.length) return undefined;
    let end = 0;
    const [json, ...buffers] = sizes.map((size) => {
      end += size;
      return whole.slice(end - size, end);
    });
    return [JSON.parse(new TextDecoder().decode(json)), buffers];
  }
}
