"""What is listed in `public_names.txt` stays for good. A name can be added, but never removed."""

import importlib
import inspect
from pathlib import Path

import click

import ferrule
from ferrule.cli import main

MODULES = """
arith backends errors frontend.onnx ir ir.elementwise onnx_backend ops passes passes.partition
rewrite session tools
"""


def surface():
    for name in ferrule.__all__:
        value = getattr(ferrule, name)
        yield f"ferrule.{name}"
        if inspect.isfunction(value):
            yield from (f"ferrule.{name}({param})" for param in inspect.signature(value).parameters)
    for cls in (ferrule.InferenceSession, ferrule.Model, ferrule.Stream):
        yield from (f"ferrule.{cls.__name__}.{name}" for name in vars(cls) if name[0] != "_")
    for module in (importlib.import_module(f"ferrule.{name}") for name in MODULES.split()):
        yield from (f"{module.__name__}.{name}" for name in module.__all__ if hasattr(module, name))
    for name, command in main.commands.items():
        options = (param for param in command.params if isinstance(param, click.Option))
        yield from (f"ferrule {name} {flag}" for option in options for flag in option.opts)


def test_the_public_surface_is_the_pinned_one():
    assert (
        sorted(surface()) == Path(__file__).with_name("public_names.txt").read_text().splitlines()
    )
