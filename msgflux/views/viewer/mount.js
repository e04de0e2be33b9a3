// Puts the parts together, and acts on the reader's keys and clicks.

const TYPING_PAUSE = 150; // milliseconds before a search is sent away

class Viewer {
  #root;
  #calls;
  #origins;
  #nodes;
  #waterfall;
  #details;
  #matches = Matches.none;
  #searches = 0; // how many have begun, so that a late answer is known
  #found = withProperties(element("span", "found"), { role: "status" });
  #zoomButton = this.#tool("zoom", "Zoom", () => this.#zoom(!this.#waterfall.zoomed));
  #search = withProperties(element("input", "search"), {
    type: "search",
    ariaLabel: "Search this tape",
    placeholder: "Search calls, errors, values",
    autocomplete: "off",
    spellcheck: false,
    dir: "auto",
  });

  constructor(root, tape, { ask, open }) {
    const calls = inTreeOrder(tape.calls);
    const whole = calls.reduce((end, call) => Math.max(end, call.start + call.duration), 1);
    this.#calls = calls;
    this.#origins = calls.filter(isOrigin);
    this.#nodes = new Nodes(tape, ask);
    this.#waterfall = new Waterfall(calls, whole);
    this.#details = new Details(tape, this.#nodes, (id) => this.select(id));
    const summary = summaryOf(tape, calls, whole, !this.#nodes.isWhole && !ask);
    this.#root = element(
      "div",
      "msgflux-viewer",
      element("div", "top", summary, this.#tools()),
      element("div", "panes", this.#waterfall.element, this.#details.element),
      keyHints(),
    );
    this.#root.tabIndex = -1; // so that a click anywhere in it brings the keys here
    root.replaceChildren(this.#root);
    this.#listen();
    this.#select(this.#withId(open) ?? this.#withId(tape.opening) ?? calls[0]);
  }

  select(id) {
    this.#select(this.#withId(id));
  }

  focus() {
    this.#waterfall.list.focus({ preventScroll: true });
  }

  #withId(id) {
    return this.#calls.find((call) => call.id === String(id));
  }

  #select(call) {
    if (!call) return;
    if (!this.#waterfall.keeps(call)) this.#endSearch();
    const isNew = call !== this.#waterfall.selected;
    this.#waterfall.select(call);
    if (isNew) this.#details.show(call, this.#matches);
  }

  #step(among, backwards) {
    const { index } = this.#waterfall.selected;
    if (backwards) this.#select(among.findLast((call) => call.index < index) ?? among.at(-1));
    else this.#select(among.find((call) => call.index > index) ?? among[0]);
  }

  #move(distance) {
    this.#select(this.#waterfall.callFromCursor(distance));
  }

  #toggle(call) {
    if (!call) return;
    this.#select(call);
    this.#waterfall.fold([call], this.#waterfall.isOpen(call));
  }

  #zoom(closer) {
    this.#waterfall.zoom(closer ? this.#waterfall.selected : null);
    this.#zoomButton.textContent = this.#waterfall.zoomed ? "Zoom out" : "Zoom";
  }

  async #find() {
    const number = ++this.#searches;
    const isLatest = () => number === this.#searches;
    if (this.#nodes.canAsk && this.#search.value) {
      this.#found.textContent = "Searching…";
      await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE));
      if (!isLatest()) return;
    }
    try {
      const matches = await Matches.of(this.#search.value, this.#calls, this.#nodes);
      if (isLatest()) this.#showMatches(matches);
    } catch (error) {
      if (isLatest()) this.#found.replaceChildren(element("span", "failure", error.message));
    }
  }

  #showMatches(matches) {
    const { selected } = this.#waterfall;
    const count = counted(matches.calls.length, "match", "matches");
    this.#found.textContent = matches === Matches.none ? "" : count;
    if (matches === this.#matches) return;
    this.#matches = matches;
    this.#waterfall.filter(matches);
    if (matches.calls.length && !matches.calls.includes(selected)) this.#select(matches.calls[0]);
    else if (selected) this.#details.show(selected, matches);
  }

  #endSearch() {
    this.#searches++;
    this.#search.value = "";
    this.#showMatches(Matches.none);
  }

  #reset() {
    this.#endSearch();
    this.#zoom(false);
    this.#root.classList.remove("wide");
    this.focus();
  }

  #tools() {
    const waterfall = this.#waterfall;
    const inner = this.#calls.filter((call) => call.parent || call.siblings.length > 1);
    const nextError = this.#tool("next-error", "Next error", () => this.#step(this.#origins));
    return element(
      "div",
      "tools",
      this.#search,
      this.#found,
      withProperties(nextError, { disabled: !this.#origins.length }),
      this.#tool("fold", "Fold", () => waterfall.fold(inner, true)),
      this.#tool("unfold", "Unfold", () => waterfall.fold(this.#calls, false)),
      this.#zoomButton,
      this.#tool("widen", "Widen", () => this.#root.classList.toggle("wide")),
      this.#tool("theme", "Theme", switchTheme),
    );
  }

  #tool(className, label, action) {
    return button(className, label, (event) => {
      action();
      if (event.detail) this.focus(); // after a mouse click, the arrows should still move
    });
  }

  #keysAt(target) {
    const [waterfall, details] = [this.#waterfall, this.#details];
    const { selected, cursor } = waterfall;
    const Escape = () => this.#reset();
    const toCalls = () => this.focus();
    if (target === this.#search) return { Escape, Enter: toCalls, ArrowDown: toCalls };
    const inDetails = details.element.contains(target);
    const everywhere = {
      "/": () => (this.#search.focus(), this.#search.select()),
      n: () => this.#step(this.#matches.calls),
      N: () => this.#step(this.#matches.calls, true),
      m: () => details.stepMark(1),
      M: () => details.stepMark(-1),
      e: () => this.#step(this.#origins),
      E: () => this.#step(this.#origins, true),
      v: inDetails ? toCalls : () => details.element.focus({ preventScroll: true }),
      o: () => details.toggleAll(),
      r: () => details.showReply(),
      w: () => this.#root.classList.toggle("wide"),
      z: () => this.#zoom(waterfall.zoomed !== selected),
      Escape,
    };
    if (!cursor || (target !== waterfall.list && target !== this.#root)) return everywhere;
    const isOpen = waterfall.isOpen(cursor);
    const unfold = () => (cursor === selected ? this.#toggle(cursor) : this.#select(selected));
    return {
      ...everywhere,
      ArrowDown: () => this.#move(1),
      ArrowUp: () => this.#move(-1),
      PageDown: () => this.#move(waterfall.rowsInView),
      PageUp: () => this.#move(-waterfall.rowsInView),
      Home: () => this.#move(-Infinity),
      End: () => this.#move(Infinity),
      ArrowLeft: () => (isOpen ? this.#toggle(cursor) : this.#select(cursor.parent)),
      ArrowRight: () => (isOpen ? this.#move(1) : unfold()),
      Enter: () => this.#toggle(cursor),
      " ": () => this.#toggle(cursor),
    };
  }

  #listen() {
    this.#root.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
      const keys = this.#waterfall.selected ? this.#keysAt(event.target) : {};
      if (!Object.hasOwn(keys, event.key)) return;
      event.preventDefault();
      keys[event.key]();
    });
    this.#waterfall.list.addEventListener("click", ({ target, detail }) => {
      const call = this.#waterfall.callAt(target);
      if (target.matches(".toggle")) return this.#toggle(call);
      this.#select(call);
      if (call && detail === 2) this.#zoom(this.#waterfall.zoomed !== call);
    });
    this.#search.addEventListener("input", () => this.#find());
  }
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = style.colorScheme ? "" : isDark ? "light" : "dark";
}

/**
 * Fills an element with the viewer, for the data of `Viewer.data()` in Python.
 *
 * `ask(question)` gives a promise of `Viewer.answer(question)`. `open` is the id of the entry to
 * open at.
 */
globalThis.mountViewer = (root, tape, options = {}) => {
  const viewer = new Viewer(root, tape, options);
  return { select: (id) => viewer.select(id), focus: () => viewer.focus() };
};

// So that a page around the viewer writes figures and times as it does.
mountViewer.formats = { counted, duration, figure, moment };
