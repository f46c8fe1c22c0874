"""Write runs straight into MLflow's SQLite tables, a batch to a transaction. The client spends seven on each run."""

import shutil
import sqlite3
import time
import uuid
from pathlib import Path

from orchestrator.spec.plan import Plan
from orchestrator.store.folder import Folder
from orchestrator.system import processes
from orchestrator.tracking.revision import Revision
from orchestrator.tracking.runs import (
    KEY_TAG,
    NOTE_TAG,
    REVISION_TAG,
    SWEEP,
    SWEEP_TAG,
    Known,
    Run,
    all_tags,
    sparing_notes,
)
from orchestrator.tracking.view import experiment_tags
from trainables.runtime.files import replacing

#: The schema revisions that these statements are tested against, oldest first, with MLflow's version.
SCHEMAS = {
    "1bd49d398cd23": "3.8",
    "d3e4f5a6b7c8": "3.9",
    "1b5f0d9ad7c1": "3.10",
    "c3d6457b6d8a": "3.11",
    "7d34483879f0": "3.12",
    "da6fb0208061": "3.13",
    "b7e4c1a90f23": "3.14",
    "6f8d9c3b2a1e": "3.15",
    "b7e2c1a4d9f3": "3.16",
    "dc11669786a5": "3.17",
    "f4a9b2c7d1e6": "3.18",
    "a8f7c2d654e9": "3.19",
}

_RUN = """
INSERT INTO runs (run_uuid, name, status, start_time, end_time, artifact_uri, experiment_id, user_id,
                  source_type, source_name, entry_point_name, source_version, lifecycle_stage)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'UNKNOWN', '', '', '', 'active')
ON CONFLICT (run_uuid) DO UPDATE
SET name = excluded.name, status = excluded.status, start_time = excluded.start_time,
    end_time = excluded.end_time"""
_PARAM = "INSERT OR IGNORE INTO params (key, value, run_uuid) VALUES (?, ?, ?)"
_TAG = "INSERT OR REPLACE INTO tags (key, value, run_uuid) VALUES (?, ?, ?)"
_POINT = "INSERT OR IGNORE INTO metrics (key, value, timestamp, step, run_uuid, is_nan) VALUES (?, ?, ?, ?, ?, 0)"
_LATEST = """
INSERT INTO latest_metrics (key, value, timestamp, step, run_uuid, is_nan) VALUES (?, ?, ?, ?, ?, 0)
ON CONFLICT (key, run_uuid) DO UPDATE SET value = excluded.value, timestamp = excluded.timestamp, step = excluded.step
WHERE excluded.step >= step"""
_KNOWN = """
SELECT keys.value, keys.run_uuid, revisions.value FROM tags keys
JOIN tags revisions ON revisions.run_uuid = keys.run_uuid AND revisions.key = ?
JOIN tags sweeps ON sweeps.run_uuid = keys.run_uuid AND sweeps.key = ? AND sweeps.value = ?
WHERE keys.key = ?"""


def _id(sweep: str, key: str) -> str:
    """The same in every copy of the database, and after it is rebuilt."""
    return uuid.uuid5(uuid.UUID(sweep), key).hex


class Bulk:
    def __init__(self, folder: Folder, plan: Plan, path: Path, sweep: str) -> None:
        self.folder, self.sweep, self.user = folder, sweep, processes.user_name()
        self.database = sqlite3.connect(path, timeout=5)
        with self.database:
            self.experiment = self._experiment(plan)
            self._restore_experiment()
            self.database.execute("UPDATE experiments SET artifact_location = ?", [folder.artifacts.as_uri()])
            if sweep == folder.id:
                self._follow_folder()

    def _follow_folder(self) -> None:
        """It may have been moved or copied."""
        self.database.execute(
            "UPDATE runs SET artifact_uri = :root || run_uuid "
            "WHERE experiment_id = :experiment AND artifact_uri != :root || run_uuid",
            {"root": f"{self.folder.artifacts.as_uri()}/", "experiment": self.experiment},
        )

    def _experiment(self, plan: Plan) -> str:
        execute, name, now = self.database.execute, plan.experiment, int(time.time() * 1000)
        found = execute("SELECT experiment_id FROM runs WHERE run_uuid = ?", [_id(self.sweep, SWEEP)]).fetchone()
        if not found:
            execute(
                "INSERT OR IGNORE INTO experiments (name, lifecycle_stage, creation_time, last_update_time) "
                "VALUES (?, 'active', ?, ?)",
                [name, now, now],
            )
            found = execute("SELECT experiment_id FROM experiments WHERE name = ?", [name]).fetchone()
        tags = [(key, value, found[0]) for key, value in experiment_tags(plan, self.sweep).items()]
        self.database.executemany(
            "INSERT OR REPLACE INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)", tags
        )
        return str(found[0])

    def _restore_experiment(self) -> None:
        """The file is there to show this one experiment, and the interface has no way to restore it."""
        revive = "SET lifecycle_stage = 'active'{} WHERE experiment_id = ? AND lifecycle_stage = 'deleted'"
        if self.database.execute(f"UPDATE experiments {revive.format('')}", [self.experiment]).rowcount:
            self.database.execute(f"UPDATE runs {revive.format(', deleted_time = NULL')}", [self.experiment])

    def known(self) -> dict[str, Known]:
        rows = self.database.execute(_KNOWN, [REVISION_TAG, SWEEP_TAG, self.sweep, KEY_TAG])
        return {key: Known(run_id, Revision.parse(revision)) for key, run_id, revision in rows}

    def write(self, runs: list[Run], known: dict[str, Known]) -> None:
        ids = {run.key: known[run.key].run_id if run.key in known else _id(self.sweep, run.key) for run in runs}
        written = known | {run.key: Known(ids[run.key], run.revision) for run in runs}
        root, execute = self.folder.artifacts.as_uri(), self.database.executemany
        with self.database:
            for run in runs:
                run_id = ids[run.key]
                artifacts = f"{root}/{run_id if self.sweep == self.folder.id else _id(self.folder.id, run.key)}"
                row = (run_id, run.name, run.status, run.start, run.end, artifacts, self.experiment, self.user)
                tags = all_tags(run, self.sweep, written) | {REVISION_TAG: str(run.revision)}
                if NOTE_TAG in tags:
                    stored = self.database.execute("SELECT key, value FROM tags WHERE run_uuid = ?", [run_id])
                    tags = sparing_notes(tags, dict(stored))
                points = [(*point, run_id) for point in run.points]
                for table in ("metrics", "latest_metrics", "params") if run.replaces else ():
                    self.database.execute(f"DELETE FROM {table} WHERE run_uuid = ?", [run_id])
                execute(_RUN, [row])
                execute(_PARAM, [(*param, run_id) for param in run.params.items()])
                execute(_TAG, [(*tag, run_id) for tag in tags.items()])
                execute(_POINT, points)
                execute(_LATEST, {point[0]: point for point in points}.values())
        known.update(written)

    def attach(self, run_id: str, path: Path) -> None:
        target = self.folder.artifacts / run_id / path.name
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            # Only the present winner keeps a copy of the weights.
            for old in self.folder.artifacts.glob(f"*/{path.name}"):
                shutil.rmtree(old)
            shutil.copytree(path, target)
        else:
            with replacing(target) as draft:
                shutil.copyfile(path, draft)

    def close(self) -> None:
        self.database.close()
