// Draws the values of one call: texts, images, trees and chats.

const RASTER = /^data:image\/(png|jpeg|gif|webp);base64,/i;
const MOST_OPENED = 3000; // values that are drawn unasked; past that, groups start closed
const LEFT_OUT = "Left out of this page. Save the tape, and open it with msgflux view.";

const NODE_KINDS = {
  text: "text",
  code: "text",
  image: "image",
  json: "json",
  group: "group",
  run: "items",
  chat: "chat",
  message: "message",
  thinking: "thinking",
  tool_call: "toolCall",
};

class Values {
  #nodes;
  #matches;
  #opensAll;
  #onLoad;
  #drawn = 0;
  #toolNames = new Map(); // by the id of the call

  /** `onLoad` is told whenever something that was asked for has been drawn. */
  constructor(nodes, matches, { opensAll, onLoad }) {
    this.#nodes = nodes;
    this.#matches = matches;
    this.#opensAll = opensAll;
    this.#onLoad = onLoad;
  }

  /**
   * A value's place has its `key`, how many `levels` of it start open, the `offset` of its first
   * item if it is a run, and whether it is `bare`: one of a chat's or a message's own items.
   */
  draw(ref, place) {
    this.#drawn++;
    if (typeof ref === "string") return this.#keyed(place, this.#marked("span", "code", ref));
    const node = this.#nodes.get(ref);
    if (node) return this[NODE_KINDS[node.kind]](node, place, ref);
    return this.#later("nodes", ref, place, () => this.draw(ref, place));
  }

  text(node, place, ref) {
    const wantsAll = this.#opensAll || this.#matches.inNode(ref);
    if (node.cut && wantsAll && this.#nodes.canAsk) {
      return this.#later("whole", ref, place, () => this.draw(ref, place));
    }
    const body = withProperties(element("div", node.kind), { dir: "auto" });
    const box = element("div", "written", body);
    const isLong = node.cut || endOfStart(node.text ?? "") < (node.text ?? "").length;
    const size = node.length ? ` ${counted(node.length, "character")}` : "";
    let isOpen = this.#opensAll;
    const toggle = button("more", "", () => {
      isOpen = !isOpen;
      fill();
      if (!isOpen) toggle.scrollIntoView({ block: "nearest" });
    });
    const fill = () => {
      const { text = "", cut } = this.#nodes.get(ref);
      const spans = isOpen ? [[0, text.length]] : excerptsOf(text, this.#matches);
      const rest = isOpen && cut && this.#later("whole", ref, {}, () => (fill(), ""));
      body.replaceChildren(element("span", "", withGaps(text, spans, this.#matches)), rest || "");
      withProperties(toggle, { textContent: isOpen ? "Show less" : `Show all${size}`, ariaExpanded: isOpen });
    };
    fill();
    if (isLong) box.append(toggle);
    box.classList.toggle("block", isLong || node.length > 80 || /\n/.test(node.text ?? ""));
    return this.#keyed(place, node.label && this.#marked("span", "kind", node.label), box);
  }

  image(node, place, ref) {
    if (node.cut) return this.#later("whole", ref, place, () => this.draw(ref, place));
    const image = withProperties(element("img"), { alt: "An image from the tape" });
    const frame = button("picture", image, () => frame.classList.toggle("large"));
    frame.title = "Show at full size, or smaller again";
    const fail = () => frame.replaceWith(element("span", "note", "This image is damaged."));
    const entry = this.#keyed(place, frame);
    image.addEventListener("error", fail);
    image.addEventListener("load", this.#onLoad);
    if (RASTER.test(node.text)) image.src = node.text;
    else fail();
    return entry;
  }

  json({ items: [data, text] }, place) {
    let asText = this.#matches.inNode(text) && !this.#matches.inNode(data) && typeof data !== "string";
    const body = element("div");
    const fill = () => {
      body.replaceChildren(this.draw(asText ? text : data, { ...place, title: "JSON" }));
      toggle.textContent = asText ? "as JSON" : "as text";
    };
    const toggle = button("more", "", () => ((asText = !asText), fill()));
    fill();
    return element("div", "json", toggle, body);
  }

  group(node, place, ref) {
    const label = (node.label === "dict" && place.title) || node.label;
    const kind = label !== place.key && this.#marked("span", "kind", label);
    const heading = [this.#key(place), kind, this.#note(node)];
    const isMinor = node.label === "headers" || node.label === "extra";
    const levels = isMinor ? 0 : place.levels;
    return this.#foldable("group", heading, this.#startsOpen(ref, levels), () =>
      this.items(node, { levels: Math.max(levels - 1, 0) }),
    );
  }

  /** Of a long node's runs, the first is shown, and those in which the search found something. */
  items({ items = [], keys, length }, { levels, offset = 0, bare }) {
    const box = element("div", "items");
    if (length === items.length || !items.length) {
      const keyOf = (index) => (bare ? undefined : (keys?.[index] ?? `${offset + index}`));
      box.append(...items.map((ref, index) => this.draw(ref, { key: keyOf(index), levels })));
      return box;
    }
    let span = 32; // as `_RUN` in _nodes.py
    while (span * items.length < length) span *= 32;
    const run = (index) => this.draw(items[index], { levels, offset: offset + index * span, bare });
    const isShown = (index) => bare || !index || this.#startsOpen(items[index], 0);
    for (let index = 0; index < items.length; ) {
      const hidden = [];
      while (index < items.length && !isShown(index)) hidden.push(index++);
      const count = Math.min(index * span, length) - hidden[0] * span;
      box.append(hidden.length ? this.#rest(count, () => hidden.map(run)) : run(index++));
    }
    return box;
  }

  chat(node) {
    return element("div", "chat", this.items(node, { levels: 2, bare: true }));
  }

  message(node, place) {
    const heading = [
      this.#key(place),
      this.#marked("span", "role", node.label),
      node.label === "tool" && element("span", "tool-name", this.#toolNames.get(node.note)),
      this.#note(node),
    ];
    const message = element(
      "div",
      "message",
      element("div", "heading", heading),
      node.items ? this.items(node, { levels: 3, bare: true }) : element("span", "note", "Empty."),
    );
    message.dataset.role = node.label;
    return message;
  }

  thinking(node) {
    const heading = element("span", "kind", "thinking");
    return this.#foldable("thinking", heading, true, () => this.items(node, { bare: true }));
  }

  toolCall(node) {
    this.#toolNames.set(node.note, node.label);
    const name = this.#marked("span", "tool-name", node.label);
    const heading = element("div", "heading", element("span", "kind", "calls"), name, this.#note(node));
    return element("div", "tool-call", heading, this.items(node, { levels: 3, bare: true }));
  }

  #startsOpen(ref, levels) {
    const isWanted = levels > 0 || this.#opensAll || this.#matches.inNode(ref);
    return isWanted && this.#drawn < MOST_OPENED;
  }

  /** Its content is made when it is first opened. */
  #foldable(className, heading, open, content) {
    const details = element("details", className, element("summary", "", heading));
    const fill = () => details.open && details.childElementCount < 2 && details.append(content());
    details.addEventListener("toggle", fill);
    details.open = open;
    fill();
    return details;
  }

  #rest(count, content) {
    const more = button("more", `Show ${figure(count)} more`, () => {
      const shown = withProperties(element("div", "items", content()), { tabIndex: -1 });
      more.replaceWith(shown);
      shown.focus({ preventScroll: true });
    });
    return more;
  }

  /** A stand-in, which gives way to `then()` once the node or its whole text has come. */
  #later(what, ref, place, then) {
    if (!this.#nodes.canAsk) return this.#keyed(place, element("span", "note left-out", LEFT_OUT));
    const note = element("span", "note", "Loading…");
    const entry = withProperties(this.#keyed(place, note), { ariaBusy: true });
    this.#nodes.load(what, ref).then(
      () => {
        if (!entry.isConnected) return;
        entry.replaceWith(then());
        this.#onLoad();
      },
      (error) => {
        const again = () => entry.replaceWith(this.#later(what, ref, place, then));
        entry.ariaBusy = null;
        note.replaceWith(element("span", "failure", error.message), button("more", "Try again", again));
      },
    );
    return entry;
  }

  #keyed(place, ...value) {
    return element("div", place.key === undefined ? "entry alone" : "entry", this.#key(place), value);
  }

  #key({ key }) {
    return key !== undefined && this.#marked("bdi", "key", key);
  }

  #note({ note }) {
    return note && this.#marked("bdi", "note", note);
  }

  #marked(tag, className, text) {
    return element(tag, className, this.#matches.marked(text));
  }
}
