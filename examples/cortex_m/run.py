"""Builds small networks into firmware for Cortex-M cores, and checks each in QEMU against the host.

python examples/cortex_m/run.py [--core cortex-m55] [--network resnet8] [--float32]
"""

import argparse
import tempfile
from pathlib import Path

import emulate
import networks
import numpy as np
import onnx

import ferrule as fr

CORES = ["cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55"]
FRAMES = 20


def int8(path: Path, core: str, folder: Path) -> tuple[emulate.Outcome, str]:
    """The firmware handles bytes alone. Here the host turns floats into them, and back."""
    export = fr.export_c(path, folder, name="net", target=core, quantized_io=True)
    (x_scale, x_zero), (y_scale, y_zero) = emulate.levels(folder)
    x = networks.sample(onnx.load(path), seed=0)
    levels = np.clip(np.rint(x / np.float32(x_scale)) + x_zero, -128, 127).astype(np.int8)
    expected = np.int8(np.rint(fr.compile(path)(x) / y_scale) + y_zero)
    outcome = emulate.run(export, folder, core, levels[None], expected)
    return outcome, f"{np.abs(outcome.outputs.astype(int) - expected).max()} steps"


def float32(path: Path, core: str, folder: Path) -> tuple[emulate.Outcome, str]:
    export = fr.export_c(path, folder, name="net", target=core)
    x = networks.sample(onnx.load(path), seed=0)
    expected = fr.compile(path)(x)
    outcome = emulate.run(export, folder, core, x[None], expected)
    return outcome, f"{np.abs(outcome.outputs - expected).max():.0e}"


def streaming(core: str, folder: Path) -> tuple[emulate.Outcome, str]:
    """The firmware gives the GRU one frame at a time, and the model keeps its own hidden state."""
    model, state = networks.gru(), {"hidden": "next_hidden"}
    export = fr.export_c(model, folder, name="net", target=core, state=state)
    frames = np.stack([networks.sample(model, seed) for seed in range(FRAMES)])
    stream = fr.compile(model, state=state).stream()
    expected = np.concatenate([stream(frame) for frame in frames])
    outcome = emulate.run(export, folder, core, frames, expected[0])
    return outcome, f"{np.abs(outcome.outputs - expected).max():.0e}"


def main() -> None:
    names = [*networks.TINY, "gru"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--core", action="append", help="any Cortex-M target")
    parser.add_argument("--network", action="append", choices=names)
    parser.add_argument("--float32", action="store_true", help="do not quantise")
    args = parser.parse_args()

    row = "{:10} {:16} {:>12} {:>8} {:>7} {:>6}  {}".format
    print(row("network", "core", "instructions", "flash", "arena", "stack", "from the host"))
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.network or names:
            path = Path(scratch, f"{name}.onnx")
            if name != "gru":
                (onnx.save if args.float32 else networks.write_int8)(networks.TINY[name](), path)
            for core in args.core or CORES:
                folder = Path(scratch, name, core)
                if name == "gru":
                    outcome, error = streaming(core, folder)
                else:
                    outcome, error = (float32 if args.float32 else int8)(path, core, folder)
                figures = outcome.instructions, outcome.flash, outcome.arena, outcome.stack
                print(row(name, core, *(f"{figure:,}" for figure in figures), error), flush=True)


if __name__ == "__main__":
    main()
