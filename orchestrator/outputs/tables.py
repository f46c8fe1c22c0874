"""The journal as Parquet tables."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.store.folder import Folder
from orchestrator.store.state import State, Trial, shown_state
from trainables.runtime.files import replacing


def trial_table(trials: Sequence[Trial], searched: Sequence[str], runs: dict[str, str], live: bool) -> pa.Table:
    columns = {
        "trial": pa.array([trial.number for trial in trials], pa.int64()),
        "state": pa.array([shown_state(trial, live) for trial in trials], pa.string()),
        "objective": pa.array([trial.objective for trial in trials], pa.float64()),
        "epochs": pa.array([trial.epoch for trial in trials], pa.int64()),
        "mlflow_run_id": pa.array([runs.get(trial.id) for trial in trials], pa.string()),
        "seconds": pa.array([trial.seconds for trial in trials], pa.float64()),
    }
    # Scores on test, under names that no setting takes from them.
    for name in dict.fromkeys(name for trial in trials for name in trial.test or ()):
        scores = [(trial.test or {}).get(name) for trial in trials]
        columns[f"test/{name.removeprefix('test/')}"] = pa.array(scores, pa.float64())
    for name in dict.fromkeys([*searched, *(name for trial in trials for name in trial.params)]):
        values = [_cell(trial.params.get(name)) for trial in trials]
        if len({float if type(value) is int else type(value) for value in values if value is not None}) > 1:
            values = [value if value is None else str(value) for value in values]
        columns[f"settings.{name}" if name in columns else name] = pa.array(values)
    return pa.table(columns)


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, dict | list) else value


def metric_table(trials: Sequence[Trial]) -> pa.Table:
    numbers, epochs, names, values = [], [], [], []
    for trial in trials:
        for epoch, _, metrics in trial.history:
            numbers += [trial.number] * len(metrics)
            epochs += [epoch] * len(metrics)
            names += list(metrics)
            values += list(metrics.values())
    schema = pa.schema({"trial": pa.int64(), "epoch": pa.int64(), "name": pa.string(), "value": pa.float64()})
    return pa.table([numbers, epochs, names, values], schema=schema)


def write_tables(folder: Folder, state: State, live: bool) -> None:
    runs, searched = folder.mirrored().get("runs", {}), list(state.plan.spec.space)
    _write(folder.trials, trial_table(state.search, searched, runs, live))
    _write(folder.metrics, metric_table(state.search))
    if repeats := [trial for trial in state.trials.values() if trial.kind == "confirm"]:
        table = trial_table(repeats, searched, runs, live)
        table = table.append_column("source", [[int(str(trial.source).partition("-")[2]) for trial in repeats]])
        tested = [(trial.test or {}).get(state.plan.objective.test or "") for trial in repeats]
        _write(folder.confirmations, table.append_column("test", pa.array(tested, pa.float64())))


def _write(path: Path, table: pa.Table) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        pq.write_table(table, file)
