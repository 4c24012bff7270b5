"""The command line. Tables go to stdout and progress to stderr."""

import argparse
import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks import machine, tools
from benchmarks.engines import FERRULE, ONNXRUNTIME
from benchmarks.language import gguf
from benchmarks.language.cases import CASES
from benchmarks.language.engines import GENAI, LLAMA_CPP
from benchmarks.language.report import print_run
from benchmarks.language.suite import Options, run_case

ENGINES = (FERRULE, ONNXRUNTIME, GENAI, LLAMA_CPP)
PEER_VERSIONS = {"onnxruntime-genai": tools.GENAI_VERSION, gguf.PACKAGE: gguf.VERSION}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.language",
        description="Times language models beside ONNX Runtime, its GenAI library and llama.cpp.",
        epilog="The exit status is 1 if an engine fails or Ferrule gives a wrong answer.",
    )
    add = parser.add_argument
    add("names", nargs="*", help=f"from {', '.join(CASES)} (default: all)")
    add("--engines", choices=ENGINES, nargs="+", default=ENGINES, help="default: all")
    add("--threads", type=int, nargs="+", default=[1, 2], metavar="N", help="default: 1 2")
    add(
        "--contexts",
        type=int,
        nargs="+",
        default=[128, 1000],
        metavar="N",
        help="default: 128 1000",
    )
    add("--rounds", type=int, default=9, metavar="N", help="default: 9")
    add("--no-compile", action="store_true", help="use cached builds, and do not time compiles")
    add("--json", type=Path, metavar="FILE", help="also write every figure to FILE")
    arguments = parser.parse_args()

    if unknown := [name for name in arguments.names if name not in CASES]:
        parser.error(f"no case named {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if min(*arguments.threads, *arguments.contexts, arguments.rounds) < 1:
        parser.error("--threads, --contexts and --rounds must be at least 1")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    options = Options(
        arguments.engines,
        arguments.threads,
        arguments.contexts,
        arguments.rounds,
        measures_compiles=not arguments.no_compile,
    )
    cases = [
        run_case(CASES[name], options, partial(print, f"{name}:", file=sys.stderr))
        for name in arguments.names or CASES
    ]
    description = machine.describe([FERRULE, ONNXRUNTIME]) | PEER_VERSIONS
    print_run(description, cases)
    if arguments.json:
        run = {"machine": description, "cases": [asdict(case) for case in cases]}
        arguments.json.write_text(json.dumps(run, indent=2) + "\n")
    return int(any(case.failures for case in cases))


if __name__ == "__main__":
    sys.exit(main())
