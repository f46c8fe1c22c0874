"""Optuna's own samplers, given the history that the journal holds."""

import heapq
import random
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import optuna
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from orchestrator.search.study import Translator
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import OPTUNA_SAMPLERS
from orchestrator.spec.space import Dimension
from orchestrator.store.state import UNFINISHED, State, Trial
from trainables.protocol import Params

# Their cost grows with the history, so they see only the best trials and the latest.
_BEST, _LATEST = 25, 150


class OptunaSampler:
    def __init__(self, plan: Plan, state: State) -> None:
        self.plan, self.state, self.space = plan, state, plan.space
        # A choice with nothing to tune is one point. TPE would keep asking for it, as it has seen so little of it.
        tunable = [choice for choice, names in self.space.branches if names]
        parents = self.space.parents if tunable and len(self.space.parents) == 1 else []
        narrowed = {
            name: Dimension([choice[name] for choice in tunable], False) for name in parents if name in tunable[0]
        }
        self.translator = Translator(plan, self.space.dimensions | narrowed)
        self._evolving: optuna.Study | None = None
        #: CMA-ES's trials that have not been told their end, by the identity of their point.
        self._asked: dict[str, optuna.Trial] = {}

    def points(self, seed: int) -> Iterator[Params]:
        study = self._evolved(seed) if self.plan.spec.sampler == "cmaes" else self._rebuilt(seed)
        while True:
            with warnings.catch_warnings(action="ignore"):
                asked = study.ask(self.translator.distributions)
            point = self.space.point(partial(_pick, self.translator.decode(asked.params)))
            if study is self._evolving:
                self._asked[self.plan.identity(point)] = asked
            yield point

    def _sampler(self, seed: int, **defaults: Any) -> BaseSampler:
        spec = self.plan.spec
        with warnings.catch_warnings(action="ignore"):
            return getattr(optuna.samplers, OPTUNA_SAMPLERS[spec.sampler])(seed=seed, **defaults | spec.sampler_options)

    def _recent(self) -> list[Trial]:
        best = heapq.nlargest(_BEST, self.state.search, key=self.state.merit)
        return sorted({*best, *self.state.search[-_LATEST:]}, key=lambda trial: trial.number)

    def _values(self, trials: list[Trial]) -> dict[Trial, float]:
        """For samplers that pass over pruned trials: a trial that did not finish counts as the worst that did."""
        sign = self.state.sign
        ended = {trial: trial.score for trial in trials if trial.state == "complete" and trial.score is not None}
        rivals = {trial: score for trial, score in ended.items() if trial.rival} or ended
        worst = sign * min((sign * score for score in rivals.values()), default=0.0)
        lost = [trial for trial in trials if trial.state in ("pruned", "diverged", "failed") or _waits(trial)]
        return dict.fromkeys(lost if rivals else (), worst) | rivals

    def _rebuilt(self, seed: int) -> optuna.Study:
        return self.translator.study(self._history(), sampler=self._sampler(seed))

    def _history(self) -> list[FrozenTrial]:
        recent, history = self._recent(), []
        values = self._values(recent) if self.plan.spec.sampler != "tpe" else {}
        for trial in recent:
            # TPE ranks pruned trials by how far they got, and those without a curve last of all.
            # A survivor that is still training is told the same way, so its early score already counts.
            curve = {} if trial.state in ("diverged", "failed") else dict(trial.rungs)
            state = TrialState.RUNNING if trial.state in UNFINISHED and not curve else TrialState.PRUNED
            if trial in values or (trial.state == "complete" and trial.rival):
                state = TrialState.COMPLETE
            elif trial.state == "complete":
                curve[trial.epoch] = trial.score or 0.0
            # A setting that does not apply is given a random value, so that all settings are modelled jointly.
            source = random.Random(trial.number)
            unused = {name: axis.dimension.from_unit(source.random()) for name, axis in self.translator.axes.items()}
            frozen = self.translator.frozen(trial, state, curve, unused | trial.params)
            frozen.value = values.get(trial, frozen.value)
            if len(frozen.params) == len(self.translator.axes):
                history.append(frozen)
        return history

    def _evolved(self, seed: int) -> optuna.Study:
        """CMA-ES keeps its state in its study. After a restart it begins again from the best trials so far."""
        recent = self._recent()
        if self._evolving is None:
            history = [one for one in self._history() if one.state == TrialState.COMPLETE]
            # Optuna starts from the best tenth of these, and needs two of them.
            warm = len(history) >= 20 and not self.plan.spec.sampler_options.keys() & {
                "x0",
                "sigma0",
                "use_separable_cma",
            }
            self._evolving = self.translator.study(
                [], sampler=self._sampler(seed, source_trials=history if warm else None)
            )
        for trial, value in self._values(recent).items():
            if asked := self._asked.pop(self.plan.identity(trial.params), None):
                self._evolving.tell(asked, value)
        return self._evolving


def _waits(trial: Trial) -> bool:
    return trial.state == "pending" and bool(trial.rungs)


def _pick(values: Params, name: str, _: Dimension) -> Any:
    return values[name]
