"use strict";
function mountViewer(root, tape, { open, onSelect } = {}) {
root.classList.add("viewer");
root.innerHTML = `<header>
  <div data-part="summary"></div>
  <div data-part="tools">
    <input data-part="search" type="search" aria-label="Search" placeholder="Search calls, errors, values" autocomplete="off" spellcheck="false">
    <span data-part="found" role="status"></span>
    <button data-part="next-error">Next error</button>
    <button data-part="fold">Fold</button>
    <button data-part="unfold">Unfold</button>
    <button data-part="zoom">Zoom</button>
    <button data-part="theme" title="Switch between light and dark">Theme</button>
  </div>
</header>
<main>
  <section data-part="waterfall">
    <div data-part="axis" aria-hidden="true"><span>Call</span><span class="time">Time</span><div data-part="ticks"></div></div>
    <div data-part="calls" role="tree" aria-label="Calls" tabindex="0"><div data-part="rows" role="none"></div></div>
  </section>
  <aside data-part="details" aria-label="The selected call" tabindex="0"></aside>
</main>
<footer>
  <span><kbd>↑</kbd><kbd>↓</kbd> move</span><span><kbd>←</kbd><kbd>→</kbd> fold</span>
  <span><kbd>/</kbd> search</span><span><kbd>n</kbd> next match</span>
  <span><kbd>e</kbd> next error</span><span><kbd>z</kbd> zoom</span><span><kbd>Esc</kbd> reset</span>
  <span class="key external">external</span><span class="key cancelled">cancelled</span>
</footer>
`;
// Text from the tape enters the page only as text nodes, never as markup.

const ROW = 24; // pixels, as in viewer.css
const byId = (id) => root.querySelector(`[data-part="${id}"]`);
const list = byId("calls");
const search = byId("search");

const calls = inTreeOrder(tape.calls);
const whole = calls.reduce((end, call) => Math.max(end, call.start + call.duration), 1);
// Where an error began, rather than each call that it then passed through.
const origins = calls.filter((call) => call.status === "error" && !passedOn(call));

let rows = []; // the calls that folding and the search leave
let matches = null;
let selected = null;
let zoomed = null;

function inTreeOrder(started) {
  const roots = [];
  for (const call of started) {
    call.parent = started[call.parent];
    call.children = [];
    call.depth = call.parent ? call.parent.depth + 1 : 0;
    call.siblings = call.parent ? call.parent.children : roots;
    call.position = call.siblings.push(call);
  }
  const ordered = [];
  for (const stack = roots.toReversed(); stack.length; ) {
    const call = stack.pop();
    call.index = ordered.push(call) - 1;
    for (const child of call.children.toReversed()) stack.push(child);
  }
  return ordered;
}

function passedOn(call) {
  return call.children.findLast((child) => child.error && child.error.type === call.error?.type);
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function time(ns) {
  if (ns < 999500) return `${Math.round(ns / 1e3)} µs`;
  return ns < 999950000 ? `${(ns / 1e6).toFixed(1)} ms` : `${(ns / 1e9).toFixed(2)} s`;
}

function counted(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

// The waterfall

function layOut() {
  rows = [];
  for (const call of calls) {
    const reachable = !call.parent || (call.parent.row >= 0 && !call.parent.folded);
    call.row = reachable && (!matches || call.kept) ? rows.push(call) - 1 : -1;
  }
  byId("rows").style.height = `${rows.length * ROW}px`;
}

function span() {
  return zoomed ? [zoomed.start, Math.max(zoomed.duration, 1000)] : [0, whole];
}

// Only the rows in view exist, so a long tape costs no more to draw than a short one.
function drawRows() {
  const first = Math.max(Math.floor(list.scrollTop / ROW) - 10, 0);
  const shown = rows.slice(first, first + Math.ceil(list.clientHeight / ROW) + 20);
  if (selected?.row >= 0) {
    if (!shown.includes(selected)) shown.push(selected); // a screen reader still needs it
    list.setAttribute("aria-activedescendant", `call-${selected.index}`);
  } else {
    list.removeAttribute("aria-activedescendant");
  }
  byId("rows").replaceChildren(...shown.map(rowOf));
}

function rowOf(call) {
  const mark = { error: "✗ ", cancelled: "⊘ " }[call.status] ?? "";
  const label = element(
    "span",
    "label",
    element("span", "toggle", call.children.length && (call.folded ? "▸" : "▾")),
    element("span", "name", mark + call.name),
    element("span", "hint", hintOf(call)),
  );
  label.style.paddingLeft = `min(${call.depth * 14}px, ${call.depth * 4}%, 60%)`;
  const took = call.status === "running" ? "running" : time(call.duration);
  const row = element("div", `row ${call.status}`, label, element("span", "time", took), laneOf(call));
  row.classList.toggle("external", call.role === "external");
  row.classList.toggle("context", Boolean(matches) && !call.matched);
  row.id = `call-${call.index}`;
  row.style.top = `${call.row * ROW}px`;
  row.role = "treeitem";
  row.ariaLevel = call.depth + 1;
  row.ariaPosInSet = call.position;
  row.ariaSetSize = call.siblings.length;
  row.ariaSelected = call === selected;
  if (call.children.length) row.ariaExpanded = !call.folded;
  return row;
}

function hintOf(call) {
  const above = call.parent?.path ?? "";
  let step = call.path === above ? "" : call.path;
  if (above && step.startsWith(`${above}.`)) step = step.slice(above.length + 1);
  const position = (call.attributes ?? [])
    .filter(([key]) => key === "flow.item" || key === "flow.attempt")
    .map(([key, value]) => `${key.slice("flow.".length)} ${value}`);
  const inside = call.folded && counted(call.children.length, "call");
  const telling = step !== call.name && step !== "step" && step;
  return [telling, ...position, inside].filter(Boolean).join(" · ");
}

function laneOf(call) {
  const [from, length] = span();
  const left = Math.max(((call.start - from) / length) * 100, 0);
  const right = Math.min(((call.start + call.duration - from) / length) * 100, 100);
  if (right < left) return element("div", "lane");
  const bar = element("div", "bar");
  bar.style.left = `min(${left}%, 100% - 2px)`;
  bar.style.width = `${right - left}%`;
  const text = call.error?.type ?? (call.grad && `grad ${call.grad}`);
  if (!text || right - left > 60) return element("div", "lane", bar);
  const remark = element("span", "remark", text);
  if (left > 100 - right) remark.style.right = `${100 - left}%`;
  else remark.style.left = `${right}%`;
  return element("div", "lane", bar, remark);
}

// When zoomed, the axis counts from the start of that call.
function drawAxis() {
  const [, length] = span();
  const width = byId("ticks").clientWidth;
  const least = length / Math.max(width / 70, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
  const [unit, size] = step >= 1e9 ? ["s", 1e9] : step >= 1e6 ? ["ms", 1e6] : ["µs", 1e3];
  const ticks = [];
  for (let at = 0; at === 0 || (1 - at / length) * width > 45; at += step) {
    const tick = element("span", "", `${zoomed ? "+" : ""}${+(at / size).toFixed(3)} ${unit}`);
    tick.style.left = `${(at / length) * 100}%`;
    ticks.push(tick);
  }
  byId("ticks").replaceChildren(...ticks);
  list.style.setProperty("--tick", `${(step / length) * 100}%`);
}

// The details

function table(pairs = []) {
  const cells = pairs.filter(([, value]) => value !== undefined).flatMap(([key, value]) => [
    element("dt", "", ...key.split(/(?<=\.)/).flatMap((part) => [part, element("wbr")])),
    element("dd", "", value),
  ]);
  return cells.length ? element("dl", "", ...cells) : null;
}

function section(title, ...parts) {
  return parts.some(Boolean) ? element("section", "", element("h3", "", title), ...parts) : "";
}

function drawDetails() {
  const call = selected;
  if (!call) return byId("details").replaceChildren(element("p", "", "This tape has no calls."));
  const { error } = call;
  const values = (call.values ?? []).map(([name, text]) =>
    element("div", "", element("p", "", name), element("pre", "", text)),
  );
  byId("details").replaceChildren(
    element("h2", "", call.name),
    table([
      ["path", call.path || "(root)"],
      ["status", call.status + (call.role === "external" ? " (external call)" : "")],
      ["start", `+${time(call.start)}`],
      ["time", `${time(call.duration)} (self ${time(call.self)})`],
      ["gradient norm", call.grad],
      ["backward", call.backward && time(call.backward)],
      ["parameters", call.params?.join(", ")],
    ]),
    section(
      "Error",
      error && element("pre", "failure", error.type, error.message && `: ${error.message}`),
      error?.frames.length && element("pre", "", error.frames.join("\n")),
    ),
    section("Inputs", table(call.inputs)),
    section("Outputs", table(call.outputs)),
    section("Values", ...values, !tape.hasValues && element("p", "", "Record with values=True to see them.")),
    section("Attributes", table(call.attributes)),
    section("Events", table(call.events)),
  );
  byId("details").scrollTop = 0;
}

function drawSummary() {
  const name = calls[0]?.name ?? "Empty tape";
  const roots = calls[0]?.siblings ?? [];
  const failed = roots.some((call) => call.status === "error");
  const notes = [
    origins.length && counted(origins.length, "error") + (failed ? "" : ", recovered"),
    tape.dropped && `${counted(tape.dropped, "call")} dropped`,
    tape.omitted && `${counted(tape.omitted, "more call")}: save the tape and use msgflux view`,
  ];
  document.title = `${name} · tape ${tape.id.slice(0, 8)}`;
  byId("summary").append(
    element("h1", "", name, roots.length > 1 && ` and ${roots.length - 1} more`),
    element("span", "", `${counted(calls.length, "call")} in ${time(whole)}`),
    ...notes.filter(Boolean).map((note) => element("span", "failure", note)),
    element("span", "", tape.started),
    ...tape.metadata.map(([key, value]) => element("span", "chip", `${key}=${value}`)),
  );
  byId("next-error").disabled = !origins.length;
}

// What the reader can do

function select(call) {
  if (call) {
    selected = call;
    if (call.row < 0) reveal(call);
    const top = call.row * ROW;
    const far = top < list.scrollTop - 2 * ROW || top > list.scrollTop + list.clientHeight + ROW;
    const near = Math.min(Math.max(list.scrollTop, top + ROW - list.clientHeight), top);
    list.scrollTop = far ? top - list.clientHeight / 2 : near;
  }
  drawRows();
  drawDetails();
  if (call) onSelect?.(call.id);
}

function reveal(call) {
  if (matches && !call.kept) filter((search.value = ""));
  for (let above = call.parent; above; above = above.parent) above.folded = false;
  layOut();
}

function fold(some, folded) {
  for (const call of some) call.folded = folded && call.children.length > 0;
  layOut();
  let call = selected;
  while (call && call.row < 0) call = call.parent;
  select(call);
}

function searchable(call) {
  const { name, path, status, error, inputs, outputs, values, attributes, events } = call;
  const pairs = [inputs, outputs, values, attributes, events].flatMap((some) => some ?? []);
  const parts = [name, path, status, error && Object.values(error), pairs.map((pair) => pair.join("="))];
  return parts.flat(2).join("\n").toLowerCase();
}

// Keeps the calls that hold every word, and their callers.
function filter(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  for (const call of calls) {
    call.kept = call.matched =
      words.length > 0 && words.every((word) => (call.text ??= searchable(call)).includes(word));
  }
  for (const call of calls.toReversed()) {
    if (call.kept && call.parent) Object.assign(call.parent, { kept: true, folded: false });
  }
  matches = words.length ? calls.filter((call) => call.matched) : null;
  byId("found").textContent = matches ? counted(matches.length, "match", "matches") : "";
  layOut();
}

function step(among, backwards) {
  if (!among?.length) return;
  if (backwards) select(among.findLast((call) => call.index < selected.index) ?? among.at(-1));
  else select(among.find((call) => call.index > selected.index) ?? among[0]);
}

function move(distance) {
  select(rows[Math.min(Math.max(selected.row + distance, 0), rows.length - 1)]);
}

function zoom(call) {
  zoomed = call;
  byId("zoom").textContent = call ? "Zoom out" : "Zoom";
  drawAxis();
  drawRows();
}

function reset() {
  filter((search.value = ""));
  zoom(null);
  select(selected);
  list.focus();
}

const isOpen = (call) => call.children.length > 0 && !call.folded;
const pageRows = () => Math.max(Math.floor(list.clientHeight / ROW) - 1, 1);
const treeKeys = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  PageDown: () => move(pageRows()),
  PageUp: () => move(-pageRows()),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
  ArrowLeft: () => (isOpen(selected) ? fold([selected], true) : select(selected.parent)),
  ArrowRight: () => (isOpen(selected) ? move(1) : fold([selected], false)),
  Enter: () => fold([selected], !selected.folded),
  " ": () => fold([selected], !selected.folded),
};
const pageKeys = {
  "/": () => (search.focus(), search.select()),
  n: () => step(matches),
  N: () => step(matches, true),
  e: () => step(origins),
  E: () => step(origins, true),
  z: () => zoom(zoomed === selected ? null : selected),
  Escape: reset,
};
const searchKeys = {
  Enter: () => list.focus(),
  ArrowDown: () => list.focus(),
  Escape: reset,
};

root.addEventListener("keydown", (event) => {
  if (!selected || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const inTree = event.target === list || event.target === document.body;
  const keys = event.target === search ? searchKeys : { ...pageKeys, ...(inTree && treeKeys) };
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});
list.addEventListener("click", (event) => {
  const row = event.target.closest(".row");
  if (!row) return;
  selected = calls[row.id.slice("call-".length)];
  if (event.target.matches(".toggle")) fold([selected], !selected.folded);
  else select(selected);
  if (event.detail === 2 && !event.target.matches(".toggle")) pageKeys.z();
});
list.addEventListener("scroll", drawRows, { passive: true });
search.addEventListener("input", () => {
  filter(search.value);
  select(matches ? matches[0] : selected);
});
const buttons = {
  "next-error": pageKeys.e,
  fold: () => fold(calls.filter((call) => call.parent || call.siblings.length > 1), true),
  unfold: () => fold(calls, false),
  zoom: () => zoom(zoomed ? null : selected),
  theme() {
    const { style } = document.documentElement;
    const dark = matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = style.colorScheme ? "" : dark ? "light" : "dark";
  },
};
for (const [id, action] of Object.entries(buttons)) {
  byId(id).addEventListener("click", (event) => {
    action();
    if (event.detail) list.focus(); // after a mouse click, the arrows should still move
  });
}
new ResizeObserver(() => zoom(zoomed)).observe(list);

// A failed run opens at the call whose error ended it.
let opening = calls.find((call) => !call.parent && call.status === "error") ?? calls[0];
while (opening?.error && passedOn(opening)) opening = passedOn(opening);
drawSummary();
layOut();
const withId = (id) => calls.find((call) => call.id === id);
select(withId(open) ?? opening);
return { select: (id) => select(withId(id)), focus: () => list.focus() };
}
