"""Builds a page on which one draws a digit, and the model of `examples/digits` reads it.

python examples/web/build.py site && python -m http.server --directory site
"""

import shutil
import subprocess
import sys
from pathlib import Path

import ferrule as fr

HERE = Path(__file__).parent


def build(site: Path) -> None:
    model = HERE.parent / "digits" / "digits.onnx"
    export = fr.export_c(model, site, name="digits", target="wasm32", dims={"batch": 1})
    subprocess.run(export.command, shell=True, cwd=site, check=True)
    for file in ("index.html", "page.mjs"):
        shutil.copy(HERE / file, site)


if __name__ == "__main__":
    build(Path(sys.argv[1] if len(sys.argv) > 1 else "site"))
