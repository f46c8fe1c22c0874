"""Trials in Optuna's terms."""

import datetime
from collections.abc import Iterable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import Range
from orchestrator.spec.space import Dimension
from orchestrator.store.state import Trial
from trainables.protocol import Params

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Axis:
    """One dimension of the space as a distribution."""

    def __init__(self, dimension: Dimension) -> None:
        self.dimension = dimension
        given = dimension.given
        self.distribution: BaseDistribution
        #: Whether Optuna sees a value's place in the dimension, not the value.
        self.indexed = isinstance(given, Range) and bool(given.points or given.step)
        if isinstance(given, list):
            self.labels: list[Any] = [value if isinstance(value, str | int | float) else repr(value) for value in given]
            self.distribution = CategoricalDistribution(self.labels)
        elif self.indexed:
            self.distribution = IntDistribution(0, (dimension.size or 1) - 1)
        elif dimension.integer:
            self.distribution = IntDistribution(int(given.low), int(given.high), log=given.log)
        else:
            self.distribution = FloatDistribution(given.low, given.high, log=given.log)

    def encode(self, value: Any) -> Any:
        """None for a value outside the dimension, as an included point's may be."""
        if not self.dimension.holds(value):
            return None
        if isinstance(self.dimension.given, list):
            return self.labels[self.dimension.given.index(value)]
        return self.dimension.index(value) if self.indexed else value

    def decode(self, value: Any) -> Any:
        if isinstance(self.dimension.given, list):
            return self.dimension.at(self.labels.index(value))
        return self.dimension.at(value) if self.indexed else value


class Translator:
    def __init__(self, plan: Plan, dimensions: dict[str, Dimension] | None = None) -> None:
        self.direction = StudyDirection.MAXIMIZE if plan.traits.maximize else StudyDirection.MINIMIZE
        self.axes = {name: Axis(dimension) for name, dimension in (dimensions or plan.space.dimensions).items()}
        self.distributions = {name: axis.distribution for name, axis in self.axes.items()}

    def frozen(
        self, trial: Trial, state: TrialState, curve: dict[int, float], values: Params | None = None
    ) -> FrozenTrial:
        values = values or trial.params
        encoded = {name: axis.encode(values[name]) for name, axis in self.axes.items() if name in values}
        params = {name: value for name, value in encoded.items() if value is not None}
        started = datetime.datetime.fromtimestamp(trial.started or 0)
        ended = datetime.datetime.fromtimestamp(trial.ended or trial.started or 0)
        return FrozenTrial(
            number=trial.number,
            trial_id=trial.number,
            state=state,
            value=trial.score if state == TrialState.COMPLETE else None,
            datetime_start=started,
            datetime_complete=ended if state.is_finished() else None,
            params=params,
            distributions={name: self.axes[name].distribution for name in params},
            user_attrs={},
            system_attrs={},
            intermediate_values=curve,
        )

    def decode(self, params: Params) -> Params:
        return {name: self.axes[name].decode(value) for name, value in params.items()}

    def study(self, trials: Iterable[FrozenTrial], **options: Any) -> optuna.Study:
        study = optuna.create_study(direction=self.direction, **options)
        study.add_trials(trials)
        return study
