// Draws the values of one call: texts, images, trees and chats.

const RASTER = /^data:image\/(png|jpeg|gif|webp);base64,/i;
const RUN = 32; // items, as in _nodes.py
const MOST_OPENED = 3000; // values that are drawn unasked; past that, groups start closed
const MOST_MATCHED = 200; // groups that are opened all the same, for a match inside them
const LEFT_OUT = "Left out of this page. Save the tape, and open it with msgflux view.";

class Values {
  #nodes;
  #matches;
  #opensAll;
  #onLoad;
  #drawn = 0;
  #openedForMatches = 0;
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
    if (!node) return this.#later("nodes", ref, place, () => this.draw(ref, place));
    const method = { code: "text", run: "items", tool_call: "toolCall" }[node.kind] ?? node.kind;
    return this[method](node, place, ref);
  }

  text(node, place, ref) {
    const wantsAll = this.#opensAll || this.#matches.inNode(ref);
    if (node.cut && wantsAll && this.#nodes.canAsk) {
      return this.#later("whole", ref, place, () => this.draw(ref, place));
    }
    const { text = "" } = node;
    const isLong = node.cut || endOfStart(text) < text.length;
    const body = withProperties(element("div", node.kind), { dir: "auto" });
    const box = element("div", "written", body);
    box.classList.toggle("block", isLong || text.length > 80 || text.includes("\n"));
    if (isLong) box.append(this.#opener(ref, body));
    else body.append(...this.#matches.marked(text));
    return this.#keyed(place, node.label && this.#marked("span", "kind", node.label), box);
  }

  /** Fills the body of a long text, and gives the button that opens and closes it. */
  #opener(ref, body) {
    let isOpen = this.#opensAll;
    const toggle = button("more", "", () => {
      isOpen = !isOpen;
      fill();
      if (!isOpen) toggle.scrollIntoView({ block: "nearest" });
    });
    const fill = () => {
      const { text, length, cut } = this.#nodes.get(ref);
      const shown = isOpen ? inBlocks(text, this.#matches) : withGaps(text, this.#matches);
      const rest = isOpen && cut && this.#later("whole", ref, {}, fill);
      body.replaceChildren(element("div", "", shown, rest));
      const all = length ? `Show all ${counted(length, "character")}` : "Show all";
      withProperties(toggle, { textContent: isOpen ? "Show less" : all, ariaExpanded: isOpen });
    };
    fill();
    return toggle;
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
    let asText = this.#matches.inNode(text) && !this.#matches.inNode(data);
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
    let span = RUN; // how many values each run stands for
    while (span * items.length < length) span *= RUN;
    const run = (index) => this.draw(items[index], { levels, offset: offset + index * span, bare });
    let hidden = [];
    const offerHidden = () => {
      const [some, end] = [hidden, Math.min((hidden.at(-1) + 1) * span, length)];
      if (some.length) box.append(this.#rest(end - some[0] * span, () => some.map(run)));
      hidden = [];
    };
    for (const index of items.keys()) {
      if (bare || !index || this.#startsOpen(items[index], 0)) {
        offerHidden();
        box.append(run(index));
      } else hidden.push(index);
    }
    offerHidden();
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
    const verb = element("span", "kind", "calls");
    const heading = element("div", "heading", verb, name, this.#note(node));
    return element("div", "tool-call", heading, this.items(node, { levels: 3, bare: true }));
  }

  #startsOpen(ref, levels) {
    if (this.#matches.inNode(ref) && this.#openedForMatches++ < MOST_MATCHED) return true;
    return (levels > 0 || this.#opensAll) && this.#drawn < MOST_OPENED;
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

  /** A stand-in, which gives way to what `then` makes once the node or its whole text has come. */
  #later(what, ref, place, then) {
    if (!this.#nodes.canAsk) return this.#keyed(place, element("span", "note left-out", LEFT_OUT));
    const note = element("span", "note", "Loading…");
    const entry = withProperties(this.#keyed(place, note), { ariaBusy: true });
    this.#nodes.load(what, ref).then(
      () => {
        if (!entry.isConnected) return;
        entry.replaceWith(then() ?? "");
        this.#onLoad();
      },
      (error) => {
        const again = () => entry.replaceWith(this.#later(what, ref, place, then));
        entry.ariaBusy = null;
        const why = element("span", "failure", error.message);
        note.replaceWith(why, button("more", "Try again", again));
      },
    );
    return entry;
  }

  #keyed(place, ...value) {
    const key = this.#key(place);
    return element("div", key ? "entry" : "entry alone", key, value);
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
