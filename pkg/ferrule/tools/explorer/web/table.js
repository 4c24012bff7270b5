// A sortable table whose rows select something. It is one stop for Tab, with arrow keys inside.

const ROWS_AT_FIRST = 200;

const classOf = (column) => (column.isText ? "text" : column.isSpare && "spare");

/**
 * A column has a `title`, a `value` to sort by, and optionally `show`, `width` and `isText`.
 * One that `isSpare` is left out of a narrow table.
 * Options: `sortBy` is a column's title, `target` gives what a row selects, and `limit` is how many
 * rows there are until all are asked for.
 */
class Table {
  constructor(items, columns, { sortBy, target = (item) => item, limit = ROWS_AT_FIRST }) {
    Object.assign(this, { items, columns, target, limit, selection: null, related: new Set() });
    this.heads = new Map(columns.map((column) => [column, this.#head(column)]));
    this.body = html("tbody", {});
    this.body.onkeydown = (event) => this.#onKey(event);
    this.more = html("button", {}, `Show all ${items.length.toLocaleString("en")}`);
    this.more.onclick = () => this.#showAll(this.limit);
    const head = html("thead", {}, html("tr", {}, [...this.heads.values()]));
    this.element = html("div", { class: "table" }, html("table", {}, head, this.body), this.more);
    this.#sort(columns.find((column) => column.title === sortBy));
  }

  /** Marks the row of the selection, which is added if it is past the limit, and related rows. */
  mark(selection, related = []) {
    Object.assign(this, { selection, related: new Set(related) });
    const wanted = this.items.find((item) => this.target(item) === selection);
    if (wanted && !this.rows.has(wanted)) this.#fill();
    else this.#paint();
    this.rows.get(wanted)?.scrollIntoView({ block: "nearest" });
  }

  #head(column) {
    const button = html("button", {}, column.title);
    button.onclick = () => this.#sort(column);
    const style = column.width && `width: ${column.width}`;
    return html("th", { class: classOf(column), style }, button);
  }

  #sort(column) {
    const was = this.heads.get(column).getAttribute("aria-sort");
    const rising = was ? was === "descending" : column.isText || column.title === "#";
    for (const head of this.heads.values()) head.removeAttribute("aria-sort");
    this.heads.get(column).setAttribute("aria-sort", rising ? "ascending" : "descending");
    const compare = column.isText ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
    const keyed = this.items.map((item) => [column.value(item), item]);
    // Dashes come last either way.
    keyed.sort(([a], [b]) => (a === null) - (b === null) || compare(a, b) * (rising ? 1 : -1));
    this.items = keyed.map(([, item]) => item);
    this.#fill();
  }

  #fill() {
    const shown = this.items.filter((item, n) => n < this.limit || this.target(item) === this.selection);
    this.rows = new Map(shown.map((item) => [item, this.#row(item)]));
    refill(this.body, [...this.rows.values()]);
    this.more.hidden = this.items.length <= this.limit;
    this.#paint();
  }

  #row(item) {
    const cells = this.columns.map((column) => {
      const { show = String, isText = false } = column;
      const value = column.value(item);
      const content = orDash(value, (known) => show(known, item));
      return html("td", { class: classOf(column), title: isText && value }, content);
    });
    const row = html("tr", { tabindex: -1 }, cells);
    row.onclick = () => select(this.target(item));
    return row;
  }

  #paint() {
    for (const [item, row] of this.rows) {
      row.classList.toggle("chosen", this.target(item) === this.selection);
      row.classList.toggle("related", this.related.has(item));
    }
    makeTabStop(this.body, this.body.querySelector(".chosen") ?? this.body.rows[0]);
  }

  #showAll(focused) {
    this.limit = Infinity;
    this.#fill();
    this.body.rows[focused].focus();
  }

  #onKey(event) {
    const at = event.target.sectionRowIndex;
    if (event.key === "Enter") return event.target.click();
    const last = this.items.length - 1;
    const steps = { ArrowUp: at - 1, ArrowDown: at + 1, PageUp: at - 15, PageDown: at + 15, Home: 0, End: last };
    if (!(event.key in steps)) return;
    event.preventDefault();
    const next = Math.max(0, Math.min(steps[event.key], last));
    if (next >= this.limit) this.#showAll(next);
    this.body.rows[next].focus();
    makeTabStop(this.body, this.body.rows[next]);
    // A table in the details would vanish under the keys if the selection followed them.
    if (!byId("detail").contains(this.body)) select(this.target(this.items[next]), { replace: true });
  }
}

/** A fraction, over a bar that is as long. */
const bar = (fraction) =>
  html("span", { class: "bar", style: `--length: ${100 * fraction}%` }, percent(fraction));
