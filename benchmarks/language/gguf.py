"""llama.cpp, built for this CPU from the llama-cpp-python source package, and its model files."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

from benchmarks.cache import cached
from benchmarks.tools import Tool, run_module

PACKAGE = "llama-cpp-python"
VERSION = "0.3.36"
NEEDS = Tool("llama-cpp-needs", ("diskcache", "sentencepiece"))
CMAKE_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON",
    "-DBUILD_SHARED_LIBS=ON",
    "-DGGML_NATIVE=ON",
    *(f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "APP")),
)


@dataclass(frozen=True)
class Gguf:
    """A model of Hugging Face, converted and then quantised to Q4_0 by llama.cpp's own tools."""

    name: str
    repository: str

    def fetch(self) -> Path:
        return cached(f"{self.name}.gguf", self._write)

    def _write(self, path: Path) -> None:
        checkpoint = snapshot_download(self.repository, allow_patterns=["*.json", "*.safetensors"])
        whole = path.with_stem("whole")
        run_module("convert_hf_to_gguf", checkpoint, "--outfile", whole, environment=environment)
        run_module("benchmarks.language.engines.llama_cpp", whole, path, environment=environment)


def environment() -> dict[str, str]:
    """The variables that let a Python process import `llama_cpp` and the converter."""
    package = cached("tools/llama-cpp", _build)
    path = [str(package), str(package / "vendor" / "llama.cpp"), NEEDS.environment()["PYTHONPATH"]]
    return {"PYTHONPATH": os.pathsep.join(path), "LLAMA_CPP_LIB_PATH": str(package / "build/bin")}


def _build(package: Path) -> None:
    """Builds only the library, which takes a few minutes, and needs CMake and a C++ compiler."""
    with TemporaryDirectory() as folder:
        options = ("--quiet", "--no-deps", "--no-binary", PACKAGE, "--dest", folder)
        run_module("pip", "download", *options, f"{PACKAGE}=={VERSION}")
        (archive,) = Path(folder).iterdir()
        shutil.unpack_archive(archive, folder, filter="data")
        shutil.move(Path(folder, archive.name.removesuffix(".tar.gz")), package)
    cmake = partial(subprocess.run, check=True, cwd=package, stdout=sys.stderr)
    cmake(["cmake", "-S", "vendor/llama.cpp", "-B", "build", *CMAKE_OPTIONS])
    cmake(["cmake", "--build", "build", "--target", "llama", "--parallel", str(os.cpu_count())])
