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
        given = self.dimension.given
        if isinstance(given, list):
            return self.labels[given.index(value)] if value in given else None
        if value is None:
            return None
        if self.indexed:
            return self.dimension.index(value)
        return value if given.low <= value <= given.high else None

    def suggest(self, name: str, trial: optuna.Trial) -> Any:
        shape = self.distribution
        if isinstance(shape, IntDistribution):
            value = trial.suggest_int(name, shape.low, shape.high, log=shape.log)
            return self.dimension.at(value) if self.indexed else value
        if isinstance(shape, FloatDistribution):
            return trial.suggest_float(name, shape.low, shape.high, log=shape.log)
        return self.dimension.at(self.labels.index(trial.suggest_categorical(name, self.labels)))


class Translator:
    def __init__(self, plan: Plan) -> None:
        self.direction = StudyDirection.MAXIMIZE if plan.traits.maximize else StudyDirection.MINIMIZE
        self.axes = {name: Axis(dimension) for name, dimension in plan.space.dimensions.items()}

    def frozen(self, trial: Trial, state: TrialState, curve: dict[int, float]) -> FrozenTrial:
        encoded = {name: axis.encode(trial.params[name]) for name, axis in self.axes.items() if name in trial.params}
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

    def suggest(self, trial: optuna.Trial, name: str, _: Dimension) -> Any:
        return self.axes[name].suggest(name, trial)

    def study(self, trials: Iterable[FrozenTrial], **options: Any) -> optuna.Study:
        study = optuna.create_study(direction=self.direction, **options)
        study.add_trials(trials)
        return study
