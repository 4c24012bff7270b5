"""What is timed: each case is a model and the size of its inputs."""

from dataclasses import dataclass

import numpy as np

from benchmarks.inputs import Inputs, Normal, Pixels, Sentences, Several, Tokens
from benchmarks.measures import CHAOTIC, DETECTIONS, FLOATS, Measure
from benchmarks.models import (
    Member,
    Source,
    exported,
    from_optimum,
    from_torchvision,
    in_float16,
    light,
    packaged,
    published,
    quantised,
)
from benchmarks.speech import KOKORO, PIPER, KokoroText, PiperText


@dataclass(frozen=True)
class Case:
    name: str
    model: Source
    inputs: Inputs
    other_sizes: tuple[Inputs, ...] = ()
    """Where the same Ferrule build must also be right. These are checked but not timed."""
    float_model: Source | None = None
    """What a quantised or float16 model approximates, and is judged against."""
    fix_dims: bool = False
    """Whether Ferrule is told the sizes of the model's open dimensions."""
    measure: Measure = FLOATS


_IMAGE = Normal("pixel_values", (1, 3, 224, 224))
_RESNET50 = exported("resnet50")
_MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_MINILM = published("minilm", _MINILM_REPOSITORY, "onnx/model.onnx")
_MINILM_INT8 = published("minilm-int8", _MINILM_REPOSITORY, "onnx/model_quantized.onnx")
_PADDED = tuple(Sentences(shape, padded=True) for shape in [(1, 1), (1, 7), (3, 33), (2, 512)])

FIRST_SET = (
    Case("resnet18", exported("resnet18"), _IMAGE),
    Case("resnet50", _RESNET50, _IMAGE),
    Case("mobilenetv2", exported("mobilenetv2"), _IMAGE),
    Case("minilm", _MINILM, Sentences((1, 128)), other_sizes=_PADDED),
    Case("distilgpt2", exported("distilgpt2"), Tokens((1, 64), vocabulary=50257)),
    Case("dscnn", exported("dscnn"), Normal("x", (1, 1, 49, 10))),
    Case("mlp", exported("mlp"), Normal("x", (1, 32))),
)

SECOND_SET = (
    Case("minilm-int8", _MINILM_INT8, Sentences((1, 128)), float_model=_MINILM),
    Case(
        "resnet50-int8",
        quantised("resnet50-int8", _RESNET50, _IMAGE),
        _IMAGE,
        float_model=_RESNET50,
    ),
    Case(
        "minilm-fp16", in_float16("minilm-fp16", _MINILM), Sentences((1, 128)), float_model=_MINILM
    ),
    Case("vit", exported("vit"), _IMAGE),
    Case("yolo", exported("yolo"), Normal("images", (1, 3, 640, 640))),
    Case("efficientnet", from_torchvision("efficientnet"), _IMAGE),
    Case("minilm-1x16", _MINILM, Sentences((1, 16))),
    Case("minilm-8x256", _MINILM, Sentences((8, 256))),
    Case("minilm-fixed", _MINILM, Sentences((1, 128)), fix_dims=True),
    Case("resnet50-batch8", exported("resnet50-batch8"), Normal("pixel_values", (8, 3, 224, 224))),
)


def _audio(batch: int, rate: int = 16000) -> Several:
    """One frame for Silero VAD, with the samples before it that it also reads."""
    shapes = {"input": (batch, 576 * rate // 16000), "state": (2, batch, 128)}
    return Several(shapes["input"], shapes, fixed={"sr": np.array(rate)}, spread=0.3)


def _decoding(batch: int, new: int, past: int) -> Several:
    entries = (f"past_key_values.{layer}.{kind}" for layer in range(6) for kind in ("key", "value"))
    fixed = {
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
    }
    cache = dict.fromkeys(entries, (batch, 12, past, 64))
    return Several((batch, new, past), cache, {"input_ids": (batch, new)}, fixed)


def _source(batch: int, length: int) -> Several:
    shape = (batch, length)
    return Several(shape, {}, {"input_ids": shape}, {"attention_mask": np.ones(shape, np.int64)})


def _translating(batch: int, target: int, source: int) -> Several:
    return Several(
        (batch, target, source),
        {"encoder_hidden_states": (batch, source, 512)},
        {"input_ids": (batch, target)},
        {"encoder_attention_mask": np.ones((batch, source), np.int64)},
        spread=0.2,
    )


def _transcribing(batch: int, new: int, past: int) -> Several:
    """A step of Whisper's decoder as Optimum calls it. All caches of the first step are empty."""
    lengths = {"decoder": past, "encoder": 1500 if past else 0}
    cache = {
        f"past_key_values.{layer}.{side}.{kind}": (batch, 6, length, 64)
        for layer in range(4)
        for side, length in lengths.items()
        for kind in ("key", "value")
    }
    return Several(
        (batch, new, past),
        {"encoder_hidden_states": (batch, 1500, 384), **cache},
        {"input_ids": (batch, new)},
        {"use_cache_branch": np.array([past > 0])},
    )


def _open(model: Source, timed: Inputs, *others: Inputs, measure: Measure = FLOATS) -> Case:
    return Case(model.name, model, timed, others, measure=measure)


WHISPER = from_optimum(
    "whisper-tiny", "openai/whisper-tiny", "automatic-speech-recognition-with-past"
)

_LIGHT_INPUTS = {
    **dict.fromkeys(
        ("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "squeezenet", "vgg19"),
        "data_0",
    ),
    **dict.fromkeys(("resnet50", "shufflenet", "zfnet512"), "gpu_0/data_0"),
}

REAL_MODELS = (
    _open(
        packaged("silero-vad", "silero-vad", "silero_vad/data/silero_vad.onnx"),
        _audio(1),
        _audio(3),
        _audio(1, rate=8000),
    ),
    _open(
        exported("distilgpt2-cached"), _decoding(1, 1, 32), _decoding(1, 9, 0), _decoding(2, 3, 7)
    ),
    _open(exported("t5-encoder"), _source(1, 64), _source(1, 1), _source(3, 21)),
    _open(
        exported("t5-decoder"),
        _translating(1, 32, 64),
        _translating(1, 1, 5),
        _translating(2, 7, 19),
    ),
    _open(
        exported("detr"),
        *(Normal("pixel_values", s) for s in [(1, 3, 480, 640), (1, 3, 97, 131), (2, 3, 224, 160)]),
    ),
    _open(
        exported("wav2vec2"),
        *(Normal("input_values", shape) for shape in [(1, 48000), (1, 1000), (2, 7777)]),
    ),
    _open(
        published("piper", *PIPER),
        *map(PiperText, [(1, 52), (1, 1), (2, 23), (1, 150)]),
        measure=Measure(tolerance=1e-3),
    ),
    _open(published("kokoro", *KOKORO), *map(KokoroText, [(30,), (1,), (53,)]), measure=CHAOTIC),
    _open(
        Member("whisper-encoder", WHISPER, "encoder_model.onnx"),
        *(
            Several((batch, 80, 3000), {"input_features": (batch, 80, 3000)}, spread=0.3)
            for batch in (1, 2)
        ),
    ),
    _open(
        Member("whisper-first-step", WHISPER, "decoder_model_merged.onnx"),
        _transcribing(1, 4, 0),
        _transcribing(1, 1, 0),
        _transcribing(2, 19, 0),
    ),
    _open(
        Member("whisper-token", WHISPER, "decoder_model_merged.onnx"),
        _transcribing(1, 1, 16),
        _transcribing(1, 1, 447),
        _transcribing(3, 1, 1),
    ),
    _open(
        from_torchvision("ssdlite"),
        # The oracle's Resize rounds positions to float32, which is exact only at such ratios.
        *(Pixels("images", (1, 3, *size)) for size in [(320, 320), (640, 160), (160, 640)]),
        measure=DETECTIONS,
    ),
    _open(
        from_torchvision("mobilenetv3-fpn"),
        *(
            Normal("images", s)
            for s in [(1, 3, 320, 320), (1, 3, 97, 131), (3, 3, 224, 160), (1, 3, 1, 1)]
        ),
    ),
    *(_open(light(name), Normal(x, (1, 3, 224, 224))) for name, x in _LIGHT_INPUTS.items()),
)

CASES = {case.name: case for case in FIRST_SET + SECOND_SET + REAL_MODELS}
