"""Packages that can't share the benchmarks' environment, or that only one recipe needs.

Each set is installed in a folder of its own, which comes first on the path of the processes that
use it. They find the rest, such as PyTorch, in the benchmarks' environment.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cache import cached

ROOT = Path(__file__).parents[1]

Environment = Callable[[], dict[str, str]]
"""Gives the variables that a process needs, after installing whatever they point to."""


@dataclass(frozen=True)
class Tool:
    name: str
    requirements: tuple[str, ...]
    """All that the benchmarks' environment lacks, since dependencies are not followed."""

    def folder(self) -> Path:
        """Where the packages are, which are installed on first use."""
        return cached(f"tools/{self.name}", self._install)

    def environment(self) -> dict[str, str]:
        """The variables that let a Python process import these packages."""
        return {"PYTHONPATH": os.pathsep.join([str(self.folder()), *sys.path])}

    def _install(self, folder: Path) -> None:
        options = ("--quiet", "--no-deps", "--no-compile", "--target", folder)
        run_module("pip", "install", *options, *self.requirements)


OPTIMUM = Tool(
    "optimum",
    (
        "optimum==2.1.0",
        "optimum-onnx==0.1.0",
        "transformers==4.57.6",
        "huggingface_hub==0.36.2",
        "tokenizers==0.22.2",
        *("requests", "certifi", "charset-normalizer", "idna", "urllib3"),
    ),
)
"""Optimum needs an older Transformers."""
TORCHVISION = Tool("torchvision", ("torchvision==0.28.0", "pillow"))
"""Transformers imports torchvision if it is there, which fails beside a CPU build of PyTorch."""
TOKENIZERS = Tool("tokenizers", ("tokenizers>=1.0",))
"""The examples use this release, and Transformers an older one."""
PIPER_TTS = Tool("piper-tts", ("piper-tts==1.8.0", "pathvalidate"))
GENAI_VERSION = "0.18.0"
GENAI = Tool("genai", (f"onnxruntime-genai=={GENAI_VERSION}",))


def run_module(module: str, *arguments: str | Path, environment: Environment = dict) -> None:
    """Runs `python -m module`, whose output goes to stderr, clear of the tables."""
    subprocess.run(
        [sys.executable, "-m", module, *arguments],
        check=True,
        stdout=sys.stderr,
        cwd=ROOT,
        env={**os.environ, **environment()},
    )
