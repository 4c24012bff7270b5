// Adding figures up, and writing them down.

const DASH = "–";

const sum = (items, key) => items.reduce((total, item) => total + key(item), 0);
const most = (items, key) => items.reduce((best, item) => Math.max(best, key(item)), 0);
const descending = (items, key) => items.toSorted((a, b) => key(b) - key(a));
const distinct = (items) => [...new Set(items)];

const digits = (x) => (x >= 99.95 ? x.toFixed(0) : x >= 1 ? x.toPrecision(3) : x.toFixed(2));
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const percent = (x) => `${(100 * x).toFixed(x < 0.0995 ? 1 : 0)}%`;

/** In the smallest of `units` that needs at most three digits. Each is 1000 of the one before. */
function scaled(amount, units) {
  let step = 0;
  while (amount >= 999.5 && step < units.length - 1) [amount, step] = [amount / 1000, step + 1];
  return `${step ? digits(amount) : amount.toFixed(0)} ${units[step]}`;
}

const duration = (seconds) => scaled(seconds * 1e9, ["ns", "µs", "ms", "s"]);
const memory = (bytes) => scaled(bytes, ["B", "KB", "MB", "GB"]);
const rate = (giga) => (giga < 0.005 ? "<0.01" : digits(giga));

/** A figure that is not known is null, and is shown as a dash. */
const orDash = (value, show) => (value === null ? DASH : show(value));
