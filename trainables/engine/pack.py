"""The training loop. A pack is one or more trials that see the same batches."""

import copy
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor

from trainables.data import feed
from trainables.data.batch import Batch, each
from trainables.engine import checkpoint, stacking
from trainables.engine.checkpoint import MemberState
from trainables.engine.evaluation import Evaluation
from trainables.engine.learner import Learner
from trainables.engine.loaded import load
from trainables.engine.winner import describe
from trainables.errors import TaskError
from trainables.protocol import Assignment, Objective, Outcome, Report
from trainables.regularization import balance
from trainables.runtime.hardware import Hardware
from trainables.runtime.node import device_name

# Epochs shorter than this are reported, and checkpointed, several at a time.
_REPORT_SECONDS = 2.0
# Reading the loss makes the host wait for a GPU, so it is not read on every step.
_STEPS_PER_CHECK = 20
#: With these settings, a trial's steps do not depend on how many there will be.
EXTENDABLE: dict[str, list] = {"schedule": ["constant", "step"], "warmup": [0]}


class PackLoop:
    def __init__(self, assignment: Assignment, hardware: Hardware) -> None:
        self.assignment = assignment
        self.hardware = hardware
        self.epoch, self.step = assignment.epoch, assignment.step
        self.loaded = load(assignment.task, assignment.import_path, assignment.members[0].settings, hardware)
        self.task = task = self.loaded.task
        self.members = [task.settings_type.from_plain(member.settings) for member in assignment.members]
        self.settings = self.members[0]
        self.loaded.begin(self.settings)
        self.per_epoch = min(task.steps_per_epoch, assignment.most_steps or sys.maxsize)
        self.objective = assignment.objective or Objective(f"validation/{task.objective or 'accuracy'}")
        self.evaluation = Evaluation(self.loaded, self.objective.metric.removeprefix("validation/"))
        ids = (member.id for member in assignment.members)
        #: The ids of each learner's members.
        self.learners: dict[Learner, list[str]] = {
            learner: [next(ids) for _ in learner.members]
            for learner in stacking.learners(self.loaded, self.members, self.evaluation.of_epoch)
        }
        self._check_sharing()
        self.alive = {member.id for member in assignment.members}
        self.batches: Iterator[Batch] | None = None
        self.checkpoints = 0
        self.saved: Path | None = None
        #: Examples trained so far, summed over the members, and seconds spent waiting for batches.
        self.examples, self.waited = 0, 0.0
        read = functools.cache(checkpoint.load)
        states = {m.id: read(m.checkpoint)[m.saved_as or m.id] for m in assignment.members if m.checkpoint}
        if states:
            self._restore(states)
        #: Where trials score by their best epoch: each member's "score" there, and its "network".
        self.best: dict[str, MemberState] = {
            member: state["best"] for member, state in states.items() if "best" in state
        }

    def _restore(self, states: dict[str, MemberState]) -> None:
        for learner, members in self.learners.items():
            learner.restore([states[member] for member in members], self.epoch * self.per_epoch + self.step)
        # Finding the place may run the task's code, so its own attributes come after.
        if self.step:
            self.batches = feed.batches(self.task, self.epoch, self.step)
        for state in states.values():
            for name, value in state.get("task", {}).items():
                setattr(self.task, name, value.to(self.hardware.device) if isinstance(value, Tensor) else value)

    def _check_sharing(self) -> None:
        # The driver halves a pack that fails, so these trials end up alone.
        if obstacle := self.loaded.obstacle(self.members):
            raise TaskError(f"the trials of a pack cannot share this task, since {obstacle}")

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
        self._check_sharing()
        for outcome in outcomes.values():
            outcome.complete = self.epoch == self.settings.epochs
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
        settings, per_epoch = self.settings, self.per_epoch
        started = time.monotonic()
        # With several processes, or a GPU, a check is a wait; otherwise it is nearly free.
        interval = _STEPS_PER_CHECK if self.hardware.cuda or self.task.stacked else 1
        while True:
            asked = time.monotonic()
            self.batches = self.batches or feed.batches(self.task, self.epoch, self.step)
            inputs, targets = next(self.batches)
            self.waited += time.monotonic() - asked
            self.examples += len(targets) * self.hardware.world * len(self.alive)
            number = self.epoch * per_epoch + self.step
            rate = float(self.task.schedule(number, settings.epochs * per_epoch))
            # A first layer of the user's may work in place.
            copies = len(self.learners) > 1 and not self.task.is_built_in()
            for learner in self.learners:
                learner.step(each(Tensor.clone, inputs) if copies else inputs, targets, number, rate)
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
            losses = (self.hardware.mean(learner.loss) / self.step).tolist()
            rows = learner.measure(self.evaluation.of_epoch)
            for member, settings, loss, row in zip(members, learner.members, losses, rows, strict=True):
                if member not in self.alive:
                    continue
                if math.isfinite(loss) and math.isfinite(row[self.objective.metric]):
                    metrics = _finite(balance.with_ratio({"train/loss": loss} | row, settings))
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
            # One at a time, since no check has shown that this part of the task's code can be stacked.
            for member, row in zip(members, learner.each(self.evaluation.of_test), strict=True):
                outcomes[member].test = _finite({name: float(value) for name, value in row.items()})
            for member, picture in zip(members, self.evaluation.pictures(learner), strict=False):
                outcomes[member].picture = picture

    def _save(self) -> str | None:
        states = {
            member: self._kept(member, state)
            for learner, members in self.learners.items()
            for member, state in zip(members, learner.states(), strict=True)
            if member in self.alive
        }
        if not states or self.hardware.rank:
            return None
        if memory := self.loaded.memory() if len(self.members) == 1 else {}:
            states = {member: state | {"task": memory} for member, state in states.items()}
        if self.epoch == self.settings.epochs:
            facts = describe(self.loaded, next(iter(self.learners)).network)
            states = {member: state | {"facts": facts} for member, state in states.items()}
        self.checkpoints += 1
        stem = self.assignment.checkpoint_stem
        path = self.saved = stem.with_name(f"{stem.name}-{self.checkpoints}.pt")
        checkpoint.save(path, states)
        # A stack holds nothing but tensors.
        stacked = len(self.learners) < len(self.members) or self.task.stacked
        if self.checkpoints == 1 and not stacked and not self.assignment.members[0].checkpoint:
            checkpoint.check_loadable(path)
        return path.name

    def _kept(self, member: str, state: MemberState) -> MemberState:
        """A finished trial keeps only the weights that gave its score, unless more epochs could follow."""
        extendable = all(getattr(self.settings, name) in values for name, values in EXTENDABLE.items())
        if self.epoch == self.settings.epochs and (self.objective.best or not extendable):
            return {"network": self.best.get(member, state)["network"]}
        return state | ({"best": self.best[member]} if member in self.best else {})


def _copied(network: MemberState) -> MemberState:
    """A row of a stack is cloned, since a deep copy would take the whole stack with it."""
    return {
        name: value.to("cpu", copy=True) if isinstance(value, torch.Tensor) else copy.deepcopy(value)
        for name, value in network.items()
    }


def _finite(metrics: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
