"""Rewrites the pages of reference/ from the docstrings: `python docs/reference_pages.py`."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

from public_api import MODULES, RETURNED, Entry, entries, find, signature

FOLDER = Path(__file__).with_name("reference")
NOTE = "<!-- Written by reference_pages.py from the docstrings. Edit those, and run it. -->"
INTRODUCTION = """\
# Reference

Every public name, method and attribute. All of them [keep working](../python.md#what-stays) in
later releases, and all else is private. A class lists its own members, and links to the class from
which it has the rest. The [glossary](../architecture.md#glossary) explains the terms.
"""


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    # A name that several modules export is described in the last, which is the most specific.
    homes = {entry.origin: module for module in MODULES for entry in entries(module)}
    rows = [f"| [`{m}`]({m}.md) | {_summary(find(m).docstring)} |" for m in MODULES]
    index = "\n".join([NOTE, INTRODUCTION, "| Module | What it holds |", "|---|---|", *rows])
    texts = {f"{module}.md": "\n\n".join(_page(module, homes)) for module in MODULES}
    return {name: f"{text}\n" for name, text in {"README.md": index, **texts}.items()}


def _page(module: str, homes: dict[str, str]) -> Iterator[str]:
    yield f"{NOTE}\n# `{module}`"
    yield from _prose(find(module).docstring)
    values = [entry for entry in entries(module) if entry.kind in ("attribute", "module")]
    others = [entry for entry in entries(module) if entry not in values]
    anchors = _anchors(others)
    if others:
        yield ", ".join(f"[`{entry.name}`](#{anchors[entry.name]})" for entry in others)
    if values:
        yield _table("Value", [(_typed(value), value.docstring) for value in values])
    for entry in others:
        yield f"## `{entry.name}`"
        if (home := homes[entry.origin]) == module:
            yield from _description(entry, homes)
        else:
            yield f"{_summary(entry.docstring)} See [`{home}`]({_link(entry.origin, homes)})."


def _description(entry: Entry, homes: dict[str, str]) -> Iterator[str]:
    if entry.parameters is not None:
        yield _declaration(entry.name, entry)
    yield from _prose(entry.docstring)
    if any(entry.origin in returned for returned in RETURNED.values()):
        yield "Functions return it, but the class is not exported."
    if entry.bases:
        links = (f"[`{find(base).name}`]({_link(base, homes)})" for base in entry.bases)
        yield f"Derives from {', '.join(links)}."
    if entry.rules:
        yield f"Has the rules {', '.join(f'`{rule}`' for rule in entry.rules)}."
    bare = [member for member in entry.members if member.is_enum_member and not member.docstring]
    if bare:
        yield f"Its values are {', '.join(f'`{member.name}`' for member in bare)}."
    if attributes := [m for m in entry.members if m.kind == "attribute" and m not in bare]:
        yield _table("Attribute", [(_typed(member), member.docstring) for member in attributes])
    for method in entry.members:
        if method.kind == "function":
            yield f"### `{entry.name}.{method.name}`"
            yield _declaration(method.name, method)
            yield from _prose(method.docstring)


def _declaration(name: str, entry: Entry) -> str:
    """The signature as a block of code, with a line for each parameter if it is long."""
    parts = signature(entry, typed=True)
    result = f" -> {entry.annotation}" if entry.annotation else ""
    text = f"{name}({', '.join(parts)}){result}"
    if len(text) > 100:
        text = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])
    return f"```py\n{text}\n```"


def _prose(docstring: griffe.Docstring | None) -> Iterator[str]:
    """A docstring in Markdown. Its attributes are left to the table of members."""
    kinds = griffe.DocstringSectionKind
    for section in docstring.parsed if docstring else ():
        if section.kind is kinds.text:
            yield section.value
        elif section.kind is kinds.parameters:
            rows = [(line.name, griffe.Docstring(line.description)) for line in section.value]
            yield _table("Argument", rows)
        elif section.kind is kinds.raises:
            rows = [(line.annotation, griffe.Docstring(line.description)) for line in section.value]
            yield _table("Raises", rows)
        elif section.kind is not kinds.attributes:
            raise ValueError(f"no Markdown for the {section.kind.value} of {docstring.parent.path}")


def _table(title: str, rows: list[tuple[str, griffe.Docstring | None]]) -> str:
    def cell(text: str) -> str:
        return " ".join(text.split()).replace("|", "\\|")

    lines = (f"| `{cell(str(name))}` | {cell(text.value if text else '')} |" for name, text in rows)
    return "\n".join([f"| {title} | Meaning |", "|---|---|", *lines])


def _typed(entry: Entry) -> str:
    is_plain = entry.annotation in ("", "TypeAlias")
    return entry.name if is_plain else f"{entry.name}: {entry.annotation}"


def _summary(docstring: griffe.Docstring) -> str:
    return docstring.value.partition("\n")[0]


def _anchors(headed: list[Entry]) -> dict[str, str]:
    """The anchor of each heading. The second of `Conv` and `conv` gets a number, as on GitHub."""
    anchors: dict[str, str] = {}
    for entry in headed:
        plain = re.sub(r"\W", "", entry.name.lower())
        anchors[entry.name] = f"{plain}-1" if plain in anchors.values() else plain
    return anchors


def _link(origin: str, homes: dict[str, str]) -> str:
    headed = [entry for entry in entries(homes[origin]) if entry.kind in ("class", "function")]
    name = next(entry.name for entry in headed if entry.origin == origin)
    return f"{homes[origin]}.md#{_anchors(headed)[name]}"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file_name, page in pages().items():
        (FOLDER / file_name).write_text(page)
