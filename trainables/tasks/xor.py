"""XOR, learnt from the four corners of a square and scored on the whole of it (§2.1 and §3.1)."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainables.models.network import Network
from trainables.regularization.penalty import Penalty
from trainables.runtime import seeds
from trainables.settings import setting
from trainables.task import Batch, Metrics, Split
from trainables.tasks.fullbatch import FullBatchSettings, FullBatchTask

POINTS = 2048
_PICTURE_SIDE = 32


@dataclass(frozen=True, kw_only=True)
class XorSettings(FullBatchSettings):
    unit: Literal["relu", "product"] = setting("relu", "`product` is §2.1: φ = (x₁ + b₁)(x₂ + b₂) on the unit square")


class ProductUnit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(2))

    def forward(self, inputs: Tensor) -> Tensor:
        shifted = inputs + self.offset.unsqueeze(-2)
        return shifted[..., :1] * shifted[..., 1:]


class Xor(FullBatchTask):
    settings_type = XorSettings
    settings: XorSettings

    def inspect(self) -> dict[str, Any]:
        return {"split": f"train: 4 corners; validation and test: {POINTS} uniform points each"}

    def _placed(self, centred: Tensor) -> Tensor:
        return (centred + 1) / 2 if self.settings.unit == "product" else centred

    def points(self, split: Split) -> Batch:
        if split == "train":
            points = torch.tensor([[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]])
        else:
            points = torch.rand(POINTS, 2, generator=seeds.generator("xor", split)) * 2 - 1
        return self._placed(points), (points.prod(-1) > 0).long()

    def features(self) -> nn.Module:
        if self.settings.unit == "product":
            return ProductUnit()
        return nn.Sequential(nn.Linear(2, self.settings.hidden), nn.ReLU(inplace=True))

    def head(self) -> nn.Linear:
        return nn.Linear(1, 2, bias=False) if self.settings.unit == "product" else nn.Linear(self.settings.hidden, 2)

    def _positive(self, network: Network, points: Tensor) -> Tensor:
        # Small pieces keep a whole stack's activations in the cache.
        outputs = torch.cat([network(piece)[1] for piece in points.split(128)], dim=-2)
        return outputs[..., 1] > outputs[..., 0]

    def evaluate(self, network: Network, split: Split) -> Metrics:
        points, labels = self.on_device(split)
        return {"accuracy": (self._positive(network, points) == labels).double().mean(-1)}

    def diagnose(self, network: Network, penalty: Penalty) -> Metrics:
        if not isinstance(network.features, ProductUnit):
            return {}
        return dict(zip(("offset1", "offset2"), network.features.offset.unbind(-1), strict=True))

    def picture(self, network: Network) -> Tensor:
        centres = (torch.arange(_PICTURE_SIDE, device=self.hardware.device) * 2 + 1) / _PICTURE_SIDE - 1
        points = self._placed(torch.cartesian_prod(centres, centres).flip(-1))
        return self._positive(network, points).unflatten(-1, (_PICTURE_SIDE, _PICTURE_SIDE))
