"""Targets that only exported C runs on: Arm's Cortex-M cores, and WebAssembly."""

from collections.abc import Iterator

from ferrule.target.description import Target

__all__ = ["EMBEDDED_TARGETS", "is_32_bit", "is_microcontroller", "loads_first"]

_KIB = 1024
_SOFT_FLOAT_REGISTERS = 8
"""With no FPU, floats live in those core registers that a call of the C library preserves."""


def is_microcontroller(target: Target) -> bool:
    """Whether memory is scarce, and floating point slow or absent."""
    return target.arch == "arm"


def is_32_bit(target: Target) -> bool:
    """Whether addresses have 32 bits. Such a target runs exported C, and cannot load a library."""
    return target.arch in ("arm", "wasm32")


def loads_first(target: Target) -> bool:
    """Whether all the loads of a loop's body come before its arithmetic, and so take registers.

    V8 orders WebAssembly's instructions in that way.
    """
    return target.arch == "wasm32"


def _cortex_m(name: str, *features: str, fpu: str | None = None) -> Target:
    """The target for one core. `name` is GCC's, in which `+nofp` leaves out an optional FPU."""
    has_vectors, has_fpu = "mve" in features, "fma" in features
    flags = [f"-mcpu={name}", "-mthumb", f"-mfloat-abi={'hard' if has_fpu else 'soft'}"]
    return Target(
        name=name,
        arch="arm",
        vector_bytes=16 if has_vectors else 0,
        vector_registers=8 if has_vectors else 32 if has_fpu else _SOFT_FLOAT_REGISTERS,
        features=frozenset(features),
        flags=(*flags, f"-mfpu={fpu}") if fpu else tuple(flags),
        # Few have caches. These sizes keep the scratch memory of kernels small.
        l1_bytes=32 * _KIB,
        l2_bytes=32 * _KIB,
    )


def _targets() -> Iterator[Target]:
    yield _cortex_m("cortex-m0", "thumb1")
    yield _cortex_m("cortex-m3")
    for core, fpu in (("m4", "fpv4-sp-d16"), ("m7", "fpv5-sp-d16"), ("m33", "fpv5-sp-d16")):
        yield _cortex_m(f"cortex-{core}", "dsp", "fma", fpu=fpu)
        yield _cortex_m(f"cortex-{core}+nofp", "dsp")
    yield _cortex_m("cortex-m55", "dsp", "fma", "mve")
    yield Target(
        name="wasm32",
        arch="wasm32",
        vector_bytes=16,
        # An engine on x86-64 keeps one of the 16 for itself.
        vector_registers=15,
        features=frozenset({"simd128"}),
        flags=("--target=wasm32-wasi", "-msimd128"),
        l1_bytes=32 * _KIB,
        l2_bytes=512 * _KIB,
    )


EMBEDDED_TARGETS = tuple(_targets())
