"""Packages that are written for ONNX Runtime, with only its session class replaced."""

import importlib
import pkgutil
from functools import partial

import numpy as np
import onnxruntime
import pytest

import ferrule as fr
from support.real_models import benchmarks

pytestmark = pytest.mark.downloads


def on_both(monkeypatch, load):
    """What `load` gives with ONNX Runtime's session class, and with Ferrule's."""
    theirs = load()
    monkeypatch.setattr(onnxruntime, "InferenceSession", fr.InferenceSession)
    ours = load()
    assert isinstance(ours.session, fr.InferenceSession)
    for side in ("get_inputs", "get_outputs"):
        expected, actual = (
            [(x.name, x.type, x.shape) for x in getattr(client.session, side)()]
            for client in (theirs, ours)
        )
        assert actual == expected
    return theirs, ours


@pytest.fixture(scope="module")
def speech():
    """Two sentences that piper-tts speaks on each class, without noise."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(benchmarks("tools").PIPER_TTS.folder())
        piper, hub = map(importlib.import_module, ("piper", "huggingface_hub"))
        repository, voice = benchmarks("speech").PIPER
        files = [hub.hf_hub_download(repository, name) for name in (voice, f"{voice}.json")]
        voices = on_both(patch, partial(piper.PiperVoice.load, *files))
        config = piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
        text = "Compilers can be dropped in. Nothing else has to change."
        return [[x.audio_float_array for x in voice.synthesize(text, config)] for voice in voices]


def test_piper_tts(speech):
    assert len(speech[1]) == 2
    for expected, actual in zip(*speech, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3, strict=True)


def test_silero_vad(speech, monkeypatch):
    silero, torch = map(importlib.import_module, ("silero_vad", "torch"))
    pause, (first, second) = np.zeros(20000, np.float32), speech[0]
    audio = np.concatenate([pause, first, pause, second, pause])
    audio = torch.from_numpy(audio[np.arange(0, len(audio), 22050 / 16000).astype(int)])
    models = on_both(monkeypatch, partial(silero.load_silero_vad, onnx=True))
    expected, actual = (silero.get_speech_timestamps(audio, model) for model in models)
    assert len(actual) == 2
    assert actual == expected
    expected, actual = (m.audio_forward(torch.stack([audio[::2]] * 2), 8000) for m in models)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.fixture(scope="module")
def optimum():
    with benchmarks("child").Child(benchmarks("tools").OPTIMUM.environment()) as process:
        yield process


@pytest.mark.parametrize("task", ["SequenceClassification", "CausalLM", "Seq2SeqLM"])
def test_optimum(optimum, task, tmp_path):
    compare = Elsewhere("support.optimum_client:compare")
    for expected, actual in optimum.call(compare, task, tmp_path):
        if isinstance(expected, dict):
            assert actual == expected
        else:
            np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


class Elsewhere(str):
    """The name of a function that this process cannot import. It is unpickled as that function."""

    def __reduce__(self):
        return pkgutil.resolve_name, (str(self),)
