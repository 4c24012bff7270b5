"""Speaks a text to a WAV file with a Piper voice. One build takes sentences of any length.

    apt install espeak-ng
    pip install huggingface_hub
    python examples/speak.py "Some text." speech.wav

The first run downloads the voice, 64 MB, from Hugging Face. eSpeak NG only turns words into
phonemes. The model draws noise, so another seed gives another delivery.
"""

import json
import re
import shutil
import subprocess
import sys
import time
import unicodedata
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import ferrule as fr

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PAUSE_SECONDS = 0.2


def pronounce(text: str, language: str) -> list[str]:
    """The phonemes of each sentence. Punctuation, which eSpeak drops, is put back."""
    clauses = []
    for words, mark in re.findall(r"""(.+?)(?:([,;:.!?])[.!?"'”)]*(?:\s+|$)|$)""", text, re.DOTALL):
        command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
        spoken = subprocess.check_output(command, input=words, encoding="utf-8")
        # A word of another language comes between notes such as "(fr)" and "(en)".
        if phonemes := re.sub(r"\(.*?\)", "", spoken).split():
            clauses.append(" ".join(phonemes) + mark)
    return re.split(r"(?<=[.!?]) ", " ".join(clauses)) if clauses else []


def speak(model: fr.Model, config: dict[str, Any], phonemes: str) -> NDArray[np.float32]:
    """One sentence. Piper reads it between `^` and `$`, with `_` after each phoneme."""
    table, settings = config["phoneme_id_map"], config["inference"]
    known = [symbol for symbol in unicodedata.normalize("NFD", phonemes) if symbol in table]
    ids = [number for symbol in "_".join(["^", *known, "$"]) for number in table[symbol]]
    scales = [settings["noise_scale"], settings["length_scale"], settings["noise_w"]]
    return model(input=[ids], input_lengths=[len(ids)], scales=scales).ravel()


def write_wav(path: str, samples: NDArray[np.float32], rate: int) -> None:
    with Path(path).open("wb") as file, wave.open(file, "wb") as sound:
        sound.setnchannels(1)
        sound.setsampwidth(2)
        sound.setframerate(rate)
        sound.writeframes(np.round(samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())


def main() -> None:
    if len(sys.argv) != 3 or not shutil.which("espeak-ng"):
        sys.exit(__doc__)
    text, path = sys.argv[1:]
    config = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    if not (sentences := pronounce(text, config["espeak"]["voice"])):
        sys.exit("The text has no word to speak.")
    model, rate = fr.compile(hf_hub_download(REPOSITORY, VOICE)), config["audio"]["sample_rate"]
    model.seed(0)

    start, pause = time.perf_counter(), (0, int(PAUSE_SECONDS * rate))
    samples = np.concatenate([np.pad(speak(model, config, each), pause) for each in sentences])
    seconds = time.perf_counter() - start
    write_wav(path, samples, rate)
    print(f"{path}: {len(samples) / rate:.1f} s of speech, made in {seconds:.2f} s")


if __name__ == "__main__":
    main()
