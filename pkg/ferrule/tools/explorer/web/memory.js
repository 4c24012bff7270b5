// The view of the arena: what lies where during each call, and what is alive at the peak.

const isScratch = (tensor) => tensor.name === "scratch";

/** Each row selects the call that first writes its tensor. */
function tensorTable(group, limit) {
  const writer = (tensor) => calls[tensor.first];
  const label = (name, tensor) => [name, nodes[tensor.node] && html("small", {}, nodeLabel(nodes[tensor.node]))];
  const life = (_, { first, last }) => (first === last ? `${first + 1}` : `${first + 1}–${last + 1}`);
  const columns = [
    { title: "Tensor", value: (t) => t.name, show: label, isText: true },
    { title: "Alive in calls", value: (t) => t.last - t.first, show: life, width: "8em" },
    { title: "Size", value: (t) => t.size, show: memory, width: "5.6em" },
  ];
  return new Table(group, columns, { sortBy: "Size", target: writer, limit }).element;
}

const peakSentence = () => [
  `Memory peaks at ${memory(bytesOf(peak))} in ${counted(peak.length, "tensor")}`,
  peakCall && [`, during call ${peakCall.key}, `, link(peakCall)],
  ".",
];

const outsideTheArena = () =>
  note(`Inputs, outputs and ${memory(data.weightBytes)} of weights lie outside the arena.`,
    data.usesHeap && " So do tensors whose sizes depend on data, which are on the heap.");

function memoryView() {
  if (!tensors.length) {
    return { content: [heading("This model needs no arena"), outsideTheArena()], mark() {} };
  }
  // A unit across is a call, and the arena is 100 units high.
  const height = (bytes) => (100 * bytes) / arenaBytes;
  const blocks = tensors.map((tensor) => {
    const place = { x: tensor.first, y: 100 - height(tensor.offset + tensor.size) };
    const size = { width: tensor.last + 1 - tensor.first, height: height(tensor.size) };
    const kind = `tensor${isScratch(tensor) ? " scratch" : ""}`;
    const block = svg("rect", { class: kind, ...place, ...size },
      svg("title", {}, `${tensor.name}\n${memory(tensor.size)}`));
    block.onclick = () => select(calls[tensor.first]);
    return block;
  });
  const when = (peakCall?.at ?? 0) + 0.5;
  const frame = { viewBox: `0 0 ${calls.length || 1} 100`, preserveAspectRatio: "none" };
  const chart = svg("svg", { class: "arena", role: "img", "aria-label": "The arena over time", ...frame },
    blocks, svg("path", { class: "peak", d: `M${when} 0V100` }));

  const content = [
    heading(`An arena of ${memory(arenaBytes)}, by address`),
    chart,
    html("p", { class: "axis" }, html("span", {}, "call 1"), html("span", {}, `call ${calls.length}`)),
    legend(["tensor", "tensor"], ["scratch", "a kernel's scratch"], ["written", "written by the selection"],
      ["peak", "the peak"]),
    heading("Alive at the peak"),
    html("p", {}, peakSentence()),
    html("div", { id: "peak" }, tensorTable(peak)),
    outsideTheArena(),
    folded(`All ${counted(tensors.length, "tensor")}`, () => tensorTable(tensors)),
  ];
  function mark(selection) {
    const writers = new Set(selection?.calls);
    tensors.forEach((tensor, at) => blocks[at].classList.toggle("written", writers.has(calls[tensor.first])));
  }
  return { content, mark };
}
