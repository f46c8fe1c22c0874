"""Run the real planner on recorded curves, with a clock that counts epochs."""

import heapq
import itertools
import math
import tempfile
from pathlib import Path

from orchestrator.search.planner import Planner
from orchestrator.spec.changes import SHIPPED
from orchestrator.spec.document import Document
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import Spec
from orchestrator.store import events
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Reader, Writer, identify
from trainables.protocol import Outcome, Place, Report, Traits
from trainables.regularization.variants import LAMBDAS, PENALTY_TRAITS


def plan_for(problem, kind="task", free=(), **spec):
    """A task can wait at a rung, and a function cannot. Trials of a pack may differ in the `free` settings."""
    task = {"defaults": {"weights_seed": None}, "free": ["weights_seed", *free]} if kind == "task" else {}
    return Plan(
        spec=Spec(
            **{"trainable": "x", "name": "x", "space": problem.space, "settings": {"epochs": problem.epochs}} | spec
        ),
        traits=Traits(kind, "score", integers=list(problem.integers), **task),
    )


def penalty_plan(name, max_pack, kind="task", **changes):
    """A shipped spec, without the data that loading it would check."""
    spec = Document(SHIPPED / f"{name}.yaml").root | {"name": name, "slurm": None} | changes
    free = ["penalty", *LAMBDAS, "weights_seed", *(["seed"] if name == "xor" else [])]
    defaults = {"penalty": "uniform", "weights_seed": None} | dict.fromkeys(LAMBDAS, 1e-4)
    traits = Traits(
        kind, "score", True, defaults, free=free, stacked=name == "xor", max_pack=max_pack, **PENALTY_TRAITS
    )
    return Plan(spec=Spec(**spec), traits=traits)


class Replay:
    """A sweep's folder, which may be given one plan after another."""

    def __init__(self, problem, noisy, slots=1):
        self.problem, self.noisy, self.places = problem, noisy, [Place("here", str(slot)) for slot in range(slots)]
        self.home = tempfile.TemporaryDirectory(dir="/dev/shm")
        self.folder = Folder(Path(self.home.name))
        self.folder.create()
        self.numbers, self.spent = itertools.count(), 0

    def steps(self, plan):
        """Yield the state after each report."""
        journal = Writer(Reader(self.folder, metrics=True), identify(self.folder))
        journal.record(events.Launch(plan))
        self.planner = planner = Planner(plan, journal)
        self.state, now, flying = planner.state, 0, []

        def fly(pack, epoch):
            rungs = () if plan.traits.pauses else planner.rungs(pack.trials[0])
            until = next((rung for rung in rungs if rung > epoch), pack.key.until)
            heapq.heappush(flying, (now + until - epoch, next(self.numbers), pack, epoch, until))

        while not planner.concluded:
            for place in self.places:
                idle = all(pack.place != place for _, _, pack, _, _ in flying)
                if idle and (pack := planner.next_pack(len(self.places), place)):
                    fly(pack, pack.key.epoch)
            assert flying or planner.concluded
            if flying:
                now, _, pack, epoch, until = heapq.heappop(flying)
                if not planner.report(pack, self._report(plan, pack, epoch, until)):
                    fly(pack, until)
                yield self.state

    def finish(self, plan):
        for _ in self.steps(plan):
            pass
        return self.state

    def _report(self, plan, pack, start, until):
        outcomes = {}
        for trial in pack.trials:
            settings = plan.settings(trial.params) | trial.seeds
            curve = self.problem.run(settings, settings.get("weights_seed") or settings["seed"], self.noisy).tolist()
            outcome = outcomes[trial.id] = Outcome()
            if pack.key.test:
                outcome.test = {plan.objective.test: curve[settings["epochs"] - 1]}
                continue
            for epoch in range(start + 1, until + 1):
                self.spent += 1
                if math.isnan(curve[epoch - 1]):
                    outcome.diverged = True
                    break
                outcome.epochs.append((epoch, 1.0, {plan.objective.metric: curve[epoch - 1]}))
                outcome.score, outcome.complete = curve[epoch - 1], epoch == settings["epochs"]
        # An empty archive stands for a checkpoint.
        path = self.folder.checkpoints / f"{next(self.numbers)}.pt"
        path.write_bytes(b"PK\5\6" + bytes(18))
        return Report(outcomes, until, 0, path.name, 1.0, "replay", until == pack.key.until)
