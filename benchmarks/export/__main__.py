"""Exports one network of Transformers or plain PyTorch: `python -m benchmarks.export NAME PATH`."""

import re
import sys
from collections.abc import Callable
from functools import partial

import safetensors.torch
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from benchmarks.export.detector import yolo
from benchmarks.export.network import Network, export, seeded

IMAGE = (3, 224, 224)
SPECTROGRAM = (1, 49, 10)
DETR = "facebook/detr-resnet-50"
T5 = "google-t5/t5-small"


class Fields(nn.Module):
    """A Transformers model that returns some fields of its result, by default its logits."""

    def __init__(self, model: nn.Module, fields: tuple[str, ...] = ("logits",)) -> None:
        super().__init__()
        self.model = model
        self.fields = fields

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        result = self.model(*inputs)
        return tuple(result[name] for name in self.fields)


class CachedDecoder(nn.Module):
    """A language model that takes and returns each layer's keys and values."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        input_ids, attention_mask, position_ids, *past = inputs
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        result = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
        )
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


class CrossDecoder(nn.Module):
    """The decoder of an encoder-decoder model, with its head."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        input_ids, encoded, mask = inputs
        logits: Tensor = self.model(
            decoder_input_ids=input_ids, encoder_outputs=(encoded,), attention_mask=mask
        ).logits
        return logits


def image_classifier(repository: str, batch: int = 1, older_exporter: bool = False) -> Network:
    model = transformers.AutoModelForImageClassification.from_pretrained(repository)
    example = torch.randn(batch, *IMAGE)
    return Network(Fields(model), {"pixel_values": example}, older_exporter=older_exporter)


def mobilenetv2() -> Network:
    config = transformers.MobileNetV2Config(tf_padding=False)
    config.num_labels = 1000
    model = Fields(transformers.MobileNetV2ForImageClassification(config))
    return Network(seeded(model, IMAGE), {"pixel_values": torch.randn(1, *IMAGE)})


def distilgpt2() -> Network:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", use_cache=False
    )
    return Network(Fields(model), {"input_ids": torch.randint(model.config.vocab_size, (1, 64))})


def distilgpt2_cached() -> Network:
    """With the names that Optimum gives a decoder's inputs and outputs."""
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    config, batch, new, past = model.config, 2, 3, 5
    entries = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    entry_shape = (batch, config.n_head, past, config.n_embd // config.n_head)
    cache = {f"past_key_values.{entry}": torch.randn(entry_shape) for entry in entries}
    examples = {
        "input_ids": torch.randint(config.vocab_size, (batch, new)),
        "attention_mask": torch.ones(batch, past + new, dtype=torch.int64),
        "position_ids": torch.arange(past, past + new).repeat(batch, 1),
    }
    open_axes = {
        "input_ids": {0: "batch", 1: "sequence"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "sequence"},
    } | {name: {0: "batch", 2: "past"} for name in cache}
    outputs = ("logits", *(f"present.{entry}" for entry in entries))
    return Network(CachedDecoder(model), examples | cache, outputs, open_axes)


def _t5() -> nn.Module:
    """PyTorch cannot export this model's fused attention with open sizes."""
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(
        T5, use_cache=False, attn_implementation="eager"
    )


def t5_encoder() -> Network:
    model = _t5()
    examples = {
        "input_ids": torch.randint(model.config.vocab_size, (2, 7)),
        "attention_mask": torch.ones(2, 7, dtype=torch.int64),
    }
    outputs = ("last_hidden_state",)
    open_axes = {name: {0: "batch", 1: "source"} for name in examples}
    return Network(Fields(model.encoder, outputs), examples, outputs, open_axes)


def t5_decoder() -> Network:
    model = _t5()
    examples = {
        "input_ids": torch.randint(model.config.vocab_size, (2, 5)),
        "encoder_hidden_states": torch.randn(2, 7, model.config.d_model),
        "encoder_attention_mask": torch.ones(2, 7, dtype=torch.int64),
    }
    open_axes = {name: {0: "batch", 1: "source"} for name in examples}
    open_axes["input_ids"][1] = "target"
    return Network(CrossDecoder(model), examples, open_axes=open_axes)


def _without_timm(name: str) -> str:
    """What Transformers' ResNet calls a weight of timm's."""
    parts = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
    renamings = {
        r"(?<=encoder.model.)(conv|bn)1": lambda m: f"embedder.embedder.{parts[m[1]]}",
        r"(?<=encoder.model.)layer(\d)": lambda m: f"encoder.stages.{int(m[1]) - 1}.layers",
        r"(?<=\.)(conv|bn)(\d)": lambda m: f"layer.{int(m[2]) - 1}.{parts[m[1]]}",
        r"downsample.(\d)": lambda m: f"shortcut.{parts[m[1]]}",
    }
    for pattern, replacement in renamings.items():
        name = re.sub(pattern, replacement, name)
    return name


def detr() -> Network:
    """With Transformers' own ResNet in place of timm's, which would need torchvision."""
    config = transformers.AutoConfig.from_pretrained(DETR)
    config.backbone_config = transformers.ResNetConfig(out_indices=[1, 2, 3, 4])
    weights = safetensors.torch.load_file(hf_hub_download(DETR, "model.safetensors"))
    model, loading = transformers.DetrForObjectDetection.from_pretrained(
        None,
        config=config,
        state_dict={_without_timm(name): value for name, value in weights.items()},
        output_loading_info=True,
    )
    if loading["missing_keys"]:
        raise RuntimeError(f"DETR lacks weights for {sorted(loading['missing_keys'])}")
    outputs = ("logits", "pred_boxes")
    return Network(
        Fields(model, outputs),
        {"pixel_values": torch.randn(2, 3, 160, 224)},
        outputs,
        {"pixel_values": {0: "batch", 2: "height", 3: "width"}},
        older_exporter=True,
    )


def wav2vec2() -> Network:
    return Network(
        Fields(transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")),
        {"input_values": torch.randn(2, 4000)},
        open_axes={"input_values": {0: "batch", 1: "samples"}},
        older_exporter=True,
    )


def dscnn() -> Network:
    """MLPerf Tiny's keyword spotter: 64 channels, 4 separable blocks, 12 classes."""
    convolutions = [nn.Conv2d(1, 64, (10, 4), stride=2, padding=(5, 1))]
    for _ in range(4):
        convolutions += [nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.Conv2d(64, 64, 1)]
    model = nn.Sequential(
        *(nn.Sequential(conv, nn.BatchNorm2d(64), nn.ReLU()) for conv in convolutions),
        nn.AvgPool2d((25, 5)),
        nn.Flatten(),
        nn.Linear(64, 12),
        nn.Softmax(dim=1),
    )
    examples = {"x": torch.randn(1, *SPECTROGRAM)}
    return Network(seeded(model, SPECTROGRAM), examples, ("probabilities",), older_exporter=True)


def mlp() -> Network:
    model = nn.Sequential(
        nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 8)
    )
    return Network(seeded(model, (32,)), {"x": torch.randn(1, 32)}, ("y",), older_exporter=True)


NETWORKS: dict[str, Callable[[], Network]] = {
    "resnet18": partial(image_classifier, "microsoft/resnet-18", older_exporter=True),
    "resnet50": partial(image_classifier, "microsoft/resnet-50"),
    "resnet50-batch8": partial(image_classifier, "microsoft/resnet-50", batch=8),
    "vit": partial(image_classifier, "google/vit-base-patch16-224"),
    "mobilenetv2": mobilenetv2,
    "distilgpt2": distilgpt2,
    "dscnn": dscnn,
    "mlp": mlp,
    "yolo": yolo,
    "distilgpt2-cached": distilgpt2_cached,
    "t5-encoder": t5_encoder,
    "t5-decoder": t5_decoder,
    "detr": detr,
    "wav2vec2": wav2vec2,
}


if __name__ == "__main__":
    name, path = sys.argv[1:]
    export(NETWORKS[name], path)
