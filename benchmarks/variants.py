"""A library for every x86-64 CPU beside a native one: `python -m benchmarks.variants resnet50`.

A second row stands for a CPU without AVX-512, whose variant repacks its weights. There the native
build has AVX-512 masked, and the library's best variant asks for a feature that no CPU has.
"""

import dataclasses
import statistics
import time
from pathlib import Path

import click

import ferrule as fr
from benchmarks.cases import CASES
from ferrule.target import NAMED_TARGETS, native_target
from ferrule.toolchain import Compiler

_MEGABYTE = 1e6


def _pairs() -> dict[str, tuple[object, object]]:
    """For each kind of CPU, the target of a single build and those of a library."""
    best = NAMED_TARGETS["x86-64-v4-vnni"]
    unreachable = dataclasses.replace(best, features=best.features | {"absent"})
    masked = native_target(Compiler.find().macros(("-march=native", "-mno-avx512f")))
    return {"native": ("native", "x86-64"), "avx2": (masked, [unreachable, "x86-64-v3"])}


def _seconds(call, *args) -> float:
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True, type=click.Choice(list(CASES)))
@click.option("--folder", type=Path, default=Path("build/variants"), help="Keeps the libraries.")
@click.option("--rounds", default=21, help="Alternating runs of each, on one thread.")
@click.option("--cpu", "cpus", multiple=True, default=["native", "avx2"], help="native or avx2.")
def main(names: tuple[str, ...], folder: Path, rounds: int, cpus: tuple[str, ...]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        case = CASES[name]
        for cpu in cpus:
            targets = _pairs()[cpu]
            paths = [folder / f"{name}-{cpu}-{kind}.so" for kind in ("single", "many")]
            for path, target in zip(paths, targets, strict=True):
                if not path.exists():
                    fr.compile(case.model.fetch(), target=target).save(path)
            loading = min(_seconds(fr.load, paths[1]) for _ in range(3))
            single, many = (fr.load(path, threads=1) for path in paths)
            feed = case.inputs.draw(0)
            times = [(_seconds(many.run, feed), _seconds(single.run, feed)) for _ in range(rounds)]
            ratio = statistics.median(a / b for a, b in times)
            sizes = [path.stat().st_size / _MEGABYTE for path in paths]
            click.echo(
                f"{name} as {many.manifest.target}: {sizes[1]:.1f} MB, "
                f"{sizes[1] / sizes[0]:.2f} of a single build's size, loads in "
                f"{loading * 1e3:.0f} ms, {ratio:.2f} of its time"
            )


if __name__ == "__main__":
    main()
