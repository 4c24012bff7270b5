"""ONNX Runtime GenAI, on the folder that its model builder wrote."""

import json

import onnxruntime_genai as genai

from benchmarks.inputs import Array
from benchmarks.language.engines import Setup


class Decoder:
    def __init__(self, setup: Setup) -> None:
        config, session = (
            genai.Config(str(setup.path.parent)),
            {"intra_op_num_threads": setup.threads},
        )
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
        self._model = genai.Model(config)
        parameters = genai.GeneratorParams(self._model)
        parameters.set_search_options(max_length=setup.capacity + 1)
        self._generator = genai.Generator(self._model, parameters)

    def read(self, tokens: list[int]) -> Array:
        self._generator.append_tokens(tokens)
        return self._generator.get_logits()[0, -1]

    def rewind(self, length: int) -> None:
        self._generator.rewind_to(length)
