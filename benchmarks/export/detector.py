"""A detector of YOLO's kind: SiLU, split stages, and a pyramid in both directions."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

from benchmarks.export.network import Network, seeded

CLASSES = 80
BINS = 16
"""Each side of a box is the mean of a distribution over so many distances."""
SIDE = 640


def layer(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class Stage(nn.Module):
    """Half of the channels pass through blocks, and all that was computed is joined."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first, self.last = layer(inputs, outputs), layer((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(layer(half, half, 3), layer(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, dim=1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        joined: Tensor = self.last(torch.cat(parts, dim=1))
        return joined


class Pools(nn.Module):
    """Maxima over ever larger squares, side by side."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.last = layer(channels, channels // 2), layer(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(max_pool2d(parts[-1], 5, stride=1, padding=2))
        joined: Tensor = self.last(torch.cat(parts, dim=1))
        return joined


def branch(inputs: int, width: int, outputs: int) -> nn.Module:
    last = nn.Conv2d(width, outputs, 1)
    return nn.Sequential(layer(inputs, width, 3), layer(width, width, 3), last)


class Detector(nn.Module):
    """For each cell at strides of 8, 16 and 32: the distances to a box's sides, and scores."""

    def __init__(self) -> None:
        super().__init__()

        def level(width: int, depth: int) -> nn.Module:
            halve = layer(width // 2, width, 3, stride=2)
            return nn.Sequential(halve, Stage(width, width, depth, residual=True))

        self.fine = nn.Sequential(layer(3, 16, 3, stride=2), level(32, 1), level(64, 2))
        self.middle = level(128, 2)
        self.coarse = nn.Sequential(level(256, 1), Pools(256))
        self.rising = nn.ModuleList([Stage(384, 128), Stage(192, 64)])
        self.halving = nn.ModuleList([layer(64, 64, 3, stride=2), layer(128, 128, 3, stride=2)])
        self.falling = nn.ModuleList([Stage(192, 128), Stage(384, 256)])
        self.sides = nn.ModuleList(branch(n, 64, 4 * BINS) for n in (64, 128, 256))
        self.scores = nn.ModuleList(branch(n, CLASSES, CLASSES) for n in (64, 128, 256))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.fine(images)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.rising[0](torch.cat([interpolate(coarse, scale_factor=2), middle], dim=1))
        fine = self.rising[1](torch.cat([interpolate(middle, scale_factor=2), fine], dim=1))
        middle = self.falling[0](torch.cat([self.halving[0](fine), middle], dim=1))
        coarse = self.falling[1](torch.cat([self.halving[1](middle), coarse], dim=1))

        heads = zip((fine, middle, coarse), self.sides, self.scores, strict=True)
        cells = [torch.cat([sides(x), scores(x)], dim=1).flatten(2) for x, sides, scores in heads]
        bins, logits = torch.cat(cells, dim=2).split([4 * BINS, CLASSES], dim=1)
        chances = bins.reshape(len(images), 4, BINS, -1).transpose(1, 2).softmax(dim=1)
        distances = torch.conv2d(chances, torch.arange(float(BINS)).reshape(1, BINS, 1, 1))
        return distances.squeeze(1), logits.sigmoid()


def yolo() -> Network:
    return Network(
        seeded(Detector(), (3, 160, 160)),
        {"images": torch.randn(1, 3, SIDE, SIDE)},
        ("distances", "scores"),
        older_exporter=True,
    )
