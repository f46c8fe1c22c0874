"""The search as an Optuna journal file, which optuna-dashboard and `optuna.load_study` open."""

import datetime
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import distribution_to_json
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from orchestrator.search.study import Translator
from orchestrator.spec.plan import Plan
from orchestrator.store.state import State
from trainables.runtime.files import write_text

_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
    "cancelled": TrialState.FAIL,
}


class _Lines(BaseJournalBackend):
    """Collects the lines that the file backend would write, and sync, one at a time."""

    def __init__(self) -> None:
        self.logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += logs


def frozen_trials(plan: Plan, state: State, translator: Translator) -> list[FrozenTrial]:
    metric, frozen = plan.objective.metric, []
    for trial in state.search:
        curve = {epoch: metrics[metric] for epoch, _, metrics in trial.history}
        # A trial from before `epochs` was raised must not pass for the study's best.
        shown = "pruned" if trial.state == "complete" and not trial.rival else trial.state
        frozen.append(translator.frozen(trial, _STATES.get(shown, TrialState.RUNNING), curve))
    return frozen


def _time(moment: datetime.datetime | None) -> str | None:
    return moment.astimezone(datetime.UTC).isoformat(timespec="microseconds") if moment else None


def write_study(path: Path, plan: Plan, state: State) -> None:
    """Optuna writes the study and its first trial, and the other trials follow that line's form.

    Optuna would serialise each distribution again for each trial and read it back, which takes seconds for thousands.
    """
    lines, translator = _Lines(), Translator(plan)
    trials = frozen_trials(plan, state, translator)
    translator.study(trials[:1], storage=optuna.storages.JournalStorage(lines), study_name=plan.spec.name)
    form = {key: value for key, value in lines.logs[-1].items() if key != "datetime_complete"}
    written = {name: distribution_to_json(one) for name, one in translator.distributions.items()}
    for trial in trials[1:]:
        line = form | {"state": trial.state, "value": trial.value, "intermediate_values": trial.intermediate_values}
        line["datetime_start"] = _time(trial.datetime_start)
        line |= {"datetime_complete": _time(trial.datetime_complete)} if trial.datetime_complete else {}
        line["distributions"] = {name: written[name] for name in trial.params}
        line["params"] = {name: trial.distributions[name].to_internal_repr(one) for name, one in trial.params.items()}
        lines.logs.append(line)
    write_text(path, "".join(json.dumps(log) + "\n" for log in lines.logs))
