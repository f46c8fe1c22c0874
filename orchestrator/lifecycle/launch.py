"""Starts, resumes or extends a sweep in its folder, here or on SLURM."""

import functools
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.errors import Refusal
from orchestrator.lifecycle import status
from orchestrator.lifecycle.placement import place
from orchestrator.lifecycle.supervise import supervise
from orchestrator.slurm import site, submit
from orchestrator.spec.changes import differences
from orchestrator.spec.load import load
from orchestrator.spec.plan import Plan
from orchestrator.store import events
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader, Superseded, Writer, identify
from orchestrator.system import processes
from orchestrator.tracking import address


class AlreadyRunning(Exception):
    """Another command or job has the sweep."""


def prepare(spec: Path, overrides: Sequence[str], directory: Path | None, local: bool, keep_results: bool = False) -> tuple[Plan, Reader]:
    """Check everything, and write nothing."""

    @functools.cache
    def reader_for(name: str) -> Reader:
        folder = Folder(directory or Path("sweeps", re.sub(r"[/\\]|^\.+$", "_", name)))
        folder.check_usable()
        return Reader(folder)

    plan = load(spec, overrides, lambda name: state.plan if (state := reader_for(name).state).has_plan else None)
    plan.placement = place(plan, local)
    address.check(plan)
    reader = reader_for(plan.spec.name)
    state = reader.state
    if state.has_plan and (changed := differences(state.plan, plan, any(trial.epoch for trial in state.search))):
        listed = "".join(f"\n  {change}" for change in changed)
        raise Refusal(
            f"{reader.folder.path} holds a sweep whose results would not compare with this one's:{listed}\n"
            "Undo the change to continue that sweep, or start another with --dir."
        )
    return plan, reader


def stored_plan(reader: Reader, local: bool) -> Plan:
    """The folder's own plan, to run from this machine."""
    plan = reader.state.plan.model_copy(deep=True)
    plan.spec.tracking.uri = address.full_uri(plan, reader.folder)
    site.restore_setup(plan, reader.folder)
    plan.placement = place(plan, local or not plan.placement.submitted)
    plan.python, plan.project, plan.snapshot = sys.executable, None, None
    return plan


def begin(plan: Plan, reader: Reader, retry: bool = False) -> None:
    """Record the plan, and submit it if it is for SLURM. Otherwise this process now has the sweep."""
    folder, listed = reader.folder, status.jobs_of(reader)
    if reader.live() or any(not job.is_held_by_fault for job in listed):
        raise AlreadyRunning
    if listed:
        status.jobs(reader).cancel(listed)
    if plan.placement.submitted:
        submit.check(plan, folder)
    folder.create()
    try:
        journal = Writer(reader, identify(folder))
    except Superseded as error:
        raise AlreadyRunning from error
    except OSError as error:
        raise Refusal(f"cannot write to {folder.path}: {error.strerror}") from error
    public = address.store_credentials(plan, folder)
    site.hide_setup(public, folder)
    if plan.placement.submitted:
        submit.take_snapshot(public, folder, str(journal.generation))
    journal.record(events.Launch(public, str(folder.path)))
    # When no trial gave a result, the command is being run again after mending the cause.
    if retry or not journal.state.ranked():
        failed = [trial for trial in journal.state.trials.values() if trial.state == "failed"]
        journal.record_all(events.Retry(trial.id) for trial in failed)
    if plan.placement.submitted:
        try:
            submit.start(public, journal)
        except Refusal as refusal:
            journal.record(events.Phase("failed", str(refusal)))
            raise
        finally:
            journal.record(events.Close())


def run_here(
    reader: Reader,
    signals: processes.Signals,
    watch: Callable[[], None],
    standby: "subprocess.Popen[str] | None" = None,
) -> str:
    try:
        return supervise(reader, signals, watch, standby)
    except Superseded:
        return "Another command has taken the sweep over."
