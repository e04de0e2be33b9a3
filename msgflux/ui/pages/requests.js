// The list of a folder's requests, which follows the folder as tapes come and go.

import { button, byId, counted, duration, el, keyed, moment, redraw, written } from "./dom.js";
import { filterBar, hasFilters } from "./filters.js";
import { brand, message, notify, rowKeys, setBar, setKeys, setPage } from "./frame.js";
import { overviewOf } from "./overview.js";
import { feedbackTags } from "./parts.js";
import { address, changed, get, here, Problem } from "./server.js";

const POLL = 2000; // milliseconds
const MARKS = { ok: "✓", error: "✗", cancelled: "⊘", waiting: "◷", running: "…", empty: "–" };

export async function requestsPage(site) {
  const filters = filterBar(change);
  const [list, aside] = [el("section.list", { ariaLabel: "Requests" }), el("aside.overview", { ariaLabel: "Overview" })];
  const compare = button("Compare", "d", openComparison);
  let picked = JSON.parse(sessionStorage.picked ?? "[]"); // so that two searches may each give one
  let [shown, latest, timer] = ["", 0, null];

  function change(changes, options) {
    return go(address("", changed({ ...changes, before: "" })), options);
  }

  function go(href, { replace } = {}) {
    history[replace ? "replaceState" : "pushState"](null, "", href);
    return load();
  }

  // The overview costs more than the list, so it is asked for only when that has changed.
  async function load() {
    const [turn, query] = [++latest, here()];
    clearTimeout(timer);
    filters.update();
    try {
      const found = await get("requests", query);
      const state = JSON.stringify([`${query}`, found]);
      if (turn !== latest || state === shown) return;
      shown = "the list alone"; // so that going back at once draws it again
      drawList(found);
      const figures = await get("overview", changed({ before: "" }, query));
      if (turn !== latest) return;
      shown = state;
      redraw(aside, figures.tapes > 0 && overviewOf(figures));
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      if (turn !== latest) return;
      if (error.isOutage && shown) return notify(`${error.title}. ${error.message}`, true);
      shown = "";
      redraw(list, message(error.title, el("p", error.message)));
      redraw(aside);
    } finally {
      if (turn === latest) timer = setTimeout(() => document.hidden || load(), POLL);
    }
  }

  function drawList({ rows, older, problems, subfolders }) {
    const restoreScroll = holdScroll(list);
    const wasOpen = list.querySelector("details")?.open;
    const page = (label, before) => keyed(label, el("a", { href: address("", changed({ before })) }, label));
    redraw(
      list,
      problems.length > 0 &&
        el("details.problems", { open: wasOpen }, keyed("problems", el("summary", "Some files cannot be read")), problems.map((text) => el("p", text))),
      rows.length ? el("ol.lines", rows.map(rowOf)) : nothingFound(site, subfolders),
      el("nav.paging", here().has("before") && page("← Newest", ""), older && page("Older →", older)),
    );
    restoreScroll();
    showPicked();
    [...list.querySelectorAll("a.line")].find((line) => line.dataset.key === sessionStorage.opened)?.focus();
    delete sessionStorage.opened;
  }

  function rowOf(row) {
    const box = el("input", { type: "checkbox", value: row.file, ariaLabel: `Compare ${row.label}`, tabIndex: -1, onchange: () => pick(row.file) });
    const facts = [duration(row.duration), row.tokens && counted(row.tokens, "token")].filter(Boolean);
    const line = el(
      `a.line.${row.status}`,
      { href: address("tape", changed({ file: row.file })) },
      el("span.mark", { role: "img", ariaLabel: row.status, title: row.status }, MARKS[row.status]),
      written("span.first", row.request || row.name),
      el("span.side", written("span.id", row.label), row.time > 0 && el("time", moment(row.time))),
      el("span.second", feedbackTags(row), written("span.answer", row.answer || row.status)),
      el("span.side", facts.join(" · ")),
    );
    return el("li", box, keyed(row.file, line));
  }

  function pick(file) {
    picked = picked.includes(file) ? picked.filter((one) => one !== file) : [...picked.slice(-1), file];
    sessionStorage.picked = JSON.stringify(picked);
    showPicked();
  }

  function showPicked() {
    for (const box of list.querySelectorAll("input")) box.checked = picked.includes(box.value);
    compare.firstChild.textContent = picked.length ? `Compare ${picked.length} of 2` : "Compare";
  }

  function openComparison() {
    if (picked.length < 2) return notify("Tick two requests to compare them.");
    delete sessionStorage.picked;
    location.assign(address("compare", changed({ a: picked[0], b: picked[1] })));
  }

  setBar("Requests", ...brand(site), compare);
  setPage("requests", filters.node, el("div.panes", list, aside));
  setKeys(
    ...rowKeys(),
    [["/"], "search", filters.focus],
    [["x"], "tick", () => document.activeElement.closest(".lines li")?.firstChild.click()],
    [["d"], "compare two", openComparison],
  );
  // A link that only changes the filters needs no new page.
  byId("page").onclick = (event) => {
    const link = event.target.closest("a");
    if (link?.pathname !== location.pathname || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(link.href);
    if (link.closest(".paging")) list.scrollTo(0, 0);
  };
  onpopstate = document.onvisibilitychange = load;
  list.append(message("Reading the folder…", el("p", "The first time, each tape is read once.")));
  await load();
}

/** New rows at the top must not move those that someone has scrolled down to. */
function holdScroll(list) {
  const lines = () => [...list.querySelectorAll("a.line")];
  const held = list.scrollTop > 0 && lines().find((line) => line.getBoundingClientRect().top >= list.getBoundingClientRect().top);
  if (!held) return () => {};
  const { top } = held.getBoundingClientRect();
  return () => {
    const again = lines().find((line) => line.dataset.key === held.dataset.key);
    if (again) list.scrollTop += again.getBoundingClientRect().top - top;
  };
}

function nothingFound(site, subfolders) {
  if (hasFilters() || here().has("before")) {
    return message("No request matches", el("p", "A search finds whole words. ", el("a", { href: "./" }, "Clear the filters"), "."));
  }
  const recipe = [
    "import msgflux as mf",
    "from msgflux.observe import FlightRecorder",
    "",
    `mf.register_global_hooks(FlightRecorder(${JSON.stringify(site.path)}, sample=1, values=True))`,
  ];
  return message(
    "No tapes here yet",
    subfolders.length > 0 && el("p", `There are some in ${subfolders.join(", ")}. Give msgflux ui that folder.`),
    el("p", "They appear here as they are recorded. To record every request, with its values:"),
    el("pre", recipe.join("\n")),
  );
}
