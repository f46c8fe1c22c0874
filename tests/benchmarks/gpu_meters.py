"""Checks telemetry on a real GPU, against torch's own figures and a clock: python -m tests.benchmarks.gpu_meters

It needs only torch, psutil and nvidia-smi, and takes about a minute.
"""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from trainables.engine.probe import Probe, TooLarge
from trainables.engine.slot import Slot
from trainables.engine.stopwatch import Stopwatch
from trainables.protocol import Assignment, Member, Objective, SlotSetup
from trainables.runtime import meters
from trainables.task import BatchSettings, TensorTask

TASK, OBJECTIVE = "tests.benchmarks.gpu_meters:Wide", Objective("validation/accuracy")


@dataclass(frozen=True, kw_only=True)
class WideSettings(BatchSettings):
    batch_size: int = 4096
    width: int = 4096
    pause: float = 0.0


class Wide(TensorTask):
    settings_type = WideSettings

    def data(self, split):
        count = 2**20 if split == "train" else 4096
        return torch.randn(count, 8), torch.randint(2, (count,))

    def features(self):
        return nn.Sequential(nn.Linear(8, self.settings.width), nn.ReLU(), nn.Linear(self.settings.width, 4096))

    def head(self):
        return nn.Linear(4096, 2)

    def batches(self, epoch, start):
        for batch in super().batches(epoch, start):
            time.sleep(self.settings.pause)
            yield batch


def readings():
    started, idle = time.monotonic(), meters.gpus()
    print(f"a reading takes {time.monotonic() - started:.3f} s: {idle}")
    held = torch.ones(2**15, 2**15, device="cuda")
    for _ in range(2000):
        held.mul_(1)
    time.sleep(0.5)
    busy = meters.gpus()
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    print(f"busy: {busy}; torch counts {total - free:,} of {total:,} bytes")
    assert busy.use > 0.9
    assert abs(busy.memory - (total - free)) < 2**30
    del held
    torch.cuda.empty_cache()


def slots(scratch):
    slot = Slot(SlotSetup("task", TASK, OBJECTIVE, gpus=1, log_folder=scratch))
    watch = Stopwatch(Probe(slot, 2**35, time.monotonic() + 240))

    def measure(**settings):
        members = [Member("trial", {"epochs": 1000, **settings})]
        return watch.measure(Assignment(TASK, members, 1000, scratch / "saved", objective=OBJECTIVE), timed=True)

    for pause in (0, 0.05):
        print(f"a pause of {pause} s: {(timing := measure(pause=pause))}")
        assert timing.reading.starved == bool(pause)
    try:
        measure(batch_size=1_000_000, width=60_000)
    except TooLarge as error:
        print(f"too large: {str(error)[:100]}")
    else:
        raise AssertionError("240 GB of activations fitted")


if __name__ == "__main__":
    readings()
    with tempfile.TemporaryDirectory() as folder:
        slots(Path(folder))
