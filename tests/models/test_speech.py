"""Piper, Kokoro and Whisper, where one run beside the oracle is not enough, and their examples."""

import importlib
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule as fr
from support.examples import example
from support.graphs import assert_close
from support.real_models import benchmarks, fetch, run_example

pytestmark = pytest.mark.downloads

SENTENCE = "The quick brown fox jumps over the lazy dog."


def words(text):
    return re.findall(r"\w+", text.lower())


def test_piper_with_noise_varies_as_the_oracle_does():
    path, _, oracle = fetch("piper")
    feed = benchmarks("speech").PiperText((1, 12)).draw(0)
    feed["scales"] = np.float32([0.667, 1, 0.8])
    model, runs = fr.compile(path), 60

    def features(sound):
        """Logarithms of the length, and of the power in four bands."""
        bands = np.array_split(np.abs(np.fft.rfft(sound.ravel())) ** 2, 4)
        return np.log([sound.size, *(band.mean() for band in bands)])

    model.seed(0)
    sounds = [model(**feed) for _ in range(runs)]
    assert len({sound.tobytes() for sound in sounds}) == runs
    model.seed(0)
    np.testing.assert_array_equal(model(**feed), sounds[0])

    ours = np.array([features(sound) for sound in sounds])
    theirs = np.array([features(*oracle.run(feed)) for _ in range(runs)])
    standard_error = np.sqrt((ours.var(axis=0) + theirs.var(axis=0)) / runs)
    np.testing.assert_array_less(abs(ours.mean(axis=0) - theirs.mean(axis=0)), 4.5 * standard_error)
    np.testing.assert_array_less(abs(np.log(ours.std(axis=0) / theirs.std(axis=0))), np.log(2))


GENERATOR = "/decoder/decoder/generator"
PITCH = "/decoder/decoder/Unsqueeze_output_0"
ANGLES = f"{GENERATOR}/m_source/l_sin_gen/Transpose_3_output_0"
SPECTRUM = f"{GENERATOR}/STFT_output_0"
PHASES = f"{GENERATOR}/Where_1_output_0"


def with_outputs(path, names):
    model = onnx.load(path)
    model.graph.output.extend(helper.make_tensor_value_info(n, 1, None) for n in names)
    return model


def with_given(model, names):
    """The model, whose nodes now read each of these values from an input, `given NAME`."""
    model.graph.input.extend(helper.make_tensor_value_info(f"given {n}", 1, None) for n in names)
    for node in model.graph.node:
        node.input[:] = [f"given {name}" if name in names else name for name in node.input]
    return model


def test_kokoro_is_right_on_both_sides_of_the_steps_that_amplify_rounding(tmp_path):
    """The vocoder is driven by sines of the pitch, and reads the phases of their spectrum.

    The sines' angles reach thousands of radians, which costs three digits. Then a phase jumps from
    pi to -pi wherever the real part is negative and the imaginary part is mere rounding noise. So
    the oracle takes each stage from where Ferrule ended the one before.
    """
    path, cuts = benchmarks("cases").CASES["kokoro"].model.fetch(), [PITCH, ANGLES, SPECTRUM]
    model = fr.compile(with_outputs(path, [*cuts, PHASES]))
    onnx.save(with_given(with_outputs(path, [*cuts, PHASES]), cuts), tmp_path / "stages.onnx")
    oracle = benchmarks("reference").Reference(tmp_path / "stages.onnx")

    for length in (41, 1, 12):
        feed = benchmarks("speech").KokoroText((length,)).draw(length)
        ours = model.run(feed)
        feed |= {f"given {name}": ours[name] for name in cuts}
        for (name, actual), expected in zip(ours.items(), oracle.run(feed), strict=True):
            assert_close(actual, expected, 1e-4, f"{name} of {length} phonemes")

    noise = np.random.default_rng(0).normal(scale=1e-7, size=ours[SPECTRUM].shape)
    disturbed, *_ = oracle.run(feed | {f"given {SPECTRUM}": ours[SPECTRUM] + np.float32(noise)})
    assert abs(disturbed - ours["waveform"]).max() > 0.1 * abs(ours["waveform"]).max()


def test_quantised_kokoro_speaks_as_long_and_as_loud_as_the_oracle():
    """In any engine, a rounding error in its encoder grows to a tenth of that stage's output."""
    speech, hub = benchmarks("speech"), importlib.import_module("huggingface_hub")
    path = hub.hf_hub_download(speech.KOKORO[0], "onnx/model_quantized.onnx")
    model, oracle = fr.compile(path), benchmarks("reference").Reference(Path(path))
    for length in (12, 30):
        feed = speech.KokoroText((length,)).draw(length)
        (ours,), (theirs,) = model.run(feed).values(), oracle.run(feed)
        assert ours.size == pytest.approx(theirs.size, rel=0.15)
        assert ours.std() == pytest.approx(theirs.std(), rel=0.15)


@pytest.fixture(scope="module")
def whisper_folder():
    return benchmarks("cases").WHISPER.fetch()


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    """A WAV file of the sentence, from the example that speaks."""
    path = tmp_path_factory.mktemp("speech") / "spoken.wav"
    assert "s of speech" in run_example("speak.py", SENTENCE, path)
    return path


def test_phonemes_keep_their_punctuation():
    pronounce = example("speak.py").pronounce
    first, second = pronounce('Well, "it is 3.5 miles!" ...\n-v is no option', "en")
    assert (re.findall("[,.!]", first), re.findall("[,.!]", second)) == ([",", "!"], [])
    assert pronounce(" ?! ", "en") == []


def test_the_spectrogram_is_that_of_transformers(spoken):
    script, transformers = example("transcribe.py"), importlib.import_module("transformers")
    audio = script.read_audio(spoken)
    theirs = transformers.WhisperFeatureExtractor()(audio, sampling_rate=16000, return_tensors="np")
    assert_close(script.log_mel(audio, 80), theirs.input_features[0], 1e-4)


def test_each_step_of_a_transcription_agrees_with_the_oracle(whisper_folder, spoken):
    script, (_, _, oracle) = example("transcribe.py"), fetch("whisper-token")
    whisper, branches = script.Whisper(whisper_folder), []
    decoder = whisper.decoder

    class Checked:
        def run(self, feed):
            outputs = decoder.run(feed)
            expected = oracle.run({name: np.asarray(value) for name, value in feed.items()})
            for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
                assert_close(actual, wanted, 1e-4, name)
            branches.extend(feed["use_cache_branch"])
            return outputs

    whisper.decoder = Checked()
    tokens = list(whisper.tokens(script.read_audio(spoken)))
    assert len(tokens) >= len(words(SENTENCE))
    assert branches == [False, False] + [True] * len(tokens)
    assert list(whisper.tokens(np.zeros(16000, np.float32))) == []


@pytest.mark.parametrize(
    ("rate", "channels", "subtype", "repeats"),
    [
        (22050, 1, "PCM_16", 1),
        (44100, 2, "PCM_24", 1),
        (48000, 6, "FLOAT", 2),
        (16000, 1, "ULAW", 1),
    ],
)
def test_what_was_spoken_is_transcribed(
    whisper_folder, spoken, tmp_path, rate, channels, subtype, repeats
):
    """The voice is in the last channel alone. A repeat lies across the end of the first window."""
    soundfile, soxr = map(importlib.import_module, ["soundfile", "soxr"])
    voice = soxr.resample(*soundfile.read(spoken), rate)
    track = np.concatenate([np.pad(voice, (0, 29 * rate - len(voice)))] * (repeats - 1) + [voice])
    sound = np.pad(track[:, None], [(0, 0), (channels - 1, 0)])
    soundfile.write(tmp_path / "sound.wav", sound, rate, subtype)
    lines = run_example("transcribe.py", whisper_folder, tmp_path / "sound.wav").splitlines()
    assert [words(line) for line in lines] == [words(SENTENCE)] * repeats


def test_a_file_that_holds_no_sound_is_refused(whisper_folder, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        run_example("transcribe.py", whisper_folder, __file__)
    (message,) = capfd.readouterr().err.splitlines()
    assert __file__ in message
