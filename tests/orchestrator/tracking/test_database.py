"""The folder's own mlflow.db: damaged, from another MLflow, or on a file system without locks."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy
from alembic import command as alembic
from mlflow import MlflowClient
from mlflow.store.db.utils import _get_alembic_config
from mlflow.store.tracking.dbmodels.initial_models import Base as FirstTables

from orchestrator.search.standings import is_run_key
from orchestrator.store import events
from orchestrator.tracking import bulk
from orchestrator.tracking.client import Mirror
from orchestrator.tracking.database import Databases, schema_of
from orchestrator.tracking.overview import outdated
from tests.orchestrator.tracking.helpers import (
    active_runs,
    begin,
    client_of,
    curve,
    end,
    format_1,
    mirror,
    relaunch,
    report,
    script_sweep,
    train,
    ui,
)
from tests.support.sweeps import need, wait_for


@pytest.fixture
def folder(tmp_path):
    train(journal := script_sweep(tmp_path), 0, 1, [0.2, 0.1])
    assert not mirror(end(journal))
    return journal.folder


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


def annotate(folder):
    execute(folder.database, "INSERT INTO tags VALUES ('mine', 'kept', ?)", folder.mirrored()["runs"]["trial-0000"])


def first_trial(folder):
    """Its curve, and the user's tag."""
    run = active_runs(folder, client := client_of(folder))["trial-0000"]
    return curve(client, run), run.data.tags.get("mine")


def zero_the_metrics(path):
    ((page,),) = execute(path, "SELECT rootpage FROM sqlite_master WHERE name = 'metrics'")
    ((size,),) = execute(path, "PRAGMA page_size")
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))


def downgrade(path):
    """Undo the installed MLflow's last migration, with its own script."""
    alembic.downgrade(_get_alembic_config(f"sqlite:///{path}"), "-1")


HARMS = {
    "text": lambda path: path.write_text("not a database" * 100),
    "empty": lambda path: path.write_text(""),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeros": zero_the_metrics,
    "future": lambda path: execute(path, "UPDATE alembic_version SET version_num = 'ffffffffffff'"),
}


@pytest.mark.parametrize("harm", ["text", "empty", "cut", "zeros", pytest.param("future", marks=pytest.mark.slow)])
def test_a_database_that_cannot_be_used_is_set_aside_and_rebuilt(harm, folder):
    HARMS[harm](folder.database)
    found, message = folder.database.read_bytes(), mirror(folder)
    (kept,) = folder.damaged.iterdir()
    assert kept.read_bytes() == found
    assert str(kept) in message
    assert ("cannot migrate" if harm == "future" else "is damaged") in message
    assert first_trial(folder) == ([(1, 0.2), (2, 0.1)], None)


def test_the_database_of_an_older_mlflow_is_migrated_with_its_notes(folder):
    annotate(folder)
    current = schema_of(folder.database)
    downgrade(folder.database)
    assert schema_of(folder.database) != current
    assert not mirror(folder)
    assert schema_of(folder.database) == current
    assert first_trial(folder) == ([(1, 0.2), (2, 0.1)], "kept")


def test_a_moved_folder_of_format_1_keeps_its_runs(tmp_path):
    folder = format_1(tmp_path)
    ids, query = folder.mirrored()["runs"], "SELECT key, value, step, run_uuid FROM metrics ORDER BY 1, 2, 3, 4"
    before = execute(folder.database, query)
    assert "is behind" not in mirror(end(relaunch(folder.path)))
    found = {key: run.info.run_id for key, run in active_runs(folder, client_of(folder)).items()}
    # It gains a run for the means of each confirmed configuration.
    assert {key: run for key, run in found.items() if not is_run_key(key)} == ids != found
    assert [row for row in execute(folder.database, query) if row[-1] in ids.values()] == before


def test_the_bulk_writer_knows_this_mlflow_and_leaves_other_schemas_to_the_client(folder, tmp_path, monkeypatch):
    assert Databases(tmp_path).schema in bulk.SCHEMAS
    monkeypatch.setattr(bulk, "SCHEMAS", {})
    trial = train(journal := relaunch(folder.path), 1, 2, [0.4, 0.3])
    assert not mirror(end(journal))
    runs = active_runs(folder, client := client_of(folder))
    assert curve(client, runs[trial]) == [(1, 0.4), (2, 0.3)]
    # The client adds this folder, and the bulk writer does not.
    assert [runs[key].info.artifact_uri.endswith("/artifacts") for key in ("trial-0000", trial)] == [False, True]


@pytest.mark.slow
def test_the_bulk_writer_fits_every_schema_that_it_lists(tmp_path):
    """One file goes through MLflow's own migrations, and at each schema gains a trial and restarts another."""
    journal, schemas = script_sweep(tmp_path), list(bulk.SCHEMAS)
    folder, state, uri = journal.folder, journal.state, f"sqlite:///{journal.folder.database}"
    FirstTables.metadata.create_all(sqlalchemy.create_engine(uri))
    restarted = begin(journal, 99, {"rate": 1})
    for number, schema in enumerate(schemas[: schemas.index(Databases(tmp_path).schema) + 1]):
        alembic.upgrade(_get_alembic_config(uri), schema)
        assert schema_of(folder.database) == schema
        train(journal, number, 1, [number])
        journal.record(events.Restart(restarted))
        report(journal, restarted, [number])
        with closing(bulk.Bulk(folder, state.plan, folder.database, folder.id)) as store:
            known = store.known()
            store.write(outdated(state.plan, state, state.trials, known, live=True), known)
    runs = MlflowClient(uri).search_runs([store.experiment], "tags.state = 'complete'")
    assert sorted(run.data.metrics["objective"] for run in runs) == list(range(number + 1))
    assert [point.value for point in MlflowClient(uri).get_metric_history(known[restarted].run_id, "loss")] == [number]


def test_an_experiment_deleted_in_the_folders_own_database_comes_back(folder):
    MlflowClient(f"sqlite:///{folder.database}").delete_experiment(folder.mirrored()["experiment"])
    assert not mirror(folder)
    assert first_trial(folder)[0] == [(1, 0.2), (2, 0.1)]


def test_without_locks_the_database_appears_and_notes_made_in_ui_last(no_locks, tmp_path, monkeypatch):
    for name, value in no_locks.items():
        monkeypatch.setenv(name, value)
    plain = [sys.executable, "-c", "import sqlite3; sqlite3.connect('x.db').execute('CREATE TABLE t (x)')"]
    assert b"OperationalError" in subprocess.run(plain, cwd=tmp_path, capture_output=True).stderr
    train(journal := script_sweep(tmp_path), 0, 1, [0.2, 0.1])
    folder = end(journal)
    assert Mirror(folder).finish(patient=True) is None
    with ui(folder.path) as interface:
        interface.call("runs/set-tag", run_id=folder.mirrored()["runs"]["trial-0000"], key="mine", value="kept")
    assert "not kept" not in interface.said

    # Now as the head job of a submitted sweep, which takes no lock for granted.
    journal = relaunch(folder.path)
    plan = journal.state.plan.model_copy(deep=True)
    plan.placement.mode = "jobs"
    journal.record(events.Replan(plan))
    trial = train(journal, 1, 2, [0.3])
    assert Mirror(end(journal)).finish(patient=True) is None
    assert first_trial(folder) == ([(1, 0.2), (2, 0.1)], "kept")
    assert active_runs(folder, client_of(folder))[trial].data.metrics["objective"] == 0.3


def test_without_locks_data_is_prepared_by_one_process_at_a_time_even_after_a_kill(no_locks, tmp_path):
    program = (
        "import pathlib, sys, time; from trainables.data.prepared import locked\n"
        "with locked(folder := pathlib.Path(sys.argv[1])):\n"
        "    (folder / 'busy').mkdir(); time.sleep(float(sys.argv[2])); (folder / 'busy').rmdir()"
    )

    def start(seconds):
        return subprocess.Popen([sys.executable, "-c", program, tmp_path / "data", seconds], env=os.environ | no_locks)

    with start("600") as killed:
        wait_for(lambda: (tmp_path / "data/busy").exists() or killed.poll())
        killed.kill()
    (tmp_path / "data/busy").rmdir()
    assert [process.wait(100) for process in [start("0.5") for _ in range(3)]] == [0, 0, 0]


def test_ui_rebuilds_a_damaged_database_for_a_user_with_no_name(folder):
    nameless = ["unshare", "--user", "--map-user=54321"]
    need(shutil.which("unshare") and not subprocess.run([*nameless, "true"]).returncode, "user namespaces")
    environment = {name: value for name, value in os.environ.items() if name not in ("USER", "LOGNAME", "HOME")}
    zero_the_metrics(folder.database)
    with ui(folder.path, environment | {"SSH_CONNECTION": "far"}, nameless) as interface:
        runs = interface.call("runs/search", experiment_ids=[folder.mirrored()["experiment"]])["runs"]
    assert [run["info"]["user_id"] for run in runs] == ["uid54321"] * 2
    assert " uid54321@" in interface.said
    (kept,) = folder.damaged.iterdir()
    assert str(kept) in interface.said
    assert first_trial(folder)[0] == [(1, 0.2), (2, 0.1)]


@pytest.mark.slow
def test_ui_shows_an_older_database_with_its_notes_and_leaves_it_as_it_is(folder):
    annotate(folder)
    downgrade(folder.database)
    before = folder.database.read_bytes()
    with ui(folder.path) as interface:
        query = {"experiment_ids": [folder.mirrored()["experiment"]], "filter": "tags.mine = 'kept'"}
        assert [run["info"]["run_name"] for run in interface.call("runs/search", **query)["runs"]] == ["trial-0000"]
    assert folder.database.read_bytes() == before
