"""Where a sweep stands, from its journal and, under SLURM, the queue."""

from typing import Any

from orchestrator.errors import Refusal
from orchestrator.lifecycle import tally
from orchestrator.slurm import queue
from orchestrator.store import telemetry
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader
from orchestrator.store.state import State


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


def status(reader: Reader, jobs: list[queue.Job] | None, counted: dict[str, Any] | None = None) -> dict[str, Any]:
    state, live = reader.state, _live(reader, jobs)
    phase, reason = _phase(reader, jobs, live)
    counted = counted or tally.tally(state, live)
    return {
        "name": state.plan.spec.name if state.has_plan else reader.folder.path.name,
        "state": phase,
        "reason": reason,
        **counted,
        "seconds_left": counted["seconds_left"] if phase == "running" else None,
        "seconds": round(state.seconds, 1),
        "gpu_hours": round(state.gpu_seconds / 3600, 4),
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


def quick_status(folder: Folder) -> tuple[Reader, dict[str, Any]]:
    """The reader may not know the trials."""
    if folder.tally.exists():
        reader = Reader(folder, trials=False)
        jobs = known_jobs(reader)
        if counted := tally.kept(reader, _live(reader, jobs)):
            return reader, status(reader, jobs, counted)
    reader = open_sweep(folder)
    return reader, status(reader, known_jobs(reader))


def open_sweep(folder: Folder, metrics: bool | str = False) -> Reader:
    reader = Reader(folder, metrics)
    if not reader.state.has_plan:
        raise Refusal(f"the sweep in {folder.path} never started: run its sweep command again")
    return reader
