"""The default store: MLflow's SQLite file in the sweep's folder."""

import logging
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from orchestrator.spec.plan import Plan
from orchestrator.store.folder import Folder
from orchestrator.tracking import bulk
from orchestrator.tracking.database import Databases, Unusable, set_aside
from orchestrator.tracking.runs import Store
from trainables.runtime.locks import locks_work

#: The experiment in which `ui` shows several sweeps.
TOGETHER = "sweeps"
_PUBLISH_SECONDS = 30
log = logging.getLogger(__name__)


def open_store(
    folder: Folder, plan: Plan, path: Path, databases: Databases, pulse: Callable[[], None], label: str = ""
) -> Store:
    """A writer for `path`, which has the installed MLflow's schema. With a `label` it holds other sweeps too."""
    # Copies of a folder have the same id.
    sweep = uuid.uuid5(uuid.UUID(folder.id), label).hex if label else folder.id
    if label:
        plan = plan.model_copy(deep=True)
        plan.spec.tracking.experiment = TOGETHER
    if databases.schema in bulk.SCHEMAS:
        return bulk.Bulk(folder, plan, path, sweep)
    from orchestrator.tracking.remote import Remote

    log.info("MLflow %s has a schema that the bulk writer does not know: using its client", databases.version)
    # The client needs a path that is safe in a URI, whatever the folder is called, and it keeps connections by URI.
    link = databases.scratch / f"{time.monotonic_ns()}.db"
    link.symlink_to(path)
    return Remote(folder, plan, f"sqlite:///{link}", pulse, None, sweep)


class Embedded:
    """The file that a sweep's mirror writes: the folder's own, or a working copy that replaces it now and then."""

    def __init__(self, folder: Folder, plan: Plan, databases: Databases) -> None:
        self.folder, self.databases = folder, databases
        # SQLite's locks cannot be trusted between nodes, and some file systems have none.
        self.in_place = plan.placement.mode == "local" and locks_work(folder.stamp)
        self.path = folder.database if self.in_place else databases.scratch / "mlflow.db"
        self.publish_at, self.unpublished = 0.0, True

    def prepare(self) -> str | None:
        """Make `path` a sound database. Return a sentence for the user if the folder's had to be set aside."""
        if self.path.exists() and self.databases.is_current(self.path):
            return None
        notice = None
        if self.folder.database.exists():
            try:
                self.databases.fetch(self.folder.database, self.path)
                return None
            except Unusable as why:
                notice = set_aside(self.folder, why)
        self.databases.create(self.path)
        return notice

    def is_due(self, final: bool) -> bool:
        return not self.in_place and self.unpublished and (final or time.monotonic() > self.publish_at)

    def publish(self) -> None:
        started = time.monotonic()
        self.databases.publish(self.path, self.folder.database)
        self.unpublished = False
        self.publish_at = started + max(_PUBLISH_SECONDS, 20 * (time.monotonic() - started))
