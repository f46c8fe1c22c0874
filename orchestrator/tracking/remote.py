"""Any other tracking URI, through MLflow's client."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

from orchestrator.spec.plan import Plan
from orchestrator.store.folder import Folder
from orchestrator.tracking.runs import KEY_TAG, REVISION_TAG, SWEEP_TAG, Known, Run, all_tags
from orchestrator.tracking.view import experiment_tags


class Remote:
    def __init__(self, folder: Folder, plan: Plan, uri: str, pulse: Callable[[], None]) -> None:
        """`pulse` is called after each run, to show that a long catch-up is not a hang."""
        self.folder, self.pulse = folder, pulse
        self.client = client = MlflowClient(uri)
        # With no server in between, artifacts would otherwise land in the current folder.
        self.served = uri.startswith(("http", "databricks"))
        location = None if self.served else folder.artifacts.as_uri()
        found = client.get_experiment_by_name(plan.experiment)
        self.experiment = found.experiment_id if found else client.create_experiment(plan.experiment, location)
        for key, value in experiment_tags(plan, folder.id).items():
            client.set_experiment_tag(self.experiment, key, value)
        self.deleted: set[str] = set()

    def known(self) -> dict[str, Known]:
        runs: list[Any] = []
        token = None
        while True:
            query = f"tags.`{SWEEP_TAG}` = '{self.folder.id}'"
            page = self.client.search_runs([self.experiment], query, ViewType.ALL, 1000, page_token=token)
            runs += page
            self.pulse()
            if not (token := page.token):
                break
        known: dict[str, Known] = {}
        runs.sort(key=lambda run: (run.info.lifecycle_stage != "active", REVISION_TAG not in run.data.tags))
        for run in runs:
            key, active = run.data.tags[KEY_TAG], run.info.lifecycle_stage == "active"
            if key not in known:
                known[key] = Known(run.info.run_id, run.data.tags.get(REVISION_TAG, ""))
                # What a user has deleted stays deleted.
                self.deleted.update([] if active else [run.info.run_id])
            elif active:
                # A request that timed out here may still have been carried out there.
                self.client.delete_run(run.info.run_id)
        return known

    def write(self, runs: list[Run], known: dict[str, Known]) -> None:
        client = self.client
        for run in runs:
            tags = all_tags(run, self.folder.id, known)
            if run.key not in known:
                known[run.key] = Known(client.create_run(self.experiment, run.start, tags, run.name).info.run_id, "")
            run_id = known[run.key].run_id
            if run_id not in self.deleted:
                params = [] if known[run.key].revision else [Param(*param) for param in run.params.items()]
                client.log_batch(
                    run_id,
                    [Metric(*point) for point in run.points],
                    params,
                    [RunTag(*tag) for tag in tags.items()],
                )
                if run.end:
                    client.set_terminated(run_id, run.status, run.end)
                elif known[run.key].revision:
                    client.update_run(run_id, run.status)
                client.set_tag(run_id, REVISION_TAG, run.revision)
            known[run.key] = Known(run_id, run.revision)
            self.pulse()

    def attach(self, run_id: str, path: Path) -> None:
        # Artifacts that a server keeps cannot be reached through its database.
        reachable = self.served or not str(self.client.get_run(run_id).info.artifact_uri).startswith("mlflow-artifacts")
        if reachable and run_id not in self.deleted:
            self.client.log_artifact(run_id, str(path))

    def flush(self, final: bool) -> None:
        pass
