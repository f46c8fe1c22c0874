"""Where a sweep stands, from its journal and, under SLURM, the queue."""

from typing import Any

from orchestrator.errors import Refusal
from orchestrator.search.budget import is_waiting
from orchestrator.slurm import queue
from orchestrator.store import telemetry
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader
from orchestrator.store.state import UNFINISHED, State


def submitted(state: State) -> bool:
    return state.has_plan and state.plan.placement.submitted


def jobs(reader: Reader) -> queue.Jobs:
    return queue.Jobs(reader.folder, reader.state.plan, reader.state.submitted_from)


def jobs_of(reader: Reader) -> list[queue.Job]:
    return jobs(reader).listed() if submitted(reader.state) and queue.available() else []


def known_jobs(reader: Reader) -> list[queue.Job] | None:
    """None if SLURM does not answer."""
    try:
        return jobs_of(reader)
    except queue.Unanswered:
        return None


def _live(reader: Reader, jobs: list[queue.Job] | None) -> bool:
    if jobs is None or not (submitted(reader.state) and queue.available()):
        return reader.live()
    # A head on another node is taken for live for a minute after it dies. The queue knows better.
    return reader.live() and any(job.role == "head" and job.state == "RUNNING" for job in jobs)


def _phase(reader: Reader, jobs: list[queue.Job] | None, live: bool) -> tuple[str, str]:
    state = reader.state
    unfinished = state.wants_to_run or not state.closed
    if jobs is None and unfinished:
        return "running" if live else "queued", "SLURM did not answer, so its jobs are not shown"
    if live:
        workers = [job.state for job in jobs or [] if job.role == "worker"]
        waits = workers and "RUNNING" not in workers and state.wants_to_run and not state.plan.placement.head_trains
        return "queued" if waits else "running", state.reason
    if jobs and unfinished:
        if all(job.is_held_by_fault for job in jobs):
            return "interrupted", "SLURM failed to launch the head job, and holds it"
        return "queued", state.reason
    never_started = submitted(state) and state.wants_to_run and state.submitted_in == state.generation
    if never_started and (words := queue.log_tail(reader.folder, "head", since=state.updated)):
        return "failed", f"the head job ended before the sweep started:\n{words}"
    if state.wants_to_run or (unfinished and state.phase == "finished"):
        return "interrupted", ""
    short = len(state.search) < (state.plan.total or 0) and not (state.plan.spec.time_budget or state.plan.spec.budget)
    if state.phase == "finished" and reader.damage and (short or state.verdict is None):
        return "interrupted", "the damage to the journal has cost some results"
    return state.phase, state.reason


def status(reader: Reader, jobs: list[queue.Job] | None) -> dict[str, Any]:
    state, live = reader.state, _live(reader, jobs)
    phase, reason = _phase(reader, jobs, live)
    failed = [trial for trial in state.trials.values() if trial.state == "failed"]
    return {
        "name": state.plan.spec.name if state.has_plan else reader.folder.path.name,
        "state": phase,
        "reason": reason,
        "trials": state.counts(live),
        "total": max(state.plan.total, len(state.search)) if state.has_plan and state.plan.total else None,
        "budget": _budget(state),
        "confirm": state.counts(live, confirm=True),
        "seconds": round(state.seconds, 1),
        "seconds_left": seconds_left(state) if phase == "running" else None,
        "gpu_hours": round(state.gpu_seconds / 3600, 4),
        "leaders": leaders(state),
        "failures": [{"trial": trial.id, "params": trial.params, "error": trial.error} for trial in failed],
        "incidents": [
            {"owner": owner, "node": node, "count": count, "message": message}
            for (owner, node), (count, message) in state.incidents.items()
        ],
        "dropped_nodes": state.dropped,
        "damage": [str(damage) for damage in reader.damage],
        "workers": list(map(vars, telemetry.current(reader.folder))) if live and state.phase == "running" else [],
        "jobs": [job._asdict() for job in jobs or []],
        "logs": str(reader.folder.logs),
    }


def leaders(state: State, count: int = 5) -> list[dict[str, Any]]:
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


def seconds_left(state: State) -> float | None:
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


def open_sweep(folder: Folder, metrics: bool | str = False) -> Reader:
    reader = Reader(folder, metrics)
    if not reader.state.has_plan:
        raise Refusal(f"the sweep in {folder.path} never started: run its sweep command again")
    return reader
