"""A user's trainable that can be slow, can misbehave on request, and notes every step that it takes."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from trainables.errors import DataError
from trainables.task import BatchSettings, TensorTask


@dataclass(frozen=True, kw_only=True)
class ToySettings(BatchSettings):
    epochs: int = 4
    batch_size: int = 16
    lr: float = 1e-2
    pause: float = 0.0
    fault: str = ""
    #: Faults happen only while this file is missing.
    cure: Path | None = None
    diary: Path | None = None
    needs: Path | None = None
    norm: bool = True


class Toy(TensorTask):
    settings_type = ToySettings
    gpu_share = 0.0

    def data(self, split):
        inputs = torch.randn(64 if split == "train" else 400, 5)
        return inputs, (inputs[:, 0] * inputs[:, 1] > 0).long()

    def features(self):
        noisy = [nn.BatchNorm1d(16), nn.Dropout(0.1)] if self.settings.norm else []
        return nn.Sequential(nn.Linear(5, 16), *noisy, nn.ReLU())

    def head(self):
        return nn.Linear(16, 2)

    def batches(self, epoch, start):
        settings = self.settings
        for step, batch in enumerate(super().batches(epoch, start), start):
            if settings.needs and not settings.needs.exists():
                raise DataError(f"{settings.needs} is gone")
            if settings.fault and not (settings.cure and settings.cure.exists()):
                self.misbehave()
            time.sleep(settings.pause)
            if settings.diary:
                with settings.diary.open("a") as diary:
                    places = (os.environ.get(name, "-") for name in ("SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES"))
                    print(time.time(), settings.seed, epoch, step, *places, torch.get_num_threads(), file=diary)
            yield batch

    @property
    def probe(self):
        return [self.tensors("train")]

    def misbehave(self):
        if self.settings.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.settings.fault == "hang":
            self.settings.cure.touch()
            os.kill(os.getpid(), signal.SIGSTOP)
        raise RuntimeError(f"asked to fail: {self.settings.fault}")


class Greedy(Toy):
    """Runs out of memory in any pack of more than two."""

    max_pack = 8
    built = 0

    def network(self, seed):
        Greedy.built += 1
        return super().network(seed)

    def batches(self, epoch, start):
        built, Greedy.built = Greedy.built, 0
        if built > 2:
            raise torch.OutOfMemoryError("out of memory")
        return super().batches(epoch, start)
