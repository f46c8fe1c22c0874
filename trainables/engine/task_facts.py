"""Describe a task's class to the orchestrator, as `protocol.Trainable` asks."""

import dataclasses
import inspect
import sys
from pathlib import Path
from typing import Any

from trainables.engine.pack import EXTENDABLE
from trainables.errors import TaskError
from trainables.protocol import Params, Traits
from trainables.regularization.targets import MAXIMIZED
from trainables.regularization.variants import PENALTY_TRAITS
from trainables.runtime.ownership import file_of
from trainables.settings import Settings, declaring_class
from trainables.task import Task

_RECIPE = ("optimizer", "lr", "momentum", "weight_decay", "schedule", "warmup", "epochs", "batch_size", "precision")


class TaskFacts:
    def __init__(self, task: type[Task]) -> None:
        _check_declarations(task)
        self.task = task
        self.settings_type: type | None = task.settings_type
        own = (base for base in task.__mro__ if base.__module__ not in ("builtins", "abc", "__main__"))
        self.sources = [Path(file) for base in own if (file := file_of(sys.modules.get(base.__module__)))]
        self.rehearses = task.rehearse and not task.is_built_in()

    def traits(self) -> Traits:
        task, settings = self.task, self.task.settings_type
        names = [field.name for field in dataclasses.fields(settings)]
        return Traits(
            objective=task.objective or ("" if self.rehearses else "accuracy"),
            inherited=[name for name in names if declaring_class(settings, name).__module__.startswith("trainables.")]
            + sorted(name for base in settings.__mro__ for name in vars(base).get("_repaired", ())),
            recipe=[name for name in _RECIPE if name in names],
            free=sorted(task.free),
            stacked=bool(task.stacked),
            max_pack=task.max_pack or 1,
            extendable=EXTENDABLE if task.schedule is Task.schedule else None,
            gpu_share=task.gpu_share,
            cpus_per_gpu=task.cpus_per_gpu,
            **PENALTY_TRAITS,
        )

    def maximizes(self, metric: str) -> bool | None:
        """None if neither the class nor the metric's meaning says which way is better."""
        for base in self.task.__mro__:
            if vars(base).get("maximize") is not None and metric == (self.task.objective or "accuracy"):
                return vars(base)["maximize"]
            # A direction that was inherited is that of another metric.
            if "objective" in vars(base):
                break
        ours = self.task.evaluate.__module__.startswith("trainables.")
        return MAXIMIZED.get(metric) if ours or metric == "accuracy" else None

    def inspect(self, settings: Params) -> dict[str, Any]:
        return self.task(self.task.settings_type.from_plain(settings)).inspect()


def _check_declarations(task: type[Task]) -> None:
    for base in task.settings_type.__mro__[:-1]:
        if "__dataclass_fields__" not in vars(base) and issubclass(base, Settings) and inspect.get_annotations(base):
            raise TaskError(f"{base.__name__}'s defaults would be ignored: add @dataclass(frozen=True, kw_only=True)")
    for name, arguments in (("loss", "outputs, targets"), ("optimizer", "network"), ("schedule", "step, steps")):
        method = inspect.getattr_static(task, name)
        try:
            if inspect.isfunction(method) or not callable(method):
                inspect.signature(method).bind(task, *arguments.split())
        except TypeError as error:
            raise TaskError(
                f"{task.__name__}.{name} must be a method of (self, {arguments}), or have another name"
            ) from error
