"""Refuse a constant seed in a task's code that would make every trial's weights, or every epoch's order, alike."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from trainables.data import feed
from trainables.engine.loaded import LoadedTask
from trainables.errors import TaskError
from trainables.settings import Settings


class _Shuffles(TorchFunctionMode):
    seen = False

    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        self.seen |= function is torch.randperm
        return function(*args, **(kwargs or {}))


def check_seeds(loaded: LoadedTask, settings: Settings) -> None:
    task, left = loaded.task, set()
    for seed in (settings.seed ^ 1, settings.seed):
        loaded.begin(dataclasses.replace(settings, seed=seed))
        task.network(seed)
        left.add(torch.initial_seed())
    if len(left) == 1:
        raise TaskError(
            "features() or head() seeds torch with a constant, so fresh seeds would all start from the same weights: "
            "remove that call. For a part that must be the same in every trial, seed within torch.random.fork_rng()"
        )
    if task.defines("batches") and task.steps_per_epoch > 1:
        with _Shuffles() as shuffles:
            first, second = (next(feed.batches(task, epoch, 0)) for epoch in (0, 1))
        if shuffles.seen and feed.same(first, second):
            raise TaskError(
                "batches() shuffles with a constant seed, so every epoch has the same order: remove the seed, since "
                "torch's generator is seeded for you"
            )
