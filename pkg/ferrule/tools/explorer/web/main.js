// Makes the page show what the address says.

/** A view is built when it is first shown. It gives its `content`, and how to `mark` a selection. */
const views = [
  { key: "graph", label: "Graph", build: graphView },
  { key: "kernels", label: "Kernels", build: kernelsView },
  { key: "memory", label: "Memory", build: memoryView },
  ...(data.backends.length ? [{ key: "backends", label: "Backends", build: backendsView }] : []),
];

function showView(address) {
  const current = views.find((view) => view.key === address.view) ?? views[0];
  if (!current.element) {
    const { content, mark } = current.build();
    const element = html("section", { id: current.key, "aria-label": current.label }, content);
    Object.assign(current, { element: byId("views").appendChild(element), mark });
  }
  for (const view of views) {
    filled(view.tab, { href: addressOf(view.key, address.selection), "aria-current": String(view === current) }, []);
    if (view.element) view.element.hidden = view !== current;
  }
  current.mark(address.selection);
  byId("home").href = byId("overview").href = addressOf(address.view, null);
  byId("overview").hidden = !address.selection;
}

let described = null;

/** A change of view alone leaves the details as they are, with whatever was unfolded. */
function showDetails(address) {
  const [pane, subject] = [byId("detail"), addressOf(null, address.wanted)];
  if (subject === described) return;
  described = subject;
  const hadFocus = pane.contains(document.activeElement);
  refill(pane, detailsOf(address)).scrollTo(0, 0);
  if (hadFocus) pane.focus();
}

function follow() {
  const address = readAddress();
  showDetails(address);
  showView(address);
}

function onShortcut(event) {
  if (event.target === byId("find") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") select(null);
  if (event.key === "/") {
    event.preventDefault();
    byId("find").focus();
    byId("find").select();
  }
}

refill(byId("summary"), [
  `${duration(totalSeconds)} on ${counted(data.threads, "thread")}`,
  ...data.sizes.map(([name, size]) => `${name} = ${size}`),
  `${counted(nodes.length, "node")} in ${counted(calls.length, "kernel call")}`,
  `${memory(arenaBytes)} arena`,
  data.target,
].join(" · "));
for (const view of views) view.tab = html("a", {}, view.label);
refill(document.querySelector("nav"), views.map((view) => view.tab), html("a", { id: "overview" }, "Overview"));
startSearch();
addEventListener("keydown", onShortcut);
addEventListener("popstate", follow);
follow();
