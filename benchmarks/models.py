"""Where each ONNX file comes from: its publisher, or the tool that usually writes it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from benchmarks.cache import cached
from benchmarks.inputs import Feed, Inputs
from benchmarks.light import write_seeded
from benchmarks.tools import GENAI, OPTIMUM, TORCHVISION, run_module

# Apart from the seeds that measure accuracy, so that no model is judged on its calibration set.
CALIBRATION_SEEDS = range(1000, 1016)


@dataclass(frozen=True)
class ModelFile:
    """An ONNX file that `write` makes the first time that it is needed."""

    name: str
    write: Callable[[Path], object]

    def fetch(self) -> Path:
        return cached(f"{self.name}.onnx", self.write)


@dataclass(frozen=True)
class ModelFolder:
    """The files that `write` makes together, such as an encoder, a decoder and a tokenizer."""

    name: str
    write: Callable[[Path], object]

    def fetch(self) -> Path:
        return cached(self.name, self.write)


@dataclass(frozen=True)
class Member:
    """One ONNX file of a folder."""

    name: str
    folder: ModelFolder
    filename: str = "model.onnx"

    def fetch(self) -> Path:
        return self.folder.fetch() / self.filename


Source = ModelFile | Member


def published(name: str, repository: str, filename: str) -> ModelFile:
    """A file from Hugging Face, unchanged."""
    return ModelFile(
        name, lambda path: shutil.copyfile(hf_hub_download(repository, filename), path)
    )


def packaged(name: str, distribution: str, filename: str) -> ModelFile:
    """A file of an installed wheel, unchanged."""

    def copy(path: Path) -> None:
        shutil.copyfile(str(metadata.distribution(distribution).locate_file(filename)), path)

    return ModelFile(name, copy)


def light(name: str) -> ModelFile:
    """One of the light models of the onnx package, with seeded weights."""
    return ModelFile(f"light-{name}", partial(write_seeded, name))


def exported(name: str) -> ModelFile:
    """One of the networks of `benchmarks.export`."""
    return ModelFile(name, partial(run_module, "benchmarks.export", name))


def from_torchvision(name: str) -> ModelFile:
    """One of the networks of `benchmarks.export.vision`."""
    return ModelFile(
        name,
        partial(run_module, "benchmarks.export.vision", name, environment=TORCHVISION.environment),
    )


def from_optimum(name: str, repository: str, task: str) -> ModelFolder:
    """What `optimum-cli export onnx` writes."""
    arguments = ("--model", repository, "--task", task)
    return ModelFolder(
        name,
        partial(run_module, "optimum.exporters.onnx", *arguments, environment=OPTIMUM.environment),
    )


def from_genai(name: str, source: str | Callable[[Path], object]) -> ModelFolder:
    """What the model builder of ONNX Runtime GenAI writes for a CPU, in 4 bits.

    `source` is a repository of Hugging Face, or else writes a checkpoint to a folder.
    """

    def build(folder: Path) -> None:
        with TemporaryDirectory() as scratch:
            if isinstance(source, str):
                origin = ("-m", source)
            else:
                source(checkpoint := Path(scratch, "checkpoint"))
                origin = ("-i", str(checkpoint))
            run_module(
                "onnxruntime_genai.models.builder",
                *(*origin, "-p", "int4", "-e", "cpu", "-o", folder, "-c", scratch),
                *("--extra_options", "hf_token=false"),
                environment=GENAI.environment,
            )

    return ModelFolder(name, build)


def quantised(name: str, source: ModelFile, calibration: Inputs) -> ModelFile:
    """`source` in QDQ form, with uint8 activations and int8 weights scaled by channel."""
    return ModelFile(name, partial(_quantise, source, calibration))


def in_four_bits(name: str, source: Source) -> ModelFolder:
    """`source` with MatMulNBits in symmetric blocks of 32, which allow int8 activations."""

    def quantise(folder: Path) -> None:
        folder.mkdir()
        run_module(
            "onnxruntime.quantization.matmul_nbits_quantizer",
            *("--input_model", source.fetch(), "--output_model", folder / "model.onnx"),
            *("--block_size", "32", "--symmetric", "True", "--accuracy_level", "4"),
        )

    return ModelFolder(name, quantise)


def in_float16(name: str, source: Source) -> ModelFile:
    """`source` from ONNX Runtime's converter, with its inputs and outputs still in float32."""

    def convert(path: Path) -> None:
        onnx.save(convert_float_to_float16(onnx.load(source.fetch()), keep_io_types=True), path)

    return ModelFile(name, convert)


class _Calibration:
    def __init__(self, inputs: Inputs) -> None:
        self._feeds = map(inputs.draw, CALIBRATION_SEEDS)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _quantise(source: ModelFile, calibration: Inputs, path: Path) -> None:
    # The quantiser writes scratch files beside its input, so it gets a copy.
    shutil.copyfile(source.fetch(), path)
    quantization.quantize_static(
        path,
        path,
        _Calibration(calibration),
        quant_format=quantization.QuantFormat.QDQ,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
    )
