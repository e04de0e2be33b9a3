// A long text shows its start and what the search found in it, until it is opened.

const START = { characters: 1000, lines: 14 };
const AROUND = 120; // characters on each side of a match
const MOST_EXCERPTS = 20; // for each word
const BLOCK = 50_000; // characters

/** Where its start ends. A text that is only a little longer than that is shown whole. */
function endOfStart(text) {
  const lines = text.slice(0, 2 * START.characters).split("\n");
  const isShort = text.length <= 1.5 * START.characters && lines.length <= 1.5 * START.lines;
  if (isShort) return text.length;
  return Math.min(lines.slice(0, START.lines).join("\n").length, START.characters);
}

/** The spans of a text that show while it is closed. */
function excerptsOf(text, matches) {
  const spans = [[0, endOfStart(text)]];
  for (const [start, end] of matches.placesIn(text, MOST_EXCERPTS)) {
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

/**
 * All of a text, in blocks that end at line breaks where they can. A browser lays out only those
 * in view, and would take many seconds over megabytes.
 */
function inBlocks(text, matches) {
  if (text.length <= BLOCK) return matches.marked(text);
  const blocks = [];
  for (let start = 0, end; start < text.length; start = end) {
    const piece = text.slice(start, start + BLOCK);
    const length = piece.lastIndexOf("\n") + 1 || piece.lastIndexOf(" ") + 1 || BLOCK;
    end = start + BLOCK >= text.length ? text.length : start + length;
    blocks.push(element("div", "piece", matches.marked(sliced(text, start, end))));
  }
  return blocks;
}

/** A closed text as the children of an element, with a sign for each gap. */
function withGaps(text, matches) {
  return excerptsOf(text, matches).flatMap(([start, end]) => [
    ...matches.marked(sliced(text, start, end)),
    end < text.length && element("span", "gap", " … "),
  ]);
}
