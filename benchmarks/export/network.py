"""What the recipes share: the description of a network, its seeded weights, and the export."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Network:
    """A module, an example of each of its inputs, and the exporter that writes it."""

    module: nn.Module
    examples: dict[str, Tensor]
    outputs: tuple[str, ...] = ("logits",)
    open_axes: dict[str, dict[int, str]] = field(default_factory=dict)
    """For an input, the names of the axes whose size stays open."""
    older_exporter: bool = False


def seeded(module: nn.Module, sample_shape: tuple[int, ...], spread: float = 1.0) -> nn.Module:
    """Gives `module` random weights under which every layer's output has about unit variance.

    PyTorch's defaults shrink the signal at each layer until the output no longer depends on the
    input, and then any engine agrees with any other. So batch norms get the statistics of real
    activations, and a scale and shift that folding can get wrong. `spread` is the standard
    deviation of the inputs.
    """
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            if layer.bias is not None:
                nn.init.normal_(layer.bias, std=0.1)
        elif isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.7, 1.3)
            nn.init.normal_(layer.bias, mean=0.3, std=0.3)
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(spread * torch.randn(16, *sample_shape))
    return module


def export(make: Callable[[], Network], path: str) -> None:
    torch.manual_seed(0)
    network = make()
    open_sizes = {}
    if network.open_axes and network.older_exporter:
        open_sizes["dynamic_axes"] = network.open_axes
    elif network.open_axes:
        # `forward` has one parameter, `*inputs`.
        open_sizes["dynamic_shapes"] = (tuple(map(network.open_axes.get, network.examples)),)
    torch.onnx.export(
        network.module.eval(),
        tuple(network.examples.values()),
        path,
        input_names=list(network.examples),
        output_names=list(network.outputs),
        dynamo=not network.older_exporter,
        opset_version=17 if network.older_exporter else None,
        external_data=False,
        **open_sizes,
    )
