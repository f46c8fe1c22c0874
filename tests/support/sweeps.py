"""Runs the product as a user does, and reads what it leaves with the libraries that a user would."""

import json
import os
import pwd
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter, namedtuple
from contextlib import contextmanager
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader

ROOT = Path(__file__).parents[2]
SUPPORT = Path(__file__).parent
TOY = {"trainable": "toy:Toy", "import_path": str(SUPPORT), "pruner": "none", "sampler": "grid"}
#: A machine with the memory for one slot. Each further one costs a test the imports of Ray and torch.
ONE_SLOT = {"SLURM_MEM_PER_NODE": "2048"}
Step = namedtuple("Step", "time seed epoch step job gpus threads")


def need(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("ORCHESTRATOR_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def as_user():
    """Options that start a process as the user whom the test has named, if any."""
    name = os.environ.get("SWEEP_TEST_USER")
    return {"user": name, "group": pwd.getpwnam(name).pw_gid, "extra_groups": []} if name else {}


def command(*arguments, code=0, timeout=600, **options):
    options = as_user() | options
    done = subprocess.run(
        [sys.executable, "-m", *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options
    )
    assert code is None or done.returncode == code, done.stdout + done.stderr
    return done


def read_diary(path):
    rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [Step(float(row[0]), *map(int, row[1:4]), *row[4:6], int(row[6])) for row in rows if len(row) == 7]


def kill_tree(pid):
    for process in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue


@contextmanager
def mlflow_server(folder, port, store=None):
    line = [ROOT / "deploy/mlflow/serve", folder / "artifacts", "--port", str(port), "--workers", "1"]
    environment = {"PYTHON": sys.executable, "MLFLOW_BACKEND_STORE_URI": store or f"sqlite:///{folder}/server.db"}
    with (folder / "server.log").open("a") as log:
        server = psutil.Popen(line, cwd=folder, env=os.environ | environment, stdout=log, stderr=log)
    try:
        wait_for(lambda: "200" in _health(port))
        yield server
    finally:
        kill_tree(server.pid)
        server.wait()


def _health(port):
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=5) as line:
            line.sendall(b"GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n")
            return line.recv(20).decode()
    except OSError:
        return ""


class Sweep:
    def __init__(self, home, spec, name="sweep"):
        self.spec, self.dir = home / "spec.yaml" if name == "sweep" else home / f"{len(name)}.yaml", home / name
        self.spec.write_text(spec if isinstance(spec, str) else json.dumps(spec, default=str))
        # Every process of the sweep inherits this, which is how leftovers are found.
        self.env = {"SWEEP_UNDER_TEST": Folder(self.dir).tag}

    def run(self, *arguments, code=0, **options):
        options["env"] = os.environ | self.env | options.get("env", {})
        return command("orchestrator.sweep", self.spec, *arguments, "--dir", self.dir, code=code, **options)

    def start(self, *arguments, **options):
        line = [sys.executable, "-m", "orchestrator.sweep", str(self.spec), *arguments, "--dir", str(self.dir)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return psutil.Popen(line, env=os.environ | self.env, start_new_session=True, **pipes, **as_user(), **options)

    def ask(self, name, *arguments, code=0):
        return command("orchestrator", name, self.dir, *arguments, code=code, env=os.environ | self.env)

    def status(self):
        return json.loads(self.ask("status", "--json").stdout)

    def best(self):
        return json.loads(self.ask("best", "--json").stdout)

    def state(self):
        return Reader(Folder(self.dir), metrics=True).state

    def now(self):
        """For polling: it reads only what is new, and the result changes with the next call."""
        self.follower = getattr(self, "follower", None) or Reader(Folder(self.dir))
        return self.follower.refresh()

    def trials(self):
        return pq.ParquetFile((self.dir / "trials.parquet").open("rb")).read().to_pylist()

    def curves(self):
        """Every recorded value, by configuration."""
        return {
            json.dumps(trial.params, sort_keys=True): [(epoch, metrics) for epoch, _, metrics in trial.history]
            for trial in self.state().trials.values()
        }

    def processes(self):
        found = []
        for process in psutil.process_iter():
            try:
                marked = process.environ().get("SWEEP_UNDER_TEST") == self.env["SWEEP_UNDER_TEST"]
                # Ray's workers write their title over their environment.
                if marked or (process.name().startswith("ray::") and self._holds_our_log(process)):
                    found += [process] if process.status() != psutil.STATUS_ZOMBIE else []
            except psutil.Error:
                continue
        return found

    def _holds_our_log(self, process):
        tag = self.env["SWEEP_UNDER_TEST"]
        return any(tag in file.path or file.path.startswith(f"{self.dir}/") for file in process.open_files())

    def client(self, uri=None):
        from mlflow import MlflowClient

        if uri is None:
            copy = self.dir.with_name(f"{time.monotonic_ns()}.db")
            shutil.copyfile(self.dir / "mlflow.db", copy)
            uri = f"sqlite:///{copy}"
        return MlflowClient(uri)

    def runs(self, client):
        experiment = Folder(self.dir).mirrored()["experiment"]
        return client.search_runs(
            [experiment], f"tags.`orchestrator.sweep` = '{Folder(self.dir).mirrored()['sweep']}'", max_results=5000
        )

    def check_whole(self, trials, uri=None):
        """Exactly these trials, one MLflow run each, one value per step, and nothing left running."""
        assert self.status()["state"] == "finished"
        rows, state, client = self.trials(), self.state(), self.client(uri)
        assert [row["trial"] for row in rows] == list(range(trials))
        assert not {row["state"] for row in rows} & {"pending", "running"}
        runs = self.runs(client)
        keys = [run.data.tags["orchestrator.key"] for run in runs]
        assert Counter(key for key in keys if not key.startswith("candidate-")) == Counter(["sweep", *state.trials])
        assert "RUNNING" not in {run.info.status for run in runs}
        metric = state.plan.objective.metric
        for row, trial in zip(rows, state.search, strict=True):
            logged = client.get_metric_history(row["mlflow_run_id"], metric)
            assert sorted((point.step, point.value) for point in logged) == [
                (epoch, metrics[metric]) for epoch, _, metrics in trial.history
            ]
            assert [epoch for epoch, _, _ in trial.history] == list(range(1, row["epochs"] + 1))
        wait_for(lambda: not self.processes(), 30)
