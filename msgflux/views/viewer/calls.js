// The calls of a tape as a tree, and what is worth saying of each.

/** The calls in the order of the tree. They are copies, so that two viewers can share data. */
function inTreeOrder(recorded) {
  const byId = new Map();
  const roots = [];
  for (const fields of recorded) {
    const parent = byId.get(fields.parent);
    const siblings = parent ? parent.children : roots;
    const depth = parent ? parent.depth + 1 : 0;
    const call = { ...fields, parent, siblings, depth, children: [] };
    call.position = siblings.push(call);
    byId.set(call.id, call);
  }
  const ordered = [];
  for (const stack = roots.toReversed(); stack.length; ) {
    const call = stack.pop();
    call.index = ordered.push(call) - 1;
    for (const child of call.children.toReversed()) stack.push(child);
  }
  return ordered;
}

/** Whether an error began here, and did not only pass through. */
const isOrigin = (call) => call.origin === call.id;

const hasEnded = (call) => call.status !== "running" && call.status !== "waiting";

function attribute(call, name) {
  const [, pairs] = call.sections.find(([title]) => title === "Attributes") ?? [];
  const [, value] = pairs?.find(([key]) => key === name) ?? [];
  return typeof value === "string" ? value : undefined;
}

/** The states that must not be missed, each as its class, its word and its meaning. */
function statesOf(call) {
  return [
    call.status === "waiting" && ["waiting", "waiting", "It waits for an answer or a timer."],
    call.inDoubt && ["doubt", "in doubt", "Its effect may or may not have happened."],
    call.replayed && ["replayed", "replayed", "A tape or a stub answered in its place."],
    call.partial && ["partial", "partial", "The recorder left out calls inside it."],
  ].filter(Boolean);
}

function badge([kind, word, meaning]) {
  return withProperties(element("span", `badge ${kind}`, word), { title: meaning });
}

function tokensOf(call) {
  const counts = { input: "in", output: "out" };
  return Object.entries(counts)
    .map(([kind, word]) => [Number(attribute(call, `gen_ai.usage.${kind}_tokens`)), word])
    .filter(([count]) => count)
    .map(([count, word]) => `${figure(count)} ${word}`)
    .join(", ");
}

/** What tells a call from its siblings, and how it went. */
function hintsOf(call) {
  const above = call.parent?.path ?? "";
  let step = call.path === above ? "" : call.path;
  if (above && step.startsWith(`${above}.`)) step = step.slice(above.length + 1);
  const labelled = (word, name) => attribute(call, name) && `${word} ${attribute(call, name)}`;
  return [
    step !== call.name && step !== "step" && step,
    ...["item", "attempt", "turn"].map((word) => labelled(word, `flow.${word}`)),
    labelled("HTTP", "http.response.status_code"),
    isOrigin(call) && call.error.type,
    tokensOf(call),
  ].filter(Boolean);
}
