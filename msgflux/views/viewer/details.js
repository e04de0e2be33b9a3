// The pane that shows the selected call.

// How many levels of a value start open, where that is not three.
const OPEN_LEVELS = { Exception: 0, "Other inputs": 1, Events: 0, Response: 4 };

class Details {
  #tape;
  #nodes;
  #goTo;
  #shown = null; // the call, the matches, and whether all its values are open
  #mark = null;
  #wanted = null; // a selector for what to keep in view while values arrive, until the reader moves
  element = withProperties(element("div", "details"), {
    role: "region",
    ariaLabel: "The selected call",
    tabIndex: 0,
  });

  /** `goTo` selects the call with an id. */
  constructor(tape, nodes, goTo) {
    this.#tape = tape;
    this.#nodes = nodes;
    this.#goTo = goTo;
    this.element.append(element("p", "note", "This tape has no calls."));
    for (const type of ["wheel", "pointerdown", "keydown"]) {
      this.element.addEventListener(type, () => (this.#wanted = null), { passive: true });
    }
  }

  show(call, matches, opensAll = false) {
    this.#shown = { call, matches, opensAll };
    let loads = 0;
    const onLoad = () => {
      // Values arrive by the hundred, and each measurement would lay the pane out again.
      if (!loads++) queueMicrotask(() => ((loads = 0), this.#showWanted()));
    };
    const values = new Values(this.#nodes, matches, { opensAll, onLoad });
    const hadFocus = this.element.contains(document.activeElement);
    const parts = [
      this.#heading(call, matches),
      table(factsOf(call), matches),
      statesOf(call).map((state) => element("p", "state", badge(state), state[2])),
      call.error && this.#error(call, matches),
      call.sections.map((one) => sectionOf(one, values, matches)),
      !this.#tape.hasValues && element("p", "note", "Record with values=True to see the values."),
    ];
    this.element.replaceChildren(element("div", "", ...parts));
    if (hadFocus) this.element.focus({ preventScroll: true });
    this.element.scrollTop = 0;
    this.#mark = null;
    this.#wanted = "mark";
    this.#showWanted();
  }

  toggleAll() {
    const { call, matches, opensAll } = this.#shown;
    this.show(call, matches, !opensAll);
  }

  showReply() {
    this.#wanted = '[data-title="Reply"], [data-title="Output"]';
    this.#showWanted();
  }

  /** Goes to the next match in the pane, or to the one before. */
  stepMark(distance) {
    const marks = [...this.element.querySelectorAll("mark")].filter((one) => one.checkVisibility());
    const from = Math.max(marks.indexOf(this.#mark), distance > 0 ? -1 : 0);
    this.#wanted = null;
    if (marks.length) this.#showMark(marks.at((from + distance) % marks.length));
  }

  #showWanted() {
    const node = this.#wanted && this.element.querySelector(this.#wanted);
    if (node?.matches("mark")) this.#showMark(node);
    else if (node) scrollWithin(this.element, node, 0);
  }

  #showMark(mark) {
    this.#mark?.classList.remove("current");
    this.#mark = mark;
    mark.classList.add("current");
    const [pane, box] = [this.element, mark].map((node) => node.getBoundingClientRect());
    if (box.top < pane.top || box.bottom > pane.bottom - 20) scrollWithin(this.element, mark, 0.3);
  }

  #heading(call, matches) {
    const hasReply = call.sections.some(([title]) => title === "Reply");
    const opener = this.#shown.opensAll ? "Close values" : "Open all values";
    return element(
      "div",
      "title",
      element("h2", "", element("bdi", "", matches.marked(call.name))),
      hasReply && button("more", "Go to the reply", () => this.showReply()),
      this.#tape.hasValues && button("more open-all", opener, () => this.toggleAll()),
    );
  }

  #error(call, matches) {
    const { type, message, frames } = call.error;
    const said = element("pre", "failure", matches.marked(message ? `${type}: ${message}` : type));
    const goToOrigin = () => this.#goTo(call.origin);
    return section("Error", [
      withProperties(said, { dir: "auto" }),
      frames.length && element("pre", "frames", matches.marked(frames.join("\n"))),
      !isOrigin(call) && button("more origin", "Go to the call where it began", goToOrigin),
    ]);
  }
}

function factsOf(call) {
  const [inputs, outputs] = call.types ?? [];
  const took = hasEnded(call) ? `${duration(call.duration)} (self ${duration(call.self)}), ` : "";
  return [
    ["path", call.path || "(root)"],
    ["status", call.status + (call.external ? " (external call)" : "")],
    ["time", `${took}from +${duration(call.start)}`],
    ["depth", call.depth > 4 && `${call.depth}`],
    ["tokens", tokensOf(call)],
    ["types", call.types && `(${inputs})${outputs && ` → ${outputs}`}`],
    ["gradient norm", call.grad],
    ["backward", call.backward && duration(call.backward)],
    ["parameters", call.params?.join(", ")],
  ].filter(([, value]) => value);
}

/** Each value is a text or an element. A long key may break after its dots. */
function table(pairs, matches) {
  const broken = (text) => text.split(/(?<=\.)/).flatMap((part) => [part, element("wbr")]);
  const keyOf = (key) => matches.marked(key).flatMap((one) => (one.nodeType ? one : broken(one)));
  const cells = pairs.flatMap(([key, value]) => [
    element("dt", "", keyOf(key)),
    element("dd", "", typeof value === "string" ? matches.marked(value) : value),
  ]);
  return element("dl", "", cells);
}

function sectionOf([title, pairs], values, matches) {
  const levels = OPEN_LEVELS[title] ?? 3;
  const isFacts = title === "Attributes" || title === "Metadata";
  if (pairs.every(([key, ref]) => key && (isFacts || typeof ref === "string"))) {
    const cell = (ref) => (typeof ref === "string" ? ref : values.draw(ref, { levels }));
    return section(title, table(pairs.map(([key, ref]) => [key, cell(ref)]), matches));
  }
  const drawn = pairs.map(([key, ref]) => values.draw(ref, { key: key || undefined, levels }));
  return section(title, element("div", "value", drawn));
}

function section(title, content) {
  const node = element("section", "", element("h3", "", title), content);
  node.dataset.title = title;
  return node;
}
