"""The search as an Optuna journal file, which optuna-dashboard and `optuna.load_study` open."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import optuna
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


def _frozen(plan: Plan, state: State, translator: Translator) -> list[FrozenTrial]:
    metric, frozen = plan.objective.metric, []
    for trial in state.search:
        curve = {epoch: metrics[metric] for epoch, _, metrics in trial.history}
        frozen.append(translator.frozen(trial, _STATES.get(trial.state, TrialState.RUNNING), curve))
    return frozen


def write_study(path: Path, plan: Plan, state: State) -> None:
    lines, translator = _Lines(), Translator(plan)
    storage = optuna.storages.JournalStorage(lines)
    translator.study(_frozen(plan, state, translator), storage=storage, study_name=plan.spec.name)
    write_text(path, "".join(json.dumps(log) + "\n" for log in lines.logs))
