"""Convolutional networks of several kinds, with seeded weights under which activations stay near 1."""

from collections.abc import Callable

import torch
import torchvision
from torch import nn
from torch.nn import functional


def unit(inputs: int, outputs: int, size: int = 1, stride: int = 1, activation: type = nn.SiLU) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


class UNet(nn.Module):  # type: ignore[misc]
    """Five levels of 32 to 512 channels, with transposed convolutions on the way up."""

    def __init__(self) -> None:
        super().__init__()

        def pair(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(unit(inputs, outputs, 3, 1, nn.ReLU), unit(outputs, outputs, 3, 1, nn.ReLU))

        self.first, self.last = pair(3, 32), nn.Conv2d(32, 2, 1)
        widths = [32, 64, 128, 256]
        self.down = nn.ModuleList(pair(width, 2 * width) for width in widths)
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in reversed(widths))
        self.up = nn.ModuleList(pair(2 * width, width) for width in reversed(widths))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        levels = [self.first(x)]
        for down in self.down:
            levels.append(down(functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), levels.pop()], 1))
        return self.last(x)


class SplitStage(nn.Module):  # type: ignore[misc]
    """Half the channels go through a chain of blocks, and every result along it is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, *, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last, self.residual = unit(inputs, outputs), unit((2 + depth) * half, outputs), residual
        self.blocks = nn.ModuleList(nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth))

    def forward(self, *sources: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(torch.cat(sources, 1) if len(sources) > 1 else sources[0]).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]) + parts[-1] if self.residual else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):  # type: ignore[misc]
    """In the style and of the size of YOLOv8s. It gives each cell's four distances and 80 scores, without NMS."""

    def __init__(self) -> None:
        super().__init__()

        def stage(width: int, depth: int) -> nn.Module:
            return nn.Sequential(unit(width // 2, width, 3, 2), SplitStage(width, width, depth, residual=True))

        def head(inputs: int, width: int, outputs: int) -> nn.Module:
            return nn.Sequential(unit(inputs, width, 3), unit(width, width, 3), nn.Conv2d(width, outputs, 1))

        self.to_fine = nn.Sequential(unit(3, 32, 3, 2), stage(64, 1), stage(128, 2))
        self.to_middle, self.to_pools = stage(256, 2), nn.Sequential(stage(512, 1), unit(512, 256))
        self.from_pools = unit(1024, 512)
        self.up = nn.ModuleList([SplitStage(768, 256), SplitStage(384, 128)])
        self.shrink = nn.ModuleList([unit(128, 128, 3, 2), unit(256, 256, 3, 2)])
        self.down = nn.ModuleList([SplitStage(384, 256), SplitStage(768, 512)])
        self.boxes = nn.ModuleList(head(width, 64, 4 * 16) for width in (128, 256, 512))
        self.classes = nn.ModuleList(head(width, 128, 80) for width in (128, 256, 512))
        self.expectation = nn.Conv2d(16, 1, 1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        fine = self.to_fine(x)
        middle = self.to_middle(fine)
        pools = [self.to_pools(middle)]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.from_pools(torch.cat(pools, 1))
        middle = self.up[0](functional.interpolate(coarse, scale_factor=2), middle)
        fine = self.up[1](functional.interpolate(middle, scale_factor=2), fine)
        middle = self.down[0](self.shrink[0](fine), middle)
        levels = fine, middle, self.down[1](self.shrink[1](middle), coarse)

        def by_cell(heads: nn.ModuleList) -> torch.Tensor:
            return torch.cat([head(level).flatten(2) for head, level in zip(heads, levels, strict=True)], 2)

        bins = by_cell(self.boxes)
        bins = bins.reshape(bins.shape[0], 4, 16, -1).transpose(1, 2).softmax(1)
        return torch.cat([self.expectation(bins).flatten(1, 2), by_cell(self.classes).sigmoid()], 1)


# What makes each, and the side of its images.
MODELS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "mobilenet-v2": (torchvision.models.mobilenet_v2, 224),
    "efficientnet-b0": (torchvision.models.efficientnet_b0, 224),
    "convnext-t": (lambda: torchvision.models.convnext_tiny(layer_scale=0.5), 224),
    "resnext-50": (torchvision.models.resnext50_32x4d, 224),
    "densenet-121": (torchvision.models.densenet121, 224),
    "u-net": (UNet, 256),
    "detector": (Detector, 640),
}


def images(name: str, batch: int) -> torch.Tensor:
    """Noise all looks alike to a network. With a contrast of its own, an image in the wrong row shows."""
    side = MODELS[name][1]
    return torch.randn(batch, 3, side, side) * torch.linspace(0.7, 1.4, batch).reshape(-1, 1, 1, 1)


def seeded_model(name: str) -> nn.Module:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = MODELS[name][0]().eval()
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            # It learns its statistics from one batch. With no shift, a deep random network magnifies rounding errors.
            norm.train().momentum = 1.0
            norm.weight.uniform_(0.4, 0.8)
            norm.bias.uniform_(0.2, 0.8)
    model(images(name, 2)[..., :224, :224])
    return model.eval()
