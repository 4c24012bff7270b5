"""Exports one network of torchvision: `python -m benchmarks.export.vision NAME PATH`.

PyPI's torchvision has its compiled operators in a library that loads only beside a CUDA build of
PyTorch. Tracing needs one of them, NMS, and only its result, so this module supplies that one. The
exporter writes torchvision's own translation of it, and the file is the same.
"""

import sys
from unittest import mock

import torch
from torch import Tensor, nn

from benchmarks.export.network import Network, export, seeded


@torch.library.custom_op("torchvision::nms", mutates_args=())
def _nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    left, kept = scores.argsort(descending=True), []
    while len(left):
        kept.append(int(left[0]))
        overlaps = torchvision.ops.box_iou(dets[left[:1]], dets[left[1:]])[0]
        left = left[1:][overlaps <= iou_threshold]
    return torch.tensor(kept, dtype=torch.int64)


def _has_operators() -> bool:
    return True


# The import must neither load the library, nor describe the operators that it would have defined.
with (
    mock.patch("torch.ops.load_library", side_effect=OSError),
    mock.patch("torch.library.register_fake"),
):
    import torchvision
    from torchvision.models import detection
torchvision.extension._has_ops = _has_operators


class Results(nn.Module):
    """A detector of one image, with its boxes, scores and labels as a tuple."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        (found,) = self.detector(images)
        return found["boxes"], found["scores"], found["labels"]


class Layers(nn.Module):
    """The part of an SSD that has weights, which can be put in training mode without targets."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> object:
        return self.detector.head(list(self.detector.backbone(images).values()))


def ssdlite() -> Network:
    """With torchvision's thresholds, and its resizing of any image to 320 by 320."""
    detector = detection.ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None)
    seeded(Layers(detector), (3, 320, 320), spread=3**-0.5)  # That of pixels scaled to [-1, 1].
    return Network(
        Results(detector),
        {"images": torch.rand(1, 3, 320, 320)},
        ("boxes", "scores", "labels"),
        {"images": {2: "height", 3: "width"}},
        older_exporter=True,
    )


def mobilenetv3_fpn() -> Network:
    """Features at strides of 8, 16, 32, 32 and 64."""
    pyramid = detection.backbone_utils.mobilenet_backbone(
        backbone_name="mobilenet_v3_large",
        weights=None,
        fpn=True,
        norm_layer=nn.BatchNorm2d,
        returned_layers=[2, 3, 4, 5],
    )
    return Network(
        seeded(pyramid, (3, 224, 224)),
        {"images": torch.randn(2, 3, 224, 256)},
        tuple(f"level{index}" for index in range(5)),
        {"images": {0: "batch", 2: "height", 3: "width"}},
        older_exporter=True,
    )


def efficientnet() -> Network:
    """B0, which has SiLU, and squeeze-and-excitation in every block."""
    model = seeded(torchvision.models.efficientnet_b0(stochastic_depth_prob=0.0), (3, 224, 224))
    return Network(model, {"pixel_values": torch.randn(1, 3, 224, 224)}, older_exporter=True)


NETWORKS = {"ssdlite": ssdlite, "mobilenetv3-fpn": mobilenetv3_fpn, "efficientnet": efficientnet}

if __name__ == "__main__":
    name, path = sys.argv[1:]
    export(NETWORKS[name], path)
