"""The stack of convolution blocks of §3.2."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from trainables.settings import setting
from trainables.task import BatchSettings


@dataclass(frozen=True, kw_only=True)
class ImageSettings(BatchSettings):
    schedule: Literal["constant", "cosine", "step"] = "cosine"
    precision: Literal["auto", "float32"] = "auto"
    warmup: float = 0.2
    last_norm: bool = setting(True, "Batch normalisation on the last hidden layer, as on the earlier ones")


class Pixels(nn.Module):
    """Turns uint8 images into normalised floats. Images stay bytes until they are on the device."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: tuple[float, ...] = (0.0,), deviation: tuple[float, ...] = (1.0,)) -> None:
        super().__init__()
        spread = torch.tensor(deviation).view(-1, 1, 1)
        self.register_buffer("scale", 1 / (255 * spread), persistent=False)
        self.register_buffer("shift", -torch.tensor(mean).view(-1, 1, 1) / spread, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return torch.addcmul(self.shift, images, self.scale).to(memory_format=torch.channels_last)


def block(inputs: int, filters: int, round_up: bool, norm: bool = True) -> list[nn.Module]:
    """Convolution, batch normalisation, ReLU and 2 × 2 max-pooling."""
    return [
        nn.Conv2d(inputs, filters, 3, padding=1, bias=not norm),
        nn.BatchNorm2d(filters) if norm else nn.Identity(),
        # Pooling commutes with ReLU, which then has a quarter of the work.
        nn.MaxPool2d(2, ceil_mode=round_up),
        nn.ReLU(inplace=True),
    ]


def blocks(channels: int, filters: int, round_up: bool = False, last_norm: bool = True) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, norm in zip((channels, filters, filters, filters), (True, True, True, last_norm), strict=True):
        layers += block(inputs, filters, round_up, norm)
    return nn.Sequential(*layers, nn.Flatten())
