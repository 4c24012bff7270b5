// The address holds the view and the selection, as in `#view=kernels&call=7`. Every control only
// changes the address, and the page follows it, so Back, reload and links need no code of their own.

const selectable = { node: nodes, call: calls, operator: operators };

/** `wanted` is what the address asks for, and `selection` is that thing if the model has it. */
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const kind = Object.keys(selectable).find((name) => given.has(name));
  const wanted = kind && { kind, key: given.get(kind) };
  const selection = kind && selectable[kind].find((item) => item.key === wanted.key);
  return { view: given.get("view"), wanted, selection };
}

function addressOf(view, selection) {
  const parts = [view && ["view", view], selection && [selection.kind, selection.key]];
  return `#${new URLSearchParams(parts.filter(Boolean))}`.replaceAll("%2F", "/");
}

/** A step with the arrow keys replaces the address, so that Back does not retrace each one. */
function select(selection, { replace = false } = {}) {
  const address = addressOf(readAddress().view, selection);
  if (address === (location.hash || "#")) return;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

function titleOf(item) {
  if (item.kind === "node") return `${item.op} ${item.name}`;
  return item.kind === "call" ? item.kernel : item.key;
}

/** A link to a node, a call or an operator, which stays in the present view. */
function link(item, text = titleOf(item)) {
  const anchor = html("a", { href: addressOf(null, item), title: titleOf(item) }, text);
  anchor.onclick = (event) => {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    select(item);
  };
  return anchor;
}

/** Long names differ at their ends, so it is the start that gives way. */
const tail = (text) => html("span", { class: "tail" }, html("bdi", {}, text));
const nodeLabel = (node) => html("span", { class: "pair" }, html("b", {}, `${node.op} `), tail(node.name));
const nodeLink = (node) => link(node, nodeLabel(node));
