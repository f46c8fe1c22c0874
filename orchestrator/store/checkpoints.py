"""Remove each checkpoint file as soon as no trial needs it, and set aside any that is in doubt."""

import heapq
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.store.folder import Folder
from orchestrator.store.state import State, Trial

KEPT_BEST = 8


def latest(folder: Folder, trial: Trial) -> Path | None:
    return folder.checkpoints / Path(trial.checkpoints[-1].name).name if trial.checkpoints else None


class Checkpoints:
    """Unfinished and failed trials keep their last two; the best trials and confirmations their last."""

    def __init__(self, folder: Folder, state: State) -> None:
        self.folder, self.damaged = folder.checkpoints, folder.damaged
        self.state = state
        #: The complete trials that may yet be published, best first.
        self.best: list[Trial] = []
        self.held: dict[Trial, list[str]] = {}
        self.holders: Counter[str] = Counter()
        self.update(state.trials.values())

    def _needed(self, trial: Trial) -> list[str]:
        names = [checkpoint.name for checkpoint in trial.checkpoints]
        if trial.state in ("pending", "running", "failed"):
            return names
        awaits_test = trial.test is None and self.state.plan.spec.test == "all"
        if trial.state == "complete" and (trial in self.best or trial.kind == "confirm" or awaits_test):
            return names[-1:]
        return []

    def with_weights(self) -> list[Trial]:
        """The best trial, and those of the next best whose weights have not been removed, if they had any."""
        return self.best[:1] + [
            trial
            for trial in self.best[1:]
            if trial.rival and all((self.folder / Path(name).name).exists() for name in self.held[trial])
        ]

    def release_all_but_winner(self) -> None:
        """Once there is a verdict. The top score stays too, as it may lead if the sweep is extended."""
        assert self.state.verdict
        released, winner = self.best, self.state.trials[self.state.verdict.weights]
        self.best = [trial for trial in released if trial in (released[0], winner)]
        self._hold(released)

    def update(self, trials: Iterable[Trial], written: str | None = None) -> None:
        changed, before, plan = list(trials), self.best, self.state.plan
        complete = {trial for trial in (*before, *changed) if trial.state == "complete" and trial.kind != "confirm"}
        # Where each trial has its own luck, the winner need not be the one with the top score.
        self.best = heapq.nlargest(KEPT_BEST if plan.own_seed else 1, complete, key=self.state.merit)
        published = self.state.verdict and self.state.trials[self.state.verdict.weights]
        self.best += [published] if published in complete and published not in self.best else []
        self._hold([*changed, *before], written)

    def _hold(self, changed: list[Trial], written: str | None = None) -> None:
        released = {written} if written else set()
        for trial in changed:
            before, self.held[trial] = self.held.get(trial, []), self._needed(trial)
            self.holders.subtract(before)
            self.holders.update(self.held[trial])
            released.update(before)
        for name in released:
            if self.holders[name] <= 0:
                del self.holders[name]
                (self.folder / Path(name).name).unlink(missing_ok=True)

    def set_aside(self, name: str) -> Path | None:
        """Move a file to where nothing removes it, and return that place if the file was there."""
        self.damaged.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            return (self.folder / Path(name).name).rename(self.damaged / Path(name).name)
        return None

    def clear_strays(self, in_doubt: bool) -> None:
        """Remove what killed or stale trainers left. Only while no pack is training.

        `in_doubt`: the journal is damaged, and a lost line may have named any of these files.
        """
        for path in self.folder.iterdir():
            if self.holders[path.name] <= 0:
                self.set_aside(path.name) if in_doubt else path.unlink(missing_ok=True)
