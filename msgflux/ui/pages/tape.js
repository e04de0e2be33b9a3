// One tape in the viewer, and feedback on it. The next one takes its place without a page load.

import { correctionForm } from "./correction.js";
import { button, el, written } from "./dom.js";
import { backLink, leave, listAddress, notify, setBar, setKeys, setPage, showProblem } from "./frame.js";
import { feedbackTags, mount } from "./parts.js";
import { address, changed, get, here, post, Problem } from "./server.js";

// A label counts only this many milliseconds after a letter or a new tape. Otherwise a key that is
// held down, or the `b` and `g` of a correction typed too early, would rate requests unseen.
const PAUSE = 300;

let tape;
let work = Promise.resolve(); // moves and labels take turns
let busy = 0;
let stirred = 0;
const trail = []; // a label may take a request out of the list, but `k` must still lead back to it

export async function tapePage() {
  addEventListener("keydown", ({ key }) => key.length === 1 && (stirred = performance.now()));
  onpopstate = () => inTurn(show);
  await show();
}

function inTurn(task) {
  busy++;
  work = work
    .then(task)
    .catch((error) => (error instanceof Problem ? notify(`${error.title}. ${error.message}`, true) : reportError(error)))
    .finally(() => busy--);
}

async function show() {
  draw((tape = await get("tape", here())));
  sessionStorage.opened = tape.file;
  stirred = performance.now();
}

async function go(file) {
  history.pushState(null, "", address("tape", changed({ file })));
  await show().catch(showProblem);
}

async function older() {
  if (!tape.older) return notify("This is the oldest.");
  trail.push(tape.file);
  await go(tape.older);
}

async function newer() {
  const file = trail.pop() ?? tape.newer;
  await (file ? go(file) : notify("This is the newest."));
}

async function label(values, word) {
  await post("feedback", { id: tape.id, ...values });
  const said = `${tape.label} ${word}.`;
  if (!values.rating) return show().then(() => notify(said));
  if (!tape.older) return leave(listAddress(), `${said} That was the last.`);
  notify(`${said} Press k to go back to it.`);
  await older();
}

function labelling(values, word) {
  return (event) => {
    const isHasty = event instanceof KeyboardEvent && performance.now() - stirred < PAUSE;
    if (busy || isHasty) notify("That came too quickly to count as a label.");
    else inTurn(() => label(values, word));
  };
}

function draw({ output, feedback, refusal }) {
  const wasGood = new Map(feedback).get("expected") === output.text;
  const correction = correctionForm(
    tape,
    (expected, isJson) => busy || inTurn(() => label({ rating: -1, expected, isJson }, "is corrected")),
    () => viewer.focus(),
  );
  const labels = [
    ["Good", "g", labelling({ rating: 1, expected: output.text, isJson: output.isJson }, "is rated good"), ".good"],
    ["Bad", "b", labelling({ rating: -1, ...(wasGood && { expected: null }) }, "is rated bad"), ".bad"],
    ["Fix answer", "c", () => busy || correction.open()],
    feedback.length > 0 && ["Clear", "x", labelling({ rating: null, expected: null }, "has no label now")],
  ].filter((one) => one && !refusal);
  const moves = [["Newer", "k", () => inTurn(newer)], ["Older", "j", () => inTurn(older)]];
  const [stage, replay] = [el("div.stage"), replayLine()];
  const buttons = (actions) => el("span.actions", actions.map((action) => button(...action)));
  setBar(tape.label, backLink("Requests"), written("h1", tape.label), el("span.tags", feedbackTags(tape)), buttons(labels), buttons(moves));
  setPage("tape", correction.node, ...warnings(), stage, replay.node);
  setKeys(
    ...[...labels, ...moves].map(([, key, action]) => [[key], "", action]),
    [["y"], "", replay.copy],
    [["u"], "", () => location.assign(listAddress())],
  );
  const viewer = mount(stage, tape);
  viewer.focus();
}

function warnings() {
  const wakes = tape.wakes && el("a", { href: address("", new URLSearchParams({ where: tape.wakes })) }, "List each time that it ran.");
  return [
    tape.damage && el("p.warning", tape.damage),
    tape.refusal && el("p.warning", tape.refusal),
    tape.status === "waiting" && el("p.warning", "This durable run was waiting, and gets another tape when it goes on. ", wakes),
  ];
}

function replayLine() {
  const command = el("code.command", tape.replay ?? "Only a request that has ended, recorded with values=True, can be replayed.");

  async function copy() {
    if (!tape.replay) return notify(command.textContent);
    getSelection().selectAllChildren(command);
    const copied = await navigator.clipboard.writeText(tape.replay).then(() => true, () => false);
    notify(copied ? "Copied. Put your pipeline's name at its end." : "The command is selected. Copy it with the keyboard.");
  }

  return { node: el("div.replay", command, tape.replay && button("Copy", "y", copy)), copy };
}
