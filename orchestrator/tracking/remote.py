"""Write runs through MLflow's client, to any tracking URI."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

from orchestrator.errors import Halt
from orchestrator.spec.plan import Plan
from orchestrator.store.folder import Folder
from orchestrator.tracking.claim import CLAIM_TAG, Claimant
from orchestrator.tracking.revision import Revision
from orchestrator.tracking.runs import (
    KEY_TAG,
    NOTE_TAG,
    PARENT_TAG,
    REVISION_TAG,
    SWEEP,
    SWEEP_TAG,
    Known,
    Run,
    all_tags,
    sparing_notes,
)
from orchestrator.tracking.view import experiment_tags

#: The run whose place this one took. The client cannot remove a point, so a new curve needs a new run.
REPLACES_TAG = "orchestrator.replaces"
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
# A server may answer an upload only once it has passed the file on to its own storage.
_UPLOAD_TIMEOUT_SECONDS = 300


def _revision(run: Any) -> Revision:
    return Revision.parse(run.data.tags.get(REVISION_TAG, ""))


def _is_active(entity: Any) -> bool:
    return entity.lifecycle_stage == "active"


class Remote:
    def __init__(
        self,
        folder: Folder,
        plan: Plan,
        uri: str,
        pulse: Callable[[], None],
        claimant: Claimant | None,
        sweep: str = "",
    ) -> None:
        """`pulse` shows that a long catch-up is not a hang. The folder's own database needs no `claimant`."""
        self.folder, self.pulse, self.claimant = folder, pulse, claimant
        self.served = uri.startswith(("http", "databricks"))
        if uri.startswith(("postgresql", "mysql", "mssql")):
            # MLflow would try for minutes before it said that the password is wrong.
            sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
        self.client = MlflowClient(uri)
        self.experiment = self._experiment(plan.experiment)
        self.sweep, self.claim = sweep or folder.id, ""
        if claimant:
            parents = self._search(f"tags.`{KEY_TAG}` = '{SWEEP}' and tags.`{SWEEP_TAG}` LIKE '{folder.id}%'")
            parents.sort(key=lambda run: _is_active(run.info))
            claims = {run.data.tags[SWEEP_TAG]: run.data.tags.get(CLAIM_TAG, "") for run in parents}
            self.sweep = claimant.choose(claims)
        for key, value in experiment_tags(plan, self.sweep).items():
            self.client.set_experiment_tag(self.experiment, key, value)
        self.deleted: set[str] = set()

    def _experiment(self, name: str) -> str:
        found = self.client.get_experiment_by_name(name)
        if found is None:
            # With no server in between, artifacts would otherwise land in the current folder.
            return self.client.create_experiment(name, None if self.served else self.folder.artifacts.as_uri())
        if not _is_active(found) and self.claimant:
            # Restoring it would also bring back every other run that its owner meant to delete.
            raise Halt(
                f"the experiment {name!r} has been deleted. Continue with tracking.experiment=ANOTHER_NAME, "
                f"or after `mlflow experiments restore --experiment-id {found.experiment_id}`"
            )
        if not _is_active(found):
            self.client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def _search(self, query: str, view: int = ViewType.ALL) -> list[Any]:
        runs: list[Any] = []
        token = None
        while True:
            runs += (page := self.client.search_runs([self.experiment], query, view, 1000, page_token=token))
            self.pulse()
            if not (token := page.token):
                return runs

    def known(self) -> dict[str, Known]:
        runs = [run for run in self._search(f"tags.`{SWEEP_TAG}` = '{self.sweep}'") if KEY_TAG in run.data.tags]
        replaced = {run.data.tags.get(REPLACES_TAG) for run in runs}
        runs.sort(key=lambda run: (run.info.run_id in replaced, not _is_active(run.info), not _revision(run).content))
        known: dict[str, Known] = {}
        for run in runs:
            key, run_id = run.data.tags[KEY_TAG], run.info.run_id
            if key not in known:
                known[key] = Known(run_id, _revision(run))
                # What a user has deleted stays deleted.
                self.deleted.update([] if _is_active(run.info) else [run_id])
                if key == SWEEP:
                    self.claim = run.data.tags.get(CLAIM_TAG, "")
            elif _is_active(run.info):
                # A replacement was cut short, or a request that timed out here was still carried out there.
                self._retire(run_id, known[key].run_id)
        self._renew_claim(known)
        return known

    def _renew_claim(self, known: dict[str, Known]) -> None:
        if not self.claimant or SWEEP not in known or (parent := known[SWEEP].run_id) in self.deleted:
            return
        if self.client.get_run(parent).data.tags.get(CLAIM_TAG, "") != self.claim:
            raise Halt("a copy of this folder has taken its runs over, so it needs new ones")
        if (claim := self.claimant.tag()) != self.claim:
            self.client.set_tag(parent, CLAIM_TAG, claim)
            self.claim = claim

    def _retire(self, run_id: str, successor: str) -> None:
        for child in self._search(f"tags.`{PARENT_TAG}` = '{run_id}'", ViewType.ACTIVE_ONLY):
            self.client.set_tag(child.info.run_id, PARENT_TAG, successor)
        self.client.delete_run(run_id)

    def _create(self, run: Run, tags: dict[str, str], old: str | None) -> Known:
        revision = Revision(attempt=run.revision.attempt)
        if old:
            # The user's notes and tags go along.
            tags = self.client.get_run(old).data.tags | tags | {REPLACES_TAG: old}
        if self.claimant and run.key == SWEEP:
            self.claim = self.claimant.tag()
            tags = tags | {CLAIM_TAG: self.claim}
        created = self.client.create_run(self.experiment, run.start, tags | {REVISION_TAG: str(revision)}, run.name)
        if old:
            self._retire(old, created.info.run_id)
        return Known(created.info.run_id, revision)

    def write(self, runs: list[Run], known: dict[str, Known]) -> None:
        client = self.client
        self._renew_claim(known)
        for run in runs:
            tags, stored = all_tags(run, self.sweep, known), known.get(run.key)
            if NOTE_TAG in tags:
                tags = sparing_notes(tags, client.get_run(stored.run_id).data.tags if stored else {})
            if stored is None or (run.replaces and stored.run_id not in self.deleted):
                stored = self._create(run, tags, stored.run_id if stored else None)
            if (run_id := stored.run_id) not in self.deleted:
                params = [] if stored.revision.content else [Param(*param) for param in run.params.items()]
                metrics = [Metric(*point) for point in run.points]
                client.log_batch(run_id, metrics, params, [RunTag(*tag) for tag in tags.items()])
                if run.end:
                    client.set_terminated(run_id, run.status, run.end)
                elif stored.revision.content:
                    client.update_run(run_id, run.status)
                client.set_tag(run_id, REVISION_TAG, str(run.revision))
            known[run.key] = Known(run_id, run.revision)
            self.pulse()

    def _may_attach(self, run_id: str) -> bool:
        if self.served:
            return True
        location = str(self.client.get_run(run_id).info.artifact_uri)
        if not self.claimant:
            # The database of a copied folder still points into the original.
            return location.startswith(f"{self.folder.artifacts.as_uri()}/")
        # Artifacts that a server keeps cannot be reached through its database.
        return not location.startswith("mlflow-artifacts")

    def attach(self, run_id: str, path: Path) -> None:
        if run_id in self.deleted or not self._may_attach(run_id):
            return
        usual = os.environ[_TIMEOUT]
        os.environ[_TIMEOUT] = str(_UPLOAD_TIMEOUT_SECONDS)
        try:
            self.client.log_artifact(run_id, str(path))
        finally:
            os.environ[_TIMEOUT] = usual

    def close(self) -> None:
        """The client has nothing to close."""
