// The form in which someone writes the right answer.

import { button, el } from "./dom.js";
import { notify } from "./frame.js";

/** `save` is given the text, and whether it is JSON. */
export function correctionForm({ output, feedback }, save, onClose) {
  const value = new Map(feedback).get("expected") ?? output.text ?? "";
  const field = el("textarea", { id: "expected", dir: "auto", rows: 2, value });
  const isJson = el("input", { type: "checkbox", checked: output.isJson });
  const node = el(
    "div.correction",
    { hidden: true, onkeydown },
    el("label", { htmlFor: "expected" }, "The right answer"),
    field,
    el("label.faint", isJson, " JSON"),
    button("Save", "", submit),
    button("Cancel", "", close),
    el("span.faint.hint", "Enter saves, Shift+Enter starts a line, Esc cancels."),
  );

  function submit() {
    const text = field.value.trim();
    if (!text) notify("Write the right answer, or rate the request as bad.", true);
    else if (text === output.text?.trim()) notify("That is the recorded answer. Change it, or rate it as good.", true);
    else save(text, isJson.checked);
  }

  function close() {
    node.hidden = true;
    onClose();
  }

  function onkeydown(event) {
    const isSubmit = !event.shiftKey && !event.target.matches("button");
    const action = { Enter: isSubmit && submit, Escape: close }[event.key];
    if (!action || event.isComposing) return;
    event.preventDefault();
    action();
  }

  function open() {
    node.hidden = false;
    field.focus();
    field.select();
  }

  return { node, open };
}
