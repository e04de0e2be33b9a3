// One tape in the viewer, and feedback on it.

import { button, el, written } from "./dom.js";
import { backLink, leave, listAddress, notify, setBar, setKeys, setPage } from "./frame.js";
import { feedbackTags } from "./requests.js";
import { address, changed, get, here, post } from "./server.js";

/** The viewer gets large values from the server, as they are wanted. */
export function mount(element, tape, open) {
  return mountViewer(element, tape.viewer, { open, ask: (question) => get("ask", { ...question, file: tape.file }) });
}

export async function tapePage() {
  const tape = await get("tape", here());
  const addressOf = (file) => address("tape", changed({ file }));
  const step = (file, none) => () => (file ? location.assign(addressOf(file)) : notify(none));
  const [older, newer] = [step(tape.older, "This is the oldest."), step(tape.newer, "This is the newest.")];
  let isSaving = false;

  async function save(values, word) {
    if (isSaving) return;
    isSaving = true;
    try {
      await post("feedback", { id: tape.id, ...values });
      const said = `${tape.label} is ${word}.`;
      if (tape.older) leave(addressOf(tape.older), said);
      else leave(listAddress(), `${said} That was the last.`);
    } catch (problem) {
      notify(`The feedback was not stored. ${problem.message}`, true);
      isSaving = false;
    }
  }
  onpageshow = (event) => event.persisted && location.reload(); // its feedback may have changed

  // A key that is held down must not rate the requests that follow.
  const rate = (rating, word) => (event) => event.repeat || save({ rating }, word);
  const [good, bad] = [rate(1, "rated good"), rate(-1, "rated bad")];
  const correction = correctionForm(tape, (expected) => save({ rating: -1, expected }, "corrected"), () => viewer.focus());
  const command = el("code.command", tape.replay ?? "Record with values=True to replay a request.");

  async function copy() {
    if (!tape.replay) return notify(command.textContent);
    getSelection().selectAllChildren(command);
    const copied = await navigator.clipboard.writeText(tape.replay).then(() => true, () => false);
    notify(copied ? "Copied. Put your pipeline's name at its end." : "The command is selected. Copy it with the keyboard.");
  }

  setBar(
    tape.label,
    backLink("Requests"),
    written("h1", tape.label),
    el("span.tags", feedbackTags(tape)),
    el("span.actions", button("Good", "g", good, ".good"), button("Bad", "b", bad, ".bad"), button("Correct", "c", correction.open)),
    el("span.actions", Object.assign(button("Newer", "k", newer), { disabled: !tape.newer }), Object.assign(button("Older", "j", older), { disabled: !tape.older })),
  );
  const stage = el("div.stage");
  const replay = el("div.replay", command, tape.replay && button("Copy", "y", copy));
  setPage("tape", correction.node, tape.tear && el("p.warning", tape.tear), stage, replay);
  setKeys(
    [["g"], "", good],
    [["b"], "", bad],
    [["c"], "", correction.open],
    [["j"], "", older],
    [["k"], "", newer],
    [["y"], "", copy],
    [["u"], "", () => location.assign(listAddress())],
  );
  const viewer = mount(stage, tape);
  viewer.focus();
}

// An answer that is no text is edited as JSON. What is not JSON then stays text, such as a category.
function correctionForm({ output, feedback }, save, onClose) {
  const earlier = feedback.find(([name]) => name === "expected")?.[1];
  const field = el("textarea", { id: "expected", dir: "auto", rows: 2, value: earlier ?? output.text, onkeydown });
  const hint = el("span.faint", "Enter saves, Shift+Enter starts a line, Esc cancels.");
  const node = el("div.correction", { hidden: true }, el("label", { htmlFor: "expected" }, "The right answer"), field, button("Save", "", submit), button("Cancel", "", close), hint);

  function submit() {
    const text = field.value.trim();
    if (!text) return notify("Write the right answer, or rate the request as bad.", true);
    if (!output.isJson) return save(text);
    try {
      save(JSON.parse(text));
    } catch (error) {
      if (/^[[{]/.test(text)) notify(`That is not valid JSON: ${error.message}`, true);
      else save(text);
    }
  }

  function close() {
    node.hidden = true;
    onClose();
  }

  function onkeydown(event) {
    const action = { Enter: !event.shiftKey && submit, Escape: close }[event.key];
    if (!action || event.isComposing) return;
    event.preventDefault();
    action();
  }

  return { node, open: () => ((node.hidden = false), field.focus(), field.select()) };
}
