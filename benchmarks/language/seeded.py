"""Writes checkpoints of other families, with four layers and seeded weights.

Run it as `python -m benchmarks.language.seeded FAMILY TOKENIZER FOLDER`.
"""

import sys
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

_FAMILIES: dict[str, dict[str, Any]] = {
    "qwen3": {"hidden_size": 1024, "head_dim": 128, "num_key_value_heads": 4},
    "phi3": {"hidden_size": 768, "num_key_value_heads": 8},
    "gemma": {"hidden_size": 768, "head_dim": 256, "num_key_value_heads": 1},
}


def write(family: str, repository: str, folder: str) -> None:
    """The vocabulary is that of the tokenizer in `repository`."""
    tokenizer = AutoTokenizer.from_pretrained(repository)
    config = AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        num_hidden_layers=4,
        num_attention_heads=8,
        intermediate_size=3072,
        max_position_embeddings=4096,
        tie_word_embeddings=True,
        **_FAMILIES[family],
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    write(*sys.argv[1:])
