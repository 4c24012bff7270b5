// The search box, for nodes, kernels and operators.

const MATCHES_LISTED = 12;

/** A kernel is found once, and leads to its slowest call. A node is also found by its outputs. */
function searchEntries() {
  const entry = (item, name, ...aliases) => ({
    item,
    name: name.trim(),
    texts: [name, ...aliases].map((text) => text.trim().toLowerCase()),
  });
  return [
    ...operators.map((operator) => entry(operator, operator.key)),
    ...nodes.map((node) => entry(node, node.name, titleOf(node), ...node.outputs)),
    ...kernels.map((kernel) => entry(kernel.slowest, kernel.name)),
  ];
}

/** The exact name comes first. Among equals, a node comes before an operator of its name. */
function search(entries, query) {
  const lower = query.toLowerCase();
  const words = lower.split(/\s+/);
  const tests = [
    ({ name, item }) => name === query && item.kind === "node",
    ({ name }) => name === query,
    ({ texts }) => texts[0] === lower,
    ({ texts }) => texts.includes(lower),
    ({ texts }) => texts[0].startsWith(lower),
    ({ texts }) => texts.some((text) => words.every((word) => text.includes(word))),
  ];
  const ranks = Map.groupBy(entries, (entry) => tests.findIndex((test) => test(entry)));
  return tests.flatMap((_, rank) => ranks.get(rank) ?? []).map((entry) => entry.item);
}

function startSearch() {
  const [box, count, list] = ["find", "count", "matches"].map(byId);
  const entries = searchEntries();
  let found = [];
  let active = 0;

  function option(item, at) {
    const label = item.kind === "node" ? nodeLabel(item) : tail(titleOf(item));
    const row = html("li", { id: `match-${at}`, role: "option", "aria-selected": String(at === active) },
      label,
      html("small", {}, item.kind === "call" ? "kernel" : item.kind, item.seconds > 0 && `, ${duration(item.seconds)}`));
    row.onmousedown = (event) => {
      event.preventDefault();
      active = at;
      choose();
    };
    return row;
  }

  function show(isOpen) {
    const start = active - (active % MATCHES_LISTED);
    refill(list, found.slice(start, start + MATCHES_LISTED).map((item, n) => option(item, start + n)));
    list.hidden = !(isOpen && found.length);
    box.setAttribute("aria-expanded", !list.hidden);
    box.setAttribute("aria-activedescendant", list.hidden ? "" : `match-${active}`);
    count.value = found.length ? `${active + 1} of ${found.length}` : box.value.trim() && "no match";
  }

  function choose() {
    show(false);
    select(found[active]);
  }

  const step = (by) => (active = (active + by + found.length) % found.length);

  box.oninput = () => {
    const query = box.value.trim();
    [found, active] = [query ? search(entries, query) : [], 0];
    show(true);
  };
  box.onblur = () => show(false);
  box.onkeydown = (event) => {
    if (event.key === "Escape") {
      event.stopPropagation();
      return list.hidden ? box.blur() : show(false);
    }
    if (!found.length) return;
    if (event.key === "Enter") {
      // Enter on the match that is already shown goes on to the next.
      if (list.hidden && readAddress().selection === found[active]) step(event.shiftKey ? -1 : 1);
      choose();
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      if (!list.hidden) step(event.key === "ArrowDown" ? 1 : -1);
      show(true);
    }
  };
}
