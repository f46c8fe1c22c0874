"""Run a sweep from Python, and read the results of any sweep."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from orchestrator.cli import follow
from orchestrator.lifecycle import launch, status
from orchestrator.outputs import tables
from orchestrator.search import results
from orchestrator.spec import defined
from orchestrator.spec.load import plain
from orchestrator.store.folder import Folder


@dataclass(frozen=True)
class Results:
    directory: Path
    #: What `status --json` and `best --json` print. `best` is None until a trial is complete.
    status: dict[str, Any]
    best: dict[str, Any] | None
    #: The columns of trials.parquet and metrics.parquet.
    trials: pa.Table
    metrics: pa.Table


def run(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    directory: str | os.PathLike[str] | None = None,
    local: bool = False,
    keep_results: bool = False,
) -> Results:
    """Start, resume or extend a sweep, and wait for it. A bad spec raises `orchestrator.errors.Refusal`.

    `spec` is a file or a mapping. In it, or in `overrides`, "trainable" may be the class or the function itself.
    """
    given = dict(spec) if isinstance(spec, Mapping) else Path(spec)
    changes, folder = dict(overrides or {}), Path(directory).expanduser() if directory else None
    trainable = changes.get("trainable", given.get("trainable") if isinstance(given, dict) else None)
    if isinstance(given, dict):
        named = defined.name_of(trainable) if callable(trainable) else Path(str(trainable or "sweep")).stem
        given.setdefault("name", named.rpartition(":")[2])
    if callable(trainable):
        name = changes.get("name") or (given["name"] if isinstance(given, dict) else given.stem)
        folder = folder or launch.default_directory(name)
        Folder(folder).check_usable()
        changes |= defined.importable(trainable, folder)
        if isinstance(given, dict):
            given["trainable"] = changes["trainable"]
    assignments = [f"{key}={json.dumps(value, default=plain)}" for key, value in changes.items()]
    plan, reader = launch.prepare(given, assignments, folder, local, keep_results)
    code = follow.run(plan, reader, wait=True)
    found = load(reader.folder.path)
    if code == follow.INTERRUPTED and found.status["state"] != "cancelled":
        raise KeyboardInterrupt
    return found


def load(directory: str | os.PathLike[str]) -> Results:
    """What is known now, whether or not the sweep has finished."""
    folder = Folder.open(Path(directory))
    reader = status.open_sweep(folder, metrics=True)
    state, runs = reader.state, folder.mirrored().get("runs", {})
    return Results(
        folder.path,
        status.status(reader, status.known_jobs(reader)),
        results.best(folder, state),
        tables.trial_table(state.search, list(state.plan.spec.space), runs, reader.live()),
        tables.metric_table(state.search),
    )
