// The tree of calls beside their bars. Only the rows in view exist, so a long tape costs no more
// to draw than a short one.

const ROW = 24; // pixels, as in waterfall.css
const INDENT = 14;
const SPARE_ROWS = 10; // above and below those in view

class Waterfall {
  #calls;
  #whole;
  #hasGradients;
  #folded = new Set();
  #foldedBeforeSearch = null;
  #matches = Matches.none;
  #matching = new Set();
  #kept = null; // during a search, the calls that match and their callers
  #rows = []; // the calls that folding and the search leave
  #drawn = new Map();
  #mostIndents = Infinity;
  #height = 0; // of the list, when it was last measured
  #ticks = element("div", "ticks");
  #canvas = withProperties(element("div", "rows"), { role: "none" });
  list = element("div", "calls", this.#canvas);
  selected = null;
  zoomed = null;

  constructor(calls, whole) {
    this.#calls = calls;
    this.#whole = whole;
    this.#hasGradients = calls.some((call) => call.grad);
    const titles = [
      element("span", "", "Call"),
      this.#hasGradients && element("span", "grad", "Grad norm"),
      element("span", "time", "Time"),
    ];
    const axis = withProperties(element("div", "axis", titles, this.#ticks), { ariaHidden: true });
    this.element = element("div", "waterfall", axis, this.list);
    this.element.classList.toggle("gradients", this.#hasGradients);
    withProperties(this.list, { role: "tree", ariaLabel: "Calls", tabIndex: 0 });
    this.list.addEventListener("scroll", () => this.#drawInView(), { passive: true });
    new ResizeObserver(() => this.#resized()).observe(this.list);
    this.#layOut();
  }

  /** The selected call, or else the nearest caller that has a row. */
  get cursor() {
    let call = this.selected;
    while (call && call.row < 0) call = call.parent;
    return call;
  }

  get rowsInView() {
    return Math.max(Math.floor(this.list.clientHeight / ROW) - 1, 1);
  }

  callAt(node) {
    return this.#calls[node.closest(".row")?.dataset.index];
  }

  /** The call this many rows from the cursor, or the first or the last. */
  callFromCursor(distance) {
    const row = (this.cursor?.row ?? -1) + distance;
    return this.#rows[Math.min(Math.max(row, 0), this.#rows.length - 1)];
  }

  isOpen(call) {
    return call.children.length > 0 && !this.#folded.has(call);
  }

  /** Whether the search leaves this call. */
  keeps(call) {
    return this.#kept?.has(call) ?? true;
  }

  select(call) {
    this.#erase([this.cursor, call]);
    this.selected = call;
    if (call.row < 0) {
      for (let above = call.parent; above; above = above.parent) this.#folded.delete(above);
      this.#layOut();
    }
    this.#showCursor();
  }

  fold(calls, folded) {
    for (const call of calls) {
      if (folded && call.children.length) this.#folded.add(call);
      else this.#folded.delete(call);
    }
    this.#layOut();
    this.#showCursor();
  }

  /** Keeps the calls that match, and their callers. Without a search, the folding is as before. */
  filter(matches) {
    const searching = matches !== Matches.none;
    const before = this.#foldedBeforeSearch ?? this.#folded;
    [this.#folded, this.#foldedBeforeSearch] = searching ? [new Set(), before] : [before, null];
    this.#matches = matches;
    this.#matching = new Set(matches.calls);
    this.#kept = searching ? new Set(matches.calls) : null;
    for (const call of this.#kept ?? []) if (call.parent) this.#kept.add(call.parent);
    this.#layOut();
    this.#showCursor();
  }

  zoom(call) {
    this.zoomed = call;
    this.#erase(this.#drawn.keys());
    this.#drawAxis();
    this.#drawInView();
  }

  #layOut() {
    this.#erase(this.#drawn.keys());
    this.#rows = [];
    for (const call of this.#calls) {
      const reachable = !call.parent || (call.parent.row >= 0 && this.isOpen(call.parent));
      call.row = reachable && this.keeps(call) ? this.#rows.push(call) - 1 : -1;
    }
    this.#canvas.style.height = `${this.#rows.length * ROW}px`;
  }

  #resized() {
    const width = this.element.querySelector(".axis > span").clientWidth;
    if (!width) return;
    const below = this.cursor?.row * ROW - this.list.scrollTop;
    const followsCursor = !this.#height || (below >= 0 && below < this.#height);
    this.#height = this.list.clientHeight;
    this.#mostIndents = Math.max(Math.floor((width * 0.4) / INDENT), 2);
    this.zoom(this.zoomed);
    if (followsCursor) this.#showCursor();
  }

  #showCursor() {
    const { list, cursor } = this;
    if (cursor && list.clientHeight) {
      const top = cursor.row * ROW;
      const far = top < list.scrollTop - 2 * ROW || top > list.scrollTop + list.clientHeight + ROW;
      const near = Math.min(Math.max(list.scrollTop, top + ROW - list.clientHeight), top);
      list.scrollTop = far ? top - list.clientHeight / 2 : near;
    }
    this.#drawInView();
  }

  /** The rows of these calls will be made anew. */
  #erase(calls) {
    for (const call of calls) {
      this.#drawn.get(call)?.remove();
      this.#drawn.delete(call);
    }
  }

  #drawInView() {
    const first = Math.max(Math.floor(this.list.scrollTop / ROW) - SPARE_ROWS, 0);
    const shown = new Set(this.#rows.slice(first, first + this.rowsInView + 2 * SPARE_ROWS));
    const { cursor } = this;
    if (cursor) shown.add(cursor); // a screen reader needs it wherever it is
    this.#erase([...this.#drawn.keys()].filter((call) => !shown.has(call)));
    let next = null;
    for (const call of [...shown].sort((a, b) => b.row - a.row)) {
      if (!this.#drawn.has(call)) {
        this.#drawn.set(call, this.#canvas.insertBefore(this.#rowOf(call, call === cursor), next));
      }
      next = this.#drawn.get(call);
    }
    this.list.ariaActiveDescendantElement = this.#drawn.get(cursor) ?? null;
  }

  #rowOf(call, isCursor) {
    const took = hasEnded(call) ? duration(call.duration) : call.status === "running" && "running";
    const row = element(
      "div",
      `row ${call.status}`,
      this.#labelOf(call),
      this.#hasGradients && element("span", "grad", call.grad),
      element("span", "time", took),
      this.#laneOf(call),
    );
    row.classList.toggle("external", Boolean(call.external));
    row.classList.toggle("replayed", Boolean(call.replayed));
    row.classList.toggle("context", Boolean(this.#kept) && !this.#matching.has(call));
    row.classList.toggle("cursor", isCursor);
    row.dataset.index = call.index;
    row.style.top = `${call.row * ROW}px`;
    return withProperties(row, {
      role: "treeitem",
      ariaLevel: call.depth + 1,
      ariaPosInSet: call.position,
      ariaSetSize: call.siblings.length,
      ariaSelected: call === this.selected,
      ariaExpanded: call.children.length ? this.isOpen(call) : null,
    });
  }

  #labelOf(call) {
    const isFolded = this.#folded.has(call);
    const hints = [...hintsOf(call), ...(isFolded ? [counted(call.children.length, "call")] : [])];
    const sign = { error: "✗ ", cancelled: "⊘ " }[call.status];
    const label = element(
      "span",
      "label",
      call.depth > this.#mostIndents && badge(["depth", `${call.depth}`, "Its depth in the tree."]),
      element("span", "toggle", call.children.length && (isFolded ? "▸" : "▾")),
      element("span", "name", sign, element("bdi", "", this.#matches.marked(call.name))),
      statesOf(call).map(badge),
      element("span", "hint", hints.join(" · ")),
    );
    label.style.paddingLeft = `${Math.min(call.depth, this.#mostIndents) * INDENT}px`;
    return label;
  }

  get #span() {
    const { zoomed } = this;
    return zoomed ? [zoomed.start, Math.max(zoomed.duration, 1000)] : [0, this.#whole];
  }

  #laneOf(call) {
    const [from, length] = this.#span;
    const left = Math.max(((call.start - from) / length) * 100, 0);
    const right = Math.min(((call.start + call.duration - from) / length) * 100, 100);
    if (right < left) return element("div", "lane");
    const bar = element("div", "bar");
    bar.style.left = `min(${left}%, 100% - 2px)`;
    bar.style.width = `${right - left}%`;
    return element("div", "lane", bar);
  }

  // When zoomed, the axis counts from the start of that call.
  #drawAxis() {
    const [, length] = this.#span;
    const width = this.#ticks.clientWidth;
    const least = length / Math.max(width / 70, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
    const [unit, size] = step >= 1e9 ? ["s", 1e9] : step >= 1e6 ? ["ms", 1e6] : ["µs", 1e3];
    const sign = this.zoomed ? "+" : "";
    const ticks = [];
    for (let at = 0; at === 0 || (1 - at / length) * width > 45; at += step) {
      const tick = element("span", "", `${sign}${+(at / size).toFixed(3)} ${unit}`);
      tick.style.left = `${(at / length) * 100}%`;
      ticks.push(tick);
    }
    this.#ticks.replaceChildren(...ticks);
    this.list.style.setProperty("--tick", `${(step / length) * 100}%`);
  }
}
