// Finds the calls that hold every word of a query, and marks those words in what is shown.

const MOST_MARKS = 1000; // in one text

function patternOf(words, flags = "") {
  const escaped = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  return new RegExp(escaped.sort((a, b) => b.length - a.length).join("|"), `iu${flags}`);
}

/** The start and the end of each of the first matches. */
function spansOf(pattern, text, most) {
  const spans = [];
  for (const match of text.matchAll(pattern)) {
    if (spans.push([match.index, match.index + match[0].length]) >= most) break;
  }
  return spans;
}

/** Words in double quotes count as one. */
function wordsOf(query) {
  const found = query.matchAll(/"([^"]+)"(?!\S)|\S+/g);
  return [...new Set([...found].map(([word, phrase]) => phrase ?? word))];
}

/** All that is searched of a call, apart from its nodes. */
function ownText(call) {
  const { name, path, status, error, types, params } = call;
  const pairs = call.sections.flatMap(([, pairs]) => pairs);
  return [
    [name, path, status, error && Object.values(error), types, params],
    statesOf(call).map(([, word]) => word),
    pairs.map(([key, value]) => (typeof value === "string" ? `${key}=${value}` : key)),
  ]
    .flat(3)
    .join("\n");
}

class Matches {
  static none = new Matches([], [], []);

  static async of(query, calls, nodes) {
    const words = wordsOf(query);
    if (!words.length) return Matches.none;
    const holders = await Promise.all(words.map((word) => nodes.holding(word)));
    const patterns = words.map((word) => patternOf([word]));
    const has = (call, index) =>
      patterns[index].test((call.text ??= ownText(call))) ||
      call.sections.some(([, pairs]) => pairs.some(([, value]) => holders[index].has(value)));
    const matching = calls.filter((call) => words.every((_, index) => has(call, index)));
    return new Matches(words, holders, matching);
  }

  #words;
  #holders;
  #pattern;

  constructor(words, holders, calls) {
    this.calls = calls;
    this.#words = words;
    this.#holders = holders;
    // `key=value` is drawn as a key and a value.
    const sides = words.flatMap((word) => /^([^=]+)=(.+)$/.exec(word)?.slice(1) ?? []);
    this.#pattern = words.length ? patternOf([...words, ...sides], "g") : null;
  }

  inNode(number) {
    return this.#holders.some((found) => found.has(number));
  }

  /** The first few places of each word in a text, so that a common one hides no other. */
  placesIn(text, most) {
    const places = this.#words.flatMap((word) => spansOf(patternOf([word], "g"), text, most));
    return places.sort(([a], [b]) => a - b);
  }

  /** A text as the children of an element. */
  marked(text = "") {
    const children = [];
    let reached = 0;
    for (const [start, end] of this.#pattern ? spansOf(this.#pattern, text, MOST_MARKS) : []) {
      children.push(text.slice(reached, start), element("mark", "", text.slice(start, end)));
      reached = end;
    }
    return [...children, text.slice(reached)];
  }
}
