"""What is timed: each case is a model, and the files that hold it for different engines."""

from dataclasses import dataclass
from functools import partial

from benchmarks.cases import CASES as GRAPHS
from benchmarks.engines import FERRULE, ONNXRUNTIME
from benchmarks.language.engines import GENAI, LLAMA_CPP
from benchmarks.language.gguf import Gguf
from benchmarks.models import Member, Source, from_genai, from_optimum, in_four_bits
from benchmarks.tools import run_module


@dataclass(frozen=True)
class Entry:
    """One engine on one file."""

    engine: str
    model: Source | Gguf
    oracle: Source
    """The ONNX file that gives the right logits, when it runs with float activations."""
    all_logits: bool = False
    """Whether Ferrule computes the logits of the whole prompt, as ONNX Runtime does."""


@dataclass(frozen=True)
class Case:
    name: str
    entries: tuple[Entry, ...]
    quantised: bool = False
    positions: int = 8192
    """The most tokens that the model can read."""


SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLOAT32 = Member("smollm2", from_optimum("smollm2", SMOLLM2, "text-generation-with-past"))
QUANTISED = Member("smollm2-q4", in_four_bits("smollm2-q4", FLOAT32))
BUILT = Member("smollm2-genai", from_genai("smollm2-genai", SMOLLM2))


def _on(model: Source, *peers: str) -> tuple[Entry, ...]:
    """Ferrule, ONNX Runtime and any other peers on one file."""
    return tuple(Entry(engine, model, model) for engine in (FERRULE, ONNXRUNTIME, *peers))


def _seeded(family: str) -> Case:
    name = f"{family}-seeded"
    write = partial(run_module, "benchmarks.language.seeded", family, SMOLLM2)
    entries = _on(Member(name, from_genai(name, write)), GENAI)
    return Case(name, entries, quantised=True, positions=4096)


_FOUR_BITS = (
    Entry(FERRULE, BUILT, BUILT, all_logits=True),
    *_on(BUILT, GENAI),
    Entry(FERRULE, QUANTISED, QUANTISED, all_logits=True),
    *_on(QUANTISED),
    Entry(LLAMA_CPP, Gguf("smollm2-q4_0", SMOLLM2), FLOAT32),
)

CASES = {
    case.name: case
    for case in (
        Case("smollm2-4bit", _FOUR_BITS, quantised=True),
        Case("smollm2-float32", _on(FLOAT32)),
        Case("distilgpt2", _on(GRAPHS["distilgpt2-cached"].model), positions=1024),
        Case("whisper-tiny", _on(GRAPHS["whisper-token"].model), positions=448),
        *map(_seeded, ("qwen3", "phi3", "gemma")),
    )
}
