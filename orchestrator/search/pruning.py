"""The `auto` pruner, which judges a trial at a rung by the model's forecast of its end.

A task's trial waits at each rung until it is promoted, so one that started slowly is not lost if the model later
learns that slow starters win. Other code cannot wait, and is judged at once.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from orchestrator.search import gp
from orchestrator.search.budget import Budget
from orchestrator.search.model import Model
from orchestrator.store.events import TrialState
from orchestrator.store.state import UNFINISHED, Trial

_OPTIMISM = 1.0
# The greatest share that passes a rung. A budget of fewer full trainings than `_AMPLE` lowers it in proportion.
_MOST_KEPT, _AMPLE = 0.7, 60
# A trial this many deviations behind the leader has lost.
_LOST = 2.5
# Once no more trials will be drawn, one goes on if it is expected to add this much to the leader for a full training.
_WORTHWHILE = 0.002
# The chance that a trial ends with the lead that it has now, whatever the forecast.
_KEEPS_LEAD = 0.1
# The least deviation of a forecast, for each factor of e in the epochs still to come.
_DRIFT = 0.1
# Each waiting trial holds a checkpoint.
_MOST_WAITING = 128


class Outlook(NamedTuple):
    """A trial's forecast end less the leader's, on the model's scale."""

    lead: float
    deviation: float

    @property
    def promise(self) -> float:
        return self.lead + _OPTIMISM * self.deviation

    @property
    def gain(self) -> float:
        """The expected improvement on the leader."""
        z = self.lead / self.deviation
        return self.deviation * (z * ndtr(z) + math.exp(-z * z / 2) / math.sqrt(2 * math.pi))

    @property
    def has_lost(self) -> bool:
        return self.lead < -_LOST * self.deviation


# For a trial that the model cannot judge.
_UNKNOWN = Outlook(0.0, 1.0)


def _doubted(
    posterior: gp.Posterior, now: gp.Inputs, leads: np.ndarray, deviations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The model knows the end only from the few trials that went on, so it can be sure and wrong. The leader is first."""
    leader_then = now.take(np.zeros(len(leads), int))._replace(times=now.times)
    gaps = posterior.mean(now) - posterior.mean(leader_then) - leads
    variances = deviations**2 + _KEEPS_LEAD * (1 - _KEEPS_LEAD) * gaps**2 + (_DRIFT * now.times) ** 2
    return leads + _KEEPS_LEAD * gaps, np.sqrt(variances)


class AutoPruner:
    def __init__(self, model: Model, budget: Budget) -> None:
        self.model, self.budget, self.plan = model, budget, model.plan
        self.waiting: dict[Trial, None] = {}
        #: By rung, how many drawn trials have reached it, and how many have been let past.
        self.reached: Counter[int] = Counter()
        self.passed: Counter[int] = Counter()
        for trial in model.state.search:
            if trial.kind == "search" and trial.rival:
                self.reached.update(trial.rungs.keys())
                self.passed.update(rung for rung in trial.rungs if rung < trial.epoch)

    def fates(self, rung: int, scores: dict[Trial, float]) -> dict[Trial, TrialState]:
        self.reached[rung] += sum(trial.kind == "search" for trial in scores)
        return dict.fromkeys(scores, "pending" if self.plan.traits.pauses else "running")

    def _outlooks(self, trials: Iterable[Trial]) -> tuple[dict[Trial, Outlook], Trial | None]:
        """And the leader: of the trials that are complete or may yet be, the one with the best forecast."""
        outlooks, model = dict.fromkeys(trials, _UNKNOWN), self.model
        if not (posterior := model.posterior()):
            return outlooks, None
        alive = [trial for trial in model.trials if trial.rival and trial.state in ("complete", *UNFINISHED)]
        if not alive:
            return outlooks, None
        leader = alive[int(np.argmax(posterior.mean(model.inputs(alive))))]
        known = [leader, *(trial for trial in outlooks if trial is not leader and model.units(trial))]
        leads, deviations = posterior.against_first(inputs := model.inputs(known))
        # A budget has no epochs to spare for doubt.
        if not self.plan.spec.budget:
            times = np.array([model.time(trial, max(1, trial.epoch)) for trial in known])
            leads, deviations = _doubted(posterior, inputs._replace(times=times), leads, deviations)
        found = dict(zip(known, map(Outlook, leads.tolist(), deviations.tolist(), strict=True), strict=True))
        return {trial: found.get(trial, _UNKNOWN) for trial in outlooks}, leader

    def _kept(self, trial: Trial) -> float:
        """The share that should pass the trial's rung: the less that its scores have said of the end, the more."""
        posterior, pruner = self.model.posterior(), self.plan.spec.pruner
        assert posterior and pruner
        unexplained = 1 - posterior.scales.explained(self.model.time(trial, trial.epoch))
        most = _MOST_KEPT * min(1, (self.plan.spec.budget or _AMPLE) / _AMPLE)
        return max(1 / pruner.factor, min(unexplained, most))

    def _has_room(self, trial: Trial) -> bool:
        return self.passed[trial.epoch] + 0.5 <= self._kept(trial) * self.reached[trial.epoch]

    def _is_worthwhile(self, trial: Trial, outlook: Outlook) -> bool:
        return outlook.gain >= _WORTHWHILE * self.budget.rest(trial) / self.plan.full_length

    def review(self, closing: bool, room: int) -> tuple[list[Trial], list[Trial]]:
        """The waiting trials that go on now, and those that never will.

        `closing`: no more will be drawn. Then as many as `room` go on, for as long as any could still win.
        """
        crowded, one_at_each_rung = len(self.waiting) > _MOST_WAITING, {trial.epoch: trial for trial in self.waiting}
        if not (self.waiting and (closing or self.model.posterior())):
            return [], []
        if not (closing or crowded or any(map(self._has_room, one_at_each_rung.values()))):
            return [], []
        outlooks, leader = self._outlooks(self.waiting)
        order = sorted(outlooks, key=lambda trial: (trial is leader, outlooks[trial].promise), reverse=True)
        promoted: list[Trial] = []
        for trial in order:
            if closing:
                due = len(promoted) < room and (trial is leader or self._is_worthwhile(trial, outlooks[trial]))
            else:
                due = not outlooks[trial].has_lost and self._has_room(trial)
            if due and self.budget.promote(trial, leader or order[0]):
                self.passed[trial.epoch] += 1
                promoted.append(trial)
                del self.waiting[trial]
        lost = [trial for trial in order if trial in self.waiting][_MOST_WAITING * 3 // 4 :] if crowded else []
        return promoted, lost

    def goes_on(self, trial: Trial, closing: bool) -> bool:
        """For a trial that cannot wait."""
        goes_on = self._deserves_to(trial, closing)
        self.passed[trial.epoch] += goes_on
        return goes_on

    def _deserves_to(self, trial: Trial, closing: bool) -> bool:
        model, on_budget = self.model, bool(self.plan.spec.budget)
        if self.budget.depends_on(trial):
            return True
        if not model.posterior():
            # A short budget cannot pay for training the first few trials in full, whatever they are.
            return not on_budget or closing
        field = [one for one in model.trials if trial.epoch in one.rungs and one.rival][-64:]
        outlooks, leader = self._outlooks([trial, *field])
        ahead = sum(one.promise > outlooks[trial].promise for one in outlooks.values())
        in_front = ahead < self._kept(trial) * len(outlooks) and not outlooks[trial].has_lost
        if on_budget and not closing:
            return in_front and self._has_room(trial)
        return trial is leader or in_front
