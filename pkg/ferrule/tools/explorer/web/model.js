// The data of `facts.py`, linked up. Nodes, calls and operators can be selected: each has a `kind`,
// a `key` for the address, and the kernel `calls` that its time is the sum of.

const data = JSON.parse(byId("data").textContent);
const { nodes, calls, tensors } = data;

const secondsOf = (items) => sum(items, (item) => item.seconds);
const slowestFirst = (items) => descending(items, (item) => item.seconds);
const totalSeconds = secondsOf(calls);
const shareOfRun = (seconds) => seconds / (totalSeconds || 1);

/** Billions a second of the calls' "flops" or "bytes", or null if those were not counted. */
function rateOf(group, amount) {
  const [done, seconds] = [sum(group, (call) => call[amount]), secondsOf(group)];
  const isHidden = amount === "flops" && group.some((call) => call.backend);
  return done && seconds && !isHidden ? done / seconds / 1e9 : null;
}

/** A node, and then the loops and branches around it. */
const lineage = (node) => (node ? [node, ...lineage(node.parent)] : []);

function linkNodes() {
  for (const node of nodes) Object.assign(node, { kind: "node", calls: [], readers: [], inner: [] });
  for (const node of nodes) {
    node.sources = node.sources.map((at) => nodes[at]);
    node.parent = nodes[node.parent];
    node.parent?.inner.push(node);
    for (const source of node.sources) source.readers.push(node);
  }
  for (const [name, namesakes] of Map.groupBy(nodes, (node) => node.name)) {
    namesakes.forEach((node, n) => (node.key = n ? `${name} (${n + 1})` : name));
  }
}

function linkCalls() {
  calls.forEach((call, at) => {
    Object.assign(call, { kind: "call", key: String(at + 1), at, calls: [call] });
    call.nodes = call.nodes.map((node) => nodes[node]);
    call.main = nodes[call.main];
    // A region is timed whole, and its arithmetic is not counted.
    call.chargedTo = call.backend ? call.nodes : call.main ? [call.main] : [];
    if (call.backend || !call.seconds || !(call.flops || call.bytes)) call.ofLimit = null;
    for (const node of new Set(call.nodes.flatMap(lineage))) node.calls.push(call);
  });
  for (const node of nodes) Object.assign(node, { seconds: secondsOf(node.calls), charged: 0 });
  for (const call of calls) for (const node of call.chargedTo) node.charged += call.seconds;
}

/** Each call counts once, so the operators' times add up to the run's. */
function groupByOperator() {
  const nameOf = (call) => (call.backend ? `${call.backend} regions` : (call.main?.op ?? "(no node)"));
  return [...Map.groupBy(calls, nameOf)].map(([key, group]) => {
    const others = group.flatMap((call) => call.nodes.map((node) => node.op));
    const fused = distinct(others).filter((op) => op !== key);
    const operator = { kind: "operator", key, calls: group, seconds: secondsOf(group), fused };
    for (const call of group) call.operator = operator;
    return operator;
  });
}

/** Whether a node is "offloaded", "partly offloaded" or "kept". */
function placementOf(node) {
  const offloaded = node.calls.filter((call) => call.backend).length;
  if (!offloaded) return "kept";
  return offloaded === node.calls.length && !node.inner.length ? "offloaded" : "partly offloaded";
}

/** Sentences that say why a node is where it is. */
function reasonsOf(node) {
  if (!data.backends.length) return ["No backend was asked for."];
  const takers = distinct(node.calls.map((call) => call.backend).filter(Boolean)).join(" and ");
  if (node.placement === "offloaded") return [`${takers} accepted it.`];
  const refusals = node.refusals.map(([op, backend, why]) => `${backend} declined ${op}: ${why}.`);
  if (takers) return [...refusals, `${takers} accepted ${node.inner.length ? "nodes inside it" : "the rest"}.`];
  return refusals.length ? refusals : ["It was gone before any backend was asked."];
}

linkNodes();
linkCalls();
for (const node of nodes) node.placement = placementOf(node);
const operators = slowestFirst(groupByOperator());
const callsByKernel = Map.groupBy(calls, (call) => call.kernel);
const kernels = [...callsByKernel].map(([name, group]) => (
  { name, calls: group, seconds: secondsOf(group), slowest: slowestFirst(group)[0] }));

const bytesOf = (group) => sum(group, (tensor) => tensor.size);
const aliveDuring = (call) => tensors.filter((t) => t.first <= call.at && call.at <= t.last);
const arenaBytes = most(tensors, (tensor) => tensor.offset + tensor.size);
const peak = tensors.filter((tensor) => tensor.atPeak);
const peakCall = calls[most(peak, (tensor) => tensor.first)];
