// The tape's values, as the nodes of `_nodes.py`: those that came with the page, and the rest on
// request. A reference is a node's number, or a short value written out.

const MOST_ASKED = 200; // nodes in one question, which may travel in a URL

class Nodes {
  #nodes;
  #ask;
  #wanted = { nodes: null, whole: null }; // the questions that have not been sent yet
  #found = new Map();

  constructor(tape, ask) {
    this.#nodes = new Map(Object.entries(tape.nodes).map(([number, node]) => [+number, node]));
    const lacksSome = this.#nodes.size < tape.nodeCount;
    this.isWhole = !lacksSome && ![...this.#nodes.values()].some((node) => node.cut);
    this.#ask = this.isWhole ? undefined : ask;
    this.canAsk = Boolean(this.#ask);
  }

  get(number) {
    return this.#nodes.get(number);
  }

  /** Gets a node ("nodes") or all of its text ("whole"). Requests made together go as one. */
  load(what, number) {
    let batch = this.#wanted[what];
    if (!batch || batch.numbers.size >= MOST_ASKED) {
      batch = this.#wanted[what] = { numbers: new Set() };
      batch.done = Promise.resolve().then(() => this.#send(what, batch.numbers));
    }
    batch.numbers.add(number);
    return batch.done;
  }

  async #send(what, numbers) {
    this.#wanted[what] = null;
    const { nodes } = await this.#ask({ [what]: [...numbers].join(",") });
    for (const [number, node] of Object.entries(nodes)) {
      if (!node.cut || !this.#nodes.has(+number)) this.#nodes.set(+number, node);
    }
  }

  /** The numbers of the nodes that have this word in them. */
  async holding(word) {
    const found = this.#found.get(word) ?? (await this.#find(word));
    this.#found.delete(word);
    this.#found.set(word, found); // the earlier words of a query are looked up at each key
    if (this.#found.size > 20) this.#found.delete(this.#found.keys().next().value);
    return found;
  }

  async #find(word) {
    if (this.canAsk) return new Set((await this.#ask({ find: word })).found);
    const pattern = patternOf([word]);
    const has = (text) => typeof text === "string" && pattern.test(text);
    const found = new Set();
    // In the order of their numbers, so a node comes after those that it holds.
    for (const [number, { kind, label, note, text, keys = [], items = [] }] of this.#nodes) {
      const own = has(label) || has(note) || (kind !== "image" && has(text)) || keys.some(has);
      if (own || items.some((item) => found.has(item) || has(item))) found.add(number);
    }
    return found;
  }
}
