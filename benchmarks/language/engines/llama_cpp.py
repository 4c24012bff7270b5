"""llama.cpp through its C interface, with its defaults: a float16 cache, and the last logits."""

import sys

import llama_cpp
import numpy as np

from benchmarks.inputs import Array
from benchmarks.language.engines import Setup


class Decoder:
    def __init__(self, setup: Setup) -> None:
        _start()
        defaults = llama_cpp.llama_model_default_params()
        model = llama_cpp.llama_model_load_from_file(bytes(setup.path), defaults)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx = parameters.n_batch = setup.capacity
        parameters.n_threads = parameters.n_threads_batch = setup.threads
        self._context = llama_cpp.llama_init_from_model(model, parameters)

    def read(self, tokens: list[int]) -> Array:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        batch = llama_cpp.llama_batch_get_one(array, len(tokens))
        if status := llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        logits = llama_cpp.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (self._vocabulary,))

    def rewind(self, length: int) -> None:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, length, -1)


def _start() -> None:
    llama_cpp._logger.set_verbose(False)
    llama_cpp.llama_backend_init()


def quantise(source: str, destination: str) -> None:
    """What `llama-quantize SOURCE DESTINATION Q4_0` does."""
    _start()
    parameters = llama_cpp.llama_model_quantize_default_params()
    parameters.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    if status := llama_cpp.llama_model_quantize(source.encode(), destination.encode(), parameters):
        raise RuntimeError(f"llama_model_quantize returned {status}")


if __name__ == "__main__":
    quantise(*sys.argv[1:])
