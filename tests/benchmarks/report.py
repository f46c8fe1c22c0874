"""How long `report` takes on a large sweep. The journal is made up, and the command is the real one."""

import math
import os
import random
import tempfile
import time
from pathlib import Path

from orchestrator.store import events
from tests.support.inline import open_planner
from tests.support.sweeps import command

_SIDE_METRICS = (
    "train/loss train/penalty norm/features norm/weights balance/ratio balance/feature_term balance/weight_term"
)


def made_up(home, trials, epochs, dimensions):
    """A finished search, in which two trials of three are pruned at a third of the epochs."""
    names, source = [f"x{number}" for number in range(dimensions)], random.Random(0)
    (home / "train.py").write_text("")
    spec = {"trainable": "train.py", "objective": {"metric": "loss", "goal": "minimize"}, "trials": trials}
    space = {name: {"low": 1e-5, "high": 1, "log": True} for name in names}
    journal = open_planner(home, spec | {"space": space, "settings": {"epochs": epochs}, "sampler": "random"}).journal
    happened = []
    for number in range(trials):
        trial, params = f"trial-{number:04}", {name: 10 ** source.uniform(-5, 0) for name in names}
        level = sum((math.log10(params[name]) + 3) ** 2 / (1 + place) ** 2 for place, name in enumerate(names))
        state, last = ("complete", epochs) if number % 3 == 0 else ("pruned", epochs // 3)
        history = [
            (
                epoch,
                time.time(),
                {"loss": level + 5 / epoch + source.random()}
                | {name: source.random() for name in _SIDE_METRICS.split()},
            )
            for epoch in range(1, last + 1)
        ]
        scored = last, history[-1][2]["loss"]
        happened += [created := events.Create(trial, number, "search", params), events.Start([trial])]
        happened += [
            events.Metrics(trial, history),
            events.Progress(trial, state, scored, state == "pruned", None, 1.0, "cpu"),
            created,
        ]
    journal.record(*happened, events.Phase("finished"), events.Close())
    return journal.folder


def large(scratch, arguments):
    yield "Trials", "Epochs", "Searched settings", "`report`, s", "CPU, s", "report.html, MB"
    for epochs, dimensions in ((10, 3), (90, 3), (10, 30)):
        folder = made_up(Path(tempfile.mkdtemp(dir=scratch)), 10_000, epochs, dimensions)
        before, started = os.times(), time.monotonic()
        command("orchestrator", "report", folder.path)
        wall, after = time.monotonic() - started, os.times()
        cpu = after.children_user + after.children_system - before.children_user - before.children_system
        yield "10,000", epochs, dimensions, f"{wall:.1f}", f"{cpu:.1f}", round(folder.report.stat().st_size / 1e6)
