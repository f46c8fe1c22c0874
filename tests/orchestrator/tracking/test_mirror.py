import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.store.folder import Folder
from orchestrator.tracking import address
from tests.orchestrator.tracking.helpers import active_runs
from tests.support.sweeps import TOY, Sweep, free_port, mlflow_server, need, wait_for

SECRET = "s3cr3t-w0rd"


def contents(sweep, client):
    """Everything that MLflow holds, apart from ids."""
    runs = active_runs(Folder(sweep.dir), client).values()
    keys = {run.info.run_id: run.data.tags["orchestrator.key"] for run in runs}
    return {
        keys[run.info.run_id]: (
            run.info.run_name,
            run.info.status,
            run.info.start_time,
            run.data.params,
            run.data.metrics,
            run.data.tags
            | {"mlflow.parentRunId": keys.get(run.data.tags.get("mlflow.parentRunId"))}
            | {"mlflow.note.content": re.sub(r"\d+/runs/\w+", "", run.data.tags.get("mlflow.note.content", ""))}
            | dict.fromkeys(f"orchestrator.{name}" for name in ("sweep", "claim", "revision", "note")),
            sorted((p.step, p.timestamp, p.value) for p in client.get_metric_history(run.info.run_id, "norm/weights")),
        )
        for run in runs
    }


@pytest.fixture
def postgres():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    need(programs, "PostgreSQL")
    # PostgreSQL refuses to run as root.
    user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        if user:
            shutil.chown(home, "postgres")
        Path(home, "password").write_text(SECRET)
        port, options = free_port(), {"check": True, "cwd": home, "stdout": subprocess.DEVNULL, **user}
        subprocess.run(
            [programs / "initdb", "data", "-U", "mlflow", "--pwfile=password", "-A", "scram-sha-256", "-N"], **options
        )
        subprocess.run(
            [programs / "pg_ctl", "-D", "data", "-l", "log", "-o", f"-p {port} -k {home} -h 127.0.0.1", "start"],
            **options,
        )
        yield f"postgresql+psycopg2://mlflow:{SECRET}@127.0.0.1:{port}/postgres"
        subprocess.run([programs / "pg_ctl", "-D", "data", "-m", "immediate", "stop"], **options)


@pytest.mark.xdist_group("finished")
@pytest.mark.slow
def test_a_server_on_postgresql_gets_what_the_embedded_store_has_and_no_file_gets_the_password(
    finished, postgres, tmp_path
):
    sweep, port = Sweep(tmp_path, finished.spec.read_text()), free_port()
    shutil.copytree(finished.dir, sweep.dir)
    expected, url = contents(finished, finished.client()), f"http://127.0.0.1:{port}"
    with mlflow_server(tmp_path, port, postgres):
        printed = []
        for uri in (f"{postgres}x", f"http://me:{SECRET}@127.0.0.1:{port}", postgres):
            done = sweep.run(*finished.arguments, f"tracking.uri={uri}")
            assert ("MLflow is behind" in done.stderr) == uri.endswith("x")
            assert ('database "postgresx" does not exist' in done.stderr) == uri.endswith("x")
            printed += [
                done.stdout,
                done.stderr,
                sweep.run(*finished.arguments, f"tracking.uri={uri}", "--dry-run", "--json").stdout,
            ]
        found = contents(sweep, sweep.client(url))
        artifacts = sweep.client(url).list_artifacts(sweep.best()["mlflow_run_id"])
    assert found == expected
    assert [file.path for file in artifacts] == ["model"]
    assert SECRET not in json.dumps([printed, found])
    holders = [path for path in sweep.dir.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    assert [(path.name, path.stat().st_mode & 0o077) for path in holders] == [("tracking-uri", 0)]


def test_the_shared_server_has_no_assistant_and_answers_only_to_its_names(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_SERVER_ALLOWED_HOSTS", "tracker.example:5000")
    port = free_port()

    def answer(host, path):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", path, headers={"Host": host})
            return connection.getresponse().status

    with mlflow_server(tmp_path, port):
        assert answer("tracker.example:5000", "/") == 200
        assert answer("other.example:5000", "/") == 403
        assert answer("tracker.example:5000", "/ajax-api/3.0/mlflow/assistant/config") == 404


@pytest.mark.slow
def test_training_does_not_wait_for_a_server_that_hangs(tmp_path):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    sweep = Sweep(
        tmp_path,
        TOY | {"space": {"seed": [1, 2, 3]}, "settings": {"pause": 0.1, "epochs": 8}, "tracking": {"uri": uri}},
    )
    with mlflow_server(tmp_path, port) as server:
        process = sweep.start()
        wait_for(lambda: (sweep.dir / "mlflow-runs.json").exists())
        for child in (family := [server, *server.children(recursive=True)]):
            child.send_signal(signal.SIGSTOP)
        assert "MLflow is behind" in process.communicate(timeout=180)[0]
        assert process.returncode == 0
        for child in family:
            child.send_signal(signal.SIGCONT)
        sweep.run()
        sweep.check_whole(3, uri)


@pytest.mark.slow
def test_training_does_not_wait_for_a_locked_file_and_a_lost_one_is_rebuilt(tmp_path):
    sweep = Sweep(tmp_path, TOY | {"space": {"seed": [1, 2]}, "settings": {"pause": 0.1}})
    process = sweep.start()
    wait_for((sweep.dir / "mlflow.db").exists)
    with closing(sqlite3.connect(sweep.dir / "mlflow.db", timeout=60)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        wait_for(lambda: sweep.state().verdict)
    assert process.wait(120) == 0
    sweep.check_whole(2)
    before = sweep.trials()
    (sweep.dir / "mlflow.db").unlink()
    sweep.run()
    sweep.check_whole(2)
    assert sweep.trials() == before


@given(
    st.text("XYZ!$'()*+,=:@%", min_size=3),
    st.sampled_from(["https://me:{}@host/a", "postgresql://h/db?sslmode=on&password={}"]),
)
def test_a_password_is_removed_wherever_it_stands(password, form):
    uri = form.format(f"Q{password}Q")
    assert address.redacted(uri) == form.replace("me:", "").format("***")
    assert "Q" not in address.scrub(f"cannot reach {uri} as Q{password}Q", uri)
