// Two tapes side by side, opened where they part.

import { button, duration, el, moment, redraw, written } from "./dom.js";
import { backLink, listAddress, setBar, setKeys, setPage } from "./frame.js";
import { mount } from "./parts.js";
import { address, changed, get, here } from "./server.js";

export async function comparePage() {
  const comparison = await get("compare", here());
  const [first, second] = comparison.sides;
  const heading = (side) => [el("a", { href: address("tape", changed({ a: "", b: "", file: side.file })) }, side.label), el("span.faint", moment(side.time))];
  setBar("Compare", backLink("Requests"), written("h1", `${first.label} and ${second.label}`));
  const keys = drawComparison(comparison, comparison.sides.map(heading));
  setKeys(...keys, [["u"], "list", () => location.assign(listAddress())]);
}

/** Fills the page, and returns its keys. */
export function drawComparison({ sides, differences, hasValues, hasMore }, headings, ...above) {
  const banner = el("section.parting", { ariaLive: "polite" });
  const stages = sides.map(() => el("div.stage"));
  const columns = sides.map((side, at) => {
    const answer = written(`span.answer.${side.status}`, side.answer || side.status);
    return el("section.column", el("h2", headings[at], answer, el("span.faint", duration(side.duration))), stages[at]);
  });
  setPage("compare", ...above, banner, el("div.sides", columns));
  const viewers = sides.map((side, at) => mount(stages[at], side, differences[0]?.calls[at] ?? undefined));
  const next = button("Next difference", "d", () => step(1));
  let current = 0;

  function drawBanner() {
    const unvalued = hasValues ? "" : " Values were not compared, since one has none.";
    if (!differences.length) return redraw(banner, el("p", `The tapes agree.${unvalued}`));
    const { place, where, texts } = differences[current];
    const count = `${current + 1} of ${differences.length}${hasMore ? " or more" : ""}`;
    const title = el("p", current ? "They also differ at " : "They first differ at ", el("b", place), ", in ", el("code", where), `.${unvalued}`);
    const hadFocus = document.activeElement === next;
    redraw(banner, el("div.heading", title, el("span.faint", count), differences.length > 1 && next), el("div.texts", marked(texts)));
    if (hadFocus) next.focus();
  }

  function step(by) {
    if (!differences.length) return;
    current = (current + by + differences.length) % differences.length;
    differences[current].calls.forEach((call, at) => call && viewers[at].select(call));
    drawBanner();
  }

  drawBanner();
  viewers[1].focus();
  return [
    [["d"], "next difference", () => step(1)],
    [["D"], "previous", () => step(-1)],
    [["x"], "other side", () => viewers[+stages[0].contains(document.activeElement)].focus()],
  ];
}

/** Two texts, each with the words marked that lie between their common start and end. */
function marked(texts) {
  const [a, b] = texts.map((text) => text.match(/[\p{L}\p{N}\p{M}]+|[^]/gu) ?? []);
  const shorter = Math.min(a.length, b.length);
  let [start, end] = [0, 0];
  while (start < shorter && a[start] === b[start]) start++;
  while (end < shorter - start && a.at(-1 - end) === b.at(-1 - end)) end++;
  return [a, b].map((words) => {
    const [before, own, after] = [[0, start], [start, words.length - end], [words.length - end]].map((ends) => words.slice(...ends).join(""));
    return el("code", before, own && el("mark", own), after);
  });
}
