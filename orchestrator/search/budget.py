"""Keep a sweep within its `budget`, and see that the budget ends with a trial trained in full."""

import math
from collections.abc import Iterable

from orchestrator.search.race import FEWEST_SEEDS, looks
from orchestrator.spec.plan import Plan
from orchestrator.store.state import UNFINISHED, State, Trial, is_waiting

# Confirmation gets what it is likely to need, up to the first share. The least race may take the second.
_CONFIRM_SHARE, _LEAST_RACE_SHARE = 0.45, 0.6
# Where trials can wait, the search's last epochs go to finishing the best of them: this share, or this many trainings.
_CLOSING_SHARE, _CLOSING = 0.3, 3


def confirmation_reserve(plan: Plan) -> int:
    """In full trainings. Nothing, where the budget is too small to compare even the leader with the controls."""
    confirm, budget = plan.spec.confirm, plan.spec.budget
    if not (confirm and budget):
        return 0
    compared = 1 + max(1, len(plan.controls))
    likely = compared * confirm.seeds + (confirm.top - 1) * looks(confirm.seeds)[:2][-1]
    least = compared * FEWEST_SEEDS
    return max(least, min(likely, math.floor(budget * _CONFIRM_SHARE))) if least <= budget * _LEAST_RACE_SHARE else 0


class Budget:
    """Counts epochs. Those that a trial has been given count as spent, until it ends without them."""

    def __init__(self, plan: Plan, state: State) -> None:
        self.plan, self.state = plan, state
        self.given: dict[Trial, int] = {}
        self.spent = 0
        self.reserve = confirmation_reserve(plan) * plan.full_length
        self.has_result = False
        self.note(state.trials.values())

    def _length(self, trial: Trial) -> int:
        return self.plan.epochs(trial.params) or 1

    def rest(self, trial: Trial) -> int:
        return self._length(trial) - trial.epoch

    def _next_stop(self, trial: Trial) -> int:
        """A trial that can be made to wait is given the epochs up to its next rung, and any other all of them."""
        waits = self.plan.waits_at_rungs and trial.kind == "search"
        rungs = self.plan.rungs(trial.params) if waits else ()
        return next((rung for rung in rungs if rung > trial.epoch), self._length(trial))

    def _give(self, trial: Trial, epochs: int) -> None:
        self.spent += epochs - self.given.get(trial, 0)
        self.given[trial] = epochs

    def note(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self.has_result |= trial.state == "complete" and trial.rival
            if trial.id not in self.state.trials:
                self._give(trial, 0)
            elif trial.state not in UNFINISHED:
                # A trial that diverged or failed was in an epoch that it did not finish.
                begun = trial.epoch + (trial.state in ("diverged", "failed"))
                self._give(trial, min(begun, self._length(trial)) if self.plan.epochs(trial.params) else 1)
            elif is_waiting(self.plan, trial):
                self._give(trial, trial.epoch)
            else:
                self._give(trial, self._next_stop(trial))

    @property
    def left(self) -> float:
        return self.plan.budget_epochs - self.spent

    def new_trials(self) -> float:
        """How many more the search can pay for."""
        plan, left = self.plan, self.left - self.reserve
        if left == math.inf:
            return left
        full = plan.full_length
        if plan.waits_at_rungs:
            closing = max(full, min(_CLOSING * full, _CLOSING_SHARE * (plan.budget_epochs - self.reserve)))
            count = (left - closing) // plan.grace
        else:
            count = left // full
        # A winner comes before the limit, if every trial so far has diverged or failed.
        return max(count, not self.has_result and not self._others_alive(None))

    def _others_alive(self, trial: Trial | None) -> bool:
        return any(one is not trial and one.rival and one.state in UNFINISHED for one in reversed(self.state.search))

    def promote(self, trial: Trial, leader: Trial) -> bool:
        """Give a waiting trial its next epochs, if it could then be finished, and so could the leader."""
        left, stop = self.left - self.reserve, self._next_stop(trial)
        kept = self._length(leader) - self.given[leader] if leader.state in UNFINISHED and leader is not trial else 0
        affordable = self.rest(trial) <= left and stop - trial.epoch + kept <= left
        if not affordable and (self.has_result or not self._is_last_hope(trial, leader)):
            return False
        self._give(trial, stop)
        return True

    def _is_last_hope(self, trial: Trial, leader: Trial) -> bool:
        """Whether no trial is training, and none could be finished within the budget."""
        alive = [one for one in self.state.search if one.rival and one.state in UNFINISHED]
        stuck = all(self.given[one] == one.epoch and self.rest(one) > self.left - self.reserve for one in alive)
        return stuck and trial is leader

    def depends_on(self, trial: Trial) -> bool:
        """Whether there might be no winner if this trial, which cannot wait, were cut."""
        if self.has_result or self._others_alive(trial):
            return False
        out_of_trials = len(self.state.search) >= (self.plan.total or math.inf)
        return out_of_trials or self.left - self.reserve + self.rest(trial) < self.plan.full_length
