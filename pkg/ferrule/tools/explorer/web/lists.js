// The tables of calls, operators and nodes, and the views that are one such table.

const COLUMNS = {
  order: { title: "#", value: (call) => call.at + 1, width: "3.3em" },
  kernel: {
    title: "Kernel",
    value: (call) => call.kernel,
    show: (name, call) => [
      html("span", { class: "pair" },
        html("span", { class: call.backend && "offloaded" }, name),
        call.trips !== 1 && html("em", {}, call.trips ? ` ×${call.trips}` : " not run")),
      html("small", {}, call.main && tail(call.main.name)),
    ],
    isText: true,
  },
  node: { title: "Node", value: titleOf, show: (_, node) => nodeLabel(node), isText: true },
  count: { title: "Calls", value: (item) => item.calls.length, width: "4em" },
  time: { title: "Time", value: (item) => item.seconds || null, show: duration, width: "5.3em" },
  share: { title: "Share", value: (item) => shareOfRun(item.seconds), show: bar, width: "4.8em", isSpare: true },
  flops: { title: "GFLOP/s", value: (item) => rateOf(item.calls, "flops"), show: rate, width: "5.4em" },
  bytes: { title: "GB/s", value: (item) => rateOf(item.calls, "bytes"), show: rate, width: "4em" },
  limit: { title: "Of limit", value: (call) => call.ofLimit, show: ofLimit, width: "5.2em" },
};

const TOTALS = [COLUMNS.count, COLUMNS.time, { ...COLUMNS.share, width: "20%" }, COLUMNS.flops];

const LIMITS =
  `Of limit is the rate against this machine's ${digits(data.limits.flops / 1e9)} GFLOP/s or its ` +
  `${digits(data.limits.bytes / 1e9)} GB/s from memory, whichever is nearer.`;
const OVER_THE_LIMIT =
  "It passes 100% (*) when data stays in cache, when bytes are multiplied in place of floats, or when " +
  "Winograd's method skips multiplications that are still counted.";
const DASHES =
  "A dash is a figure that is not known: the FLOPs of copies, softmax, normalisations and " +
  "backends' regions are not counted.";

function ofLimit(fraction) {
  if (fraction <= 1) return percent(fraction);
  return html("abbr", { title: OVER_THE_LIMIT }, `${percent(fraction)}*`);
}

function callTable(group, sortBy, limit) {
  const { order, kernel, time, share, flops, bytes, limit: reach } = COLUMNS;
  return new Table(group, [order, kernel, time, share, flops, bytes, reach], { sortBy, limit });
}

function operatorTable() {
  const columns = [
    { title: "Operator", value: (operator) => operator.key, isText: true, width: "28%" },
    { title: "Fused with", value: (operator) => operator.fused.join(", "), isText: true },
    ...TOTALS,
  ];
  return new Table(operators, columns, { sortBy: "Time", limit: 10 });
}

/** Layers of one shape share a kernel, so this adds them up. A row selects the slowest call. */
function kernelTable(limit) {
  const columns = [{ title: "Kernel", value: (kernel) => kernel.name, isText: true }, ...TOTALS];
  return new Table(kernels, columns, { sortBy: "Time", target: (kernel) => kernel.slowest, limit });
}

const nodeTable = (group, limit) => new Table(group, [COLUMNS.node, ...TOTALS], { sortBy: "Time", limit });

function kernelsView() {
  const table = callTable(calls, "Time");
  const explanation = html("footer", {}, folded(
    html("small", {}, "Why some figures are over 100%*, and some are a dash"),
    () => [note(LIMITS, " ", OVER_THE_LIMIT), note(DASHES)]));
  return {
    content: [html("div", { class: "canvas padded", tabindex: -1 }, table.element), explanation],
    mark: (selection) => table.mark(selection, selection?.calls),
  };
}

const placementBadge = (node) =>
  html("span", { class: `badge ${node.placement.split(" ")[0]}` }, node.placement);

function backendsView() {
  const why = (node) => reasonsOf(node).join(" ");
  const columns = [
    { ...COLUMNS.node, show: (_, node) => [nodeLabel(node), html("small", {}, why(node))] },
    { title: "Where", value: (node) => node.placement, show: (_, node) => placementBadge(node), isText: true, width: "9.5em" },
    COLUMNS.time,
  ];
  const table = new Table(nodes, columns, { sortBy: "Time" });
  const tally = (placement) => [placement, nodes.filter((node) => node.placement === placement).length];
  const regions = (backend) => {
    const own = calls.filter((call) => call.backend === backend);
    const share = percent(shareOfRun(secondsOf(own)));
    return [heading(`${backend}: ${counted(own.length, "region")}, ${share} of the run`), chips(own, (call) => link(call))];
  };
  return {
    content: [data.backends.map(regions), figures(...["offloaded", "partly offloaded", "kept"].map(tally)), table.element],
    mark: (selection) => table.mark(selection),
  };
}
