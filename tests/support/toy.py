"""A user's trainable that can be slow, can misbehave on request, and notes every step that it takes."""

import errno
import os
import signal
import sys
import time
from contextlib import suppress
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
    #: A folder in which a file called node-NAME, poison or unreadable brings that trouble about.
    troubles: Path | None = None
    loading: float = 0.0


def poison():
    """Like a broken CUDA context, it outlasts the task and its module."""
    os.environ["TOY_POISONED"] = "1"


def meet_troubles(folder):
    if (folder / f"node-{os.environ.get('SLURMD_NODENAME', 'local')}").exists():
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    for trouble in ("poison", "unreadable"):
        # Each strikes one process, once.
        with suppress(FileNotFoundError):
            (folder / trouble).unlink()
            if trouble == "unreadable":
                raise OSError(errno.EIO, "Input/output error")
            poison()


class Toy(TensorTask):
    settings_type = ToySettings
    gpu_share = 0.0
    rehearse = False

    def inspect(self):
        return {"fingerprint": "made up"}

    def data(self, split):
        if self.settings.loading and split == "train":
            with self.settings.diary.with_name("loads").open("a") as loads:
                print(os.environ.get("SLURM_JOB_ID"), file=loads)
            while not self.settings.cure.exists():
                time.sleep(self.settings.loading)
        inputs = torch.randn(64 if split == "train" else 400, 5)
        return inputs, (inputs[:, 0] * inputs[:, 1] > 0).long()

    def features(self):
        noisy = [nn.BatchNorm1d(16), nn.Dropout(0.1)] if self.settings.norm else []
        return nn.Sequential(nn.Linear(5, 16), *noisy, nn.ReLU())

    def head(self):
        return nn.Linear(16, 2)

    def batches(self, epoch, start):
        settings = self.settings
        for batch in super().batches(epoch, start):
            if settings.needs and not settings.needs.exists():
                raise DataError(f"{settings.needs} is gone")
            if settings.fault and not (settings.cure and settings.cure.exists()):
                self.misbehave()
            if settings.troubles:
                meet_troubles(settings.troubles)
            if "TOY_POISONED" in os.environ:
                raise RuntimeError("CUDA error: device-side assert triggered")
            time.sleep(0 if settings.troubles and (settings.troubles / "hurry").exists() else settings.pause)
            yield batch

    def schedule(self, step, steps):
        """It is asked once for each step that is trained, while a resume reads some batches only to find its place."""
        if self.settings.diary:
            with self.settings.diary.open("a") as diary:
                places = (os.environ.get(name) or "-" for name in ("SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES"))
                position = divmod(step, self.steps_per_epoch)
                print(time.time(), self.settings.seed, *position, *places, torch.get_num_threads(), file=diary)
        return super().schedule(step, steps)

    @property
    def probe(self):
        return [self.tensors("train")]

    def misbehave(self):
        if self.settings.fault == "poison":
            poison()
            return
        if self.settings.fault == "exit":
            sys.exit("asked to exit")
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


class LatePoison(Toy):
    """Seed 1 succeeds, and leaves its process unusable."""

    def evaluate(self, network, split):
        if self.settings.seed == 1:
            poison()
        return super().evaluate(network, split)


class _NumpyScale(nn.Identity):
    def get_extra_state(self):
        return {"scale": torch.ones(1).numpy()[0]}

    def set_extra_state(self, state):
        pass


class NumpyState(Toy):
    def features(self):
        return super().features().append(_NumpyScale())


class NoTestFile(Toy):
    def evaluate(self, network, split):
        if split == "test":
            self.settings.cure.read_text()
        return super().evaluate(network, split)


class HangsInEvaluate(Toy):
    def evaluate(self, network, split):
        with self.settings.cure.open("a") as hangs:
            print("hang", file=hangs)
        time.sleep(3600)
