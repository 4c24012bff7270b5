"""The right logits: ONNX Runtime's, with its optimiser off and with float activations."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from benchmarks.engines import ONNXRUNTIME
from benchmarks.inputs import Array
from benchmarks.language.engines import Setup
from benchmarks.language.engines.onnxruntime import Decoder
from benchmarks.language.runner import logits_after


def expected_logits(path: Path, text: list[int]) -> Array:
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    with TemporaryDirectory() as folder:
        onnx.save(model, exact := Path(folder, "model.onnx"))
        setup = Setup(ONNXRUNTIME, exact, threads=1, capacity=len(text))
        return logits_after(Decoder(setup, optimise=False), text)
