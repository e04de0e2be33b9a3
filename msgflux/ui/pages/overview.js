// The chart, the failures and the ranked steps of the requests that pass the filters.

import { counted, duration, el, figure, keyed, moment, sized, written } from "./dom.js";
import { address, changed, here } from "./server.js";

// For each: the whole of a bar, the part of it that stands out, their names, and an amount in words.
const MEASURES = {
  time: { whole: "p95", part: "median", names: ["95th percentile", "median"], words: duration },
  errors: { whole: "requests", part: "errors", names: ["requests", "failed"], words: figure },
  tokens: { whole: "tokens", part: "tokens", names: ["", "tokens"], words: figure },
};

const link = (tag, changes, ...rest) => el(tag, { href: address("", changed({ before: "", ...changes })) }, ...rest);

export function overviewOf({ tapes, isPart, statuses, failures, otherFailures, steps, chart }) {
  const rank = Object.hasOwn(MEASURES, here().get("rank")) ? here().get("rank") : "errors";
  const endings = [["error", "failed"], ["cancelled", "cancelled"], ["waiting", "waiting"]]
    .filter(([status]) => statuses[status])
    .map(([status, word]) => el(`span.${status}`, `${figure(statuses[status])} ${word}`));
  const tabs = ["errors", "time", "tokens"].map((name) =>
    keyed(name, link("a", { rank: name, before: here().get("before") }, { ariaCurrent: name === rank }, name)),
  );
  const most = failures[0]?.[1];
  return [
    el("h2", `${isPart ? "The newest " : ""}${counted(tapes, "request")}`, endings),
    el("p.faint", "A recorder keeps failures, but may keep only a sample of the rest. Then these are not the service's true rates."),
    failures.length > 0 &&
      el(
        "section.failures",
        el("h3", "Failures by kind"),
        failures.map(([kind, count]) => keyed(kind, link("a.ranked", { failure: kind }, ranked(kind, "", figure(count), count / most)))),
        otherFailures > 0 && el("p.faint", `and ${counted(otherFailures, "rarer kind")}`),
      ),
    el(
      `section.measure.by-${rank}`,
      el("h3", "Over time", el("nav.tabs", { ariaLabel: "Measure" }, tabs)),
      chart && chartOf(chart, MEASURES[rank]),
      el("h3", { errors: "Steps in which errors began", time: "Steps by their own time", tokens: "Steps by tokens" }[rank]),
      steps[rank].map(({ path, name, calls, amount, share }) =>
        el("div.ranked.step", { title: counted(calls, "call") }, ranked(path || name, path && !path.endsWith(name) && name, MEASURES[rank].words(amount), share)),
      ),
      !steps[rank].length && el("p.faint", "None."),
    ),
  ];
}

function ranked(name, remark, amount, share) {
  const label = el("span.what", written("span", name), remark && el("span.faint", ` ${remark}`));
  return [label, el("span.amount", amount), sized(el("span.share"), { width: `${share * 100}%` })];
}

// Each bar is a link to its time. One takes the Tab key, and the arrows lead to the others.
function chartOf({ start, width, bars }, { whole, part, names, words }) {
  const top = Math.max(...bars.map((bar) => bar[whole]), 1);
  const time = (index) => (start + index * width) * 1000;
  const columns = bars.map((bar, index) => {
    const figures = [whole, part].map((field, at) => names[at] && `${names[at]} ${words(bar[field])}`);
    const title = `${moment(time(index))}: ${figures.filter(Boolean).join(", ")}`;
    const [since, until] = [index, index + 1].map((at) => new Date(time(at)).toISOString());
    const fills = [whole, part].map((field, at) => bar[field] > 0 && sized(el(at ? "i.part" : "i.whole"), { height: `${(bar[field] / top) * 100}%` }));
    return keyed(since, link("a", { since, until }, { title, ariaLabel: title, tabIndex: index ? -1 : 0 }, fills));
  });
  function onkeydown({ key, target }) {
    ({ ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling })[key]?.focus();
  }
  const legend = names.map((name, at) => name && el("span", el(at ? "i.part" : "i.whole"), name));
  return el(
    "figure.chart",
    el("div.scale", el("span", words(top)), el("span.legend", legend)),
    el("div.columns", { onkeydown }, columns),
    el("div.scale", el("span", moment(time(0))), el("span", moment(time(bars.length)))),
  );
}
