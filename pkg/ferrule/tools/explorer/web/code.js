// Listings of C and of IR, with comments, keywords and numbers set apart.

const KEYWORDS = "break|const|continue|def|else|for|if|in|let|restrict|return|static|struct|typedef|while";
const TYPES = String.raw`void|char|int|float|double|bool|u?int\d+_t|size_t|b?[fiu]\d+(?:x\d+)?`;
const TOKEN = new RegExp(
  String.raw`(?<comment>/\*[^]*?\*/)|(?<string>"(?:[^"\\\n]|\\.)*")|\b(?<keyword>${KEYWORDS})\b|` +
    String.raw`\b(?<type>${TYPES})\b|\b(?<number>\d[\w.]*)`,
  "g",
);

/** The lines of a text, each as a list of strings and elements. */
function highlightedLines(text) {
  const lines = [[]];
  const add = (piece, kind) =>
    piece.split("\n").forEach((part, n) => {
      if (n) lines.push([]);
      lines.at(-1).push(kind ? html("span", { class: kind }, part) : part);
    });
  let done = 0;
  for (const found of text.matchAll(TOKEN)) {
    add(text.slice(done, found.index));
    add(found[0], Object.keys(found.groups).find((kind) => found.groups[kind]));
    done = found.index + found[0].length;
  }
  add(text.slice(done));
  return lines;
}

/** A line that is too long wraps under its own indentation, so nothing scrolls sideways. */
function listing(text) {
  const lines = highlightedLines(text.trimEnd()).map((parts) => {
    const indent = parts[0].length - parts[0].trimStart?.().length || 0;
    return html("span", { class: "line", style: `--indent: ${indent + 4}ch` }, parts, "\n");
  });
  return html("pre", { class: lines.length > 1 && "numbered" }, lines);
}
