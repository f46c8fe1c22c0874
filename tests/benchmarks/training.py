"""Training speed on one core, beside plain PyTorch. Each side runs in a process of its own."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import torchvision
from torch import nn

from tests.support.packs import solo
from trainables import oneshot
from trainables.engine.pack import PackLoop
from trainables.protocol import Assignment, Member
from trainables.runtime import hardware
from trainables.tasks.imagenet import ImageNet
from trainables.tasks.omniglot import Omniglot, OmniglotSettings

STRENGTH = 1e-4


def apart(function, *arguments):
    """So that one side's allocator settings and caches cannot help the other."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def plain_step(body, head, optimizer, images, labels):
    features = body(images)
    penalty = features.square().sum(1).mean() + head.weight.square().sum()
    loss = nn.functional.cross_entropy(head(features), labels) + STRENGTH * penalty
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def plain_convnet(filters):
    blocks = [
        (nn.Conv2d(inputs, filters, 3, padding=1), nn.BatchNorm2d(filters), nn.ReLU(), nn.MaxPool2d(2))
        for inputs in (1, *[filters] * 3)
    ]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.Flatten())


def _plain_omniglot(values):
    torch.set_num_threads(1)
    settings = OmniglotSettings.from_plain(values)
    task = Omniglot(settings)
    images, labels = task.tensors("train")
    batches = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(images / 255, labels), settings.batch_size, shuffle=True, drop_last=True
    )
    torch.manual_seed(0)
    body, head = plain_convnet(settings.filters), nn.Linear(settings.filters, task.characters)
    optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], settings.lr)
    steps = settings.epochs * len(batches)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: task.schedule(step, steps))
    started = time.perf_counter()
    for _ in range(settings.epochs):
        for batch in batches:
            plain_step(body, head, optimizer, *batch)
            schedule.step()
    seconds = time.perf_counter() - started
    images, labels = task.tensors("validation")
    with torch.no_grad():
        embeddings = torch.cat([body.eval()(part / 255) for part in images.split(128)])
    return steps * settings.batch_size / seconds, oneshot.score(embeddings, oneshot.draw(labels, 1000), "l2")[
        "accuracy"
    ]


def _our_omniglot(values, scratch):
    pack = PackLoop(
        Assignment("omniglot", [Member("trial", values)], values["epochs"], scratch / "pack"), hardware.claim(1, False)
    )
    aside = 0.0

    def counted(method):
        def call(*arguments):
            nonlocal aside
            started, result = time.perf_counter(), method(*arguments)
            aside += time.perf_counter() - started
            return result

        return call

    pack._end_epoch, pack._save = counted(pack._end_epoch), counted(pack._save)
    started = time.perf_counter()
    while not (report := pack.advance()).done:
        pass
    seconds, images = time.perf_counter() - started, values["epochs"] * pack.task.steps_per_epoch * values["batch_size"]
    return images / (seconds - aside), report.outcomes["trial"].epochs[-1][2]["validation/accuracy"], aside / seconds


def omniglot(scratch, options):
    yield (
        "Filters, batch",
        "Loop",
        "Images/s",
        "× plain",
        "One-shot accuracy after 2 epochs",
        "Evaluation, balance and checkpoints",
    )
    for filters, batch in ((128, 128), (48, 40)):
        values = {
            "data": f"{options.data}/omniglot",
            "epochs": 2,
            "augment": 0,
            "filters": filters,
            "batch_size": batch,
        }
        plain, accuracy = apart(_plain_omniglot, values)
        yield f"{filters}, {batch}", "Plain float32", f"{plain:.0f}", "", f"{accuracy:.1%}", ""
        for name, precision in (("Ours", "auto"), ("Ours, float32", "float32")):
            speed, accuracy, aside = apart(_our_omniglot, values | {"precision": precision}, scratch)
            yield "", name, f"{speed:.0f}", f"**{speed / plain:.1f}**", f"{accuracy:.1%}", f"{aside:.1%} of the trial"


def per_second(step, count, seconds=8.0):
    step()
    step()
    started, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        step()
        steps += 1
    return steps * count / elapsed


class Unloaded(ImageNet):
    steps_per_epoch = 1

    def batches(self, epoch, start):
        yield torch.zeros(2, 3, 32, 32, dtype=torch.uint8), torch.zeros(2).long()


def _resnet(ours, depth, size, batch):
    images, labels = torch.randint(256, (batch, 3, size, size), dtype=torch.uint8), torch.randint(400, (batch,))
    if ours:
        learner, _ = solo(f"{__name__}:Unloaded", hardware.claim(1, False), data=".", depth=depth, lr=1e-3)
        images = images.to(memory_format=torch.channels_last)
        return per_second(lambda: learner.step(images, labels, 0, 1.0), batch)
    torch.set_num_threads(1)
    body = torchvision.models.get_model(f"resnet{depth}", num_classes=400)
    optimizer, head, images = torch.optim.SGD(body.parameters(), 1e-3, 0.9, weight_decay=1e-4), body.fc, images / 255
    body.fc = nn.Identity()
    return per_second(lambda: plain_step(body, head, optimizer, images, labels), batch)


def resnet(*_):
    yield "Network", "Size, batch", "Plain float32, images/s", "Ours", "× plain"
    for depth, size, batch in ((50, 224, 32), (18, 96, 48)):
        plain, ours = (apart(_resnet, side, depth, size, batch) for side in (False, True))
        yield f"ResNet-{depth}", f"{size}, {batch}", f"{plain:.1f}", f"{ours:.1f}", f"**{ours / plain:.1f}**"
