"""Extensions of an instruction set: how a compiler reports them, and how it is held to them."""

from collections.abc import Collection

from ferrule.target.description import Target

__all__ = ["BASELINE_FLAGS", "FEATURE_MACROS", "exact_flags", "features_in", "possible_features"]

FEATURE_MACROS = {
    "x86_64": {
        "sse3": "__SSE3__",
        "ssse3": "__SSSE3__",
        "sse4.1": "__SSE4_1__",
        "sse4.2": "__SSE4_2__",
        "sse4a": "__SSE4A__",
        "popcnt": "__POPCNT__",
        "lzcnt": "__LZCNT__",
        "movbe": "__MOVBE__",
        "bmi": "__BMI__",
        "bmi2": "__BMI2__",
        "gfni": "__GFNI__",
        "f16c": "__F16C__",
        "fma": "__FMA__",
        "avx": "__AVX__",
        "avx2": "__AVX2__",
        "avxvnni": "__AVXVNNI__",
        "avx512f": "__AVX512F__",
        "avx512bf16": "__AVX512BF16__",
        "avx512bitalg": "__AVX512BITALG__",
        "avx512bw": "__AVX512BW__",
        "avx512cd": "__AVX512CD__",
        "avx512dq": "__AVX512DQ__",
        "avx512fp16": "__AVX512FP16__",
        "avx512ifma": "__AVX512IFMA__",
        "avx512vbmi": "__AVX512VBMI__",
        "avx512vbmi2": "__AVX512VBMI2__",
        "avx512vl": "__AVX512VL__",
        "avx512vnni": "__AVX512VNNI__",
        "avx512vpopcntdq": "__AVX512VPOPCNTDQ__",
    },
    "aarch64": {
        "neon": "__ARM_NEON",
        "fma": "__ARM_FEATURE_FMA",
        "crc": "__ARM_FEATURE_CRC32",
        "lse": "__ARM_FEATURE_ATOMICS",
        "rdm": "__ARM_FEATURE_QRDMX",
        "fp16": "__ARM_FEATURE_FP16_VECTOR_ARITHMETIC",
        "dotprod": "__ARM_FEATURE_DOTPROD",
        "sha3": "__ARM_FEATURE_SHA3",
        "i8mm": "__ARM_FEATURE_MATMUL_INT8",
        "bf16": "__ARM_FEATURE_BF16_VECTOR_ARITHMETIC",
        "sve": "__ARM_FEATURE_SVE",
        "sve2": "__ARM_FEATURE_SVE2",
    },
    "arm": {"dsp": "__ARM_FEATURE_DSP", "fma": "__ARM_FEATURE_FMA", "mve": "__ARM_FEATURE_MVE"},
    "wasm32": {"simd128": "__wasm_simd128__"},
    "generic": {},
}
"""The extensions that a target can have. `csrc/ferrule_cpu.h` tests a 64-bit CPU for each."""

_UNASKED_MACROS = {
    "apxf": "__APX_F__",
    "avx10.1": "__AVX10_1__",
    "avx10.2": "__AVX10_2__",
    "avxifma": "__AVXIFMA__",
    "avxneconvert": "__AVXNECONVERT__",
    "avxvnniint8": "__AVXVNNIINT8__",
    "avxvnniint16": "__AVXVNNIINT16__",
    "fma4": "__FMA4__",
    "tbm": "__TBM__",
    "xop": "__XOP__",
    "cssc": "__ARM_FEATURE_CSSC",
    "fcma": "__ARM_FEATURE_COMPLEX",
    "frint": "__ARM_FEATURE_FRINT",
    "mops": "__ARM_FEATURE_MOPS",
    "rcpc": "__ARM_FEATURE_RCPC",
}
"""Features that Ferrule never turns on, but that a compiler uses if `CC` or a `Target` does."""

BASELINE_FLAGS = {"x86_64": ("-march=x86-64",), "aarch64": ("-march=armv8-a",), "generic": ()}
"""The flags for code that every CPU of an architecture can run."""

_LEVELS = ("-march=x86-64-v2", "-march=x86-64-v3", "-march=x86-64-v4")
_THIS_CPU = ("-march=native", "-mcpu=native")
_ARMV8_2 = frozenset({"crc", "lse", "rdm"})
_ARM_MODIFIERS = ("fp16", "dotprod", "sha3", "i8mm", "bf16", "sve", "sve2")


def features_in(macros: Collection[str], arch: str) -> frozenset[str]:
    """The features that a compiler offers, given the macros that it predefines."""
    return frozenset(name for name, macro in FEATURE_MACROS[arch].items() if macro in macros)


def possible_features(macros: Collection[str], arch: str) -> frozenset[str]:
    """Every feature that a compiler with these macros might use, and so that a CPU must have."""
    unasked = {name for name, macro in _UNASKED_MACROS.items() if macro in macros}
    return features_in(macros, arch) | unasked


def exact_flags(target: Target) -> tuple[str, ...]:
    """The target's flags, with one that names a CPU or a level replaced by one for each feature.

    `-march=native` would also turn on what is newer than the check at load time, and compilers
    before GCC 11 have no names for the levels.
    """
    flags: list[str] = []
    for flag in target.flags:
        flags += _spelled_out(target) if flag in _LEVELS + _THIS_CPU else [flag]
        if flag in _THIS_CPU:
            flags.append("-mtune=native")
    return tuple(flags)


def _spelled_out(target: Target) -> list[str]:
    if target.arch == "x86_64":
        known = (name for name in FEATURE_MACROS["x86_64"] if name in target.features)
        return [*BASELINE_FLAGS["x86_64"], *(f"-m{name}" for name in known)]
    # GCC's intrinsics for these extensions need Armv8.2, which every CPU that has one implements.
    modifiers = [name for name in _ARM_MODIFIERS if name in target.features]
    if modifiers and target.features >= _ARMV8_2:
        return ["+".join(["-march=armv8.2-a", *modifiers])]
    return ["+".join(["-march=armv8-a", *modifiers])]
