"""Times the `wasm32` export beside onnxruntime-web, under Node and on one thread.

Run as `python -m benchmarks.web [CASE...]`. It needs Node, npm, Clang, lld and wasi-libc.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import ferrule as fr
from benchmarks.cache import CACHE
from benchmarks.cases import CASES
from benchmarks.reference import Reference

PEER = "onnxruntime-web"
PEER_VERSION = "1.31.1"
FOLDER = CACHE / "web"
SCRIPT = Path(__file__).with_suffix(".mjs")


def prepare(name: str) -> Path:
    """Builds a case, and writes its inputs and the outputs that are expected of it."""
    source, feed, folder = CASES[name].model.fetch(), CASES[name].inputs.draw(0), FOLDER / name
    export = fr.export_c(source, folder, name="model", target="wasm32", weights="file")
    subprocess.run(export.command, shell=True, cwd=folder, check=True)
    tensors = []
    for input_name, array in feed.items():
        array.tofile(folder / f"input_{len(tensors)}")
        tensors.append({"name": input_name, "dtype": array.dtype.name, "shape": array.shape})
    np.float32(Reference(source).run(feed)[0]).tofile(folder / "expected")
    (folder / "case.json").write_text(json.dumps({"source": str(source), "inputs": tensors}))
    return folder


def main(names: list[str]) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    install = ["npm", "install", "--silent", "--ignore-scripts", f"{PEER}@{PEER_VERSION}"]
    subprocess.run([*install, "--prefix", FOLDER], check=True)
    for name in names:
        subprocess.run(["node", SCRIPT, prepare(name)], check=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["dscnn", "mobilenetv2", "minilm"])
