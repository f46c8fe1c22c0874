"""The database that `ui` shows: a folder's own, or a private copy that follows one or more journals."""

import os
import socket
from contextlib import ExitStack, closing
from pathlib import Path

from orchestrator.errors import Halt
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader
from orchestrator.tracking.client import Mirror
from orchestrator.tracking.database import Databases
from orchestrator.tracking.embedded import open_store
from orchestrator.tracking.notes import Notes
from orchestrator.tracking.overview import outdated
from orchestrator.tracking.runs import SWEEP
from trainables.runtime.locks import locks_work


def fill(database: Path, readers: list[Reader], databases: Databases, stack: ExitStack) -> tuple[str, Notes | None]:
    """Return the experiment that has the runs, and what keeps the user's notes if they need keeping."""
    first, notes, label = readers[0], None, ""
    if len(readers) == 1:
        notes = _provide(database, first, databases, stack)
    else:
        print("This is a private copy that follows the sweeps, so notes and tags made in it are not kept.")
        paths = [reader.folder.path for reader in readers]
        common = os.path.commonpath([path.parent for path in paths])
        for reader in reversed(readers):
            mirror = _follow(reader.folder, database, stack, label := str(reader.folder.path.relative_to(common)))
            if not reader.state.wants_to_run:
                mirror.finish(patient=True)
    with closing(open_store(first.folder, first.state.plan, database, databases, lambda: None, label)) as store:
        return store.experiment, notes


def _follow(folder: Folder, database: Path, stack: ExitStack, label: str = "") -> Mirror:
    mirror = Mirror(folder, database, label)
    stack.callback(lambda: mirror.process.returncode is None and mirror.process.communicate())
    if not mirror.pulse(600) or mirror.said:
        raise Halt(f"cannot build a copy of the MLflow database. {mirror.said}")
    return mirror


def _is_behind(database: Path, reader: Reader, databases: Databases) -> bool:
    """As the file of an earlier release is, which lacks the runs and the tags that the first view needs."""
    state = reader.state
    with closing(open_store(reader.folder, state.plan, database, databases, lambda: None)) as store:
        known = store.known()
    return any(run.key != SWEEP for run in outdated(state.plan, state, list(state.trials)[:1], known, live=False))


def _provide(database: Path, reader: Reader, databases: Databases, stack: ExitStack) -> Notes | None:
    """Make `database` a link to the folder's file, or else a copy that follows the journal."""
    folder, state = reader.folder, reader.state
    own, live = not state.plan.spec.tracking.uri, reader.live()
    at_rest = own and not live and state.closed and not state.wants_to_run
    host = state.owner.host if state.owner else None
    written_here = own and live and state.plan.placement.mode == "local" and host == socket.gethostname()
    writable = os.access(folder.path, os.W_OK) and (os.access(folder.database, os.W_OK) or not folder.database.exists())
    # Only if no other node can be writing the file, and it is up to date or being kept so.
    in_place = (at_rest or written_here) and writable and folder.database.exists() and locks_work(folder.stamp)
    if in_place and databases.is_current(folder.database):
        database.symlink_to(folder.database)
        if not (at_rest and _is_behind(database, Reader(folder, metrics=True), databases)):
            return None
        database.unlink()
    notes = Notes(reader, databases, database) if at_rest else None
    if not (at_rest and writable):
        print("This is a private copy that follows the sweep, so notes and tags made in it are not kept.")
    _follow(folder, database, stack)
    return notes if writable else None
