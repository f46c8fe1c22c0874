"""Requests to cancel a trial. Only the driver writes the journal, so a command leaves it a file."""

from contextlib import suppress

from orchestrator.store.folder import Folder


def request(folder: Folder, trial: str) -> None:
    folder.cancellations.mkdir(exist_ok=True)
    (folder.cancellations / trial).touch()


def requested(folder: Folder) -> list[str]:
    with suppress(OSError):
        return sorted(path.name for path in folder.cancellations.iterdir())
    return []


def withdraw(folder: Folder, trial: str) -> None:
    (folder.cancellations / trial).unlink(missing_ok=True)
