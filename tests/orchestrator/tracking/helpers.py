"""Journals made without Ray, the mirror in this process, and `ui` as a user starts it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

from mlflow import MlflowClient

from orchestrator.programs.mirror import Mirroring
from orchestrator.store import events
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader, Writer, identify
from tests.support.inline import open_planner
from tests.support.sweeps import ROOT, as_user


def script_sweep(home, uri=None, **spec):
    """The journal of a script's sweep that has no trial yet. The experiment is named after `home`."""
    home.mkdir(exist_ok=True)
    (home / "train.py").write_text("")
    spec = {"objective": {"metric": "loss", "goal": "minimize"}, "space": {"rate": [1, 2, 3]}} | spec
    named = {"trainable": "train.py", "trials": 9, "name": f"{home.parent.name}-{home.name}", "tracking": {"uri": uri}}
    return open_planner(home, named | spec).journal


def relaunch(path, uri=None):
    """What the sweep command does first."""
    reader = Reader(Folder(path), metrics=True)
    journal, plan = Writer(reader, identify(reader.folder)), reader.state.plan.model_copy(deep=True)
    plan.spec.tracking.uri = uri or plan.spec.tracking.uri
    journal.record(events.Launch(plan, str(reader.folder.path)))
    return journal


def begin(journal, number, params, source=None):
    trial = f"{'confirm' if source else 'trial'}-{number:04}"
    journal.record(events.Create(trial, number, "confirm" if source else "search", params, source))
    journal.record(events.Start([trial]))
    return trial


def report(journal, trial, losses, first=1, state="running", others=None):
    """Record each epoch on a line of its own."""
    for epoch, loss in enumerate(losses, first):
        time = journal.state.updated + 0.01
        journal.record(events.Metrics(trial, [(epoch, time, {"loss": loss} | (others or {}))], time=time))
    journal.record(events.Progress(trial, state, (epoch, loss), False, None, 1.0, "cpu"))


def train(journal, number, rate, losses):
    report(journal, trial := begin(journal, number, {"rate": rate}), losses, state="complete")
    return trial


def end(journal):
    journal.record(events.Phase("finished"), events.Close())
    return journal.folder


def mirror(folder):
    """Bring MLflow up to date, and return what the user is told."""
    (finish := threading.Event()).set()
    with tempfile.TemporaryDirectory() as scratch:
        mirroring = Mirroring(folder, None, Path(scratch), lambda: None)
        assert mirroring.run(finish) != any("is behind" in notice for notice in mirroring.notices)
    return " ".join(mirroring.notices)


def client_of(folder):
    """On the tracking URI, or on a copy of the folder's database as it is now."""
    if uri := Reader(folder).state.plan.spec.tracking.uri:
        return MlflowClient(uri)
    copy = shutil.copy(folder.database, tempfile.mkdtemp(dir=folder.path.parent))
    return MlflowClient(f"sqlite:///{copy}")


def active_runs(folder, client):
    """By key, of which each must have one, and the one that the folder names."""
    noted = folder.mirrored()
    runs = client.search_runs([noted["experiment"]], f"tags.`orchestrator.sweep` = '{noted['sweep']}'")
    found = [(run.data.tags["orchestrator.key"], run.info.run_id) for run in runs]
    assert sorted(found) == sorted(noted["runs"].items())
    return {run.data.tags["orchestrator.key"]: run for run in runs}


def curve(client, run, name="loss"):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, name))


def format_1(home):
    with tarfile.open(ROOT / "tests/fixtures/format1.tar.xz") as archive:
        archive.extractall(home, [one for one in archive if one.name.startswith("finished")], filter="data")
    return Folder(home / "finished")


class Interface:
    def __init__(self, process, said):
        self.process, self.said = process, said
        self.url, self.root, self.token = re.search(r"(http://127\.0\.0\.1:\d+)/\?token=(\w+)\S*", said).group(0, 1, 2)

    def call(self, method, **fields):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        with urlopen(Request(f"{self.root}/api/2.0/mlflow/{method}", json.dumps(fields).encode(), headers)) as answer:
            return json.load(answer)


@contextmanager
def ui(path, environment=None, prefix=(), beside=()):
    line = [*prefix, sys.executable, "-m", "orchestrator", "ui", path, *beside]
    environment = environment or os.environ | {"SSH_CONNECTION": "far"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(line, env=environment, **pipes, **as_user()) as server:
        try:
            said = ""
            while not said.endswith("Ctrl-C stops it.\n"):
                more = server.stdout.readline()
                assert more, said
                said += more
            yield (interface := Interface(server, said))
        finally:
            server.send_signal(signal.SIGINT)
            rest = server.communicate()[0]
    interface.said += rest
    assert server.returncode == 0, rest
