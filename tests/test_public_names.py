"""What is listed in `public_names.txt` stays for good.

A name can be added, and so can a parameter that has a default, but neither is ever removed. After
adding one, rewrite the list with `PYTHONPATH=docs python tests/test_public_names.py`.
"""

import importlib
from pathlib import Path

import click
import pytest

from ferrule.cli import main
from public_api import MODULES, entries, signature

PINNED = Path(__file__).with_name("public_names.txt")


def line(owner, entry):
    if entry.parameters is None:
        return f"{owner}.{entry.name}"
    return f"{owner}.{entry.name}({', '.join(signature(entry, typed=False))})"


def surface():
    homes = {entry.origin: module for module in MODULES for entry in entries(module)}
    for module in MODULES:
        for entry in entries(module):
            yield line(module, entry)
            if homes[entry.origin] == module:
                owner = f"{module}.{entry.name}"
                yield from (line(owner, member) for member in entry.members)
                yield from (f"{owner}.{rule}" for rule in entry.rules)
                yield from (f"{owner} is a {base.rpartition('.')[2]}" for base in entry.bases)
    for name, command in main.commands.items():
        options = (param for param in command.params if isinstance(param, click.Option))
        yield from (f"ferrule {name} {flag}" for option in options for flag in option.opts)


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_can_be_imported(name):
    module = importlib.import_module(name)
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


@pytest.mark.slow
def test_the_public_surface_is_the_pinned_one():
    assert sorted(surface()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{name}\n" for name in sorted(surface())))
