"""The benchmarks' models. Their packages are imported late, since most sessions lack them."""

import importlib
import os
import subprocess
import sys

from support.examples import EXAMPLES


def benchmarks(module):
    return importlib.import_module(f"benchmarks.{module}")


def fetch(name):
    """The model's path, its inputs at the timed size, and the oracle."""
    case = benchmarks("cases").CASES[name]
    path = case.model.fetch()
    return path, case.inputs.draw(0), benchmarks("reference").Reference(path)


def run_example(name, *arguments, typed=""):
    """What the script prints, when its input is `typed`."""
    environment = os.environ | benchmarks("tools").TOKENIZERS.environment()
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True, env=environment, input=typed)
