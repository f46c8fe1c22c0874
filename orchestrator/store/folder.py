"""Where things lie in a sweep's folder."""

import hashlib
import json
import os
import uuid
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.errors import Refusal
from trainables.runtime.files import write_new, write_text

FORMAT = 2


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = root = path.expanduser().resolve()
        self.stamp = root / "sweep.json"
        self.journal = root / "journal"
        self.checkpoints = root / "checkpoints"
        self.logs = root / "logs"
        #: Holds the address of the live driver, which is also its slots' lease, and what each job has used.
        self.run = root / "run"
        self.workers = self.run / "workers.json"
        self.tally = self.run / "tally.json"
        self.findings = self.run / "findings.json"
        self.cancellations = self.run / "cancel"
        self.telemetry = root / "telemetry.jsonl"
        #: Readable by the owner alone: the Ray token, the tracking URI and the jobs' setup lines.
        self.private = root / "private"
        self.code = root / "code"
        #: Copies of a script's or a function's project, one for each submission.
        self.snapshots = root / "snapshots"
        #: Each script's or function's trial has a folder here.
        self.trial_folders = root / "trials"
        #: Checkpoints that are damaged, or that a damaged journal may have meant to keep.
        self.damaged = root / "damaged"
        self.database = root / "mlflow.db"
        self.artifacts = root / "artifacts"
        self.run_ids = root / "mlflow-runs.json"
        self.trials = root / "trials.parquet"
        self.confirmations = root / "confirm.parquet"
        self.metrics = root / "metrics.parquet"
        self.study = root / "optuna.journal"
        self.best = root / "best.yaml"
        self.model = root / "model"
        self.report = root / "report.html"

    @classmethod
    def open(cls, path: Path) -> Folder:
        folder = cls(path)
        if not folder.stamp.is_file():
            raise Refusal(f"{path} is not a sweep's folder: it has no {folder.stamp.name}")
        _ = folder.id
        return folder

    def check_usable(self) -> None:
        """Refuse a folder whose files a new sweep would overwrite."""
        if self.stamp.is_file():
            _ = self.id
            return
        taken = any(isinstance(path, Path) and path != self.path and path.exists() for path in vars(self).values())
        # Another command may have stamped it since the look above.
        if self.path.is_file() or (taken and not self.stamp.is_file()):
            raise Refusal(f"{self.path} is not a sweep's folder, and is in use: choose another with --dir")

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            write_new(self.stamp, json.dumps({"format": FORMAT, "id": uuid.uuid4().hex}))
            for folder in (self.journal, self.checkpoints, self.logs, self.run):
                folder.mkdir(exist_ok=True)
            self.private.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise Refusal(f"cannot write to {self.path}: {error.strerror}") from error

    def upgrade(self) -> None:
        """Mark the folder as holding today's format, which earlier releases then refuse."""
        if json.loads(self.stamp.read_bytes())["format"] < FORMAT:
            write_text(self.stamp, json.dumps({"format": FORMAT, "id": self.id}))

    @cached_property
    def id(self) -> str:
        """Stays with the sweep when its folder is moved or copied."""
        try:
            stamp = json.loads(self.stamp.read_bytes())
            if stamp["format"] > FORMAT:
                raise Refusal(
                    f"{self.path} has sweep format {stamp['format']} and this release reads {FORMAT}: upgrade it"
                )
            return uuid.UUID(stamp["id"]).hex
        except (ValueError, KeyError, TypeError) as error:
            raise Refusal(f"{self.stamp} is damaged, or is not this program's") from error

    @cached_property
    def tag(self) -> str:
        """Differs between copies, so that one never takes another's jobs or processes for its own."""
        return hashlib.sha256(os.fsencode(self.path)).hexdigest()[:10]

    def mirrored(self) -> dict[str, Any]:
        """What MLflow has been told: the "experiment", and in "runs" the run of each trial and of the "sweep"."""
        return json.loads(self.run_ids.read_bytes()) if self.run_ids.exists() else {}
