// The view of the source graph.

const BOX = { width: 112, height: 24, across: 122, down: 42 };

function graphView() {
  const middle = (most(nodes, (node) => Math.abs(node.column)) + 1) * BOX.across;
  const x = (node) => middle + node.column * BOX.across;
  const y = (node) => 12 + node.row * BOX.down;
  const hottest = most(nodes, (node) => node.charged) || 1;

  function edge(from, to) {
    // One that skips rows bows out, to clear the boxes between.
    const bow = to.row - from.row > 1 && Math.abs(to.column - from.column) < 1 ? BOX.across * 0.8 : 0;
    const [top, bottom] = [y(from) + BOX.height, y(to)];
    return `M${x(from)} ${top}C${x(from) + bow} ${top + 12} ${x(to) + bow} ${bottom - 12} ${x(to)} ${bottom}`;
  }
  const edgesInto = (node) => node.sources.map((from) => edge(from, node)).join("");

  function box(node) {
    const attributes = {
      class: `node ${node.placement.split(" ")[0]}${node.calls.length ? "" : " free"}`,
      transform: `translate(${x(node)} ${y(node)})`,
      style: node.charged > 0 && `--heat: ${(75 * node.charged) / hottest}%`,
      role: "link",
    };
    const element = svg("g", attributes,
      svg("title", {}, titleOf(node), node.seconds > 0 && `\n${duration(node.seconds)}`),
      svg("rect", { x: -BOX.width / 2, width: BOX.width, height: BOX.height, rx: node.parent ? 12 : 3 }),
      svg("text", { y: 16 }, node.op.length > 15 ? `${node.op.slice(0, 14)}…` : node.op));
    element.onclick = () => select(node);
    element.onkeydown = (event) => onKey(event, node);
    return element;
  }

  /** Up and down follow an edge where there is one, and every box can be reached. */
  function neighbour(node, key) {
    const distance = (other) => Math.abs(other.row - node.row) * 1000 + Math.abs(other.column - node.column);
    const nearest = (group) => descending(group, (other) => -distance(other))[0];
    const inRow = (step) => nodes.filter((other) => other.row === node.row + step);
    switch (key) {
      case "Enter": return node;
      case "ArrowUp": return nearest(node.sources) ?? nearest(inRow(-1));
      case "ArrowDown": return nearest(node.readers) ?? nearest(inRow(1));
      case "ArrowLeft": return inRow(0).find((other) => other.column === node.column - 1);
      case "ArrowRight": return inRow(0).find((other) => other.column === node.column + 1);
    }
  }

  function onKey(event, node) {
    const next = !event.altKey && neighbour(node, event.key);
    if (!next) return;
    event.preventDefault();
    select(next, { replace: next !== node });
    boxes.get(next).focus({ preventScroll: true });
  }

  function reveal(element) {
    const [own, frame] = [element.getBoundingClientRect(), canvas.getBoundingClientRect()];
    const isSeen = own.top > frame.top && own.bottom < frame.bottom - 16 &&
      own.left > frame.left && own.right < frame.right - 16;
    if (!isSeen) element.scrollIntoView({ block: "center", inline: "center" });
  }

  const boxes = new Map(nodes.map((node) => [node, box(node)]));
  const chosenEdges = svg("path", { class: "edges chosen" });
  const picture = svg("svg", { width: 2 * middle, height: most(nodes, y) + BOX.down },
    svg("path", { class: "edges", d: nodes.map(edgesInto).join("") }), chosenEdges, [...boxes.values()]);
  const canvas = html("div", { class: "canvas", tabindex: -1 }, picture);
  const key = legend(
    ["heat", `time, up to ${duration(most(nodes, (node) => node.charged))}`],
    ["free", "no kernel"],
    ["related", "in the selection's calls"],
    nodes.some((node) => node.parent) && ["inner", "in a loop or branch"],
    data.backends.length && ["offloaded", "offloaded"],
    data.backends.length && ["partly", "partly offloaded"],
  );

  let marked = null;
  function mark(selection) {
    const isFirst = marked === null;
    for (const node of marked ?? []) boxes.get(node).classList.remove("chosen", "related");
    marked = distinct(selection?.calls.flatMap((call) => call.nodes) ?? []);
    for (const node of marked) boxes.get(node).classList.add("related");
    const chosen = selection?.kind === "node" ? selection : null;
    if (chosen) {
      marked.push(chosen);
      boxes.get(chosen).classList.add("chosen");
    }
    const touching = chosen && edgesInto(chosen) + chosen.readers.map((to) => edge(chosen, to)).join("");
    chosenEdges.setAttribute("d", touching ?? "");
    const centre = boxes.get(chosen ?? selection?.calls[0].main ?? (isFirst && descending(nodes, (node) => node.charged)[0]));
    if (!centre) return;
    makeTabStop(picture, centre);
    reveal(centre);
  }
  return { content: [canvas, key], mark };
}
