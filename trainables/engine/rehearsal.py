"""Try a user's task on a few batches, to learn what it needs and to catch what would give a wrong number."""

import dataclasses
import itertools
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from trainables.data.batch import rows
from trainables.engine import loaded as tasks
from trainables.engine.broadcasts import BroadcastGuard
from trainables.engine.evaluation import Evaluation
from trainables.engine.fixed_seeds import check_seeds
from trainables.engine.learner import Solo
from trainables.engine.pack import PackLoop
from trainables.engine.stacking import SMALL, footprint
from trainables.errors import TaskError
from trainables.protocol import Assignment, Member, Objective, Params, Rehearsal, Rehearsed
from trainables.runtime import ownership
from trainables.runtime.hardware import CPU
from trainables.task import criterion_of

# Above this many numbers in a step, only two examples pass through the network, and nothing is trained.
_LARGE = 50_000_000
_STEPS, _LARGEST_PACK = 3, 128
# The settings that each optional method takes the place of.
_REPLACED = {
    "optimizer": ("optimizer", "lr", "momentum", "weight_decay"),
    "schedule": ("schedule", "warmup", "lr_step_size", "lr_gamma"),
    "loss": ("label_smoothing",),
}


def rehearse(request: Rehearsal) -> Iterator[Rehearsed]:
    """What is known after each stage, since the caller may not wait for the last. It needs a process of its own."""
    found = Rehearsed(objective=request.objective)
    sys.addaudithook(lambda event, arguments: _note_file(found, *arguments) if event == "open" else None)
    errors: list[BaseException] = []
    for settings in request.points:
        try:
            for _ in _Stages(request, settings, found).run(in_full=not found.in_full):
                found.modules = sorted({*found.modules, *map(ownership.file_of, ownership.own_modules().values())})
                yield found
        except (Exception, SystemExit) as error:
            # One configuration may fail, as it may in the sweep. That says nothing of the task.
            errors.append(error)
    faults = [error for error in errors if isinstance(error, TaskError)]
    if faults or len(errors) == len(request.points):
        found.error = _described((faults or errors)[0])
        found.needs_node = isinstance(errors[0], OSError | ImportError) and not faults
    yield found


def _note_file(found: Rehearsed, file: Any, mode: Any, flags: int) -> None:
    if isinstance(file, str | bytes | os.PathLike):
        (found.written if flags & (os.O_WRONLY | os.O_RDWR) else found.read)[os.path.abspath(os.fsdecode(file))] = None  # noqa: PTH100


def _described(error: BaseException) -> str:
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if ownership.is_own(frame.filename)]
    place = f" (in {own[-1].name}, {own[-1].filename}:{own[-1].lineno})" if own else ""
    return f"{error}{place}" if isinstance(error, TaskError) else f"{type(error).__name__}: {error}{place}"


class _Stages:
    def __init__(self, request: Rehearsal, settings: Params, found: Rehearsed) -> None:
        self.request, self.settings, self.found = request, settings, found
        self.stems = (request.scratch / f"rehearsal-{number}" for number in itertools.count())

    def run(self, in_full: bool) -> Iterator[None]:
        loaded = tasks.load(self.request.task, self.request.import_path, self.settings, CPU)
        member = loaded.type.settings_type.from_plain(self.settings)
        loaded.begin(member)
        size = self._size(loaded, member.initial_seed)
        self.found.size = max(self.found.size, size)
        yield
        if size <= _LARGE and in_full:
            check_seeds(loaded, member)
            self._one_step(loaded, Solo(loaded, member))
            self.found.in_full = True
            yield
            self._repeat()
        small = self.found.in_full and self.found.size <= SMALL and not self.found.alone
        self.found.max_pack = min(_LARGEST_PACK, 16 * SMALL // self.found.size) if small else 1
        yield

    @torch.no_grad()
    def _size(self, loaded: tasks.LoadedTask, seed: int) -> int:
        network, (inputs, targets) = loaded.network(seed).eval(), loaded.probe[0]
        weights = footprint(network, lambda: None)
        size = weights + (footprint(network, lambda: network(rows(inputs, slice(2)))) - weights) * len(targets) // 2
        if not self.found.objective and not loaded.task.defines("evaluate"):
            chosen = slice(2 if size > _LARGE else None)
            with BroadcastGuard():
                metrics = criterion_of(loaded.task).metrics(network(rows(inputs, chosen))[1], targets[chosen])
            self.found.objective = next(iter(metrics))
        self.found.objective = self.found.objective or "accuracy"
        return size

    def _one_step(self, loaded: tasks.LoadedTask, learner: Solo) -> None:
        task, network, (inputs, targets) = loaded.task, learner.network, loaded.probe[0]
        with BroadcastGuard():
            learner.objective(rows(inputs, torch.arange(len(targets))), targets)
        rate = float(task.schedule(0, learner.members[0].epochs * task.steps_per_epoch))
        learner.step(rows(inputs, torch.arange(len(targets))), targets, 0, rate)
        before = {name: value.clone() for name, value in network.state_dict().items() if torch.is_tensor(value)}
        with BroadcastGuard():
            learner.measure(Evaluation(loaded, self.found.objective).of_epoch)
        for name, value in before.items():
            if not torch.allclose(network.state_dict()[name], value, 0, 0, equal_nan=True):
                raise TaskError(
                    f"evaluate() changes the network's {name}, so the model would learn from the validation split: "
                    "leave the network in eval mode, or work on a copy.deepcopy of it"
                )
        self.found.read_settings = sorted(loaded.reads)
        self.found.ignored = {
            name: method
            for method, names in _REPLACED.items()
            for name in names
            if task.defines(method) and name not in loaded.reads | loaded.optimizer_reads
        }

    def _repeat(self) -> None:
        """Two short epochs, twice: unbroken, and from freshly imported code with a stop in the second."""
        tasks.unload()
        objective = Objective(f"validation/{self.found.objective}")
        member = Member("trial", self.settings | {"epochs": max(2, self.settings["epochs"])})
        job = Assignment(
            self.request.task, [member], 2, Path(), import_path=self.request.import_path, objective=objective
        )
        unbroken, pack = self._train(job)
        self.found.read_settings = sorted({*self.found.read_settings, *pack.loaded.reads})
        changes = pack.loaded.changes()
        self.found.alone = f"training changes {changes[0]}" if changes else ""
        tasks.unload()
        first, pack = self._train(job, stop_in=1)
        if len(unbroken) < 2 or not first:
            return
        if first[0][0] != unbroken[0][0]:
            raise TaskError(
                "two runs with one seed differ, so a resumed trial could get other data or another split. Draw random "
                "numbers from torch, NumPy or the `random` module, and not from the clock or from `random.Random()`"
            )
        if len(first) == 1:
            saved = dataclasses.replace(member, checkpoint=pack.saved)
            first += self._train(dataclasses.replace(job, members=[saved], epoch=pack.epoch, step=pack.step))[0]
            # An objective such as a timing never repeats.
            compared = 2 if first[0] == unbroken[0] else 1
            if [row[:compared] for row in first] != [row[:compared] for row in unbroken]:
                raise TaskError(
                    "a trial goes on differently after a pause, such as pruning makes: "
                    f"{self.found.alone or 'it keeps state'}, which no checkpoint holds. Keep such state in a buffer "
                    "of the network, or as numbers, lists or tensors on the task"
                )

    def _train(self, job: Assignment, stop_in: int = 2) -> tuple[list[tuple[float, float]], PackLoop]:
        """The loss and the objective of each epoch, until the first step of epoch `stop_in`."""
        pack, curve = PackLoop(dataclasses.replace(job, checkpoint_stem=next(self.stems), most_steps=_STEPS), CPU), []
        while True:
            report = pack.advance(lambda: pack.epoch == stop_in and (pack.step > 0 or pack.per_epoch == 1))
            curve += [
                (found["train/loss"], found[pack.objective.metric]) for *_, found in report.outcomes["trial"].epochs
            ]
            if report.done:
                return curve, pack
