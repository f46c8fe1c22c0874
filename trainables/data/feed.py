"""An epoch's batches, with whatever they draw seeded by their place, so that a resume meets the same ones."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from trainables.data.batch import Batch, as_batch, each, tensors_of
from trainables.errors import TaskError
from trainables.runtime import reachable, seeds
from trainables.runtime.hardware import CPU, Hardware

if TYPE_CHECKING:
    from trainables.task import Task

# Where the user has written none of these, there is nothing to seed or to check.
_MAKE_BATCHES = ("batches", "augment", "order", "tensors", "steps_per_epoch")


def batches(task: "Task", epoch: int, start: int) -> Iterator[Batch]:
    """A task's own `batches` may shuffle as it starts, or ignore `start`. Then the epoch is read from its beginning."""
    if not start or not task.defines("batches") or _can_skip(task, epoch):
        return _seeded(task, epoch, start)
    found = _seeded(task, epoch, 0)
    for _ in range(start):
        next(found)
    return found


def _can_skip(task: "Task", epoch: int) -> bool:
    second = next(itertools.islice(_seeded(task, epoch, 0), 1, None))
    return same(second, next(_seeded(task, epoch, 1)))


def same(one: Batch, other: Batch) -> bool:
    pairs = zip([*tensors_of(one[0]), one[1]], [*tensors_of(other[0]), other[1]], strict=True)
    return all(a.shape == b.shape and bool(((a == b) | (a != a) & (b != b)).all()) for a, b in pairs)


def _seeded(task: "Task", epoch: int, start: int) -> Iterator[Batch]:
    if not any(task.defines(name) for name in _MAKE_BATCHES if hasattr(type(task), name)):
        yield from task.batches(epoch, start)
        return
    found, steps, seed, device = None, task.steps_per_epoch, task.settings.seed, task.hardware.device
    for step in range(start, steps):
        task.reseed(seed, "batch", epoch, step)
        found = found or iter(task.batches(epoch, start))
        if (batch := next(found, None)) is None:
            raise TaskError(f"batches() ended after {step} batches, and steps_per_epoch is {steps}")
        inputs, targets = as_batch(batch, "batches()")
        yield each(lambda part: part.to(device), inputs), targets.to(device)


class _Fetcher(Dataset):
    """Reads a whole batch under its own seed, which makes it the same in any worker."""

    def __init__(self, dataset: Dataset, collate: Callable[[list[Any]], Any]) -> None:
        self.dataset, self.collate, self.held = dataset, collate, reachable.generators(dataset)

    def __getitem__(self, request: tuple[int, list[int]]) -> Batch:
        seed, indices = request
        seeds.reseed(CPU.device, seed, held=self.held)
        fetch = getattr(self.dataset, "__getitems__", None)
        examples = fetch(indices) if fetch else [self.dataset[index] for index in indices]
        return as_batch(self.collate(examples), "the dataset")


class Examples:
    """A map-style `Dataset`, read in batches."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any], split: str) -> None:
        if isinstance(dataset, IterableDataset | DataLoader) or not hasattr(dataset, "__len__") or not len(dataset):
            raise TaskError(
                f"dataset({split!r}) gave a {type(dataset).__name__}: give a Dataset that can be indexed, and has a "
                "length above 0. For a stream, subclass Task and write batches()"
            )
        self.dataset, self.fetcher = dataset, _Fetcher(dataset, collate)

    def __len__(self) -> int:
        return len(self.dataset)

    def load(self, requests: Iterable[tuple[int, list[int]]], workers: int, hardware: Hardware) -> Iterator[Batch]:
        """A batch on the device for each seed and list of indices."""
        found: Iterable[Batch] = map(self.fetcher.__getitem__, requests)
        if workers:
            found = DataLoader(
                self.fetcher, None, sampler=list(requests), num_workers=workers, pin_memory=hardware.cuda,
                generator=torch.Generator(), multiprocessing_context="fork",
            )  # fmt: skip
        for inputs, targets in found:
            moved = each(lambda part: part.to(hardware.device, non_blocking=True), inputs)
            yield moved, targets.to(hardware.device, non_blocking=True)
