"""Chats with SmolLM2-135M-Instruct in 4 bits. One stream holds the whole conversation.

    pip install 'tokenizers>=1.0' onnxruntime-genai onnx_ir torch transformers
    python examples/chat.py [FOLDER]

The first run downloads the model and quantises it into FOLDER with ONNX Runtime GenAI's builder,
which is all that the last four packages are for. Each line of input is a turn, and an empty one
starts a new conversation.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import ferrule as fr

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path.home() / ".cache" / "ferrule-examples" / "smollm2"
OPENING = "<|im_start|>system\nYou are a helpful assistant."
END_OF_TURN = "<|im_end|>"
CONTEXT, LONGEST_ANSWER = 8192, 400
TEMPERATURE, CANDIDATES = 0.6, 40


def prepare(folder: Path) -> None:
    """Makes the model's files, unless they are there."""
    if (folder / "model.onnx").exists() and (folder / "tokenizer.json").exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", REPOSITORY]
        options = ["-p", "int4", "-e", "cpu", "-o", str(folder), "-c", scratch]
        subprocess.run(
            [*builder, *options, "--extra_options", "hf_token=false"],
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
            stdout=sys.stderr,
            check=True,
        )


def sample(logits: np.ndarray, rng: np.random.Generator) -> int:
    """One of the likeliest tokens, each as often as its softened probability says."""
    best = np.argpartition(logits, -CANDIDATES)[-CANDIDATES:]
    weights = np.exp((logits[best].astype(np.float64) - logits[best].max()) / TEMPERATURE)
    return int(rng.choice(best, p=weights / weights.sum()))


class Conversation:
    """Each turn reads only its own tokens, since the stream's caches hold those before it."""

    def __init__(self, model: fr.Model, tokenizer: Tokenizer, seed: int | None = None) -> None:
        self._stream, self._tokenizer = model.stream(), tokenizer.compile()
        self._rng = np.random.default_rng(seed)
        (self._end,) = self._tokenizer.encode(END_OF_TURN).ids
        self.length = 0

    def answer(self, question: str) -> Iterator[str]:
        """The answer's text, in pieces as they are generated."""
        turn = f"{END_OF_TURN}\n<|im_start|>user\n{question}{END_OF_TURN}\n<|im_start|>assistant\n"
        unread = list(self._tokenizer.encode(turn if self.length else OPENING + turn).ids)
        pending: list[int] = []
        for _ in range(LONGEST_ANSWER):
            if self.length + len(unread) > CONTEXT:
                yield "[The conversation is too long. An empty line starts another.]"
                return
            if (token := sample(self._read(unread), self._rng)) == self._end:
                return
            unread, pending = [token], [*pending, token]
            # A character may take several tokens.
            if not (text := self._tokenizer.decode(pending)).endswith("\N{REPLACEMENT CHARACTER}"):
                pending = []
                yield text
        self._read(unread)

    def _read(self, tokens: Sequence[int]) -> np.ndarray:
        """The logits of the token that follows."""
        mask = np.ones((1, self.length + len(tokens)), np.int64)
        logits: np.ndarray = self._stream(input_ids=np.array([tokens]), attention_mask=mask)
        self.length += len(tokens)
        return logits[0]


def main() -> None:
    if len(sys.argv) > 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]) if len(sys.argv) == 2 else FOLDER
    prepare(folder)
    model = fr.compile(folder / "model.onnx", state="auto", outputs={"logits": np.s_[:, -1]})
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    conversation = Conversation(model, tokenizer)
    print("> ", end="", flush=True)
    for line in sys.stdin:
        if line.strip():
            start, before = time.perf_counter(), conversation.length
            for piece in conversation.answer(line.strip()):
                print(piece, end="", flush=True)
            seconds = time.perf_counter() - start
            print(f"\n[{conversation.length - before} tokens read and written in {seconds:.1f} s]")
        else:
            conversation = Conversation(model, tokenizer)
        print("> ", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
