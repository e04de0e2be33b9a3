// What is around each page: the bar, the keys, and notices.

import { byId, el, written } from "./dom.js";
import { address, changed, Problem } from "./server.js";

/** The address of the first page, with the filters that led here. */
export const listAddress = () => address("", changed({ file: "", a: "", b: "", number: "" }));

export function setBar(title, ...parts) {
  document.title = `${title} · msgflux`;
  byId("bar").replaceChildren(...parts.filter(Boolean));
}

export const brand = (site) => [el("a.brand", { href: "./" }, "msgflux"), written("span.place", site.path)];

export const backLink = (label, href = listAddress()) => el("a.back", { href }, `← ${label}`);

export function setPage(name, ...parts) {
  byId("page").className = name;
  byId("page").replaceChildren(...parts.filter(Boolean));
}

/** Each key is [its names, what it does, its action]. The footer shows those that say what they do. */
export function setKeys(...keys) {
  const hints = keys.filter(([, label]) => label);
  byId("keys").replaceChildren(...hints.map(([names, label]) => el("span", el("kbd", names[0]), label)));
  document.onkeydown = (event) => {
    const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
    const isTaken = event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey;
    const action = keys.find(([names]) => names.includes(event.key))?.[2];
    if (isTyping || isTaken || !action) return;
    event.preventDefault();
    action(event);
  };
}

/** Keys that move the focus among a page's rows. */
export function rowKeys() {
  function move(step) {
    const rows = [...document.querySelectorAll("a.line")];
    const at = rows.findIndex((row) => row.parentNode.contains(document.activeElement));
    rows[Math.min(Math.max(at + step, 0), rows.length - 1)]?.focus();
  }
  return [
    [["j", "ArrowDown"], "down", () => move(1)],
    [["k", "ArrowUp"], "up", () => move(-1)],
    [["Enter"], "open"],
  ];
}

let fading;

export function notify(text, isFailure = false) {
  byId("notice").replaceChildren(el(isFailure ? "p.bad" : "p", text));
  clearTimeout(fading);
  fading = setTimeout(() => byId("notice").replaceChildren(), isFailure ? 15000 : 4000);
}

/** Goes to another page, and says something once there. */
export function leave(href, text) {
  sessionStorage.notice = text;
  location.assign(href);
}

if (sessionStorage.notice) notify(sessionStorage.notice);
delete sessionStorage.notice;

// The viewer's choice of theme holds for the next page too.
const { style } = document.documentElement;
style.colorScheme = sessionStorage.scheme ?? "";
onpagehide = () => (sessionStorage.scheme = style.colorScheme);

export const message = (title, ...parts) => el("section.message", el("h2", title), ...parts);

export function showProblem(problem) {
  if (!(problem instanceof Problem)) throw problem;
  setBar(problem.title, backLink("All"));
  const back = el("p", el("a", { href: listAddress() }, "Back to the list"));
  setPage("alone", message(problem.title, el("p", problem.message), back));
  setKeys([["u"], "list", () => location.assign(listAddress())]);
}
