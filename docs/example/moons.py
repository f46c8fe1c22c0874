from dataclasses import dataclass

import torch
from torch import nn

from trainables.settings import setting
from trainables.task import BatchSettings, TensorTask


@dataclass(frozen=True, kw_only=True)
class MoonsSettings(BatchSettings):
    lr: float = 1e-2
    width: int = setting(32, "Hidden units", ge=1)


class Moons(TensorTask):
    settings_type = MoonsSettings

    def data(self, split):
        # Random draws are seeded for you, differently for each split.
        labels, angles = torch.randint(2, (1000,)), torch.rand(1000) * torch.pi
        points = torch.stack([angles.cos() + 0.5, angles.sin() - 0.25], 1) * (2 * labels[:, None] - 1)
        return points + 0.15 * torch.randn(1000, 2), labels

    def features(self):
        return nn.Sequential(nn.Linear(2, self.settings.width), nn.ReLU())

    def head(self):
        return nn.Linear(self.settings.width, 2)
