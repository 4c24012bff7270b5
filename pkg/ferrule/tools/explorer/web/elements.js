// Building elements. Names come from the user's model, so text reaches the page only as text nodes.

const byId = (id) => document.getElementById(id);

/** Children may be nested in arrays. Attributes and children that are false or null are left out. */
function filled(element, attributes, children) {
  const isGiven = (value) => value !== false && value != null;
  for (const [name, value] of Object.entries(attributes)) {
    if (isGiven(value)) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity).filter(isGiven)) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function refill(element, ...children) {
  element.replaceChildren();
  return filled(element, {}, children);
}

const heading = (...text) => html("h3", {}, text);
const note = (...text) => html("p", { class: "note" }, text);

/** Figures side by side, from pairs of a label and a value. */
const figures = (...pairs) =>
  html("dl", { class: "figures" }, pairs.filter(Boolean).map(([label, value]) =>
    html("div", {}, html("dt", {}, label), html("dd", {}, value))));

/** What the colours mean, from pairs of a swatch's class and a text. */
const legend = (...pairs) =>
  html("ul", { class: "legend" }, pairs.filter(Boolean).map(([kind, text]) =>
    html("li", {}, html("i", { class: kind }), text)));

/** A section that is built when it is first opened. */
function folded(title, build, isOpen = false) {
  const section = html("details", { open: isOpen }, html("summary", {}, title), isOpen && build());
  if (!isOpen) section.addEventListener("toggle", () => filled(section, {}, [build()]), { once: true });
  return section;
}

/** The first few items in a line, with a button for the rest. */
function chips(items, show, limit = 8) {
  const line = html("p", { class: "chips" }, items.slice(0, limit).map(show));
  if (items.length > limit) {
    const more = line.appendChild(html("button", {}, `${items.length - limit} more`));
    more.onclick = () => refill(line, items.map(show)).children[limit].focus();
  }
  return line;
}

/** Makes `element` the one stop that Tab has in `group`. The arrow keys reach the others. */
function makeTabStop(group, element) {
  group.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
  element?.setAttribute("tabindex", 0);
}
