// Elements. Text from a tape enters the page only as text nodes, never as markup.

/** Children may come in lists, and those that are falsy are left out. */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const withProperties = (node, properties) => Object.assign(node, properties);

function button(className, label, action) {
  const node = withProperties(element("button", className, label), { type: "button" });
  node.addEventListener("click", action);
  return node;
}

/** Scrolls this pane alone, where `scrollIntoView` would move the page around the viewer too. */
function scrollWithin(pane, node, share) {
  const offset = node.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  pane.scrollTop += offset - pane.clientHeight * share;
}
