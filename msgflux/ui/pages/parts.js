// What several pages show of a tape.

import { el, written } from "./dom.js";
import { get } from "./server.js";

const RATINGS = new Map([["1", "good"], ["-1", "bad"]]);

/** The viewer gets large values from the server, as they are wanted. */
export function mount(element, tape, open) {
  return mountViewer(element, tape.viewer, { open, ask: (question) => get("ask", { ...question, file: tape.file }) });
}

/** A good answer is its own `expected`, which is not worth showing twice. */
export function feedbackTags({ feedback }) {
  const rating = RATINGS.get(new Map(feedback).get("rating"));
  const isSaid = (name) => (rating && name === "rating") || (rating === "good" && name === "expected");
  return [
    rating && el(`span.tag.${rating}`, rating),
    ...feedback
      .filter(([name]) => !isSaid(name))
      .map(([name, text]) => el("span.tag", { title: `${name}: ${text}` }, `${name}: `, written("span", text))),
  ];
}
