// The lines above and below the calls: how the run went, and the keys.

const KEY_HINTS = [
  ["↑↓", "move"],
  ["←→", "fold"],
  ["/", "search"],
  ["n", "next match"],
  ["m", "next mark"],
  ["e", "next error"],
  ["v", "values"],
  ["o", "open all"],
  ["r", "reply"],
  ["w", "widen"],
  ["z", "zoom"],
  ["Esc", "reset"],
];

/** Errors count as recovered only if the run went on to succeed. */
function outcomeOf(status, origins) {
  const errors = origins.length && counted(origins.length, "error");
  if (status === "ok") return errors && `${errors}, recovered`;
  if (status === "error") return origins.length > 1 ? `failed, with ${errors}` : "failed";
  return status !== "empty" && (errors ? `${status} after ${errors}` : status);
}

/** Ids come first, so that a narrow screen shows the request's. */
function chipsOf(metadata) {
  const rank = ([key]) => (/request.?id/i.test(key) ? 0 : /(^|[._-])id$/i.test(key) ? 1 : 2);
  return metadata
    .toSorted((a, b) => rank(a) - rank(b))
    .map(([key, value]) => element("span", "chip", `${key}=`, element("bdi", "", value)));
}

function summaryOf(tape, calls, whole, isCut) {
  const roots = calls[0]?.siblings ?? [];
  const outcome = outcomeOf(tape.status, calls.filter(isOrigin));
  const lacks = [tape.omitted && counted(tape.omitted, "more call"), isCut && "the longest values"];
  const rest = lacks.filter(Boolean).join(" and ");
  const warnings = [
    tape.dropped && `${counted(tape.dropped, "call")} dropped`,
    rest && `For ${rest}, save the tape and use msgflux view`,
  ];
  const name = element("bdi", "", calls[0]?.name ?? "Empty tape");
  const [first, ...chips] = chipsOf(tape.metadata);
  return element(
    "div",
    "summary",
    element("h1", "", name, roots.length > 1 && ` and ${figure(roots.length - 1)} more`),
    outcome && element("span", `outcome ${tape.status}`, outcome),
    first,
    element("span", "", `${counted(calls.length, "call")} in ${duration(whole)}`),
    warnings.map((warning) => warning && element("span", "warning", warning)),
    calls.length > 0 && element("time", "", moment(tape.started, { whole: true })),
    chips,
  );
}

function keyHints() {
  const hint = ([key, action]) => element("span", "", element("kbd", "", key), action);
  const legend = (kind) => element("span", `legend ${kind}`, kind);
  return element("div", "keys", KEY_HINTS.map(hint), ["external", "cancelled"].map(legend));
}
