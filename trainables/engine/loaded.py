"""A task with its data, kept from pack to pack for as long as nothing of one trial could reach the next."""

import contextlib
import re
from functools import cached_property
from typing import Any

import numpy as np
import torch

from trainables.data.batch import Batch, rows
from trainables.engine.leaks import check_splits
from trainables.engine.registry import load_task
from trainables.errors import TaskError
from trainables.models.network import Form, Network
from trainables.protocol import Params
from trainables.regularization.targets import check_values
from trainables.runtime import ownership, reachable, seeds
from trainables.runtime.hardware import Hardware
from trainables.settings import Settings
from trainables.task import DatasetTask, Split, TensorTask

# Torch's switches for the whole process: how to read each, and how to set it.
_MODES: dict[str, tuple[Any, Any]] = {
    "default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "matmul precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "gradient mode": (torch.is_grad_enabled, torch.set_grad_enabled),
    "thread count": (torch.get_num_threads, torch.set_num_threads),
}
_checked_splits: set[str] = set()


class LoadedTask:
    def __init__(self, name: str, import_path: str | None, values: Params, hardware: Hardware) -> None:
        self.key = name, import_path, hardware
        self._modules = set(ownership.own_modules())
        self._modes = {mode: read() for mode, (read, _) in _MODES.items()}
        seeds.seed_new_generators()
        seeds.reseed(hardware.device, "import")
        self.type = load_task(name, import_path)
        #: The settings that the task's code has read for this pack, and those that its `optimizer` alone has.
        self.reads: set[str] = set()
        self.optimizer_reads: set[str] = set()
        settings = self.type.settings_type.from_plain(values)
        self._watched = settings if self.type.is_built_in() else _watched(settings, self.reads)
        self._values = vars(self._watched)
        self.reads.clear()
        seeds.reseed(hardware.device, "task")
        self.task = self.type(self._watched, hardware)
        self._marks: dict[str, object] = {}
        if self.type.is_built_in():
            self.reads.update(self._values.keys() - self.type.free)
        else:
            self._load()
        #: What the task's own state may depend on.
        self._bound = {name: self._values[name] for name in self.reads}
        self.probe: list[Batch] = []
        self._form: Form | None = None

    def _load(self) -> None:
        task = self.task
        if isinstance(task, TensorTask | DatasetTask):
            # Always in this order, since the splits may draw from one generator.
            load = task.tensors if isinstance(task, TensorTask) else task.split_examples
            splits: list[Split] = ["train", "validation"]
            for split in splits:
                load(split)
            # A test split that is missing is asked for again once there is a winner.
            with contextlib.suppress(Exception):
                load("test")
                splits.append("test")
            identity = repr((self.key, [(name, self._values[name]) for name in sorted(self.reads)]))
            if not task.splits_overlap and identity not in _checked_splits:
                check_splits(task, splits)
                _checked_splits.add(identity)
        else:
            _ = task.steps_per_epoch
        task.held_generators = reachable.generators(task, (Settings,))
        self._marks = self._marked()

    def _marked(self) -> dict[str, object]:
        marks = {path: reachable.mark(value) for path, value in reachable.walk("self", self.task, (Settings,))}
        return marks | {f"torch's {mode}": read() for mode, (read, _) in _MODES.items()}

    def changes(self) -> list[str]:
        """What training has changed outside the network: attributes of the task, globals, or torch's modes."""
        if self.type.is_built_in():
            return []
        now = self._marked()
        new = {_attribute(path) for path in now.keys() - self._marks.keys()}
        if filled := {name for name in new if self._is_cache(name)}:
            self._marks |= {path: mark for path, mark in now.items() if _attribute(path) in filled}
            self._bound |= {name: self._values[name] for name in self.reads}
        return [path for path in now | self._marks if now.get(path, ...) != self._marks.get(path, ...)]

    def _is_cache(self, name: str) -> bool:
        """Whether the attribute is a `cached_property` that has just been filled, with nothing that could learn."""
        if f"self.{name}" in self._marks or not isinstance(getattr(self.type, name, None), cached_property):
            return False
        declarer = next(base for base in self.type.__mro__ if name in vars(base))
        return declarer.__module__.startswith("trainables.") or _is_plain(getattr(self.task, name), tuple)

    def suits(self, key: tuple, values: Params) -> bool:
        if key != self.key or self.changes():
            return False
        settings = self.type.settings_type.from_plain(values)
        return all(getattr(settings, name) == value for name, value in self._bound.items())

    def discard(self) -> None:
        """Leave the process as it was before the task's code was imported."""
        ownership.forget(ownership.own_modules().keys() - self._modules)
        for mode, (read, write) in _MODES.items():
            if read() != self._modes[mode]:
                write(self._modes[mode])

    def begin(self, settings: Settings) -> None:
        """Start on a pack. The settings change in place, since the task may have kept them under another name."""
        self._values.update(vars(settings))
        self.reads.clear()
        self.reads.update(self._bound)
        self._form = Form() if self.type.is_built_in() else None
        self.probe = self.task.probe

    def obstacle(self, members: list[Settings]) -> str | None:
        """Why these trials cannot share the task, going by what it has done so far."""
        if differing := sorted(n for n in self.reads if any(getattr(m, n) != getattr(members[0], n) for m in members)):
            return f"it reads settings.{differing[0]}"
        changes = self.changes()
        data = (path for path in changes if path.startswith("self._loaded[") and path in self._marks)
        if isinstance(self.task, TensorTask) and any(data):
            raise TaskError("the task changes what tensors() gave it in place, again in each epoch: change a clone")
        return f"training changes {changes[0]}" if changes and len(members) > 1 else None

    def network(self, seed: int) -> Network:
        network = self.task.network(seed)
        if self._form and not any(map(torch.nn.parameter.is_lazy, network.parameters())):
            network.take_form(self._form)
            return network
        inputs, targets = self.probe[0]
        outputs = network.find_form(rows(inputs, slice(2)))
        if not self.task.defines("loss"):
            whole = isinstance(self.task, TensorTask) and not any(map(self.task.defines, ("batches", "augment")))
            check_values(outputs, self.task.tensors("train")[1] if whole else targets)  # type: ignore[attr-defined]
        self._form = network.form
        return network

    def optimizer(self, settings: Settings, network: Network) -> torch.optim.Optimizer:
        """It is made for each trial, so it may read that trial's own settings."""
        values, reads = dict(self._values), set(self.reads)
        self._values.update(vars(settings))
        self.reads.clear()
        optimizer = self.task.optimizer(network)
        self.optimizer_reads |= self.reads
        self._values.update(values)
        self.reads.clear()
        self.reads.update(reads)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise TaskError(f"optimizer() gave a {type(optimizer).__name__}: return one torch optimiser")
        return optimizer

    def memory(self) -> dict[str, Any]:
        """The attributes that training has changed, as far as a checkpoint can hold them."""
        changed = {name: vars(self.task).get(name, ...) for name in map(_attribute, self.changes())}
        changed = {name: value.item() if isinstance(value, np.generic) else value for name, value in changed.items()}
        return {name: value for name, value in changed.items() if _is_plain(value, tuple | list | dict)}


def _attribute(path: str) -> str:
    return found[1] if (found := re.match(r"self\.(\w+)", path)) else ""


def _is_plain(value: Any, containers: Any) -> bool:
    if isinstance(value, containers) and type(value) in (tuple, list, dict):
        return all(_is_plain(part, containers) for part in (value.items() if isinstance(value, dict) else value))
    return type(value) in (bool, int, float, str, type(None), torch.Tensor)


def _watched(settings: Settings, reads: set[str]) -> Settings:
    """A copy that notes which of its fields are read."""
    names = frozenset(vars(settings))

    def attribute(self: Settings, name: str) -> Any:
        if name in names:
            reads.add(name)
        elif name == "__dict__":
            reads.update(names)
        return object.__getattribute__(self, name)

    copy: Settings = object.__new__(type(type(settings).__name__, (type(settings),), {"__getattribute__": attribute}))
    vars(copy).update(vars(settings))
    return copy


_loaded: list[LoadedTask] = []


def unload() -> None:
    while _loaded:
        _loaded.pop().discard()


def load(name: str, import_path: str | None, values: Params, hardware: Hardware) -> LoadedTask:
    """The previous pack's task, with its data still loaded, if it suits this one."""
    if _loaded and not _loaded[0].suits((name, import_path, hardware), values):
        unload()
    if not _loaded:
        _loaded.append(LoadedTask(name, import_path, values, hardware))
    return _loaded[0]
