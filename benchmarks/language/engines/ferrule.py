"""Ferrule, from a saved library, with its cache in a stream."""

import ferrule as fr
from benchmarks.inputs import Array
from benchmarks.language.engines import Setup, step_inputs


class Decoder:
    def __init__(self, setup: Setup) -> None:
        model = fr.load(setup.path, threads=setup.threads)
        self._names = {spec.name for spec in model.inputs}
        self._stream, self._length = model.stream(), 0

    def read(self, tokens: list[int]) -> Array:
        outputs = self._stream.run(step_inputs(self._names, tokens, self._length))
        self._length += len(tokens)
        return outputs["logits"][0, -1]

    def rewind(self, length: int) -> None:
        if length:
            self._stream.truncate(length)
        else:
            self._stream.reset()
        self._length = length
