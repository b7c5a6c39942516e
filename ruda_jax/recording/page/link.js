// The page's side of the conversation with `ruda record`.

const WAIT_MS = 100;
const MOST_FRAMES = 10; // In one request.
const MOST_POINTS = 2000;

export async function post(name, body) {
  const response = await fetch(name, { method: "POST", body });
  if (!response.ok) throw new Error(`${name}: ${response.status}`);
  return response.json();
}

// Keeps one request open, so that each side learns at once when the other has gone.
// Gives false if another page has that place.
export async function attend(onGone) {
  const response = await fetch("attend", { method: "POST" });
  if (response.ok) response.text().then(onGone, onGone);
  return response.ok;
}

// Sends frames and dots in order as they come, so that a closed tab loses next to nothing.
export class Upload {
  #frames = [];
  #points = [];
  #ending = null;

  // `outcome` resolves to what the server has saved.
  constructor(start) {
    this.outcome = this.#run(start);
  }

  addFrame(chunk) {
    const bytes = new Uint8Array(12 + chunk.byteLength);
    const header = new DataView(bytes.buffer);
    header.setUint32(0, chunk.byteLength, true);
    header.setFloat64(4, chunk.timestamp / 1e6, true);
    chunk.copyTo(bytes.subarray(12));
    this.#frames.push(bytes);
  }

  addPoint(startMs, endMs, [x, y], role) {
    this.#points.push([startMs / 1000, endMs / 1000, x, y, role]);
  }

  finish(ending) {
    this.#ending ??= ending;
  }

  async #run(start) {
    for await (const [name, body] of this.#messages(start)) {
      const { outcome } = await post(name, body);
      if (outcome) return outcome;
    }
  }

  async *#messages(start) {
    yield ["start", JSON.stringify(start)];
    while (!this.#ending || this.#points.length || this.#frames.length) {
      if (this.#points.length) yield ["points", JSON.stringify(this.#points.splice(0, MOST_POINTS))];
      if (this.#frames.length) yield ["frames", new Blob(this.#frames.splice(0, MOST_FRAMES))];
      if (this.#frames.length < MOST_FRAMES) await new Promise((wake) => setTimeout(wake, WAIT_MS));
    }
    yield ["finish", this.#ending];
  }
}
