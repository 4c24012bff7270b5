"""Builds an exported model into firmware, and runs that in QEMU."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ferrule.export import Export

HERE = Path(__file__).parent
C_TYPES = {"float32": "float", "int8": "int8_t", "uint8": "uint8_t"}


@dataclass(frozen=True)
class Board:
    machine: str
    hertz: float
    flash: int = 0
    ram: int = 0x20000000


BOARDS = {
    # QEMU's one Cortex-M0 board has 16 KB of RAM. A Cortex-M3 runs the same instructions.
    "cortex-m0": Board("mps2-an385", 25e6),
    "cortex-m3": Board("mps2-an385", 25e6),
    "cortex-m4": Board("mps2-an386", 25e6),
    "cortex-m7": Board("mps2-an500", 25e6),
    "cortex-m33": Board("mps2-an505", 20e6, flash=0x10000000, ram=0x38000000),
    "cortex-m55": Board("mps3-an547", 32e6),
}


@dataclass(frozen=True)
class Outcome:
    outputs: np.ndarray
    """A flat row for each frame."""
    instructions: int
    """For one frame."""
    flash: int
    arena: int
    stack: int


def levels(folder: Path) -> list[tuple[float, int]]:
    """The scale and the zero point of the input and of the output, from the header."""
    numbers = re.findall(r"_SCALE (\S+)f\n.*_ZERO_POINT \((.*)\)", (folder / "net.h").read_text())
    return [(float(scale), int(zero_point)) for scale, zero_point in numbers]


def write_sample(folder: Path, frames: np.ndarray, y: np.ndarray) -> None:
    suffix = "f" if frames.dtype == np.float32 else ""
    rows = (", ".join(f"{value!s}{suffix}" for value in frame.ravel()) for frame in frames)
    element, size = C_TYPES[frames.dtype.name], frames[0].size
    lines = [
        f"typedef {C_TYPES[y.dtype.name]} output_element;",
        f"enum {{ OUTPUT_ELEMENTS = {y.size} }};",
        f"static const struct {{ _Alignas(4) {element} elements[{size}]; }} sample[] = {{",
        *(f"    {{{{{row}}}}}," for row in rows),
        "};\n",
    ]
    if "net_step" in (folder / "net.h").read_text():
        lines.append("#define HAS_STATE\n")
    (folder / "sample.h").write_text("\n".join(lines))


def build(export: Export, folder: Path, core: str, main: Path) -> Path:
    board = BOARDS[core.removesuffix("+nofp")]
    compiler, firmware = shlex.split(export.command.partition(" *.c")[0]), folder / "firmware.elf"
    sources = [main, HERE / "board.c", *sorted(folder.glob("*.c"))]
    memory = f"-Wl,--defsym=flash_start={board.flash},--defsym=ram_start={board.ram}"
    linking = ["-nostartfiles", "--specs=nano.specs", memory, "-T", HERE / "board.ld", "-lm"]
    subprocess.run([*compiler, "-I", folder, *sources, *linking, "-o", firmware], check=True)
    return firmware


def boot(firmware: Path, core: str) -> list[int]:
    """The words that it prints."""
    machine = BOARDS[core.removesuffix("+nofp")].machine
    # With this -icount, each instruction takes one nanosecond of the board's time.
    qemu = ["qemu-system-arm", "-M", machine, "-icount", "shift=0", "-kernel", firmware]
    qemu += ["-nographic", "-semihosting", "-nic", "none"]
    ran = subprocess.run(qemu, input=b"", capture_output=True, check=True, timeout=120)
    return [int(line, 16) for line in ran.stderr.splitlines() if len(line) == 8]


def run(export: Export, folder: Path, core: str, frames: np.ndarray, y: np.ndarray) -> Outcome:
    """`folder` holds a model named `net`, with one input, and one output like `y`."""
    write_sample(folder, frames, y)
    firmware = build(export, folder, core, HERE / "firmware.c")
    sizes = subprocess.check_output(["arm-none-eabi-size", firmware], text=True)
    text, data = map(int, sizes.splitlines()[1].split()[:2])
    ticks, stack, *words = boot(firmware, core)
    outputs = np.array(words, "<u4").reshape(len(frames), -1).view(y.dtype)[:, : y.size]
    instructions = round(ticks * 1e9 / BOARDS[core.removesuffix("+nofp")].hertz / len(frames))
    return Outcome(outputs, instructions, text + data - frames.nbytes, export.arena_bytes, stack)
