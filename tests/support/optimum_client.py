"""Optimum's classes on either session class. This runs in a process that has Optimum's packages."""

from contextlib import ExitStack
from unittest import mock

import torch
import transformers
from optimum import onnxruntime as optimum
from optimum.onnxruntime import modeling, modeling_decoder, modeling_seq2seq

import ferrule as fr

SIZES = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
T5_SIZES = {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
CONFIGS = {
    "SequenceClassification": transformers.BertConfig(**SIZES, intermediate_size=48),
    "CausalLM": transformers.LlamaConfig(
        **SIZES, intermediate_size=48, num_key_value_heads=2, initializer_range=0.3, pad_token_id=0
    ),
    "Seq2SeqLM": transformers.T5Config(**T5_SIZES, decoder_start_token_id=0),
}


def compare(task, folder):
    """For each way of calling: what ONNX Runtime gives, and what Ferrule does."""
    torch.manual_seed(0)
    getattr(transformers, f"AutoModelFor{task}").from_config(CONFIGS[task]).save_pretrained(folder)
    kind = getattr(optimum, f"ORTModelFor{task}")
    kind.from_pretrained(folder, export=True).save_pretrained(folder / "onnx")
    theirs = kind.from_pretrained(folder / "onnx")
    with ExitStack() as patches:
        for module in (modeling, modeling_decoder, modeling_seq2seq):
            patches.enter_context(
                mock.patch.object(module, "InferenceSession", fr.InferenceSession)
            )
        ours = kind.from_pretrained(folder / "onnx")
    parts = zip(_parts(theirs), _parts(ours), strict=True)
    pairs = []
    for their_part, our_part in parts:
        assert isinstance(our_part.session, fr.InferenceSession)
        names = ("input_shapes", "input_dtypes", "output_shapes", "output_dtypes")
        pairs += [(getattr(their_part, name), getattr(our_part, name)) for name in names]
    for is_bound, shape in [(False, (1, 5)), (False, (3, 8)), (True, (2, 6))]:
        ours.use_io_binding = is_bound
        inputs = {
            "input_ids": torch.randint(3, 99, shape),
            "attention_mask": torch.ones(shape).long(),
        }
        inputs["attention_mask"][1:, :2] = 0
        pairs.append((_logits(theirs, inputs), _logits(ours, inputs)))
    return pairs


def _parts(model):
    return sorted(getattr(model, "parts", [model]), key=lambda part: part.path.name)


def _logits(model, inputs):
    if not hasattr(model, "generate"):
        return model(**inputs).logits.numpy()
    options = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(**inputs, **options).logits).numpy()
