"""One trial of a sweep: find it, describe it and cancel it."""

import re
import time
from typing import Any

from orchestrator.errors import Refusal
from orchestrator.lifecycle import status
from orchestrator.search.progress import creation
from orchestrator.store import cancellations, checkpoints, events, telemetry
from orchestrator.store.journal import Reader, Superseded, Writer, identify
from orchestrator.store.state import UNFINISHED, State, Trial, shown_state
from trainables.runtime.trial_log import log_path

# A driver looks for requests every few seconds, once its cluster is up.
_ANSWER_SECONDS = 30


def full_name(given: str) -> str:
    """3 and trial-3 stand for trial-0003."""
    if not (parts := re.fullmatch(r"(?:(trial|confirm)-)?([0-9]{1,9})", given)):
        raise Refusal(f"{given!r} is not a trial: write it like 3, trial-0003 or confirm-0001")
    return f"{parts[1] or 'trial'}-{int(parts[2]):04}"


def find(state: State, given: str) -> Trial:
    if (name := full_name(given)) not in state.trials:
        known = f"the search has {state.search[0].id} to {state.search[-1].id}" if state.search else "none has started"
        raise Refusal(f"there is no {name}: {known}")
    return state.trials[name]


def facts(reader: Reader, trial: Trial) -> dict[str, Any]:
    """What `show --json` prints."""
    state, folder, live = reader.state, reader.folder, reader.live()
    workers = [one for one in telemetry.current(folder) if trial.id in one.trials] if live else []
    weights = checkpoints.latest(folder, trial) if state.plan.traits.pauses else folder.trial_folders / trial.id
    log, ranked = log_path(folder.logs, trial.id), state.ranked()
    return {
        "trial": trial.id,
        "state": shown_state(trial, live),
        "repeats": trial.source,
        "metric": state.plan.objective.metric,
        "objective": trial.score,
        "rank": ranked.index(trial) + 1 if trial in ranked else None,
        "epochs": trial.epoch,
        "params": trial.params,
        "settings": state.plan.settings(trial.params | trial.seeds),
        "seeds": trial.seeds,
        "node": workers[0].node if workers else trial.device.partition(":")[0] or _last_node(trial),
        "device": trial.device.partition(": ")[2] or None,
        "worker": vars(workers[0]) if workers and trial.state == "running" else None,
        "seconds": round(trial.seconds, 3),
        "curve": [{"epoch": epoch, **metrics} for epoch, _, metrics in trial.history],
        "test": trial.test,
        "failures": [
            {"time": one.time, "node": one.node, "cause": one.cause, "message": one.message} for one in trial.setbacks
        ],
        "error": trial.error or None,
        "traceback": trial.traceback or None,
        "weights": str(weights) if weights and weights.exists() else None,
        "log": str(log) if log.exists() else None,
        "mlflow_run_id": folder.mirrored().get("runs", {}).get(trial.id),
    }


def _last_node(trial: Trial) -> str | None:
    return trial.setbacks[-1].node if trial.setbacks else None


def cancel(reader: Reader, trial: Trial) -> str:
    """Return what became of it, in words."""
    if trial.state not in UNFINISHED:
        return f"{trial.id} has already ended: it is {trial.state}."
    if trial.kind == "confirm":
        raise Refusal(
            f"{trial.id} is a confirmation run, and a verdict without it would be biased. "
            "To shorten the confirmation, cancel the sweep and run it again with lower values under confirm"
        )
    try:
        if reader.live() or status.jobs_of(reader):
            _ask_driver(reader, trial.id)
        else:
            _write(reader, events.Cancel(trial.id), creation(trial))
    except OSError as error:
        raise Refusal(f"cannot write to {reader.folder.path}: {error.strerror}") from error
    outcome = reader.state.trials[trial.id].state if trial.id in reader.state.trials else "discarded"
    if outcome in UNFINISHED:
        return f"{trial.id} will be cancelled as soon as the sweep's driver runs."
    return f"{trial.id} is cancelled." if outcome == "cancelled" else f"{trial.id} ended first: it is {outcome}."


def _ask_driver(reader: Reader, name: str) -> None:
    cancellations.request(reader.folder, name)
    deadline = time.monotonic() + _ANSWER_SECONDS
    while name in cancellations.requested(reader.folder) and reader.live() and time.monotonic() < deadline:
        time.sleep(0.2)
        reader.refresh()
    reader.refresh()


def restore(reader: Reader, trial: Trial) -> None:
    """Make a failed or cancelled trial pending again."""
    if trial.state not in ("failed", "cancelled"):
        raise Refusal(f"{trial.id} is {trial.state}, and only a failed or cancelled trial is run again")
    if reader.live() or status.jobs_of(reader):
        raise Refusal("the sweep is running: wait for its end, or cancel it first")
    _write(reader, events.Retry(trial.id), events.Phase("interrupted"))


def _write(reader: Reader, *happened: events.Event) -> None:
    try:
        Writer(reader, identify(reader.folder)).record(*happened, events.Close())
    except Superseded as error:
        raise Refusal("another command has just taken the sweep over: try again") from error
