"""The MLflow runs that a sweep should have, whichever store holds them."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from orchestrator.spec.plan import Plan
from orchestrator.store.state import State, Trial
from orchestrator.tracking import names, order
from orchestrator.tracking.revision import Revision, digest, milliseconds
from trainables.protocol import Params

SWEEP = "sweep"
#: Tags by which a store's runs are matched with the journal.
SWEEP_TAG, KEY_TAG, REVISION_TAG = "orchestrator.sweep", "orchestrator.key", "orchestrator.revision"
PARENT_TAG = "mlflow.parentRunId"
#: A run's description, and a digest of the last one that was not the user's.
NOTE_TAG, _OUR_NOTE_TAG = "mlflow.note.content", "orchestrator.note"
_STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "finished": "FINISHED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
LONGEST_NAME = 250


class Point(NamedTuple):
    """MLflow takes a point with the same key, value, time and step for the same point."""

    key: str
    value: float
    timestamp: int
    step: int


@dataclass
class Run:
    key: str
    name: str
    parent: str | None
    status: str
    start: int
    end: int | None
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Point] = field(default_factory=list)
    revision: Revision = Revision()
    #: Whether the points that the store has for it must go.
    replaces: bool = False


class Known(NamedTuple):
    run_id: str
    revision: Revision


class Store(Protocol):
    experiment: str
    #: The value of SWEEP_TAG in this folder's runs.
    sweep: str

    def known(self) -> dict[str, Known]:
        """The sweep's runs by key."""

    def write(self, runs: list[Run], known: dict[str, Known]) -> None:
        """Create or update runs, parents first, and note each in `known` once all of it is stored."""

    def attach(self, run_id: str, path: Path) -> None: ...

    def close(self) -> None: ...


def trial_run(plan: Plan, state: State, trial: Trial, live: bool, stored: Revision) -> Run:
    """With the points that a store at this revision lacks."""
    return _with_metrics(_described(plan, state, trial, live), plan, trial, stored)


def status_of(state: str) -> str:
    return _STATUS.get(state, "KILLED")


def _result(trial: Trial, shown: str) -> str:
    if trial.objective is None:
        return shown
    if trial.state == "pruned":
        return f"pruned at epoch {trial.epoch}"
    return f"{trial.objective:.4g} on one seed{'' if trial.rival else f', at {trial.epoch} epochs'}"


def _described(plan: Plan, state: State, trial: Trial, live: bool) -> Run:
    settings, verdict = plan.settings(trial.params | trial.seeds), state.verdict
    # A confirmed winner has a run of its own, since this one's score is partly luck.
    won = bool(verdict and verdict.trial == trial.id and not verdict.confirmed)
    shown = "interrupted" if trial.state == "running" and not live else trial.state
    group = {plan.traits.group: settings[plan.traits.group]} if plan.traits.group in settings else {}
    tags = {
        "state": shown,
        "phase": "confirm" if trial.kind == "confirm" else "search",
        **group,
        "winner": won,
        "result": _result(trial, shown),
        order.TAG: order.WINNER if won else order.of_trial(state, trial),
        "code_version": trial.code,
        **{f"data.{name}": value for name, value in plan.provenance.items()},
        "error": trial.error,
    }
    source = state.trials.get(trial.source or "")
    return Run(
        trial.id,
        " ".join([trial.id, *map(str, group.values())])[:LONGEST_NAME],
        source.id if source and source.started else SWEEP,
        status_of(shown),
        milliseconds(trial.started),
        None if shown == "running" else milliseconds(trial.ended or state.updated),
        parameters(plan, trial.params | trial.seeds),
        names.texts(tags),
    )


def parameters(plan: Plan, params: Params) -> dict[str, str]:
    # A task's data set may move, and a parameter may not change.
    movable = {"data", "stage"} - params.keys() if plan.traits.kind == "task" else set()
    return names.texts({name: value for name, value in plan.settings(params).items() if name not in movable})


def _attempt(trial: Trial, stored: Revision) -> str:
    """When a sweep grows, settings that were fixed are added to the end of its trials' parameters. They are the same trials."""
    params = list(trial.params.items())
    forms = (digest((sorted(params[:end]), trial.restarts)) for end in range(len(params), -1, -1))
    present = next(forms)
    return stored.attempt if stored.attempt not in ("", present) and stored.attempt in forms else present


def _with_metrics(run: Run, plan: Plan, trial: Trial, stored: Revision) -> Run:
    history, scores = trial.history, _scores(trial)
    attempt, scored = _attempt(trial, stored), "".join(map(digest, scores))
    if stored.contradicts(history, attempt, scored):
        run.replaces, stored = True, Revision()
    run.points = [*points(_numeric_settings(plan, trial), run.start, 0), *scores]
    run.revision = stored.after(history, attempt, scored, digest((run.status, run.tags, run.points)))
    for epoch, time, metrics in stored.lacks(history):
        run.points += points(metrics, milliseconds(time), epoch)
    return run


def points(values: dict[str, Any], timestamp: int, step: int) -> list[Point]:
    finite = ((name, value) for name, value in values.items() if abs(value) <= sys.float_info.max)
    return [Point(names.metric(name), float(value), timestamp, step) for name, value in finite]


def _numeric_settings(plan: Plan, trial: Trial) -> dict[str, float]:
    """The UI sorts parameters as text, so numbers that were searched are metrics too."""
    # A script may print a setting, such as a scheduled rate, as a metric of the same name. Its first epoch tells.
    if plan.traits.kind != "task" and not trial.history and not trial.ended:
        return {}
    printed = trial.history[0][2] if trial.history else {}
    wanted = {*trial.params, *plan.traits.shown_settings} - printed.keys()
    settings = plan.settings(trial.params)
    return {name: value for name, value in settings.items() if name in wanted and type(value) in (int, float)}


def _scores(trial: Trial) -> list[Point]:
    """Only a complete search trial has `objective`, so that sorting by it ranks nothing else."""
    if trial.state != "complete":
        return []
    name, end = names.CONFIRMED_OBJECTIVE if trial.kind == "confirm" else names.OBJECTIVE, milliseconds(trial.ended)
    printed = trial.history[-1][2] if trial.history else {}
    tested = {name: value for name, value in (trial.test or {}).items() if name not in printed}
    return [Point(name, trial.score or 0.0, end, trial.epoch), *points(tested, end, trial.epoch)]


def sparing_notes(tags: dict[str, str], stored: dict[str, str]) -> dict[str, str]:
    """`tags` holds a description, which must not replace one that the user has edited."""
    if (note := stored.get(NOTE_TAG)) and stored.get(_OUR_NOTE_TAG, digest(note)) != digest(note):
        return {name: value for name, value in tags.items() if name != NOTE_TAG}
    return tags | {_OUR_NOTE_TAG: digest(tags[NOTE_TAG])}


def all_tags(run: Run, sweep_id: str, known: dict[str, Known]) -> dict[str, str]:
    parent = {PARENT_TAG: known[run.parent].run_id} if run.parent else {}
    return {**run.tags, **parent, "mlflow.runName": run.name, SWEEP_TAG: sweep_id, KEY_TAG: run.key}
