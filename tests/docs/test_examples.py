"""Runs the Python in each page of the manual, in a process of its own as it may register names."""

import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from ferrule.frontend.onnx.building.registry import converted_operators

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = sorted((ROOT / "docs/reference").glob("*.md"))


def case(page):
    needs_torch = re.search(r"^import torch", page.read_text(), re.MULTILINE)
    return pytest.param(page, id=page.name, marks=[pytest.mark.downloads] if needs_torch else [])


@pytest.mark.parametrize("page", [case(p) for p in PAGES if BLOCK.search(p.read_text())])
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    text, script = page.read_text(), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    (tmp_path / "page.py").write_text(script)
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Those that GitHub gives to the headings. A repeated one gets a number."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    plain = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
    return {f"{name}-{n}" if n else name for name in plain for n in range(plain.count(name))}


@pytest.mark.parametrize("page", [*PAGES, *REFERENCE], ids=lambda p: str(p.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    wanted = defaultdict(set)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        wanted[page.parent / path if path else page].add(anchor)
    for target, names in wanted.items():
        assert target.exists()
        if names := names - {""}:
            assert names - anchors(target) == set(), target


def test_the_operator_table_has_every_converter():
    rows = re.findall(r"^\| Converted.*", (ROOT / "docs/operators.md").read_text(), re.MULTILINE)
    listed = [name for row in rows for name in row.split("|")[3].strip().split(", ")]
    assert sorted(listed) == sorted(name for _, name in converted_operators())
