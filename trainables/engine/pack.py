"""The training loop. A pack is one or more trials that see the same batches."""

import copy
import functools
import math
import time
from collections.abc import Callable, Iterator

import torch

from trainables.engine import checkpoint
from trainables.engine.checkpoint import MemberState
from trainables.engine.learner import Learner, Solo
from trainables.engine.registry import load_task
from trainables.engine.stack import Stack
from trainables.protocol import Assignment, Objective, Outcome, Report
from trainables.regularization import balance
from trainables.runtime import seeds
from trainables.runtime.hardware import Hardware
from trainables.runtime.node import device_name
from trainables.settings import Settings
from trainables.task import Batch, Metrics, Split, Task

# Epochs shorter than this are reported, and checkpointed, several at a time.
_REPORT_SECONDS = 2.0
# Reading the loss makes the host wait for a GPU, so it is not read on every step.
_STEPS_PER_CHECK = 20

_tasks: dict[tuple, Task] = {}


def rate_at(settings: Settings, step: int, steps: int) -> float:
    """The share of the peak learning rate at a step counted from 0."""
    warm = int(settings.warmup * steps)
    if step < warm:
        return (step + 1) / warm
    if settings.schedule == "constant":
        return 1.0
    return 0.5 * (1 + math.cos(math.pi * (step - warm) / (steps - warm)))


def _task_for(task_type: type[Task], settings: Settings, hardware: Hardware) -> Task:
    """The previous pack's task, with its data still loaded, if it suits this one."""
    fixed = {name: value for name, value in vars(settings).items() if name not in task_type.free}
    key = task_type, repr(fixed), hardware
    if key not in _tasks:
        _tasks.clear()
        _tasks[key] = task_type(settings, hardware)
    return _tasks[key]


class PackLoop:
    def __init__(self, assignment: Assignment, hardware: Hardware) -> None:
        self.assignment = assignment
        self.hardware = hardware
        self.epoch, self.step = assignment.epoch, assignment.step
        task_type = load_task(assignment.task, assignment.import_path)
        settings = {m.id: task_type.settings_type.from_plain(m.settings) for m in assignment.members}
        self.task = task = _task_for(task_type, next(iter(settings.values())), hardware)
        #: The ids of each learner's members.
        self.learners: dict[Learner, list[str]]
        if task.stacked:
            self.learners = {Stack(task, list(settings.values())): list(settings)}
        else:
            self.learners = {Solo(task, values): [member] for member, values in settings.items()}
        self.alive = set(settings)
        self.batches: Iterator[Batch] | None = None
        self.checkpoints = 0
        #: Examples trained so far, summed over the members, and seconds spent waiting for batches.
        self.examples, self.waited = 0, 0.0
        self.objective = assignment.objective or Objective(f"validation/{task.objective}")
        load = functools.cache(checkpoint.load)
        states = {m.id: load(m.checkpoint)[m.id] for m in assignment.members if m.checkpoint}
        if states:
            for learner, members in self.learners.items():
                learner.restore([states[member] for member in members])
        #: Where trials score by their best epoch: each member's "score" there, and its "network".
        self.best: dict[str, MemberState] = {
            member: state["best"] for member, state in states.items() if "best" in state
        }

    def advance(self, should_stop: Callable[[], bool] = lambda: False) -> Report:
        """Train until a checkpoint is due, write it, and report."""
        started = time.monotonic()
        outcomes = {member: Outcome() for member in self.alive}
        done = True
        if self.assignment.test:
            self._test(outcomes)
        else:
            stopped = self._train(outcomes, should_stop)
            done = stopped or not self.alive or self.epoch >= self.assignment.until
        for outcome in outcomes.values():
            outcome.complete = self.epoch == self.task.settings.epochs
        name = self._save()
        return Report(
            outcomes,
            self.epoch,
            self.step,
            name,
            time.monotonic() - started,
            device_name(self.hardware.device.type, self.hardware.threads),
            done,
        )

    def _train(self, outcomes: dict[str, Outcome], should_stop: Callable[[], bool]) -> bool:
        settings, per_epoch = self.task.settings, self.task.steps_per_epoch
        started = time.monotonic()
        # With several processes, or a GPU, a check is a wait; otherwise it is nearly free.
        interval = _STEPS_PER_CHECK if self.hardware.cuda or self.task.stacked else 1
        while True:
            asked = time.monotonic()
            self.batches = self.batches or self.task.batches(self.epoch, self.step)
            inputs, targets = next(self.batches)
            self.waited += time.monotonic() - asked
            self.examples += len(targets) * self.hardware.world * len(self.alive)
            number = self.epoch * per_epoch + self.step
            rate = rate_at(settings, number, settings.epochs * per_epoch)
            for learner in self.learners:
                learner.step(inputs, targets, number, rate)
            self.step += 1
            patience = self.assignment.checkpoint_seconds
            if self.step == per_epoch:
                self._end_epoch(outcomes)
                patience = min(patience, _REPORT_SECONDS)
            elif self.step % interval:
                continue
            self._drop_diverged(outcomes)
            stop, due = self._agree(should_stop(), time.monotonic() - started >= patience)
            if stop or due or not self.alive or self.epoch >= self.assignment.until:
                return stop

    def _agree(self, *votes: bool) -> list[bool]:
        """Whether any process votes yes, since all of them must pause at the same step."""
        if self.hardware.world == 1:
            return list(votes)
        return self.hardware.mean(torch.tensor(votes, dtype=torch.float32)).bool().tolist()

    def _end_epoch(self, outcomes: dict[str, Outcome]) -> None:
        for learner, members in self.learners.items():
            network, probe = learner.network, self.task.probe
            seeds.reseed(self.hardware.device, "evaluation")
            measured = {
                "train/loss": self.hardware.mean(learner.loss) / self.step,
                **balance.measure(network, learner.penalty, probe, self.hardware),
                **self._evaluate(learner, "validation"),
            }
            for member, settings, row in zip(members, learner.members, _rows(measured), strict=True):
                metrics = balance.with_ratio(row, settings)
                if member not in self.alive:
                    continue
                if all(map(math.isfinite, metrics.values())):
                    outcomes[member].epochs.append((self.epoch + 1, time.time(), metrics))
                else:
                    self._diverge(member, outcomes)
            self._score(learner, outcomes)
            learner.loss.zero_()
        self.epoch, self.step, self.batches = self.epoch + 1, 0, None

    def _score(self, learner: Learner, outcomes: dict[str, Outcome]) -> None:
        objective, states = self.objective, functools.cache(learner.states)
        for row, member in enumerate(self.learners[learner]):
            if member not in self.alive:
                continue
            outcome = outcomes[member]
            outcome.score = score = outcome.epochs[-1][2][objective.metric]
            if objective.best:
                if member not in self.best or objective.sign * (score - self.best[member]["score"]) > 0:
                    self.best[member] = {"score": score, "network": _copied(states()[row]["network"])}
                outcome.score = self.best[member]["score"]

    @torch.no_grad()
    def _evaluate(self, learner: Learner, split: Split) -> Metrics:
        if self.hardware.world > 1:
            # The checkpoint holds the first process's running statistics, so those are the ones scored.
            for buffer in learner.network.buffers():
                torch.distributed.broadcast(buffer, 0)
        metrics = self.task.evaluate(learner.network.eval(), split)
        learner.network.train()
        if (name := self.objective.metric.removeprefix("validation/")) not in metrics:
            raise ValueError(f"evaluate() gave {sorted(metrics)}, without the objective {name!r}")
        theory = self.task.diagnose(learner.network, learner.penalty) if split == "validation" else {}
        named = {f"{split}/{name}": value for name, value in metrics.items()}
        return named | {f"theory/{name}": value for name, value in theory.items()}

    def _drop_diverged(self, outcomes: dict[str, Outcome]) -> None:
        for learner, members in list(self.learners.items()):
            for member, loss in zip(members, self.hardware.mean(learner.loss).tolist(), strict=True):
                if member in self.alive and not math.isfinite(loss):
                    self._diverge(member, outcomes)
            if self.alive.isdisjoint(members):
                del self.learners[learner]

    def _diverge(self, member: str, outcomes: dict[str, Outcome]) -> None:
        outcomes[member].diverged = True
        self.alive.remove(member)

    def _test(self, outcomes: dict[str, Outcome]) -> None:
        for learner, members in self.learners.items():
            seeds.reseed(self.hardware.device, "evaluation")
            for member, row in zip(members, _rows(self._evaluate(learner, "test")), strict=True):
                outcomes[member].test = {name: value for name, value in row.items() if math.isfinite(value)}
            if (pictures := self.task.picture(learner.network)) is not None:
                for member, picture in zip(members, pictures.view(-1, *pictures.shape[-2:]).tolist(), strict=True):
                    outcomes[member].picture = ["".join("01"[cell] for cell in line) for line in picture]

    def _save(self) -> str | None:
        states = {
            member: self._kept(member, state)
            for learner, members in self.learners.items()
            for member, state in zip(members, learner.states(), strict=True)
            if member in self.alive
        }
        if not states or self.hardware.rank:
            return None
        self.checkpoints += 1
        stem = self.assignment.checkpoint_stem
        path = stem.with_name(f"{stem.name}-{self.checkpoints}.pt")
        checkpoint.save(path, states)
        # A stack holds nothing but its parameters.
        if self.checkpoints == 1 and not self.task.stacked and not self.assignment.members[0].checkpoint:
            checkpoint.check_loadable(path)
        return path.name

    def _kept(self, member: str, state: MemberState) -> MemberState:
        """A finished trial keeps only the weights that gave its score."""
        if self.epoch == self.task.settings.epochs:
            return {"network": self.best.get(member, state)["network"]}
        return state | ({"best": self.best[member]} if member in self.best else {})


def _copied(network: MemberState) -> MemberState:
    """A row of a stack is cloned, since a deep copy would take the whole stack with it."""
    return {
        name: value.to("cpu", copy=True) if isinstance(value, torch.Tensor) else copy.deepcopy(value)
        for name, value in network.items()
    }


def _rows(metrics: Metrics) -> list[dict[str, float]]:
    """Metrics with one value per member, as one mapping per member."""
    columns = [torch.as_tensor(value, dtype=torch.float64).reshape(-1).tolist() for value in metrics.values()]
    return [dict(zip(metrics, row, strict=True)) for row in zip(*columns, strict=True)]
