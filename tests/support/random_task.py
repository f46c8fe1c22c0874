"""A family of small tasks, in float64 so that rounding hides nothing."""

from dataclasses import dataclass

import torch
from torch import nn

from trainables.task import BatchSettings, TensorTask


@dataclass(frozen=True, kw_only=True)
class Shape(BatchSettings):
    batch_size: int = 8
    layers: str = ""
    convolves: bool = False
    target: str = "classes"


class RandomTask(TensorTask):
    settings_type = Shape

    def data(self, split):
        x = torch.randn(26, 16, dtype=torch.float64)
        targets = {"classes": x[:, :3].argmax(1), "binary": (x[:, 0] > 0).long(), "numbers": x[:, :3] * 2}
        return x, targets[self.settings.target]

    def features(self):
        kinds = {
            "l": lambda: nn.Linear(8, 8),
            "b": lambda: nn.BatchNorm1d(8),
            "n": lambda: nn.LayerNorm(8),
            "d": lambda: nn.Dropout(0.2),
            "t": nn.Tanh,
            "f": lambda: nn.Linear(8, 8).requires_grad_(False),
        }
        first = [nn.Linear(16, 8)]
        if self.settings.convolves:
            first = [nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, 2, 3, padding=1), nn.Tanh(), nn.BatchNorm2d(2)]
            first += [nn.MaxPool2d(2), nn.Flatten()]
        return nn.Sequential(*first, *(kinds[letter]() for letter in self.settings.layers)).double()

    def head(self):
        return nn.Linear(8, 1 if self.settings.target == "binary" else 3).double()
