// The search and the filters of the list. The address holds them all.

import { el, keyed, redraw, written } from "./dom.js";
import { address, changed, here } from "./server.js";

const CHOICES = {
  status: { "": "Any status", error: "Failed", ok: "Succeeded", cancelled: "Cancelled", waiting: "Waiting", running: "Running" },
  since: { "": "Any time", "15m": "Last 15 minutes", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", between: "Between…" },
  feedback: { "": "Any feedback", none: "No feedback", any: "Has feedback", good: "Rated good", bad: "Rated bad" },
};

export const hasFilters = () => ["text", "where", "failure", "until", ...Object.keys(CHOICES)].some((name) => here().get(name));

/** `change` is given the names and values to put in the address. */
export function filterBar(change) {
  const input = (name, placeholder, properties) =>
    el("input", { name, placeholder, ariaLabel: placeholder, autocomplete: "off", spellcheck: false, ...properties });
  let typing;
  let drawn; // the query that the chips are of
  const text = input("text", "Search for words", {
    type: "search",
    dir: "auto",
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(() => change({ text: text.value }, { replace: true }), 200);
    },
    async onkeydown(event) {
      if (event.isComposing || !["Enter", "ArrowDown", "Escape"].includes(event.key)) return;
      event.preventDefault();
      clearTimeout(typing);
      if (event.key === "Escape") text.value = "";
      await change({ text: text.value }, { replace: true });
      const first = document.querySelector("a.line");
      if (first) first.focus();
      else if (event.key === "Escape") text.blur();
    },
  });
  const where = input("where", "Metadata: key=value", {
    onkeydown(event) {
      if (event.key !== "Enter" || !where.value.trim()) return;
      const [key, ...value] = where.value.split("=");
      if (!value.length) return where.setCustomValidity("Write key=value."), where.reportValidity();
      const others = here().getAll("where").filter((one) => !one.startsWith(`${key.trim()}=`));
      change({ where: [...others, `${key.trim()}=${value.join("=").trim()}`] });
      where.value = "";
    },
    oninput: () => where.setCustomValidity(""),
  });
  const selects = Object.entries(CHOICES).map(([name, choices]) => {
    const options = Object.entries(choices).map(([value, label]) => el("option", { value }, label));
    return el("select", { name, ariaLabel: name, onchange: (event) => choose(name, event.target.value) }, options);
  });
  const ends = ["since", "until"].map((name) =>
    input(name, name === "since" ? "From" : "Until", {
      type: "datetime-local",
      step: 1,
      onchange: ({ target }) => change({ [name]: target.value && new Date(target.value).toISOString() }),
    }),
  );
  const [range, chips] = [el("span.range", ends[0], "to", ends[1]), el("span.chips")];

  function choose(name, value) {
    if (name !== "since") return change({ [name]: value });
    const dayAgo = new Date(Date.now() - 864e5).toISOString();
    change({ since: value === "between" ? dayAgo : value, until: "" });
  }

  function chip(label, changes) {
    const href = address("", changed({ ...changes, before: "" }));
    return keyed(label, el("a.tag.removable", { href, ariaLabel: `Remove the filter ${label}` }, written("span", label)));
  }

  function update() {
    const query = here();
    const isRange = query.has("until") || !Object.hasOwn(CHOICES.since, query.get("since") ?? "");
    if (document.activeElement !== text) text.value = query.get("text") ?? "";
    for (const select of selects) select.value = select.name === "since" && isRange ? "between" : (query.get(select.name) ?? "");
    range.hidden = !isRange;
    for (const end of ends) if (document.activeElement !== end) end.value = local(query.get(end.name));
    // Each poll comes here, and a click is lost if its link is replaced while the button is down.
    if (drawn === `${query}`) return;
    drawn = `${query}`;
    const conditions = query.getAll("where");
    redraw(
      chips,
      conditions.map((one) => chip(one, { where: conditions.filter((other) => other !== one) })),
      query.has("failure") && chip(query.get("failure"), { failure: "" }),
      hasFilters() && keyed("clear", el("a", { href: "./" }, "Clear all")),
    );
  }

  const node = el("div.filters", { role: "search" }, text, selects, where, range, chips);
  return { node, update, focus: () => (text.focus(), text.select()) };
}

/** As an input for local times takes it. */
function local(iso) {
  const date = new Date(iso ?? NaN);
  return isNaN(date) ? "" : new Date(date - date.getTimezoneOffset() * 6e4).toISOString().slice(0, 19);
}
