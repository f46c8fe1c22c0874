"""§3.1: XOR, learnt from the four corners of the square and scored on the whole of it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainables import seeds
from trainables.network import Network, StackableLinear
from trainables.settings import Settings, setting
from trainables.task import Batch, Metrics, Split, Task

POINTS = 2048


@dataclass(frozen=True, kw_only=True)
class FullBatchSettings(Settings):
    lr: float = 1e-2
    precision: Literal["auto", "float32"] = "float32"
    steps_per_epoch: int = setting(100, "Steps between reports, each on all training points", ge=1)
    hidden: int = setting(32, "Hidden units", ge=1, le=65_536)


class FullBatchTask(Task):
    """A tiny model that sees all of its training points at every step."""

    settings_type = FullBatchSettings
    # Only the weights depend on the seed.
    free = Task.free | {"seed"}
    stacked = True
    max_pack = 128
    gpu_share = 0.0

    def points(self, split: Split) -> Batch:
        raise NotImplementedError

    def on_device(self, split: Split) -> Batch:
        inputs, targets = self.points(split)
        return inputs.to(self.hardware.device), targets.to(self.hardware.device)

    @property
    def steps_per_epoch(self) -> int:
        return self.settings.steps_per_epoch

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        return itertools.repeat(self.on_device("train"), self.steps_per_epoch - start)


def xor_labels(points: Tensor) -> Tensor:
    return (points.prod(-1) > 0).long()


class Xor(FullBatchTask):
    def inspect(self) -> dict[str, Any]:
        return {"split": f"train: 4 corners; validation and test: {POINTS} uniform points each"}

    def points(self, split: Split) -> Batch:
        if split == "train":
            points = torch.tensor([[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]])
        else:
            points = torch.rand(POINTS, 2, generator=seeds.generator("xor", split)) * 2 - 1
        return points, xor_labels(points)

    def features(self) -> nn.Module:
        return nn.Sequential(StackableLinear(2, self.settings.hidden), nn.ReLU(inplace=True))

    def head(self) -> nn.Linear:
        return StackableLinear(self.settings.hidden, 2)

    def evaluate(self, network: Network, split: Split) -> Metrics:
        points, labels = self.on_device(split)
        # Small pieces keep a whole stack's activations in the cache.
        outputs = torch.cat([network(piece)[1] for piece in points.split(128)], dim=-2)
        return {"accuracy": ((outputs[..., 1] > outputs[..., 0]) == labels).double().mean(-1)}
