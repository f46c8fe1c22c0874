"""Starts, resumes or extends a sweep in its folder, here or on SLURM."""

import functools
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.errors import Refusal
from orchestrator.lifecycle import status
from orchestrator.lifecycle.placement import place
from orchestrator.lifecycle.supervise import supervise
from orchestrator.slurm import site, submit
from orchestrator.spec import changes, provenance
from orchestrator.spec.load import load
from orchestrator.spec.plan import Plan
from orchestrator.store import events, snapshot
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader, Superseded, Writer, identify
from orchestrator.store.state import State
from orchestrator.system import processes
from orchestrator.tracking import address


class AlreadyRunning(Exception):
    """Another command or job has the sweep."""


def default_directory(name: str) -> Path:
    return Path("sweeps", re.sub(r"[/\\]|^\.+$", "_", name))


def prepare(
    spec: Path | Mapping[str, Any],
    overrides: Sequence[str],
    directory: Path | None,
    local: bool,
    keep_results: bool = False,
    rehearse: bool = True,
) -> tuple[Plan, Reader]:
    """Check everything, and write nothing."""

    @functools.cache
    def reader_for(name: str) -> Reader:
        folder = Folder(directory or default_directory(name))
        folder.check_usable()
        return Reader(folder)

    plan = load(
        spec, overrides, lambda name: state.plan if (state := reader_for(name).state).has_plan else None, rehearse
    )
    plan.placement = place(plan, local)
    address.check(plan)
    reader = reader_for(plan.spec.name)
    state = reader.state
    if state.has_plan and (
        changed := changes.differences(state.plan, plan, any(trial.epoch for trial in state.search))
    ):
        listed = "".join(f"\n  {change}" for change in changed)
        raise Refusal(
            f"{reader.folder.path} holds a sweep whose results would not compare with this one's:{listed}\n"
            "Undo the change to continue that sweep, or start another with --dir."
        )
    if state.has_plan:
        plan.outside = changes.outside(plan, [trial.params for trial in state.search], state.plan)
        if (edited := _note_edits(plan, state)) and not keep_results:
            listed = "".join(f"\n  {provenance.root_of(plan) / name}" for name in edited)
            raise Refusal(
                f"{reader.folder.path} holds results from before these files changed:{listed}\n"
                "Start another sweep with --dir. If the change leaves the results as they are, add --keep-results."
            )
    return plan, reader


def _note_edits(plan: Plan, state: State) -> list[str]:
    """The files that have changed since the last launch, if there are results that they could bear on."""
    scored = any(trial.furthest > (0, 0) or trial.state == "diverged" for trial in state.trials.values())
    edited = provenance.changed(state.plan, plan) if scored else []
    plan.changed_sources = sorted({*state.plan.changed_sources, *edited})
    return edited


def stored_plan(reader: Reader, local: bool) -> Plan:
    """The folder's own plan, to run from this machine."""
    plan = reader.state.plan.model_copy(deep=True)
    plan.spec.tracking.uri = address.full_uri(plan, reader.folder)
    site.restore_setup(plan, reader.folder)
    plan.placement = place(plan, local or not plan.placement.submitted)
    plan.python, plan.project, plan.snapshot = sys.executable, None, None
    # Mending the code is what `retry` is for, so a change is noted and not refused.
    plan.sources = provenance.digests(plan, (provenance.root_of(plan) / name for name in plan.sources))
    plan.code = provenance.code_version(plan)
    _note_edits(plan, reader.state)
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
    snapshot.take(public, folder, str(journal.generation))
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
    standby: subprocess.Popen[str] | None = None,
) -> str:
    try:
        return supervise(reader, signals, watch, standby)
    except Superseded:
        return "Another command has taken the sweep over."
