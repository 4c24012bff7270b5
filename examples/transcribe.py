"""Transcribes a WAV file of any rate, length and number of channels with Whisper.

    pip install soundfile soxr 'tokenizers>=1.0'
    python examples/transcribe.py whisper-tiny speech.wav

The first argument is a folder that Optimum wrote, in an environment of its own:

    pip install 'optimum-onnx[onnxruntime]'
    optimum-cli export onnx --model openai/whisper-tiny whisper-tiny
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ferrule as fr

RATE = 16000
WINDOW = 30 * RATE
"""The samples that Whisper hears at once."""
FRAME, HOP = 400, 160
Floats = NDArray[np.float32]


def read_audio(path: str) -> Floats:
    """The file's sound as one channel, at Whisper's rate."""
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(axis=1), rate, RATE)


def windows(audio: Floats) -> Iterator[Floats]:
    """Pieces that Whisper can hear, each cut at the quietest tenth of its last five seconds."""
    while len(audio) > WINDOW:
        earliest, step = WINDOW - 5 * RATE, RATE // 10
        loudness = np.square(audio[earliest:WINDOW]).reshape(-1, step).sum(axis=1)
        cut = earliest + loudness.argmin() * step + step // 2
        yield audio[:cut]
        audio = audio[cut:]
    yield audio


def mel_filters(bands: int) -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, which is linear below 1 kHz, or 15 mels."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / growth, bands + 2)
    edges = 1000 * np.where(mels < 15, mels / 15, np.exp((mels - 15) * growth))
    hertz = np.fft.rfftfreq(FRAME, 1 / RATE)
    corners = sliding_window_view(edges, 3)
    return np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners])


def log_mel(audio: Floats, bands: int) -> Floats:
    """The spectrogram of one window, scaled as Whisper was trained."""
    padded = np.pad(np.pad(audio, (0, WINDOW - len(audio))), FRAME // 2, mode="reflect")
    frames = sliding_window_view(padded, FRAME)[:WINDOW:HOP] * np.hanning(FRAME + 1)[:-1]
    power = mel_filters(bands) @ np.square(np.abs(np.fft.rfft(frames))).T
    level = np.log10(power.clip(1e-10))
    return (level.clip(level.max() - 8) / 4 + 1).astype(np.float32)


class Whisper:
    """A multilingual model. One build of the decoder reads the prompt and then each new token."""

    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "generation_config.json").read_bytes())
        self.encoder = fr.compile(folder / "encoder_model.onnx")
        self.decoder = fr.compile(folder / "decoder_model_merged.onnx")
        self.empty_cache = {
            spec.name: np.empty((1, spec.shape[1], 0, spec.shape[3]), spec.dtype)
            for spec in self.decoder.inputs
            if spec.name.startswith("past_key_values.")
        }

    def tokens(self, audio: Floats) -> Iterator[int]:
        """The likeliest next token, until the text of one window ends."""
        config = self.config
        heard = self.encoder(log_mel(audio, self.encoder.inputs[0].shape[1])[None])
        feed = {"encoder_hidden_states": heard, "use_cache_branch": [False], **self.empty_cache}

        # What follows the start token is the language, or a token that says that nobody speaks.
        start, no_timestamps = config["decoder_start_token_id"], config["no_timestamps_token_id"]
        logits = self.decoder.run(feed | {"input_ids": [[start]]})["logits"][0, -1]
        if logits.argmax() == no_timestamps - 1:
            return
        language = max(config["lang_to_id"].values(), key=lambda token: logits[token])

        unread = [start, language, config["task_to_id"]["transcribe"], no_timestamps]
        for step in range(config["max_length"] // 2):
            outputs = self.decoder.run(feed | {"input_ids": [unread]})
            logits = outputs.pop("logits")[0, -1, : config["eos_token_id"] + 1]
            logits[[token for token in config["suppress_tokens"] if token < len(logits)]] = -np.inf
            unread = [int(logits.argmax())]
            if unread == [config["eos_token_id"]]:
                return
            yield unread[0]
            # Only the first step computes the keys and values of what was heard.
            for name, value in outputs.items():
                if step == 0 or ".decoder." in name:
                    feed[name.replace("present", "past_key_values")] = value
            feed["use_cache_branch"] = [True]


def main() -> None:
    if len(sys.argv) != 3 or not Path(sys.argv[1], "decoder_model_merged.onnx").exists():
        sys.exit(__doc__)
    folder, path = Path(sys.argv[1]), sys.argv[2]
    try:
        audio = read_audio(path)
    except soundfile.LibsndfileError as error:
        sys.exit(str(error))
    whisper = Whisper(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    for window in windows(audio):
        if text := tokenizer.decode(list(whisper.tokens(window))).strip():
            print(text, flush=True)


if __name__ == "__main__":
    main()
