// A long text shows its start and what the search found in it, until it is opened.

const START = { characters: 1000, lines: 14 };
const AROUND = 120; // characters on each side of a match
const MOST_EXCERPTS = 50;

/** Where its start ends. A text that is only a little longer than that is shown whole. */
function endOfStart(text) {
  const lines = text.slice(0, 2 * START.characters).split("\n");
  if (text.length <= 1.5 * START.characters && lines.length <= 1.5 * START.lines) return text.length;
  return Math.min(lines.slice(0, START.lines).join("\n").length, START.characters);
}

/** The spans of a text that show while it is closed. */
function excerptsOf(text, matches) {
  const spans = [[0, endOfStart(text)]];
  for (const [start, end] of matches.spansIn(text, MOST_EXCERPTS)) {
    const last = spans.at(-1);
    if (start - AROUND > last[1]) spans.push([start - AROUND, end + AROUND]);
    else if (end > last[1]) last[1] = end + AROUND;
  }
  return spans;
}

/** Like `slice`, but it cuts no character in two. */
function sliced(text, start, end) {
  const between = (at) => (/[\udc00-\udfff]/.test(text[at] ?? "") ? at + 1 : at);
  return text.slice(between(start), between(end));
}

/** The children of an element that shows these spans, with a sign for each gap. */
function withGaps(text, spans, matches) {
  return spans.flatMap(([start, end]) => [
    ...matches.marked(sliced(text, start, end)),
    end < text.length && element("span", "gap", " … "),
  ]);
}
