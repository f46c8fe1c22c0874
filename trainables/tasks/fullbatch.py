"""Tiny models that see all of their training points at every step, and are trained in stacks."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from trainables.settings import Settings, setting
from trainables.task import Batch, Split, Task


@dataclass(frozen=True, kw_only=True)
class FullBatchSettings(Settings):
    lr: float = 1e-2
    steps_per_epoch: int = setting(100, "Steps between reports, each on all training points", ge=1)
    hidden: int = setting(32, "Hidden units", ge=1, le=65_536)


class FullBatchTask(Task):
    # Only the weights depend on the seed.
    free = Task.free | {"seed"}
    stacked = True
    max_pack = 128
    gpu_share = 0.0

    @abstractmethod
    def points(self, split: Split) -> Batch: ...

    def on_device(self, split: Split) -> Batch:
        inputs, targets = self.points(split)
        return inputs.to(self.hardware.device), targets.to(self.hardware.device)

    @property
    def steps_per_epoch(self) -> int:
        return self.settings.steps_per_epoch

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        return itertools.repeat(self.on_device("train"), self.steps_per_epoch - start)
