"""The trials that a finished search puts forward: by the model's estimate of their mean, not by their luckiest run."""

from functools import cached_property

from orchestrator.search.estimates import Estimates, fitted
from orchestrator.spec.plan import SEEDS, Plan
from orchestrator.store.state import State, Trial
from orchestrator.store.verdict import Interval
from trainables.protocol import Control, Params


def without_seeds(plan: Plan, params: Params) -> Params:
    return {name: value for name, value in plan.completed(params).items() if name not in SEEDS}


class Shortlist:
    """A view of a sweep whose search is over and has a complete trial."""

    def __init__(self, plan: Plan, state: State, with_weights: list[Trial]) -> None:
        """`with_weights` are the trials that could be published as they are, the top score first."""
        self.plan, self.state, self.with_weights = plan, state, with_weights
        self.ranked = state.ranked()
        self._instances: dict[str, Trial | None] = {}

    @cached_property
    def estimates(self) -> Estimates | None:
        return fitted(self.plan, self.state)

    def _best(self, trials: list[Trial], count: int) -> list[Trial]:
        """`trials` come best first. One that the model has no place for keeps the rank of its own score."""
        if not (estimates := self.estimates):
            return trials[:count]
        placed = [trial for trial in trials if estimates.model.units(trial)]
        nominees = iter(estimates.nominees(placed, count) if placed else ())
        return [next(nominees) if estimates.model.units(trial) else trial for trial in trials[:count]]

    @cached_property
    def nominees(self) -> list[Trial]:
        assert self.plan.spec.confirm
        distinct: dict[str, Trial] = {}
        for trial in self.ranked:
            distinct.setdefault(self.plan.identity(without_seeds(self.plan, trial.params)), trial)
        return self._best(list(distinct.values()), self.plan.spec.confirm.top)

    def instance(self, control: Control) -> Trial | None:
        """The best that the search has tried."""
        if control.name not in self._instances:
            scored = (trial for trial in self.state.search if trial.objective is not None and trial.rival)
            found = [trial for trial in scored if self.plan.is_instance(trial.params, control)]
            found.sort(key=self.state.merit, reverse=True)
            self._instances[control.name] = next(iter(self._best(found, 1)), None)
        return self._instances[control.name]

    @cached_property
    def unconfirmed(self) -> tuple[Trial, Interval | None]:
        """The top score; or, with its estimated mean, a trial that the model finds likely to be better."""
        top = self.ranked[0]
        estimates = self.estimates if top.seeds and len(self.with_weights) > 1 else None
        if not (estimates and estimates.model.units(top)):
            return top, None
        others = [trial for trial in self.with_weights if trial is not top and estimates.model.units(trial)]
        if not (better := estimates.likely_better([top, *others])):
            return top, None
        (mean,), (deviation,) = estimates.estimate([better.params])
        return better, Interval(mean=mean, low=mean - 1.96 * deviation, high=mean + 1.96 * deviation)
