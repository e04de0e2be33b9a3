// A saved evaluation: its verdict and its lists of cases, and one case as a comparison.

import { drawComparison } from "./compare.js";
import { button, el, figure, sized, written } from "./dom.js";
import { backLink, brand, message, notify, rowKeys, setBar, setKeys, setPage } from "./frame.js";
import { feedbackTags } from "./parts.js";
import { address, changed, get, here } from "./server.js";

const MARKS = { worse: "▼", better: "▲", stopped: "■", same: "=" };

const score = (value) => value.toLocaleString("en", { maximumSignificantDigits: 6 });

const scores = (one) => (one.stop ? "stopped" : `${score(one.baseline)} → ${score(one.score)}`);

export async function reportPage(site) {
  const report = await get("report", here());
  const lines = [...report.lines];
  const stops = report.counts.stopped > 0 && el("p.warning", lines.shift());
  const tabs = Object.entries(report.counts).map(([outcome, count]) =>
    el("a", { href: address("", changed({ outcome, start: "" })), ariaCurrent: outcome === report.outcome }, `${figure(count)} ${outcome}`),
  );
  const page = (label, start) => el("a", { href: address("", changed({ start })) }, label);
  setBar("Evaluation", ...brand(site));
  setPage(
    "report",
    el(
      `section.verdict.${report.verdict}`,
      stops,
      report.gain && [el("h1", lines.shift()), intervalOf(...report.gain)],
      lines.map((line) => el("p", line)),
      report.notes.map((note) => el("p.warning", note)),
    ),
    el("nav.tabs", { ariaLabel: "Cases" }, tabs),
    report.rows.length ? el("ol.lines", report.rows.map(rowOf)) : message(`No case is ${report.outcome === "same" ? "the same" : report.outcome}`),
    el("nav.paging", here().has("start") && page("← First", ""), report.more && page("More →", report.more)),
  );
  setKeys(...rowKeys());
}

function intervalOf(gain, low, high) {
  const reach = Math.max(Math.abs(low), Math.abs(high)) * 1.15;
  const at = (value) => `${50 + (50 * value) / reach}%`;
  return el(
    "figure.interval",
    { role: "img", ariaLabel: "The 95% interval of the difference, beside zero" },
    sized(el("i.span"), { left: at(low), right: at(-high) }),
    sized(el("i.point"), { left: at(gain) }),
    el("div.scale", el("span", "← worse"), el("span", "no difference"), el("span", "better →")),
  );
}

function rowOf(one) {
  const answers = one.answers && [written("span", one.answers[0]), " → ", written("span", one.answers[1])];
  const line = el(
    `a.line.${one.outcome}`,
    { href: address("case", changed({ number: one.number, outcome: one.outcome })) },
    el("span.mark", { role: "img", ariaLabel: one.outcome }, MARKS[one.outcome]),
    written("span.first", one.request || one.label),
    el("span.side", written("span.id", one.label)),
    el("span.second", feedbackTags(one), el("span.answer", one.stop ?? answers)),
    el("span.side", scores(one)),
  );
  return el("li", line);
}

export async function casePage() {
  const one = await get("case", here());
  const list = address("", changed({ number: "", outcome: one.outcome }));
  const step = (to, none) => () => (to === null ? notify(none) : location.assign(address("case", changed({ number: to }))));
  const [next, previous] = [step(one.next, "This is the last."), step(one.previous, "This is the first.")];
  setBar(
    one.label,
    backLink("Evaluation", list),
    written("h1", one.label),
    el("span.tags", el(`span.tag.${one.outcome}`, one.stop ? "stopped" : `${one.outcome}: ${scores(one)}`), feedbackTags(one)),
    el("span.actions", el("span.faint", `Case ${one.position.join(" of ")}`), button("Previous", "k", previous), button("Next case", "j", next)),
  );
  const request = one.request && written("p.request", one.request);
  const keys = drawComparison(one, ["Baseline", "New"], request, one.stop && el("p.warning", one.stop));
  setKeys(...keys, [["j"], "next case", next], [["k"], "previous case", previous], [["u"], "list", () => location.assign(list)]);
}
