"""The image loader on one core, beside ImageFolder and Pillow, and on a data set of ImageNet's length."""

import functools
import os
import resource
import time
from collections import Counter

import psutil
import torch

from tests.benchmarks.gpu import reference_images
from tests.benchmarks.training import apart, per_second
from tests.support import images
from trainables.data import archives, imageset, layouts, shards
from trainables.data.loader import Loader
from trainables.engine.pack import PackLoop
from trainables.protocol import Assignment, Member
from trainables.runtime import hardware


def _one_core():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)


def _reference(folder, size):
    _one_core()
    batches = torch.utils.data.DataLoader(reference_images(folder, size), 50, shuffle=True)
    return per_second(lambda: list(batches), len(batches.dataset), 4)


def _ours(source, size, stored):
    _one_core()
    found = imageset.load(source, stored, 1)
    batches, rows = Loader(found, size, 0.08, hardware.claim(1, False)), torch.randperm(len(found.labels)).split(50)
    return per_second(lambda: list(batches.batches(rows, seed=time.monotonic_ns())), len(found.labels), 4)


def _pack_of_four(source, size):
    """Images that reach the four learners of a real pack, whose steps only count them."""
    _one_core()
    settings = {
        "data": str(source),
        "depth": 18,
        "image_size": size,
        "batch_size": 50,
        "classes": {"base": 30, "validation": 0, "test": 0},
    }
    members = [Member(str(number), settings | {"lambda1": number}) for number in range(4)]
    pack, delivered = PackLoop(Assignment("imagenet", members, 1, source), hardware.claim(1, False)), []
    for learner in pack.learners:
        learner.step = lambda inputs, *_: delivered.append(len(inputs))

    def next_epoch(_):
        pack.step, pack.batches = 0, None

    pack._end_epoch, started = next_epoch, time.perf_counter()
    pack._train({}, lambda: time.perf_counter() - started > 4)
    return sum(delivered) / (time.perf_counter() - started)


def loader(_, options):
    yield "Crop", "Loader", "Images/s per core", "× ImageFolder"
    source = options.data / "imagenet/fullsize.tar.gz"
    for size in (224, 160):
        reference = apart(_reference, archives.unpacked(source) / "fullsize/train", size)
        yield size, "ImageFolder and Pillow", f"{reference:.0f}", ""
        for name, stored in (("Ours, originals", 0), (f"Ours, stored at {shards.STORED_SIZE} px", shards.STORED_SIZE)):
            speed = apart(_ours, source, size, stored)
            yield "", name, f"{speed:.0f}", f"**{speed / reference:.1f}**"
        speed = apart(_pack_of_four, source, size)
        yield "", "Ours, delivered to a pack of four", f"{speed:.0f}", f"**{speed / reference:.1f}**"


def _epoch_of(source):
    from trainables.tasks.imagenet import ImageNet, ImageNetSettings

    before = psutil.Process().memory_info().rss
    task = ImageNet(
        ImageNetSettings.from_plain(
            {"data": source, "image_size": 16, "classes": {"base": 1000, "validation": 0, "test": 0}}
        )
    )
    count = sum(len(labels) for _, labels in task.batches(0, task.steps_per_epoch // 2))
    return count, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 2**20


def million(scratch, _):
    from tests.support.sweeps import Sweep, wait_for

    def read(name, image):
        return ((name, name, image) for _ in range(1280))

    yield "Measure", "Result"
    names = [f"n{label:08}" for label in range(1000)]
    parts = [
        layouts.Part(
            layouts.TRAIN, name, Counter({name: 1280}), functools.partial(read, name, images.encoded(label, (16, 16)))
        )
        for label, name in enumerate(names)
    ]
    shards.prepare(parts, scratch / "data", 0, 1)
    settings = {"data": scratch / "data", "image_size": 32, "batch_size": 16}
    sweep = Sweep(scratch, {"trainable": "imagenet", "settings": settings, "checkpoint_every": "0.001s"})
    started, process = time.perf_counter(), sweep.start()
    wait_for(lambda: sweep.state().advances)
    yield "From the command to ResNet-50's first checkpoint, after one step", f"{time.perf_counter() - started:.1f} s"
    process.terminate()
    process.communicate()
    count, memory = apart(_epoch_of, str(scratch / "data"))
    yield f"The loader's peak memory over {count:,} images", f"{memory:.0f} MB"
