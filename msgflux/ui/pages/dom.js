// Text from a tape enters a page only as a text node or a property, never as markup.

/** `tag` may have classes, as in "a.row.bad". A plain object among the rest sets properties. */
export function el(tag, ...rest) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  for (const part of rest.flat()) {
    if (part?.constructor === Object) Object.assign(node, part);
    else if (part) node.append(part);
  }
  return node;
}

/** What someone wrote, in the direction of its own script. */
export const written = (tag, text) => el(tag, { dir: "auto" }, text);

export const byId = (id) => document.getElementById(id);

export function button(label, key, action, className = "") {
  const hint = key && el("kbd", { ariaHidden: true }, key);
  return el(`button${className}`, { type: "button", onclick: action, ariaKeyShortcuts: key }, label, hint);
}

/** Draws again, and gives the focus back to the element with the same `data-key`. */
export function redraw(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...children.flat().filter(Boolean));
  const keyed = [...parent.querySelectorAll("[data-key]")];
  if (key) keyed.find((node) => node.dataset.key === key)?.focus({ preventScroll: true });
}

export function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

export function sized(node, style) {
  Object.assign(node.style, style);
  return node;
}

export const { counted, duration, figure, moment } = mountViewer.formats;
