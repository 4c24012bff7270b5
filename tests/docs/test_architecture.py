"""What the page on the architecture quotes and names is what the code has."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/architecture.md").read_text()
BLOCKS = re.findall(r"^```(\w+) ?(\w*) ?(\S*)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def missing_lines(excerpt, text):
    """The lines of `excerpt` that `text` does not have in that order, whatever their indents."""
    lines = (line.strip() for line in text.splitlines())
    wanted = (line.strip() for line in excerpt.splitlines() if line.strip() != "…")
    patterns = (".*".join(map(re.escape, line.split("…"))) for line in wanted)
    return [p for p in patterns if not any(re.fullmatch(p, line) for line in lines)]


def test_the_excerpts_are_what_the_example_compiles_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(next(code for language, _, _, code in BLOCKS if language == "python"), names)
    excerpts = [block[1:] for block in BLOCKS if block[0] != "python"]
    assert excerpts
    for relation, source, excerpt in excerpts:
        text = names["after"][source] if relation == "after" else Path(source).read_text()
        assert missing_lines(excerpt, text) == [], text


def test_the_files_that_it_names_exist():
    paths = re.findall(r"`(\w+/[\w/]+\.(?:py|[ch]|txt))`", PAGE)
    homes = (ROOT, ROOT / "pkg/ferrule")
    assert paths
    assert [path for path in paths if not any((home / path).exists() for home in homes)] == []
