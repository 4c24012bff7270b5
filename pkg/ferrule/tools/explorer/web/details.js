// The pane that describes the selection, or the whole run when nothing is selected.

const title = (...text) => html("h2", {}, text);
const timeFigures = (item) => [["time", duration(item.seconds)], ["of the run", percent(shareOfRun(item.seconds))]];

/** Explains the stars and dashes in the figures of these calls, if they have any. */
function footnote(group) {
  const sentences = [
    group.some((call) => call.ofLimit > 1) && `${LIMITS} ${OVER_THE_LIMIT}`,
    group.some((call) => !call.flops) && DASHES,
  ].filter(Boolean);
  return sentences.length > 0 && note(sentences.join(" "));
}

function overview() {
  return [
    title("Where the time and the memory go"),
    tensors.length > 0 && html("p", {}, peakSentence()),
    heading("Time by operator"),
    html("div", { id: "operators" }, operatorTable().element),
    note("Each kernel call counts once, for the node that does most of its work. ", DASHES),
    heading("Time by kernel"),
    kernelTable(5).element,
    heading("Slowest nodes"),
    nodeTable(nodes.filter((node) => node.inner.length || node.calls.some((call) => call.main === node)), 5).element,
    heading("Alive at the memory's peak"),
    tensors.length ? tensorTable(peak, 5) : html("p", {}, "This model needs no arena."),
    outsideTheArena(),
  ];
}

function operatorDetails(operator) {
  return [
    title(operator.key),
    figures(...timeFigures(operator), ["calls", operator.calls.length],
      ["GFLOP/s", orDash(rateOf(operator.calls, "flops"), rate)]),
    operator.fused.length > 0 && note(`This includes the fused ${operator.fused.join(", ")}.`),
    callTable(operator.calls, "Time", 50).element,
    footnote(operator.calls),
  ];
}

function callDetails(call) {
  const [own, ...outside] = call.sources.map((at) => data.texts[at]);
  const siblings = callsByKernel.get(call.kernel);
  const alive = aliveDuring(call);
  const sharers = `${counted(siblings.length, "call")} share this kernel, and take ${duration(secondsOf(siblings))}`;
  return [
    title(call.kernel, " ", html("small", {}, `call ${call.key} of ${calls.length}`),
      call.backend && [" ", html("span", { class: "badge offloaded" }, call.backend)]),
    call.trips
      ? figures(...timeFigures(call),
        call.trips > 1 && ["trips", `${call.trips} × ${duration(call.seconds / call.trips)}`],
        ["GFLOP/s", orDash(rateOf([call], "flops"), rate)],
        ["GB/s", orDash(rateOf([call], "bytes"), rate)],
        ["of limit", orDash(call.ofLimit, ofLimit)])
      : note("It did not run on these inputs."),
    footnote([call].filter(({ trips }) => trips)),
    call.onlyServes && note("It only prepares or moves data for:"),
    html("div", { id: "computes" }, chips(call.nodes, nodeLink, 6)),
    siblings.length > 1 && folded(sharers, () => callTable(siblings, "#", 50).element),
    alive.length > 0 && folded(`${memory(bytesOf(alive))} of the arena is alive`, () => tensorTable(alive)),
    own ? listing(own) : note("This is a loop's own work between its kernels, so it has no C of its own."),
    outside.map((text) => [heading("The outside C that it calls"), listing(text)]),
  ];
}

/** The first pass only drops dead code, so its result stands for the imported graph. */
const passName = (at) => (at ? data.passes[at] : "import");

function whyNoKernel(node) {
  const [at, texts] = node.changes.at(-1);
  if (texts.length) return "It is computed inside a function whose calls are not timed apart.";
  if (!at) return "It was gone on import: it is a constant, a size, a copy of its input, or unused.";
  if (node.inner.length) return "None of the nodes inside it needs one.";
  if (passName(at) === "lower_graphs") return "It needs no code but that of its caller: it is a view, or a size.";
  return `The pass ${passName(at)} folded it, or merged it into another node.`;
}

function nodeTime(node) {
  if (!node.calls.length) return html("p", {}, `No kernel computes it. ${whyNoKernel(node)}`);
  const trips = most(node.calls, (call) => call.trips);
  const others = distinct(node.calls.flatMap((call) => call.nodes)).filter((other) => !lineage(other).includes(node));
  return [
    figures(...timeFigures(node), ["kernel calls", node.calls.length], trips > 1 && ["trips", trips]),
    callTable(node.calls, "#", 20).element,
    footnote(node.calls),
    others.length > 0 && [heading("That time is shared with"), chips(others, nodeLink)],
  ];
}

function nodeHistory(node) {
  const nameIn = (text) => text.match(/([\w.]+)[([]/)?.[1];
  return node.changes.map(([at, positions], step) => {
    const texts = positions.map((text) => data.texts[text]);
    const gist = html("small", {}, texts.length ? distinct(texts.map(nameIn)).join(", ") : "nothing is left");
    const build = () => (texts.length ? texts.map(listing) : note("No call is left for this node."));
    return folded([html("span", { class: "pass" }, passName(at)), " ", gist], build, !step && texts.length > 0);
  });
}

function nodeDetails(node) {
  const neighbours = (label, group) => group.length > 0 && [heading(label), chips(group, nodeLink)];
  return [
    title(node.op, " ", html("span", { class: "name" }, node.name)),
    node.parent && html("p", { class: "chips" }, "Inside ", nodeLink(node.parent)),
    html("p", { id: "placement" }, placementBadge(node), " ", reasonsOf(node).join(" ")),
    nodeTime(node),
    node.inner.length > 0 && [heading("The nodes inside it"), nodeTable(node.inner, 10).element],
    heading("After each pass that changed it"),
    nodeHistory(node),
    neighbours("Reads from", node.sources),
    neighbours("Read by", node.readers),
  ];
}

function detailsOf({ wanted, selection }) {
  if (selection) return { node: nodeDetails, call: callDetails, operator: operatorDetails }[selection.kind](selection);
  return [wanted && html("p", { role: "alert" }, `This model has no ${wanted.kind} “${wanted.key}”.`), overview()];
}
