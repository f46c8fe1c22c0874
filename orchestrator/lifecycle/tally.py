"""The part of a status that is counted over all the trials. A large sweep's driver leaves a copy, for `status` to be quick."""

import json
from contextlib import suppress
from typing import Any

from orchestrator.store.journal import Reader
from orchestrator.store.state import UNFINISHED, State, is_waiting

#: With fewer trials, to read the whole journal takes no time.
LARGE = 1000
#: A running sweep's copy is used until the journal is this far ahead of it.
FRESH_SECONDS = 10


def tally(state: State, live: bool) -> dict[str, Any]:
    failed = [trial for trial in state.trials.values() if trial.state == "failed"]
    return {
        "trials": state.counts(live),
        "total": max(state.plan.total, len(state.search)) if state.has_plan and state.plan.total else None,
        "budget": _budget(state),
        "confirm": state.counts(live, confirm=True),
        "seconds_left": _seconds_left(state) if live else None,
        "leaders": _leaders(state),
        "failures": [{"trial": trial.id, "params": trial.params, "error": trial.error} for trial in failed],
    }


def keep(reader: Reader) -> None:
    """Nothing depends on the copy, so it is not synced."""
    state, path = reader.state, reader.folder.tally
    if len(state.trials) >= LARGE:
        with suppress(OSError):
            (draft := path.with_suffix(".draft")).write_text(
                json.dumps([reader.sizes, state.updated, tally(state, not state.closed)])
            )
            draft.replace(path)


def kept(reader: Reader, live: bool) -> dict[str, Any] | None:
    """The copy, if it is true to the journal that `reader` has checked."""
    with suppress(OSError, ValueError):
        sizes, updated, found = json.loads(reader.folder.tally.read_bytes())
        current = sizes == reader.sizes and reader.state.closed
        recent = live and sizes[:-1] == reader.sizes[:-1] and reader.state.updated - updated < FRESH_SECONDS
        return found if (current or recent) and not reader.damage else None
    return None


def _leaders(state: State, count: int = 5) -> list[dict[str, Any]]:
    if not state.has_plan:
        return []
    trials = state.ranked()[:count]
    if len(trials) < count:
        training = [trial for trial in state.search if trial.state in UNFINISHED and trial.score is not None]
        trials += sorted(training, key=lambda trial: -state.sign * (trial.score or 0.0))[: count - len(trials)]
    return [{"trial": t.id, "objective": t.score, "epochs": t.epoch, "params": t.params} for t in trials]


def _budget(state: State) -> dict[str, float] | None:
    if not (state.has_plan and state.plan.spec.budget):
        return None
    return {"epochs": state.plan.budget_epochs, "spent": sum(trial.epoch for trial in state.trials.values())}


def _seconds_left(state: State) -> float | None:
    """From the pace so far and, with pruning, how long trials have run."""
    trained = sum(trial.epoch for trial in state.trials.values())
    if not trained or not state.seconds:
        return None
    plan, spec, pace = state.plan, state.plan.spec, state.seconds / trained
    full = max(plan.epochs(trial.params) or trial.epoch for trial in state.search[-100:])
    # Most of the trials that wait at a rung go no further.
    going = {trial for trial in state.trials.values() if trial.state in UNFINISHED and not is_waiting(plan, trial)}
    stopped = [trial.epoch for trial in state.search if trial not in going]
    typical = sum(stopped) / len(stopped) if stopped else full
    search = max(0, (plan.total or 10**9) - len(state.search)) * typical * pace
    if spec.time_budget:
        search = min(search, max(0, spec.time_budget * 60 - state.seconds))
    epochs = sum(max(0, full - trial.epoch) for trial in going)
    if spec.confirm and len(state.trials) == len(state.search):
        epochs += (spec.confirm.top + 1) * spec.confirm.seeds * full
    return round(min(search + epochs * pace, max(0, plan.budget_epochs - trained) * pace))
