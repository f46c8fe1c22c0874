"""Drives the real planner and trainer in this process, for tests of logic that Ray has no part in."""

import itertools
import json

from orchestrator.lifecycle import launch
from orchestrator.search.assignments import assignment
from orchestrator.search.planner import Planner
from orchestrator.store import events
from orchestrator.store.journal import Reader, Writer, identify
from trainables.engine.pack_runner import PackRunner
from trainables.protocol import Failure, Outcome, Place, Report
from trainables.runtime.hardware import CPU

_numbers = itertools.count()


def open_planner(home, spec, *overrides, **options):
    (home / "spec.yaml").write_text(json.dumps(spec, default=str))
    plan, reader = launch.prepare(home / "spec.yaml", overrides, home / "sweep", local=True, **options)
    reader.folder.create()
    journal = Writer(Reader(reader.folder, metrics=True), identify(reader.folder))
    journal.record(events.Launch(plan), events.Replan(plan))
    return Planner(plan, journal)


def really(planner):
    """Train packs for real."""
    runner = PackRunner(CPU)

    def train(pack):
        job = assignment(planner, pack, next(_numbers))
        while True:
            yield (reply := runner.advance(job, lambda: False))
            if isinstance(reply, Failure) or reply.done:
                return

    return train


def scripted(planner, score):
    """Take each result from `score(settings, epoch)`; the epoch is "test" for the test split."""
    plan = planner.plan

    def train(pack):
        outcomes, key = {}, pack.key
        for trial in pack.trials:
            settings = plan.settings(trial.params)
            outcome = outcomes[trial.id] = Outcome()
            if key.test:
                outcome.test = {plan.objective.test: value} if (value := score(settings, "test")) is not None else {}
                continue
            for epoch in range(key.epoch + 1, key.until + 1):
                if (value := score(settings, epoch)) is None:
                    outcome.diverged = True
                    break
                outcome.epochs.append((epoch, 1.0, {plan.objective.metric: value}))
                outcome.score, outcome.complete = value, epoch == settings["epochs"]
        yield Report(outcomes, key.until, 0, checkpoint(), 1.0, "script", True)

    def checkpoint():
        """An empty archive stands for a checkpoint."""
        path = planner.journal.folder.checkpoints / f"{planner.journal.generation}-{next(_numbers)}.pt"
        path.write_bytes(b"PK\5\6" + bytes(18))
        return path.name

    return train


def drive(planner, train=None, slots=1, packs=None):
    """Keep a pack in flight on each slot, finishing the oldest first. Return the packs that were trained.

    `slots` is a number of them on one node, or a list of each one's node.
    """
    train, flying, trained = train or really(planner), [], []
    places = [
        Place(node, str(number)) for number, node in enumerate(["here"] * slots if isinstance(slots, int) else slots)
    ]
    for place in places:
        planner.faults.join(place)
    while not planner.concluded and len(trained) != packs:
        for place in places:
            if place not in [pack.place for pack in flying] and (pack := planner.next_pack(len(places), place)):
                flying.append(pack)
        assert flying or planner.concluded or planner.faults.troubles, "no slot may take the trials that are left"
        if flying:
            trained.append(pack := flying.pop(0))
            for reply in train(pack):
                (planner.failure if isinstance(reply, Failure) else planner.report)(pack, reply)
    return trained
